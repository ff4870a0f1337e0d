// Row reductions and softmax over a warp's registers, for use inside your own CUDA kernel. Lockstep's kernels are built
// on them, and they give the same bits as ls_softmax on any device, whatever flags you compile with. It needs sm_80
// or later, and nothing to link. examples/warp_softmax.cu shows them in use.
//
// A row of up to 1,024 floats is spread over `lanes` adjacent lanes, a power of two, each of which holds an array of 8,
// 16, 24 or 32. Element i of a lane's array is column `column(i, lanes)`. With fewer than 32 lanes the array has 8
// elements, and the warp holds 32 / lanes rows. Pad a row with 0 for a sum, and with -infinity for the others.
//
// All 32 lanes of the warp call together, and a reduction's result comes back to each lane of the row.
#ifndef LOCKSTEP_WARP_CUH
#define LOCKSTEP_WARP_CUH

#include <lockstep/scalar.h>

#define LS_DEVICE static __device__ __forceinline__
#define LS_UNROLL _Pragma("unroll")

namespace lockstep {

constexpr unsigned WARP = 32, ALL_LANES = 0xFFFFFFFF;
constexpr unsigned PER_LANE = LS_SUM_LANES / WARP; // adjacent columns in a lane

LS_DEVICE unsigned column(unsigned i, unsigned lanes = WARP) {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return i / PER_LANE * LS_SUM_LANES + (lane & (lanes - 1)) * PER_LANE + i % PER_LANE;
}

// Combines one value from each of a row's lanes, neighbours first. It has no branch, so that reductions interleave.
template <typename T, typename Combine> LS_DEVICE T reduce_lanes(T x, unsigned lanes, Combine combine) {
    LS_UNROLL
    for (unsigned step = 1; step < WARP; step *= 2) {
        const T other = __shfl_xor_sync(ALL_LANES, x, step);
        if (step < lanes) x = combine(x, other);
    }
    return x;
}

// The contract's sum of the elements, or of their squares. A zero is +0.
template <bool SQUARES = false, unsigned N> LS_DEVICE float row_sum(const float (&x)[N], unsigned lanes = WARP) {
    static_assert(N % PER_LANE == 0 && N * WARP <= LS_SUM_CHUNK, "a lane holds 8, 16, 24 or 32 elements");
    float sums[PER_LANE];
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) sums[i] = SQUARES ? ls_times(x[i], x[i]) : x[i];
    LS_UNROLL
    for (unsigned i = PER_LANE; i < N; i++) {
        float &sum = sums[i % PER_LANE];
        sum = SQUARES ? ls_fma(x[i], x[i], sum) : ls_plus(sum, x[i]);
    }
    const float own = ls_plus(ls_plus(ls_plus(sums[0], sums[1]), ls_plus(sums[2], sums[3])),
                              ls_plus(ls_plus(sums[4], sums[5]), ls_plus(sums[6], sums[7])));
    return ls_plus(reduce_lanes(own, lanes, [](float a, float b) { return ls_plus(a, b); }), 0.0F);
}

template <unsigned N> LS_DEVICE float row_sum_of_squares(const float (&x)[N], unsigned lanes = WARP) {
    return row_sum<true>(x, lanes);
}

// NaN if any element is. A zero is +0.
template <unsigned N> LS_DEVICE float row_max(const float (&x)[N], unsigned lanes = WARP) {
    const auto larger = [](float a, float b) {
        asm("max.NaN.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    };
    float tops[2] = {x[0], x[N - 1]};
    LS_UNROLL
    for (unsigned i = 1; i + 1 < N; i++) tops[i % 2] = larger(tops[i % 2], x[i]);
    return ls_plus(reduce_lanes(larger(tops[0], tops[1]), lanes, larger), 0.0F);
}

// x = exp(x - top), where `top` is the row's maximum, and returns their sum. If `top` is NaN or +infinity, that is NaN.
template <unsigned N> LS_DEVICE float exponentiate(float (&x)[N], float top, unsigned lanes = WARP) {
    const float origin = ls_softmax_origin(top);
    LS_UNROLL
    for (float &value : x) value = ls_exp_or_zero(ls_minus(value, origin));
    return ls_plus(row_sum(x, lanes), ls_minus(origin, origin));
}

template <unsigned N> LS_DEVICE void multiply(float (&x)[N], float factor) {
    LS_UNROLL
    for (float &value : x) value = ls_times(value, factor);
}

// x = softmax(x). To match ls_softmax with a scale, `multiply` by it before padding.
template <unsigned N> LS_DEVICE void softmax(float (&x)[N], unsigned lanes = WARP) {
    multiply(x, ls_softmax_factor(exponentiate(x, row_max(x, lanes), lanes)));
}

} // namespace lockstep

#endif
