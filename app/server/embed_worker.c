#include "server/embed_worker.h"

#include "clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE_SECONDS 0.1

enum { PASS_TEXTS = 2048 };

/* The lock guards the queue, and the counts and problems of its jobs. */
struct embed_worker {
    ls_embedder *embedder;
    metrics *metrics;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake, passed;
    embed_job *queue; /* those that have texts left, the next to be served first */
    bool stopping;
    atomic_bool device_failed;
    ls_embed_input *inputs[PASS_TEXTS];
    float results[];
};

/* ---- With the lock ---- */

/* Where that job is in the queue; or if it is not, the queue's end. */
static embed_job **link_to(embed_worker *w, const embed_job *j) {
    embed_job **link = &w->queue;
    while (*link && *link != j) link = &(*link)->next;
    return link;
}

static void unlink_job(embed_job *j) {
    embed_job **link = link_to(j->worker, j);
    if (*link) *link = j->next;
    j->next = NULL;
}

static bool has_ended(const embed_job *j) { return j->is_unwanted || j->problem.status || j->done == j->texts->count; }

/* Takes texts from the jobs at the front of the queue, at least one from each, and returns how many. */
static size_t fill_pass(embed_worker *w) {
    size_t room = ls_embedder_batch(w->embedder), count = 0, jobs = 0;
    for (const embed_job *j = w->queue; j; j = j->next) jobs++;
    for (embed_job *j = w->queue; jobs; j = j->next, jobs--) {
        const size_t share = room / jobs;
        size_t taken = 0;
        for (size_t tokens; j->done + j->running < j->texts->count && count < PASS_TEXTS; taken += tokens) {
            ls_embed_input *input = j->texts->inputs[j->done + j->running];
            ls_embed_input_tokens(input, &tokens);
            if (count && taken + tokens > (j->running ? share : room)) break;
            w->inputs[count++] = input;
            j->running++;
        }
        if (!j->running) break;
        room -= taken < room ? taken : room;
        w->metrics->prompt_tokens += taken;
    }
    return count;
}

/* Those that have more texts go to the back of the queue. */
static void deliver(embed_worker *w, ls_status status, const ls_error *err) {
    const float *results = w->results;
    for (embed_job *j; (j = w->queue) && j->running;) {
        const size_t width = j->texts->dimensions;
        if (succeeded(status, err, NULL, &j->problem))
            memcpy(j->texts->results + j->done * width, results, j->running * width * sizeof *results);
        results += j->running * width;
        j->done += j->running;
        j->running = 0;
        unlink_job(j);
        if (!has_ended(j)) *link_to(w, NULL) = j;
    }
    pthread_cond_broadcast(&w->passed);
}

static void *work(void *argument) {
    embed_worker *w = argument;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        if (!w->queue) {
            pthread_cond_wait(&w->wake, &w->lock);
            continue;
        }
        const size_t count = fill_pass(w);
        pthread_mutex_unlock(&w->lock);
        ls_error err;
        const ls_status status = ls_embedder_run(w->embedder, w->inputs, count, w->results, &err);
        w->device_failed = status == LS_ERR_DEVICE;
        pthread_mutex_lock(&w->lock);
        deliver(w, status, &err);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

/* ---- Starting and stopping ---- */

ls_status embed_worker_start(const ls_model *model, const ls_tokenizer *tokenizer, const ls_context_options *options,
                             metrics *m, embed_worker **out, ls_error *err) {
    snprintf(err->message, sizeof err->message, "cannot start the server's worker; close other programs");
    const size_t result_bytes = sizeof(float) * PASS_TEXTS * ls_model_describe_embedder(model)->dimensions;
    embed_worker *w = *out = malloc(sizeof *w + result_bytes);
    if (!w) return LS_ERR_MEMORY;
    *w = (embed_worker){.metrics = m,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .wake = PTHREAD_COND_INITIALIZER,
                        .passed = PTHREAD_COND_INITIALIZER};
    const ls_embedder_options own = {sizeof own, options->batch, options->threads};
    const ls_status status = ls_embedder_open(model, tokenizer, &own, &w->embedder, err);
    if (status == LS_OK && pthread_create(&w->thread, NULL, work, w) == 0) return LS_OK;
    ls_embedder_close(w->embedder);
    free(w);
    *out = NULL;
    return status == LS_OK ? LS_ERR_MEMORY : status;
}

void embed_worker_stop(embed_worker *w) {
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
    ls_embedder_close(w->embedder);
    free(w);
}

/* ---- A connection's thread ---- */

bool embed_worker_is_healthy(const embed_worker *w) { return !w->device_failed; }

void embed_job_open(embed_worker *w, embed_job *j) {
    j->worker = w;
    pthread_mutex_lock(&w->lock);
    if (!has_ended(j)) *link_to(w, NULL) = j;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
}

bool embed_job_wait(embed_job *j, problem *p) {
    pthread_mutex_lock(&j->worker->lock);
    if (!has_ended(j)) wait_at_most(&j->worker->passed, &j->worker->lock, PATIENCE_SECONDS);
    const bool ended = has_ended(j);
    if (j->problem.status) *p = j->problem;
    pthread_mutex_unlock(&j->worker->lock);
    return ended;
}

void embed_job_close(embed_job *j) {
    pthread_mutex_lock(&j->worker->lock);
    j->is_unwanted = true;
    while (j->running) pthread_cond_wait(&j->worker->passed, &j->worker->lock);
    unlink_job(j);
    pthread_mutex_unlock(&j->worker->lock);
}
