/* LS_OP_MATMUL on the CPU: normalize and quantize each row, then share out (token group, strip) pairs. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { PREPARE_GRAIN = 2 };

size_t ls_cpu_matmul_bytes(const ls_matrix *weights, size_t rows) {
    return rows * ls_matrix_spans(weights) * ls_input_span_bytes(weights->layout);
}

/* Rows [first, first + count), whose input lies together so that it stays in the second-level cache. */
typedef struct {
    size_t first, count;
    uint8_t *input;
} token_group;

static token_group group_at(const ls_cpu_job *job, size_t index) {
    const size_t first = index * LS_CPU_TOKEN_GROUP;
    uint8_t *input = (uint8_t *)job->executor->shared + ls_cpu_matmul_bytes(&job->op->matmul.weights, first);
    return (token_group){first, LS_MIN(LS_CPU_TOKEN_GROUP, job->rows - first), input};
}

static void copy_spans(ls_float_span *out, size_t stride, const float *x, size_t n) {
    for (size_t i = 0; i < n; i += LS_SPAN, out += stride) {
        const size_t count = LS_MIN(LS_SPAN, n - i);
        memcpy(out->values, x + i, count * sizeof *x);
        memset(out->values + count, 0, (LS_SPAN - count) * sizeof *x);
    }
}

static void prepare_rows(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_cpu_kernels *kernels = job->executor->kernels;
    const ls_matmul *m = &job->op->matmul;
    const size_t n = m->weights.columns;
    for (size_t r = begin; r < end; r++) {
        const float *x = job->op->src.data + r * job->op->src.stride;
        if (m->gain) {
            float *normed = job->executor->scratch[worker].row;
            kernels->rmsnorm(normed, x, m->gain, n, m->epsilon);
            x = normed;
        }
        const token_group group = group_at(job, r / LS_CPU_TOKEN_GROUP);
        void *out = group.input + (r - group.first) * ls_input_span_bytes(m->weights.layout);
        if (ls_layout_is_float(m->weights.layout))
            copy_spans(out, group.count, x, n);
        else
            kernels->quantize(out, group.count, x, n, m->weights.layout);
    }
}

/* Applies the epilogue to products [first, first + n) of a row. */
static void finish(const ls_cpu_kernels *kernels, const ls_matmul *m, float *y, const float *products, size_t first,
                   size_t n) {
    switch (m->epilogue) {
    case LS_STORE: memcpy(y + first, products, n * sizeof *y); break;
    case LS_ADD: kernels->add(y + first, products, n); break;
    case LS_GATE: kernels->gate(y + first, products, n, m->activation); break;
    case LS_GATE_PAIRS: kernels->gate_pairs(y + first / 2, products, n / 2, m->activation); break;
    }
}

static void multiply_strips(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_cpu_kernels *kernels = job->executor->kernels;
    const ls_matmul *m = &job->op->matmul;
    const ls_rows dst = job->op->dst;
    float *products = job->executor->scratch[worker].products;
    const size_t strips = ls_matrix_strips(&m->weights);
    for (size_t item = begin; item < end; item++) {
        const token_group group = group_at(job, item / strips);
        const size_t first = item % strips * LS_STRIP, n = LS_MIN(LS_STRIP, m->weights.rows - first);
        kernels->matmul(products, &m->weights, item % strips, group.input, group.count);
        for (size_t t = 0; t < group.count; t++)
            finish(kernels, m, dst.data + (group.first + t) * dst.stride, products + t * LS_STRIP, first, n);
    }
}

void ls_cpu_matmul(ls_cpu_job *job) {
    ls_pool *pool = job->executor->pool;
    const size_t groups = LS_CEIL_DIV(job->rows, LS_CPU_TOKEN_GROUP);
    ls_pool_run(pool, prepare_rows, job, job->rows, PREPARE_GRAIN);
    ls_pool_run(pool, multiply_strips, job, groups * ls_matrix_strips(&job->op->matmul.weights), 1);
}
