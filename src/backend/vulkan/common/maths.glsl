// The contract's scalar functions, step for step as in lockstep/scalar.h and src/base. GLSL has no hexadecimal floats,
// and nine digits name an f32 exactly.
#include "backend/vulkan/common/exact.glsl"

const float EXP_FLOOR = -44, LOG2_E = 1.44269502, LN2_HIGH = 0.693147182, LN2_LOW = -1.90465421e-09;

// For x <= 0, and NaN for NaN.
float exponential(float x) {
    const float moved = fused(x, LOG2_E, MAGIC), n = subtract(moved, MAGIC);
    const float r = fused(n, -LN2_LOW, fused(n, -LN2_HIGH, x));
    float p = fused(0.00138145254, r, 0.00836875848);
    p = fused(p, r, 0.0416683927);
    p = fused(p, r, 0.166665196);
    p = fused(p, r, 0.49999994);
    p = fused(p, r, 1);
    p = fused(p, r, 1);
    return pick(x < EXP_FLOOR, 0.0, multiply(p, from_bits((bits(moved) << FRACTION_BITS) + bits(1.0))));
}

float logarithm(float x) {
    const int n = int(bits(x) - bits(0.707106769)) >> FRACTION_BITS;
    const float f = subtract(from_bits(bits(x) - (uint(n) << FRACTION_BITS)), 1);
    float p = fused(-0.0763449296, f, 0.12761575);
    p = fused(p, f, -0.131601825);
    p = fused(p, f, 0.142017588);
    p = fused(p, f, -0.166233569);
    p = fused(p, f, 0.200012267);
    p = fused(p, f, -0.250008196);
    p = fused(p, f, 0.333333313);
    p = fused(p, f, -0.5);
    return fused(float(n), LN2_HIGH, fused(multiply(p, f), f, f));
}

float inverse_or_zero(float x) { return pick(x == 0, 0.0, divide(1, x)); }

float norm_factor(float variance, float epsilon) {
    const float root = square_root(add(variance, flush(epsilon)));
    return pick(is_ordinary(root), quotient(1, root), pick(is_nan(root), root, 0.0));
}

float rms_factor(float squares, uint width, float epsilon) {
    return norm_factor(divide(squares, float(width)), epsilon);
}

const float CLAMP = 7, CLAMPED_SLOPE = 1.702;

float decaying(float x) { return exponential(from_bits(bits(x) | SIGN_BIT)); } // exp(-|x|)

float activated(uint activation, float x) {
    if (activation == RELU_SQUARED) return pick(x < 0, 0.0, multiply(x, x));
    x = pick(activation == CLAMPED_SILU && x > CLAMP, CLAMP, x);
    const float slope = pick(activation == GELU, fused(multiply(x, x), 0.0713548139, 1.59576917),
                             pick(activation == CLAMPED_SILU, CLAMPED_SLOPE, 1.0));
    const float e = decaying(multiply(x, slope)), factor = pick(activation == SIGMOID, 1.0, x);
    return divide(pick(x < 0, multiply(factor, e), factor), add(1, e));
}

float gated_value(uint activation, float up) {
    return pick(activation == CLAMPED_SILU, add(pick(up > CLAMP, CLAMP, pick(up < -CLAMP, -CLAMP, up)), 1), up);
}

// The upper half of ls_token_key.
uint logit_key(float logit) {
    const uint word = bits(pick(logit > MINUS_INFINITY, add(logit, 0), MINUS_INFINITY));
    return pick(word >= SIGN_BIT, ~word, word | SIGN_BIT);
}

// ---- RoPE: an angle is its cosine and its sine ----

vec2 rope_angle(uint64_t turn, uint64_t position) {
    const uint phase = uint(turn * position >> 32), quadrant = (phase + (1u << 29)) >> 30;
    const float x = multiply(float(int(phase - (quadrant << 30))), 1.46291812e-09), xx = multiply(x, x);
    const float s = fused(multiply(fused(fused(-0.000195152679, xx, 0.0083321603), xx, -0.166666552), xx), x, x);
    const float c = fused(fused(fused(fused(2.43904378e-05, xx, -0.00138867635), xx, 0.0416666232), xx, -0.5), xx, 1);
    const vec2 angle = (quadrant & 1) != 0 ? vec2(negated(s), c) : vec2(c, s);
    return (quadrant & 2) != 0 ? vec2(negated(angle.x), negated(angle.y)) : angle;
}

float rotated(float own, float partner, vec2 angle, bool is_first) {
    const float cross_term = multiply(partner, angle.y);
    return fused(own, angle.x, pick(is_first, negated(cross_term), cross_term));
}

// ---- Quantizers ----

struct Quantizer {
    float multiplier, scale;
};

const float INT8_LIMIT = 127, KEY_RADIUS = 32000, VALUE_LIMIT = 4095, WEIGHT_LIMIT = 8191;

int quantize(Quantizer q, float x) { return pick(q.multiplier == 0, 0, nearest(multiply(x, q.multiplier))); }

Quantizer range_quantizer(uint size, float limit) {
    const bool large = size >= bits(POWER_OF_TWO(110)), coded = size >= bits(POWER_OF_TWO(-64)) && !large;
    return Quantizer(pick(coded, quotient(limit, from_bits(size)), 0.0),
                     pick(coded, quotient(from_bits(size), limit), pick(large, from_bits(NAN_BITS), 0.0)));
}

float block_input_scale(float scale) {
    return from_bits(pick(magnitude(scale) < bits(POWER_OF_TWO(104)), bits(scale) & ~3u, NAN_BITS));
}

Quantizer block_quantizer(uint size) {
    const Quantizer q = range_quantizer(size, INT8_LIMIT);
    return Quantizer(q.multiplier, block_input_scale(q.scale));
}

Quantizer token_quantizer(uint size) {
    if (size >= INFINITY_BITS) return Quantizer(0, from_bits(NAN_BITS));
    const float multiplier = divide(INT8_LIMIT, from_bits(max(size, bits(1e-5))));
    return Quantizer(multiplier, divide(1, multiplier));
}

uint key_size(float squares) { return pick(squares < POWER_OF_TWO(-80), 0u, magnitude(square_root(squares))); }
