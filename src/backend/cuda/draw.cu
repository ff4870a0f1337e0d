// LS_OP_DRAW, a block to a token. Each filter, and the draw itself, is a radix selection over integers, so the order in
// which the threads gather and add them does not matter.
#include "backend/cuda/common.cuh"

constexpr unsigned DIGIT_BITS = 10, THREADS = 1 << DIGIT_BITS, MOST_BLOCKS = 32;

struct Candidate {
    uint64_t key;
    uint32_t weight;
};

size_t ls_cuda_draw_bytes(const ls_op *op, const ls_plan *plan) {
    return LS_MIN(plan->sequences, MOST_BLOCKS) * op->src.width * sizeof(Candidate);
}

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

LS_DEVICE uint32_t argmax(const float *logits, unsigned n) {
    float top = -INFINITY;
    uint32_t best = 0;
#pragma unroll 4
    for (unsigned first = threadIdx.x * PER_LANE; first < n; first += THREADS * PER_LANE) {
        const Eight x = load_eight(logits, first, n);
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) {
            if (!(x.at[i] > top && first + i < n)) continue;
            top = x.at[i];
            best = first + i;
        }
    }
    return ls_key_token(block_scan(ls_token_key(top, best), [](uint64_t a, uint64_t b) { return max(a, b); }).all);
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

LS_DEVICE int32_t draw_token(const float *logits, unsigned n, const ls_draw &draw, Candidate *list) {
    __shared__ unsigned count;
    const uint32_t best = argmax(logits, n);
    const float top = logits[best];
    if (!isfinite(top)) return LS_NO_TOKEN;
    if (draw.temperature == 0) return best;

    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (unsigned id = threadIdx.x; id < n; id += THREADS) {
        const uint32_t weight = ls_token_weight(logits[id], top, draw.temperature);
        if (weight) list[atomicAdd(&count, 1)] = {ls_token_key(logits[id], id), weight};
    }
    __syncthreads();

    Field field = {list, count, 0, 0};
    if (draw.top_k && draw.top_k < field.count) field.least_key = field.find_cut(64, draw.top_k, false);
    if (draw.top_p) field.least_key = field.find_cut(64, ls_fraction_of(field.total_weight(), draw.top_p) + 1, true);
    field.least_weight = draw.least_weight;
    // The low half of a key falls as the id rises.
    return ls_key_token(field.find_cut(32, ls_fraction_of(field.total_weight(), draw.random) + 1, true));
}

static __global__ void __launch_bounds__(THREADS)
    draw_kernel(const ls_rows logits, const ls_draw *draws, unsigned count, int32_t *drawn, Candidate *lists) {
    await_previous_kernel();
    for (unsigned i = blockIdx.x; i < count; i += gridDim.x) {
        const ls_draw draw = draws[i];
        const int32_t token = draw_token(logits.data + draw.output * logits.stride, logits.width, draw,
                                         lists + blockIdx.x * logits.width);
        if (threadIdx.x == 0) drawn[i] = token;
    }
}

void ls_cuda_draw(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch(pass, draw_kernel, LS_MIN(rows, MOST_BLOCKS), THREADS, 0, op->src, pass->draws, unsigned(rows), pass->drawn,
           static_cast<Candidate *>(pass->scratch));
}
