// A span of integer codes on the tensor cores, for every layout. Lane 4g + t works on rows 2g and 2g + 1 of a panel:
// their words are neighbours in memory, and with interleaved weights they are a gate and the value that it multiplies.
#ifndef LS_BACKEND_CUDA_MATMUL_CODES_CUH
#define LS_BACKEND_CUDA_MATMUL_CODES_CUH

#include "backend/cuda/matmul/input.cuh"
#include "backend/cuda/matmul/matmul.cuh"

// Calls visit(b) for each 32 columns of such a span. A whole one, which is the usual case, goes UNROLLED at a time.
template <ls_layout L, unsigned UNROLLED, typename Visit> LS_DEVICE void each_block(unsigned blocks, Visit visit) {
    if (ls_layout_has(L, LS_SPAN_SCALES) || (UNROLLED > 1 && blocks == ls_span_blocks(L))) {
#pragma unroll UNROLLED
        for (unsigned b = 0; b < SPAN_BLOCKS; b++) visit(b);
    } else {
#pragma unroll 1
        for (unsigned b = 0; b < blocks * ls_block_columns(L) / LS_BLOCK; b++) visit(b);
    }
}

// The stored block that has columns 32b to 32b + 31.
template <ls_layout L> LS_DEVICE const uint8_t *block_start(const uint8_t *span, unsigned b) {
    return span + ls_span_header_bytes(L) + b * LS_BLOCK / ls_block_columns(L) * ls_block_bytes(L);
}

LS_DEVICE uint2 load_words(const uint8_t *base, ls_plane plane, unsigned group) {
    return reinterpret_cast<const uint2 *>(base + ls_group_place(plane, group))[mma_group()];
}

template <ls_layout L> LS_DEVICE uint32_t load_halves(const uint8_t *unit, ls_term term) {
    return reinterpret_cast<const uint32_t *>(unit + ls_unit_code_bytes(L) + term * LS_HALVES_BYTES)[mma_group()];
}

// (word & mask) ^ flips. Given two constants, the compiler would make two instructions of it.
LS_DEVICE uint32_t masked_and_flipped(uint32_t word, uint32_t mask, uint32_t flips) {
    uint32_t field;
    asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(field) : "r"(word), "r"(mask), "r"(flips));
    return field;
}

LS_DEVICE uint32_t group_field(uint32_t word, ls_plane plane, unsigned group) {
    return word >> ls_group_shift(plane, group) & ((1U << plane.bits) - 1) * EACH_BYTE;
}

// The sizes of half a codebook's levels, which all have one sign.
constexpr uint64_t codebook_sizes(ls_layout l, unsigned half) {
    uint64_t sizes = 0;
    for (unsigned shift = 0; shift < 64; shift += 8) {
        const int level = int8_t(ls_signed_codebook(l, half) >> shift);
        sizes |= uint64_t(level < 0 ? -level : level) << shift;
    }
    return sizes;
}

template <ls_layout L, unsigned HALF> constexpr uint64_t CODEBOOK_SIZES = codebook_sizes(L, HALF);

// The bytes of a table that a word's nibbles pick, in their order. A nibble's top bit gives the byte's sign instead.
template <uint64_t TABLE> LS_DEVICE uint2 pick_bytes(uint32_t word) {
    const auto four = [](uint32_t nibbles) {
        uint32_t bytes;
        asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(uint32_t(TABLE)), "r"(uint32_t(TABLE >> 32)), "r"(nibbles));
        return bytes;
    };
    return {four(word), four(word >> 16)};
}

// The sizes of the levels that are in one half of the codebook, and zeros for the rest.
template <ls_layout L, unsigned HALF> LS_DEVICE uint2 half_codebook(uint32_t word) {
    return pick_bytes<CODEBOOK_SIZES<L, HALF>>(word ^ HALF * 0x88 * EACH_BYTE);
}

template <ls_layout L> constexpr unsigned POSITIVE_HALF = CODEBOOK_SIZES<L, 1> == ls_signed_codebook(L, 1);

