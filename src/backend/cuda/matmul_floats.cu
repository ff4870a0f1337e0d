// Matmul of float weights for many tokens, in f32 arithmetic: a block makes a tile of 128 rows by 64 tokens, one chain
// of a span at a time through shared memory.
#include "backend/cuda/arrival.cuh"
#include "backend/cuda/matmul.cuh"
#include "backend/cuda/matmul_finish.cuh"
#include "backend/cuda/matmul_input.cuh"

constexpr unsigned MANY_THREADS = 256, TILE_PANELS = 8, TILE_ROWS = TILE_PANELS * LS_PANEL,
                   TILE_TOKENS = FLOAT_TILE_TOKENS;

// Panels past the matrix's end read its last one again; their results are dropped.
LS_DEVICE size_t tile_panel(const ls_matrix &w, unsigned panel) {
    return min(size_t(blockIdx.y * TILE_PANELS + panel), (w.rows - 1) / LS_PANEL);
}

LS_DEVICE const uint8_t *tile_span(const ls_matrix &w, ls_layout layout, unsigned panel, unsigned span) {
    return ls_matrix_span(&w, layout, tile_panel(w, panel), span);
}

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
LS_DEVICE void stage_chain(FloatStage &stage, const ls_matrix &w, const FloatSpan<1> *x, unsigned tokens, unsigned span,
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
            reinterpret_cast<const float4 *>(x[min(k, tokens - 1)].chains[0][chain])[threadIdx.x % QUADS];
}

template <ls_layout L>
static __global__ void __launch_bounds__(MANY_THREADS)
    floats_kernel(const __grid_constant__ ls_op op, const FloatSpan<1> *input, unsigned tokens,
                  const ls_place *places) {
    FloatStage &stage = *dynamic_shared<FloatStage>();
    const unsigned first_token = blockIdx.x * TILE_TOKENS;
    const size_t stride = LS_ROUND_UP(tokens, MMA_TOKENS);
    await_previous_kernel();
    const ls_place first = places ? places[first_token] : ls_place{};
    if (first.row == LS_NO_ROW) return;
    const ls_matrix w = ls_stacked_matrix(op.matmul.weights, first.expert);

    float2 totals[THREAD_PAIRS][THREAD_TOKENS] = {};
    for (unsigned span = 0; span < ls_matrix_spans(&w); span++) {
        float2 sums[THREAD_PAIRS][THREAD_TOKENS];
        EACH_PAIR (p, k) sums[p][k] = {-0.0F, -0.0F}; // -0 + x is x, for every x
#pragma unroll 1
        for (unsigned chain = 0; chain < LS_CHAINS; chain++) {
            __syncthreads();
            stage_chain<L>(stage, w, input + span * stride + first_token, tokens - first_token, span, chain);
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
    const auto row_of = [](unsigned p) { return blockIdx.y * TILE_ROWS + 2 * thread_pair(p); };
    EACH_PAIR (p, k) totals[p][k] = RowTerms<L>(op.matmul, first.expert, row_of(p)).adjusted(op.matmul, totals[p][k]);
    finish_tile(op, totals, tokens, places, row_of, [=](unsigned k) { return first_token + thread_token(k); });
}

void multiply_floats(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    const dim3 grid(LS_CEIL_DIV(tokens.count, TILE_TOKENS), LS_CEIL_DIV(op->matmul.weights.rows, TILE_ROWS));
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = decltype(l)::value;
        if constexpr (ls_layout_is_float(L))
            launch_sharing(pass, floats_kernel<L>, grid, MANY_THREADS, sizeof(FloatStage), *op,
                           static_cast<const FloatSpan<1> *>(pass->scratch), unsigned(tokens.count), tokens.places);
    });
}
