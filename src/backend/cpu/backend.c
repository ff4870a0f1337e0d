#include "backend/cpu/executor.h"
#include "backend/preconditions.h"
#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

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

static ls_status copy(unsigned index, void *stream, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err) {
    (void)direction;
    (void)index;
    (void)stream;
    (void)err;
    memmove(to, from, bytes);
    return LS_OK;
}

static ls_status wait_for(unsigned index, void *stream, ls_error *err) {
    (void)index;
    (void)stream;
    (void)err;
    return LS_OK;
}

/* Matrices share slabs, in the order in which a pass reads them. Small ones then get huge pages too, and a prefetch
 * past the end of one finds the next. Each slab is as large as all before it. */
static ls_status pack(ls_arena *memory, ls_weight_reader *from, ls_matrix *out, ls_error *err) {
    enum { LARGEST_SLAB = 256 << 20 }; /* its unused end costs only addresses */
    const size_t bytes = LS_ROUND_UP(from->bytes, LS_VECTOR_BYTES);
    if (bytes > memory->slab.bytes) {
        size_t before = 0;
        for (size_t i = 0; i < memory->count; i++) before += memory->blocks[i].bytes;
        const size_t size = LS_MAX(bytes, LS_MIN(before, LARGEST_SLAB));
        LS_TRY(ls_arena_allocate(memory, size, &memory->slab.data, err));
        memory->slab.bytes = size;
    }
    uint8_t *place = memory->slab.data;
    memory->slab = (ls_memory){place + bytes, memory->slab.bytes - bytes};
    *out = from->matrix;
    out->data = place;
    return from->read(from, place, err);
}

#define REFERENCE(kind, name, operands) [kind] = ls_cpu_##name,
static void (*const operations[LS_OP_KINDS])(ls_cpu_job *job) = {LS_EACH_OP(REFERENCE)};

static bool supports(const ls_op *op) { return operations[op->kind]; }

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    (void)plan;
    switch (op->kind) {
    case LS_OP_MATMUL: return ls_cpu_matmul_bytes(op, rows);
    case LS_OP_SAMPLE: return ls_cpu_sample_bytes(op, rows);
    case LS_OP_NORMALIZE: return ls_cpu_normalize_bytes(op, rows);
    default: return 0;
    }
}

static ls_status ready_plan(ls_cpu_executor *e, const ls_plan *plan, ls_error *err) {
    size_t bytes = 0;
    for (const ls_op *op = plan->ops; op < plan->ops + plan->count; op++)
        bytes = LS_MAX(bytes, scratch_bytes(op, ls_op_most_rows(op, plan), plan));
    void *pages;
    LS_TRY(ls_arena_allocate(&e->memory, ls_table_entries(plan) * sizeof *e->pages, &pages, err));
    e->pages = pages;
    return ls_arena_allocate(&e->memory, bytes, &e->scratch, err);
}

static size_t workspace_bytes(const ls_cpu_executor *e) { return ls_pool_threads(e->pool) * sizeof *e->workspaces; }

static ls_status open_executor(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err) {
    ls_cpu_executor *e = ls_calloc(1, sizeof *e);
    *out = (ls_executor *)e;
    if (!e) return ls_out_of_memory(err);
    pthread_mutex_init(&e->turn, NULL);
    e->plan = plan;
    e->kernels = ls_isa_present(index)->kernels;
    e->memory.device = (ls_target){&ls_backend_cpu, index};
    LS_TRY(ls_pool_open(threads, &e->pool, err));
    e->workspaces = ls_pages_alloc_sparse(workspace_bytes(e));
    if (!e->workspaces) return ls_out_of_memory(err);
    return plan ? ready_plan(e, plan, err) : LS_OK;
}

static void close_executor(ls_executor *executor) {
    ls_cpu_executor *e = (ls_cpu_executor *)executor;
    if (!e) return;
    if (e->workspaces) ls_pages_free(e->workspaces, workspace_bytes(e));
    ls_pool_close(e->pool);
    ls_arena_release(&e->memory);
    pthread_mutex_destroy(&e->turn);
    ls_free(e);
}

static ls_status map_pages(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                           ls_error *err) {
    ls_cpu_executor *e = (ls_cpu_executor *)executor;
    return copy(0, NULL, e->pages + table * e->plan->max_pages + first, pages, count * sizeof *pages, LS_FROM_HOST,
                err);
}

static ls_status copy_page(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err) {
    (void)executor;
    return copy(0, NULL, to, from, bytes, LS_ON_DEVICE, err);
}

static ls_status run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    (void)err;
    const ls_cpu_executor *e = (const ls_cpu_executor *)executor;
    for (const ls_op *op = e->plan->ops + begin; op < e->plan->ops + end; op++) {
        ls_cpu_job job = {e, e->kernels, op, batch, ls_op_rows(op, batch), .scratch = e->scratch};
        ls_assert_preconditions(op, sizeof(float));
        if (job.rows) operations[op->kind](&job);
    }
    return LS_OK;
}

static ls_status submit(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch,
                        ls_error *err) {
    (void)stream;
    (void)err;
    ls_cpu_executor *e = (ls_cpu_executor *)executor;
    const ls_batch none = {0};
    ls_cpu_job job = {e, e->kernels, op, &none, rows, .scratch = scratch};
    ls_assert_preconditions(op, sizeof(float));
    pthread_mutex_lock(&e->turn);
    operations[op->kind](&job);
    pthread_mutex_unlock(&e->turn);
    return LS_OK;
}

const ls_backend ls_backend_cpu = {
    .name = "cpu",
    .batch = 512,
    .on_host = true,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .copy = copy,
    .wait = wait_for,
    .supports = supports,
    .pack = pack,
    .chunk_bytes = ls_cpu_chunk_bytes,
    .open = open_executor,
    .close = close_executor,
    .map_pages = map_pages,
    .copy_page = copy_page,
    .run = run,
    .submit = submit,
    .scratch_bytes = scratch_bytes,
};
