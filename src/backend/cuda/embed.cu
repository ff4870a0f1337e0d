// The operations that only look something up and pooling, a thread to an element, and the copy of a batch to the
// device.
#include "backend/cuda/matmul/grid.cuh"

constexpr unsigned THREADS = 256;

static __global__ void stage_kernel(const __grid_constant__ ls_cuda_staging s, unsigned units, unsigned rows) {
    const unsigned passes = s.turn->passes, own = passes % 2;
    const int32_t *last_sampled = s.sampled[1 - own];
    const int32_t token = threadIdx.x < rows ? last_sampled[threadIdx.x] : 0; // crosses the bus together with the batch
    for (unsigned i = threadIdx.x; i < units; i += THREADS)
        static_cast<uint4 *>(s.staged)[i] = static_cast<const uint4 *>(s.batches[own])[i];
    __syncthreads();
    if (threadIdx.x == 0) *s.turn = {s.sampled[own], passes + 1};
    for (unsigned r = threadIdx.x; r < rows; r += THREADS) {
        ls_batch_row &row = static_cast<ls_batch_row *>(s.staged)[r];
        if (row.token == LS_CUDA_LAST_SAMPLED) row.token = r < THREADS ? token : last_sampled[r];
    }
}

cudaError_t ls_cuda_kernels_can_overlap(bool *out) {
    cudaFuncAttributes attributes = {};
    const cudaError_t error = cudaFuncGetAttributes(&attributes, stage_kernel);
    *out = attributes.ptxVersion >= 90;
    return error;
}

void ls_cuda_stage(ls_cuda_pass *pass, const ls_cuda_staging *staging, size_t bytes) {
    pass->overlap = false;
    launch_sharing(pass, stage_kernel, 1, THREADS, 0, *staging, unsigned(LS_CEIL_DIV(bytes, sizeof(uint4))),
                   unsigned(pass->shape.rows));
    pass->overlap = false; // so that every later kernel may read the batch before it waits
}

LS_DEVICE float looked_up(const ls_op &op, const ls_batch_row *rows, const uint32_t *outputs, size_t r, size_t i) {
    if (op.kind == LS_OP_SELECT) return static_cast<const float *>(ls_row_at(op.src, outputs[r]))[i];
    if (op.kind == LS_OP_EMBED) {
        const size_t id = ls_embedded_id(&op, rows, r);
        const ls_matrix &table = op.embed.table;
        if (id >= table.rows) return 0;
        return (table.layout == LS_LAYOUT_GRID ? grid_weight(table, id, i) : ls_matrix_weight(&table, id, i)) *
               op.embed.scale;
    }
    const size_t half = op.dst.width / 2;
    const ls_angle angle = ls_rope_angle(op.steps[i % half], rows[r].position);
    return i < half ? angle.cos : angle.sin;
}

static __global__ void look_up_kernel(const __grid_constant__ ls_op op, size_t count, const ls_batch_row *rows,
                                      const uint32_t *outputs) {
    const size_t i = blockIdx.y * THREADS + threadIdx.x;
    let_next_kernel_start();
    if (op.src.data) await_previous_kernel(); // otherwise only the weights and the batch are read
    for (size_t r = blockIdx.x; r < count && i < op.dst.width; r += gridDim.x) {
        const float value = looked_up(op, rows, outputs, r, i);
        await_previous_kernel();
        set_float(ls_row_at(op.dst, r), op.dst.type, i, value);
    }
}

static void launch_look_up(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, look_up_kernel, dim3(blocks_for(rows, 1), LS_CEIL_DIV(op->dst.width, THREADS)), THREADS, 0,
                   *op, rows, pass->rows, pass->outputs);
}

static __global__ void pool_kernel(ls_rows dst, ls_rows src, ls_sequences sequences, unsigned rows,
                                   const uint32_t *outputs) {
    const unsigned i = blockIdx.y * THREADS + threadIdx.x;
    const unsigned first = outputs[blockIdx.x], end = ls_sequence_rows(sequences, blockIdx.x, rows).end;
    await_previous_kernel();
    if (i >= dst.width) return;
    float sum = 0;
#pragma unroll 8
    for (unsigned r = first; r < end; r++) sum += static_cast<const float *>(src.data)[r * src.stride + i];
    static_cast<float *>(dst.data)[blockIdx.x * dst.stride + i] = sum / float(end - first);
}

static void launch_pool(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, pool_kernel, dim3(rows, LS_CEIL_DIV(op->dst.width, THREADS)), THREADS, 0, op->dst, op->src,
                   ls_sequences{pass->runs, uint32_t(rows)}, unsigned(pass->shape.rows), pass->outputs);
}

extern "C" const ls_cuda_operation ls_cuda_op_pool = {launch_pool, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_embed = {launch_look_up, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_angles = {launch_look_up, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_select = {launch_look_up, nullptr};
