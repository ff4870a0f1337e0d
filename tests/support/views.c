#include "support/views.h"

#include <stdlib.h>

enum { MOST_DEVICES = 8, THREADS = 3, POISON = 0xFF };

static ls_device *devices[MOST_DEVICES];

static void close_devices(void) {
    for (size_t i = 0; i < MOST_DEVICES; i++) ls_device_close(devices[i]);
}

ls_queue check_queue(const char *device) {
    (void)check_device(device);
    ls_device **slot = devices;
    while (*slot && strcmp(ls_device_name(*slot), device) != 0) slot++;
    if (!*slot) {
        assert_ok(ls_device_open(device, THREADS, slot, &err));
        assert_int_equal(slot == devices ? atexit(close_devices) : 0, 0);
    }
    return (ls_queue){.device = *slot};
}

static ls_target target_of(const ls_queue *queue) { return check_device(ls_device_name(queue->device)); }

void check_scratch(ls_queue *queue, size_t bytes) {
    queue->scratch = (ls_buffer){bytes ? check_upload(target_of(queue), check_memory(bytes + 1), bytes + 1) : NULL, 1};
    queue->scratch_bytes = bytes;
}

check_form check_form_of(ls_type type) {
    static const size_t gaps[] = {0, 0, 0, 8, 0, 1, 3, 8};
    const size_t choice = check_random() % LS_COUNT(gaps), offset = check_random() % 8;
    return (check_form){type, LS_ROW_MAJOR, choice < LS_COUNT(gaps) / 2 ? 0 : offset, gaps[choice]};
}

check_form check_any_form(void) { return check_form_of((ls_type)(check_random() % (LS_BF16 + 1))); }
check_form check_integer_form(void) { return check_form_of(check_random() % 2 ? LS_I32 : LS_I64); }

static size_t place_of(const ls_view *v, size_t r, size_t c) {
    return v->order == LS_C4 ? (c / 4 * v->rows + r) * 4 + c % 4 : r * v->stride + c;
}

static size_t bytes_of(const ls_view *v) {
    const size_t elements =
        v->order == LS_C4 ? LS_ROUND_UP(v->columns, 4) * v->rows : place_of(v, v->rows - 1, v->columns);
    return v->buffer.offset + elements * ls_type_bytes(v->type);
}

static void put(void *array, ls_type type, size_t i, float value) {
    switch (type) {
    case LS_I8: ((int8_t *)array)[i] = (int8_t)value; break;
    case LS_I32: ((int32_t *)array)[i] = (int32_t)value; break;
    case LS_I64: ((int64_t *)array)[i] = (int64_t)value; break;
    default: ls_set_float(array, type, i, value);
    }
}

static float get(const void *array, ls_type type, size_t i) {
    switch (type) {
    case LS_I8: return ((const int8_t *)array)[i];
    case LS_I32: return (float)((const int32_t *)array)[i];
    case LS_I64: return (float)((const int64_t *)array)[i];
    default: return ls_get_float(array, type, i);
    }
}

ls_view check_view(const ls_queue *queue, const float *values, size_t rows, size_t columns, check_form form) {
    ls_view view = {
        {NULL, form.offset * ls_type_bytes(form.type)}, rows, columns, columns + form.gap, form.type, form.order};
    char *host = check_memory(bytes_of(&view));
    for (size_t r = 0; values && r < rows; r++)
        for (size_t c = 0; c < columns; c++)
            put(host + view.buffer.offset, view.type, place_of(&view, r, c), *values++);
    const ls_target target = target_of(queue);
    view.buffer.memory = target.backend == &ls_backend_cpu ? host : check_upload(target, host, bytes_of(&view));
    return view;
}

ls_view check_random_view(const ls_queue *queue, size_t rows, size_t columns, check_flavour flavour, check_form form) {
    return check_view(queue, check_floats(rows * columns, flavour), rows, columns, form);
}

static void assert_untouched(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) assert_int_equal(bytes[i], POISON);
}

float *check_read(const ls_queue *queue, ls_view view) {
    const size_t size = ls_type_bytes(view.type);
    uint8_t *host = check_memory(bytes_of(&view));
    assert_ok(ls_download(queue, host, (ls_buffer){view.buffer.memory, 0}, bytes_of(&view), &err));
    assert_untouched(host, view.buffer.offset);
    host += view.buffer.offset;
    float *values = check_memory(view.rows * view.columns * sizeof *values);
    for (size_t r = 0; r < view.rows; r++) {
        for (size_t c = 0; c < view.columns; c++)
            values[r * view.columns + c] = get(host, view.type, place_of(&view, r, c));
        if (view.order == LS_ROW_MAJOR && r + 1 < view.rows)
            assert_untouched(host + place_of(&view, r, view.columns) * size, (view.stride - view.columns) * size);
    }
    return values;
}

ls_view check_rows_of(ls_view view, size_t first, size_t count) {
    view.buffer.offset += first * view.stride * ls_type_bytes(view.type);
    view.rows = count;
    return view;
}

void check_cases_match(const char *device, check_case_fn *run, size_t count) {
    check_share_cases();
    ls_queue queues[2] = {check_queue("cpu:portable"), check_queue(device)};
    for (size_t index = check_case_step - 1; index < count; index += check_case_step, check_release()) {
        if (!check_owns_case()) continue;
        check_result results[2];
        for (size_t i = 0; i < 2; i++) {
            check_seed(index);
            check_scratch(&queues[i], 0);
            results[i] = run(&queues[i], index);
        }
        for (size_t i = 0; i < LS_COUNT(results->views) && results->views[i].buffer.memory; i++) {
            const ls_view v = results->views[i];
            check_same_bits(check_read(&queues[0], v), check_read(&queues[1], results[1].views[i]), v.rows * v.columns,
                            "case %zu, result %zu, of %zu x %zu, type %d, order %d", index, i, v.rows, v.columns,
                            v.type, v.order);
        }
    }
}

double check_rounding(ls_type type) { return type == LS_F32 ? 0x1p-24 : type == LS_F16 ? 0x1p-11 : 0x1p-8; }
