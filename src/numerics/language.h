/* The subset of C, CUDA and GLSL in which the contract's scalar maths is written, once, in this folder.
 *
 * - Float arithmetic is ls_fadd, ls_fsub, ls_fmul, ls_fdiv, ls_fneg, fmaf, fabsf, ceilf and sqrtf, never an operator:
 *   Vulkan does not promise exact results, so the shaders build these in vulkan/common/exact.glsl. Comparisons are
 * plain.
 * - A float constant is decimal, with the nine digits that name an f32 exactly, or else LS_POW2(n).
 * - Types are float, bool, int32_t, uint32_t, uint64_t, fixed arrays and LS_STRUCT. LS_INOUT replaces a pointer.
 * - A condition is a bool. LS_SELECT is a ?: that a shader computes with no branch.
 * - What shaders cannot read or do not need stands under #ifndef LS_GLSL. Shaders get these enums from interface.h.
 *
 * This file is the C and CUDA side, with the storage types. Callers round to nearest and flush subnormals. */
#ifndef LS_NUMERICS_LANGUAGE_H
#define LS_NUMERICS_LANGUAGE_H

#include "lockstep/scalar.h"

#ifndef LS_GLSL
#include <lockstep/kernels.h>

#ifdef __CUDACC__
#define LS_CONSTANT static __host__ __device__ constexpr
#else
#define LS_CONSTANT LS_INLINE
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types and names */
#define LS_STRUCT(name)                                                                                                \
    typedef struct name name;                                                                                          \
    struct name
#define LS_CAST(type, x) ((type)(x))
#define LS_INOUT(type) type * /* a parameter that is changed, as LS_DEREF(name) */
#define LS_DEREF(name) (*name)
#define LS_EACH(i, count) for (size_t i = 0; i < (count); i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define LS_SELECT(condition, yes, no) ((condition) ? (yes) : (no))
#define LS_POW2(n) ls_from_bits((uint32_t)(127 + (n)) << 23)

#define LS_NAN_BITS 0x7FC00000U
#define LS_INFINITY_BITS 0x7F800000U

#define ls_fadd(a, b) ((a) + (b))
#define ls_fsub(a, b) ((a) - (b))
#define ls_fmul(a, b) ((a) * (b))
#define ls_fdiv(a, b) ((a) / (b))
#define ls_fneg(a) (-(a))

/* a / b, where b and the quotient are within 2^-111 to 2^111, and a is from 2^-64 up; otherwise anything. On a GPU
 * these are the steps of any division, without the branch for other operands, which would keep two from overlapping. */
LS_INLINE float ls_fdiv_in_range(float a, float b) {
#ifdef __CUDA_ARCH__
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    inverse = fmaf(inverse, fmaf(-b, inverse, 1), inverse);
    const float quotient = a * inverse;
    return fmaf(inverse, fmaf(-b, quotient, a), quotient);
#else
    return a / b;
#endif
}

/* a * b + c brought into 0 to 1, and 0 for NaN. */
LS_INLINE float ls_saturated_fma(float a, float b, float c) {
#ifdef __CUDA_ARCH__
    asm("fma.rn.ftz.sat.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
    return a;
#else
    const float x = fmaf(a, b, c);
    return x > 0 ? (x < 1 ? x : 1) : 0;
#endif
}

/* 1 / sqrt(x), rounded twice; or 0 for 0. */
LS_INLINE float ls_inverse_root(float x) { return ls_softmax_factor(sqrtf(x)); }

/* |x| as an integer. Its order is that of the magnitudes, with NaN on top, so a maximum of these has one answer. */
LS_INLINE uint32_t ls_magnitude(float x) { return ls_bits(x) & 0x7FFFFFFFU; }

/* floor(total * fraction / 2^64) */
LS_INLINE uint64_t ls_fraction_of(uint64_t total, uint64_t fraction) {
    return (uint64_t)(__extension__(unsigned __int128) total * fraction >> 64);
}

/* ---- Storage types ---- */

LS_INLINE float ls_flush(float x) { return ls_bits(x) & LS_INFINITY_BITS ? x : ls_from_bits(ls_bits(x) & 0x80000000U); }

LS_INLINE float ls_bf16_to_f32(uint16_t h) { return ls_from_bits((uint32_t)h << 16); }

/* Masks, and not branches, so that a loop of these is vectorized. */
LS_INLINE float ls_f16_to_f32(uint16_t h) {
    const int32_t rest = h & 0x7FFF;
    const uint32_t special = 0U - (rest >= 0x7C00), small = 0U - (rest < 0x0400);
    const uint32_t normal = (((uint32_t)rest << 13) + ((127 - 15) << 23)) | (special & LS_INFINITY_BITS);
    const uint32_t subnormal = ls_bits((float)rest * 0x1p-24F); /* which is normal in f32 */
    return ls_from_bits((uint32_t)(h & 0x8000) << 16 | (normal & ~small) | (subnormal & small));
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

#endif
#endif
