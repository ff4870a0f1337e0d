/* The fast kernels are written once, in this folder, and compiled for each instruction set with that set's vector.h.
 *
 * A vector is 16 lanes everywhere: ls_vf of floats, ls_vi of 32-bit integers, ls_vh of 16-bit floats. Most operations
 * need no comment.
 * - ls_vf_max(a, b) is a > b ? a : b, so a NaN in `a` is passed over.
 * - ls_vf_evens(a, b) and ls_vf_odds take every other one of the 32 lanes; ls_vf_zip_low and _high undo that.
 * - ls_vf_sum_by_pairs adds neighbours first. ls_vf_largest takes lanes that hold no NaN, and gives a zero as +0.
 * - ls_vf_sum_of_halves adds the upper eight lanes to the lower, and then goes by pairs.
 * - ls_vf_add_quads(ls_vf_add_pairs(a, b), ls_vf_add_pairs(c, d)) is ls_vf_add_neighbours likewise nested. Between the
 *   two, lanes may be in any order.
 * - ls_mask_bits has bit i set for a true lane i.
 * - ls_vf_times_power(a, n, shifted) is a * 2^n, given the small integer n and also n + LS_MAGIC.
 * - ls_vf_stream and ls_vh_stream store a whole aligned vector around the cache.
 * - ls_vf_load_part(p, n) gives the first n lanes and then zeros. Nothing past them is read.
 * - ls_dot_i16(sum, a, b) adds to each lane the dot of its two signed 16-bit halves.
 * - ls_dots_begin, _add and _end do likewise for a lane's four bytes: unsigned codes of at most LS_DOT_BITS by signed
 *   inputs, in up to LS_DOT_ROOM >> bits steps, of which _begin takes the first. _end gives sum + (dots << shift).
 *   _end_times is for dots that began at zero, and multiplies them by a sub-scale too, which ls_dots_subscale takes
 * from one 16-bit half of each lane. With LS_DOTS_ARE_SIGNED, a code is a signed byte.
 * - With LS_MATRIX_DOTS, ls_matrix_dots_add adds the dots of eight rows, of eight signed bytes each, with those of two
 *   tokens. _join gives it the sums of the lower or the upper rows, and _split takes one token's from both.
 * - LS_VI_HOLD(a) asks that a variable stay in registers from here on.
 * - ls_vi_right shifts zeros in, and ls_vi_right_signed the sign. Names that end in _i16 work on each half of a lane.
 * - ls_vi_signed_bytes(a, odd) widens the even or the odd bytes to 16 bits.
 * - ls_vi_look_up(low, high, a) replaces each byte, which is under 16, with that byte of the table. */
#ifndef LS_BACKEND_CPU_SIMD_SIMD_H
#define LS_BACKEND_CPU_SIMD_SIMD_H

#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "vector.h"

enum { LS_LANES = 16 };

/* A name with the instruction set's after it. */
#define LS_ISA(name) LS_JOIN(name, LS_ISA_NAME)
#define LS_JOIN(a, b) LS_JOIN_EXPANDED(a, b)
#define LS_JOIN_EXPANDED(a, b) a##_##b

#ifndef LS_MATRIX_DOTS
#define LS_MATRIX_DOTS 0
#endif

#ifndef LS_VI_HOLD
#define LS_VI_HOLD(a) (void)(a)
#endif

/* Dots that are summed in 32 bits need little to begin or end them. */
#ifndef LS_DOTS_ARE_NARROW
#define LS_DOTS_ARE_NARROW 0
LS_INLINE ls_vi ls_dots_begin(ls_vi sum, int shift, ls_vi codes, ls_vi inputs) {
    return ls_dots_add(shift ? ls_vi_splat(0) : sum, codes, inputs);
}
LS_INLINE ls_vi ls_dots_end(ls_vi sum, ls_vi dots, int shift) {
    return shift ? ls_vi_add(sum, ls_vi_left(dots, shift)) : dots;
}
LS_INLINE ls_vi ls_dots_end_times(ls_vi sum, ls_vi dots, ls_vi subscale, int shift) {
    return ls_vi_add(sum, ls_vi_mul(dots, shift ? ls_vi_left(subscale, shift) : subscale));
}
#endif

