/* The scalar maths of sampling (docs/numerics.md), for C, CUDA and GLSL. The filters sum integer weights and the draw
 * is a maximum, so neither has an order. */
#ifndef LS_NUMERICS_SAMPLING_H
#define LS_NUMERICS_SAMPLING_H

#include "numerics/maths.h"

#ifndef LS_GLSL
#include <assert.h>
#endif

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

/* ---- The draw is an exponential race (Gumbel-max): the largest probability / noise wins ----
 *
 * Tokens' noises are independent exponentials, made a block at a time. The least of a block's n is an exponential over
 * n, it falls to a random token, the leader, and each other token has an exponential more. So one random number bounds
 * the noise of a whole block, and few blocks need a closer look. */

#define LS_NOISE_BLOCK 1024U

/* Strictly between 0 and 1. A rare token wins only with a tiny noise, so this has 48 bits near 0. */
LS_INLINE float ls_uniform(uint64_t bits) {
    const float high = LS_CAST(float, LS_CAST(int32_t, bits >> 40));
    const float low = LS_CAST(float, LS_CAST(int32_t, (bits >> 16 & 0xFFFFFF) | 1));
    const float u = ls_fadd(ls_fmul(high, LS_POW2(-24)), ls_fmul(low, LS_POW2(-48)));
    return LS_SELECT(u < 1, u, 0.99999994F);
}

/* -log(1 - u), which is at least u. The first term is what rounding took from 1 - u. */
LS_INLINE float ls_exponential(float u) {
    const float rest = ls_fsub(1.0F, u);
    return ls_fsub(ls_fsub(u, ls_fsub(1.0F, rest)), ls_log(rest));
}

LS_STRUCT(ls_block_draw) {
    uint32_t leader; /* an id, which may lie past the vocabulary's end */
    float u;
};

/* Ids are under 2^31, so the blocks' random numbers follow the tokens'. */
LS_INLINE ls_block_draw ls_draw_block(uint64_t random, uint32_t block) {
    const uint64_t bits = ls_random(random, 0x80000000U + block);
    const ls_block_draw draw = {block * LS_NOISE_BLOCK + LS_CAST(uint32_t, bits) % LS_NOISE_BLOCK, ls_uniform(bits)};
    return draw;
}

LS_INLINE float ls_token_noise(uint64_t random, uint32_t id) {
    const ls_block_draw block = ls_draw_block(random, id / LS_NOISE_BLOCK);
    const float least = ls_fmul(ls_exponential(block.u), 1.0F / LS_NOISE_BLOCK);
    const float more = ls_exponential(ls_uniform(ls_random(random, id)));
    return ls_fadd(least, LS_SELECT(id == block.leader, 0.0F, more));
}

/* For a finite max_logit and a temperature above 0. */
LS_STRUCT(ls_race) {
    uint64_t random;
    float max_logit, temperature, least_probability;
};

LS_INLINE ls_race ls_race_of(uint64_t random, uint64_t best_key, float temperature, uint32_t least_weight) {
    const ls_race race = {random, ls_key_logit(best_key), temperature,
                          ls_fmul(LS_CAST(float, LS_CAST(int32_t, least_weight)), LS_POW2(-30))};
    return race;
}

/* 0 for a token that min-p drops. The winner is the token with the largest ls_token_key(score, id). */
LS_INLINE float ls_race_score(ls_race race, float logit, uint32_t id) {
    const float p = ls_token_probability(logit, race.max_logit, race.temperature);
    return LS_SELECT(p >= race.least_probability, ls_fdiv_in_range(p, ls_token_noise(race.random, id)), 0.0F);
}

/* ---- Screening. These bounds only spare work, and are no part of the contract ---- */

/* No token under this logit reaches `score` with that noise or more. A float's bits, as a fixed-point number, are up to
 * 0.09 under its base-2 logarithm. The two margins are for rounding, and for a difference of logits that is flushed. */
LS_INLINE float ls_least_logit(ls_race race, float score, float noise) {
    const float needed = ls_fmul(score, noise);
    const uint32_t p = ls_bits(LS_SELECT(needed > race.least_probability, needed, race.least_probability));
    const float log_p = ls_fmul(LS_CAST(float, LS_CAST(int32_t, p - ls_bits(1.0F))), LS_LN2_HIGH / 8388608.0F);
    const float distance = ls_fmul(ls_fsub(log_p, LS_POW2(-10)), race.temperature);
    return ls_fsub(ls_fadd(race.max_logit, distance), LS_POW2(-125));
}

LS_INLINE float ls_least_noise(ls_block_draw block) { return ls_fmul(block.u, 1.0F / LS_NOISE_BLOCK); }

/* Whether a token of that block may reach `score`. This takes no exp, log or division. */
LS_INLINE bool ls_may_reach(ls_race race, float score, ls_block_draw block, float logit, uint32_t id) {
    const float more = LS_SELECT(id == block.leader, 0.0F, ls_uniform(ls_random(race.random, id)));
    return logit >= ls_least_logit(race, score, ls_fadd(ls_least_noise(block), more));
}

#ifndef LS_GLSL
static_assert(LS_NOISE_BLOCK == LS_SAMPLING_BLOCK, "the back ends screen a block of noise by its largest logit");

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
