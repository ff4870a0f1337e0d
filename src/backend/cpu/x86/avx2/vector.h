/* Vectors of 16 lanes on AVX2, as two registers, with or without AVX-VNNI. simd/simd.h says what the operations mean.
 */
#ifndef LS_BACKEND_CPU_X86_AVX2_VECTOR_H
#define LS_BACKEND_CPU_X86_AVX2_VECTOR_H

#include "numerics/maths.h"

#include <immintrin.h>

/* Register tiles, for 16 registers. */
enum {
    LS_TILE_PANELS = 1,
    LS_TILE_TOKENS = 4,
    LS_FLOAT_TILE_TOKENS = 6,
    LS_LONE_TOKEN_PANELS = 2,
    LS_ATTENTION_PANELS = 1
};

typedef struct {
    __m256 low, high;
} ls_vf;
typedef struct {
    __m256i low, high;
} ls_vi;

#define HALVES1(type, op, a) ((type){op((a).low), op((a).high)})
#define HALVES2(type, op, a, b) ((type){op((a).low, (b).low), op((a).high, (b).high)})

LS_INLINE ls_vf ls_vf_splat(float x) { return (ls_vf){_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
LS_INLINE ls_vi ls_vi_splat(int32_t x) { return (ls_vi){_mm256_set1_epi32(x), _mm256_set1_epi32(x)}; }
LS_INLINE ls_vi ls_vf_bits(ls_vf a) { return HALVES1(ls_vi, _mm256_castps_si256, a); }
LS_INLINE ls_vf ls_vf_from_bits(ls_vi a) { return HALVES1(ls_vf, _mm256_castsi256_ps, a); }
LS_INLINE ls_vf ls_vf_from_int(ls_vi a) { return HALVES1(ls_vf, _mm256_cvtepi32_ps, a); }
LS_INLINE ls_vi ls_vf_round(ls_vf a) { return HALVES1(ls_vi, _mm256_cvtps_epi32, a); }

LS_INLINE ls_vf ls_vf_add(ls_vf a, ls_vf b) { return HALVES2(ls_vf, _mm256_add_ps, a, b); }
LS_INLINE ls_vf ls_vf_sub(ls_vf a, ls_vf b) { return HALVES2(ls_vf, _mm256_sub_ps, a, b); }
LS_INLINE ls_vf ls_vf_mul(ls_vf a, ls_vf b) { return HALVES2(ls_vf, _mm256_mul_ps, a, b); }
LS_INLINE ls_vf ls_vf_div(ls_vf a, ls_vf b) { return HALVES2(ls_vf, _mm256_div_ps, a, b); }
LS_INLINE ls_vf ls_vf_max(ls_vf a, ls_vf b) { return HALVES2(ls_vf, _mm256_max_ps, a, b); }
LS_INLINE ls_vi ls_vi_add(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_add_epi32, a, b); }
LS_INLINE ls_vi ls_vi_sub(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_sub_epi32, a, b); }
LS_INLINE ls_vi ls_vi_and(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_and_si256, a, b); }
LS_INLINE ls_vi ls_vi_xor(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_xor_si256, a, b); }
LS_INLINE ls_vi ls_vi_max(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_max_epi32, a, b); }

LS_INLINE ls_vf ls_vf_saturate(ls_vf a) {
    a = ls_vf_max(a, ls_vf_splat(0));
    return HALVES2(ls_vf, _mm256_min_ps, a, ls_vf_splat(1));
}

