/* Q3_K: 256 weights of scale * sub-scale * (code - 4), with a 6-bit sub-scale for each 16. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t third_bits[32], codes[64], low_subscales[8], high_subscales[4];
    ls_half_bytes scale;
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    for (size_t j = 0; j < 16; j++) {
        const int low = b->low_subscales[j % 8] >> j / 8 * 4 & 15, high = b->high_subscales[j % 4] >> j / 4 * 2 & 3;
        out.subscales[j] = (int8_t)((high << 4 | low) - 32);
    }
    ls_read_bit_pairs(out.codes, b->codes);
    for (size_t j = 0; j < 8; j++) ls_read_high_field(out.codes + j * LS_BLOCK, b->third_bits, LS_BLOCK, j, 1, 2);
}

LS_BLOCK_FORMAT(q3_k, 11, LS_SPAN, LS_LAYOUT_K3, .randomize = ls_random_row);
