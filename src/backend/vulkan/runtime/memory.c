/* Buffers, and copies. Shaders reach memory by address, so no limit on a binding's size applies. */
#include "backend/vulkan/runtime/device.h"

#include "base/error.h"
#include "base/memory.h"

enum { MIB = 1 << 20, GRAIN = 256, LONGEST_UPDATE = 256 };
enum { REACHABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };

/* Returns the number of types if none has the flags. Drivers list the best first. */
static uint32_t type_with(const ls_vk_gpu *gpu, uint32_t allowed, VkMemoryPropertyFlags flags) {
    uint32_t i = 0;
    while (i < gpu->memory.memoryTypeCount &&
           !(allowed >> i & 1 && (gpu->memory.memoryTypes[i].propertyFlags & flags) == flags))
        i++;
    return i;
}

/* Where the GPU shares the host's memory, weights are written straight into it. */
static uint32_t choose_type(const ls_vk_gpu *gpu, uint32_t allowed, bool on_host, bool *reachable) {
    const bool unified = gpu->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    const VkMemoryPropertyFlags needed = on_host ? REACHABLE : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const VkMemoryPropertyFlags wished = on_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : unified ? REACHABLE : 0;
    const uint32_t best = type_with(gpu, allowed, needed | wished);
    *reachable = on_host || (unified && best < gpu->memory.memoryTypeCount);
    return best < gpu->memory.memoryTypeCount ? best : type_with(gpu, allowed, needed);
}

static VkResult back_buffer(const ls_vk_device *d, bool on_host, ls_vk_buffer *b) {
    VkMemoryRequirements needs;
    ls_vk.GetBufferMemoryRequirements(d->handle, b->buffer, &needs);
    bool reachable;
    const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                       choose_type(d->gpu, needs.memoryTypeBits, on_host, &reachable)};
    void *mapped = NULL;
    VkResult result = ls_vk.AllocateMemory(d->handle, &info, NULL, &b->memory);
    if (result != VK_SUCCESS) b->memory = VK_NULL_HANDLE;
    if (result == VK_SUCCESS) result = ls_vk.BindBufferMemory(d->handle, b->buffer, b->memory, 0);
    if (result == VK_SUCCESS && reachable) result = ls_vk.MapMemory(d->handle, b->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    b->mapped = mapped;
    return result;
}

VkResult ls_vk_create_buffer(const ls_vk_device *d, size_t bytes, bool on_host, ls_vk_buffer *out) {
    *out = (ls_vk_buffer){.bytes = LS_ROUND_UP(LS_MAX(bytes, 1), GRAIN)};
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = out->bytes,
                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                              VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkResult result = ls_vk.CreateBuffer(d->handle, &info, NULL, &out->buffer);
    if (result != VK_SUCCESS) out->buffer = VK_NULL_HANDLE;
    if (result == VK_SUCCESS) result = back_buffer(d, on_host, out);
    const VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, out->buffer};
    if (result == VK_SUCCESS)
        out->address = ls_vk.GetBufferDeviceAddress(d->handle, &query);
    else
        ls_vk_destroy_buffer(d, out);
    return result;
}

void ls_vk_destroy_buffer(const ls_vk_device *d, ls_vk_buffer *buffer) {
    ls_vk.DestroyBuffer(d->handle, buffer->buffer, NULL);
    ls_vk.FreeMemory(d->handle, buffer->memory, NULL);
    *buffer = (ls_vk_buffer){0};
}

/* ---- Copies ---- */

typedef struct {
    const ls_vk_buffer *in;
    size_t offset;
} place;

static ls_status find_place(const ls_vk_device *d, const void *data, size_t bytes, place *out, ls_error *err) {
    for (const ls_vk_buffer *b = d->buffers; b && b < d->buffers + d->buffer_count; b++) {
        *out = (place){b, ls_vk_address(data) - b->address};
        if (out->offset < b->bytes && bytes <= b->bytes - out->offset) return LS_OK;
    }
    return ls_fail(err, LS_ERR_ARGUMENT,
                   "a copy of %zu bytes reaches outside the device's buffers; use ls_buffer_allocate", bytes);
}

static VkResult queue_copy(ls_vk_device *d, place to, place from, size_t bytes) {
    VkCommandBuffer commands;
    const VkResult result = ls_vk_stream_next(d, &commands);
    const VkBufferCopy region = {from.offset, to.offset, bytes};
    if (result == VK_SUCCESS) ls_vk.CmdCopyBuffer(commands, from.in->buffer, to.in->buffer, 1, &region);
    return result;
}

static VkResult copy_and_wait(ls_vk_device *d, place to, place from, size_t bytes) {
    const VkResult result = queue_copy(d, to, from, bytes);
    return result == VK_SUCCESS ? ls_vk_stream_finish(d) : result;
}

