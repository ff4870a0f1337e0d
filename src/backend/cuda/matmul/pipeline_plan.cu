// Chooses the pipeline's tile and cluster by a cost model of an H100, and divides shared memory among its rings.
#include "backend/cuda/matmul/pipeline_plan.cuh"

#include "backend/cuda/matmul/wgmma.cuh"

struct TileShape {
    unsigned groups, strips, consumers;
};
constexpr TileShape TILE_SHAPES[] = {{2, 1, 2}, {2, 1, 4},  {2, 2, 2},  {2, 2, 4}, {2, 4, 4}, {4, 1, 2},
                                     {4, 1, 4}, {4, 2, 2},  {4, 2, 4},  {4, 4, 4}, {8, 1, 1}, {8, 1, 2},
                                     {8, 2, 2}, {16, 1, 1}, {16, 2, 2}, {16, 4, 2}};

enum Sharing { NOTHING, INPUTS, WEIGHTS };

// The cycles that the busiest SM takes.
static size_t estimate_cycles(const PipelinePlan &p, const ls_cuda_pass *pass, ls_layout l) {
    constexpr size_t GROUP_CYCLES = 64, SCALING_CYCLES = 36, SPAN_LATENCY = 300, EXPANDING_CYCLES = 330;
    constexpr size_t BYTES_PER_CYCLE = 32, MOST_BYTES_PER_CYCLE = 48, EPILOGUE_CYCLES = 64;
    const size_t blocks = size_t(p.down) * p.across * p.cluster, busy_sms = LS_MIN(blocks, pass->sm_count);
    const size_t multiplying = p.tile_groups * GROUP_CYCLES / (l == LS_LAYOUT_TERNARY ? 2 : 1);
    const size_t expanding = l == LS_LAYOUT_GRID      ? 0
                             : l == LS_LAYOUT_TERNARY ? EXPANDING_CYCLES / 2
                             : l == LS_LAYOUT_K6      ? 2 * EXPANDING_CYCLES
                                                      : EXPANDING_CYCLES;
    const size_t scaling = l == LS_LAYOUT_TERNARY ? 0 : p.tile_groups * SCALING_CYCLES;
    const size_t alone = LS_MAX(multiplying, 2 * expanding) + SPAN_LATENCY + scaling;
    const size_t working = p.tile_strips * LS_MAX(LS_MAX(multiplying, expanding + scaling / 2), alone / p.consumers);
    const size_t weight_bytes = p.tile_strips * LS_STRIP_PANELS * ls_span_bytes(l);
    const size_t bytes = weight_bytes / p.rings[WEIGHT_RING].cluster +
                         LS_MIN(p.tile_groups, p.groups) * atom_blocks(l) * ATOM_BYTES / p.rings[INPUT_RING].cluster;
    const size_t fetching = LS_MAX(bytes * busy_sms / pass->sm_count / BYTES_PER_CYCLE, bytes / MOST_BYTES_PER_CYCLE);
    // The longest decides, and the others settle a near tie.
    const size_t span_cycles = LS_MAX(working, fetching) + (working + fetching) / 8;
    return LS_CEIL_DIV(blocks, pass->sm_count) *
               (p.spans * span_cycles + p.tile_strips * p.tile_groups * EPILOGUE_CYCLES) +
           (p.cluster - 1) * 500;
}

