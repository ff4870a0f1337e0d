// The warp-specialized matmul, for many tokens. It takes the layouts whose span is one exact dot. grid.cuh says how the
// operands lie in memory.
//
// Tile:      1, 2 or 4 strips of 64 rows, by 16 to 128 tokens. A thread block stays on its SM and takes tile after
//            tile, so the next one's operands arrive during the last one's epilogue.
// Producers: the first warpgroup only copies, into rings in shared memory: one of inputs, one of scales, and one of
//            weights for each consumer. The weights start before the previous kernel has ended.
// Cluster:   the L2 cache can barely feed every SM its own copy of 16-bit weights. So two blocks of the widest tile
//            take the same ones, and each fetches half for both.
// Consumers: up to four more warpgroups. Each has one or two strips by all the tile's tokens, and each of its warps a
//            panel of 16 rows. Lane 4g + t holds rows 2g and 2g + 1 of the panel, for tokens 2t and 2t + 1 of each
//            group of 8.
// Sums:      a span of a strip goes into `dots`, which is exact. The lane then scales those and adds them to `totals`,
//            span after span, as the contract says. Meanwhile another consumer has the tensor cores.
// Splits:    a matrix may have too few strips to keep the device busy. Then several consumers take a strip's spans in
//            turn, and hand its totals on through shared memory, so the order stays the same.
// Weights:   16-bit ones go straight from shared memory to wgmma. The others stay packed until a lane expands its share
//            in registers (expand.cuh).
//
// Other GPUs than Hopper load fragments for mma, and come here only with 16-bit weights.
#ifndef LS_BACKEND_CUDA_MATMUL_PIPELINE_CUH
#define LS_BACKEND_CUDA_MATMUL_PIPELINE_CUH

#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/span_dots.cuh"

template <ls_layout L> using Atoms = InputSpan<L, MMA_TOKENS, true>;

// ---- Tiles ----

struct Tile {
    unsigned strip, group, expert; // the first strip, and the first group of tokens
};

// Calls visit(tile) for each of the block's tiles, but those that are all padding between experts' tokens.
template <typename Visit> LS_DEVICE void each_tile(const PipelinePlan &plan, Visit visit) {
    constexpr unsigned BAND = 16; // tiles of tokens, whose inputs stay in the L2 cache while all the rows pass
    const unsigned paired = plan.cluster - 1, band = BAND >> paired;
#pragma unroll 1
    for (unsigned index = blockIdx.x >> paired; index < plan.down * plan.across; index += gridDim.x >> paired) {
        const unsigned first = index / (band * plan.down) * band, width = min(band, plan.across - first);
        const unsigned within = index - first * plan.down;
        Tile tile = {within / width * plan.tile_strips,
                     (((first + within % width) << paired) + (blockIdx.x & paired)) * plan.tile_groups, 0};
        if (plan.places) {
            const ls_place place = plan.places[tile.group * MMA_TOKENS];
            if (uniform(place.row) == LS_NO_ROW) continue;
            tile.expert = uniform(place.expert);
        }
        visit(Tile{uniform(tile.strip), uniform(tile.group), tile.expert});
    }
}

// ---- Producers ----

// Past the last strip the last is fetched again, and past the last group nothing. What is made of either is dropped.
LS_DEVICE const uint8_t *strip_start(const ls_matrix &w, const PipelinePlan &plan, unsigned expert, unsigned strip) {
    return w.data + (size_t(expert) * plan.strips + min(strip, plan.strips - 1)) * LS_STRIP_PANELS * w.panel_bytes;
}

// As the layout counts them.
template <ls_layout L> LS_DEVICE unsigned blocks_of(const PipelinePlan &plan, unsigned span) {
    return span + 1 < plan.spans ? ls_span_blocks(L) : plan.last_blocks;
}

