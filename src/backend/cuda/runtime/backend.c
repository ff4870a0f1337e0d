/* The CUDA back end's table: devices, memory, and the executor, which runs a plan on one stream.
 *
 * Kernels read the tokens and positions from device memory, so a decoding step is captured once as a graph and
 * replayed. Only the sampled tokens come back, written straight to pinned memory. In the middle of a reply the next
 * step is queued before this one has ended, and takes its token over on the device. If the caller does something else,
 * that one step is thrown away. */
#include "plan/backend.h"
#include "backend/cuda/matmul/weights.h"
#include "backend/cuda/runtime/launch.h"
#include "backend/preconditions.h"
#include "base/error.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { OLDEST_MAJOR = 8, MIB = 1 << 20 };

typedef struct CUctx_st *cuda_context;

/* `doing` completes "failed while ...". */
static ls_status check(cudaError_t error, const char *doing, ls_error *err) {
    if (error == cudaSuccess) return LS_OK;
    (void)cudaGetLastError(); /* so that the failure is not reported again by an innocent call */
    return ls_fail(err, error == cudaErrorMemoryAllocation ? LS_ERR_MEMORY : LS_ERR_DEVICE,
                   "the GPU failed while %s: %s; check it with nvidia-smi, or use --device cpu", doing,
                   cudaGetErrorString(error));
}

static cudaError_t find_ordinal(unsigned index, int *ordinal) {
    int count = 0, major = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    for (*ordinal = 0; error == cudaSuccess && *ordinal < count; ++*ordinal) {
        error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, *ordinal);
        if (error == cudaSuccess && major >= OLDEST_MAJOR && index-- == 0) return cudaSuccess;
    }
    return error == cudaSuccess ? cudaErrorInvalidDevice : error;
}

/* The runtime cannot tell a thread that chose the first GPU from one that chose none, and putting that choice back
 * would start up a GPU that nobody uses. The driver can. */
static struct {
    int (*get)(cuda_context *context);
    int (*set)(cuda_context context);
} current;

static void find_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    void *get = driver ? dlsym(driver, "cuCtxGetCurrent") : NULL,
         *set = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
    if (!get || !set) return;
    memcpy(&current.get, &get, sizeof get);
    memcpy(&current.set, &set, sizeof set);
}

/* Makes a device current for this thread. `index` counts only the GPUs that are new enough. Whether or not that
 * succeeds, leave_device then puts back the caller's own, and passes the status on. */
static cudaError_t enter_device(unsigned index, cuda_context *caller) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver);
    int ordinal;
    const cudaError_t error = find_ordinal(index, &ordinal);
    if (!current.get || current.get(caller) != 0) *caller = NULL;
    return error == cudaSuccess ? cudaSetDevice(ordinal) : error;
}

static ls_status leave_device(cuda_context caller, ls_status status) {
    if (caller) (void)current.set(caller);
    return status;
}

static const char *why_absent(cudaError_t error) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) return "no NVIDIA driver is installed";
    return error == cudaErrorInvalidDevice ? "there is no such GPU of compute capability 8.0 or later"
                                           : cudaGetErrorString(error);
}

static bool describe(unsigned index, ls_device_info *info) {
    int ordinal;
    struct cudaDeviceProp gpu;
    cudaError_t error = find_ordinal(index, &ordinal);
    if (error == cudaSuccess) error = cudaGetDeviceProperties(&gpu, ordinal);
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        snprintf(info->description, sizeof info->description, "%s", why_absent(error));
        return false;
    }
    snprintf(info->name, sizeof info->name, "cuda:%d", ordinal);
    snprintf(info->description, sizeof info->description, "%.128s, %zu MiB, sm_%d%d", gpu.name,
             gpu.totalGlobalMem / MIB, gpu.major, gpu.minor);
    return true;
}

static void release(unsigned index, ls_memory memory) {
    if (!memory.data) return;
    /* There is nothing to do about a failure here, and the next call that can report one will meet it too. */
    cuda_context caller;
    if (enter_device(index, &caller) == cudaSuccess) (void)cudaFree(memory.data);
    (void)leave_device(caller, LS_OK);
}

