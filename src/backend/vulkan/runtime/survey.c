#include "backend/vulkan/runtime/survey.h"

#include "backend/vulkan/runtime/interface.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
#define SUBSET_EXTENSION "VK_KHR_portability_subset"

enum { BEST_SUBGROUP = 32, LEAST_SUBGROUP = 4, LARGEST_SUBGROUP = 64, SHARED_BYTES = 32 << 10 };
enum { MOST_FAMILIES = 16, MOST_SHAPES = 128 };
#define LARGEST_ALLOCATION (((size_t)1 << 32) - (1 << 20)) /* so that the shaders' offsets cannot wrap */

static struct {
    VkInstance instance;
    ls_vk_gpu gpus[LS_VK_MOST_GPUS];
    unsigned count;
    char why_no_more[160];
    pid_t process;
} found;

typedef struct {
    VkPhysicalDeviceFeatures2 all;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
} features;

static void chain_features(features *f, bool with_matrices) {
    *f = (features){{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &f->v11},
                    {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &f->v12},
                    {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .pNext = &f->v13},
                    {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES},
                    {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR}};
    if (with_matrices) f->v13.pNext = &f->matrices;
}

typedef struct {
    VkPhysicalDeviceProperties2 all;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceVulkan13Properties v13;
} properties;

static void read_properties(VkPhysicalDevice handle, properties *p) {
    *p = (properties){{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &p->v11},
                      {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &p->v12},
                      {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, .pNext = &p->v13},
                      {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES}};
    ls_vk.GetPhysicalDeviceProperties2(handle, &p->all);
}

static bool has_extension(VkPhysicalDevice handle, const char *name) {
    uint32_t count = 0;
    ls_vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL);
    VkExtensionProperties *all = ls_calloc(count, sizeof *all);
    const bool has = all && ls_vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, all) == VK_SUCCESS &&
                     ls_vk_lists(all, count, name);
    ls_free(all);
    return has;
}

/* One for compute alone, if there is one, does not wait behind the desktop's drawing. */
static bool choose_family(ls_vk_gpu *gpu) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    ls_vk.GetPhysicalDeviceQueueFamilyProperties(gpu->handle, &count, families);
    gpu->family = count;
    for (uint32_t i = count; i-- > 0;) {
        const VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT)) continue;
        gpu->family = i;
        if (!(flags & VK_QUEUE_GRAPHICS_BIT)) break;
    }
    return gpu->family < count;
}

static void choose_subgroup(ls_vk_gpu *gpu, const features *f, const properties *p) {
    const uint32_t least = LS_MAX(p->v13.minSubgroupSize, 1),
                   size = LS_MIN(LS_MAX(BEST_SUBGROUP, least), p->v13.maxSubgroupSize);
    gpu->sets_subgroup = f->v13.subgroupSizeControl &&
                         (p->v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                         (uint64_t)size * p->v13.maxComputeWorkgroupSubgroups >= LS_VK_LARGEST_GROUP;
    gpu->fills_subgroups = f->v13.computeFullSubgroups;
    gpu->subgroup = gpu->sets_subgroup ? size : p->v11.subgroupSize;
}

static bool has_types(const VkCooperativeMatrixPropertiesKHR *s, int operands, int sums) {
    return (int)s->AType == operands && (int)s->BType == operands && (int)s->CType == sums &&
           (int)s->ResultType == sums && !s->saturatingAccumulation && s->scope == VK_SCOPE_SUBGROUP_KHR;
}

/* It divides a subgroup's part of matmul_tiles.comp's tile. */
static bool suits_bytes(const VkCooperativeMatrixPropertiesKHR *s, uint32_t subgroup) {
    const uint32_t tokens = LS_VK_TILE_TOKENS / (LS_VK_CODE_TILE_GROUP / subgroup / 2);
    return has_types(s, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR) && LS_STRIP / 2 % s->MSize == 0 &&
           tokens % s->NSize == 0 && LS_BLOCK % s->KSize == 0 && s->KSize % LS_VK_OCTET == 0;
}

/* Each side is one or two octets, every subgroup gets some of product.glsl's smallest tile, and a thread whole pairs.
 */
static bool suits_halves(const VkCooperativeMatrixPropertiesKHR *s, uint32_t subgroup) {
    const uint32_t sides[] = {s->MSize, s->NSize, s->KSize};
    for (size_t i = 0; i < LS_COUNT(sides); i++)
        if (sides[i] != LS_VK_OCTET && sides[i] != LS_VK_SLICE) return false;
    return has_types(s, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR) &&
           LS_VK_PRODUCT_GROUP / subgroup * s->MSize * s->NSize <= LS_VK_QUERY_TILE * LS_VK_PRODUCT_COLUMNS &&
           s->NSize * s->KSize >= 2 * subgroup;
}

static void keep_larger(ls_vk_matrix_shape *best, const VkCooperativeMatrixPropertiesKHR *s) {
    if (s->MSize * s->NSize * s->KSize > best->rows * best->columns * best->depth)
        *best = (ls_vk_matrix_shape){s->MSize, s->NSize, s->KSize};
}

static void choose_matrices(ls_vk_gpu *gpu, const features *f) {
    VkCooperativeMatrixPropertiesKHR shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (ls_vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(gpu->handle, &count, shapes) < 0) return;
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        if (f->v12.shaderInt8 && suits_bytes(s, gpu->subgroup)) keep_larger(&gpu->byte_matrices, s);
        if (f->v12.shaderFloat16 && suits_halves(s, gpu->subgroup)) keep_larger(&gpu->half_matrices, s);
    }
    if (gpu->byte_matrices.rows) gpu->abilities |= LS_VK_MATRICES;
    if (gpu->half_matrices.rows) gpu->abilities |= LS_VK_HALF_MATRICES;
}

