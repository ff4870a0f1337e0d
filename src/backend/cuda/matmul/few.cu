// The decode matmul, for up to 8 tokens, and for more if the matrix is short. All that counts is reading the weights,
// and how soon the result follows the input. tiles.cuh explains panels, spans and groups.
//
// A block of 8 warps owns a run of panels, over all of K, for one token or one group. Its units, each 16 rows by 256
// columns, are dealt to the warps in turn, so a row's spans go side by side. Each warp streams its own units through a
// ring of slots in shared memory, multiplies one by mma (or f32 fma, for float weights), and leaves the span's sums in
// shared memory. A thread for each two rows and token then adds those in the contract's order, and does the epilogue.
//
// The block takes half of an SM, so it starts, and fills its rings, while the kernel before still runs in the other
// half. For one token, each block also does the norm and the quantizing. The first matmul with experts must wait for
// its routes. It lets the next kernel start only then, so that one knows its weights and can fetch early again.
#include "backend/cuda/matmul/codes.cuh"
#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/matmul/prepare.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

constexpr unsigned PANEL_PAIRS = LS_PANEL / 2, LEAST_RINGS = 4, SUM_BATCH = 16;
// A fragment is a panel for a group of tokens. A multiprocessor does this many in the time of a tile, on an H100.
constexpr size_t CODE_FRAGMENTS = 7, PIPELINE_FRAGMENTS = 3, FLOAT_FRAGMENTS = 22, MOST_CODE_GROUPS = 16;
constexpr size_t SUMS_BYTES = 4 << 10, LONG_RUN_UNITS = 96;

// What a block has in flight before its input is ready: about enough to saturate the memory.
constexpr size_t EARLY_BYTES = 16000;

// ---- Each warp's ring of weights ----

// The host works these out, to spare every warp the divisions.
struct RingPlan {
    const uint8_t *weights;
    size_t panel_bytes;
    unsigned spans, last_blocks;      // in a panel; and in its last span, as the layout counts them
    unsigned warps, depth;            // that have a ring, and its slots
    unsigned early, window;           // slots that a warp fetches before the input is ready; and at a time
    unsigned step_panels, step_spans; // from a warp's unit to its next...
    size_t step_bytes;                // ...and the same in bytes
    unsigned barriers;                // their place in shared memory, which the slots start
};

struct Unit {
    unsigned index, span, slot;
};

