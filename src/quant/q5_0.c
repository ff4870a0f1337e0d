/* Q5_0: 32 weights of scale * (code - 16). */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    ls_half_bytes scale;
    uint8_t fifth_bits[4], nibbles[16];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    ls_read_nibbles(out.codes, b->nibbles);
    ls_read_fifth_bits(out.codes, b->fifth_bits);
}

LS_BLOCK_FORMAT(q5_0, 6, LS_BLOCK, LS_LAYOUT_Q5, .randomize = ls_random_row);
