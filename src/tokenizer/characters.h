/* Classes of characters, as the `tokenizers` package has them. */
#ifndef LS_TOKENIZER_CHARACTERS_H
#define LS_TOKENIZER_CHARACTERS_H

#include <stdbool.h>
#include <stdint.h>
#include <utf8proc.h>

enum { LS_ASCII_END = 0x80 };

static inline bool ls_is_between(uint32_t code, uint32_t first, uint32_t last) { return code >= first && code <= last; }

static inline bool ls_has_category(uint32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    return ls_is_between(utf8proc_category((int32_t)code), first, last);
}

/* Unicode's White_Space. */
static inline bool ls_is_white(uint32_t code) {
    if (code < LS_ASCII_END) return code == ' ' || ls_is_between(code, '\t', '\r');
    return code == 0x85 || ls_has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

/* Unicode's, and the rest of ASCII's. */
static inline bool ls_is_punctuation(uint32_t code) {
    if (code >= LS_ASCII_END) return ls_has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
    return ls_is_between(code, '!', '~') && !ls_is_between(code, '0', '9') && !ls_is_between(code | ' ', 'a', 'z');
}

#endif
