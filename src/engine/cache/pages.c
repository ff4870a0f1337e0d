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
    for (ls_page_part *part = pool->parts; part < pool->parts + pool->part_count; part++) {
        ls_arena_release(&part->memory);
        part->budget->allocated -= pool->total * part->bytes;
    }
    for (ls_slab *slab; (slab = pool->slabs); ls_free(slab)) pool->slabs = slab->next;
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

static ls_status allocate_parts(ls_page_pool *pool, size_t count, void **data, ls_error *err) {
    for (size_t i = 0; i < pool->part_count; i++) {
        const ls_status status = ls_arena_allocate(&pool->parts[i].memory, count * pool->parts[i].bytes, &data[i], err);
        if (status == LS_OK) continue;
        while (i-- > 0) ls_arena_free(&pool->parts[i].memory, data[i]);
        return status;
    }
    return LS_OK;
}

static ls_status add_slab(ls_page_pool *pool, size_t count, ls_error *err) {
    ls_slab *slab = ls_calloc(1, sizeof *slab + count * sizeof *slab->pages);
    if (!slab) return ls_out_of_memory(err);
    void *data[LS_MAX_DEVICES];
    const ls_status status = allocate_parts(pool, count, data, err);
    if (status != LS_OK) {
        ls_free(slab);
        return status;
    }
    slab->next = pool->slabs;
    pool->slabs = slab;
    const size_t before = pool->total;
    pool->total += count;
    for (size_t i = 0; i < pool->part_count; i++) pool->parts[i].budget->allocated += count * pool->parts[i].bytes;
    while (count--) {
        ls_page *page = &slab->pages[count];
        page->number = before + count + 1;
        for (size_t i = 0; i < pool->part_count; i++) page->data[i] = (uint8_t *)data[i] + count * pool->parts[i].bytes;
        insert_after(&pool->unpinned, page);
    }
    return LS_OK;
}

/* The system counts only pages that have been touched, so what it once had available is a second bound. */
static size_t host_limit(ls_page_budget *b) {
    const size_t available = ls_available_memory();
    b->most_available = LS_MAX(b->most_available, available);
    const size_t total = available + LS_MIN(b->allocated, b->most_available - available);
    return total - LS_MIN(total / RESERVE_DIVISOR, LARGEST_RESERVE);
}

size_t ls_pages_limit(const ls_page_part *part) {
    if (part->memory.device.backend->on_host) return host_limit(part->budget);
    const size_t left = ls_quota_left(part->memory.quota);
    return left == SIZE_MAX ? left : left + part->budget->allocated;
}

static size_t left_of(size_t limit, const ls_page_budget *b) { return limit - LS_MIN(limit, b->allocated); }

static ls_status check_room(const ls_page_part *part, size_t pages, size_t tokens, ls_error *err) {
    char what[64];
    snprintf(what, sizeof what, "growing the KV cache to %zu tokens", tokens);
    const size_t bytes = pages * part->bytes, room = left_of(ls_pages_limit(part), part->budget);
    if (!part->memory.device.backend->on_host || bytes <= room)
        return ls_arena_check_room(&part->memory, bytes, what, err);
    return ls_fail(
        err, LS_ERR_MEMORY,
        "%s needs %zu MiB more, but only %zu MiB of memory can be spared; use fewer tokens or a smaller model", what,
        LS_CEIL_DIV(bytes, MIB), room / MIB);
}

/* Slabs grow with the cache, so that allocation is rare. With memory short, `needed` will do. If that is 0, the growth
 * is only to keep old prefixes, which may take no more than half of the host's memory, or of a quota. */
static ls_status grow(ls_page_pool *pool, size_t needed, size_t tokens, ls_error *err) {
    const size_t ceiling = pool->total < pool->limit ? pool->limit : LS_MAX(pool->most, pool->total + 1);
    size_t most = ceiling - pool->total;
    size_t generous = LS_MAX(needed, LS_MAX(LEAST_SLAB_PAGES, pool->total / GROWTH_DIVISOR));
    for (const ls_page_part *part = pool->parts; part < pool->parts + pool->part_count; part++) {
        const size_t limit = ls_pages_limit(part), spare = left_of(needed ? limit : limit / 2, part->budget);
        most = LS_MIN(most, LS_MAX(1, LARGEST_SLAB_BYTES / part->bytes));
        generous = LS_MIN(generous, spare / 2 / part->bytes);
    }
    if (generous && generous >= needed && add_slab(pool, LS_MIN(most, generous), NULL) == LS_OK) return LS_OK;
    pool->limit = LS_MIN(pool->limit, pool->total);
    if (!needed) return LS_OK;
    for (size_t i = 0; i < pool->part_count; i++) LS_TRY(check_room(&pool->parts[i], needed, tokens, err));
    return add_slab(pool, LS_MIN(most, needed), err);
}

ls_status ls_pages_map(const ls_page_pool *pool, size_t table, size_t first, size_t count, ls_page *const *pages,
                       uint8_t **addresses, ls_error *err) {
    for (size_t p = 0; p < pool->part_count; p++) {
        const ls_page_part *part = &pool->parts[p];
        for (size_t i = 0; i < count; i++) addresses[i] = pages[i]->data[p];
        LS_TRY(part->memory.device.backend->map_pages(part->executor, table, first, count, addresses, err));
    }
    return LS_OK;
}

ls_status ls_page_copy(const ls_page_pool *pool, const ls_page *to, const ls_page *from, ls_error *err) {
    for (size_t p = 0; p < pool->part_count; p++) {
        const ls_page_part *part = &pool->parts[p];
        LS_TRY(part->memory.device.backend->copy_page(part->executor, to->data[p], from->data[p], part->bytes, err));
    }
    return LS_OK;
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