// Using a unit takes only about a hundred instructions, so going on to the next must take few.
template <ls_layout L> struct WeightRing {
    unsigned unit, span; // at the front

    __device__ __forceinline__ WeightRing(const RingPlan &plan, unsigned first_panel, unsigned units)
        : unit(warp_id()), plan(plan), units(unit < plan.warps ? units : 0), back_unit(unit),
          first_slot(unit * plan.depth), slot(first_slot) {
        unsigned panel = first_panel;
#pragma unroll 1
        for (span = unit; span >= plan.spans; span -= plan.spans) panel++;
        back_span = span;
        back_panel = panel;
        back = plan.weights + panel * plan.panel_bytes + span * ls_span_bytes(L);
        if (unit >= this->units) unit = UINT32_MAX;
    }

    // A full ring's worth at once would queue up in the memory, ahead of the loads that the running kernel waits for.
    __device__ __forceinline__ void fill() {
        if (back_unit >= units) return;
        if (lane_id() < plan.depth) barrier(first_slot + lane_id()).open(1);
        __syncwarp();
#pragma unroll 1
        for (unsigned i = 0; i < plan.early && back_unit < units; i++) {
            if (i >= plan.window) barrier(first_slot + i - plan.window).wait(0);
            fetch(first_slot + i);
        }
    }

    // Once the input is ready.
    __device__ __forceinline__ void top_up() {
#pragma unroll 1
        for (unsigned i = plan.early; i < plan.depth && back_unit < units; i++) fetch(first_slot + i);
    }

    __device__ __forceinline__ unsigned blocks(unsigned of_span) const {
        return of_span + 1 < plan.spans ? ls_span_blocks(L) : plan.last_blocks;
    }

    // Waits for the unit at the front, and goes on to the next.
    __device__ __forceinline__ Unit take() {
        const Unit taken = {unit, span, slot};
        barrier(slot).wait(round);
        unit += plan.warps;
        span = min(span + plan.step_spans, span + plan.step_spans - plan.spans);
        const bool wraps = ++slot == first_slot + plan.depth;
        slot = wraps ? first_slot : slot;
        round += wraps;
        return taken;
    }

    LS_DEVICE uint8_t *weights(unsigned of_slot) { return dynamic_shared<uint8_t>(of_slot * ls_span_bytes(L)); }

    __device__ __forceinline__ void give_back(Unit used) {
        if (back_unit >= units) return;
        __syncwarp();
        fetch(used.slot);
    }

  private:
    const RingPlan &plan;
    const unsigned units;
    unsigned back_unit, back_span, back_panel;
    const unsigned first_slot;
    unsigned slot, round = 0;
    const uint8_t *back;

    __device__ __forceinline__ Mbarrier &barrier(unsigned i) const {
        return dynamic_shared<Mbarrier>(plan.barriers)[i];
    }

    // On the grid a panel's blocks lie apart. In its slot they follow its scales.
    __device__ __forceinline__ void gather(unsigned i) {
        const WeightSpan from(plan.weights, plan.panel_bytes, back_panel, back_span, blocks(back_span));
        barrier(i).copy_all(span_bytes(L, from.blocks), [&](auto copy) {
            LS_UNROLL
            for (unsigned b = 0; b < GRID_BLOCKS; b++)
                if (b < from.blocks)
                    copy(weights(i) + LS_GRID_HEADER + b * PANEL_BLOCK_BYTES, from.block(b), PANEL_BLOCK_BYTES, false);
            copy(weights(i), from.scales(), LS_GRID_HEADER, false);
        });
    }

    __device__ __forceinline__ void fetch(unsigned i) {
        if constexpr (L == LS_LAYOUT_GRID)
            gather(i);
        else
            barrier(i).copy_and_commit(weights(i), back, span_bytes(L, blocks(back_span)));
        back_panel += plan.step_panels;
        back_unit += plan.warps;
        back += plan.step_bytes;
        if ((back_span += plan.step_spans) < plan.spans) return;
        back_span -= plan.spans;
        back_panel++;
        back += plan.panel_bytes - size_t(plan.spans) * ls_span_bytes(L);
    }
};

// ---- The kernel ----

struct FewPlan {
    RingPlan ring;
    unsigned tokens;
    unsigned share, spare; // panels for each block, and the blocks that get one more
    unsigned round_panels; // between two summings
    unsigned sums, input;  // places in shared memory
    PairEpilogue epilogue;
    bool awaits_routes; // without which it does not know its weights
};

// A span's sums for one panel. Where a row has one scale, these floats carry the bits of integers.
template <unsigned TOKENS> struct SpanSums { float2 pairs[TOKENS][PANEL_PAIRS]; };

template <ls_layout L, unsigned TOKENS>
LS_DEVICE Sums<L> sum_codes(const uint8_t *weights, unsigned blocks, const CodeSpan<L, TOKENS> &x) {
    // Past a short span's end, working on what the slot held before is quicker than a branch.
    const unsigned present = !ls_layout_has(L, LS_BLOCK_SCALES) ? SPAN_BLOCKS : blocks * ls_block_columns(L) / LS_BLOCK;
    Dots<L> dots = {};
    if constexpr (ls_layout_is_ternary(L)) {
        dots = ternary_dots(weights, x);
    } else if constexpr (TOKENS == 1 && L == LS_LAYOUT_K_TERNARY) {
        dots = lone_ternary_dots(weights, x);
    } else if constexpr (TOKENS == 1 && ls_layout_has(L, LS_BLOCK_GRID)) {
        dots = lone_grid_dots(weights, x);
    } else if constexpr (TOKENS == 1 && ls_layout_has(L, LS_BLOCK_SCALES)) {
        LS_UNROLL
        for (unsigned b = 0; b < SPAN_BLOCKS; b += 2) add_two_blocks(dots, weights, x, b, present);
    } else {
        LS_UNROLL
        for (unsigned b = 0; b < SPAN_BLOCKS; b++) {
            Dots<L> more = dots;
            add_block(more, load_block<L>(weights, b), x, b);
            if (b == 0 || b < present) dots = more;
        }
    }
    return end_span(dots, load_span_end<L>(weights), x);
}

