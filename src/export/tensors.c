#include "export/tensors.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/gguf/gguf.h"
#include "quant/rows.h"
#include "quant/slice.h"

#include <stdatomic.h>

enum { WORKER_ROWS = 2 };

/* Rows [first, first + a count) of the file's tensor. */
typedef struct {
    const ls_tensor *to, *from;
    ls_slice slice; /* of `from` */
    size_t first, row_bytes;
    uint8_t *out;
    uint8_t *buffers; /* [worker][WORKER_ROWS][ls_row_bytes] */
    float scale;      /* the size of every weight of an I2_S tensor that is not zero */
    _Atomic(ls_row_fault) fault;
    atomic_bool not_ternary;
} piece;

ls_status ls_sink_write(const ls_sink *sink, const void *bytes, size_t count, ls_error *err) {
    if (count == 0 || sink->write(sink->user, bytes, count, sink->total)) return LS_OK;
    return ls_fail(err, LS_ERR_IO, "the file could not be written; make room for it, or choose another place");
}

static float largest_size(const float *values, size_t count) {
    uint32_t size = 0;
    for (size_t i = 0; i < count; i++) size = LS_MAX(size, ls_magnitude(values[i]));
    return ls_from_bits(size);
}

/* False unless each value is zero or has this size. Ternary weights are made by training: rounding others ruins them.
 */
static bool take_signs(uint8_t *restrict codes, const float *restrict values, size_t count, float size) {
    unsigned strays = 0;
    for (size_t i = 0; i < count; i++) {
        codes[i] = (uint8_t)(1 + (values[i] > 0) - (values[i] < 0));
        strays |= values[i] != 0 && fabsf(values[i]) != size;
    }
    return !strays;
}

static ls_row_fault convert(ls_row out, const float *values, piece *p) {
    const ls_format *format = p->to->format;
    const size_t columns = p->to->columns;
    if (format->quantize) return ls_quantize_row(out, format, values, columns);
    if (format == &ls_format_f32) memcpy(out.codes, values, columns * sizeof *values);
    if (format->layout == LS_LAYOUT_TERNARY && !take_signs(out.codes, values, columns, p->scale)) p->not_ternary = true;
    for (size_t first = 0; format->layout == LS_LAYOUT_TERNARY_SPANS && first < columns; first += LS_SPAN) {
        const float size = largest_size(values + first, LS_SPAN);
        if (!take_signs(out.codes + first, values + first, LS_SPAN, size)) p->not_ternary = true;
        out.scales[first / LS_SPAN] = ls_f32_to_f16(size);
        if (!isfinite(ls_f16_to_f32(out.scales[first / LS_SPAN]))) return LS_ROW_TOO_LARGE;
    }
    return LS_ROW_SOUND;
}

/* The row that a file with interleaved heads has in this place. */
static size_t row_in_place(size_t place, size_t head) {
    if (!head) return place;
    const size_t i = place % head;
    return place - i + i % 2 * (head / 2) + i / 2;
}

/* TQ2_0 has no place for a scale of the whole tensor. */
static bool keeps_codes(const piece *p) {
    const ls_layout layout = p->from->format->layout;
    return layout == p->to->format->layout && (layout != LS_LAYOUT_TERNARY_SPANS || p->from->scale == 1);
}

static void fill_rows(void *argument, size_t begin, size_t end, size_t worker) {
    piece *p = argument;
    const ls_tensor *to = p->to, *from = &p->slice.tensor;
    uint8_t *memory = p->buffers + worker * WORKER_ROWS * ls_row_bytes(to->columns);
    const ls_row staged = ls_row_in(memory, to->columns);
    float *values = (float *)(memory + ls_row_bytes(to->columns));
    for (size_t i = begin; i < end; i++) {
        const size_t row = row_in_place(p->first + i, to->interleaved_head);
        uint8_t *out = p->out + i * p->row_bytes;
        const bool copied = from->format == to->format && from->data && ls_has_whole_rows(from);
        const bool kept = copied || keeps_codes(p);
        ls_row_fault fault =
            kept ? ls_read_row(staged, from, row, NULL, NULL) : ls_read_weights(values, from, row, staged);
        if (!fault && !kept) fault = convert(staged, values, p);
        if (fault)
            p->fault = fault;
        else if (copied)
            memcpy(out, from->data + (ls_stored_row(from, row) - from->first_row) * p->row_bytes, p->row_bytes);
        else
            to->format->store(memset(out, 0, p->row_bytes), staged, to->columns);
    }
}

