/* The scalar maths of sampling (docs/numerics.md), shared by C and CUDA. Probabilities are integers, so their sums
 * have no order. */
#ifndef LS_NUMERICS_SAMPLING_H
#define LS_NUMERICS_SAMPLING_H

#include "numerics/maths.h"

#define LS_WEIGHT_ONE 0x1p30F /* the weight of the most likely token */

/* One token to sample. */
typedef struct {
    uint64_t random;
    uint64_t top_p;  /* in units of 2^-64; 0: off */
    uint32_t output; /* which row of logits */
    uint32_t top_k;  /* 0: off */
    uint32_t least_weight;
    float temperature;
} ls_sample_args;

LS_INLINE bool ls_sample_has_cuts(const ls_sample_args *sample) {
    return sample->temperature > 0 && (sample->top_k || sample->top_p);
}

/* Orders tokens: a larger key is a larger logit or, on a tie, a lower id. The zeros tie, and NaN counts as -inf. */
LS_INLINE uint64_t ls_token_key(float logit, uint32_t id) {
    const uint32_t bits = ls_bits(logit > -INFINITY ? logit + 0.0F : -INFINITY);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000U) << 32 | ~id;
}

LS_INLINE uint32_t ls_key_token(uint64_t key) { return ~(uint32_t)key; }

LS_INLINE float ls_key_logit(uint64_t key) {
    const uint32_t bits = (uint32_t)(key >> 32);
    return ls_from_bits(bits >> 31 ? bits & 0x7FFFFFFFU : ~bits);
}

/* The token with the largest key, if there is one to sample. */
LS_INLINE int32_t ls_best_token(uint64_t key) {
    return ls_magnitude(ls_key_logit(key)) < LS_INFINITY_BITS ? (int32_t)ls_key_token(key) : LS_NO_TOKEN;
}

/* A token's probability over that of the most likely one, for a temperature above 0. */
LS_INLINE float ls_token_probability(float logit, float top, float temperature) {
    return ls_exp_or_zero((logit - top) / temperature);
}

LS_INLINE uint32_t ls_probability_weight(float probabilities) {
    return (uint32_t)(int32_t)(probabilities * LS_WEIGHT_ONE);
}

LS_INLINE uint64_t ls_sample_random(uint64_t seed, uint32_t choice, uint32_t position) {
    return ls_random(ls_random(seed, choice), position);
}

/* floor(total * fraction / 2^64) */
LS_INLINE uint64_t ls_fraction_of(uint64_t total, uint64_t fraction) {
    return (uint64_t)(__extension__(unsigned __int128) total * fraction >> 64);
}

/* Checks the caller's settings, which may be NULL, and gives them in full. */
ls_status ls_sampling_read(ls_sampling *out, const ls_sampling *given, ls_error *err);

/* The integers that a back end samples the token at `position` with. */
ls_sample_args ls_sampling_args(const ls_sampling *checked, uint32_t position);

#endif