LS_INLINE ls_vf ls_vf_fma(ls_vf a, ls_vf b, ls_vf c) {
    return (ls_vf){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

LS_INLINE ls_vi ls_vi_left(ls_vi a, int n) {
    return (ls_vi){_mm256_slli_epi32(a.low, n), _mm256_slli_epi32(a.high, n)};
}
LS_INLINE ls_vi ls_vi_right(ls_vi a, int n) {
    return (ls_vi){_mm256_srli_epi32(a.low, n), _mm256_srli_epi32(a.high, n)};
}
LS_INLINE ls_vi ls_vi_right_signed(ls_vi a, int n) {
    return (ls_vi){_mm256_srai_epi32(a.low, n), _mm256_srai_epi32(a.high, n)};
}
LS_INLINE ls_vi ls_vi_right_signed_i16(ls_vi a, int n) {
    return (ls_vi){_mm256_srai_epi16(a.low, n), _mm256_srai_epi16(a.high, n)};
}
LS_INLINE ls_vi ls_vi_sub_i16(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_sub_epi16, a, b); }

LS_INLINE ls_vi left_16(ls_vi a, int n) { return (ls_vi){_mm256_slli_epi16(a.low, n), _mm256_slli_epi16(a.high, n)}; }

LS_INLINE ls_vi ls_vi_signed_bytes(ls_vi a, unsigned odd) { return ls_vi_right_signed_i16(odd ? a : left_16(a, 8), 8); }

LS_INLINE ls_vi sixteen_bytes(uint64_t low, uint64_t high) {
    const __m256i twice = _mm256_set_epi64x((int64_t)high, (int64_t)low, (int64_t)high, (int64_t)low);
    return (ls_vi){twice, twice};
}

LS_INLINE ls_vi ls_vi_look_up(uint64_t low, uint64_t high, ls_vi a) {
    const ls_vi table = sixteen_bytes(low, high);
    return HALVES2(ls_vi, _mm256_shuffle_epi8, table, a);
}

LS_INLINE ls_vf ls_vf_times_power(ls_vf a, ls_vf n, ls_vf shifted) {
    (void)n;
    return ls_vf_mul(a, ls_vf_from_bits(ls_vi_add(ls_vi_left(ls_vf_bits(shifted), 23), ls_vf_bits(ls_vf_splat(1)))));
}

/* ---- Masks ---- */

typedef ls_vf ls_mask;

LS_INLINE ls_mask ls_mask_first(size_t n) {
    const ls_vi lanes = {_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15)};
    const ls_vi count = ls_vi_splat(n < 16 ? (int32_t)n : 16);
    return ls_vf_from_bits(HALVES2(ls_vi, _mm256_cmpgt_epi32, count, lanes));
}

LS_INLINE unsigned ls_mask_bits(ls_mask m) {
    return (unsigned)(_mm256_movemask_ps(m.low) | _mm256_movemask_ps(m.high) << 8);
}

LS_INLINE ls_mask ls_vf_less(ls_vf a, ls_vf b) {
    return (ls_mask){_mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ), _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ)};
}

LS_INLINE ls_mask ls_vf_is_nan(ls_vf a) {
    return (ls_mask){_mm256_cmp_ps(a.low, a.low, _CMP_UNORD_Q), _mm256_cmp_ps(a.high, a.high, _CMP_UNORD_Q)};
}

LS_INLINE ls_vf ls_vf_select(ls_mask m, ls_vf a, ls_vf b) {
    return (ls_vf){_mm256_blendv_ps(b.low, a.low, m.low), _mm256_blendv_ps(b.high, a.high, m.high)};
}

/* ---- Memory ---- */

/* As two loads, which fold into the conversions. */
LS_INLINE ls_vf ls_vf_load_f16(const void *p) {
    const __m128i *halves = p;
    return (ls_vf){_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
}

LS_INLINE ls_vi ls_vi_load_u8(const uint8_t *p) {
    return (ls_vi){_mm256_cvtepu8_epi32(_mm_loadu_si64(p)), _mm256_cvtepu8_epi32(_mm_loadu_si64(p + 8))};
}

LS_INLINE ls_vi ls_vi_load_u16(const void *p) {
    const __m128i *halves = p;
    return (ls_vi){_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)), _mm256_cvtepu16_epi32(_mm_loadu_si128(halves + 1))};
}

LS_INLINE ls_vi ls_vi_load(const void *p) {
    return (ls_vi){_mm256_loadu_si256((const __m256i *)p), _mm256_loadu_si256((const __m256i *)p + 1)};
}

LS_INLINE ls_vi ls_vi_load_splat(const void *p) {
    const __m256i word = _mm256_castps_si256(_mm256_broadcast_ss((const float *)p));
    return (ls_vi){word, word};
}

LS_INLINE void ls_vi_store(void *p, ls_vi a) {
    _mm256_storeu_si256((__m256i *)p, a.low);
    _mm256_storeu_si256((__m256i *)p + 1, a.high);
}

LS_INLINE ls_vf ls_vf_load_part(const float *p, size_t n) {
    const ls_vi m = ls_vf_bits(ls_mask_first(n));
    return (ls_vf){_mm256_maskload_ps(p, m.low), _mm256_maskload_ps(p + 8, m.high)};
}

LS_INLINE void ls_vf_store_part(float *p, size_t n, ls_vf a) {
    const ls_vi m = ls_vf_bits(ls_mask_first(n));
    _mm256_maskstore_ps(p, m.low, a.low);
    _mm256_maskstore_ps(p + 8, m.high, a.high);
}

LS_INLINE void ls_stream_fence(void) { _mm_sfence(); }
LS_INLINE void ls_vf_stream(float *p, ls_vf a) {
    _mm256_stream_ps(p, a.low);
    _mm256_stream_ps(p + 8, a.high);
}

