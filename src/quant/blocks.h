/* What the formats share that are a row of blocks, each with one scale. A format's own code then deals with a
 * single block, as a struct of bytes in file order. */
#ifndef LS_QUANT_BLOCKS_H
#define LS_QUANT_BLOCKS_H

#include "quant/format.h"

enum { LS_HALF_BLOCK = LS_BLOCK / 2, LS_F16_SIGN = 0x8000 };

typedef uint8_t ls_half_bytes[2];

LS_INLINE uint16_t ls_read_half(const ls_half_bytes bytes) { return (uint16_t)(bytes[0] | bytes[1] << 8); }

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

/* Defines ls_format_NAME, from the file's type `block` and its function unpack_block. Further fields may follow. */
#define LS_BLOCK_FORMAT(NAME, TYPE, WEIGHTS, LAYOUT, ...)                                                              \
    static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {                                              \
        const size_t count = tensor->columns / (WEIGHTS);                                                              \
        const block *blocks = (const block *)tensor->data + row * count;                                               \
        for (size_t b = 0; b < count; b++) unpack_block(ls_row_unit(out, LAYOUT, b), blocks + b);                      \
    }                                                                                                                  \
    const ls_format ls_format_##NAME = {.name = #NAME,                                                                 \
                                        .gguf_type = (TYPE),                                                           \
                                        .block_weights = (WEIGHTS),                                                    \
                                        .block_bytes = sizeof(block),                                                  \
                                        .layout = (LAYOUT),                                                            \
                                        .unpack = unpack,                                                              \
                                        __VA_ARGS__}

#endif
