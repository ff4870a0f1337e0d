#include "server/models.h"

#include "clock.h"
#include "server/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define PATIENCE_SECONDS 0.1
#define WATCH_SECONDS 0.25

enum {
    REPLY_TOKENS = 4096, /* that a request wants room for, beyond its prompt */
    /* Several models stay loaded only while this share of memory is free. It is more than a KV cache leaves alone, so
     * an idle model goes before a reply runs short. */
    SPARE_DIVISOR = 4,
    MOST_SPARE_BYTES = 1280 << 20
};

/* The lock guards all of it, and the holds. Only the pool's thread loads and unloads, and never with the lock. */
struct model_pool {
    const server_settings *settings;
    metrics *metrics;
    size_t spare_bytes;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake, answered;
    model_hold *waiting;   /* the oldest first */
    served_model *leaving; /* takes no more holds, and is unloaded once it has none */
    size_t loaded;
    uint64_t holds_so_far;
    bool stopping;
    served_model models[];
};

static served_model *end_of_models(model_pool *pool) { return pool->models + pool->settings->model_count; }

/* ---- Opening and closing, without the lock ---- */

static void close_model(served_model *m) {
    worker_stop(m->worker);
    embed_worker_stop(m->embed_worker);
    ls_context_close(m->context);
    ls_model_close(m->weights);
    m->worker = NULL;
    m->embed_worker = NULL;
    m->context = NULL;
    m->weights = NULL;
}

static uint32_t result_width(const ls_model *model) {
    const ls_embedder_info *embedder = ls_model_describe_embedder(model);
    return embedder ? embedder->dimensions : 0;
}

/* The tokenizer and the description date from the server's start. */
static ls_status check_unchanged(const served_model *m, ls_error *err) {
    const ls_model_info *then = m->settings.about, *now = ls_model_describe(m->weights);
    if (now->vocabulary == then->vocabulary && now->parameters == then->parameters &&
        strcmp(now->formats, then->formats) == 0 && result_width(m->weights) == result_width(m->source->description))
        return LS_OK;
    snprintf(err->message, sizeof err->message, "%.400s is another model now; restart the server", m->source->path);
    return LS_ERR_FORMAT;
}

static ls_status start_worker(served_model *m, metrics *counts, ls_error *err) {
    const ls_context_options *options = &m->source->context_options;
    if (m->settings.embedder)
        return embed_worker_start(m->weights, m->settings.tokenizer, options, counts, &m->embed_worker, err);
    const ls_status status = ls_context_open(m->weights, options, &m->context, err);
    if (status == LS_OK) m->worker = worker_start(m->context, m->settings.tokenizer, counts, err);
    return status == LS_OK && !m->worker ? LS_ERR_MEMORY : status;
}

static ls_status open_model(served_model *m, metrics *counts, ls_error *err) {
    ls_model_options options = m->source->options;
    options.flags |= LS_MODEL_FINGERPRINT;
    ls_status status = ls_model_open(m->source->path, &options, &m->weights, err);
    if (status == LS_OK) status = check_unchanged(m, err);
    if (status == LS_OK) status = start_worker(m, counts, err);
    if (status != LS_OK) {
        close_model(m);
        return status;
    }
    const char *split = ls_model_describe(m->weights)->split;
    if (split) log_line("lockstep: %s: %s", m->settings.name, split);
    m->settings.fingerprint = ls_model_describe(m->weights)->fingerprint;
    counts->model_loads++;
    return LS_OK;
}

static bool has_room(const served_model *m, size_t bytes) {
    return ls_model_check_room(m->source->description, bytes, NULL) == LS_OK;
}

/* ---- With the lock ---- */

static void set_loaded(model_pool *pool, served_model *m, bool loaded) {
    m->loaded = loaded;
    pool->metrics->loaded_models = loaded ? ++pool->loaded : --pool->loaded;
}

static void grant(model_pool *pool, model_hold *hold) {
    hold->state = HOLD_GRANTED;
    hold->model->holds++;
    if (hold->bytes > hold->model->reserved_bytes) hold->model->reserved_bytes = hold->bytes;
    hold->model->last_held = ++pool->holds_so_far;
}

