#include "backend/cuda/norm/normalize.cuh"

void launch_softmax(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    (op->normalize.kind == LS_SOFTMAX ? normalize<LS_SOFTMAX, false> : normalize<LS_LOG_SOFTMAX, false>)(pass, op,
                                                                                                         rows);
}

// All the kernels have the same threads and registers, so this one answers for them.
cudaError_t ls_cuda_largest_cluster(size_t shared_limit, unsigned *out) {
    const auto kernel = normalize_kernel<LS_SOFTMAX, 1, false>;
    cudaLaunchConfig_t config = {};
    config.gridDim = WARP_CHUNKS / MOST_BLOCK_WARPS;
    config.blockDim = MOST_BLOCK_WARPS * WARP;
    config.dynamicSmemBytes = shared_limit / BLOCKS_PER_SM - (4 << 10);
    int size = 1;
    cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    if (error == cudaSuccess)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     int(shared_limit - STATIC_SHARED));
    if (error == cudaSuccess) error = cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config);
    *out = LS_MAX(1, LS_MIN(size, int(config.gridDim.x)));
    return error;
}
