// LS_OP_ROUTE and LS_OP_MIX, and the places that a matmul gives to the rows that were routed. Routing has a block
// for each row and a thread for each expert; mixing, a thread for each element.
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/runtime/floats.cuh"

constexpr unsigned THREADS = LS_MAX_EXPERTS;

// How many of the keys come before this one.
template <unsigned N> LS_DEVICE unsigned rank_among(const uint64_t (&keys)[N], uint64_t key) {
    unsigned rank = 0;
#pragma unroll 16
    for (unsigned i = 0; i < N; i++) rank += keys[i] > key;
    return rank;
}

// A block has a row. Each warp's best experts go on to a final, and whoever is not in it ranks too low there as well.
static __global__ void route_kernel(ls_route *routes, const ls_rows logits, unsigned slots) {
    constexpr unsigned WARPS = THREADS / WARP;
    __shared__ __align__(16) uint64_t heats[WARPS][WARP], finalists[WARPS * LS_MAX_CHOSEN];
    __shared__ float chosen[LS_MAX_CHOSEN];
    const unsigned expert = threadIdx.x;
    const bool exists = expert < logits.width;
    const float *own = static_cast<const float *>(logits.data) + blockIdx.x * logits.stride + expert;
    if (expert < LS_MAX_CHOSEN) chosen[expert] = -INFINITY;
    for (unsigned i = expert; i < WARPS * LS_MAX_CHOSEN; i += blockDim.x) finalists[i] = 0;
    __syncthreads();
    await_previous_kernel();
    const float logit = exists ? *own : 0;
    const uint64_t key = heats[warp_id()][lane_id()] = exists ? ls_token_key(logit, expert) : 0;
    __syncwarp();
    unsigned rank = rank_among(heats[warp_id()], key);
    if (exists && rank < LS_MAX_CHOSEN) finalists[warp_id() * LS_MAX_CHOSEN + rank] = key;
    __syncthreads();
    rank = rank_among(finalists, key);
    const bool wins = exists && rank < slots;
    if (wins) chosen[rank] = logit;
    __syncthreads();
    if (wins) routes[blockIdx.x * slots + rank] = {float(expert), ls_route_weight(chosen, logit)};
}

static void launch_route(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, route_kernel, rows / op->slots, LS_ROUND_UP(op->src.width, WARP), 0,
                   static_cast<ls_route *>(op->dst.data), op->src, op->slots);
}

static __global__ void mix_kernel(const ls_rows dst, const ls_rows src, const ls_route *routes, unsigned slots) {
    const unsigned column = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x * slots;
    const float *x = static_cast<const float *>(src.data) + first * src.stride + column;
    float *y = static_cast<float *>(dst.data) + blockIdx.x * dst.stride + column;
    asm volatile("" ::"l"(x), "l"(y)); // or the arguments are first read after the wait
    await_previous_kernel();
    if (column >= dst.width) return;
    float sum = *y, terms[LS_MAX_CHOSEN], weights[LS_MAX_CHOSEN];
    LS_UNROLL // with no branch, so that the loads go together
    for (unsigned i = 0; i < LS_MAX_CHOSEN; i++) {
        terms[i] = x[min(i, slots - 1) * src.stride];
        weights[i] = routes[first + min(i, slots - 1)].weight;
    }
    LS_UNROLL
    for (unsigned i = 0; i < LS_MAX_CHOSEN; i++) sum = i < slots ? fmaf(terms[i], weights[i], sum) : sum;
    *y = sum;
}

static void launch_mix(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, mix_kernel, dim3(rows, LS_CEIL_DIV(op->dst.width, THREADS)), THREADS, 0, op->dst, op->src,
                   op->mix.routes, op->mix.slots);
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
