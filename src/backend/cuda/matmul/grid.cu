// Matmul of 16-bit weights for many tokens, on the f16 tensor cores. grid.cuh has the operands' layouts.
//
// Tile:     64, 128 or 192 rows by 16 to 128 tokens. A thread block stays on its SM and takes tile after tile, so
//           the next one's operands arrive during the last one's epilogue.
// Producer: the first warpgroup only copies, its warps taking the stages in turn. A stage of the ring in shared memory
//           is 64 columns of the tile's weights and inputs, and a span's last stage also has their scales. The `full`
//           and `empty` barriers pass it to and fro.
// Cluster:  the L2 cache cannot feed every SM its own copy. So on Hopper two blocks take the same rows for different
//           tokens, and each fetches half of the weights for both.
// Consumer: each other warpgroup has 64 rows by all the tile's tokens, and each of its warps a panel of 16 rows. Lane
//           4g + t holds rows 2g and 2g + 1 of the panel, for tokens 2t and 2t + 1 of each group of 8.
// Sums:     a span's four stages go into `dots`, which is exact. The lane then scales those and adds them to `totals`,
//           span after span, as the contract says. Meanwhile the other consumers have the tensor cores.
//
// Hopper multiplies with wgmma, straight from shared memory. Other GPUs load fragments for mma.
#include "backend/cuda/matmul/grid.cuh"

#include "backend/cuda/matmul/epilogue.cuh"
#include "backend/cuda/matmul/input.cuh"
#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/matmul/wgmma.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

constexpr unsigned WARPGROUP_THREADS = WARPGROUP * WARP;
constexpr unsigned MOST_CONSUMERS = 3, MOST_GRID_STAGES = 16, GROUP_SCALE_BYTES = MMA_TOKENS * sizeof(float);
constexpr unsigned LEAST_GRID_STAGES = WARPGROUP; // with fewer, a producer could run a whole round ahead of a barrier
constexpr unsigned BAND = 16; // tiles of tokens, whose inputs stay in the second-level cache while all the rows pass

struct GridTiling {
    const ls_place *places;
    unsigned tokens, groups, strips, blocks; // of the whole matmul
    unsigned consumers, down, across;        // the strips in a tile; and the tiles, of rows and of tokens
    unsigned cluster, stages, stage_bytes;
};

struct Tile {
    unsigned strip, group, expert; // the first strip, and the first group of tokens
    bool empty;                    // it is all padding, between experts' tokens

    __device__ __forceinline__ Tile(const GridTiling &t, unsigned index, unsigned groups) : expert(0), empty(false) {
        const unsigned first = index / (BAND * t.down) * BAND, width = min(BAND, t.across - first);
        index -= first * t.down;
        strip = index / width * t.consumers;
        group = (first + index % width) * groups;
        if (!t.places) return;
        const ls_place place = t.places[group * MMA_TOKENS];
        expert = place.expert;
        empty = uniform(place.row) == LS_NO_ROW;
    }
};

// The weights come after it, since their size varies. The swizzle goes by address, so atoms must be aligned.
template <unsigned GROUPS> struct alignas(ATOM_BYTES) Stage {
    uint8_t inputs[GROUPS][ATOM_BYTES];
    float2 token_scales[GROUPS][MMA_TOKENS / 2];
    float2 row_scales[MOST_CONSUMERS * LS_STRIP_PANELS][LS_PANEL / 2];

    __device__ __forceinline__ uint8_t *panel(unsigned index) {
        return reinterpret_cast<uint8_t *>(this + 1) + index * PANEL_BLOCK_BYTES;
    }
};

struct alignas(ATOM_BYTES) Barriers {
    Mbarrier full[MOST_GRID_STAGES], empty[MOST_GRID_STAGES];
};
extern __shared__ Barriers barriers[]; // and then the stages

// A thread's place in the ring.
template <unsigned GROUPS> struct Ring {
    unsigned index = 0, round = 0;

    __device__ __forceinline__ Mbarrier &full() const { return barriers->full[index]; }
    __device__ __forceinline__ Mbarrier &empty() const { return barriers->empty[index]; }
    __device__ __forceinline__ Stage<GROUPS> &stage(const GridTiling &t) const {
        return *reinterpret_cast<Stage<GROUPS> *>(reinterpret_cast<uint8_t *>(barriers + 1) + index * t.stage_bytes);
    }

    __device__ __forceinline__ void advance(const GridTiling &t) {
        const bool wraps = ++index == t.stages;
        index = wraps ? 0 : index;
        round += wraps;
    }
};

