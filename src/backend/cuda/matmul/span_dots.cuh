// The inner loop of pipeline.cuh: a warpgroup's dots of one span, for a strip of 64 rows by a tile's tokens.
//
// A step is the 32 bytes of each token that one wgmma takes. Steps go in batches. While some batches run, the next
// one's weights are awaited or expanded, and the rings get back what the finished ones have read.
#ifndef LS_BACKEND_CUDA_MATMUL_SPAN_DOTS_CUH
#define LS_BACKEND_CUDA_MATMUL_SPAN_DOTS_CUH

#include "backend/cuda/matmul/expand.cuh"
#include "backend/cuda/matmul/ring.cuh"
#include "backend/cuda/matmul/wgmma.cuh"

constexpr unsigned WARPGROUP_THREADS = WARPGROUP * WARP, STEP_CHUNKS = 2, BLOCK_STEPS = ROW_CHUNKS / STEP_CHUNKS;

// The two consumers of the widest tile start their spans in turn, so that one scales its dots while the other
// multiplies. Named barrier 1 + i is consumer i's turn.
struct Turns {
    unsigned own;
    bool taken;

    __device__ __forceinline__ Turns(unsigned consumer, bool taken) : own(consumer), taken(taken) {
        if (own) pass();
    }
    __device__ __forceinline__ void await() const {
        if (taken) asm volatile("bar.sync %0, %1;" ::"r"(1 + own), "n"(2 * WARPGROUP_THREADS) : "memory");
    }
    __device__ __forceinline__ void pass() const {
        if (taken) asm volatile("bar.arrive %0, %1;" ::"r"(2 - own), "n"(2 * WARPGROUP_THREADS) : "memory");
    }
};

// ---- The dots ----

template <unsigned GROUPS> struct PlaneDots { int4 high[GROUPS], low[GROUPS]; };

template <ls_layout L, unsigned GROUPS>
using SpanDots = std::conditional_t<L == LS_LAYOUT_K6, PlaneDots<GROUPS>,
                                    std::conditional_t<L == LS_LAYOUT_TERNARY, int4, float4>[GROUPS]>;

template <unsigned GROUPS> LS_DEVICE void pin(PlaneDots<GROUPS> &dots) {
    pin(dots.high);
    pin(dots.low);
}

template <unsigned GROUPS> LS_DEVICE float4 group_dots(const float4 (&dots)[GROUPS], unsigned n) { return dots[n]; }
template <unsigned GROUPS> LS_DEVICE float4 group_dots(const PlaneDots<GROUPS> &dots, unsigned n) {
    const int4 high = dots.high[n], low = dots.low[n];
    return {float(256 * high.x + low.x), float(256 * high.y + low.y), float(256 * high.z + low.z),
            float(256 * high.w + low.w)};
}

// ---- The weights ----

// Each kind gets a batch ready, and then starts dots += its products or, unless it `adds`, dots = them. `inputs` is the
// span's, and `place` counts the chunks from there to the batch's.
struct HalfWeights {
    static constexpr unsigned STEPS = BLOCK_STEPS, RUNNING = 1;
    static constexpr unsigned UNROLLED = 1; // batches. More would run out of uniform registers

    Ring<> &ring, oldest;
    const unsigned panel;

    __device__ __forceinline__ HalfWeights(Ring<> &ring, unsigned panel) : ring(ring), oldest(ring), panel(panel) {}

    __device__ __forceinline__ void get_ready(unsigned) const { ring.await(); }

    template <unsigned GROUPS>
    __device__ __forceinline__ void start(float4 (&dots)[GROUPS], const uint8_t *inputs, unsigned place, bool adds) {
        if constexpr (HAS_WGMMA) {
            const uint32_t a = describe_atoms(ring.stage()), b = describe_atoms(inputs) + place;
            LS_UNROLL
            for (unsigned chunk = 0; chunk < ROW_CHUNKS; chunk += STEP_CHUNKS)
                start_wgmma(dots, a + chunk, b + chunk, chunk || adds);
        } else {
            const PanelShare share(ring.stage() + panel * PANEL_BLOCK_BYTES);
            LS_UNROLL
            for (unsigned n = 0; n < GROUPS; n++) {
                const AtomShare x(inputs + place * UNIT + n * ATOM_BYTES);
                if (!adds) dots[n] = {};
                LS_UNROLL
                for (unsigned half = 0; half < 2; half++) share.multiply(dots[n], x, half);
            }
        }
        ring.advance();
    }

    __device__ __forceinline__ float2 end_span() const { return {}; } // the scales come with the tokens'

    __device__ __forceinline__ void release_batch() {
        oldest.release();
        oldest.advance();
    }
};

