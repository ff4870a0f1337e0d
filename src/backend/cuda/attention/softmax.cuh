// Prefill attention's softmax over one chunk, in the registers that Q K^T leaves. A quad of lanes has two rows.
#ifndef LS_BACKEND_CUDA_ATTENTION_SOFTMAX_CUH
#define LS_BACKEND_CUDA_ATTENTION_SOFTMAX_CUH

#include "backend/cuda/attention/products.cuh"

#include <cfloat>

#define EACH_SCORE(i, r, e)                                                                                            \
    LS_UNROLL                                                                                                          \
    for (unsigned i = 0; i < 8; i++) LS_UNROLL                                                                         \
    for (unsigned r = 0; r < 2; r++) LS_UNROLL                                                                         \
    for (unsigned e = 0; e < 2; e++)

// Column 8i + 2t + e of row g + 8r.
LS_DEVICE float &at(Square &square, unsigned i, unsigned r, unsigned e) {
    return r ? (e ? square[i].w : square[i].z) : (e ? square[i].y : square[i].x);
}

// Those of the lane's columns.
struct LaneScales {
    float4 fours[KEY_STEPS];

    __device__ __forceinline__ explicit LaneScales(const KeyScales &scales) {
        LS_UNROLL
        for (unsigned step = 0; step < KEY_STEPS; step++) fours[step] = scales.fours[step][mma_member()];
    }
    __device__ __forceinline__ float at(unsigned i, unsigned e) const {
        const float4 four = fours[i / 2];
        return i % 2 ? (e ? four.w : four.z) : (e ? four.y : four.x);
    }
};

// The steps work in place on `x`. They are apart so that the scales that each needs can be loaded early.
struct ChunkSoftmax {
    const bool whole; // every row of the block sees every key
    const KeyRange visible[2];
    Square x;
    float levels[2];

    __device__ __forceinline__ void scale(Square &dots, const LaneScales &key_scales) {
        EACH_SCORE(i, r, e) at(x, i, r, e) = at(dots, i, r, e) * key_scales.at(i, e);
    }

    __device__ __forceinline__ void exponentiate(const float (&query_scales)[2]) {
        mask(-INFINITY);
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) levels[r] = ls_chunk_level(reduce(r, max_or_nan), query_scales[r]);
        EACH_SCORE(i, r, e) at(x, i, r, e) = ls_key_probability(at(x, i, r, e), query_scales[r], levels[r]);
        mask(0);
    }

    __device__ __forceinline__ void weigh(Weights &weights, ls_chunk_summary (&summaries)[2],
                                          const LaneScales &value_scales) {
        const auto add = [](float a, float b) { return a + b; };
        const float row_sums[2] = {reduce(0, add), reduce(1, add)};
        EACH_SCORE(i, r, e) at(x, i, r, e) *= value_scales.at(i, e);
        mask(0);
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) // a row that sees no key then merges into no change
            if (!whole && !visible[r].any()) levels[r] = -FLT_MAX;
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) summaries[r] = ls_summarize_chunk(levels[r], row_sums[r], reduce(r, add));
        const auto codes = [&](unsigned i, unsigned r) {
            const float multiplier = weight_multiplier(summaries[r].unit);
            return pack_pair(at(x, i, r, 0) * multiplier, at(x, i, r, 1) * multiplier, LS_F16);
        };
        LS_UNROLL
        for (unsigned i = 0; i < 8; i += 2)
            weights[i / 2] = {codes(i, 0), codes(i, 1), codes(i + 1, 0), codes(i + 1, 1)};
    }

    __device__ __forceinline__ void mask(float value) {
        if (whole) return;
        EACH_SCORE(i, r, e) if (!visible[r].shifted(2 * mma_member()).has(8 * i + e)) at(x, i, r, e) = value;
    }

    // Row r by the contract's tree, in which a lane has the first four levels to itself.
    template <typename Combine> __device__ __forceinline__ float reduce(unsigned r, Combine combine) {
        const auto two = [&](unsigned i, unsigned e) { return combine(at(x, i, r, e), at(x, i + 4, r, e)); };
        const auto eight = [&](unsigned e) {
            return combine(combine(two(0, e), two(2, e)), combine(two(1, e), two(3, e)));
        };
        return quad_reduce(combine(eight(0), eight(1)), combine);
    }
};

#endif
