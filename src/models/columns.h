/* How large each column of a matrix is, and the factors that balance those of a 16-bit one (docs/numerics.md).
 *
 * A span on the grid has one step, so its error grows with the length of the weights times that of the input. Where
 * huge inputs meet tiny weights, or the reverse, that is far more than the result. Moving a factor from an input to its
 * column leaves their product, and shortens both. */
#ifndef LS_MODELS_COLUMNS_H
#define LS_MODELS_COLUMNS_H

#include "quant/pack.h"

/* Each column's size over the median's. Refuses damaged weights. The result does not depend on the threads.
 * It is taken from a sample of the rows; but if `thorough`, and some are far out, from all. */
ls_status ls_column_sizes(float *sizes, const ls_packing *packing, bool thorough, ls_pool *pool, ls_error *err);

/* Turns those sizes into what each column is multiplied by, and its input divided by. `gamma` is that of the norm that
 * makes the input, and `channels` are the sizes expected of that norm's own input. Either may be NULL. */
void ls_column_factors(float *sizes, const float *gamma, const float *channels, size_t count);

/* The most that any of these is from 1, as a ratio either way. */
float ls_widest_ratio(const float *values, size_t count);

#endif
