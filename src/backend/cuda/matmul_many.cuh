// Matmul for many tokens: a block makes a tile of 128 rows by 64 tokens, a span at a time through shared memory.
#ifndef LS_BACKEND_CUDA_MATMUL_MANY_CUH
#define LS_BACKEND_CUDA_MATMUL_MANY_CUH

#include "backend/cuda/matmul_core.cuh"

constexpr unsigned MANY_THREADS = 256, TILE_PANELS = 8, TILE_ROWS = TILE_PANELS * LS_PANEL, TILE_TOKENS = 64;

// Panels past the matrix's end read its last one again; their results are dropped.
LS_DEVICE size_t tile_panel(const ls_matrix &w, unsigned panel) {
    return min(size_t(blockIdx.y * TILE_PANELS + panel), (w.rows - 1) / LS_PANEL);
}

LS_DEVICE const uint8_t *tile_span(const ls_matrix &w, ls_layout layout, unsigned panel, unsigned span) {
    return ls_matrix_span(&w, layout, tile_panel(w, panel), span);
}

// ---- Integer codes, on tensor cores ----

template <ls_layout L> struct CodeStage {
    alignas(16) uint8_t weights[TILE_PANELS][ls_span_bytes(L)];
    InputSpan<L> inputs[TILE_TOKENS];
};

// A warp's part of the tile is 32 rows by 32 tokens.
constexpr unsigned WARP_PANELS = 2, WARP_GROUPS = 4;

#define EACH_FRAGMENT(p, n)                                                                                            \
    LS_UNROLL                                                                                                          \
    for (unsigned p = 0; p < WARP_PANELS; p++) LS_UNROLL                                                               \
    for (unsigned n = 0; n < WARP_GROUPS; n++)

template <ls_layout L>
LS_DEVICE void add_code_span(Sums<L> (&totals)[WARP_PANELS][WARP_GROUPS], const uint8_t *weights, const InputSpan<L> *x,
                             unsigned blocks) {
    const unsigned g = mma_group(), t = mma_member();
    Dots<L> sums[WARP_PANELS][WARP_GROUPS];
    EACH_FRAGMENT (p, n) sums[p][n] = start_span<L>(x[n * MMA_TOKENS + 2 * t], x[n * MMA_TOKENS + 2 * t + 1]);
#pragma unroll 2
    for (unsigned b = 0; b < blocks; b++) {
        EACH_FRAGMENT (p, n) { // the compiler keeps one of each load and each unpacking
            const PackedBlock packed = load_block<L>(weights + p * ls_span_bytes(L), b);
            const InputSpan<L> *group = x + n * MMA_TOKENS;
            add_block<L>(sums[p][n], packed, b, b, group[g].codes[b][t], group[2 * t], group[2 * t + 1]);
        }
    }
    EACH_FRAGMENT (p, n) {
        const InputSpan<L> *even = x + n * MMA_TOKENS + 2 * t;
        const Sums<L> a = totals[p][n],
                      b = end_span<L>(sums[p][n], load_span_end<L>(weights + p * ls_span_bytes(L)), even[0], even[1]);
        totals[p][n] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    }
}

template <ls_layout L>
static __global__ void __launch_bounds__(MANY_THREADS, 2)
    many_codes_kernel(const ls_op op, const InputSpan<L> *input, unsigned tokens) {
    extern __shared__ uint4 shared[];
    CodeStage<L> *stages = reinterpret_cast<CodeStage<L> *>(shared);
    const ls_matrix &w = op.matmul.weights;
    const unsigned spans = ls_matrix_spans(&w), first_token = blockIdx.x * TILE_TOKENS;
    const auto fetch = [&](unsigned span) {
        CodeStage<L> &stage = stages[span % 2];
        copy_async(stage.weights[warp_id()], tile_span(w, L, warp_id(), span),
                   ls_span_bytes(L) - (ls_span_blocks(L) - ls_matrix_span_blocks(&w, L, span)) * ls_block_bytes(L),
                   lane_id(), WARP);
        copy_async(stage.inputs, input + span * tokens + first_token,
                   min(TILE_TOKENS, tokens - first_token) * sizeof *input, threadIdx.x, MANY_THREADS);
        __pipeline_commit();
    };
    await_previous_kernel();
    fetch(0);

    constexpr unsigned WARPS_DOWN = TILE_PANELS / WARP_PANELS;
    const unsigned warp_panel = warp_id() % WARPS_DOWN * WARP_PANELS,
                   warp_token = warp_id() / WARPS_DOWN * WARP_GROUPS * MMA_TOKENS;
    Sums<L> totals[WARP_PANELS][WARP_GROUPS] = {};
    for (unsigned span = 0; span < spans; span++) {
        __pipeline_wait_prior(0);
        __syncthreads();
        if (span + 1 < spans) fetch(span + 1);
        const CodeStage<L> &stage = stages[span % 2];
        const unsigned blocks = ls_matrix_span_blocks(&w, L, span) * ls_block_columns(L) / LS_BLOCK;
        add_code_span<L>(totals, stage.weights[warp_panel], stage.inputs + warp_token, blocks);
    }

    EACH_FRAGMENT (p, n) {
        const unsigned row = (blockIdx.y * TILE_PANELS + warp_panel + p) * LS_PANEL + 2 * mma_group();
        const Sums<L> total = totals[p][n];
        LS_UNROLL
        for (unsigned i = 0; i < 2; i++) {
            const unsigned token = first_token + warp_token + n * MMA_TOKENS + 2 * mma_member() + i;
            if (token >= tokens || row >= w.rows) continue;
            finish_pair(op, token, row,
                        scale_rows<L>(i ? total.y : total.x, i ? total.w : total.z, w, row, input[token]));
        }
    }
}

