/* Vectors of 16 lanes on NEON, as four registers, with or without the dot-product and i8mm extensions. simd/simd.h says
 * what the operations mean. */
#ifndef LS_BACKEND_CPU_ARM_NEON_VECTOR_H
#define LS_BACKEND_CPU_ARM_NEON_VECTOR_H

#include "numerics/maths.h"

#include <arm_neon.h>

/* Register tiles, for 32 registers. */
enum {
    LS_TILE_PANELS = 1,
    LS_TILE_TOKENS = 4,
    LS_FLOAT_TILE_TOKENS = 5,
    LS_LONE_TOKEN_PANELS = 2,
    LS_ATTENTION_PANELS = 1
};

typedef struct {
    float32x4_t part[4];
} ls_vf;
typedef struct {
    int32x4_t part[4];
} ls_vi;

/* A vector whose part i is the expression. */
#define RETURN_PARTS(type, ...)                                                                                        \
    type result;                                                                                                       \
    _Pragma("GCC unroll 4") for (size_t i = 0; i < 4; i++) result.part[i] = __VA_ARGS__;                               \
    return result

#define BYTES(x) vreinterpretq_s8_s32(x)
#define HALVES(x) vreinterpretq_s16_s32(x)
#define UNSIGNED(x) vreinterpretq_u32_s32(x)
#define SIGNED(x) vreinterpretq_s32_u32(x)

LS_INLINE ls_vf ls_vf_splat(float x) { RETURN_PARTS(ls_vf, vdupq_n_f32(x)); }
LS_INLINE ls_vi ls_vi_splat(int32_t x) { RETURN_PARTS(ls_vi, vdupq_n_s32(x)); }
LS_INLINE ls_vi ls_vf_bits(ls_vf a) { RETURN_PARTS(ls_vi, vreinterpretq_s32_f32(a.part[i])); }
LS_INLINE ls_vf ls_vf_from_bits(ls_vi a) { RETURN_PARTS(ls_vf, vreinterpretq_f32_s32(a.part[i])); }
LS_INLINE ls_vf ls_vf_from_int(ls_vi a) { RETURN_PARTS(ls_vf, vcvtq_f32_s32(a.part[i])); }
LS_INLINE ls_vi ls_vf_round(ls_vf a) { RETURN_PARTS(ls_vi, vcvtnq_s32_f32(a.part[i])); }

LS_INLINE ls_vf ls_vf_add(ls_vf a, ls_vf b) { RETURN_PARTS(ls_vf, vaddq_f32(a.part[i], b.part[i])); }
LS_INLINE ls_vf ls_vf_sub(ls_vf a, ls_vf b) { RETURN_PARTS(ls_vf, vsubq_f32(a.part[i], b.part[i])); }
LS_INLINE ls_vf ls_vf_mul(ls_vf a, ls_vf b) { RETURN_PARTS(ls_vf, vmulq_f32(a.part[i], b.part[i])); }
LS_INLINE ls_vf ls_vf_div(ls_vf a, ls_vf b) { RETURN_PARTS(ls_vf, vdivq_f32(a.part[i], b.part[i])); }
LS_INLINE ls_vf ls_vf_fma(ls_vf a, ls_vf b, ls_vf c) {
    RETURN_PARTS(ls_vf, vfmaq_f32(c.part[i], a.part[i], b.part[i]));
}
LS_INLINE ls_vi ls_vi_and(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, vandq_s32(a.part[i], b.part[i])); }
LS_INLINE ls_vi ls_vi_xor(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, veorq_s32(a.part[i], b.part[i])); }
LS_INLINE ls_vi ls_vi_max(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, vmaxq_s32(a.part[i], b.part[i])); }
LS_INLINE ls_vi ls_vi_left(ls_vi a, int n) { RETURN_PARTS(ls_vi, SIGNED(UNSIGNED(a.part[i]) << n)); }
LS_INLINE ls_vi ls_vi_right(ls_vi a, int n) { RETURN_PARTS(ls_vi, SIGNED(UNSIGNED(a.part[i]) >> n)); }

/* As unsigned numbers, which may wrap. */
LS_INLINE ls_vi ls_vi_add(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, SIGNED(UNSIGNED(a.part[i]) + UNSIGNED(b.part[i]))); }
LS_INLINE ls_vi ls_vi_sub(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, SIGNED(UNSIGNED(a.part[i]) - UNSIGNED(b.part[i]))); }