static ls_status measure_memory(unsigned index, size_t *available, size_t *total, ls_error *err) {
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = cudaMemGetInfo(available, total);
    return leave_device(caller, check(error, "starting", err));
}

/* Allocates on the current device, and fills the memory from `host`, or with zeros. */
static ls_status fill_new(ls_memory *memory, const void *host, ls_error *err) {
    cudaError_t error = cudaMalloc(&memory->data, LS_MAX(memory->bytes, 1));
    size_t available, total;
    if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess) {
        (void)cudaGetLastError();
        return ls_no_room("a buffer", memory->bytes, available, total, err);
    }
    /* Kernels run on streams that do not wait for this one, so the filling has to be over when this returns. */
    cudaStream_t stream = cudaStreamPerThread;
    if (error == cudaSuccess)
        error = host ? cudaMemcpyAsync(memory->data, host, memory->bytes, cudaMemcpyHostToDevice, stream)
                     : cudaMemsetAsync(memory->data, 0, memory->bytes, stream);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    if (error != cudaSuccess) (void)cudaFree(memory->data);
    return check(error, "allocating memory", err);
}

static ls_status create(unsigned index, size_t bytes, const void *host, ls_memory *out, ls_error *err) {
    *out = (ls_memory){NULL, bytes};
    cuda_context caller;
    const ls_status status = check(enter_device(index, &caller), "starting", err);
    return leave_device(caller, status == LS_OK ? fill_new(out, host, err) : status);
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    return create(index, bytes, NULL, out, err);
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    const ls_status status = create(index, host.bytes, host.data, out, err);
    ls_pages_free(host.data, host.bytes);
    return status;
}

/* Copies from pinned pages run at the bus's speed, several times that from others. */
static void pin(unsigned index, ls_memory host, bool pinned) {
    cuda_context caller;
    if (enter_device(index, &caller) == cudaSuccess)
        (void)(pinned ? cudaHostRegister(host.data, host.bytes, cudaHostRegisterPortable)
                      : cudaHostUnregister(host.data));
    (void)cudaGetLastError();
    (void)leave_device(caller, LS_OK);
}

static ls_status pack(ls_arena *memory, ls_weight_reader *from, ls_matrix *out, ls_error *err) {
    if (from->matrix.layout != LS_LAYOUT_GRID) return ls_pack_unchanged(memory, from, out, err);
    void *own;
    LS_TRY(ls_arena_allocate(memory, from->bytes, &own, err));
    ls_matrix common;
    LS_TRY(ls_pack_unchanged(memory, from, &common, err));
    *out = common;
    out->data = own;
    cuda_context caller;
    cudaError_t error = enter_device(memory->device.index, &caller);
    if (error == cudaSuccess) error = ls_cuda_repack_grid(out, &common, from->bytes / out->panel_bytes);
    const ls_status status = leave_device(caller, check(error, "packing weights", err));
    ls_arena_free(memory, common.data);
    return status;
}

static ls_status pack_floats(unsigned index, void *stream, const ls_matrix *to, const ls_float_parts *from,
                             ls_error *err) {
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = ls_cuda_pack_floats(stream, to, from);
    return leave_device(caller, check(error, "packing weights", err));
}

static ls_status sum_columns(unsigned index, void *stream, uint64_t *sums, const ls_float_parts *of, ls_error *err) {
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = ls_cuda_sum_columns(stream, sums, of);
    return leave_device(caller, check(error, "measuring weights", err));
}

static ls_status copy(unsigned index, void *stream, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err) {
    (void)direction; /* the runtime can tell */
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    return leave_device(caller, check(error, "copying", err));
}

static ls_status wait_for(unsigned index, void *stream, ls_error *err) {
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    return leave_device(caller, check(error, "running kernels", err));
}

/* ---- The executor ---- */

