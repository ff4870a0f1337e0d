#include "engine/cache.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

enum {
    LEAST_SLAB_PAGES = 16,
    GROWTH_DIVISOR = 4,
    LEAST_SLACK = 128 /* tokens beyond the window, so that a short step back finds its keys even with small batches */
};

ls_status ls_cache_open(ls_cache *cache, ls_target device, ls_executor *executor, const ls_plan *plan,
                        const size_t page_bytes[LS_LAYER_KINDS], uint32_t window, ls_error *err) {
    /* A pass stores all its keys before it attends, and neither end of what it touches need be on a page's edge. */
    const size_t ring = LS_CEIL_DIV(window + LS_MAX(plan->max_rows, LEAST_SLACK), LS_CHUNK) + 1;
    *cache =
        (ls_cache){.memory = {.device = device},
                   .executor = executor,
                   .plan = plan,
                   .window = window,
                   .supplies = {{.page_bytes = page_bytes[LS_FULL_LAYERS], .ring = plan->max_pages},
                                {.page_bytes = page_bytes[LS_WINDOWED_LAYERS], .ring = LS_MIN(ring, plan->max_pages)}},
                   .sequences = ls_calloc(plan->sequences, sizeof *cache->sequences)};
    return cache->sequences ? LS_OK : ls_out_of_memory(err);
}

void ls_cache_close(ls_cache *cache) {
    ls_arena_release(&cache->memory);
    for (size_t i = 0; cache->sequences && i < cache->plan->sequences; i++) ls_free(cache->sequences[i].ring);
    ls_free(cache->sequences);
}

/* Pages come in slabs that grow with the cache, so that allocation is rare. With memory short, `needed` will do. */
static ls_status add_slab(ls_cache *cache, ls_page_supply *supply, size_t needed, size_t tokens, ls_error *err) {
    const size_t most = cache->plan->sequences * supply->ring - supply->total;
    size_t pages = LS_MIN(most, LS_MAX(needed, LS_MAX(LEAST_SLAB_PAGES, supply->total / GROWTH_DIVISOR)));
    void *slab;
    if (ls_arena_allocate(&cache->memory, pages * supply->page_bytes, &slab, NULL) != LS_OK) {
        char what[64];
        snprintf(what, sizeof what, "growing the KV cache to %zu tokens", tokens);
        pages = LS_MIN(most, needed);
        LS_TRY(ls_target_check_room(cache->memory.device, pages * supply->page_bytes, what, err));
        LS_TRY(ls_arena_allocate(&cache->memory, pages * supply->page_bytes, &slab, err));
    }
    supply->next_spare = slab;
    supply->spare = pages;
    supply->total += pages;
    return LS_OK;
}

static ls_status map_pages(ls_cache *cache, size_t sequence, ls_layer_kind kind, size_t pages, ls_error *err) {
    ls_page_supply *supply = &cache->supplies[kind];
    ls_sequence_pages *s = &cache->sequences[sequence];
    const size_t table = ls_first_table(cache->plan, kind) + sequence;
    if (!supply->page_bytes) return LS_OK;
    if (kind == LS_WINDOWED_LAYERS && !s->ring && !(s->ring = ls_calloc(supply->ring, sizeof *s->ring)))
        return ls_out_of_memory(err);
    for (size_t entry; (entry = s->mapped[kind]) < pages; s->mapped[kind]++) {
        const bool fresh = entry < supply->ring;
        if (fresh && !supply->spare)
            LS_TRY(add_slab(cache, supply, LS_MIN(pages, supply->ring) - entry, pages * LS_CHUNK, err));
        uint8_t *page = fresh ? supply->next_spare : s->ring[entry % supply->ring];
        LS_TRY(cache->memory.device.backend->map_page(cache->executor, table, entry, page, err));
        if (!fresh) continue;
        if (kind == LS_WINDOWED_LAYERS) s->ring[entry] = page;
        supply->next_spare += supply->page_bytes;
        supply->spare--;
    }
    return LS_OK;
}

bool ls_cache_can_continue(const ls_cache *cache, size_t sequence, size_t position) {
    return ls_oldest_key((uint32_t)position, cache->window) / LS_CHUNK >= cache->sequences[sequence].intact_from;
}

ls_status ls_cache_reserve(ls_cache *cache, size_t sequence, size_t begin, size_t end, ls_error *err) {
    const size_t pages = LS_CEIL_DIV(end, LS_CHUNK);
    LS_TRY(map_pages(cache, sequence, LS_FULL_LAYERS, pages, err));
    LS_TRY(map_pages(cache, sequence, LS_WINDOWED_LAYERS, pages, err));
    ls_sequence_pages *s = &cache->sequences[sequence];
    if (!s->ring) return LS_OK;
    const size_t overwritten = pages - LS_MIN(pages, cache->supplies[LS_WINDOWED_LAYERS].ring);
    s->promised_from = LS_MAX(begin ? s->intact_from : 0, overwritten);
    /* A new start that fails part way leaves old and new pages mixed. */
    s->intact_from = begin ? s->promised_from : SIZE_MAX;
    return LS_OK;
}

void ls_cache_commit(ls_cache *cache, size_t sequence) {
    cache->sequences[sequence].intact_from = cache->sequences[sequence].promised_from;
}
