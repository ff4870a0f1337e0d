/* The two ways in which safetensors files hold ternary weights. */
#include "base/environment.h"
#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/slice.h"

#define SMALLEST_MEAN 1e-5F

/* A byte holds four rows that lie a quarter of the matrix apart, the first in the lowest bits. */
static void unpack_rows(ls_row out, const ls_tensor *tensor, size_t row) {
    const size_t quarter = tensor->rows / 4;
    ls_read_field(out.codes, tensor->data + row % quarter * tensor->columns, tensor->columns, 2 * (row / quarter), 2);
}

static float master_weight(const ls_tensor *tensor, size_t i) {
    if (tensor->format == &ls_format_ternary_f32) {
        float x;
        memcpy(&x, tensor->data + i * sizeof x, sizeof x);
        return x;
    }
    uint16_t bits;
    memcpy(&bits, tensor->data + i * sizeof bits, sizeof bits);
    return tensor->format == &ls_format_ternary_f16 ? ls_f16_to_f32(bits) : ls_bf16_to_f32(bits);
}

/* clamp(round(w / mean), -1, 1), where a tie goes to the even 0. */
static void unpack_masters(ls_row out, const ls_tensor *tensor, size_t row) {
    const float inverse = 1.0F / tensor->scale;
    for (size_t i = 0; i < tensor->columns; i++) {
        const float x = master_weight(tensor, row * tensor->columns + i) * inverse;
        out.codes[i] = (uint8_t)(1 + (x > 0.5F) - (x < -0.5F));
    }
}

ls_status ls_tensor_round_to_ternary(ls_tensor *tensor, ls_error *err) {
    const ls_layout layout = tensor->format->layout;
    tensor->format = layout == LS_LAYOUT_F32   ? &ls_format_ternary_f32
                     : layout == LS_LAYOUT_F16 ? &ls_format_ternary_f16
                                               : &ls_format_ternary_bf16;
    const ls_environment caller = ls_environment_enter();
    const size_t step = ls_slice_rows(tensor, NULL), columns = tensor->columns;
    ls_slice slice = {0};
    ls_status status = LS_OK;
    double sum = 0;
    for (size_t first = 0; first < tensor->rows && status == LS_OK; first += step) {
        const size_t end = LS_MIN(first + step, tensor->rows);
        status = ls_slice_read(&slice, tensor, first, end, NULL, err);
        const size_t before = slice.tensor.first_row * columns;
        for (size_t i = first * columns; i < end * columns && status == LS_OK; i++)
            sum += (double)fabsf(master_weight(&slice.tensor, i - before));
    }
    const float mean = (float)(sum / (double)(tensor->rows * columns));
    tensor->scale = mean < SMALLEST_MEAN ? SMALLEST_MEAN : mean; /* not finite if any weight is not */
    ls_environment_leave(caller);
    ls_free(slice.memory);
    return status;
}

#define TERNARY_FORMAT(weights, bytes, unpacker)                                                                       \
    {                                                                                                                  \
        .name = "ternary", .gguf_type = -1, .block_weights = (weights), .block_bytes = (bytes),                        \
        .layout = LS_LAYOUT_TERNARY, .unpack = (unpacker)                                                              \
    }

const ls_format ls_format_ternary_rows = TERNARY_FORMAT(4, 1, unpack_rows);
const ls_format ls_format_ternary_f32 = TERNARY_FORMAT(1, 4, unpack_masters);
const ls_format ls_format_ternary_f16 = TERNARY_FORMAT(1, 2, unpack_masters);
const ls_format ls_format_ternary_bf16 = TERNARY_FORMAT(1, 2, unpack_masters);
