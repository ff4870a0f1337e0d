/* Chooses what runs in each step. No choice made here can change a reply, so each is about speed or fairness alone. */
#include "base/memory.h"
#include "engine/reply.h"
#include "engine/scheduler/pacer.h"
#include "engine/scheduler/queue.h"

#include <lockstep/scheduler.h>
#include <time.h>

enum {
    MAX_DRAFT_ROWS = LS_MAX_DRAFT + 1, /* past so many, a row is no longer nearly free */
    TURN_TOKENS = 1024,                /* a request decodes so many before one with an equal claim may preempt it */
    SHORTER_BY = 4,                    /* a prompt so many times shorter than another may preempt it */
    FULL_SPEED_TOKENS = 128            /* a dense model prefills no faster in larger chunks, where they take long */
};

typedef struct {
    ls_party place; /* first, so that the queue's leaves are requests */
    uint64_t id;
    ls_reply reply;
    bool admitted;   /* it has had a sequence */
    bool deferred;   /* it has one, but waits for another prefill to put its prefix in the cache */
    bool started;    /* it has looked in the cache */
    bool retried;    /* in an emptied cache */
    bool planned;    /* in this step */
    size_t reached;  /* the most tokens that it held when it was preempted */
    size_t turn_end; /* in tokens generated */
} request;

struct ls_scheduler {
    ls_context *context;
    const ls_tokenizer *tokenizer;
    uint64_t last_id, last_turn;
    ls_party queue;
    ls_pacer pacer;
    request **running; /* in the order of admission */
    size_t running_count;
    size_t most_running; /* fewer than the sequences from when memory runs out until a reply ends */
    bool *taken;         /* for each sequence */

    /* The step being planned. */
    ls_feed *feeds;
    request **fed;
    ls_prefill_chunk *chunks;
    size_t feed_count, chunk_count;
};

static size_t sequences(const ls_scheduler *s) { return s->context->options.sequences; }
static ls_party *client_of(const request *r) { return r->place.parent->parent; }
static size_t pending(const request *r) { return ls_reply_pending(&r->reply); }
static size_t held(const request *r) { return r->reply.text.length - pending(r); }
static ls_str salt_of(const request *r) {
    return (ls_str){r->reply.options.cache_salt, r->reply.options.cache_salt_length};
}

ls_status ls_scheduler_open(ls_context *context, const ls_tokenizer *tokenizer, ls_scheduler **out, ls_error *err) {
    if (out) *out = NULL;
    if (!context || !tokenizer || !out)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "ls_scheduler_open needs a context, a tokenizer and a place for the scheduler");
    const size_t count = context->options.sequences, batch = context->plan.max_rows;
    /* Each expert sees only a part of a chunk, and streaming the weights takes as long for a short one. */
    const bool wants_whole_batch = ls_model_describe(context->model)->experts || ls_runner_streams(&context->runner);
    ls_scheduler *s = ls_calloc(1, sizeof *s);
    if (!s) return ls_out_of_memory(err);
    *s = (ls_scheduler){.context = context,
                        .tokenizer = tokenizer,
                        .pacer = {.batch = batch, .full_speed = wants_whole_batch ? batch : FULL_SPEED_TOKENS},
                        .running = ls_calloc(count, sizeof(request *)),
                        .most_running = count,
                        .taken = ls_calloc(count, sizeof *s->taken),
                        .feeds = ls_calloc(count, sizeof *s->feeds),
                        .fed = ls_calloc(count, sizeof(request *)),
                        .chunks = ls_calloc(count, sizeof *s->chunks)};
    if (!s->running || !s->taken || !s->feeds || !s->fed || !s->chunks) {
        ls_scheduler_close(s);
        return ls_out_of_memory(err);
    }
    for (size_t i = 0; i < count; i++) ls_context_reuse(context, i, NULL, 0);
    *out = s;
    return LS_OK;
}

void ls_scheduler_close(ls_scheduler *s) {
    if (!s) return;
    while (s->queue.first) ls_scheduler_cancel(s, ((request *)ls_queue_after(&s->queue))->id);
    ls_free(s->running);
    ls_free(s->taken);
    ls_free(s->feeds);
    ls_free(s->fed);
    ls_free(s->chunks);
    ls_free(s);
}

