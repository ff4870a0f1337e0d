/* What the formats share that are a row of blocks, each with one scale. A format's own code then deals with a
 * single block, as a struct of bytes in file order. */
#ifndef LS_QUANT_BLOCKS_H
#define LS_QUANT_BLOCKS_H

#include "quant/format.h"

enum { LS_HALF_BLOCK = LS_BLOCK / 2, LS_F16_SIGN = 0x8000 };

#define LS_EACH_BYTE 0x0101010101010101ULL

typedef uint8_t ls_half_bytes[2];

LS_INLINE uint16_t ls_read_half(const ls_half_bytes bytes) { return (uint16_t)(bytes[0] | bytes[1] << 8); }

/* FP8 is E4M3, which has no infinities. */
LS_INLINE float ls_fp8_to_f32(uint8_t byte) {
    const uint32_t size = byte & 0x7F;
    const uint32_t bits = size < 8 ? ls_bits((float)(int32_t)size * 0x1p-9F) : (size << 20) + ls_bits(0x1p-7F);
    return ls_from_bits((size == 0x7F ? LS_NAN_BITS : bits) | (uint32_t)(byte & 0x80) << 24);
}

/* codes[i] = `bits` bits of bytes[i], from `shift` up. */
LS_INLINE void ls_read_field(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t count, size_t shift,
                             unsigned bits) {
    for (size_t i = 0; i < count; i++) codes[i] = bytes[i] >> shift & ((1U << bits) - 1);
}

/* The same, but the field goes on top of the `below` bits that the codes have. */
LS_INLINE void ls_read_high_field(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t count, size_t shift,
                                  unsigned bits, unsigned below) {
    for (size_t i = 0; i < count; i++) codes[i] |= (bytes[i] >> shift & ((1U << bits) - 1)) << below;
}

/* 32 codes from 16 bytes: byte j holds code j in its low half, and code j + 16 in its high half. */
LS_INLINE void ls_read_nibbles(uint8_t *codes, const uint8_t *bytes) {
    ls_read_field(codes, bytes, LS_HALF_BLOCK, 0, 4);
    ls_read_field(codes + LS_HALF_BLOCK, bytes, LS_HALF_BLOCK, 4, 4);
}

/* Here a byte holds two neighbours, the first in its low half. */
LS_INLINE void ls_read_adjacent_nibbles(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        codes[2 * i] = bytes[i] & 0xF;
        codes[2 * i + 1] = bytes[i] >> 4;
    }
}

LS_INLINE void ls_write_nibbles(uint8_t *restrict bytes, const uint8_t *restrict codes) {
    for (size_t j = 0; j < LS_HALF_BLOCK; j++) bytes[j] = (uint8_t)(codes[j] | codes[j + LS_HALF_BLOCK] << 4);
}

/* Bit e of four bytes becomes the fifth bit of code e. */
LS_INLINE void ls_read_fifth_bits(uint8_t *restrict codes, const uint8_t *restrict bytes) {
    for (size_t e = 0; e < LS_BLOCK; e++) codes[e] |= (bytes[e / 8] >> e % 8 & 1) << 4;
}

/* 256 codes from 64 bytes: code e is in byte 32 * (e / 128) + e % 32, the first 32 of each 128 in the lowest bits. */
LS_INLINE void ls_read_bit_pairs(uint8_t *codes, const uint8_t *bytes) {
    for (size_t run = 0; run < LS_SPAN / LS_BLOCK; run++)
        ls_read_field(codes + run * LS_BLOCK, bytes + run / 4 * LS_BLOCK, LS_BLOCK, run % 4 * 2, 2);
}

/* Where a row's unit b starts. */
LS_INLINE ls_row ls_row_unit(ls_row row, ls_layout l, size_t b) {
    return (ls_row){row.codes + b * ls_unit_columns(l), row.scales + b, row.minima + b,
                    row.subscales + b * ls_span_subscales(l)};
}

/* Eight bytes, each with one of these bits as its lowest. */
LS_INLINE uint64_t ls_spread_bits(uint8_t bits) {
    return ((bits * LS_EACH_BYTE & 0x8040201008040201ULL) + 0x7F * LS_EACH_BYTE) >> 7 & LS_EACH_BYTE;
}

/* Codes of base 3. A byte is a fraction, whose digits lie a run apart. Returns the end of the codes that it wrote. */
LS_INLINE uint8_t *ls_read_trits(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t run, size_t digits) {
    for (unsigned power = 1; digits--; power *= 3, codes += run)
        for (size_t i = 0; i < run; i++) codes[i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
    return codes;
}

/* Codes of two bits, four adjacent ones to a byte, the first in its lowest bits. */
LS_INLINE void ls_read_adjacent_pairs(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t count) {
    for (size_t i = 0; i < count / 4; i++) {
        const uint32_t nibbles = (bytes[i] | (uint32_t)bytes[i] << 12) & 0x000F000F;
        const uint32_t four = (nibbles | nibbles << 6) & 0x03030303;
        memcpy(codes + 4 * i, &four, sizeof four);
    }
}

/* Defines ls_format_NAME, from a block's type and the function that unpacks one. Further fields may follow. */
#define LS_FORMAT_OF_BLOCKS(NAME, TYPE, WEIGHTS, LAYOUT, BLOCK, UNPACK, ...)                                           \
    static void unpack_row_of_##NAME(ls_row out, const ls_tensor *tensor, size_t row) {                                \
        const size_t count = tensor->columns / (WEIGHTS);                                                              \
        const BLOCK *blocks = (const BLOCK *)tensor->data + row * count;                                               \
        for (size_t b = 0; b < count; b++)                                                                             \
            UNPACK(ls_row_unit(out, LAYOUT, b *((WEIGHTS) / ls_unit_columns(LAYOUT))), blocks + b);                    \
    }                                                                                                                  \
    const ls_format ls_format_##NAME = {.name = #NAME,                                                                 \
                                        .gguf_type = (TYPE),                                                           \
                                        .block_weights = (WEIGHTS),                                                    \
                                        .block_bytes = sizeof(BLOCK),                                                  \
                                        .layout = (LAYOUT),                                                            \
                                        .unpack = unpack_row_of_##NAME,                                                \
                                        __VA_ARGS__}

/* The same in a file of one format, which calls those `block` and `unpack_block`. */
#define LS_BLOCK_FORMAT(NAME, TYPE, WEIGHTS, LAYOUT, ...)                                                              \
    LS_FORMAT_OF_BLOCKS(NAME, TYPE, WEIGHTS, LAYOUT, block, unpack_block, __VA_ARGS__)

#endif
