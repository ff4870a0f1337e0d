#include "engine/cache/pages.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

enum {
    LEAST_SLAB_PAGES = 16,
    GROWTH_DIVISOR = 4,
    LARGEST_SLAB_BYTES = 1 << 30 /* Vulkan promises no larger allocation */
};

struct ls_slab {
    ls_slab *next;
    ls_page pages[];
};

void ls_pages_open(ls_page_pool *pool) { pool->unpinned.older = pool->unpinned.newer = &pool->unpinned; }

void ls_pages_close(ls_page_pool *pool) {
    ls_arena_release(&pool->memory);
    for (ls_slab *slab; (slab = pool->slabs); ls_free(slab)) pool->slabs = slab->next;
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
    while (count--) {
        slab->pages[count].number = before + count + 1;
        slab->pages[count].data = (uint8_t *)data + count * pool->page_bytes;
        insert_after(&pool->unpinned, &slab->pages[count]);
    }
    return LS_OK;
}

/* Slabs grow with the cache, so that allocation is rare. With memory short, `needed` will do. */
static ls_status grow(ls_page_pool *pool, size_t needed, size_t tokens, ls_error *err) {
    const size_t ceiling = pool->total < pool->limit ? pool->limit : LS_MAX(pool->most, pool->total + 1);
    const size_t left = ceiling - pool->total, most = LS_MIN(left, LS_MAX(1, LARGEST_SLAB_BYTES / pool->page_bytes));
    const size_t usual = LS_MAX(LEAST_SLAB_PAGES, pool->total / GROWTH_DIVISOR);
    if (add_slab(pool, LS_MIN(most, LS_MAX(needed, usual)), NULL) == LS_OK) return LS_OK;
    pool->limit = LS_MIN(pool->limit, pool->total);
    char what[64];
    snprintf(what, sizeof what, "growing the KV cache to %zu tokens", tokens);
    LS_TRY(ls_target_check_room(pool->memory.device, needed * pool->page_bytes, what, err));
    return add_slab(pool, LS_MIN(most, needed), err);
}

ls_status ls_pages_next(ls_page_pool *pool, size_t needed, size_t tokens, ls_page **out, ls_error *err) {
    const ls_page *oldest = pool->unpinned.newer;
    if (oldest == &pool->unpinned)
        LS_TRY(grow(pool, needed, tokens, err));
    else if (oldest->owner && pool->total < pool->limit)
        (void)grow(pool, needed, tokens, NULL); /* if it cannot, the oldest will do */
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