// The codebook's signed levels for the low nibbles of a word, and for the high ones.
template <ls_layout L> LS_DEVICE uint2 codebook_levels(uint32_t word) {
    uint2 levels;
    if constexpr (ls_layout_bits(L) < 4) {
        levels = pick_bytes<ls_signed_codebook(L, 0)>(word);
    } else {
        const uint2 above = half_codebook<L, POSITIVE_HALF<L>>(word), below = half_codebook<L, !POSITIVE_HALF<L>>(word);
        levels = {(SIGNS + above.x - below.x) ^ SIGNS, (SIGNS + above.y - below.y) ^ SIGNS};
    }
    return {__byte_perm(levels.x, levels.y, 0x6420), __byte_perm(levels.x, levels.y, 0x7531)};
}

// The codes of group g + t of a stored block, from a row's words of its two planes.
template <ls_layout L> LS_DEVICE uint32_t group_codes(uint32_t low, uint32_t high, unsigned g) {
    uint32_t codes = group_field(low, ls_low_plane(L), g);
    if constexpr (ls_high_plane(L).bits != 0)
        codes |= group_field(high >> ls_group_shift(ls_high_plane(L), mma_member()), ls_high_plane(L), g)
                 << ls_low_bits(L);
    return codes;
}

// A row's groups t and t + 4 of block b, as signed bytes times CODE_FACTOR. Ternary codes keep their offset.
template <ls_layout L> LS_DEVICE uint2 unpack_row(uint32_t low, uint32_t more, unsigned b) {
    constexpr uint32_t HIGH_NIBBLES = 0xF0 * EACH_BYTE;
    const auto group = [&](unsigned g) {
        const uint32_t codes = group_codes<L>(low, more, g + b * LS_BLOCK % ls_block_columns(L) / LS_GROUP);
        if (ls_layout_has(L, LS_ROW_SCALES | LS_CODEBOOK) || ls_layout_offset(L) == 0) return codes;
        return (codes * CODE_FACTOR<L> + (128 - ls_layout_offset(L) * CODE_FACTOR<L>)*EACH_BYTE) ^ SIGNS;
    };
    if constexpr (L == LS_LAYOUT_Q8)
        return {low ^ SIGNS, more ^ SIGNS};
    else if constexpr (CODE_FACTOR<L> == 16)
        return {masked_and_flipped(low << 4, HIGH_NIBBLES, SIGNS), masked_and_flipped(low, HIGH_NIBBLES, SIGNS)};
    else if constexpr (ls_layout_has(L, LS_CODEBOOK))
        return codebook_levels<L>(ls_layout_bits(L) == 4 ? low : group(0) + 16 * group(4));
    else
        return {group(0), group(4)};
}

// ---- The header of a block format's span on the grid ----

constexpr uint32_t SUBSCALE_MASK = (1 << LS_CENTRE_SHIFT) - 1;
constexpr float CENTRE_BIAS = 1024 + 512;

// CENTRE_BIAS plus the centre that each half of a word has.
LS_DEVICE __half2 biased_centres(uint32_t word) {
    return as_halves(masked_and_flipped(word >> LS_CENTRE_SHIFT, 1023 * EACH_HALF, HALVES_1024 | 512 * EACH_HALF));
}

// The sub-scales of block 2 * pair + odd, for a layout with centres and for one without.
template <ls_layout L> LS_DEVICE int2 centred_subscales(const uint8_t *span, unsigned pair, unsigned odd) {
    const uint2 words = load_words(span, ls_grid_subscale_plane(L), pair);
    return {int(words.x >> 16 * odd & SUBSCALE_MASK), int(words.y >> 16 * odd & SUBSCALE_MASK)};
}

