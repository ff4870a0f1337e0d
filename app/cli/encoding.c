#include "cli/encoding.h"

#include "cli/report.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* `bytes` starts with the byte order mark. */
static char *from_utf16(char *bytes, size_t *length, const char *name) {
    iconv_t converter = iconv_open("UTF-8", bytes[0] == '\xFE' ? "UTF-16BE" : "UTF-16LE");
    if ((intptr_t)converter == -1) {
        note("%s is UTF-16, which cannot be converted here (%s); save it as UTF-8", name, strerror(errno));
        return NULL;
    }
    size_t left = *length - 2, room = left / 2 * 3; /* a unit gives at most three bytes */
    char *in = bytes + 2, *text = allocate(room + 1, 1), *out = text;
    if (text && iconv(converter, &in, &left, &out, &room) == (size_t)-1) {
        note("%s starts as UTF-16 but is damaged at byte %zu; save it as UTF-8", name, *length - left);
        free(text);
        text = NULL;
    }
    if (text) *length = (size_t)(out - text);
    iconv_close(converter);
    return text;
}

int character_length(const unsigned char *c) {
    if (c[0] < 0x80) return 1;
    if (c[0] < 0xC2 || c[0] > 0xF4) return 0;
    /* Overlong forms, surrogates and codes past U+10FFFF. */
    if ((c[0] == 0xE0 && c[1] < 0xA0) || (c[0] == 0xED && c[1] > 0x9F) || (c[0] == 0xF0 && c[1] < 0x90) ||
        (c[0] == 0xF4 && c[1] > 0x8F))
        return 0;
    const int length = 2 + (c[0] >= 0xE0) + (c[0] >= 0xF0);
    for (int i = 1; i < length; i++)
        if ((c[i] & 0xC0) != 0x80) return 0;
    return length;
}

/* In UTF-16, every other byte of Latin text is a NUL. */
static bool check_utf8(const char *bytes, size_t length, const char *name) {
    size_t nuls = 0;
    for (size_t at = 0, step; at < length; at += step) {
        step = (size_t)character_length((const unsigned char *)bytes + at);
        if (step == 0) return fail("%s is not UTF-8 at byte %zu; save it as UTF-8", name, at);
        nuls += bytes[at] == '\0';
    }
    return nuls < 2 || nuls < length / 4 ||
           fail("%s looks like UTF-16 with no byte order mark; save it as UTF-8", name);
}

#define STARTS_WITH(bytes, length, mark) ((length) >= sizeof(mark) - 1 && memcmp(bytes, mark, sizeof(mark) - 1) == 0)

char *decode_text(char *bytes, size_t *length, const char *name) {
    char *text = bytes;
    if (STARTS_WITH(bytes, *length, UTF8_MARK)) {
        *length -= strlen(UTF8_MARK);
        memmove(bytes, bytes + strlen(UTF8_MARK), *length + 1);
    } else if (STARTS_WITH(bytes, *length, "\xFF\xFE\0\0") || STARTS_WITH(bytes, *length, "\0\0\xFE\xFF")) {
        note("%s is UTF-32; save it as UTF-8", name);
        text = NULL;
    } else if (STARTS_WITH(bytes, *length, "\xFF\xFE") || STARTS_WITH(bytes, *length, "\xFE\xFF")) {
        text = from_utf16(bytes, length, name);
    }
    if (text == bytes && !check_utf8(bytes, *length, name)) text = NULL;
    if (text != bytes) free(bytes);
    return text;
}
