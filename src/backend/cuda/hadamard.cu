// LS_OP_HADAMARD. A block has LS_MAX_HADAMARD columns of a row, and a thread four adjacent ones. So the first two
// rounds of butterflies are in registers, the next five within a warp, and the last three go through shared memory.
#include "backend/cuda/runtime/common.cuh"

constexpr unsigned THREADS = LS_MAX_HADAMARD / LS_QUAD;

LS_DEVICE float4 butterflies(float4 own, float4 other, bool second) {
    const float sign = second ? -1.0F : 1.0F;
    return {fmaf(own.x, sign, other.x), fmaf(own.y, sign, other.y), fmaf(own.z, sign, other.z),
            fmaf(own.w, sign, other.w)};
}

static __global__ void __launch_bounds__(THREADS)
    hadamard_kernel(const ls_rows dst, const ls_rows src, const ls_hadamard_op h) {
    __shared__ float4 shared[2][THREADS];
    const unsigned own = blockIdx.y * THREADS + threadIdx.x, quad = min(own, unsigned(dst.width) / LS_QUAD - 1);
    const float4 factors = reinterpret_cast<const float4 *>(h.factors)[quad];
    const uint4 sources = h.sources ? reinterpret_cast<const uint4 *>(h.sources)[quad] : uint4{};
    const float *row = static_cast<const float *>(src.data) + blockIdx.x * src.stride;
    await_previous_kernel();
    float4 x = {};
    if (own == quad)
        x = h.sources ? float4{row[sources.x], row[sources.y], row[sources.z], row[sources.w]}
                      : reinterpret_cast<const float4 *>(row)[quad];
    x = {x.x * factors.x, x.y * factors.y, x.z * factors.z, x.w * factors.w};
    if (h.size > 1) x = {x.x + x.y, x.x - x.y, x.z + x.w, x.z - x.w};
    if (h.size > 2) x = {x.x + x.z, x.y + x.w, x.x - x.z, x.y - x.w};
    LS_UNROLL
    for (unsigned apart = 1, turn = 0; apart < THREADS; apart *= 2, turn ^= 1) {
        if (apart * LS_QUAD >= h.size) break;
        const auto across = [=](float value) { return __shfl_xor_sync(ALL_LANES, value, apart); };
        if (apart >= WARP) {
            shared[turn][threadIdx.x] = x;
            __syncthreads();
        }
        const float4 other = apart >= WARP ? shared[turn][threadIdx.x ^ apart]
                                           : float4{across(x.x), across(x.y), across(x.z), across(x.w)};
        x = butterflies(x, other, threadIdx.x & apart);
    }
    if (own == quad) reinterpret_cast<float4 *>(static_cast<float *>(dst.data) + blockIdx.x * dst.stride)[quad] = x;
}

static void launch_hadamard(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, hadamard_kernel, dim3(rows, LS_CEIL_DIV(op->dst.width, LS_MAX_HADAMARD)), THREADS, 0, op->dst,
                   op->src, op->hadamard);
}

extern "C" const ls_cuda_operation ls_cuda_op_hadamard = {launch_hadamard, nullptr};