template <ls_layout L> LS_DEVICE float2 float_subscales(const uint8_t *span, unsigned pair, unsigned odd) {
    constexpr float TWO_TO_23 = 1 << 23;
    const uint2 words = load_words(span, ls_grid_subscale_plane(L), pair / 2);
    const auto value = [=](uint32_t word) {
        if constexpr (ls_layout_has(L, LS_FP4_CODEBOOK)) // as an exponent, a nibble is its sub-scale * 2^-126
            return ls_from_bits((word >> (8 * pair + 4 * odd) & 15) << 23) * 0x1p126F;
        else
            return ls_from_bits(__byte_perm(word ^ SIGNS, ls_bits(TWO_TO_23), 0x7440 + pair % 2 * 2 + odd)) -
                   (TWO_TO_23 + 128);
    };
    return {value(words.x), value(words.y)};
}

// ---- Blocks ----

LS_DEVICE float2 two_halves(uint32_t bits) { return unpack_pair(bits, LS_F16); }

// A lane's share of 32 columns of a panel. In each pair, x is for one row and y for the next.
struct Block {
    uint4 codes;
    int2 subscales[2]; // for each 16 columns, or just one for all
    float2 scales, minima;
};

template <ls_layout L> LS_DEVICE Block load_block(const uint8_t *span, unsigned b) {
    const uint8_t *block = block_start<L>(span, b);
    const uint2 low = load_words(block, ls_low_plane(L), mma_member());
    uint2 more = {}; // the high bits, or the second group of 8-bit codes
    if constexpr (ls_layout_bits(L) == 8) more = load_words(block, ls_low_plane(L), mma_member() + 4);
    if constexpr (ls_high_plane(L).bits != 0) more = load_words(block, ls_high_plane(L), mma_member());
    const uint2 upper = unpack_row<L>(low.x, more.x, b), lower = unpack_row<L>(low.y, more.y, b);
    Block out = {{upper.x, lower.x, upper.y, lower.y}, {}, {}, {}};
    if constexpr (ls_subscale_count(L) != 0) {
        constexpr unsigned SUBSCALES = ls_subscale_count(L) / SPAN_BLOCKS;
        const uint2 words = load_words(span, ls_subscale_plane(L), b * SUBSCALES / LS_GROUP);
        LS_UNROLL
        for (unsigned i = 0; i < SUBSCALES; i++) {
            const auto subscale = [=](uint32_t word) {
                return int(int8_t(group_field(word, ls_subscale_plane(L), 0) >> (b * SUBSCALES + i) % LS_GROUP * 8));
            };
            out.subscales[i] = {subscale(words.x), subscale(words.y)};
        }
    }
    if constexpr (ls_layout_has(L, LS_CENTRES)) {
        out.subscales[0] = centred_subscales<L>(span, b / 2, b % 2);
    } else if constexpr (ls_layout_has(L, LS_BLOCK_GRID)) {
        out.scales = float_subscales<L>(span, b / 2, b % 2);
    } else if constexpr (ls_layout_has(L, LS_POWERS)) {
        const uchar2 powers = reinterpret_cast<const uchar2 *>(block + ls_unit_code_bytes(L))[mma_group()];
        out.scales = {ls_scale_value(L, powers.x), ls_scale_value(L, powers.y)};
    } else if constexpr (ls_layout_has(L, LS_BLOCK_SCALES)) {
        out.scales = two_halves(load_halves<L>(block, LS_OF_SCALE));
        if constexpr (ls_layout_has(L, LS_MINIMA)) out.minima = two_halves(load_halves<L>(block, LS_OF_MINIMUM));
    }
    return out;
}

// A lane's sums for two rows by two tokens, in the order of the mma's result: within a span, and of whole spans.
// They are integers for as long as one scale serves.
template <ls_layout L> using Dots = std::conditional_t<SCALES_EACH_BLOCK<L>, float4, int4>;
template <ls_layout L> using Sums = std::conditional_t<L == LS_LAYOUT_TERNARY, int4, float4>;

