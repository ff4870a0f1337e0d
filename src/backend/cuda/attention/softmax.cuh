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

// A lane's share of its two rows, over the chunks so far.
template <unsigned D> struct RowSums {
    static constexpr unsigned PANELS = D / PANEL_CHANNELS;

    ls_softmax_state softmax[2];
    Square sums[PANELS] = {};

    __device__ __forceinline__ void add(unsigned panel, Square &products, float2 factors) {
        EACH_SCORE(i, r, e)
        at(sums[panel], i, r, e) = fmaf(at(products, i, r, e), r ? factors.y : factors.x, at(sums[panel], i, r, e));
    }

    // Brings the sums to a chunk's level, which seldom is a new one, and returns what its products are multiplied by.
    __device__ __forceinline__ float2 rescale(const ls_chunk_summary (&summaries)[2]) {
        const ls_rescale by[2] = {ls_softmax_merge(softmax, summaries[0]), ls_softmax_merge(softmax + 1, summaries[1])};
        if (__any_sync(ALL_LANES, by[0].running != 1 || by[1].running != 1)) {
            LS_UNROLL
            for (Square &square : sums) EACH_SCORE(i, r, e) at(square, i, r, e) *= by[r].running;
        }
        return {by[0].values / WEIGHT_STEP, by[1].values / WEIGHT_STEP};
    }

    // `y` is row r's result.
    __device__ __forceinline__ void save(void *y, ls_type type, unsigned head_size, unsigned r) {
        const float inverse = 1.0F / softmax[r].row_sum;
        const auto each_pair = [&](auto save_pair) {
            LS_UNROLL
            for (unsigned i = 0; i < D / 8; i++)
                save_pair(8 * i + 2 * mma_member(), float2{ls_attended(at(sums[i / 8], i % 8, r, 0), inverse),
                                                           ls_attended(at(sums[i / 8], i % 8, r, 1), inverse)});
        };
        if (type == LS_F32 && head_size == D && is_aligned(y)) // the usual case, compiled without the choices
            each_pair([=](unsigned c, float2 pair) { static_cast<float2 *>(y)[c / 2] = pair; });
        else
            each_pair([&](unsigned c, float2 pair) { set_pair(y, type, c, head_size, pair); });
    }
};

#endif
