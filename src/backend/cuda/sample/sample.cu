// LS_OP_SAMPLE. A row of logits is cut into blocks of 1,024, and nothing is sorted.
//
//   best_kernel           a warp to a block, 32 logits to a lane: its best token
//   greedy_kernel         a warp to a row: the best of those, which is all that temperature 0 needs
//   probabilities_kernel  a warp to a block: the public sampling softmax
//   tally_kernel          256 threads to a block: a histogram, which narrows top-k and top-p down to a few bins
//   candidates_kernel     likewise: lists the tokens in those bins, and sums the weights of the others that pass
//   pick_kernel           256 threads to a row: finds the cuts in the list by radix selection, and samples
//
// Weights are integers, so their sums have no order. The last three kernels run once for a token, by when the model's
// weights have pushed their code out of every cache. So they are short, with only four logits to a thread.
#include "backend/cuda/norm/tile.cuh"
#include "backend/cuda/sample/cuts.cuh"

constexpr unsigned BLOCK = LS_SAMPLING_BLOCK;

// A row's scratch memory.
struct RowState {
    Histogram *histogram;
    Candidate *list;
    unsigned *listed;
    uint64_t *best, *totals; // of each block

    LS_INLINE size_t bytes(size_t n) { return sizeof(Histogram) + (n + 1 + LS_CEIL_DIV(n, BLOCK)) * sizeof(Candidate); }
};

// The rows are taken in batches, which bounds the scratch memory. The grid's y is the row.
struct SampleJob {
    ls_op op;
    const ls_sample_args *samples; // null outside a plan
    int32_t *const *sampled;       // likewise
    char *scratch;
    unsigned first, width, blocks;

    __device__ ls_sample_args sample() const { return ls_sample_args_of(&op.sample, samples, first + blockIdx.y); }
    __device__ RowState state() const {
        Histogram *histogram = reinterpret_cast<Histogram *>(scratch + blockIdx.y * RowState::bytes(width));
        Candidate *list = reinterpret_cast<Candidate *>(histogram + 1);
        uint64_t *best = reinterpret_cast<uint64_t *>(list + width + 1);
        return {histogram, list, reinterpret_cast<unsigned *>(list + width), best, best + blocks};
    }

    // By a warp, once each block's best is known.
    __device__ uint64_t best_key() const {
        uint64_t best = 0;
#pragma unroll 8
        for (unsigned b = lane_id(); b < blocks; b += WARP) best = max(best, state().best[b]);
        return reduce_lanes(best, WARP, [](uint64_t a, uint64_t b) { return max(a, b); });
    }

    __device__ void deliver(int32_t token) const {
        if (sampled) (*sampled)[first + blockIdx.y] = token;
        if (op.dst.data) ls_set_integer(op.dst, first + blockIdx.y, token);
    }
};

constexpr unsigned TILE_WARPS = 4;
constexpr size_t LEAST_BATCH = 32, BATCH_LOGITS = 1 << 22;

static size_t batch_rows(size_t rows, size_t width) {
    return LS_MIN(LS_MIN(rows, size_t(MOST_GRID_ROWS)), LS_MAX(LEAST_BATCH, BATCH_LOGITS / width));
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    return batch_rows(plan ? plan->max_outputs : rows, op->src.width) * RowState::bytes(op->src.width);
}

// The logits of a warp's block, padded with -infinity. Other rows may lie beyond, but nothing is known of them.
LS_DEVICE Tile<1> load_block(Tile<1>::Values &x, const SampleJob &job, unsigned row, unsigned block) {
    const Tile<1> tile = {row, block, 1, min(BLOCK, job.width - block * BLOCK), 0};
    load_tile(x, tile, job.op.src, row + 1, Assign());
    tile.pad(x, -INFINITY);
    return tile;
}

static __global__ void best_kernel(const __grid_constant__ SampleJob job) {
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    if (block >= job.blocks) return;
    Tile<1>::Values x;
    load_block(x, job, job.sample().output, block);
    LS_UNROLL
    for (float &logit : x[0]) logit = fmaxf(logit, -INFINITY); // NaN counts as that
    const float top = row_max(x[0]);
    unsigned place = BLOCK;
    LS_UNROLL
    for (int i = Tile<1>::LENGTH - 1; i >= 0; i--)
        if (x[0][i] == top) place = column(i);
    place = __reduce_min_sync(ALL_LANES, place);
    if (lane_id() == 0) job.state().best[block] = ls_token_key(top, block * BLOCK + place);
    if (block != 0) return;
    if (lane_id() == 0) *job.state().listed = 0;
    job.state().histogram->clear();
}

