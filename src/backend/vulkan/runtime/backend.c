/* The Vulkan back end's table: devices, memory, and the executor. Shaders read the tokens and positions from memory, so
 * a pass is one command buffer that is recorded once for each shape of batch. Only the sampled tokens come back,
 * written straight to the host's memory. */
#include "backend/preconditions.h"
#include "backend/vulkan/runtime/open.h"
#include "backend/vulkan/runtime/record.h"
#include "base/error.h"

#include <stdio.h>

enum { RECORDINGS = 256 /* a split model has one for each of its steps */, ALIGNMENT = 16 };

static bool describe(unsigned index, ls_device_info *info) {
    const char *why;
    const ls_vk_gpu *gpu = ls_vk_find_gpu(index, &why);
    if (!gpu) {
        snprintf(info->description, sizeof info->description, "%s", why);
        return false;
    }
    snprintf(info->name, sizeof info->name, "vulkan:%u", index);
    snprintf(info->description, sizeof info->description, "%.80s, %zu MiB, %s%s%s%s%s", gpu->properties.deviceName,
             gpu->heap_bytes >> 20, gpu->driver, gpu->abilities & LS_VK_DOTS ? ", integer dots" : "",
             gpu->abilities & LS_VK_MATRICES ? ", matrices" : "",
             gpu->abilities & LS_VK_HALF_MATRICES ? ", f16 matrices" : "",
             ls_vk_is_software(gpu) ? ", software (slow)" : "");
    return true;
}

static bool suits_default(unsigned index) {
    ls_vk_device *d;
    return !ls_vk_is_software(ls_vk_find_gpu(index, NULL)) && ls_vk_enter(index, &d, NULL) == LS_OK &&
           ls_vk_leave(d, LS_OK) == LS_OK;
}

static ls_status report(unsigned index, char *text, size_t size, ls_error *err) {
    ls_vk_device *d;
    const ls_status status = ls_vk_enter(index, &d, err);
    const ls_vk_gpu *gpu = ls_vk_find_gpu(index, NULL);
    const VkPhysicalDeviceProperties *p = &gpu->properties;
    const ls_vk_matrix_shape bytes = gpu->byte_matrices, halves = gpu->half_matrices;
    char used[LS_VK_ABILITY_TEXT], unused[LS_VK_ABILITY_TEXT];
    ls_vk_name_abilities(used, d->pipelines.abilities);
    ls_vk_name_abilities(unused, ~d->pipelines.abilities);
    snprintf(text, size,
             "Vulkan %u.%u.%u, vendor %04x, device %04x, driver %08x\n"
             "subgroups of %u, %u KiB of shared memory, buffers of up to %zu MiB\n"
             "int8 matrices of %ux%ux%u, f16 matrices of %ux%ux%u\n"
             "%sself-test: %s, with: %s; without: %s\n",
             VK_API_VERSION_MAJOR(p->apiVersion), VK_API_VERSION_MINOR(p->apiVersion),
             VK_API_VERSION_PATCH(p->apiVersion), p->vendorID, p->deviceID, p->driverVersion, gpu->subgroup,
             p->limits.maxComputeSharedMemorySize >> 10, gpu->largest_allocation >> 20, bytes.rows, bytes.columns,
             bytes.depth, halves.rows, halves.columns, halves.depth, d->findings, status == LS_OK ? "passed" : "FAILED",
             used, unused);
    return status == LS_OK ? ls_vk_leave(d, status) : status;
}

static ls_status create(unsigned index, size_t bytes, const void *contents, ls_memory *out, ls_error *err) {
    *out = (ls_memory){NULL, bytes};
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    return ls_vk_leave(d, ls_vk_allocate(d, bytes, contents, &out->data, err));
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    return create(index, bytes, NULL, out, err);
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    const ls_status status = create(index, host.bytes, host.data, out, err);
    ls_pages_free(host.data, host.bytes);
    return status;
}

static void release(unsigned index, ls_memory memory) {
    ls_vk_device *d;
    if (!memory.data || ls_vk_enter(index, &d, NULL) != LS_OK) return;
    ls_vk_release(d, memory.data);
    (void)ls_vk_leave(d, LS_OK);
}

static ls_status measure_memory(unsigned index, size_t *available, size_t *total, ls_error *err) {
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    *total = d->gpu->heap_bytes;
    *available = ls_vk_available(d);
    return ls_vk_leave(d, LS_OK);
}

static ls_status copy(unsigned index, void *stream, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err) {
    (void)stream;
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    return ls_vk_leave(d, ls_vk_copy_memory(d, to, from, bytes, direction, err));
}

