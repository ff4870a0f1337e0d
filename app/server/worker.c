#include "server/worker.h"

#include "clock.h"

#include <lockstep/scheduler.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE_SECONDS 0.1
#define GATHERING_SECONDS 0.008

/* In bytes of response, as estimated from the events. A job with less than the second never fails for the first. */
enum { MOST_UNSENT = 512 << 20, ALWAYS_UNSENT = 2 << 20, CHUNK_BYTES = 256, SCORE_BYTES = 96 };

typedef struct {
    job *job;
    uint64_t id;
    bool has_called; /* and so has ended, if the request wants a single call */
} reply;

/* One lock guards the worker and all its jobs. Nobody holds it for longer than an append. */
struct worker {
    metrics *metrics;
    ls_context *context; /* these five are for its thread alone */
    ls_scheduler *scheduler;
    size_t running, waiting, cached; /* its parts of the gauges, which every worker adds to */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    job *inbox, **end_of_inbox; /* those to submit or to cancel */
    size_t load;                /* choices that have not ended */
    size_t unsent;              /* of all jobs */
    bool stopping;
    atomic_bool device_failed;
};

struct job {
    worker *worker;
    const request *request;
    job *next;
    pthread_cond_t changed;
    size_t holds; /* that the worker has on it: one for each choice that has not ended, and one for each time in the
                     inbox */
    bool in_inbox, submitted, unwanted;
    bool wants_any; /* its connection is to be woken by any event, and not just by the last */
    buffer events;
    size_t unsent, sending; /* all of it; and of a stream, the part that was taken last */
    problem problem;
    double opened, taken;
    token_counts tokens; /* of the choices that have ended */
    reply replies[];     /* for the worker's thread alone */
};

/* ---- With the lock ---- */

static void post(job *j) {
    worker *w = j->worker;
    if (j->in_inbox) return;
    j->in_inbox = true;
    j->holds++;
    j->next = NULL;
    *w->end_of_inbox = j;
    w->end_of_inbox = &j->next;
    pthread_cond_signal(&w->wake);
}

/* The job may be freed as soon as the lock is. */
static void let_go(job *j) {
    j->holds--;
    if (!j->holds || j->problem.status) pthread_cond_signal(&j->changed);
}

static bool make_room(job *j, const event *e) {
    const size_t bytes = e->kind == EVENT_SCORE ? e->size / sizeof(ls_token_value) * SCORE_BYTES
                                                : e->size + (j->request->stream ? CHUNK_BYTES : 0);
    j->unsent += bytes;
    j->worker->unsent += bytes;
    return j->worker->unsent <= MOST_UNSENT || j->unsent <= ALWAYS_UNSENT ||
           refuse(&j->problem, HTTP_UNAVAILABLE, "out_of_memory",
                  "the server holds too much that its clients have yet to read; ask for less at a time, or try again");
}

/* Returns whether the job is still wanted. */
static bool add_event(const reply *r, event e, string_view first, string_view rest) {
    job *j = r->job;
    e.choice = (size_t)(r - j->replies);
    e.size = first.length + rest.length;
    if (j->problem.status || !make_room(j, &e)) return false;
    put_bytes(&j->events, &e, sizeof e);
    put_bytes(&j->events, first.text, first.length);
    put_bytes(&j->events, rest.text, rest.length);
    if (j->wants_any) pthread_cond_signal(&j->changed);
    j->wants_any = false;
    return true;
}

/* ---- The worker's thread ---- */

static bool on_event(void *user, const ls_event *e) {
    reply *r = user;
    r->has_called = e->kind == LS_EVENT_CALL && r->job->request->single_call;
    const string_view name = {e->name, e->name ? strlen(e->name) + 1 : 0};
    pthread_mutex_lock(&r->job->worker->lock);
    const bool wanted = add_event(r, (event){.kind = (event_kind)e->kind}, name, (string_view){e->text, e->length});
    pthread_mutex_unlock(&r->job->worker->lock);
    return wanted && !r->has_called;
}

