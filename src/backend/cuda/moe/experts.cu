// LS_OP_ROUTE and LS_OP_MIX, and the places that a matmul gives to the rows that were routed. Routing has a block
// for each row and a thread for each expert; mixing, a thread for each element.
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/runtime/floats.cuh"

constexpr unsigned THREADS = LS_MAX_EXPERTS;

// A block has a row. Each expert's thread counts those that come before it.
static __global__ void route_kernel(const __grid_constant__ ls_op op) {
    __shared__ uint64_t keys[LS_MAX_EXPERTS];
    __shared__ float chosen[LS_MAX_CHOSEN];
    const unsigned expert = threadIdx.x, experts = op.src.width;
    if (expert < LS_MAX_CHOSEN) chosen[expert] = -INFINITY;
    await_previous_kernel();
    const float logit =
        expert < experts ? static_cast<const float *>(ls_row_at(op.src, blockIdx.x))[expert] : -INFINITY;
    const uint64_t key = keys[expert] = ls_token_key(logit, expert);
    __syncthreads();
    unsigned rank = 0;
    for (unsigned other = 0; other < experts; other++) rank += keys[other] > key;
    if (rank < op.slots && expert < experts) chosen[rank] = logit;
    __syncthreads();
    if (rank < op.slots && expert < experts)
        static_cast<ls_route *>(op.dst.data)[blockIdx.x * op.slots + rank] = {float(expert),
                                                                              ls_route_weight(chosen, chosen[rank])};
}

static void launch_route(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, route_kernel, rows / op->slots, LS_ROUND_UP(op->src.width, WARP), 0, *op);
}

static __global__ void mix_kernel(const __grid_constant__ ls_op op) {
    const unsigned column = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x * op.mix.slots;
    await_previous_kernel();
    if (column >= op.dst.width) return;
    float *y = static_cast<float *>(ls_row_at(op.dst, blockIdx.x)) + column, sum = *y;
    LS_UNROLL
    for (unsigned i = 0; i < LS_MAX_CHOSEN; i++)
        if (i < op.mix.slots)
            sum = fmaf(static_cast<const float *>(ls_row_at(op.src, first + i))[column],
                       op.mix.routes[first + i].weight, sum);
    *y = sum;
}

static void launch_mix(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, mix_kernel, dim3(rows, LS_CEIL_DIV(op->dst.width, THREADS)), THREADS, 0, *op);
}

// One block, with a thread for each expert. The order of an expert's rows is left to chance, and changes no result.
static __global__ void group_kernel(ls_place *places, unsigned count, const ls_route *routes, unsigned rows,
                                    unsigned tile) {
    __shared__ unsigned counts[LS_MAX_EXPERTS], next[LS_MAX_EXPERTS];
    counts[threadIdx.x] = 0;
    await_previous_kernel();
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += THREADS) places[i] = {LS_NO_ROW, 0};
    for (unsigned r = threadIdx.x; r < rows; r += THREADS) atomicAdd(&counts[unsigned(routes[r].expert)], 1);
    __syncthreads();
    unsigned start = 0;
    for (unsigned before = 0; before < threadIdx.x; before++) start += (counts[before] + tile - 1) & -tile;
    next[threadIdx.x] = start;
    __syncthreads();
    for (unsigned r = threadIdx.x; r < rows; r += THREADS) {
        const unsigned expert = unsigned(routes[r].expert);
        places[atomicAdd(&next[expert], 1)] = {r, expert};
    }
}

// `tile` is a power of two.
Tokens group_by_expert(ls_cuda_pass *pass, const ls_experts &experts, size_t rows, size_t tile, void *memory) {
    ls_place *places = static_cast<ls_place *>(memory);
    const size_t count = ls_most_places(&experts, rows, tile);
    launch_sharing(pass, group_kernel, 1, THREADS, 0, places, unsigned(count), experts.routes, unsigned(rows),
                   unsigned(tile));
    return {count, places, tile};
}

extern "C" const ls_cuda_operation ls_cuda_op_route = {launch_route, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_mix = {launch_mix, nullptr};
