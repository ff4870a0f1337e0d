/* NVFP4: 16 weights of scale * fp4[code], where the scale is an FP8 number. */
#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/module.h"
#include "quant/random.h"

enum { GROUP = 16, SPAN_GROUPS = LS_SPAN / GROUP, BLOCK_GROUPS = 4 };

/* Makes a span's scales whole multiples of a power of two. The largest, which has four significant bits, becomes 64 to
 * 120 of those. So all are exact down to an eighth of it. */
static void set_scales(ls_row out, const float scales[SPAN_GROUPS], float factor) {
    uint32_t size = 0;
    for (size_t j = 0; j < SPAN_GROUPS; j++) size = LS_MAX(size, ls_magnitude(scales[j]));
    const float unit = ls_from_bits(size & LS_INFINITY_BITS) / 64;
    const bool usable = size && size < LS_INFINITY_BITS;
    for (size_t j = 0; j < SPAN_GROUPS; j++) out.subscales[j] = (int8_t)(usable ? ls_round(scales[j] / unit) : 0);
    *out.scales = ls_f32_to_f16(unit * factor / (2 * ls_scale_unit(LS_LAYOUT_NVFP4))); /* levels are twice fp4's */
}

typedef struct {
    uint8_t scales[BLOCK_GROUPS];
    uint8_t nibbles[BLOCK_GROUPS][GROUP / 2]; /* codes j and j + 8 */
} block;

/* In GGUF a scale has no sign, and NaN counts as zero. The tensor's own scale is another tensor. */
static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t groups = tensor->columns / GROUP;
    const block *blocks = (const block *)tensor->data + row * groups / BLOCK_GROUPS;
    for (size_t first = 0; first < groups; first += SPAN_GROUPS) {
        float scales[SPAN_GROUPS] = {0};
        for (size_t g = first; g < LS_MIN(first + SPAN_GROUPS, groups); g++) {
            const block *b = blocks + g / BLOCK_GROUPS;
            const float scale = fabsf(ls_fp8_to_f32(b->scales[g % BLOCK_GROUPS]));
            scales[g - first] = isnan(scale) ? 0 : scale;
            ls_read_field(out.codes + g * GROUP, b->nibbles[g % BLOCK_GROUPS], GROUP / 2, 0, 4);
            ls_read_field(out.codes + g * GROUP + GROUP / 2, b->nibbles[g % BLOCK_GROUPS], GROUP / 2, 4, 4);
        }
        set_scales(ls_row_unit(out, LS_LAYOUT_NVFP4, first / SPAN_GROUPS), scales, 1);
    }
}

const ls_format ls_format_nvfp4 = {.name = "nvfp4",
                                   .gguf_type = 40,
                                   .block_weights = BLOCK_GROUPS * GROUP,
                                   .block_bytes = sizeof(block),
                                   .layout = LS_LAYOUT_NVFP4,
                                   .unpack = unpack,
                                   .randomize = ls_random_row};

/* In safetensors the module's own scale goes into each span's, and so is rounded to f16. */
static void unpack_apart(ls_row out, const ls_tensor *tensor, size_t row) {
    const ls_module_row r = ls_find_module_row(tensor, row);
    for (size_t first = 0; first < r.groups; first += SPAN_GROUPS) {
        float scales[SPAN_GROUPS] = {0};
        for (size_t g = first; g < LS_MIN(first + SPAN_GROUPS, r.groups); g++) {
            const size_t stored = ls_stored_column(tensor, g * GROUP);
            scales[g - first] = ls_group_scale(&r, stored / GROUP);
            ls_read_adjacent_nibbles(out.codes + g * GROUP, r.codes + stored / 2, GROUP);
        }
        set_scales(ls_row_unit(out, LS_LAYOUT_NVFP4, first / SPAN_GROUPS), scales, r.module->factor);
    }
}

const ls_format ls_format_nvfp4_apart = {.name = "nvfp4",
                                         .gguf_type = -1,
                                         .block_weights = GROUP,
                                         .block_bytes = GROUP / 2,
                                         .layout = LS_LAYOUT_NVFP4,
                                         .unpack = unpack_apart};
