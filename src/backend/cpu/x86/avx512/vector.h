/* Vectors of 16 lanes on AVX-512, with or without VNNI. simd/simd.h says what the operations mean. */
#ifndef LS_BACKEND_CPU_X86_AVX512_VECTOR_H
#define LS_BACKEND_CPU_X86_AVX512_VECTOR_H

#include "numerics/maths.h"

#include <immintrin.h>

/* Register tiles, for 32 registers. */
enum {
#ifdef __AVX512VNNI__
    LS_TILE_PANELS = 4,
#else
    LS_TILE_PANELS = 2, /* each sum has a narrow one beside it */
#endif
    LS_TILE_TOKENS = 4,
    LS_FLOAT_TILE_TOKENS = 6,
    LS_LONE_TOKEN_PANELS = 4,
    LS_ATTENTION_PANELS = 4
};

typedef __m512 ls_vf;
typedef __m512i ls_vi;

LS_INLINE ls_vf ls_vf_splat(float x) { return _mm512_set1_ps(x); }
LS_INLINE ls_vi ls_vi_splat(int32_t x) { return _mm512_set1_epi32(x); }
LS_INLINE ls_vi ls_vf_bits(ls_vf a) { return _mm512_castps_si512(a); }
LS_INLINE ls_vf ls_vf_from_bits(ls_vi a) { return _mm512_castsi512_ps(a); }
LS_INLINE ls_vf ls_vf_from_int(ls_vi a) { return _mm512_cvtepi32_ps(a); }
LS_INLINE ls_vi ls_vf_round(ls_vf a) { return _mm512_cvtps_epi32(a); }

LS_INLINE ls_vf ls_vf_add(ls_vf a, ls_vf b) { return _mm512_add_ps(a, b); }
LS_INLINE ls_vf ls_vf_sub(ls_vf a, ls_vf b) { return _mm512_sub_ps(a, b); }
LS_INLINE ls_vf ls_vf_mul(ls_vf a, ls_vf b) { return _mm512_mul_ps(a, b); }
LS_INLINE ls_vf ls_vf_div(ls_vf a, ls_vf b) { return _mm512_div_ps(a, b); }
LS_INLINE ls_vf ls_vf_max(ls_vf a, ls_vf b) { return _mm512_max_ps(a, b); }
LS_INLINE ls_vf ls_vf_saturate(ls_vf a) { return _mm512_min_ps(ls_vf_max(a, ls_vf_splat(0)), ls_vf_splat(1)); }
LS_INLINE ls_vf ls_vf_fma(ls_vf a, ls_vf b, ls_vf c) { return _mm512_fmadd_ps(a, b, c); }
LS_INLINE ls_vi ls_vi_add(ls_vi a, ls_vi b) { return _mm512_add_epi32(a, b); }
LS_INLINE ls_vi ls_vi_sub(ls_vi a, ls_vi b) { return _mm512_sub_epi32(a, b); }
LS_INLINE ls_vi ls_vi_and(ls_vi a, ls_vi b) { return _mm512_and_si512(a, b); }
LS_INLINE ls_vi ls_vi_xor(ls_vi a, ls_vi b) { return _mm512_xor_si512(a, b); }
LS_INLINE ls_vi ls_vi_max(ls_vi a, ls_vi b) { return _mm512_max_epi32(a, b); }
LS_INLINE ls_vi ls_vi_left(ls_vi a, int n) { return _mm512_slli_epi32(a, (unsigned)n); }
LS_INLINE ls_vi ls_vi_right(ls_vi a, int n) { return _mm512_srli_epi32(a, (unsigned)n); }
LS_INLINE ls_vi ls_vi_right_signed(ls_vi a, int n) { return _mm512_srai_epi32(a, (unsigned)n); }
LS_INLINE ls_vi ls_vi_right_signed_i16(ls_vi a, int n) { return _mm512_sra_epi16(a, _mm_cvtsi32_si128(n)); }
LS_INLINE ls_vi ls_vi_sub_i16(ls_vi a, ls_vi b) { return _mm512_sub_epi16(a, b); }

