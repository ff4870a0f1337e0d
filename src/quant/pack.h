/* From file formats to compute layouts. Nothing is lost, but by the grid, by scales that a span shares, or by a
 * conversion that is asked for. */
#ifndef LS_QUANT_PACK_H
#define LS_QUANT_PACK_H

#include "base/pool.h"
#include "quant/rows.h"

enum { LS_MAX_PARTS = 4 };

/* Index i is to hold what index from(about, i) held. With no function, nothing moves. */
typedef struct {
    size_t (*from)(const void *about, size_t index);
    const void *about;
} ls_shuffle;

static inline size_t ls_shuffled(ls_shuffle s, size_t index) { return s.from ? s.from(s.about, index) : index; }

/* Tensors of one width that become one matrix. Once converted, they must all have the same layout. */
typedef struct {
    const ls_tensor *parts[LS_MAX_PARTS];
    ls_shuffle shuffles[LS_MAX_PARTS]; /* of their rows */
    size_t count;
    size_t stack;           /* unless 0, each part is this many matrices, and so is the result. See ls_stacked_matrix */
    bool interleave;        /* take a row from each part in turn, not one part after the other */
    const ls_format *quant; /* what float parts are converted to, or NULL */
    const float *factors;   /* on the grid: what each column of floats is multiplied by, padded to a span; or NULL */
    bool looked_up;         /* it is never multiplied, so it stays off the grid */
    bool keeps_scales; /* a block format stays off the grid, though it is multiplied: as a head is, whose errors reach
                          the logits undamped */
} ls_packing;

/* Finds the part that a row of the matrix, or of the whole stack, comes from, and turns *row into its row there. */
size_t ls_packed_part(const ls_packing *packing, size_t *row);

/* The first matrix that ls_pack fills, but for its data; and the size of all. */
ls_matrix ls_packed_shape(const ls_packing *packing);
size_t ls_packed_bytes(const ls_packing *packing);

/* `out` is ls_packed_bytes of zeroed, aligned memory. Refuses a part that is in a file and is damaged. */
ls_status ls_pack(uint8_t *out, const ls_packing *packing, ls_pool *pool, ls_error *err);

#endif
