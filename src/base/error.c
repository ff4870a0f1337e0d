#include "base/error.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool continues_character(char c) { return ((unsigned char)c & 0xC0) == 0x80; }

/* The way out stands at the end of a message, so a long one loses its middle, which is usually a path. */
static void shorten(char *out, size_t capacity, const char *text) {
    size_t head = capacity / 3;
    const char *tail = text + strlen(text) - (capacity - head - sizeof "...");
    while (head > 0 && continues_character(text[head])) head--;
    while (continues_character(*tail)) tail++;
    snprintf(out, capacity, "%.*s...%s", (int)head, text, tail);
}

/* A message quotes files. Bytes that are not UTF-8 go too, since some terminals take those for C1 controls. */
static void mask_controls(char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        const ls_character c = ls_utf8_first(text + at, length - at);
        if (c.state != LS_UTF8_WHOLE || c.code < ' ' || (c.code >= 0x7F && c.code < 0xA0))
            memset(text + at, '?', c.length);
        at += c.length;
    }
}

void ls_set_error(ls_error *err, const char *format, ...) {
    if (!err) return;
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const size_t length = strlen(text);
    mask_controls(text, length);
    if (length < sizeof err->message)
        memcpy(err->message, text, length + 1);
    else
        shorten(err->message, sizeof err->message, text);
}

void ls_list_append(char list[LS_LIST_SIZE], const char *name) {
    const size_t used = strlen(list);
    snprintf(list + used, LS_LIST_SIZE - used, "%s%s", used ? ", " : "", name);
}
