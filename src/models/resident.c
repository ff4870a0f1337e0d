#include "models/resident.h"

#include "base/memory.h"
#include "kernels/device.h"

ls_status ls_resident_prepare(ls_given_tensors *given, ls_arena *memory, ls_error *err) {
    memory->device = ls_device_target(given->queue->device);
    if (!memory->device.backend->pack_floats) return LS_OK;
    return ls_arena_allocate(memory, 2 * sizeof(uint64_t) * LS_MAX_COLUMNS, &given->scratch, err);
}

static bool is_plain(const ls_tensor *t, const ls_format *quant) {
    return t->stored.file && t->stored.file->reader && t->columns <= LS_MAX_COLUMNS && ls_has_whole_rows(t) &&
           !t->interleaved_head && !t->grouped_rows.size && ls_layout_is_float(ls_converted_format(t, quant)->layout);
}

bool ls_resident_find(const ls_packing *packing, ls_resident *out) {
    *out = (ls_resident){
        .floats = {.count = packing->count, .as_f16 = packing->quant == &ls_format_f16, packing->interleave}};
    for (size_t i = 0; i < packing->count; i++) {
        const ls_tensor *t = packing->parts[i];
        if (packing->stack || packing->shuffles[i].from || !is_plain(t, packing->quant)) return false;
        const ls_type type = t->format == &ls_format_f32 ? LS_F32 : t->format == &ls_format_f16 ? LS_F16 : LS_BF16;
        out->given = (const ls_given_tensors *)t->stored.file->reader;
        out->floats.parts[i] =
            (ls_rows){(char *)t->stored.file->memory + t->stored.offset, t->columns, t->columns, type, LS_ROW_MAJOR};
        out->floats.rows[i] = t->rows;
    }
    if (!out->given || !out->given->scratch) return false;
    out->device = ls_device_target(out->given->queue->device);
    return true;
}

ls_status ls_resident_survey(const ls_resident *of, uint64_t *sums, float *peaks, ls_error *err) {
    const ls_given_tensors *given = of->given;
    const size_t columns = of->floats.parts->width, bytes = columns * (sizeof *sums + sizeof *peaks);
    LS_TRY(of->device.backend->sum_columns(of->device.index, given->queue->stream, given->scratch, &of->floats, err));
    uint64_t *both = ls_realloc(NULL, bytes, 1);
    if (!both) return ls_out_of_memory(err);
    const ls_status status = ls_download(given->queue, both, (ls_buffer){given->scratch, 0}, bytes, err);
    if (status == LS_OK) {
        memcpy(sums, both, columns * sizeof *sums);
        memcpy(peaks, both + columns, columns * sizeof *peaks);
    }
    ls_free(both);
    return status;
}

ls_status ls_resident_pack(const ls_matrix *to, const ls_resident *from, const float *factors, ls_error *err) {
    const ls_target device = from->device;
    void *stream = from->given->queue->stream;
    ls_float_parts floats = from->floats;
    if (factors) {
        floats.factors = from->given->scratch;
        LS_TRY(device.backend->copy(device.index, stream, from->given->scratch, factors,
                                    LS_ROUND_UP(to->columns, LS_SPAN) * sizeof *factors, LS_FROM_HOST, err));
    }
    return device.backend->pack_floats(device.index, stream, to, &floats, err);
}