/* The instructions that pack and shuffle work on each 128 bits apart; this puts their quarters back in order. */
LS_INLINE __m256i in_order(__m256i a) { return _mm256_permute4x64_epi64(a, _MM_SHUFFLE(3, 1, 2, 0)); }

LS_INLINE void ls_vi_store_i16(int16_t *p, ls_vi a) {
    _mm256_storeu_si256((__m256i *)p, in_order(_mm256_packs_epi32(a.low, a.high)));
}

LS_INLINE void ls_vi_store_i8(int8_t *p, ls_vi a) {
    const __m256i words = in_order(_mm256_packs_epi32(a.low, a.high));
    _mm_storeu_si128((__m128i *)p, _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

/* ---- 16-bit floats. Masked accesses go by 32 bits, so an odd last element goes by itself ---- */

typedef __m256i ls_vh;

LS_INLINE void ls_vh_stream(uint16_t *p, ls_vh a) { _mm256_stream_si256((__m256i *)p, a); }
LS_INLINE ls_vh ls_vh_load_part(const uint16_t *p, size_t n) {
    const __m256i pairs = _mm256_maskload_epi32((const int *)p, _mm256_castps_si256(ls_mask_first(n / 2).low));
    const __m256i lanes = _mm256_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
    const __m256i is_last = _mm256_cmpeq_epi16(lanes, _mm256_set1_epi16((short)n));
    return _mm256_or_si256(pairs, _mm256_and_si256(is_last, _mm256_set1_epi16((short)p[n - 1])));
}

LS_INLINE void ls_vh_store_part(uint16_t *p, size_t n, ls_vh a) {
    _mm256_maskstore_epi32((int *)p, _mm256_castps_si256(ls_mask_first(n / 2).low), a);
    if (n % 2) p[n - 1] = (uint16_t)_mm256_cvtsi256_si32(_mm256_permutevar8x32_epi32(a, _mm256_set1_epi32((int)n / 2)));
}

#define WIDEN(op, a) op(_mm256_castsi256_si128(a)), op(_mm256_extracti128_si256(a, 1))
LS_INLINE ls_vf ls_vf_from_f16(ls_vh a) { return (ls_vf){WIDEN(_mm256_cvtph_ps, a)}; }
LS_INLINE ls_vi ls_vi_from_u16(ls_vh a) { return (ls_vi){WIDEN(_mm256_cvtepu16_epi32, a)}; }

LS_INLINE ls_vh ls_vf_to_f16(ls_vf a) {
    return _mm256_setr_m128i(_mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT),
                             _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
}

LS_INLINE ls_vh ls_vi_upper_halves(ls_vi a) {
    a = ls_vi_right(a, 16);
    return in_order(_mm256_packus_epi32(a.low, a.high));
}

/* ---- Across lanes ---- */

LS_INLINE ls_vf zip(__m256 a, __m256 b) {
    const __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return (ls_vf){_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)};
}

LS_INLINE ls_vf ls_vf_zip_low(ls_vf a, ls_vf b) { return zip(a.low, b.low); }
LS_INLINE ls_vf ls_vf_zip_high(ls_vf a, ls_vf b) { return zip(a.high, b.high); }

LS_INLINE float ls_vf_sum_by_pairs(ls_vf a) {
    const __m256 twos = _mm256_hadd_ps(a.low, a.high), fours = _mm256_add_ps(twos, _mm256_movehdup_ps(twos));
    const __m128 eights = _mm_add_ps(_mm256_castps256_ps128(fours), _mm256_extractf128_ps(fours, 1));
    return _mm_cvtss_f32(eights) + _mm_cvtss_f32(_mm_movehl_ps(eights, eights));
}

LS_INLINE float ls_vf_sum_of_halves(ls_vf a) {
    __m256 sums = _mm256_add_ps(a.low, a.high);
    sums = _mm256_add_ps(sums, _mm256_movehdup_ps(sums));
    sums = _mm256_add_ps(sums, _mm256_unpackhi_ps(sums, sums));
    return _mm256_cvtss_f32(sums) + _mm_cvtss_f32(_mm256_extractf128_ps(sums, 1));
}

LS_INLINE float ls_vf_largest(ls_vf a) {
    const __m256 eight = _mm256_max_ps(a.low, a.high);
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two))) + 0.0F;
}