template <unsigned TOKENS, typename Four> LS_DEVICE void store_sums(SpanSums<TOKENS> *out, const Four &sums) {
    const float4 bits = *reinterpret_cast<const float4 *>(&sums);
    const unsigned g = mma_group(), t = mma_member();
    if (2 * t < TOKENS) out->pairs[2 * t][g] = {bits.x, bits.z};
    if (2 * t + 1 < TOKENS) out->pairs[2 * t + 1][g] = {bits.y, bits.w};
}

// Lane 4g + t runs chain t.
template <unsigned TOKENS>
LS_DEVICE void sum_floats(SpanSums<TOKENS> *out, const uint8_t *weights, unsigned blocks, const FloatSpan<TOKENS> &x,
                          unsigned tokens) {
    constexpr unsigned STEPS = LS_BLOCK / LS_CHAINS, BLOCKS_IN_FLIGHT = TOKENS > 1 ? 1 : 2;
    const unsigned g = mma_group(), t = mma_member();
    float2 chains[TOKENS] = {};
#pragma unroll BLOCKS_IN_FLIGHT
    for (unsigned b = 0; b < blocks; b++) {
        float2 w[STEPS];
        LS_UNROLL
        for (unsigned i = 0; i < STEPS; i++)
            w[i] = reinterpret_cast<const float2 *>(weights)[(b * LS_BLOCK + i * LS_CHAINS + t) * PANEL_PAIRS + g];
        LS_UNROLL
        for (unsigned k = 0; k < TOKENS; k++) {
            if (k == TOKENS / 2 && k >= tokens) break;
            const Eight values = load_eight(x.chains[min(k, tokens - 1)][t] + b * STEPS, 0, STEPS);
            LS_UNROLL
            for (unsigned i = 0; i < STEPS; i++)
                chains[k] = {fmaf(w[i].x, values.at[i], chains[k].x), fmaf(w[i].y, values.at[i], chains[k].y)};
        }
    }
    const auto join = [](float chain) {
        const auto next = [chain](unsigned c) { return __shfl_down_sync(ALL_LANES, chain, c); };
        return ((chain + next(1)) + next(2)) + next(3);
    };
    LS_UNROLL
    for (unsigned k = 0; k < TOKENS; k++) {
        const float2 sum = {join(chains[k].x), join(chains[k].y)};
        if (t == 0) out->pairs[k][g] = sum;
    }
}

// A lane's share of a span of inputs on the grid. It is loaded before the wait for the weights.
struct GridInput {
    AtomShare codes[GRID_BLOCKS];
    float2 scales;

    template <unsigned TOKENS>
    __device__ __forceinline__ GridInput(const AtomSpan<TOKENS> &x, unsigned groups, unsigned group) {
        LS_UNROLL // a lone token stands in all the columns of an mma
        for (unsigned b = 0; b < GRID_BLOCKS; b++) codes[b] = AtomShare(x.atom(groups, b, group), mma_group() % TOKENS);
        const float *own = x.scales(groups, group);
        scales = {own[2 * mma_member() % TOKENS], own[(2 * mma_member() + 1) % TOKENS]};
    }

    // The dots are exact, so two chains of mma may share them.
    __device__ __forceinline__ float4 times(const uint8_t *slot, unsigned blocks) const {
        float4 dots[2] = {};
        LS_UNROLL
        for (unsigned b = 0; b < GRID_BLOCKS; b++) {
            if (b >= blocks) break;
            const PanelShare weights(slot + LS_GRID_HEADER + b * PANEL_BLOCK_BYTES);
            LS_UNROLL
            for (unsigned half = 0; half < 2; half++) weights.multiply(dots[half], codes[b], half);
        }
        return grid_terms(add_fours(dots[0], dots[1]), reinterpret_cast<const float2 *>(slot)[mma_group()], scales);
    }
};