enum { GRAPHS = 128, ALIGNMENT = 16, LEAST_SPLIT_CHUNKS = 2 };
enum { SM86_PROCESSORS = 28, SM86_SHARED_LIMIT = 99 << 10 }; /* of a small card, for a larger one to test with */

typedef struct {
    ls_cuda_shape shape;
    size_t end;
    size_t stages; /* 1 if it starts by fetching the batch */
} graph_key;

/* The graphs that start at one operation. A split model has a start for each of its steps. */
typedef struct {
    size_t made;
    struct {
        graph_key key;
        cudaGraphExec_t graph;
    } at[GRAPHS];
} graph_cache;

typedef struct {
    const ls_plan *plan;
    ls_arena memory;
    ls_cuda_pass pass;
    uint8_t *pinned;
    void *mailbox;
    ls_cuda_staging staging;
    size_t passes; /* queued so far. Each has the side of the staging that its number's parity gives */
    size_t batch_bytes;
    cudaEvent_t ended[2];
    bool ahead;    /* the last pass was queued before it was asked for... */
    bool outdated; /* ...and pages that it used have been replaced since */
    bool failed;   /* the last run did */
    ls_cuda_tile *tiles;
    uint32_t *matches;    /* see was_expected */
    graph_cache **graphs; /* for each operation, or NULL */
    size_t scratch_bytes;
} cuda_executor;

/* What this back end runs. Each is defined as ls_cuda_op_NAME beside its kernels. In a model, one that is left out here
 * runs on the CPU. */
/* clang-format off */
#define EACH_OPERATION(X)                                                                                              \
    X(LS_OP_EMBED, embed) X(LS_OP_ANGLES, angles) X(LS_OP_SELECT, select) X(LS_OP_COPY, copy) X(LS_OP_MAP, map)        \
    X(LS_OP_MATMUL, matmul) X(LS_OP_QUANTIZE, quantize) X(LS_OP_ATTENTION, attention) X(LS_OP_ROPE, rope)              \
    X(LS_OP_NORMALIZE, normalize) X(LS_OP_SAMPLE, sample) X(LS_OP_ROUTE, route) X(LS_OP_MIX, mix)                      \
    X(LS_OP_CONVOLVE, convolve) X(LS_OP_DELTA, delta) X(LS_OP_HADAMARD, hadamard) X(LS_OP_POOL, pool)                   \
    X(LS_OP_PACKED_ATTENTION, packed_attention)
/* clang-format on */
#define DECLARE(kind, name) extern const ls_cuda_operation ls_cuda_op_##name;
#define ROW(kind, name) [kind] = &ls_cuda_op_##name,
EACH_OPERATION(DECLARE)
static const ls_cuda_operation *const operations[LS_OP_KINDS] = {EACH_OPERATION(ROW)};

static bool supports(const ls_op *op) { return operations[op->kind]; }

static void launch(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    ls_assert_preconditions(op, ALIGNMENT);
    operations[op->kind]->launch(pass, op, rows);
}

static size_t strip_bytes(const ls_matrix *m) { return LS_STRIP_PANELS * m->panel_bytes; }

/* In a plan, weights on the grid may stream in through it. */
static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    const size_t own = operations[op->kind]->scratch_bytes ? operations[op->kind]->scratch_bytes(op, rows, plan) : 0;
    return plan && op->kind == LS_OP_MATMUL ? LS_MAX(own, strip_bytes(&op->matmul.weights)) : own;
}

/* ---- Opening and closing ---- */

