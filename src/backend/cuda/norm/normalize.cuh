// LS_OP_NORMALIZE: one kernel under softmax and all the norms. Each warp holds a tile in registers from its load to its
// store, so memory is read once and written once. The width decides only how a row's warps share their summaries:
//
//   up to 1,024     a warp has whole rows, and shares nothing
//   up to 16,384    a block has whole rows, and shares through shared memory
//   up to 262,144   a cluster has a row, and its blocks write into each other's shared memory
//   beyond          the whole device has it: one launch leaves the summaries in scratch memory, and a second finishes
//
// The last is also for a few wide rows, which would leave most of the device idle, and for GPUs with no clusters.
#ifndef LS_BACKEND_CUDA_NORM_NORMALIZE_CUH
#define LS_BACKEND_CUDA_NORM_NORMALIZE_CUH

#include "backend/cuda/norm/c4.cuh"
#include "backend/cuda/norm/row_core.cuh"
#include "backend/cuda/runtime/cluster.cuh"

constexpr unsigned MOST_BLOCK_WARPS = 16, BLOCKS_PER_SM = 2;

enum Reach { IN_WARP, IN_BLOCK, IN_CLUSTER, TO_SCRATCH, FROM_SCRATCH };

// A block is (lane, chunk, tile of rows). The grid is (share of the chunks, group of rows), the groups going on into z.
struct RowShape {
    dim3 grid, block;
    size_t rows, shared_bytes;
    Reach reach;
    unsigned lane_rows;    // the ROWS of a Tile...
    unsigned sharing;      // ...and its sharing
    unsigned group_bits;   // a block has 2 to this power rows
    unsigned last_count;   // the columns of the last chunk
    unsigned slots;        // in shared memory, for the summaries of a row
    unsigned buffer_units; // for each warp's stores
    unsigned ahead;        // rows, to those that a warp sends for; or 0
    float inverse_last;
    Chunks chunks;
    ls_row_constants constants;
    float4 *scratch;
};

RowShape shape_rows(const ls_cuda_pass *pass, const ls_op *op, size_t rows);

LS_INLINE unsigned summary_slots(size_t chunks) { return summary_slot(unsigned(chunks)) + 1; } // the last for the row

// Makes this warp's summary known, and returns that of its row. `summaries` is the row's, in shared memory.
template <ls_row_kind KIND>
LS_DEVICE ls_summary share_summary(const RowShape &shape, float4 *summaries, Mailbox &mailbox, size_t row,
                                   unsigned chunk, ls_summary own) {
    const Chunks &chunks = shape.chunks;
    if (shape.reach == IN_BLOCK) {
        if (lane_id() == 0) summaries[summary_slot(chunk)] = packed(own);
        __syncthreads();
        return merge<KIND, WARP>(summaries, chunks);
    }
    // With more chunks, it pays for one warp to merge them while the others leave the processor to another block.
    if (shape.reach == IN_CLUSTER) mailbox.send(summaries + summary_slot(chunk), packed(own));
    float4 *total = summaries + shape.slots - 1;
    if (chunk == blockIdx.x * blockDim.y) {
        ls_summary sum;
        if (shape.reach == IN_CLUSTER) {
            mailbox.receive();
            sum = chunks.count <= 2 * WARP ? merge<KIND, 2 * WARP>(summaries, chunks)
                                           : merge<KIND, WARP_CHUNKS>(summaries, chunks);
        } else {
            const float4 *all = shape.scratch + row * summary_slots(chunks.count);
            sum = chunks.count > WARP_CHUNKS ? load_summary(all, chunks.count) : merge<KIND, WARP_CHUNKS>(all, chunks);
        }
        if (lane_id() == 0) *total = packed(sum);
    }
    __syncthreads();
    return load_summary(total, 0);
}

// A register spilled on a common path costs this kernel a tenth of its speed, so read ptxas's report after a change.
// These forms need 80 registers, not 64, and their blocks are small enough to allow it.
template <unsigned ROWS, bool C4> constexpr bool ROOMY = ROWS == 2 || (C4 && ROWS > 1);

