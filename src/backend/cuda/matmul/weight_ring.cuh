// How the weights reach the matmul for a few tokens. A block's units, each a span of a panel, are dealt to its warps in
// turn, and each warp passes its own through a ring of slots in shared memory.
#ifndef LS_BACKEND_CUDA_MATMUL_WEIGHT_RING_CUH
#define LS_BACKEND_CUDA_MATMUL_WEIGHT_RING_CUH

#include "backend/cuda/matmul/codes.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

// The host works these out, to spare every warp the divisions.
struct RingPlan {
    const uint8_t *weights;
    size_t panel_bytes;
    unsigned spans, last_blocks; // in a panel; and in its last span, as the layout counts them
    unsigned warps, depth;       // that have a ring, and its slots
    unsigned early, window;      // slots that a warp fetches before the input is ready; and at a time
    unsigned step_spans;         // from a warp's unit to its next, besides whole panels...
    size_t step_bytes;           // ...and with them
    unsigned barriers;           // their place in shared memory, which the slots start
};

struct Unit {
    unsigned index, span, slot;
};

// Using a unit takes only about a hundred instructions, so going on to the next must take few.
template <ls_layout L> struct WeightRing {
    unsigned unit, span; // at the front

    __device__ __forceinline__ WeightRing(const RingPlan &plan, unsigned first_panel, unsigned units)
        : unit(warp_id()), plan(plan), units(unit < plan.warps ? units : 0), back_unit(unit),
          first_slot(unit * plan.depth), slot(first_slot) {
        unsigned panel = first_panel;
#pragma unroll 1
        for (span = unit; span >= plan.spans; span -= plan.spans) panel++;
        back_span = span;
        back = plan.weights + panel * plan.panel_bytes + span * ls_span_bytes(L);
        if (unit >= this->units) unit = UINT32_MAX;
    }

    // A full ring's worth at once would queue up in the memory, ahead of the loads that the running kernel waits for.
    __device__ __forceinline__ void fill() {
        if (back_unit >= units) return;
        if (lane_id() < plan.depth) barrier(first_slot + lane_id()).open(1);
        __syncwarp();
#pragma unroll 1
        for (unsigned i = 0; i < plan.early && back_unit < units; i++) {
            if (i >= plan.window) barrier(first_slot + i - plan.window).wait(0);
            fetch(first_slot + i);
        }
    }

    // Once the input is ready.
    __device__ __forceinline__ void top_up() {
#pragma unroll 1
        for (unsigned i = plan.early; i < plan.depth && back_unit < units; i++) fetch(first_slot + i);
    }

    __device__ __forceinline__ unsigned blocks(unsigned of_span) const {
        return of_span + 1 < plan.spans ? ls_span_blocks(L) : plan.last_blocks;
    }

    // Waits for the unit at the front, and goes on to the next.
    __device__ __forceinline__ Unit take() {
        const Unit taken = {unit, span, slot};
        barrier(slot).wait(round);
        unit += plan.warps;
        span = min(span + plan.step_spans, span + plan.step_spans - plan.spans);
        const bool wraps = ++slot == first_slot + plan.depth;
        slot = wraps ? first_slot : slot;
        round += wraps;
        return taken;
    }

    LS_DEVICE uint8_t *weights(unsigned of_slot) { return dynamic_shared<uint8_t>(of_slot * ls_span_bytes(L)); }

    __device__ __forceinline__ void give_back(Unit used) {
        if (back_unit >= units) return;
        __syncwarp();
        fetch(used.slot);
    }

  private:
    const RingPlan &plan;
    const unsigned units;
    unsigned back_unit, back_span;
    const unsigned first_slot;
    unsigned slot, round = 0;
    const uint8_t *back;

    __device__ __forceinline__ Mbarrier &barrier(unsigned i) const {
        return dynamic_shared<Mbarrier>(plan.barriers)[i];
    }

    __device__ __forceinline__ void fetch(unsigned i) {
        barrier(i).copy_and_commit(weights(i), back, span_bytes<L>(blocks(back_span)));
        back_unit += plan.warps;
        back += plan.step_bytes;
        if ((back_span += plan.step_spans) < plan.spans) return;
        back_span -= plan.spans;
        back += plan.panel_bytes - size_t(plan.spans) * ls_span_bytes(L);
    }
};

#endif
