/* LS_OP_MAP, LS_OP_HADAMARD and LS_OP_ROPE on the CPU, in pieces of f32 that stay in the first-level cache. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { PIECE = 512 };

static void map_pieces(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    const size_t pieces = LS_CEIL_DIV(op->src.width, PIECE);
    alignas(LS_VECTOR_BYTES) float buffer[PIECE], other_buffer[PIECE];
    for (size_t item = begin; item < end; item++) {
        const size_t r = item / pieces, first = item % pieces * PIECE, n = LS_MIN(PIECE, op->src.width - first);
        const float *x = ls_cpu_read(job, buffer, op->src, r, first, n);
        const float *other = op->map.other.data ? ls_cpu_read(job, other_buffer, op->map.other, r, first, n) : NULL;
        float *y = ls_cpu_place(buffer, op->dst, r, first);
        job->kernels->map(y, x, other, n, op->map.kind, op->map.activation);
        ls_cpu_write(job, op->dst, r, first, y, n);
    }
}

void ls_cpu_map(ls_cpu_job *job) {
    const size_t width = job->op->src.width;
    ls_pool_run(job->executor->pool, map_pieces, job, job->rows * LS_CEIL_DIV(width, PIECE),
                LS_CPU_GRAIN / LS_MIN(width, PIECE));
}

static void transform_pieces(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    const ls_hadamard_op *h = &op->hadamard;
    const size_t pieces = LS_CEIL_DIV(op->dst.width, LS_MAX_HADAMARD);
    for (size_t item = begin; item < end; item++) {
        const size_t first = item % pieces * LS_MAX_HADAMARD, n = LS_MIN(LS_MAX_HADAMARD, op->dst.width - first);
        const float *x = ls_row_at(op->src, item / pieces);
        float *y = (float *)ls_row_at(op->dst, item / pieces) + first;
        for (size_t i = 0; h->sources && i < n; i++) y[i] = x[h->sources[first + i]];
        job->kernels->map(y, h->sources ? y : x + first, h->factors + first, n, LS_MAP_MULTIPLY, 0);
        job->kernels->hadamard(y, n, h->size);
    }
}

void ls_cpu_hadamard(ls_cpu_job *job) {
    ls_pool_run(job->executor->pool, transform_pieces, job,
                job->rows * LS_CEIL_DIV(job->op->dst.width, LS_MAX_HADAMARD), LS_CPU_GRAIN / LS_MAX_HADAMARD / 2);
}

static void rotate_head(const ls_cpu_job *job, const float *angles, size_t r, size_t head) {
    const ls_op *op = job->op;
    const ls_rope_op *rope = &op->rope;
    const size_t n = 2 * rope->pairs;
    float buffer[2 * LS_ROPE_PAIRS];
    if (rope->pairing == LS_ADJACENT_PAIRS || n == rope->head_size) { /* the pairs lie together */
        const size_t first = head + 2 * rope->first_pair;
        float *y = ls_cpu_place(buffer, op->dst, r, first);
        const float *x = ls_cpu_read(job, buffer, op->src, r, first, n);
        (rope->pairing == LS_ADJACENT_PAIRS ? job->kernels->rope_adjacent : job->kernels->rope)(y, x, angles, n);
        ls_cpu_write(job, op->dst, r, first, y, n);
        return;
    }
    const size_t firsts[2] = {head + rope->first_pair, head + rope->first_pair + rope->head_size / 2};
    for (size_t i = 0; i < 2; i++)
        job->kernels->widen(buffer + i * rope->pairs, ls_rows_part(op->src, r, firsts[i], 0).data, rope->pairs,
                            op->src.type);
    job->kernels->rope(buffer, buffer, angles, n);
    for (size_t i = 0; i < 2; i++) ls_cpu_write(job, op->dst, r, firsts[i], buffer + i * rope->pairs, rope->pairs);
}

static void rotate_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_rope_op *rope = &job->op->rope;
    float angles[2 * LS_ROPE_PAIRS];
    for (size_t r = begin; r < end; r++) {
        job->kernels->angles(angles, rope->steps, rope->pairs, ls_rope_position(rope, r));
        for (size_t head = 0; head < job->op->src.width; head += rope->head_size) rotate_head(job, angles, r, head);
    }
}

void ls_cpu_rope(ls_cpu_job *job) { ls_cpu_each_row(job, rotate_rows); }
