/* Devices, and memory for programs that have no allocator of their own. */
#include "kernels/device.h"

#include "base/error.h"
#include "base/memory.h"
#include "kernels/call.h"

static ls_status open_device(ls_device *device, const char *name, ls_error *err) {
    LS_TRY(ls_target_find(name, &device->memory.device, err));
    const ls_target target = device->memory.device;
    target.backend->describe(target.index, &device->info);
    return target.backend->open(target.index, NULL, device->threads, &device->executor, err);
}

ls_status ls_device_open(const char *name, size_t threads, ls_device **out, ls_error *err) {
    if (!out) return ls_fail(err, LS_ERR_ARGUMENT, "ls_device_open needs a place for the device");
    ls_device *device = *out = ls_calloc(1, sizeof *device);
    if (!device) return ls_out_of_memory(err);
    device->threads = threads;
    pthread_mutex_init(&device->memory_lock, NULL);
    const ls_status status = open_device(device, name, err);
    if (status != LS_OK) {
        ls_device_close(device);
        *out = NULL;
    }
    return status;
}

void ls_device_close(ls_device *device) {
    if (!device) return;
    if (device->executor) device->memory.device.backend->close(device->executor);
    ls_arena_release(&device->memory);
    pthread_mutex_destroy(&device->memory_lock);
    ls_free(device);
}

const char *ls_device_name(const ls_device *device) { return device->info.name; }

ls_target ls_device_target(const ls_device *device) { return device->memory.device; }

ls_status ls_buffer_allocate(ls_device *device, size_t bytes, ls_buffer *out, ls_error *err) {
    if (out) *out = (ls_buffer){0};
    if (!device || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_buffer_allocate needs a device and a place for the buffer");
    pthread_mutex_lock(&device->memory_lock);
    const ls_status status = ls_arena_allocate(&device->memory, LS_MAX(bytes, 1), &out->memory, err);
    pthread_mutex_unlock(&device->memory_lock);
    return status;
}

void ls_buffer_free(ls_device *device, ls_buffer buffer) {
    if (!device) return;
    pthread_mutex_lock(&device->memory_lock);
    ls_arena_free(&device->memory, buffer.memory);
    pthread_mutex_unlock(&device->memory_lock);
}

static ls_status copy(const ls_queue *queue, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err) {
    if (!queue || !queue->device || (bytes && !(to && from)))
        return ls_fail(err, LS_ERR_ARGUMENT, "a copy needs a queue with a device, and memory at both ends");
    const ls_target target = queue->device->memory.device;
    return bytes ? target.backend->copy(target.index, queue->stream, to, from, bytes, direction, err) : LS_OK;
}

ls_status ls_upload(const ls_queue *queue, ls_buffer to, const void *host, size_t bytes, ls_error *err) {
    LS_TRY(copy(queue, ls_buffer_data(to), host, bytes, LS_FROM_HOST, err));
    return ls_wait(queue, err);
}

ls_status ls_download(const ls_queue *queue, void *host, ls_buffer from, size_t bytes, ls_error *err) {
    LS_TRY(copy(queue, host, ls_buffer_data(from), bytes, LS_TO_HOST, err));
    return ls_wait(queue, err);
}

ls_status ls_copy(const ls_queue *queue, ls_buffer to, ls_buffer from, size_t bytes, ls_error *err) {
    return copy(queue, ls_buffer_data(to), ls_buffer_data(from), bytes, LS_ON_DEVICE, err);
}

ls_status ls_wait(const ls_queue *queue, ls_error *err) {
    if (!queue || !queue->device) return ls_fail(err, LS_ERR_ARGUMENT, "ls_wait needs a queue with a device");
    const ls_target target = queue->device->memory.device;
    return target.backend->wait(target.index, queue->stream, err);
}
