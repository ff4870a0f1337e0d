/* The states of a model's recurrent layers. Unlike a KV cache, a state cannot be cut back, so none is ever changed: a
 * pass reads one and writes others. Each is on the list of the cache's node where its last token is. */
#ifndef LS_ENGINE_CACHE_STATES_H
#define LS_ENGINE_CACHE_STATES_H

#include "engine/cache/pages.h"

typedef struct ls_state {
    ls_page *page;
    struct ls_state **list, *next; /* NULL while it is on none */
    size_t length;                 /* the tokens that it is the state after */
    bool kept;                     /* it stays after its last pin has gone, until its page is needed */
} ls_state;

typedef struct {
    const ls_plan *plan;
    ls_page_pool pool;
    size_t most_idle; /* with so many that nobody has pinned, the oldest goes before the pool grows */
    ls_state *all;    /* by number; NULL in a model with no recurrent layers */
    ls_state **held;  /* pinned for the pass in progress */
    size_t held_count;
} ls_states;

/* The plan's max_states for keeping this many bytes of them. */
size_t ls_states_needed(const ls_plan *plan, size_t state_bytes, size_t kept_bytes);

/* Start from the plan, and the pool's parts. If it has none, there are no states. */
ls_status ls_states_open(ls_states *states, ls_error *err);
void ls_states_clear(ls_states *states); /* frees their pages, and forgets every list */
void ls_states_close(ls_states *states); /* after that */

/* One to write, pinned once and on no list, for a sequence on its way to `goal` tokens. */
ls_status ls_states_take(ls_states *states, size_t goal, ls_state **out, ls_error *err);
void ls_state_attach(ls_state *state, ls_state **list, size_t length, bool kept);
/* Takes those of more than `length` tokens off a list. */
void ls_states_drop(ls_states *states, ls_state **list, size_t length);
/* The longest on a list of those with up to `length` tokens, or NULL. */
ls_state *ls_latest_state(ls_state *list, size_t length);

/* These take NULL, which is the state before any token. The first moves a pin, from what *holder was to `state`. */
void ls_states_hold(ls_states *states, ls_state **holder, ls_state *state);
/* Takes a pin over, until ls_states_end_pass. */
void ls_states_hold_for_pass(ls_states *states, ls_state *state);
void ls_states_end_pass(ls_states *states);

static inline uint16_t ls_state_number(const ls_state *state) { return state ? (uint16_t)state->page->number : 0; }

#endif
