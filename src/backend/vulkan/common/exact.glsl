// The contract's operations, in which src/numerics is written. Vulkan promises only that add and multiply round
// correctly, so the rest is built from those and from integers, unless the self-test has seen the device's own
// instruction get it right. Nothing here uses f64. What comes from memory goes through `flush` before it gets here.

const uint SIGN_BIT = 0x80000000u, LS_INFINITY_BITS = 0x7F800000u, LS_NAN_BITS = 0x7FC00000u;
const uint FRACTION_BITS = 23, FRACTION_MASK = 0x007FFFFFu;
const int BIAS = 127, TOP_EXPONENT = 255;

#define ls_bits floatBitsToUint
#define ls_from_bits uintBitsToFloat
#define MINUS_INFINITY ls_from_bits(SIGN_BIT | LS_INFINITY_BITS)
#define LS_POW2(n) ls_from_bits(uint(BIAS + (n)) << FRACTION_BITS)

// |x| as an integer, which puts NaN above infinity.
uint ls_magnitude(float x) { return ls_bits(x) & ~SIGN_BIT; }
int exponent(float x) { return int(ls_magnitude(x) >> FRACTION_BITS); }
bool is_nan(float x) { return ls_magnitude(x) > LS_INFINITY_BITS; }
bool is_ordinary(float x) { return uint(exponent(x) - 1) < TOP_EXPONENT - 1; } // not zero, infinite or NaN
float with_exponent(float x, int biased) {
    return ls_from_bits(ls_bits(x) & ~LS_INFINITY_BITS | uint(biased) << FRACTION_BITS);
}
float ls_fneg(float x) { return ls_from_bits(ls_bits(x) ^ SIGN_BIT); }

float flush_always(float x) {
    return ls_from_bits(pick((ls_bits(x) & LS_INFINITY_BITS) == 0, ls_bits(x) & SIGN_BIT, ls_bits(x)));
}
float flush(float x) { return FLUSHES != 0 ? x : flush_always(x); }

// An ordinary x times 2^shift.
float shifted(float x, int shift) {
    const int biased = exponent(x) + shift;
    const uint beyond = ls_bits(x) & SIGN_BIT | pick(biased > 0, LS_INFINITY_BITS, 0u);
    return pick(uint(biased - 1) < TOP_EXPONENT - 1, with_exponent(x, biased), ls_from_bits(beyond));
}

// The arithmetic of a `precise` result. For Metal, SPIRV-Cross would make each operator a call that is never optimized,
// and a product fma(a, b, +0), which loses the sign of a zero. So there they are spelled as fma. No compiler can tell
// that a product's addend is -0, since a grid's side is under 2^16, and so none can fuse it with a later sum.
#ifdef METAL
#define PLUS(a, b) fma(a, 1.0, b)
#define MINUS(a, b) fma(b, -1.0, a)
#define TIMES(a, b) fma(a, b, ls_from_bits(SIGN_BIT | gl_NumWorkGroups.x >> 16))
#else
#define PLUS(a, b) ((a) + (b))
#define MINUS(a, b) ((a) - (b))
#define TIMES(a, b) ((a) * (b))
#endif

float ls_fadd(float a, float b) {
    precise float sum = PLUS(a, b);
    return flush(sum);
}

float ls_fsub(float a, float b) {
    precise float difference = MINUS(a, b);
    return flush(difference);
}

float ls_fmul(float a, float b) {
    precise float product = TIMES(a, b);
    return flush(product);
}

// ---- fma ----

// A rounded result, and what the rounding left out.
vec2 whole_sum(float a, float b) {
    precise float sum = PLUS(a, b), of_b = MINUS(sum, a), rest = PLUS(MINUS(a, MINUS(sum, of_b)), MINUS(b, of_b));
    return vec2(sum, rest);
}

// For magnitudes from 1 to 2. Halves of 12 bits multiply exactly.
vec2 whole_product(float a, float b) {
    const uint UPPER_HALF = 0xFFFFF000u;
    precise float a_high = ls_from_bits(ls_bits(a) & UPPER_HALF), a_low = MINUS(a, a_high);
    precise float b_high = ls_from_bits(ls_bits(b) & UPPER_HALF), b_low = MINUS(b, b_high);
    precise float product = TIMES(a, b);
    precise float rest =
        PLUS(PLUS(PLUS(MINUS(TIMES(a_high, b_high), product), TIMES(a_high, b_low)), TIMES(a_low, b_high)),
             TIMES(a_low, b_low));
    return vec2(product, rest);
}

