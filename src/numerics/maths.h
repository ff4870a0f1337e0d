/* The scalar maths of the numerics contract (docs/numerics.md), for C, CUDA and GLSL: language.h has the rules.
 * exp is in lockstep/scalar.h. The order of every operation here is part of the contract. */
#ifndef LS_NUMERICS_MATHS_H
#define LS_NUMERICS_MATHS_H

#include "numerics/language.h"

#ifndef LS_GLSL
enum {
    LS_BLOCK = 32,            /* columns that share a scale */
    LS_SPAN = 256,            /* columns that a matmul sums before it adds them to the total */
    LS_CHAINS = 4,            /* interleaved sums in a span of a float matmul */
    LS_CHUNK = 64,            /* keys that attention takes at a time */
    LS_MAX_HEAD = 2 * LS_SPAN /* over a span, a head is wide, and GPUs take even a prompt row by row */
};

typedef enum { LS_MAP_ACTIVATE, LS_MAP_GATE, LS_MAP_ADD, LS_MAP_MULTIPLY } ls_map_kind;
#endif

/* The nearest integer, ties to even, for |x| <= 2^22. */
LS_INLINE int32_t ls_round(float x) { return LS_CAST(int32_t, ls_bits(ls_fadd(x, LS_MAGIC)) - LS_MAGIC_BITS); }

LS_INLINE float ls_exp_minus_abs(float x) { return ls_exp(ls_fneg(fabsf(x))); }

/* For a normal x > 0: n ln 2 + ln(1 + f), with a minimax polynomial for 1 + f from sqrt(1/2) to sqrt(2). */
LS_INLINE float ls_log(float x) {
    const int32_t n = LS_CAST(int32_t, ls_bits(x) - ls_bits(0.707106769F)) >> 23;
    const float f = ls_fsub(ls_from_bits(ls_bits(x) - (LS_CAST(uint32_t, n) << 23)), 1.0F);
    float p = fmaf(-0.0763449296F, f, 0.12761575F);
    p = fmaf(p, f, -0.131601825F);
    p = fmaf(p, f, 0.142017588F);
    p = fmaf(p, f, -0.166233569F);
    p = fmaf(p, f, 0.200012267F);
    p = fmaf(p, f, -0.250008196F);
    p = fmaf(p, f, 0.333333313F);
    p = fmaf(p, f, -0.5F);
    return fmaf(LS_CAST(float, n), LS_LN2_HIGH, fmaf(ls_fmul(p, f), f, f));
}

/* ---- Activations ---- */

/* GELU's (1 + tanh(u)) / 2 is the sigmoid of 2u, which is x times a line in x^2. */
#define LS_GELU_C1 1.59576917F
#define LS_GELU_C3 0.0713548139F

/* Exact GELU is max(x, 0) less |x| times the normal distribution's tail beyond |x|. The tail's logarithm is a minimax
 * polynomial, listed from its highest power. At the limit, that is below exp's floor. */
#define LS_TAIL_LIMIT 10.0F
#define LS_TAIL_LEADING (-4.63838802e-07F)
/* clang-format off */
#define LS_EACH_TAIL_COEFFICIENT(X)                                                                                    \
    X(9.13937311e-06F) X(-4.32868728e-05F) X(-0.000297017599F) X(0.00514716329F) X(-0.0365470834F) X(-0.318253279F)    \
    X(-0.797889471F) X(-0.693147182F)
/* clang-format on */

LS_INLINE float ls_gelu_erf(float x) {
    const float size = LS_SELECT(fabsf(x) < LS_TAIL_LIMIT, fabsf(x), LS_TAIL_LIMIT);
    float p = LS_TAIL_LEADING;
#define LS_TAIL_STEP(c) p = fmaf(p, size, c);
    LS_EACH_TAIL_COEFFICIENT(LS_TAIL_STEP)
    return fmaf(ls_fneg(size), ls_exp(p), LS_SELECT(x < 0, 0.0F, x));
}

#define LS_CLAMP 7.0F
#define LS_CLAMPED_SLOPE 1.702F

/* The others but ReLU squared are a numerator over 1 + e, where e = exp(-|argument|), of a clamped x. The steps are
 * apart so that CUDA can overlap its divisions. They and ls_exp's are macros for NVIDIA's Vulkan compiler: with helper
 * functions that return a struct and fill an array, its cooperative-matrix shader is several times slower. */
#define LS_SIGMOID_INPUT(activation, x) LS_SELECT((activation) == LS_CLAMPED_SILU && (x) > LS_CLAMP, LS_CLAMP, x)
#define LS_SIGMOID_ARGUMENT(activation, x)                                                                             \
    LS_SELECT((activation) == LS_GELU, ls_fmul(x, fmaf(ls_fmul(x, x), LS_GELU_C3, LS_GELU_C1)),                        \
              LS_SELECT((activation) == LS_CLAMPED_SILU, ls_fmul(x, LS_CLAMPED_SLOPE), x))
#define LS_SIGMOID_NUMERATOR(x, scale, e) LS_SELECT((x) < 0, ls_fmul(scale, e), scale)

