#include "format/pack.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdatomic.h>

/* A worker's buffers: the 16 rows of the panel in hand, and one row on its way to another format. */
typedef struct {
    float *rows[LS_PANEL], *stored, *widened;
    uint16_t *scales[LS_PANEL];
} staging;

enum { STAGING_ROWS = LS_PANEL + 3 }; /* the last holds all the scales */

typedef struct {
    const ls_packing *packing;
    ls_matrix matrix;
    uint8_t *out;
    float *buffers; /* [worker][STAGING_ROWS][pitch] */
    size_t pitch;
    _Atomic(const ls_tensor *) overflowed;
} pack_job;

static staging staging_of(const pack_job *job, size_t worker) {
    float *rows = job->buffers + worker * STAGING_ROWS * job->pitch, *rest = rows + LS_PANEL * job->pitch;
    staging s = {.stored = rest, .widened = rest + job->pitch};
    for (size_t r = 0; r < LS_PANEL; r++) {
        s.rows[r] = rows + r * job->pitch;
        s.scales[r] = (uint16_t *)(rest + 2 * job->pitch) + r * (job->pitch / LS_BLOCK);
    }
    return s;
}

const ls_format *ls_packed_format(const ls_tensor *tensor, const ls_format *quant) {
    return quant && ls_layout_is_float(tensor->format->layout) ? quant : tensor->format;
}

ls_matrix ls_packed_shape(const ls_packing *packing) {
    size_t rows = 0;
    for (size_t i = 0; i < packing->count; i++) rows += packing->parts[i]->rows;
    const ls_tensor *first = packing->parts[0];
    return ls_matrix_shape(ls_packed_format(first, packing->quant)->layout, rows, first->columns);
}

static void read_row(ls_row out, const ls_tensor *tensor, size_t row) {
    if (tensor->data)
        tensor->format->unpack(out, tensor, row);
    else
        tensor->format->draw(out, tensor, ls_random(tensor->seed, row));
}

/* Runs backward, so that `out` may be `stored`. */
static void widen(float *out, const void *stored, ls_layout layout, size_t count) {
    for (size_t i = count; i-- > 0;) {
        uint16_t half;
        if (layout == LS_LAYOUT_F32) {
            memmove(out + i, (const float *)stored + i, sizeof *out);
        } else {
            memcpy(&half, (const uint16_t *)stored + i, sizeof half);
            out[i] = ls_float_at(&half, layout, 0);
        }
    }
}

void ls_read_vector(float *out, const ls_tensor *tensor) {
    read_row((ls_row){.codes = (uint8_t *)out}, tensor, 0);
    widen(out, out, tensor->format->layout, tensor->columns);
}

/* Finds the tensor that a row of the matrix comes from, and turns *row into its row there. */
static const ls_tensor *locate(const ls_packing *packing, size_t *row) {
    const ls_tensor *const *part = packing->parts;
    if (packing->interleave) {
        part += *row % packing->count;
        *row /= packing->count;
    } else {
        for (; *row >= (*part)->rows; part++) *row -= (*part)->rows;
    }
    const size_t head = (*part)->interleaved_head;
    if (head) {
        const size_t i = *row % head;
        *row += i % (head / 2) * 2 + i / (head / 2) - i;
    }
    return *part;
}

static bool has_infinity(const uint16_t *halves, size_t count) {
    unsigned found = 0;
    for (size_t i = 0; i < count; i++) found |= (halves[i] & 0x7FFF) == 0x7C00;
    return found;
}

/* Returns false if a value or a scale is too large for the f16 that has to hold it. */
static bool convert_row(ls_row out, const staging *s, const ls_tensor *tensor, size_t row, const ls_format *format) {
    const size_t padded = LS_ROUND_UP(tensor->columns, LS_BLOCK);
    read_row((ls_row){.codes = (uint8_t *)s->stored}, tensor, row);
    widen(s->widened, s->stored, tensor->format->layout, tensor->columns);
    memset(s->widened + tensor->columns, 0, (padded - tensor->columns) * sizeof(float));
    format->quantize(out, s->widened, padded);
    return ls_layout_is_float(format->layout) ? !has_infinity((const uint16_t *)out.codes, padded)
                                              : !has_infinity(out.scales, padded / LS_BLOCK);
}

