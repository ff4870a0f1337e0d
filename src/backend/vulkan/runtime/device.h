/* An open GPU, which all of the process shares and which lasts as long as it does. Its lock is held for every call here
 * but ls_vk_await: see open.h. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_DEVICE_H
#define LS_BACKEND_VULKAN_RUNTIME_DEVICE_H

#include "backend/vulkan/runtime/pipelines.h"
#include "plan/backend.h"

#include <pthread.h>
#include <sys/types.h>

/* To the layers above, a place in device memory is its buffer device address, as a pointer that is never followed. */
static inline uint64_t ls_vk_address(const void *data) { return (uintptr_t)data; }

static inline void *ls_vk_pointer(uint64_t address) {
    void *data;
    _Static_assert(sizeof data == sizeof address, "a pointer has to hold an address");
    memcpy(&data, &address, sizeof data);
    return data;
}

typedef struct {
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint64_t address;
    size_t bytes;
    uint8_t *mapped; /* NULL unless the host can reach it */
} ls_vk_buffer;

enum { LS_VK_STREAM_SIDES = 2, LS_VK_STAGING_BYTES = 16 << 20, LS_VK_NOTE_BYTES = LS_ROPE_PAIRS * sizeof(uint64_t) };

/* Copies and single operations, in the order of the calls. One side is recorded while the other runs. */
typedef struct {
    VkCommandPool pool;
    VkCommandBuffer commands[LS_VK_STREAM_SIDES];
    VkFence fences[LS_VK_STREAM_SIDES];
    bool running[LS_VK_STREAM_SIDES];
    unsigned side, recorded;
} ls_vk_stream;

typedef struct {
    const ls_vk_gpu *gpu;
    pthread_mutex_t lock;
    pid_t opener;
    ls_status status; /* of opening it */
    ls_error failure;
    char findings[512]; /* a line for each ability that the self-test gave up */
    VkDevice handle;
    VkQueue queue;
    ls_vk_pipelines pipelines;
    bool cuts_loops; /* the driver ends a thread's loops after LS_VK_CUT_TURNS turns in all */
    ls_vk_stream stream;
    ls_vk_buffer *buffers;
    size_t buffer_count, used_bytes;
    ls_vk_buffer staging; /* in the host's memory */
    ls_vk_buffer note;    /* for what is too long for an operation's push constants */
} ls_vk_device;

enum { LS_VK_CUT_TURNS = 65535 };

/* ---- memory.c ---- */

VkResult ls_vk_create_buffer(const ls_vk_device *d, size_t bytes, bool on_host, ls_vk_buffer *out);
void ls_vk_destroy_buffer(const ls_vk_device *d, ls_vk_buffer *buffer);

/* Memory that ls_vk_copy_memory can find by its address. It holds `contents` or, if that is NULL, zeros. */
ls_status ls_vk_allocate(ls_vk_device *d, size_t bytes, const void *contents, void **out, ls_error *err);
void ls_vk_release(ls_vk_device *d, const void *data);
size_t ls_vk_available(const ls_vk_device *d); /* bytes */
ls_status ls_vk_copy_memory(ls_vk_device *d, void *to, const void *from, size_t bytes, ls_direction direction,
                            ls_error *err);

/* ---- device.c ---- */

ls_status ls_vk_check(const ls_vk_device *d, VkResult result, const char *doing, ls_error *err);

/* A pool, and in it `count` command buffers. */
VkResult ls_vk_create_commands(const ls_vk_device *d, VkCommandPool *pool, VkCommandBuffer *commands, uint32_t count);
VkResult ls_vk_create_fence(const ls_vk_device *d, VkFence *fence);
VkResult ls_vk_begin(VkCommandBuffer commands);
/* Makes what comes next wait for all that came before, and see what it wrote. The first is for shaders alone. */
void ls_vk_order_shaders(VkCommandBuffer commands);
void ls_vk_order_all(VkCommandBuffer commands);
VkResult ls_vk_end(VkCommandBuffer commands);
VkResult ls_vk_start_commands(const ls_vk_device *d, VkCommandBuffer commands, VkFence fence);
VkResult ls_vk_await(const ls_vk_device *d, VkFence fence);

/* The stream's command buffer, ready for one more step. */
VkResult ls_vk_stream_next(ls_vk_device *d, VkCommandBuffer *commands);
/* Starts what has been recorded; and also waits for it. */
VkResult ls_vk_stream_flush(ls_vk_device *d);
VkResult ls_vk_stream_finish(ls_vk_device *d);

#endif
