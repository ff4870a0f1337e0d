#include "engine/cache.h"

#include "base/error.h"
#include "base/memory.h"

enum { LEAST_SLAB_PAGES = 16, GROWTH_DIVISOR = 4 };

ls_status ls_cache_open(ls_cache *cache, ls_target device, ls_executor *executor, const ls_plan *plan,
                        size_t page_bytes, ls_error *err) {
    *cache = (ls_cache){.memory = {.device = device},
                        .executor = executor,
                        .page_bytes = page_bytes,
                        .mapped = ls_calloc(plan->sequences, sizeof *cache->mapped),
                        .most = plan->sequences * plan->max_pages};
    return cache->mapped ? LS_OK : ls_out_of_memory(err);
}

void ls_cache_close(ls_cache *cache) {
    ls_arena_release(&cache->memory);
    ls_free(cache->mapped);
}

/* Pages come in slabs that grow with the cache, so that allocation is rare. */
static ls_status add_slab(ls_cache *cache, size_t needed, ls_error *err) {
    const size_t wanted = LS_MAX(needed, LS_MAX(LEAST_SLAB_PAGES, cache->total / GROWTH_DIVISOR));
    const size_t pages = LS_MIN(wanted, cache->most - cache->total);
    void *slab;
    LS_TRY(ls_arena_allocate(&cache->memory, pages * cache->page_bytes, &slab, err));
    cache->next_spare = slab;
    cache->spare = pages;
    cache->total += pages;
    return LS_OK;
}

ls_status ls_cache_reserve(ls_cache *cache, size_t sequence, size_t length, ls_error *err) {
    const size_t pages = LS_CEIL_DIV(length, LS_CHUNK);
    for (size_t *mapped = &cache->mapped[sequence]; *mapped < pages; ++*mapped) {
        if (!cache->spare) LS_TRY(add_slab(cache, pages - *mapped, err));
        LS_TRY(cache->memory.device.backend->map_page(cache->executor, sequence, *mapped, cache->next_spare, err));
        cache->next_spare += cache->page_bytes;
        cache->spare--;
    }
    return LS_OK;
}
