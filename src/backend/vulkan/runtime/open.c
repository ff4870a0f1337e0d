/* Opening a device once for the process, and taking its lock. */
#include "backend/vulkan/runtime/open.h"

#include "backend/vulkan/runtime/self_test.h"
#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <unistd.h>

static ls_vk_device devices[LS_VK_MOST_GPUS];

static VkResult create_parts(ls_vk_device *d) {
    VkResult result = ls_vk_create_device(d->gpu, &d->handle);
    if (result != VK_SUCCESS) return result;
    ls_vk.GetDeviceQueue(d->handle, d->gpu->family, 0, &d->queue);
    result = ls_vk_create_commands(d, &d->stream.pool, d->stream.commands, LS_VK_STREAM_SIDES);
    for (size_t i = 0; i < LS_VK_STREAM_SIDES && result == VK_SUCCESS; i++)
        result = ls_vk_create_fence(d, &d->stream.fences[i]);
    if (result == VK_SUCCESS) result = ls_vk_create_buffer(d, LS_VK_STAGING_BYTES, true, &d->staging);
    if (result == VK_SUCCESS) result = ls_vk_create_buffer(d, LS_VK_NOTE_BYTES, false, &d->note);
    return result == VK_SUCCESS ? ls_vk_pipelines_open(&d->pipelines, d->gpu, d->handle) : result;
}

static void destroy_parts(ls_vk_device *d) {
    (void)ls_vk.DeviceWaitIdle(d->handle);
    ls_vk_pipelines_close(&d->pipelines);
    ls_vk_destroy_buffer(d, &d->note);
    ls_vk_destroy_buffer(d, &d->staging);
    for (size_t i = 0; i < LS_VK_STREAM_SIDES; i++) ls_vk.DestroyFence(d->handle, d->stream.fences[i], NULL);
    ls_vk.DestroyCommandPool(d->handle, d->stream.pool, NULL);
    ls_vk.DestroyDevice(d->handle, NULL);
    ls_free(d->buffers);
}

/* A driver's threads work for a device until it is destroyed, and crash if the driver's own exit handlers run first. A
 * device that still has memory may have a thread waiting on it, and is left alone; so is a parent process's. */
static void close_idle_devices(void) {
    for (ls_vk_device *d = devices; d < devices + LS_COUNT(devices); d++) {
        if (d->opener != getpid() || pthread_mutex_trylock(&d->lock) != 0) continue;
        if (d->status == LS_OK && !d->buffer_count) {
            destroy_parts(d);
            d->status = ls_fail(&d->failure, LS_ERR_DEVICE, "the process is exiting; use Vulkan before that");
        }
        pthread_mutex_unlock(&d->lock);
    }
}

static void open_device(ls_vk_device *d, unsigned index) {
    d->gpu = ls_vk_find_gpu(index, NULL);
    pthread_mutex_init(&d->lock, NULL);
    d->status = ls_vk_check(d, create_parts(d), "starting", &d->failure);
    if (d->status == LS_OK) d->status = ls_vk_self_test(d, LS_VK_DOUBTFUL, &d->failure);
    d->opener = getpid();
    (void)atexit(close_idle_devices); /* after the driver's, so that it runs before them */
}

ls_status ls_vk_enter(unsigned index, ls_vk_device **out, ls_error *err) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    ls_vk_device *d = *out = &devices[index];
    const char *why;
    if (!ls_vk_find_gpu(index, &why)) return ls_fail(err, LS_ERR_DEVICE, "%s", why);
    pthread_mutex_lock(&opening);
    if (!d->gpu) open_device(d, index);
    pthread_mutex_unlock(&opening);
    pthread_mutex_lock(&d->lock);
    return d->status == LS_OK ? LS_OK : ls_vk_leave(d, ls_fail(err, d->status, "%s", d->failure.message));
}

ls_status ls_vk_leave(ls_vk_device *d, ls_status status) {
    pthread_mutex_unlock(&d->lock);
    return status;
}
