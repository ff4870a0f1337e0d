#include "support/check.h"

#include "base/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_BLOCKS = 4096, MAX_EXECUTORS = 16, POISON = 0xFF, ROW_ALIGNMENT = 16, THREADS = 3 };

static struct {
    ls_environment caller;
    uint64_t counter;
    ls_memory blocks[MAX_BLOCKS];
    size_t block_count;
    ls_arena gpu;
    struct {
        const ls_backend *backend;
        ls_executor *executor;
    } executors[MAX_EXECUTORS];
    size_t executor_count;
} held;

static struct {
    size_t own, count;
    size_t tests, cases; /* that have come up so far */
    bool by_case;
} share = {.count = 1};

int check_begin(void **state) {
    (void)state;
    share.tests++;
    share.by_case = false;
    held.caller = ls_environment_enter();
    held.counter = 0;
    return 0;
}

int check_end(void **state) {
    (void)state;
    check_release();
    ls_environment_leave(held.caller);
    return 0;
}

enum { MOST_FORMATS = 64 };

size_t check_case_step = 1;
const ls_format *check_formats[MOST_FORMATS + 1];

static void select_formats(const char *names) {
    size_t count = 0;
    for (const ls_format *const *format = ls_formats; *format && count < MOST_FORMATS; format++)
        if (!names || strstr(names, (*format)->name)) check_formats[count++] = *format;
}

void check_select(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const char *step = argc > 2 ? argv[2] : getenv("LOCKSTEP_CASE_STEP");
    if (step) check_case_step = LS_MAX(1, strtoul(step, NULL, 10));
    select_formats(getenv("LOCKSTEP_FORMATS"));
    if (argc > 4) {
        share.count = LS_MAX(1, strtoul(argv[4], NULL, 10));
        share.own = strtoul(argv[3], NULL, 10) % share.count;
    }
}

void check_share_cases(void) {
    share.by_case = true;
    share.cases = share.tests;
}

bool check_owns_case(void) { return share.cases++ % share.count == share.own; }

ls_target check_device(const char *name) {
    ls_target device;
    if (!share.by_case && share.tests % share.count != share.own) skip();
    if (ls_target_find(name, &device, NULL) != LS_OK) {
        print_message("skipped: there is no %s here\n", name);
        skip();
    }
    return device;
}

void *check_memory(size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = LS_ROUND_UP(bytes, page);
    uint8_t *block = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(block != MAP_FAILED && held.block_count < MAX_BLOCKS);
    held.blocks[held.block_count++] = (ls_memory){block, inner + 2 * page};
    assert_int_equal(mprotect(block + page, inner, PROT_READ | PROT_WRITE), 0);
    memset(block + page, POISON, inner);
    return block + page + inner - bytes;
}

void check_release(void) {
    for (size_t i = 0; i < held.executor_count; i++) held.executors[i].backend->close(held.executors[i].executor);
    for (size_t i = 0; i < held.block_count; i++) munmap(held.blocks[i].data, held.blocks[i].bytes);
    ls_arena_release(&held.gpu);
    held.executor_count = held.block_count = 0;
}

void check_seed(uint64_t seed) { held.counter = seed << 32; }

uint64_t check_random(void) { return ls_random(0, held.counter++); }

static float random_float(size_t count, check_flavour flavour) {
    static const float hostile[] = {1e-40F, -1e-45F, 1e-30F, 1e18F, -3e38F, INFINITY, -INFINITY, NAN};
    const uint64_t bits = check_random();
    const float x = (float)(int32_t)bits * 0x1p-31F;
    if (flavour == ORDINARY) return x;
    /* About one in each array, so that they do not drown each other. */
    if (flavour == HOSTILE && check_random() % count == 0) return hostile[(bits >> 32) % LS_COUNT(hostile)];
    return (bits >> 40) % 16 == 0 ? copysignf(0, x) : ldexpf(x, (int)((bits >> 48) % 40) - 30);
}

float *check_floats(size_t count, check_flavour flavour) {
    float *x = check_memory(count * sizeof *x);
    for (size_t i = 0; i < count; i++) x[i] = random_float(count, flavour);
    return x;
}

void check_same_bits(const float *want, const float *got, size_t count, const char *what, ...) {
    for (size_t i = 0; i < count; i++) {
        if (ls_bits(want[i]) == ls_bits(got[i]) || (isnan(want[i]) && isnan(got[i]))) continue;
        char name[256];
        va_list arguments;
        va_start(arguments, what);
        vsnprintf(name, sizeof name, what, arguments);
        va_end(arguments);
        fail_msg("%s: element %zu of %zu is %a, not %a", name, i, count, got[i], want[i]);
    }
}