/* For loops over a register tile, whose arrays are registers only once every index is a constant. With a
 * sanitizer's checks in them, the unrolled tiles would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define LS_UNROLL
#define LS_ROLLED
#else
#define LS_UNROLL _Pragma("GCC unroll 16")
#define LS_ROLLED _Pragma("GCC unroll 1")
#endif

/* `n` is the number of elements that remain, which may be more than a vector. */
LS_INLINE ls_vf ls_vf_load(const float *p, size_t n) {
    return n >= LS_LANES ? ls_vf_from_bits(ls_vi_load(p)) : ls_vf_load_part(p, n);
}

LS_INLINE void ls_vf_store(float *p, size_t n, ls_vf a) {
    if (n >= LS_LANES)
        ls_vi_store(p, ls_vf_bits(a));
    else
        ls_vf_store_part(p, n, a);
}

/* Elements i to i + 15 of a row of n, with zeros past its end. */
LS_INLINE ls_vf ls_vf_load_padded(const float *row, size_t i, size_t n) {
    return i < n ? ls_vf_load(row + i, n - i) : ls_vf_splat(0);
}

LS_INLINE ls_vi ls_vf_magnitude(ls_vf a) { return ls_vi_and(ls_vf_bits(a), ls_vi_splat(INT32_MAX)); }
LS_INLINE ls_vf ls_vf_negate(ls_vf a) { return ls_vf_from_bits(ls_vi_xor(ls_vf_bits(a), ls_vi_splat(INT32_MIN))); }

LS_INLINE ls_vf ls_vf_add_neighbours(ls_vf a, ls_vf b) { return ls_vf_add(ls_vf_evens(a, b), ls_vf_odds(a, b)); }

#ifndef LS_PAIRS_ARE_UNORDERED
LS_INLINE ls_vf ls_vf_add_pairs(ls_vf a, ls_vf b) { return ls_vf_add_neighbours(a, b); }
LS_INLINE ls_vf ls_vf_add_quads(ls_vf a, ls_vf b) { return ls_vf_add_neighbours(a, b); }
#endif

/* ls_vf_load for floats of any type, from element i of an array. */
LS_INLINE ls_vf ls_vf_load_as(const void *array, ls_type type, size_t i, size_t n) {
    if (type == LS_F32) return ls_vf_load((const float *)array + i, n);
    const uint16_t *p = (const uint16_t *)array + i;
    if (type == LS_F16) return n >= LS_LANES ? ls_vf_load_f16(p) : ls_vf_from_f16(ls_vh_load_part(p, n));
    return ls_vf_from_bits(ls_vi_left(n >= LS_LANES ? ls_vi_load_u16(p) : ls_vi_from_u16(ls_vh_load_part(p, n)), 16));
}

LS_INLINE ls_vh ls_vf_to_bf16(ls_vf a) {
    const ls_vi bits = ls_vf_bits(a), odd = ls_vi_and(ls_vi_right(bits, 16), ls_vi_splat(1));
    const ls_vf rounded = ls_vf_from_bits(ls_vi_add(ls_vi_add(bits, ls_vi_splat(0x7FFF)), odd));
    return ls_vi_upper_halves(ls_vf_bits(ls_vf_select(ls_vf_is_nan(a), ls_vf_splat(NAN), rounded)));
}

/* `stream` needs a whole, aligned vector. */
LS_INLINE void ls_vf_store_as(void *array, ls_type type, size_t i, size_t n, ls_vf a, bool stream) {
    assert(!stream || ((uintptr_t)array / ls_type_bytes(type) + i) % LS_LANES == 0);
    if (type == LS_F32) {
        if (stream)
            ls_vf_stream((float *)array + i, a);
        else
            ls_vf_store((float *)array + i, n, a);
        return;
    }
    uint16_t *p = (uint16_t *)array + i;
    const ls_vh halves = type == LS_F16 ? ls_vf_to_f16(a) : ls_vf_to_bf16(a);
    if (stream)
        ls_vh_stream(p, halves);
    else if (n >= LS_LANES)
        memcpy(p, &halves, sizeof halves);
    else
        ls_vh_store_part(p, n, halves);
}

/* Runs a statement for each vector of n elements, with `i` its first element and `left` its count. The statement is
 * compiled twice, so that whole vectors have no masks. */
