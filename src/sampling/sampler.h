/* What a reply does with logits on the host: log-probabilities, and samples with biases and penalties. It uses the
 * CPU's kernels, so without those a sample is the one that the device would have made. */
#ifndef LS_SAMPLING_SAMPLER_H
#define LS_SAMPLING_SAMPLER_H

#include <lockstep/model.h>

/* Host memory that the replies of one context share. Starts zeroed. */
typedef struct {
    ls_queue queue;
    float *rows; /* a row to work in, and then the logits of a step */
    size_t bytes;
    size_t taken; /* rows of logits that feeds have been given; each step sets it to 0 */
} ls_sampler_memory;

void ls_sampler_memory_release(ls_sampler_memory *memory);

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
} ls_sampler;

ls_status ls_sampler_check(const ls_sampler *scorer, ls_error *err);
void ls_sampler_release(ls_sampler *scorer);

/* Whether the options need one. */
bool ls_sampler_is_needed(const ls_sampler *scorer);

ls_status ls_sampler_reserve(ls_sampler *scorer, size_t rows, ls_error *err);

/* These two read one row of the logits, which is about the token at `position`. The second calls on_token, if any. */
ls_status ls_sampler_sample(ls_sampler *scorer, size_t row, size_t position, int32_t *token, ls_error *err);
ls_status ls_sampler_report(ls_sampler *scorer, size_t row, size_t position, int32_t token, ls_error *err);

#endif
