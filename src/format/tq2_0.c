/* TQ2_0: blocks of 256 ternary codes 0, 1, 2 for -1, 0, +1 in 64 bytes, and then an f16 scale.
 * Code e is in byte 32 * (e / 128) + e % 32, with the first 32 of each 128 in the lowest bits. */
#include "base/memory.h"
#include "format/draw.h"
#include "format/format.h"

enum { RUN = 32, FIELDS = 4, CODE_BYTES = LS_SPAN / FIELDS, BLOCK_BYTES = CODE_BYTES + 2 };

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t blocks = tensor->columns / LS_SPAN;
    const uint8_t *restrict block = tensor->data + row * blocks * BLOCK_BYTES;
    uint8_t *restrict codes = out.codes;
    for (size_t b = 0; b < blocks; b++, block += BLOCK_BYTES) {
        memcpy(&out.scales[b], block + CODE_BYTES, 2);
        for (size_t run = 0; run < LS_SPAN / RUN; run++, codes += RUN)
            for (size_t i = 0; i < RUN; i++) codes[i] = block[run / FIELDS * RUN + i] >> 2 * (run % FIELDS) & 3;
    }
}

static void draw(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_draw_codes(out.codes, tensor->columns, seed, 0, 3);
    ls_draw_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_SPAN), seed, 1);
}

const ls_format ls_format_tq2_0 = {.name = "tq2_0",
                                   .gguf_type = 35,
                                   .block_weights = LS_SPAN,
                                   .block_bytes = BLOCK_BYTES,
                                   .layout = LS_LAYOUT_TERNARY_SPANS,
                                   .unpack = unpack,
                                   .draw = draw};
