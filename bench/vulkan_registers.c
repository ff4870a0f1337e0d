/* Compiles the pipelines that models spend their time in, and prints what the driver says of each: its registers and
 * its spills. Nothing runs, so Mesa's RADV can do it for a GPU that is not there: RADV_FORCE_FAMILY=navi31.
 * Usage: vulkan_registers [PART_OF_A_NAME] */
#include "backend/vulkan/runtime/pipelines.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

static ls_vk_functions real;
static PFN_vkGetPipelineExecutableStatisticsKHR read_statistics;
static ls_vk_pipelines pipelines;
static const char *wanted = "";

static VkResult create_device(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *out) {
    const char *extensions[8] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
    const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, (void *)info->pNext, VK_TRUE};
    memcpy(extensions + 1, info->ppEnabledExtensionNames, info->enabledExtensionCount * sizeof *extensions);
    VkDeviceCreateInfo more = *info;
    more.pNext = &feature;
    more.ppEnabledExtensionNames = extensions;
    more.enabledExtensionCount++;
    return real.CreateDevice(gpu, &more, allocator, out);
}

static VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t count,
                                const VkComputePipelineCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkPipeline *out) {
    VkComputePipelineCreateInfo more = *info;
    more.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    return real.CreateComputePipelines(device, cache, count, &more, allocator, out);
}

static void require(bool condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "vulkan_registers: %s\n", otherwise);
    exit(1);
}

static void show(const char *shader_name, ls_vk_shader shader, const char *form, ls_vk_variant variant) {
    char name[64];
    snprintf(name, sizeof name, "%s %s", shader_name, form);
    if (!strstr(name, wanted)) return;
    VkPipelineExecutableInfoKHR which = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR};
    require(ls_vk_pipeline(&pipelines, shader, variant, &which.pipeline) == VK_SUCCESS &&
                ls_vk_compile(&pipelines) == VK_SUCCESS &&
                ls_vk_pipeline(&pipelines, shader, variant, &which.pipeline) == VK_SUCCESS,
            "a shader did not compile");
    VkPipelineExecutableStatisticKHR all[64];
    uint32_t count = LS_COUNT(all);
    for (size_t i = 0; i < count; i++)
        all[i] = (VkPipelineExecutableStatisticKHR){.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    require(read_statistics(pipelines.device, &which, &count, all) == VK_SUCCESS, "the driver has no statistics");
    static const char *const shown[] = {"VGPRs",        "Spilled VGPRs",  "Spilled SGPRs",     "Scratch size",
                                        "Instructions", "Register Count", "Local Memory Size", "Subgroups per SIMD"};
    printf("%-34s", name);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < LS_COUNT(shown); j++)
            if (strcmp(all[i].name, shown[j]) == 0) printf("  %s %u", shown[j], (unsigned)all[i].value.u64);
    putchar('\n');
    fflush(stdout);
}

#define SHOW(shader, form, ...)                                                                                        \
    show(#shader, LS_VK_SHADER_##shader, form, (ls_vk_variant){.aligned = true, __VA_ARGS__})
#define WEIGHTS(l) .traits = (l), .block_bytes = ls_block_bytes(l), .span_bytes = ls_span_bytes(l)

static void show_matmuls(const char *name, ls_layout l) {
    SHOW(matmul_few, name, .group = LS_VK_LARGEST_GROUP, .size = 20 << 10, WEIGHTS(l),
         .extras = LS_VK_WITH_NORM | LS_VK_WITH_ACTIVATION);
    if (l == LS_LAYOUT_GRID)
        SHOW(matmul_grid, name, .group = LS_VK_PRODUCT_GROUP, WEIGHTS(l), .extras = LS_VK_WITH_ACTIVATION);
    else if (l == LS_LAYOUT_F32)
        SHOW(matmul_floats, name, .group = LS_VK_FLOAT_TILE_GROUP, WEIGHTS(l), .extras = LS_VK_WITH_ACTIVATION);
    else
        SHOW(matmul_tiles, name, .group = LS_VK_CODE_TILE_GROUP, WEIGHTS(l), .extras = LS_VK_WITH_ACTIVATION);
}

static void show_all(void) {
    char form[16];
#define SHOW_LAYOUT(l) show_matmuls(&#l[sizeof "LS_LAYOUT_" - 1], l);
    LS_EACH_LAYOUT(SHOW_LAYOUT)
    for (uint32_t head = 64; head <= LS_MAX_HEAD; head *= 2) {
        snprintf(form, sizeof form, "%u", head);
        SHOW(attention_store, form, .group = 128, .size = head);
        SHOW(attention_rows, form, .group = LS_VK_ROW_GROUP, .size = head);
        SHOW(attention_merge, form, .group = head, .size = head);
        SHOW(attention_tiles, form, .group = LS_VK_PRODUCT_GROUP, .size = head);
    }
    for (uint32_t kind = 0; kind <= LS_RMS_NORM; kind++) {
        snprintf(form, sizeof form, "%u", kind);
        SHOW(normalize, form, .group = LS_VK_LARGEST_GROUP, .size = LS_VK_LARGEST_GROUP, .type = LS_BF16, .kind = kind,
             .extras = LS_VK_WITH_ADDEND | LS_VK_WITH_GAMMA | LS_VK_WITH_BIAS);
    }
    for (uint32_t step = 0; step < 3; step++) {
        snprintf(form, sizeof form, "%u", step);
        SHOW(sample, form, .group = step == LS_VK_PICK ? LS_VK_LARGEST_GROUP : 256, .step = step, .kind = 1);
        SHOW(experts, form, .group = 256, .step = step);
    }
    SHOW(quantize, "codes", .group = 256, .kind = LS_VK_TILE_SUBSCALED, .size = LS_BLOCK, .extras = LS_VK_WITH_NORM);
    SHOW(quantize, "grid", .group = 256, .kind = LS_VK_TILE_GRID, .size = LS_SPAN, .extras = LS_VK_WITH_NORM);
    SHOW(embed, "", .group = 256, WEIGHTS(LS_LAYOUT_Q8));
    SHOW(rope, "", .group = 256);
    SHOW(map, "", .group = 256);
    SHOW(copy, "", .group = 256, .size = 16);
    SHOW(convolve, "", .group = 128, .size = LS_MAX_DELTA_SIZE);
    SHOW(delta, "", .group = 128, .size = LS_MAX_DELTA_SIZE);
}

int main(int argc, char **argv) {
    if (argc > 1) wanted = argv[1];
    const char *why;
    const ls_vk_gpu *gpu = ls_vk_find_gpu(0, &why);
    require(gpu, why);
    real = ls_vk;
    ls_vk.CreateDevice = create_device;
    ls_vk.CreateComputePipelines = create_pipeline;
    VkDevice device;
    require(ls_vk_create_device(gpu, &device) == VK_SUCCESS &&
                ls_vk_pipelines_open(&pipelines, gpu, device) == VK_SUCCESS,
            "the device cannot be opened for statistics");
    read_statistics = (PFN_vkGetPipelineExecutableStatisticsKHR)ls_vk.GetDeviceProcAddr(
        device, "vkGetPipelineExecutableStatisticsKHR");
    char abilities[LS_VK_ABILITY_TEXT];
    ls_vk_name_abilities(abilities, gpu->abilities);
    printf("%s, %s, subgroups of %u, with %s\n", gpu->properties.deviceName, gpu->driver, gpu->subgroup, abilities);
    show_all();
    return 0;
}
