/* Speculation by prompt look-up: where a text's last tokens have come before, guess that it goes on as it did there. */
#ifndef LS_ENGINE_SPECULATION_NGRAM_H
#define LS_ENGINE_SPECULATION_NGRAM_H

#include <lockstep/base.h>

enum { LS_MAX_DRAFT = 15 };

/* Starts zeroed. */
typedef struct {
    unsigned doubt;      /* doubles the match that a guess needs */
    unsigned confidence; /* doubles the tokens guessed */
} ls_ngram_drafter;

/* Writes up to `most` guesses after the `count` tokens, and returns how many. */
size_t ls_ngram_draft(const ls_ngram_drafter *drafter, int32_t *tokens, size_t count, size_t most);

void ls_ngram_learn(ls_ngram_drafter *drafter, size_t guessed, size_t accepted);

#endif
