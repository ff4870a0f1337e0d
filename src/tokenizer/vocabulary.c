#include "tokenizer/vocabulary.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/normalizer.h"

#define FNV_PRIME 0x100000001B3ULL

ls_spelling_search ls_vocabulary_search(const ls_vocabulary *vocabulary, const char *text) {
    return (ls_spelling_search){{text, 0}, (uintptr_t)vocabulary->slots};
}

/* The slot that holds the spelling with so many more bytes, or the empty one where that belongs. */
static int32_t *slot_after(const ls_vocabulary *vocabulary, ls_spelling_search *search, size_t bytes) {
    const ls_str spelling = {search->text.data, search->text.length + bytes};
    uint64_t hash = search->hash;
    for (size_t i = search->text.length; i < spelling.length; i++)
        hash = (hash ^ (unsigned char)spelling.data[i]) * FNV_PRIME;
    *search = (ls_spelling_search){spelling, hash};
    for (hash = ls_slot_hash(vocabulary->slots, hash);; hash++) {
        int32_t *slot = &vocabulary->slots[hash & vocabulary->slot_mask];
        if (*slot == LS_NO_TOKEN || ls_str_equal(ls_vocabulary_spelling(vocabulary, *slot), spelling)) return slot;
    }
}

int32_t ls_vocabulary_extend(const ls_vocabulary *vocabulary, ls_spelling_search *search, size_t bytes) {
    return *slot_after(vocabulary, search, bytes);
}

static int32_t *slot_of(const ls_vocabulary *vocabulary, ls_str spelling) {
    ls_spelling_search search = ls_vocabulary_search(vocabulary, spelling.data);
    return slot_after(vocabulary, &search, spelling.length);
}

/* Of two tokens with one spelling, the first is found. */
static void index_token(ls_vocabulary *vocabulary, int32_t id) {
    if (vocabulary->tokens[id].kind == LS_TOKEN_UNUSED) return;
    int32_t *slot = slot_of(vocabulary, ls_vocabulary_spelling(vocabulary, id));
    if (*slot == LS_NO_TOKEN) *slot = id;
}

/* There is room for half as many tokens as slots. */
static ls_status make_room(ls_vocabulary *vocabulary, size_t count, ls_error *err) {
    const size_t mask = ls_slot_mask(count);
    ls_token *tokens = ls_realloc(vocabulary->tokens, mask / 2 + 1, sizeof *tokens);
    if (!tokens) return ls_out_of_memory(err);
    vocabulary->tokens = tokens;
    int32_t *slots = ls_realloc(vocabulary->slots, mask + 1, sizeof *slots);
    if (!slots) return ls_out_of_memory(err);
    vocabulary->slots = slots;
    vocabulary->slot_mask = mask;
    for (size_t i = 0; i <= mask; i++) slots[i] = LS_NO_TOKEN;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) index_token(vocabulary, id);
    return LS_OK;
}

ls_status ls_vocabulary_grow(ls_vocabulary *vocabulary, size_t count, ls_error *err) {
    if (count > vocabulary->slot_mask / 2) LS_TRY(make_room(vocabulary, count, err));
    while (vocabulary->count < count) vocabulary->tokens[vocabulary->count++] = (ls_token){0};
    return LS_OK;
}

void ls_vocabulary_release(ls_vocabulary *vocabulary) {
    ls_free(vocabulary->tokens);
    ls_free(vocabulary->text.data);
    ls_free(vocabulary->slots);
}

/* ---- Setting a token ---- */

