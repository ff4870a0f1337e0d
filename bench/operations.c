/* Times the operations whose order of summing the contract fixes, for one token and for many.
 *
 *     operations [DEVICE [THREADS [FORMAT...]]]
 *
 * One-token figures run over copies that together exceed any cache. */
#include "base/environment.h"
#include "base/memory.h"
#include "plan/backend.h"
#include "quant/pack.h"
#include "timing.h"

#include <stdio.h>

enum { MANY = 512, KEYS = 4096, ROWS = 16384, COLUMNS = 2048, MOST_COPIES = 128, REPEATS = 7 };
#define UNCACHED_BYTES ((size_t)512 << 20)

static ls_error err;
static ls_arena memory;
static ls_pool *pool;

static void must(ls_status status) {
    if (status == LS_OK) return;
    fprintf(stderr, "operations: %s\n", err.message);
    exit(1);
}

static ls_memory host_memory(size_t bytes) {
    const ls_memory host = {ls_pages_alloc(bytes), bytes};
    if (!host.data) abort();
    return host;
}

static void *to_device(ls_memory host) {
    void *data;
    must(ls_arena_adopt(&memory, host, &data, &err));
    return data;
}

static ls_rows random_rows(size_t width) {
    const ls_memory host = host_memory(MANY * width * sizeof(float));
    for (size_t i = 0; i < MANY * width; i++) ((float *)host.data)[i] = (float)(int32_t)ls_random(width, i) * 0x1p-31F;
    return (ls_rows){.data = to_device(host), .width = width, .stride = width};
}

/* Seconds for each of the first `ops` operations, on `rows` tokens that end at position `end`. */
static double time_ops(ls_executor *executor, size_t ops, size_t rows, size_t end) {
    static ls_batch_row batch_rows[MANY];
    for (size_t i = 0; i < rows; i++) batch_rows[i] = (ls_batch_row){0, 0, (uint32_t)(end - rows + i), 0, 0};
    const ls_batch batch = {.rows = batch_rows, .row_count = rows};
    double seconds[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        const double start = seconds_now();
        must(memory.device.backend->run(executor, &batch, 0, ops, &err));
        seconds[i] = seconds_now() - start;
    }
    return median(seconds, REPEATS) / (double)ops;
}

static void report(const char *name, double one, size_t bytes, double many, double operations) {
    printf("| %-28s | %8.1f | %7.1f | %9.0f | %8.0f |\n", name, one * 1e6, (double)bytes / one / 1e9, many * 1e6,
           operations / many / 1e9);
}

static ls_executor *open_plan(const ls_plan *plan) {
    ls_executor *executor;
    must(memory.device.backend->open(memory.device.index, plan, ls_pool_threads(pool), &executor, &err));
    return executor;
}

/* A CPU is slow enough that one operation hides the cost of a call. */
static size_t ops_for_many(const ls_plan *plan) { return memory.device.backend == &ls_backend_cpu ? 1 : plan->count; }

static ls_packing packing;

static ls_status read_weights(ls_weight_reader *reader, void *out, ls_error *error) {
    (void)reader;
    return ls_pack(out, &packing, pool, error);
}

