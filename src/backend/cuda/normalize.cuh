// LS_OP_NORMALIZE: one kernel under softmax and all the norms. Each warp holds a tile in registers from its load to its
// store, so memory is read once and written once. The width decides only how a row's warps share their summaries:
//
//   up to 1,024     a warp has whole rows, and shares nothing
//   up to 16,384    a block has whole rows, and shares through shared memory
//   up to 262,144   a cluster has a row, and its blocks write into each other's shared memory
//   beyond          the whole device has it: one launch leaves the summaries in scratch memory, and a second finishes
//
// The last is also for a few wide rows, which would leave most of the device idle, and for GPUs with no clusters.
#ifndef LS_BACKEND_CUDA_NORMALIZE_CUH
#define LS_BACKEND_CUDA_NORMALIZE_CUH

#include "backend/cuda/c4.cuh"
#include "backend/cuda/cluster.cuh"
#include "backend/cuda/row_core.cuh"

constexpr unsigned MOST_BLOCK_WARPS = 16, BLOCKS_PER_PROCESSOR = 2;

enum Reach { IN_WARP, IN_BLOCK, IN_CLUSTER, TO_SCRATCH, FROM_SCRATCH };

// A block is (lane, chunk, tile of rows), and the grid is (share of the chunks, group of rows).
struct RowShape {
    dim3 grid, block;
    size_t rows, groups, shared_bytes;
    Reach reach;
    unsigned lane_rows;  // the ROWS of a Tile...
    unsigned sharing;    // ...and its sharing
    unsigned group_bits; // a block has 2 to this power rows
    unsigned chunks, last_count;
    unsigned slots;        // for the summaries of a row
    unsigned buffer_units; // for each warp's stores
    unsigned ahead;        // groups; 0 for no prefetching
    float inverse_last;
    ls_row_constants constants;
    float4 *scratch;
};

RowShape shape_rows(const ls_cuda_pass *pass, const ls_op *op, size_t rows);

LS_INLINE unsigned summary_slots(size_t chunks) { return summary_slot(unsigned(chunks)) + 1; } // the last for the row

// Brings a later row's part of a chunk to the second-level cache.
LS_DEVICE void prefetch_tile(const ls_rows &operand, size_t row, const Tile<1> &tile) {
    const uintptr_t start = uintptr_t(ls_rows_part(operand, row, tile.first, 0).data);
    const uintptr_t begin = LS_ROUND_UP(start, UNIT),
                    end = (start + tile.count * ls_type_bytes(operand.type)) / UNIT * UNIT;
    if (operand.data && begin < end) prefetch(reinterpret_cast<const void *>(begin), unsigned(end - begin));
}

// Makes this warp's summary known, and returns those of its row.
LS_DEVICE const float4 *share_summary(const RowShape &shape, float4 *shared, uint64_t (&counters)[2], unsigned round,
                                      size_t row, unsigned chunk, bool idle, ls_summary own) {
    if (shape.reach >= TO_SCRATCH) {
        float4 *summaries = shape.scratch + row * shape.slots;
        if (shape.reach == TO_SCRATCH && lane_id() == 0 && !idle) summaries[summary_slot(chunk)] = packed(own);
        return summaries;
    }
    float4 *summaries = shared + (round % 2 * blockDim.z + threadIdx.z) * shape.slots;
    if (shape.reach == IN_CLUSTER) {
        exchange(counters, round, summaries + summary_slot(chunk), packed(own));
    } else {
        if (lane_id() == 0) summaries[summary_slot(chunk)] = packed(own);
        __syncthreads();
    }
    return summaries;
}

