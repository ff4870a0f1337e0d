#include "quant/rows.h"

#include "base/memory.h"
#include "numerics/maths64.h"

enum { CACHE_LINE = 64 };

/* The extra line puts rows in different cache sets. */
size_t ls_row_bytes(size_t columns) { return LS_ROUND_UP(columns, LS_SPAN) * sizeof(float) + CACHE_LINE; }

ls_row ls_row_in(void *memory, size_t columns) {
    uint8_t *bytes = memory;
    const size_t quarter = LS_ROUND_UP(columns, LS_SPAN); /* floats take all four */
    return (ls_row){bytes, (uint16_t *)(bytes + quarter), (uint16_t *)(bytes + 2 * quarter),
                    (int8_t *)(bytes + 3 * quarter)};
}

const ls_format *ls_converted_format(const ls_tensor *tensor, const ls_format *quant) {
    return quant && ls_layout_is_float(tensor->format->layout) ? quant : tensor->format;
}

static void read_as_stored(ls_row out, const ls_tensor *tensor, size_t row) {
    row = ls_stored_row(tensor, row);
    if (tensor->data)
        tensor->format->unpack(out, tensor, row);
    else
        tensor->format->randomize(out, tensor, ls_random(tensor->seed, row));
}

static void read_floats(float *out, const ls_tensor *tensor, size_t row) {
    const ls_layout layout = tensor->format->layout;
    read_as_stored((ls_row){.codes = (uint8_t *)out}, tensor, row);
    for (size_t i = tensor->columns; layout != LS_LAYOUT_F32 && i-- > 0;) { /* backward, to widen in place */
        uint16_t half;
        memcpy(&half, (const uint16_t *)out + i, sizeof half);
        out[i] = ls_float_at(&half, layout, 0);
    }
}

void ls_read_weights(float *out, const ls_tensor *tensor, size_t row, ls_row spare) {
    enum { RUN = 16 }; /* weights that share all their scales */
    const ls_layout l = tensor->format->layout;
    if (ls_layout_is_float(l)) {
        read_floats(out, tensor, row);
        return;
    }
    read_as_stored(spare, tensor, row);
    for (size_t first = 0; first < tensor->columns; first += RUN) {
        const size_t unit = first / ls_unit_columns(l), count = ls_scale_factors(l);
        const int8_t *factor = spare.factors + unit * ls_span_factors(l) + first % LS_SPAN * count / LS_SPAN;
        float scale = l == LS_LAYOUT_TERNARY ? 1 : ls_scale_value(l, spare.scales[unit]) * (float)(count ? *factor : 1);
        if (ls_layout_is_ternary(l)) scale *= tensor->scale;
        const float minimum =
            ls_layout_has(l, LS_MINIMA) ? ls_f16_to_f32(spare.minima[unit]) * (float)(count ? factor[count] : 1) : 0;
        for (size_t i = first; i < LS_MIN(first + RUN, tensor->columns); i++)
            out[i] = scale * (float)ls_code_level(l, spare.codes[i]) + minimum;
    }
}

static float negated_exp(float x) {
    const float reach = 80; /* the results stay normal numbers */
    return isnan(x) ? x : (float)-ls_exp64(LS_MAX(-reach, LS_MIN(x, reach)));
}

void ls_read_vector(float *out, const ls_tensor *tensor) {
    const size_t head = tensor->interleaved_head;
    for (size_t row = 0; row < tensor->rows; row++) read_floats(out + row * tensor->columns, tensor, row);
    for (size_t i = 0; tensor->logarithm && i < tensor->columns; i++) out[i] = negated_exp(out[i]);
    for (size_t i = 0; tensor->less_one && i < tensor->columns; i++) out[i] += 1;
    for (size_t first = 0; head && first + head <= tensor->columns; first += head) {
        float stored[LS_MAX_HEAD];
        memcpy(stored, out + first, head * sizeof *out);
        for (size_t i = 0; i < head; i++) out[first + i] = stored[ls_interleaved_row(i, head)];
    }
}

static bool has_infinity(const uint16_t *halves, size_t count) {
    unsigned found = 0;
    for (size_t i = 0; i < count; i++) found |= (halves[i] & 0x7FFF) == 0x7C00;
    return found;
}

bool ls_quantize_row(ls_row out, const ls_format *format, const float *values, size_t count) {
    format->quantize(out, values, count);
    return ls_layout_is_float(format->layout) ? !has_infinity((const uint16_t *)out.codes, count)
                                              : !has_infinity(out.scales, count / LS_BLOCK);
}

bool ls_read_row(ls_row out, const ls_tensor *tensor, size_t row, const ls_format *quant, void *spare) {
    const ls_format *format = ls_converted_format(tensor, quant);
    if (format == tensor->format) {
        read_as_stored(out, tensor, row);
        return true;
    }
    const size_t padded = LS_ROUND_UP(tensor->columns, LS_BLOCK);
    float *values = spare;
    read_floats(values, tensor, row);
    memset(values + tensor->columns, 0, (padded - tensor->columns) * sizeof *values);
    return ls_quantize_row(out, format, values, padded);
}