#define PICK(a, order) _mm256_castsi256_ps(in_order(_mm256_castps_si256(_mm256_shuffle_ps((a).low, (a).high, order))))
LS_INLINE ls_vf ls_vf_evens(ls_vf a, ls_vf b) { return (ls_vf){PICK(a, 0x88), PICK(b, 0x88)}; }
LS_INLINE ls_vf ls_vf_odds(ls_vf a, ls_vf b) { return (ls_vf){PICK(a, 0xDD), PICK(b, 0xDD)}; }

#define LS_PAIRS_ARE_UNORDERED
LS_INLINE __m256 pair_sums(ls_vf a) {
    return _mm256_add_ps(_mm256_shuffle_ps(a.low, a.high, 0x88), _mm256_shuffle_ps(a.low, a.high, 0xDD));
}

LS_INLINE ls_vf ls_vf_add_pairs(ls_vf a, ls_vf b) { return (ls_vf){pair_sums(a), pair_sums(b)}; }

LS_INLINE ls_vf ls_vf_add_quads(ls_vf a, ls_vf b) {
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return (ls_vf){_mm256_permutevar8x32_ps(pair_sums(a), order), _mm256_permutevar8x32_ps(pair_sums(b), order)};
}

#define FOLD(op, x)                                                                                                    \
    (x) = op(x, _mm256_permute2x128_si256(x, x, 1));                                                                   \
    (x) = op(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(1, 0, 3, 2)));                                                     \
    (x) = op(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(2, 3, 0, 1)))

LS_INLINE int32_t ls_vi_total(ls_vi a) {
    __m256i x = _mm256_add_epi32(a.low, a.high);
    FOLD(_mm256_add_epi32, x);
    return _mm256_cvtsi256_si32(x);
}

LS_INLINE int32_t ls_vi_largest(ls_vi a) {
    __m256i x = _mm256_max_epi32(a.low, a.high);
    FOLD(_mm256_max_epi32, x);
    return _mm256_cvtsi256_si32(x);
}

/* ---- Integer dots ---- */

/* Short of registers, a compiler would rather load a vector again for each use than spill a sum that is seldom used. */
#define LS_VI_HOLD(a) __asm__ volatile("" : "+x"((a).low), "+x"((a).high))

#ifdef __AVXVNNI__
#ifdef LS_VNNI_AS_AVX512
#define ENCODING "%{evex%} "
#else
#define ENCODING "%{vex%} "
#endif

/* As assembly, because around their intrinsics GCC copies each sum to another register and back. */
#define DOT(instruction, sum, a, b)                                                                                    \
    __asm__(ENCODING instruction " %2, %1, %0" : "+x"((sum).low) : "x"((a).low), "x"((b).low));                        \
    __asm__(ENCODING instruction " %2, %1, %0" : "+x"((sum).high) : "x"((a).high), "x"((b).high))

LS_INLINE ls_vi ls_dot_i16(ls_vi sum, ls_vi a, ls_vi b) {
    DOT("vpdpwssd", sum, a, b);
    return sum;
}

enum { LS_DOT_BITS = 8, LS_DOT_ROOM = 1 << 20, LS_DOTS_ARE_SIGNED = false };

LS_INLINE ls_vi ls_dots_add(ls_vi dots, ls_vi codes, ls_vi inputs) {
    DOT("vpdpbusd", dots, codes, inputs);
    return dots;
}

LS_INLINE ls_vi ls_dots_subscale(ls_vi pair, unsigned half) {
    return ls_vi_right_signed(half ? pair : ls_vi_left(pair, 16), 16);
}

LS_INLINE ls_vi ls_vi_mul(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_mullo_epi32, a, b); }

#else
/* Assembly that stays in its place, because a compiler that regroups or reorders these runs out of registers. */
#define MULTIPLY(instruction, terms, a, b)                                                                             \
    __asm__ volatile(instruction " %2, %1, %0" : "=x"((terms).low) : "x"((a).low), "x"((b).low));                      \
    __asm__ volatile(instruction " %2, %1, %0" : "=x"((terms).high) : "x"((a).high), "x"((b).high))
#define ACCUMULATE(instruction, sum, terms)                                                                            \
    __asm__ volatile(instruction " %1, %0, %0" : "+x"((sum).low) : "x"((terms).low));                                  \
    __asm__ volatile(instruction " %1, %0, %0" : "+x"((sum).high) : "x"((terms).high))

LS_INLINE ls_vi multiply_pairs(ls_vi a, ls_vi b) { return HALVES2(ls_vi, _mm256_madd_epi16, a, b); }
LS_INLINE ls_vi shuffle_bytes(ls_vi a, ls_vi order) { return HALVES2(ls_vi, _mm256_shuffle_epi8, a, order); }

#include "backend/cpu/x86/narrow_dots.h"
#endif

#endif
