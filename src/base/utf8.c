#include "base/utf8.h"

ls_character ls_utf8_first(const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text, lead = bytes[0];
    if (lead < 0x80) return (ls_character){LS_UTF8_WHOLE, 1, lead};
    if (lead < 0xC2 || lead > 0xF4) return (ls_character){LS_UTF8_INVALID, 1, 0};

    /* The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF. */
    unsigned low = 0x80, high = 0xBF;
    if (lead == 0xE0) low = 0xA0;
    if (lead == 0xED) high = 0x9F;
    if (lead == 0xF0) low = 0x90;
    if (lead == 0xF4) high = 0x8F;

    const uint32_t needed = 2 + (lead >= 0xE0) + (lead >= 0xF0);
    uint32_t code = lead & (0x7FU >> needed);
    for (uint32_t i = 1; i < needed; i++) {
        if (i == length) return (ls_character){LS_UTF8_CUT, i, 0};
        if (bytes[i] < low || bytes[i] > high) return (ls_character){LS_UTF8_INVALID, i, 0};
        code = code << 6 | (bytes[i] & 0x3FU);
        low = 0x80;
        high = 0xBF;
    }
    return (ls_character){LS_UTF8_WHOLE, needed, code};
}

ls_character ls_utf8_last(const char *text, size_t length) {
    size_t start = length - 1;
    while (start && (text[start] & 0xC0) == 0x80) start--;
    return ls_utf8_first(text + start, length - start);
}

size_t ls_utf8_valid_length(const char *text, size_t length) {
    size_t valid = 0;
    while (valid < length) {
        const ls_character c = ls_utf8_first(text + valid, length - valid);
        if (c.state != LS_UTF8_WHOLE) break;
        valid += c.length;
    }
    return valid;
}
