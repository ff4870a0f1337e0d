#include "backend/cuda/matmul/tiling.cuh"

#include "backend/cuda/matmul/wgmma.cuh"

// Cycles for a span, measured on an H100: of a scheduler that has warps enough to stay busy, and of a warp by itself.
struct WarpTileCost {
    unsigned busy, alone;
};
constexpr WarpTileCost BLOCK_COSTS[] = {{500, 1000}, {1200, 1750}, {3100, 3900}},
                       TERNARY_COSTS[] = {{380, 900}, {620, 1200}, {1250, 1700}};
constexpr unsigned SCHEDULERS = 4, BYTES_PER_CYCLE = 32; // for each multiprocessor

// Fills in the rest of a tiling, and returns the cycles for a span on the busiest multiprocessor; or 0 if it cannot
// run.
static size_t complete(Tiling &t, const ls_cuda_pass *pass, const ls_matrix *w, size_t group_bytes) {
    const WarpTile warp_tile = WARP_TILES[t.warp_tile];
    const bool ternary = ls_layout_is_ternary(w->layout);
    if (ternary && warp_tile.groups == WGMMA_GROUPS && t.warps_m % WARPGROUP) return 0;
    const size_t panels = t.warps_m * warp_tile.panels, groups = t.warps_n * warp_tile.groups,
                 warps = t.warps_m * t.warps_n;
    const size_t weight_bytes = panels * ls_span_bytes(w->layout);
    t.tiles_n = LS_CEIL_DIV(t.groups, groups);
    const size_t tiles = t.tiles_n * LS_CEIL_DIV(t.panels, panels), share = LS_CEIL_DIV(tiles, pass->sm_count);
    t.tiles = unsigned(tiles);
    t.stage_bytes = LS_ROUND_UP(weight_bytes + groups * group_bytes, SHARED_ALIGNMENT);

    // With no more tiles than multiprocessors, a block asks for so much that two cannot land on the same one.
    const bool halved = share > 1 && 2 * t.stage_bytes <= half_shared(pass);
    const size_t stages = (halved ? half_shared(pass) : pass->shared_limit - STATIC_SHARED) / t.stage_bytes;
    if (stages < 2 || tiles > INT32_MAX) return 0;
    t.stages = LS_MIN(LS_MIN(stages, MOST_STAGES), t.spans);
    t.shared_bytes = LS_MAX(t.stages * t.stage_bytes, halved ? 0 : half_shared(pass) + 2 * STATIC_SHARED);

    const WarpTileCost cost = (ternary ? TERNARY_COSTS : BLOCK_COSTS)[t.warp_tile];
    const auto together = [&](size_t blocks) {
        return LS_MAX(LS_CEIL_DIV(blocks * warps, SCHEDULERS) * cost.busy, cost.alone);
    };
    const size_t working = halved ? share / 2 * together(2) + share % 2 * together(1) : share * together(1);
    const size_t fetching = share * (weight_bytes + LS_MIN(groups, t.groups) * group_bytes) / BYTES_PER_CYCLE;
    // The longer decides, and the fetching settles a near tie.
    return LS_MAX(working, fetching) + fetching / 8;
}

Tiling choose_tiling(const ls_cuda_pass *pass, const ls_matrix *w, Tokens tokens, size_t group_bytes) {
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
                size_t cycles = complete(t, pass, w, group_bytes);
                if (cycles == 0 || cycles >= least) continue;
                least = cycles;
                best = t;
            }
    return best;
}
