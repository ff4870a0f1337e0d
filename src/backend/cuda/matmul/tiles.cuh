// The prefill matmul for quantized weights: dst[token][row] = weights[row] . input[token], on the int8 tensor cores.
// In a GEMM's terms, M is the weights' rows, N the tokens and K the columns. matmul.cu sends a few tokens to few.cu
// instead, which gives the same bits. F32 weights go to floats.cu, and 16-bit ones to pipeline.cuh. On Hopper
// that also takes the quantized layouts whose span is one exact dot.
//
// Terms
//   code      a quantized integer. A weight is about code * scale, and so is an input
//   panel     16 rows of weights, interleaved in memory: the M of one mma
//   group     8 tokens: its N
//   block     32 columns: its K. Layouts of 2 and 3 bits store two together. (A CUDA block is a thread block here.)
//   span      256 columns: the K of a pipeline stage
//   fragment  a panel by a group: one mma's 16 x 8 results, four to a lane
//   sub-scale a small integer that multiplies 16 or 32 weights, beside their span's scale
//   minimum   what some formats add to each weight of a block
//   layout    L, how a weight format lies in memory (quant/layout.h). The kernel is compiled for each
//
// Input. The kernel before this one (prepare_kernel, in matmul.cu) applies any RMS norm and quantizes the tokens to
// int8. It leaves an InputSpan, which is a group's codes and scales for a span, for each [span][group].
//
// Tiles. A warp computes PANELS x GROUPS fragments: 16 x 8, 16 x 32 or 32 x 64 rows by tokens (WARP_TILES). A thread
// block is warps_m x warps_n warps, 8 at most, or 4 of the largest, and computes one tile over all of K. There is no
// split-K, so each output has one owner and one order of sums. The grid is the tiles, with N running fastest, so that
// neighbours read the same weights. choose_tiling tries every shape against a cost model measured on an H100.
//
// Shared memory is a ring of up to 8 stages, as many as fit; in half of an SM's, if tiles outnumber the SMs and two
// stages fit there. A stage is one span of the tile: an InputSpan for each group, then each panel's weights, still
// packed. Every warp both loads and computes. The first warps_m warps copy the panels and the last copies the input,
// with cp.async.bulk from sm_90 on and cp.async before, and the stage's mbarrier says when all has arrived. At the
// start of span s, a __syncthreads shows that all warps have left span s - 1, and its stage gets span s - 1 + stages.
// The weights of the first stages are requested before the input is ready (programmatic dependent launch).
//
// Registers. Lane 4g + t (g is mma_group(), and t mma_member()) holds, of each of its warp's fragments, rows 2g and
// 2g + 1 for tokens 2t and 2t + 1: x and y are the first row's, and z and w the second's. It has two such sets: `dots`
// for the current span, and `acc` for the spans so far. For each block it unpacks its share of each panel's codes to
// signed bytes (load_block, in codes.cuh), and gives those two rows to an m16n8k32 mma as rows g and g + 8 of its A.
// That serves all the groups, whose codes are the B. Q2_K, Q3_K and Q6_K take two mmas of 16 columns instead. Ternary
// codes stay unsigned, and `dots` starts from minus the sum of the input's codes, which takes their offset away.
//
// Order of sums (docs/numerics.md). An integer dot is exact, so only the steps in float have an order:
//   on the grid               Q4_0, MXFP4, Q4_K, Q5_K: dots sums each block's dot times integer sub-scales, exactly
//   a scale for each block    Q8_0, Q5_0, IQ4_NL...: block by block, dots = fma(float(dot) * x_scale, w_scale, dots)
//   a scale for each span     Q6_K and the like: dots stays an integer, each block's dot times its integer sub-scale,
//   and is
//                             scaled once, at the span's end. TQ1_0 and TQ2_0 likewise, with no sub-scales
//   a scale for each row      I2_S: one integer over all of K, so `acc` is an integer too
// A format with minima adds, after each scaled term, the input codes' sum times x_scale times the minimum. Each span's
// `dots` is then added to `acc`, in rising order of K.
//
// The epilogue (epilogue.cuh) goes from registers to global memory. It multiplies by the row scales of ternary weights
// (and I2_S's token scale), applies any scale and bias for each row, and then stores, adds to the residual in dst,
// activates, or gates. For SwiGLU the gate's and the up projection's rows alternate, so a lane's two rows make
// one output. Tiles may overhang M and N: that part is not loaded, and its results are dropped.
//
// Experts. With a mixture of experts, the tokens are first sorted by expert and padded to whole tiles, so a tile has
// one expert's weights. `places` gives each position's expert and its row of dst, and a tile of padding alone returns.
#ifndef LS_BACKEND_CUDA_MATMUL_TILES_CUH
#define LS_BACKEND_CUDA_MATMUL_TILES_CUH

