// A span of integer codes on the tensor cores, for every layout. Lane 4g + t works on rows 2g and 2g + 1 of a panel:
// their words are neighbours in memory, and with interleaved weights they are a gate and the value that it multiplies.
#ifndef LS_BACKEND_CUDA_MATMUL_CODES_CUH
#define LS_BACKEND_CUDA_MATMUL_CODES_CUH

#include "backend/cuda/matmul_input.cuh"

constexpr unsigned MMA_TOKENS = 8;

// A lane's share of 32 columns of a panel, as memory has it: x is for one row, and y for the next.
struct PackedBlock {
    uint2 low, more; // `more` has the high bits, or the second group of 8-bit codes
    uint2 factors;
    uint32_t scales, minima;
};

LS_DEVICE uint2 load_words(const uint8_t *base, ls_plane plane, unsigned group) {
    return reinterpret_cast<const uint2 *>(base + ls_group_place(plane, group))[mma_group()];
}

template <ls_layout L> LS_DEVICE uint32_t load_halves(const uint8_t *unit, ls_term term) {
    return reinterpret_cast<const uint32_t *>(unit + ls_unit_code_bytes(L) + term * LS_HALVES_BYTES)[mma_group()];
}

template <ls_layout L> LS_DEVICE PackedBlock load_block(const uint8_t *span, unsigned b) {
    const uint8_t *block = span + b * LS_BLOCK / ls_block_columns(L) * ls_block_bytes(L);
    PackedBlock packed = {load_words(block, ls_low_plane(L), mma_member()), {}, {}, 0, 0};
    if constexpr (ls_layout_bits(L) == 8) packed.more = load_words(block, ls_low_plane(L), mma_member() + 4);
    if constexpr (ls_high_plane(L).bits != 0) packed.more = load_words(block, ls_high_plane(L), mma_member());
    if constexpr (ls_scale_factors(L) != 0)
        packed.factors = load_words(span, ls_factor_plane(L), b * ls_scale_factors(L) / SPAN_BLOCKS / LS_GROUP);
    if constexpr (ls_layout_has(L, LS_BLOCK_SCALES)) {
        packed.scales = load_halves<L>(block, LS_OF_SCALE);
        if constexpr (ls_layout_has(L, LS_MINIMA)) packed.minima = load_halves<L>(block, LS_OF_MINIMUM);
    }
    return packed;
}

constexpr uint32_t EACH_BYTE = 0x01010101, SIGNS = 0x80 * EACH_BYTE;

LS_DEVICE uint32_t group_field(uint32_t word, ls_plane plane, unsigned group) {
    return word >> ls_group_shift(plane, group) & ((1U << plane.bits) - 1) * EACH_BYTE;
}

// The curve's signed levels for the low nibbles of a word, and for the high ones.
LS_DEVICE uint2 curve_levels(uint32_t word) {
    constexpr uint64_t LOW = LS_CURVE_LOW ^ 0x8080808080808080, HIGH = LS_CURVE_HIGH ^ 0x8080808080808080;
    const auto four = [](uint32_t nibbles, uint32_t halves) {
        return __byte_perm(__byte_perm(uint32_t(LOW), LOW >> 32, nibbles),
                           __byte_perm(uint32_t(HIGH), HIGH >> 32, nibbles), halves);
    };
    const uint32_t halves = (word >> 1 & 0x44444444) | 0x32103210;
    const uint32_t first = four(word, halves), second = four(word >> 16, halves >> 16);
    return {__byte_perm(first, second, 0x6420), __byte_perm(first, second, 0x7531)};
}

// A row's groups t and t + 4 of block b, as signed bytes. Ternary codes keep their offset, and Q4's come times 16.
template <ls_layout L> LS_DEVICE uint2 unpack_row(uint32_t low, uint32_t more, unsigned b) {
    constexpr uint32_t HIGH_NIBBLES = 0xF0 * EACH_BYTE;
    const auto group = [&](unsigned g) {
        g += b * LS_BLOCK % ls_block_columns(L) / LS_GROUP;
        uint32_t codes = group_field(low, ls_low_plane(L), g);
        if constexpr (ls_high_plane(L).bits != 0)
            codes |= group_field(more >> ls_group_shift(ls_high_plane(L), mma_member()), ls_high_plane(L), g)
                     << ls_low_bits(L);
        if (ls_layout_is_ternary(L) || ls_layout_offset(L) == 0) return codes;
        return (codes + (128 - ls_layout_offset(L)) * EACH_BYTE) ^ SIGNS;
    };
    if constexpr (L == LS_LAYOUT_Q8)
        return {low ^ SIGNS, more ^ SIGNS};
    else if constexpr (L == LS_LAYOUT_Q4)
        return {(low << 4 & HIGH_NIBBLES) ^ SIGNS, (low & HIGH_NIBBLES) ^ SIGNS};
    else if constexpr (ls_layout_has(L, LS_CURVED))
        return curve_levels(low);
    else
        return {group(0), group(4)};
}

LS_DEVICE float2 two_halves(uint32_t bits) { return unpack_pair(bits, LS_F16); }

// A lane's sums for two rows by two tokens, in the order of the mma's result: within a span, and of whole spans.
// They are integers for as long as one scale serves.
template <ls_layout L> using Dots = std::conditional_t<ls_layout_has(L, LS_BLOCK_SCALES), float4, int4>;
template <ls_layout L> using Sums = std::conditional_t<L == LS_LAYOUT_TERNARY, int4, float4>;