static cudaError_t read_limits(ls_cuda_pass *pass) {
    int ordinal;
    struct cudaDeviceProp gpu;
    cudaError_t error = cudaGetDevice(&ordinal);
    if (error == cudaSuccess) error = cudaGetDeviceProperties(&gpu, ordinal);
    if (error == cudaSuccess) error = ls_cuda_kernels_can_overlap(&pass->can_overlap);
    if (error != cudaSuccess) return error;
    pass->sm_count = (unsigned)gpu.multiProcessorCount;
    pass->has_wgmma = pass->can_overlap && gpu.major == 9;
    pass->shared_limit = gpu.sharedMemPerBlockOptin;
    pass->cache_bytes = (size_t)gpu.l2CacheSize;
#ifdef LS_CUDA_AS_SM86
    pass->sm_count = SM86_PROCESSORS;
    pass->shared_limit = SM86_SHARED_LIMIT;
#endif
    pass->largest_cluster = 1;
    return pass->can_overlap && gpu.clusterLaunch ? ls_cuda_largest_cluster(pass->shared_limit, &pass->largest_cluster)
                                                  : cudaSuccess;
}

static ls_status ready_plan(cuda_executor *e, const ls_plan *plan, ls_error *err) {
    e->pass.max_pages = plan->max_pages;
    e->tiles = ls_calloc(plan->max_rows, sizeof *e->tiles);
    e->matches = ls_calloc(plan->max_rows, sizeof *e->matches);
    e->graphs = ls_calloc(plan->count, sizeof(graph_cache *));
    if (!e->tiles || !e->matches || !e->graphs) return ls_out_of_memory(err);

    const size_t row_bytes =
        sizeof(ls_batch_row) + 2 * sizeof(uint32_t) + sizeof(ls_sample_args) + sizeof(ls_cuda_tile);
    const size_t most_batch_bytes = LS_ROUND_UP(plan->max_rows, ALIGNMENT) * row_bytes;
    const size_t side_bytes = most_batch_bytes + LS_ROUND_UP(plan->max_rows * sizeof(int32_t), ALIGNMENT);
    void *pinned = NULL, *turn, *pages;
    cudaError_t error = cudaStreamCreateWithFlags(&e->pass.stream, cudaStreamNonBlocking);
    if (error == cudaSuccess) error = cudaMallocHost(&pinned, 2 * side_bytes);
    e->pinned = pinned;
    for (size_t side = 0; side < 2 && error == cudaSuccess; side++) {
        e->staging.batches[side] = e->pinned + side * side_bytes;
        e->staging.sampled[side] = (int32_t *)(e->pinned + side * side_bytes + most_batch_bytes);
        error = cudaEventCreateWithFlags(&e->ended[side], cudaEventDisableTiming);
    }
    LS_TRY(check(error, "starting", err));
    LS_TRY(ls_arena_allocate(&e->memory, most_batch_bytes, &e->staging.staged, err));
    LS_TRY(ls_arena_allocate(&e->memory, sizeof *e->staging.turn, &turn, err));
    LS_TRY(ls_arena_allocate(&e->memory, ls_table_entries(plan) * sizeof(void *), &pages, err));
    e->staging.turn = turn;
    e->pass.sampled = &e->staging.turn->sampled;
    e->pass.pages = pages;
    e->pass.states = e->pass.pages + ls_state_table(plan) * plan->max_pages;
    for (const ls_op *op = plan->ops; op < plan->ops + plan->count; op++)
        e->scratch_bytes = LS_MAX(e->scratch_bytes, scratch_bytes(op, ls_op_most_rows(op, plan), plan));
    return ls_arena_allocate(&e->memory, e->scratch_bytes, &e->pass.scratch, err);
}

static ls_status open_executor(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err) {
    (void)threads;
    cuda_executor *e = ls_calloc(1, sizeof *e);
    *out = (ls_executor *)e;
    if (!e) return ls_out_of_memory(err);
    e->plan = plan;
    e->memory.device = (ls_target){&ls_backend_cuda, index};
    cuda_context caller;
    cudaError_t error = enter_device(index, &caller);
    if (error == cudaSuccess) error = read_limits(&e->pass);
    const ls_status status = check(error, "starting", err);
    return leave_device(caller, status == LS_OK && plan ? ready_plan(e, plan, err) : status);
}

