#include "quant/pack.h"

#include "base/error.h"
#include "base/memory.h"
#include "quant/grid.h"
#include "quant/slice.h"

#include <stdatomic.h>

enum { STAGING_ROWS = LS_PANEL + 1 }; /* of a worker: the panel in hand, and a row on its way to another format */

typedef struct {
    const ls_packing *packing;
    ls_matrix matrix;
    uint8_t *out;
    size_t first_panel; /* of the slice in hand */
    uint8_t *staging;   /* [worker][STAGING_ROWS][ls_row_bytes] */
    ls_slice slices[LS_MAX_PARTS];
    _Atomic(ls_row_fault) faults[LS_MAX_PARTS];
} pack_job;

ls_matrix ls_packed_shape(const ls_packing *packing) {
    size_t rows = 0;
    for (size_t i = 0; i < packing->count; i++) rows += packing->parts[i]->rows;
    const ls_tensor *first = packing->parts[0];
    const ls_format *format = ls_converted_format(first, packing->quant);
    const bool stays = packing->looked_up || (packing->keeps_scales && !ls_layout_is_float(format->layout));
    return ls_matrix_shape(stays ? format->layout : ls_format_multiplied(format), rows / LS_MAX(packing->stack, 1),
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

/* The same for a row of the panels, in which each matrix is padded. False for a row of that padding. */
static bool find_row(const pack_job *job, size_t *row, size_t *part) {
    const size_t rows = job->matrix.rows, padded = LS_ROUND_UP(rows, LS_STRIP);
    if (*row % padded >= rows) return false;
    *row = *row / padded * rows + *row % padded;
    *part = ls_packed_part(job->packing, row);
    return true;
}

/* Turns a row of LS_LAYOUT_Q2 into one of LS_LAYOUT_K_TERNARY, in which a span's largest scale is 127 units. */
static void share_scales(ls_row row, size_t columns) {
    const ls_layout l = LS_LAYOUT_K_TERNARY;
    enum { BLOCKS = LS_SPAN / (2 * LS_BLOCK) };
    for (size_t span = 0; span * LS_SPAN < columns; span++) {
        float scales[BLOCKS] = {0};
        uint32_t size = 0;
        for (size_t b = 0; b < BLOCKS && span * LS_SPAN + b * ls_block_columns(l) < columns; b++) {
            scales[b] = ls_f16_to_f32(row.scales[span * BLOCKS + b]);
            size = LS_MAX(size, ls_magnitude(scales[b]));
        }
        const float least = ls_from_bits(size) / INT8_MAX;
        row.scales[span] = ls_f32_to_f16(least / ls_scale_unit(l));
        row.scales[span] += ls_scale_value(l, row.scales[span]) < least;
        const float unit = ls_scale_value(l, row.scales[span]);
        for (size_t j = 0; j < ls_subscale_count(l); j++)
            row.subscales[span * ls_subscale_count(l) + j] =
                (int8_t)(size && size < LS_INFINITY_BITS ? ls_round(scales[j / 2] / unit) : 0);
    }
}

/* Stages a row of the panels, with its padding, and returns its scale. */
static float stage_row(pack_job *job, ls_row out, size_t row, void *spare) {
    const ls_matrix *m = &job->matrix;
    size_t part;
    if (!find_row(job, &row, &part)) {
        memset(out.codes, 0, ls_row_bytes(m->columns));
        return 0;
    }
    const ls_tensor *tensor = &job->slices[part].tensor;
    const ls_row_fault fault = ls_read_row(out, tensor, row, job->packing->quant, spare);
    if (fault) job->faults[part] = fault;
    if (m->layout == LS_LAYOUT_K_TERNARY) share_scales(out, m->columns);
    /* The padding meets inputs of zero, so any finite weight will do. */
    const size_t size = LS_CEIL_DIV(ls_layout_bits(m->layout), 8);
    memset(out.codes + m->columns * size, 0, (m->blocks * ls_block_columns(m->layout) - m->columns) * size);
    return tensor->row_scales ? tensor->row_scales[row] : tensor->scale;
}

/* Four rows are laid together, so that their words are transposed in the vector registers that any processor has. */
enum { QUAD = 4 };
typedef uint32_t quad __attribute__((vector_size(QUAD * sizeof(uint32_t))));

LS_INLINE void zip(quad *out, const quad *in) {
    for (size_t i = 0; i < QUAD / 2; i++) {
        const quad a = in[i], b = in[i + QUAD / 2];
        out[2 * i] = (quad){a[0], b[0], a[1], b[1]};
        out[2 * i + 1] = (quad){a[2], b[2], a[3], b[3]};
    }
}

/* A row's words for up to four vectors of a plane, from the bits of `values` from `shift` up. */
LS_INLINE quad plane_words(ls_plane p, unsigned first, const uint8_t *values, unsigned shift) {
    quad words = {0};
    for (unsigned group = first; ls_group_shift(p, group) < 8; group += p.vectors) {
        quad groups = {0};
        memcpy(&groups, values + (size_t)group * LS_GROUP, (size_t)LS_MIN(p.vectors, QUAD) * LS_GROUP);
        words |= (groups >> shift & ((1U << p.bits) - 1) * 0x01010101U) << ls_group_shift(p, group);
    }
    return words;
}

/* Fills a plane from the values of a panel's rows, which lie `pitch` apart. */
LS_INLINE void lay_plane(uint8_t *restrict base, ls_plane p, const uint8_t *restrict values, size_t pitch,
                         unsigned shift) {
    for (unsigned first = 0; first < p.vectors; first += QUAD)
        for (size_t r = 0; r < LS_PANEL; r += QUAD) {
            quad words[QUAD], zipped[QUAD];
            for (size_t i = 0; i < QUAD; i++) words[i] = plane_words(p, first, values + (r + i) * pitch, shift);
            zip(zipped, words);
            zip(words, zipped);
            for (unsigned v = 0; v < LS_MIN(p.vectors, QUAD); v++)
                memcpy(base + ls_group_place(p, first + v) + r * LS_GROUP, words + v, sizeof *words);
        }
}

LS_INLINE void lay_scales(uint8_t *restrict unit, ls_layout l, const ls_row *rows, size_t u) {
    uint16_t *halves = (uint16_t *)(unit + ls_unit_code_bytes(l));
    for (size_t r = 0; r < LS_PANEL; r++) {
        if (ls_layout_has(l, LS_POWERS))
            unit[ls_unit_code_bytes(l) + r] = (uint8_t)rows[r].scales[u];
        else
            halves[r] = rows[r].scales[u];
        if (ls_layout_has(l, LS_MINIMA)) halves[LS_PANEL + r] = rows[r].minima[u];
    }
}

LS_INLINE void lay_unit(uint8_t *restrict unit, ls_layout l, const ls_row *rows, size_t pitch, size_t u) {
    const size_t size = LS_CEIL_DIV(ls_layout_bits(l), 8);
    const uint8_t *codes = rows->codes + u * ls_unit_columns(l) * size;
    if (l == LS_LAYOUT_F16 || l == LS_LAYOUT_BF16) {
        for (size_t r = 0; r < LS_PANEL; r++, codes += pitch)
            for (size_t c = 0; c < LS_BLOCK; c++) memcpy(unit + (c * LS_PANEL + r) * size, codes + c * size, size);
    } else if (ls_layout_is_float(l)) { /* whole words, as a plane of bytes has them */
        lay_plane(unit, ls_plane_of(0, 8, ls_unit_bytes(l) / LS_PANEL), codes, pitch, 0);
    } else {
        for (size_t b = 0; b < ls_unit_columns(l) / ls_block_columns(l); b++, codes += ls_block_columns(l)) {
            lay_plane(unit + b * ls_block_bytes(l), ls_low_plane(l), codes, pitch, 0);
            lay_plane(unit + b * ls_block_bytes(l), ls_high_plane(l), codes, pitch, ls_low_bits(l));
        }
        lay_plane(unit, ls_subscale_plane(l), (const uint8_t *)rows->subscales + u * ls_span_subscales(l), pitch, 0);
        if (ls_layout_has(l, LS_BLOCK_SCALES | LS_SPAN_SCALES)) lay_scales(unit, l, rows, u);
    }
}

LS_INLINE void lay_panel(uint8_t *panel, const ls_row *rows, ls_layout l, const pack_job *job) {
    const ls_layout stored = ls_converted_format(job->packing->parts[0], job->packing->quant)->layout;
    const size_t columns = ls_padded_columns(l, job->matrix.columns), pitch = ls_row_bytes(job->matrix.columns);
    uint8_t *unit = panel;
    for (size_t u = 0; u < columns / ls_unit_columns(l); u++, unit += ls_unit_bytes(l)) {
        if (u * ls_unit_columns(l) % LS_SPAN == 0) unit += ls_span_header_bytes(l);
        lay_unit(unit, l, rows, pitch, u);
    }
    if (ls_layout_is_on_grid(l)) ls_grid_panel(panel, rows, stored, columns, job->packing->factors);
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
    case layout: lay_panel(panel, rows, layout, job); break;
            LS_EACH_TABLE_LAYOUT(CASE)
#undef CASE
        }
        if (ls_layout_is_ternary(m->layout)) memcpy(panel + m->panel_bytes - sizeof scales, scales, sizeof scales);
    }
}