#include "backend/cuda/matmul/codes.cuh"
#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

// Two thread blocks fit an SM's registers: of 8 warps each, or of 4 with the largest warp tile.
constexpr unsigned MOST_TILE_WARPS = 8, MOST_STAGES = 8;

// The largest unpacks and loads the least for each product. The smaller ones let a small matmul fill the device.
struct WarpTile {
    unsigned panels, groups;
};
constexpr WarpTile WARP_TILES[] = {{1, 1}, {1, 4}, {2, 8}};

struct Tiling {
    const ls_place *places;          // null unless there are experts
    unsigned tokens, panels, groups; // of the whole matmul
    unsigned spans, last_blocks;     // along K; and the blocks, as the layout counts them, of a last span that is short
    unsigned warp_tile, warps_m, warps_n; // an index into WARP_TILES, and a thread block's warps
    unsigned tiles, tiles_n;              // in all, and along N
    unsigned stages, stage_bytes, shared_bytes;
};

// ---- The main loop's step: one span ----

#define EACH_FRAGMENT(p, n)                                                                                            \
    LS_UNROLL                                                                                                          \
    for (unsigned p = 0; p < PANELS; p++) LS_UNROLL                                                                    \
    for (unsigned n = 0; n < GROUPS; n++)

// Adds a stage's span to a warp's accumulators. `weights` and `x` are at the warp's first panel and group. start_span,
// add_block and end_span are the layout's steps, in codes.cuh.
template <ls_layout L, unsigned PANELS, unsigned GROUPS>
LS_DEVICE void add_span(Sums<L> (&acc)[PANELS][GROUPS], const uint8_t *weights, const InputSpan<L> *x,
                        unsigned blocks) {
    constexpr bool ONE_DOT = L == LS_LAYOUT_TERNARY; // for the whole row
    Dots<L> dots[PANELS][GROUPS];
    EACH_FRAGMENT (p, n) {
        dots[p][n] = start_span(x[n]);
        if constexpr (ONE_DOT) dots[p][n] = add_fours(dots[p][n], acc[p][n]);
    }
    each_block<L, (PANELS > 1 ? 2 : SPAN_BLOCKS)>(blocks, [&](unsigned b) {
        Block panels[PANELS];
        LS_UNROLL
        for (unsigned p = 0; p < PANELS; p++) panels[p] = load_block<L>(weights + p * ls_span_bytes(L), b);
        LS_UNROLL
        for (unsigned i = 0; i < PANELS * GROUPS; i++)
            add_block(dots[i % PANELS][i / PANELS], panels[i % PANELS], x[i / PANELS], b);
    });
    EACH_FRAGMENT (p, n) {
        const Sums<L> sums = end_span(dots[p][n], load_span_end<L>(weights + p * ls_span_bytes(L)), x[n]);
        acc[p][n] = ONE_DOT ? sums : add_fours(acc[p][n], sums);
    }
}

// ---- The kernel ----

