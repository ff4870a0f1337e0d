#include "quant/pack.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdatomic.h>

enum { STAGING_ROWS = LS_PANEL + 1 }; /* of a worker: the panel in hand, and a row on its way to another format */
enum { SLICE_WEIGHTS = 1 << 24 };     /* between releases, so that a large tensor is never in memory twice */

typedef struct {
    const ls_packing *packing;
    ls_matrix matrix;
    uint8_t *out;
    size_t first_panel; /* of the slice in hand */
    uint8_t *staging;   /* [worker][STAGING_ROWS][ls_row_bytes] */
    _Atomic(const ls_tensor *) overflowed;
} pack_job;

ls_matrix ls_packed_shape(const ls_packing *packing) {
    size_t rows = 0;
    for (size_t i = 0; i < packing->count; i++) rows += packing->parts[i]->rows;
    const ls_tensor *first = packing->parts[0];
    return ls_matrix_shape(ls_converted_format(first, packing->quant)->layout, rows / LS_MAX(packing->stack, 1),
                           first->columns);
}

size_t ls_packed_bytes(const ls_packing *packing) {
    const ls_matrix matrix = ls_packed_shape(packing);
    return LS_MAX(packing->stack, 1) * ls_matrix_bytes(&matrix);
}

size_t ls_packed_part(const ls_packing *packing, size_t *row) {
    size_t part = 0;
    if (packing->interleave) {
        part = *row % packing->count;
        *row /= packing->count;
    } else {
        for (; *row >= packing->parts[part]->rows; part++) *row -= packing->parts[part]->rows;
    }
    *row = ls_shuffled(packing->shuffles[part], *row);
    return part;
}

/* Stages a row of the matrix, with its padding, and returns its scale. */
static float stage_row(pack_job *job, ls_row out, size_t row, void *spare) {
    const ls_matrix *m = &job->matrix;
    const size_t padded = LS_ROUND_UP(m->rows, LS_STRIP);
    if (row % padded >= m->rows) {
        memset(out.codes, 0, ls_row_bytes(m->columns));
        return 0;
    }
    row = row / padded * m->rows + row % padded;
    const ls_tensor *tensor = job->packing->parts[ls_packed_part(job->packing, &row)];
    if (!ls_read_row(out, tensor, row, job->packing->quant, spare)) atomic_store(&job->overflowed, tensor);
    /* The padding meets inputs of zero, so any finite weight will do. */
    const size_t size = LS_CEIL_DIV(ls_layout_bits(m->layout), 8);
    memset(out.codes + m->columns * size, 0, (m->blocks * ls_block_columns(m->layout) - m->columns) * size);
    return tensor->row_scales ? tensor->row_scales[row] : tensor->scale;
}

/* Fills a row's words of a plane with the bits of `values` from `shift` up. */
LS_INLINE void lay_plane(uint8_t *restrict base, ls_plane p, size_t row, const uint8_t *restrict values,
                         unsigned shift) {
    for (unsigned v = 0; v < p.vectors; v++) {
        uint32_t word = 0, four;
        for (unsigned group = v; ls_group_shift(p, group) < 8; group += p.vectors) {
            memcpy(&four, values + (size_t)group * LS_GROUP, sizeof four);
            word |= (four >> shift & ((1U << p.bits) - 1) * 0x01010101U) << ls_group_shift(p, group);
        }
        memcpy(base + ls_group_place(p, v) + row * LS_GROUP, &word, sizeof word);
    }
}

