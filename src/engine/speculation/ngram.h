/* N-gram drafting, or prompt look-up: where the last tokens have come before, those that followed are the draft. */
#ifndef LS_ENGINE_SPECULATION_NGRAM_H
#define LS_ENGINE_SPECULATION_NGRAM_H

#include <lockstep/base.h>

enum { LS_MAX_DRAFT = 15 };

/* Starts zeroed. */
typedef struct {
    unsigned backoff; /* each step doubles the n-gram match that a draft needs */
    unsigned growth;  /* each step doubles the rows of a draft */
} ls_ngram_drafter;

/* Writes up to `most` draft tokens after the `count` tokens, and returns how many. */
size_t ls_ngram_draft(const ls_ngram_drafter *drafter, int32_t *tokens, size_t count, size_t most);

/* An accepted draft makes the next longer. After one that was rejected outright, the next needs a match twice as long.
 */
void ls_ngram_learn(ls_ngram_drafter *drafter, size_t drafted, size_t accepted);

#endif
