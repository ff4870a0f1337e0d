/* What a reply does with logits on the host: log-probabilities, and draws with biases and penalties. It uses the CPU's
 * kernels, so without those a draw is the one that the device would have made. */
#ifndef LS_ENGINE_SCORER_H
#define LS_ENGINE_SCORER_H

#include <lockstep/model.h>

/* Start from the first two fields. */
typedef struct {
    const ls_generate_options *options;
    size_t vocabulary;

    ls_queue queue;
    float *logits; /* [rows, vocabulary], for a feed to fill */
    size_t rows;
    float *work;          /* one row */
    ls_token_value *seen; /* each token of the reply, and how often it has come */
    size_t seen_count;
} ls_scorer;

ls_status ls_scorer_check(const ls_scorer *scorer, ls_error *err);
void ls_scorer_release(ls_scorer *scorer);

/* Whether the options need one. */
bool ls_scorer_is_needed(const ls_scorer *scorer);

ls_status ls_scorer_reserve(ls_scorer *scorer, size_t rows, ls_error *err);

/* These two read one row of the logits, which is about the token at `position`. The second calls on_token, if any. */
ls_status ls_scorer_draw(ls_scorer *scorer, size_t row, size_t position, int32_t *token, ls_error *err);
ls_status ls_scorer_report(ls_scorer *scorer, size_t row, size_t position, int32_t token, ls_error *err);

#endif
