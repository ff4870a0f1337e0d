// LS_OP_PACKED_ATTENTION, in one kernel and with no cache.
//
// An encoder's sequences are mostly shorter than a chunk, so the time goes into reading Q, K and V. A block is one
// warpgroup, which takes up to 64 queries of one head of one sequence, and several blocks share a multiprocessor. It
// quantizes its queries, and then each chunk's keys and values, straight into shared memory: a team of D / 8 lanes has
// a head, and every load of a step is in flight before the first is used. The products and the softmax are tiles.cu's.
#include "backend/cuda/attention/head.cuh"
#include "backend/cuda/attention/softmax.cuh"

template <unsigned D> struct alignas(ATOM_BYTES) PackedSpace {
    Panel queries[D / PANEL_CHANNELS];
    Chunk<D> chunk;
    float query_scales[GROUP_ROWS];
};

// A thread's share of one head of up to 64 rows: eight channels of every PASS_ROWS-th. The rest of the 64 are zeros.
template <unsigned D, bool PLAIN, HeadKind KIND> struct Heads {
    static constexpr unsigned TEAM = D / PER_LANE, PASS_ROWS = GROUP_THREADS / TEAM, PASSES = LS_CHUNK / PASS_ROWS;

    const unsigned channel = threadIdx.x % TEAM * PER_LANE, count;
    Eight x[PASSES];

    __device__ __forceinline__ Heads(const ls_rows &rows, unsigned first, unsigned count, unsigned head, unsigned size)
        : count(count) {
        LS_UNROLL
        for (unsigned pass = 0; pass < PASSES; pass++) {
            const unsigned column = head * size + channel;
            x[pass] = {};
            if (row(pass) >= count || channel >= size) continue;
            if constexpr (PLAIN)
                x[pass] = load_eight(static_cast<const float *>(rows.data) + (first + row(pass)) * rows.stride + column,
                                     0, PER_LANE);
            else
                x[pass] = load_eight(rows, first + row(pass), column, (head + 1) * size);
        }
    }

    template <typename Scales> __device__ __forceinline__ void store(Panel *panels, Scales &scales, float score_scale) {
        LS_UNROLL
        for (unsigned pass = 0; pass < PASSES; pass++) {
            uint4 codes = {};
            float scale = 0;
            if (pass * PASS_ROWS + warp_id() * (WARP / TEAM) < count) {
                const ls_quantizer q = quantizer(x[pass], score_scale);
                LS_UNROLL
                for (float &value : x[pass].at) value = ls_grid_code(q, value);
                codes = pack_unit(x[pass].at, LS_F16);
                scale = q.scale;
            }
            *unit_of(panels, row(pass), channel) = codes;
            if (channel == 0) scales[row(pass)] = scale;
        }
    }

  private:
    LS_DEVICE unsigned row(unsigned pass) { return pass * PASS_ROWS + threadIdx.x / TEAM; }

    LS_DEVICE ls_quantizer quantizer(const Eight &own, float score_scale) {
        if (KIND == VALUE) {
            const auto larger = [](uint32_t a, uint32_t b) { return max(a, b); };
            return ls_range_quantizer(reduce_lanes(largest_magnitude(own), TEAM, larger), LS_VALUE_LIMIT);
        }
        const float squares = head_squares(own, TEAM);
        return KIND == QUERY ? ls_query_quantizer(squares, score_scale) : ls_grid_quantizer(squares);
    }
};

// The sequence that has a tile, numbered as ls_packed_tiles says. Each step cuts the range in 32.
LS_DEVICE unsigned sequence_of(ls_sequences sequences, unsigned tile) {
    unsigned low = 0;
    for (unsigned count = sequences.count; count > 1;) {
        const unsigned step = LS_CEIL_DIV(count, WARP), own = low + lane_id() * step;
        const bool reached = lane_id() * step < count && sequences.starts[own] / GROUP_ROWS + own <= tile;
        const unsigned last = WARP - 1 - __clz(__ballot_sync(ALL_LANES, reached) | 1);
        low += last * step;
        count = min(step, count - last * step);
    }
    return low;
}

