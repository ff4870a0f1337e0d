// Packed weights, expanded in registers to what wgmma takes as its A operand. Lane 4g + t does rows 2g and 2g + 1 of a
// panel, and of each 16 columns the four from 4t on.
//
// A code is not converted. Masked where it lies, it is an f16 already: a subnormal, of code * 2^-24. One fma then
// applies the sub-scale, the offset and the centre to two weights, exactly, and leaves them 2^16 times too small. The
// input's scale makes up for that. A mask takes the even columns or the odd ones, so the input is in that order too.
#ifndef LS_BACKEND_CUDA_MATMUL_EXPAND_CUH
#define LS_BACKEND_CUDA_MATMUL_EXPAND_CUH

#include "backend/cuda/matmul/codes.cuh"

constexpr uint32_t EVEN_BYTES = 0xFF * EACH_HALF;

// What a lane loads for a step of wgmma, which is 16 columns of f16 or 32 of int8: a word of each plane for each row.
struct PackedWords {
    uint2 low, high, subscales;
};

template <ls_layout L> constexpr unsigned STEP_COLUMNS = takes_bytes(L) ? 32 : 16;

// Most words serve several steps, so this keeps what it can of the step before.
template <ls_layout L> LS_DEVICE PackedWords load_step(const uint8_t *span, unsigned step, PackedWords words) {
    constexpr ls_plane SUBSCALES = ls_layout_is_on_grid(L) ? ls_grid_subscale_plane(L) : ls_subscale_plane(L);
    const unsigned column = step * STEP_COLUMNS<L>;
    if (column % ls_block_columns(L) == 0) {
        const uint8_t *codes = block_start<L>(span, column / LS_BLOCK);
        words.low = load_words(codes, ls_low_plane(L), mma_member());
        if constexpr (ls_high_plane(L).bits != 0) words.high = load_words(codes, ls_high_plane(L), mma_member());
    }
    if constexpr (SUBSCALES.vectors != 0)
        if (column * SUBSCALES.vectors % LS_SPAN == 0)
            words.subscales = load_words(span, SUBSCALES, column * SUBSCALES.vectors / LS_SPAN);
    return words;
}

// For 16 columns of the lane's two rows, the even one's in the low half.
struct RowFactors {
    __half2 subscales; // times 16, or for FP4 halved
    __half2 origins;   // what a code of 0 expands to
};

template <ls_layout L> LS_DEVICE RowFactors row_factors(uint2 words, unsigned column) {
    constexpr float OFFSET = ls_layout_offset(L) * EXPANDED_UNIT;
    if constexpr (ls_layout_has(L, LS_CENTRES)) {
        constexpr float CENTRE_UNIT = ls_centre_unit(L) * EXPANDED_UNIT;
        const unsigned b = column / LS_BLOCK;
        const uint32_t both = __byte_perm(words.x, words.y, b % 2 ? 0x7632 : 0x5410);
        const __half2 subscales =
            times_plus(as_halves(masked_and_flipped(both, SUBSCALE_MASK * EACH_HALF, HALVES_1024)), 16, -16 * 1024);
        const __half2 centres = times_plus(biased_centres(both), CENTRE_UNIT, -CENTRE_BIAS * CENTRE_UNIT);
        return {subscales, __hfma2(subscales, __float2half2_rn(-OFFSET / 16), centres)};
    } else if constexpr (ls_layout_has(L, LS_FP4_CODEBOOK)) {
        // As an f16's exponent, a nibble is its sub-scale * 2^-14.
        const unsigned b = column / LS_BLOCK, shift = b % 4 * 4;
        const uint32_t both = __byte_perm(words.x, words.y, b / 4 ? 0x7632 : 0x5410);
        const uint32_t exponents = (shift < 10 ? both << (10 - shift) : both >> (shift - 10)) & 0x3C00 * EACH_HALF;
        return {__hmul2(as_halves(exponents), __float2half2_rn(1 << 13)), {}};
    } else if constexpr (ls_layout_is_ternary(L)) {
        return {__float2half2_rn(16), __float2half2_rn(-OFFSET)};
    } else {
        constexpr float BIAS = 1024 + 128;
        const unsigned i = column / (ls_layout_is_on_grid(L) ? LS_BLOCK : ls_subscale_columns(L));
        const uint32_t both = __byte_perm(words.x, words.y, 0x0400 + i % LS_GROUP * 0x0101);
        const __half2 biased = as_halves(masked_and_flipped(both, EVEN_BYTES, HALVES_1024 | 0x80 * EACH_HALF));
        return {times_plus(biased, 16, -16 * BIAS), times_plus(biased, -OFFSET, OFFSET * BIAS)};
    }
}