// The sampling softmax.
static __global__ void probabilities_kernel(const __grid_constant__ SampleJob job) {
    __shared__ uint4 buffers[TILE_WARPS][tile_buffer_units(sizeof(float))];
    const ls_sample_op &d = job.op.sample;
    const unsigned block = blockIdx.x * TILE_WARPS + uniform(warp_id());
    await_previous_kernel();
    if (block >= job.blocks) return;
    const ls_sample_args sample = job.sample();
    const uint64_t best = job.best_key();
    Tile<1>::Values x;
    const Tile<1> tile = load_block(x, job, sample.output, block);
    LS_UNROLL
    for (unsigned i = 0; i < Tile<1>::LENGTH; i++)
        x[0][i] = sample.temperature > 0 ? ls_token_probability(x[0][i], ls_key_logit(best), sample.temperature)
                                         : float(int32_t(block * BLOCK + column(i)) == ls_best_token(best));
    const float sum = row_sum(x[0]);
    if (d.sums.data && lane_id() == 0) static_cast<float *>(ls_row_at(d.sums, sample.output))[block] = sum;
    if (d.probabilities.data) store_tile(x, tile, d.probabilities, buffers[warp_id()]);
}

static __global__ void greedy_kernel(const __grid_constant__ SampleJob job) {
    await_previous_kernel();
    const int32_t token = ls_best_token(job.best_key());
    if (threadIdx.x == 0) job.deliver(token);
}

// ---- With a temperature ----

constexpr unsigned RUN = BLOCK / THREADS;

#define EACH_OF_RUN(i)                                                                                                 \
    LS_UNROLL                                                                                                          \
    for (unsigned i = 0; i < RUN; i++)

// A thread's adjacent tokens of a block.
struct TokenRun {
    unsigned first;
    float logits[RUN];
    uint32_t weights[RUN];
    unsigned bins[RUN];

    __device__ __forceinline__ TokenRun(const SampleJob &job, const ls_sample_args &sample, unsigned block)
        : first(block * BLOCK + threadIdx.x * RUN) {
        const void *row = ls_row_at(job.op.src, sample.output);
        EACH_OF_RUN(i) logits[i] = first + i < job.width ? get_float(row, job.op.src.type, first + i) : -INFINITY;
    }

    __device__ __forceinline__ void find_weights(uint64_t best, float temperature) {
        EACH_OF_RUN(i) {
            weights[i] = ls_probability_weight(ls_token_probability(logits[i], ls_key_logit(best), temperature));
            bins[i] = bin_of(logits[i], ls_key_logit(best), temperature);
        }
    }

    __device__ __forceinline__ uint64_t key(unsigned i) const { return ls_token_key(logits[i], first + i); }
};

// A block tallies its tokens in shared memory first. Two halves of a weight are added apart there, because 32-bit
// atomics are the quick ones.
static __global__ void tally_kernel(const __grid_constant__ SampleJob job) {
    static_assert(BINS == THREADS, "a thread passes one bin on");
    constexpr unsigned HALF_BITS = 16;
    __shared__ uint32_t counts[BINS], lows[BINS], highs[BINS];
    const ls_sample_args sample = job.sample();
    const unsigned own = threadIdx.x;
    counts[own] = lows[own] = highs[own] = 0;
    __syncthreads();
    await_previous_kernel();
    if (!ls_sample_has_cuts(&sample)) return;
    TokenRun tokens(job, sample, blockIdx.x);
    tokens.find_weights(job.best_key(), sample.temperature);
    EACH_OF_RUN(i) {
        if (tokens.weights[i] == 0) continue;
        atomicAdd(counts + tokens.bins[i], 1);
        atomicAdd(lows + tokens.bins[i], tokens.weights[i] % (1U << HALF_BITS));
        atomicAdd(highs + tokens.bins[i], tokens.weights[i] >> HALF_BITS);
    }
    __syncthreads();
    if (counts[own]) job.state().histogram->add(own, counts[own], (uint64_t(highs[own]) << HALF_BITS) + lows[own]);
}

static __global__ void candidates_kernel(const __grid_constant__ SampleJob job) {
    const ls_sample_args sample = job.sample();
    const RowState state = job.state();
    await_previous_kernel();
    if (sample.temperature == 0) return;
    TokenRun tokens(job, sample, blockIdx.x);
    const uint64_t best = job.best_key();
    const CutBins bins = state.histogram->cut_bins(sample);
    tokens.find_weights(best, sample.temperature);
    uint64_t total = 0;
    unsigned listed = 0; // a bit for each
    EACH_OF_RUN(i) {
        if (tokens.bins[i] < bins.first && tokens.weights[i] >= sample.least_weight) total += tokens.weights[i];
        listed |= unsigned(bins.first <= tokens.bins[i] && tokens.bins[i] <= bins.last && tokens.weights[i]) << i;
    }
    Candidate *place = state.list + (listed ? atomicAdd(state.listed, __popc(listed)) : 0);
    total = block_sums(total).all;
    if (threadIdx.x == 0) state.totals[blockIdx.x] = total;
    if (threadIdx.x == 0 && blockIdx.x == 0) state.histogram->cuts = bins;
    EACH_OF_RUN(i)
    if (listed >> i & 1) *place++ = {tokens.key(i), tokens.weights[i]};
}

