/* How the CPU runs an operation: as a job or a few for the pool, made of calls to the kernel table. */
#ifndef LS_BACKEND_CPU_EXECUTOR_H
#define LS_BACKEND_CPU_EXECUTOR_H

#include "backend/cpu/kernels.h"
#include "base/pool.h"
#include "plan/backend.h"

#include <pthread.h>
#include <stdalign.h>

enum {
    LS_CPU_GRAIN = 8192,     /* elements: less than this is not worth handing to another thread */
    LS_CPU_QUERY_GROUP = 64, /* queries that pass over a chunk of keys together */
    LS_CPU_PARTIALS = 1024,  /* that threads work out before any is merged, where they divide a query's keys */
    LS_CPU_HELD_CHUNK_BYTES = 1 << 20, /* of a packed sequence's keys and values, that are quantized only once */
    LS_CPU_TILE_ROWS = 32,             /* the most that a softmax or a norm takes together */
    LS_CPU_TILE = LS_CPU_TILE_ROWS * (LS_SUM_CHUNK + 16),
    LS_CPU_HELD_EXPS = 1 << 18 /* a softmax up to this wide computes each exp once */
};

typedef struct {
    float values[LS_CPU_TILE];
    union {
        float exps[LS_CPU_HELD_EXPS];
        float row_major[4][LS_CPU_TILE]; /* copies of C4 operands, in their own types */
    };
} ls_cpu_tiles;

typedef struct {
    ls_query queries[LS_CPU_QUERY_GROUP];
    union {
        ls_partial partials[LS_CPU_PARTIALS];
        struct {
            ls_partial batch[LS_CPU_QUERY_BATCH];
            alignas(LS_VECTOR_BYTES) uint8_t chunks[LS_CPU_HELD_CHUNK_BYTES];
        } packed;
    };
} ls_cpu_heads;

/* One for each thread. */
typedef union {
    alignas(LS_VECTOR_BYTES) float row[LS_MAX_COLUMNS];
    float products[LS_CPU_TOKEN_GROUP * LS_STRIP];
    ls_cpu_heads heads;
    ls_cpu_tiles tiles;
    ls_delta_tokens delta;
} ls_cpu_workspace;

typedef struct {
    const ls_cpu_kernels *kernels;
    ls_pool *pool;
    ls_arena memory;
    ls_cpu_workspace *workspaces;
    pthread_mutex_t turn; /* among the threads that submit operations */

    const ls_plan *plan;
    uint8_t **pages; /* [table][page] */
    void *scratch;
} ls_cpu_executor;

/* A matmul with experts takes its rows in another order, in groups that each have one expert. */
typedef struct {
    uint32_t first, count, expert;
} ls_cpu_group;

typedef struct {
    ls_cpu_group *groups; /* NULL with no experts */
    size_t count;
    uint32_t *row_at, *group_at; /* for each place in that order */
} ls_cpu_grouping;

typedef struct {
    const ls_cpu_executor *executor;
    const ls_cpu_kernels *kernels;
    const ls_op *op;
    const ls_batch *batch; /* empty outside a plan */
    size_t rows;
    void *scratch;
    ls_cpu_grouping grouping;
} ls_cpu_job;

#define LS_CPU_OPERATION(kind, name, operands) void ls_cpu_##name(ls_cpu_job *job);
LS_EACH_OP(LS_CPU_OPERATION)

/* Fills in a matmul's grouping, in memory of that size. */
void ls_cpu_group_by_expert(ls_cpu_job *job, void *memory);
size_t ls_cpu_grouping_bytes(size_t rows);

/* The scratch memory that each needs. */
size_t ls_cpu_matmul_bytes(const ls_op *op, size_t rows);
size_t ls_cpu_sample_bytes(const ls_op *op, size_t rows);
size_t ls_cpu_normalize_bytes(const ls_op *op, size_t rows);

size_t ls_cpu_chunk_bytes(size_t head_size);

/* One row of up to LS_MAX_COLUMNS, on the calling thread. */
void ls_cpu_rms_norm(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gamma, size_t n,
                     float epsilon);
/* The same in the order of ls_head_squares. */
void ls_cpu_head_norm(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gamma, size_t n,
                      float epsilon);

LS_INLINE ls_sequences ls_cpu_sequences(const ls_cpu_job *job) {
    const ls_sequences runs = {job->batch->runs, (uint32_t)job->batch->run_count};
    return job->batch->rows ? runs : job->op->attention.sequences;
}

/* Shares out the job's rows. */
LS_INLINE void ls_cpu_each_row(ls_cpu_job *job, ls_work_fn *work) {
    ls_pool_run(job->executor->pool, work, job, job->rows, LS_CPU_GRAIN / job->op->dst.width + 1);
}

/* n floats of a row, from column `first`, as f32: where they lie if they are that already, and otherwise in `buffer`.
 */
LS_INLINE const float *ls_cpu_read(const ls_cpu_job *job, float *buffer, ls_rows x, size_t row, size_t first,
                                   size_t n) {
    const void *place = ls_rows_part(x, row, first, n).data;
    if (x.type == LS_F32) return place;
    job->kernels->widen(buffer, place, n, x.type);
    return buffer;
}

/* Where to compute such floats, so that writing them then costs nothing if it can. */
LS_INLINE float *ls_cpu_place(float *buffer, ls_rows y, size_t row, size_t first) {
    return y.type == LS_F32 ? (float *)ls_row_at(y, row) + first : buffer;
}

LS_INLINE void ls_cpu_write(const ls_cpu_job *job, ls_rows y, size_t row, size_t first, const float *values, size_t n) {
    void *place = ls_rows_part(y, row, first, n).data;
    if (place != values) job->kernels->narrow(place, values, n, y.type);
}

#endif
