// LS_OP_DRAW. A warp for each block of logits finds its best token, and then its weights. A block of threads for each
// row then draws. Each filter is a radix selection over integers, so the order in which the threads gather and add them
// does not matter.
#include "backend/cuda/tile.cuh"

constexpr unsigned DIGIT_BITS = 10, THREADS = 1 << DIGIT_BITS, BLOCK = LS_SAMPLING_BLOCK, TILE_WARPS = 4;
constexpr size_t LEAST_BATCH = 32, BATCH_LOGITS = 1 << 22;

struct alignas(16) Candidate {
    uint64_t key;
    uint32_t weight;
};

// A row's scratch memory.
struct RowState {
    Candidate *list;
    unsigned *listed;
    uint64_t *best, *totals; // of each block

    LS_INLINE size_t bytes(size_t n) { return (n + 1 + LS_CEIL_DIV(n, BLOCK)) * sizeof(Candidate); }
};

// The rows are taken in batches, which bounds the scratch memory.
struct Job {
    ls_op op;
    const ls_draw *draws; // null outside a plan
    int32_t *drawn;       // likewise
    char *scratch;
    unsigned first, width, blocks;

    __device__ ls_draw draw() const { return ls_draw_of(&op.draw, draws, first + blockIdx.y); }
    __device__ RowState state() const {
        Candidate *list = reinterpret_cast<Candidate *>(scratch + blockIdx.y * RowState::bytes(width));
        uint64_t *best = reinterpret_cast<uint64_t *>(list + width + 1);
        return {list, reinterpret_cast<unsigned *>(list + width), best, best + blocks};
    }
};

static size_t batch_rows(size_t rows, size_t width) {
    return LS_MIN(LS_MIN(rows, size_t(MOST_GRID_ROWS)), LS_MAX(LEAST_BATCH, BATCH_LOGITS / width));
}

size_t ls_cuda_draw_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    return batch_rows(plan ? plan->sequences : rows, op->src.width) * RowState::bytes(op->src.width);
}

LS_DEVICE bool has_cuts(const ls_draw &draw) { return draw.top_k || draw.top_p; }

// ---- A warp for each block ----

LS_DEVICE uint64_t warp_max(uint64_t key) {
    return reduce_lanes(key, WARP, [](uint64_t a, uint64_t b) { return max(a, b); });
}

LS_DEVICE uint64_t best_key(const Job &job) {
    uint64_t best = 0;
#pragma unroll 8
    for (unsigned b = lane_id(); b < job.blocks; b += WARP) best = max(best, job.state().best[b]);
    return warp_max(best);
}

// The logits of a warp's block, padded with -infinity. Other rows may lie beyond, but nothing is known of them.
LS_DEVICE Tile<1> load_block(Tile<1>::Values &x, const Job &job, unsigned row, unsigned block) {
    const Tile<1> tile = {row, block, 1, min(BLOCK, job.width - block * BLOCK), 0};
    load_tile(x, tile, job.op.src, row + 1, Assign());
    tile.pad(x, -INFINITY);
    return tile;
}

static __global__ void best_kernel(const __grid_constant__ Job job) {
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    if (block >= job.blocks) return;
    Tile<1>::Values x;
    load_block(x, job, job.draw().output, block);
    LS_UNROLL
    for (float &logit : x[0]) logit = fmaxf(logit, -INFINITY); // NaN counts as that
    const float top = row_max(x[0]);
    unsigned place = BLOCK;
    LS_UNROLL
    for (int i = Tile<1>::LENGTH - 1; i >= 0; i--)
        if (x[0][i] == top) place = column(i);
    place = __reduce_min_sync(ALL_LANES, place);
    if (lane_id() == 0) job.state().best[block] = ls_token_key(top, block * BLOCK + place);
    if (lane_id() == 0 && block == 0) *job.state().listed = 0;
}

LS_DEVICE float token_odds(float logit, uint32_t id, uint64_t best, float temperature) {
    return temperature > 0 ? ls_token_odds(logit, ls_key_logit(best), temperature)
                           : float(int32_t(id) == ls_best_token(best));
}