LS_INLINE ls_vi ls_vi_right_signed(ls_vi a, int n) { RETURN_PARTS(ls_vi, vshlq_s32(a.part[i], vdupq_n_s32(-n))); }
LS_INLINE ls_vi ls_vi_right_signed_i16(ls_vi a, int n) {
    RETURN_PARTS(ls_vi, vreinterpretq_s32_s16(vshlq_s16(HALVES(a.part[i]), vdupq_n_s16((int16_t)-n))));
}
LS_INLINE ls_vi ls_vi_sub_i16(ls_vi a, ls_vi b) {
    RETURN_PARTS(ls_vi, vreinterpretq_s32_s16(vsubq_s16(HALVES(a.part[i]), HALVES(b.part[i]))));
}

LS_INLINE ls_vi ls_vi_signed_bytes(ls_vi a, unsigned odd) {
    RETURN_PARTS(ls_vi,
                 vreinterpretq_s32_s16(vshrq_n_s16(odd ? HALVES(a.part[i]) : vshlq_n_s16(HALVES(a.part[i]), 8), 8)));
}

LS_INLINE ls_vi ls_vi_look_up(uint64_t low, uint64_t high, ls_vi a) {
    const uint8x16_t table = vcombine_u8(vcreate_u8(low), vcreate_u8(high));
    RETURN_PARTS(ls_vi, vreinterpretq_s32_u8(vqtbl1q_u8(table, vreinterpretq_u8_s32(a.part[i]))));
}

LS_INLINE ls_vf ls_vf_times_power(ls_vf a, ls_vf n, ls_vf shifted) {
    (void)n;
    return ls_vf_mul(a, ls_vf_from_bits(ls_vi_add(ls_vi_left(ls_vf_bits(shifted), 23), ls_vf_bits(ls_vf_splat(1)))));
}

/* ---- Masks ---- */

typedef struct {
    uint32x4_t part[4];
} ls_mask;

LS_INLINE ls_mask ls_mask_first(size_t n) {
    const uint32x4_t lanes = {0, 1, 2, 3};
    RETURN_PARTS(ls_mask, vcltq_u32(lanes + 4 * (uint32_t)i, vdupq_n_u32(n < 16 ? (uint32_t)n : 16)));
}

LS_INLINE unsigned ls_mask_bits(ls_mask m) {
    const uint32x4_t bits = {1, 2, 4, 8};
    return vaddvq_u32((m.part[0] & bits) | (m.part[1] & bits << 4) | (m.part[2] & bits << 8) |
                      (m.part[3] & bits << 12));
}

LS_INLINE ls_mask ls_vf_less(ls_vf a, ls_vf b) { RETURN_PARTS(ls_mask, vcltq_f32(a.part[i], b.part[i])); }
LS_INLINE ls_mask ls_vf_is_nan(ls_vf a) { RETURN_PARTS(ls_mask, vmvnq_u32(vceqq_f32(a.part[i], a.part[i]))); }
LS_INLINE ls_vf ls_vf_select(ls_mask m, ls_vf a, ls_vf b) {
    RETURN_PARTS(ls_vf, vbslq_f32(m.part[i], a.part[i], b.part[i]));
}

/* Arm's own maxima treat NaNs in other ways. */
LS_INLINE ls_vf ls_vf_max(ls_vf a, ls_vf b) { return ls_vf_select(ls_vf_less(b, a), a, b); }

LS_INLINE ls_vf ls_vf_saturate(ls_vf a) {
    a = ls_vf_max(a, ls_vf_splat(0));
    RETURN_PARTS(ls_vf, vminq_f32(a.part[i], vdupq_n_f32(1)));
}

/* ---- Memory. There are no masked accesses, so part of a vector goes by way of the stack ---- */

LS_INLINE ls_vi ls_vi_load(const void *p) {
    RETURN_PARTS(ls_vi, vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)p + 16 * i)));
}

LS_INLINE void ls_vi_store(void *p, ls_vi a) {
    _Pragma("GCC unroll 4") for (size_t i = 0; i < 4; i++)
        vst1q_u8((uint8_t *)p + 16 * i, vreinterpretq_u8_s32(a.part[i]));
}

LS_INLINE ls_vi ls_vi_load_splat(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return ls_vi_splat(word);
}

LS_INLINE ls_vf ls_vf_load_part(const float *p, size_t n) {
    float lanes[16] = {0};
    memcpy(lanes, p, n * sizeof *p);
    return ls_vf_from_bits(ls_vi_load(lanes));
}

LS_INLINE void ls_vf_store_part(float *p, size_t n, ls_vf a) {
    float lanes[16];
    ls_vi_store(lanes, ls_vf_bits(a));
    memcpy(p, lanes, n * sizeof *p);
}

