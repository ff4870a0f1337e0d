// What the attention kernels share: the KV cache's codes, and their products on the integer tensor cores.
//
// A 16-bit code is a signed high byte and an unsigned low byte, so a product of codes is four products of bytes.
// The cache holds them in the order in which the lanes load them.
#ifndef LS_BACKEND_CUDA_ATTENTION_CORE_CUH
#define LS_BACKEND_CUDA_ATTENTION_CORE_CUH

#include "backend/cuda/runtime/floats.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

#include <type_traits>

constexpr unsigned MMA_DEPTH = 32, CHUNK_HALVES = LS_CHUNK / MMA_DEPTH;

// Eight codes: a lane's share of one step of an mma.
struct alignas(16) Octet {
    uint2 high, low;
};

// The two low bytes, and then the two high ones.
LS_DEVICE uint32_t quantize_two(float a, float b, ls_quantizer q) {
    return __byte_perm(low_code_bits(q, a), low_code_bits(q, b), 0x5140) & (q.multiplier == 0 ? 0 : UINT32_MAX);
}

// Those, as codes i and i + 1.
LS_DEVICE void store_two(Octet &octet, unsigned i, uint32_t bytes) {
    reinterpret_cast<uint16_t *>(&octet.low)[i / 2] = uint16_t(bytes);
    reinterpret_cast<uint16_t *>(&octet.high)[i / 2] = uint16_t(bytes >> 16);
}

LS_DEVICE Octet quantize_octet(const Eight &x, ls_quantizer q) {
    uint32_t pairs[4];
    LS_UNROLL
    for (unsigned i = 0; i < 4; i++) pairs[i] = quantize_two(x.at[2 * i], x.at[2 * i + 1], q);
    return {{__byte_perm(pairs[0], pairs[1], 0x7632), __byte_perm(pairs[2], pairs[3], 0x7632)},
            {__byte_perm(pairs[0], pairs[1], 0x5410), __byte_perm(pairs[2], pairs[3], 0x5410)}};
}

// ls_round(p * LS_PROBABILITY_ONE), whose product is exact. If p is NaN, so is the weights' scale.
LS_DEVICE uint32_t integer_probability(float p) {
    return ls_bits(fmaf(p, LS_PROBABILITY_ONE, LS_MAGIC)) - LS_MAGIC_BITS;
}

// One KV head for LS_CHUNK tokens. D is the head size, padded with zeros.
template <unsigned D> struct Chunk {
    float key_scales[LS_CHUNK], value_scales[LS_CHUNK];
    Octet keys[D / MMA_DEPTH][LS_CHUNK][4]; // octets of channels
    Octet values[CHUNK_HALVES][D][4];       // octets of keys
};

template <unsigned D> struct LaneQuery {
    Octet codes[D / MMA_DEPTH];
    float scale;
};

template <unsigned D> struct Query {
    Octet codes[D / MMA_DEPTH][4];
    float scale; // of the codes, times the scale of the scores

    __device__ __forceinline__ LaneQuery<D> share() const {
        LaneQuery<D> own;
        LS_UNROLL
        for (unsigned step = 0; step < D / MMA_DEPTH; step++) own.codes[step] = codes[step][mma_member()];
        own.scale = scale;
        return own;
    }
};

// A tile of products of codes, with its three byte planes apart until the end. They may wrap; their sum does not.
struct CodeDots {
    int4 high = {}, middle = {}, low = {};

    __device__ __forceinline__ void add(const Octet &upper, const Octet &lower, const Octet &b) {
        const uint4 a_high = {upper.high.x, lower.high.x, upper.high.y, lower.high.y};
        const uint4 a_low = {upper.low.x, lower.low.x, upper.low.y, lower.low.y};
        high = mma_signed(a_high, b.high, high);
        middle = mma_unsigned_signed(a_low, b.high, mma_signed_unsigned(a_high, b.low, middle));
        low = mma_unsigned(a_low, b.low, low);
    }