// A stage is a span.
template <ls_layout L, unsigned GROUPS> LS_DEVICE void produce_inputs(const Atoms<L> *input, const PipelinePlan &plan) {
    constexpr unsigned PARTS = input_parts(L, GROUPS), PART_BLOCKS = atom_blocks(L) / PARTS;
    Ring<PARTS> ring(plan, INPUT_RING);
    each_tile(plan, [&](Tile tile) {
        const unsigned bytes = min(GROUPS, plan.groups - tile.group) * ATOM_BYTES;
        const Atoms<L> *x = input;
#pragma unroll 1
        for (unsigned span = 0; span < plan.spans; span++, x += plan.groups, ring.advance())
#pragma unroll 1
            for (unsigned part = 0; part < PARTS; part++)
                ring.fill(part, PART_BLOCKS * bytes, [&](auto copy) {
                    LS_UNROLL
                    for (unsigned i = 0, b = part * PART_BLOCKS; i < PART_BLOCKS; i++, b++)
                        copy(b * GROUPS * ATOM_BYTES, x->atom(plan.groups, b, tile.group), bytes);
                });
    });
}

// A stage is a span's scales: the tokens', and then those of any 16-bit weights.
template <ls_layout L, unsigned GROUPS>
LS_DEVICE void produce_scales(const ls_matrix &w, const Atoms<L> *input, const PipelinePlan &plan) {
    Ring<> ring(plan, SCALE_RING);
    each_tile(plan, [&](Tile tile) {
        const unsigned bytes = min(GROUPS, plan.groups - tile.group) * GROUP_SCALE_BYTES;
        const unsigned strips = L == LS_LAYOUT_GRID ? plan.tile_strips : 0;
#pragma unroll 1
        for (unsigned span = 0; span < plan.spans; span++, ring.advance())
            ring.fill(0, bytes + strips * STRIP_SCALE_BYTES, [&](auto copy) {
                copy(0, input[size_t(span) * plan.groups].scales(plan.groups, tile.group), bytes);
                const unsigned place = span * STRIP_SPAN_BYTES + blocks_of<L>(plan, span) * STRIP_BLOCK_BYTES;
#pragma unroll 1
                for (unsigned s = 0; s != strips; s++)
                    copy(GROUPS * GROUP_SCALE_BYTES + s * STRIP_SCALE_BYTES,
                         strip_start(w, plan, tile.expert, tile.strip + s) + place, STRIP_SCALE_BYTES);
            });
    });
}

// Fetches a span of a strip: a stage of packed weights, or one for each block of 16-bit ones. A short span is
// multiplied whole, since the inputs are zeros past the row's end. Any packed bytes expand to finite numbers, but f16
// must be given some.
template <ls_layout L>
LS_DEVICE void fetch_weights(Ring<> &ring, const uint8_t *strip, size_t panel_bytes, unsigned span, unsigned blocks) {
    if constexpr (L == LS_LAYOUT_GRID) {
#pragma unroll 1
        for (unsigned b = 0; b < GRID_BLOCKS; b++, ring.advance())
            ring.fill(0, STRIP_BLOCK_BYTES, [&](auto copy) {
                copy(0, strip + span * STRIP_SPAN_BYTES + min(b, blocks - 1) * STRIP_BLOCK_BYTES, STRIP_BLOCK_BYTES);
            });
    } else {
        ring.fill(0, LS_STRIP_PANELS * span_bytes(L, blocks), [&](auto copy) {
            LS_UNROLL
            for (unsigned p = 0; p < LS_STRIP_PANELS; p++)
                copy(p * ls_span_bytes(L), strip + span * ls_span_bytes(L) + p * panel_bytes, span_bytes(L, blocks));
        });
        ring.advance();
    }
}

// A consumer's share of the work: from each tile, STRIPS strips from `strip` on, and every few spans from `span` on.
template <unsigned STRIPS> struct Share {
    unsigned strip, span;

    // Splits are a power of two.
    __device__ __forceinline__ Share(const PipelinePlan &plan, unsigned consumer)
        : strip((consumer >> plan.splits / 2) * STRIPS), span(consumer & (plan.splits - 1)) {}
};

template <ls_layout L, unsigned GROUPS> LS_DEVICE Ring<> weight_ring(const PipelinePlan &plan, unsigned consumer) {
    return {plan, WEIGHT_RING, 0, consumer, may_pair(L, GROUPS) ? plan.cluster : 1};
}