static ls_status wait_for(unsigned index, void *stream, ls_error *err) {
    (void)stream;
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    return ls_vk_leave(d, ls_vk_check(d, ls_vk_stream_finish(d), "running kernels", err));
}

/* ---- Operations ---- */

/* What this back end runs. Each is defined as ls_vk_op_NAME beside its kernels. In a model, one that is left out here
 * runs on the CPU. */
/* clang-format off */
#define EACH_OPERATION(X)                                                                                              \
    X(LS_OP_EMBED, embed) X(LS_OP_ANGLES, angles) X(LS_OP_SELECT, select) X(LS_OP_COPY, copy) X(LS_OP_MAP, map)        \
    X(LS_OP_MATMUL, matmul) X(LS_OP_QUANTIZE, quantize) X(LS_OP_ATTENTION, attention) X(LS_OP_ROPE, rope)              \
    X(LS_OP_NORMALIZE, normalize) X(LS_OP_SAMPLE, sample) X(LS_OP_ROUTE, route) X(LS_OP_MIX, mix)                      \
    X(LS_OP_CONVOLVE, convolve) X(LS_OP_DELTA, delta) X(LS_OP_HADAMARD, hadamard) X(LS_OP_POOL, pool)                   \
    X(LS_OP_PACKED_ATTENTION, packed_attention)
/* clang-format on */
#define DECLARE(kind, name) extern const ls_vk_operation ls_vk_op_##name;
#define ROW(kind, name) [kind] = &ls_vk_op_##name,
EACH_OPERATION(DECLARE)
static const ls_vk_operation *const operations[LS_OP_KINDS] = {EACH_OPERATION(ROW)};

static bool supports(const ls_op *op) { return operations[op->kind]; }

static void record(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    ls_assert_preconditions(op, ALIGNMENT);
    operations[op->kind]->record(r, op, rows);
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    return operations[op->kind]->scratch_bytes ? operations[op->kind]->scratch_bytes(op, rows, plan) : 0;
}

/* ---- The executor ---- */

typedef struct {
    unsigned index;
    ls_vk_device *device; /* NULL if it could not be opened */
    const ls_plan *plan;
    ls_vk_buffer mailbox; /* in the host's memory: the batch, and from `sampled_offset` on the tokens */
    ls_vk_buffer batch;
    ls_vk_buffer handoffs; /* the runner's mailbox */
    size_t sampled_offset, batch_bytes;
    void *pages, *scratch;
    ls_vk_tile *tiles;
    VkFence fence;
    VkCommandPool pool;
    VkCommandBuffer recordings[RECORDINGS];
    ls_vk_shape shapes[RECORDINGS]; /* with no operations, for none */
    size_t recorded;
} vulkan_executor;

static ls_status ready_plan(vulkan_executor *e, ls_error *err) {
    ls_vk_device *d = e->device;
    const ls_plan *plan = e->plan;
    e->tiles = ls_calloc(plan->max_rows, sizeof *e->tiles);
    if (!e->tiles) return ls_out_of_memory(err);
    e->sampled_offset = LS_ROUND_UP(plan->max_rows, ALIGNMENT) *
                        (sizeof(ls_batch_row) + 2 * sizeof(uint32_t) + sizeof(ls_sample_args) + sizeof(ls_vk_tile));
    VkResult result = ls_vk_create_buffer(d, e->sampled_offset + plan->max_rows * sizeof(int32_t), true, &e->mailbox);
    if (result == VK_SUCCESS) result = ls_vk_create_buffer(d, e->sampled_offset, false, &e->batch);
    if (result == VK_SUCCESS) result = ls_vk_create_fence(d, &e->fence);
    if (result == VK_SUCCESS) result = ls_vk_create_commands(d, &e->pool, e->recordings, RECORDINGS);
    LS_TRY(ls_vk_check(d, result, "starting", err));
    LS_TRY(ls_vk_allocate(d, ls_table_entries(plan) * sizeof(uint64_t), NULL, &e->pages, err));
    size_t bytes = 0;
    for (const ls_op *op = plan->ops; op < plan->ops + plan->count; op++)
        bytes = LS_MAX(bytes, scratch_bytes(op, ls_op_most_rows(op, plan), plan));
    return ls_vk_allocate(d, bytes, NULL, &e->scratch, err);
}

static ls_status open_executor(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err) {
    (void)threads;
    vulkan_executor *e = ls_calloc(1, sizeof *e);
    *out = (ls_executor *)e;
    if (!e) return ls_out_of_memory(err);
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    *e = (vulkan_executor){.index = index, .device = d, .plan = plan};
    return ls_vk_leave(d, plan ? ready_plan(e, err) : LS_OK);
}

