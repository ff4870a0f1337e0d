// How softmax and the norms are spread over the device. The choice changes the speed and nothing else.
#include "backend/cuda/normalize.cuh"

#include <stdlib.h>
static unsigned knob(const char *name, unsigned otherwise) {
    const char *v = getenv(name);
    return v && *v ? atoi(v) : otherwise;
}

#define LEAST_BLOCK_WARPS knob("K_WARPS", 4)
#define CLUSTER_BLOCK_WARPS knob("K_CW", 8)
#define C4_RUN_BYTES knob("K_RUN", 128)
constexpr unsigned SPREAD_BLOCK_WARPS = 2;

size_t ls_cuda_normalize_bytes(const ls_op *op, size_t rows, const ls_plan *) {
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

// The blocks that share a row. `wanted` is how many chunks each would best take.
static void shape_reach(RowShape &s, const ls_cuda_pass *pass, unsigned wanted, bool c4) {
    const bool has_scratch = s.chunks.count > MOST_BLOCK_WARPS;
    unsigned blocks = LS_MIN(LS_CEIL_DIV(s.chunks.count, wanted), pass->largest_cluster);
    const bool fits =
        LS_CEIL_DIV(s.chunks.count, blocks) <= (c4 && has_scratch ? MOST_BLOCK_WARPS / 4 : MOST_BLOCK_WARPS);
    if (has_scratch && (!fits || s.rows * s.chunks.count <= knob("K_FEW", 4) * pass->processors)) {
        s.reach = TO_SCRATCH;
        blocks = LS_CEIL_DIV(s.chunks.count, c4 ? 1 : knob("K_SPREAD", SPREAD_BLOCK_WARPS));
    } else {
        s.reach = blocks > 1 ? IN_CLUSTER : s.chunks.count > 1 ? IN_BLOCK : IN_WARP;
    }
    s.block.y = LS_CEIL_DIV(s.chunks.count, blocks);
    s.grid.x = LS_CEIL_DIV(s.chunks.count, s.block.y);
    s.slots = s.reach == IN_WARP ? 0 : summary_slots(s.reach == TO_SCRATCH ? 0 : s.grid.x * s.block.y);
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
    shape_reach(s, pass,
                c4                                                    ? knob("K_C4C", 1)
                : s.chunks.count <= knob("K_BLOCK", MOST_BLOCK_WARPS) ? MOST_BLOCK_WARPS
                                                                      : CLUSTER_BLOCK_WARPS,
                c4);

    // In the C4 order, a block needs enough rows for their quads to fill whole cache lines.
    const unsigned tile_rows = s.lane_rows << s.sharing, out_size = LS_MAX(size_of(op->dst), size_of(n.sum));
    const unsigned size = LS_MAX(out_size, LS_MAX(size_of(op->src), size_of(n.addend)));
    const unsigned least_tiles = c4 ? knob("K_C4ROWS", 16) / tile_rows : rows > 1 ? 1 : 0;
    const unsigned tiles =
        least_tiles || c4 ? LS_MIN(LS_MAX(least_tiles, LEAST_BLOCK_WARPS / s.block.y), MOST_BLOCK_WARPS / s.block.y)
                          : 1;
    s.block.x = WARP;
    s.block.z = 1U << floor_log2(LS_MAX(tiles, 1U));
    s.group_bits = floor_log2(s.block.z * tile_rows);
    const size_t groups = LS_CEIL_DIV(rows, size_t(1) << s.group_bits);
    s.grid.z = unsigned(LS_CEIL_DIV(groups, MOST_GRID_ROWS));
    s.grid.y = unsigned(LS_CEIL_DIV(groups, s.grid.z));

    const unsigned warps = s.block.y * s.block.z;
    if (s.reach == IN_CLUSTER || warps >= knob("K_PFW", 16)) {
        const size_t group_bytes = (op->src.width * (size_of(op->src) + size_of(n.addend))) << s.group_bits;
        s.ahead = unsigned(LS_CEIL_DIV(size_t(knob("K_PF", 2048)) << 10, group_bytes)) << s.group_bits;
    }

    s.shared_bytes = s.block.z * s.slots * sizeof(float4);
    if (c4) {
        s.shared_bytes += size_t(Image::pitch(s.block.y * LS_SUM_CHUNK / tile_rows, size)) << s.group_bits;
    } else if (is_ragged(op->dst) || is_ragged(n.sum)) {
        s.buffer_units = tile_buffer_units(out_size);
        s.shared_bytes += warps * s.buffer_units * UNIT;
    }
    return s;
}
