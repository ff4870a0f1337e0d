// Matmul of integer codes for many tokens. A warp keeps a few panels by a few groups of tokens in registers, and a
// block's warps lie side by side over a tile, whose spans pass through a ring of stages in shared memory.
#ifndef LS_BACKEND_CUDA_MATMUL_TILES_CUH
#define LS_BACKEND_CUDA_MATMUL_TILES_CUH

#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/matmul/tiling.cuh"
#include "backend/cuda/matmul/wgmma.cuh"

#define EACH_FRAGMENT(p, n)                                                                                            \
    LS_UNROLL                                                                                                          \
    for (unsigned p = 0; p < PANELS; p++) LS_UNROLL                                                                    \
    for (unsigned n = 0; n < GROUPS; n++)

// Calls `refill` once, when that costs the least.
template <ls_layout L, unsigned PANELS, unsigned GROUPS, typename Refill>
LS_DEVICE void add_span(Sums<L> (&accumulators)[PANELS][GROUPS], const uint8_t *weights, const InputSpan<L> *x,
                        unsigned blocks, Refill refill) {
    constexpr bool BY_WARPGROUP = HAS_WGMMA && ls_layout_is_ternary(L) && GROUPS == WGMMA_GROUPS;
    constexpr bool ONE_DOT = L == LS_LAYOUT_TERNARY; // for the whole row
    if (!BY_WARPGROUP) refill();
    Dots<L> dots[PANELS][GROUPS];
    EACH_FRAGMENT (p, n) {
        dots[p][n] = start_span(x[n]);
        if constexpr (ONE_DOT) dots[p][n] = add_fours(dots[p][n], accumulators[p][n]);
    }
    if constexpr (BY_WARPGROUP) {
        add_span_by_warpgroup<L>(dots, weights, x, refill);
    } else {
        each_block<L, (PANELS > 1 ? 2 : SPAN_BLOCKS)>(blocks, [&](unsigned b) {
            Block panels[PANELS];
            LS_UNROLL
            for (unsigned p = 0; p < PANELS; p++) panels[p] = load_block<L>(weights + p * ls_span_bytes(L), b);
            LS_UNROLL
            for (unsigned i = 0; i < PANELS * GROUPS; i++)
                add_block(dots[i % PANELS][i / PANELS], panels[i % PANELS], x[i / PANELS], b);
        });
    }
    EACH_FRAGMENT (p, n) {
        const Sums<L> sums = end_span(dots[p][n], load_span_end<L>(weights + p * ls_span_bytes(L)), x[n]);
        accumulators[p][n] = ONE_DOT ? sums : add_fours(accumulators[p][n], sums);
    }
}

// `x` is any span of the warp's tokens.
template <ls_layout L, unsigned PANELS, unsigned GROUPS>
LS_DEVICE void warp_epilogue(const ls_op &op, const Sums<L> (&accumulators)[PANELS][GROUPS], const InputSpan<L> *x,
                             unsigned panel, unsigned group, const Tiling &tiling) {
    const unsigned expert =
        tiling.places ? tiling.places[blockIdx.x % tiling.tiles_n * tiling.warps_n * GROUPS * MMA_TOKENS].expert : 0;
    const auto row_of = [=](unsigned p) { return (panel + p) * LS_PANEL + 2 * mma_group(); };
    const auto token_of = [=](unsigned k) { return (group + k / 2) * MMA_TOKENS + 2 * mma_member() + k % 2; };
    float2 pairs[PANELS][2 * GROUPS];
    LS_UNROLL
    for (unsigned p = 0; p < PANELS; p++) {
        const RowTerms<L> terms(op.matmul, expert, row_of(p));
        LS_UNROLL
        for (unsigned n = 0; n < GROUPS; n++) {
            const Sums<L> total = accumulators[p][n];
            const InputScales scales = x[n].lane_scales();
            pairs[p][2 * n] = terms.scaled({float(total.x), float(total.z)}, scales.even.scale);
            pairs[p][2 * n + 1] = terms.scaled({float(total.y), float(total.w)}, scales.odd.scale);
        }
        if (!op.matmul.scale && !op.matmul.bias) continue;
        LS_UNROLL
        for (float2 &pair : pairs[p]) pair = terms.adjusted(op.matmul, pair);
    }
    tile_epilogue(op, pairs, tiling.tokens, tiling.places, row_of, token_of);
}