// The even and the odd columns of a row's group g. `low` and `high` are its words of the two planes.
template <ls_layout L> LS_DEVICE uint2 expand_group(uint32_t low, uint32_t high, unsigned g, RowFactors f, bool odd) {
    const auto own = [odd](__half2 both) { return odd ? __high2half2(both) : __low2half2(both); };
    if constexpr (ls_layout_has(L, LS_FP4_CODEBOOK)) {
        // With its sign and its other three bits moved to those of an f16, a code is its level * 2^-15.
        const uint32_t top = low << (4 - ls_group_shift(ls_low_plane(L), g));
        const uint32_t bytes = (top & SIGNS) | (top >> 3 & 0x0E * EACH_BYTE);
        const __half2 factor = own(f.subscales);
        return {bits_of(__hmul2(as_halves(__byte_perm(bytes, 0, 0x2404)), factor)),
                bits_of(__hmul2(as_halves(bytes & ~EVEN_BYTES), factor))};
    } else {
        const unsigned shift = ls_high_plane(L).bits ? 0 : ls_group_shift(ls_low_plane(L), g);
        const uint32_t codes = ls_high_plane(L).bits ? group_codes<L>(low, high, g) : low;
        const uint32_t mask = ((1U << ls_layout_bits(L)) - 1) * EACH_HALF << shift;
        const __half2 factor =
            own(shift == 4 ? f.subscales : __hmul2(f.subscales, __float2half2_rn(16.0F / float(1 << shift))));
        const auto two = [&](uint32_t bits) {
            return bits_of(__hfma2(as_halves(bits & mask), factor, own(f.origins)));
        };
        return {two(codes), two(codes >> 8)};
    }
}

// Ternary codes become int8 of -64 times their level: those are the top two bits of a byte, with the lower flipped.
constexpr int TRIT_FACTOR = -64;
static_assert(MOST_TRIT_COLUMNS * 2 * 128 * -int64_t(TRIT_FACTOR) <= INT32_MAX);

LS_DEVICE float4 total_value(float4 total) { return total; }
LS_DEVICE float4 total_value(int4 total) {
    const auto value = [](int x) { return float(-(x >> 6)); };
    return {value(total.x), value(total.y), value(total.z), value(total.w)};
}

// Q6_K's integers reach 4,096, which is too much for f16. Each is 256 times a signed byte plus an unsigned one, and
// int8 is twice as quick, so two products take the time of one.
template <ls_layout L>
LS_DEVICE void split_fragment(uint4 &high_bytes, uint4 &low_bytes, const PackedWords &words, unsigned step) {
    const uint2 low = words.low, high = words.high, subscales = words.subscales;
    // Two products to a word. A bias keeps the lower from borrowing.
    const auto four = [=](uint32_t low_word, uint32_t high_word, uint32_t subscale_word, unsigned half) {
        const int subscale = int8_t(subscale_word >> (step % 2 * 2 + half) * 8);
        const uint32_t bytes = group_codes<L>(low_word, high_word, 4 * half);
        const uint32_t origin = 0x8000 * EACH_HALF - subscale * (ls_layout_offset(L) * EACH_HALF);
        const uint32_t even = (bytes & EVEN_BYTES) * subscale + origin,
                       odd = __byte_perm(bytes, 0, 0x4341) * subscale + origin;
        return uint2{__byte_perm(even, odd, 0x7351) ^ SIGNS, __byte_perm(even, odd, 0x6240)};
    };
    const uint2 a = four(low.x, high.x, subscales.x, 0), b = four(low.y, high.y, subscales.y, 0),
                c = four(low.x, high.x, subscales.x, 1), d = four(low.y, high.y, subscales.y, 1);
    high_bytes = {a.x, b.x, c.x, d.x};
    low_bytes = {a.y, b.y, c.y, d.y};
}

// A lane's share of the panel, for a step.
template <ls_layout L> LS_DEVICE uint4 expand_fragment(const PackedWords &words, unsigned step) {
    const unsigned column = step * STEP_COLUMNS<L>, g = column % ls_block_columns(L) / LS_GROUP;
    const uint2 low = words.low;
    if constexpr (L == LS_LAYOUT_TERNARY) {
        const auto four = [](uint32_t word, unsigned group) {
            return masked_and_flipped(word << (6 - ls_group_shift(ls_low_plane(L), group)), 0xC0 * EACH_BYTE,
                                      0x40 * EACH_BYTE);
        };
        return {four(low.x, g), four(low.y, g), four(low.x, g + 4), four(low.y, g + 4)};
    } else {
        const RowFactors f = row_factors<L>(words.subscales, column);
        const uint2 even = expand_group<L>(low.x, words.high.x, g, f, false),
                    odd = expand_group<L>(low.y, words.high.y, g, f, true);
        return {even.x, odd.x, even.y, odd.y};
    }
}

#endif
