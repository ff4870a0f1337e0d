/* The scalar maths of sampling (docs/numerics.md), shared by C and CUDA. Probabilities are integers, so their sums
 * have no order. */
#ifndef LS_BASE_SAMPLING_H
#define LS_BASE_SAMPLING_H

#include "base/maths.h"

#define LS_WEIGHT_ONE 0x1p30F /* the weight of the most likely token */
enum { LS_NO_TOKEN = -1 };    /* drawn when the largest logit is not finite */

/* One token to draw. */
typedef struct {
    uint64_t random;
    uint64_t top_p;  /* in units of 2^-64; 0: off */
    uint32_t output; /* which row of logits */
    uint32_t top_k;  /* 0: off */
    uint32_t least_weight;
    float temperature;
} ls_draw;

/* Orders tokens: a larger key is a larger logit or, on a tie, a lower id. The zeros tie, and NaN counts as -inf. */
LS_INLINE uint64_t ls_token_key(float logit, uint32_t id) {
    const uint32_t bits = ls_bits(logit > -INFINITY ? logit + 0.0F : -INFINITY);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000U) << 32 | ~id;
}

LS_INLINE uint32_t ls_key_token(uint64_t key) { return ~(uint32_t)key; }

LS_INLINE uint32_t ls_token_weight(float logit, float top, float temperature) {
    const float x = (logit - top) / temperature;
    return x > LS_EXP_FLOOR ? (uint32_t)(ls_exp(x) * LS_WEIGHT_ONE) : 0;
}

/* floor(total * fraction / 2^64) */
LS_INLINE uint64_t ls_fraction_of(uint64_t total, uint64_t fraction) {
    return (uint64_t)(__extension__(unsigned __int128) total * fraction >> 64);
}

#endif