/* Reads what the next `panels` need of each part, and packs them. */
static ls_status pack_slice(pack_job *job, size_t panels, ls_pool *pool, ls_error *err) {
    const ls_packing *packing = job->packing;
    size_t first[LS_MAX_PARTS] = {0}, end[LS_MAX_PARTS] = {0};
    for (size_t i = 0; i < panels * LS_PANEL; i++) {
        size_t row = job->first_panel * LS_PANEL + i, part;
        if (!find_row(job, &row, &part)) continue;
        first[part] = end[part] ? LS_MIN(first[part], row) : row;
        end[part] = LS_MAX(end[part], row + 1);
    }
    for (size_t i = 0; i < packing->count; i++)
        if (end[i]) LS_TRY(ls_slice_read(&job->slices[i], packing->parts[i], first[i], end[i], pool, err));
    ls_pool_run(pool, pack_panels, job, panels, 1);
    for (size_t i = 0; i < packing->count; i++)
        LS_TRY(ls_refuse_row(job->faults[i], packing->parts[i], packing->quant, err));
    return LS_OK;
}

ls_status ls_pack(uint8_t *out, const ls_packing *packing, ls_pool *pool, ls_error *err) {
    pack_job job = {.packing = packing, .matrix = ls_packed_shape(packing), .out = out};
    job.staging = ls_realloc(NULL, ls_pool_threads(pool) * STAGING_ROWS, ls_row_bytes(job.matrix.columns));
    if (!job.staging) return ls_out_of_memory(err);
    const size_t panels =
        ls_stacked_panel(&job.matrix, LS_MAX(packing->stack, 1) - 1) + LS_CEIL_DIV(job.matrix.rows, LS_PANEL);
    const size_t step =
        LS_ROUND_UP(LS_CEIL_DIV(ls_slice_rows(packing->parts[0], pool), LS_PANEL), ls_pool_threads(pool));
    ls_status status = LS_OK;
    for (; job.first_panel < panels && status == LS_OK; job.first_panel += step)
        status = pack_slice(&job, LS_MIN(step, panels - job.first_panel), pool, err);
    for (size_t i = 0; i < packing->count; i++) ls_free(job.slices[i].memory);
    ls_free(job.staging);
    return status;
}
