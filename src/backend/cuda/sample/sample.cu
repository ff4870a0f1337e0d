// LS_OP_SAMPLE. A row of logits is cut into blocks of 1,024, and nothing is sorted.
//
//   best_kernel           a warp to a block, 32 logits to a lane: its best token
//   greedy_kernel         a warp to a row: the best of those, which is all that temperature 0 needs
//   probabilities_kernel  a warp to a block: the public sampling softmax
//   tally_kernel          256 threads to a block: a histogram, which narrows top-k and top-p down to a few bins
//   race_kernel           likewise: scores the few tokens that may win, and lists all the tokens in those bins
//   pick_kernel           256 threads to a row: if a listed token leads, finds the cuts in the list by radix selection
//
// The last three kernels run once for a token, by when the model's weights have pushed their code out of every cache.
// So they are short, with only four logits to a thread.
#include "backend/cuda/norm/tile.cuh"
#include "backend/cuda/sample/cuts.cuh"

constexpr unsigned BLOCK = LS_SAMPLING_BLOCK;

// A token's rank in the race is ls_token_key(score, id).
struct alignas(16) Standings {
    uint64_t first_sure,
        first_listed; // the largest ranks among the tokens that pass the cuts, and among those in doubt
    unsigned listed;
};

// A row's scratch memory.
struct RowState {
    Histogram *histogram;
    Standings *standings;
    Candidate *list;
    uint64_t *best; // of each block

    LS_INLINE size_t bytes(size_t n) {
        return sizeof(Histogram) + sizeof(Standings) + (n + LS_CEIL_DIV(n, 2 * BLOCK)) * sizeof(Candidate);
    }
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
        Standings *standings = reinterpret_cast<Standings *>(histogram + 1);
        Candidate *list = reinterpret_cast<Candidate *>(standings + 1);
        return {histogram, standings, list, reinterpret_cast<uint64_t *>(list + width)};
    }

    // By any one thread.
    __device__ float logit(const ls_sample_args &sample, unsigned id) const {
        return id < width ? get_float(ls_row_at(op.src, sample.output), op.src.type, id) : -INFINITY;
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
    if (lane_id() == 0) *job.state().standings = {};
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

constexpr unsigned RUN = BLOCK / THREADS, RACING_PER_SM = 4;

#define EACH_OF_RUN(i)                                                                                                 \
    LS_UNROLL                                                                                                          \
    for (unsigned i = 0; i < RUN; i++)

// A thread's adjacent tokens of a block.
struct TokenRun {
    unsigned first;
    float logits[RUN];

    __device__ __forceinline__ TokenRun(const SampleJob &job, const ls_sample_args &sample, unsigned block)
        : first(block * BLOCK + threadIdx.x * RUN) {
        EACH_OF_RUN(i) logits[i] = job.logit(sample, first + i);
    }
};

LS_DEVICE uint32_t weight_of(float logit, float top, float temperature) {
    return ls_probability_weight(ls_token_probability(logit, top, temperature));
}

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
    const TokenRun tokens(job, sample, blockIdx.x);
    const float top = ls_key_logit(job.best_key());
    EACH_OF_RUN(i) {
        const uint32_t weight = weight_of(tokens.logits[i], top, sample.temperature);
        const unsigned bin = bin_of(tokens.logits[i], top, sample.temperature);
        if (weight == 0) continue;
        atomicAdd(counts + bin, 1);
        atomicAdd(lows + bin, weight % (1U << HALF_BITS));
        atomicAdd(highs + bin, weight >> HALF_BITS);
    }
    __syncthreads();
    if (counts[own]) job.state().histogram->add(own, counts[own], (uint64_t(highs[own]) << HALF_BITS) + lows[own]);
}

static __device__ __noinline__ float token_score(ls_race race, float logit, unsigned id) {
    return ls_race_score(race, logit, id);
}

// What all of a row's threads know of its race.
struct RowRace {
    ls_race race;
    CutBins bins;
    unsigned best_id;
    float pace; // a score that some token which passes the cuts has

    __device__ __forceinline__ unsigned bin(float logit) const {
        return bins.first < BINS ? bin_of(logit, race.max_logit, race.temperature) : 0;
    }
};

