// Matmul for a few tokens, where all that counts is reading the weights, and how soon the result follows the input.
//
// A block owns a run of panels. It fills half of a multiprocessor, so it starts, and brings its weights to shared
// memory, while the kernel before is still at work in the other half. Warps leave each span's sum in shared memory, and
// the block adds those up in the contract's order.
#include "backend/cuda/matmul.cuh"
#include "backend/cuda/matmul_finish.cuh"
#include "backend/cuda/matmul_prepare.cuh"
#include "backend/cuda/weight_ring.cuh"

constexpr unsigned PANEL_PAIRS = LS_PANEL / 2, LEAST_RINGS = 4, SUM_BATCH = 8;
constexpr size_t MOST_FLOAT_TOKENS = 32, SUMS_BYTES = 4 << 10;

struct FewPlan {
    RingPlan ring;
    unsigned tokens;
    unsigned share, spare;           // panels for each block, and the blocks that get one more
    unsigned round_panels;           // between two summings
    unsigned sums, input;            // places in shared memory
    unsigned early_begin, early_end; // bytes of a block's panels that it sends to the second-level cache
    Finish finish;
};

// A span's sums for one panel. Where a row has one scale, these floats carry the bits of integers.
template <unsigned TOKENS> struct SpanSums { float2 pairs[TOKENS][PANEL_PAIRS]; };

template <ls_layout L, unsigned TOKENS>
LS_DEVICE void sum_span(SpanSums<TOKENS> *out, const uint8_t *weights, unsigned blocks, const CodeSpan<L, TOKENS> &x,
                        unsigned) {
    Dots<L> dots = start_span(x);
    each_block<L, SPAN_BLOCKS>(blocks, [&](unsigned b) { add_block(dots, load_block<L>(weights, b), x, b); });
    const Sums<L> sums = end_span(dots, load_span_end<L>(weights), x);
    const float4 bits = *reinterpret_cast<const float4 *>(&sums);
    const unsigned g = mma_group(), t = mma_member();
    if (2 * t < TOKENS) out->pairs[2 * t][g] = {bits.x, bits.z};
    if (2 * t + 1 < TOKENS) out->pairs[2 * t + 1][g] = {bits.y, bits.w};
}