// sums + inputs * rows, where `inputs` are by row and token.
LS_DEVICE float4 add_scaled(float4 sums, float4 inputs, float2 rows) {
    return {fmaf(inputs.x, rows.x, sums.x), fmaf(inputs.y, rows.x, sums.y), fmaf(inputs.z, rows.y, sums.z),
            fmaf(inputs.w, rows.y, sums.w)};
}

template <ls_layout L, unsigned TOKENS> LS_DEVICE Dots<L> start_span(const CodeSpan<L, TOKENS> &x) {
    if constexpr (ls_layout_is_ternary(L)) {
        const InputScales s = x.lane_scales();
        return {s.even.start, s.odd.start, s.even.start, s.odd.start};
    } else {
        return {};
    }
}

template <ls_layout L> LS_DEVICE int4 dot_origins() {
    const int bits = __float_as_int(DOT_ORIGIN<L>);
    return {bits, bits, bits, bits};
}

// The dot started at its origin.
LS_DEVICE float scaled_dot(int dot, InputScale by) { return fmaf(__int_as_float(dot), by.scale, by.origin); }

// For an input with a scale for each block. On the grid all these are integers, and nothing rounds.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE void add_block_dots(float4 &sums, int4 dots, const Block &w, const CodeSpan<L, TOKENS> &x, unsigned b) {
    const InputScales s = x.lane_scales(b);
    sums = add_scaled(
        sums,
        {scaled_dot(dots.x, s.even), scaled_dot(dots.y, s.odd), scaled_dot(dots.z, s.even), scaled_dot(dots.w, s.odd)},
        w.scales);
    if constexpr (ls_layout_has(L, LS_MINIMA)) {
        const float even = x.totals[b][x.even_token()], odd = x.totals[b][x.odd_token()];
        sums = add_scaled(sums, {even, odd, even, odd}, w.minima);
    }
}

template <ls_layout L, unsigned TOKENS>
LS_DEVICE void add_block(Dots<L> &sums, const Block &w, const CodeSpan<L, TOKENS> &x, unsigned b) {
    const uint2 codes = x.codes(b);
    if constexpr (ls_layout_is_ternary(L)) {
        sums = mma_signed(w.codes, codes, sums);
    } else if constexpr (!SCALES_EACH_BLOCK<L>) {
        const auto add = [&](int4 dots, int2 f) {
            sums = {sums.x + dots.x * f.x, sums.y + dots.y * f.x, sums.z + dots.z * f.y, sums.w + dots.w * f.y};
        };
        if constexpr (!ls_layout_has(L, LS_SUBSCALES_16)) {
            add(mma_signed(w.codes, codes, {}), w.subscales[0]);
        } else {
            add(mma_signed_16({w.codes.x, w.codes.y}, codes.x), w.subscales[0]);
            add(mma_signed_16({w.codes.z, w.codes.w}, codes.y), w.subscales[1]);
        }
    } else {
        add_block_dots(sums, mma_signed(w.codes, codes, dot_origins<L>()), w, x, b);
    }
}

// A lone token leaves the tensor cores idle and is bound by unpacking. So each half of a codebook has an mma to itself,
// and the input is put in the nibbles' order instead of the weights in its.
template <ls_layout L, unsigned HALF> LS_DEVICE int4 add_half_codebook(int4 dots, const uint8_t *block, uint2 codes) {
    const uint2 words = load_words(block, ls_low_plane(L), mma_member());
    const uint2 upper = half_codebook<L, HALF>(words.x), lower = half_codebook<L, HALF>(words.y);
    return mma_signed({upper.x, lower.x, upper.y, lower.y}, codes, dots);
}

LS_DEVICE uint2 in_nibble_order(uint2 codes) {
    return {__byte_perm(codes.x, codes.y, 0x5140), __byte_perm(codes.x, codes.y, 0x7362)};
}