static void on_token(void *user, const ls_token_score *score) {
    const reply *r = user;
    pthread_mutex_lock(&r->job->worker->lock);
    add_event(r, (event){.kind = EVENT_SCORE, .position = score->position},
              (string_view){(const char *)&score->chosen, sizeof score->chosen},
              (string_view){(const char *)score->top, score->top_count * sizeof *score->top});
    pthread_mutex_unlock(&r->job->worker->lock);
}

static void count_outcome(metrics *m, size_t prompt_tokens, const ls_outcome *outcome) {
    m->prompt_tokens += prompt_tokens;
    m->cached_tokens += outcome->cached;
    m->generated_tokens += outcome->generated;
    m->guessed_tokens += outcome->guessed;
    m->accepted_tokens += outcome->accepted;
}

static void on_done(void *user, const ls_outcome *outcome) {
    reply *r = user;
    job *j = r->job;
    worker *w = j->worker;
    w->metrics->cancelled_replies += outcome->finish == LS_FINISH_CANCELLED && !r->has_called;
    if (outcome->status == LS_ERR_DEVICE || outcome->finish != LS_FINISH_CANCELLED)
        w->device_failed = outcome->status == LS_ERR_DEVICE;
    const size_t prompt_tokens = j->request->prompts[(size_t)(r - j->replies) / j->request->n].count;
    count_outcome(w->metrics, prompt_tokens, outcome);
    const event e = {.kind = EVENT_DONE,
                     .finish = outcome->finish,
                     .cached = outcome->cached,
                     .generated = outcome->generated,
                     .reasoning = outcome->reasoning,
                     .stop = outcome->stop};
    pthread_mutex_lock(&w->lock);
    j->tokens.prompt += prompt_tokens;
    j->tokens.cached += outcome->cached;
    j->tokens.generated += outcome->generated;
    if (outcome->status == LS_OK)
        add_event(r, e, (string_view){0}, (string_view){0});
    else
        set_library_problem(&j->problem, outcome->status, NULL, outcome->message);
    w->load--;
    let_go(j);
    pthread_mutex_unlock(&w->lock);
}

static void submit(worker *w, job *j, size_t choice) {
    const request *r = j->request;
    const prompt *from = &r->prompts[choice / r->n];
    reply *user = &j->replies[choice];
    ls_sampling sampling = r->sampling;
    sampling.choice = (uint32_t)(choice % r->n);
    ls_generate_options options = r->options;
    options.sampling = &sampling;
    options.on_event = on_event;
    options.on_token = r->logprobs ? on_token : NULL;
    options.on_done = on_done;
    options.user = user;
    *user = (reply){.job = j};
    ls_error err;
    const ls_status status = ls_scheduler_submit(w->scheduler, from->tokens, from->count, &options, &user->id, &err);
    if (status != LS_OK) on_done(user, &(ls_outcome){.status = status, .message = err.message});
}

/* Is called with the lock, and gives it up meanwhile. */
static void attend_to_first(worker *w) {
    job *j = w->inbox;
    if (!(w->inbox = j->next)) w->end_of_inbox = &w->inbox;
    const bool submits = !j->submitted, cancels = j->unwanted;
    j->in_inbox = false;
    j->submitted = true;
    pthread_mutex_unlock(&w->lock);
    for (size_t i = 0; submits && i < request_choices(j->request); i++) submit(w, j, i);
    for (size_t i = 0; cancels && i < request_choices(j->request); i++)
        ls_scheduler_cancel(w->scheduler, j->replies[i].id);
    pthread_mutex_lock(&w->lock);
    let_go(j);
}

static void set_part(atomic_size_t *gauge, size_t *part, size_t value) {
    *gauge += value - *part;
    *part = value;
}

