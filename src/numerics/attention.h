/* Attention's scalar maths (docs/numerics.md): FlashAttention's online softmax, arranged so that both of its products
 * are sums of integers that stay under 2^24, which a float tensor core computes exactly.
 *
 * Queries and keys are on the grid of maths.h. Scores are in octaves, so a softmax takes powers of two. A chunk of keys
 * measures them from its own `level`, an integer, which makes it independent of the others and every rescaling exact.
 */
#ifndef LS_NUMERICS_ATTENTION_H
#define LS_NUMERICS_ATTENTION_H

#include "numerics/maths.h"

/* The first position that a query sees. */
LS_INLINE uint32_t ls_oldest_key(uint32_t position, uint32_t window) {
    return window != 0 && position >= window ? position + 1 - window : 0;
}

/* The scores' `scale` goes into a query's own, but its sign into the codes: the largest dot has the largest score. */
LS_INLINE ls_quantizer ls_with_score_scale(ls_quantizer q, float scale) {
    q.multiplier = LS_SELECT(scale < 0, ls_fneg(q.multiplier), q.multiplier);
    q.scale = ls_fmul(q.scale, ls_fmul(fabsf(scale), LS_LOG2_E));
    return q;
}

LS_INLINE ls_quantizer ls_query_quantizer(float sum_of_squares, float scale) {
    return ls_with_score_scale(ls_grid_quantizer(sum_of_squares), scale);
}

/* A chunk's weights add up to under 2^14, and a value's codes reach 2^10. */
#define LS_VALUE_LIMIT 1024.0F

/* A cache that holds this for a value's scale spares its kernels from looking for NaN scores: the unit is NaN anyway.
 */
LS_INLINE float ls_cached_value_scale(float key_scale, float value_scale) {
    return LS_SELECT(ls_magnitude(key_scale) > LS_INFINITY_BITS, key_scale, value_scale);
}

/* ---- One chunk. `x` is a dot times its key's scale, and `x * query_scale` the score ---- */

/* The score of the largest x, rounded up to an integer; not finite if any x is NaN, so `largest` must be NaN then. It
 * is first lowered by its last bit, so that a score too large to have a fraction still reaches its level. */
LS_INLINE float ls_chunk_level(float largest, float query_scale) {
    const float score = ls_fmul(largest, query_scale);
    return ceilf(fmaf(fabsf(score), ls_fneg(LS_POW2(-23)), score));
}

#define LS_OCTAVES 64.0F /* below its chunk's level, a score counts as this far below */
#define LS_EXP2_C0 0.999928057F
#define LS_EXP2_C1 0.693261027F
#define LS_EXP2_C2 0.242611364F
#define LS_EXP2_C3 0.055171553F

/* 2^(score - level) within 7.5e-5, which is finer than the weights. One fma both scales and clamps. */
LS_INLINE float ls_key_probability(float x, float query_scale, float level) {
    const float depth = ls_saturated_fma(x, ls_fmul(query_scale, -1 / LS_OCTAVES), ls_fmul(level, 1 / LS_OCTAVES));
    const float shifted = fmaf(depth, -LS_OCTAVES, LS_MAGIC), f = fmaf(depth, -LS_OCTAVES, ls_fsub(LS_MAGIC, shifted));
    const float fraction = fmaf(fmaf(fmaf(LS_EXP2_C3, f, LS_EXP2_C2), f, LS_EXP2_C1), f, LS_EXP2_C0);
    return ls_from_bits(ls_bits(fraction) + (ls_bits(shifted) << 23));
}

/* A weight is a probability times its value's scale, and `total` is the chunk's sum of them. The unit is the power of
 * two that brings the total under 2^14, with 1 part in 128 to spare for rounding. */
LS_INLINE float ls_weight_unit(float total) {
    const float padded = fmaf(total, 1.0078125F, LS_POW2(-100));
    return ls_from_bits((ls_bits(padded) & LS_INFINITY_BITS) - (13U << 23));
}

LS_INLINE float ls_power_inverse(float power) { return ls_from_bits((254U << 23) - ls_bits(power)); }

