/* The models that a server offers, and the thread that loads and unloads them.
 *
 * A request holds its model from before its job opens until after it closes. A model that is not loaded is loaded when
 * its first request has waited its turn. If there is no room for it, others are unloaded: the idle ones, least recently
 * used first, and then a busy one, once the requests that hold it have ended. New requests for that one wait their turn
 * too, so that no model can be kept out. A server with one model never unloads it. */
#ifndef SERVER_MODELS_H
#define SERVER_MODELS_H

#include "server/embed_worker.h"
#include "server/worker.h"

typedef struct model_pool model_pool;

typedef struct {
    model_settings settings;
    worker *worker;             /* for a request that holds the model... */
    embed_worker *embed_worker; /* ...or this, if it does not generate */

    /* The pool's own. */
    const model_source *source;
    ls_model *weights;
    ls_context *context;
    bool loaded, fitted_at_start;
    size_t holds;
    size_t reserved_bytes; /* for the largest of its requests since it was idle: the others can wait for that room */
    uint64_t last_held;
} served_model;

/* A request's hold on its model, or its place among those that wait for one. Starts zeroed. */
typedef struct model_hold {
    enum { HOLD_NONE, HOLD_WAITING, HOLD_GRANTED, HOLD_REFUSED } state;
    served_model *model;
    size_t bytes; /* that should be free on the model's device */
    problem *problem;
    struct model_hold *next;
} model_hold;

/* Loads the first model. */
model_pool *pool_start(const server_settings *settings, metrics *metrics, ls_error *err);
void pool_stop(model_pool *pool); /* every hold must have been released */

served_model *pool_model(model_pool *pool, size_t index);
bool pool_has_loaded(model_pool *pool, const served_model *model);
bool pool_is_healthy(model_pool *pool);

/* The model of that name, or else the only one that has it but for its case, "hf:" or ".gguf"; or NULL with a problem.
 * An empty name means the first model, and so does any name if there is no other. */
served_model *pool_find(model_pool *pool, string_view name, problem *p);

/* Asks for a model, with room for a prompt of so many tokens. `p` is borrowed until the wait is over. */
void hold_begin(model_pool *pool, model_hold *hold, served_model *model, size_t tokens, problem *p);

/* Waits up to a tenth of a second. Returns true once the model is held, or `p` says why it is not. */
bool hold_wait(model_pool *pool, model_hold *hold);

/* Lets go of the model, or stops waiting for it. It may be called again. */
void hold_release(model_pool *pool, model_hold *hold);

#endif