LS_DEVICE void list_candidates(const RowState &state, const float (&logits)[Tile<1>::LENGTH],
                               const float (&odds)[Tile<1>::LENGTH], unsigned first) {
    unsigned count = 0, start = 0;
    LS_UNROLL
    for (float value : odds) count += ls_odds_weight(value) != 0;
    const unsigned total = __reduce_add_sync(ALL_LANES, count);
    if (lane_id() == 0 && total) start = atomicAdd(state.listed, total);
    start = __shfl_sync(ALL_LANES, start, 0);
    LS_UNROLL
    for (unsigned i = 0; i < Tile<1>::LENGTH; i++) {
        const uint32_t weight = ls_odds_weight(odds[i]), present = __ballot_sync(ALL_LANES, weight != 0);
        if (weight)
            state.list[start + __popc(present & ((1U << lane_id()) - 1))] = {ls_token_key(logits[i], first + column(i)),
                                                                             weight};
        start += __popc(present);
    }
}

LS_DEVICE uint32_t kept_weight(float odds, const ls_draw &draw) {
    const uint32_t weight = ls_odds_weight(odds);
    return weight < draw.least_weight ? 0 : weight;
}

static __global__ void weigh_kernel(const __grid_constant__ Job job) {
    __shared__ uint4 buffers[TILE_WARPS][tile_buffer_units(sizeof(float))];
    const ls_draw_op &d = job.op.draw;
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    const ls_draw draw = job.draw();
    if (block >= job.blocks || (draw.temperature == 0 && !d.greedy)) return;
    Tile<1>::Values x, odds;
    const uint64_t best = best_key(job);
    const Tile<1> tile = load_block(x, job, draw.output, block);
    LS_UNROLL
    for (unsigned i = 0; i < Tile<1>::LENGTH; i++)
        odds[0][i] = token_odds(x[0][i], block * BLOCK + column(i), best, draw.temperature);

    if (d.greedy) {
        const float sum = row_sum(odds[0]);
        if (d.sums.data && lane_id() == 0) static_cast<float *>(ls_row_at(d.sums, draw.output))[block] = sum;
        if (d.odds.data) store_tile(odds, tile, d.odds, buffers[warp_id()]);
    } else if (has_cuts(draw)) {
        list_candidates(job.state(), x[0], odds[0], block * BLOCK);
    } else {
        uint64_t total = 0;
        LS_UNROLL
        for (float value : odds[0]) total += kept_weight(value, draw);
        total = reduce_lanes(total, WARP, [](uint64_t a, uint64_t b) { return a + b; });
        if (lane_id() == 0) job.state().totals[block] = total;
    }
}

// ---- A block of threads for each row ----

struct Scanned {
    uint64_t own, all; // over the threads up to this one, and over the whole block
};

template <typename Combine> LS_DEVICE Scanned block_scan(uint64_t x, Combine combine) {
    __shared__ uint64_t warp_totals[WARP];
    const auto warp_scan = [&](uint64_t value) {
        for (unsigned step = 1; step < WARP; step *= 2) {
            const uint64_t earlier = __shfl_up_sync(ALL_LANES, value, step);
            if (lane_id() >= step) value = combine(value, earlier);
        }
        return value;
    };
    x = warp_scan(x);
    __syncthreads();
    if (lane_id() == WARP - 1) warp_totals[warp_id()] = x;
    __syncthreads();
    const uint64_t totals = warp_scan(warp_totals[lane_id()]), earlier = __shfl_sync(ALL_LANES, totals, warp_id() - 1);
    return {warp_id() ? combine(x, earlier) : x, __shfl_sync(ALL_LANES, totals, WARP - 1)};
}

LS_DEVICE Scanned block_sums(uint64_t x) {
    return block_scan(x, [](uint64_t a, uint64_t b) { return a + b; });
}

// The tokens that are still in the running: those of the list that pass both bounds.
struct Field {
    const Candidate *list;
    unsigned count;
    uint64_t least_key;
    uint32_t least_weight;

    template <typename Visit> __device__ void each(Visit visit) const {
        for (unsigned i = threadIdx.x; i < count; i += THREADS) {
            const Candidate c = list[i];
            if (c.key >= least_key && c.weight >= least_weight) visit(c);
        }
    }

    __device__ uint64_t total_weight() const {
        uint64_t total = 0;
        each([&](Candidate c) { total += c.weight; });
        return block_sums(total).all;
    }