// `x` is any span of the warp's tokens, for their scales. `panel` and `group` are the warp's first.
template <ls_layout L, unsigned PANELS, unsigned GROUPS>
LS_DEVICE void warp_epilogue(const ls_op &op, const Sums<L> (&acc)[PANELS][GROUPS], const InputSpan<L> *x,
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
            const Sums<L> total = acc[p][n];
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
    // Each of these two goes through the spans in turn. Every warp commits once to each filling of a stage.
    const auto fetch_weights = [&](unsigned stage, unsigned span) {
        LS_UNROLL
        for (unsigned p = 0; p < PANELS; p++)
            if (warp * PANELS + p < panels)
                barriers[stage].copy(weights_in(stage, warp * PANELS + p), next_weights + p * w.panel_bytes,
                                     span_bytes(L, blocks_of(span)));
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

    // Fill the pipeline.
    if (threadIdx.x < tiling.stages) barriers[threadIdx.x].open(warps);
    __syncthreads();
#pragma unroll 1
    for (unsigned stage = 0; stage < tiling.stages; stage++) fetch_weights(stage, stage);
    await_previous_kernel();
#pragma unroll 1
    for (unsigned stage = 0; stage < tiling.stages; stage++) fetch_inputs(stage);

    // The main loop. `round` counts the turns of the ring, and so gives the phase of the mbarriers.
    const unsigned own_panel = warp % tiling.warps_m * PANELS, own_group = uniform(warp / tiling.warps_m * GROUPS);
    Sums<L> acc[PANELS][GROUPS] = {};
    unsigned stage = 0;
    for (unsigned span = 0, round = 0, previous = 0;;) {
        barriers[stage].wait(round);
        if (span > 0 && span + tiling.stages <= spans) {
            __syncthreads();
            fetch_weights(previous, span - 1 + tiling.stages);
            fetch_inputs(previous);
        }
        add_span<L>(acc, weights_in(stage, own_panel), inputs_in(stage) + own_group, blocks_of(span));
        if (++span == spans) break;
        previous = stage;
        if (++stage < tiling.stages) continue;
        stage = 0;
        round++;
    }
    warp_epilogue<L>(op, acc, inputs_in(stage) + own_group, first_panel + own_panel, first_group + own_group, tiling);
}

// ---- Choosing the tiling, which changes the speed and nothing else ----

// Cycles for a span, measured on an H100: of a scheduler that has warps enough to stay busy, and of a warp by itself.
struct WarpTileCost {
    unsigned busy, alone;
};
constexpr WarpTileCost WARP_TILE_COSTS[] = {{500, 1000}, {1200, 1750}, {3100, 3900}};
constexpr unsigned SCHEDULERS = 4, BYTES_PER_CYCLE = 32; // for each multiprocessor

// Fills in the rest of a tiling. Returns the cycles for a span on the busiest SM, or 0 if it cannot run.
static inline size_t estimate_cycles(Tiling &t, const ls_cuda_pass *pass, const ls_matrix *w, size_t group_bytes) {
    const WarpTile warp_tile = WARP_TILES[t.warp_tile];
    const size_t panels = t.warps_m * warp_tile.panels, groups = t.warps_n * warp_tile.groups,
                 warps = t.warps_m * t.warps_n;
    const size_t weight_bytes = panels * ls_span_bytes(w->layout);
    t.tiles_n = LS_CEIL_DIV(t.groups, groups);
    const size_t tiles = t.tiles_n * LS_CEIL_DIV(t.panels, panels), share = LS_CEIL_DIV(tiles, pass->sm_count);
    t.tiles = unsigned(tiles);
    t.stage_bytes = LS_ROUND_UP(weight_bytes + groups * group_bytes, SHARED_ALIGNMENT);

    // With no more tiles than SMs, a thread block asks for so much that two cannot land on the same one.
    const bool halved = share > 1 && 2 * t.stage_bytes <= half_shared(pass);
    const size_t stages = (halved ? half_shared(pass) : pass->shared_limit - STATIC_SHARED) / t.stage_bytes;
    if (stages < 2 || tiles > INT32_MAX) return 0;
    t.stages = LS_MIN(LS_MIN(stages, MOST_STAGES), t.spans);
    t.shared_bytes = LS_MAX(t.stages * t.stage_bytes, halved ? 0 : half_shared(pass) + 2 * STATIC_SHARED);

    const WarpTileCost cost = WARP_TILE_COSTS[t.warp_tile];
    const auto together = [&](size_t thread_blocks) {
        return LS_MAX(LS_CEIL_DIV(thread_blocks * warps, SCHEDULERS) * cost.busy, cost.alone);
    };
    const size_t working = halved ? share / 2 * together(2) + share % 2 * together(1) : share * together(1);
    const size_t fetching = share * (weight_bytes + LS_MIN(groups, t.groups) * group_bytes) / BYTES_PER_CYCLE;
    // The longer decides, and the fetching settles a near tie.
    return LS_MAX(working, fetching) + fetching / 8;
}

// The cheapest by that model. `group_bytes` is the size of an InputSpan.
static inline Tiling choose_tiling(const ls_cuda_pass *pass, const ls_matrix *w, Tokens tokens, size_t group_bytes) {
    Tiling best = {}, t = {};
    t.places = tokens.places;
    t.tokens = unsigned(tokens.count);
    t.panels = LS_CEIL_DIV(w->rows, LS_PANEL);
    t.groups = LS_CEIL_DIV(tokens.count, MMA_TOKENS);
    t.spans = ls_matrix_spans(w);
    t.last_blocks = ls_matrix_span_blocks(w, w->layout, t.spans - 1);
    size_t least = SIZE_MAX;
    for (t.warp_tile = 0; t.warp_tile < LS_COUNT(WARP_TILES); t.warp_tile++)
        for (t.warps_m = 1; t.warps_m <= MOST_TILE_WARPS; t.warps_m *= 2)
            for (t.warps_n = 1; t.warps_m * t.warps_n * WARP_TILES[t.warp_tile].panels <= MOST_TILE_WARPS;
                 t.warps_n *= 2) {
                if (tokens.places && t.warps_n * WARP_TILES[t.warp_tile].groups * MMA_TOKENS != tokens.tile) continue;
                size_t cycles = estimate_cycles(t, pass, w, group_bytes);
                if (cycles == 0 || cycles >= least) continue;
                least = cycles;
                best = t;
            }
    return best;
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