/* The nearest integer that f16 holds, ties to even: of 11 significant bits. */
LS_INLINE float ls_weight_code(float weight, float unit) {
    const float y = ls_fmul(weight, ls_power_inverse(unit));
    const float magic =
        LS_SELECT(y < LS_GRID_EVENS, LS_POW2(23), ls_from_bits((ls_bits(y) & LS_INFINITY_BITS) + (13U << 23)));
    return ls_fsub(ls_fadd(y, magic), magic);
}

/* What goes with a chunk's integer sums of weighted values. If the unit is NaN, they and the row sum mean nothing. */
LS_STRUCT(ls_chunk_summary) { float level, row_sum, unit; };

/* The sums of the probabilities and of the weights are each a tree over the chunk's 64 keys, with +0 for a masked one:
 * the upper half is added to the lower until eight terms remain, and those are added by adjacent pairs. */
LS_INLINE ls_chunk_summary ls_summarize_chunk(float level, float row_sum, float total) {
    const bool finite = ls_magnitude(level) < LS_INFINITY_BITS && ls_magnitude(total) < LS_INFINITY_BITS;
    const ls_chunk_summary summary = {level, row_sum,
                                      LS_SELECT(finite, ls_weight_unit(total), ls_from_bits(LS_NAN_BITS))};
    return summary;
}

/* ---- Merging chunks, in rising order ---- */

/* A query's softmax over the chunks so far: their highest level, and the sum of 2^(score - that). */
LS_STRUCT(ls_softmax_state) { float level, row_sum; };

/* What the running sums, the chunk's row sum and the chunk's integers are each multiplied by. */
LS_STRUCT(ls_rescale) { float running, row_sum, values; };

/* 2^(level - highest), or 0 if that is under 2^-64 or NaN. */
LS_INLINE float ls_level_factor(float level, float highest) {
    const float n = ls_fsub(level, highest);
    return LS_SELECT(n >= -LS_OCTAVES, ls_from_bits(ls_bits(ls_fadd(n, LS_MAGIC + 127)) << 23), 0.0F);
}

LS_INLINE float ls_higher_level(float before, float level) { return LS_SELECT(level > before, level, before); }

/* Depends only on the level before the chunk, so many chunks' can be worked out side by side. */
LS_INLINE ls_rescale ls_rescale_for(float before, ls_chunk_summary chunk) {
    const float level = ls_higher_level(before, chunk.level), fresh = ls_level_factor(chunk.level, level);
    const ls_rescale rescale = {ls_level_factor(before, level), fresh, ls_fmul(chunk.unit, fresh)};
    return rescale;
}

LS_INLINE float ls_merge_sum(float sum, float running, float term, float scale) {
    return fmaf(term, scale, ls_fmul(sum, running));
}

LS_INLINE ls_rescale ls_softmax_merge(LS_INOUT(ls_softmax_state) state, ls_chunk_summary chunk) {
    const ls_rescale rescale = ls_rescale_for(LS_DEREF(state).level, chunk);
    LS_DEREF(state).level = ls_higher_level(LS_DEREF(state).level, chunk.level);
    LS_DEREF(state).row_sum = ls_merge_sum(LS_DEREF(state).row_sum, rescale.running, chunk.row_sum, rescale.row_sum);
    return rescale;
}

/* A head's sink is a score, in the caller's units, that has no value. One that is not finite gives NaN. */
LS_INLINE ls_softmax_state ls_sink_state(float sink) {
    const float level = ls_chunk_level(sink, LS_LOG2_E);
    const float probability = ls_key_probability(sink, LS_LOG2_E, level);
    const ls_softmax_state state = {
        level, LS_SELECT(ls_magnitude(level) < LS_INFINITY_BITS, probability, ls_from_bits(LS_NAN_BITS))};
    return state;
}

#ifndef LS_GLSL
/* `sinks` may be NULL. */
LS_INLINE ls_softmax_state ls_softmax_start(const float *sinks, size_t head) {
    const ls_softmax_state empty = {-INFINITY, 0};
    return sinks ? ls_sink_state(sinks[head]) : empty;
}
#endif

/* A channel's result, given 1 / the row sum. Adding +0 hides the sign of a zero sum, on which tensor cores differ. */
LS_INLINE float ls_attended(float sum, float inverse) { return fmaf(sum, inverse, 0.0F); }

#endif