// Two warps do this. Each feeds one consumer or, if there are FEEDS, that one and the next but one.
template <ls_layout L, unsigned GROUPS, unsigned STRIPS, unsigned FEEDS>
LS_DEVICE void produce_weights(const ls_matrix &w, const PipelinePlan &plan, unsigned consumer) {
    Ring<> rings[] = {weight_ring<L, GROUPS>(plan, consumer), weight_ring<L, GROUPS>(plan, consumer + 2)};
    Share<STRIPS> shares[] = {{plan, consumer}, {plan, consumer + 2}};
    each_tile(plan, [&](Tile tile) {
#pragma unroll 1
        for (unsigned first = 0; first < plan.spans; first += plan.splits) {
            LS_UNROLL
            for (unsigned i = 0; i < FEEDS; i++) {
                const unsigned span = first + shares[i].span;
                if (consumer + 2 * i >= plan.consumers || span >= plan.spans) continue;
#pragma unroll 1
                for (unsigned s = 0; s < STRIPS; s++)
                    fetch_weights<L>(rings[i], strip_start(w, plan, tile.expert, tile.strip + shares[i].strip + s),
                                     w.panel_bytes, span, blocks_of<L>(plan, span));
            }
        }
        for (Share<STRIPS> &share : shares) share.span = (share.span - plan.spans) & (plan.splits - 1);
    });
}

// ---- Consumers ----

// Applies the epilogue to a tile's groups of tokens, from `group` on, for `row` and the next.
template <ls_layout L, typename Four, unsigned GROUPS>
LS_DEVICE void finish_rows(const ls_op &op, const PipelinePlan &plan, const Atoms<L> *input, unsigned expert,
                           unsigned row, unsigned group, const Four (&totals)[GROUPS]) {
    const RowTerms<L> terms(op.matmul, expert, row);
    float2 pairs[1][2 * GROUPS];
    LS_UNROLL
    for (unsigned n = 0; n < GROUPS; n++) {
        float2 scales = {};
        if constexpr (L == LS_LAYOUT_TERNARY)
            scales = reinterpret_cast<const float2 *>(
                input->scales(plan.groups, min(group + n, plan.groups - 1)))[mma_member()];
        const float4 four = total_value(totals[n]);
        pairs[0][2 * n] = terms.scaled({four.x, four.z}, scales.x);
        pairs[0][2 * n + 1] = terms.scaled({four.y, four.w}, scales.y);
    }
    if (op.matmul.scale || op.matmul.bias) {
        LS_UNROLL
        for (float2 &pair : pairs[0]) pair = terms.adjusted(op.matmul, pair);
    }
    tile_epilogue(
        op, pairs, plan.tokens, plan.places, [=](unsigned) { return row; },
        [=](unsigned k) { return (group + k / 2) * MMA_TOKENS + 2 * mma_member() + k % 2; });
    __syncwarp();
}