LS_DEVICE void race_tokens(const RowState &state, const RowRace &row, const TokenRun &tokens, ls_block_draw block,
                           float least_logit) {
    const ls_race &race = row.race;
    Standings &standings = *state.standings;
    float scores[RUN];
    uint32_t weights[RUN];
    unsigned listed = 0; // a bit for each
    EACH_OF_RUN(i) {
        const float logit = tokens.logits[i];
        const unsigned id = tokens.first + i, bin = row.bin(logit);
        const bool in_doubt = bin >= row.bins.first;
        if (bin > row.bins.last) continue;
        const bool hopeful = logit >= least_logit && ls_may_reach(race, row.pace, block, logit, id);
        scores[i] = hopeful ? token_score(race, logit, id) : 0;
        if (scores[i] >= row.pace)
            raise_atomically(in_doubt && id != row.best_id ? &standings.first_listed : &standings.first_sure,
                             ls_token_key(scores[i], id));
        if (in_doubt && (weights[i] = weight_of(logit, race.max_logit, race.temperature))) listed |= 1U << i;
    }
    Candidate *place = state.list + (listed ? atomicAdd(&standings.listed, __popc(listed)) : 0);
    EACH_OF_RUN(i)
    if (listed >> i & 1) *place++ = {ls_token_key(tokens.logits[i], tokens.first + i), weights[i], scores[i]};
}

// The best token and the leaders of the first blocks set the pace. With many rows, the threads then take several
// blocks.
static __global__ void __launch_bounds__(THREADS, RACING_PER_SM) race_kernel(const __grid_constant__ SampleJob job) {
    const ls_sample_args sample = job.sample();
    const RowState state = job.state();
    unsigned pacer = ls_draw_block(sample.random, threadIdx.x - 1).leader;
    await_previous_kernel();
    if (sample.temperature == 0) return;
    TokenRun tokens(job, sample, blockIdx.x);
    float pacer_logit = job.logit(sample, pacer);
    const uint64_t best = job.best_key();
    if (ls_best_token(best) == LS_NO_TOKEN) return;
    RowRace row = {ls_race_of(sample.random, best, sample.temperature, sample.least_weight),
                   state.histogram->cut_bins(sample), ls_key_token(best), 0};
    if (threadIdx.x == 0 && blockIdx.x == 0) state.histogram->cuts = row.bins;

    if (threadIdx.x == 0) pacer = row.best_id, pacer_logit = row.race.max_logit;
    const bool paces = threadIdx.x == 0 || (pacer_logit > -INFINITY && row.bin(pacer_logit) < row.bins.first);
    row.pace = ls_from_bits(block_max(paces ? ls_bits(token_score(row.race, pacer_logit, pacer)) : 0));

    for (unsigned b = blockIdx.x; b < job.blocks; b += gridDim.x) {
        const ls_block_draw block = ls_draw_block(sample.random, b);
        const float top = ls_key_logit(state.best[b]),
                    least = ls_least_logit(row.race, row.pace, ls_least_noise(block));
        if (row.bins.first < BINS ? row.bin(top) > row.bins.last : top < least) continue;
        if (b != blockIdx.x) tokens = TokenRun(job, sample, b);
        race_tokens(state, row, tokens, block, least);
    }
}

// The largest rank, given that of the sure tokens, once the listed ones have been cut.
LS_DEVICE uint64_t settle_doubts(const RowState &state, const ls_sample_args &sample, const Standings &standings) {
    __shared__ uint64_t first;
    const CutBins bins = state.histogram->cuts;
    CandidateList candidates = {state.list, standings.listed, 0};
    uint64_t total = bins.all_weight;
    if (threadIdx.x == 0) first = standings.first_sure;
    if (bins.limits_count) {
        candidates.least_key = candidates.find_cut(sample.top_k - bins.count_above, false);
        if (sample.top_p) total = bins.weight_above + candidates.total_weight();
    }
    if (sample.top_p)
        candidates.least_key = candidates.find_cut(ls_fraction_of(total, sample.top_p) + 1 - bins.weight_above, true);
    candidates.each([&](Candidate c) {
        if (c.score > 0) raise_atomically(&first, ls_token_key(c.score, ls_key_token(c.key)));
    });
    __syncthreads();
    return first;
}

static __global__ void pick_kernel(const __grid_constant__ SampleJob job) {
    const ls_sample_args sample = job.sample();
    await_previous_kernel();
    const Standings standings = *job.state().standings;
    int32_t token = ls_best_token(job.best_key());
    if (token != LS_NO_TOKEN && sample.temperature > 0)
        token =
            ls_key_token(standings.first_listed > standings.first_sure ? settle_doubts(job.state(), sample, standings)
                                                                       : standings.first_sure);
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
            const unsigned racing = LS_MIN(blocks, LS_MAX(RACING_PER_SM * pass->sm_count / grid.y, 1));
            launch_sharing(pass, race_kernel, dim3(racing, grid.y), THREADS, 0, job);
            launch_sharing(pass, pick_kernel, dim3(1, grid.y), THREADS, 0, job);
        } else if (job.sampled || op->dst.data) {
            launch_sharing(pass, greedy_kernel, dim3(1, grid.y), WARP, 0, job);
        }
    }
}

extern "C" const ls_cuda_operation ls_cuda_op_sample = {launch_sample, scratch_bytes};
