// The operations that only look something up for each row.
#include "backend/cuda/common.cuh"

constexpr unsigned THREADS = 256;

static __global__ void stage_kernel(uint4 *device, const uint4 *pinned, unsigned count) {
    for (unsigned i = threadIdx.x; i < count; i += THREADS) device[i] = pinned[i];
}

cudaError_t ls_cuda_kernels_can_overlap(bool *out) {
    cudaFuncAttributes attributes = {};
    const cudaError_t error = cudaFuncGetAttributes(&attributes, stage_kernel);
    *out = attributes.ptxVersion >= 90;
    return error;
}

void ls_cuda_stage(ls_cuda_pass *pass, void *device, const void *pinned, size_t bytes) {
    pass->overlap = false;
    launch(pass, stage_kernel, 1, THREADS, 0, static_cast<uint4 *>(device), static_cast<const uint4 *>(pinned),
           unsigned(LS_CEIL_DIV(bytes, sizeof(uint4))));
    pass->overlap = false; // so that every later kernel may read the batch before it waits
}

static __global__ void fill_kernel(const ls_op op, const ls_batch_row *rows, const uint32_t *outputs) {
    const size_t r = blockIdx.x, i = blockIdx.y * THREADS + threadIdx.x, half = op.dst.width / 2;
    await_previous_kernel();
    if (i >= op.dst.width) return;
    float *y = op.dst.data + r * op.dst.stride + i;
    if (op.kind == LS_OP_SELECT) {
        *y = op.src.data[outputs[r] * op.src.stride + i];
    } else if (op.kind == LS_OP_EMBED) {
        *y = ls_matrix_weight(&op.table, rows[r].token, i);
    } else {
        const ls_angle angle = ls_rope_angle(op.steps[i % half], rows[r].position);
        *y = i < half ? angle.cos : angle.sin;
    }
}

void ls_cuda_fill_rows(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch(pass, fill_kernel, dim3(rows, LS_CEIL_DIV(op->dst.width, THREADS)), THREADS, 0, *op, pass->rows,
           pass->outputs);
}