// Past the last strip and the last group nothing is fetched, and what is made of the stale bytes is dropped.
template <unsigned GROUPS>
LS_DEVICE void produce(const ls_matrix &w, const GridSpan<MMA_TOKENS> *input, const GridTiling &t, unsigned warp) {
    Ring<GROUPS> ring;
    for (unsigned index = blockIdx.x, turn = 0; index < t.down * t.across; index += gridDim.x) {
        const Tile tile(t, index, GROUPS);
        if (tile.empty) continue;
        const unsigned groups = min(GROUPS, t.groups - tile.group), strips = min(t.consumers, t.strips - tile.strip);
        const size_t first_panel = (size_t(tile.expert) * t.strips + tile.strip) * LS_STRIP_PANELS;
        const size_t strip_bytes = LS_STRIP_PANELS * w.panel_bytes;
        const unsigned share = STRIP_BLOCK_BYTES >> (t.cluster - 1), own = (blockIdx.x & (t.cluster - 1)) * share;
#pragma unroll 1
        for (unsigned block = 0; block < t.blocks; block++, ring.advance(t)) {
            if (turn++ % WARPGROUP != warp) continue;
            const WeightSpan span(w, first_panel, block / GRID_BLOCKS);
            const GridSpan<MMA_TOKENS> &x = input[size_t(block / GRID_BLOCKS) * t.groups];
            const unsigned b = block % GRID_BLOCKS,
                           scale_bytes = strips * STRIP_SCALE_BYTES + groups * GROUP_SCALE_BYTES;
            const bool ends_span = b + 1 == span.blocks;
            Stage<GROUPS> &stage = ring.stage(t);
            if (ring.round) ring.empty().wait(ring.round - 1);
            ring.full().copy_all(
                strips * STRIP_BLOCK_BYTES + groups * ATOM_BYTES + (ends_span ? scale_bytes : 0), [&](auto copy) {
#pragma unroll 1
                    for (unsigned s = 0; s < strips; s++) {
                        copy(stage.panel(s * LS_STRIP_PANELS) + own, span.block(b) + s * strip_bytes + own, share,
                             t.cluster > 1);
                        if (ends_span)
                            copy(stage.row_scales[s * LS_STRIP_PANELS], span.block(b + 1) + s * strip_bytes,
                                 STRIP_SCALE_BYTES, false);
                    }
                    copy(stage.inputs, x.atom(t.groups, b, tile.group), groups * ATOM_BYTES, false);
                    if (ends_span)
                        copy(stage.token_scales, x.scales(t.groups, tile.group), groups * GROUP_SCALE_BYTES, false);
                });
        }
    }
}

// dots += a stage's products or, if it is a span's first, dots = them. With wgmma, that has only been started.
template <unsigned GROUPS>
LS_DEVICE void multiply_stage(float4 (&dots)[GROUPS], Stage<GROUPS> &stage, unsigned panel, bool first) {
    if constexpr (HAS_WGMMA) {
        const uint32_t a = describe_atoms(stage.panel(panel - panel % WARPGROUP)), b = describe_atoms(stage.inputs);
        fence_wgmma();
        LS_UNROLL
        for (unsigned chunk = 0; chunk < ROW_CHUNKS; chunk += 2)
            start_wgmma(dots, a + chunk, b + chunk, chunk || !first);
        commit_wgmma();
    } else {
        const PanelShare weights(stage.panel(panel));
        LS_UNROLL
        for (unsigned n = 0; n < GROUPS; n++) {
            const AtomShare x(stage.inputs[n]);
            if (first) dots[n] = {};
            LS_UNROLL
            for (unsigned half = 0; half < 2; half++) weights.multiply(dots[n], x, half);
        }
    }
}

// Consumers start a span's last stage in turn. So they finish it apart, and while one scales its dots, the tensor cores
// have the others' to work on. Named barrier 1 + i is consumer i's turn.
LS_DEVICE void await_turn(unsigned consumer) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(2 * WARPGROUP_THREADS) : "memory");
}
LS_DEVICE void pass_turn(unsigned consumer, unsigned consumers) {
    asm volatile("bar.arrive %0, %1;" ::"r"(consumer + 1 < consumers ? consumer + 2 : 1), "n"(2 * WARPGROUP_THREADS)
                 : "memory");
}