static void close_executor(ls_executor *executor) {
    cuda_executor *e = (cuda_executor *)executor;
    if (!e) return;
    cuda_context caller;
    if (enter_device(e->memory.device.index, &caller) == cudaSuccess) {
        if (e->pass.stream) (void)cudaStreamSynchronize(e->pass.stream);
        for (size_t side = 0; side < 2 && e->ended[side]; side++) (void)cudaEventDestroy(e->ended[side]);
        for (size_t op = 0; e->graphs && op < e->plan->count; op++)
            for (size_t i = 0; e->graphs[op] && i < LS_MIN(e->graphs[op]->made, GRAPHS); i++)
                (void)cudaGraphExecDestroy(e->graphs[op]->at[i].graph);
        if (e->pass.stream) (void)cudaStreamDestroy(e->pass.stream);
        (void)cudaFreeHost(e->pinned);
        (void)cudaFreeHost(e->mailbox);
    }
    (void)leave_device(caller, LS_OK);
    ls_arena_release(&e->memory);
    for (size_t op = 0; e->graphs && op < e->plan->count; op++) ls_free(e->graphs[op]);
    ls_free(e->graphs);
    ls_free(e->tiles);
    ls_free(e->matches);
    ls_free(e);
}

/* Those of the pass that was queued last. */
static const ls_batch_row *queued_rows(const cuda_executor *e) { return e->staging.batches[(e->passes - 1) % 2]; }

static ls_status copy_page(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err) {
    const cuda_executor *e = (const cuda_executor *)executor;
    return copy(e->memory.device.index, e->pass.stream, to, from, bytes, LS_ON_DEVICE, err);
}

static ls_status map_pages(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                           ls_error *err) {
    cuda_executor *e = (cuda_executor *)executor;
    for (size_t r = 0; e->ahead && table != ls_state_table(e->plan) && r < e->pass.shape.rows; r++) {
        const ls_batch_row row = queued_rows(e)[r];
        e->outdated |= row.sequence == table % e->plan->sequences && first <= row.position / LS_CHUNK;
    }
    /* A copy from pageable memory has read its source by the time that it returns. */
    return copy_page(executor, e->pass.pages + table * e->pass.max_pages + first, pages, count * sizeof *pages, err);
}

static ls_status open_mailbox(ls_executor *executor, size_t bytes, ls_mailbox *out, ls_error *err) {
    cuda_executor *e = (cuda_executor *)executor;
    cuda_context caller;
    cudaError_t error = enter_device(e->memory.device.index, &caller);
    if (error == cudaSuccess) error = cudaMallocHost(&e->mailbox, bytes);
    *out = (ls_mailbox){e->mailbox, e->mailbox};
    return leave_device(caller, check(error, "starting", err));
}

/* Weights on the grid land in the scratch memory, some strips at a time, and are repacked from there. */
static cudaError_t stream_grid(const cuda_executor *e, const uint8_t *to, const ls_matrix *from, size_t bytes) {
    const size_t most = e->scratch_bytes / strip_bytes(from) * strip_bytes(from);
    ls_matrix landed = *from, own = *from;
    landed.data = e->pass.scratch;
    cudaError_t error = cudaSuccess;
    for (size_t done = 0; done < bytes && error == cudaSuccess; done += most) {
        const size_t part = LS_MIN(most, bytes - done);
        own.data = to + done;
        error = cudaMemcpyAsync(e->pass.scratch, from->data + done, part, cudaMemcpyHostToDevice, cudaStreamPerThread);
        if (error == cudaSuccess) error = ls_cuda_repack_grid(&own, &landed, part / from->panel_bytes);
    }
    return error;
}

static ls_status stream_weights(ls_executor *executor, void *to, const ls_matrix *from, size_t bytes, ls_error *err) {
    const cuda_executor *e = (const cuda_executor *)executor;
    if (from->layout != LS_LAYOUT_GRID) return copy_page(executor, to, from->data, bytes, err);
    cuda_context caller;
    cudaError_t error = enter_device(e->memory.device.index, &caller);
    if (error == cudaSuccess) error = stream_grid(e, to, from, bytes);
    return leave_device(caller, check(error, "copying weights", err));
}