/* The lower halves of the lanes in parts i and i + 1. */
LS_INLINE int16x8_t narrowed(ls_vi a, size_t i) { return vuzp1q_s16(HALVES(a.part[i]), HALVES(a.part[i + 1])); }

LS_INLINE void ls_vi_store_i16(int16_t *p, ls_vi a) {
    vst1q_s16(p, narrowed(a, 0));
    vst1q_s16(p + 8, narrowed(a, 2));
}

LS_INLINE void ls_vi_store_i8(int8_t *p, ls_vi a) {
    vst1q_s8(p, vuzp1q_s8(vreinterpretq_s8_s16(narrowed(a, 0)), vreinterpretq_s8_s16(narrowed(a, 2))));
}

/* Arm's cores notice a stream of stores for themselves. */
LS_INLINE void ls_stream_fence(void) {}
LS_INLINE void ls_vf_stream(float *p, ls_vf a) { ls_vi_store(p, ls_vf_bits(a)); }

/* ---- 16-bit floats ---- */

typedef struct {
    uint16x4_t part[4];
} ls_vh;

LS_INLINE ls_vh load_halves(const void *p) { RETURN_PARTS(ls_vh, vld1_u16((const uint16_t *)p + 4 * i)); }
LS_INLINE void ls_vh_stream(uint16_t *p, ls_vh a) { memcpy(p, &a, sizeof a); }
LS_INLINE void ls_vh_store_part(uint16_t *p, size_t n, ls_vh a) { memcpy(p, &a, n * sizeof *p); }

LS_INLINE ls_vh ls_vh_load_part(const uint16_t *p, size_t n) {
    uint16_t lanes[16] = {0};
    memcpy(lanes, p, n * sizeof *p);
    return load_halves(lanes);
}

LS_INLINE ls_vf ls_vf_from_f16(ls_vh a) { RETURN_PARTS(ls_vf, vcvt_f32_f16(vreinterpret_f16_u16(a.part[i]))); }
LS_INLINE ls_vi ls_vi_from_u16(ls_vh a) { RETURN_PARTS(ls_vi, SIGNED(vmovl_u16(a.part[i]))); }
LS_INLINE ls_vh ls_vf_to_f16(ls_vf a) { RETURN_PARTS(ls_vh, vreinterpret_u16_f16(vcvt_f16_f32(a.part[i]))); }
LS_INLINE ls_vh ls_vi_upper_halves(ls_vi a) { RETURN_PARTS(ls_vh, vshrn_n_u32(UNSIGNED(a.part[i]), 16)); }
LS_INLINE ls_vf ls_vf_load_f16(const void *p) { return ls_vf_from_f16(load_halves(p)); }
LS_INLINE ls_vi ls_vi_load_u16(const void *p) { return ls_vi_from_u16(load_halves(p)); }

LS_INLINE ls_vi ls_vi_load_u8(const uint8_t *p) {
    const uint16x8_t low = vmovl_u8(vld1_u8(p)), high = vmovl_u8(vld1_u8(p + 8));
    return ls_vi_from_u16((ls_vh){{vget_low_u16(low), vget_high_u16(low), vget_low_u16(high), vget_high_u16(high)}});
}

/* ---- Across lanes ---- */

LS_INLINE ls_vf zip(ls_vf a, ls_vf b, size_t first) {
    RETURN_PARTS(ls_vf, vzipq_f32(a.part[first + i / 2], b.part[first + i / 2]).val[i % 2]);
}

LS_INLINE ls_vf unzip(ls_vf a, ls_vf b, size_t odd) {
    RETURN_PARTS(ls_vf, vuzpq_f32((i < 2 ? a : b).part[2 * i % 4], (i < 2 ? a : b).part[2 * i % 4 + 1]).val[odd]);
}

LS_INLINE ls_vf ls_vf_zip_low(ls_vf a, ls_vf b) { return zip(a, b, 0); }
LS_INLINE ls_vf ls_vf_zip_high(ls_vf a, ls_vf b) { return zip(a, b, 2); }
LS_INLINE ls_vf ls_vf_evens(ls_vf a, ls_vf b) { return unzip(a, b, 0); }
LS_INLINE ls_vf ls_vf_odds(ls_vf a, ls_vf b) { return unzip(a, b, 1); }

#define FOLD(op, a) op(op((a).part[0], (a).part[1]), op((a).part[2], (a).part[3]))