// A batch is two wgmmas: of two steps, or of one step's two planes. Loads are slow while the tensor cores read shared
// memory, so they run AHEAD batches before their use.
template <ls_layout L, unsigned AHEAD> struct PackedWeights {
    static constexpr unsigned STEPS = L == LS_LAYOUT_K6 ? 1 : 2, SPAN_STEPS = LS_SPAN / STEP_COLUMNS<L>;
    static constexpr unsigned RUNNING = 2, UNROLLED = SPAN_STEPS;

    Ring<> &ring;
    const uint8_t *span;
    PackedWords words[SPAN_STEPS];
    uint4 fragments[2];

    __device__ __forceinline__ PackedWeights(Ring<> &ring, unsigned panel)
        : ring(ring), span(ring.stage() + panel * ls_span_bytes(L)) {
        ring.await();
        LS_UNROLL
        for (unsigned batch = 0; batch < AHEAD; batch++) load(batch * STEPS);
    }

    __device__ __forceinline__ void get_ready(unsigned step) {
        if constexpr (L == LS_LAYOUT_K6) {
            split_fragment<L>(fragments[0], fragments[1], words[step], step);
        } else {
            LS_UNROLL
            for (unsigned i = 0; i < STEPS; i++) fragments[i] = expand_fragment<L>(words[step + i], step + i);
        }
        pin(fragments);
        load(step + AHEAD * STEPS);
    }

    template <typename Dots>
    __device__ __forceinline__ void start(Dots &dots, const uint8_t *inputs, unsigned place, bool adds) const {
        const uint32_t b = describe_atoms(inputs) + place;
        if constexpr (L == LS_LAYOUT_K6) {
            start_wgmma(dots.high, fragments[0], b, adds);
            start_unsigned_wgmma(dots.low, fragments[1], b, adds);
        } else {
            start_wgmma(dots, fragments[0], b, adds);
            start_wgmma(dots, fragments[1], b + STEP_CHUNKS, true);
        }
    }

    __device__ __forceinline__ float2 end_span() const {
        const float2 scales = span_scales<L>(span);
        ring.release_by_lanes();
        ring.advance();
        return scales;
    }

    __device__ __forceinline__ void release_batch() const {}

  private:
    __device__ __forceinline__ void load(unsigned step) {
        LS_UNROLL
        for (unsigned i = step; i < step + STEPS; i++)
            if (i < SPAN_STEPS) words[i] = load_step<L>(span, i, i ? words[i - 1] : PackedWords{});
    }
};

// ---- A span ----

// Leaves the span's dots in `dots` or, if it ADDS, adds them to those. Returns the scales of packed weights. A
// consumer's first strip waits for the inputs, and its last releases them. `meanwhile` is called while the last batches
// run.
template <ls_layout L, unsigned GROUPS, unsigned STRIPS, bool ADDS, typename Dots, unsigned PARTS, typename Meanwhile>
LS_DEVICE float2 multiply_span(Dots &dots, Ring<> &ring, const Ring<PARTS> &inputs, unsigned panel, unsigned strip,
                               Turns turns, Meanwhile meanwhile) {
    using Weights = std::conditional_t<L == LS_LAYOUT_GRID, HalfWeights, PackedWeights<L, STRIPS == 1 ? 4 : 1>>;
    constexpr unsigned BATCHES = atom_blocks(L) * BLOCK_STEPS / Weights::STEPS, PART_BATCHES = BATCHES / PARTS;
    constexpr unsigned RUNNING = Weights::RUNNING;
    Weights weights(ring, panel);
    const auto release = [&](unsigned batch) {
        weights.release_batch();
        if (strip + 1 == STRIPS && (batch + 1) % PART_BATCHES == 0) inputs.release(batch / PART_BATCHES);
    };
    const auto run = [&](unsigned batch, bool first) {
        const unsigned step = batch * Weights::STEPS;
        if (strip == 0 && batch % PART_BATCHES == 0) inputs.await(batch / PART_BATCHES);
        weights.get_ready(step);
        if (GROUPS == WIDEST_GROUPS && first) turns.await();
        fence_wgmma();
        weights.start(dots, inputs.stage(),
                      step / BLOCK_STEPS * GROUPS * ATOM_CHUNKS + step % BLOCK_STEPS * STEP_CHUNKS, ADDS || !first);
        commit_wgmma();
        if (GROUPS == WIDEST_GROUPS && batch + 1 == BATCHES * 3 / 4) turns.pass();
        if (first || (RUNNING > 1 && batch < RUNNING)) return;
        await_wgmma<RUNNING>();
        release(batch - RUNNING);
    };
    pin(dots);
    run(0, true);
#pragma unroll Weights::UNROLLED
    for (unsigned batch = 1; batch < BATCHES; batch++) run(batch, false);
    const float2 scales = weights.end_span();
    meanwhile();
    await_wgmma<0>();
    pin(dots);
    LS_UNROLL
    for (unsigned batch = BATCHES - RUNNING; batch < BATCHES; batch++) release(batch);
    return scales;
}

#endif