LS_INLINE ls_vi ls_vi_signed_bytes(ls_vi a, unsigned odd) {
    return _mm512_srai_epi16(odd ? a : _mm512_slli_epi16(a, 8), 8);
}

LS_INLINE ls_vi sixteen_bytes(uint64_t low, uint64_t high) {
    return _mm512_set4_epi64((int64_t)high, (int64_t)low, (int64_t)high, (int64_t)low);
}

LS_INLINE ls_vi ls_vi_look_up(uint64_t low, uint64_t high, ls_vi a) {
    return _mm512_shuffle_epi8(sixteen_bytes(low, high), a);
}

LS_INLINE ls_vf ls_vf_times_power(ls_vf a, ls_vf n, ls_vf shifted) {
    (void)shifted;
    return _mm512_scalef_ps(a, n);
}

/* ---- Masks ---- */

typedef __mmask16 ls_mask;

LS_INLINE ls_mask ls_mask_first(size_t n) { return (ls_mask)(n < 16 ? (1U << n) - 1 : 0xFFFF); }
LS_INLINE unsigned ls_mask_bits(ls_mask m) { return m; }
LS_INLINE ls_mask ls_vf_less(ls_vf a, ls_vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
LS_INLINE ls_mask ls_vf_is_nan(ls_vf a) { return _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q); }
LS_INLINE ls_vf ls_vf_select(ls_mask m, ls_vf a, ls_vf b) { return _mm512_mask_blend_ps(m, b, a); }

/* ---- Memory ---- */

LS_INLINE ls_vi ls_vi_load(const void *p) { return _mm512_loadu_si512(p); }
LS_INLINE ls_vi ls_vi_load_splat(const void *p) { return _mm512_broadcastd_epi32(_mm_loadu_si32(p)); }
LS_INLINE void ls_vi_store(void *p, ls_vi a) { _mm512_storeu_si512(p, a); }
LS_INLINE ls_vf ls_vf_load_part(const float *p, size_t n) { return _mm512_maskz_loadu_ps(ls_mask_first(n), p); }
LS_INLINE void ls_vf_store_part(float *p, size_t n, ls_vf a) { _mm512_mask_storeu_ps(p, ls_mask_first(n), a); }
LS_INLINE ls_vf ls_vf_load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
LS_INLINE ls_vi ls_vi_load_u8(const void *p) { return _mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
LS_INLINE ls_vi ls_vi_load_u16(const void *p) { return _mm512_cvtepu16_epi32(_mm256_loadu_si256(p)); }
LS_INLINE void ls_vi_store_i16(int16_t *p, ls_vi a) { _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(a)); }
LS_INLINE void ls_vi_store_i8(int8_t *p, ls_vi a) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(a)); }

LS_INLINE void ls_stream_fence(void) { _mm_sfence(); }
LS_INLINE void ls_vf_stream(float *p, ls_vf a) { _mm512_stream_ps(p, a); }

/* ---- 16-bit floats ---- */

typedef __m256i ls_vh;

LS_INLINE void ls_vh_stream(uint16_t *p, ls_vh a) { _mm256_stream_si256((__m256i *)p, a); }
LS_INLINE ls_vh ls_vh_load_part(const uint16_t *p, size_t n) { return _mm256_maskz_loadu_epi16(ls_mask_first(n), p); }
LS_INLINE void ls_vh_store_part(uint16_t *p, size_t n, ls_vh a) { _mm256_mask_storeu_epi16(p, ls_mask_first(n), a); }
LS_INLINE ls_vf ls_vf_from_f16(ls_vh a) { return _mm512_cvtph_ps(a); }
LS_INLINE ls_vi ls_vi_from_u16(ls_vh a) { return _mm512_cvtepu16_epi32(a); }
LS_INLINE ls_vh ls_vf_to_f16(ls_vf a) { return _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }

