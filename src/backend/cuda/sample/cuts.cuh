// Where top-k and top-p cut a row's tokens: roughly, from a histogram, and then exactly, by radix selection among those
// that it leaves in doubt.
#ifndef LS_BACKEND_CUDA_SAMPLE_CUTS_CUH
#define LS_BACKEND_CUDA_SAMPLE_CUTS_CUH

#include "backend/cuda/runtime/common.cuh"

// ---- By a warp ----

constexpr unsigned BINS = WARP * PER_LANE;

// A token that ranks lower never gets a lower bin. The bins reach past 2^-30, or e^-20.8, of the best token's
// probability, where weights end.
LS_DEVICE unsigned bin_of(float logit, float top, float temperature) {
    constexpr float BINS_PER_NAT = 12;
    return unsigned(fminf((logit - top) / temperature * -BINS_PER_NAT, BINS - 1));
}

LS_DEVICE void add_atomically(uint64_t *sum, uint64_t term) {
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), static_cast<unsigned long long>(term));
}

LS_DEVICE void raise_atomically(uint64_t *largest, uint64_t key) {
    atomicMax(reinterpret_cast<unsigned long long *>(largest), static_cast<unsigned long long>(key));
}

LS_DEVICE uint64_t warp_sum(uint64_t x) {
    return reduce_lanes(x, WARP, [](uint64_t a, uint64_t b) { return a + b; });
}

// Over the lanes up to this one.
template <typename T> LS_DEVICE T running_sum(T x) {
    LS_UNROLL
    for (unsigned step = 1; step < WARP; step *= 2) {
        const T earlier = __shfl_up_sync(ALL_LANES, x, step);
        if (lane_id() >= step) x += earlier;
    }
    return x;
}

// The cuts fall in the bins from `first` to `last`. If nothing is cut, those are BINS.
struct CutBins {
    unsigned first, last;
    bool limits_count;
    uint32_t count_above; // in the bins before the first
    uint64_t weight_above, all_weight;
};

// A lane's run of bins.
template <typename T> struct alignas(16) BinRun {
    T at[PER_LANE];

    // The bin in which the running sum reaches `goal`, or BINS.
    __device__ __forceinline__ unsigned reaching(T goal) const {
        const T own = own_before(BINS);
        T sum = running_sum(own) - own;
        unsigned short_bins = 0;
        LS_UNROLL
        for (T x : at) short_bins += (sum += x) < goal;
        return __reduce_add_sync(ALL_LANES, short_bins);
    }

    __device__ __forceinline__ T before(unsigned bin) const { return T(warp_sum(own_before(bin))); }

  private:
    __device__ __forceinline__ T own_before(unsigned bin) const {
        T sum = 0;
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) sum += lane_id() * PER_LANE + i < bin ? at[i] : 0;
        return sum;
    }
};

// Of the tokens that have any weight.
struct Histogram {
    BinRun<uint64_t> weights[WARP];
    BinRun<uint32_t> counts[WARP];
    CutBins cuts; // kept here once they are known

    __device__ __forceinline__ void clear() {
        weights[lane_id()] = {};
        counts[lane_id()] = {};
    }

    // By any one thread.
    __device__ __forceinline__ void add(unsigned bin, uint32_t count, uint64_t weight) {
        atomicAdd(counts[bin / PER_LANE].at + bin % PER_LANE, count);
        add_atomically(weights[bin / PER_LANE].at + bin % PER_LANE, weight);
    }

    // Top-p is a share of what top-k keeps, which is at least the bins before the one that top-k cuts.
    __device__ __forceinline__ CutBins cut_bins(const ls_sample_args &sample) const {
        if (!ls_sample_has_cuts(&sample)) return {BINS, BINS, false, 0, 0, 0};
        const BinRun<uint64_t> weight = weights[lane_id()];
        const BinRun<uint32_t> count = counts[lane_id()];
        const unsigned by_count = sample.top_k ? count.reaching(sample.top_k) : BINS;
        const uint64_t sure = weight.before(by_count);
        const unsigned first = sample.top_p ? weight.reaching(ls_fraction_of(sure, sample.top_p) + 1) : by_count;
        return {first, by_count < BINS ? by_count : first, by_count < BINS, count.before(first), weight.before(first),
                sure};
    }
};

