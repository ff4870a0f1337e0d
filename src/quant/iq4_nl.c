/* IQ4_NL: 32 weights of scale * codebook[code]. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    ls_half_bytes scale;
    uint8_t nibbles[16];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    ls_read_nibbles(out.codes, b->nibbles);
}

LS_BLOCK_FORMAT(iq4_nl, 20, LS_BLOCK, LS_LAYOUT_Q4_CODEBOOK, .randomize = ls_random_row);
