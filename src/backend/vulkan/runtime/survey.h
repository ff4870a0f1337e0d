/* Which GPUs there are and what each can do, found once for the process. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_SURVEY_H
#define LS_BACKEND_VULKAN_RUNTIME_SURVEY_H

#include "backend/vulkan/runtime/api.h"

enum { LS_VK_MOST_GPUS = 16 };

/* What kernels use where it is there. LOCKSTEP_VULKAN_WITHOUT names those to leave alone. */
enum {
    LS_VK_MATRICES = 1 << 0,
    LS_VK_DOTS = 1 << 1,
    LS_VK_FMA = 1 << 2,
    LS_VK_FLUSH = 1 << 3,
    LS_VK_HALVES = 1 << 4,
    LS_VK_HALF_MATRICES = 1 << 5,
    LS_VK_ROUNDING = 1 << 6 /* it can be asked to round to nearest even, and does not just happen to */
};

/* Only the self-test can tell whether these are right. */
enum { LS_VK_DOUBTFUL = LS_VK_MATRICES | LS_VK_DOTS | LS_VK_FMA | LS_VK_FLUSH | LS_VK_HALVES | LS_VK_HALF_MATRICES };

/* Lists those of a set that have names. */
enum { LS_VK_ABILITY_TEXT = 64 };
void ls_vk_name_abilities(char text[LS_VK_ABILITY_TEXT], unsigned abilities);

typedef struct {
    uint32_t rows, columns, depth;
} ls_vk_matrix_shape;

typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    char driver[64];
    uint32_t family; /* of the queue */
    uint32_t subgroup;
    bool sets_subgroup, fills_subgroups;
    bool flushes_on_request, preserves_on_request;
    bool portability_subset;
    size_t largest_allocation, heap_bytes;
    unsigned abilities;
    ls_vk_matrix_shape byte_matrices, half_matrices;
} ls_vk_gpu;

/* Best first. Past the last, returns NULL and says why there are no more. */
const ls_vk_gpu *ls_vk_find_gpu(unsigned index, const char **why);

static inline bool ls_vk_is_software(const ls_vk_gpu *gpu) {
    return gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/* A logical device with the features that the shaders use. */
VkResult ls_vk_create_device(const ls_vk_gpu *gpu, VkDevice *out);

#endif
