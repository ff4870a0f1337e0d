// A matmul's input, as its kernels load it: for each span, the tokens in groups of TOKENS, which is 1 or MMA_TOKENS.
#ifndef LS_BACKEND_CUDA_MATMUL_INPUT_CUH
#define LS_BACKEND_CUDA_MATMUL_INPUT_CUH

#include "backend/cuda/matmul/grid.cuh"

#include <type_traits>

// ---- Quantizing to int8, a span to a warp ----

// That of the lane's block of columns or, if `block` is 0, of the whole row.
LS_DEVICE ls_quantizer lane_quantizer(const Eight &x, unsigned block, ls_quantizer row) {
    if (block == 0) return row;
    const uint32_t size = largest_magnitude(x);
    return ls_block_quantizer(block == LS_BLOCK ? quad_max(size) : __reduce_max_sync(ALL_LANES, size));
}

LS_DEVICE uint2 quantize_eight(const Eight &x, ls_quantizer q) {
    const auto two = [&](unsigned i) {
        return __byte_perm(low_code_bits(q, x.at[i]), low_code_bits(q, x.at[i + 1]), 0x40);
    };
    const uint32_t kept = q.multiplier == 0 ? 0 : UINT32_MAX;
    return {__byte_perm(two(0), two(2), 0x5410) & kept, __byte_perm(two(4), two(6), 0x5410) & kept};
}

LS_DEVICE bool is_whole(const int8_t *codes, int64_t left) {
    return left >= PER_LANE && reinterpret_cast<uintptr_t>(codes) % sizeof(uint2) == 0;
}

// A lane's eight codes, and the scales of their block and of their span. Those differ only if the first is a sub-scale.
struct EightCodes {
    uint2 bytes;
    float scale, span_scale;
};

// `row` is the quantizer of a layout that has one for the whole row.
template <ls_layout L> LS_DEVICE EightCodes quantize_span(const Eight &x, ls_quantizer row) {
    if constexpr (ls_input_has_subscales(L)) {
        const uint32_t size = largest_magnitude(x), block_size = quad_max(size);
        const ls_quantizer whole = ls_range_quantizer(__reduce_max_sync(ALL_LANES, size), LS_INT8_LIMIT);
        const uint2 trial = quantize_eight(x, whole);
        const uint32_t squares =
            __reduce_add_sync(ALL_LANES, __dp4a(int(trial.x), int(trial.x), __dp4a(int(trial.y), int(trial.y), 0)));
        // Each lane works out one sub-scale's quantizers, so no division waits for the one that is chosen. Of those
        // that ls_top_subscale would pass, the top has the largest multiplier and the least scale.
        unsigned k = lane_id() % LS_LARGEST_SUBSCALE + 1;
        asm("" : "+r"(k)); // a division that is known to be short becomes a call, which keeps spans from overlapping
        const bool passes = squares <= ls_most_squares(k);
        const ls_quantizer tried = ls_span_quantizer(whole, k);
        const ls_quantizer span = {
            ls_from_bits(__reduce_max_sync(ALL_LANES, passes ? ls_bits(tried.multiplier) : 0)),
            ls_from_bits(__reduce_min_sync(ALL_LANES, passes ? ls_bits(tried.scale) : UINT32_MAX))};
        const int subscale = ls_input_subscale(span, block_size);
        const ls_quantizer own = {__shfl_sync(ALL_LANES, ls_subscale_quantizer(span, k).multiplier, subscale - 1),
                                  float(subscale)};
        return {quantize_eight(x, own), own.scale, span.scale};
    } else {
        const ls_quantizer q = lane_quantizer(x, ls_input_block(L), row);
        return {quantize_eight(x, q), q.scale, q.scale};
    }
}

