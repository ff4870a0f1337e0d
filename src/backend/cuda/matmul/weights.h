/* The kernels behind ls_backend's pack_floats and sum_columns. */
#ifndef LS_BACKEND_CUDA_MATMUL_WEIGHTS_H
#define LS_BACKEND_CUDA_MATMUL_WEIGHTS_H

#include "backend/cuda/runtime/launch.h"
#include "plan/floats.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t ls_cuda_pack_floats(cudaStream_t stream, const ls_matrix *to, const ls_float_parts *from);
cudaError_t ls_cuda_sum_columns(cudaStream_t stream, uint64_t *sums, const ls_float_parts *of);

#ifdef __cplusplus
}
#endif
#endif
