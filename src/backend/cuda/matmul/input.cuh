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

// A dot that starts at the bits of this is the float DOT_ORIGIN + dot. Q4's codes come times 16, so the last place of
// its origin is a sixteenth.
template <ls_layout L> constexpr float DOT_ORIGIN = L == LS_LAYOUT_Q4 ? LS_MAGIC / 16 : LS_MAGIC;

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

// What weights with minima need besides.
template <unsigned TOKENS> struct CodeSums {
    union {
        float totals[SPAN_BLOCKS][TOKENS];  // of each block's codes, times their scale
        int16_t sums[TOKENS][LS_SPAN / 16]; // of the codes that each sub-scale serves
    };
};
struct NoCodeSums {};

template <ls_layout L, unsigned TOKENS>
struct alignas(16) CodeSpan : std::conditional_t<ls_layout_has(L, LS_MINIMA), CodeSums<TOKENS>, NoCodeSums> {
    static constexpr unsigned BLOCK_WORDS = LS_BLOCK / LS_GROUP, HALF_WORDS = BLOCK_WORDS / 2;
    // Usually a lane's two words of a block are neighbours. wgmma wants 16 columns of each token, and then the next 16.
    static constexpr bool PAIRED = TOKENS == 1 || !ls_layout_is_ternary(L);

    uint32_t words[SPAN_BLOCKS][TOKENS * BLOCK_WORDS];
    InputScale scales[ls_layout_has(L, LS_BLOCK_SCALES) ? SPAN_BLOCKS : 2][TOKENS]; // the 2 rounds the size up

    // Where in its block a token has a group of four columns.
    LS_DEVICE unsigned word_of(unsigned token, unsigned group) {
        return PAIRED ? (token * HALF_WORDS + group % HALF_WORDS) * 2 + group / HALF_WORDS
                      : (group / HALF_WORDS * TOKENS + token) * HALF_WORDS + group % HALF_WORDS;
    }

    // A lone token stands in all the columns of an mma.
    LS_DEVICE unsigned even_token() { return 2 * mma_member() % TOKENS; }
    LS_DEVICE unsigned odd_token() { return (2 * mma_member() + 1) % TOKENS; }

    // The lane's share of token g.
    __device__ __forceinline__ uint2 codes(unsigned block) const {
        const uint32_t *own = words[block] + word_of(mma_group() % TOKENS, mma_member());
        return PAIRED ? *reinterpret_cast<const uint2 *>(own) : uint2{own[0], own[TOKENS * HALF_WORDS]};
    }

    __device__ __forceinline__ InputScales lane_scales(unsigned block = 0) const {
        if constexpr (TOKENS == 1)
            return {scales[block][0], scales[block][0]};
        else
            return *reinterpret_cast<const InputScales *>(&scales[block][even_token()]);
    }

    // By a warp. `eight` are a lane's adjacent codes, and `scale` is that of their block.
    __device__ __forceinline__ void store(unsigned token, uint2 eight, float scale) {
        words[mma_group()][word_of(token, 2 * mma_member())] = eight.x;
        words[mma_group()][word_of(token, 2 * mma_member() + 1)] = eight.y;
        constexpr int ONES = 0x01010101;
        [[maybe_unused]] int sum = __dp4a(int(eight.x), ONES, __dp4a(int(eight.y), ONES, 0));
        InputScale own = {scale, {-DOT_ORIGIN<L> * scale}};
        if constexpr (ls_layout_is_ternary(L)) own.start = -ls_layout_offset(L) * __reduce_add_sync(ALL_LANES, sum);
        if ((ls_layout_has(L, LS_BLOCK_SCALES) ? mma_member() : lane_id()) == 0) scales[mma_group()][token] = own;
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

template <ls_layout L, unsigned TOKENS = MMA_TOKENS>
using InputSpan = std::conditional_t<L == LS_LAYOUT_GRID, GridSpan<TOKENS>,
                                     std::conditional_t<L == LS_LAYOUT_F32, FloatSpan<TOKENS>, CodeSpan<L, TOKENS>>>;

#endif
