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
    if (const unsigned first = first_column(chunk, s); first < n) touch(row + first);
}

// Of an RMS norm. A warp for each chunk calls this. `sums`, in shared memory, serves one call.
LS_DEVICE float norm_scale(float *sums, const RowChunk &x, unsigned chunk, unsigned chunks, unsigned n, float epsilon) {
    const float own = row_sum_of_squares(x.all());
    if (lane_id() == 0 || (chunk == 0 && lane_id() >= chunks)) sums[chunk + lane_id()] = lane_id() ? 0 : own;
    sync_block();
    const bool few = chunks <= PER_LANE;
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

// Where a row goes: span s of it is token `token` of spans[s * groups + group]. A warp stores a span.
template <ls_layout L, unsigned TOKENS, bool ATOMS = L == LS_LAYOUT_GRID> struct InputPlace {
    InputSpan<L, TOKENS, ATOMS> *spans;
    unsigned groups, group, token;

    // There is room for whole chunks. `row` is the quantizer of a layout that has one for the whole row.
    template <unsigned N>
    __device__ __forceinline__ void store(const Eight (&x)[N], unsigned first, ls_quantizer row) const {
        if constexpr (L == LS_LAYOUT_GRID) {
            ls_quantizer q[N];
            LS_UNROLL
            for (unsigned s = 0; s < N; s++) q[s] = ls_grid_quantizer(row_sum_of_squares(x[s].at));
            LS_UNROLL
            for (unsigned s = 0; s < N; s++) store_floats(first + s, x[s], q[s]);
        } else if constexpr (L == LS_LAYOUT_F32) {
            LS_UNROLL
            for (unsigned s = 0; s < N; s++) spans[size_t(first + s) * groups + group].store(token, x[s]);
        } else {
            EightCodes codes[N];
            LS_UNROLL
            for (unsigned s = 0; s < N; s++) codes[s] = quantize_span<L>(x[s], row);
            LS_UNROLL
            for (unsigned s = 0; s < N; s++) store_codes(first + s, codes[s]);
        }
    }

    __device__ __forceinline__ void store_codes(unsigned span, EightCodes codes) const {
        if constexpr (!ATOMS) {
            spans[size_t(span) * groups + group].store(token, codes);
        } else if constexpr (takes_bytes(L)) {
            reinterpret_cast<uint2 *>(atom_chunk(span, lane_id() / 2))[lane_id() % 2] = codes.bytes;
            store_scale(span, codes.scale);
        } else {
            // Of two lanes' 16 columns, the first takes the even ones and the second the odd.
            const bool second = lane_id() % 2;
            const uint32_t kept = __byte_perm(codes.bytes.x, codes.bytes.y, second ? 0x7531 : 0x6420),
                           given = __byte_perm(codes.bytes.x, codes.bytes.y, second ? 0x6420 : 0x7531),
                           taken = __shfl_xor_sync(ALL_LANES, given, 1);
            const uint32_t low = (second ? taken : kept) ^ SIGNS, high = (second ? kept : taken) ^ SIGNS;
            const float subscale = ls_input_has_subscales(L) ? codes.scale : 1;
            const auto two = [=](uint32_t bytes, unsigned selector) {
                const __half2 biased = as_halves(__byte_perm(bytes, HALVES_1024, selector));
                return bits_of(times_plus(biased, subscale, -(1024 + 128) * subscale));
            };
            *atom_chunk(span, lane_id()) = {two(low, 0x5150), two(low, 0x5352), two(high, 0x5150), two(high, 0x5352)};
            store_scale(span, codes.span_scale * (1 / EXPANDED_UNIT));
        }
    }

  private:
    __device__ __forceinline__ uint4 *atom_chunk(unsigned span, unsigned index) const {
        return spans[size_t(span) * groups].chunk(groups, group, token, index);
    }

    __device__ __forceinline__ void store_scale(unsigned span, float scale) const {
        if (lane_id() == 0) const_cast<float *>(spans[size_t(span) * groups].scales(groups, group))[token] = scale;
    }

    __device__ __forceinline__ void store_floats(unsigned span, const Eight &x, ls_quantizer q) const {
        const auto two = [&](unsigned i) {
            return bits_of(__floats2half2_rn(ls_grid_code(q, x.at[i]), ls_grid_code(q, x.at[i + 1])));
        };
        *atom_chunk(span, lane_id()) = {two(0), two(2), two(4), two(6)};
        store_scale(span, q.scale);
    }
};

static inline size_t input_spans(const ls_matrix *w) { return LS_ROUND_UP(ls_matrix_spans(w), CHUNK_SPANS); }

// Prepares a row of `src`, which is the operation's floats or some of their columns. For a norm, the block's `warps`
// must be enough for all the chunks. This also does the kernel's waiting, once gamma is on its way. With nothing to
// take over the whole row, and warps enough, each has only a span.
template <bool PLAIN, ls_layout L, unsigned TOKENS, bool ATOMS>
LS_DEVICE void prepare_row(const InputPlace<L, TOKENS, ATOMS> &place, const ls_op &op, ls_rows src, size_t row,
                           unsigned warps, bool saves_sum) {
    __shared__ __align__(16) float sums[2][MOST_NORMED_CHUNKS];
    const ls_matmul_op &m = op.matmul;
    const ls_branch &branch = m.branch;
    const unsigned n = src.width, own = uniform(warp_id()), chunks = LS_CEIL_DIV(n, LS_SUM_CHUNK);
    const void *source = ls_rows_part(src, row, 0, 0).data;
    if (PLAIN && L != LS_LAYOUT_TERNARY && !m.gamma && chunks * CHUNK_SPANS <= warps) {
        const unsigned first = first_column(0, own);
        await_previous_kernel();
        if (own >= chunks * CHUNK_SPANS) return;
        const Eight span[] = {first < n ? load_eight(static_cast<const float *>(source) + first, 0, PER_LANE)
                                        : Eight{}};
        return place.store(span, own, {});
    }
    if (own >= chunks) { // working on zeros would slow the warps that have a chunk, so only go to their barriers
        await_previous_kernel();
        if (branch.gamma) sync_block();
        if (m.gamma) sync_block();
        if (L == LS_LAYOUT_TERNARY) sync_block();
        return;
    }
    warps = min(warps, chunks);
    const auto read = [=](const void *floats) { return ChunkSource<PLAIN>(floats, LS_F32, own, n); };
    const auto read_source = [&](unsigned chunk) { return ChunkSource<PLAIN>(source, src.type, chunk, n).whole(); };
    RowChunk x;
    if (m.gamma) {
        ChunkSource<PLAIN> gamma = read(branch.gamma ? branch.gamma : m.gamma);
        // The padding stays zero unless the scale is NaN, and then so is every result.
        const auto normalize = [&](float *place) {
            const float scale = norm_scale(place, x, own, chunks, n, m.epsilon);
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
        place.store(x.spans, chunk * CHUNK_SPANS, q);
        if ((chunk += warps) >= chunks) break;
    }
}

// Takes over a row that is int8 already.
template <ls_layout L, bool ATOMS>
LS_DEVICE void take_codes(const InputPlace<L, MMA_TOKENS, ATOMS> &place, const ls_op &op, size_t row) {
    constexpr unsigned BLOCK = ls_input_block(L);
    const unsigned n = op.src.width;
    const int8_t *codes = static_cast<const int8_t *>(ls_row_at(op.src, row));
    const float *scales = static_cast<const float *>(ls_row_at(op.matmul.scales, row));
    await_previous_kernel();
    for (unsigned span = warp_id(); span < LS_CEIL_DIV(n, LS_SPAN); span += blockDim.x / WARP) {
        const unsigned first = span * LS_SPAN + lane_id() * PER_LANE;
        float scale = *scales;
        if constexpr (BLOCK != 0) scale = ls_block_input_scale(scales[min(first, n - 1) / BLOCK]);
        place.store_codes(span, {load_codes(codes + first, int(n - first)), scale, scale});
    }
}

#endif
