/* Q4_0: blocks of an f16 scale and 16 bytes. Byte j holds code j in its low half and code j + 16 in its high half. */
#include "base/memory.h"
#include "format/draw.h"
#include "format/format.h"

enum { HALF = LS_BLOCK / 2, BLOCK_BYTES = 2 + HALF, ZERO = 8, LARGEST = 15 };
#define CODE_DEVIATION 4.32F /* of codes spread evenly over -7 .. 7 */

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t blocks = tensor->columns / LS_BLOCK;
    const uint8_t *restrict block = tensor->data + row * blocks * BLOCK_BYTES;
    uint8_t *restrict codes = out.codes;
    for (size_t b = 0; b < blocks; b++, block += BLOCK_BYTES, codes += LS_BLOCK) {
        memcpy(&out.scales[b], block, 2);
        for (size_t j = 0; j < HALF; j++) {
            codes[j] = block[2 + j] & LARGEST;
            codes[j + HALF] = block[2 + j] >> 4;
        }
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

static void draw(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_draw_codes(out.codes, tensor->columns, seed, ZERO - 7, 15);
    ls_draw_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_BLOCK), seed, tensor->deviation / CODE_DEVIATION);
}

const ls_format ls_format_q4_0 = {.name = "q4_0",
                                  .gguf_type = 2,
                                  .block_weights = LS_BLOCK,
                                  .block_bytes = BLOCK_BYTES,
                                  .layout = LS_LAYOUT_Q4,
                                  .unpack = unpack,
                                  .quantize = quantize,
                                  .draw = draw};