// Blocks b and b + 1 for a lone token, as far as they are among the first `blocks`. Two lanes of a quad would meet the
// other two in the same banks, so they load the two blocks the other way round. Each mma then has parts of both, which
// its even and its odd columns keep apart.
template <ls_layout L>
LS_DEVICE void add_two_blocks(float4 &sums, const uint8_t *span, const CodeSpan<L, 1> &x, unsigned b, unsigned blocks) {
    const unsigned swapped = mma_member() / 2, parity = mma_group() % 2;
    const uint2 codes = ls_layout_has(L, LS_CODEBOOK) ? in_nibble_order(x.codes(b + parity)) : x.codes(b + parity);
    int4 dots = dot_origins<L>(), below = {};
    LS_UNROLL
    for (unsigned i = 0; i < 2; i++) {
        const uint32_t present = (i ^ swapped) == parity;
        const uint2 own = {codes.x * present, codes.y * present};
        if constexpr (ls_layout_has(L, LS_CODEBOOK)) {
            const uint8_t *block = block_start<L>(span, b + (i ^ swapped));
            dots = add_half_codebook<L, POSITIVE_HALF<L>>(dots, block, own);
            below = add_half_codebook<L, !POSITIVE_HALF<L>>(below, block, own);
        } else {
            dots = mma_signed(load_block<L>(span, b + (i ^ swapped)).codes, own, dots);
        }
    }
    dots = {dots.x - below.x, dots.y - below.y, dots.z - below.z, dots.w - below.w};
    float4 more = sums;
    add_block_dots(more, {dots.x, dots.x, dots.z, dots.z}, load_block<L>(span, b), x, b);
    if (b == 0 || b < blocks) sums = more;
    add_block_dots(more, {dots.y, dots.y, dots.w, dots.w}, load_block<L>(span, b + 1), x, b + 1);
    if (b + 1 < blocks) sums = more;
}

// A span on the grid for a lone token, where sums have no order. Block b has column b of the mma to itself, so that
// lane 4g + t is left with the dots of blocks 2t and 2t + 1. A short span needs no care: past its end the input is
// zeros.
template <ls_layout L> LS_DEVICE Dots<L> lone_grid_dots(const uint8_t *span, const CodeSpan<L, 1> &x) {
    constexpr bool CODEBOOK = ls_layout_has(L, LS_CODEBOOK);
    const unsigned t = mma_member();
    const uint2 codes = CODEBOOK ? in_nibble_order(x.codes(mma_group())) : x.codes(mma_group());
    int4 chains[2] = {SCALES_EACH_BLOCK<L> ? dot_origins<L>() : int4{}, {}};
    LS_UNROLL
    for (unsigned b = 0; b < SPAN_BLOCKS; b++) {
        const uint32_t present = b == mma_group();
        const uint2 own = {codes.x * present, codes.y * present};
        if constexpr (CODEBOOK) {
            chains[0] = add_half_codebook<L, POSITIVE_HALF<L>>(chains[0], block_start<L>(span, b), own);
            chains[1] = add_half_codebook<L, !POSITIVE_HALF<L>>(chains[1], block_start<L>(span, b), own);
        } else {
            chains[b % 2] = mma_signed(load_block<L>(span, b).codes, own, chains[b % 2]);
        }
    }
    const int4 more = chains[1],
               dots = add_fours(chains[0], CODEBOOK ? int4{-more.x, -more.y, -more.z, -more.w} : more);
    const auto add = [](auto a, auto b) { return a + b; };
    if constexpr (ls_layout_has(L, LS_CENTRES)) {
        const int2 first = centred_subscales<L>(span, t, 0), second = centred_subscales<L>(span, t, 1);
        const int even = quad_reduce(dots.x * first.x + dots.y * second.x, add),
                  odd = quad_reduce(dots.z * first.y + dots.w * second.y, add);
        return {even, even, odd, odd};
    } else {
        const float2 first = float_subscales<L>(span, t, 0), second = float_subscales<L>(span, t, 1);
        const InputScales s = reinterpret_cast<const InputScales *>(x.scales)[t];
        const float even = quad_reduce(fmaf(scaled_dot(dots.x, s.even), first.x, scaled_dot(dots.y, s.odd) * second.x),
                                       add),
                    odd = quad_reduce(fmaf(scaled_dot(dots.z, s.even), first.y, scaled_dot(dots.w, s.odd) * second.y),
                                      add);
        return {even, even, odd, odd};
    }
}