static const char *const ability_names[] = {"matrices", "dots", "fma", "flush", "halves", "f16"};

void ls_vk_name_abilities(char text[LS_VK_ABILITY_TEXT], unsigned abilities) {
    size_t length = 0;
    snprintf(text, LS_VK_ABILITY_TEXT, "none");
    for (size_t i = 0; i < LS_COUNT(ability_names); i++)
        if (abilities >> i & 1)
            length += (size_t)snprintf(text + length, LS_VK_ABILITY_TEXT - length, "%s%s", length ? "," : "",
                                       ability_names[i]);
}

static unsigned unwanted_abilities(void) {
    const char *setting = getenv("LOCKSTEP_VULKAN_WITHOUT");
    unsigned unwanted = 0;
    for (size_t i = 0; setting && i < LS_COUNT(ability_names); i++)
        unwanted |= (strstr(setting, ability_names[i]) != NULL) << i;
    return unwanted & LS_VK_MATRICES ? unwanted | LS_VK_HALF_MATRICES : unwanted;
}

static void find_abilities(ls_vk_gpu *gpu, const features *f, const properties *p) {
    /* A software device's flushing depends on which of its threads runs the shader, so no test can vouch for it. */
    gpu->abilities = LS_VK_FMA | LS_VK_HALVES | (ls_vk_is_software(gpu) ? 0 : LS_VK_FLUSH);
    if (f->v13.shaderIntegerDotProduct &&
        (p->v13.integerDotProduct4x8BitPackedSignedAccelerated || ls_vk_is_software(gpu)))
        gpu->abilities |= LS_VK_DOTS;
    if (f->matrices.cooperativeMatrix && f->v12.vulkanMemoryModel && f->v12.vulkanMemoryModelDeviceScope &&
        gpu->fills_subgroups)
        choose_matrices(gpu, f);
#ifndef LS_WITH_VULKAN_MATRICES
    gpu->abilities &= ~(LS_VK_MATRICES | LS_VK_HALF_MATRICES);
#endif
    gpu->abilities &= ~unwanted_abilities();
    gpu->flushes_on_request = p->v12.shaderDenormFlushToZeroFloat32;
    if (p->v12.shaderRoundingModeRTEFloat32) gpu->abilities |= LS_VK_ROUNDING;
    gpu->preserves_on_request = p->v12.shaderSignedZeroInfNanPreserveFloat32;
}

