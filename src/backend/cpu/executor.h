/* How the CPU runs a plan: each operation is one or two jobs for the pool, made of calls to the kernel table. */
#ifndef LS_BACKEND_CPU_EXECUTOR_H
#define LS_BACKEND_CPU_EXECUTOR_H

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/pool.h"

#include <stdalign.h>

enum {
    LS_CPU_TOKEN_GROUP = 128, /* tokens that pass over a strip of weights together */
    LS_CPU_QUERY_GROUP = 64   /* queries that pass over a chunk of keys together */
};

/* One for each thread. */
typedef union {
    alignas(LS_VECTOR_BYTES) float row[LS_MAX_COLUMNS];
    float products[LS_CPU_TOKEN_GROUP * LS_STRIP];
    ls_query queries[LS_CPU_QUERY_GROUP];
} ls_cpu_scratch;

typedef struct {
    const ls_plan *plan;
    const ls_cpu_kernels *kernels;
    ls_pool *pool;
    ls_arena memory;
    ls_cpu_scratch *scratch;
    uint8_t **pages; /* [sequence][page] */
    void *shared;    /* scratch memory for the operation in hand */
} ls_cpu_executor;

typedef struct {
    const ls_cpu_executor *executor;
    const ls_op *op;
    const ls_batch *batch;
    size_t rows;
} ls_cpu_job;

void ls_cpu_matmul(ls_cpu_job *job);
void ls_cpu_attention(ls_cpu_job *job);
void ls_cpu_draw(ls_cpu_job *job);

/* The shared scratch memory that each needs. */
size_t ls_cpu_matmul_bytes(const ls_matrix *weights, size_t rows);
size_t ls_cpu_draw_bytes(size_t vocabulary);

size_t ls_cpu_chunk_bytes(size_t head_size);

#endif
