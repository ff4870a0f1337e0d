#include "models/rope.h"

#include "numerics/maths64.h"

static double unscaled_turns(const ls_rope_config *rope, size_t pair, size_t head_size) {
    return ls_rope_turns(ls_log64((float)rope->base), pair, head_size);
}

static double turns_in_context(const ls_rope_config *rope, size_t pair, size_t head_size) {
    return rope->original_context * unscaled_turns(rope, pair, head_size);
}

/* transformers keeps YaRN's bounds between pair 0 and one at the head's size less 1, and may widen them to pairs. */
static void fit_yarn_bounds(const ls_rope_config *rope, size_t head_size, double *low, double *high) {
    size_t first = 0, last = head_size - 1;
    while (rope->truncated && first < last && turns_in_context(rope, first + 1, head_size) >= *high) first++;
    while (rope->truncated && last > first && turns_in_context(rope, last - 1, head_size) <= *low) last--;
    const double fastest = turns_in_context(rope, first, head_size), slowest = turns_in_context(rope, last, head_size);
    *low = rope->truncated ? slowest : fmax(*low, slowest);
    *high = rope->truncated ? fastest : fmin(*high, fastest);
}

/* From 0 for a pair that is scaled in full, to 1 for one that is left alone. */
static double blend(const ls_rope_config *rope, size_t pair, size_t head_size) {
    const double in_context = turns_in_context(rope, pair, head_size);
    double low = rope->low_factor, high = rope->high_factor;
    if (rope->yarn) fit_yarn_bounds(rope, head_size, &low, &high);
    if (in_context >= high) return 1;
    if (in_context <= low) return 0;
    return rope->yarn ? ls_log64(in_context / low) / ls_log64(high / low) : (in_context - low) / (high - low);
}

float ls_rope_divisor(const ls_rope_config *rope, size_t pair, size_t head_size) {
    const float never = 1e30F; /* which leaves no step, and is what GGUF files have */
    if (rope->turning_share != 0) return pair < (size_t)(rope->turning_share * (double)head_size) / 2 ? 1 : never;
    if (rope->longrope) return (rope->extended ? rope->long_factors : rope->short_factors)[pair];
    const double t = rope->original_context == 0 ? 0 : blend(rope, pair, head_size);
    return (float)(t == 0 ? rope->factor : 1 / ((1 - t) / rope->factor + t));
}

size_t ls_rope_channel(const void *config, size_t index) {
    const size_t half = ((const ls_config *)config)->head_size / 2, pairs = ls_config_rotated(config) / 2;
    const size_t i = index % (2 * half);
    if (i < pairs || i >= half + pairs) return index;
    return i < half ? index + pairs : index - half + pairs;
}

double ls_rope_attention_factor(const ls_rope_config *rope) {
    if (rope->attention_factor != 0) return rope->attention_factor;
    return rope->yarn ? 1 + LS_YARN_GROWTH * ls_log64(rope->factor) : 1;
}

float ls_rope_score_factor(const ls_rope_config *rope) {
    return (float)(ls_rope_attention_factor(rope) * ls_rope_attention_factor(rope));
}

bool ls_rope_step(const ls_rope_config *rope, size_t pair, size_t head_size, float divisor, uint64_t *step) {
    if (!(rope->base >= 1 && rope->base <= LS_LARGEST_ROPE_BASE)) return false;
    const double turns = unscaled_turns(rope, pair, head_size) / ls_rope_divisor(rope, pair, head_size) / divisor;
    if (!(turns >= 0 && turns < 1)) return false;
    *step = (uint64_t)(turns * 0x1p64);
    return true;
}