/* Returns what the GPU lacks, or NULL. */
static const char *examine(ls_vk_gpu *gpu) {
    const VkPhysicalDeviceLimits *limits = &gpu->properties.limits;
    const VkSubgroupFeatureFlags subgroups = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    ls_vk.GetPhysicalDeviceProperties(gpu->handle, &gpu->properties);
    if (gpu->properties.apiVersion < VK_API_VERSION_1_3) return "Vulkan 1.3";
    features f;
    properties p;
    chain_features(&f, has_extension(gpu->handle, MATRIX_EXTENSION));
    ls_vk.GetPhysicalDeviceFeatures2(gpu->handle, &f.all);
    read_properties(gpu->handle, &p);
    choose_subgroup(gpu, &f, &p);
    if (!f.all.features.shaderInt64) return "64-bit integers";
    if (!f.v12.bufferDeviceAddress) return "buffer device addresses";
    if (!f.v11.storageBuffer16BitAccess || !f.v12.storageBuffer8BitAccess) return "8-bit and 16-bit storage";
    if ((p.v11.subgroupSupportedOperations & subgroups) != subgroups) return "subgroup shuffles and arithmetic";
    if (gpu->subgroup < LEAST_SUBGROUP || gpu->subgroup > LARGEST_SUBGROUP) return "subgroups of 4 to 64";
    if (LS_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < LS_VK_LARGEST_GROUP ||
        limits->maxComputeSharedMemorySize < SHARED_BYTES)
        return "workgroups of 512 threads with 32 KiB of shared memory";
    if (!choose_family(gpu)) return "a compute queue";

    find_abilities(gpu, &f, &p);
    ls_vk.GetPhysicalDeviceMemoryProperties(gpu->handle, &gpu->memory);
    for (const VkMemoryHeap *heap = gpu->memory.memoryHeaps;
         heap < gpu->memory.memoryHeaps + gpu->memory.memoryHeapCount; heap++)
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) gpu->heap_bytes = LS_MAX(gpu->heap_bytes, heap->size);
    gpu->largest_allocation = LS_MIN(LS_MIN(p.v11.maxMemoryAllocationSize, p.v13.maxBufferSize), LARGEST_ALLOCATION);
    gpu->portability_subset = has_extension(gpu->handle, SUBSET_EXTENSION);
    snprintf(gpu->driver, sizeof gpu->driver, "%.23s %.39s", p.v12.driverName, p.v12.driverInfo);
    return NULL;
}

static int rank_of(const ls_vk_gpu *gpu) {
    return gpu->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : ls_vk_is_software(gpu) ? 2 : 1;
}

static void survey(void) {
    found.process = getpid();
    const char *failure = ls_vk_start(&found.instance);
    snprintf(found.why_no_more, sizeof found.why_no_more, "%s", failure ? failure : "Vulkan has no such device");
    VkPhysicalDevice handles[LS_VK_MOST_GPUS];
    uint32_t count = LS_VK_MOST_GPUS;
    if (failure || ls_vk.EnumeratePhysicalDevices(found.instance, &count, handles) < 0) return;
    bool lacking_hardware = false;
    for (uint32_t i = 0; i < count; i++) {
        ls_vk_gpu gpu = {.handle = handles[i]};
        const char *lacks = examine(&gpu);
        if (lacks) {
            snprintf(found.why_no_more, sizeof found.why_no_more, "%.80s lacks %s", gpu.properties.deviceName, lacks);
            lacking_hardware |= !ls_vk_is_software(&gpu);
            continue;
        }
        unsigned place = found.count++;
        for (; place && rank_of(&found.gpus[place - 1]) > rank_of(&gpu); place--)
            found.gpus[place] = found.gpus[place - 1];
        found.gpus[place] = gpu;
    }
    /* Otherwise "vulkan" would be the software device, and `verify` would seem to vouch for the user's GPU. */
    if (lacking_hardware && found.count && ls_vk_is_software(found.gpus)) found.count = 0;
}

const ls_vk_gpu *ls_vk_find_gpu(unsigned index, const char **why) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, survey);
    const bool forked = found.count && found.process != getpid(); /* the driver's threads stayed with the parent */
    if (why)
        *why = forked ? "Vulkan cannot be used after fork; start the process with spawn or exec" : found.why_no_more;
    return !forked && index < found.count ? &found.gpus[index] : NULL;
}

VkResult ls_vk_create_device(const ls_vk_gpu *gpu, VkDevice *out) {
    const bool matrices = gpu->abilities & (LS_VK_MATRICES | LS_VK_HALF_MATRICES);
    features f;
    chain_features(&f, matrices);
    f.all.features.shaderInt64 = f.v11.storageBuffer16BitAccess = VK_TRUE;
    f.v12.storageBuffer8BitAccess = f.v12.bufferDeviceAddress = VK_TRUE;
    f.v12.shaderInt8 = (gpu->abilities & LS_VK_MATRICES) != 0;
    f.v12.shaderFloat16 = (gpu->abilities & LS_VK_HALF_MATRICES) != 0;
    f.v12.vulkanMemoryModel = f.v12.vulkanMemoryModelDeviceScope = f.matrices.cooperativeMatrix = matrices;
    f.v13.subgroupSizeControl = gpu->sets_subgroup;
    f.v13.computeFullSubgroups = gpu->fills_subgroups;
    f.v13.shaderIntegerDotProduct = (gpu->abilities & LS_VK_DOTS) != 0;

    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = gpu->family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const char *extensions[2] = {0};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &f.all,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .ppEnabledExtensionNames = extensions};
    if (matrices) extensions[info.enabledExtensionCount++] = MATRIX_EXTENSION;
    if (gpu->portability_subset) extensions[info.enabledExtensionCount++] = SUBSET_EXTENSION;
    return ls_vk.CreateDevice(gpu->handle, &info, NULL, out);
}