/* Where that hold is in the list; or for NULL, the list's end. */
static model_hold **link_to(model_pool *pool, const model_hold *hold) {
    model_hold **link = &pool->waiting;
    while (*link != hold) link = &(*link)->next;
    return link;
}

static void stop_waiting(model_pool *pool, model_hold **link) {
    *link = (*link)->next;
    pool->metrics->waiting_for_model--;
}

/* Of those that wait for the model, the one that wants the most room; or NULL. */
static const model_hold *largest_waiting(const model_pool *pool, const served_model *m) {
    const model_hold *largest = NULL;
    for (const model_hold *h = pool->waiting; h; h = h->next)
        if (h->model == m && (!largest || h->bytes > largest->bytes)) largest = h;
    return largest;
}

/* Answers all that wait for the model, so that one load serves as many as it can. The cause of a failure may name a
 * local path, so it is only in the log. */
static void answer(model_pool *pool, const served_model *m, ls_status status) {
    for (model_hold **link = &pool->waiting, *h; (h = *link);) {
        if (h->model != m) {
            link = &h->next;
            continue;
        }
        stop_waiting(pool, link);
        h->state = HOLD_REFUSED;
        if (status == LS_OK)
            grant(pool, h);
        else if (status == LS_ERR_MEMORY)
            set_problem(h->problem, HTTP_UNAVAILABLE, "out_of_memory", "model",
                        "there is not enough memory to load %s; use a smaller model", m->settings.name);
        else
            set_problem(h->problem, HTTP_FAILED, "model_not_loaded", "model",
                        "%s could not be loaded; see the server's log", m->settings.name);
    }
    pthread_cond_broadcast(&pool->answered);
}

/* The loaded model that is next to go, other than `kept`; or NULL. */
static served_model *least_wanted(model_pool *pool, const served_model *kept) {
    served_model *least = NULL;
    for (served_model *m = pool->models; m < end_of_models(pool); m++) {
        if (!m->loaded || m == kept) continue;
        if (!least || (!m->holds == !least->holds ? m->last_held < least->last_held : !m->holds)) least = m;
    }
    return least;
}

/* What must be free for `m` to take so many bytes. */
static size_t room_for(model_pool *pool, const served_model *m, size_t bytes) {
    for (const served_model *other = pool->models; other < end_of_models(pool); other++)
        if (other != m) bytes += other->reserved_bytes;
    return bytes + pool->spare_bytes;
}

/* ---- The pool's thread. These are called with the lock, and give it up meanwhile ---- */

static bool lacks_room(model_pool *pool, const served_model *m, size_t bytes) {
    pthread_mutex_unlock(&pool->lock);
    const bool lacks = !has_room(m, bytes);
    pthread_mutex_lock(&pool->lock);
    return lacks;
}

/* Whether unloading all the others would be in vain. How much their caches would give back is not known, so this asks
 * that of the time before there were any. */
static bool is_too_large(model_pool *pool, const served_model *m) {
    if (m->loaded || m->fitted_at_start) return false;
    size_t freed = 0;
    for (const served_model *other = pool->models; other < end_of_models(pool); other++)
        if (other->loaded) freed += other->settings.about->weight_bytes;
    return m->settings.about->weight_bytes > freed && lacks_room(pool, m, m->settings.about->weight_bytes - freed);
}

static ls_status load(model_pool *pool, served_model *m) {
    pthread_mutex_unlock(&pool->lock);
    const double began = seconds_now();
    ls_error err;
    /* The system would lend the memory, and then kill the server for using it. */
    ls_status status = ls_model_check_room(m->source->description, m->settings.about->weight_bytes, &err);
    if (status == LS_OK) status = open_model(m, pool->metrics, &err);
    if (status == LS_OK)
        log_line("lockstep: loaded %s in %.1f s", m->settings.name, seconds_now() - began);
    else
        log_line("lockstep: cannot load %s: %s", m->settings.name, err.message);
    pthread_mutex_lock(&pool->lock);
    if (status == LS_OK) set_loaded(pool, m, true);
    return status;
}