// Half a block of ternary codes, masked where they lie, or nearly. That leaves the two halves 4 and 64 times too large.
LS_DEVICE uint4 masked_trits(uint2 words, unsigned half) {
    const uint32_t mask = (half ? 0xC0 : 0x0C) * EACH_BYTE;
    return {words.x << 2 & mask, words.y << 2 & mask, words.x & mask, words.y & mask};
}

// A whole span of them, in the least time. A short span needs no care: past its end the input's codes are zeros.
template <ls_layout L, unsigned TOKENS> LS_DEVICE int4 ternary_dots(const uint8_t *span, const CodeSpan<L, TOKENS> &x) {
    int4 low = {}, high = {};
    LS_UNROLL
    for (unsigned b = 0; b < ls_span_blocks(L); b++) {
        const uint2 w = load_words(span + b * ls_block_bytes(L), ls_low_plane(L), mma_member());
        low = mma_unsigned_signed(masked_trits(w, 0), x.codes(2 * b), low);
        high = mma_unsigned_signed(masked_trits(w, 1), x.codes(2 * b + 1), high);
    }
    const int4 start = start_span(x);
    const auto join = [](int from, int times_4, int times_64) { return from + (times_4 >> 2) + (times_64 >> 6); };
    return {join(start.x, low.x, high.x), join(start.y, low.y, high.y), join(start.z, low.z, high.z),
            join(start.w, low.w, high.w)};
}

// The same with sub-scales, for a lone token. As in lone_grid_dots, each 32 columns have a column of the mma to
// themselves. A further mma sums their inputs, for the offset.
template <ls_layout L> LS_DEVICE int4 lone_ternary_dots(const uint8_t *span, const CodeSpan<L, 1> &x) {
    const unsigned t = mma_member();
    const uint2 codes = x.codes(mma_group());
    int4 chains[2] = {};
    LS_UNROLL
    for (unsigned b = 0; b < SPAN_BLOCKS; b++) {
        const uint2 w = load_words(block_start<L>(span, b), ls_low_plane(L), t);
        chains[b % 2] = mma_unsigned_signed(masked_trits(w, b % 2), b == mma_group() ? codes : uint2{}, chains[b % 2]);
    }
    const int4 sums = mma_signed({EACH_BYTE, EACH_BYTE, EACH_BYTE, EACH_BYTE}, codes, {});
    const uint2 subscales = load_words(span, ls_subscale_plane(L), t / 2);
    const auto row = [&](int times_4, int times_64, uint32_t four) {
        const uint32_t two = four >> t % 2 * 16;
        return quad_reduce(((times_4 >> 2) - sums.x) * int8_t(two) + ((times_64 >> 6) - sums.y) * int8_t(two >> 8),
                           [](int a, int b) { return a + b; });
    };
    const int even = row(chains[0].x, chains[1].y, subscales.x), odd = row(chains[0].z, chains[1].w, subscales.y);
    return {even, even, odd, odd};
}

// ---- A span's end ----

// The two rows' scales, for a layout that has them for each span.
template <ls_layout L> LS_DEVICE float2 span_scales(const uint8_t *span) {
    if constexpr (ls_layout_is_on_grid(L)) return reinterpret_cast<const float2 *>(span)[mma_group()];
    if constexpr (ls_layout_has(L, LS_SPAN_SCALES)) {
        const float2 stored = two_halves(load_halves<L>(span, LS_OF_SCALE));
        return {stored.x * ls_scale_unit(L), stored.y * ls_scale_unit(L)};
    }
    return {};
}

// What a lane needs of a span besides its blocks.
struct SpanEnd {
    float2 scales;
    uint32_t minima;
    uint2 minimum_subscales[4], centres; // the last are of blocks 2t and 2t + 1, as f16
};