/* Files mark these as user tokens, or even as normal ones. Either way a message could then end its own turn. */
static bool is_marker(ls_str spelling, ls_token_kind kind) {
    static const char *const markers[] = {"<start_of_turn>",  "<end_of_turn>",   "<|im_start|>", "<|im_end|>",
                                          "<|eot_id|>",       "<|endoftext|>",   "<|turn>",      "<turn|>",
                                          "<|channel>",       "<channel|>",      "<|tool_call>", "<tool_call|>",
                                          "<|tool_response>", "<tool_response|>"};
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

static ls_status append_wordpiece(ls_bytes *text, ls_str spelling, ls_error *err) {
    const size_t mark = ls_str_starts_with(spelling, LS_CONTINUATION) ? strlen(LS_CONTINUATION) : 0;
    if (!mark) LS_TRY(ls_bytes_append(text, " ", 1, err));
    return ls_bytes_append(text, spelling.data + mark, spelling.length - mark, err);
}

static ls_status append_piece(ls_vocabulary *vocabulary, ls_str spelling, ls_token_kind kind, ls_error *err) {
    ls_bytes *text = &vocabulary->text;
    if (kind == LS_TOKEN_UNUSED || kind == LS_TOKEN_CONTROL) return LS_OK;
    if (kind == LS_TOKEN_BYTE) return ls_bytes_append(text, &(uint8_t){(uint8_t)byte_named(spelling)}, 1, err);
    if (vocabulary->is_sentencepiece) return append_unmarked(text, spelling, err);
    if (vocabulary->is_wordpiece) return append_wordpiece(text, spelling, err);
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
    vocabulary->longest = LS_MAX(vocabulary->longest, spelling.length);
    index_token(vocabulary, (int32_t)id);
    return LS_OK;
}

ls_status ls_vocabulary_prepend_space(ls_vocabulary *vocabulary, int32_t id, ls_error *err) {
    ls_token *token = &vocabulary->tokens[id];
    ls_bytes *text = &vocabulary->text;
    LS_TRY(ls_bytes_reserve(text, token->spelling_length + 1 + token->piece_length, err)); /* so that these stay put */
    const ls_str parts[] = {ls_vocabulary_spelling(vocabulary, id), ls_str_of(" "),
                            ls_vocabulary_piece(vocabulary, id)};
    token->offset = text->length;
    token->piece_length++;
    for (size_t i = 0; i < LS_COUNT(parts); i++) LS_TRY(ls_bytes_append(text, parts[i].data, parts[i].length, err));
    return LS_OK;
}

void ls_vocabulary_protect(ls_vocabulary *vocabulary, int32_t id) {
    if (ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_USER) return;
    ls_str spelling = ls_vocabulary_spelling(vocabulary, id);
    if (vocabulary->is_sentencepiece && byte_named(spelling) >= 0) return;
    if (spelling.length && ls_alphabet_read(&spelling) >= 0 && !spelling.length) return;
    vocabulary->tokens[id].kind = LS_TOKEN_CONTROL;
    vocabulary->tokens[id].piece_length = 0;
}

void ls_vocabulary_make_added(ls_vocabulary *vocabulary, int32_t id, bool special) {
    if (vocabulary->tokens[id].kind == LS_TOKEN_CONTROL) return;
    vocabulary->tokens[id].kind = LS_TOKEN_USER;
    if (special || is_marker(ls_vocabulary_spelling(vocabulary, id), LS_TOKEN_USER))
        ls_vocabulary_protect(vocabulary, id);
}

/* ---- Look-ups ---- */

ls_token_kind ls_vocabulary_kind(const ls_vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (uint64_t)id < vocabulary->count ? vocabulary->tokens[id].kind : LS_TOKEN_UNUSED;
}

bool ls_vocabulary_is_added(const ls_vocabulary *vocabulary, int64_t id) {
    const ls_token_kind kind = ls_vocabulary_kind(vocabulary, id);
    return kind == LS_TOKEN_USER || kind == LS_TOKEN_CONTROL;
}

bool ls_vocabulary_is_text(const ls_vocabulary *vocabulary, int64_t id) {
    const ls_token_kind kind = ls_vocabulary_kind(vocabulary, id);
    return kind == LS_TOKEN_NORMAL || kind == LS_TOKEN_USER;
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

int32_t ls_vocabulary_find(const ls_vocabulary *vocabulary, ls_str spelling) { return *slot_of(vocabulary, spelling); }

int32_t ls_vocabulary_find_control(const ls_vocabulary *vocabulary, const char *spelling) {
    const int32_t id = ls_vocabulary_find(vocabulary, ls_str_of(spelling));
    return ls_vocabulary_kind(vocabulary, id) == LS_TOKEN_CONTROL ? id : LS_NO_TOKEN;
}
