// How softmax and the norms are spread over the device. The choice changes the speed and nothing else.
#include "backend/cuda/norm/normalize.cuh"

// These were measured on an H100.
constexpr unsigned SM_WARPS = MOST_BLOCK_WARPS * BLOCKS_PER_SM, LEAST_BLOCK_WARPS = 4;
constexpr unsigned LEAST_CLUSTER_BLOCK_WARPS = 5;            // fewer spend too much of their time on merging
constexpr unsigned SPREAD_BLOCK_WARPS = 2, SPREAD_UP_TO = 4; // chunks for each processor, in all rows together
constexpr unsigned C4_ROWS = 16, WIDE_C4_ROWS = 8, WIDE_C4_CHUNKS = 4; // so that a block's quads fill cache lines
constexpr size_t PREFETCH_BYTES = 2 << 20; // ahead of 16-bit rows. Anything further is evicted before it is used

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *) {
    return op->src.width <= LS_WIDEST_WITHOUT_SCRATCH
               ? 0
               : rows * summary_slots(LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK)) * sizeof(float4);
}

static unsigned floor_log2(size_t x) { return 63 - __builtin_clzll(x); }

static void shape_tiles(RowShape &s, size_t width) {
    s.chunks.count = unsigned(LS_CEIL_DIV(width, LS_SUM_CHUNK));
    s.last_count = unsigned(width - size_t(s.chunks.count - 1) * LS_SUM_CHUNK);
    s.chunks.last_length = float(s.last_count);
    s.chunks.inverse_width = s.constants.inverse_width;
    s.inverse_last = 1.0F / float(s.last_count);
    s.lane_rows = width <= LS_SUM_LANES ? OCTETS : width <= 2 * LS_SUM_LANES ? 2 : 1;
    s.sharing = width <= LS_SUM_LANES ? floor_log2(LS_SUM_LANES / LS_MAX(width, size_t(PER_LANE))) : 0;
}

// The blocks to a row that keep the most warps busy, or 0 if no cluster can hold it.
static unsigned best_cluster(unsigned chunks, unsigned largest) {
    unsigned best = 0;
    float most_busy = 0;
    for (unsigned blocks = 1; blocks <= largest; blocks++) {
        const unsigned warps = LS_CEIL_DIV(chunks, blocks);
        const float busy = float(SM_WARPS / warps * chunks) / float(blocks);
        if (blocks > 1 && (warps < LEAST_CLUSTER_BLOCK_WARPS || chunks <= MOST_BLOCK_WARPS / 2)) break;
        if (warps > MOST_BLOCK_WARPS || busy <= most_busy) continue;
        best = blocks;
        most_busy = busy;
    }
    return best;
}

// In the C4 order a block needs many rows, and so it takes few chunks of each.
static unsigned c4_cluster(unsigned chunks, unsigned largest) {
    const bool fits = chunks <= MOST_BLOCK_WARPS || chunks <= largest * (MOST_BLOCK_WARPS / WIDE_C4_ROWS);
    return fits ? LS_MIN(chunks, largest) : 0;
}

static void shape_reach(RowShape &s, const ls_cuda_pass *pass, bool c4) {
    const unsigned chunks = s.chunks.count;
    const bool few = chunks > MOST_BLOCK_WARPS && s.rows * chunks <= SPREAD_UP_TO * pass->sm_count;
    const unsigned blocks = few ? 0 : (c4 ? c4_cluster : best_cluster)(chunks, pass->largest_cluster);
    s.reach = blocks == 0 ? TO_SCRATCH : blocks > 1 ? IN_CLUSTER : chunks > 1 ? IN_BLOCK : IN_WARP;
    s.block.y = blocks ? LS_CEIL_DIV(chunks, blocks) : c4 ? 1 : SPREAD_BLOCK_WARPS;
    s.grid.x = LS_CEIL_DIV(chunks, s.block.y);
    s.slots = s.reach == IN_WARP ? 0 : summary_slots(blocks ? s.grid.x * s.block.y : 0);
}

