/* Chooses what runs in each step. No choice made here can change a reply, so each is about speed or fairness alone. */
#include "base/memory.h"
#include "engine/reply.h"

#include <lockstep/scheduler.h>

enum {
    CHUNK_DIVISOR = 4, /* while replies are in progress, prompts get this part of a batch, so that those keep flowing */
    MAX_DRAFT_ROWS = LS_MAX_DRAFT + 1 /* past so many, a row is no longer nearly free */
};

typedef struct request {
    struct request *next;
    uint64_t id;
    ls_reply reply;
    bool started; /* it has had a sequence before */
} request;

struct ls_scheduler {
    ls_context *context;
    const ls_tokenizer *tokenizer;
    uint64_t last_id;
    request *waiting, **end_of_waiting;
    size_t waiting_count;
    request **running; /* the oldest first */
    size_t running_count;
    size_t most_running; /* fewer than the sequences from when memory runs out until a reply ends */
    bool *taken;         /* for each sequence */
    ls_feed *feeds;      /* of a step... */
    ls_reply **fed;      /* ...and whose they are */
};

static size_t sequences(const ls_scheduler *s) { return s->context->options.sequences; }

ls_status ls_scheduler_open(ls_context *context, const ls_tokenizer *tokenizer, ls_scheduler **out, ls_error *err) {
    if (out) *out = NULL;
    if (!context || !tokenizer || !out)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "ls_scheduler_open needs a context, a tokenizer and a place for the scheduler");
    const size_t count = context->options.sequences;
    ls_scheduler *s = ls_calloc(1, sizeof *s);
    if (!s) return ls_out_of_memory(err);
    *s = (ls_scheduler){.context = context,
                        .tokenizer = tokenizer,
                        .end_of_waiting = &s->waiting,
                        .running = ls_calloc(count, sizeof(request *)),
                        .most_running = count,
                        .taken = ls_calloc(count, sizeof *s->taken),
                        .feeds = ls_calloc(count, sizeof *s->feeds),
                        .fed = ls_calloc(count, sizeof(ls_reply *))};
    if (!s->running || !s->taken || !s->feeds || !s->fed) {
        ls_scheduler_close(s);
        return ls_out_of_memory(err);
    }
    *out = s;
    return LS_OK;
}

void ls_scheduler_close(ls_scheduler *s) {
    if (!s) return;
    while (s->running_count) ls_scheduler_cancel(s, s->running[0]->id);
    while (s->waiting) ls_scheduler_cancel(s, s->waiting->id);
    ls_free(s->running);
    ls_free(s->taken);
    ls_free(s->feeds);
    ls_free(s->fed);
    ls_free(s);
}

size_t ls_scheduler_running(const ls_scheduler *s) { return s->running_count; }
size_t ls_scheduler_waiting(const ls_scheduler *s) { return s->waiting_count; }

/* ---- Coming and going ---- */

static void insert_waiting(ls_scheduler *s, request **link, request *r) {
    r->next = *link;
    *link = r;
    if (!r->next) s->end_of_waiting = &r->next;
    s->waiting_count++;
}

static request *remove_waiting(ls_scheduler *s, request **link) {
    request *r = *link;
    *link = r->next;
    if (!r->next) s->end_of_waiting = link;
    s->waiting_count--;
    return r;
}

static void free_request(request *r) {
    ls_reply_release(&r->reply);
    ls_free(r);
}

static void leave_sequence(ls_scheduler *s, const request *r) {
    ls_context_reuse(s->context, r->reply.options.sequence, NULL, 0);
    s->taken[r->reply.options.sequence] = false;
}

static void remove_ended(ls_scheduler *s) {
    size_t kept = 0;
    for (size_t i = 0; i < s->running_count; i++) {
        request *r = s->running[i];
        if (!r->reply.ended) {
            s->running[kept++] = r;
            continue;
        }
        leave_sequence(s, r);
        free_request(r);
        s->most_running = sequences(s);
    }
    s->running_count = kept;
}

ls_status ls_scheduler_submit(ls_scheduler *s, const int32_t *prompt, size_t count, const ls_generate_options *options,
                              uint64_t *id, ls_error *err) {
    request *r = ls_calloc(1, sizeof *r);
    if (!r) return ls_out_of_memory(err);
    const ls_status status = ls_reply_start(&r->reply, s->context, s->tokenizer, prompt, count, options, false, err);
    if (status != LS_OK) {
        free_request(r);
        return status;
    }
    r->id = ++s->last_id;
    if (id) *id = r->id;
    insert_waiting(s, s->end_of_waiting, r);
    return LS_OK;
}

