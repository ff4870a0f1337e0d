/* Q4_0: 32 weights of scale * (code - 8). */
#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/random.h"

enum { ZERO = 8, LARGEST = 15 };
#define CODE_DEVIATION 4.32F /* of codes spread evenly over -7 .. 7 */

typedef struct {
    ls_half_bytes scale;
    uint8_t nibbles[16];
} block;

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    ls_read_nibbles(out.codes, b->nibbles);
}

static void store(uint8_t *out, ls_row row, size_t columns) {
    block *b = (block *)out;
    for (size_t i = 0; i < columns / LS_BLOCK; i++, b++, row.codes += LS_BLOCK) {
        memcpy(b->scale, row.scales + i, sizeof b->scale);
        ls_write_nibbles(b->nibbles, row.codes);
    }
}

/* The codes reach -8 but only +7, so the scale takes the sign that puts the largest weight on -8. */
static void quantize(ls_row out, const float *values, size_t count) {
    for (size_t b = 0; b < count / LS_BLOCK; b++, values += LS_BLOCK) {
        float extreme = 0;
        for (size_t i = 0; i < LS_BLOCK; i++)
            if (ls_magnitude(values[i]) > ls_magnitude(extreme)) extreme = values[i];
        const ls_quantizer q = ls_range_quantizer(ls_magnitude(extreme), extreme < 0 ? ZERO : -ZERO);
        out.scales[b] = ls_f32_to_f16(q.scale);
        for (size_t i = 0; i < LS_BLOCK; i++) {
            const int32_t code = ls_quantize(q, values[i]) + ZERO;
            out.codes[b * LS_BLOCK + i] = (uint8_t)LS_MIN(code, LARGEST);
        }
    }
}

static void randomize(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_random_codes(out.codes, tensor->columns, seed, ZERO - 7, 15);
    ls_random_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_BLOCK), seed, tensor->deviation / CODE_DEVIATION);
}

LS_BLOCK_FORMAT(q4_0, 2, LS_BLOCK, LS_LAYOUT_Q4, .quantize = quantize, .store = store, .gguf_file_type = 2,
                .randomize = randomize);
