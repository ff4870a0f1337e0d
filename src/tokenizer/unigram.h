/* SentencePiece's Unigram: of all the ways to spell a word in tokens, the one whose scores have the largest sum. */
#ifndef LS_TOKENIZER_UNIGRAM_H
#define LS_TOKENIZER_UNIGRAM_H

#include "tokenizer/bpe.h"

typedef struct {
    const ls_vocabulary *vocabulary;
    ls_bytes scores; /* a double for each of the first tokens. The loader fills it. Owned */
    int32_t unknown; /* stands for a run of characters that have no token */
    double unknown_score;
    size_t longest; /* of the tokens that have a score, in bytes */
} ls_unigram;

/* Checks the scores, and fills in the rest. The vocabulary must outlive `unigram`. `path` is for messages. */
ls_status ls_unigram_finish(ls_unigram *unigram, const ls_vocabulary *vocabulary, int64_t unknown, const char *path,
                            ls_error *err);

/* Appends the tokens of a word that is spelled as the vocabulary is. None is a control token, but for `unknown`. */
ls_status ls_unigram_encode(const ls_unigram *unigram, ls_str word, ls_encoding *encoding, ls_error *err);

#endif
