#include "tokenizer/vocabulary.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/normalizer.h"

#include <stdlib.h>

#define FNV_PRIME 0x100000001B3ULL

enum { LONGEST_TOKEN = 4096 }; /* in bytes. Matching may go that far from each byte of a text */

ls_status ls_vocabulary_create(ls_vocabulary *vocabulary, size_t count, bool is_sentencepiece, ls_error *err) {
    vocabulary->tokens = ls_calloc(count, sizeof *vocabulary->tokens);
    if (!vocabulary->tokens) return ls_out_of_memory(err);
    vocabulary->count = count;
    vocabulary->is_sentencepiece = is_sentencepiece;
    return LS_OK;
}

void ls_vocabulary_release(ls_vocabulary *vocabulary) {
    ls_free(vocabulary->tokens);
    ls_free(vocabulary->text.data);
    ls_free(vocabulary->slots);
    ls_free(vocabulary->added);
}

/* ---- Setting a token ---- */

/* Files mark these as user tokens, or even as normal ones. Either way a message could then end its own turn. */
static bool is_marker(ls_str spelling, ls_token_kind kind) {
    static const char *const markers[] = {"<start_of_turn>", "<end_of_turn>", "<|im_start|>",
                                          "<|im_end|>",      "<|eot_id|>",    "<|endoftext|>"};
    if (kind == LS_TOKEN_UNUSED || !ls_str_starts_with(spelling, "<")) return false;
    for (size_t i = 0; i < LS_COUNT(markers); i++)
        if (ls_str_is(spelling, markers[i])) return true;
    return kind == LS_TOKEN_USER && ls_str_starts_with(spelling, "<|") && ls_str_ends_with(spelling, "|>");
}

/* The byte of a spelling such as <0x41>, or -1. */
static int32_t byte_named(ls_str spelling) {
    if (spelling.length != strlen("<0x41>") || !ls_str_starts_with(spelling, "<0x") || !ls_str_ends_with(spelling, ">"))
        return -1;
    return ls_str_hex(ls_str_slice(spelling, strlen("<0x"), spelling.length - 1));
}

static ls_status append_unmarked(ls_bytes *text, ls_str spelling, ls_error *err) {
    LS_TRY(ls_bytes_reserve(text, spelling.length, err));
    char *bytes = text->data;
    while (spelling.length) {
        const bool is_mark = ls_str_starts_with(spelling, LS_SPACE_MARK);
        bytes[text->length++] = is_mark ? ' ' : spelling.data[0];
        spelling = ls_str_slice(spelling, is_mark ? strlen(LS_SPACE_MARK) : 1, spelling.length);
    }
    return LS_OK;
}

/* A spelling that strays from the alphabet stands for itself, as it does in the `tokenizers` package. */
static ls_status append_unspelled(ls_bytes *text, ls_str spelling, ls_error *err) {
    LS_TRY(ls_bytes_reserve(text, spelling.length, err));
    char *bytes = text->data;
    size_t end = text->length;
    for (ls_str rest = spelling; rest.length;) {
        const int byte = ls_alphabet_read(&rest);
        if (byte < 0) return ls_bytes_append(text, spelling.data, spelling.length, err);
        bytes[end++] = (char)byte;
    }
    text->length = end;
    return LS_OK;
}

static ls_status append_piece(ls_vocabulary *vocabulary, ls_str spelling, ls_token_kind kind, ls_error *err) {
    ls_bytes *text = &vocabulary->text;
    if (kind == LS_TOKEN_UNUSED || kind == LS_TOKEN_CONTROL) return LS_OK;
    if (kind == LS_TOKEN_BYTE) return ls_bytes_append(text, &(uint8_t){(uint8_t)byte_named(spelling)}, 1, err);
    if (vocabulary->is_sentencepiece) return append_unmarked(text, spelling, err);
    if (kind == LS_TOKEN_USER) return ls_bytes_append(text, spelling.data, spelling.length, err);
    return append_unspelled(text, spelling, err);
}