static void unload(model_pool *pool, served_model *m) {
    set_loaded(pool, m, false);
    pthread_mutex_unlock(&pool->lock);
    close_model(m);
    log_line("lockstep: unloaded %s to make room", m->settings.name);
    pthread_mutex_lock(&pool->lock);
}

/* Unloads the first other model to be idle, unless by then nobody waits for `wanted`. */
static void unload_for(model_pool *pool, const served_model *wanted) {
    served_model *idle = NULL;
    while (!idle && largest_waiting(pool, wanted) && (pool->leaving = least_wanted(pool, wanted))) {
        if (pool->leaving->holds)
            pthread_cond_wait(&pool->wake, &pool->lock);
        else
            idle = pool->leaving;
    }
    pool->leaving = NULL;
    if (idle) unload(pool, idle);
}

/* What a context takes is known only once it is open, so the room is checked again after a load. */
static void bring_in(model_pool *pool, served_model *m) {
    const bool too_large = is_too_large(pool, m);
    for (const model_hold *largest; (largest = largest_waiting(pool, m));) {
        const bool may_unload = !too_large && least_wanted(pool, m),
                   one_too_many = pool->loaded + !m->loaded > pool->settings->most_loaded;
        const size_t bytes = largest->bytes + (m->loaded ? 0 : m->settings.about->weight_bytes);
        if (may_unload && (one_too_many || lacks_room(pool, m, room_for(pool, m, bytes)))) {
            unload_for(pool, m);
        } else if (m->loaded) {
            answer(pool, m, LS_OK);
            return;
        } else {
            const ls_status status = load(pool, m);
            if (status == LS_ERR_MEMORY && may_unload)
                unload_for(pool, m);
            else if (status != LS_OK)
                answer(pool, m, status);
        }
    }
}

/* A long reply, or another program, may take the room that there was. */
static void watch_memory(model_pool *pool) {
    served_model *m = least_wanted(pool, NULL);
    if (m && !m->holds && lacks_room(pool, m, pool->spare_bytes) && !m->holds) unload(pool, m);
}

