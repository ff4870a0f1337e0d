/* BERT's WordPiece: the longest token that starts a word, and then the longest that goes on with it, until it ends. */
#ifndef LS_TOKENIZER_WORDPIECE_H
#define LS_TOKENIZER_WORDPIECE_H

#include "tokenizer/bpe.h"

enum { LS_USUAL_WORD_CHARACTERS = 100, LS_MOST_WORD_CHARACTERS = 256 };

typedef struct {
    const ls_vocabulary *vocabulary;
    int32_t unknown;        /* stands for a whole word that the tokens cannot spell... */
    size_t most_characters; /* ...or that is longer than this, which is up to LS_MOST_WORD_CHARACTERS */
} ls_wordpiece;

/* Appends the tokens of a word. None is a control token, but for `unknown`. */
ls_status ls_wordpiece_encode(const ls_wordpiece *wordpiece, ls_str word, ls_encoding *encoding, ls_error *err);

#endif