// Eight codes, of which `left` exist; the rest are zeros.
LS_DEVICE uint2 load_codes(const int8_t *codes, int64_t left) {
    if (is_whole(codes, left)) return *reinterpret_cast<const uint2 *>(codes);
    uint64_t bytes = 0;
    for (int i = 0; i < min(left, int64_t(PER_LANE)); i++) bytes |= uint64_t(uint8_t(codes[i])) << 8 * i;
    return {uint32_t(bytes), uint32_t(bytes >> 32)};
}

LS_DEVICE void save_codes(int8_t *codes, int64_t left, uint2 eight) {
    if (is_whole(codes, left)) {
        *reinterpret_cast<uint2 *>(codes) = eight;
        return;
    }
    const uint64_t bytes = uint64_t(eight.y) << 32 | eight.x;
    for (int i = 0; i < min(left, int64_t(PER_LANE)); i++) codes[i] = int8_t(bytes >> 8 * i);
}

// ---- The quantized input ----

constexpr unsigned SPAN_BLOCKS = LS_SPAN / LS_BLOCK, CHAIN_LENGTH = LS_SPAN / LS_CHAINS, MMA_TOKENS = 8;

// Codes that have an offset are the quickest to unpack at the top of their bytes, this many times too large.
template <ls_layout L>
constexpr int CODE_FACTOR = L == LS_LAYOUT_Q4 || (ls_layout_has(L, LS_BLOCK_GRID) && !ls_layout_has(L, LS_CODEBOOK))
                                ? 256 >> ls_layout_bits(L)
                                : 1;

// A dot of such codes that starts at the bits of this is the float DOT_ORIGIN + the true dot.
template <ls_layout L> constexpr float DOT_ORIGIN = LS_MAGIC / CODE_FACTOR<L>;

template <ls_layout L> constexpr bool SCALES_EACH_BLOCK = ls_input_block(L) == LS_BLOCK;

// Of a token, for a block or a whole span.
struct alignas(8) InputScale {
    float scale;
    union {
        float origin;  // -DOT_ORIGIN * scale
        int32_t start; // -(sum of this span's codes), which takes away the ternary codes' offset
    };
};

// Of tokens 2t and 2t + 1.
struct alignas(16) InputScales {
    InputScale even, odd;
};

// What weights with minima or centres need besides.
template <unsigned TOKENS> struct CodeSums {
    union {
        float totals[SPAN_BLOCKS][TOKENS];            // of each block's codes, times their scale
        int16_t sums[TOKENS][LS_SPAN / 16];           // of the codes that each sub-scale serves
        __half halves[TOKENS][SPAN_BLOCKS / 2][2][2]; // of two blocks' codes: those sums' even parts, and the rest
    };
};
struct NoCodeSums {};

