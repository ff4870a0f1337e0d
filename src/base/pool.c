/* Each thread starts on a stretch of a job's items that is its own, so that from one job to the next the same data
 * stays in the same core's cache, and then helps the others. A job ends when its items are done, not when every thread
 * has reported in: one that is asleep or has lost its core simply takes no items, and holds nobody up. */
#include "base/pool.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

enum {
    CACHE_LINE = 128,
    SHARES = 4, /* a thread takes this fraction of what is left, so even one at a quarter of the speed ends in time */
    SPINS_PER_YIELD = 256, /* a few microseconds */
    IDLE_SPINS = 1 << 16   /* a millisecond or two: longer than the gap between two tokens */
};

typedef struct {
    /* Storing this publishes a stretch. Whoever takes items from it may read the job until they are finished. */
    alignas(CACHE_LINE) atomic_size_t unclaimed;
    size_t end;
    ls_pool *pool;
    pthread_t thread;
} worker;

struct ls_pool {
    alignas(CACHE_LINE) atomic_size_t grain;
    ls_work_fn *work;
    void *job;
    alignas(CACHE_LINE) atomic_size_t unfinished;
    alignas(CACHE_LINE) atomic_size_t sleepers;
    atomic_bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    size_t threads, started;
    worker workers[LS_MAX_THREADS];
};

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

/* Shares shrink as a stretch runs out: long ranges suit the prefetchers, and short ones let the threads end together.
 */
static bool take_share(ls_pool *pool, worker *owner, size_t index) {
    size_t left = atomic_load(&owner->unclaimed), share;
    do {
        if (left == 0) return false;
        const size_t grain = atomic_load_explicit(&pool->grain, memory_order_relaxed);
        share = LS_MIN(left, LS_MAX(grain, left / SHARES));
    } while (!atomic_compare_exchange_weak(&owner->unclaimed, &left, left - share));
    pool->work(pool->job, owner->end - left, owner->end - left + share, index);
    atomic_fetch_sub(&pool->unfinished, share);
    return true;
}

static void take_all(ls_pool *pool, size_t index) {
    for (size_t i = 0; i < pool->threads; i++)
        while (take_share(pool, &pool->workers[(index + i) % pool->threads], index)) continue;
}

static void sleep_until_needed(const worker *self) {
    ls_pool *pool = self->pool;
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!atomic_load(&self->unclaimed) && !atomic_load(&pool->closing)) pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_all(ls_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *serve(void *argument) {
    const worker *self = argument;
    ls_pool *pool = self->pool;
    (void)ls_environment_enter();
    for (unsigned spins = 0; !atomic_load(&pool->closing);) {
        if (atomic_load(&self->unclaimed)) {
            take_all(pool, (size_t)(self - pool->workers));
            spins = 0;
        } else if (++spins < IDLE_SPINS) {
            relax(spins);
        } else {
            sleep_until_needed(self);
            spins = 0;
        }
    }
    return NULL;
}

void ls_pool_run(ls_pool *pool, ls_work_fn *work, void *job, size_t count, size_t grain) {
    if (count <= grain || pool->threads == 1) {
        work(job, 0, count, 0);
        return;
    }
    pool->work = work;
    pool->job = job;
    atomic_store_explicit(&pool->grain, LS_MAX(grain, 1), memory_order_relaxed);
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    const size_t stretches = LS_MIN(pool->threads, LS_CEIL_DIV(count, LS_MAX(grain, 1)));
    for (size_t i = 0, begin = 0; i < stretches; begin = pool->workers[i++].end) {
        worker *owner = &pool->workers[i];
        owner->end = begin + count / stretches + (i < count % stretches);
        atomic_store_explicit(&owner->unclaimed, owner->end - begin, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); /* so that a thread on its way to sleep either sees the job or is seen */
    if (atomic_load(&pool->sleepers)) wake_all(pool);
    take_all(pool, 0);
    for (unsigned spins = 1; atomic_load(&pool->unfinished); spins++) relax(spins);
}

ls_status ls_pool_open(size_t threads, ls_pool **out, ls_error *err) {
    *out = NULL;
    if (threads > LS_MAX_THREADS)
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu threads are too many; use at most %d", threads, LS_MAX_THREADS);
    ls_pool *pool = ls_pages_alloc(sizeof *pool);
    if (!pool) return ls_out_of_memory(err);
    pool->threads = threads ? threads : ls_default_threads();
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        if (pthread_create(&next->thread, NULL, serve, next) != 0) {
            ls_set_error(err, "the system started only %zu of %zu threads; use fewer", pool->started, pool->threads);
            ls_pool_close(pool);
            return LS_ERR_MEMORY;
        }
    }
    *out = pool;
    return LS_OK;
}

void ls_pool_close(ls_pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    wake_all(pool);
    for (size_t i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    ls_pages_free(pool, sizeof *pool);
}

size_t ls_pool_threads(const ls_pool *pool) { return pool->threads; }
