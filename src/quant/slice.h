/* Reading a tensor from its file a few rows at a time, into memory that is reused and so stays in the cache. */
#ifndef LS_QUANT_SLICE_H
#define LS_QUANT_SLICE_H

#include "base/pool.h"
#include "quant/format.h"

/* Starts zeroed, and serves one tensor. `memory` goes to ls_free. */
typedef struct {
    ls_tensor tensor; /* with `data` for the rows from its `first_row` up to `end_row` */
    size_t end_row, capacity;
    uint8_t *memory;
} ls_slice;

/* How many rows to ask for at a time. `pool` may be NULL, here and below. */
size_t ls_slice_rows(const ls_tensor *tensor, const ls_pool *pool);

/* Makes the slice hold at least the rows [first, end), as the model counts them, or all of a tensor that is not in a
 * file. Refuses the zeros of an unfinished download. */
ls_status ls_slice_read(ls_slice *slice, const ls_tensor *tensor, size_t first, size_t end, ls_pool *pool,
                        ls_error *err);

#endif