template <ls_layout L, unsigned TOKENS>
struct alignas(16) CodeSpan
    : std::conditional_t<ls_layout_has(L, LS_MINIMA | LS_CENTRES), CodeSums<TOKENS>, NoCodeSums> {
    static constexpr unsigned BLOCK_WORDS = LS_BLOCK / LS_GROUP, HALF_WORDS = BLOCK_WORDS / 2;
    // The index in `scales` of the whole span's. An unused one follows it, to round the size up.
    static constexpr unsigned WHOLE = ls_input_has_subscales(L) ? SPAN_BLOCKS : 0;

    uint32_t words[SPAN_BLOCKS][TOKENS * BLOCK_WORDS];
    InputScale scales[ls_layout_has(L, LS_BLOCK_SCALES) ? SPAN_BLOCKS : WHOLE + 2][TOKENS];

    // Where in its block a token has a group of four columns. A lane's two words are neighbours.
    LS_DEVICE unsigned word_of(unsigned token, unsigned group) {
        return (token * HALF_WORDS + group % HALF_WORDS) * 2 + group / HALF_WORDS;
    }

    // A lone token stands in all the columns of an mma.
    LS_DEVICE unsigned even_token() { return 2 * mma_member() % TOKENS; }
    LS_DEVICE unsigned odd_token() { return (2 * mma_member() + 1) % TOKENS; }

    // The lane's share of token g.
    __device__ __forceinline__ uint2 codes(unsigned block) const {
        return *reinterpret_cast<const uint2 *>(words[block] + word_of(mma_group() % TOKENS, mma_member()));
    }

    __device__ __forceinline__ InputScales lane_scales(unsigned block = WHOLE) const {
        if constexpr (TOKENS == 1)
            return {scales[block][0], scales[block][0]};
        else
            return *reinterpret_cast<const InputScales *>(&scales[block][even_token()]);
    }

    // By a warp.
    __device__ __forceinline__ void store(unsigned token, EightCodes codes) {
        const uint2 eight = codes.bytes;
        const float scale = codes.scale;
        words[mma_group()][word_of(token, 2 * mma_member())] = eight.x;
        words[mma_group()][word_of(token, 2 * mma_member() + 1)] = eight.y;
        constexpr int ONES = 0x01010101;
        [[maybe_unused]] int sum = __dp4a(int(eight.x), ONES, __dp4a(int(eight.y), ONES, 0));
        InputScale own = {scale, {-DOT_ORIGIN<L> * scale}};
        if constexpr (ls_layout_is_ternary(L)) own.start = -ls_layout_offset(L) * __reduce_add_sync(ALL_LANES, sum);
        if ((SCALES_EACH_BLOCK<L> ? mma_member() : lane_id()) == 0) scales[mma_group()][token] = own;
        if constexpr (ls_input_has_subscales(L))
            if (lane_id() == 0) scales[WHOLE][token].scale = codes.span_scale;
        if constexpr (ls_layout_has(L, LS_CENTRES)) {
            sum = quad_reduce(sum, [](int a, int b) { return a + b; });
            if (mma_member() < 2)
                this->halves[token][mma_group() / 2][mma_member()][mma_group() % 2] =
                    __int2half_rn(sum & (mma_member() ? 1 : ~1));
        }
        if constexpr (ls_layout_has(L, LS_MINIMA)) {
            constexpr unsigned LANES = (ls_layout_has(L, LS_SUBSCALES_16) ? 16 : LS_BLOCK) / PER_LANE;
            LS_UNROLL
            for (unsigned step = 1; step < LANES; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
            if (lane_id() % LANES) return;
            if (ls_layout_has(L, LS_BLOCK_SCALES))
                this->totals[lane_id() / LANES][token] = float(sum) * scale;
            else
                this->sums[token][lane_id() / LANES] = int16_t(sum);
        }
    }
};

template <unsigned TOKENS> struct alignas(16) FloatSpan {
    float chains[TOKENS][LS_CHAINS][CHAIN_LENGTH + 4]; // padded, so that the chains' loads fall in different banks

    __device__ __forceinline__ void store(unsigned token, const Eight &x) {
        LS_UNROLL
        for (unsigned c = 0; c < LS_CHAINS; c++)
            reinterpret_cast<float2 *>(chains[token][c])[lane_id()] = {x.at[c], x.at[c + LS_CHAINS]};
    }
};

// The input is in atoms (grid.cuh) for 16-bit weights, and for any that go through wgmma. A span of int8 is two blocks
// of those, and one of f16 four.
LS_CONSTANT bool takes_bytes(ls_layout l) { return l == LS_LAYOUT_TERNARY || l == LS_LAYOUT_K6; }
LS_CONSTANT unsigned atom_blocks(ls_layout l) { return takes_bytes(l) ? GRID_BLOCKS / 2 : GRID_BLOCKS; }

template <ls_layout L, unsigned TOKENS = MMA_TOKENS, bool ATOMS = L == LS_LAYOUT_GRID>
using InputSpan = std::conditional_t<ATOMS, AtomSpan<TOKENS, atom_blocks(L)>,
                                     std::conditional_t<L == LS_LAYOUT_F32, FloatSpan<TOKENS>, CodeSpan<L, TOKENS>>>;

#endif