/* The first kernel does not overlap the caller's last, of which nothing is known. */
static ls_status submit(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch,
                        ls_error *err) {
    const cuda_executor *e = (const cuda_executor *)executor;
    ls_cuda_pass pass = e->pass;
    cuda_context caller;
    pass.stream = stream;
    pass.scratch = scratch;
    pass.error = enter_device(e->memory.device.index, &caller);
    launch(&pass, op, rows);
    return leave_device(caller, check(pass.error, "launching a kernel", err));
}

/* ---- A pass ---- */

static bool starts_sequence(const ls_batch *batch, size_t r) {
    return r == 0 || batch->rows[r].sequence != batch->rows[r - 1].sequence;
}

/* All the layers share the tiles. Returns their number. */
static size_t cut_into_tiles(cuda_executor *e, const ls_batch *batch) {
    size_t most_rows = batch->row_count, count = 0;
    for (const ls_op *op = e->plan->ops; op < e->plan->ops + e->plan->count; op++)
        if (op->kind == LS_OP_ATTENTION && op->attention.head_size <= LS_SPAN)
            most_rows = LS_MIN(most_rows, ls_cuda_most_tile_rows(&e->pass, &op->attention, batch->row_count));
    for (uint32_t r = 0; r < batch->row_count; r++) {
        if (starts_sequence(batch, r) || e->tiles[count - 1].count == most_rows)
            e->tiles[count++] = (ls_cuda_tile){r, 0};
        e->tiles[count - 1].count++;
    }
    return count;
}

static ls_cuda_shape shape_batch(cuda_executor *e, const ls_batch *batch, bool next) {
    ls_cuda_shape shape = {.rows = batch->row_count,
                           .outputs = batch->output_count,
                           .samples = batch->sample_count,
                           .runs = batch->run_count};
    for (size_t i = 0; i < batch->sample_count; i++) {
        shape.sampled |= batch->samples[i].temperature > 0;
        shape.cuts |= ls_sample_has_cuts(&batch->samples[i]);
    }
    size_t chunks = LEAST_SPLIT_CHUNKS; /* a power of two, so that a growing sequence seldom needs a new graph */
    size_t sequences = 0;
    for (size_t r = 0; r < batch->row_count; r++) {
        sequences += starts_sequence(batch, r);
        while (chunks * LS_CHUNK <= batch->rows[r].position + next) chunks *= 2;
    }
    shape.apart = sequences == shape.rows;
    if (shape.rows <= LS_CUDA_SPLIT_ROWS || shape.rows <= 2 * sequences) /* tiles would be mostly empty */
        shape.split_chunks = LS_MIN(chunks, e->plan->max_pages);
    else
        shape.tiles = cut_into_tiles(e, batch);
    return shape;
}

/* Appends an array to the pinned batch, and returns where the kernels will find it. */
static const void *stage(cuda_executor *e, const void *items, size_t bytes) {
    const size_t offset = e->batch_bytes;
    uint8_t *place = (uint8_t *)e->staging.batches[e->passes % 2] + offset;
    if (bytes) memcpy(place, items, bytes);
    e->batch_bytes += LS_ROUND_UP(bytes, ALIGNMENT);
    memset(place + bytes, 0, e->batch_bytes - offset - bytes);
    return (uint8_t *)e->staging.staged + offset;
}

static const ls_matrix *larger_of_two(const ls_op *op, const ls_op *end, const ls_batch *batch) {
    const ls_matrix *larger = NULL;
    for (unsigned seen = 0; op < end && seen < 2; op++) {
        if (op->kind != LS_OP_MATMUL || !ls_op_rows(op, batch)) continue;
        if (seen++ == 0 || ls_matrix_bytes(&op->matmul.weights) > ls_matrix_bytes(larger)) larger = &op->matmul.weights;
    }
    return larger;
}