static void time_matmul(const ls_format *format) {
    static ls_op ops[MOST_COPIES];
    const ls_tensor tensor = {.format = format, .rows = ROWS, .columns = COLUMNS, .scale = 0.02F, .deviation = 0.02F};
    packing = (ls_packing){.parts = {&tensor}, .count = 1};
    ls_weight_reader reader = {ls_packed_shape(&packing), ls_packed_bytes(&packing), read_weights};
    const ls_plan plan = {ops, LS_CEIL_DIV(UNCACHED_BYTES, ls_tensor_bytes(&tensor)), MANY, 1, 1, 0, 0};
    const ls_rows src = random_rows(COLUMNS), dst = random_rows(ROWS / 2);
    for (size_t i = 0; i < plan.count; i++) {
        ls_matrix weights;
        must(memory.device.backend->pack(&memory, &reader, &weights, &err));
        ops[i] =
            (ls_op){.kind = LS_OP_MATMUL,
                    .dst = dst,
                    .src = src,
                    .matmul = {.weights = weights, .gamma = src.data, .epsilon = 1e-5F, .epilogue = LS_GATE_PAIRS}};
    }
    ls_executor *executor = open_plan(&plan);
    char name[64];
    snprintf(name, sizeof name, "matmul %s", format->name);
    report(name, time_ops(executor, plan.count, 1, 1), ls_tensor_bytes(&tensor),
           time_ops(executor, ops_for_many(&plan), MANY, MANY), 2.0 * ROWS * COLUMNS * MANY);
    memory.device.backend->close(executor);
    ls_arena_release(&memory);
}

static void time_attention(uint32_t heads, uint32_t kv_heads, uint32_t head_size) {
    static ls_op ops[MOST_COPIES];
    const ls_backend *backend = memory.device.backend;
    const size_t layer_bytes = kv_heads * backend->chunk_bytes(head_size), pages = KEYS / LS_CHUNK;
    const ls_plan plan = {ops, UNCACHED_BYTES / 2 / (layer_bytes * pages), MANY, 1, pages, 0, 0};
    const ls_rows src = random_rows((size_t)heads * head_size), kv = random_rows((size_t)kv_heads * head_size);
    const ls_rows dst = random_rows((size_t)heads * head_size), angles = random_rows(head_size);
    for (size_t i = 0; i < plan.count; i++)
        ops[i] = (ls_op){.kind = LS_OP_ATTENTION,
                         .dst = dst,
                         .src = src,
                         .attention = {.keys = kv,
                                       .values = kv,
                                       .angles = angles,
                                       .cache_offset = i * layer_bytes,
                                       .heads = heads,
                                       .kv_heads = kv_heads,
                                       .head_size = head_size,
                                       .scale = 0.5F}};
    ls_executor *executor = open_plan(&plan);
    uint8_t *cache = to_device(host_memory(pages * plan.count * layer_bytes));
    ls_batch_row rows[LS_CHUNK];
    for (size_t page = 0; page < pages; page++) {
        must(backend->map_pages(executor, 0, page, 1, &(uint8_t *){cache + page * plan.count * layer_bytes}, &err));
        for (size_t i = 0; i < LS_CHUNK; i++) rows[i] = (ls_batch_row){0, 0, (uint32_t)(page * LS_CHUNK + i), 0, 0};
        must(backend->run(executor, &(ls_batch){.rows = rows, .row_count = LS_CHUNK}, 0, plan.count, &err));
    }
    char name[64];
    snprintf(name, sizeof name, "attention %u/%u heads of %u", heads, kv_heads, head_size);
    report(name, time_ops(executor, plan.count, 1, KEYS), layer_bytes * pages,
           time_ops(executor, ops_for_many(&plan), MANY, KEYS), 4.0 * heads * head_size * MANY * (KEYS - MANY / 2.0));
    backend->close(executor);
    ls_arena_release(&memory);
}

static bool is_listed(char **names, const char *name) {
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

int main(int argc, char **argv) {
    (void)ls_environment_enter();
    must(ls_target_find(argc > 1 ? argv[1] : NULL, &memory.device, &err));
    must(ls_pool_open(argc > 2 ? strtoul(argv[2], NULL, 10) : 0, &pool, &err));
    printf("| %-28s | 1 token, us | GB/s | %d tokens, us | Gop/s |\n", "Operation", MANY);
    for (const ls_format *const *format = ls_formats; *format; format++)
        if (argc <= 3 || is_listed(argv + 3, (*format)->name)) time_matmul(*format);
    if (argc <= 3) time_attention(32, 8, 64);
    if (argc <= 3) time_attention(20, 5, 128);
    ls_pool_close(pool);
    return 0;
}