/* Stages a row of the matrix, padded with zero weights, and returns its scale. */
static float stage_row(pack_job *job, const staging *s, size_t row) {
    const ls_matrix *m = &job->matrix;
    const size_t padded = m->blocks * ls_block_columns(m->layout), size = LS_CEIL_DIV(ls_layout_bits(m->layout), 8);
    const ls_row out = {(uint8_t *)s->rows[row % LS_PANEL], s->scales[row % LS_PANEL]};
    size_t filled = 0;
    float scale = 0;
    if (row < m->rows) {
        const ls_tensor *tensor = locate(job->packing, &row);
        const ls_format *format = ls_packed_format(tensor, job->packing->quant);
        if (format == tensor->format)
            read_row(out, tensor, row);
        else if (!convert_row(out, s, tensor, row, format))
            atomic_store(&job->overflowed, tensor);
        filled = m->columns;
        scale = tensor->row_scales ? tensor->row_scales[row] : tensor->scale;
    } else {
        memset(out.scales, 0, m->blocks * sizeof *out.scales);
    }
    memset(out.codes + filled * size, ls_layout_offset(m->layout), (padded - filled) * size);
    return scale;
}

LS_INLINE void lay_block(uint8_t *restrict block, const staging *restrict s, ls_layout layout, size_t b) {
    const size_t bits = ls_layout_bits(layout), vectors = ls_block_vectors(layout);
    for (size_t r = 0; r < LS_PANEL; r++) {
        const uint8_t *row = (const uint8_t *)s->rows[r] + b * ls_block_columns(layout) * LS_CEIL_DIV(bits, 8);
        if (ls_layout_is_float(layout)) {
            for (size_t c = 0; c < LS_BLOCK; c++)
                memcpy(block + (c * LS_PANEL + r) * bits / 8, row + c * bits / 8, bits / 8);
            continue;
        }
        for (size_t v = 0; v < vectors; v++) {
            uint32_t word = 0, group;
            for (size_t field = 0; field < 8 / bits; field++) {
                memcpy(&group, row + (field * vectors + v) * LS_GROUP, sizeof group);
                word |= group << field * bits;
            }
            memcpy(block + v * LS_VECTOR_BYTES + r * LS_GROUP, &word, sizeof word);
        }
        if (ls_layout_has_block_scales(layout))
            memcpy(block + ls_block_code_bytes(layout) + 2 * r, &s->scales[r][b], 2);
    }
}

LS_INLINE void lay_blocks(uint8_t *panel, const staging *s, ls_layout layout, size_t blocks) {
    for (size_t b = 0; b < blocks; b++) lay_block(panel + b * ls_block_bytes(layout), s, layout, b);
}

static void lay_trailer(uint8_t *panel, const ls_matrix *m, const staging *s, const float *row_scales) {
    uint16_t *span_scales = (uint16_t *)(panel + m->blocks * ls_block_bytes(m->layout));
    for (size_t i = 0; m->layout == LS_LAYOUT_TERNARY_SPANS && i < ls_matrix_spans(m) * LS_PANEL; i++)
        span_scales[i] = s->scales[i % LS_PANEL][i / LS_PANEL];
    memcpy(panel + m->panel_bytes - LS_PANEL * sizeof *row_scales, row_scales, LS_PANEL * sizeof *row_scales);
}

static void pack_panels(void *argument, size_t begin, size_t end, size_t worker) {
    pack_job *job = argument;
    const ls_matrix *m = &job->matrix;
    const staging own = staging_of(job, worker), *s = &own;
    for (size_t p = begin; p < end; p++) {
        uint8_t *panel = job->out + p * m->panel_bytes;
        float row_scales[LS_PANEL];
        for (size_t r = 0; r < LS_PANEL; r++) row_scales[r] = stage_row(job, s, p * LS_PANEL + r);
        switch (m->layout) { /* a constant layout makes each loop several times faster */
#define CASE(layout)                                                                                                   \
    case layout: lay_blocks(panel, s, layout, m->blocks); break;
            LS_EACH_LAYOUT(CASE)
#undef CASE
        default: break;
        }
        if (ls_layout_is_ternary(m->layout)) lay_trailer(panel, m, s, row_scales);
    }
}

ls_status ls_pack(uint8_t *out, const ls_packing *packing, ls_pool *pool, ls_error *err) {
    pack_job job = {.packing = packing, .matrix = ls_packed_shape(packing), .out = out};
    job.pitch =
        LS_ROUND_UP(job.matrix.columns, LS_SPAN) + LS_PANEL; /* the extra line puts rows in different cache sets */
    job.buffers = ls_realloc(NULL, ls_pool_threads(pool) * STAGING_ROWS * job.pitch, sizeof(float));
    if (!job.buffers) return ls_out_of_memory(err);
    ls_pool_run(pool, pack_panels, &job, LS_CEIL_DIV(job.matrix.rows, LS_PANEL), 1);
    ls_free(job.buffers);
    const ls_tensor *overflowed = atomic_load(&job.overflowed);
    if (overflowed)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "tensor %s has values too large for %s; load it without --quant",
                       overflowed->name, packing->quant->name);
    return LS_OK;
}
