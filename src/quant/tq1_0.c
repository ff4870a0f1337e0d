/* TQ1_0: 256 weights of scale * (digit - 1). The digits are of base 3. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t first[32], second[16], last[4];
    ls_half_bytes scale;
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    uint8_t *codes = ls_read_trits(out.codes, b->first, sizeof b->first, 5);
    codes = ls_read_trits(codes, b->second, sizeof b->second, 5);
    ls_read_trits(codes, b->last, sizeof b->last, 4);
}

LS_BLOCK_FORMAT(tq1_0, 34, LS_SPAN, LS_LAYOUT_TERNARY_SPANS, .randomize = ls_random_ternary_row);