// Panels and groups past the ends are not fetched. What is made from their places in a stage is dropped.
template <ls_layout L, unsigned PANELS, unsigned GROUPS>
static __global__ void __launch_bounds__(MOST_TILE_WARPS / PANELS * WARP, 2)
    tiles_kernel(const __grid_constant__ ls_op op, const InputSpan<L> *input, const __grid_constant__ Tiling tiling) {
    __shared__ Mbarrier barriers[MOST_STAGES];
    const ls_matrix &w = op.matmul.weights;
    const unsigned warp = warp_id(), warps = blockDim.x / WARP, spans = tiling.spans;
    const unsigned tile_panels = tiling.warps_m * PANELS, tile_groups = tiling.warps_n * GROUPS;
    const unsigned first_panel = blockIdx.x / tiling.tiles_n * tile_panels,
                   first_group = blockIdx.x % tiling.tiles_n * tile_groups;
    const unsigned panels = min(tile_panels, tiling.panels - first_panel),
                   groups = min(tile_groups, tiling.groups - first_group);
    const auto inputs_in = [&](unsigned stage) { return dynamic_shared<InputSpan<L>>(stage * tiling.stage_bytes); };
    const auto weights_in = [&](unsigned stage, unsigned panel) {
        return reinterpret_cast<uint8_t *>(inputs_in(stage) + tile_groups) + panel * ls_span_bytes(L);
    };
    const auto blocks_of = [&](unsigned span) { return span + 1 < spans ? ls_span_blocks(L) : tiling.last_blocks; };
    const uint8_t *next_weights = ls_matrix_span(&w, L, first_panel + warp * PANELS, 0);
    if (tiling.places) {
        await_previous_kernel();
        const ls_place first = tiling.places[first_group * MMA_TOKENS];
        if (first.row == LS_NO_ROW) return;
        next_weights += first.expert * ls_matrix_bytes(&w);
    }
    // Each of these two goes through the spans in turn.
    const auto fetch_weights = [&](unsigned stage, unsigned span) {
        LS_UNROLL
        for (unsigned p = 0; p < PANELS; p++)
            if (warp * PANELS + p < panels)
                barriers[stage].copy(weights_in(stage, warp * PANELS + p), next_weights + p * w.panel_bytes,
                                     span_bytes<L>(blocks_of(span)));
        next_weights += ls_span_bytes(L);
    };
    const InputSpan<L> *next_input = input + first_group;
    const auto fetch_inputs = [&](unsigned stage) {
        if (warp + 1 == warps)
            barriers[stage].copy_and_commit(inputs_in(stage), next_input, groups * sizeof *input);
        else
            barriers[stage].commit();
        next_input += tiling.groups;
    };

    if (threadIdx.x < tiling.stages) barriers[threadIdx.x].open(warps);
    __syncthreads();
#pragma unroll 1
    for (unsigned stage = 0; stage < tiling.stages; stage++) fetch_weights(stage, stage);
    await_previous_kernel();
#pragma unroll 1
    for (unsigned stage = 0; stage < tiling.stages; stage++) fetch_inputs(stage);

    const unsigned own_panel = warp % tiling.warps_m * PANELS, own_group = uniform(warp / tiling.warps_m * GROUPS);
    Sums<L> accumulators[PANELS][GROUPS] = {};
    unsigned stage = 0;
    for (unsigned span = 0, round = 0, previous = 0;;) {
        const auto refill_previous = [&] {
            if (span == 0 || span + tiling.stages > spans) return;
            __syncthreads();
            fetch_weights(previous, span - 1 + tiling.stages);
            fetch_inputs(previous);
        };
        barriers[stage].wait(round);
        add_span<L>(accumulators, weights_in(stage, own_panel), inputs_in(stage) + own_group, blocks_of(span),
                    refill_previous);
        if (++span == spans) break;
        previous = stage;
        if (++stage < tiling.stages) continue;
        stage = 0;
        round++;
    }
    warp_epilogue<L>(op, accumulators, inputs_in(stage) + own_group, first_panel + own_panel, first_group + own_group,
                     tiling);
}

template <ls_layout L> static void multiply_tiles(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    const Tiling tiling = choose_tiling(pass, &op->matmul.weights, tokens, sizeof(InputSpan<L>));
    const auto kernel = tiling.warp_tile == 0   ? tiles_kernel<L, WARP_TILES[0].panels, WARP_TILES[0].groups>
                        : tiling.warp_tile == 1 ? tiles_kernel<L, WARP_TILES[1].panels, WARP_TILES[1].groups>
                                                : tiles_kernel<L, WARP_TILES[2].panels, WARP_TILES[2].groups>;
    launch_sharing(pass, kernel, tiling.tiles, tiling.warps_m * tiling.warps_n * WARP, tiling.shared_bytes, *op,
                   static_cast<const InputSpan<L> *>(pass->scratch), tiling);
}

#endif