// The blocks go by head, then by tile.
template <unsigned D, bool PLAIN>
static __global__ void __launch_bounds__(GROUP_THREADS, D == PANEL_CHANNELS ? 3 : 2)
    packed_kernel(const __grid_constant__ ls_op op, ls_sequences sequences, unsigned all_rows) {
    extern __shared__ __align__(ATOM_BYTES) uint8_t memory[];
    PackedSpace<D> &space = *reinterpret_cast<PackedSpace<D> *>(memory);
    const ls_attention_op &a = op.attention;
    const unsigned tile = blockIdx.x / a.heads, head = blockIdx.x % a.heads, kv_head = head / (a.heads / a.kv_heads);
    await_previous_kernel();
    const unsigned sequence = sequence_of(sequences, tile);
    const ls_row_range own = ls_sequence_rows(sequences, sequence, all_rows);
    const unsigned first_row = own.first + (tile - min(tile, own.first / GROUP_ROWS + sequence)) * GROUP_ROWS;
    if (first_row >= own.end) return;
    const unsigned count = min(GROUP_ROWS, own.end - first_row), row = warp_id() * MMA_ROWS + mma_group();

    RowSums<D> sums = {{ls_softmax_start(nullptr, 0), ls_softmax_start(nullptr, 0)}};
    Heads<D, PLAIN, QUERY>(op.src, first_row, count, head, a.head_size)
        .store(space.queries, space.query_scales, a.scale);
#pragma unroll 1
    for (unsigned first = own.first; first < own.end; first += LS_CHUNK) {
        const unsigned key_count = min(LS_CHUNK, own.end - first);
        Heads<D, PLAIN, KEY> keys(a.keys, first, key_count, kv_head, a.head_size);
        Heads<D, PLAIN, VALUE> values(a.values, first, key_count, kv_head, a.head_size);
        if (first != own.first) __syncthreads();
        keys.store(space.chunk.keys, space.chunk.key_scales, 0);
        values.store(space.chunk.values, space.chunk.value_scales, 0);
        fence_async_proxy();
        __syncthreads();

        Square square;
        start_scores<D>(square, space.queries, space.chunk.keys);
        finish<0>(square);
        Weights weights = {};
        float2 factors = {};
        if (warp_id() * MMA_ROWS < count) { // a warp with no queries only takes its part in the products
            const KeyRange visible(0, int(key_count));
            ChunkSoftmax scores = {key_count == LS_CHUNK, {visible, visible}};
            ls_chunk_summary summaries[2];
            scores.scale(square, LaneScales(space.chunk.key_scales));
            scores.exponentiate({space.query_scales[row], space.query_scales[row + 8]});
            scores.weigh(weights, summaries, LaneScales(space.chunk.value_scales));
            factors = sums.rescale(summaries);
        }
        LS_UNROLL
        for (unsigned p = 0; p < sums.PANELS; p++) {
            start_values(square, weights, space.chunk.values[p]);
            finish<0>(square);
            sums.add(p, square, factors);
        }
    }
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++)
        if (row + 8 * r < count)
            sums.save(ls_rows_part(op.dst, first_row + row + 8 * r, head * a.head_size, 0).data,
                      PLAIN ? LS_F32 : op.dst.type, a.head_size, r);
}

template <unsigned D> static void attend(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_attention_op &a = op->attention;
    const ls_sequences sequences = pass->rows ? ls_sequences{pass->runs, uint32_t(pass->shape.runs)} : a.sequences;
    launch_sharing(pass,
                   is_plain<D>(op) && a.head_size % PER_LANE == 0 ? packed_kernel<D, true> : packed_kernel<D, false>,
                   ls_packed_tiles(rows, sequences.count, GROUP_ROWS) * a.heads, GROUP_THREADS, sizeof(PackedSpace<D>),
                   *op, sequences, unsigned(rows));
}

static void launch_packed(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    (op->attention.head_size <= PANEL_CHANNELS ? attend<PANEL_CHANNELS> : attend<LS_MAX_PACKED_HEAD>)(pass, op, rows);
}

extern "C" const ls_cuda_operation ls_cuda_op_packed_attention = {launch_packed, nullptr};
