#include "quant/rows.h"

#include "base/clones.h"
#include "base/memory.h"
#include "numerics/maths64.h"
#include "quant/slice.h"

enum { CACHE_LINE = 64 };

/* The exponent bits of an infinity or a NaN. MXFP4's NaN is 255, which its layout holds as one less. */
enum { F16_NOT_FINITE = 0x7C00, BF16_NOT_FINITE = 0x7F80, F32_NOT_FINITE = 0x7F800000, FP4_NOT_FINITE = 254 };

/* The extra line puts rows in different cache sets. */
size_t ls_row_bytes(size_t columns) { return LS_ROUND_UP(columns, LS_SPAN) * sizeof(float) + CACHE_LINE; }

ls_row ls_row_in(void *memory, size_t columns) {
    uint8_t *bytes = memory;
    const size_t quarter = LS_ROUND_UP(columns, LS_SPAN); /* floats take all four */
    return (ls_row){bytes, (uint16_t *)(bytes + quarter), (uint16_t *)(bytes + 2 * quarter),
                    (int8_t *)(bytes + 3 * quarter)};
}

const ls_format *ls_converted_format(const ls_tensor *tensor, const ls_format *quant) {
    if (!quant) quant = tensor->format->usual_quant;
    return quant && ls_layout_is_float(tensor->format->layout) ? quant : tensor->format;
}

LS_CLONED static bool any_half_has(const void *halves, size_t count, uint16_t bits) {
    uint16_t found = 0;
    for (size_t i = 0; i < count; i++) found |= (((const uint16_t *)halves)[i] & bits) == bits;
    return found;
}

static bool are_finite(const float *values, size_t count) {
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) found |= (ls_bits(values[i]) & F32_NOT_FINITE) == F32_NOT_FINITE;
    return !found;
}

/* Codes are always finite, so in their layouts only the scales count. */
static bool is_finite(ls_row row, ls_layout l, size_t columns) {
    if (l == LS_LAYOUT_F32) return are_finite((const float *)row.codes, columns);
    if (ls_layout_is_float(l))
        return !any_half_has(row.codes, columns, l == LS_LAYOUT_F16 ? F16_NOT_FINITE : BF16_NOT_FINITE);
    const size_t units = l == LS_LAYOUT_TERNARY ? 0 : LS_CEIL_DIV(columns, ls_unit_columns(l));
    return !any_half_has(row.scales, units, ls_layout_has(l, LS_POWERS) ? FP4_NOT_FINITE : F16_NOT_FINITE) &&
           !(ls_layout_has(l, LS_MINIMA) && any_half_has(row.minima, units, F16_NOT_FINITE));
}

ls_status ls_refuse_row(ls_row_fault fault, const ls_tensor *tensor, const ls_format *format, ls_error *err) {
    if (fault == LS_ROW_SOUND) return LS_OK;
    if (fault == LS_ROW_TOO_LARGE && !format)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "tensor %s has values too large for %s; run the model with --quant f32",
                       tensor->name, ls_converted_format(tensor, NULL)->name);
    if (fault == LS_ROW_TOO_LARGE)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "tensor %s has values too large for %s; run the model without --quant",
                       tensor->name, format->name);
    return ls_fail(
        err, LS_ERR_FORMAT,
        "%s: tensor %s has values that are not finite (NaN or infinity); download or convert the model again",
        tensor->stored.file->path, tensor->name);
}

static void read_unchecked(ls_row out, const ls_tensor *tensor, size_t row) {
    row = ls_stored_row(tensor, row);
    if (tensor->data)
        tensor->format->unpack(out, tensor, row - tensor->first_row);
    else
        tensor->format->randomize(out, tensor, ls_random(tensor->seed, row));
}

static ls_row_fault read_as_stored(ls_row out, const ls_tensor *tensor, size_t row) {
    read_unchecked(out, tensor, row);
    if (!tensor->stored.file) return LS_ROW_SOUND;
    return isfinite(tensor->scale) && is_finite(out, tensor->format->layout, tensor->columns) ? LS_ROW_SOUND
                                                                                              : LS_ROW_NOT_FINITE;
}

static ls_row_fault read_floats(float *out, const ls_tensor *tensor, size_t row) {
    const ls_layout layout = tensor->format->layout;
    read_unchecked((ls_row){.codes = (uint8_t *)out}, tensor, row);
    for (size_t i = tensor->columns; layout != LS_LAYOUT_F32 && i-- > 0;) { /* backward, to widen in place */
        uint16_t half;
        memcpy(&half, (const uint16_t *)out + i, sizeof half);
        out[i] = ls_float_at(&half, layout, 0);
    }
    return !tensor->stored.file || are_finite(out, tensor->columns) ? LS_ROW_SOUND : LS_ROW_NOT_FINITE;
}