LS_INLINE float ls_vf_sum_by_pairs(ls_vf a) {
    const float32x4_t fours = FOLD(vpaddq_f32, a);
    return vpadds_f32(vget_low_f32(vpaddq_f32(fours, fours)));
}

LS_INLINE float ls_vf_sum_of_halves(ls_vf a) {
    const float32x4_t twos = vpaddq_f32(vaddq_f32(a.part[0], a.part[2]), vaddq_f32(a.part[1], a.part[3]));
    return vpadds_f32(vget_low_f32(vpaddq_f32(twos, twos)));
}

LS_INLINE float ls_vf_largest(ls_vf a) { return vmaxvq_f32(FOLD(vmaxq_f32, a)) + 0.0F; }
LS_INLINE int32_t ls_vi_total(ls_vi a) { return vaddvq_s32(FOLD(vpaddq_s32, a)); }
LS_INLINE int32_t ls_vi_largest(ls_vi a) { return vmaxvq_s32(FOLD(vmaxq_s32, a)); }

/* ---- Integer dots ---- */

LS_INLINE int32x4_t pair_dots(int16x8_t a, int16x8_t b) {
    return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

LS_INLINE ls_vi dots_i16(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, pair_dots(HALVES(a.part[i]), HALVES(b.part[i]))); }
LS_INLINE ls_vi ls_dot_i16(ls_vi sum, ls_vi a, ls_vi b) { return ls_vi_add(sum, dots_i16(a, b)); }

#ifdef __ARM_FEATURE_DOTPROD
enum { LS_DOT_BITS = 8, LS_DOT_ROOM = 1 << 20, LS_DOTS_ARE_SIGNED = true };

LS_INLINE ls_vi ls_dots_add(ls_vi dots, ls_vi codes, ls_vi inputs) {
    RETURN_PARTS(ls_vi, vdotq_s32(dots.part[i], BYTES(codes.part[i]), BYTES(inputs.part[i])));
}
#else
/* Two products are summed in 16 bits, which leaves the codes seven. */
enum { LS_DOT_BITS = 7, LS_DOT_ROOM = 1 << 20, LS_DOTS_ARE_SIGNED = false };

LS_INLINE int16x8_t byte_pair_dots(int8x16_t a, int8x16_t b) {
    return vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
}

LS_INLINE ls_vi ls_dots_add(ls_vi dots, ls_vi codes, ls_vi inputs) {
    RETURN_PARTS(ls_vi, vpadalq_s16(dots.part[i], byte_pair_dots(BYTES(codes.part[i]), BYTES(inputs.part[i]))));
}
#endif

#ifdef __ARM_FEATURE_MATMUL_INT8
#define LS_MATRIX_DOTS 1
#define DOUBLES(x) vreinterpretq_s64_s32(x)

LS_INLINE int32x4_t same_halves(int32x4_t a, int32x4_t b, size_t upper) {
    return vreinterpretq_s32_s64(upper ? vzip2q_s64(DOUBLES(a), DOUBLES(b)) : vzip1q_s64(DOUBLES(a), DOUBLES(b)));
}

/* A register of a matrix has two rows of the first token, and then those of the second. */
LS_INLINE ls_vi ls_matrix_dots_join(ls_vi first, ls_vi second, size_t half) {
    RETURN_PARTS(ls_vi, same_halves(first.part[2 * half + i / 2], second.part[2 * half + i / 2], i % 2));
}

LS_INLINE ls_vi ls_matrix_dots_split(ls_vi low, ls_vi high, size_t token) {
    RETURN_PARTS(ls_vi,
                 same_halves((i < 2 ? low : high).part[2 * i % 4], (i < 2 ? low : high).part[2 * i % 4 + 1], token));
}

LS_INLINE ls_vi ls_matrix_dots_add(ls_vi dots, ls_vi codes, const int8_t *first, const int8_t *second) {
    const int8x16_t inputs = vcombine_s8(vld1_s8(first), vld1_s8(second));
    RETURN_PARTS(ls_vi, vmmlaq_s32(dots.part[i], inputs, BYTES(codes.part[i])));
}
#endif

LS_INLINE ls_vi ls_dots_subscale(ls_vi pair, unsigned half) {
    if (!half) pair = ls_vi_left(pair, 16);
    RETURN_PARTS(ls_vi, vshrq_n_s32(pair.part[i], 16));
}

LS_INLINE ls_vi ls_vi_mul(ls_vi a, ls_vi b) { RETURN_PARTS(ls_vi, vmulq_s32(a.part[i], b.part[i])); }

#endif
