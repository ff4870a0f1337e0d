/* A persistent pool of threads that share out ranges of work. */
#ifndef LS_BASE_POOL_H
#define LS_BASE_POOL_H

#include <lockstep/base.h>

enum { LS_MAX_THREADS = 1024 };

typedef struct ls_pool ls_pool;

/* Does items [begin, end). `worker` is below ls_pool_threads, and no two calls at one time share it. */
typedef void ls_work_fn(void *job, size_t begin, size_t end, size_t worker);

/* `threads` counts the caller; 0 means ls_default_threads(). */
ls_status ls_pool_open(size_t threads, ls_pool **out, ls_error *err);
void ls_pool_close(ls_pool *pool);
size_t ls_pool_threads(const ls_pool *pool);

/* Returns once all `count` items are done. Threads take at least `grain` items at a time, so a small job stays with
 * the caller. The pool's threads are in the contract's floating-point environment, and the caller must be too. */
void ls_pool_run(ls_pool *pool, ls_work_fn *work, void *job, size_t count, size_t grain);

#endif