template <unsigned GROUPS> LS_DEVICE void consume(const ls_op &op, const GridTiling &t, unsigned own_panel) {
    const unsigned consumer = own_panel / WARPGROUP;
    const bool turns = HAS_WGMMA && t.consumers > 1;
    if (turns && consumer + 1 == t.consumers) pass_turn(consumer, t.consumers);
    Ring<GROUPS> ring;
    for (unsigned index = blockIdx.x; index < t.down * t.across; index += gridDim.x) {
        const Tile tile(t, index, GROUPS);
        if (tile.empty) continue;
        float4 totals[GROUPS] = {}, dots[GROUPS] = {};
#pragma unroll 1
        for (int left = int(t.blocks); left > 0; left -= GRID_BLOCKS) {
            Ring<GROUPS> held; // the stage that the tensor cores may still be reading
            pin(dots);
            LS_UNROLL
            for (int block = 0; block < int(GRID_BLOCKS); block++) {
                if (block && block >= left) break;
                ring.full().wait(ring.round);
                if (turns && block == GRID_BLOCKS - 1) await_turn(consumer);
                multiply_stage(dots, ring.stage(t), own_panel, block == 0);
                if (turns && block == GRID_BLOCKS - 1) pass_turn(consumer, t.consumers);
                if (block) {
                    await_wgmma<1>();
                    held.empty().release(t.cluster);
                }
                held = ring;
                ring.advance(t);
            }
            const Stage<GROUPS> &last = held.stage(t);
            const float2 row_scales = last.row_scales[own_panel][mma_group()];
            await_wgmma<0>();
            pin(dots);
            LS_UNROLL
            for (unsigned n = 0; n < GROUPS; n++)
                totals[n] = add_fours(totals[n], grid_terms(dots[n], row_scales, last.token_scales[n][mma_member()]));
            held.empty().release(t.cluster);
        }

        const unsigned row = (tile.strip * LS_STRIP_PANELS + own_panel) * LS_PANEL + 2 * mma_group();
        const RowTerms<LS_LAYOUT_GRID> terms(op.matmul, tile.expert, row);
        float2 pairs[1][2 * GROUPS];
        LS_UNROLL
        for (unsigned n = 0; n < GROUPS; n++) {
            pairs[0][2 * n] = terms.adjusted(op.matmul, {totals[n].x, totals[n].z});
            pairs[0][2 * n + 1] = terms.adjusted(op.matmul, {totals[n].y, totals[n].w});
        }
        tile_epilogue(
            op, pairs, t.tokens, t.places, [=](unsigned) { return row; },
            [=](unsigned k) { return (tile.group + k / 2) * MMA_TOKENS + 2 * mma_member() + k % 2; });
        __syncwarp();
    }
}

// By whole warps. Unless the compiler can see that they stay whole, it keeps the ring out of uniform registers, and a
// stage takes twice the instructions.
LS_DEVICE void sync_cluster([[maybe_unused]] unsigned cluster) {
    if constexpr (HAS_WGMMA)
        if (cluster > 1) asm volatile("barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;" ::: "memory");
}

template <unsigned GROUPS>
static __global__ void __launch_bounds__((MOST_CONSUMERS + 1) * WARPGROUP_THREADS, 1)
    grid_kernel(const __grid_constant__ ls_op op, const GridSpan<MMA_TOKENS> *input,
                const __grid_constant__ GridTiling tiling) {
    if (threadIdx.x < tiling.stages) {
        const Ring<GROUPS> ring = {threadIdx.x};
        ring.full().open(1);
        ring.empty().open(tiling.cluster * tiling.consumers * WARPGROUP);
    }
    __syncthreads();
    sync_cluster(tiling.cluster);
    await_previous_kernel();
    // Every thread starts with 128 registers, which the widest tile's two sets of sums would fill by themselves.
    if (const unsigned warp = uniform(warp_id()); warp < WARPGROUP) {
        give_up_registers<32>();
        produce<GROUPS>(op.matmul.weights, input, tiling, warp);
        __syncwarp();
        sync_cluster(tiling.cluster); // a block must stay while the other may signal its barriers
    } else {
        take_registers<160>();
        consume<GROUPS>(op, tiling, warp - WARPGROUP);
        sync_cluster(tiling.cluster);
    }
}

static const struct {
    unsigned groups, bytes; // of a stage, without its weights
    void (*kernel)(ls_op, const GridSpan<MMA_TOKENS> *, GridTiling);
} WIDTHS[] = {{2, sizeof(Stage<2>), grid_kernel<2>},
              {4, sizeof(Stage<4>), grid_kernel<4>},
              {8, sizeof(Stage<8>), grid_kernel<8>},
              {16, sizeof(Stage<16>), grid_kernel<16>}};

