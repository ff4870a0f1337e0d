// A matmul's input: normalized, quantized, and laid out [span][token] as the kernels load it.
#ifndef LS_BACKEND_CUDA_MATMUL_INPUT_CUH
#define LS_BACKEND_CUDA_MATMUL_INPUT_CUH

#include "backend/cuda/common.cuh"

#include <type_traits>

constexpr unsigned SPAN_BLOCKS = LS_SPAN / LS_BLOCK, CHAIN_LENGTH = LS_SPAN / LS_CHAINS;

// The size, 72 words, puts the loads of neighbouring tokens in different banks.
struct alignas(16) CodeSpan {
    uint2 codes[SPAN_BLOCKS][4]; // [block][t]: columns 4t to 4t + 3, and the four that stand 16 further on
    union {
        float scales[SPAN_BLOCKS];
        struct {
            float scale;
            int32_t start; // -(sum of this span's codes), which takes away the ternary codes' offset
        } token;
    };
};

struct alignas(16) FloatSpan {
    float chains[LS_CHAINS][CHAIN_LENGTH + 4]; // padded for the same reason
};

template <ls_layout L> using InputSpan = std::conditional_t<ls_layout_is_float(L), FloatSpan, CodeSpan>;

// These two take a whole block of threads, and the same value comes back to each.
LS_DEVICE float row_sum_of_squares(const float *x, unsigned n) {
    __shared__ float chunk_sums[LS_MAX_COLUMNS / LS_SUM_CHUNK];
    const unsigned chunks = LS_CEIL_DIV(n, LS_SUM_CHUNK);
    for (unsigned chunk = warp_id(); chunk < chunks; chunk += blockDim.x / WARP) {
        Eight sums = {};
        LS_UNROLL
        for (unsigned first = 0; first < LS_SUM_CHUNK; first += LS_SUM_LANES) {
            const Eight values = load_eight(x, chunk * LS_SUM_CHUNK + first + lane_id() * PER_LANE, n);
            LS_UNROLL
            for (unsigned i = 0; i < PER_LANE; i++) sums.at[i] = fmaf(values.at[i], values.at[i], sums.at[i]);
        }
        const float sum = warp_sum_by_pairs(sums);
        if (lane_id() == 0) chunk_sums[chunk] = sum;
    }
    __syncthreads();
    return warp_sum_by_pairs(lane_id() < chunks ? chunk_sums[lane_id()] : 0.0F);
}

LS_DEVICE uint32_t block_max(uint32_t x) {
    __shared__ uint32_t warp_maxima[WARP];
    x = __reduce_max_sync(ALL_LANES, x);
    if (lane_id() == 0) warp_maxima[warp_id()] = x;
    __syncthreads();
    return __reduce_max_sync(ALL_LANES, lane_id() < blockDim.x / WARP ? warp_maxima[lane_id()] : 0);
}

// Returns the sum of the lane's codes.
LS_DEVICE int store_codes(CodeSpan *out, const Eight &x, ls_quantizer q) {
    uint32_t *words = reinterpret_cast<uint32_t *>(out->codes[mma_group()]);
    int sum = 0;
    LS_UNROLL
    for (unsigned half = 0; half < 2; half++) {
        const float *four = x.at + half * LS_GROUP;
        const uint32_t low = __byte_perm(ls_quantize(q, four[0]), ls_quantize(q, four[1]), 0x40);
        const uint32_t word =
            __byte_perm(low, __byte_perm(ls_quantize(q, four[2]), ls_quantize(q, four[3]), 0x40), 0x5410);
        const unsigned group = 2 * mma_member() + half;
        words[group % 4 * 2 + group / 4] = word;
        sum = __dp4a(int(word), 0x01010101, sum);
    }
    return sum;
}

// A block of threads prepares one row, a warp to a span. It also does the kernel's waiting, once the gain is on its
// way.
template <ls_layout L>
LS_DEVICE void prepare_row(InputSpan<L> *out, size_t stride, const float *x, const ls_matmul &m) {
    const unsigned n = m.weights.columns, spans = LS_CEIL_DIV(n, LS_SPAN), warps = blockDim.x / WARP;
    const unsigned own = lane_id() * PER_LANE;
    const Eight first_gain = m.gain ? load_eight(m.gain, warp_id() * LS_SPAN + own, n) : Eight{};
    if (m.gain && warp_id() == 0) prefetch(m.gain, n / 4 * sizeof(float4));
    await_previous_kernel();

    const float scale = m.gain ? ls_rms_scale(row_sum_of_squares(x, n), n, m.epsilon) : 1.0F;
    const auto normed = [&](unsigned span) {
        const unsigned first = span * LS_SPAN + own;
        Eight values = load_eight(x, first, n);
        if (!m.gain || first >= n) return values;
        const Eight gain = span == warp_id() ? first_gain : load_eight(m.gain, first, n);
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++)
            values.at[i] = first + i < n ? (values.at[i] * scale) * gain.at[i] : 0.0F;
        return values;
    };

    ls_quantizer q = {};
    if constexpr (L == LS_LAYOUT_TERNARY) {
        uint32_t size = 0;
        for (unsigned span = warp_id(); span < spans; span += warps) size = max(size, largest_magnitude(normed(span)));
        q = ls_token_quantizer(block_max(size));
    }
    for (unsigned span = warp_id(); span < spans; span += warps) {
        const Eight values = normed(span);
        InputSpan<L> *place = out + span * stride;
        if constexpr (ls_layout_is_float(L)) {
            LS_UNROLL
            for (unsigned c = 0; c < LS_CHAINS; c++)
                reinterpret_cast<float2 *>(place->chains[c])[lane_id()] = {values.at[c], values.at[c + LS_CHAINS]};
        } else if constexpr (L == LS_LAYOUT_TERNARY) {
            const int sum = __reduce_add_sync(ALL_LANES, store_codes(place, values, q));
            if (lane_id() == 0) place->token = {q.scale, -ls_layout_offset(L) * sum};
        } else {
            q = ls_block_quantizer(quad_max(largest_magnitude(values)));
            store_codes(place, values, q);
            if (mma_member() == 0) place->scales[mma_group()] = q.scale;
        }
    }
}

#endif
