/* LS_OP_MATMUL on the CPU: normalize and quantize each row, then share out (token group, strip) pairs.
 * LS_OP_QUANTIZE is the first half alone. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { PREPARE_GRAIN = 2 };

static size_t input_bytes(const ls_matrix *weights, size_t rows) {
    return rows * ls_matrix_spans(weights) * ls_input_span_bytes(weights->layout);
}

size_t ls_cpu_matmul_bytes(const ls_op *op, size_t rows) {
    return input_bytes(&op->matmul.weights, rows) + (op->matmul.experts.routes ? ls_cpu_grouping_bytes(rows) : 0);
}

/* Places [first, first + count), whose input lies together so that it stays in the second-level cache. With no experts,
 * a row's place is its number. */
typedef struct {
    size_t first, count, expert;
    uint8_t *input;
} token_group;

static token_group group_at(const ls_cpu_job *job, size_t index) {
    const ls_cpu_group *listed = job->grouping.groups ? &job->grouping.groups[index] : NULL;
    const size_t first = listed ? listed->first : index * LS_CPU_TOKEN_GROUP;
    return (token_group){first, listed ? listed->count : LS_MIN(LS_CPU_TOKEN_GROUP, job->rows - first),
                         listed ? listed->expert : 0,
                         (uint8_t *)job->scratch + input_bytes(&job->op->matmul.weights, first)};
}

static size_t row_at(const ls_cpu_job *job, size_t place) {
    return job->grouping.groups ? job->grouping.row_at[place] : place;
}

/* ---- The input ---- */

static ls_quantizer row_quantizer(const ls_cpu_job *job, ls_rows x, size_t r, ls_layout layout) {
    float buffer[LS_SUM_CHUNK];
    uint32_t size = 0;
    for (size_t first = 0; layout == LS_LAYOUT_TERNARY && first < x.width; first += LS_SUM_CHUNK) {
        const size_t n = LS_MIN(LS_SUM_CHUNK, x.width - first);
        const uint32_t own = job->kernels->largest_magnitude(ls_cpu_read(job, buffer, x, r, first, n), n);
        size = LS_MAX(size, own);
    }
    return ls_token_quantizer(size);
}

static void quantize_span(const ls_cpu_job *job, ls_code_span *out, ls_rows x, size_t r, size_t first, ls_layout layout,
                          ls_quantizer row) {
    float buffer[LS_SPAN];
    const size_t n = LS_MIN(LS_SPAN, x.width - first);
    job->kernels->quantize(out, ls_cpu_read(job, buffer, x, r, first, n), n, layout, row);
}

static void take_codes(const ls_cpu_job *job, ls_code_span *out, size_t r, size_t first) {
    const ls_layout layout = job->op->matmul.weights.layout;
    const size_t n = LS_MIN(LS_SPAN, job->op->src.width - first), block = ls_input_block(layout);
    const float *scales = ls_row_at(job->op->matmul.scales, r);
    memcpy(out->codes, (const int8_t *)ls_row_at(job->op->src, r) + first, n);
    memset(out->codes + n, 0, LS_SPAN - n);
    for (size_t i = 0; i < n; i += LS_BLOCK) {
        int32_t sums[2] = {0};
        for (size_t j = 0; j < LS_BLOCK; j++) sums[2 * j / LS_BLOCK] += out->codes[i + j];
        const float scale = block ? ls_block_input_scale(scales[(first + i) / block]) : *scales;
        ls_finish_block(out, i / LS_BLOCK, layout, scale, sums[0], sums[1]);
    }
}

static void take_floats(const ls_cpu_job *job, ls_float_span *out, ls_rows x, size_t r, size_t first) {
    const size_t n = LS_MIN(LS_SPAN, x.width - first);
    job->kernels->widen(out->values, ls_rows_part(x, r, first, n).data, n, x.type);
    memset(out->values + n, 0, (LS_SPAN - n) * sizeof *out->values);
}

static void prepare_row(const ls_cpu_job *job, ls_rows x, size_t r, size_t place) {
    const ls_layout layout = job->op->matmul.weights.layout;
    const token_group group =
        group_at(job, job->grouping.groups ? job->grouping.group_at[place] : place / LS_CPU_TOKEN_GROUP);
    if (layout == LS_LAYOUT_GRID) {
        ls_grid_span *out = (ls_grid_span *)group.input + (place - group.first);
        for (size_t first = 0; first < x.width; first += LS_SPAN, out += group.count) {
            float buffer[LS_SPAN];
            const size_t n = LS_MIN(LS_SPAN, x.width - first);
            job->kernels->quantize_grid(out, ls_cpu_read(job, buffer, x, r, first, n), n);
        }
        return;
    }
    if (ls_layout_is_float(layout)) {
        ls_float_span *out = (ls_float_span *)group.input + (place - group.first);
        for (size_t first = 0; first < x.width; first += LS_SPAN, out += group.count)
            take_floats(job, out, x, r, first);
        return;
    }
    ls_code_span *const row = (ls_code_span *)group.input + (place - group.first), *out = row;
    const ls_quantizer q = x.type == LS_I8 ? (ls_quantizer){0} : row_quantizer(job, x, r, layout);
    for (size_t first = 0; first < x.width; first += LS_SPAN, out += group.count) {
        if (x.type == LS_I8)
            take_codes(job, out, r, first);
        else
            quantize_span(job, out, x, r, first, layout, q);
        if (first && layout == LS_LAYOUT_TERNARY) row->start[0] += out->start[0];
    }
}

