// Lets each warp of a cluster hand 16 bytes to every block of it, round after round.
//
// The cluster's own barrier would do, but it waits for all earlier stores to global memory and empties the first-level
// cache. Here each block instead counts the bytes that have arrived. Rounds alternate between two counters and two sets
// of slots: no warp can be two rounds ahead of another, since each round needs a message from every warp.
#ifndef LS_BACKEND_CUDA_CLUSTER_CUH
#define LS_BACKEND_CUDA_CLUSTER_CUH

#include "backend/cuda/common.cuh"

LS_DEVICE unsigned shared_address(const void *place) { return unsigned(__cvta_generic_to_shared(place)); }
LS_DEVICE bool leads_block() { return threadIdx.x + threadIdx.y + threadIdx.z == 0; }

// Every thread calls both. `counters` is in shared memory.
LS_DEVICE void open_exchange([[maybe_unused]] uint64_t (&counters)[2]) {
#if __CUDA_ARCH__ >= 900
    if (leads_block()) {
        for (uint64_t &counter : counters)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&counter)) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
}

// Puts `message` in this `slot` of each of the cluster's blocks, and waits until the own block has everyone's.
LS_DEVICE void exchange([[maybe_unused]] uint64_t (&counters)[2], [[maybe_unused]] unsigned round,
                        [[maybe_unused]] float4 *slot, [[maybe_unused]] float4 message) {
#if __CUDA_ARCH__ >= 900
    const unsigned counter = shared_address(&counters[round % 2]), blocks = gridDim.x;
    if (round == 0) asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); // until every block has its counters
    if (leads_block())
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter),
                     "r"(unsigned(blocks * blockDim.y * blockDim.z * sizeof message))
                     : "memory");
    if (lane_id() < blocks)
        asm volatile(
            "{\n\t.reg .b32 slot, counter;\n\t"
            "mapa.shared::cluster.u32 slot, %0, %2;\n\t"
            "mapa.shared::cluster.u32 counter, %1, %2;\n\t"
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [slot], {%3,%4,%5,%6}, [counter];\n}" ::
                "r"(shared_address(slot)),
            "r"(counter), "r"(lane_id()), "f"(message.x), "f"(message.y), "f"(message.z), "f"(message.w)
            : "memory");
    for (unsigned arrived = 0; !arrived;)
        asm volatile("{\n\t.reg .pred done;\n\t"
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n\t"
                     "selp.u32 %0, 1, 0, done;\n}"
                     : "=r"(arrived)
                     : "r"(counter), "r"(round / 2 % 2)
                     : "memory");
#endif
}

#endif