#define LS_EACH_VECTOR(n, ...)                                                                                         \
    do {                                                                                                               \
        size_t i = 0;                                                                                                  \
        for (const size_t left = LS_LANES; i + LS_LANES <= (n); i += LS_LANES) {                                       \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        const size_t left = (n) % LS_LANES;                                                                            \
        if (left) {                                                                                                    \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (0)

/* Likewise compiled for each type of float, with `type` a constant. */
#define LS_WITH_FLOAT_TYPE(value, ...)                                                                                 \
    do {                                                                                                               \
        switch (value) {                                                                                               \
        case LS_F16: {                                                                                                 \
            const ls_type type = LS_F16;                                                                               \
            __VA_ARGS__;                                                                                               \
        } break;                                                                                                       \
        case LS_BF16: {                                                                                                \
            const ls_type type = LS_BF16;                                                                              \
            __VA_ARGS__;                                                                                               \
        } break;                                                                                                       \
        default: {                                                                                                     \
            const ls_type type = LS_F32;                                                                               \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        }                                                                                                              \
    } while (0)

/* NaNs are passed over. */
LS_INLINE float ls_largest(const float *x, size_t n) {
    enum { CHAINS = 4 };
    const ls_vf lowest = ls_vf_splat(-INFINITY);
    ls_vf tops[CHAINS] = {lowest, lowest, lowest, lowest};
    for (; n >= CHAINS * LS_LANES; n -= CHAINS * LS_LANES) {
        LS_UNROLL
        for (size_t c = 0; c < CHAINS; c++, x += LS_LANES) tops[c] = ls_vf_max(ls_vf_load(x, LS_LANES), tops[c]);
    }
    ls_vf top = ls_vf_max(ls_vf_max(tops[0], tops[1]), ls_vf_max(tops[2], tops[3]));
    LS_EACH_VECTOR(n, top = ls_vf_max(ls_vf_select(ls_mask_first(left), ls_vf_load(x + i, left), lowest), top));
    return ls_vf_largest(top);
}

/* ls_exp and ls_quantize, lane by lane. */
LS_INLINE ls_vf ls_vf_exp(ls_vf x) {
    const ls_vf shifted = ls_vf_fma(x, ls_vf_splat(LS_LOG2_E), ls_vf_splat(LS_MAGIC));
    const ls_vf n = ls_vf_sub(shifted, ls_vf_splat(LS_MAGIC));
    const ls_vf r = ls_vf_fma(n, ls_vf_splat(-LS_LN2_LOW), ls_vf_fma(n, ls_vf_splat(-LS_LN2_HIGH), x));
    ls_vf p = ls_vf_fma(ls_vf_splat(LS_EXP_C6), r, ls_vf_splat(LS_EXP_C5));
    p = ls_vf_fma(p, r, ls_vf_splat(LS_EXP_C4));
    p = ls_vf_fma(p, r, ls_vf_splat(LS_EXP_C3));
    p = ls_vf_fma(p, r, ls_vf_splat(LS_EXP_C2));
    p = ls_vf_fma(p, r, ls_vf_splat(1));
    p = ls_vf_fma(p, r, ls_vf_splat(1));
    return ls_vf_select(ls_vf_less(x, ls_vf_splat(LS_EXP_FLOOR)), ls_vf_splat(0), ls_vf_times_power(p, n, shifted));
}

LS_INLINE ls_vi ls_vf_quantize(ls_quantizer q, ls_vf x) {
    return q.multiplier == 0 ? ls_vi_splat(0) : ls_vf_round(ls_vf_mul(x, ls_vf_splat(q.multiplier)));
}

void LS_ISA(ls_stage)(const ls_rows *values, const ls_rows *x, const ls_rows *addend, float scale, size_t rows);
void LS_ISA(ls_summarize)(ls_summary *out, const ls_rows *exps, const ls_rows *values, size_t rows, ls_row_kind kind);
void LS_ISA(ls_emit)(const ls_emission *emission, size_t rows);
float LS_ISA(ls_sum)(const float *x, size_t n);
float LS_ISA(ls_sum_of_squares)(const float *x, size_t n);
size_t LS_ISA(ls_argmax)(const float *logits, size_t n);
void LS_ISA(ls_probabilities)(float *y, const float *logits, size_t n, float top, float temperature);
size_t LS_ISA(ls_list_above)(uint32_t *places, const float *logits, size_t n, float limit);
uint64_t LS_ISA(ls_weight_above)(const float *logits, size_t n, float limit, float top, float temperature);
ls_matmul_fn LS_ISA(ls_matmul);
ls_recur_fn LS_ISA(ls_recur);
void LS_ISA(ls_attend)(ls_partial *out, const ls_query *queries, size_t count, const ls_chunk_visit *visit);
void LS_ISA(ls_accumulate)(ls_query *queries, const ls_partial *partials, size_t count, size_t head_size);

#endif