    // Going down by the low `bits` of the keys, those bits where the count, or the weight, first reaches `goal`.
    __device__ uint64_t find_cut(unsigned bits, uint64_t goal, bool by_weight) const {
        __shared__ uint32_t low_sums[THREADS], high_sums[THREADS], chosen; // 32-bit atomics are the quick ones
        __shared__ uint64_t remaining;
        const uint64_t mask = ~uint64_t(0) >> (64 - bits);
        uint64_t prefix = 0;
        for (int shift = (bits - 1) / DIGIT_BITS * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
            low_sums[threadIdx.x] = high_sums[threadIdx.x] = 0;
            __syncthreads();
            each([&](Candidate c) {
                const uint64_t digits = (c.key & mask) >> shift;
                const uint32_t amount = by_weight ? c.weight : 1;
                if (digits / THREADS == prefix && atomicAdd(&low_sums[digits % THREADS], amount) > ~amount)
                    atomicAdd(&high_sums[digits % THREADS], 1);
            });
            __syncthreads();
            const unsigned digit = THREADS - 1 - threadIdx.x;
            const uint64_t own = uint64_t(high_sums[digit]) << 32 | low_sums[digit], above = block_sums(own).own - own;
            if (above < goal && goal <= above + own) {
                chosen = digit;
                remaining = goal - above;
            }
            __syncthreads();
            prefix = prefix * THREADS + chosen;
            goal = remaining;
        }
        return prefix;
    }
};

LS_DEVICE int32_t draw_with_cuts(const RowState &state, const ls_draw &draw) {
    Field field = {state.list, *state.listed, 0, 0};
    if (draw.top_k && draw.top_k < field.count) field.least_key = field.find_cut(64, draw.top_k, false);
    if (draw.top_p) field.least_key = field.find_cut(64, ls_fraction_of(field.total_weight(), draw.top_p) + 1, true);
    field.least_weight = draw.least_weight;
    // The low half of a key falls as the id rises.
    return ls_key_token(field.find_cut(32, ls_fraction_of(field.total_weight(), draw.random) + 1, true));
}

// The first item at which the running weight passes `target`, which is left at what remains for that item.
template <typename Weight> LS_DEVICE unsigned walk(uint64_t &target, Weight weight_of) {
    __shared__ unsigned found;
    __shared__ uint64_t remaining;
    for (unsigned i = threadIdx.x;; i += THREADS) {
        const uint64_t own = weight_of(i);
        const Scanned sums = block_sums(own);
        if (target >= sums.all) {
            target -= sums.all;
            continue;
        }
        if (sums.own - own <= target && target < sums.own) {
            found = i;
            remaining = target - (sums.own - own);
        }
        __syncthreads();
        target = remaining;
        return found;
    }
}

LS_DEVICE int32_t walk_blocks(const Job &job, const ls_draw &draw, uint64_t best) {
    const auto block_weight = [&](unsigned b) { return b < job.blocks ? job.state().totals[b] : 0; };
    uint64_t total = 0;
    for (unsigned b = threadIdx.x; b < job.blocks; b += THREADS) total += block_weight(b);
    uint64_t target = ls_fraction_of(block_sums(total).all, draw.random);
    const unsigned first = walk(target, block_weight) * BLOCK;
    const void *logits = ls_row_at(job.op.src, draw.output);
    return first + walk(target, [&](unsigned i) {
               const float logit = first + i < job.width ? get_float(logits, job.op.src.type, first + i) : -INFINITY;
               return kept_weight(token_odds(logit, first + i, best, draw.temperature), draw);
           });
}

// With no temperature anywhere, one warp is enough.
static __global__ void __launch_bounds__(THREADS) pick_kernel(const __grid_constant__ Job job) {
    await_previous_kernel();
    const ls_draw draw = job.draw();
    const uint64_t best = best_key(job);
    int32_t token = ls_best_token(best);
    if (token != LS_NO_TOKEN && draw.temperature > 0 && !job.op.draw.greedy)
        token = has_cuts(draw) ? draw_with_cuts(job.state(), draw) : walk_blocks(job, draw, best);
    if (threadIdx.x != 0) return;
    if (job.drawn) job.drawn[job.first + blockIdx.y] = token;
    if (job.op.dst.data) ls_set_integer(job.op.dst, job.first + blockIdx.y, token);
}

void ls_cuda_draw(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_draw_op &d = op->draw;
    const bool sampled = pass->draws ? pass->shape.sampled : d.settings.temperature > 0 && !d.greedy;
    const unsigned width = op->src.width, blocks = LS_CEIL_DIV(width, BLOCK), batch = batch_rows(rows, width);
    for (Job job = {*op, pass->draws, pass->drawn, static_cast<char *>(pass->scratch), 0, width, blocks};
         job.first < rows; job.first += batch) {
        const dim3 grid(LS_CEIL_DIV(blocks, TILE_WARPS), LS_MIN(batch, rows - job.first));
        launch(pass, best_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (sampled || d.odds.data || d.sums.data) launch(pass, weigh_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (job.drawn || op->dst.data) launch(pass, pick_kernel, dim3(1, grid.y), sampled ? THREADS : WARP, 0, job);
    }
}
