// Making a matmul's input: a block of threads normalizes and quantizes a row, a warp to a chunk of 1,024 columns. For
// one token this is on the critical path of every layer, so a chunk stays in registers, and its four spans go through
// each step together, with no branch between them.
#ifndef LS_BACKEND_CUDA_MATMUL_PREPARE_CUH
#define LS_BACKEND_CUDA_MATMUL_PREPARE_CUH

#include "backend/cuda/matmul/input.cuh"

constexpr unsigned CHUNK_SPANS = LS_SUM_CHUNK / LS_SPAN, MOST_NORMED_CHUNKS = LS_MAX_COLUMNS / LS_SUM_CHUNK;

// An input is PLAIN if it is f32, aligned, a whole number of eights long, and not too wide for a norm by HALF_WARPS.
static inline bool is_plain(const ls_op *op, size_t tokens) {
    const ls_rows &x = op->src;
    return x.type == LS_F32 && is_aligned(x.data) && (tokens == 1 || x.stride * sizeof(float) % UNIT == 0) &&
           x.width % PER_LANE == 0 && (!op->matmul.gamma || x.width <= HALF_WARPS * LS_SUM_CHUNK);
}

// A lane's share of a chunk, with zeros past the row's end.
struct RowChunk {
    Eight spans[CHUNK_SPANS];

    __device__ __forceinline__ const float (&all() const)[CHUNK_SPANS * PER_LANE] {
        return reinterpret_cast<const float(&)[CHUNK_SPANS * PER_LANE]>(spans);
    }
};

#define EACH_SPAN(s)                                                                                                   \
    LS_UNROLL                                                                                                          \
    for (unsigned s = 0; s < CHUNK_SPANS; s++)

LS_DEVICE unsigned first_column(unsigned chunk, unsigned span) {
    return chunk * LS_SUM_CHUNK + lane_id() * PER_LANE + span * LS_SPAN;
}

// A chunk in memory. A PLAIN one is loaded at once. Any other is loaded as it is used, since its block may be so large
// that a thread has few registers.
template <bool PLAIN> struct ChunkSource {
    const void *row;
    ls_type type;
    unsigned first, n;
    RowChunk held;

    __device__ __forceinline__ ChunkSource(const void *row, ls_type type, unsigned chunk, unsigned n)
        : row(row), type(type), first(first_column(chunk, 0)), n(n) {
        if constexpr (PLAIN) {
            const float *own = static_cast<const float *>(row) + first;
            EACH_SPAN(s) held.spans[s] = first + s * LS_SPAN < n ? load_eight(own + s * LS_SPAN, 0, PER_LANE) : Eight{};
        }
    }

    __device__ __forceinline__ Eight span(unsigned s) const {
        return PLAIN ? held.spans[s] : load_eight({const_cast<void *>(row), n, 0, type}, 0, first + s * LS_SPAN, n);
    }

    __device__ __forceinline__ RowChunk whole() const {
        RowChunk x;
        EACH_SPAN(s) x.spans[s] = span(s);
        return x;
    }

    // x = combine(x, this), for each column.
    template <typename Combine> __device__ __forceinline__ void fold_into(RowChunk &x, Combine combine) const {
        EACH_SPAN(s) {
            const Eight own = span(s);
            LS_UNROLL
            for (unsigned i = 0; i < PER_LANE; i++) x.spans[s].at[i] = combine(x.spans[s].at[i], own.at[i]);
        }
    }
};

// Brings a chunk into the first-level cache, when the registers have no room for it yet. A lane's eight are one sector.
LS_DEVICE void touch_chunk(const float *row, unsigned chunk, unsigned n) {
    EACH_SPAN(s)
    if (const unsigned first = first_column(chunk, s); first < n)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(row + first));
}

// Of an RMS norm. A warp for each chunk calls this. `sums`, in shared memory, serves one call.
LS_DEVICE float norm_scale(float *sums, const RowChunk &x, unsigned warps, unsigned n, float epsilon) {
    const float own = row_sum_of_squares(x.all());
    if (lane_id() == 0 || (warp_id() == 0 && lane_id() >= warps)) sums[warp_id() + lane_id()] = lane_id() ? 0 : own;
    sync_block();
    const bool few = warps <= PER_LANE;
    const Eight s = load_eight(sums + (few ? 0 : mma_member() * PER_LANE), 0, PER_LANE);
    const float sum = ((s.at[0] + s.at[1]) + (s.at[2] + s.at[3])) + ((s.at[4] + s.at[5]) + (s.at[6] + s.at[7]));
    return ls_rms_scale(few ? sum : quad_reduce(sum, [](float a, float b) { return a + b; }), float(n), epsilon);
}

LS_DEVICE uint32_t max_of_warps(uint32_t x, unsigned warps) {
    __shared__ uint32_t maxima[WARP];
    x = __reduce_max_sync(ALL_LANES, x);
    if (lane_id() == 0) maxima[warp_id()] = x;
    sync_block();
    return __reduce_max_sync(ALL_LANES, lane_id() < warps ? maxima[lane_id()] : 0);
}

