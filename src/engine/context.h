#ifndef LS_ENGINE_CONTEXT_H
#define LS_ENGINE_CONTEXT_H

#include "base/error.h"
#include "engine/cache/cache.h"
#include "models/model.h"
#include "sampling/sampler.h"

/* Where the results for an output row of the batch go. */
typedef struct {
    float *logits;
    int32_t *token;
    float *logprob; /* of that token */
} ls_destination;

typedef struct {
    int32_t *tokens;
    size_t length, room;
    int32_t sampled; /* by its last feed, and so the token that the next is expected to bring */
    /* In the call in progress: the first token that runs, and the length to reach, or 0 if no feed names it. */
    size_t start, goal;
    ls_marks marks;
    float *logprobs; /* unless NULL, gets those of the tokens that the next step samples, which then clears it */
} ls_sequence;

/* Puts tokens at a position, and leaves the length alone. False if memory ran out. */
bool ls_sequence_write(ls_sequence *sequence, size_t position, const int32_t *tokens, size_t count);

struct ls_context {
    const ls_model *model;
    ls_context_options options;
    ls_plan plan; /* only its limits */
    ls_runner runner;
    ls_cache cache;
    ls_sequence *sequences;
    ls_batch batch;
    ls_destination *destinations;
    ls_sample_args *next_samples; /* see ls_batch */
    float *traced;                /* room for any operation's result, if there is a trace function */
    ls_sampler_memory sampler_memory;
    uint64_t version;             /* of the weights that the cache is for */
    const ls_queue *logits_queue; /* during ls_context_feed_to_device */
    ls_queue scoring_queue;       /* these two are for ls_outputs_score */
    float *scores;
};

/* ls_context_open for any decoder. A row of an embedder's logits is a vector, and it cannot sample. */
ls_status ls_context_open_decoder(const ls_model *model, const ls_context_options *options, ls_context **out,
                                  ls_error *err);

/* Drops the cache if the model has had new weights. */
void ls_context_refresh(ls_context *context);

/* Runs the batch, delivers its results and empties it. */
ls_status ls_context_run_batch(ls_context *context, ls_error *err);

/* Whether these are tokens, and fit after `held` others. */
ls_status ls_context_check_tokens(const ls_context *context, size_t held, const int32_t *tokens, size_t count,
                                  ls_error *err);

/* ls_context_feed, from a caller who knows whether the next call may be the step that follows this one. */
ls_status ls_context_step(ls_context *context, const ls_feed *feeds, size_t count, bool may_go_on, ls_error *err);

/* Whether the device has started on the step after the last. Any other call would first wait for that, in vain. */
static inline bool ls_context_is_ahead(const ls_context *context) { return context->batch.next_samples; }

#endif
