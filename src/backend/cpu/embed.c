/* The operations that only look something up for each row, and pooling. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

LS_INLINE void read_weights(float *y, ls_matrix table, ls_layout layout, size_t row, size_t first, size_t n,
                            float scale) {
    table.layout = layout; /* as a constant, which turns the divisions into shifts */
    for (size_t i = 0; i < n; i++) y[i] = ls_matrix_weight(&table, row, first + i) * scale;
}

static void embed(const ls_cpu_job *job, size_t r) {
    const ls_op *op = job->op;
    const size_t id = ls_embedded_id(op, job->batch->rows, r);
    float values[LS_SPAN] = {0};
    for (size_t first = 0; first < op->dst.width; first += LS_SPAN) {
        const size_t n = LS_MIN(LS_SPAN, op->dst.width - first);
#define CASE(L)                                                                                                        \
    if (op->embed.table.layout == (L) && id < op->embed.table.rows)                                                    \
        read_weights(values, op->embed.table, L, id, first, n, op->embed.scale);
        LS_EACH_TABLE_LAYOUT(CASE)
        ls_cpu_write(job, op->dst, r, first, values, n);
    }
}

static void pool(const ls_cpu_job *job, size_t r) {
    const ls_op *op = job->op;
    const uint32_t first = job->batch->outputs[r];
    const uint32_t end = ls_sequence_rows(ls_cpu_sequences(job), (uint32_t)r, (uint32_t)job->batch->row_count).end;
    float *y = memset(ls_row_at(op->dst, r), 0, op->dst.width * sizeof *y);
    for (size_t row = first; row < end; row++)
        job->kernels->map(y, y, ls_row_at(op->src, row), op->dst.width, LS_MAP_ADD, LS_SILU);
    for (size_t i = 0; i < op->dst.width; i++) y[i] /= (float)(end - first);
}

static void look_up_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    for (size_t r = begin; r < end; r++) {
        if (op->kind == LS_OP_EMBED) {
            embed(job, r);
        } else if (op->kind == LS_OP_POOL) {
            pool(job, r);
        } else if (op->kind == LS_OP_ANGLES) {
            job->kernels->angles(ls_row_at(op->dst, r), op->steps, op->dst.width / 2, job->batch->rows[r].position);
        } else {
            const void *x = ls_row_at(op->src, op->kind == LS_OP_SELECT ? job->batch->outputs[r] : r);
            memcpy(ls_row_at(op->dst, r), x, op->dst.width * ls_type_bytes(op->dst.type));
        }
    }
}

void ls_cpu_embed(ls_cpu_job *job) { ls_cpu_each_row(job, look_up_rows); }
void ls_cpu_angles(ls_cpu_job *job) { ls_cpu_each_row(job, look_up_rows); }
void ls_cpu_select(ls_cpu_job *job) { ls_cpu_each_row(job, look_up_rows); }
void ls_cpu_pool(ls_cpu_job *job) { ls_cpu_each_row(job, look_up_rows); }
void ls_cpu_copy(ls_cpu_job *job) { ls_cpu_each_row(job, look_up_rows); }
