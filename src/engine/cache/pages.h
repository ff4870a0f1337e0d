/* The memory of the KV cache. A page holds LS_CHUNK tokens for all layers of one kind; it has a part on each device
 * that runs some of those, and what is in that is the back end's business. A page that nobody has pinned keeps its
 * contents until it is evicted, least recently used first. */
#ifndef LS_ENGINE_CACHE_PAGES_H
#define LS_ENGINE_CACHE_PAGES_H

#include "plan/runner.h"

typedef struct ls_page {
    uint8_t *data[LS_MAX_DEVICES]; /* by its pool's parts */
    void *owner;                   /* NULL if it is free */
    size_t number;                 /* from 1 */
    size_t pins;
    struct ls_page *older, *newer; /* while it has no pins */
} ls_page;

typedef struct ls_slab ls_slab;

/* What the pools of one cache have between them in one memory. On the host, allocation succeeds and the kernel kills
 * the process later, so they stop short of what is available. Starts zeroed. */
typedef struct {
    size_t allocated;      /* bytes */
    size_t most_available; /* that the host has been seen to have */
} ls_page_budget;

typedef struct {
    ls_arena memory;
    ls_executor *executor;
    ls_page_budget *budget;
    size_t bytes; /* of each page */
} ls_page_part;

typedef struct {
    ls_page_part parts[LS_MAX_DEVICES];
    size_t part_count;
    size_t limit; /* it grows to this many before it evicts any, and past it only for pages in use */
    size_t most;  /* that can ever be needed */
    size_t total;
    ls_slab *slabs;
    ls_page unpinned; /* the head of a ring, from the oldest to the newest. Free pages count as the oldest */
} ls_page_pool;

/* Frees all its memory, and leaves it ready for use. A new pool starts from the fields up to `most`, and this. */
void ls_pages_clear(ls_page_pool *pool);

/* The most bytes that the pools may have between them in a part's memory, as that is now. SIZE_MAX if only the device
 * can tell. */
size_t ls_pages_limit(const ls_page_part *part);

/* These two take effect between passes. The first fills entries of a table; `addresses` has room for them. */
ls_status ls_pages_map(const ls_page_pool *pool, size_t table, size_t first, size_t count, ls_page *const *pages,
                       uint8_t **addresses, ls_error *err);
ls_status ls_page_copy(const ls_page_pool *pool, const ls_page *to, const ls_page *from, ls_error *err);

/* The page to use next. If it has an owner, that must release it first. `needed` more are expected, for a sequence of
 * `tokens`. */
ls_status ls_pages_next(ls_page_pool *pool, size_t needed, size_t tokens, ls_page **out, ls_error *err);

void ls_page_pin(ls_page *page);
/* Without its last pin, a page is the newest or else the oldest. */
void ls_page_unpin(ls_page_pool *pool, ls_page *page, bool newest);
/* Frees a page that has no pins. */
void ls_page_release(ls_page_pool *pool, ls_page *page);

#endif