static cudaError_t launch_ops(cuda_executor *e, const ls_batch *batch, size_t begin, const graph_key *key) {
    const ls_op *end = e->plan->ops + key->end;
    e->pass.error = cudaSuccess;
    e->pass.overlap = false;
    e->pass.settled = NULL;
    if (key->stages) ls_cuda_stage(&e->pass, &e->staging, e->batch_bytes);
    for (const ls_op *op = e->plan->ops + begin; op < end; op++) {
        if (op->kind == LS_OP_ATTENTION) e->pass.large_weights = larger_of_two(op, end, batch);
        if (ls_op_rows(op, batch)) launch(&e->pass, op, ls_op_rows(op, batch));
    }
    return e->pass.error;
}

static cudaError_t capture(cuda_executor *e, const ls_batch *batch, size_t begin, const graph_key *key,
                           cudaGraphExec_t *out) {
    cudaError_t error = cudaStreamBeginCapture(e->pass.stream, cudaStreamCaptureModeThreadLocal);
    if (error != cudaSuccess) return error;
    cudaGraph_t graph = NULL;
    const cudaError_t launched = launch_ops(e, batch, begin, key);
    error = cudaStreamEndCapture(e->pass.stream, &graph);
    if (launched != cudaSuccess) error = launched;
    if (error == cudaSuccess) error = cudaGraphInstantiateWithFlags(out, graph, 0);
    if (graph) (void)cudaGraphDestroy(graph);
    return error;
}

static cudaError_t launch_graph(cuda_executor *e, const ls_batch *batch, size_t begin, const graph_key *key) {
    if (!e->graphs[begin] && !(e->graphs[begin] = ls_calloc(1, sizeof(graph_cache)))) return cudaErrorMemoryAllocation;
    graph_cache *cache = e->graphs[begin];
    for (size_t i = 0; i < LS_MIN(cache->made, GRAPHS); i++)
        if (memcmp(&cache->at[i].key, key, sizeof *key) == 0)
            return cudaGraphLaunch(cache->at[i].graph, e->pass.stream);
    cudaGraphExec_t graph;
    const cudaError_t error = capture(e, batch, begin, key, &graph);
    if (error != cudaSuccess) return error;
    const size_t oldest = cache->made % GRAPHS;
    if (cache->made++ >= GRAPHS) (void)cudaGraphExecDestroy(cache->at[oldest].graph);
    cache->at[oldest].key = *key;
    cache->at[oldest].graph = graph;
    return cudaGraphLaunch(graph, e->pass.stream);
}

/* Queues a pass or, if `next`, the one that is expected to follow it. */
static cudaError_t queue_pass(cuda_executor *e, const ls_batch *batch, size_t begin, size_t end, bool next) {
    ls_cuda_pass *pass = &e->pass;
    const size_t side = e->passes % 2, last_bytes = e->batch_bytes;
    pass->shape = shape_batch(e, batch, next);
    e->batch_bytes = 0;
    pass->rows = stage(e, batch->rows, batch->row_count * sizeof *batch->rows);
    pass->samples = stage(e, next ? batch->next_samples : batch->samples, batch->sample_count * sizeof *batch->samples);
    pass->outputs = stage(e, batch->outputs, batch->output_count * sizeof *batch->outputs);
    pass->tiles = stage(e, e->tiles, pass->shape.tiles * sizeof *e->tiles);
    pass->runs = stage(e, batch->runs, batch->run_count * sizeof *batch->runs);
    ls_batch_row *rows = e->staging.batches[side];
    for (size_t r = 0; next && r < batch->row_count; r++)
        rows[r] = (ls_batch_row){LS_CUDA_LAST_SAMPLED, rows[r].sequence, rows[r].position + 1, rows[r].save,
                                 batch->next_saves[r]};

    /* The later steps of a split model find their batch on the device, and count as part of the same pass. */
    const bool is_there = begin && e->passes && e->batch_bytes == last_bytes &&
                          memcmp(rows, e->staging.batches[1 - side], last_bytes) == 0;
    const graph_key key = {pass->shape, end, !is_there};
    /* A prompt's kernels last longer than their launches, and its shape seldom comes again. */
    const bool recurs = (pass->shape.apart || pass->shape.rows <= LS_CUDA_SPLIT_ROWS) && end - begin > 1;
    const cudaError_t error = (recurs ? launch_graph : launch_ops)(e, batch, begin, &key);
    e->passes += key.stages;
    return error == cudaSuccess ? cudaEventRecord(e->ended[(e->passes - 1) % 2], pass->stream) : error;
}

