#include "backend/cpu/executor.h"
#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

enum { ROW_GRAIN = 4 };

const ls_isa *ls_isa_present(unsigned index) {
    for (const ls_isa *isa = ls_isas; isa->name; isa++)
        if ((!isa->present || isa->present()) && index-- == 0) return isa;
    return NULL;
}

static bool describe(unsigned index, ls_device_info *info) {
    const ls_isa *isa = ls_isa_present(index);
    snprintf(info->name, sizeof info->name, "%s", isa ? isa->name : "");
    snprintf(info->description, sizeof info->description, "%s",
             isa ? isa->description : "this processor has no such instruction set");
    return isa;
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    (void)index;
    *out = (ls_memory){ls_pages_alloc(bytes), bytes};
    if (out->data) return LS_OK;
    return ls_fail(err, LS_ERR_MEMORY, "out of memory for %zu MiB more; use a smaller batch, context or model",
                   LS_CEIL_DIV(bytes, 1 << 20));
}

static void release(unsigned index, ls_memory memory) {
    (void)index;
    ls_pages_free(memory.data, memory.bytes);
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    (void)index;
    (void)err;
    *out = host;
    return LS_OK;
}

static ls_status read_memory(unsigned index, void *host, const void *data, size_t bytes, ls_error *err) {
    (void)index;
    (void)err;
    memcpy(host, data, bytes);
    return LS_OK;
}

static size_t shared_bytes(const ls_plan *plan) {
    size_t bytes = 0;
    for (const ls_op *op = plan->ops; op < plan->ops + plan->count; op++) {
        if (op->kind == LS_OP_MATMUL) bytes = LS_MAX(bytes, ls_cpu_matmul_bytes(&op->matmul.weights, plan->max_rows));
        if (op->kind == LS_OP_DRAW) bytes = LS_MAX(bytes, ls_cpu_draw_bytes(op->src.width));
    }
    return bytes;
}

static ls_status open_executor(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err) {
    ls_cpu_executor *e = ls_calloc(1, sizeof *e);
    *out = (ls_executor *)e;
    if (!e) return ls_out_of_memory(err);
    e->plan = plan;
    e->kernels = ls_isa_present(index)->kernels;
    e->memory.device = (ls_device){&ls_backend_cpu, index};
    LS_TRY(ls_pool_open(threads, &e->pool, err));
    void *scratch, *pages;
    LS_TRY(ls_arena_allocate(&e->memory, ls_pool_threads(e->pool) * sizeof *e->scratch, &scratch, err));
    LS_TRY(ls_arena_allocate(&e->memory, plan->sequences * plan->max_pages * sizeof *e->pages, &pages, err));
    e->scratch = scratch;
    e->pages = pages;
    return ls_arena_allocate(&e->memory, shared_bytes(plan), &e->shared, err);
}

static void close_executor(ls_executor *executor) {
    ls_cpu_executor *e = (ls_cpu_executor *)executor;
    if (!e) return;
    ls_pool_close(e->pool);
    ls_arena_release(&e->memory);
    ls_free(e);
}

static ls_status map_page(ls_executor *executor, size_t sequence, size_t page, void *data, ls_error *err) {
    (void)err;
    ls_cpu_executor *e = (ls_cpu_executor *)executor;
    e->pages[sequence * e->plan->max_pages + page] = data;
    return LS_OK;
}

/* The operations that only look something up for each row. */
static void fill_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    const size_t width = op->dst.width;
    for (size_t r = begin; r < end; r++) {
        float *y = op->dst.data + r * op->dst.stride;
        if (op->kind == LS_OP_SELECT) {
            memcpy(y, op->src.data + job->batch->outputs[r] * op->src.stride, width * sizeof *y);
        } else if (op->kind == LS_OP_EMBED) {
            for (size_t i = 0; i < width; i++)
                y[i] = ls_matrix_weight(&op->table, (size_t)job->batch->rows[r].token, i);
        } else {
            for (size_t i = 0; i < width / 2; i++) {
                const ls_angle angle = ls_rope_angle(op->steps[i], job->batch->rows[r].position);
                y[i] = angle.cos;
                y[i + width / 2] = angle.sin;
            }
        }
    }
}

static ls_status run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    (void)err;
    const ls_cpu_executor *e = (const ls_cpu_executor *)executor;
    for (const ls_op *op = e->plan->ops + begin; op < e->plan->ops + end; op++) {
        ls_cpu_job job = {e, op, batch, ls_op_rows(op, batch)};
        if (job.rows == 0) continue;
        switch (op->kind) {
        case LS_OP_EMBED:
        case LS_OP_ANGLES:
        case LS_OP_SELECT: ls_pool_run(e->pool, fill_rows, &job, job.rows, ROW_GRAIN); break;
        case LS_OP_MATMUL: ls_cpu_matmul(&job); break;
        case LS_OP_ATTENTION: ls_cpu_attention(&job); break;
        case LS_OP_DRAW: ls_cpu_draw(&job); break;
        }
    }
    return LS_OK;
}

const ls_backend ls_backend_cpu = {
    .name = "cpu",
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .read = read_memory,
    .chunk_bytes = ls_cpu_chunk_bytes,
    .open = open_executor,
    .close = close_executor,
    .map_page = map_page,
    .run = run,
};
