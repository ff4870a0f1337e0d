#include "tokenizer/normalizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

/* ---- NFC ----
 *
 * utf8proc decomposes and composes. The step between, which puts combining marks in order, is ours, since utf8proc's
 * takes quadratic time in the length of a run of marks. */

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

static ls_status append_nfc(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err) {
    while (text.length) {
        const size_t settled = settled_length(text), length = settled ? settled : cluster_length(text);
        const ls_str part = ls_str_slice(text, 0, length);
        LS_TRY(settled || length == 1 ? ls_bytes_append(out, part.data, length, err)
                                      : compose(out, part, scratch, err));
        text = ls_str_slice(text, length, text.length);
    }
    return LS_OK;
}

/* ---- SentencePiece's spaces ---- */

static const char *const prefix_names[] = {
    [LS_PREFIX_NEVER] = "never", [LS_PREFIX_ALWAYS] = "always", [LS_PREFIX_FIRST] = "first"};

bool ls_space_prefix_find(ls_str name, ls_space_prefix *prefix) {
    for (size_t i = 0; i < LS_COUNT(prefix_names); i++) {
        if (!prefix_names[i] || !ls_str_is(name, prefix_names[i])) continue;
        *prefix = (ls_space_prefix)i;
        return true;
    }
    return false;
}

const char *ls_space_prefix_name(ls_space_prefix prefix) { return prefix_names[prefix]; }

static bool gets_prefix(ls_space_prefix prefix, ls_str text, bool is_first) {
    if (prefix == LS_PREFIX_EVERY) return true;
    if (text.data[0] == ' ' || ls_str_starts_with(text, LS_SPACE_MARK)) return false;
    return prefix == LS_PREFIX_ALWAYS || (prefix == LS_PREFIX_FIRST && is_first);
}

static ls_status mark_spaces(ls_bytes *out, ls_str text, bool prefix, ls_error *err) {
    const ls_str mark = ls_str_of(LS_SPACE_MARK);
    if (prefix) LS_TRY(ls_bytes_append(out, mark.data, mark.length, err));
    for (const char *space; (space = memchr(text.data, ' ', text.length));) {
        const size_t length = (size_t)(space - text.data);
        LS_TRY(ls_bytes_append(out, text.data, length, err));
        LS_TRY(ls_bytes_append(out, mark.data, mark.length, err));
        text = ls_str_slice(text, length + 1, text.length);
    }
    return ls_bytes_append(out, text.data, text.length, err);
}

ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err) {
    if (normalizer->nfc) {
        memory->composed.length = 0;
        LS_TRY(append_nfc(&memory->composed, *text, &memory->scratch, err));
        *text = ls_bytes_str(&memory->composed);
    }
    if (normalizer->marks_spaces) {
        memory->marked.length = 0;
        LS_TRY(mark_spaces(&memory->marked, *text, gets_prefix(normalizer->prefix, *text, is_first), err));
        *text = ls_bytes_str(&memory->marked);
    }
    return LS_OK;
}

void ls_normalizing_release(ls_normalizing *memory) {
    ls_free(memory->composed.data);
    ls_free(memory->marked.data);
    ls_free(memory->scratch.data);
}