static void close_executor(ls_executor *executor) {
    vulkan_executor *e = (vulkan_executor *)executor;
    ls_vk_device *d;
    if (e && e->device && ls_vk_enter(e->index, &d, NULL) == LS_OK) {
        ls_vk_release(d, e->pages);
        ls_vk_release(d, e->scratch);
        ls_vk.DestroyCommandPool(d->handle, e->pool, NULL);
        ls_vk.DestroyFence(d->handle, e->fence, NULL);
        ls_vk_destroy_buffer(d, &e->mailbox);
        ls_vk_destroy_buffer(d, &e->batch);
        ls_vk_destroy_buffer(d, &e->handoffs);
        ls_vk_cache_save(&d->pipelines);
        (void)ls_vk_leave(d, LS_OK);
    }
    if (e) ls_free(e->tiles);
    ls_free(e);
}

static ls_status map_pages(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                           ls_error *err) {
    const vulkan_executor *e = (const vulkan_executor *)executor;
    void *entries = (uint64_t *)e->pages + table * e->plan->max_pages + first;
    return copy(e->index, NULL, entries, pages, count * sizeof *pages, LS_FROM_HOST, err);
}

static ls_status copy_page(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err) {
    return copy(((const vulkan_executor *)executor)->index, NULL, to, from, bytes, LS_ON_DEVICE, err);
}

static ls_status open_mailbox(ls_executor *executor, size_t bytes, ls_mailbox *out, ls_error *err) {
    vulkan_executor *e = (vulkan_executor *)executor;
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(e->index, &d, err));
    const VkResult result = ls_vk_create_buffer(d, bytes, true, &e->handoffs);
    *out = (ls_mailbox){e->handoffs.mapped, ls_vk_pointer(e->handoffs.address)};
    return ls_vk_leave(d, ls_vk_check(d, result, "starting", err));
}

static ls_status stream_weights(ls_executor *executor, void *to, const ls_matrix *from, size_t bytes, ls_error *err) {
    return copy(((const vulkan_executor *)executor)->index, NULL, to, from->data, bytes, LS_FROM_HOST, err);
}

static ls_status submit(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch,
                        ls_error *err) {
    (void)stream;
    ls_vk_recorder r = {.err = err, .scratch = ls_vk_address(scratch)};
    LS_TRY(ls_vk_enter(((const vulkan_executor *)executor)->index, &r.device, err));
    r.status = ls_vk_check(r.device, ls_vk_stream_next(r.device, &r.commands), "launching a kernel", err);
    if (r.status == LS_OK) record(&r, op, rows);
    return ls_vk_leave(r.device, r.status);
}

/* ---- A pass ---- */

static ls_vk_shape shape_batch(vulkan_executor *e, const ls_batch *batch, size_t begin, size_t end) {
    ls_vk_shape shape = {begin,
                         end,
                         batch->row_count,
                         batch->output_count,
                         batch->sample_count,
                         .chunks = LS_VK_ROUND_CHUNKS,
                         .runs = batch->run_count};
    for (size_t i = 0; i < batch->sample_count; i++) shape.sampled |= batch->samples[i].temperature > 0;
    for (uint32_t r = 0; r < batch->row_count; r++) {
        if (r == 0 || batch->rows[r].sequence != batch->rows[r - 1].sequence ||
            e->tiles[shape.tiles - 1].count == LS_VK_QUERY_TILE)
            e->tiles[shape.tiles++] = (ls_vk_tile){r, 0};
        e->tiles[shape.tiles - 1].count++;
        /* By doubling, so that a growing sequence seldom needs a new recording. */
        while (shape.chunks * LS_CHUNK <= batch->rows[r].position) shape.chunks *= 2;
    }
    shape.chunks = LS_MIN(shape.chunks, e->plan->max_pages);
    shape.apart = shape.tiles == shape.rows;
    if (shape.rows <= LS_VK_FEW_ROWS || shape.rows <= 2 * shape.tiles) shape.tiles = 0; /* they would be mostly empty */
    return shape;
}

/* Appends an array to the mailbox, and returns where the shaders will find it. */
static uint64_t post(vulkan_executor *e, const void *items, size_t bytes) {
    const size_t offset = e->batch_bytes;
    if (bytes) memcpy(e->mailbox.mapped + offset, items, bytes);
    e->batch_bytes += LS_ROUND_UP(bytes, ALIGNMENT);
    return e->batch.address + offset;
}

