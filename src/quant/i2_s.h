/* Telling how an I2_S file is packed. Builds of bitnet.cpp pack in three ways, and nothing in a file says which.
 *
 * Training aligns the weights into a feed-forward neuron with the weights out of it: the square of their dot product is
 * many times what chance gives. A wrong packing scrambles the columns of both matrices, and leaves only chance. */
#ifndef LS_QUANT_I2_S_H
#define LS_QUANT_I2_S_H

#include "quant/format.h"

enum { LS_I2_S_PACKINGS = 3, LS_I2_S_SAMPLED_LAYERS = 4 /* are enough */ };

/* Starts zeroed. */
typedef struct {
    double alignment[LS_I2_S_PACKINGS]; /* summed over neurons, to each of which chance gives 1 */
    size_t neurons;
} ls_i2_s_evidence;

/* Adds a sample of one layer's neurons. Does nothing unless both matrices are I2_S and fit together. */
ls_status ls_i2_s_sample(ls_i2_s_evidence *evidence, const ls_tensor *up, const ls_tensor *down, ls_error *err);

/* Gives an I2_S tensor the packing that the evidence proves. Without proof it keeps that of published files. */
void ls_i2_s_settle(const ls_i2_s_evidence *evidence, ls_tensor *tensor);

#endif
