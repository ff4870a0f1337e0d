/* The weight formats as their specifications give them, one weight at a time, sharing no code with the library. */
#ifndef LS_TESTS_SPECIFIED_H
#define LS_TESTS_SPECIFIED_H

#include "quant/format.h"

/* Weight i of the flattened tensor. */
float specified_weight(const ls_tensor *tensor, size_t i);

/* Replaces a row by what it stands for on the grid, as docs/numerics.md has that. Its values must be of ordinary size.
 */
void specified_grid(float *row, size_t columns);

/* The same for the input of Q4_0 and MXFP4. */
void specified_subscaled_input(float *row, size_t columns);

#endif