// Rounded toward zero, with the last bit set if anything was lost. A later, coarser rounding then goes the right way.
float sum_rounded_to_odd(float a, float b) {
    const vec2 sum = whole_sum(a, b);
    const uint toward_zero = ls_bits(sum.x) - ((ls_bits(sum.x) ^ ls_bits(sum.y)) >> 31);
    return pick(sum.y == 0, sum.x, ls_from_bits(toward_zero | 1));
}

// Boldo and Melquiond's method, on operands that are scaled so that nothing in between can overflow or vanish.
float emulated_fma(float a, float b, float c) {
    const int ONLY_A_TRACE = BIAS - 60, OUTWEIGHS = BIAS + 30; // c's exponent, beside a product from 1 to 4
    const int shift = exponent(a) + exponent(b) - 2 * BIAS, c_exponent = exponent(c) - shift;
    const vec2 product = whole_product(with_exponent(a, BIAS), with_exponent(b, BIAS));
    const vec2 sum = whole_sum(pick(c == 0, 0.0, with_exponent(c, max(c_exponent, ONLY_A_TRACE))), product.x);
    precise float total = PLUS(sum.x, sum_rounded_to_odd(sum.y, product.y));
    precise float unrounded = PLUS(TIMES(a, b), c);
    const bool only_c = exponent(c) == TOP_EXPONENT || (c != 0 && c_exponent > OUTWEIGHS);
    const float result = pick(only_c, c, pick(total == 0, 0.0, shifted(total, shift)));
    return pick(all(bvec2(is_ordinary(a), is_ordinary(b))), result, unrounded);
}

float fmaf(float a, float b, float c) {
    if (FUSES == 0) return emulated_fma(a, b, c);
    precise float result = fma(a, b, c);
    return flush(result);
}

// ---- Division and square root ----
//
// An estimate is corrected by its remainder, which is exact: from an fma, or because it is small, in integers that
// wrap. The device's own division is not used even as the estimate, since it may cost as much as all of this.

uint significand(float x) { return ls_bits(x) & FRACTION_MASK | 1u << FRACTION_BITS; }

// The value of a significand from 2^23 up to 2^24 itself, times 2^(shift - 23).
float from_significand(uint whole, int shift) {
    return ls_from_bits(whole + (uint(BIAS - 1 + shift) << FRACTION_BITS));
}

float rough_inverse(float x) { return inversesqrt(x) * inversesqrt(x); }

float quotient_by_integers(float a, float b) {
    const uint bottom = significand(b), doubled = uint(significand(a) < bottom), top = significand(a) << doubled;
    const float inverse = rough_inverse(float(bottom));
    uint whole = uint(float(top) * inverse * LS_POW2(23));
    whole += int(roundEven(float(int((top << FRACTION_BITS) - whole * bottom)) * inverse));
    const int twice_rest = 2 * int((top << FRACTION_BITS) - whole * bottom);
    whole += int(twice_rest > int(bottom)) - int(twice_rest < -int(bottom));
    return from_significand(whole, exponent(a) - exponent(b) - int(doubled));
}

// For a, b and a result that are all from 2^-120 to 2^120, with a from 2^-64. A quotient is never a tie.
float ls_fdiv_in_range(float a, float b) {
    if (FUSES == 0) return quotient_by_integers(a, b);
    const float inverse = rough_inverse(b), rough = a * inverse;
    const float near = fmaf(fmaf(-b, rough, a), inverse, rough); // one of the two floats beside the truth
    const float rest = fmaf(-b, near, a), other = ls_from_bits(ls_bits(near) + (floatBitsToInt(rest) >> 31 | 1));
    return pick(abs(fmaf(-b, other, a)) < abs(rest), other, near);
}

float ls_fdiv(float a, float b) {
    const float size = ls_fdiv_in_range(abs(with_exponent(a, BIAS)), abs(with_exponent(b, BIAS)));
    const float result =
        shifted(ls_from_bits(ls_bits(size) | (ls_bits(a) ^ ls_bits(b)) & SIGN_BIT), exponent(a) - exponent(b));
    // Otherwise a product will do: by 1, or by the inverse of a zero, an infinity or a NaN.
    const uint inverse = pick(exponent(b) == 0, LS_INFINITY_BITS, pick(is_nan(b), LS_NAN_BITS, 0u));
    const float factor = ls_from_bits(ls_bits(b) & SIGN_BIT | pick(is_ordinary(b), ls_bits(1.0), inverse));
    return pick(all(bvec2(is_ordinary(a), is_ordinary(b))), result, ls_fmul(a, factor));
}

