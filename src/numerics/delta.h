/* The scalar maths of the gated delta net (docs/numerics.md), for C, CUDA and GLSL. */
#ifndef LS_NUMERICS_DELTA_H
#define LS_NUMERICS_DELTA_H

#include "numerics/rows.h"

#ifndef LS_GLSL
enum {
    LS_TAPS = 4,             /* of the convolution */
    LS_MAX_DELTA_SIZE = 128, /* of a head, which is a whole number of rounds */
    LS_DELTA_CHAINS = 8,     /* of a sum over a head. They take runs in turn */
    LS_DELTA_RUN = 4,
    LS_DELTA_ROUND = LS_DELTA_CHAINS * LS_DELTA_RUN
};

/* Value head j goes with key head j % key_heads. */
typedef struct {
    uint32_t key_heads, value_heads, size;
} ls_delta_heads;

LS_INLINE size_t ls_delta_channels(ls_delta_heads h) { return (size_t)(2 * h.key_heads + h.value_heads) * h.size; }

/* A layer's state is the convolution's last inputs, the oldest first, and then a square matrix for each value head, in
 * the back end's own order. */
LS_INLINE size_t ls_delta_history_floats(ls_delta_heads h) { return (LS_TAPS - 1) * ls_delta_channels(h); }
LS_INLINE size_t ls_delta_state_floats(ls_delta_heads h) {
    return ls_delta_history_floats(h) + (size_t)h.value_heads * h.size * h.size;
}

/* The oldest input comes first. */
LS_INLINE float ls_convolved(const float inputs[LS_TAPS], const float taps[LS_TAPS]) {
    float sum = inputs[0] * taps[0];
    for (size_t t = 1; t < LS_TAPS; t++) sum = fmaf(inputs[t], taps[t], sum);
    return ls_activated(LS_SILU, sum);
}
#endif

/* What a head of keys is multiplied by, with a scale of 1, or one of queries. */
LS_INLINE float ls_l2_scale(float sum_of_squares, float scale) {
    return ls_fmul(ls_rstd(sum_of_squares, 1e-6F), scale);
}

/* What a token keeps of a head's state: exp(rate * softplus(step + bias)), for a rate that is negative. */
LS_INLINE float ls_delta_decay(float step, float bias, float rate) {
    const float x = ls_fadd(step, bias);
    const float softplus = ls_fadd(LS_SELECT(x < 0, 0.0F, x), ls_log(ls_fadd(1.0F, ls_exp_minus_abs(x))));
    return ls_exp_minus_abs(ls_fmul(rate, softplus));
}

/* What a token adds to a column of the state, for each unit of its key. `recalled` is the old state's dot with that. */
LS_INLINE float ls_delta_update(float value, float recalled, float decay, float strength) {
    return ls_fmul(fmaf(ls_fneg(decay), recalled, value), strength);
}

#endif
