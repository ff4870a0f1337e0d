/* utf8proc decomposes and composes. The step between, which puts combining marks in order, is ours, since utf8proc's
 * takes quadratic time in the length of a run of marks. */
#include "tokenizer/nfc.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    MAX_DECOMPOSITION = 4,   /* characters that one can become, by Unicode's stability policy */
    FIRST_COMBINING = 0x300, /* characters before this are in NFC, and never join the one before them */
    /* Nor does this vowel, yet some versions of utf8proc take it for a final consonant and drop it. */
    HANGUL_O_YAE = 0x11A7,
    /* A mark is sorted by its class, and then by its place. Its code rides in the lowest bits. */
    PLACE_SHIFT = 21,
    CLASS_SHIFT = 56
};

static uint64_t class_of(int32_t code) { return (uint64_t)utf8proc_get_property(code)->combining_class; }

static int compare_keys(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static ls_status sort_marks(int32_t *marks, size_t count, ls_error *err) {
    uint64_t *keys = ls_calloc(count, sizeof *keys);
    if (!keys) return ls_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        keys[i] = class_of(marks[i]) << CLASS_SHIFT | (uint64_t)i << PLACE_SHIFT | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++) marks[i] = (int32_t)(keys[i] & ((1U << PLACE_SHIFT) - 1));
    ls_free(keys);
    return LS_OK;
}

static ls_status order_marks(int32_t *codes, size_t count, ls_error *err) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && class_of(codes[end])) end++;
        if (end - start > 1) LS_TRY(sort_marks(codes + start, end - start, err));
    }
    return LS_OK;
}

static ls_status decompose(ls_bytes *codes, ls_str text, ls_error *err) {
    codes->length = 0;
    for (size_t at = 0; at < text.length;) {
        const ls_character c = ls_utf8_first(text.data + at, text.length - at);
        int32_t parts[MAX_DECOMPOSITION];
        const utf8proc_ssize_t count =
            utf8proc_decompose_char((int32_t)c.code, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        LS_TRY(ls_bytes_append(codes, parts, (size_t)LS_MIN(count, MAX_DECOMPOSITION) * sizeof *parts, err));
        at += c.length;
    }
    return LS_OK;
}

static ls_status compose(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err) {
    LS_TRY(decompose(scratch, text, err));
    int32_t *codes = scratch->data;
    const size_t parts = scratch->length / sizeof *codes;
    LS_TRY(order_marks(codes, parts, err));
    const size_t count =
        (size_t)utf8proc_normalize_utf32(codes, (utf8proc_ssize_t)parts, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    LS_TRY(ls_bytes_reserve(out, count * LS_UTF8_MAX, err));
    for (size_t i = 0; i < count; i++)
        out->length += (size_t)utf8proc_encode_char(codes[i], (uint8_t *)out->data + out->length);
    return LS_OK;
}

/* The length of a character and of all after it that might join it. */
static size_t cluster_length(ls_str text) {
    size_t length = ls_utf8_first(text.data, text.length).length;
    while (length < text.length) {
        const ls_character c = ls_utf8_first(text.data + length, text.length - length);
        if (c.code < FIRST_COMBINING || c.code == HANGUL_O_YAE) break;
        length += c.length;
    }
    return length;
}

/* The length of the ASCII that the text starts with, less its last character if something might join that. */
static size_t settled_length(ls_str text) {
    size_t length = 0;
    while (length < text.length && (uint8_t)text.data[length] < 0x80) length++;
    return length - (length && length < text.length);
}

ls_status ls_nfc_append(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err) {
    while (text.length) {
        const size_t settled = settled_length(text), length = settled ? settled : cluster_length(text);
        const ls_str part = ls_str_slice(text, 0, length);
        LS_TRY(settled || length == 1 ? ls_bytes_append(out, part.data, length, err)
                                      : compose(out, part, scratch, err));
        text = ls_str_slice(text, length, text.length);
    }
    return LS_OK;
}
