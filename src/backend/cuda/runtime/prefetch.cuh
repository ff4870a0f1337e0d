// Work for the blocks that pad a small kernel's grid out to one for each multiprocessor.
//
// They are there to hold their places: otherwise the next kernel, which starts early, would put two blocks on some
// multiprocessors and none on others. The memory has little to do meanwhile, so they bring weights to the second-level
// cache: the ends of equal stretches of a matrix, which are what its blocks will ask for last.
#ifndef LS_BACKEND_CUDA_RUNTIME_PREFETCH_CUH
#define LS_BACKEND_CUDA_RUNTIME_PREFETCH_CUH

#include "backend/cuda/runtime/common.cuh"

struct Prefetch {
    // A little under the memory's pace, so that no queue forms in front of the running kernel's loads.
    static constexpr unsigned PIECE_BYTES = 4096, PIECE_CYCLES = 320;

    const uint8_t *weights;
    unsigned stretches, stretch_pieces, pieces;

    // All that a block past the first `busy` does.
    __device__ __forceinline__ void run(unsigned busy) const {
        let_next_kernel_start();
        const unsigned start = clock();
        for (unsigned i = blockIdx.x - busy, due = 0; warp_id() == 0 && i < pieces; i += gridDim.x - busy) {
            while (unsigned(clock()) - start < due) {
            }
            prefetch(weights + (size_t(i % stretches + 1) * stretch_pieces - 1 - i / stretches) * PIECE_BYTES,
                     PIECE_BYTES);
            due += PIECE_CYCLES;
        }
        await_previous_kernel();
    }
};

// `w` may be null. Each spare block sends for up to `pieces`.
static inline Prefetch prefetch_for(const ls_cuda_pass *pass, const ls_matrix *w, size_t busy, size_t pieces) {
    if (!w || !pass->overlap || busy >= pass->sm_count) return {};
    const size_t stretch_pieces = ls_matrix_bytes(w) / Prefetch::PIECE_BYTES / pass->sm_count;
    return {w->data, pass->sm_count, unsigned(stretch_pieces),
            unsigned(LS_MIN(stretch_pieces * pass->sm_count, (pass->sm_count - busy) * pieces))};
}

#endif