// A consumer's warp, and its places in the rings.
template <ls_layout L, unsigned GROUPS, unsigned STRIPS> struct Consumer {
    static constexpr bool WIDEST = GROUPS == WIDEST_GROUPS, SCALED = L != LS_LAYOUT_TERNARY;
    using Four = std::conditional_t<SCALED, float4, int4>;

    const PipelinePlan &plan;
    const unsigned panel, splits; // the warp's, in a strip
    Share<STRIPS> share;
    const Turns turns;
    Relay relay;
    Ring<input_parts(L, GROUPS)> inputs;
    Ring<> scales, weights;

    __device__ __forceinline__ Consumer(const PipelinePlan &plan, unsigned index, unsigned panel)
        : plan(plan), panel(panel), splits(WIDEST ? 1 : plan.splits), share(plan, index),
          turns(index, WIDEST && (STRIPS > 1 || plan.consumers > 1)), relay(index, panel, splits),
          inputs(plan, INPUT_RING, share.span), scales(plan, SCALE_RING, share.span),
          weights(weight_ring<L, GROUPS>(plan, index)) {}

    __device__ __forceinline__ void run(const ls_op &op, const Atoms<L> *input, Tile tile) {
        if constexpr (!SCALED) touch_scales(op.matmul.weights, input, tile);
        Four totals[STRIPS][GROUPS] = {};
        SpanDots<L, GROUPS> dots = {};
        const auto finish = [&](unsigned strip) {
            finish_rows<L>(op, plan, input, tile.expert, tile.strip * LS_STRIP + row(strip), tile.group, totals[0]);
        };
#pragma unroll 1
        for (; share.span + (STRIPS > 1) < plan.spans; end_span()) {
            LS_UNROLL
            for (unsigned s = 0; s < STRIPS; s++) add_span(totals[s], dots, s);
        }
        if constexpr (STRIPS == 1) {
            if (share.span + 1 == plan.spans + splits) finish(0); // it had the last span
        } else {
            // Each strip is finished as soon as it can be, while the other consumer still has work for the tensor
            // cores.
#pragma unroll 1
            for (unsigned s = 0; s < STRIPS; s++) {
                add_span(totals[0], dots, s);
                finish(s);
                LS_UNROLL
                for (unsigned n = 0; n < GROUPS; n++) totals[0][n] = totals[1][n];
            }
            end_span();
        }
        share.span -= plan.spans;
    }

  private:
    // The lane's first, in the tile.
    __device__ __forceinline__ unsigned row(unsigned strip) const {
        return (share.strip + strip) * LS_STRIP + panel * LS_PANEL + 2 * mma_group();
    }

    __device__ __forceinline__ void end_span() {
        share.span += splits;
        inputs.advance(splits);
        if constexpr (SCALED) {
            scales.release_by_lanes();
            scales.advance(splits);
        }
    }

    // Those of ternary weights and their input are needed only at the end.
    __device__ __forceinline__ void touch_scales(const ls_matrix &w, const Atoms<L> *input, Tile tile) const {
        touch(input->scales(plan.groups, min(tile.group + lane_id() % GROUPS, plan.groups - 1)));
        const unsigned strip =
            tile.expert * plan.strips + min(tile.strip + share.strip + lane_id() % STRIPS, plan.strips - 1);
        touch(ls_panel_row_scales(&w, size_t(strip) * LS_STRIP_PANELS + panel) + 2 * mma_group());
    }

    __device__ __forceinline__ void add_span(Four (&totals)[GROUPS], SpanDots<L, GROUPS> &dots, unsigned strip) {
        if constexpr (!SCALED && WIDEST) { // one dot serves the whole row
            multiply_span<L, GROUPS, STRIPS, true>(totals, weights, inputs, panel, strip, turns, [] {});
        } else {
            float2 row_scales =
                multiply_span<L, GROUPS, STRIPS, false>(dots, weights, inputs, panel, strip, turns, [&] {
                    if (SCALED && strip == 0) scales.await();
                });
            const float2 *token_scales = reinterpret_cast<const float2 *>(scales.stage());
            if constexpr (L == LS_LAYOUT_GRID) row_scales = token_scales[(GROUPS * MMA_TOKENS + row(strip)) / 2];
            Four terms[GROUPS];
            LS_UNROLL
            for (unsigned n = 0; n < GROUPS; n++)
                if constexpr (SCALED)
                    terms[n] =
                        grid_terms(group_dots(dots, n), row_scales, token_scales[n * MMA_TOKENS / 2 + mma_member()]);
                else
                    terms[n] = dots[n];
            if (splits > 1) return add_in_turn(totals, terms);
            LS_UNROLL
            for (unsigned n = 0; n < GROUPS; n++) totals[n] = add_fours(totals[n], terms[n]);
        }
    }

    __device__ __forceinline__ void add_in_turn(Four (&totals)[GROUPS], const Four (&terms)[GROUPS]) {
        Four *kept = reinterpret_cast<Four *>(ring_bytes + plan.totals) + share.strip * GROUPS * WARPGROUP_THREADS +
                     threadIdx.x % WARPGROUP_THREADS;
        relay.await();
        LS_UNROLL
        for (unsigned n = 0; n < GROUPS; n++) {
            if (share.span) totals[n] = kept[n * WARPGROUP_THREADS];
            kept[n * WARPGROUP_THREADS] = totals[n] = add_fours(totals[n], terms[n]);
        }
        relay.pass();
    }
};

// ---- The kernel ----

// By whole warps. Unless the compiler can see that they stay whole, it keeps the rings out of uniform registers, and a
// stage takes twice the instructions.
template <bool MAY_PAIR> LS_DEVICE void sync_cluster([[maybe_unused]] const PipelinePlan &plan) {
    if constexpr (HAS_WGMMA && MAY_PAIR)
        if (plan.cluster > 1)
            asm volatile("fence.mbarrier_init.release.cluster;\n\t"
                         "barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;" ::
                             : "memory");
}