// Where a row goes: span s of it is token `token` of spans[s * groups + group].
template <ls_layout L, unsigned TOKENS> struct InputPlace {
    InputSpan<L, TOKENS> *spans;
    unsigned groups, group, token;

    __device__ __forceinline__ InputSpan<L, TOKENS> &at(unsigned span) const {
        return spans[size_t(span) * groups + group];
    }

    // There is room for whole chunks. `row` is the quantizer of a layout that has one for the whole row.
    __device__ __forceinline__ void store(const RowChunk &x, unsigned chunk, ls_quantizer row) const {
        if constexpr (L == LS_LAYOUT_GRID) {
            ls_quantizer q[CHUNK_SPANS];
            EACH_SPAN(s) q[s] = ls_grid_quantizer(row_sum_of_squares(x.spans[s].at));
            EACH_SPAN(s) spans[size_t(chunk * CHUNK_SPANS + s) * groups].store(groups, group, token, x.spans[s], q[s]);
        } else if constexpr (L == LS_LAYOUT_F32) {
            EACH_SPAN(s) at(chunk * CHUNK_SPANS + s).store(token, x.spans[s]);
        } else {
            ls_quantizer q[CHUNK_SPANS];
            EACH_SPAN(s) q[s] = lane_quantizer(x.spans[s], ls_input_block(L), row);
            EACH_SPAN(s) at(chunk * CHUNK_SPANS + s).store(token, quantize_eight(x.spans[s], q[s]), q[s].scale);
        }
    }
};

static inline size_t input_spans(const ls_matrix *w) { return LS_ROUND_UP(ls_matrix_spans(w), CHUNK_SPANS); }

// Prepares a row of floats. For a norm, the block's `warps` must be enough for all the chunks. This also does the
// kernel's waiting, once gamma is on its way.
template <bool PLAIN, ls_layout L, unsigned TOKENS>
LS_DEVICE void prepare_row(const InputPlace<L, TOKENS> &place, const ls_op &op, size_t row, unsigned warps,
                           bool saves_sum) {
    __shared__ __align__(16) float sums[2][MOST_NORMED_CHUNKS];
    const ls_matmul_op &m = op.matmul;
    const ls_branch &branch = m.branch;
    const unsigned n = op.src.width, own = uniform(warp_id()), chunks = LS_CEIL_DIV(n, LS_SUM_CHUNK);
    if (own >= chunks) { // working on zeros would slow the warps that have a chunk, so only go to their barriers
        await_previous_kernel();
        if (branch.gamma) sync_block();
        if (m.gamma) sync_block();
        if (L == LS_LAYOUT_TERNARY) sync_block();
        return;
    }
    warps = min(warps, chunks);
    const auto read = [=](const void *floats) { return ChunkSource<PLAIN>(floats, LS_F32, own, n); };
    const void *source = ls_rows_part(op.src, row, 0, 0).data;
    const auto read_source = [&](unsigned chunk) { return ChunkSource<PLAIN>(source, op.src.type, chunk, n).whole(); };
    RowChunk x;
    if (m.gamma) {
        ChunkSource<PLAIN> gamma = read(branch.gamma ? branch.gamma : m.gamma);
        // The padding stays zero unless the scale is NaN, and then so is every result.
        const auto normalize = [&](float *place) {
            const float scale = norm_scale(place, x, warps, n, m.epsilon);
            gamma.fold_into(x, [=](float value, float by) { return (value * scale) * by; });
        };
        if (branch.gamma && own == 0) prefetch(m.gamma, n * sizeof(float) / UNIT * UNIT);
        await_previous_kernel();
        x = read(branch.gamma ? ls_row_at(branch.rows, row) : source).whole();
        if (branch.gamma) {
            touch_chunk(static_cast<const float *>(source), own, n);
            normalize(sums[1]);
            read(source).fold_into(x, [](float value, float to) { return to + value; });
            gamma = read(m.gamma);
            const ls_rows sum = {ls_row_at(branch.sum, row), n, 0, LS_F32};
            EACH_SPAN(s)
            if (const unsigned first = first_column(own, s); saves_sum && first < n)
                store_eight(sum, 0, first, PLAIN ? first + PER_LANE : n, x.spans[s]);
        }
        normalize(sums[0]);
    } else {
        await_previous_kernel();
        x = read_source(own);
    }

    ls_quantizer q = {};
    if constexpr (L == LS_LAYOUT_TERNARY) {
        uint32_t size = largest_magnitude(x.all());
#pragma unroll 1
        for (unsigned chunk = own + warps; chunk < chunks; chunk += warps)
            size = max(size, largest_magnitude(read_source(chunk).all()));
        q = ls_token_quantizer(max_of_warps(size, warps));
    }
#pragma unroll 1
    for (unsigned chunk = own;; x = read_source(chunk)) {
        place.store(x, chunk, q);
        if ((chunk += warps) >= chunks) break;
    }
}

// Takes over a row that is int8 already.
template <ls_layout L> LS_DEVICE void take_codes(const InputPlace<L, MMA_TOKENS> &place, const ls_op &op, size_t row) {
    constexpr unsigned BLOCK = ls_input_block(L);
    const unsigned n = op.src.width;
    const int8_t *codes = static_cast<const int8_t *>(ls_row_at(op.src, row));
    const float *scales = static_cast<const float *>(ls_row_at(op.matmul.scales, row));
    await_previous_kernel();
    for (unsigned span = warp_id(); span < LS_CEIL_DIV(n, LS_SPAN); span += blockDim.x / WARP) {
        const unsigned first = span * LS_SPAN + lane_id() * PER_LANE;
        float scale = *scales;
        if constexpr (BLOCK != 0) scale = ls_block_input_scale(scales[min(first, n - 1) / BLOCK]);
        place.at(span).store(place.token, load_codes(codes + first, int(n - first)), scale);
    }
}

#endif