/* Whether the pass that was queued ahead has all of this one's rows, in order. It has more once a reply has ended.
 * e->matches then says where each is. */
static bool was_expected(cuda_executor *e, const ls_batch *batch) {
    if (!e->ahead || e->outdated || !batch->only_samples) return false;
    const size_t count = e->pass.shape.rows;
    const ls_batch_row *rows = queued_rows(e);
    const ls_sample_args *samples =
        (const void *)((const uint8_t *)rows + LS_ROUND_UP(count * sizeof *rows, ALIGNMENT));
    const int32_t *tokens = e->staging.sampled[e->passes % 2];
    for (uint32_t r = 0, q = 0; r < batch->row_count; e->matches[r++] = q++) {
        while (q < count && rows[q].sequence != batch->rows[r].sequence) q++;
        if (q == count) return false;
        ls_batch_row row = rows[q];
        row.token = tokens[q];
        if (memcmp(&row, &batch->rows[r], sizeof row) != 0) return false;
        ls_sample_args sample = batch->samples[r];
        sample.output = q;
        if (memcmp(&sample, &samples[q], sizeof sample) != 0) return false;
    }
    return true;
}

/* After a failure nothing is known of which kernels ran, so host and device start counting passes afresh. */
static cudaError_t start_again(cuda_executor *e) {
    e->ahead = false;
    e->passes = 0;
    const cudaError_t error = cudaMemsetAsync(e->staging.turn, 0, sizeof *e->staging.turn, e->pass.stream);
    return error == cudaSuccess ? cudaStreamSynchronize(e->pass.stream) : error;
}

static cudaError_t run_pass(cuda_executor *e, const ls_batch *batch, size_t begin, size_t end) {
    cudaError_t error = cudaSuccess;
    const bool expected = was_expected(e, batch);
    if (!expected) {
        if (e->ahead) error = cudaStreamSynchronize(e->pass.stream); /* so that both sides are free */
        if (error == cudaSuccess) error = queue_pass(e, batch, begin, end, false);
    }
    const size_t side = (e->passes - 1) % 2;
    /* The next pass takes each row's token from the same row of this one. */
    e->ahead = error == cudaSuccess && batch->next_samples && batch->row_count == e->pass.shape.rows;
    e->outdated = false;
    if (e->ahead) error = queue_pass(e, batch, begin, end, true);
    if (error == cudaSuccess) error = cudaEventSynchronize(e->ended[side]);
    for (size_t i = 0; error == cudaSuccess && i < batch->sample_count; i++)
        batch->sampled[i] = e->staging.sampled[side][expected ? e->matches[i] : i];
    return error;
}

static ls_status run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    cuda_executor *e = (cuda_executor *)executor;
    cuda_context caller;
    cudaError_t error = enter_device(e->memory.device.index, &caller);
    if (error == cudaSuccess && e->failed) error = start_again(e);
    if (error == cudaSuccess) error = run_pass(e, batch, begin, end);
    e->failed = error != cudaSuccess;
    return leave_device(caller, check(error, "running the model", err));
}

const ls_backend ls_backend_cuda = {
    .name = "cuda",
    .batch = 2048,
    .runs_ahead = true,
    .granule = 2 * (size_t)MIB,
    .streams_from = 128,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .memory = measure_memory,
    .pin = pin,
    .adopt = adopt,
    .copy = copy,
    .wait = wait_for,
    .supports = supports,
    .pack = pack,
    .pack_floats = pack_floats,
    .sum_columns = sum_columns,
    .chunk_bytes = ls_cuda_chunk_bytes,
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
