/* The scalar maths of the numerics contract (docs/numerics.md), shared by C and CUDA. exp is in lockstep/scalar.h.
 *
 * Every bracket here is part of the contract. Callers run with round-to-nearest and subnormals flushed. */
#ifndef LS_NUMERICS_MATHS_H
#define LS_NUMERICS_MATHS_H

#include <lockstep/kernels.h>
#include <lockstep/scalar.h>

#ifdef __CUDACC__
#define LS_CONSTANT static __host__ __device__ constexpr
#else
#define LS_CONSTANT LS_INLINE
#endif

enum {
    LS_BLOCK = 32, /* columns that share a scale */
    LS_SPAN = 256, /* columns that a matmul sums before it adds them to the total */
    LS_CHAINS = 4, /* interleaved sums in a span of a float matmul */
    LS_CHUNK = 64, /* keys that attention takes at a time */
    LS_MAX_HEAD = 256
};

/* The largest codes. 32000^2, and 64 * 4095 * 8191, are below 2^31: attention's integer dots cannot overflow. */
#define LS_INT8_LIMIT 127.0F
#define LS_KEY_RADIUS 32000.0F
#define LS_VALUE_LIMIT 4095.0F
#define LS_WEIGHT_LIMIT 8191.0F
#define LS_PROBABILITY_ONE 0x1p22F /* attention sums its probabilities as integers of this unit */

#define LS_NAN_BITS 0x7FC00000U
#define LS_INFINITY_BITS 0x7F800000U

/* ---- Bits and storage types ---- */

/* |x| as an integer. Its order is that of the magnitudes, with NaN on top, so a maximum of these has one answer. */
LS_INLINE uint32_t ls_magnitude(float x) { return ls_bits(x) & 0x7FFFFFFFU; }

LS_INLINE float ls_flush(float x) { return ls_bits(x) & LS_INFINITY_BITS ? x : ls_from_bits(ls_bits(x) & 0x80000000U); }

LS_INLINE float ls_bf16_to_f32(uint16_t h) { return ls_from_bits((uint32_t)h << 16); }

LS_INLINE float ls_f16_to_f32(uint16_t h) {
    const uint32_t sign = (uint32_t)(h & 0x8000) << 16, rest = h & 0x7FFFU;
    if (rest >= 0x7C00) return ls_from_bits(sign | LS_INFINITY_BITS | rest << 13);
    if (rest >= 0x0400) return ls_from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
    return ls_from_bits(sign | ls_bits((float)rest * 0x1p-24F)); /* subnormal in f16, normal in f32 */
}