// Every thread starts with an equal share of the SM's registers, and the producers hand most of theirs over.
constexpr unsigned PRODUCER_REGISTERS = 24;
LS_CONSTANT unsigned consumer_registers(unsigned consumers) {
    constexpr unsigned SM_REGISTERS = 1 << 16, STEP = 8;
    const unsigned each = SM_REGISTERS / ((1 + consumers) * WARPGROUP_THREADS) / STEP * STEP;
    return (each + (each - PRODUCER_REGISTERS) / consumers) / STEP * STEP;
}

template <ls_layout L, unsigned GROUPS, unsigned STRIPS>
static __global__ void __launch_bounds__((1 + most_consumers(GROUPS, HAS_WGMMA)) * WARPGROUP_THREADS, 1)
    pipeline_kernel(const __grid_constant__ ls_op op, const Atoms<L> *input,
                    const __grid_constant__ PipelinePlan plan) {
    if constexpr (HAS_WGMMA || (L == LS_LAYOUT_GRID && GROUPS <= MOST_MMA_GROUPS)) {
        constexpr unsigned CONSUMERS = most_consumers(GROUPS, HAS_WGMMA);
        let_next_kernel_start();
        const unsigned warp = uniform(warp_id());
        if (warp < RINGS) open_ring(plan.rings[min(warp, WEIGHT_RING)], warp);
        if (GROUPS < WIDEST_GROUPS && warp == RINGS) Relay::open();
        __syncthreads();
        sync_cluster<may_pair(L, GROUPS)>(plan);
        if (warp < WEIGHT_RING || warp >= WARPGROUP || plan.places) settle_previous_kernel();
        if (warp < WARPGROUP) {
            give_up_registers<PRODUCER_REGISTERS>();
            if (warp == INPUT_RING)
                produce_inputs<L, GROUPS>(input, plan);
            else if (warp >= WEIGHT_RING)
                produce_weights<L, GROUPS, STRIPS, CONSUMERS / 2>(op.matmul.weights, plan, warp - WEIGHT_RING);
            else if constexpr (L != LS_LAYOUT_TERNARY)
                produce_scales<L, GROUPS>(op.matmul.weights, input, plan);
            __syncwarp();
            sync_cluster<may_pair(L, GROUPS)>(plan); // a block must stay while the other may signal its barriers
        } else {
            take_registers<consumer_registers(CONSUMERS)>();
            Consumer<L, GROUPS, STRIPS> consumer(plan, warp / WARPGROUP - 1, warp % WARPGROUP);
            each_tile(plan, [&](Tile tile) { consumer.run(op, input, tile); });
            sync_cluster<may_pair(L, GROUPS)>(plan);
        }
    }
}

template <ls_layout L> void multiply_in_pipeline(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    const PipelinePlan plan = plan_pipeline(pass, &op->matmul.weights, tokens);
    const unsigned groups = plan.tile_groups;
    constexpr unsigned MOST_STRIPS = L == LS_LAYOUT_K6 ? 1 : 2;
    auto kernel = pipeline_kernel<L, WIDEST_GROUPS, 1>;
    if (plan.tile_strips > plan.consumers) kernel = pipeline_kernel<L, WIDEST_GROUPS, MOST_STRIPS>;
    if (groups == 8) kernel = pipeline_kernel<L, 8, 1>;
    if (groups == 4) kernel = pipeline_kernel<L, 4, 1>;
    if (groups == 2) kernel = pipeline_kernel<L, 2, 1>;
    prefer_shared_memory(pass, kernel);
    launch_clusters(pass, kernel, LS_MIN(plan.down * plan.across * plan.cluster, pass->sm_count), plan.cluster,
                    (1 + plan.consumers) * WARPGROUP_THREADS, plan.shared_bytes, *op,
                    static_cast<const Atoms<L> *>(pass->scratch), plan);
}

#define COMPILE_PIPELINE(L) template void multiply_in_pipeline<L>(ls_cuda_pass *, const ls_op *, Tokens);

#endif
