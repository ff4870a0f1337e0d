/* The fast kernels are written once, in this folder, and compiled for each instruction set with that set's vector.h.
 *
 * A vector is 16 lanes everywhere: ls_vf of floats, ls_vi of 32-bit integers. Most operations need no comment.
 * - ls_vf_max(a, b) is a > b ? a : b, so a NaN in `a` is passed over.
 * - ls_vf_evens(a, b) and ls_vf_odds take every other one of the 32 lanes.
 * - ls_vf_load_part(p, n) gives the first n lanes and then zeros. Nothing past them is read.
 * - ls_dot_i16(sum, a, b) adds to each lane the dot of its two signed 16-bit halves.
 * - ls_dots_begin, _add and _end do likewise for a lane's four bytes: unsigned codes of at most LS_DOT_BITS by signed
 *   inputs, for up to one block. _end gives sum + (dots << shift). */
#ifndef LS_BACKEND_CPU_SIMD_SIMD_H
#define LS_BACKEND_CPU_SIMD_SIMD_H

#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "vector.h"

enum { LS_LANES = 16 };

/* For loops over a register tile, whose arrays are registers only once every index is a constant. */
#define LS_UNROLL _Pragma("GCC unroll 16")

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

/* The largest of lanes that hold no NaN. Flipping a negative float's other bits makes it sort as an integer. */
LS_INLINE float ls_vf_largest(ls_vf a) {
    a = ls_vf_add(a, ls_vf_splat(0)); /* -0 becomes +0 */
    const ls_vf flipped = ls_vf_from_bits(ls_vi_xor(ls_vf_bits(a), ls_vi_splat(INT32_MAX)));
    const int32_t top = ls_vi_largest(ls_vf_bits(ls_vf_select(ls_vf_less(a, ls_vf_splat(0)), flipped, a)));
    return ls_from_bits((uint32_t)(top < 0 ? top ^ INT32_MAX : top));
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
    const ls_vf power = ls_vf_from_bits(ls_vi_add(ls_vi_left(ls_vf_bits(shifted), 23), ls_vf_bits(ls_vf_splat(1))));
    return ls_vf_select(ls_vf_less(x, ls_vf_splat(LS_EXP_FLOOR)), ls_vf_splat(0), ls_vf_mul(p, power));
}

LS_INLINE ls_vi ls_vf_quantize(ls_quantizer q, ls_vf x) {
    return q.multiplier == 0 ? ls_vi_splat(0) : ls_vf_round(ls_vf_mul(x, ls_vf_splat(q.multiplier)));
}

ls_matmul_fn LS_ISA(ls_matmul);
void LS_ISA(ls_attend)(ls_query *queries, size_t count, const ls_kv_chunk *chunk, size_t first, size_t head_size);

#endif
