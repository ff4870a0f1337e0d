#ifndef LS_ENGINE_CONTEXT_H
#define LS_ENGINE_CONTEXT_H

#include "engine/cache.h"
#include "model/model.h"

/* Where the results for an output row of the batch go. */
typedef struct {
    float *logits;
    int32_t *token;
} ls_destination;

typedef struct {
    int32_t *tokens;
    size_t length, room;
    int32_t drawn; /* by its last feed: a guess at the next feed's token */
    bool fed;      /* named by a feed of the call in progress */
} ls_sequence;

struct ls_context {
    const ls_model *model;
    ls_context_options options;
    ls_plan plan;
    ls_arena memory; /* the plan's buffers */
    ls_rows logits;
    size_t max_outputs; /* rows of those */
    ls_executor *executor;
    ls_cache cache;
    ls_sequence *sequences;
    ls_batch batch;
    ls_destination *destinations;
    ls_draw *next_draws; /* see ls_batch */
    float *traced;       /* room for any operation's result, if there is a trace function */
};

/* Runs the batch, delivers its results and empties it. */
ls_status ls_context_run_batch(ls_context *context, ls_error *err);

#endif
