// A ring of stages in shared memory, between a warp that fills it and the warps that read it.
#ifndef LS_BACKEND_CUDA_MATMUL_RING_CUH
#define LS_BACKEND_CUDA_MATMUL_RING_CUH

#include "backend/cuda/matmul/pipeline_plan.cuh"
#include "backend/cuda/matmul/wgmma.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

// These pass each part of each stage to and fro.
struct RingBarriers {
    Mbarrier full[MOST_RING_PARTS], empty[MOST_RING_PARTS];
};
static __shared__ RingBarriers ring_barriers[RINGS];
extern __shared__ __align__(ATOM_BYTES)
uint8_t ring_bytes[]; // the swizzle goes by address

// By a warp for each ring, with a barrier between this and any use.
LS_DEVICE void open_ring(const RingShape &shape, unsigned id) {
    if (lane_id() >= MOST_RING_PARTS) return;
    ring_barriers[id].full[lane_id()].open(1);
    ring_barriers[id].empty[lane_id()].open(shape.readers, shape.by_lanes);
}

// The same place in shared memory. The compiler then keeps it, and does not work it out from a slow register each time.
template <typename T> LS_DEVICE T *remembered(T *place) {
    return static_cast<T *>(__cvta_shared_to_generic(uniform(shared_address(place))));
}

// A warp's place in a ring whose stages come in PARTS.
template <unsigned PARTS = 1> struct Ring {
    const RingShape *shape;
    RingBarriers *barriers;
    uint8_t *start;
    unsigned cluster, index, round = 0;

    // Each consumer has a ring of weights to itself. `cluster` blocks receive each stage.
    __device__ __forceinline__ Ring(const PipelinePlan &plan, unsigned kind, unsigned index = 0, unsigned consumer = 0,
                                    unsigned cluster = 1)
        : shape(&plan.rings[kind]), barriers(remembered(ring_barriers + kind + consumer)),
          start(remembered(ring_bytes + shape->place + consumer * shape->stages * shape->stage_bytes)),
          cluster(cluster), index(index) {}

    __device__ __forceinline__ uint8_t *stage() const { return start + index * shape->stage_bytes; }
    __device__ __forceinline__ void await(unsigned part = 0) const { full(part).wait(round); }

    // The stages are a multiple of the step.
    __device__ __forceinline__ void advance(unsigned step = 1) {
        const bool wraps = (index += step) >= shape->stages;
        index -= wraps ? shape->stages : 0;
        round += wraps;
    }

    // By a warp that has finished with a part: if the tensor cores read it, and if its own lanes did. Their loads may
    // be queued behind an epilogue's stores, and without the fence the next copy could overtake them.
    __device__ __forceinline__ void release(unsigned part = 0) const { empty(part).release(cluster); }
    __device__ __forceinline__ void release_by_lanes() const {
        fence_async_proxy();
        empty(0).arrive();
    }

    // Fills a part with `bytes`. `each` is given a function to call as (place in the stage, from, size). In a cluster,
    // each block copies half of every piece.
    template <typename Each> __device__ __forceinline__ void fill(unsigned part, unsigned bytes, Each each) const {
        if (round)
            empty(part).sleep(round - 1);
        else if (index >= shape->window)
            barriers->full[(index - shape->window) * PARTS].sleep(0);
        full(part).copy_all(bytes, [&](auto copy) {
            uint8_t *to = stage();
            if (cluster == 1)
                each([&](unsigned place, const void *from, unsigned size) { copy(to + place, from, size, false); });
            else
                each([&](unsigned place, const void *from, unsigned size) {
                    const unsigned own = blockIdx.x % 2 * (size / 2);
                    copy(to + place + own, static_cast<const uint8_t *>(from) + own, size / 2, true);
                });
        });
    }

  private:
    __device__ __forceinline__ Mbarrier &full(unsigned part) const { return barriers->full[index * PARTS + part]; }
    __device__ __forceinline__ Mbarrier &empty(unsigned part) const { return barriers->empty[index * PARTS + part]; }
};

// Consumers that share a strip, a power of two of them, hand its totals round. Each warp's go to the next one's.
static __shared__ Mbarrier relay_barriers[MOST_CONSUMERS][WARPGROUP];
static_assert(sizeof ring_barriers + sizeof relay_barriers <= STATIC_SHARED);

struct Relay {
    Mbarrier *own, *next;
    unsigned round = 0;

    // By one warp, with a barrier between this and any use.
    LS_DEVICE void open() {
        if (lane_id() < MOST_CONSUMERS * WARPGROUP)
            relay_barriers[lane_id() / WARPGROUP][lane_id() % WARPGROUP].open(1, true);
    }

    __device__ __forceinline__ Relay(unsigned consumer, unsigned warp, unsigned takers)
        : own(remembered(&relay_barriers[consumer][warp])),
          next(remembered(&relay_barriers[(consumer & -takers) + ((consumer + 1) & (takers - 1))][warp])) {
        if (next < own) pass();
    }
    __device__ __forceinline__ void await() { own->wait(round++); }
    __device__ __forceinline__ void pass() const { next->arrive(); }
};

#endif