size_t ls_scheduler_running(const ls_scheduler *s) { return s->queue.running; }
size_t ls_scheduler_waiting(const ls_scheduler *s) { return s->queue.waiting; }

/* ---- Submitting and ending ---- */

static void free_request(request *r) {
    if (r->place.parent) ls_queue_remove(&r->place);
    ls_reply_release(&r->reply);
    ls_free(r);
}

/* Its pages stay in the prefix cache until they are needed. */
static void leave_sequence(ls_scheduler *s, const request *r) {
    const size_t sequence = r->reply.options.sequence;
    ls_context_reuse(s->context, sequence, NULL, 0);
    s->context->cache.paths[sequence].salt = (ls_str){0};
    s->context->cache.paths[sequence].prompt_length = 0;
    s->taken[sequence] = false;
    size_t i = 0;
    while (s->running[i] != r) i++;
    memmove(s->running + i, s->running + i + 1, (--s->running_count - i) * sizeof(request *));
}

static void remove_ended(ls_scheduler *s) {
    for (size_t i = s->running_count; i-- > 0;) {
        request *r = s->running[i];
        if (!r->reply.ended) continue;
        leave_sequence(s, r);
        free_request(r);
        s->most_running = sequences(s);
    }
}

ls_status ls_scheduler_submit(ls_scheduler *s, const int32_t *prompt, size_t count, const ls_generate_options *options,
                              uint64_t *id, ls_error *err) {
    request *r = ls_calloc(1, sizeof *r);
    if (!r) return ls_out_of_memory(err);
    const ls_generate_options *o = &r->reply.options;
    ls_status status = ls_reply_start(&r->reply, s->context, s->tokenizer, prompt, count, options, false, err);
    if (status == LS_OK && o->cache_salt_length && !o->cache_salt)
        status = ls_fail(err, LS_ERR_ARGUMENT, "cache_salt is NULL; give its bytes, or a length of 0");
    if (status == LS_OK) status = ls_cache_check_fit(&s->context->cache, count, err);
    if (status == LS_OK && !ls_queue_add(&s->queue, &r->place, o->client, o->group)) status = ls_out_of_memory(err);
    if (status != LS_OK) {
        free_request(r);
        return status;
    }
    r->id = ++s->last_id;
    if (id) *id = r->id;
    return LS_OK;
}

void ls_scheduler_cancel(ls_scheduler *s, uint64_t id) {
    request *r = (request *)ls_queue_after(&s->queue);
    while (r && r->id != id) r = (request *)ls_queue_after(&r->place);
    if (!r) return;
    ls_reply_end(&r->reply, LS_OK, LS_FINISH_CANCELLED);
    if (r->place.running)
        remove_ended(s);
    else
        free_request(r);
}

/* ---- Admission and preemption ---- */

static bool has_had_its_turn(const request *r) { return !r->deferred && r->reply.outcome.generated >= r->turn_end; }

/* It later resumes from what the cache still has, and recomputes the rest. */
static void preempt(ls_scheduler *s, request *r) {
    ls_reply_draft(&r->reply, 0);
    r->reached = LS_MAX(r->reached, held(r));
    leave_sequence(s, r);
    ls_queue_move(&r->place, false, !has_had_its_turn(r));
}

/* Whether `a` is to be preempted before `b`: its party has more running, or else it is the younger. */
static bool yields_first(const request *a, const request *b) {
    const ls_party *own = &a->place, *other = &b->place;
    ls_queue_rivals(&own, &other);
    return own->running != other->running ? own->running > other->running : a->id > b->id;
}

static bool may_preempt(const request *next, const request *victim) {
    const ls_party *wanting = &next->place, *holding = &victim->place;
    ls_queue_rivals(&wanting, &holding);
    if (holding->running > wanting->running + 1) return true;
    if (wanting->running || wanting == &next->place) return false; /* a group's own requests simply queue */
    if (has_had_its_turn(victim)) return true;
    /* A new request need not wait out the turn of a party that has more requests, or of a far longer prompt unless
     * others wait too. The victim must have got further since it was last preempted. */
    const bool is_shorter = wanting->parent->waiting == 1 && pending(victim) > SHORTER_BY * next->reply.text.length;
    return !next->admitted && held(victim) > victim->reached && (holding->waiting >= wanting->waiting || is_shorter);
}