LS_INLINE ls_vh ls_vi_upper_halves(ls_vi a) {
    const __m256i odds = _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    return _mm512_castsi512_si256(_mm512_permutexvar_epi16(_mm512_castsi256_si512(odds), a));
}

/* ---- Across lanes ---- */

LS_INLINE ls_vf ls_vf_zip_low(ls_vf a, ls_vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
}

LS_INLINE ls_vf ls_vf_zip_high(ls_vf a, ls_vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31),
                                  b);
}

LS_INLINE float ls_vf_sum_by_pairs(ls_vf a) {
    a = _mm512_add_ps(a, _mm512_movehdup_ps(a));
    a = _mm512_add_ps(a, _mm512_unpackhi_ps(a, a));
    a = _mm512_add_ps(a, _mm512_shuffle_f32x4(a, a, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm512_cvtss_f32(a) + _mm_cvtss_f32(_mm512_extractf32x4_ps(a, 2));
}

LS_INLINE float ls_vf_sum_of_halves(ls_vf a) {
    const __m256 upper = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(a), 1));
    __m256 sums = _mm256_add_ps(_mm512_castps512_ps256(a), upper);
    sums = _mm256_add_ps(sums, _mm256_movehdup_ps(sums));
    sums = _mm256_add_ps(sums, _mm256_unpackhi_ps(sums, sums));
    return _mm256_cvtss_f32(sums) + _mm_cvtss_f32(_mm256_extractf128_ps(sums, 1));
}

LS_INLINE float ls_vf_largest(ls_vf a) { return _mm512_reduce_max_ps(a) + 0.0F; }

LS_INLINE ls_vf ls_vf_evens(ls_vf a, ls_vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
}

LS_INLINE ls_vf ls_vf_odds(ls_vf a, ls_vf b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
}

LS_INLINE int32_t ls_vi_total(ls_vi a) { return _mm512_reduce_add_epi32(a); }
LS_INLINE int32_t ls_vi_largest(ls_vi a) { return _mm512_reduce_max_epi32(a); }

/* ---- Integer dots. As assembly, because around their intrinsics GCC copies each sum to another register and back. */

#ifdef __AVX512VNNI__
LS_INLINE ls_vi ls_dot_i16(ls_vi sum, ls_vi a, ls_vi b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

enum { LS_DOT_BITS = 8, LS_DOT_ROOM = 1 << 20, LS_DOTS_ARE_SIGNED = false };

LS_INLINE ls_vi ls_dots_add(ls_vi dots, ls_vi codes, ls_vi inputs) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(dots) : "v"(codes), "v"(inputs));
    return dots;
}

LS_INLINE ls_vi ls_dots_subscale(ls_vi pair, unsigned half) {
    return _mm512_srai_epi32(half ? pair : ls_vi_left(pair, 16), 16);
}

LS_INLINE ls_vi ls_vi_mul(ls_vi a, ls_vi b) { return _mm512_mullo_epi32(a, b); }

#else
/* These stay in their places, because a compiler that regroups or reorders them runs out of registers. */
#define MULTIPLY(instruction, terms, a, b) __asm__ volatile(instruction " %2, %1, %0" : "=v"(terms) : "v"(a), "v"(b))
#define ACCUMULATE(instruction, sum, terms) __asm__ volatile(instruction " %1, %0, %0" : "+v"(sum) : "v"(terms))

LS_INLINE ls_vi left_16(ls_vi a, int n) { return _mm512_sll_epi16(a, _mm_cvtsi32_si128(n)); }
LS_INLINE ls_vi multiply_pairs(ls_vi a, ls_vi b) { return _mm512_madd_epi16(a, b); }
LS_INLINE ls_vi shuffle_bytes(ls_vi a, ls_vi order) { return _mm512_shuffle_epi8(a, order); }

#include "backend/cpu/x86/narrow_dots.h"
#endif

#endif
