/* From file formats to compute layouts. Nothing is lost, unless a conversion is asked for. */
#ifndef LS_FORMAT_PACK_H
#define LS_FORMAT_PACK_H

#include "base/pool.h"
#include "format/format.h"

enum { LS_MAX_PARTS = 3 };

/* Tensors of one width that become one matrix. */
typedef struct {
    const ls_tensor *parts[LS_MAX_PARTS];
    size_t count;
    bool interleave;        /* take a row from each part in turn, not one part after the other */
    const ls_format *quant; /* what float parts are converted to, or NULL */
} ls_packing;

/* The format that a tensor has once `quant` is applied. All parts of a packing must come to the same layout. */
const ls_format *ls_packed_format(const ls_tensor *tensor, const ls_format *quant);

/* The matrix that ls_pack fills, but for its data. */
ls_matrix ls_packed_shape(const ls_packing *packing);

/* `out` is ls_matrix_bytes of zeroed, aligned memory. */
ls_status ls_pack(uint8_t *out, const ls_packing *packing, ls_pool *pool, ls_error *err);

/* The values of a one-row tensor in a float format. */
void ls_read_vector(float *out, const ls_tensor *tensor);

#endif
