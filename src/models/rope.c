#include "models/rope.h"

#include "numerics/maths64.h"

static double unscaled_turns(const ls_rope_config *rope, size_t pair, size_t head_size) {
    return ls_rope_turns(ls_log64((float)rope->base), pair, head_size);
}

/* From 0 for a pair that is scaled in full, to 1 for one that is left alone. */
static double blend(const ls_rope_config *rope, size_t pair, size_t head_size) {
    const double in_context = rope->original_context * unscaled_turns(rope, pair, head_size);
    double low = rope->low_factor, high = rope->high_factor;
    if (rope->yarn) { /* transformers keeps the bounds between pair 0 and one at the head's size less 1 */
        low = fmax(low, rope->original_context * unscaled_turns(rope, head_size - 1, head_size));
        high = fmin(high, rope->original_context * unscaled_turns(rope, 0, head_size));
    }
    if (in_context <= low) return 0;
    if (in_context >= high) return 1;
    return rope->yarn ? ls_log64(in_context / low) / ls_log64(high / low) : (in_context - low) / (high - low);
}

float ls_rope_divisor(const ls_rope_config *rope, size_t pair, size_t head_size) {
    const double t = rope->original_context == 0 ? 0 : blend(rope, pair, head_size);
    return (float)(t == 0 ? rope->factor : 1 / ((1 - t) / rope->factor + t));
}

size_t ls_rope_channel(const void *config, size_t index) {
    const size_t half = ((const ls_config *)config)->head_size / 2, pairs = ls_config_rotated(config) / 2;
    const size_t i = index % (2 * half);
    if (i < pairs || i >= half + pairs) return index;
    return i < half ? index + pairs : index - half + pairs;
}

float ls_rope_score_factor(const ls_rope_config *rope) {
    const double growth = 0.1; /* of a query and of a key, as YaRN's paper fits it */
    const double length = rope->yarn ? 1 + growth * ls_log64(rope->factor) : 1;
    return (float)(length * length);
}

bool ls_rope_step(const ls_rope_config *rope, size_t pair, size_t head_size, float divisor, uint64_t *step) {
    if (!(rope->base >= 1 && rope->base <= LS_LARGEST_ROPE_BASE)) return false;
    const double turns = unscaled_turns(rope, pair, head_size) / ls_rope_divisor(rope, pair, head_size) / divisor;
    if (!(turns >= 0 && turns < 1)) return false;
    *step = (uint64_t)(turns * 0x1p64);
    return true;
}