template <ls_layout L> LS_DEVICE SpanEnd load_span_end(const uint8_t *span) {
    SpanEnd end = {};
    end.scales = span_scales<L>(span);
    if constexpr (ls_layout_has(L, LS_CENTRES)) {
        const uint2 words = load_words(span, ls_grid_subscale_plane(L), mma_member());
        const auto centres = [](uint32_t word) { return bits_of(times_plus(biased_centres(word), 1, -CENTRE_BIAS)); };
        end.centres = {centres(words.x), centres(words.y)};
    }
    if constexpr (ls_layout_has(L, LS_SPAN_SCALES) && ls_layout_has(L, LS_MINIMA)) {
        constexpr unsigned GROUPS = ls_subscale_count(L) / LS_GROUP;
        end.minima = load_halves<L>(span, LS_OF_MINIMUM);
        LS_UNROLL
        for (unsigned g = 0; g < GROUPS; g++) {
            const uint2 words = load_words(span, ls_subscale_plane(L), GROUPS + g);
            end.minimum_subscales[g] = {group_field(words.x, ls_subscale_plane(L), GROUPS + g),
                                        group_field(words.y, ls_subscale_plane(L), GROUPS + g)};
        }
    }
    return end;
}

// The whole dots. Each centre multiplies the sum of its block's inputs, which f16 holds in two parts.
template <ls_layout L, unsigned TOKENS>
LS_DEVICE float4 add_centres(int4 dots, uint2 centres, const CodeSpan<L, TOKENS> &x) {
    float4 more = {};
    add_mma(more, {centres.x, centres.y, centres.x, centres.y},
            *reinterpret_cast<const uint2 *>(x.halves[mma_group() % TOKENS][mma_member()]));
    const auto whole = [](int dot, float centred) {
        return float((dot >> (8 - ls_layout_bits(L))) + int(centred) * ls_centre_unit(L));
    };
    return {whole(dots.x, more.x), whole(dots.y, more.y), whole(dots.z, more.z), whole(dots.w, more.w)};
}

template <ls_layout L, unsigned TOKENS>
LS_DEVICE Sums<L> end_span(Dots<L> dots, const SpanEnd &end, const CodeSpan<L, TOKENS> &x) {
    if constexpr (ls_layout_has(L, LS_BLOCK_GRID)) {
        const InputScales s = x.lane_scales();
        if constexpr (ls_layout_has(L, LS_CENTRES))
            return grid_terms(add_centres(dots, end.centres, x), end.scales, {s.even.scale, s.odd.scale});
        else
            return grid_terms(dots, end.scales, {s.even.scale, s.odd.scale});
    } else if constexpr (ls_layout_has(L, LS_SPAN_SCALES)) {
        const InputScales s = x.lane_scales();
        const auto scaled = [&](int4 d) {
            return float4{float(d.x) * s.even.scale, float(d.y) * s.odd.scale, float(d.z) * s.even.scale,
                          float(d.w) * s.odd.scale};
        };
        float4 sums = add_scaled({}, scaled(dots), end.scales);
        if constexpr (ls_layout_has(L, LS_MINIMA)) {
            int4 bases = {};
            LS_UNROLL
            for (unsigned g = 0; g < ls_subscale_count(L) / LS_GROUP; g++) {
                const auto add = [&](int base, unsigned token, int subscales) {
                    const int2 four = reinterpret_cast<const int2 *>(x.sums[token])[g];
                    return __dp2a_hi(four.y, subscales, __dp2a_lo(four.x, subscales, base));
                };
                const uint2 f = end.minimum_subscales[g];
                const unsigned even = x.even_token(), odd = x.odd_token();
                bases = {add(bases.x, even, f.x), add(bases.y, odd, f.x), add(bases.z, even, f.y),
                         add(bases.w, odd, f.y)};
            }
            sums = add_scaled(sums, scaled(bases), two_halves(end.minima));
        }
        return sums;
    } else {
        return dots;
    }
}

#endif
