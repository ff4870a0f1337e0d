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

#include "backend/cuda/norm/tile.cuh"
#include "backend/cuda/runtime/mailbox.cuh"

// ---- One warp's arithmetic (numerics/rows.h): summarizing a tile, and scaling it ----

#define EACH_ROW(r)                                                                                                    \
    LS_UNROLL                                                                                                          \
    for (unsigned r = 0; r < ROWS; r++)

template <unsigned ROWS>
LS_DEVICE void sample_origins(ls_summary (&s)[ROWS], typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile,
                              float inverse_count) {
    const auto from_first_lane = [&](float value) {
        return __shfl_sync(ALL_LANES, value, lane_id() - tile.member(lane_id()));
    };
    EACH_ROW (r) s[r].origin = from_first_lane(x[r][0]);
    if (tile.count < LS_ORIGIN_SAMPLE) tile.pad_each(x, [&](int r) { return s[r].origin; });
    EACH_ROW (r) {
        float sample[PER_LANE];
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) sample[i] = x[r][i] - s[r].origin;
        s[r].sum = from_first_lane(row_sum(sample, min(tile.lanes(), LS_ORIGIN_SAMPLE / PER_LANE)));
        s[r].origin = ls_chunk_mean(s[r], fmaxf(inverse_count, 1.0F / LS_ORIGIN_SAMPLE));
    }
}

// A lane's part of the row sums of x - origin and of its square, for COUNT of its eight columns. The two go together,
// column by column, because the registers have no room for the differences beside x.
template <unsigned COUNT, unsigned N> LS_DEVICE float2 lane_sums(const float (&x)[N], float origin, unsigned first) {
    if constexpr (COUNT > 1) {
        const float2 a = lane_sums<COUNT / 2>(x, origin, first), b = lane_sums<COUNT / 2>(x, origin, first + COUNT / 2);
        return {a.x + b.x, a.y + b.y};
    } else {
        float d = x[first] - origin;
        float2 sums = {d, d * d};
        LS_UNROLL
        for (unsigned i = PER_LANE; i < N; i += PER_LANE) {
            d = x[first + i] - origin;
            sums = {sums.x + d, fmaf(d, d, sums.y)};
        }
        return sums;
    }
}

template <unsigned ROWS>
LS_DEVICE void sum_about_origins(ls_summary (&s)[ROWS], typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile) {
    tile.pad_each(x, [&](int r) { return s[r].origin; });
    EACH_ROW (r) {
        const float2 own = lane_sums<PER_LANE>(x[r], s[r].origin, 0);
        s[r].sum = reduce_lanes(own.x, tile.lanes(), Add()) + 0.0F;
        s[r].squares = reduce_lanes(own.y, tile.lanes(), Add());
    }
}

// For the softmax, x becomes its exps, and for LayerNorm its distances from the origin. The rows go through each step
// together, so that their shuffles overlap.
template <ls_row_kind KIND, unsigned ROWS>
LS_DEVICE void summarize(ls_summary (&s)[ROWS], typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile,
                         float inverse_count) {
    const unsigned lanes = tile.lanes();
    if constexpr (ls_is_softmax(KIND)) {
        typename Tile<ROWS>::Values other;
        tile.pad(x, -INFINITY);
        EACH_ROW (r) s[r].origin = row_max(x[r], lanes);
        if (KIND == LS_LOG_SOFTMAX) memcpy(other, x, sizeof x);
        EACH_ROW (r) s[r].sum = exponentiate(KIND == LS_SOFTMAX ? x[r] : other[r], s[r].origin, lanes);
    } else if constexpr (KIND == LS_LAYER_NORM) {
        sample_origins(s, x, tile, inverse_count);
        sum_about_origins(s, x, tile);
        bool off_centre = false;
        EACH_ROW (r) off_centre |= ls_is_off_centre(s[r], inverse_count);
        if (__builtin_expect(__any_sync(ALL_LANES, off_centre), false)) { // the other rows come out the same again
            EACH_ROW (r)
                if (ls_is_off_centre(s[r], inverse_count)) s[r].origin = ls_chunk_mean(s[r], inverse_count);
            sum_about_origins(s, x, tile);
        }
        EACH_ROW (r) {
            const float origin = ls_from_bits(opaque(ls_bits(s[r].origin))); // or the differences are kept beside x
            LS_UNROLL
            for (float &value : x[r]) value -= origin;
        }
    } else {
        tile.pad(x, 0);
        EACH_ROW (r) s[r].squares = row_sum_of_squares(x[r], lanes);
    }
}

// For rows of one chunk. Where a row has lanes enough, each works out one row's scaling and hands it to the others.
template <ls_row_kind KIND, unsigned ROWS>
LS_DEVICE void scale_whole_rows(ls_scaling (&out)[ROWS], const ls_summary (&s)[ROWS], unsigned lanes,
                                ls_row_constants constants) {
    if (ROWS < OCTETS || KIND == LS_SOFTMAX || lanes < ROWS) {
        EACH_ROW (r) out[r] = ls_row_scaling(KIND, s[r], s[r], false, constants);
        return;
    }
    ls_summary own = s[0];
    EACH_ROW (r) {
        const bool mine = opaque(lane_id()) % ROWS == r; // or the compiler indexes s, in memory
        own = {mine ? s[r].origin : own.origin, mine ? s[r].sum : own.sum, mine ? s[r].squares : own.squares, 0};
    }
    const ls_scaling scaling = ls_row_scaling(KIND, own, own, false, constants);
    EACH_ROW (r) {
        const auto from_row = [r](float value) { return __shfl_sync(ALL_LANES, value, r, ROWS); };
        out[r] = {ls_softmax_origin(s[r].origin), KIND == LS_LOG_SOFTMAX ? 1 : from_row(scaling.scale),
                  KIND == LS_RMS_NORM ? 0 : from_row(scaling.shift)};
    }
}

