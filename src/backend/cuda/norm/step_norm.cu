// LS_OP_NORMALIZE in a decoding step, where only latency counts. The general kernel's code is long, and has left the
// caches by the next layer. So this is the norm that a matmul does on its input, with a block for each row.
#include "backend/cuda/matmul/prepare.cuh"

constexpr size_t MOST_WARPS_PER_SM = 16;

static __global__ void __launch_bounds__(HALF_THREADS, 2)
    step_norm_kernel(const ls_rows dst, const ls_rows src, const float *gamma, float epsilon) {
    __shared__ __align__(16) float sums[MOST_NORMED_CHUNKS];
    const unsigned n = src.width, chunk = uniform(warp_id());
    const ChunkSource<true> gammas(gamma, LS_F32, chunk, n);
    const float *row = static_cast<const float *>(src.data) + blockIdx.x * src.stride;
    float *y = static_cast<float *>(dst.data) + blockIdx.x * dst.stride;
    asm volatile("" ::"l"(row), "l"(y), "f"(epsilon)); // or the arguments are first read after the wait
    await_previous_kernel();
    RowChunk x = ChunkSource<true>(row, LS_F32, chunk, n).whole();
    const float scale = norm_scale(sums, x, chunk, blockDim.x / WARP, n, epsilon);
    gammas.fold_into(x, [=](float value, float by) { return (value * scale) * by; });
    EACH_SPAN(s) {
        const unsigned first = first_column(chunk, s);
        if (first >= n) break;
        reinterpret_cast<uint4 *>(y + first)[0] = pack_unit(x.spans[s].at, LS_F32);
        reinterpret_cast<uint4 *>(y + first)[1] = pack_unit(x.spans[s].at + LS_QUAD, LS_F32);
    }
}

// Returns false for a norm of any other kind. Only in a plan is gamma a weight, which can be read early.
bool launch_step_norm(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_normalize_op &n = op->normalize;
    const size_t chunks = LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK);
    const auto is_plain = [](const ls_rows &x) {
        return x.data && x.type == LS_F32 && is_aligned(x.data) && x.stride % LS_QUAD == 0 && x.width % PER_LANE == 0;
    };
    if (!pass->rows || n.kind != LS_RMS_NORM || n.addend.data || n.bias.data || chunks > HALF_WARPS ||
        rows * chunks > MOST_WARPS_PER_SM * pass->sm_count || !is_plain(op->src) || !is_plain(op->dst) ||
        !is_plain(n.gamma))
        return false;
    launch_sharing(pass, step_norm_kernel, rows, chunks * WARP, 0, op->dst, op->src,
                   static_cast<const float *>(n.gamma.data), n.epsilon);
    return true;
}
