/* Command buffers, and the stream. All go to one queue, and each starts with a barrier, so they run in turn. */
#include "backend/vulkan/runtime/device.h"

#include "base/error.h"

#include <time.h>

enum { STEPS_TO_A_SUBMISSION = 64 };
#define SPIN_SECONDS 0.005 /* a sleeping thread wakes too late for a step of a millisecond */

ls_status ls_vk_check(const ls_vk_device *d, VkResult result, const char *doing, ls_error *err) {
    if (result == VK_SUCCESS) return LS_OK;
    const bool full = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    if (full)
        return ls_fail(err, LS_ERR_MEMORY,
                       "%s ran out of memory while %s; use a smaller model, batch or context, or --device cpu",
                       d->gpu->properties.deviceName, doing);
    return ls_fail(err, LS_ERR_DEVICE, "%s %s while %s (VkResult %d); use --device cpu", d->gpu->properties.deviceName,
                   result == VK_ERROR_DEVICE_LOST ? "stopped responding" : "failed", doing, result);
}

VkResult ls_vk_create_commands(const ls_vk_device *d, VkCommandPool *pool, VkCommandBuffer *commands, uint32_t count) {
    const VkCommandPoolCreateInfo about = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                           .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                           .queueFamilyIndex = d->gpu->family};
    const VkResult result = ls_vk.CreateCommandPool(d->handle, &about, NULL, pool);
    const VkCommandBufferAllocateInfo wanted = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = *pool, .commandBufferCount = count};
    return result == VK_SUCCESS ? ls_vk.AllocateCommandBuffers(d->handle, &wanted, commands) : result;
}

VkResult ls_vk_create_fence(const ls_vk_device *d, VkFence *fence) {
    return ls_vk.CreateFence(d->handle, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, NULL,
                             fence);
}

static void order(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after) {
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                     .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    ls_vk.CmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void ls_vk_order_shaders(VkCommandBuffer commands) {
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    ls_vk.CmdPipelineBarrier(commands, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

enum { ALL_STAGES = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT };

void ls_vk_order_all(VkCommandBuffer commands) { order(commands, ALL_STAGES, ALL_STAGES); }

VkResult ls_vk_begin(VkCommandBuffer commands) {
    const VkResult result = ls_vk.ResetCommandBuffer(commands, 0);
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return result == VK_SUCCESS ? ls_vk.BeginCommandBuffer(commands, &info) : result;
}

VkResult ls_vk_end(VkCommandBuffer commands) {
    order(commands, ALL_STAGES, VK_PIPELINE_STAGE_HOST_BIT);
    return ls_vk.EndCommandBuffer(commands);
}

VkResult ls_vk_start_commands(const ls_vk_device *d, VkCommandBuffer commands, VkFence fence) {
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    const VkResult result = ls_vk.ResetFences(d->handle, 1, &fence);
    return result == VK_SUCCESS ? ls_vk.QueueSubmit(d->queue, 1, &info, fence) : result;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

VkResult ls_vk_await(const ls_vk_device *d, VkFence fence) {
    VkResult result = VK_NOT_READY;
    const double end = seconds_now() + (ls_vk_is_software(d->gpu) ? 0 : SPIN_SECONDS);
    while (result == VK_NOT_READY && seconds_now() < end) result = ls_vk.GetFenceStatus(d->handle, fence);
    return result == VK_NOT_READY ? ls_vk.WaitForFences(d->handle, 1, &fence, VK_TRUE, UINT64_MAX) : result;
}

/* ---- The stream ---- */

static VkResult await_side(ls_vk_device *d, unsigned side) {
    const VkResult result = d->stream.running[side] ? ls_vk_await(d, d->stream.fences[side]) : VK_SUCCESS;
    d->stream.running[side] = result != VK_SUCCESS;
    return result;
}

VkResult ls_vk_stream_flush(ls_vk_device *d) {
    ls_vk_stream *s = &d->stream;
    if (!s->recorded) return VK_SUCCESS;
    VkResult result = ls_vk_end(s->commands[s->side]);
    if (result == VK_SUCCESS) result = ls_vk_start_commands(d, s->commands[s->side], s->fences[s->side]);
    s->running[s->side] = result == VK_SUCCESS;
    s->side = (s->side + 1) % LS_VK_STREAM_SIDES;
    s->recorded = 0;
    return result;
}

VkResult ls_vk_stream_finish(ls_vk_device *d) {
    VkResult result = ls_vk_stream_flush(d);
    for (unsigned side = 0; side < LS_VK_STREAM_SIDES && result == VK_SUCCESS; side++) result = await_side(d, side);
    return result;
}

VkResult ls_vk_stream_next(ls_vk_device *d, VkCommandBuffer *commands) {
    ls_vk_stream *s = &d->stream;
    VkResult result = s->recorded == STEPS_TO_A_SUBMISSION ? ls_vk_stream_flush(d) : VK_SUCCESS;
    *commands = s->commands[s->side];
    if (result == VK_SUCCESS && !s->recorded) result = await_side(d, s->side);
    if (result == VK_SUCCESS && !s->recorded) result = ls_vk_begin(*commands);
    if (result != VK_SUCCESS) return result;
    s->recorded++;
    ls_vk_order_all(*commands);
    return VK_SUCCESS;
}