template <ls_row_kind KIND, unsigned ROWS, bool C4>
static __global__ void __launch_bounds__(ROOMY<ROWS, C4> ? 8 * WARP : MOST_BLOCK_WARPS *WARP,
                                         ROOMY<ROWS, C4> ? 3 : BLOCKS_PER_SM)
    normalize_kernel(const __grid_constant__ ls_op op, const __grid_constant__ RowShape shape) {
    extern __shared__ float4 shared[]; // the summaries, then the stores' buffers or the image
    __shared__ Mailbox mailbox;
    const ls_normalize_op &n = op.normalize;
    const Reach reach = ROWS == 1 ? shape.reach : IN_WARP;
    const size_t group_row = (size_t(blockIdx.z) * gridDim.y + blockIdx.y) << shape.group_bits;
    if (group_row >= shape.rows) return;
    if (reach == IN_CLUSTER) mailbox.open();

    const unsigned warp_chunk = ROWS == 1 ? uniform(threadIdx.y) : 0, warp_tile = uniform(threadIdx.z);
    const unsigned chunk = ROWS == 1 ? blockIdx.x * blockDim.y + warp_chunk : 0, last_chunk = shape.chunks.count - 1;
    const unsigned sharing = ROWS == OCTETS ? shape.sharing : 0, tile_rows = ROWS << sharing,
                   skipped = warp_tile * tile_rows;
    const unsigned group_rows = unsigned(min(shape.rows - group_row, size_t(1) << shape.group_bits));
    const bool idle = (ROWS == 1 && chunk > last_chunk) || skipped >= group_rows,
               last = ROWS > 1 || chunk >= last_chunk;
    const Tile<ROWS> tile = {group_row + (skipped < group_rows ? skipped : 0), min(chunk, last_chunk),
                             idle ? 0 : min(group_rows - skipped, tile_rows),
                             last ? shape.last_count : unsigned(LS_SUM_CHUNK), sharing};

    uint4 *spare = reinterpret_cast<uint4 *>(shared + blockDim.z * shape.slots);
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
        const unsigned ahead = ROWS == 1 && group_row + group_rows + shape.ahead <= shape.rows ? shape.ahead : 0;
        if constexpr (C4)
            image.load(x, tile, operand, combine, ahead);
        else
            load_tile(x, tile, operand, shape.rows, combine, ahead);
    };
    const auto store = [&](const ls_rows &operand) {
        if constexpr (C4)
            image.store(x, tile, operand);
        else
            store_tile(x, tile, operand,
                       spare + (ROWS == 1 ? warp_tile * blockDim.y + warp_chunk : opaque(threadIdx.z)) *
                                   shape.buffer_units);
    };

    await_previous_kernel();
    load(op.src, Assign());
    if constexpr (ls_is_softmax(KIND)) {
        if (n.scale != 1) {
            EACH_ROW (r) multiply(x[r], n.scale);
        }
    } else if (n.addend.data) {
        load(n.addend, Add());
        if (reach != TO_SCRATCH) store(n.sum);
    }

    ls_summary own[ROWS] = {};
    summarize<KIND>(own, x, tile, last ? shape.inverse_last : 1.0F / LS_SUM_CHUNK);
    if (reach == TO_SCRATCH) {
        if (lane_id() == 0 && !idle)
            shape.scratch[tile.row * summary_slots(shape.chunks.count) + summary_slot(chunk)] = packed(own[0]);
        return;
    }
    ls_scaling scalings[ROWS];
    if (reach == IN_WARP) {
        scale_whole_rows<KIND>(scalings, own, tile.lanes(), shape.constants);
    } else {
        const ls_summary row =
            share_summary<KIND>(shape, shared + warp_tile * shape.slots, mailbox, tile.row, chunk, own[0]);
        scalings[0] = ls_row_scaling(KIND, row, own[0], true, shape.constants);
    }
    EACH_ROW (r) apply<KIND>(x[r], scalings[r]);

    if constexpr (!ls_is_softmax(KIND)) {
        if (n.gamma.data) load_tile(x, tile, n.gamma, 0, Multiply());
        if (n.bias.data) load_tile(x, tile, n.bias, 0, Add());
    }
    store(op.dst);
}

// For rows of so many chunks that they are better merged once than by each warp.
template <ls_row_kind KIND> static __global__ void merge_kernel(const RowShape shape) {
    await_previous_kernel();
    float4 *summaries = shape.scratch + size_t(blockIdx.x) * summary_slots(shape.chunks.count);
    const ls_summary row = merge<KIND, UINT32_MAX>(summaries, shape.chunks);
    if (lane_id() == 0) summaries[summary_slot(shape.chunks.count)] = packed(row);
}

template <ls_row_kind KIND, bool C4> static void normalize(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    RowShape shape = shape_rows(pass, op, rows);
    const auto kernel = shape.lane_rows == 1   ? normalize_kernel<KIND, 1, C4>
                        : shape.lane_rows == 2 ? normalize_kernel<KIND, 2, C4>
                                               : normalize_kernel<KIND, OCTETS, C4>;
    launch_clusters(pass, kernel, shape.grid, shape.reach == IN_CLUSTER ? shape.grid.x : 1, shape.block,
                    shape.shared_bytes, *op, shape);
    if (shape.reach != TO_SCRATCH) return;
    if (shape.chunks.count > WARP_CHUNKS) launch(pass, merge_kernel<KIND>, rows, WARP, 0, shape);
    shape.reach = FROM_SCRATCH;
    launch(pass, kernel, shape.grid, shape.block, shape.shared_bytes, *op, shape);
}

#endif
