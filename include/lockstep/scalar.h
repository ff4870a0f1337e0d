/* The part of the numerics contract that lockstep/warp.cuh needs, written once for C, CUDA and our shaders.
 *
 * In device code each step is one PTX instruction with its rounding and flushing spelled out, so no compiler flag can
 * change a result. Host code gets the contract's bits only with -ffp-contract=off and with subnormals flushed. */
#ifndef LOCKSTEP_SCALAR_H
#define LOCKSTEP_SCALAR_H

#ifndef LS_GLSL /* the shaders bring their own of these */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define LS_INLINE static __host__ __device__ __forceinline__
#else
#define LS_INLINE static inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define LS_EXACT(instruction, expression, ...)                                                                         \
    float result;                                                                                                      \
    asm(instruction : "=f"(result) : __VA_ARGS__);                                                                     \
    return result
#else
#define LS_EXACT(instruction, expression, ...) return expression
#endif

LS_INLINE float ls_plus(float a, float b) { LS_EXACT("add.rn.ftz.f32 %0, %1, %2;", a + b, "f"(a), "f"(b)); }
LS_INLINE float ls_minus(float a, float b) { LS_EXACT("sub.rn.ftz.f32 %0, %1, %2;", a - b, "f"(a), "f"(b)); }
LS_INLINE float ls_times(float a, float b) { LS_EXACT("mul.rn.ftz.f32 %0, %1, %2;", (a * b), "f"(a), "f"(b)); }
LS_INLINE float ls_inverse(float a) { LS_EXACT("rcp.rn.ftz.f32 %0, %1;", 1.0F / a, "f"(a)); }

LS_INLINE float ls_fma(float a, float b, float c) {
    LS_EXACT("fma.rn.ftz.f32 %0, %1, %2, %3;", fmaf(a, b, c), "f"(a), "f"(b), "f"(c));
}

#undef LS_EXACT

LS_INLINE uint32_t ls_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LS_INLINE float ls_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

enum {
    LS_SUM_LANES = 256, /* a row sum adds element i to lane i % 256... */
    LS_SUM_CHUNK = 1024 /* ...within chunks of this many */
};
#endif

/* Adding 1.5 * 2^23 rounds a float below 2^22 to an integer, which then stands in the low bits of the sum. */
#define LS_MAGIC 12582912.0F
#define LS_MAGIC_BITS 0x4B400000

#define LS_EXP_FLOOR (-44.0F) /* below this exp is +0, which keeps its products clear of the subnormals */
#define LS_LOG2_E 1.44269502F
#define LS_LN2_HIGH 0.693147182F
#define LS_LN2_LOW (-1.90465421e-09F)
#define LS_EXP_C2 0.49999994F
#define LS_EXP_C3 0.166665196F
#define LS_EXP_C4 0.0416683927F
#define LS_EXP_C5 0.00836875848F
#define LS_EXP_C6 0.00138145254F

/* e^x = 2^n * e^r, with a minimax polynomial on |r| <= ln(2) / 2. */
#define LS_EXP_REDUCED(x, n) ls_fma(n, -LS_LN2_LOW, ls_fma(n, -LS_LN2_HIGH, x))
#define LS_EXP_TAIL(r) ls_fma(ls_fma(ls_fma(ls_fma(LS_EXP_C6, r, LS_EXP_C5), r, LS_EXP_C4), r, LS_EXP_C3), r, LS_EXP_C2)
#define LS_EXP_POLYNOMIAL(r) ls_fma(ls_fma(LS_EXP_TAIL(r), r, 1.0F), r, 1.0F)

/* For x <= 0, and NaN for NaN. */
LS_INLINE float ls_exp(float x) {
    const float shifted = ls_fma(x, LS_LOG2_E, LS_MAGIC), n = ls_minus(shifted, LS_MAGIC), r = LS_EXP_REDUCED(x, n);
    const float e = ls_times(LS_EXP_POLYNOMIAL(r), ls_from_bits((ls_bits(shifted) << 23) + ls_bits(1.0F)));
    return x < LS_EXP_FLOOR ? 0.0F : e;
}

/* The same but 0 for NaN, which saves an instruction. */
LS_INLINE float ls_exp_or_zero(float x) {
    const float shifted = ls_fma(x, LS_LOG2_E, LS_MAGIC), n = ls_minus(shifted, LS_MAGIC), r = LS_EXP_REDUCED(x, n);
    const float fraction = LS_EXP_POLYNOMIAL(r);
    return x >= LS_EXP_FLOOR ? ls_from_bits(ls_bits(fraction) + (ls_bits(shifted) << 23)) : 0.0F;
}

/* What a softmax subtracts, given its largest element, and what it multiplies by, given its sum. Both are 0 where every
 * element is masked, so that the result is zeros and not NaN. */
LS_INLINE float ls_softmax_origin(float top) { return top == -INFINITY ? 0.0F : top; }
LS_INLINE float ls_softmax_factor(float sum) { return sum == 0 ? 0.0F : ls_inverse(sum); }

#endif