void ls_scheduler_cancel(ls_scheduler *s, uint64_t id) {
    for (size_t i = 0; i < s->running_count; i++)
        if (s->running[i]->id == id) ls_reply_end(&s->running[i]->reply, LS_OK, LS_FINISH_CANCELLED);
    remove_ended(s);
    request **link = &s->waiting;
    while (*link && (*link)->id != id) link = &(*link)->next;
    if (!*link) return;
    request *r = remove_waiting(s, link);
    ls_reply_end(&r->reply, LS_OK, LS_FINISH_CANCELLED);
    free_request(r);
}

/* Whether a prompt that is running now is about to put a page's worth of this one in the cache. */
static bool is_better_later(const ls_scheduler *s, const ls_reply *r) {
    for (size_t i = 0; i < s->running_count; i++) {
        const ls_reply *other = &s->running[i]->reply;
        const size_t end = other->text.length - ls_reply_pending(other) + LS_CHUNK;
        if (end <= other->text.length && end < r->told &&
            memcmp(other->text.tokens, r->text.tokens, end * sizeof *r->text.tokens) == 0)
            return true;
    }
    return false;
}

static void start_running(ls_scheduler *s, request *r) {
    ls_reply *reply = &r->reply;
    size_t sequence = 0;
    while (s->taken[sequence]) sequence++;
    s->taken[sequence] = true;
    s->running[s->running_count++] = r;
    reply->options.sequence = sequence;
    const size_t cached = ls_context_reuse(s->context, sequence, reply->text.tokens, reply->told);
    if (!r->started) reply->outcome.cached = cached;
    r->started = true;
}

/* In order. One that is better later keeps a sequence free for itself, so that others cannot starve it. */
static void admit(ls_scheduler *s) {
    size_t promised = 0;
    for (request **link = &s->waiting; *link && s->running_count + promised < s->most_running;) {
        if (is_better_later(s, &(*link)->reply)) {
            promised++;
            link = &(*link)->next;
        } else {
            start_running(s, remove_waiting(s, link));
        }
    }
}

/* ---- A step ---- */

/* Returns whether any reply would like to guess, whether or not it may. */
static bool make_drafts(ls_scheduler *s, bool allowed) {
    const size_t share = MAX_DRAFT_ROWS / s->running_count;
    bool wanted = false;
    for (size_t i = 0; i < s->running_count; i++) {
        wanted |= ls_reply_draft(&s->running[i]->reply, share ? share - 1 : 0) > 0;
        if (!allowed) ls_reply_draft(&s->running[i]->reply, 0);
    }
    return wanted;
}

static size_t plan_feeds(ls_scheduler *s) {
    size_t sampling = 0, count = 0;
    for (size_t i = 0; i < s->running_count; i++) sampling += ls_reply_pending(&s->running[i]->reply) == 1;
    const size_t batch = s->context->plan.max_rows;
    size_t budget = sampling ? LS_CEIL_DIV(batch, CHUNK_DIVISOR) : batch;
    for (size_t i = 0; i < s->running_count; i++) {
        ls_reply *r = &s->running[i]->reply;
        const bool in_prompt = ls_reply_pending(r) > 1;
        if (in_prompt && !budget) continue;
        s->feeds[count] = ls_reply_plan(r, in_prompt ? budget : 1);
        if (r->ended) continue;
        if (in_prompt) budget -= s->feeds[count].count;
        s->fed[count++] = r;
    }
    return count;
}

/* Its pages can then be taken, and it runs again whatever it loses of them. */
static void send_youngest_back(ls_scheduler *s) {
    request *r = s->running[--s->running_count];
    ls_reply_draft(&r->reply, 0);
    leave_sequence(s, r);
    insert_waiting(s, &s->waiting, r);
    s->most_running = s->running_count;
}

/* Finds out whose failure it was. */
static void run_each_alone(ls_scheduler *s, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ls_reply_draft(s->fed[i], 0);
        const ls_status status = ls_reply_run(s->fed[i], s->feeds[i].count, false);
        if (status != LS_OK) ls_reply_end(s->fed[i], status, LS_FINISH_END);
    }
}

size_t ls_scheduler_step(ls_scheduler *s) {
    /* A step that the device has started on is taken as it is. Newcomers and guesses are in the one after. */
    const bool ahead = s->running_count && ls_context_is_ahead(s->context);
    if (!ahead) admit(s);
    if (!s->running_count) return 0;
    const bool guessing = make_drafts(s, !ahead), admitting = s->waiting && s->running_count < s->most_running;
    const size_t count = plan_feeds(s);
    const ls_status status =
        count ? ls_context_step(s->context, s->feeds, count, !guessing && !admitting, NULL) : LS_OK;
    if (status == LS_OK) {
        for (size_t i = 0; i < count; i++) ls_reply_advance(s->fed[i], &s->feeds[i]);
    } else if (status == LS_ERR_MEMORY && s->running_count > 1) {
        remove_ended(s);
        if (s->running_count > 1) send_youngest_back(s);
    } else {
        run_each_alone(s, count);
    }
    remove_ended(s);
    return s->running_count + s->waiting_count;
}
