#include "engine/cache/states.h"

#include "base/error.h"
#include "base/memory.h"

enum {
    LEAST_IDLE = 4, /* enough for one conversation */
    MOST_IDLE = 4096,
    SEQUENCE_PINS = 8 /* more than a sequence has in a pass, besides those at multiples of LS_CHECKPOINT_TOKENS */
};

static size_t most_pinned(const ls_plan *plan) {
    return plan->sequences * SEQUENCE_PINS + plan->max_rows / LS_CHECKPOINT_TOKENS;
}

size_t ls_states_needed(const ls_plan *plan, size_t state_bytes, size_t kept_bytes) {
    return state_bytes ? most_pinned(plan) + LS_MAX(LEAST_IDLE, LS_MIN(kept_bytes / state_bytes, MOST_IDLE)) : 0;
}

ls_status ls_states_open(ls_states *s, ls_error *err) {
    if (!s->pool.part_count) return LS_OK;
    ls_pages_clear(&s->pool);
    s->most_idle = s->plan->max_states - most_pinned(s->plan);
    s->all = ls_calloc(s->plan->max_states + 1, sizeof *s->all);
    s->held = ls_calloc(most_pinned(s->plan), sizeof(ls_state *));
    return s->all && s->held ? LS_OK : ls_out_of_memory(err);
}

void ls_states_close(ls_states *s) {
    ls_free(s->all);
    ls_free(s->held);
}

void ls_states_clear(ls_states *s) {
    for (size_t i = 1; i <= s->pool.total; i++) s->all[i] = (ls_state){0};
    ls_pages_clear(&s->pool);
}

static void detach(ls_states *s, ls_state *state) {
    ls_state **link = state->list;
    while (*link != state) link = &(*link)->next;
    *link = state->next;
    state->list = NULL;
    state->page->owner = NULL;
    if (!state->page->pins) ls_page_release(&s->pool, state->page);
}

static bool has_enough_idle(const ls_states *s) {
    size_t count = 0;
    for (const ls_page *page = s->pool.unpinned.newer; page != &s->pool.unpinned && count < s->most_idle;
         page = page->newer)
        count++;
    return count == s->most_idle;
}

ls_status ls_states_take(ls_states *s, size_t goal, ls_state **out, ls_error *err) {
    ls_page *page = s->pool.unpinned.newer;
    s->pool.limit = s->pool.total + (page->owner && !has_enough_idle(s)); /* they are large, so it grows by one */
    LS_TRY(ls_pages_next(&s->pool, 1, goal, &page, err));
    ls_state *state = &s->all[page->number];
    uint8_t *address;
    if (!state->page) LS_TRY(ls_pages_map(&s->pool, ls_state_table(s->plan), page->number, 1, &page, &address, err));
    if (state->list) detach(s, state);
    *state = (ls_state){.page = page};
    ls_page_pin(page);
    *out = state;
    return LS_OK;
}

void ls_state_attach(ls_state *state, ls_state **list, size_t length, bool kept) {
    *state = (ls_state){state->page, list, *list, length, kept};
    state->page->owner = *list = state;
}

void ls_states_drop(ls_states *s, ls_state **list, size_t length) {
    for (ls_state *state = *list, *next; state; state = next) {
        next = state->next;
        if (state->length > length) detach(s, state);
    }
}

ls_state *ls_latest_state(ls_state *list, size_t length) {
    ls_state *latest = NULL;
    for (; list; list = list->next)
        if (list->length <= length && (!latest || list->length > latest->length)) latest = list;
    return latest;
}

static void unpin(ls_states *s, ls_state *state) {
    if (state->page->pins == 1 && state->list && !state->kept) detach(s, state);
    ls_page_unpin(&s->pool, state->page, state->list != NULL);
}

void ls_states_hold(ls_states *s, ls_state **holder, ls_state *state) {
    if (state) ls_page_pin(state->page);
    if (*holder) unpin(s, *holder);
    *holder = state;
}

void ls_states_hold_for_pass(ls_states *s, ls_state *state) {
    if (state) s->held[s->held_count++] = state;
}

void ls_states_end_pass(ls_states *s) {
    for (size_t i = 0; i < s->held_count; i++) unpin(s, s->held[i]);
    s->held_count = 0;
}
