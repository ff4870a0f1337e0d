// What the kernels of LS_OP_SAMPLE share.
#ifndef LS_BACKEND_CUDA_SAMPLE_JOB_CUH
#define LS_BACKEND_CUDA_SAMPLE_JOB_CUH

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

// Samples for rows of which some have a temperature, and perhaps `cuts`. Each block's best is in the scratch memory.
void sample_rows(ls_cuda_pass *pass, const SampleJob &job, unsigned rows, bool cuts);

#endif