// The general form, less the steps that change nothing or that `summarize` has taken.
template <ls_row_kind KIND, unsigned N> LS_DEVICE void apply(float (&x)[N], ls_scaling s) {
    LS_UNROLL
    for (float &value : x)
        value = KIND == LS_LAYER_NORM    ? fmaf(value, s.scale, s.shift)
                : KIND == LS_LOG_SOFTMAX ? (value - s.origin) + s.shift
                                         : value * s.scale;
}

// ---- Merging ----

constexpr unsigned WARP_CHUNKS = WARP * PER_LANE; // as many as a warp merges in one go

// Lanes read runs of adjacent summaries, and the gaps keep those in different banks.
LS_INLINE unsigned summary_slot(unsigned chunk) { return chunk + chunk / PER_LANE; }

LS_DEVICE ls_summary load_summary(const float4 *summaries, unsigned chunk) {
    const float4 s = summaries[summary_slot(chunk)];
    return {s.x, s.y, s.z, 0};
}

LS_DEVICE float4 packed(ls_summary s) { return {s.origin, s.sum, s.squares, 0}; }

struct Chunks {
    unsigned count;
    float last_length, inverse_width;
};

// Over chunks [first, end), of which there are up to MOST: the sums of the x of each term and, if BOTH, of its y.
template <unsigned MOST, bool BOTH, typename Term>
LS_DEVICE float2 sum_chunks(unsigned first, unsigned end, Term term) {
    const auto add = [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; };
    const auto one = [&](unsigned chunk) {
        const float2 value = term(min(chunk, end - 1));
        return chunk < end ? value : float2{};
    };
    const auto two = [&](unsigned chunk) { return add(one(chunk), one(chunk + 1)); };
    if constexpr (MOST <= WARP_CHUNKS) {
        float2 own = {};
        if constexpr (MOST == WARP) {
            own = one(lane_id());
        } else if constexpr (MOST == 2 * WARP) {
            own = two(2 * lane_id());
        } else {
            // Beside a tile, the registers have room for only four whole summaries at a time.
#pragma unroll(BOTH ? 1 : 2)
            for (unsigned i = 0; i < PER_LANE; i += 4)
                own = add(own, add(two(first + column(i)), two(first + column(i + 2))));
        }
        return {reduce_lanes(own.x, WARP, Add()) + 0.0F, BOTH ? reduce_lanes(own.y, WARP, Add()) + 0.0F : 0};
    } else {
        ls_pair_sum x, y;
        for (x.count = y.count = 0; first < end; first += WARP_CHUNKS) {
            const float2 part = sum_chunks<WARP_CHUNKS, BOTH>(first, end, term);
            ls_pair_sum_add(&x, part.x);
            ls_pair_sum_add(&y, part.y);
        }
        return {ls_pair_sum_total(&x), ls_pair_sum_total(&y)};
    }
}

template <ls_row_kind KIND, unsigned MOST> LS_DEVICE ls_summary merge(const float4 *summaries, Chunks chunks) {
    const auto at = [=](unsigned chunk) { return load_summary(summaries, chunk); };
    const auto sum = [=](auto term) {
        return sum_chunks<MOST, false>(0, chunks.count, [&](unsigned chunk) { return float2{term(chunk), 0}; }).x;
    };
    ls_summary row = {};
    if constexpr (ls_is_softmax(KIND)) {
        float top[1] = {-INFINITY};
#pragma unroll 8
        for (unsigned first = 0; first < (MOST <= WARP_CHUNKS ? MOST : chunks.count); first += WARP)
            top[0] = fmaxf(top[0], at(min(first + lane_id(), chunks.count - 1)).origin);
        row.origin = row_max(top);
        row.sum = sum([&](unsigned chunk) { return at(chunk).sum * ls_softmax_rescale(at(chunk), row.origin); });
    } else if constexpr (KIND == LS_LAYER_NORM) {
        const auto length = [=](unsigned chunk) {
            return chunk + 1 < chunks.count ? float(LS_SUM_CHUNK) : chunks.last_length;
        };
        const float first = at(0).origin;
        row.origin = fmaf(sum([&](unsigned chunk) { return ls_mean_term(at(chunk), length(chunk), first); }),
                          chunks.inverse_width, first);
        const float2 sums = sum_chunks<MOST, true>(0, chunks.count, [&](unsigned chunk) {
            const ls_summary moved = ls_recentre(at(chunk), length(chunk), row.origin);
            return float2{moved.sum, moved.squares};
        });
        row.sum = sums.x;
        row.squares = sums.y;
    } else {
        row.squares = sum([&](unsigned chunk) { return at(chunk).squares; });
    }
    return row;
}

// ---- The kernel ----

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
ls_cuda_launch_fn launch_softmax, launch_norm, launch_c4_norm; // a file each, so that they compile side by side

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
