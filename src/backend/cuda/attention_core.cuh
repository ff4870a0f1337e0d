// Attention over one chunk of keys, by one warp, on the integer tensor cores.
//
// A 16-bit code is a signed high byte and an unsigned low byte, so a product of codes is four products of bytes.
// The cache holds them in the order in which the lanes load them.
#ifndef LS_BACKEND_CUDA_ATTENTION_CORE_CUH
#define LS_BACKEND_CUDA_ATTENTION_CORE_CUH

#include "backend/cuda/floats.cuh"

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

// ls_round(p * LS_MASS_ONE), whose product is exact. If p is NaN, that reaches the result through the unit.
LS_DEVICE uint32_t integer_mass(float p) { return ls_bits(fmaf(p, LS_MASS_ONE, LS_MAGIC)) - LS_MAGIC_BITS; }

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

// A lane serves query g of the tile and, if ROWS is 2, query g + 8.
template <unsigned D, unsigned ROWS> struct ChunkAttention {
    Octet weights[ROWS][CHUNK_HALVES];
    ls_chunk_summary summaries[ROWS];

    // The results of a query that sees none of the chunk mean nothing.
    __device__ __forceinline__ ChunkAttention(const Chunk<D> *chunk, const LaneQuery<D> (&queries)[ROWS],
                                              const KeyRange (&visible)[ROWS]) {
        const unsigned g = mma_group(), t = mma_member();
        // The keys are dealt to the mma's columns so that a lane ends up with the scores of eight adjacent ones,
        // which as weights are just the octet that it has to supply to the second product.
        Eight scores[ROWS][CHUNK_HALVES];
        LS_UNROLL
        for (unsigned n = 0; n < LS_CHUNK / 8; n++) {
            const unsigned half = n / 4, pair = n % 4 * 2, key = half * MMA_DEPTH + g / 2 * 8 + pair + g % 2;
            CodeDots dots;
            LS_UNROLL
            for (unsigned step = 0; step < D / MMA_DEPTH; step++)
                dots.add(queries[0].codes[step], queries[ROWS - 1].codes[step], chunk->keys[step][key][t]);
            LS_UNROLL
            for (unsigned r = 0; r < ROWS; r++) {
                scores[r][half].at[pair] = dots.row(r).x;
                scores[r][half].at[pair + 1] = dots.row(r).y;
            }
        }
        // The usual case is compiled without the masks.
        const bool whole = ROWS > 1 && __all_sync(ALL_LANES, visible[0].all() && visible[ROWS - 1].all());
        LS_UNROLL
        for (unsigned r = 0; r < ROWS; r++)
            summaries[r] = whole ? weigh(weights[r], scores[r], chunk, queries[r].scale, 0, LS_CHUNK)
                                 : weigh(weights[r], scores[r], chunk, queries[r].scale, visible[r].begin - 8 * int(t),
                                         visible[r].end - 8 * int(t));
    }

    // The integer sums of weighted values, for channels 8n + 2t and the next.
    __device__ __forceinline__ CodeDots values(const Chunk<D> *chunk, unsigned n) const {
        CodeDots dots;
        LS_UNROLL
        for (unsigned half = 0; half < CHUNK_HALVES; half++)
            dots.add(weights[0][half], weights[ROWS - 1][half], chunk->values[half][8 * n + mma_group()][mma_member()]);
        return dots;
    }

  private:
#define EACH_KEY(half, i)                                                                                              \
    LS_UNROLL                                                                                                          \
    for (int half = 0; half < int(CHUNK_HALVES); half++) LS_UNROLL                                                     \
    for (int i = 0; i < int(PER_LANE); i++)

    // The visible keys count from this lane's first.
    LS_DEVICE ls_chunk_summary weigh(Octet (&codes)[CHUNK_HALVES], Eight (&x)[CHUNK_HALVES], const Chunk<D> *chunk,
                                     float query_scale, int begin, int end) {
        const auto visible = [=](int half, int i) {
            return unsigned(half * int(MMA_DEPTH) + i - begin) < unsigned(end - begin);
        };
        const auto own = [](const float *scales, int half) {
            return load_eight(scales + half * MMA_DEPTH + 8 * mma_member(), 0, 8);
        };
        float top = -INFINITY;
        EACH_KEY (half, i) {
            const float score = (x[half].at[i] * own(chunk->key_scales, half).at[i]) * query_scale;
            x[half].at[i] = visible(half, i) ? score : -INFINITY;
            top = fmaxf(top, x[half].at[i]);
        }
        top = quad_max(top);

        uint32_t mass = 0, size = 0;
        EACH_KEY (half, i) {
            const float p = ls_exp(x[half].at[i] - top);
            mass += integer_mass(p);
            x[half].at[i] = visible(half, i) ? p * own(chunk->value_scales, half).at[i] : 0.0F;
            size = max(size, ls_magnitude(x[half].at[i]));
        }
        const ls_quantizer q = range_quantizer(quad_max(size), LS_WEIGHT_LIMIT);
        LS_UNROLL
        for (unsigned half = 0; half < CHUNK_HALVES; half++) codes[half] = quantize_octet(x[half], q);
        return {top, ls_chunk_mass(quad_reduce(mass, [](uint32_t a, uint32_t b) { return a + b; })), q.scale};
    }
};

#endif
