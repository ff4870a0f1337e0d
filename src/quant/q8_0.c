/* Q8_0: 32 weights of scale * code. */
#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/random.h"

enum { ZERO = 128 };
#define CODE_DEVIATION 73.6F /* of codes spread evenly over -127 .. 127 */

typedef struct {
    ls_half_bytes scale;
    uint8_t codes[LS_BLOCK]; /* signed */
} block;

static void flip_signs(uint8_t *restrict out, const uint8_t *restrict codes) {
    for (size_t i = 0; i < LS_BLOCK; i++) out[i] = codes[i] ^ ZERO;
}

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    flip_signs(out.codes, b->codes);
}

static void store(uint8_t *out, ls_row row, size_t columns) {
    block *b = (block *)out;
    for (size_t i = 0; i < columns / LS_BLOCK; i++, b++) {
        memcpy(b->scale, row.scales + i, sizeof b->scale);
        flip_signs(b->codes, row.codes + i * LS_BLOCK);
    }
}

static void quantize(ls_row out, const float *values, size_t count) {
    for (size_t b = 0; b < count / LS_BLOCK; b++, values += LS_BLOCK) {
        uint32_t size = 0;
        for (size_t i = 0; i < LS_BLOCK; i++) size = LS_MAX(size, ls_magnitude(values[i]));
        const ls_quantizer q = ls_range_quantizer(size, LS_INT8_LIMIT);
        out.scales[b] = ls_f32_to_f16(q.scale);
        for (size_t i = 0; i < LS_BLOCK; i++) out.codes[b * LS_BLOCK + i] = (uint8_t)(ls_quantize(q, values[i]) + ZERO);
    }
}

static void randomize(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_random_codes(out.codes, tensor->columns, seed, ZERO - 127, 255);
    ls_random_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_BLOCK), seed, tensor->deviation / CODE_DEVIATION);
}

LS_BLOCK_FORMAT(q8_0, 8, LS_BLOCK, LS_LAYOUT_Q8, .quantize = quantize, .store = store, .gguf_file_type = 7,
                .randomize = randomize);