// Takes a warp through its units from `first` up to `end`.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE void sum_units(WeightRing<L> &ring, const FewPlan &plan, const InputSpan<L, TOKENS> *x, unsigned first,
                         unsigned end) {
    SpanSums<TOKENS> *sums = dynamic_shared<SpanSums<TOKENS>>(plan.sums);
    [[maybe_unused]] const unsigned groups = TOKENS == 1 ? 1 : gridDim.y, group = TOKENS == 1 ? 0 : blockIdx.y;
    while (ring.unit < end) {
        SpanSums<TOKENS> *own = sums + (ring.unit - first);
        Unit unit;
        if constexpr (L == LS_LAYOUT_GRID) {
            const GridInput input(x[ring.span * groups], groups, group);
            unit = ring.take();
            store_sums(own, input.times(ring.weights(unit.slot), ring.blocks(unit.span)));
        } else if constexpr (L == LS_LAYOUT_F32) {
            unit = ring.take();
            sum_floats(own, ring.weights(unit.slot), ring.blocks(unit.span), x[unit.span * groups + group],
                       TOKENS == 1 ? 1 : min(TOKENS, plan.tokens - group * TOKENS));
        } else {
            unit = ring.take();
            store_sums(own, sum_codes(ring.weights(unit.slot), ring.blocks(unit.span), x[unit.span]));
        }
        ring.give_back(unit);
    }
}

// What a thread finishes at the end of a round: a pair of rows, for one token. The last threads have the first pairs,
// because the first warps are the busiest.
template <ls_layout L, unsigned TOKENS> struct ThreadEpilogue {
    bool active;
    unsigned token, row;
    const float2 *sums;
    float *place;
    RowTerms<L> terms;

    __device__ __forceinline__ void assign(const ls_op &op, const FewPlan &plan, unsigned expert, unsigned first_panel,
                                           unsigned panels) {
        const unsigned i = HALF_THREADS - 1 - threadIdx.x, pair = i % PANEL_PAIRS, panel = i / PANEL_PAIRS / TOKENS;
        const unsigned own_token = i / PANEL_PAIRS % TOKENS;
        token = blockIdx.y * TOKENS + own_token;
        row = (first_panel + panel) * LS_PANEL + 2 * pair;
        active = panel < panels && token < plan.tokens && row < op.matmul.weights.rows;
        if (!active) return;
        sums = &dynamic_shared<SpanSums<TOKENS>>(plan.sums)[panel * plan.ring.spans].pairs[own_token][pair];
        place = pair_place(plan.epilogue, op, token, row);
        terms = RowTerms<L>(op.matmul, expert, row);
    }

    __device__ __forceinline__ void run(const ls_op &op, const FewPlan &plan, const InputSpan<L, TOKENS> *x) const {
        if (!active) return;
        float token_scale = 0;
        if constexpr (L == LS_LAYOUT_TERNARY) token_scale = x->scales[0][token % TOKENS].scale;
        const float2 products = terms.adjusted(op.matmul, terms.scaled(add_spans(plan.ring.spans), token_scale));
        if (plan.epilogue == ANY_EPILOGUE)
            general_epilogue(op, token, row, products);
        else
            short_epilogue(plan.epilogue, op.matmul.activation, place, products);
    }

  private:
    __device__ __forceinline__ float2 add_spans(unsigned spans) const {
        using Total = std::conditional_t<L == LS_LAYOUT_TERNARY, int2, float2>;
        Total total = {};
#pragma unroll 1
        for (unsigned first = 0; first < spans; first += SUM_BATCH) {
            const Total *batch = reinterpret_cast<const Total *>(sums) + first * TOKENS * PANEL_PAIRS;
            Total terms[SUM_BATCH] = {};
            LS_UNROLL
            for (unsigned i = 0; i < SUM_BATCH; i++)
                if (i < spans - first) terms[i] = batch[i * TOKENS * PANEL_PAIRS];
            LS_UNROLL
            for (unsigned i = 0; i < SUM_BATCH; i++)
                if (i < spans - first) total = {total.x + terms[i].x, total.y + terms[i].y};
        }
        return {float(total.x), float(total.y)};
    }
};

