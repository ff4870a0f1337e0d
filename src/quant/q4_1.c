/* Q4_1: 32 weights of scale * code + minimum. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    ls_half_bytes scale, minimum;
    uint8_t nibbles[16];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    *out.minima = ls_read_half(b->minimum);
    ls_read_nibbles(out.codes, b->nibbles);
}

LS_BLOCK_FORMAT(q4_1, 3, LS_BLOCK, LS_LAYOUT_Q4_MINIMA, .randomize = ls_random_row);
