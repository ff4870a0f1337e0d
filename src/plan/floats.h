/* Weights that lie in a GPU's memory as plain floats, as a trainer keeps them. A back end that can read those itself
 * spares them the journey through the host, and gives the bytes that quant/pack.h would. */
#ifndef LS_PLAN_FLOATS_H
#define LS_PLAN_FLOATS_H

#include "plan/rows.h"

enum { LS_MAX_FLOAT_PARTS = 16 };

/* Runs of rows, all of one width. */
typedef struct {
    ls_rows parts[LS_MAX_FLOAT_PARTS];
    size_t rows[LS_MAX_FLOAT_PARTS];
    size_t count;
    bool as_f16;          /* each value is first rounded to f16 */
    bool interleave;      /* as in ls_packing... */
    const float *factors; /* ...but in the device's memory */
} ls_float_parts;

#endif
