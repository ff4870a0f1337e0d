// A ring of stages in shared memory, between a warp that fills it and the warps that read it.
#ifndef LS_BACKEND_CUDA_MATMUL_RING_CUH
#define LS_BACKEND_CUDA_MATMUL_RING_CUH

#include "backend/cuda/matmul/pipeline_plan.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

// These pass each part of each stage to and fro.
struct RingBarriers {
    Mbarrier full[MOST_RING_PARTS], empty[MOST_RING_PARTS];
};
static __shared__ RingBarriers ring_barriers[RINGS];
static_assert(sizeof ring_barriers <= STATIC_SHARED);
extern __shared__ __align__(ATOM_BYTES)
uint8_t ring_bytes[]; // the swizzle goes by address

// By a warp for each ring, with a barrier between this and any use.
LS_DEVICE void open_ring(const RingShape &shape, unsigned id) {
    if (lane_id() >= MOST_RING_PARTS) return;
    ring_barriers[id].full[lane_id()].open(1);
    ring_barriers[id].empty[lane_id()].open(shape.readers, shape.by_lanes);
}

// A warp's place in a ring whose stages come in PARTS.
template <unsigned PARTS = 1> struct Ring {
    const RingShape *shape;
    unsigned id, start, index, round = 0;

    // Each consumer has a ring of weights to itself.
    __device__ __forceinline__ Ring(const PipelinePlan &plan, unsigned kind, unsigned index = 0, unsigned consumer = 0)
        : shape(&plan.rings[kind]), id(kind + consumer),
          start(shape->place + consumer * shape->stages * shape->stage_bytes), index(index) {}

    __device__ __forceinline__ uint8_t *stage() const { return ring_bytes + start + index * shape->stage_bytes; }
    __device__ __forceinline__ void await(unsigned part = 0) const { full(part).wait(round); }

    // The stages are a multiple of the step.
    __device__ __forceinline__ void advance(unsigned step = 1) {
        const bool wraps = (index += step) >= shape->stages;
        index -= wraps ? shape->stages : 0;
        round += wraps;
    }

    // By a warp that has finished with a part: if the tensor cores read it, and if its own lanes did.
    __device__ __forceinline__ void release(unsigned part = 0) const { empty(part).release(shape->cluster); }
    __device__ __forceinline__ void release_by_lanes() const { empty(0).arrive(); }

    // Fills a part with `bytes`. `each` is given a function to call as (place in the stage, from, size). In a cluster,
    // each block copies half of every piece.
    template <typename Each> __device__ __forceinline__ void fill(unsigned part, unsigned bytes, Each each) const {
        if (round)
            empty(part).sleep(round - 1);
        else if (index >= shape->window)
            ring_barriers[id].full[(index - shape->window) * PARTS].sleep(0);
        full(part).copy_all(bytes, [&](auto copy) {
            uint8_t *to = stage();
            if (shape->cluster == 1)
                each([&](unsigned place, const void *from, unsigned size) { copy(to + place, from, size, false); });
            else
                each([&](unsigned place, const void *from, unsigned size) {
                    const unsigned own = blockIdx.x % 2 * (size / 2);
                    copy(to + place + own, static_cast<const uint8_t *>(from) + own, size / 2, true);
                });
        });
    }

  private:
    __device__ __forceinline__ Mbarrier &full(unsigned part) const {
        return ring_barriers[id].full[index * PARTS + part];
    }
    __device__ __forceinline__ Mbarrier &empty(unsigned part) const {
        return ring_barriers[id].empty[index * PARTS + part];
    }
};

#endif
