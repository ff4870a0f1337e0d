/* Q8_0: blocks of an f16 scale and 32 signed bytes. */
#include "base/memory.h"
#include "format/draw.h"
#include "format/format.h"

enum { BLOCK_BYTES = 2 + LS_BLOCK, ZERO = 128 };
#define CODE_DEVIATION 73.6F /* of codes spread evenly over -127 .. 127 */

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t blocks = tensor->columns / LS_BLOCK;
    const uint8_t *restrict block = tensor->data + row * blocks * BLOCK_BYTES;
    uint8_t *restrict codes = out.codes;
    for (size_t b = 0; b < blocks; b++, block += BLOCK_BYTES, codes += LS_BLOCK) {
        memcpy(&out.scales[b], block, 2);
        for (size_t i = 0; i < LS_BLOCK; i++) codes[i] = block[2 + i] ^ ZERO;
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

static void draw(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_draw_codes(out.codes, tensor->columns, seed, ZERO - 127, 255);
    ls_draw_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_BLOCK), seed, tensor->deviation / CODE_DEVIATION);
}

const ls_format ls_format_q8_0 = {.name = "q8_0",
                                  .gguf_type = 8,
                                  .block_weights = LS_BLOCK,
                                  .block_bytes = BLOCK_BYTES,
                                  .layout = LS_LAYOUT_Q8,
                                  .unpack = unpack,
                                  .quantize = quantize,
                                  .draw = draw};