template <ls_row_kind KIND, unsigned ROWS, bool C4>
static __global__ void __launch_bounds__(MOST_BLOCK_WARPS *WARP, BLOCKS_PER_PROCESSOR)
    normalize_kernel(const __grid_constant__ ls_op op, const __grid_constant__ RowShape shape) {
    extern __shared__ float4 shared[]; // the summaries of two rounds, then the stores' buffers or the image
    __shared__ uint64_t counters[2];
    const ls_normalize_op &n = op.normalize;
    const Reach reach = ROWS == 1 ? shape.reach : IN_WARP;
    if (reach == IN_CLUSTER) open_exchange(counters);
    await_previous_kernel();

#pragma unroll 1
    for (unsigned round = 0;; round++) {
        const size_t group = blockIdx.y + size_t(round) * gridDim.y;
        if (group >= shape.groups) return;
        const unsigned chunk = ROWS == 1 ? afresh(blockIdx.x * blockDim.y + threadIdx.y) : 0;
        const unsigned sharing = ROWS == OCTETS ? shape.sharing : 0, tile_rows = ROWS << sharing;
        const size_t group_row = group << shape.group_bits;
        const unsigned group_rows = unsigned(min(shape.rows - group_row, size_t(1) << shape.group_bits));
        const unsigned skipped = afresh(threadIdx.z) * tile_rows;
        const bool last = chunk + 1 >= shape.chunks;
        const Tile<ROWS> tile = {group_row + (skipped < group_rows ? skipped : 0),
                                 size_t(min(chunk, shape.chunks - 1)) * LS_SUM_CHUNK,
                                 chunk < shape.chunks ? min(group_rows - min(group_rows, skipped), tile_rows) : 0,
                                 last ? shape.last_count : unsigned(LS_SUM_CHUNK), sharing};

        uint4 *spare = reinterpret_cast<uint4 *>(
            shared + (reach == IN_BLOCK || reach == IN_CLUSTER ? 2 * blockDim.z * shape.slots : 0));
        const unsigned room = blockDim.y * tile.lanes() * Tile<ROWS>::LENGTH;
        const size_t image_first = size_t(blockIdx.x) * room;
        const Image image = {reinterpret_cast<char *>(spare),
                             group_row,
                             image_first,
                             group_rows,
                             unsigned(min(op.src.width - image_first, size_t(room))),
                             shape.group_bits,
                             room};
        typename Tile<ROWS>::Values x;
        const auto load = [&](const ls_rows &operand, auto combine) {
            if constexpr (C4)
                image.load(x, tile, operand, combine);
            else
                load_tile(x, tile, operand, shape.rows, combine);
        };
        const auto store = [&](const ls_rows &operand) {
            if constexpr (C4)
                image.store(x, tile, operand);
            else
                store_tile(x, tile, operand, spare + (threadIdx.z * blockDim.y + threadIdx.y) * shape.buffer_units);
        };

        if constexpr (ROWS == 1 && !C4) {
            const size_t later = tile.row + (size_t(shape.ahead) << shape.group_bits);
            if (shape.ahead && later < shape.rows && tile.rows) {
                prefetch_tile(op.src, later, tile);
                prefetch_tile(n.addend, later, tile);
            }
        }
        load(op.src, Assign());
        if constexpr (ls_is_softmax(KIND)) {
            LS_UNROLL
            for (auto &part : x) multiply(part, n.scale);
        } else if (n.addend.data) {
            load(n.addend, Add());
            if (reach != TO_SCRATCH) store(n.sum);
        }

        ls_summary own[ROWS];
        LS_UNROLL
        for (unsigned r = 0; r < ROWS; r++)
            own[r] = summarize<KIND>(x[r], tile, last ? shape.inverse_last : 1.0F / LS_SUM_CHUNK);
        ls_scaling scalings[ROWS];
        if (reach == IN_WARP) {
            LS_UNROLL
            for (unsigned r = 0; r < ROWS; r++) scalings[r] = ls_row_scaling(KIND, own[r], nullptr, shape.constants);
        } else {
            const float4 *summaries =
                share_summary(shape, shared, counters, round, tile.row, chunk, tile.rows == 0, own[0]);
            if (reach == TO_SCRATCH) continue;
            const ls_summary row = shape.chunks > WARP_CHUNKS
                                       ? load_summary(summaries, shape.chunks)
                                       : merge<KIND, false>(summaries, shape.chunks, float(shape.last_count),
                                                            shape.constants.inverse_width);
            scalings[0] = ls_row_scaling(KIND, row, own, shape.constants);
        }
        LS_UNROLL
        for (unsigned r = 0; r < ROWS; r++) apply<KIND>(x[r], scalings[r]);

        if constexpr (!ls_is_softmax(KIND)) {
            if (n.gain.data) load_tile<CACHED>(x, tile, n.gain, 0, Multiply());
            if (n.bias.data) load_tile<CACHED>(x, tile, n.bias, 0, Add());
        }
        store(op.dst);
    }
}

// For rows of so many chunks that they are better merged once than by each warp.
template <ls_row_kind KIND> static __global__ void merge_kernel(const RowShape shape) {
    await_previous_kernel();
    float4 *summaries = shape.scratch + size_t(blockIdx.x) * shape.slots;
    const ls_summary row =
        merge<KIND, true>(summaries, shape.chunks, float(shape.last_count), shape.constants.inverse_width);
    if (lane_id() == 0) summaries[summary_slot(shape.chunks)] = packed(row);
}

template <ls_row_kind KIND, bool C4> static void normalize(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    RowShape shape = shape_rows(pass, op, rows);
    const auto kernel = shape.lane_rows == 1   ? normalize_kernel<KIND, 1, C4>
                        : shape.lane_rows == 2 ? normalize_kernel<KIND, 2, C4>
                                               : normalize_kernel<KIND, OCTETS, C4>;
    launch_clusters(pass, kernel, shape.grid, shape.reach == IN_CLUSTER ? shape.grid.x : 1, shape.block,
                    shape.shared_bytes, *op, shape);
    if (shape.reach != TO_SCRATCH) return;
    if (shape.chunks > WARP_CHUNKS) launch(pass, merge_kernel<KIND>, rows, WARP, 0, shape);
    shape.reach = FROM_SCRATCH;
    launch(pass, kernel, shape.grid, shape.block, shape.shared_bytes, *op, shape);
}

#endif