LS_INLINE float ls_activated(ls_activation activation, float x) {
    if (activation == LS_RELU_SQUARED) return LS_SELECT(x < 0, 0.0F, ls_fmul(x, x));
    if (activation == LS_GELU_ERF) return ls_gelu_erf(x);
    x = LS_SIGMOID_INPUT(activation, x);
    const float e = ls_exp_minus_abs(LS_SIGMOID_ARGUMENT(activation, x));
    const float scale = LS_SELECT(activation == LS_SIGMOID, 1.0F, x);
    return ls_fdiv(LS_SIGMOID_NUMERATOR(x, scale, e), ls_fadd(1.0F, e));
}

/* What a gate multiplies. */
LS_INLINE float ls_gated_value(ls_activation activation, float up) {
    return LS_SELECT(activation != LS_CLAMPED_SILU, up,
                     ls_fadd(LS_SELECT(up > LS_CLAMP, LS_CLAMP, LS_SELECT(up < -LS_CLAMP, -LS_CLAMP, up)), 1.0F));
}

LS_INLINE float ls_gated(ls_activation activation, float gate, float up) {
    return ls_fmul(ls_activated(activation, gate), ls_gated_value(activation, up));
}

LS_INLINE float ls_mapped(ls_map_kind kind, ls_activation activation, float x, float other) {
    if (kind == LS_MAP_ACTIVATE) return ls_activated(activation, x);
    return kind == LS_MAP_GATE  ? ls_gated(activation, x, other)
           : kind == LS_MAP_ADD ? ls_fadd(x, other)
                                : ls_fmul(x, other);
}

/* ---- RoPE ---- */

LS_STRUCT(ls_angle) { float cos, sin; };

/* `step` is the angle for each position in units of 2^-64 turn, so the product wraps exactly as the angle does. A
 * negative position is in two's complement. The polynomials are for |x| <= pi / 4. */
LS_INLINE ls_angle ls_rope_angle(uint64_t step, uint64_t position) {
    const uint32_t phase = LS_CAST(uint32_t, step * position >> 32), quadrant = (phase + (1U << 29)) >> 30;
    const float x = ls_fmul(LS_CAST(float, LS_CAST(int32_t, phase - (quadrant << 30))), 1.46291812e-09F);
    const float xx = ls_fmul(x, x);
    const float s = fmaf(ls_fmul(fmaf(fmaf(-0.000195152679F, xx, 0.0083321603F), xx, -0.166666552F), xx), x, x);
    const float c =
        fmaf(fmaf(fmaf(fmaf(2.43904378e-05F, xx, -0.00138867635F), xx, 0.0416666232F), xx, -0.5F), xx, 1.0F);
    const bool odd = (quadrant & 1) != 0, opposite = (quadrant & 2) != 0;
    const float across = LS_SELECT(odd, ls_fneg(s), c), up = LS_SELECT(odd, c, s);
    const ls_angle angle = {LS_SELECT(opposite, ls_fneg(across), across), LS_SELECT(opposite, ls_fneg(up), up)};
    return angle;
}

/* One channel of a pair. */
LS_INLINE float ls_rotated(float own, float partner, ls_angle angle, bool is_first) {
    const float term = ls_fmul(partner, angle.sin);
    return fmaf(own, angle.cos, LS_SELECT(is_first, ls_fneg(term), term));
}

LS_INLINE float ls_rotate_first(float a, float b, ls_angle angle) { return ls_rotated(a, b, angle, true); }
LS_INLINE float ls_rotate_second(float a, float b, ls_angle angle) { return ls_rotated(b, a, angle, false); }

/* ---- Quantizers: code = round(x * multiplier), and x is about code * scale ---- */

#define LS_INT8_LIMIT 127.0F

/* Sizes from 2^-64 up to 2^110 get codes. */
#define LS_LEAST_SIZE 5.42101086e-20F
#define LS_LARGEST_SIZE 1.29807421e33F

LS_STRUCT(ls_quantizer) {
    float multiplier; /* 0: every code is 0, whatever x is */
    float scale;
};

LS_INLINE int32_t ls_quantize(ls_quantizer q, float x) {
    return LS_SELECT(q.multiplier == 0, 0, ls_round(ls_fmul(x, q.multiplier)));
}

/* What its code leaves out of x. */
LS_INLINE float ls_remainder(float x, int32_t code, float scale) {
    return fmaf(ls_fneg(LS_CAST(float, code)), scale, x);
}

/* Maps the value whose ls_magnitude is `size` to the code `limit`. */
LS_INLINE ls_quantizer ls_range_quantizer(uint32_t size, float limit) {
    const float multiplier = ls_fdiv_in_range(limit, ls_from_bits(size)),
                scale = ls_fdiv_in_range(ls_from_bits(size), limit);
    const bool large = size >= ls_bits(LS_LARGEST_SIZE), usable = !large && size >= ls_bits(LS_LEAST_SIZE);
    const ls_quantizer q = {LS_SELECT(usable, multiplier, 0.0F),
                            LS_SELECT(usable, scale, LS_SELECT(large, ls_from_bits(LS_NAN_BITS), 0.0F))};
    return q;
}

