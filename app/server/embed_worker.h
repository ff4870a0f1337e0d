/* The thread that runs an embedder or a reranker. Each pass has an equal share of every waiting request's texts, so
 * small requests fill a pass together, and none waits for the whole of a large one. */
#ifndef SERVER_EMBED_WORKER_H
#define SERVER_EMBED_WORKER_H

#include "server/metrics.h"
#include "server/request.h"

typedef struct embed_worker embed_worker;

/* Start from the first field. The rest is the worker's, until embed_job_close. */
typedef struct embed_job {
    text_batch *texts; /* whose results it writes */
    embed_worker *worker;
    struct embed_job *next;
    size_t done, running; /* of the texts */
    bool is_unwanted;
    problem problem;
} embed_job;

/* Of the options, only the batch and the threads count. */
ls_status embed_worker_start(const ls_model *model, const ls_tokenizer *tokenizer, const ls_context_options *options,
                             metrics *metrics, embed_worker **out, ls_error *err);
void embed_worker_stop(embed_worker *w); /* every job must have been closed */

/* False while the last pass was ended by a failure of the device. */
bool embed_worker_is_healthy(const embed_worker *w);

void embed_job_open(embed_worker *w, embed_job *j);

/* Waits up to a tenth of a second. Returns true once it has ended, with a problem if that is why. */
bool embed_job_wait(embed_job *j, problem *p);

/* Drops what is left of it, after any pass that it is in. */
void embed_job_close(embed_job *j);

#endif
