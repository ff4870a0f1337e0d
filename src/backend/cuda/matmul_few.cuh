// Matmul for a few tokens, where all that counts is reading the weights.
//
// A block owns a run of panels, which is one stretch of memory. Its warps take the spans in turn, leave each span's sum
// in shared memory, and the block then adds them up in the contract's order. Before the kernel that makes its input has
// finished, a block is already fetching its weights into the second-level cache.
#ifndef LS_BACKEND_CUDA_MATMUL_FEW_CUH
#define LS_BACKEND_CUDA_MATMUL_FEW_CUH

#include "backend/cuda/matmul_core.cuh"

constexpr unsigned FEW_THREADS = 512, FEW_WARPS = FEW_THREADS / WARP, PANEL_PAIRS = LS_PANEL / 2;
constexpr unsigned FEW_BLOCKS_PER_PROCESSOR = 2, PREFETCH_PIECE = 2048;

struct FewPlan {
    unsigned tokens;
    unsigned round_panels; // between two summings
    unsigned early_bytes;  // that a block fetches before its input is ready
};

// A span's sums for one panel. Where a row has one scale, these floats carry the bits of integers.
template <unsigned TOKENS> struct SpanSums { float2 pairs[TOKENS][PANEL_PAIRS]; };

// As many blocks of a whole span as the registers hold.
template <ls_layout L>
constexpr unsigned MOST_IN_FLIGHT = SPAN_BLOCKS / (ls_span_bytes(L) > ls_span_bytes(LS_LAYOUT_K4) ? 2 : 1);

template <ls_layout L, unsigned IN_FLIGHT, unsigned TOKENS>
LS_DEVICE void code_span_sums(SpanSums<TOKENS> *out, const uint8_t *weights, unsigned blocks, const InputSpan<L> *x,
                              unsigned tokens) {
    const unsigned g = mma_group(), t = mma_member();
    const InputSpan<L> &column = x[min(g, tokens - 1)], &even = x[min(2 * t, tokens - 1)],
                       &odd = x[min(2 * t + 1, tokens - 1)];
    Dots<L> dots = start_span<L>(even, odd);
    const SpanEnd end = load_span_end<L>(weights);
#pragma unroll 1
    for (unsigned first = 0; first < blocks; first += IN_FLIGHT) {
        PackedBlock packed[IN_FLIGHT];
        LS_UNROLL
        for (unsigned i = 0; i < IN_FLIGHT; i++)
            if (first + i < blocks) packed[i] = load_block<L>(weights, first + i);
        LS_UNROLL
        for (unsigned i = 0, b = first; i < IN_FLIGHT; i++, b++)
            if (b < blocks) add_block<L>(dots, packed[i], b, i, column.codes[b][t], even, odd);
    }
    const Sums<L> sums = end_span<L>(dots, end, even, odd);
    const float4 bits = *reinterpret_cast<const float4 *>(&sums);
    if (2 * t < TOKENS) out->pairs[2 * t][g] = {bits.x, bits.z};
    if (2 * t + 1 < TOKENS) out->pairs[2 * t + 1][g] = {bits.y, bits.w};
}

// Lane 4g + t runs chain t.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE void float_span_sums(SpanSums<TOKENS> *out, const uint8_t *weights, unsigned blocks, const FloatSpan *x,
                               unsigned tokens) {
    constexpr unsigned STEPS = LS_BLOCK / LS_CHAINS, BLOCKS_IN_FLIGHT = TOKENS > 1 ? 1 : L == LS_LAYOUT_F32 ? 2 : 4;
    const unsigned g = mma_group(), t = mma_member();
    float2 chains[TOKENS] = {};
#pragma unroll BLOCKS_IN_FLIGHT
    for (unsigned b = 0; b < blocks; b++) {
        float2 w[STEPS];
        LS_UNROLL
        for (unsigned i = 0; i < STEPS; i++)
            w[i] = load_float_pair<L>(weights + b * ls_block_bytes(L), i * LS_CHAINS + t, g);
        LS_UNROLL
        for (unsigned k = 0; k < TOKENS; k++) {
            const Eight values = load_eight(x[min(k, tokens - 1)].chains[t] + b * STEPS, 0, STEPS);
            LS_UNROLL
            for (unsigned i = 0; i < STEPS; i++)
                chains[k] = {fmaf(w[i].x, values.at[i], chains[k].x), fmaf(w[i].y, values.at[i], chains[k].y)};
        }
    }
    const auto join = [](float chain) {
        const auto next = [chain](unsigned c) { return __shfl_down_sync(ALL_LANES, chain, c); };
        return ((chain + next(1)) + next(2)) + next(3);
    };
    LS_UNROLL
    for (unsigned k = 0; k < TOKENS; k++) {
        const float2 sum = {join(chains[k].x), join(chains[k].y)};
        if (t == 0) out->pairs[k][g] = sum;
    }
}