// Adds the listed tokens that pass the cuts to their blocks' totals, and gives the least key that passes.
LS_DEVICE uint64_t apply_cuts(const RowState &state, const ls_sample_args &sample) {
    const CutBins bins = state.histogram->cuts;
    if (bins.first == BINS) return 0;
    CandidateList candidates = {state.list, *state.listed, 0};
    uint64_t total = bins.all_weight;
    if (bins.limits_count) {
        candidates.least_key = candidates.find_cut(sample.top_k - bins.count_above, false);
        if (sample.top_p) total = bins.weight_above + candidates.total_weight();
    }
    if (sample.top_p)
        candidates.least_key = candidates.find_cut(ls_fraction_of(total, sample.top_p) + 1 - bins.weight_above, true);
    candidates.each([&](Candidate c) {
        if (c.weight >= sample.least_weight) add_atomically(state.totals + ls_key_token(c.key) / BLOCK, c.weight);
    });
    __syncthreads();
    return candidates.least_key;
}

// The first item at which the running weight passes `target`, which is left at what remains for that item. The threads
// have a run of items each, and if those are not enough, this gives BLOCK.
LS_DEVICE unsigned walk(uint64_t &target, const uint64_t (&weights)[RUN]) {
    __shared__ unsigned found;
    __shared__ uint64_t remaining;
    uint64_t own = 0;
    EACH_OF_RUN(i) own += weights[i];
    const Scanned sums = block_sums(own);
    if (target >= sums.all) {
        target -= sums.all;
        return BLOCK;
    }
    uint64_t left = target - (sums.own - own); // which wraps round in the threads after the one
    EACH_OF_RUN(i) {
        if (left < weights[i]) {
            found = threadIdx.x * RUN + i;
            remaining = left;
        }
        left -= weights[i];
    }
    __syncthreads();
    target = remaining;
    return found;
}

LS_DEVICE int32_t sample_token(const SampleJob &job, const ls_sample_args &sample, uint64_t best) {
    const uint64_t least_key = apply_cuts(job.state(), sample);
    // That added to these in the second-level cache.
    const auto block_weight = [&](unsigned b) { return b < job.blocks ? __ldcg(job.state().totals + b) : 0; };
    uint64_t total = 0, weights[RUN];
    EACH_OF_RUN(i) total += weights[i] = block_weight(threadIdx.x * RUN + i);
    for (unsigned b = BLOCK + threadIdx.x; b < job.blocks; b += THREADS) total += block_weight(b);
    uint64_t target = ls_fraction_of(block_sums(total).all, sample.random);
    unsigned block = 0;
    for (unsigned passed = BLOCK; passed == BLOCK;) {
        block += passed = walk(target, weights);
        EACH_OF_RUN(i) weights[i] = passed == BLOCK ? block_weight(block + threadIdx.x * RUN + i) : 0;
    }

    TokenRun tokens(job, sample, block);
    tokens.find_weights(best, sample.temperature);
    EACH_OF_RUN(i)
    if (tokens.key(i) >= least_key && tokens.weights[i] >= sample.least_weight) weights[i] = tokens.weights[i];
    return block * BLOCK + walk(target, weights);
}

static __global__ void pick_kernel(const __grid_constant__ SampleJob job) {
    const ls_sample_args sample = job.sample();
    await_previous_kernel();
    const uint64_t best = job.best_key();
    int32_t token = ls_best_token(best);
    if (token != LS_NO_TOKEN && sample.temperature > 0) token = sample_token(job, sample, best);
    if (threadIdx.x == 0) job.deliver(token);
}

static void launch_sample(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_sample_op &d = op->sample;
    const bool sampled = pass->samples ? pass->shape.sampled : d.settings.temperature > 0 && !d.greedy;
    const bool cuts = pass->samples ? pass->shape.cuts : sampled && ls_sample_has_cuts(&d.settings);
    const unsigned width = op->src.width, blocks = LS_CEIL_DIV(width, BLOCK), batch = batch_rows(rows, width);
    for (SampleJob job = {*op, pass->samples, pass->sampled, static_cast<char *>(pass->scratch), 0, width, blocks};
         job.first < rows; job.first += batch) {
        const dim3 grid(LS_CEIL_DIV(blocks, TILE_WARPS), LS_MIN(batch, rows - job.first));
        launch_sharing(pass, best_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (d.probabilities.data || d.sums.data) launch(pass, probabilities_kernel, grid, TILE_WARPS * WARP, 0, job);
        if (sampled) {
            if (cuts) launch_sharing(pass, tally_kernel, dim3(job.blocks, grid.y), THREADS, 0, job);
            launch_sharing(pass, candidates_kernel, dim3(job.blocks, grid.y), THREADS, 0, job);
            launch_sharing(pass, pick_kernel, dim3(1, grid.y), THREADS, 0, job);
        } else if (job.sampled || op->dst.data) {
            launch_sharing(pass, greedy_kernel, dim3(1, grid.y), WARP, 0, job);
        }
    }
}

extern "C" const ls_cuda_operation ls_cuda_op_sample = {launch_sample, scratch_bytes};
