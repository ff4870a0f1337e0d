// Lets each warp of a cluster hand 16 bytes to every block of it, once.
//
// The cluster's own barrier would do, but its release waits for all earlier stores to global memory.
// Here each block instead counts the bytes that have arrived. No block ends before it has them all, so none is
// written to after it has gone.
#ifndef LS_BACKEND_CUDA_RUNTIME_MAILBOX_CUH
#define LS_BACKEND_CUDA_RUNTIME_MAILBOX_CUH

#include "backend/cuda/runtime/common.cuh"

#if __CUDA_ARCH__ >= 900
// Lives in shared memory. The cluster is the grid's x, and a warp is the block's.
struct Mailbox {
    uint64_t counter;

    // Every thread calls this, and later `send`.
    __device__ __forceinline__ void open() {
        if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
            const unsigned bytes = gridDim.x * blockDim.y * blockDim.z * sizeof(float4);
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n\t"
                         "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n\t"
                         "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&counter)),
                         "r"(bytes)
                         : "memory");
        }
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    }

    // Puts `message` in this `slot` of each block, once they have all opened their mailboxes.
    __device__ __forceinline__ void send(float4 *slot, float4 message) {
        asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
        if (lane_id() < gridDim.x)
            asm volatile("{\n\t.reg .b32 slot, counter;\n\t"
                         "mapa.shared::cluster.u32 slot, %0, %2;\n\t"
                         "mapa.shared::cluster.u32 counter, %1, %2;\n\t"
                         "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [slot], {%3,%4,%5,%6}, "
                         "[counter];\n}" ::"r"(shared_address(slot)),
                         "r"(shared_address(&counter)), "r"(lane_id()), "f"(message.x), "f"(message.y), "f"(message.z),
                         "f"(message.w)
                         : "memory");
    }

    // Waits until the own block has every warp's message.
    __device__ __forceinline__ void receive() {
        for (unsigned arrived = 0; !arrived;)
            asm volatile("{\n\t.reg .pred done;\n\t"
                         "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;\n\t"
                         "selp.u32 %0, 1, 0, done;\n}"
                         : "=r"(arrived)
                         : "r"(shared_address(&counter))
                         : "memory");
    }
};
#else
// Older GPUs are never given a cluster.
struct Mailbox {
    __device__ void open() {}
    __device__ void send(float4 *, float4) {}
    __device__ void receive() {}
};
#endif

#endif
