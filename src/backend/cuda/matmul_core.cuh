// The arithmetic that the matmul kernels share. Lane 4g + t works on rows 2g and 2g + 1 of a panel: their words are
// neighbours in memory, and with interleaved weights they are a gate and the value that it multiplies.
#ifndef LS_BACKEND_CUDA_MATMUL_CORE_CUH
#define LS_BACKEND_CUDA_MATMUL_CORE_CUH

#include "backend/cuda/matmul_input.cuh"

#include <cuda_fp16.h>

constexpr unsigned MMA_TOKENS = 8;

// A lane's share of 32 columns of a panel, as memory has it.
struct PackedBlock {
    uint2 first, second; // the second only for 8-bit codes
    uint32_t scales;
};

template <ls_layout L> LS_DEVICE PackedBlock load_block(const uint8_t *span, unsigned b) {
    const uint8_t *block = span + b * LS_BLOCK / ls_block_columns(L) * ls_block_bytes(L);
    const uint2 *words = reinterpret_cast<const uint2 *>(block + mma_member() * LS_VECTOR_BYTES) + mma_group();
    PackedBlock packed = {words[0], {}, 0};
    if constexpr (L == LS_LAYOUT_Q8) packed.second = words[4 * LS_VECTOR_BYTES / sizeof(uint2)];
    if constexpr (ls_layout_has_block_scales(L))
        packed.scales = reinterpret_cast<const uint32_t *>(block + ls_block_code_bytes(L))[mma_group()];
    return packed;
}

// Block-scaled codes become signed bytes, the 4-bit ones times 16, so that their dots need no correction.
template <ls_layout L> LS_DEVICE uint4 unpack_block(const PackedBlock &w, unsigned b) {
    constexpr uint32_t SIGNS = 0x80808080, HIGH_NIBBLES = 0xF0F0F0F0, LOW_PAIRS = 0x03030303;
    const uint32_t x = w.first.x, y = w.first.y, shift = b % 2 * 4;
    if constexpr (L == LS_LAYOUT_TERNARY)
        return {x >> shift & LOW_PAIRS, y >> shift & LOW_PAIRS, x >> (shift + 2) & LOW_PAIRS,
                y >> (shift + 2) & LOW_PAIRS};
    else if constexpr (L == LS_LAYOUT_Q4)
        return {(x << 4 & HIGH_NIBBLES) ^ SIGNS, (y << 4 & HIGH_NIBBLES) ^ SIGNS, (x & HIGH_NIBBLES) ^ SIGNS,
                (y & HIGH_NIBBLES) ^ SIGNS};
    else
        return {x ^ SIGNS, y ^ SIGNS, w.second.x ^ SIGNS, w.second.y ^ SIGNS};
}

LS_DEVICE float2 two_halves(uint32_t bits) { return __half22float2(*reinterpret_cast<const __half2 *>(&bits)); }

// A lane's sums for two rows by two tokens, in the order of the mma's result. Ternary sums are integers.
template <ls_layout L> using Sums = std::conditional_t<L == LS_LAYOUT_TERNARY, int4, float4>;

// Adds a block's products. `token_scales` are those of tokens 2t and 2t + 1.
template <ls_layout L>
LS_DEVICE void add_block(Sums<L> &sums, uint4 weights, float2 row_scales, uint2 codes, float2 token_scales) {
    if constexpr (L == LS_LAYOUT_TERNARY) {
        sums = mma_signed(weights, codes, sums);
    } else {
        // A dot that starts at these bits is the float MAGIC + dot. For 4-bit codes its last place is a sixteenth.
        constexpr float MAGIC = L == LS_LAYOUT_Q4 ? LS_MAGIC / 16 : LS_MAGIC;
        const int start = __float_as_int(MAGIC);
        const int4 dots = mma_signed(weights, codes, {start, start, start, start});
        const auto scaled = [](int dot, float scale) { return fmaf(__int_as_float(dot), scale, -MAGIC * scale); };
        sums = {fmaf(scaled(dots.x, token_scales.x), row_scales.x, sums.x),
                fmaf(scaled(dots.y, token_scales.y), row_scales.x, sums.y),
                fmaf(scaled(dots.z, token_scales.x), row_scales.y, sums.z),
                fmaf(scaled(dots.w, token_scales.y), row_scales.y, sums.w)};
    }
}

// Rows 2 * pair and the next, at a column of a span of floats.
template <ls_layout L> LS_DEVICE float2 load_float_pair(const uint8_t *span, unsigned column, unsigned pair) {
    const unsigned i = column * (LS_PANEL / 2) + pair;
    if constexpr (L == LS_LAYOUT_F32) {
        return reinterpret_cast<const float2 *>(span)[i];
    } else {
        const uint32_t bits = reinterpret_cast<const uint32_t *>(span)[i];
        return L == LS_LAYOUT_F16 ? two_halves(bits)
                                  : float2{ls_from_bits(bits << 16), ls_from_bits(bits & 0xFFFF0000)};
    }
}

LS_DEVICE float2 ternary_row_scales(const ls_matrix &w, unsigned row) {
    return *reinterpret_cast<const float2 *>(ls_panel_row_scales(&w, row / LS_PANEL) + row % LS_PANEL);
}

LS_DEVICE float2 scale_ternary(int2 sums, float2 row_scales, float token_scale) {
    return {float(sums.x) * (row_scales.x * token_scale), float(sums.y) * (row_scales.y * token_scale)};
}

// Applies the epilogue to the products of an even row and the next.
LS_DEVICE void finish_pair(const ls_op &op, unsigned token, unsigned row, float2 products) {
    const ls_matmul &m = op.matmul;
    float *y = op.dst.data + token * op.dst.stride;
    if (m.epilogue == LS_GATE_PAIRS) {
        if (row < m.weights.rows) y[row / 2] = ls_activate(m.activation, products.x) * products.y;
        return;
    }
    LS_UNROLL
    for (unsigned r = row; r < row + 2; r++) {
        const float product = r == row ? products.x : products.y;
        if (r >= m.weights.rows) break;
        // Each element gets one addition, rounded and flushed like any other; as an atomic, nobody waits for its load.
        if (m.epilogue == LS_ADD)
            atomicAdd(y + r, product);
        else
            y[r] = m.epilogue == LS_GATE ? ls_activate(m.activation, y[r]) * product : product;
    }
}

#endif
