// Sampling with a temperature. For top-k and top-p, a histogram first narrows the cuts down to a few of its bins, and
// only the tokens in those are listed. The others that pass are summed by block. One block of threads then finds the
// cuts in the list, and samples. All sums are of integers, so their order does not matter.
//
// These kernels run once for a token, by when the weights have pushed their code out of every cache. So they are short,
// with only a few logits to a thread.
#include "backend/cuda/runtime/floats.cuh"
#include "backend/cuda/sample/job.cuh"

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

void sample_rows(ls_cuda_pass *pass, const SampleJob &job, unsigned rows, bool cuts) {
    if (cuts) launch_sharing(pass, tally_kernel, dim3(job.blocks, rows), THREADS, 0, job);
    launch_sharing(pass, candidates_kernel, dim3(job.blocks, rows), THREADS, 0, job);
    launch_sharing(pass, pick_kernel, dim3(1, rows), THREADS, 0, job);
}
