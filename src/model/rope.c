#include "model/rope.h"

#include "base/maths64.h"

static double unscaled_turns(const ls_rope_config *rope, size_t pair, size_t head_size) {
    return ls_rope_turns(ls_log64((float)rope->base), pair, head_size);
}

float ls_rope_divisor(const ls_rope_config *rope, size_t pair, size_t head_size) {
    const double in_context = rope->original_context * unscaled_turns(rope, pair, head_size);
    if (rope->original_context == 0 || in_context <= rope->low_factor) return (float)rope->factor;
    if (in_context > rope->high_factor) return 1;
    const double t = (in_context - rope->low_factor) / (rope->high_factor - rope->low_factor);
    return (float)(1 / ((1 - t) / rope->factor + t));
}

bool ls_rope_step(const ls_rope_config *rope, size_t pair, size_t head_size, float divisor, uint64_t *step) {
    if (!(rope->base >= 1 && rope->base <= LS_LARGEST_ROPE_BASE)) return false;
    const double turns = unscaled_turns(rope, pair, head_size) / ls_rope_divisor(rope, pair, head_size) / divisor;
    if (!(turns >= 0 && turns < 1)) return false;
    *step = (uint64_t)(turns * 0x1p64);
    return true;
}
