#include "cli/bench_kernels.h"

#include "cli/kernel_cases.h"
#include "cli/report.h"
#include "cli/timing.h"
#include "clock.h"

#include <stdlib.h>
#include <string.h>

enum { GPU_ELEMENTS = 1 << 28, CPU_ELEMENTS = 1 << 26, LEAST_ROOM = 1 << 20, PATTERN_BYTES = 3 << 20 };
#define ROUND_SECONDS 0.005 /* so that waiting for the device is a small part of a round */

static const size_t widths[] = {32, 128, 1024, 4096, 16384, 50257, 131072, 262144};

typedef struct {
    const kernel_bench *options;
    size_t repeat, elements, size;
    bool json;
    ls_device *device;
    ls_type type;
    ls_buffer buffers[CASE_BUFFERS];
    double limit; /* bytes a second */
    size_t printed;
} bench;

typedef struct {
    size_t rows, columns;
    double seconds, bytes;
} timing;

static ls_status make_buffers(bench *b, const void *pattern, ls_error *err) {
    const ls_queue queue = {.device = b->device};
    const size_t bytes = (larger(b->elements, 4 * b->options->columns) + LEAST_ROOM) * b->size;
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < CASE_BUFFERS; i++) {
        status = ls_buffer_allocate(b->device, bytes, &b->buffers[i], err);
        for (ls_buffer to = b->buffers[i]; status == LS_OK && to.offset < bytes; to.offset += PATTERN_BYTES)
            status = ls_upload(&queue, to, pattern, smaller(PATTERN_BYTES, bytes - to.offset), err);
    }
    return status;
}

static ls_status time_calls(const workspace *w, const kernel_case *c, size_t calls, double *each, ls_error *err) {
    const double start = seconds_now();
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < calls; i++) status = c->run(w, err);
    if (status == LS_OK) status = ls_wait(&w->queue, err);
    *each = (seconds_now() - start) / (double)calls;
    return status;
}

static ls_status time_case(const bench *b, const kernel_case *c, size_t columns, timing *out, ls_error *err) {
    const size_t rows = larger(1, b->elements / columns);
    ls_view views[CASE_BUFFERS];
    for (size_t i = 0; i < CASE_BUFFERS; i++) views[i] = ls_view_of(b->buffers[i].memory, b->type, rows, columns);
    workspace w = {.queue.device = b->device,
                   .a = views[0],
                   .b = views[1],
                   .y = views[2],
                   .z = views[3],
                   .vector = views[1],
                   .shift = views[0],
                   .size = b->size,
                   .bytes = (double)(c->operands * rows * columns * b->size)};
    w.vector.rows = w.shift.rows = 1;
    ls_status status = c->prepare ? c->prepare(&w, c, err) : LS_OK;

    double rounds[MAX_REPEAT] = {0}, warm = 0;
    if (status == LS_OK) status = time_calls(&w, c, 1, &warm, err);
    const double awake = seconds_now() + waking_seconds(ls_device_name(b->device));
    for (bool first = true; status == LS_OK && (first || seconds_now() < awake); first = false)
        status = time_calls(&w, c, 1, &warm, err);
    for (size_t i = 0; status == LS_OK && i < b->repeat; i++)
        status = time_calls(&w, c, 1 + (size_t)(ROUND_SECONDS / warm), rounds + i, err);
    *out = (timing){w.a.rows, w.a.columns, sort_for_median(rounds, b->repeat), w.bytes};
    ls_weights_close(w.weights);
    ls_buffer_free(b->device, w.queue.scratch);
    return status;
}

static void print_timing(bench *b, const char *name, timing t) {
    const double rate = t.bytes / t.seconds;
    if (b->json)
        printf("%s\n    {\"name\": \"%s\", \"rows\": %zu, \"columns\": %zu, \"us\": %.6g, \"gb_s\": %.6g, \"share\": "
               "%.4g}",
               b->printed++ ? "," : "", name, t.rows, t.columns, 1e6 * t.seconds, rate / 1e9, rate / b->limit);
    else
        printf("%-18s %9zu %8zu %11.1f %8.1f %6.0f%%\n", name, t.rows, t.columns, 1e6 * t.seconds, rate / 1e9,
               100 * rate / b->limit);
    fflush(stdout);
}

static bool is_listed(const text_list *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0) return true;
    return names->count == 0;
}

static ls_status time_all(bench *b, const char *type, ls_error *err) {
    ls_status status = LS_OK;
    timing t;
    for (const kernel_case *c = kernel_cases; status == LS_OK && c < kernel_cases + COPY_CASES; c++) {
        status = time_case(b, c, c->columns, &t, err);
        if (status == LS_OK && t.bytes / t.seconds > b->limit) b->limit = t.bytes / t.seconds;
    }
    if (status != LS_OK) return status;
    if (b->json)
        printf("{\n  \"device\": \"%s\",\n  \"type\": \"%s\",\n  \"copy_gb_s\": %.6g,\n  \"kernels\": [",
               ls_device_name(b->device), type, b->limit / 1e9);
    else
        printf("%s on %s, where a copy moves %.1f GB/s; median of %zu\n%-18s %9s %8s %11s %8s %7s\n", type,
               ls_device_name(b->device), b->limit / 1e9, b->repeat, "kernel", "rows", "columns", "us", "GB/s",
               "of copy");

    for (const kernel_case *c = kernel_cases + COPY_CASES; c->name; c++) {
        const size_t fixed = c->columns ? c->columns : b->options->columns,
                     count = fixed ? 1 : sizeof widths / sizeof *widths;
        for (size_t i = 0; status == LS_OK && i < count && is_listed(&b->options->only, c->name); i++) {
            status = time_case(b, c, fixed ? fixed : widths[i], &t, err);
            if (status == LS_OK) print_timing(b, c->name, t);
        }
    }
    if (b->json && status == LS_OK) puts("\n  ]\n}");
    return status;
}

static void check_names(const text_list *only) {
    for (size_t i = 0; i < only->count; i++) {
        const kernel_case *c = kernel_cases + COPY_CASES;
        while (c->name && strcmp(c->name, only->items[i]) != 0) c++;
        if (!c->name)
            usage_error(&bench_command, "--only takes a name from the table of --kernels, not '%s'", only->items[i]);
    }
}

bool bench_kernels(const kernel_bench *options, const engine_options *engine, size_t repeat, bool json) {
    check_names(&options->only);
    const char *type = options->type ? options->type : "bf16";
    bench b = {.options = options, .repeat = repeat, .json = json, .elements = options->elements};
    b.type = strcmp(type, "f32") == 0 ? LS_F32 : strcmp(type, "f16") == 0 ? LS_F16 : LS_BF16;
    b.size = b.type == LS_F32 ? 4 : 2;
    void *pattern = allocate(PATTERN_BYTES, 1);
    if (!pattern) return false;
    fill_randomly(pattern, PATTERN_BYTES, b.type);

    ls_error err;
    ls_status status = ls_device_open(engine->device, engine->threads, &b.device, &err);
    if (status == LS_OK && !b.elements)
        b.elements = strncmp(ls_device_name(b.device), "cpu", 3) == 0 ? CPU_ELEMENTS : GPU_ELEMENTS;
    if (status == LS_OK) status = make_buffers(&b, pattern, &err);
    if (status == LS_OK) status = time_all(&b, type, &err);
    ls_device_close(b.device);
    free(pattern);
    return status == LS_OK || fail("%s", err.message);
}