void check_near(double got, double want, double bound, const char *file, int line) {
    if (!(fabs(got - want) <= bound)) fail_msg("%s:%d: %.9g is not within %.3g of %.9g", file, line, got, bound, want);
}

void *check_upload(ls_target device, const void *host, size_t bytes) {
    if (device.backend == &ls_backend_cpu) return memcpy(check_memory(bytes), host, bytes);
    const ls_memory pages = {ls_pages_alloc(bytes), bytes};
    assert_non_null(pages.data);
    memcpy(pages.data, host, bytes);
    void *data = NULL;
    held.gpu.device = device;
    assert_ok(ls_arena_adopt(&held.gpu, pages, &data, &err));
    return data;
}

typedef struct {
    ls_weight_reader reader;
    const uint8_t *data;
} packed_weights;

static ls_status read_packed(ls_weight_reader *reader, void *out, ls_error *err) {
    (void)err;
    memcpy(out, ((const packed_weights *)reader)->data, reader->bytes);
    return LS_OK;
}

ls_matrix check_upload_matrix(ls_target device, ls_matrix matrix) {
    packed_weights weights = {{matrix, ls_matrix_bytes(&matrix), read_packed}, matrix.data};
    if (device.backend == &ls_backend_cpu) { /* which has the common layout, and here gets a guard page */
        matrix.data = check_upload(device, matrix.data, weights.reader.bytes);
        return matrix;
    }
    held.gpu.device = device;
    assert_ok(device.backend->pack(&held.gpu, &weights.reader, &matrix, &err));
    return matrix;
}

void *check_download(ls_target device, const void *data, size_t bytes) {
    void *host = check_memory(bytes);
    assert_ok(ls_target_read(device, host, data, bytes, &err));
    return host;
}

/* The last row has no gap, so that it ends at the guard page. */
static size_t rows_bytes(ls_rows rows, size_t count) {
    return ((count - 1) * rows.stride + rows.width) * sizeof(float);
}

ls_rows check_upload_rows(ls_target device, const float *values, size_t count, size_t width) {
    ls_rows rows = {.width = width, .stride = LS_ROUND_UP(width + 1, ROW_ALIGNMENT)};
    float *host = check_memory(rows_bytes(rows, count));
    for (size_t r = 0; r < count && values; r++)
        memcpy(host + r * rows.stride, values + r * width, width * sizeof *host);
    rows.data = check_upload(device, host, rows_bytes(rows, count));
    return rows;
}

float *check_download_rows(ls_target device, ls_rows rows, size_t count) {
    const float *host = check_download(device, rows.data, rows_bytes(rows, count));
    float *values = check_memory(count * rows.width * sizeof *values);
    for (size_t r = 0; r < count; r++, host += rows.stride) {
        memcpy(values + r * rows.width, host, rows.width * sizeof *host);
        for (size_t i = rows.width; i < rows.stride && r + 1 < count; i++)
            assert_int_equal(ls_bits(host[i]), UINT32_MAX);
    }
    return values;
}

ls_matrix check_pack(const ls_packing *packing) {
    ls_matrix matrix = ls_packed_shape(packing);
    uint8_t *data = memset(check_memory(ls_packed_bytes(packing)), 0, ls_packed_bytes(packing));
    ls_pool *pool = NULL;
    assert_ok(ls_pool_open(1, &pool, &err));
    assert_ok(ls_pack(data, packing, pool, &err));
    ls_pool_close(pool);
    matrix.data = data;
    return matrix;
}

ls_executor *check_executor(ls_target device, const ls_plan *plan) {
    assert_true(held.executor_count < MAX_EXECUTORS);
    ls_executor *executor = NULL;
    assert_ok(device.backend->open(device.index, plan, THREADS, &executor, &err));
    held.executors[held.executor_count].backend = device.backend;
    return held.executors[held.executor_count++].executor = executor;
}

void check_run(ls_target device, ls_op op, const ls_batch *batch) {
    const ls_plan plan = {&op, 1, LS_MAX(batch->row_count, batch->sample_count), 1, 1, batch->sample_count, 0};
    assert_ok(device.backend->run(check_executor(device, &plan), batch, 0, 1, &err));
    device.backend->close(held.executors[--held.executor_count].executor);
}