static ls_status find_ternary_scale(piece *p, ls_error *err) {
    const ls_tensor *from = p->from;
    float *values = (float *)(p->buffers + ls_row_bytes(from->columns));
    p->scale = keeps_codes(p) ? from->scale : 0;
    for (size_t row = 0; !keeps_codes(p) && row < from->rows && p->scale == 0; row++) {
        LS_TRY(ls_slice_read(&p->slice, from, row, row + 1, NULL, err));
        ls_read_weights(values, &p->slice.tensor, row, ls_row_in(p->buffers, from->columns));
        p->scale = largest_size(values, from->columns);
    }
    return LS_OK;
}

static ls_status save_rows(const ls_sink *sink, piece *p, size_t piece_rows, ls_error *err) {
    const ls_tensor *to = p->to;
    if (to->format->trailer_bytes) LS_TRY(find_ternary_scale(p, err));
    for (p->first = 0; p->first < to->rows; p->first += piece_rows) {
        const size_t count = LS_MIN(piece_rows, to->rows - p->first);
        LS_TRY(ls_slice_read(&p->slice, p->from, p->first, p->first + count, sink->pool, err));
        ls_pool_run(sink->pool, fill_rows, p, count, LS_PANEL);
        LS_TRY(ls_refuse_row(p->fault, p->from, to->format, err));
        if (p->not_ternary)
            return ls_fail(err, LS_ERR_ARGUMENT,
                           "tensor %s is not ternary, and %s would ruin it; choose q4_0, q8_0 or f16", to->name,
                           to->format->name);
        LS_TRY(ls_sink_write(sink, p->out, count * p->row_bytes, err));
    }
    uint8_t trailer[LS_GGUF_ALIGNMENT] = {0};
    memcpy(trailer, &p->scale, sizeof p->scale);
    return ls_sink_write(sink, trailer, to->format->trailer_bytes, err);
}

static ls_status save_vector(const ls_sink *sink, const piece *p, ls_error *err) {
    float *values = (float *)p->buffers, *stored = (float *)p->out;
    LS_TRY(ls_load_vector(values, p->from, err));
    for (size_t i = 0; i < p->to->columns; i++) stored[i] = values[row_in_place(i, p->to->interleaved_head)];
    return ls_sink_write(sink, stored, p->row_bytes, err);
}

ls_status ls_save_tensor(const ls_sink *sink, const ls_tensor *to, const ls_tensor *from, ls_error *err) {
    static const uint8_t padding[LS_GGUF_ALIGNMENT];
    piece p = {.to = to, .from = from, .row_bytes = to->columns / to->format->block_weights * to->format->block_bytes};
    const size_t head = LS_MAX(to->interleaved_head, 1), bytes = ls_tensor_bytes(to); /* a piece has whole heads */
    const size_t piece_rows = LS_MIN(to->rows, LS_ROUND_UP(ls_slice_rows(from, sink->pool), head));
    p.out = ls_realloc(NULL, piece_rows, p.row_bytes);
    p.buffers = ls_realloc(NULL, ls_pool_threads(sink->pool) * WORKER_ROWS, ls_row_bytes(to->columns));
    const ls_status status = !p.out || !p.buffers                            ? ls_out_of_memory(err)
                             : to->rows == 1 && to->format == &ls_format_f32 ? save_vector(sink, &p, err)
                                                                             : save_rows(sink, &p, piece_rows, err);
    ls_free(p.slice.memory);
    ls_free(p.out);
    ls_free(p.buffers);
    LS_TRY(status);
    return ls_sink_write(sink, padding, LS_ROUND_UP(bytes, LS_GGUF_ALIGNMENT) - bytes, err);
}