// For an x that is not below zero.
float sqrtf(float x) {
    const int power = exponent(x) - BIAS;
    const uint square = significand(x) << (power & 1);
    const float inverse = inversesqrt(float(square) * LS_POW2(23));
    uint root = uint(float(square) * LS_POW2(23) * inverse);
    root += int(roundEven(float(int((square << FRACTION_BITS) - root * root)) * inverse * 0.5));
    const int rest = int((square << FRACTION_BITS) - root * root);
    root += int(rest > int(root)) - int(rest <= -int(root));
    return pick(is_ordinary(x), from_significand(root, power >> 1), pick(exponent(x) == 0, 0.0, x));
}

float ls_inverse_root(float x) {
    const float root = sqrtf(x);
    return pick(is_ordinary(root), ls_fdiv_in_range(1, root), pick(is_nan(root), root, 0.0));
}

// floor(total * fraction / 2^64)
uint64_t ls_fraction_of(uint64_t total, uint64_t fraction) {
    const u64vec2 a = u64vec2(unpackUint2x32(total)), b = u64vec2(unpackUint2x32(fraction));
    const uint64_t middle = a.y * b.x + (a.x * b.x >> 32), other = a.x * b.y + uint(middle);
    return a.y * b.y + (middle >> 32) + (other >> 32);
}

// ---- Conversions ----

const uint F16_SHIFT = 13, F16_REBIAS = (127 - 15) << 23, F16_INFINITY = 0x7C00, F16_LEAST_NORMAL = 0x0400;

float emulated_from_f16(uint half_bits) {
    const uint size = half_bits & 0x7FFF;
    const uint normal = (size << F16_SHIFT) + pick(size >= F16_INFINITY, 2 * F16_REBIAS, F16_REBIAS);
    const uint small = ls_bits(float(size) * LS_POW2(-24));
    return ls_from_bits((half_bits & 0x8000) << 16 | pick(size >= F16_LEAST_NORMAL, normal, small));
}

uint emulated_to_f16(float x) {
    const uint size = ls_magnitude(x);
    const uint normal = min((size - F16_REBIAS + 0xFFF + (size >> F16_SHIFT & 1)) >> F16_SHIFT, F16_INFINITY);
    const uint small = ls_bits(ls_fadd(ls_from_bits(size), 0.5)) - ls_bits(0.5); // beside 0.5, the last place is 2^-24
    return ls_bits(x) >> 16 & 0x8000 | pick(is_nan(x), 0x7E00u, pick(size < ls_bits(LS_POW2(-14)), small, normal));
}

// Two values of a 16-bit type, to and from a word.
vec2 widen(uint word, uint type) {
    if (type == BF16) return vec2(flush(ls_from_bits(word << 16)), flush(ls_from_bits(word & 0xFFFF0000u)));
    return HALVES != 0 ? unpackHalf2x16(word) : vec2(emulated_from_f16(word), emulated_from_f16(word >> 16));
}

uint rounded_to_bf16(float x) { return pick(isnan(x), LS_NAN_BITS, ls_bits(x) + 0x7FFF + (ls_bits(x) >> 16 & 1)); }

uint narrow(vec2 x, uint type) {
    if (type == BF16) return rounded_to_bf16(x.x) >> 16 | rounded_to_bf16(x.y) & 0xFFFF0000u;
    return HALVES != 0 ? packHalf2x16(x) : emulated_to_f16(x.x) | emulated_to_f16(x.y) << 16;
}

// ---- The rest of the GLSL side of numerics/language.h and lockstep/scalar.h ----

#define LS_GLSL
#define LS_INLINE
#define LS_CAST(type, x) type(x)
#define LS_INOUT(type) inout type
#define LS_DEREF(name) name
#define LS_EACH EACH
#define LS_SELECT pick
#define INFINITY ls_from_bits(LS_INFINITY_BITS)
#define ls_activation uint
#define ls_map_kind uint
#define ls_row_kind uint
#define ls_plus ls_fadd
#define ls_minus ls_fsub
#define ls_times ls_fmul
#define ls_fma fmaf
#define ls_inverse(x) ls_fdiv(1, x)
#define ceilf ceil
#define ls_saturated_fma(a, b, c) clamp(fmaf(a, b, c), 0.0, 1.0) // anything for NaN, which attention never uses
#define fabsf(x) ls_from_bits(ls_magnitude(x))
