// What all the kernels share: launching, overlap, warp reductions and the integer tensor-core instruction.
#ifndef LS_BACKEND_CUDA_RUNTIME_COMMON_CUH
#define LS_BACKEND_CUDA_RUNTIME_COMMON_CUH

#include "backend/cuda/runtime/launch.h"

extern "C" {
#include "base/memory.h"
}

#include <lockstep/warp.cuh>

#include <cassert>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

using namespace lockstep;

constexpr unsigned MOST_GRID_ROWS = 65535, PORTABLE_CLUSTER = 8;
constexpr size_t STATIC_SHARED = 1 << 10; // at most, in a kernel that also has dynamic shared memory

// Launches clusters of `cluster` blocks along x.
template <typename... Parameters, typename... Arguments>
static void launch_clusters(ls_cuda_pass *pass, void (*kernel)(Parameters...), dim3 grid, unsigned cluster,
                            dim3 threads, size_t shared, Arguments... arguments) {
    assert(shared <= pass->shared_limit && grid.y <= MOST_GRID_ROWS && grid.z <= MOST_GRID_ROWS);
    constexpr size_t DEFAULT_SHARED_LIMIT = (48 << 10) - STATIC_SHARED;
    if (pass->error == cudaSuccess && shared > DEFAULT_SHARED_LIMIT)
        pass->error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           int(pass->shared_limit - STATIC_SHARED));
    if (pass->error == cudaSuccess && cluster > PORTABLE_CLUSTER)
        pass->error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {grid, threads, shared, pass->stream, attributes, 0};
    if (pass->overlap) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {cluster, 1, 1};
    }
    if (pass->error == cudaSuccess) pass->error = cudaLaunchKernelEx(&config, kernel, arguments...);
    pass->overlap = pass->can_overlap;
    pass->settled = nullptr;
}

template <typename... Parameters, typename... Arguments>
static void launch(ls_cuda_pass *pass, void (*kernel)(Parameters...), dim3 grid, dim3 threads, size_t shared,
                   Arguments... arguments) {
    launch_clusters(pass, kernel, grid, 1, threads, shared, arguments...);
}

// The kernels of a decoding step each take half of an SM. With programmatic dependent launch, from sm_90 on, the next
// then starts in the other half, and fetches its weights or its part of the KV cache while it waits for its input.
constexpr unsigned HALF_THREADS = 256, HALF_WARPS = HALF_THREADS / WARP;

// The dynamic shared memory that leaves as much for a second block. The system keeps a kilobyte for each.
static inline size_t half_shared(const ls_cuda_pass *pass) {
    return (pass->shared_limit - (1 << 10)) / 2 - STATIC_SHARED;
}

// For a kernel that is to share a multiprocessor with others, which it can only if all want the same division of its
// memory between the cache and shared memory.
template <typename... Parameters> static void prefer_shared_memory(ls_cuda_pass *pass, void (*kernel)(Parameters...)) {
    if (pass->error == cudaSuccess)
        pass->error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                           cudaSharedmemCarveoutMaxShared);
}

template <typename... Parameters, typename... Arguments>
static void launch_sharing(ls_cuda_pass *pass, void (*kernel)(Parameters...), dim3 grid, dim3 threads, size_t shared,
                           Arguments... arguments) {
    prefer_shared_memory(pass, kernel);
    launch(pass, kernel, grid, threads, shared, arguments...);
}

// For a kernel whose blocks loop over whatever a grid this large leaves.
static inline unsigned blocks_for(size_t items, size_t per_block) {
    return unsigned(LS_MIN(LS_CEIL_DIV(items, per_block), size_t(INT32_MAX)));
}

LS_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel that calls this before it lets the next start settles what was written before it: the next may read that at
// once, past its first-level cache.
LS_DEVICE void settle_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, then waits until the one before has finished. Every kernel calls this, and until then may
// read only the weights, the batch and what is settled. Nothing that a kernel writes is ever read through a
// __restrict__ pointer, whose loads the compiler may move above this call.
LS_DEVICE void await_previous_kernel() {
    let_next_kernel_start();
    settle_previous_kernel();
}

// For a value that a warp's lanes share. Told so, the compiler keeps what follows from it in uniform registers, and
// knows that a branch on it does not split the warp.
LS_DEVICE unsigned uniform(unsigned value) { return __shfl_sync(ALL_LANES, value, 0); }

LS_DEVICE unsigned shared_address(const void *place) { return unsigned(__cvta_generic_to_shared(place)); }
LS_DEVICE unsigned lane_id() { return threadIdx.x % WARP; }
LS_DEVICE unsigned warp_id() { return threadIdx.x / WARP; }

// The block's barrier, for warps that come to it from different places in the code.
LS_DEVICE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

// A warp starts bringing memory, aligned to 16 bytes at both ends, into the second-level cache.
LS_DEVICE void prefetch(const void *memory, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    if (lane_id() == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(memory), "r"(bytes));
#else
    constexpr unsigned FETCH_BYTES = 64;
    for (unsigned i = lane_id() * FETCH_BYTES; i < bytes; i += WARP * FETCH_BYTES)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char *>(memory) + i));