// Each further stage goes to the ring that is fewer spans ahead. Returns false if there is no room for two in each.
static bool divide_memory(PipelinePlan &p, const ls_cuda_pass *pass, ls_layout l) {
    constexpr unsigned PREPARE_BYTES = 2 << 10; // left for the kernel that makes the input, so that both can run
    constexpr unsigned EARLY_STAGES = 2;        // more at once would queue up ahead of that kernel's loads
    const bool packed = l != LS_LAYOUT_GRID;
    const unsigned sharers = p.consumers / p.splits, least = 2 * p.splits, parts = input_parts(l, p.tile_groups);
    RingShape &inputs = p.rings[INPUT_RING], &scales = p.rings[SCALE_RING], &weights = p.rings[WEIGHT_RING];
    inputs = {0,
              atom_blocks(l) * p.tile_groups * ATOM_BYTES,
              least,
              MOST_RING_PARTS,
              inputs.cluster,
              inputs.cluster * sharers * WARPGROUP,
              false};
    scales = {0,
              p.tile_groups * GROUP_SCALE_BYTES + (packed ? 0 : p.tile_strips * STRIP_SCALE_BYTES),
              p.tile_groups < MOST_MMA_GROUPS ? MOST_RING_PARTS : least,
              MOST_RING_PARTS,
              1,
              sharers * WARPGROUP,
              true};
    weights = {0,
               packed ? LS_STRIP_PANELS * ls_span_bytes(l) : STRIP_BLOCK_BYTES,
               2,
               EARLY_STAGES,
               weights.cluster,
               weights.cluster * WARPGROUP,
               packed};
    const auto bytes_of = [](const RingShape &ring) { return ring.stages * ring.stage_bytes; };
    const unsigned total_bytes = p.splits > 1 ? sharers * p.tile_groups * WARPGROUP * WARP * sizeof(float4) : 0;
    const size_t room = pass->shared_limit - STATIC_SHARED - (pass->has_wgmma ? PREPARE_BYTES : 0);
    for (;;) {
        p.shared_bytes = bytes_of(inputs) + p.consumers * bytes_of(weights) + bytes_of(scales) + total_bytes;
        if (p.shared_bytes > room) return false;
        const bool inputs_fit = (inputs.stages + p.splits) * parts <= MOST_RING_PARTS &&
                                p.shared_bytes + p.splits * inputs.stage_bytes <= room;
        const bool weights_fit =
            weights.stages < MOST_RING_PARTS && p.shared_bytes + p.consumers * weights.stage_bytes <= room;
        const unsigned weight_spans = weights.stages * p.consumers / p.tile_strips / (packed ? 1 : GRID_BLOCKS);
        if (inputs_fit && (inputs.stages < weight_spans || !weights_fit))
            inputs.stages += p.splits;
        else if (weights_fit)
            weights.stages++;
        else
            break;
    }
    weights.place = bytes_of(inputs);
    scales.place = bytes_of(inputs) + p.consumers * bytes_of(weights);
    p.totals = scales.place + bytes_of(scales);
    return true;
}

PipelinePlan plan_pipeline(const ls_cuda_pass *pass, const ls_matrix *w, Tokens tokens) {
    const ls_layout l = w->layout;
    PipelinePlan p = {}, best = {};
    p.places = tokens.places;
    p.tokens = unsigned(tokens.count);
    p.groups = LS_CEIL_DIV(p.tokens, MMA_TOKENS);
    p.strips = unsigned(ls_matrix_strips(w));
    p.spans = unsigned(ls_matrix_spans(w));
    p.last_blocks = ls_matrix_span_blocks(w, l, p.spans - 1);
    size_t least = SIZE_MAX;
    for (const TileShape shape : TILE_SHAPES)
        for (const Sharing sharing : {NOTHING, INPUTS, WEIGHTS}) {
            if (shape.groups > MOST_MMA_GROUPS && !pass->has_wgmma) continue;
            if (shape.consumers > most_consumers(shape.groups, pass->has_wgmma)) continue;
            if (l == LS_LAYOUT_K6 && shape.strips > shape.consumers) continue; // it has two sets of dots instead
            if (tokens.places && shape.groups * MMA_TOKENS != tokens.tile) continue;
            if (sharing != NOTHING && (!pass->has_wgmma || pass->sm_count % 2)) continue;
            const unsigned across = LS_CEIL_DIV(p.groups, shape.groups);
            if (sharing == WEIGHTS && (l != LS_LAYOUT_GRID || tokens.places || across % 2)) continue;
            p.tile_strips = shape.strips;
            p.tile_groups = shape.groups;
            p.consumers = shape.consumers;
            p.splits = LS_CEIL_DIV(shape.consumers, shape.strips);
            p.cluster = sharing == NOTHING ? 1 : 2;
            p.rings[INPUT_RING].cluster = sharing == INPUTS ? 2 : 1;
            p.rings[WEIGHT_RING].cluster = sharing == WEIGHTS ? 2 : 1;
            p.down = LS_CEIL_DIV(p.strips, shape.strips * p.rings[INPUT_RING].cluster);
            p.across = across / p.rings[WEIGHT_RING].cluster;
            size_t cycles = estimate_cycles(p, pass, l);
            if (cycles >= least || !divide_memory(p, pass, l)) continue;
            least = cycles;
            best = p;
        }
    return best;
}