static void *work(void *argument) {
    worker *w = argument;
    for (bool stopping = false; !stopping;) {
        ls_scheduler_step(w->scheduler);
        set_part(&w->metrics->running, &w->running, ls_scheduler_running(w->scheduler));
        set_part(&w->metrics->waiting, &w->waiting, ls_scheduler_waiting(w->scheduler));
        set_part(&w->metrics->tokens_in_cache, &w->cached, ls_context_cached(w->context));
        pthread_mutex_lock(&w->lock);
        while (!w->load && !w->inbox && !w->stopping) pthread_cond_wait(&w->wake, &w->lock);
        while (w->inbox) attend_to_first(w);
        stopping = w->stopping;
        pthread_mutex_unlock(&w->lock);
    }
    set_part(&w->metrics->running, &w->running, 0);
    set_part(&w->metrics->waiting, &w->waiting, 0);
    set_part(&w->metrics->tokens_in_cache, &w->cached, 0);
    return NULL;
}

worker *worker_start(ls_context *context, const ls_tokenizer *tokenizer, metrics *m, ls_error *err) {
    snprintf(err->message, sizeof err->message, "cannot start the server's worker; close other programs");
    worker *w = malloc(sizeof *w);
    if (!w) return NULL;
    *w = (worker){.context = context,
                  .metrics = m,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .wake = PTHREAD_COND_INITIALIZER,
                  .end_of_inbox = &w->inbox};
    if (ls_scheduler_open(context, tokenizer, &w->scheduler, err) == LS_OK &&
        pthread_create(&w->thread, NULL, work, w) == 0)
        return w;
    ls_scheduler_close(w->scheduler);
    free(w);
    return NULL;
}

void worker_stop(worker *w) {
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->wake);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
    ls_scheduler_close(w->scheduler);
    free(w);
}

/* ---- A connection's thread ---- */

bool worker_is_healthy(const worker *w) { return !w->device_failed; }

job *job_open(worker *w, const request *r, problem *p) {
    const size_t choices = request_choices(r);
    job *j = malloc(sizeof *j + choices * sizeof *j->replies);
    if (!j) {
        (void)no_memory(p);
        return NULL;
    }
    *j = (job){
        .worker = w, .request = r, .changed = PTHREAD_COND_INITIALIZER, .holds = choices, .opened = seconds_now()};
    memset(j->replies, 0, choices * sizeof *j->replies);
    pthread_mutex_lock(&w->lock);
    w->load += choices;
    post(j);
    pthread_mutex_unlock(&w->lock);
    return j;
}

token_counts job_close(job *j) {
    if (!j) return (token_counts){0};
    pthread_mutex_lock(&j->worker->lock);
    j->unwanted = true;
    if (j->holds) post(j);
    while (j->holds) pthread_cond_wait(&j->changed, &j->worker->lock);
    j->worker->unsent -= j->unsent;
    pthread_mutex_unlock(&j->worker->lock);
    const token_counts tokens = j->tokens;
    pthread_cond_destroy(&j->changed);
    buffer_release(&j->events);
    free(j);
    return tokens;
}

static void wait_for(job *j, double seconds) {
    if (seconds > 0 && j->holds && !j->problem.status) wait_at_most(&j->changed, &j->worker->lock, seconds);
}

bool job_take(job *j, buffer *events, problem *p) {
    pthread_mutex_lock(&j->worker->lock);
    j->unsent -= j->sending;
    j->worker->unsent -= j->sending;
    wait_for(j, j->taken + (j->request->stream ? GATHERING_SECONDS : PATIENCE_SECONDS) - seconds_now());
    j->wants_any = !j->events.length;
    if (j->wants_any) wait_for(j, PATIENCE_SECONDS);
    j->wants_any = false;
    const bool any = j->events.length, more = j->holds && !j->problem.status;
    put_moved(events, &j->events);
    if (j->request->stream) j->sending = j->unsent;
    if (j->problem.status) *p = j->problem;
    pthread_mutex_unlock(&j->worker->lock);

    const double now = seconds_now();
    if (any && j->taken == 0) histogram_add(&j->worker->metrics->first_token, now - j->opened);
    if (any) j->taken = now;
    if (!more) histogram_add(&j->worker->metrics->whole_reply, now - j->opened);
    return more;
}