// Fills in the rest of a tiling, and returns the cycles for 64 columns on the busiest SM, as on an H100.
static size_t complete(GridTiling &t, const ls_cuda_pass *pass, unsigned groups, unsigned bytes) {
    constexpr size_t PRODUCTS_PER_CYCLE = 2048, BYTES_PER_CYCLE = 48;
    t.down = LS_CEIL_DIV(t.strips, t.consumers);
    t.across = LS_CEIL_DIV(t.groups, groups);
    t.cluster = pass->has_wgmma && !t.places && t.across % 2 == 0 && pass->sm_count % 2 == 0 ? 2 : 1;
    t.stage_bytes = bytes + t.consumers * STRIP_BLOCK_BYTES;
    t.stages = LS_MIN(MOST_GRID_STAGES, (pass->shared_limit - STATIC_SHARED - sizeof(Barriers)) / t.stage_bytes);
    const size_t working = t.consumers * LS_STRIP * groups * MMA_TOKENS * LS_GRID_BLOCK / PRODUCTS_PER_CYCLE;
    const size_t fetching = t.stage_bytes / BYTES_PER_CYCLE;
    return LS_CEIL_DIV(size_t(t.down) * t.across, pass->sm_count) * (LS_MAX(working, fetching) + fetching / 8);
}

void multiply_grid(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    constexpr unsigned MOST_MMA_GROUPS = 8; // for more, only wgmma's consumers have the registers
    GridTiling t = {}, best = {};
    t.places = tokens.places;
    t.tokens = unsigned(tokens.count);
    t.groups = LS_CEIL_DIV(t.tokens, MMA_TOKENS);
    t.strips = unsigned(ls_matrix_strips(&op->matmul.weights));
    t.blocks = unsigned(op->matmul.weights.blocks);
    auto kernel = WIDTHS[0].kernel;
    size_t least = SIZE_MAX;
    for (const auto &width : WIDTHS) {
        if (width.groups > MOST_MMA_GROUPS && !pass->has_wgmma) continue;
        if (tokens.places && width.groups * MMA_TOKENS != tokens.tile) continue;
        for (t.consumers = 1; t.consumers <= MOST_CONSUMERS; t.consumers++) {
            const size_t cycles = complete(t, pass, width.groups, width.bytes);
            if (cycles > least || t.stages < LEAST_GRID_STAGES) continue; // of equals, the wider is quicker
            least = cycles;
            best = t;
            kernel = width.kernel;
        }
    }
    launch_clusters(pass, kernel, LS_MIN(best.down * best.across, pass->sm_count), best.cluster,
                    (best.consumers + 1) * WARPGROUP_THREADS, sizeof(Barriers) + best.stages * best.stage_bytes, *op,
                    static_cast<const GridSpan<MMA_TOKENS> *>(pass->scratch), best);
}

// ---- From the common layout ----

// A block takes a panel, and a thread two adjacent columns of a row.
static __global__ void repack_kernel(const ls_matrix to, const ls_matrix from) {
    const unsigned row = threadIdx.x % LS_PANEL;
    for (unsigned index = 0; index < ls_matrix_spans(&to); index++) {
        const uint8_t *common = ls_matrix_span(&from, LS_LAYOUT_GRID, blockIdx.x, index);
        const WeightSpan own(to, blockIdx.x, index);
        if (threadIdx.x < LS_PANEL)
            const_cast<float *>(own.scales())[row] = reinterpret_cast<const float *>(common)[row];
        for (unsigned c = threadIdx.x / LS_PANEL * 2; c < own.blocks * LS_GRID_BLOCK; c += blockDim.x / LS_PANEL * 2) {
            const short2 codes = reinterpret_cast<const short2 *>(common)[ls_grid_place(row, c) / 2];
            *reinterpret_cast<__half2 *>(const_cast<__half *>(own.code(row, c))) = __floats2half2_rn(codes.x, codes.y);
        }
    }
}

cudaError_t ls_cuda_repack_grid(const ls_matrix *to, const ls_matrix *from, size_t panels) {
    ls_cuda_pass pass = {};
    pass.stream = cudaStreamPerThread;
    launch(&pass, repack_kernel, panels, HALF_THREADS, 0, *to, *from);
    return pass.error == cudaSuccess ? cudaStreamSynchronize(pass.stream) : pass.error;
}
