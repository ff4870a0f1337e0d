#include "backend/vulkan/runtime/executor.h"
#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

static bool describe(unsigned index, ls_device_info *info) {
    const char *why;
    const ls_vk_gpu *gpu = ls_vk_find_gpu(index, &why);
    if (!gpu) {
        snprintf(info->description, sizeof info->description, "%s", why);
        return false;
    }
    snprintf(info->name, sizeof info->name, "vulkan:%u", index);
    snprintf(info->description, sizeof info->description, "%.80s, %zu MiB, %s%s%s%s", gpu->properties.deviceName,
             gpu->heap_bytes >> 20, gpu->driver, gpu->abilities & LS_VK_DOTS ? ", integer dots" : "",
             gpu->abilities & LS_VK_MATRICES ? ", matrices" : "", ls_vk_is_software(gpu) ? ", software (slow)" : "");
    return true;
}

static bool suits_default(unsigned index) {
    ls_vk_device *d;
    return !ls_vk_is_software(ls_vk_find_gpu(index, NULL)) && ls_vk_enter(index, &d, NULL) == LS_OK &&
           ls_vk_leave(d, LS_OK) == LS_OK;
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

static ls_status check_room(unsigned index, size_t bytes, const char *what, ls_error *err) {
    ls_vk_device *d;
    LS_TRY(ls_vk_enter(index, &d, err));
    return ls_vk_leave(d, ls_vk_check_room(d, bytes, what, err));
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

static size_t scratch_bytes(const ls_op *op, size_t rows) { return ls_vk_scratch_bytes(op, rows, NULL); }

const ls_backend ls_backend_vulkan = {
    .name = "vulkan",
    .batch = 512, /* a pass of seconds would have a desktop's driver reset the GPU */
    .describe = describe,
    .suits_default = suits_default,
    .allocate = allocate,
    .release = release,
    .check_room = check_room,
    .adopt = adopt,
    .copy = copy,
    .wait = wait_for,
    .supports = ls_vk_supports,
    .pack = ls_pack_unchanged,
    .chunk_bytes = ls_vk_chunk_bytes,
    .open = ls_vk_open,
    .close = ls_vk_close,
    .map_pages = ls_vk_map_pages,
    .copy_page = ls_vk_copy_page,
    .run = ls_vk_run,
    .submit = ls_vk_submit,
    .scratch_bytes = scratch_bytes,
};