/* Row r of the input, with any branch added. `spare` has room for a row. */
static const float *whole_input(const ls_cpu_job *job, size_t r, float *spare) {
    const ls_matmul_op *m = &job->op->matmul;
    const ls_rows x = job->op->src;
    if (!m->branch.gamma) return ls_row_at(x, r);
    float *sum = ls_row_at(m->branch.sum, r);
    ls_cpu_rms_norm(job->kernels, spare, ls_row_at(m->branch.rows, r), m->branch.gamma, x.width, m->epsilon);
    job->kernels->map(sum, ls_row_at(x, r), spare, x.width, LS_MAP_ADD, m->activation);
    return sum;
}

static void prepare_rows(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_matmul_op *m = &job->op->matmul;
    const ls_rows x = job->op->src, normed = {.data = job->executor->workspaces[worker].row, .width = x.width};
    for (size_t place = begin; place < end; place++) {
        const size_t r = row_at(job, place) / LS_MAX(m->experts.sharing, 1);
        if (m->gamma)
            ls_cpu_rms_norm(job->kernels, normed.data, whole_input(job, r, normed.data), m->gamma, x.width, m->epsilon);
        prepare_row(job, m->gamma ? normed : x, r, place);
    }
}

static void quantize_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    const size_t block = ls_input_block(op->quantize.layout);
    for (size_t r = begin; r < end; r++) {
        const ls_quantizer q = row_quantizer(job, op->src, r, op->quantize.layout);
        float *scales = ls_row_at(op->quantize.scales, r);
        if (!block) *scales = q.scale;
        for (size_t first = 0; first < op->src.width; first += LS_SPAN) {
            const size_t n = LS_MIN(LS_SPAN, op->src.width - first);
            ls_code_span span;
            quantize_span(job, &span, op->src, r, first, op->quantize.layout, q);
            memcpy((int8_t *)ls_row_at(op->dst, r) + first, span.codes, n);
            if (block) memcpy(scales + first / block, span.scale, LS_CEIL_DIV(n, block) * sizeof *scales);
        }
    }
}

static void remainder_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    const size_t block = ls_input_block(op->quantize.layout) == LS_BLOCK ? LS_BLOCK : LS_SPAN;
    for (size_t r = begin; r < end; r++) {
        const float *x = ls_row_at(op->src, r);
        float *y = ls_row_at(op->dst, r);
        ls_code_span span;
        for (size_t i = 0; i < op->src.width; i++) {
            if (i % LS_SPAN == 0) quantize_span(job, &span, op->src, r, i, op->quantize.layout, (ls_quantizer){0});
            y[i] = ls_remainder(x[i], span.codes[i % LS_SPAN], span.scale[i % LS_SPAN / block]);
        }
    }
}

void ls_cpu_quantize(ls_cpu_job *job) {
    ls_cpu_each_row(job, job->op->dst.type == LS_I8 ? quantize_rows : remainder_rows);
}

/* ---- The product ---- */

/* Applies the epilogue to products [first, first + n) of a row. */
static void finish(const ls_cpu_job *job, size_t r, size_t expert, float *products, size_t first, size_t n) {
    const ls_cpu_kernels *kernels = job->kernels;
    const ls_matmul_op *m = &job->op->matmul;
    float *y = m->epilogue == LS_STORE ? NULL : ls_row_at(job->op->dst, r);
    const size_t term = expert * m->weights.rows + first;
    if (m->scale) kernels->map(products, products, m->scale + term, n, LS_MAP_MULTIPLY, m->activation);
    if (m->bias) kernels->map(products, products, m->bias + term, n, LS_MAP_ADD, m->activation);
    switch (m->epilogue) {
    case LS_STORE: ls_cpu_write(job, job->op->dst, r, first, products, n); break;
    case LS_ADD: kernels->map(y + first, y + first, products, n, LS_MAP_ADD, m->activation); break;
    case LS_ACTIVATE: kernels->map(y + first, products, NULL, n, LS_MAP_ACTIVATE, m->activation); break;
    case LS_GATE: kernels->map(y + first, y + first, products, n, LS_MAP_GATE, m->activation); break;
    case LS_GATE_PAIRS: kernels->gate_pairs(y + first / 2, products, n / 2, m->activation); break;
    }
}

static void multiply_strips(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_matmul_op *m = &job->op->matmul;
    float *products = job->executor->workspaces[worker].products;
    const size_t strips = ls_matrix_strips(&m->weights);
    for (size_t item = begin; item < end; item++) {
        const token_group group = group_at(job, item / strips);
        const size_t first = item % strips * LS_STRIP, n = LS_MIN(LS_STRIP, m->weights.rows - first);
        const ls_matrix weights = ls_stacked_matrix(m->weights, group.expert);
        job->kernels->matmul(products, &weights, item % strips, group.input, group.count);
        for (size_t t = 0; t < group.count; t++)
            finish(job, row_at(job, group.first + t), group.expert, products + t * LS_STRIP, first, n);
    }
}

void ls_cpu_matmul(ls_cpu_job *job) {
    ls_pool *pool = job->executor->pool;
    const ls_matmul_op *m = &job->op->matmul;
    if (m->experts.routes) ls_cpu_group_by_expert(job, (uint8_t *)job->scratch + input_bytes(&m->weights, job->rows));
    const size_t groups = m->experts.routes ? job->grouping.count : LS_CEIL_DIV(job->rows, LS_CPU_TOKEN_GROUP);
    ls_pool_run(pool, prepare_rows, job, job->rows, PREPARE_GRAIN);
    ls_pool_run(pool, multiply_strips, job, groups * ls_matrix_strips(&m->weights), 1);
}
