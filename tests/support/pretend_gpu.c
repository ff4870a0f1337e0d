#include "support/pretend_gpu.h"

#include "base/error.h"
#include "support/check.h"

#include <stdio.h>

static size_t allocated;

size_t pretend_gpu_bytes(void) { return allocated; }

static bool describe(unsigned index, ls_device_info *info) {
    snprintf(info->name, sizeof info->name, "pretend:%u", index);
    return true;
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    LS_TRY(ls_backend_cpu.allocate(index, bytes, out, err));
    allocated += bytes;
    return LS_OK;
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    allocated += host.bytes;
    return ls_backend_cpu.adopt(index, host, out, err);
}

static void release(unsigned index, ls_memory memory) {
    if (memory.data) allocated -= memory.bytes;
    ls_backend_cpu.release(index, memory);
}

static ls_status measure_memory(unsigned index, size_t *available, size_t *total, ls_error *err) {
    (void)index;
    (void)err;
    *total = (size_t)64 << 30;
    *available = *total - allocated;
    return LS_OK;
}

static ls_status open_mailbox(ls_executor *executor, size_t bytes, ls_mailbox *out, ls_error *err) {
    (void)executor;
    (void)err;
    out->data = out->address = check_memory(bytes);
    return LS_OK;
}

static ls_status stream(ls_executor *executor, void *to, const ls_matrix *from, size_t bytes, ls_error *err) {
    return ls_backend_cpu.copy_page(executor, to, from->data, bytes, err);
}

ls_target pretend_gpu(void) {
    static ls_backend gpu;
    gpu = ls_backend_cpu;
    gpu.name = "pretend";
    gpu.on_host = false;
    gpu.streams_from = 32;
    gpu.describe = describe;
    gpu.allocate = allocate;
    gpu.adopt = adopt;
    gpu.release = release;
    gpu.memory = measure_memory;
    gpu.pack = ls_pack_unchanged;
    gpu.open_mailbox = open_mailbox;
    gpu.stream = stream;
    return (ls_target){&gpu, 0};
}
