/* Where a pass saves a sequence's state. Going back to any other place means running tokens again, which gives the bits
 * that they had, so the choice is about speed alone. */
#ifndef LS_ENGINE_CACHE_CHECKPOINTS_H
#define LS_ENGINE_CACHE_CHECKPOINTS_H

#include "engine/cache/cache.h"

/* The lengths that a feed is likely to be taken back to; 0 for none. */
typedef struct {
    size_t prompt;  /* a little before its end, since a template often writes the last tokens anew in the next turn */
    size_t guesses; /* before the first */
} ls_marks;

/* For `count` tokens that take a sequence from `start` to `goal`, of which the last `outputs` give logits or a sample.
 */
ls_marks ls_feed_marks(size_t start, size_t goal, size_t count, size_t outputs);

/* Sets `load` and `save` in the rows that were last appended to their sequence. Unless it is NULL, *next_save gets a
 * state for the row after them. */
ls_status ls_place_states(ls_cache *cache, ls_batch_row *rows, size_t count, ls_marks marks, uint16_t *next_save,
                          ls_error *err);

#endif