ls_status ls_vocabulary_set(ls_vocabulary *vocabulary, size_t id, ls_str spelling, ls_token_kind kind, ls_error *err) {
    if (kind == LS_TOKEN_NORMAL && vocabulary->is_sentencepiece && byte_named(spelling) >= 0) kind = LS_TOKEN_BYTE;
    if (is_marker(spelling, kind)) kind = LS_TOKEN_CONTROL;
    ls_bytes *text = &vocabulary->text;
    const size_t offset = text->length;
    LS_TRY(ls_bytes_append(text, spelling.data, spelling.length, err));
    LS_TRY(append_piece(vocabulary, spelling, kind, err));
    vocabulary->tokens[id] = (ls_token){.offset = offset,
                                        .spelling_length = spelling.length,
                                        .piece_length = text->length - offset - spelling.length,
                                        .kind = kind};
    return LS_OK;
}

void ls_vocabulary_protect(ls_vocabulary *vocabulary, int32_t id) {
    if (ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_USER) return;
    vocabulary->tokens[id].kind = LS_TOKEN_CONTROL;
    vocabulary->tokens[id].piece_length = 0;
}

/* ---- Look-ups ---- */

ls_token_kind ls_vocabulary_kind(const ls_vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (uint64_t)id < vocabulary->count ? vocabulary->tokens[id].kind : LS_TOKEN_UNUSED;
}

int32_t ls_vocabulary_id(const ls_vocabulary *vocabulary, int64_t id) {
    return ls_vocabulary_kind(vocabulary, id) == LS_TOKEN_UNUSED ? LS_NO_TOKEN : (int32_t)id;
}

ls_str ls_vocabulary_spelling(const ls_vocabulary *vocabulary, int32_t id) {
    if (ls_vocabulary_kind(vocabulary, id) == LS_TOKEN_UNUSED) return ls_str_of("");
    const ls_token *token = &vocabulary->tokens[id];
    return (ls_str){(const char *)vocabulary->text.data + token->offset, token->spelling_length};
}

ls_str ls_vocabulary_piece(const ls_vocabulary *vocabulary, int32_t id) {
    if (ls_vocabulary_kind(vocabulary, id) == LS_TOKEN_UNUSED) return ls_str_of("");
    const ls_str spelling = ls_vocabulary_spelling(vocabulary, id);
    return (ls_str){spelling.data + spelling.length, vocabulary->tokens[id].piece_length};
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static int32_t *slot_of(const ls_vocabulary *vocabulary, ls_str spelling) {
    uint64_t hash = (uintptr_t)vocabulary->slots;
    for (size_t i = 0; i < spelling.length; i++) hash = (hash ^ (unsigned char)spelling.data[i]) * FNV_PRIME;
    for (hash = ls_slot_hash(vocabulary->slots, hash);; hash++) {
        int32_t *slot = &vocabulary->slots[hash & vocabulary->slot_mask];
        if (*slot == LS_NO_TOKEN || ls_str_equal(ls_vocabulary_spelling(vocabulary, *slot), spelling)) return slot;
    }
}

int32_t ls_vocabulary_find(const ls_vocabulary *vocabulary, ls_str spelling) { return *slot_of(vocabulary, spelling); }

int32_t ls_vocabulary_find_control(const ls_vocabulary *vocabulary, const char *spelling) {
    const int32_t id = ls_vocabulary_find(vocabulary, ls_str_of(spelling));
    return ls_vocabulary_kind(vocabulary, id) == LS_TOKEN_CONTROL ? id : LS_NO_TOKEN;
}

static ls_status index_spellings(ls_vocabulary *vocabulary, ls_error *err) {
    vocabulary->slot_mask = ls_slot_mask(vocabulary->count);
    vocabulary->slots = ls_calloc(vocabulary->slot_mask + 1, sizeof *vocabulary->slots);
    if (!vocabulary->slots) return ls_out_of_memory(err);
    for (size_t i = 0; i <= vocabulary->slot_mask; i++) vocabulary->slots[i] = LS_NO_TOKEN;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        if (vocabulary->tokens[id].kind == LS_TOKEN_UNUSED) continue;
        int32_t *slot = slot_of(vocabulary, ls_vocabulary_spelling(vocabulary, id));
        if (*slot == LS_NO_TOKEN) *slot = id;
    }
    return LS_OK;
}