template <ls_layout L, unsigned TOKENS>
LS_DEVICE float2 add_spans(const SpanSums<TOKENS> *sums, const ls_matrix &w, unsigned row, unsigned token,
                           const InputSpan<L> *x) {
    const unsigned spans = ls_matrix_spans(&w), pair = row % LS_PANEL / 2;
    if constexpr (L == LS_LAYOUT_TERNARY) {
        int2 total = {};
        for (unsigned s = 0; s < spans; s++) {
            const float2 bits = sums[s].pairs[token][pair];
            total = {total.x + __float_as_int(bits.x), total.y + __float_as_int(bits.y)};
        }
        return scale_rows<L>(total.x, total.y, w, row, x[token]);
    } else {
        float2 total = {};
#pragma unroll 8
        for (unsigned s = 0; s < spans; s++)
            total = {total.x + sums[s].pairs[token][pair].x, total.y + sums[s].pairs[token][pair].y};
        return scale_rows<L>(total.x, total.y, w, row, x[token]);
    }
}

// With TOKENS of 1, every block prepares the row for itself, which is quicker than a kernel before it. Otherwise the
// rows are ready in `prepared`, and blockIdx.y picks a group of them.
template <ls_layout L, unsigned TOKENS>
static __global__ void __launch_bounds__(FEW_THREADS, FEW_BLOCKS_PER_PROCESSOR)
    few_tokens_kernel(const ls_op op, const InputSpan<L> *prepared, const FewPlan plan) {
    extern __shared__ uint4 shared[];
    const ls_matrix &w = op.matmul.weights;
    const unsigned spans = ls_matrix_spans(&w), panels = LS_CEIL_DIV(unsigned(w.rows), LS_PANEL);
    const unsigned begin = blockIdx.x * panels / gridDim.x, end = (blockIdx.x + 1) * panels / gridDim.x;
    const unsigned early = min(size_t(plan.early_bytes), (end - begin) * w.panel_bytes);
    for (unsigned i = warp_id() * PREFETCH_PIECE; i < early; i += FEW_WARPS * PREFETCH_PIECE)
        prefetch(w.data + begin * w.panel_bytes + i, min(PREFETCH_PIECE, early - i));

    SpanSums<TOKENS> *sums = reinterpret_cast<SpanSums<TOKENS> *>(shared);
    const unsigned first_token = TOKENS == 1 ? 0 : blockIdx.y * TOKENS, stride = TOKENS == 1 ? 1 : plan.tokens;
    const unsigned tokens = TOKENS == 1 ? 1 : min(TOKENS, stride - first_token);
    const InputSpan<L> *x = prepared + first_token;
    if constexpr (TOKENS == 1) {
        InputSpan<L> *own = reinterpret_cast<InputSpan<L> *>(sums + plan.round_panels * spans);
        prepare_row<L, true>(own, 1, op, 0);
        x = own;
    } else {
        await_previous_kernel();
    }

    for (unsigned first = begin; first < end; first += plan.round_panels) {
        const unsigned count = min(plan.round_panels, end - first);
        __syncthreads();
        for (unsigned i = warp_id(); i < count * spans; i += FEW_WARPS) {
            const unsigned span = i % spans, blocks = ls_matrix_span_blocks(&w, L, span);
            const uint8_t *weights = ls_matrix_span(&w, L, first + i / spans, span);
            if constexpr (ls_layout_is_float(L))
                float_span_sums<L>(sums + i, weights, blocks, x + span * stride, tokens);
            else if (blocks == ls_span_blocks(L)) // the usual case, compiled without its guards
                code_span_sums<L, MOST_IN_FLIGHT<L>>(sums + i, weights, SPAN_BLOCKS, x + span * stride, tokens);
            else
                code_span_sums<L, SPAN_BLOCKS / 2>(sums + i, weights, blocks * ls_block_columns(L) / LS_BLOCK,
                                                   x + span * stride, tokens);
        }
        __syncthreads();
        for (unsigned i = threadIdx.x; i < count * tokens * PANEL_PAIRS; i += FEW_THREADS) {
            const unsigned token = i / PANEL_PAIRS % tokens, panel = i / PANEL_PAIRS / tokens;
            const unsigned row = (first + panel) * LS_PANEL + i % PANEL_PAIRS * 2;
            finish_pair(op, first_token + token, row, add_spans<L>(sums + panel * spans, w, row, token, x));
        }
    }
}

#endif