void ls_dequantize_row(float *out, ls_row row, ls_layout l, const ls_tensor *tensor) {
    enum { RUN = 16 }; /* weights that share all their scales */
    for (size_t first = 0; first < tensor->columns; first += RUN) {
        const size_t unit = first / ls_unit_columns(l), count = ls_subscale_count(l);
        const int8_t *subscale = row.subscales + unit * ls_span_subscales(l) + first % LS_SPAN * count / LS_SPAN;
        float scale = l == LS_LAYOUT_TERNARY ? 1 : ls_scale_value(l, row.scales[unit]) * (float)(count ? *subscale : 1);
        if (ls_layout_is_ternary(l)) scale *= tensor->scale;
        const float minimum =
            ls_layout_has(l, LS_MINIMA) ? ls_f16_to_f32(row.minima[unit]) * (float)(count ? subscale[count] : 1) : 0;
        for (size_t i = first; i < LS_MIN(first + RUN, tensor->columns); i++)
            out[i] = scale * (float)ls_code_level(l, row.codes[i]) + minimum;
    }
}

/* From a tensor's own order of columns to the model's, by way of `spare`. */
static void restore_order(float *values, const ls_tensor *t, float *spare) {
    const uint32_t *order = ls_column_order(t);
    for (size_t i = 0; order && i < t->columns; i++) spare[order[i]] = values[i];
    for (size_t i = 0; order && i < t->columns; i++) values[i] = spare[ls_stored_column(t, i)];
}

ls_row_fault ls_read_weights(float *out, const ls_tensor *tensor, size_t row, ls_row spare) {
    if (ls_layout_is_float(tensor->format->layout)) return read_floats(out, tensor, row);
    const ls_row_fault fault = read_as_stored(spare, tensor, row);
    ls_dequantize_row(out, spare, tensor->format->layout, tensor);
    restore_order(out, tensor, (float *)spare.codes);
    return fault || are_finite(out, tensor->columns) ? fault : LS_ROW_TOO_LARGE;
}

static float negated_exp(float x) {
    const float reach = 80; /* the results stay normal numbers */
    return (float)-ls_exp64(LS_MAX(-reach, LS_MIN(x, reach)));
}

/* A norm with no weight would silence its layer, so that can only be a part of the file that never arrived. */
static ls_status check_norm(const float *values, const ls_tensor *tensor, ls_error *err) {
    if (!tensor->stored.file || tensor->less_one || !strstr(tensor->name, "norm.weight")) return LS_OK;
    for (size_t i = 0; i < tensor->columns; i++)
        if (ls_bits(values[i])) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s is incomplete: tensor %s has only zeros; finish the download, or download it again",
                   tensor->stored.file->path, tensor->name);
}

ls_status ls_load_vector(float *out, const ls_tensor *tensor, ls_error *err) {
    const size_t head = tensor->interleaved_head;
    ls_slice slice = {0};
    ls_status status = ls_slice_read(&slice, tensor, 0, tensor->rows, NULL, err);
    for (size_t row = 0; row < tensor->rows && status == LS_OK; row++)
        status =
            ls_refuse_row(read_floats(out + row * tensor->columns, &slice.tensor, row), tensor, &ls_format_f32, err);
    ls_free(slice.memory);
    LS_TRY(status);
    LS_TRY(check_norm(out, tensor, err));
    for (size_t i = 0; tensor->logarithm && i < tensor->columns; i++) out[i] = negated_exp(out[i]);
    for (size_t i = 0; tensor->less_one && i < tensor->columns; i++) out[i] += 1;
    for (size_t first = 0; head && first + head <= tensor->columns; first += head) {
        float stored[LS_MAX_HEAD];
        memcpy(stored, out + first, head * sizeof *out);
        for (size_t i = 0; i < head; i++) out[first + i] = stored[ls_interleaved_row(i, head)];
    }
    return LS_OK;
}

ls_row_fault ls_quantize_row(ls_row out, const ls_format *format, const float *values, size_t count) {
    format->quantize(out, values, count);
    return is_finite(out, format->layout, count) ? LS_ROW_SOUND : LS_ROW_TOO_LARGE;
}

ls_row_fault ls_read_row(ls_row out, const ls_tensor *tensor, size_t row, const ls_format *quant, void *spare) {
    const ls_format *format = ls_converted_format(tensor, quant);
    if (format == tensor->format) return read_as_stored(out, tensor, row);
    const size_t padded = LS_ROUND_UP(tensor->columns, LS_BLOCK);
    float *values = spare;
    const ls_row_fault fault = read_floats(values, tensor, row);
    memset(values + tensor->columns, 0, (padded - tensor->columns) * sizeof *values);
    return fault ? fault : ls_quantize_row(out, format, values, padded);
}
