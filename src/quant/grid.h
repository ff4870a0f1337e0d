/* Putting weights on the grid of docs/numerics.md: in each span they become integers that f16 holds, times one scale,
 * and so short that their dot with any input is exact in f32. quant/layout.h has where they lie. */
#ifndef LS_QUANT_GRID_H
#define LS_QUANT_GRID_H

#include "quant/format.h"

/* Both take a panel's LS_PANEL rows in the layout `stored`, and their `columns` with the padding. */

/* Writes the whole panel, for F16 or BF16. `factors` are those of ls_packing. */
void ls_grid_floats(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns, const float *factors);

/* Writes the scales and sub-scales of each span, for a block format. Its codes do not change. The panel starts zeroed.
 */
void ls_grid_scales(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns);

#endif