// sums + inputs * rows, where `inputs` are for the two tokens, by row and token.
LS_DEVICE float4 add_scaled(float4 sums, float4 inputs, uint32_t rows) {
    const float2 scales = two_halves(rows);
    return {fmaf(inputs.x, scales.x, sums.x), fmaf(inputs.y, scales.x, sums.y), fmaf(inputs.z, scales.y, sums.z),
            fmaf(inputs.w, scales.y, sums.w)};
}

// `even` and `odd` are the spans of tokens 2t and 2t + 1.
template <ls_layout L> LS_DEVICE Dots<L> start_span(const CodeSpan &even, const CodeSpan &odd) {
    if constexpr (ls_layout_is_ternary(L))
        return {even.token.start, odd.token.start, even.token.start, odd.token.start};
    else
        return {};
}

// Adds the products of block b, whose `codes` are those of token g. `i` is b, or any number that leaves its remainder
// by 4.
template <ls_layout L>
LS_DEVICE void add_block(Dots<L> &sums, const PackedBlock &w, unsigned b, unsigned i, uint2 codes,
                         const InputSpan<L> &even, const InputSpan<L> &odd) {
    const uint2 upper = unpack_row<L>(w.low.x, w.more.x, i), lower = unpack_row<L>(w.low.y, w.more.y, i);
    const uint4 weights = {upper.x, lower.x, upper.y, lower.y};
    if constexpr (ls_layout_is_ternary(L)) {
        sums = mma_signed(weights, codes, sums);
    } else if constexpr (ls_scale_factors(L) != 0) {
        const auto add = [&](int4 dots, unsigned j) {
            const auto factor = [j](uint32_t word) {
                return int(int8_t(group_field(word, ls_factor_plane(L), 0) >> j % LS_GROUP * 8));
            };
            const int2 f = {factor(w.factors.x), factor(w.factors.y)};
            sums = {sums.x + dots.x * f.x, sums.y + dots.y * f.x, sums.z + dots.z * f.y, sums.w + dots.w * f.y};
        };
        if constexpr (ls_layout_has(L, LS_FACTORS_32)) {
            add(mma_signed(weights, codes, {}), i);
        } else {
            add(mma_signed_16({upper.x, lower.x}, codes.x), 2 * i);
            add(mma_signed_16({upper.y, lower.y}, codes.y), 2 * i + 1);
        }
    } else {
        // A dot that starts at these bits is the float MAGIC + dot. For Q4's codes its last place is a sixteenth.
        constexpr float MAGIC = L == LS_LAYOUT_Q4 ? LS_MAGIC / 16 : LS_MAGIC;
        const int start = __float_as_int(MAGIC);
        const int4 dots = mma_signed(weights, codes, {start, start, start, start});
        const auto scaled = [b](int dot, const CodeSpan &x) {
            return fmaf(__int_as_float(dot), x.scales[b], -MAGIC * x.scales[b]);
        };
        sums = add_scaled(sums, {scaled(dots.x, even), scaled(dots.y, odd), scaled(dots.z, even), scaled(dots.w, odd)},
                          w.scales);
        if constexpr (ls_layout_has(L, LS_MINIMA))
            sums = add_scaled(sums, {even.totals[b], odd.totals[b], even.totals[b], odd.totals[b]}, w.minima);
    }
}

// What a lane needs of a span besides its blocks.
struct SpanEnd {
    uint32_t scales, minima;
    uint2 minimum_factors[4];
};

template <ls_layout L> LS_DEVICE SpanEnd load_span_end(const uint8_t *span) {
    SpanEnd end = {};
    if constexpr (ls_layout_has(L, LS_SPAN_SCALES)) end.scales = load_halves<L>(span, LS_OF_SCALE);
    if constexpr (ls_layout_has(L, LS_SPAN_SCALES) && ls_layout_has(L, LS_MINIMA)) {
        constexpr unsigned GROUPS = ls_scale_factors(L) / LS_GROUP;
        end.minima = load_halves<L>(span, LS_OF_MINIMUM);
        LS_UNROLL
        for (unsigned g = 0; g < GROUPS; g++) {
            const uint2 words = load_words(span, ls_factor_plane(L), GROUPS + g);
            end.minimum_factors[g] = {group_field(words.x, ls_factor_plane(L), GROUPS + g),
                                      group_field(words.y, ls_factor_plane(L), GROUPS + g)};
        }
    }
    return end;
}

template <ls_layout L>
LS_DEVICE Sums<L> end_span(Dots<L> dots, const SpanEnd &end, const InputSpan<L> &even, const InputSpan<L> &odd) {
    if constexpr (ls_layout_has(L, LS_SPAN_SCALES)) {
        const auto scaled = [&](int4 d) {
            return float4{float(d.x) * even.token.scale, float(d.y) * odd.token.scale, float(d.z) * even.token.scale,
                          float(d.w) * odd.token.scale};
        };
        float4 sums = add_scaled({}, scaled(dots), end.scales);
        if constexpr (ls_layout_has(L, LS_MINIMA)) {
            int4 bases = {};
            LS_UNROLL
            for (unsigned g = 0; g < ls_scale_factors(L) / LS_GROUP; g++) {
                const auto add = [g](int base, const SummedSpan &x, int factors) {
                    const int2 four = reinterpret_cast<const int2 *>(x.sums)[g];
                    return __dp2a_hi(four.y, factors, __dp2a_lo(four.x, factors, base));
                };
                const uint2 f = end.minimum_factors[g];
                bases = {add(bases.x, even, f.x), add(bases.y, odd, f.x), add(bases.z, even, f.y),
                         add(bases.w, odd, f.y)};
            }
            sums = add_scaled(sums, scaled(bases), end.minima);
        }
        return sums;
    } else {
        return dots;
    }
}

#endif
