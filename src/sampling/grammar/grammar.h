/* What a grammar and a matcher hold. */
#ifndef LS_SAMPLING_GRAMMAR_GRAMMAR_H
#define LS_SAMPLING_GRAMMAR_GRAMMAR_H

#include "sampling/grammar/match/parser.h"
#include "sampling/grammar/match/trie.h"
#include "sampling/grammar/rules.h"

struct ls_grammar {
    const ls_tokenizer *tokenizer;
    ls_token_index *index; /* the tokenizer's */
    ls_host_arena arena;
    ls_rules rules;
    ls_list automata;         /* whose masks it owns */
    atomic_size_t mask_bytes; /* of those */

    ls_grammar_kind kind;
    ls_str source;
    atomic_size_t holders; /* the tokenizer is one, while it keeps it */
};

struct ls_matcher {
    const ls_grammar *grammar;
    ls_parser parser;
    bool drops_space; /* if the next byte is one, it is not part of the text */
};

ls_status ls_matcher_open_at(const ls_grammar *grammar, ls_entry entry, ls_matcher **out, ls_error *err);

/* Moves past the token if it may come next, and says whether it did. */
ls_status ls_matcher_try(ls_matcher *matcher, int32_t token, bool *accepted, ls_error *err);

/* Adds the tokens with text that may come next to a mask of the index's size. A failure is the parser's. */
void ls_mask_pieces(ls_matcher *matcher, uint32_t *mask);

#endif