// Waits for the previous kernel, and gives the block's input. Every block prepares a lone token for itself, which is
// quicker than a kernel before it.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE const InputSpan<L, TOKENS> *get_input(const ls_op &op, const InputSpan<L> *prepared, const FewPlan &plan) {
    InputSpan<L, TOKENS> *own = dynamic_shared<InputSpan<L, TOKENS>>(plan.input);
    if constexpr (TOKENS == 1) {
        const unsigned row = blockIdx.y ? blockIdx.y / op.matmul.experts.sharing : 0;
        prepare_row<true>(InputPlace<L, 1>{own, 1, 0, 0}, op, op.src, row, HALF_WARPS, blockIdx.x + 1 == gridDim.x);
    } else if constexpr (ls_layout_is_float(L)) { // too large for shared memory
        await_previous_kernel();
        return prepared;
    } else {
        __shared__ Mbarrier barrier;
        if (threadIdx.x == 0) barrier.open(HALF_WARPS);
        __syncthreads();
        await_previous_kernel();
#pragma unroll 1
        for (unsigned span = uniform(warp_id()); span < plan.ring.spans; span += HALF_WARPS)
            barrier.copy(own + span, prepared + span * gridDim.y + blockIdx.y, sizeof *own);
        barrier.commit();
        barrier.wait(0);
    }
    return own;
}

// The grid's y is the group of tokens. Groups of one are several only if each has an expert.
template <ls_layout L, unsigned TOKENS>
static __global__ void __launch_bounds__(HALF_THREADS, 2)
    few_tokens_kernel(const __grid_constant__ ls_op op, const InputSpan<L> *prepared,
                      const __grid_constant__ FewPlan plan) {
    if (TOKENS == 1 && plan.awaits_routes) settle_previous_kernel();
    let_next_kernel_start();
    const unsigned begin = blockIdx.x * plan.share + min(blockIdx.x, plan.spare);
    const unsigned panels = plan.share + (blockIdx.x < plan.spare), spans = plan.ring.spans;
    unsigned expert = 0, first_panel = begin;
    if (TOKENS == 1 && op.matmul.experts.routes) {
        expert = unsigned(__ldcg(&op.matmul.experts.routes[blockIdx.y].expert));
        first_panel += ls_stacked_panel(&op.matmul.weights, expert);
    }
    WeightRing<L> ring(plan.ring, first_panel, panels * spans);
    ThreadEpilogue<L, TOKENS> epilogue;
    epilogue.assign(op, plan, expert, begin, min(panels, plan.round_panels));
    ring.fill();
    const InputSpan<L, TOKENS> *x = get_input<L, TOKENS>(op, prepared, plan);
    if constexpr (TOKENS == 1) ring.top_up();

    for (unsigned first = 0;;) {
        const unsigned stop = min(first + plan.round_panels, panels);
        __syncthreads();
        sum_units<L, TOKENS>(ring, plan, x, first * spans, stop * spans);
        __syncthreads();
        epilogue.run(op, plan, x);
        if ((first = stop) == panels) break;
        epilogue.assign(op, plan, expert, begin + first, min(panels - first, plan.round_panels));
    }
}

// The rings take what `others` leave of half the shared memory or, if that is not a slot for each warp, of all of it.
// With too few rings, this gives none. A kernel that starts late has its input already, so it waits for no window.
static RingPlan plan_rings(const ls_cuda_pass *pass, const ls_matrix *w, size_t units, size_t others,
                           bool starts_late) {
    const size_t spans = ls_matrix_spans(w), span_bytes = ls_span_bytes(w->layout);
    const auto slots_in = [&](size_t bytes) {
        return (bytes - LS_MIN(bytes, others)) / (span_bytes + sizeof(Mbarrier));
    };
    const size_t wanted = LS_MIN(units, HALF_WARPS);
    size_t slots = slots_in(half_shared(pass));
    if (slots < wanted) slots = LS_MIN(2 * HALF_WARPS, slots_in(pass->shared_limit - STATIC_SHARED));
    const size_t warps = LS_MIN(wanted, slots);
    if (warps < LS_MIN(wanted, LEAST_RINGS)) return {};
    const size_t depth = LS_MIN(LS_MIN(slots / warps, WARP), LS_CEIL_DIV(units, warps)),
                 window = LS_CEIL_DIV(EARLY_BYTES, warps * span_bytes);
    return {w->data,
            w->panel_bytes,
            unsigned(spans),
            ls_matrix_span_blocks(w, w->layout, spans - 1),
            unsigned(warps),
            unsigned(depth),
            unsigned(starts_late ? LS_MIN(window, depth) : depth),
            unsigned(window),
            unsigned(warps / spans),
            unsigned(warps % spans),
            warps / spans * w->panel_bytes + warps % spans * span_bytes,
            0};
}