// Lane 4g + t runs chain t.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE void sum_span(SpanSums<TOKENS> *out, const uint8_t *weights, unsigned blocks, const FloatSpan<TOKENS> &x,
                        unsigned tokens) {
    constexpr unsigned STEPS = LS_BLOCK / LS_CHAINS, BLOCKS_IN_FLIGHT = TOKENS > 1 ? 1 : 2;
    const unsigned g = mma_group(), t = mma_member();
    float2 chains[TOKENS] = {};
#pragma unroll BLOCKS_IN_FLIGHT
    for (unsigned b = 0; b < blocks; b++) {
        float2 w[STEPS];
        LS_UNROLL
        for (unsigned i = 0; i < STEPS; i++)
            w[i] = load_float_pair<L>(weights + b * ls_block_bytes(L), i * LS_CHAINS + t, g);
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

// What a thread finishes at the end of a round: a pair of rows, for one token. The last threads have the first pairs,
// because the first warps are the busiest.
template <ls_layout L, unsigned TOKENS> struct Finisher {
    bool active;
    unsigned token, row;
    const float2 *sums;
    float *place;
    RowTerms<L> terms;

    __device__ __forceinline__ void aim(const ls_op &op, const FewPlan &plan, unsigned first_panel, unsigned panels) {
        const unsigned i = HALF_THREADS - 1 - threadIdx.x, pair = i % PANEL_PAIRS, panel = i / PANEL_PAIRS / TOKENS;
        const unsigned own_token = i / PANEL_PAIRS % TOKENS;
        token = TOKENS == 1 ? 0 : blockIdx.y * TOKENS + own_token;
        row = (first_panel + panel) * LS_PANEL + 2 * pair;
        active = panel < panels && token < plan.tokens && row < op.matmul.weights.rows;
        if (!active) return;
        sums = &dynamic_shared<SpanSums<TOKENS>>(plan.sums)[panel * plan.ring.spans].pairs[own_token][pair];
        place = pair_place(plan.finish, op, token, row);
        terms = RowTerms<L>(op.matmul, row);
    }

    __device__ __forceinline__ void finish(const ls_op &op, const FewPlan &plan, const InputSpan<L, TOKENS> *x) const {
        if (!active) return;
        float token_scale = 0;
        if constexpr (L == LS_LAYOUT_TERNARY) token_scale = x->scales[0][token % TOKENS].scale;
        const float2 products = terms.adjusted(op.matmul, terms.scaled(add_spans(plan.ring.spans), token_scale));
        if (plan.finish == ANY_FINISH)
            finish_pair(op, token, row, products);
        else
            finish_shortly(plan.finish, op.matmul.activation, place, products);
    }

  private:
    __device__ __forceinline__ float2 add_spans(unsigned spans) const {
        using Total = std::conditional_t<L == LS_LAYOUT_TERNARY, int2, float2>;
        Total total = {};
#pragma unroll 1
        for (unsigned first = 0; first < spans; first += SUM_BATCH) {
            LS_UNROLL
            for (unsigned i = 0; i < SUM_BATCH; i++) {
                const Total sum =
                    reinterpret_cast<const Total *>(sums)[min(first + i, spans - 1) * TOKENS * PANEL_PAIRS];
                if (first + i < spans) total = {total.x + sum.x, total.y + sum.y};
            }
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
        prepare_row<true>(InputPlace<L, 1>{own, 1, 0}, op, 0, HALF_WARPS, blockIdx.x + 1 == gridDim.x);
    } else if constexpr (ls_layout_is_float(L)) { // too large for shared memory
        await_previous_kernel();
        return prepared + blockIdx.y;
    } else {
        __shared__ Arrival arrival;
        if (threadIdx.x == 0) arrival.open(1);
        __syncthreads();
        await_previous_kernel();
        if (uniform(warp_id()) == 0) arrival.copy_and_commit(own, prepared, plan.ring.spans * sizeof *own);
        arrival.wait(0);
    }
    return own;
}

// The grid's y is the group of tokens.
template <ls_layout L, unsigned TOKENS>
static __global__ void __maxnreg__(HALF_REGISTERS)
    few_tokens_kernel(const __grid_constant__ ls_op op, const InputSpan<L> *prepared,
                      const __grid_constant__ FewPlan plan) {
    let_next_kernel_start();
    const unsigned begin = blockIdx.x * plan.share + min(blockIdx.x, plan.spare);
    const unsigned panels = plan.share + (blockIdx.x < plan.spare), spans = plan.ring.spans;
    WeightRing<L> ring(plan.ring, begin, panels * spans);
    Finisher<L, TOKENS> finisher;
    finisher.aim(op, plan, begin, min(panels, plan.round_panels));
    ring.fill();
    const unsigned early_end = unsigned(min(size_t(plan.early_end), panels * plan.ring.panel_bytes));
    if (uniform(warp_id()) == HALF_WARPS - 1 && plan.early_begin < early_end)
        prefetch(plan.ring.weights + begin * plan.ring.panel_bytes + plan.early_begin, early_end - plan.early_begin);
    const InputSpan<L, TOKENS> *x = get_input<L, TOKENS>(op, prepared, plan);

    const unsigned stride = TOKENS == 1 ? 1 : gridDim.y;
    const unsigned tokens = TOKENS == 1 ? 1 : min(TOKENS, plan.tokens - blockIdx.y * TOKENS);
    for (unsigned first = 0;;) {
        const unsigned stop = min(first + plan.round_panels, panels);
        SpanSums<TOKENS> *sums = dynamic_shared<SpanSums<TOKENS>>(plan.sums);
        __syncthreads();
        for (; ring.unit < stop * spans; ring.pop())
            sum_span<L, TOKENS>(sums + (ring.unit - first * spans), ring.await_front(), ring.blocks(ring.span),
                                x[ring.span * stride], tokens);
        __syncthreads();
        finisher.finish(op, plan, x);
        if ((first = stop) == panels) break;
        finisher.aim(op, plan, begin + first, min(panels - first, plan.round_panels));
    }
}

// The rings take what `others` leave of half the shared memory or, if that is not a slot for each warp, of all of it.
// With too few rings, this gives none.
static RingPlan plan_rings(const ls_cuda_pass *pass, const ls_matrix *w, size_t units, size_t others) {
    const size_t spans = ls_matrix_spans(w), span_bytes = ls_span_bytes(w->layout);
    const auto slots_in = [&](size_t bytes) {
        return (bytes - LS_MIN(bytes, others)) / (span_bytes + sizeof(Arrival));
    };
    const size_t wanted = LS_MIN(units, HALF_WARPS);
    size_t slots = slots_in(half_shared(pass));
    if (slots < wanted) slots = LS_MIN(2 * HALF_WARPS, slots_in(pass->shared_limit - STATIC_SHARED));
    const size_t warps = LS_MIN(wanted, slots);
    if (warps < LS_MIN(wanted, LEAST_RINGS)) return {};
    return {w->data,
            w->panel_bytes,
            unsigned(spans),
            ls_matrix_span_blocks(w, w->layout, spans - 1),
            unsigned(warps),
            unsigned(LS_MIN(LS_MIN(slots / warps, WARP), LS_CEIL_DIV(units, warps))),
            unsigned(LS_CEIL_DIV(16000, warps * span_bytes)),
            unsigned(warps % spans),
            warps / spans * w->panel_bytes + warps % spans * span_bytes,
            0};
}

template <ls_layout L, unsigned TOKENS> static bool multiply(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const size_t spans = ls_matrix_spans(w), panels = LS_CEIL_DIV(w->rows, LS_PANEL),
                 groups = LS_CEIL_DIV(tokens, TOKENS);
    // A block with no panels still keeps its place, so that the next kernel's are spread one to a multiprocessor too.
    const bool doubled = groups > 1 || ls_matrix_bytes(w) > 2 * pass->cache_bytes;
    const size_t blocks = LS_MAX(1, (doubled ? 2 : 1) * pass->processors / groups), share = LS_CEIL_DIV(panels, blocks);
    const size_t panel_sums = spans * sizeof(SpanSums<TOKENS>);
    const size_t round_panels = LS_MIN(LS_MIN(share, HALF_THREADS / PANEL_PAIRS / TOKENS),
                                       LS_MAX(1, (TOKENS == 1 ? 2 : 4) * SUMS_BYTES / panel_sums));
    const size_t input_bytes = TOKENS > 1 && ls_layout_is_float(L) ? 0 : input_spans(w) * sizeof(InputSpan<L, TOKENS>);
    RingPlan ring = plan_rings(pass, w, share * spans, round_panels * panel_sums + input_bytes + 4 * SHARED_ALIGNMENT);
    if (!ring.warps) return false;

    SharedSpace space;
    const size_t slots = ring.warps * ring.depth, ring_bytes = slots * ls_span_bytes(L);
    space.take(ring_bytes);
    ring.arrivals = space.take(slots * sizeof(Arrival));
    const size_t early_bytes = pass->cache_bytes * 25 / 100 / blocks / UNIT * UNIT;
    const FewPlan plan = {ring,
                          unsigned(tokens),
                          unsigned(panels / blocks),
                          unsigned(panels % blocks),
                          unsigned(round_panels),
                          space.take(round_panels * panel_sums),
                          space.take(input_bytes),
                          unsigned(ring_bytes),
                          unsigned(ring_bytes + early_bytes),
                          finish_of(*op)};
    launch_sharing(pass, few_tokens_kernel<L, TOKENS>, dim3(blocks, groups), HALF_THREADS, space.bytes, *op,
                   static_cast<const InputSpan<L> *>(pass->scratch), plan);
    return true;
}

bool multiply_one_token(ls_cuda_pass *pass, const ls_op *op) {
    bool done = false;
    if (is_plain(op, 1))
        with_layout(op->matmul.weights.layout, [&](auto l) { done = multiply<decltype(l)::value, 1>(pass, op, 1); });
    return done;
}

bool multiply_few_tokens(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_layout layout = op->matmul.weights.layout;
    bool done = false;
    if (tokens <= (ls_layout_is_float(layout) ? MOST_FLOAT_TOKENS : MMA_TOKENS))
        with_layout(layout, [&](auto l) { done = multiply<decltype(l)::value, MMA_TOKENS>(pass, op, tokens); });
    return done;
}