    // Columns 2t and 2t + 1 of row g, or of row g + 8.
    __device__ __forceinline__ float2 row(unsigned which) const {
        const auto join = [](uint32_t h, uint32_t m, uint32_t l) { return float(int((h * 256 + m) * 256 + l)); };
        return which ? float2{join(high.z, middle.z, low.z), join(high.w, middle.w, low.w)}
                     : float2{join(high.x, middle.x, low.x), join(high.y, middle.y, low.y)};
    }
};

// The keys that a query sees, counted from a chunk's first. They may reach beyond it on either side.
struct KeyRange {
    int begin, end;

    __device__ __forceinline__ KeyRange(unsigned position, unsigned window, unsigned chunk)
        : begin(int(ls_oldest_key(position, window) - chunk * LS_CHUNK)), end(int(position + 1 - chunk * LS_CHUNK)) {}
    __device__ __forceinline__ bool has(int key) const { return begin <= key && key < end; }
    __device__ __forceinline__ bool any() const { return end > 0 && begin < LS_CHUNK; }
    __device__ __forceinline__ bool all() const { return begin <= 0 && end >= LS_CHUNK; }
};

// ---- Where a row's chunks are, and the sizes that the kernels are compiled for ----

template <unsigned D> struct Job {
    ls_op op;
    const ls_batch_row *rows; // these three are null outside a plan
    const ls_cuda_tile *tiles;
    uint8_t *const *pages;
    size_t max_pages;
    unsigned row_count;

    __device__ ls_batch_row row(unsigned r) const { return ls_attention_row(&op.attention, rows, r); }
    __device__ unsigned first_chunk(unsigned position) const {
        return ls_oldest_key(position, op.attention.window) / LS_CHUNK;
    }
    __device__ ls_cuda_tile tile(unsigned index) const {
        const unsigned first = index * LS_CUDA_TILE_ROWS;
        return tiles ? tiles[index] : ls_cuda_tile{first, min(row_count - first, unsigned(LS_CUDA_TILE_ROWS))};
    }
    __device__ Chunk<D> *chunk(const ls_batch_row &row, unsigned index, unsigned kv_head) const {
        const ls_attention_op &a = op.attention;
        if (a.ring) return reinterpret_cast<Chunk<D> *>(a.ring) + size_t(index % a.ring_pages) * a.kv_heads + kv_head;
        uint8_t *page = pages[(a.first_table + row.sequence) * max_pages + index];
        return reinterpret_cast<Chunk<D> *>(page + a.cache_offset) + kv_head;
    }
    __device__ unsigned sharing() const { return op.attention.heads / op.attention.kv_heads; }
    __device__ size_t slot(unsigned row, unsigned head) const { return size_t(row) * op.attention.heads + head; }
    __device__ void *output(unsigned row, unsigned head) const {
        return ls_rows_part(op.dst, row, head * op.attention.head_size, 0).data;
    }
};

template <unsigned D> static Job<D> job_of(const ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    return {*op, pass->rows, pass->tiles, pass->pages, pass->max_pages, unsigned(rows)};
}

// Calls `use` with the padded head size as a constant.
template <typename Use> static auto with_padded_head(size_t head_size, Use use) {
    if (head_size <= 64) return use(std::integral_constant<unsigned, 64>());
    if (head_size <= 128) return use(std::integral_constant<unsigned, 128>());
    return use(std::integral_constant<unsigned, LS_MAX_HEAD>());
}

// Attends row by row, over up to `chunks` each. If it `stores`, each row is of another sequence, and brings its own key
// and value to the cache; otherwise they are there once the previous kernel has finished.
void attend_rows(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t chunks, bool stores);
size_t attend_rows_bytes(const ls_op *op, size_t pairs); // of a row and a chunk

// Attends tile by tile, with the queries in scratch memory as [row][head].
void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t tiles);

#endif