template <ls_layout L, unsigned TOKENS> static bool multiply(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const size_t spans = ls_matrix_spans(w), panels = LS_CEIL_DIV(w->rows, LS_PANEL),
                 groups = LS_CEIL_DIV(tokens, TOKENS);
    // A block with no panels still keeps its place, so that the next kernel's are spread one to a multiprocessor too.
    // With experts few weights are fetched early, so a kernel may as well take the whole device. So may one with a long
    // run of 2-bit units, which 8 warps cannot multiply as fast as they arrive.
    const bool doubled = (groups > 1 && (TOKENS == 1 || ls_layout_is_float(L))) ||
                         ls_matrix_bytes(w) > 2 * pass->cache_bytes ||
                         (ls_layout_bits(L) == 2 && panels * spans > LONG_RUN_UNITS * pass->sm_count);
    const size_t blocks = LS_MAX(1, (doubled ? 2 : 1) * pass->sm_count / groups), share = LS_CEIL_DIV(panels, blocks);
    const size_t panel_sums = spans * sizeof(SpanSums<TOKENS>);
    const size_t round_panels = LS_MIN(LS_MIN(share, HALF_THREADS / PANEL_PAIRS / TOKENS),
                                       LS_MAX(1, (TOKENS == 1 ? 2 : 4) * SUMS_BYTES / panel_sums));
    const size_t input_bytes = TOKENS > 1 && ls_layout_is_float(L) ? 0 : input_spans(w) * sizeof(InputSpan<L, TOKENS>);
    const ls_route *routes = TOKENS == 1 ? op->matmul.experts.routes : nullptr;
    const bool awaits_routes = routes && routes != pass->settled;
    RingPlan ring = plan_rings(pass, w, share * spans, round_panels * panel_sums + input_bytes + 4 * SHARED_ALIGNMENT,
                               awaits_routes);
    if (!ring.warps) return false;

    if (TOKENS > 1) prepare_input(pass, op, {tokens, nullptr, 0}, L == LS_LAYOUT_GRID);
    SharedSpace space;
    const size_t slots = ring.warps * ring.depth;
    space.take(slots * ls_span_bytes(L));
    ring.barriers = space.take(slots * sizeof(Mbarrier));
    const FewPlan plan = {ring,
                          unsigned(tokens),
                          unsigned(panels / blocks),
                          unsigned(panels % blocks),
                          unsigned(round_panels),
                          space.take(round_panels * panel_sums),
                          space.take(input_bytes),
                          pair_epilogue_of(*op),
                          awaits_routes};
    launch_sharing(pass, few_tokens_kernel<L, TOKENS>, dim3(blocks, groups), HALF_THREADS, space.bytes, *op,
                   static_cast<const InputSpan<L> *>(pass->scratch), plan);
    pass->settled = routes;
    return true;
}

bool multiply_singly(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    bool done = false;
    if (is_plain(op, tokens))
        with_layout(op->matmul.weights.layout,
                    [&](auto l) { done = multiply<decltype(l)::value, 1>(pass, op, tokens); });
    return done;
}

// Each group of tokens reads the weights again, from the second-level cache. That beats tiles if those would be
// mostly empty, or too few to keep the device busy, since here a panel's spans go side by side.
bool multiply_few_tokens(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const size_t groups = LS_CEIL_DIV(tokens, MMA_TOKENS), fragments = groups * LS_CEIL_DIV(w->rows, LS_PANEL);
    const size_t float_tiles = LS_CEIL_DIV(tokens, FLOAT_TILE_TOKENS) * LS_CEIL_DIV(w->rows, FLOAT_TILE_ROWS);
    const bool quicker = takes_pipeline(pass, w) ? fragments <= PIPELINE_FRAGMENTS * pass->sm_count
                         : w->layout == LS_LAYOUT_F32
                             ? fragments <= FLOAT_FRAGMENTS * LS_ROUND_UP(float_tiles, pass->sm_count)
                             : groups <= MOST_CODE_GROUPS && fragments <= CODE_FRAGMENTS * pass->sm_count;
    bool done = false;
    if (groups == 1 || (quicker && groups <= MOST_GRID_ROWS))
        with_layout(w->layout, [&](auto l) { done = multiply<decltype(l)::value, MMA_TOKENS>(pass, op, tokens); });
    return done;
}