static void *keep_pool(void *argument) {
    model_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->waiting) {
            bring_in(pool, pool->waiting->model);
        } else if (pool->loaded > 1) {
            wait_at_most(&pool->wake, &pool->lock, WATCH_SECONDS);
            if (!pool->waiting) watch_memory(pool);
        } else {
            pthread_cond_wait(&pool->wake, &pool->lock);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- Starting and stopping ---- */

static bool start(model_pool *pool, ls_error *err) {
    if (!pool->settings->model_count) {
        snprintf(err->message, sizeof err->message, "there is no model to serve; name one");
        return false;
    }
    for (size_t i = 0; i < pool->settings->model_count; i++) {
        const model_source *source = &pool->settings->models[i];
        pool->models[i] = (served_model){.settings = source->settings, .source = source};
        pool->models[i].fitted_at_start = has_room(&pool->models[i], source->settings.about->weight_bytes);
        (void)ls_tokenizer_fingerprint(source->settings.tokenizer); /* the first call is slow */
    }
    if (open_model(pool->models, pool->metrics, err) != LS_OK) return false;
    set_loaded(pool, pool->models, true);
    if (pthread_create(&pool->thread, NULL, keep_pool, pool) == 0) return true;
    snprintf(err->message, sizeof err->message, "cannot start a thread; close other programs");
    close_model(pool->models);
    return false;
}

model_pool *pool_start(const server_settings *settings, metrics *counts, ls_error *err) {
    model_pool *pool = malloc(sizeof *pool + settings->model_count * sizeof *pool->models);
    if (!pool) {
        snprintf(err->message, sizeof err->message, "out of memory; close other programs");
        return NULL;
    }
    const size_t share = ls_available_memory() / SPARE_DIVISOR;
    *pool = (model_pool){.settings = settings,
                         .metrics = counts,
                         .spare_bytes = share < MOST_SPARE_BYTES ? share : MOST_SPARE_BYTES,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .wake = PTHREAD_COND_INITIALIZER,
                         .answered = PTHREAD_COND_INITIALIZER};
    if (start(pool, err)) return pool;
    free(pool);
    return NULL;
}

void pool_stop(model_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_signal(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    pthread_join(pool->thread, NULL);
    for (served_model *m = pool->models; m < end_of_models(pool); m++) close_model(m);
    free(pool);
}

/* ---- A connection's thread ---- */

served_model *pool_model(model_pool *pool, size_t index) { return &pool->models[index]; }

bool pool_has_loaded(model_pool *pool, const served_model *model) {
    pthread_mutex_lock(&pool->lock);
    const bool loaded = model->loaded;
    pthread_mutex_unlock(&pool->lock);
    return loaded;
}

bool pool_is_healthy(model_pool *pool) {
    bool healthy = true;
    pthread_mutex_lock(&pool->lock);
    for (const served_model *m = pool->models; m < end_of_models(pool); m++)
        healthy &= !m->loaded || (m->worker ? worker_is_healthy(m->worker) : embed_worker_is_healthy(m->embed_worker));
    pthread_mutex_unlock(&pool->lock);
    return healthy;
}

static string_view bare_name(string_view name) {
    const size_t prefix = strlen("hf:"), suffix = strlen(".gguf");
    if (name.length > prefix && strncasecmp(name.text, "hf:", prefix) == 0)
        name = (string_view){name.text + prefix, name.length - prefix};
    if (name.length > suffix && strncasecmp(name.text + name.length - suffix, ".gguf", suffix) == 0)
        name.length -= suffix;
    return name;
}

served_model *pool_find(model_pool *pool, string_view name, problem *p) {
    if (!name.length || pool->settings->model_count == 1) return pool->models;
    const string_view bare = bare_name(name);
    served_model *near = NULL;
    size_t near_count = 0;
    for (served_model *m = pool->models; m < end_of_models(pool); m++) {
        const string_view own = {m->settings.name, strlen(m->settings.name)}, own_bare = bare_name(own);
        if (own.length == name.length && memcmp(own.text, name.text, name.length) == 0) return m;
        if (own_bare.length != bare.length || strncasecmp(own_bare.text, bare.text, bare.length) != 0) continue;
        near = m;
        near_count++;
    }
    if (near_count == 1) return near;
    enum { SHOWN_BYTES = 100 };
    set_problem(p, HTTP_NOT_FOUND, "model_not_found", "model",
                "there is no model '%.*s'; use one that /v1/models lists, such as '%s'",
                (int)(name.length < SHOWN_BYTES ? name.length : SHOWN_BYTES), name.text, pool->models->settings.name);
    return NULL;
}

void hold_begin(model_pool *pool, model_hold *hold, served_model *m, size_t tokens, problem *p) {
    const size_t wanted = tokens + REPLY_TOKENS < m->settings.capacity ? tokens + REPLY_TOKENS : m->settings.capacity;
    *hold = (model_hold){HOLD_WAITING, m, .bytes = wanted * m->settings.about->cache_token_bytes, .problem = p};
    pthread_mutex_lock(&pool->lock);
    const bool crowded = m->loaded && pool->loaded > 1 && lacks_room(pool, m, room_for(pool, m, hold->bytes));
    if (m->loaded && m != pool->leaving && !crowded) {
        grant(pool, hold);
    } else {
        *link_to(pool, NULL) = hold;
        pool->metrics->waiting_for_model++;
        pthread_cond_signal(&pool->wake);
    }
    pthread_mutex_unlock(&pool->lock);
}

bool hold_wait(model_pool *pool, model_hold *hold) {
    pthread_mutex_lock(&pool->lock);
    if (hold->state == HOLD_WAITING) wait_at_most(&pool->answered, &pool->lock, PATIENCE_SECONDS);
    const bool over = hold->state != HOLD_WAITING;
    pthread_mutex_unlock(&pool->lock);
    return over;
}

void hold_release(model_pool *pool, model_hold *hold) {
    if (!hold->model) return;
    pthread_mutex_lock(&pool->lock);
    if (hold->state == HOLD_WAITING) stop_waiting(pool, link_to(pool, hold));
    if (hold->state == HOLD_GRANTED && !--hold->model->holds) hold->model->reserved_bytes = 0;
    if (pool->leaving) pthread_cond_signal(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    *hold = (model_hold){0};
}
