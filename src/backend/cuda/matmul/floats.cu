// The prefill matmul for F32 weights, which keep f32's accuracy and so use its fma.
//
// A block of 256 threads makes a tile of 256 rows by 32 tokens, and has an SM to itself. A thread has 8 rows by 4
// tokens in registers, five times over: the contract's four chains, and the totals. K goes in slices of 32 columns,
// double-buffered in shared memory, and the next slice is loaded to registers while one is multiplied.
#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/input.cuh"
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

constexpr unsigned THREADS = 256, TILE_ROWS = FLOAT_TILE_ROWS, TILE_TOKENS = FLOAT_TILE_TOKENS;

// A slice is one of the layout's blocks. It is read in quads: of four rows' weights, or four steps of a token's chain.
constexpr unsigned ROW_QUADS = TILE_ROWS / 4, PANEL_QUADS = LS_PANEL / 4;
constexpr unsigned TOKEN_QUADS = LS_BLOCK / 4, CHAIN_QUADS = TOKEN_QUADS / LS_CHAINS;

// Padded, so that adjacent columns and tokens fall in different banks.
struct Slice {
    float4 weights[LS_BLOCK][ROW_QUADS + PANEL_QUADS];
    float4 inputs[TILE_TOKENS][TOKEN_QUADS + 1];
};

// A thread's part of the tile is 4 pairs of rows by 4 tokens.
constexpr unsigned THREAD_PAIRS = 4, THREAD_TOKENS = 4, THREADS_DOWN = TILE_ROWS / 2 / THREAD_PAIRS;
static_assert(THREADS == THREADS_DOWN * TILE_TOKENS / THREAD_TOKENS && THREADS == TILE_TOKENS * TOKEN_QUADS);

#define EACH_PAIR(p, k)                                                                                                \
    LS_UNROLL                                                                                                          \
    for (unsigned p = 0; p < THREAD_PAIRS; p++) LS_UNROLL                                                              \
    for (unsigned k = 0; k < THREAD_TOKENS; k++)

// Four adjacent lanes make a square of two rows by two tokens, since a quad that two of them share is read only once.
LS_DEVICE unsigned thread_quad(unsigned p) { return p / 2 * THREADS_DOWN + threadIdx.x / 2 % THREADS_DOWN; }
LS_DEVICE unsigned thread_token(unsigned k) {
    return (threadIdx.x / (2 * THREADS_DOWN) * 2 + threadIdx.x % 2) * THREAD_TOKENS + k;
}

// A thread's share of a slice, on its way to shared memory. Past the end of the panels or the tokens it reads the last
// again, and nothing comes of those.
struct SliceLoader {
    __device__ __forceinline__ SliceLoader(const ls_matrix &w, const FloatSpan<1> *input, unsigned tokens)
        : stride(LS_ROUND_UP(tokens, MMA_TOKENS)) {
        const size_t panel = blockIdx.y * (TILE_ROWS / LS_PANEL) + threadIdx.x / PANEL_THREADS;
        columns =
            reinterpret_cast<const float4 *>(ls_matrix_span(&w, LS_LAYOUT_F32, min(panel, (w.rows - 1) / LS_PANEL), 0));
        token = input + min(blockIdx.x * TILE_TOKENS + threadIdx.x / TOKEN_QUADS, tokens - 1);
    }

    __device__ __forceinline__ void fetch(unsigned slice) {
        const float4 *first = columns + size_t(slice) * LS_BLOCK * PANEL_QUADS + threadIdx.x % PANEL_THREADS;
        LS_UNROLL
        for (unsigned i = 0; i < SHARE; i++) weights[i] = __ldg(first + i * PANEL_THREADS);
        const float *chain =
            token[size_t(slice / SPAN_BLOCKS) * stride].chains[0][threadIdx.x / CHAIN_QUADS % LS_CHAINS];
        inputs = reinterpret_cast<const float4 *>(chain)[slice % SPAN_BLOCKS * CHAIN_QUADS + threadIdx.x % CHAIN_QUADS];
    }