/* The request to admit now, or NULL. With no sequence free, *victim must first give up its own. */
static request *next_admission(ls_scheduler *s, request **victim) {
    request *next = (request *)ls_queue_next(&s->queue);
    *victim = NULL;
    if (!next || s->running_count < s->most_running) return next;
    for (size_t i = 0; i < s->running_count; i++)
        if (may_preempt(next, s->running[i]) && (!*victim || yields_first(s->running[i], *victim)))
            *victim = s->running[i];
    return *victim ? next : NULL;
}

static void take_sequence(ls_scheduler *s, request *r) {
    size_t sequence = 0;
    while (s->taken[sequence]) sequence++;
    s->taken[sequence] = true;
    s->running[s->running_count++] = r;
    s->context->cache.paths[sequence].salt = salt_of(r);
    s->context->cache.paths[sequence].prompt_length = r->reply.text.length;
    r->reply.options.sequence = sequence;
    r->admitted = r->deferred = true;
    ls_queue_move(&r->place, true, false);
}

/* Whether another prefill is about to put a page's worth of this prompt in the cache. */
static bool is_being_prefilled(const ls_scheduler *s, const request *r) {
    for (size_t i = 0; i < s->running_count; i++) {
        const request *other = s->running[i];
        const size_t end = held(other) + LS_CHUNK;
        if (!other->deferred && end <= other->reply.text.length && end < r->reply.told &&
            ls_str_equal(salt_of(other), salt_of(r)) &&
            memcmp(other->reply.text.tokens, r->reply.text.tokens, end * sizeof *r->reply.text.tokens) == 0)
            return true;
    }
    return false;
}

/* A turn is longer by the tokens that must be recomputed, which bounds the share of the time that goes to those. */
static void start_from_cache(ls_scheduler *s, request *r) {
    ls_reply *reply = &r->reply;
    const size_t cached = ls_context_reuse(s->context, reply->options.sequence, reply->text.tokens, reply->told);
    if (!r->started) reply->outcome.cached = cached;
    r->started = true;
    r->deferred = false;
    r->reached = LS_MAX(r->reached, cached);
    r->turn_end = reply->outcome.generated + TURN_TOKENS + (r->reached - cached);
}

static void admit(ls_scheduler *s) {
    for (request *next, *victim; (next = next_admission(s, &victim));) {
        if (victim) preempt(s, victim);
        take_sequence(s, next);
    }
    for (size_t i = 0; i < s->running_count; i++)
        if (s->running[i]->deferred && !is_being_prefilled(s, s->running[i])) start_from_cache(s, s->running[i]);
}

/* ---- Planning a step ---- */

/* Returns whether any reply has draft tokens to offer, whether or not it may. */
static bool make_drafts(ls_scheduler *s, bool allowed) {
    const size_t share = MAX_DRAFT_ROWS / s->running_count;
    bool wanted = false;
    for (size_t i = 0; i < s->running_count; i++) {
        wanted |= ls_reply_draft(&s->running[i]->reply, share ? share - 1 : 0) > 0;
        if (!allowed) ls_reply_draft(&s->running[i]->reply, 0);
    }
    return wanted;
}

/* Returns how many tokens the feed has. */
static size_t add_feed(ls_scheduler *s, request *r, size_t budget) {
    s->feeds[s->feed_count] = ls_reply_plan(&r->reply, budget);
    if (r->reply.ended) return 0;
    s->fed[s->feed_count] = r;
    return s->feeds[s->feed_count++].count;
}

static size_t prefill_work(const request *r) { return pending(r) * r->place.parent->running; }

/* Clients take turns. Within one, the least work goes first, but every other chunk is the oldest prompt's. */
static request *next_prefill(ls_scheduler *s) {
    request *oldest = NULL, *least = NULL;
    for (size_t i = 0; i < s->running_count; i++) {
        request *r = s->running[i];
        if (r->planned || r->deferred) continue;
        if (!oldest || client_of(r)->last_turn < client_of(oldest)->last_turn) oldest = least = r;
        if (client_of(r) != client_of(oldest)) continue;
        if (r->id < oldest->id) oldest = r;
        if (prefill_work(r) < prefill_work(least)) least = r;
    }
    if (!oldest) return NULL;
    ls_party *client = client_of(oldest);
    if (s->chunk_count) return least; /* what is left of a step counts as nobody's turn */
    client->last_turn = ++s->last_turn;
    client->passed_over = !client->passed_over && least != oldest;
    return client->passed_over ? least : oldest;
}

