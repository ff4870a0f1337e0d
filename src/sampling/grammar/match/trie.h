/* A vocabulary, arranged for finding which tokens may come next. It is made once for a tokenizer. */
#ifndef LS_SAMPLING_GRAMMAR_MATCH_TRIE_H
#define LS_SAMPLING_GRAMMAR_MATCH_TRIE_H

#include "sampling/grammar/automata/dfa.h"
#include "tokenizer/vocabulary.h"

enum { LS_LONGEST_PIECE = 1024 /* a grammar allows no longer token */, LS_LENGTH_MASKS = 32 };

typedef struct {
    ls_charset below; /* the characters that its tokens have after it */
    uint32_t first_child;
    uint32_t first_token, own_tokens; /* those that end here come first */
    uint32_t end_token;
    uint16_t children, depth; /* the most bytes below it */
} ls_trie_node;

/* Node 0 is the root. A node's children are together, in order of their bytes, and so are all tokens under it. */
typedef struct {
    ls_trie_node *nodes;
    uint8_t *bytes; /* that lead to each node */
    int32_t *tokens;
} ls_trie;

typedef struct {
    const ls_vocabulary *vocabulary;
    size_t words; /* in a mask */
    ls_trie pieces;
    ls_trie after_quote;      /* the tokens that can close a JSON string, by their bytes after the quote */
    uint16_t *lengths;        /* of each token, in the characters that it begins in a JSON string */
    uint32_t *longer;         /* [LS_LENGTH_MASKS, words]: the tokens of more than so many */
    ls_bytes specials;        /* the int32_t tokens that end a reply, or are spelled as another control token */
    ls_mask_slot any_text[2]; /* the masks of ls_dfa_all, which all grammars share */
} ls_token_index;

/* Start it zeroed, and release it whether or not this fails. */
ls_status ls_token_index_build(ls_token_index *index, const ls_vocabulary *vocabulary, ls_error *err);
void ls_token_index_release(ls_token_index *index);

/* The parsers of replies know a control token by its spelling, so grammars do too. */
static inline int32_t ls_control_id(const ls_vocabulary *vocabulary, int32_t token) {
    return ls_vocabulary_find(vocabulary, ls_vocabulary_spelling(vocabulary, token));
}

static inline bool ls_mask_has(const uint32_t *mask, int32_t token) { return mask[token / 32] >> token % 32 & 1; }
static inline void ls_mask_add(uint32_t *mask, int32_t token) {
    mask[(uint32_t)token / 32] |= 1U << (uint32_t)token % 32;
}
static inline void ls_mask_remove(uint32_t *mask, int32_t token) { mask[token / 32] &= ~(1U << token % 32); }

#endif
