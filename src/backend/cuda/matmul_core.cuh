// The arithmetic that the matmul kernels share. Lane 4g + t works on rows 2g and 2g + 1 of a panel: their words are
// neighbours in memory, and with interleaved weights they are a gate and the value that it multiplies.
#ifndef LS_BACKEND_CUDA_MATMUL_CORE_CUH
#define LS_BACKEND_CUDA_MATMUL_CORE_CUH

#include "backend/cuda/matmul_input.cuh"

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
    if constexpr (ls_layout_is_ternary(L))
        return {x >> shift & LOW_PAIRS, y >> shift & LOW_PAIRS, x >> (shift + 2) & LOW_PAIRS,
                y >> (shift + 2) & LOW_PAIRS};
    else if constexpr (L == LS_LAYOUT_Q4)
        return {(x << 4 & HIGH_NIBBLES) ^ SIGNS, (y << 4 & HIGH_NIBBLES) ^ SIGNS, (x & HIGH_NIBBLES) ^ SIGNS,
                (y & HIGH_NIBBLES) ^ SIGNS};
    else
        return {x ^ SIGNS, y ^ SIGNS, w.second.x ^ SIGNS, w.second.y ^ SIGNS};
}

LS_DEVICE float2 two_halves(uint32_t bits) { return unpack_pair(bits, LS_F16); }

// A lane's sums for two rows by two tokens, in the order of the mma's result: within a span, and of whole spans.
// They are integers for as long as one scale serves.
template <ls_layout L> using Dots = std::conditional_t<ls_layout_is_ternary(L), int4, float4>;
template <ls_layout L> using Sums = std::conditional_t<L == LS_LAYOUT_TERNARY, int4, float4>;

// `even` and `odd` are the spans of tokens 2t and 2t + 1.
template <ls_layout L> LS_DEVICE Dots<L> start_span(const CodeSpan &even, const CodeSpan &odd) {
    if constexpr (ls_layout_is_ternary(L))
        return {even.token.start, odd.token.start, even.token.start, odd.token.start};
    else
        return {};
}

template <ls_layout L> LS_DEVICE uint32_t load_span_scales(const ls_matrix &w, size_t panel, unsigned span) {
    if constexpr (L == LS_LAYOUT_TERNARY_SPANS)
        return reinterpret_cast<const uint32_t *>(ls_panel_span_scales(&w, panel, span))[mma_group()];
    else
        return 0;
}

template <ls_layout L>
LS_DEVICE Sums<L> end_span(Dots<L> dots, uint32_t span_scales, const CodeSpan &even, const CodeSpan &odd) {
    if constexpr (L == LS_LAYOUT_TERNARY_SPANS) {
        const float2 scales = two_halves(span_scales);
        const auto scaled = [](int dot, const CodeSpan &x, float scale) {
            return fmaf(float(dot) * x.token.scale, scale, 0.0F);
        };
        return {scaled(dots.x, even, scales.x), scaled(dots.y, odd, scales.x), scaled(dots.z, even, scales.y),
                scaled(dots.w, odd, scales.y)};
    } else {
        return dots;
    }
}

// Adds a block's products. `token_scales` are those of tokens 2t and 2t + 1.
template <ls_layout L>
LS_DEVICE void add_block(Dots<L> &sums, uint4 weights, float2 row_scales, uint2 codes, float2 token_scales) {
    if constexpr (ls_layout_is_ternary(L)) {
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
        return unpack_pair(reinterpret_cast<const uint32_t *>(span)[i], L == LS_LAYOUT_F16 ? LS_F16 : LS_BF16);
    }
}

// The products of an even row and the next, from their totals.
template <ls_layout L, typename Total>
LS_DEVICE float2 scale_rows(Total upper, Total lower, const ls_matrix &w, unsigned row,
                            const InputSpan<L> &first_span) {
    if constexpr (ls_layout_is_ternary(L)) {
        float2 scales = *reinterpret_cast<const float2 *>(ls_panel_row_scales(&w, row / LS_PANEL) + row % LS_PANEL);
        if constexpr (L == LS_LAYOUT_TERNARY)
            scales = {scales.x * first_span.token.scale, scales.y * first_span.token.scale};
        return {float(upper) * scales.x, float(lower) * scales.y};
    } else {
        return {upper, lower};
    }
}

// Applies the epilogue to the products of an even row and the next.
LS_DEVICE void finish_pair(const ls_op &op, unsigned token, unsigned row, float2 products) {
    const ls_matmul_op &m = op.matmul;
    float *y = static_cast<float *>(ls_row_at(op.dst, token));
    if (m.epilogue == LS_GATE_PAIRS) {
        if (row < m.weights.rows) y[row / 2] = ls_activated(m.activation, products.x) * products.y;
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
            set_float(y, op.dst.type, r, m.epilogue == LS_GATE ? ls_activated(m.activation, y[r]) * product : product);
    }
}

#endif
