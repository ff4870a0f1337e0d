// A matmul's input: normalized, quantized, and laid out [span][token] as the kernels load it.
#ifndef LS_BACKEND_CUDA_MATMUL_INPUT_CUH
#define LS_BACKEND_CUDA_MATMUL_INPUT_CUH

#include "backend/cuda/quantize.cuh"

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

// For weights with minima. 88 words do as well for the banks.
struct SummedSpan : CodeSpan {
    union {
        float totals[2 * SPAN_BLOCKS]; // of each block's codes, times their scale
        int16_t sums[LS_SPAN / 16];    // of the codes that each factor serves
    };
};

struct alignas(16) FloatSpan {
    float chains[LS_CHAINS][CHAIN_LENGTH + 4]; // padded for the same reason
};

template <ls_layout L>
using InputSpan = std::conditional_t<ls_layout_is_float(L), FloatSpan,
                                     std::conditional_t<ls_layout_has(L, LS_MINIMA), SummedSpan, CodeSpan>>;

// This takes a whole block of threads, and the same value comes back to each.
LS_DEVICE float block_sum_of_squares(const float *x, unsigned n) {
    __shared__ float chunk_sums[LS_MAX_COLUMNS / LS_SUM_CHUNK];
    const unsigned chunks = LS_CEIL_DIV(n, LS_SUM_CHUNK);
    for (unsigned chunk = warp_id(); chunk < chunks; chunk += blockDim.x / WARP) {
        float values[LS_SUM_CHUNK / WARP];
        LS_UNROLL
        for (unsigned i = 0; i < LS_SUM_CHUNK / WARP; i += PER_LANE)
            *reinterpret_cast<Eight *>(values + i) = load_eight(x, chunk * LS_SUM_CHUNK + column(i), n);
        const float sum = row_sum_of_squares(values);
        if (lane_id() == 0) chunk_sums[chunk] = sum;
    }
    __syncthreads();
    return reduce_lanes(lane_id() < chunks ? chunk_sums[lane_id()] : 0.0F, WARP,
                        [](float a, float b) { return a + b; });
}

// `codes` are a lane's eight, and `scale` is that of its block.
template <ls_layout L> LS_DEVICE void store_codes(InputSpan<L> *out, uint2 codes, float scale) {
    uint32_t *words = reinterpret_cast<uint32_t *>(out->codes[mma_group()]);
    const unsigned group = 2 * mma_member(), word = group % 4 * 2 + group / 4;
    words[word] = codes.x;
    words[word + 2] = codes.y;
    constexpr int ONES = 0x01010101;
    [[maybe_unused]] int sum = __dp4a(int(codes.x), ONES, __dp4a(int(codes.y), ONES, 0));
    if constexpr (ls_layout_has(L, LS_BLOCK_SCALES)) {
        if (mma_member() == 0) out->scales[mma_group()] = scale;
    } else {
        const int start = ls_layout_is_ternary(L) ? -ls_layout_offset(L) * __reduce_add_sync(ALL_LANES, sum) : 0;
        if (lane_id() == 0) out->token = {scale, start};
    }
    if constexpr (ls_layout_has(L, LS_MINIMA)) {
        constexpr unsigned LANES = (ls_layout_has(L, LS_FACTORS_16) ? 16 : LS_BLOCK) / PER_LANE;
        LS_UNROLL
        for (unsigned step = 1; step < LANES; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (lane_id() % LANES) return;
        if (ls_layout_has(L, LS_BLOCK_SCALES))
            out->totals[lane_id() / LANES] = float(sum) * scale;
        else
            out->sums[lane_id() / LANES] = int16_t(sum);
    }
}

// A block of threads takes over a row that is int8 already.
template <ls_layout L> LS_DEVICE void take_codes(InputSpan<L> *out, size_t stride, const ls_op &op, size_t row) {
    constexpr unsigned BLOCK = ls_input_block(L);
    const unsigned n = op.src.width;
    const int8_t *codes = static_cast<const int8_t *>(ls_row_at(op.src, row));
    const float *scales = static_cast<const float *>(ls_row_at(op.matmul.scales, row));
    await_previous_kernel();
    for (unsigned span = warp_id(); span < LS_CEIL_DIV(n, LS_SPAN); span += blockDim.x / WARP) {
        const unsigned first = span * LS_SPAN + lane_id() * PER_LANE;
        float scale = *scales;
        if constexpr (BLOCK != 0) scale = ls_block_input_scale(scales[min(first, n - 1) / BLOCK]);
        store_codes<L>(out + span * stride, load_codes(codes + first, int(n - first)), scale);
    }
}

// A block of threads prepares a row of floats, a warp to a span. It also does the kernel's waiting, once the gain is on
// its way. PLAIN says that the row is f32 and aligned.
template <ls_layout L, bool PLAIN>
LS_DEVICE void prepare_row(InputSpan<L> *out, size_t stride, const ls_op &op, size_t row) {
    const ls_matmul_op &m = op.matmul;
    const unsigned n = m.weights.columns, spans = LS_CEIL_DIV(n, LS_SPAN), warps = blockDim.x / WARP;
    const unsigned own = lane_id() * PER_LANE;
    const float *x = static_cast<const float *>(op.src.data) + row * op.src.stride;
    const Eight first_gain = m.gain ? load_eight(m.gain, warp_id() * LS_SPAN + own, n) : Eight{};
    if (m.gain && warp_id() == 0) prefetch(m.gain, n / 4 * sizeof(float4));
    await_previous_kernel();

    const float scale = m.gain ? ls_rms_scale(block_sum_of_squares(x, n), float(n), m.epsilon) : 1.0F;
    const auto normed = [&](unsigned span) {
        const unsigned first = span * LS_SPAN + own;
        Eight values = PLAIN ? load_eight(x, first, n) : load_eight(op.src, row, first, n);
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
        } else {
            q = lane_quantizer(values, ls_input_block(L), q);
            store_codes<L>(place, quantize_eight(values, q), q.scale);
        }
    }
}

#endif
