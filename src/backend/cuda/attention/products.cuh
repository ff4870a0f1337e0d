// The two products of prefill attention, for a warpgroup's 64 queries and a chunk's 64 keys. Each gives a square of 64
// by 64 sums. Hopper computes them in the background, with wgmma; other GPUs at once, with mma, a warp to 16 rows.
#ifndef LS_BACKEND_CUDA_ATTENTION_PRODUCTS_CUH
#define LS_BACKEND_CUDA_ATTENTION_PRODUCTS_CUH

#include "backend/cuda/attention/core.cuh"

constexpr unsigned GROUP_ROWS = WARPGROUP * MMA_ROWS, GROUP_THREADS = WARPGROUP * WARP;

// Lane 4g + t's share: of every eight columns, 2t and 2t + 1 of its warp's row g (x, y) and of row g + 8 (z, w).
typedef float4 Square[8];

// The same of a square of f16 weights, which is just what it must supply to the second product.
typedef uint4 Weights[KEY_STEPS];

// Two adjacent eights of columns, from one load of their operands.
LS_DEVICE void mma_sixteen(float4 *sums, uint4 a, uint4 b) {
    add_mma(sums[0], a, {b.x, b.y});
    add_mma(sums[1], a, {b.z, b.w});
}

LS_DEVICE void clear(Square &sums) {
    LS_UNROLL
    for (float4 &sum : sums) sum = {};
}

// dots = queries times keys. The swizzle needs both to start at a multiple of 1,024 bytes.
template <unsigned D> LS_DEVICE void start_scores(Square &dots, const Panel *queries, const Panel *keys) {
    if constexpr (HAS_WGMMA) {
        const uint32_t a = describe_atoms(queries), b = describe_atoms(keys);
        fence_wgmma();
        LS_UNROLL
        for (unsigned step = 0; step < D / MMA_DEPTH; step++) {
            const unsigned units = step / PANEL_STEPS * (sizeof(Panel) / UNIT) + step % PANEL_STEPS * 2;
            start_wgmma(dots, a + units, b + units, step > 0);
        }
        commit_wgmma();
    } else {
        const SquareLane of_a = SquareLane::down(), of_b = SquareLane::across();
        clear(dots);
        LS_UNROLL
        for (unsigned step = 0; step < D / MMA_DEPTH; step++) {
            const unsigned panel = step / PANEL_STEPS, unit = step % PANEL_STEPS * 2;
            const uint4 a =
                load_matrices(queries[panel].at(warp_id() % WARPGROUP * MMA_ROWS + of_a.row, unit + of_a.unit));
            LS_UNROLL
            for (unsigned i = 0; i < KEY_STEPS; i++)
                mma_sixteen(dots + 2 * i, a, load_matrices(keys[panel].at(i * MMA_DEPTH + of_b.row, unit + of_b.unit)));
        }
    }
}

// sums = weights times a panel of values, which the tensor cores read transposed.
LS_DEVICE void start_values(Square &sums, const Weights &weights, const Panel &values) {
    if constexpr (HAS_WGMMA) {
        const uint32_t b = describe_atoms(&values);
        fence_wgmma();
        LS_UNROLL
        for (unsigned step = 0; step < KEY_STEPS; step++)
            start_transposed_wgmma(sums, weights[step], b + step * MMA_DEPTH * ROW_CHUNKS, step > 0);
        commit_wgmma();
    } else {
        const SquareLane lane = SquareLane::down();
        clear(sums);
        LS_UNROLL
        for (unsigned step = 0; step < KEY_STEPS; step++) {
            LS_UNROLL
            for (unsigned i = 0; i < PANEL_STEPS; i++)
                mma_sixteen(sums + 2 * i, weights[step],
                            load_matrices<true>(values.at(step * MMA_DEPTH + lane.row, 2 * i + lane.unit)));
        }
    }
}

// Waits for the product that gives `sums`, after which LATER more were started.
template <unsigned LATER> LS_DEVICE void finish(Square &sums) {
    await_wgmma<LATER>();
    if constexpr (HAS_WGMMA) pin(sums);
}

#endif
