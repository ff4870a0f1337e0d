// Chooses the pipeline's tile and cluster by a cost model of an H100, and divides shared memory among its rings.
#include "backend/cuda/matmul/pipeline_plan.cuh"

#include "backend/cuda/matmul/wgmma.cuh"

struct TileShape {
    unsigned groups, strips, consumers;
};
constexpr TileShape TILE_SHAPES[] = {{2, 1, 2}, {2, 1, 4}, {2, 2, 2}, {2, 4, 4}, {4, 1, 2},  {4, 1, 4},  {4, 2, 2},
                                     {4, 4, 4}, {8, 1, 1}, {8, 1, 2}, {8, 2, 2}, {16, 1, 1}, {16, 2, 2}, {16, 4, 2}};

// The cycles of a span of a strip, as a part that is fixed and a part for each group of tokens: on an SM that is kept
// busy, and for a consumer that is alone on it. The first are mostly instructions, which the tensor cores slow down by
// taking the registers' ports.
struct SpanCost {
    unsigned busy, busy_group, alone, alone_group;
};

static SpanCost span_cost(ls_layout l) {
    if (l == LS_LAYOUT_GRID) return {100, 68, 500, 85};
    if (l == LS_LAYOUT_TERNARY) return {250, 24, 500, 32};
    return l == LS_LAYOUT_K6 ? SpanCost{600, 75, 1100, 80} : SpanCost{420, 60, 850, 72};
}

// The cycles that the busiest SM takes.
static size_t estimate_cycles(const PipelinePlan &p, const ls_cuda_pass *pass, ls_layout l) {
    constexpr size_t BYTES_PER_CYCLE = 40, SPAN_CYCLES = 100, EPILOGUE_GROUP_CYCLES = 100;
    const SpanCost cost = span_cost(l);
    const size_t busy = cost.busy + cost.busy_group * p.tile_groups,
                 alone = (cost.alone + cost.alone_group * p.tile_groups) / p.consumers;
    const size_t bytes = p.tile_strips * LS_STRIP_PANELS * ls_span_bytes(l) / p.cluster +
                         LS_MIN(p.tile_groups, p.groups) * atom_blocks(l) * ATOM_BYTES;
    // The longest decides, and the others settle a near tie.
    const auto longer = [](size_t a, size_t b) { return LS_MAX(a, b) + LS_MIN(a, b) / 8; };
    const size_t span = longer(p.tile_strips * longer(busy, alone), bytes / BYTES_PER_CYCLE) + SPAN_CYCLES;
    return LS_CEIL_DIV(size_t(p.down) * p.across * p.cluster, pass->sm_count) *
           (p.spans * span + p.tile_strips * p.tile_groups * EPILOGUE_GROUP_CYCLES);
}

// Each further stage goes to the ring that is fewer spans ahead. Returns false if there is no room for two in each.
static bool divide_memory(PipelinePlan &p, const ls_cuda_pass *pass, ls_layout l) {
    constexpr unsigned PREPARE_BYTES = 2 << 10; // left for the kernel that makes the input, so that both can run
    constexpr unsigned EARLY_STAGES = 2;        // more at once would queue up ahead of that kernel's loads
    const bool packed = l != LS_LAYOUT_GRID;
    const unsigned sharers = p.consumers / p.splits, least = 2 * p.splits, parts = input_parts(l, p.tile_groups);
    RingShape &inputs = p.rings[INPUT_RING], &scales = p.rings[SCALE_RING], &weights = p.rings[WEIGHT_RING];
    inputs = {0, atom_blocks(l) * p.tile_groups * ATOM_BYTES, least, MOST_RING_PARTS, sharers * WARPGROUP, false};
    scales = {0,
              p.tile_groups * GROUP_SCALE_BYTES + (packed ? 0 : p.tile_strips * STRIP_SCALE_BYTES),
              p.tile_groups < MOST_MMA_GROUPS ? MOST_RING_PARTS : least,
              MOST_RING_PARTS,
              sharers * WARPGROUP,
              true};
    weights = {
        0,     packed ? LS_STRIP_PANELS * ls_span_bytes(l) : STRIP_BLOCK_BYTES, 2, EARLY_STAGES, p.cluster * WARPGROUP,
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
    // More than two consumers leave no registers for the next kernel to start in, and little memory for each. They pay
    // if there is much to expand, and in the narrowest tile of 16-bit weights.
    const bool expands = is_expanded(l) || l == LS_LAYOUT_K6;
    for (const TileShape shape : TILE_SHAPES) {
        if (shape.groups > MOST_MMA_GROUPS && !pass->has_wgmma) continue;
        if (shape.consumers > most_consumers(shape.groups, pass->has_wgmma)) continue;
        if (shape.consumers > 2 && !expands && (l != LS_LAYOUT_GRID || shape.groups * shape.strips > 2)) continue;
        if (l == LS_LAYOUT_K6 && shape.strips > shape.consumers) continue; // it has two sets of dots instead
        if (tokens.places && shape.groups * MMA_TOKENS != tokens.tile) continue;
        const unsigned across = LS_CEIL_DIV(p.groups, shape.groups);
        p.tile_strips = shape.strips;
        p.tile_groups = shape.groups;
        p.consumers = shape.consumers;
        p.splits = LS_CEIL_DIV(shape.consumers, shape.strips);
        p.cluster = may_pair(l, shape.groups) && !tokens.places && across % 2 == 0 && pass->sm_count % 2 == 0 ? 2 : 1;
        p.down = LS_CEIL_DIV(p.strips, shape.strips);
        p.across = across / p.cluster;
        const size_t cycles = estimate_cycles(p, pass, l);
        if (cycles >= least || !divide_memory(p, pass, l)) continue;
        least = cycles;
        best = p;
    }
    return best;
}
