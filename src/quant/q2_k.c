/* Q2_K: 256 weights of scale * sub-scale * code - minimum * sub-scale, with two 4-bit sub-scales for each 16. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t subscales[16], codes[64];
    ls_half_bytes scale, minimum;
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    *out.minima = ls_read_half(b->minimum) ^ LS_F16_SIGN;
    ls_read_nibbles((uint8_t *)out.subscales, b->subscales);
    ls_read_bit_pairs(out.codes, b->codes);
}

LS_BLOCK_FORMAT(q2_k, 10, LS_SPAN, LS_LAYOUT_K2, .randomize = ls_random_row);
