/* The scalar maths of sampling (docs/numerics.md), for C, CUDA and GLSL. Probabilities are integers, so their sums
 * have no order. */
#ifndef LS_NUMERICS_SAMPLING_H
#define LS_NUMERICS_SAMPLING_H

#include "numerics/maths.h"

/* A larger key is a larger logit. The zeros tie, and NaN counts as -infinity. */
LS_INLINE uint32_t ls_logit_key(float logit) {
    const uint32_t word = ls_bits(LS_SELECT(logit > -INFINITY, ls_fadd(logit, 0.0F), -INFINITY));
    return LS_SELECT(word >> 31 != 0, ~word, word | 0x80000000U);
}

/* Orders tokens by that and, on a tie, puts the lower id first. */
LS_INLINE uint64_t ls_token_key(float logit, uint32_t id) { return LS_CAST(uint64_t, ls_logit_key(logit)) << 32 | ~id; }

LS_INLINE uint32_t ls_key_token(uint64_t key) { return ~LS_CAST(uint32_t, key); }

LS_INLINE float ls_key_logit(uint64_t key) {
    const uint32_t word = LS_CAST(uint32_t, key >> 32);
    return ls_from_bits(LS_SELECT(word >> 31 != 0, word & 0x7FFFFFFFU, ~word));
}

/* The token with the largest key, if there is one to sample. */
LS_INLINE int32_t ls_best_token(uint64_t key) {
    return ls_magnitude(ls_key_logit(key)) < LS_INFINITY_BITS ? LS_CAST(int32_t, ls_key_token(key)) : LS_NO_TOKEN;
}

/* A token's probability over that of the most likely one, for a temperature above 0. */
LS_INLINE float ls_token_probability(float logit, float max_logit, float temperature) {
    return ls_exp_or_zero(ls_fdiv(ls_fsub(logit, max_logit), temperature));
}

/* That as an integer: the most likely token's weight is 2^30. */
LS_INLINE uint32_t ls_probability_weight(float p) {
    return LS_CAST(uint32_t, LS_CAST(int32_t, ls_fmul(p, LS_POW2(30))));
}

LS_INLINE uint64_t ls_sample_random(uint64_t seed, uint32_t choice, uint32_t position) {
    return ls_random(ls_random(seed, choice), position);
}

#ifndef LS_GLSL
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

/* Checks the caller's settings, which may be NULL, and gives them in full. */
ls_status ls_sampling_read(ls_sampling *out, const ls_sampling *given, ls_error *err);

/* The integers that a back end samples the token at `position` with. */
ls_sample_args ls_sampling_args(const ls_sampling *checked, uint32_t position);
#endif

#endif
