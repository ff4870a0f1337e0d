/* Many replies at once in one context: continuous batching, with prompts run in chunks beside the replies in progress,
 * and started from whatever the cache has of them.
 *
 * A reply's text and scores are those that ls_generate gives for the same prompt and options, whatever else is running,
 * whenever it was submitted, and whatever is in the cache. */
#ifndef LOCKSTEP_SCHEDULER_H
#define LOCKSTEP_SCHEDULER_H

#include <lockstep/model.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* One thread at a time may use it. A reply's callbacks run within these calls, and must not make any of their own. */
typedef struct ls_scheduler ls_scheduler;

/* Takes over the context until it is closed: as many replies run at once as that has sequences, and others wait their
 * turn. The context and the tokenizer must outlive it. Closing cancels what is left. */
ls_status ls_scheduler_open(ls_context *context, const ls_tokenizer *tokenizer, ls_scheduler **out, ls_error *err);
void ls_scheduler_close(ls_scheduler *scheduler);

/* Queues a reply to a whole prompt. Unless this fails, on_done is called exactly once, and the options' stops, biases
 * and salt are borrowed until then. Their `sequence` is not used. A prompt that memory could not hold even by itself
 * gets LS_ERR_CONTEXT. `id`, which may be NULL, receives a number above 0. */
ls_status ls_scheduler_submit(ls_scheduler *scheduler, const int32_t *prompt, size_t count,
                              const ls_generate_options *options, uint64_t *id, ls_error *err);

/* Ends a reply now, unless it has ended. What it has run stays in the cache. */
void ls_scheduler_cancel(ls_scheduler *scheduler, uint64_t id);

/* Decodes a token of each running reply, beside as much prefill as takes the step to about three times its usual
 * length. Returns how many replies have yet to end. A failure ends only the replies that it concerns. A reply may be
 * preempted, when memory is short or its client has more than its share of the sequences, and later resumes. */
size_t ls_scheduler_step(ls_scheduler *scheduler);

size_t ls_scheduler_running(const ls_scheduler *scheduler);
size_t ls_scheduler_waiting(const ls_scheduler *scheduler);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
