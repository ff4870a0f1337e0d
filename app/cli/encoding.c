#include "cli/encoding.h"

#include "cli/report.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, SURROGATE_BITS = 10, FIRST_PAIR = 0x10000 };

static char *put_utf8(char *out, uint32_t code) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= FIRST_PAIR);
    *out++ = (char)(leads[trailing] | code >> (6 * trailing));
    while (trailing-- > 0) *out++ = (char)(0x80 | ((code >> (6 * trailing)) & 0x3F));
    return out;
}

static uint32_t unit_at(const char *bytes, bool big_endian) {
    return (uint32_t)(unsigned char)bytes[!big_endian] << 8 | (unsigned char)bytes[big_endian];
}

static bool is_surrogate(uint32_t unit, uint32_t first) { return unit >> SURROGATE_BITS == first >> SURROGATE_BITS; }

/* `bytes` starts with the byte order mark. */
static char *from_utf16(const char *bytes, size_t *length, const char *name) {
    const bool big_endian = bytes[0] == '\xFE';
    char *text = allocate(*length / 2, 3); /* a unit gives at most three bytes, and the mark's are left for the NUL */
    if (!text) return NULL;
    char *out = text;
    size_t at = 2;
    for (; at + 2 <= *length; at += 2) {
        uint32_t code = unit_at(bytes + at, big_endian);
        if (is_surrogate(code, LOW_SURROGATES)) break;
        if (is_surrogate(code, HIGH_SURROGATES)) {
            const uint32_t low = at + 4 <= *length ? unit_at(bytes + at + 2, big_endian) : 0;
            if (!is_surrogate(low, LOW_SURROGATES)) break;
            code = FIRST_PAIR + ((code - HIGH_SURROGATES) << SURROGATE_BITS) + (low - LOW_SURROGATES);
            at += 2;
        }
        out = put_utf8(out, code);
    }
    if (at != *length) {
        note("%s starts as UTF-16 but is damaged at byte %zu; save it as UTF-8", name, at);
        free(text);
        return NULL;
    }
    *length = (size_t)(out - text);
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
