/* The sampler's passes over a block of logits, 16 at a time. Most logits matter to none but the first, so the others
 * compare a vector and move on. */
#include "backend/cpu/simd/simd.h"

/* NaN, and the lanes past the end, count as -infinity. */
LS_INLINE ls_vf load_logits(const float *logits, size_t left) {
    const ls_vf lowest = ls_vf_splat(-INFINITY), x = ls_vf_max(ls_vf_load(logits, left), lowest);
    return left < LS_LANES ? ls_vf_select(ls_mask_first(left), x, lowest) : x;
}

size_t LS_ISA(ls_argmax)(const float *logits, size_t n) {
    const ls_vf top = ls_vf_splat(ls_largest(logits, n));
    for (size_t i = 0;; i += LS_LANES) {
        const unsigned others = ls_mask_bits(ls_vf_less(load_logits(logits + i, n - i), top));
        if (others != (1U << LS_LANES) - 1) return i + (size_t)__builtin_ctz(~others);
    }
}

/* ls_token_probability */
LS_INLINE ls_vf probability(ls_vf logits, float top, float temperature) {
    const ls_vf x = ls_vf_div(ls_vf_sub(logits, ls_vf_splat(top)), ls_vf_splat(temperature));
    return ls_vf_max(ls_vf_exp(x), ls_vf_splat(0));
}

void LS_ISA(ls_probabilities)(float *y, const float *logits, size_t n, float top, float temperature) {
    LS_EACH_VECTOR(n, ls_vf_store(y + i, left, probability(ls_vf_load(logits + i, left), top, temperature)));
}

size_t LS_ISA(ls_list_above)(uint32_t *places, const float *logits, size_t n, float limit) {
    enum { RUN = 64 }; /* logits to a word of flags, so that there are few branches to mispredict */
    size_t count = 0;
    for (size_t first = 0; first < n; first += RUN) {
        uint64_t above = 0;
        LS_EACH_VECTOR(LS_MIN(RUN, n - first), {
            const ls_vf x = load_logits(logits + first + i, left);
            above |= (uint64_t)ls_mask_bits(ls_vf_less(ls_vf_splat(limit), x)) << i;
        });
        for (; above; above &= above - 1) places[count++] = (uint32_t)first + (uint32_t)__builtin_ctzll(above);
    }
    return count;
}

/* The vectors that have any such logit are gathered first, with no branch. */
uint64_t LS_ISA(ls_weight_above)(const float *logits, size_t n, float limit, float top, float temperature) {
    assert(n <= LS_SAMPLING_BLOCK);
    alignas(LS_VECTOR_BYTES) float kept[LS_SAMPLING_BLOCK];
    size_t count = 0;
    LS_EACH_VECTOR(n, {
        const ls_vf x = load_logits(logits + i, left);
        const ls_mask above = ls_vf_less(ls_vf_splat(limit), x);
        ls_vf_store(kept + count, LS_LANES, ls_vf_select(above, x, ls_vf_splat(-INFINITY)));
        count += ls_mask_bits(above) ? LS_LANES : 0;
    });
    LS_ISA(ls_probabilities)(kept, kept, count, top, temperature);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) total += ls_probability_weight(kept[i]);
    return total;
}
