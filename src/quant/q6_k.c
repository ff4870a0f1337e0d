/* Q6_K: 256 weights of scale * sub-scale * (code - 32), with an 8-bit sub-scale for each 16. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t nibbles[2][2][32], high_bits[2][32];
    int8_t subscales[16];
    ls_half_bytes scale;
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    memcpy(out.subscales, b->subscales, sizeof b->subscales);
    for (size_t j = 0; j < 8; j++) {
        ls_read_field(out.codes + j * LS_BLOCK, b->nibbles[j / 4][j % 2], LS_BLOCK, j % 4 / 2 * 4, 4);
        ls_read_high_field(out.codes + j * LS_BLOCK, b->high_bits[j / 4], LS_BLOCK, j % 4 * 2, 2, 4);
    }
}

LS_BLOCK_FORMAT(q6_k, 14, LS_SPAN, LS_LAYOUT_K6, .randomize = ls_random_row);
