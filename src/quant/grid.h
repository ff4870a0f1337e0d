/* Putting weights on the grid of docs/numerics.md: in each span they become integers that f16 holds, times one scale,
 * and so short that their dot with any input is exact in f32. quant/layout.h has where they lie. */
#ifndef LS_QUANT_GRID_H
#define LS_QUANT_GRID_H

#include "quant/format.h"

/* Finishes a panel that holds the floats or the codes of its LS_PANEL `rows`, whose layout is `stored`, and zeros
 * elsewhere. Floats become codes, and each span gets its scales and sub-scales. `columns` include the padding, and
 * `factors` are those of ls_packing. */
void ls_grid_panel(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns, const float *factors);

#endif
