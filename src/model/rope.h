#ifndef LS_MODEL_ROPE_H
#define LS_MODEL_ROPE_H

#include "load/source.h"

/* Sets *step to the angle by which a RoPE pair turns for each position, in units of 2^-64 turn. `divisor` is the
 * pair's own, if the file has them, or 1. Returns false if that angle is not between none and a whole turn. */
bool ls_rope_step(const ls_config *config, size_t pair, double divisor, uint64_t *step);

#endif