/* With 22 significant bits and under 2^104, scale * LS_MAGIC is exact. A kernel may then start an integer dot at
 * LS_MAGIC_BITS and get float(dot) * scale from one fma, with no conversion. */
LS_INLINE float ls_block_input_scale(float scale) {
    return ls_from_bits(LS_SELECT(ls_magnitude(scale) < ls_bits(LS_POW2(104)), ls_bits(scale) & ~3U, LS_NAN_BITS));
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
        q.multiplier = ls_fdiv(LS_INT8_LIMIT, LS_SELECT(size > ls_bits(1e-5F), ls_from_bits(size), 1e-5F));
        q.scale = ls_fdiv(1.0F, q.multiplier);
    }
    return q;
}

/* A length, as a quantizer takes it. */
LS_INLINE uint32_t ls_size_from_squares(float sum_of_squares) {
    return LS_SELECT(sum_of_squares < LS_POW2(-80), 0U, ls_magnitude(sqrtf(sum_of_squares)));
}

/* The grid: a span is scaled to this length, and rounded to integers that f16 holds. Rounding adds under 12, so the
 * length stays under 2^12, and by Cauchy-Schwarz every partial sum of two spans' dot is an integer under 2^24. An f32
 * accumulator never rounds those, so any order and any instruction gives the same dot. */
#define LS_GRID_RADIUS 4080.0F
#define LS_GRID_EVENS 2048.0F /* from here on, f16 has only the even integers */

LS_INLINE ls_quantizer ls_grid_quantizer(float sum_of_squares) {
    return ls_range_quantizer(ls_size_from_squares(sum_of_squares), LS_GRID_RADIUS);
}

LS_INLINE float ls_grid_round(float y) {
    const float magic = LS_SELECT(fabsf(y) < LS_GRID_EVENS, LS_MAGIC, 2 * LS_MAGIC);
    return ls_fsub(ls_fadd(y, magic), magic);
}

LS_INLINE float ls_grid_code(ls_quantizer q, float x) {
    const float scaled = ls_fmul(x, q.multiplier);
    return ls_grid_round(LS_SELECT(q.multiplier == 0, 0.0F, scaled));
}

/* Q4_0 and MXFP4 keep their codes on the grid, so their input must be bytes too. A block's step is a whole multiple,
 * its sub-scale, of the span's scale, and code * sub-scale is what f16 holds. Those products have a length of at most
 * LS_INPUT_RADIUS, and the weights get the rest of the 24 bits. */
#define LS_INPUT_RADIUS 3500U
#define LS_LARGEST_SUBSCALE 16U
#define LS_SUBSCALE_PER_UNIT 0.00784929376F /* 1 / 127.4: no code rounds to 128 */

/* A span is measured by its int8 codes under one scale. If their squares sum to at most this, sub-scales may reach
 * `top`. Measuring errs by up to 8, and rounding adds up to 8 for each unit of a sub-scale. */
LS_INLINE uint32_t ls_most_squares(uint32_t top) {
    const uint32_t length = LS_INPUT_RADIUS / top - 16U;
    return length * length;
}

LS_INLINE uint32_t ls_top_subscale(uint32_t squares) {
    uint32_t top = 0U;
    LS_EACH (i, LS_LARGEST_SUBSCALE) top += LS_SELECT(squares <= ls_most_squares(LS_CAST(uint32_t, i) + 1U), 1U, 0U);
    return top;
}

/* `whole` is the quantizer that measured it. */
LS_INLINE ls_quantizer ls_span_quantizer(ls_quantizer whole, uint32_t top) {
    const float times = LS_CAST(float, LS_CAST(int32_t, top));
    const ls_quantizer q = {ls_fmul(whole.multiplier, times), ls_fmul(whole.scale, ls_fdiv_in_range(1.0F, times))};
    return q;
}

/* For a block of that span whose ls_magnitude is `size`: from 1 to `top`. */
LS_INLINE int32_t ls_input_subscale(ls_quantizer span, uint32_t size) {
    const float units = ls_fmul(ls_fmul(ls_from_bits(size), span.multiplier), LS_SUBSCALE_PER_UNIT);
    return LS_CAST(int32_t, LS_SELECT(span.multiplier == 0, 0.0F, units)) + 1;
}

/* The block's own. Its scale is that sub-scale. */
LS_INLINE ls_quantizer ls_subscale_quantizer(ls_quantizer span, int32_t subscale) {
    const float times = LS_CAST(float, subscale);
    const ls_quantizer q = {ls_fmul(span.multiplier, ls_fdiv_in_range(1.0F, times)), times};
    return q;
}

/* What a span adds to a row's total. */
LS_INLINE float ls_grid_term(float product, float input_scale, float weight_scale) {
    return ls_fmul(ls_fmul(product, input_scale), weight_scale);
}

/* ---- Random numbers ---- */

#define LS_GOLDEN 0x9E3779B97F4A7C15UL

/* Output number `counter` of the SplitMix64 stream that starts at `key`. */
LS_INLINE uint64_t ls_random(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * LS_GOLDEN;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9UL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBUL;
    return z ^ z >> 31;
}

#endif