// ---- By a block of threads, one for each digit ----

constexpr unsigned DIGIT_BITS = 8, THREADS = 1 << DIGIT_BITS;

struct Scanned {
    uint64_t own, all; // over the threads up to this one, and over the whole block
};

LS_DEVICE Scanned block_sums(uint64_t x) {
    __shared__ uint64_t warp_totals[THREADS / WARP];
    Scanned sums = {running_sum(x), 0};
    __syncthreads();
    if (lane_id() == WARP - 1) warp_totals[warp_id()] = sums.own;
    __syncthreads();
    LS_UNROLL
    for (unsigned w = 0; w < THREADS / WARP; w++) {
        sums.own += w < warp_id() ? warp_totals[w] : 0;
        sums.all += warp_totals[w];
    }
    return sums;
}

struct alignas(16) Candidate {
    uint64_t key;
    uint32_t weight;
    float score; // 0 if it cannot win
};

// The tokens of a list that are still in the running.
struct CandidateList {
    const Candidate *list;
    unsigned count;
    uint64_t least_key;

    template <typename Visit> __device__ void each(Visit visit) const {
#pragma unroll 2
        for (unsigned i = threadIdx.x; i < count; i += THREADS)
            if (const Candidate c = list[i]; c.key >= least_key) visit(c);
    }

    __device__ uint64_t total_weight() const {
        uint64_t total = 0;
        each([&](Candidate c) { total += c.weight; });
        return block_sums(total).all;
    }

    // Going down by rank, the key at which the count, or the weight, first reaches `goal`. The digits start at the
    // first bit in which the list's keys differ, and end once they single one out.
    __device__ uint64_t find_cut(uint64_t goal, bool by_weight) const {
        __shared__ uint32_t counts[THREADS], low_sums[THREADS], high_sums[THREADS], chosen, rivals;
        __shared__ uint64_t remaining, found;
        uint64_t prefix = list[0].key, differences = 0;
        each([&](Candidate c) { differences |= c.key ^ prefix; });
        unsigned open_bits = block_max(64 - __clzll(differences));
        const auto matches = [&](Candidate c) { return open_bits == 64 || (c.key ^ prefix) >> open_bits == 0; };
        while (open_bits) {
            const unsigned shift = open_bits - min(open_bits, DIGIT_BITS), own_digit = THREADS - 1 - threadIdx.x;
            counts[own_digit] = low_sums[own_digit] = high_sums[own_digit] = 0;
            __syncthreads();
            each([&](Candidate c) {
                const unsigned digit = (c.key >> shift) % THREADS;
                if (!matches(c)) return;
                atomicAdd(counts + digit, 1);
                if (by_weight && atomicAdd(low_sums + digit, c.weight) > ~c.weight) atomicAdd(high_sums + digit, 1);
            });
            __syncthreads();
            const uint64_t own =
                by_weight ? uint64_t(high_sums[own_digit]) << 32 | low_sums[own_digit] : counts[own_digit];
            const uint64_t above = block_sums(own).own - own;
            if (above < goal && goal <= above + own) {
                chosen = own_digit;
                rivals = counts[own_digit];
                remaining = goal - above;
            }
            __syncthreads();
            prefix = (prefix & ~(uint64_t(THREADS - 1) << shift)) | uint64_t(chosen) << shift;
            goal = remaining;
            open_bits = shift;
            if (rivals == 1) break;
        }
        __syncthreads();
        each([&](Candidate c) {
            if (matches(c)) found = c.key;
        });
        __syncthreads();
        return found;
    }
};

#endif