/* A spelling that is not whole characters is left out: matching it would cut the input inside a character. */
static bool is_added(const ls_vocabulary *vocabulary, int32_t id) {
    const ls_token_kind kind = vocabulary->tokens[id].kind;
    if (kind != LS_TOKEN_USER && kind != LS_TOKEN_CONTROL) return false;
    const ls_str spelling = ls_vocabulary_spelling(vocabulary, id);
    return spelling.length && ls_utf8_valid_length(spelling.data, spelling.length) == spelling.length;
}

static int compare_added(const void *left, const void *right) {
    const ls_added_token *a = left, *b = right;
    const int order = memcmp(a->spelling.data, b->spelling.data, LS_MIN(a->spelling.length, b->spelling.length));
    if (order) return order;
    if (a->spelling.length != b->spelling.length) return a->spelling.length < b->spelling.length ? -1 : 1;
    return a->id - b->id;
}

static ls_status index_added(ls_vocabulary *vocabulary, ls_error *err) {
    size_t count = 0;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) count += is_added(vocabulary, id);
    vocabulary->added = ls_calloc(count, sizeof *vocabulary->added);
    if (!vocabulary->added) return ls_out_of_memory(err);
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++)
        if (is_added(vocabulary, id))
            vocabulary->added[vocabulary->added_count++] = (ls_added_token){ls_vocabulary_spelling(vocabulary, id), id};
    for (size_t i = 0; i < count; i++) vocabulary->starts_added[(uint8_t)vocabulary->added[i].spelling.data[0]] = true;
    qsort(vocabulary->added, count, sizeof *vocabulary->added, compare_added);
    return LS_OK;
}

ls_status ls_vocabulary_index(ls_vocabulary *vocabulary, const char *path, ls_error *err) {
    for (size_t id = 0; id < vocabulary->count; id++) {
        vocabulary->longest = LS_MAX(vocabulary->longest, vocabulary->tokens[id].spelling_length);
        if (vocabulary->longest > LONGEST_TOKEN)
            return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: token %zu has %zu bytes, and the limit is %d; " LS_USE_IDS,
                           path, id, vocabulary->longest, LONGEST_TOKEN);
    }
    LS_TRY(index_spellings(vocabulary, err));
    return index_added(vocabulary, err);
}

/* Among tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static const ls_added_token *lower_bound(const ls_added_token *first, const ls_added_token *end, size_t depth,
                                         int byte) {
    while (first < end) {
        const ls_added_token *middle = first + (end - first) / 2;
        if (middle->spelling.length > depth && (unsigned char)middle->spelling.data[depth] >= byte)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* The sorted list serves as a trie: each byte of the text narrows the range, and a whole match leads its range. */
const ls_added_token *ls_vocabulary_match(const ls_vocabulary *vocabulary, ls_str text, bool control) {
    const ls_added_token *first = vocabulary->added, *end = first + vocabulary->added_count, *longest = NULL;
    for (size_t depth = 0; depth < text.length; depth++) {
        const int byte = (unsigned char)text.data[depth];
        first = lower_bound(first, end, depth, byte);
        end = lower_bound(first, end, depth, byte + 1);
        if (first == end) break;
        const bool wanted = control || vocabulary->tokens[first->id].kind == LS_TOKEN_USER;
        if (wanted && first->spelling.length == depth + 1) longest = first;
    }
    return longest;
}