// ---- Floats, in f32 arithmetic, one chain of a span at a time ----

struct FloatStage {
    float2 weights[CHAIN_LENGTH][TILE_ROWS / 2];
    float4 inputs[TILE_TOKENS][CHAIN_LENGTH / 4 + 1];
};

// A thread's part of the tile is 4 pairs of rows by 4 tokens.
constexpr unsigned THREAD_PAIRS = 4, THREAD_TOKENS = 4, THREADS_DOWN = TILE_ROWS / 2 / THREAD_PAIRS;

#define EACH_PAIR(p, k)                                                                                                \
    LS_UNROLL                                                                                                          \
    for (unsigned p = 0; p < THREAD_PAIRS; p++) LS_UNROLL                                                              \
    for (unsigned k = 0; k < THREAD_TOKENS; k++)

// A thread's pairs come two together, for 16-byte loads that meet no bank twice.
LS_DEVICE unsigned thread_pair(unsigned p) { return (p / 2 * THREADS_DOWN + threadIdx.x % THREADS_DOWN) * 2 + p % 2; }
LS_DEVICE unsigned thread_token(unsigned k) { return threadIdx.x / THREADS_DOWN * THREAD_TOKENS + k; }

template <ls_layout L>
LS_DEVICE void stage_chain(FloatStage &stage, const ls_matrix &w, const FloatSpan *x, unsigned tokens, unsigned span,
                           unsigned chain) {
    constexpr unsigned PAIRS = TILE_ROWS / 2, QUADS = CHAIN_LENGTH / 4;
    const unsigned steps = ls_matrix_span_blocks(&w, L, span) * LS_BLOCK / LS_CHAINS, pair = threadIdx.x % PAIRS;
    const uint8_t *weights = tile_span(w, L, pair / (LS_PANEL / 2), span);
    LS_UNROLL
    for (unsigned n = 0, i = threadIdx.x / PAIRS; n < CHAIN_LENGTH * PAIRS / MANY_THREADS;
         n++, i += MANY_THREADS / PAIRS)
        stage.weights[i][pair] =
            load_float_pair<L>(weights, min(i, steps - 1) * LS_CHAINS + chain, pair % (LS_PANEL / 2));
    LS_UNROLL
    for (unsigned n = 0, k = threadIdx.x / QUADS; n < TILE_TOKENS * QUADS / MANY_THREADS;
         n++, k += MANY_THREADS / QUADS)
        stage.inputs[k][threadIdx.x % QUADS] =
            reinterpret_cast<const float4 *>(x[min(k, tokens - 1)].chains[chain])[threadIdx.x % QUADS];
}

template <ls_layout L>
static __global__ void __launch_bounds__(MANY_THREADS)
    many_floats_kernel(const ls_op op, const FloatSpan *input, unsigned tokens) {
    extern __shared__ uint4 shared[];
    FloatStage &stage = *reinterpret_cast<FloatStage *>(shared);
    const ls_matrix &w = op.matmul.weights;
    const unsigned first_token = blockIdx.x * TILE_TOKENS;
    await_previous_kernel();

    float2 totals[THREAD_PAIRS][THREAD_TOKENS] = {};
    for (unsigned span = 0; span < ls_matrix_spans(&w); span++) {
        float2 sums[THREAD_PAIRS][THREAD_TOKENS];
        EACH_PAIR (p, k) sums[p][k] = {-0.0F, -0.0F}; // -0 + x is x, for every x
#pragma unroll 1
        for (unsigned chain = 0; chain < LS_CHAINS; chain++) {
            __syncthreads();
            stage_chain<L>(stage, w, input + span * tokens + first_token, tokens - first_token, span, chain);
            __syncthreads();
            float2 chains[THREAD_PAIRS][THREAD_TOKENS] = {};
#pragma unroll 2
            for (unsigned quad = 0; quad < ls_matrix_span_blocks(&w, L, span) * LS_BLOCK / LS_CHAINS / 4; quad++) {
                LS_UNROLL
                for (unsigned i = 0; i < 4; i++) {
                    EACH_PAIR (p, k) {
                        const float4 four =
                            reinterpret_cast<const float4 *>(stage.weights[4 * quad + i])[thread_pair(p) / 2];
                        const float2 pair = p % 2 ? float2{four.z, four.w} : float2{four.x, four.y};
                        const float4 inputs = stage.inputs[thread_token(k)][quad];
                        const float x = i == 0 ? inputs.x : i == 1 ? inputs.y : i == 2 ? inputs.z : inputs.w;
                        chains[p][k] = {fmaf(pair.x, x, chains[p][k].x), fmaf(pair.y, x, chains[p][k].y)};
                    }
                }
            }
            EACH_PAIR (p, k) sums[p][k] = {sums[p][k].x + chains[p][k].x, sums[p][k].y + chains[p][k].y};
        }
        EACH_PAIR (p, k) totals[p][k] = {totals[p][k].x + sums[p][k].x, totals[p][k].y + sums[p][k].y};
    }
    EACH_PAIR (p, k) {
        const unsigned token = first_token + thread_token(k);
        if (token < tokens) finish_pair(op, token, blockIdx.y * TILE_ROWS + 2 * thread_pair(p), totals[p][k]);
    }
}

#endif
