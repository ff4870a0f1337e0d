#include "engine/cache/checkpoints.h"

#include "base/error.h"
#include "base/memory.h"

enum { PROMPT_MARGIN = 16 };

ls_marks ls_feed_marks(size_t start, size_t goal, size_t count, size_t outputs) {
    return (ls_marks){outputs && count > outputs ? goal - LS_MIN(goal - start, PROMPT_MARGIN) : 0,
                      outputs > 1 ? goal - outputs + 1 : 0};
}

ls_status ls_place_states(ls_cache *cache, ls_batch_row *rows, size_t count, ls_marks marks, uint16_t *next_save,
                          ls_error *err) {
    ls_states *states = &cache->states;
    ls_path *path = &cache->paths[rows->sequence];
    const uint16_t load = ls_state_number(path->state);
    if (path->state && path->state->length == marks.prompt) path->state->kept = true;
    if (path->fallback && path->fallback->length != marks.guesses) ls_states_hold(states, &path->fallback, NULL);
    for (ls_batch_row *row = rows; row < rows + count; row++) {
        const size_t length = row->position + (size_t)1;
        const bool kept = length % LS_CHECKPOINT_TOKENS == 0 || length == marks.prompt || length == path->fork;
        row->load = load;
        if (!kept && length != marks.guesses && length != path->length) continue;
        ls_state *saved = path->spare;
        path->spare = NULL;
        if (!saved) LS_TRY(ls_states_take(states, length, &saved, err));
        ls_state_attach(saved, &path->nodes[row->position / LS_CHUNK]->states, length, kept);
        if (length == marks.guesses) ls_states_hold(states, &path->fallback, saved);
        ls_states_hold_for_pass(states, path->state);
        path->state = saved;
        row->save = ls_state_number(saved);
    }
    if (!next_save) return LS_OK;
    LS_TRY(ls_states_take(states, path->length + 1, &path->spare, err));
    *next_save = ls_state_number(path->spare);
    return LS_OK;
}
