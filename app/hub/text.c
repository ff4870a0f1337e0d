#include "hub/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { KEPT_TAIL = 320 }; /* how much of an overlong message's end survives: the way out stands there */

/* C0, DEL, or the first byte of a C1 control in UTF-8. */
static bool starts_control(const char *text) {
    const unsigned char *c = (const unsigned char *)text;
    return c[0] < ' ' || c[0] == 0x7F || (c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0);
}

static size_t character_start(const char *text, size_t index) {
    while (index > 0 && ((unsigned char)text[index] & 0xC0) == 0x80) index--;
    return index;
}

void hub_set_error(ls_error *err, const char *format, ...) {
    if (!err) return;
    char line[3 * HUB_PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    size_t length = 0;
    for (; line[length]; length++)
        if (starts_control(line + length)) line[length] = '?';
    const bool fits = length < sizeof err->message;
    const size_t head = fits ? length : character_start(line, (sizeof err->message - KEPT_TAIL) / 2);
    const size_t tail = fits ? length : character_start(line, length - KEPT_TAIL);
    snprintf(err->message, sizeof err->message, "%.*s%s%.*s", (int)head, line, fits ? "" : "...", (int)(length - tail),
             line + tail);
}

bool hub_path(char out[HUB_PATH_MAX], ls_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(out, HUB_PATH_MAX, format, arguments);
    va_end(arguments);
    if (length >= 0 && length < HUB_PATH_MAX) return true;
    return hub_fail(err, "%.80s... is too long; check the model's name, HF_HOME and HF_ENDPOINT", out);
}

bool hub_starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool hub_ends_with(const char *text, const char *suffix) {
    const size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

bool hub_is_web_url(const char *text) { return hub_starts_with(text, "https://") || hub_starts_with(text, "http://"); }

bool hub_is_hex(const char *text, size_t digits) { return strspn(text, "0123456789abcdef") == digits && !text[digits]; }

bool hub_is_inner_path(const char *path) {
    for (const char *c = path; *c; c++)
        if (starts_control(c) || *c == '\\') return false;
    for (const char *step = path;; step++) {
        const size_t length = strcspn(step, "/");
        if (strspn(step, ".") == length) return false; /* "", "." and ".." */
        step += length;
        if (!*step) return true;
    }
}