#endif
}

// Brings a sector into the first-level cache.
LS_DEVICE void touch(const void *memory) { asm volatile("prefetch.global.L1 [%0];" ::"l"(memory)); }

// A team of threads starts copying to shared memory. __pipeline_commit and __pipeline_wait_prior finish the copy.
LS_DEVICE void copy_async(void *to, const void *from, unsigned bytes, unsigned thread, unsigned threads) {
    for (unsigned i = thread * sizeof(uint4); i < bytes; i += threads * sizeof(uint4))
        __pipeline_memcpy_async(static_cast<char *>(to) + i, static_cast<const char *>(from) + i, sizeof(uint4));
}

// ---- Prefetching, by the blocks that pad a small kernel's grid out to one for each SM ----

// They are there to hold their places: otherwise the next kernel, which starts early, would put two blocks on some
// multiprocessors and none on others. The memory has little to do meanwhile, so they bring weights to the second-level
// cache: the ends of equal stretches of a matrix, which are what its blocks will ask for last.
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

// ---- A span in a warp: lane i holds elements 8i to 8i + 7 ----

struct Eight {
    float at[PER_LANE];
};

// Elements from `first` on, of an f32 row of n that is aligned to 16 bytes, with zeros past its end.
LS_DEVICE Eight load_eight(const float *row, unsigned first, unsigned n) {
    if (first + PER_LANE <= n) {
        const float4 a = reinterpret_cast<const float4 *>(row + first)[0],
                     b = reinterpret_cast<const float4 *>(row + first)[1];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    Eight x;
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) x.at[i] = first + i < n ? row[first + i] : 0.0F;
    return x;
}

// As ls_magnitude gives it, but for subnormals, which no quantizer tells from zero.
template <unsigned N> LS_DEVICE uint32_t largest_magnitude(const float (&x)[N]) {
    float sizes[2] = {fabsf(x[0]), fabsf(x[1])};
    const auto raise = [](float &size, float to) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(size) : "f"(to)); };
    LS_UNROLL
    for (unsigned i = 2; i < N; i++) raise(sizes[i % 2], fabsf(x[i]));
    raise(sizes[0], sizes[1]);
    return ls_bits(sizes[0]);
}

LS_DEVICE uint32_t largest_magnitude(const Eight &x) { return largest_magnitude(x.at); }

// The low 16 bits are those of ls_quantize, for a multiplier that is not 0.
LS_DEVICE uint32_t low_code_bits(ls_quantizer q, float x) { return ls_bits(x * q.multiplier + LS_MAGIC); }

// Over four adjacent lanes, which share a block of a span or a row of a tensor-core tile.
template <typename T, typename Combine> LS_DEVICE T quad_reduce(T x, Combine combine) {
    x = combine(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return combine(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

template <typename T> LS_DEVICE T quad_max(T x) {
    return quad_reduce(x, [](T a, T b) { return max(a, b); });
}

// A whole block calls this, with a barrier between two calls.
LS_DEVICE uint32_t block_max(uint32_t x) {
    __shared__ uint32_t warp_maxima[WARP];
    x = __reduce_max_sync(ALL_LANES, x);
    if (lane_id() == 0) warp_maxima[warp_id()] = x;
    __syncthreads();
    return __reduce_max_sync(ALL_LANES, lane_id() < blockDim.x / WARP ? warp_maxima[lane_id()] : 0);
}

// ---- Tensor cores ----

// d = a * b + c, for a of 16 x 32 bytes and b of 32 x 8. Lane 4g + t holds: in a.x and a.z, eight bytes of row g, and
// in a.y and a.w of row g + 8; in b, the same eight of column g; in d, columns 2t and 2t + 1 of those two rows.
#define DEFINE_MMA(name, types)                                                                                        \
    LS_DEVICE int4 name(uint4 a, uint2 b, int4 c) {                                                                    \
        int4 d;                                                                                                        \
        asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "              \
            "{%10,%11,%12,%13};"                                                                                       \
            : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)                                                               \
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(c.x), "r"(c.y), "r"(c.z), "r"(c.w));     \
        return d;                                                                                                      \
    }
DEFINE_MMA(mma_signed, "s8.s8")
DEFINE_MMA(mma_unsigned_signed, "u8.s8")
#undef DEFINE_MMA

// Half as deep: a.x is for row g, and a.y for row g + 8.
LS_DEVICE int4 mma_signed_16(uint2 a, uint32_t b) {
    int4 d;
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};"
        : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)
        : "r"(a.x), "r"(a.y), "r"(b), "r"(0));
    return d;
}

template <typename Four> LS_DEVICE Four add_fours(Four a, Four b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

LS_DEVICE unsigned mma_group() { return lane_id() / 4; }  // g
LS_DEVICE unsigned mma_member() { return lane_id() % 4; } // t

#endif
