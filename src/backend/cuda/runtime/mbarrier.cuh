// Asynchronous copies to shared memory, with an mbarrier that any warp of the block can wait on. From sm_90 on, the
// tensor memory accelerator makes them.
#ifndef LS_BACKEND_CUDA_RUNTIME_MBARRIER_CUH
#define LS_BACKEND_CUDA_RUNTIME_MBARRIER_CUH

#include "backend/cuda/runtime/common.cuh"

constexpr unsigned SHARED_ALIGNMENT = 128;

template <typename T> LS_DEVICE T *dynamic_shared(unsigned offset = 0) {
    extern __shared__ __align__(SHARED_ALIGNMENT) uint8_t shared_bytes[];
    return reinterpret_cast<T *>(shared_bytes + offset);
}

// Lays a kernel's dynamic shared memory out.
struct SharedSpace {
    size_t bytes = 0;

    unsigned take(size_t size) {
        const size_t offset = bytes;
        bytes += LS_ROUND_UP(size, SHARED_ALIGNMENT);
        return unsigned(offset);
    }
};

// Lives in shared memory. In each round, every warp that feeds it calls `copy` any number of times and then `commit`.
struct Mbarrier {
    uint64_t state;

    // By one thread, with a barrier between this and any use. With `by_lanes`, the warps call `arrive` instead.
    __device__ __forceinline__ void open(unsigned feeding_warps, [[maybe_unused]] bool by_lanes = false) {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.init.shared.b64 [%0], %1;\n\tfence.proxy.async.shared::cta;" ::"r"(address()),
                     "r"(by_lanes ? feeding_warps * WARP : feeding_warps)
                     : "memory");
#else
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(feeding_warps * WARP) : "memory");
#endif
    }

    // By a whole warp. Both places and the size are multiples of 16 bytes.
    template <bool COMMITS = false> __device__ __forceinline__ void copy(void *to, const void *from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
        if (!is_elected()) return;
        if (COMMITS)
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
        else
            asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
        start_copy(to, from, bytes, false);
#else
        copy_async(to, from, bytes, lane_id(), WARP);
        if (COMMITS) commit();
#endif
    }

    __device__ __forceinline__ void commit() {
#if __CUDA_ARCH__ >= 900
        if (is_elected()) arrive();
#else
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
#endif
    }

    // A warp's whole round at once. `each` calls the function that it is given as (to, from, size, multicast), and
    // `bytes` is all that is to arrive. A multicast goes to the same place in both blocks of a cluster of two.
    template <typename Each> __device__ __forceinline__ void copy_all([[maybe_unused]] unsigned bytes, Each each) {
#if __CUDA_ARCH__ >= 900
        if (!is_elected()) return;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
        each([&](void *to, const void *from, unsigned size, bool multicast) { start_copy(to, from, size, multicast); });
#else
        each([](void *to, const void *from, unsigned size, bool) { copy_async(to, from, size, lane_id(), WARP); });
        commit();
#endif
    }

    __device__ __forceinline__ void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    // In place of `commit`, where the barrier says that a warp has finished reading. It tells its own block or, if
    // `cluster` is 2, both.
    __device__ __forceinline__ void release([[maybe_unused]] unsigned cluster) {
#if __CUDA_ARCH__ >= 900
        __syncwarp();
        asm volatile("{\n\t.reg .pred one, both;\n\t.reg .b32 place;\n\t"
                     "elect.sync _|one, 0xFFFFFFFF;\n\tsetp.gt.and.u32 both, %1, 1, one;\n\t"
                     "mapa.shared::cluster.u32 place, %0, %2;\n\t"
                     "@one mbarrier.arrive.shared.b64 _, [%0];\n\t"
                     "@both mbarrier.arrive.shared::cluster.b64 _, [place];\n}" ::"r"(address()),
                     "r"(cluster), "r"(~blockIdx.x & (cluster - 1))
                     : "memory");
#else
        arrive();
#endif
    }

    __device__ __forceinline__ void copy_and_commit(void *to, const void *from, unsigned bytes) {
        copy<true>(to, from, bytes);
    }

    // Rounds count from 0, and a thread waits for each in turn.
    __device__ __forceinline__ void wait(unsigned round) {
#if __CUDA_ARCH__ >= 900
#define TEST_PHASE "mbarrier.try_wait.parity.shared.b64"
#else
#define TEST_PHASE "mbarrier.test_wait.parity.shared.b64"
#endif
        asm volatile("{\n\t.reg .pred done;\nAGAIN:\n\t" TEST_PHASE
                     " done, [%0], %1;\n\t@!done bra AGAIN;\n}" ::"r"(address()),
                     "r"(round % 2)
                     : "memory");
#undef TEST_PHASE
    }

    // The same for a wait that is likely to be long, and should leave the scheduler to other warps.
    __device__ __forceinline__ void sleep(unsigned round) {
#if __CUDA_ARCH__ >= 900
        constexpr unsigned MOST_NANOSECONDS = 1000000;
        asm volatile("{\n\t.reg .pred done;\nAGAIN:\n\tmbarrier.try_wait.parity.shared.b64 done, [%0], %1, %2;\n\t"
                     "@!done bra AGAIN;\n}" ::"r"(address()),
                     "r"(round % 2), "r"(MOST_NANOSECONDS)
                     : "memory");
#else
        wait(round);
#endif
    }

  private:
    __device__ __forceinline__ unsigned address() const { return shared_address(&state); }

#if __CUDA_ARCH__ >= 900
    __device__ __forceinline__ void start_copy(void *to, const void *from, unsigned bytes,
                                               [[maybe_unused]] bool multicast) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if (multicast) {
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                         "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                         "l"(from), "r"(bytes), "r"(address()), "h"(uint16_t(3))
                         : "memory");
            return;
        }
#endif
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(to)),
                     "l"(from), "r"(bytes), "r"(address())
                     : "memory");
    }

    // True in one lane. Unlike a test of the lane's number, this tells the compiler so, and saves a loop over lanes.
    LS_DEVICE bool is_elected() {
        unsigned elected;
        asm volatile("{\n\t.reg .pred one;\n\telect.sync _|one, 0xFFFFFFFF;\n\tselp.u32 %0, 1, 0, one;\n}"
                     : "=r"(elected));
        return elected;
    }
#endif
};

#endif