LS_INLINE uint16_t ls_f32_to_f16(float x) {
    const uint32_t sign = ls_bits(x) >> 16 & 0x8000, size = ls_magnitude(x);
    if (size > LS_INFINITY_BITS) return (uint16_t)(sign | 0x7E00);
    if (size >= ls_bits(65520.0F)) return (uint16_t)(sign | 0x7C00);
    /* Beside 0.5 a float's last place is 2^-24, the step of f16's subnormals. */
    if (size < ls_bits(0x1p-14F)) return (uint16_t)(sign | (ls_bits(ls_from_bits(size) + 0.5F) - ls_bits(0.5F)));
    return (uint16_t)(sign | (size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13);
}

/* What is added carries into the upper half just when the lower is more than a half, or a half beside an odd upper. */
LS_INLINE uint16_t ls_f32_to_bf16(float x) {
    const uint32_t bits = ls_magnitude(x) > LS_INFINITY_BITS ? LS_NAN_BITS : ls_bits(x);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

LS_CONSTANT unsigned ls_type_bytes(ls_type type) {
    return type == LS_F32 || type == LS_I32 ? 4 : type == LS_I8 ? 1 : type == LS_I64 ? 8 : 2;
}

/* Element i of an array of floats. */
LS_INLINE float ls_get_float(const void *array, ls_type type, size_t i) {
    if (type == LS_F32) return ((const float *)array)[i];
    const uint16_t bits = ((const uint16_t *)array)[i];
    return type == LS_F16 ? ls_f16_to_f32(bits) : ls_bf16_to_f32(bits);
}

LS_INLINE void ls_set_float(void *array, ls_type type, size_t i, float x) {
    if (type == LS_F32)
        ((float *)array)[i] = x;
    else
        ((uint16_t *)array)[i] = type == LS_F16 ? ls_f32_to_f16(x) : ls_f32_to_bf16(x);
}

/* The nearest integer, ties to even, for |x| <= 2^22. */
LS_INLINE int32_t ls_round(float x) { return (int32_t)(ls_bits(x + LS_MAGIC) - LS_MAGIC_BITS); }

/* ---- Elementwise ---- */

/* GELU's (1 + tanh(u)) / 2 is the sigmoid of 2u, which is x times a line in x^2. */
#define LS_GELU_C1 0x1.988454p0F
#define LS_GELU_C3 0x1.2444f2p-4F

#define LS_CLAMP 7.0F
#define LS_CLAMPED_SLOPE 1.702F

typedef struct {
    float numerator, denominator;
} ls_fraction;

/* Any but ReLU squared. The denominator is from 1 to 2. */
LS_INLINE ls_fraction ls_sigmoid_activation(ls_activation activation, float x) {
    if (activation == LS_CLAMPED_SILU && x > LS_CLAMP) x = LS_CLAMP;
    const float argument = activation == LS_GELU           ? x * fmaf(x * x, LS_GELU_C3, LS_GELU_C1)
                           : activation == LS_CLAMPED_SILU ? x * LS_CLAMPED_SLOPE
                                                           : x;
    const float e = ls_exp(-fabsf(argument)), factor = activation == LS_SIGMOID ? 1.0F : x;
    const ls_fraction fraction = {x < 0 ? factor * e : factor, 1.0F + e};
    return fraction;
}

LS_INLINE float ls_activated(ls_activation activation, float x) {
    if (activation == LS_RELU_SQUARED) return x < 0 ? 0.0F : x * x;
    const ls_fraction fraction = ls_sigmoid_activation(activation, x);
    return fraction.numerator / fraction.denominator;
}

/* What a gate multiplies. */
LS_INLINE float ls_gated_value(ls_activation activation, float up) {
    return activation != LS_CLAMPED_SILU ? up : (up > LS_CLAMP ? LS_CLAMP : up < -LS_CLAMP ? -LS_CLAMP : up) + 1.0F;
}

LS_INLINE float ls_gated(ls_activation activation, float gate, float up) {
    return ls_activated(activation, gate) * ls_gated_value(activation, up);
}

typedef enum { LS_MAP_ACTIVATE, LS_MAP_GATE, LS_MAP_ADD, LS_MAP_MULTIPLY } ls_map_kind;

LS_INLINE float ls_mapped(ls_map_kind kind, ls_activation activation, float x, float other) {
    if (kind == LS_MAP_ACTIVATE) return ls_activated(activation, x);
    return kind == LS_MAP_GATE ? ls_gated(activation, x, other) : kind == LS_MAP_ADD ? x + other : x * other;
}

/* ---- RoPE ---- */

typedef struct {
    float cos, sin;
} ls_angle;

/* `step` is the angle for each position in units of 2^-64 turn, so the product wraps exactly as the angle does. A
 * negative position is in two's complement. */
LS_INLINE ls_angle ls_rope_angle(uint64_t step, uint64_t position) {
    const uint32_t phase = (uint32_t)(step * position >> 32), quadrant = (phase + (1U << 29)) >> 30;
    const float x = (float)(int32_t)(phase - (quadrant << 30)) * 0x1.921fb6p-30F, xx = x * x; /* |x| <= pi / 4 */
    const float s = fmaf(fmaf(fmaf(-0x1.9943ccp-13F, xx, 0x1.11073ap-7F), xx, -0x1.555546p-3F) * xx, x, x);
    const float c =
        fmaf(fmaf(fmaf(fmaf(0x1.993422p-16F, xx, -0x1.6c087ep-10F), xx, 0x1.55553ep-5F), xx, -0x1p-1F), xx, 1.0F);
    const float across = quadrant & 1 ? -s : c, up = quadrant & 1 ? c : s;
    const ls_angle angle = {quadrant & 2 ? -across : across, quadrant & 2 ? -up : up};
    return angle;
}

LS_INLINE float ls_rotate_first(float a, float b, ls_angle angle) { return fmaf(a, angle.cos, -(b * angle.sin)); }
LS_INLINE float ls_rotate_second(float a, float b, ls_angle angle) { return fmaf(b, angle.cos, a * angle.sin); }

/* ---- Quantizers: code = round(x * multiplier), and x is about code * scale ---- */

typedef struct {
    float multiplier; /* 0: every code is 0, whatever x is */
    float scale;
} ls_quantizer;

LS_INLINE int32_t ls_quantize(ls_quantizer q, float x) { return q.multiplier == 0 ? 0 : ls_round(x * q.multiplier); }

/* What its code leaves out of x. */
LS_INLINE float ls_remainder(float x, int8_t code, float scale) { return fmaf(-(float)code, scale, x); }

/* Sizes from the first of these up to the second get codes. */
#define LS_LEAST_SIZE 0x1p-64F
#define LS_LARGEST_SIZE 0x1p110F

/* Maps the value whose ls_magnitude is `size` to the code `limit`. */
LS_INLINE ls_quantizer ls_range_quantizer(uint32_t size, float limit) {
    ls_quantizer q = {0, 0};
    if (size >= ls_bits(LS_LARGEST_SIZE)) {
        q.scale = ls_from_bits(LS_NAN_BITS);
    } else if (size >= ls_bits(LS_LEAST_SIZE)) {
        q.multiplier = limit / ls_from_bits(size);
        q.scale = ls_from_bits(size) / limit;
    }
    return q;
}

/* With 22 significant bits and under 2^104, scale * LS_MAGIC is exact. A kernel may then start an integer dot at
 * LS_MAGIC_BITS and get float(dot) * scale from one fma, with no conversion. */
LS_INLINE float ls_block_input_scale(float scale) {
    return ls_from_bits(ls_magnitude(scale) < ls_bits(0x1p104F) ? ls_bits(scale) & ~3U : LS_NAN_BITS);
}

LS_INLINE ls_quantizer ls_block_quantizer(uint32_t size) {
    ls_quantizer q = ls_range_quantizer(size, LS_INT8_LIMIT);
    q.scale = ls_block_input_scale(q.scale);
    return q;
}

/* BitNet's, with one scale for the whole row. */
LS_INLINE ls_quantizer ls_token_quantizer(uint32_t size) {
    ls_quantizer q = {0, ls_from_bits(LS_NAN_BITS)};
    if (size < LS_INFINITY_BITS) {
        q.multiplier = LS_INT8_LIMIT / (size > ls_bits(1e-5F) ? ls_from_bits(size) : 1e-5F);
        q.scale = 1.0F / q.multiplier;
    }
    return q;
}

/* Queries and keys are scaled to a fixed length, not a fixed largest element. That bounds their dot at any head size,
 * and leaves one large channel nearly all of 16 bits without starving the others. */
LS_INLINE uint32_t ls_key_size(float sum_of_squares) {
    return sum_of_squares < 0x1p-80F ? 0 : ls_magnitude(sqrtf(sum_of_squares));
}

LS_INLINE ls_quantizer ls_key_quantizer(float sum_of_squares) {
    return ls_range_quantizer(ls_key_size(sum_of_squares), LS_KEY_RADIUS);
}

/* ---- Attention ---- */

/* The first position that a query sees. */
LS_INLINE uint32_t ls_oldest_key(uint32_t position, uint32_t window) {
    return window && position >= window ? position + 1 - window : 0;
}

/* A query's softmax over the chunks seen so far: the largest score, and the sum of exp(score - row_max). */
typedef struct {
    float row_max, row_sum;
} ls_softmax_state;

/* What one chunk gives, from its own largest score. Its weighted values are integers in units of `weight_scale`. */
typedef struct {
    float row_max, row_sum, weight_scale;
} ls_chunk_summary;

/* What the sums so far, the chunk's row_sum and the chunk's integers are each multiplied by. */
typedef struct {
    float running, row_sum, values;
} ls_rescale;

/* A head's sink is a score that has no value. `sinks` may be NULL; one that is not finite gives NaN. */
LS_INLINE ls_softmax_state ls_softmax_start(const float *sinks, size_t head) {
    const ls_softmax_state state = {sinks ? sinks[head] : -INFINITY, sinks ? fmaf(sinks[head], 0, 1) : 0};
    return state;
}

LS_INLINE float ls_chunk_row_sum(uint32_t integer_probability) {
    return (float)(int32_t)integer_probability * (1.0F / LS_PROBABILITY_ONE);
}

LS_INLINE float ls_merge_sum(float sum, float running, float term, float scale) {
    return fmaf(term, scale, sum * running);
}

LS_INLINE ls_rescale ls_softmax_merge(ls_softmax_state *state, ls_chunk_summary chunk) {
    const float row_max = chunk.row_max > state->row_max ? chunk.row_max : state->row_max,
                fresh = ls_exp(chunk.row_max - row_max);
    const ls_rescale rescale = {ls_exp(state->row_max - row_max), fresh, chunk.weight_scale * fresh};
    state->row_max = row_max;
    state->row_sum = ls_merge_sum(state->row_sum, rescale.running, chunk.row_sum, rescale.row_sum);
    return rescale;
}

/* ---- Random numbers ---- */

#define LS_GOLDEN 0x9E3779B97F4A7C15ULL

/* Output number `counter` of the SplitMix64 stream that starts at `key`. */
LS_INLINE uint64_t ls_random(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * LS_GOLDEN;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
    return z ^ z >> 31;
}

#endif
