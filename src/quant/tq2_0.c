/* TQ2_0: 256 weights of scale * (code - 1). */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t codes[64];
    ls_half_bytes scale;
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    ls_read_bit_pairs(out.codes, b->codes);
}

static void store(uint8_t *out, ls_row row, size_t columns) {
    block *b = (block *)out;
    for (size_t first = 0; first < columns; first += LS_SPAN, b++) {
        memcpy(b->scale, row.scales + first / LS_SPAN, sizeof b->scale);
        for (size_t e = 0; e < LS_SPAN; e++)
            b->codes[e / 128 * 32 + e % 32] |= row.codes[first + e] << e % 128 / 32 * 2;
    }
}

LS_BLOCK_FORMAT(tq2_0, 35, LS_SPAN, LS_LAYOUT_TERNARY_SPANS, .randomize = ls_random_ternary_row, .store = store,
                .gguf_file_type = 37);
