/* The KV cache's pages. A page holds LS_CHUNK tokens of one sequence for all layers; what is in it is the back end's
 * business. Memory follows the tokens present, not the longest context allowed. */
#ifndef LS_ENGINE_CACHE_H
#define LS_ENGINE_CACHE_H

#include "backend/backend.h"

typedef struct {
    ls_arena memory;
    ls_executor *executor;
    size_t page_bytes;
    size_t *mapped;      /* for each sequence, the pages that it has. It keeps them when it is cut back */
    size_t total;        /* pages allocated */
    size_t most;         /* pages that could ever be needed */
    size_t spare;        /* pages not yet given out... */
    uint8_t *next_spare; /* ...which start here */
} ls_cache;

ls_status ls_cache_open(ls_cache *cache, ls_target device, ls_executor *executor, const ls_plan *plan,
                        size_t page_bytes, ls_error *err);
void ls_cache_close(ls_cache *cache);

/* Makes sure that a sequence has pages for `length` tokens. */
ls_status ls_cache_reserve(ls_cache *cache, size_t sequence, size_t length, ls_error *err);

#endif
