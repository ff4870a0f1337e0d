/* Q2_0: 64 weights of scale * (code - 1). A byte holds four adjacent codes, the first in its lowest bits. */
#include "quant/blocks.h"
#include "quant/random.h"

enum { WEIGHTS = 64 };

typedef struct {
    ls_half_bytes scale;
    uint8_t codes[WEIGHTS / 4];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    ls_read_adjacent_pairs(out.codes, b->codes, WEIGHTS);
}

LS_BLOCK_FORMAT(q2_0, 42, WEIGHTS, LS_LAYOUT_Q2, .randomize = ls_random_row);
