#include "engine/cache/pages.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

enum {
    LEAST_SLAB_PAGES = 16,
    GROWTH_DIVISOR = 4,
    LARGEST_SLAB_BYTES = 1 << 30, /* Vulkan promises no larger allocation */
    RESERVE_DIVISOR = 8,          /* this part of the host's available memory is left for everything else... */
    LARGEST_RESERVE = 1 << 30,    /* ...up to so many bytes */
    MIB = 1 << 20
};

struct ls_slab {
    ls_slab *next;
    ls_page pages[];
};

void ls_pages_clear(ls_page_pool *pool) {
    ls_arena_release(&pool->memory);
    for (ls_slab *slab; (slab = pool->slabs); ls_free(slab)) pool->slabs = slab->next;
    if (pool->total) pool->budget->allocated -= pool->total * pool->page_bytes;
    pool->total = 0;
    pool->unpinned.older = pool->unpinned.newer = &pool->unpinned;
}

static void insert_after(ls_page *older, ls_page *page) {
    page->older = older;
    page->newer = older->newer;
    page->older->newer = page->newer->older = page;
}

static void unlink_page(ls_page *page) {
    page->older->newer = page->newer;
    page->newer->older = page->older;
}

static ls_status add_slab(ls_page_pool *pool, size_t count, ls_error *err) {
    ls_slab *slab = ls_calloc(1, sizeof *slab + count * sizeof *slab->pages);
    if (!slab) return ls_out_of_memory(err);
    void *data;
    const ls_status status = ls_arena_allocate(&pool->memory, count * pool->page_bytes, &data, err);
    if (status != LS_OK) {
        ls_free(slab);
        return status;
    }
    slab->next = pool->slabs;
    pool->slabs = slab;
    const size_t before = pool->total;
    pool->total += count;
    pool->budget->allocated += count * pool->page_bytes;
    while (count--) {
        slab->pages[count].number = before + count + 1;
        slab->pages[count].data = (uint8_t *)data + count * pool->page_bytes;
        insert_after(&pool->unpinned, &slab->pages[count]);
    }
    return LS_OK;
}

/* The system counts only pages that have been touched, so what it once had available is a second bound. */
size_t ls_pages_host_limit(ls_page_budget *b) {
    const size_t available = ls_available_memory();
    b->most_available = LS_MAX(b->most_available, available);
    const size_t total = available + LS_MIN(b->allocated, b->most_available - available);
    return total - LS_MIN(total / RESERVE_DIVISOR, LARGEST_RESERVE);
}

static size_t left_of(size_t limit, const ls_page_budget *b) { return limit - LS_MIN(limit, b->allocated); }

/* Slabs grow with the cache, so that allocation is rare. With memory short, `needed` will do. If that is 0, the growth
 * is only to keep old prefixes, which may take no more than half of the host's memory. */
static ls_status grow(ls_page_pool *pool, size_t needed, size_t tokens, ls_error *err) {
    const size_t limit = pool->memory.device.backend->on_host ? ls_pages_host_limit(pool->budget) : SIZE_MAX;
    const size_t room = left_of(limit, pool->budget), spare = needed ? room : left_of(limit / 2, pool->budget);
    const size_t ceiling = pool->total < pool->limit ? pool->limit : LS_MAX(pool->most, pool->total + 1);
    const size_t left = ceiling - pool->total, most = LS_MIN(left, LS_MAX(1, LARGEST_SLAB_BYTES / pool->page_bytes));
    const size_t usual = LS_MAX(needed, LS_MAX(LEAST_SLAB_PAGES, pool->total / GROWTH_DIVISOR)),
                 generous = LS_MIN(usual, spare / 2 / pool->page_bytes);
    if (generous && generous >= needed && add_slab(pool, LS_MIN(most, generous), NULL) == LS_OK) return LS_OK;
    pool->limit = LS_MIN(pool->limit, pool->total);
    if (!needed) return LS_OK;
    char what[64];
    snprintf(what, sizeof what, "growing the KV cache to %zu tokens", tokens);
    if (needed * pool->page_bytes > room)
        return ls_fail(err, LS_ERR_MEMORY,
                       "%s needs %zu MiB more, but only %zu MiB of memory can be spared; use fewer tokens or a smaller "
                       "model",
                       what, LS_CEIL_DIV(needed * pool->page_bytes, MIB), room / MIB);
    LS_TRY(ls_target_check_room(pool->memory.device, needed * pool->page_bytes, what, err));
    return add_slab(pool, LS_MIN(most, needed), err);
}

ls_status ls_pages_next(ls_page_pool *pool, size_t needed, size_t tokens, ls_page **out, ls_error *err) {
    const ls_page *oldest = pool->unpinned.newer;
    const bool none = oldest == &pool->unpinned;
    if (none || (oldest->owner && pool->total < pool->limit)) LS_TRY(grow(pool, none ? needed : 0, tokens, err));
    *out = pool->unpinned.newer;
    return LS_OK;
}

void ls_page_pin(ls_page *page) {
    if (page->pins++ == 0) unlink_page(page);
}

void ls_page_unpin(ls_page_pool *pool, ls_page *page, bool newest) {
    if (--page->pins == 0) insert_after(newest ? pool->unpinned.older : &pool->unpinned, page);
}

void ls_page_release(ls_page_pool *pool, ls_page *page) {
    page->owner = NULL;
    unlink_page(page);
    insert_after(&pool->unpinned, page);
}