/* A row's part of unit u. */
LS_INLINE void lay_unit(uint8_t *restrict unit, ls_layout l, size_t r, ls_row row, size_t u) {
    const size_t size = LS_CEIL_DIV(ls_layout_bits(l), 8);
    const uint8_t *codes = row.codes + u * ls_unit_columns(l) * size;
    if (ls_layout_is_float(l)) {
        for (size_t c = 0; c < LS_BLOCK; c++) memcpy(unit + (c * LS_PANEL + r) * size, codes + c * size, size);
        return;
    }
    for (size_t b = 0; b < ls_unit_columns(l) / ls_block_columns(l); b++, codes += ls_block_columns(l)) {
        lay_plane(unit + b * ls_block_bytes(l), ls_low_plane(l), r, codes, 0);
        lay_plane(unit + b * ls_block_bytes(l), ls_high_plane(l), r, codes, ls_low_bits(l));
    }
    lay_plane(unit, ls_factor_plane(l), r, (const uint8_t *)row.factors + u * ls_span_factors(l), 0);
    uint16_t *halves = (uint16_t *)(unit + ls_unit_code_bytes(l));
    if (ls_layout_has(l, LS_POWERS))
        unit[ls_unit_code_bytes(l) + r] = (uint8_t)row.scales[u];
    else if (l != LS_LAYOUT_TERNARY)
        halves[r] = row.scales[u];
    if (ls_layout_has(l, LS_MINIMA)) halves[LS_PANEL + r] = row.minima[u];
}

LS_INLINE void lay_panel(uint8_t *panel, const ls_row *rows, ls_layout l, size_t columns) {
    for (size_t u = 0; u < LS_CEIL_DIV(columns, ls_unit_columns(l)); u++)
        for (size_t r = 0; r < LS_PANEL; r++) lay_unit(panel + u * ls_unit_bytes(l), l, r, rows[r], u);
}

static void pack_panels(void *argument, size_t begin, size_t end, size_t worker) {
    pack_job *job = argument;
    const ls_matrix *m = &job->matrix;
    const size_t pitch = ls_row_bytes(m->columns);
    uint8_t *staging = job->staging + worker * STAGING_ROWS * pitch;
    for (size_t p = job->first_panel + begin; p < job->first_panel + end; p++) {
        uint8_t *panel = job->out + p * m->panel_bytes;
        ls_row rows[LS_PANEL];
        float scales[LS_PANEL];
        for (size_t r = 0; r < LS_PANEL; r++) {
            rows[r] = ls_row_in(staging + r * pitch, m->columns);
            scales[r] = stage_row(job, rows[r], p * LS_PANEL + r, staging + LS_PANEL * pitch);
        }
        switch (m->layout) { /* a constant layout makes each loop several times faster */
#define CASE(layout)                                                                                                   \
    case layout: lay_panel(panel, rows, layout, m->columns); break;
            LS_EACH_LAYOUT(CASE)
#undef CASE
        }
        if (ls_layout_is_ternary(m->layout)) memcpy(panel + m->panel_bytes - sizeof scales, scales, sizeof scales);
    }
}

ls_status ls_pack(uint8_t *out, const ls_packing *packing, ls_pool *pool, ls_error *err) {
    pack_job job = {.packing = packing, .matrix = ls_packed_shape(packing), .out = out};
    job.staging = ls_realloc(NULL, ls_pool_threads(pool) * STAGING_ROWS, ls_row_bytes(job.matrix.columns));
    if (!job.staging) return ls_out_of_memory(err);
    const size_t panels =
        ls_stacked_panel(&job.matrix, LS_MAX(packing->stack, 1) - 1) + LS_CEIL_DIV(job.matrix.rows, LS_PANEL);
    const size_t slice = LS_MAX(SLICE_WEIGHTS / LS_PANEL / job.matrix.columns, ls_pool_threads(pool));
    for (; job.first_panel < panels; job.first_panel += slice) {
        ls_pool_run(pool, pack_panels, &job, LS_MIN(slice, panels - job.first_panel), 1);
        for (size_t i = 0; packing->release && i < packing->count; i++) packing->release(packing->parts[i]);
    }
    ls_free(job.staging);
    const ls_tensor *overflowed = atomic_load(&job.overflowed);
    if (overflowed)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "tensor %s has values too large for %s; load it without --quant",
                       overflowed->name, packing->quant->name);
    return LS_OK;
}
