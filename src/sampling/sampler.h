/* Takes a reply from logits to tokens and log-probabilities. A plain sample is made by the device, in the pass. Biases,
 * penalties and most log-probabilities need the logits on the host, where the CPU's kernels give the same bits. The
 * caller sees one path: plan a feed, run it, and sample from its rows.
 *
 * With a grammar, a token is first sampled as if there were none. Only if the grammar refuses it is there a second
 * sample, from the tokens that it allows. Checking one token takes no mask, so while the model keeps to the grammar by
 * itself, draft tokens need no masks and a GPU's logits stay there. */
#ifndef LS_SAMPLING_SAMPLER_H
#define LS_SAMPLING_SAMPLER_H

#include "sampling/constraint.h"

#include <lockstep/model.h>

enum { LS_MAX_SAMPLES = 16 }; /* in one feed */

/* Host memory that the replies of one context share. Starts zeroed. */
typedef struct {
    ls_queue queue;
    float *rows; /* a row to work in, and then the logits of a step */
    size_t bytes;
    size_t taken; /* rows of logits that feeds have been given; each step sets it to 0 */
    ls_masker *masker;
} ls_sampler_memory;

void ls_sampler_memory_release(ls_sampler_memory *memory);

/* Start from the first seven fields. */
typedef struct {
    const ls_generate_options *options;
    ls_sampler_memory *memory;
    size_t vocabulary, sequences; /* of the context */
    const ls_bytes *suppressed;   /* int32_t ids that the model's files forbid */
    bool spares_logits;    /* reading them costs so much that it is better to run a row again when they are needed */
    bool scores_on_device; /* the context can give a sampled token's log-probability without them */

    bool on_host;                    /* for the last feed */
    float *logits;                   /* of the last feed, on the host... */
    int32_t sampled[LS_MAX_SAMPLES]; /* ...or its tokens, from the device */
    float logprobs[LS_MAX_SAMPLES];  /* of those, if there is an on_token */
    ls_bytes seen;                   /* an ls_token_value for each token of the reply: how often it has come */
    ls_constraint *constraint;       /* NULL without a grammar */
    size_t allowed, patience; /* samples in a row that it has allowed, and how many it takes to stop reading logits */
} ls_sampler;

/* Explains why the logits at a position give no token. */
ls_status ls_fail_not_finite(size_t position, ls_error *err);

/* Turns off the options' sampling parameters. */
void ls_sampler_defaults(ls_generate_options *options);

/* Checks the options. Release the sampler whether or not this fails. */
ls_status ls_sampler_start(ls_sampler *sampler, ls_error *err);
void ls_sampler_release(ls_sampler *sampler);

/* Has it follow the options' grammar. */
ls_status ls_sampler_constrain(ls_sampler *sampler, const ls_constraint_settings *settings, ls_error *err);

/* How many rows the next feed may ask for, after the feeds that this step has already. At least 1. */
size_t ls_sampler_most_rows(const ls_sampler *sampler);

/* Has the feed ask for what its last `rows` rows are needed for. */
ls_status ls_sampler_plan(ls_sampler *sampler, size_t rows, ls_feed *feed, ls_error *err);

/* Samples the token that follows `count` others from a row of that feed. It is LS_NO_TOKEN if the row must
 * run again, as the first of its feed, for want of its logits or its mask. */
ls_status ls_sampler_sample(ls_sampler *sampler, size_t row, const int32_t *tokens, size_t count, int32_t *token,
                            ls_error *err);

/* Calls on_token, if any, with what a row says of the token at `position`. */
ls_status ls_sampler_report(ls_sampler *sampler, size_t row, size_t position, int32_t token, ls_error *err);

#endif