/* A token for each request that decodes, and as much prefill as there is time for. */
static void plan_step(ls_scheduler *s) {
    s->feed_count = s->chunk_count = 0;
    for (size_t i = 0; i < s->running_count; i++) {
        request *r = s->running[i];
        r->planned = !r->deferred && pending(r) == 1;
        if (r->planned) add_feed(s, r, 1);
    }
    ls_pacer_begin(&s->pacer, s->feed_count);
    for (request *r; s->pacer.most_tokens && (r = next_prefill(s));) {
        ls_prefill_chunk chunk = {held(r), pending(r), r->reply.told < r->reply.text.length};
        const size_t fit = ls_pacer_fit(&s->pacer, chunk);
        /* With no decodes a step is long, and the first token of a short prompt should not wait for all of it. */
        if (!fit || (!s->pacer.decodes && s->pacer.tokens && chunk.count > s->pacer.batch)) break;
        r->planned = true;
        if (!(chunk.count = add_feed(s, r, fit))) continue;
        ls_pacer_add(&s->pacer, chunk);
        s->chunks[s->chunk_count++] = chunk;
    }
}

/* ---- Running it ---- */

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The oldest request is spared, so that one always gets to its end. */
static void preempt_for_memory(ls_scheduler *s) {
    request *oldest = s->running[0], *victim = NULL;
    for (size_t i = 0; i < s->running_count; i++)
        if (s->running[i]->id < oldest->id) oldest = s->running[i];
    for (size_t i = 0; i < s->running_count; i++)
        if (s->running[i] != oldest && (!victim || yields_first(s->running[i], victim))) victim = s->running[i];
    if (victim) preempt(s, victim);
    s->most_running = s->running_count;
}

/* Memory that one kind of page has taken may be what another kind lacks. */
static void retry_in_empty_cache(ls_scheduler *s, request *r) {
    ls_reply_draft(&r->reply, 0);
    ls_context_reuse(s->context, r->reply.options.sequence, NULL, 0);
    ls_cache_clear(&s->context->cache);
    r->retried = true;
}

/* Finds out whose failure it was. */
static void run_each_alone(ls_scheduler *s) {
    for (size_t i = 0; i < s->feed_count; i++) {
        ls_reply *reply = &s->fed[i]->reply;
        ls_reply_draft(reply, 0);
        const ls_status status = ls_reply_run(reply, s->feeds[i].count, false);
        if (status != LS_OK) ls_reply_end(reply, status, LS_FINISH_END);
    }
}

static void run_step(ls_scheduler *s, bool may_run_ahead) {
    const double start = seconds_now();
    const ls_status status = ls_context_step(s->context, s->feeds, s->feed_count, may_run_ahead, NULL);
    if (status == LS_OK) {
        for (size_t i = 0; i < s->feed_count; i++) ls_reply_advance(&s->fed[i]->reply, &s->feeds[i]);
        ls_pacer_end(&s->pacer, s->chunks, s->chunk_count, seconds_now() - start);
    } else if (status == LS_ERR_MEMORY && s->running_count > 1) {
        remove_ended(s);
        preempt_for_memory(s);
    } else if (status == LS_ERR_MEMORY && !s->fed[0]->retried && ls_cache_can_clear(&s->context->cache)) {
        retry_in_empty_cache(s, s->fed[0]);
    } else {
        run_each_alone(s);
    }
}

size_t ls_scheduler_step(ls_scheduler *s) {
    /* A step that the device has started on is taken as it is. New requests and drafts are in the one after. */
    const bool ahead = s->running_count && ls_context_is_ahead(s->context);
    if (!ahead) admit(s);
    if (!s->running_count) return s->queue.waiting;
    request *victim;
    const bool drafting = make_drafts(s, !ahead), admitting = next_admission(s, &victim);
    plan_step(s);
    if (s->feed_count) run_step(s, !drafting && !admitting && s->feed_count == s->running_count);
    remove_ended(s);
    return s->queue.running + s->queue.waiting;
}
