/* I2_S: ternary codes 0, 1, 2 for -1, 0, +1, and one f32 scale after the whole tensor.
 * A block is 128 codes in 32 bytes: code e is in byte e % 32, with the first 32 in the highest bits. Blocks run over
 * the flattened tensor, so a row may start inside one. */
#include "base/memory.h"
#include "quant/format.h"
#include "quant/random.h"

enum { BLOCK_WEIGHTS = 128, BLOCK_BYTES = 32, TRAILER_BYTES = 32 };

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    for (size_t column = 0; column < tensor->columns;) {
        const size_t e = row * tensor->columns + column;
        const size_t run = LS_MIN(BLOCK_BYTES - e % BLOCK_BYTES, tensor->columns - column);
        const uint8_t *restrict bytes = tensor->data + e / BLOCK_WEIGHTS * BLOCK_BYTES + e % BLOCK_BYTES;
        uint8_t *restrict codes = out.codes + column;
        const unsigned shift = 6 - 2 * (unsigned)(e % BLOCK_WEIGHTS / BLOCK_BYTES);
        for (size_t i = 0; i < run; i++) codes[i] = bytes[i] >> shift & 3;
        column += run;
    }
}

static void store(uint8_t *out, ls_row row, size_t columns) {
    for (size_t e = 0; e < columns; e++)
        out[e / BLOCK_WEIGHTS * BLOCK_BYTES + e % BLOCK_BYTES] |= row.codes[e]
                                                                  << (6 - e % BLOCK_WEIGHTS / BLOCK_BYTES * 2);
}

const ls_format ls_format_i2_s = {.name = "i2_s",
                                  .gguf_type = 36,
                                  .gguf_file_type = 40,
                                  .block_weights = BLOCK_WEIGHTS,
                                  .block_bytes = BLOCK_BYTES,
                                  .trailer_bytes = TRAILER_BYTES,
                                  .layout = LS_LAYOUT_TERNARY,
                                  .unpack = unpack,
                                  .store = store,
                                  .randomize = ls_random_ternary_row};
