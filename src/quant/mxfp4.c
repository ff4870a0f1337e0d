/* MXFP4: 32 weights of 2^(exponent - 127) * fp4[code]. The layout's levels are twice fp4's, so its exponent is one
 * less. The two least exponents then give scales that are subnormal, and count as zero. */
#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/random.h"

#define MEAN_SQUARE 34.25F /* of the levels */

typedef struct {
    uint8_t exponent;
    uint8_t nibbles[16];
} block;

static uint16_t halved(uint8_t exponent) { return exponent ? exponent - 1 : 0; }

static void unpack_block(ls_row out, const block *b) {
    *out.scales = halved(b->exponent);
    ls_read_nibbles(out.codes, b->nibbles);
}

static void store(uint8_t *out, ls_row row, size_t columns) {
    block *b = (block *)out;
    for (size_t i = 0; i < columns / LS_BLOCK; i++, b++) {
        b->exponent = (uint8_t)(row.scales[i] + 1);
        ls_write_nibbles(b->nibbles, row.codes + i * LS_BLOCK);
    }
}

/* Each scale is one of the two powers of two around the one that would give the tensor's deviation, at such odds that
 * the whole tensor has it. */
static void randomize(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    const float ideal = tensor->deviation / sqrtf(MEAN_SQUARE);
    const uint16_t below = (uint16_t)(ls_bits(ideal) >> 23);
    const float ratio = ideal / ls_from_bits((uint32_t)below << 23), odds = (ratio * ratio - 1) / 3;
    ls_random_codes(out.codes, tensor->columns, seed, 0, 16);
    for (size_t i = 0; i < LS_CEIL_DIV(tensor->columns, LS_BLOCK); i++)
        out.scales[i] = below + ((float)(ls_random(~seed, i) >> 40) * 0x1p-24F < odds);
}

LS_BLOCK_FORMAT(mxfp4, 39, LS_BLOCK, LS_LAYOUT_FP4, .store = store, .randomize = randomize);

static void unpack_apart(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t first = ls_twinned_place(tensor, row) * tensor->columns;
    ls_read_adjacent_nibbles(out.codes, tensor->data + first / 2, tensor->columns);
    for (size_t b = 0; b < tensor->columns / LS_BLOCK; b++)
        out.scales[b] = halved(tensor->exponents[first / LS_BLOCK + b]);
}

const ls_format ls_format_mxfp4_apart = {.name = "mxfp4",
                                         .gguf_type = -1,
                                         .block_weights = LS_BLOCK,
                                         .block_bytes = LS_HALF_BLOCK,
                                         .layout = LS_LAYOUT_FP4,
                                         .unpack = unpack_apart};