/* A few words travel in the command buffer itself, and nothing waits for them. */
static VkResult upload(ls_vk_device *d, place to, const uint8_t *host, size_t bytes) {
    VkResult result = VK_SUCCESS;
    if (bytes <= LONGEST_UPDATE && (bytes | to.offset) % sizeof(uint32_t) == 0) {
        VkCommandBuffer commands;
        result = ls_vk_stream_next(d, &commands);
        if (result == VK_SUCCESS) ls_vk.CmdUpdateBuffer(commands, to.in->buffer, to.offset, bytes, host);
        return result;
    }
    for (size_t done = 0; done < bytes && result == VK_SUCCESS; done += LS_VK_STAGING_BYTES) {
        const size_t part = LS_MIN(bytes - done, LS_VK_STAGING_BYTES);
        memcpy(d->staging.mapped, host + done, part);
        result = copy_and_wait(d, (place){to.in, to.offset + done}, (place){&d->staging, 0}, part);
    }
    return result;
}

static VkResult download(ls_vk_device *d, uint8_t *host, place from, size_t bytes) {
    VkResult result = VK_SUCCESS;
    for (size_t done = 0; done < bytes && result == VK_SUCCESS; done += LS_VK_STAGING_BYTES) {
        const size_t part = LS_MIN(bytes - done, LS_VK_STAGING_BYTES);
        result = copy_and_wait(d, (place){&d->staging, 0}, (place){from.in, from.offset + done}, part);
        if (result == VK_SUCCESS) memcpy(host + done, d->staging.mapped, part);
    }
    return result;
}

ls_status ls_vk_copy_memory(ls_vk_device *d, void *to, const void *from, size_t bytes, ls_direction direction,
                            ls_error *err) {
    place target = {0}, source = {0};
    if (direction != LS_TO_HOST) LS_TRY(find_place(d, to, bytes, &target, err));
    if (direction != LS_FROM_HOST) LS_TRY(find_place(d, from, bytes, &source, err));
    const VkResult result = direction == LS_FROM_HOST ? upload(d, target, from, bytes)
                            : direction == LS_TO_HOST ? download(d, to, source, bytes)
                                                      : queue_copy(d, target, source, bytes);
    return ls_vk_check(d, result, "copying", err);
}

/* ---- Allocations ---- */

size_t ls_vk_available(const ls_vk_device *d) { return d->gpu->heap_bytes - LS_MIN(d->gpu->heap_bytes, d->used_bytes); }

static VkResult fill(ls_vk_device *d, const ls_vk_buffer *b, const void *contents, size_t bytes) {
    if (contents && !b->mapped) return upload(d, (place){b, 0}, contents, bytes);
    if (contents) {
        memcpy(b->mapped, contents, bytes);
        return VK_SUCCESS;
    }
    VkCommandBuffer commands;
    const VkResult result = ls_vk_stream_next(d, &commands);
    if (result == VK_SUCCESS) ls_vk.CmdFillBuffer(commands, b->buffer, 0, VK_WHOLE_SIZE, 0);
    return result;
}

ls_status ls_vk_allocate(ls_vk_device *d, size_t bytes, const void *contents, void **out, ls_error *err) {
    *out = NULL;
    if (bytes > d->gpu->largest_allocation)
        return ls_fail(
            err, LS_ERR_MEMORY,
            "a buffer needs %zu MiB, but on %s one can have %zu MiB; use a smaller model or batch, or another device",
            LS_CEIL_DIV(bytes, MIB), d->gpu->properties.deviceName, d->gpu->largest_allocation / MIB);
    if (bytes > ls_vk_available(d)) return ls_no_room("a buffer", bytes, ls_vk_available(d), d->gpu->heap_bytes, err);
    ls_vk_buffer *buffers = ls_realloc(d->buffers, d->buffer_count + 1, sizeof *buffers);
    if (!buffers) return ls_out_of_memory(err);
    d->buffers = buffers;
    ls_vk_buffer *b = &buffers[d->buffer_count];
    LS_TRY(ls_vk_check(d, ls_vk_create_buffer(d, bytes, false, b), "allocating", err));
    d->buffer_count++;
    d->used_bytes += b->bytes;
    void *data = ls_vk_pointer(b->address);
    const ls_status status = ls_vk_check(d, fill(d, b, contents, bytes), "allocating", err);
    if (status == LS_OK)
        *out = data;
    else
        ls_vk_release(d, data);
    return status;
}

void ls_vk_release(ls_vk_device *d, const void *data) {
    (void)ls_vk_stream_finish(d); /* the next call that can report a failure will meet it too */
    for (size_t i = d->buffer_count; i-- > 0;) {
        if (d->buffers[i].address != ls_vk_address(data)) continue;
        d->used_bytes -= d->buffers[i].bytes;
        ls_vk_destroy_buffer(d, &d->buffers[i]);
        d->buffers[i] = d->buffers[--d->buffer_count];
        return;
    }
}
