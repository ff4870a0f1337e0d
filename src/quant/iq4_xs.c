/* IQ4_XS: 256 weights of scale * sub-scale * codebook[code], with a 6-bit sub-scale for each 32. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    ls_half_bytes scale;
    uint8_t high_subscales[2], low_subscales[4], nibbles[8][16];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    for (size_t j = 0; j < 8; j++) {
        const int low = b->low_subscales[j / 2] >> j % 2 * 4 & 15, high = b->high_subscales[j / 4] >> j % 4 * 2 & 3;
        out.subscales[j] = (int8_t)((high << 4 | low) - 32);
        ls_read_nibbles(out.codes + j * LS_BLOCK, b->nibbles[j]);
    }
}

LS_BLOCK_FORMAT(iq4_xs, 23, LS_SPAN, LS_LAYOUT_K4_CODEBOOK, .randomize = ls_random_row);
