/* exp and log in f64 from the exact operations alone, so that tables built on any host have the same bits.
 * Both are good to a few units in the last place, for arguments and results that are normal numbers. */
#ifndef LS_NUMERICS_MATHS64_H
#define LS_NUMERICS_MATHS64_H

#include <stddef.h>

double ls_exp64(double x);
double ls_log64(double x);

#define LS_LARGEST_ROPE_BASE 1e30

/* The turns that a RoPE pair makes for each position, given the logarithm of a base from 1 to the largest. */
double ls_rope_turns(double log_base, size_t pair, size_t head_size);

#endif
