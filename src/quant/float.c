/* F32, F16 and BF16. */
#include "quant/format.h"
#include "quant/random.h"

#define SQRT_3 1.7320508F /* a uniform distribution reaches this many deviations */

/* `size` is a constant. */
LS_INLINE void gather(uint8_t *restrict out, const ls_tensor *t, size_t row, size_t size) {
    const size_t rows = t->stack ? t->rows / t->stack : t->rows, step = t->transposed ? rows : 1;
    const size_t first = t->transposed ? (row - row % rows) * t->columns + row % rows : row * t->columns;
    for (size_t i = 0; i < t->columns; i++) {
        const size_t place = ls_twinned_place(t, first + ls_stored_column(t, i) * step);
        memcpy(out + i * size, t->data + place * size, size);
    }
}

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t size = tensor->format->block_bytes;
    if (ls_has_whole_rows(tensor))
        memcpy(out.codes, tensor->data + row * tensor->columns * size, tensor->columns * size);
    else if (size == sizeof(float))
        gather(out.codes, tensor, row, sizeof(float));
    else
        gather(out.codes, tensor, row, sizeof(uint16_t));
}

static void quantize_f16(ls_row out, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) ((uint16_t *)out.codes)[i] = ls_f32_to_f16(values[i]);
}

static void quantize_f32(ls_row out, const float *values, size_t count) {
    memcpy(out.codes, values, count * sizeof *values);
}

static void store_16(uint8_t *out, ls_row row, size_t columns) { memcpy(out, row.codes, columns * sizeof(uint16_t)); }
static void store_32(uint8_t *out, ls_row row, size_t columns) { memcpy(out, row.codes, columns * sizeof(float)); }

static void randomize(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    const ls_layout layout = tensor->format->layout;
    const float reach = SQRT_3 * tensor->deviation, mean = tensor->mean;
    uint64_t bits = 0;
    for (size_t i = 0; i < tensor->columns; i++, bits >>= 16) {
        if (i % 4 == 0) bits = ls_random(seed, i);
        const float x = mean + reach * ls_random_signed(bits);
        if (layout == LS_LAYOUT_F32)
            ((float *)out.codes)[i] = x;
        else
            ((uint16_t *)out.codes)[i] = layout == LS_LAYOUT_F16 ? ls_f32_to_f16(x) : (uint16_t)(ls_bits(x) >> 16);
    }
}

#define FLOAT_FORMAT(bits)                                                                                             \
    .block_weights = 1, .block_bytes = (bits) / 8, .unpack = unpack, .store = store_##bits, .randomize = randomize

const ls_format ls_format_f32 = {
    .name = "f32", .gguf_type = 0, .layout = LS_LAYOUT_F32, .quantize = quantize_f32, FLOAT_FORMAT(32)};
const ls_format ls_format_bf16 = {.name = "bf16", .gguf_type = 30, .layout = LS_LAYOUT_BF16, FLOAT_FORMAT(16)};
const ls_format ls_format_f16 = {.name = "f16",
                                 .gguf_type = 1,
                                 .gguf_file_type = 1,
                                 .layout = LS_LAYOUT_F16,
                                 .quantize = quantize_f16,
                                 FLOAT_FORMAT(16)};