static void shape_groups(RowShape &s, bool c4) {
    const unsigned tile_rows = s.lane_rows << s.sharing;
    const unsigned rows = !c4 ? 1 : s.reach == IN_CLUSTER && s.chunks.count >= WIDE_C4_CHUNKS ? WIDE_C4_ROWS : C4_ROWS;
    const unsigned wanted = LS_MAX(rows / tile_rows, s.reach == TO_SCRATCH ? 1 : LEAST_BLOCK_WARPS / s.block.y);
    s.block.x = WARP;
    s.block.z = 1U << floor_log2(LS_MAX(1U, LS_MIN(wanted, MOST_BLOCK_WARPS / s.block.y)));
    s.group_bits = floor_log2(s.block.z * tile_rows);
    const size_t groups = LS_CEIL_DIV(s.rows, size_t(1) << s.group_bits);
    s.grid.z = unsigned(LS_CEIL_DIV(groups, MOST_GRID_ROWS));
    s.grid.y = unsigned(LS_CEIL_DIV(groups, s.grid.z));
}

// The registers hold too few bytes of 16-bit rows to keep the memory busy while a cluster waits for its slowest block.
// `read` is the bytes read for each column.
static unsigned rows_ahead(const RowShape &s, size_t width, unsigned read, bool c4) {
    const bool thin = read == sizeof(uint16_t);
    if (s.reach == TO_SCRATCH || (!thin && s.reach != IN_CLUSTER)) return 0;
    return unsigned(LS_CEIL_DIV(thin || c4 ? PREFETCH_BYTES : PREFETCH_BYTES / 2, width * read << s.group_bits))
           << s.group_bits;
}

static bool is_ragged(const ls_rows &operand) {
    return operand.data &&
           (uintptr_t(operand.data) | (operand.stride | operand.width) * ls_type_bytes(operand.type)) % UNIT;
}

static unsigned size_of(const ls_rows &operand) { return operand.data ? ls_type_bytes(operand.type) : 0; }

RowShape shape_rows(const ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_normalize_op &n = op->normalize;
    const bool c4 = op->src.order == LS_C4;
    RowShape s = {};
    s.rows = rows;
    s.constants = ls_row_constants_of(op->src.width, n.epsilon);
    s.scratch = static_cast<float4 *>(pass->scratch);
    shape_tiles(s, op->src.width);
    shape_reach(s, pass, c4);
    shape_groups(s, c4);
    s.ahead = rows_ahead(s, op->src.width, size_of(op->src) + size_of(n.addend), c4);

    const unsigned out_size = LS_MAX(size_of(op->dst), size_of(n.sum));
    s.shared_bytes = s.block.z * s.slots * sizeof(float4);
    if (c4) {
        const unsigned size = LS_MAX(out_size, LS_MAX(size_of(op->src), size_of(n.addend)));
        s.shared_bytes += size_t(Image::pitch(s.block.y * LS_SUM_CHUNK / (s.lane_rows << s.sharing), size))
                          << s.group_bits;
    } else if (is_ragged(op->dst) || is_ragged(n.sum)) {
        s.buffer_units = tile_buffer_units(out_size);
        s.shared_bytes += s.block.y * s.block.z * s.buffer_units * UNIT;
    }
    return s;
}

bool launch_step_norm(ls_cuda_pass *pass, const ls_op *op, size_t rows);

static void launch_normalize(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    if (launch_step_norm(pass, op, rows)) return;
    (ls_is_softmax(op->normalize.kind) ? launch_softmax
     : op->src.order == LS_C4          ? launch_c4_norm
                                       : launch_norm)(pass, op, rows);
}

extern "C" const ls_cuda_operation ls_cuda_op_normalize = {launch_normalize, scratch_bytes};
