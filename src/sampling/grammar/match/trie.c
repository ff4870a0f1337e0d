#include "sampling/grammar/match/trie.h"

#include "base/error.h"
#include "base/utf8.h"
#include "sampling/grammar/match/text.h"

#include <stdlib.h>

typedef struct {
    ls_str text;
    int32_t token;
    bool is_utf8; /* but that it may end inside a character */
} entry;

static int by_text(const void *a, const void *b) {
    return ls_compare_bytes(((const entry *)a)->text, ((const entry *)b)->text);
}

static bool is_utf8(ls_str text) {
    const size_t valid = ls_utf8_valid_length(text.data, text.length);
    return valid == text.length || ls_utf8_first(text.data + valid, text.length - valid).state == LS_UTF8_CUT;
}

static unsigned charset_bit(uint8_t byte) {
    return byte == 0xE2            ? LS_CHARS_U2000
           : byte >= 0xC0          ? LS_CHARS_OTHER
           : byte > LS_CHARS_OTHER ? byte
                                   : LS_CHARS_NEVER;
}

/* Fills in a node, whose tokens agree in their first `depth` bytes, and all below it. */
static void build_node(ls_trie *trie, ls_trie_node *node, const entry *entries, size_t depth, uint32_t *node_count) {
    uint32_t at = node->first_token;
    for (; at < node->end_token && entries[at].text.length == depth; at++) node->own_tokens++;
    node->first_child = *node_count;
    for (; at < node->end_token; at++) {
        const uint8_t byte = (uint8_t)entries[at].text.data[depth];
        if (!node->children || trie->bytes[*node_count - 1] != byte) {
            trie->bytes[*node_count] = byte;
            trie->nodes[(*node_count)++].first_token = at;
            node->children++;
        }
        trie->nodes[*node_count - 1].end_token = at + 1;
        if (!entries[at].is_utf8) ls_charset_add(&node->below, LS_CHARS_NEVER);
    }
    for (uint32_t i = node->first_child; i < node->first_child + node->children; i++) {
        const ls_trie_node *child = &trie->nodes[i];
        build_node(trie, &trie->nodes[i], entries, depth + 1, node_count);
        if (trie->bytes[i] < 0x80 || trie->bytes[i] >= 0xC0) ls_charset_add(&node->below, charset_bit(trie->bytes[i]));
        for (size_t k = 0; k < 2; k++) node->below.bits[k] |= child->below.bits[k];
        node->depth = LS_MAX(node->depth, child->depth + 1);
    }
}

static bool build_trie(ls_trie *trie, entry *entries, uint32_t count) {
    qsort(entries, count, sizeof *entries, by_text);
    size_t nodes = 1;
    for (size_t i = 0; i < count; i++) {
        const ls_str text = entries[i].text, last = i ? entries[i - 1].text : ls_str_of("");
        size_t shared = 0;
        while (shared < last.length && text.data[shared] == last.data[shared]) shared++;
        nodes += text.length - shared;
    }
    *trie = (ls_trie){nodes <= UINT32_MAX ? ls_calloc(nodes, sizeof *trie->nodes) : NULL, ls_calloc(nodes, 1),
                      ls_calloc(count, sizeof *trie->tokens)};
    if (!trie->nodes || !trie->bytes || !trie->tokens) return false;
    for (size_t i = 0; i < count; i++) trie->tokens[i] = entries[i].token;
    uint32_t node_count = 1;
    trie->nodes->end_token = count;
    build_node(trie, trie->nodes, entries, 0, &node_count);
    return true;
}

/* Reads a token as the inside of a JSON string. Returns whether it closes that, and then cuts it to what is left. */
static bool measure(ls_token_index *index, entry *e) {
    static const ls_text any = {&ls_dfa_all, true, 0, LS_UNBOUNDED};
    ls_text_state state = {.state = LS_START};
    ls_text_result result = LS_TEXT_TAKEN;
    size_t at = 0;
    while (result == LS_TEXT_TAKEN && at < e->text.length)
        result = ls_text_step(&any, &state, (uint8_t)e->text.data[at++]);
    index->lengths[e->token] = (uint16_t)(state.count + (state.phase != LS_AT_CHARACTER));
    for (size_t n = 0; n < LS_MIN(index->lengths[e->token], LS_LENGTH_MASKS); n++)
        ls_mask_add(index->longer + n * index->words, e->token);
    e->text = ls_str_slice(e->text, at, e->text.length);
    e->is_utf8 = false;
    return result == LS_TEXT_CLOSED;
}

static ls_status build(ls_token_index *index, entry *entries, ls_error *err) {
    const ls_vocabulary *v = index->vocabulary;
    uint32_t count = 0, closing = 0;
    for (int32_t token = 0; (size_t)token < v->count; token++) {
        const ls_str piece = ls_vocabulary_piece(v, token);
        if (v->tokens[token].ends_reply ||
            (v->tokens[token].kind == LS_TOKEN_CONTROL && ls_control_id(v, token) != token))
            LS_TRY(ls_bytes_append(&index->specials, &token, sizeof token, err));
        else if (piece.length && piece.length <= LS_LONGEST_PIECE)
            entries[count++] = (entry){piece, token, is_utf8(piece)};
    }
    if (!build_trie(&index->pieces, entries, count)) return ls_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        if (measure(index, &entries[i])) entries[closing++] = entries[i];
    return build_trie(&index->after_quote, entries, closing) ? LS_OK : ls_out_of_memory(err);
}

ls_status ls_token_index_build(ls_token_index *index, const ls_vocabulary *vocabulary, ls_error *err) {
    index->vocabulary = vocabulary;
    index->words = LS_CEIL_DIV(vocabulary->count, 32);
    index->lengths = ls_calloc(vocabulary->count, sizeof *index->lengths);
    index->longer = ls_calloc(LS_LENGTH_MASKS * index->words, sizeof *index->longer);
    entry *entries = ls_calloc(vocabulary->count, sizeof *entries);
    const ls_status status =
        index->lengths && index->longer && entries ? build(index, entries, err) : ls_out_of_memory(err);
    ls_free(entries);
    return status;
}

static void release_trie(ls_trie *trie) {
    ls_free(trie->nodes);
    ls_free(trie->bytes);
    ls_free(trie->tokens);
}

void ls_token_index_release(ls_token_index *index) {
    release_trie(&index->pieces);
    release_trie(&index->after_quote);
    ls_free(index->lengths);
    ls_free(index->longer);
    ls_free(index->specials.data);
    for (size_t i = 0; i < LS_COUNT(index->any_text); i++) ls_free(index->any_text[i]);
}
