/* One reply, as a state that says what it wants run next and takes the results. ls_generate drives one, and a scheduler
 * many. Its tokens are all that it needs, so its sequence may be swapped between steps for any start of them. */
#ifndef LS_ENGINE_REPLY_H
#define LS_ENGINE_REPLY_H

#include "engine/context.h"
#include "engine/speculation/ngram.h"
#include "engine/stream.h"
#include "sampling/sampler.h"

/* It points into itself, so it stays where it was started. */
typedef struct {
    ls_context *context;
    const ls_tokenizer *tokenizer;
    ls_generate_options options;
    ls_sampling sampling;
    ls_sequence text; /* the prompt and the tokens sampled; past its length, the step's draft tokens */
    size_t told;      /* the first position that has yet to be scored or sampled */
    ls_stream stream;
    ls_sampler sampler;
    ls_ngram_drafter drafter;
    size_t drafted;
    bool runs_again; /* the last row that this step looked at gave no token */
    bool ended;
    ls_outcome outcome;
    ls_error failure;
} ls_reply;

/* With `appends`, the prompt follows what the options' sequence holds. Release the reply whether or not this fails. */
ls_status ls_reply_start(ls_reply *reply, ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt,
                         size_t count, const ls_generate_options *options, bool appends, ls_error *err);
void ls_reply_release(ls_reply *reply);

/* How many of its tokens its sequence lacks. That is 1 once the prompt has run. */
size_t ls_reply_pending(const ls_reply *reply);

/* Drafts up to `most` tokens for the next step, if it is one that samples. Returns how many. */
size_t ls_reply_draft(ls_reply *reply, size_t most);

/* The feed for its draft tokens and for up to `budget` pending tokens. If there can be none, it ends. */
ls_feed ls_reply_plan(ls_reply *reply, size_t budget);

/* Takes the results of that feed. It may end. */
void ls_reply_advance(ls_reply *reply, const ls_feed *feed);

/* Those two around a step of its own; see ls_context_step. If that fails, reply->failure says why, and it has not
 * ended. */
ls_status ls_reply_run(ls_reply *reply, size_t budget, bool may_go_on);

/* Ends it, with the status that reply->failure explains, if that is not LS_OK. */
void ls_reply_end(ls_reply *reply, ls_status status, ls_finish finish);

#endif
