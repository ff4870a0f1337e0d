/* The thread that runs a model's scheduler, and the jobs that connections hand it. It records what happens to a job as
 * events, and never waits for them to be taken. If responses that have yet to be sent come to more than half a
 * gigabyte, the large ones fail. */
#ifndef SERVER_WORKER_H
#define SERVER_WORKER_H

#include "server/metrics.h"
#include "server/request.h"

typedef enum {
    EVENT_TEXT = LS_EVENT_TEXT,
    EVENT_REASONING = LS_EVENT_REASONING,
    EVENT_CALL = LS_EVENT_CALL,
    EVENT_ARGUMENTS = LS_EVENT_ARGUMENTS,
    EVENT_SCORE,
    EVENT_DONE
} event_kind;

/* In a buffer, `size` bytes follow it: text; a call's name, terminated, and its arguments; or ls_token_values of the
 * token and then the top ones. */
typedef struct {
    event_kind kind;
    ls_finish finish;
    size_t choice, size;
    size_t position;                     /* of a score */
    size_t cached, generated, reasoning; /* once it is done, */
    const char *stop;                    /* as in ls_outcome */
} event;

typedef struct {
    size_t prompt, cached, generated;
} token_counts;

typedef struct worker worker;
typedef struct job job;

worker *worker_start(ls_context *context, const ls_tokenizer *tokenizer, metrics *metrics, ls_error *err);
void worker_stop(worker *w); /* every job must have been closed */

/* False while the last reply to end was ended by a failure of the device. */
bool worker_is_healthy(const worker *w);

/* Queues all of a request's choices, or returns NULL. The request must outlive the job. */
job *job_open(worker *w, const request *r, problem *p);

/* Cancels what is left of it, and waits for that. Returns the tokens of all its choices. */
token_counts job_close(job *j);

/* Waits up to a tenth of a second for events, and appends them. Those that follow closely on the last are gathered for
 * a few milliseconds, which saves most wake-ups and writes when tokens come fast. Returns false once there will be no
 * more, with a problem if that is why. */
bool job_take(job *j, buffer *events, problem *p);

#endif