static ls_status record_pass(const vulkan_executor *e, ls_vk_recorder *r, const ls_batch *batch) {
    LS_TRY(ls_vk_check(e->device, ls_vk_begin(r->commands), "recording a pass", r->err));
    ls_vk_order_all(r->commands);
    ls_vk.CmdCopyBuffer(r->commands, e->mailbox.buffer, e->batch.buffer, 1,
                        &(VkBufferCopy){.size = LS_MAX(e->batch_bytes, ALIGNMENT)});
    ls_vk_order_all(r->commands);
    for (const ls_op *op = e->plan->ops + r->shape.begin; op < e->plan->ops + r->shape.end; op++)
        if (ls_op_rows(op, batch)) record(r, op, ls_op_rows(op, batch));
    LS_TRY(r->status);
    return ls_vk_check(e->device, ls_vk_end(r->commands), "recording a pass", r->err);
}

/* The first recording of a model only finds out which pipelines it needs, so that they are compiled side by side. */
static ls_status compile_and_record(const vulkan_executor *e, const ls_vk_recorder *r, const ls_batch *batch) {
    ls_vk_pipelines *pipelines = &e->device->pipelines;
    ls_vk_recorder first = *r, second = *r;
    first.defers = true;
    const ls_status status = record_pass(e, &first, batch);
    if (pipelines->compiled == pipelines->count) return status;
    const VkResult result = ls_vk_compile(pipelines);
    LS_TRY(status);
    LS_TRY(ls_vk_check(e->device, result, "compiling a shader", r->err));
    return record_pass(e, &second, batch);
}

static ls_status start_pass(vulkan_executor *e, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    ls_vk_recorder r = {.device = e->device,
                        .err = err,
                        .scratch = ls_vk_address(e->scratch),
                        .shape = shape_batch(e, batch, begin, end),
                        .sampled = e->mailbox.address + e->sampled_offset,
                        .pages = ls_vk_address(e->pages),
                        .max_pages = e->plan->max_pages};
    r.states = r.pages + ls_state_table(e->plan) * r.max_pages * sizeof(uint64_t);
    e->batch_bytes = 0;
    r.rows = post(e, batch->rows, batch->row_count * sizeof *batch->rows);
    r.samples = post(e, batch->samples, batch->sample_count * sizeof *batch->samples);
    r.outputs = post(e, batch->outputs, batch->output_count * sizeof *batch->outputs);
    r.tiles = post(e, e->tiles, r.shape.tiles * sizeof *e->tiles);
    r.runs = post(e, batch->runs, batch->run_count * sizeof *batch->runs);

    size_t i = 0;
    while (i < RECORDINGS && memcmp(&e->shapes[i], &r.shape, sizeof r.shape) != 0) i++;
    if (i == RECORDINGS) {
        i = e->recorded++ % RECORDINGS;
        e->shapes[i] = (ls_vk_shape){0};
        r.commands = e->recordings[i];
        LS_TRY(compile_and_record(e, &r, batch));
        e->shapes[i] = r.shape;
    }
    VkResult result = ls_vk_stream_flush(e->device);
    if (result == VK_SUCCESS) result = ls_vk_start_commands(e->device, e->recordings[i], e->fence);
    ls_vk_cache_save(&e->device->pipelines); /* if there are new ones, since a program may be killed and never close */
    return ls_vk_check(e->device, result, "running the model", err);
}

static ls_status run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    vulkan_executor *e = (vulkan_executor *)executor;
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(e->index, &d, err));
    LS_TRY(ls_vk_leave(d, start_pass(e, batch, begin, end, err)));
    LS_TRY(ls_vk_check(d, ls_vk_await(d, e->fence), "running the model", err));
    if (batch->sample_count)
        memcpy(batch->sampled, e->mailbox.mapped + e->sampled_offset, batch->sample_count * sizeof *batch->sampled);
    return LS_OK;
}

const ls_backend ls_backend_vulkan = {
    .name = "vulkan",
    .batch = 512, /* a pass of seconds would have a desktop's driver reset the GPU */
    .streams_from = 256,
    .describe = describe,
    .suits_default = suits_default,
    .report = report,
    .allocate = allocate,
    .release = release,
    .memory = measure_memory,
    .adopt = adopt,
    .copy = copy,
    .wait = wait_for,
    .supports = supports,
    .pack = ls_pack_unchanged,
    .chunk_bytes = ls_vk_chunk_bytes,
    .open = open_executor,
    .close = close_executor,
    .map_pages = map_pages,
    .copy_page = copy_page,
    .open_mailbox = open_mailbox,
    .stream = stream_weights,
    .run = run,
    .submit = submit,
    .scratch_bytes = scratch_bytes,
};