    __device__ __forceinline__ void deliver(Slice &to) const {
        const unsigned column = threadIdx.x % PANEL_THREADS / PANEL_QUADS,
                       quad = threadIdx.x / PANEL_THREADS * PANEL_QUADS + threadIdx.x % PANEL_QUADS;
        LS_UNROLL
        for (unsigned i = 0; i < SHARE; i++) to.weights[column + i * (LS_BLOCK / SHARE)][quad] = weights[i];
        to.inputs[threadIdx.x / TOKEN_QUADS][threadIdx.x % TOKEN_QUADS] = inputs;
    }

  private:
    static constexpr unsigned PANEL_THREADS = THREADS * LS_PANEL / TILE_ROWS, SHARE = LS_BLOCK * ROW_QUADS / THREADS;

    const float4 *columns;
    const FloatSpan<1> *token;
    const unsigned stride;
    float4 weights[SHARE];
    float4 inputs;
};

using ThreadTile = float2[THREAD_PAIRS][THREAD_TOKENS];

LS_DEVICE void extend_chain(ThreadTile &sums, const Slice &slice, unsigned chain) {
    LS_UNROLL
    for (unsigned step = 0; step < LS_BLOCK / LS_CHAINS; step++) {
        EACH_PAIR (p, k) {
            const float4 four = slice.weights[step * LS_CHAINS + chain][thread_quad(p)];
            const float2 pair = p % 2 ? float2{four.z, four.w} : float2{four.x, four.y};
            const float4 inputs = slice.inputs[thread_token(k)][chain * CHAIN_QUADS + step / 4];
            const float x = step % 4 == 0 ? inputs.x : step % 4 == 1 ? inputs.y : step % 4 == 2 ? inputs.z : inputs.w;
            sums[p][k] = {fmaf(pair.x, x, sums[p][k].x), fmaf(pair.y, x, sums[p][k].y)};
        }
    }
}

LS_DEVICE void add_tile(ThreadTile &to, const ThreadTile &terms) {
    EACH_PAIR (p, k) to[p][k] = {to[p][k].x + terms[p][k].x, to[p][k].y + terms[p][k].y};
}

static __global__ void __launch_bounds__(THREADS, 1)
    floats_kernel(const __grid_constant__ ls_op op, const FloatSpan<1> *input, unsigned tokens,
                  const ls_place *places) {
    const unsigned first_token = blockIdx.x * TILE_TOKENS;
    await_previous_kernel();
    const ls_place first = places ? places[first_token] : ls_place{};
    if (first.row == LS_NO_ROW) return;
    const ls_matrix w = ls_stacked_matrix(op.matmul.weights, first.expert);
    const unsigned slices = unsigned(w.blocks);
    SliceLoader loader(w, input, tokens);
    loader.fetch(0);

    ThreadTile totals = {};
    for (unsigned next = 0; next < slices;) {
        ThreadTile chains[LS_CHAINS] = {};
#pragma unroll 1
        do {
            // There are two, so one barrier will do: whoever passes it knows that all have left the other.
            Slice &slice = dynamic_shared<Slice>()[next % 2];
            loader.deliver(slice);
            if (++next < slices) loader.fetch(next);
            __syncthreads();
            LS_UNROLL
            for (unsigned c = 0; c < LS_CHAINS; c++) extend_chain(chains[c], slice, c);
        } while (next % SPAN_BLOCKS && next < slices);
        LS_UNROLL
        for (unsigned c = 1; c < LS_CHAINS; c++) add_tile(chains[0], chains[c]);
        add_tile(totals, chains[0]);
    }
    const auto row_of = [](unsigned p) { return blockIdx.y * TILE_ROWS + 4 * thread_quad(p) + p % 2 * 2; };
    EACH_PAIR (p, k)
        totals[p][k] = RowTerms<LS_LAYOUT_F32>(op.matmul, first.expert, row_of(p)).adjusted(op.matmul, totals[p][k]);
    tile_epilogue(op, totals, tokens, places, row_of, [=](unsigned k) { return first_token + thread_token(k); });
}

void multiply_floats(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    const dim3 grid(LS_CEIL_DIV(tokens.count, TILE_TOKENS), LS_CEIL_DIV(op->matmul.weights.rows, TILE_ROWS));
    launch_sharing(pass, floats_kernel, grid, THREADS, 2 * sizeof(Slice), *op,
                   static_cast<const FloatSpan<1> *>(pass->scratch), unsigned(tokens.count), tokens.places);
}
