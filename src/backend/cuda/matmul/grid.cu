// 16-bit weights: their matmul for many tokens, and their repacking into the layout of grid.cuh.
#include "backend/cuda/matmul/pipeline.cuh"

COMPILE_PIPELINE(LS_LAYOUT_GRID)

// A block takes a panel, and a thread two adjacent columns of a row.
static __global__ void repack_kernel(const ls_matrix to, const ls_matrix from) {
    const unsigned row = threadIdx.x % LS_PANEL;
    for (unsigned index = 0; index < ls_matrix_spans(&to); index++) {
        const uint8_t *common = ls_matrix_span(&from, LS_LAYOUT_GRID, blockIdx.x, index);
        const WeightSpan own(to, blockIdx.x, index);
        if (threadIdx.x < LS_PANEL)
            const_cast<float *>(own.scales())[row] = reinterpret_cast<const float *>(common)[row];
        for (unsigned c = threadIdx.x / LS_PANEL * 2; c < own.blocks * LS_GRID_BLOCK; c += blockDim.x / LS_PANEL * 2) {
            const short2 codes = reinterpret_cast<const short2 *>(common)[ls_grid_place(row, c) / 2];
            *reinterpret_cast<__half2 *>(const_cast<__half *>(own.code(row, c))) = __floats2half2_rn(codes.x, codes.y);
        }
    }
}

cudaError_t ls_cuda_repack_grid(const ls_matrix *to, const ls_matrix *from, size_t panels) {
    ls_cuda_pass pass = {};
    pass.stream = cudaStreamPerThread;
    launch(&pass, repack_kernel, panels, HALF_THREADS, 0, *to, *from);
    return pass.error == cudaSuccess ? cudaStreamSynchronize(pass.stream) : pass.error;
}
