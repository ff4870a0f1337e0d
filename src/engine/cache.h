/* The KV cache's pages. A page holds LS_CHUNK tokens of one sequence for all layers of one kind; what is in it is the
 * back end's business. Memory follows the tokens present, not the longest context allowed.
 *
 * The pages of windowed layers are a ring: past its size, a table's entries repeat its first pages. */
#ifndef LS_ENGINE_CACHE_H
#define LS_ENGINE_CACHE_H

#include "backend/backend.h"

/* Where the pages of one kind come from. */
typedef struct {
    size_t page_bytes;   /* 0 if no layer is of this kind */
    size_t ring;         /* the most pages that a sequence has */
    size_t total;        /* pages allocated */
    size_t spare;        /* pages not yet given out... */
    uint8_t *next_spare; /* ...which start here */
} ls_page_supply;

typedef struct {
    size_t mapped[LS_LAYER_KINDS]; /* entries of its tables. It keeps them when it is cut back */
    uint8_t **ring;                /* its windowed layers' pages */
    size_t intact_from;            /* the first entry whose page has not been written over... */
    size_t promised_from;          /* ...and what that will be once the tokens reserved have all run */
} ls_sequence_pages;

typedef struct {
    ls_arena memory;
    ls_executor *executor;
    const ls_plan *plan;
    uint32_t window;
    ls_page_supply supplies[LS_LAYER_KINDS];
    ls_sequence_pages *sequences;
} ls_cache;

ls_status ls_cache_open(ls_cache *cache, ls_target device, ls_executor *executor, const ls_plan *plan,
                        const size_t page_bytes[LS_LAYER_KINDS], uint32_t window, ls_error *err);
void ls_cache_close(ls_cache *cache);

/* Whether all that a token at this position attends to is still there. If not, start again from position 0. */
bool ls_cache_can_continue(const ls_cache *cache, size_t sequence, size_t position);

/* Readies a sequence's pages for tokens [begin, end). Commit once those have run. */
ls_status ls_cache_reserve(ls_cache *cache, size_t sequence, size_t begin, size_t end, ls_error *err);
void ls_cache_commit(ls_cache *cache, size_t sequence);

#endif
