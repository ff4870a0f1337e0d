#include "backend/vulkan/runtime/pipelines.h"

#include "base/memory.h"
#include "base/pool.h"

/* From the SPIR-V specification. An instruction's first word has its length above its opcode. */
enum { HEADER_WORDS = 5, OP_EXECUTION_MODE = 16, OP_CAPABILITY = 17, OPCODE_BITS = 16 };
enum { MODE_FLUSH = 4460, MODE_PRESERVE = 4461, MODE_ROUND = 4462, MODE_TO_CAPABILITY = 5 };

VkResult ls_vk_pipelines_open(ls_vk_pipelines *p, const ls_vk_gpu *gpu, VkDevice device) {
    *p = (ls_vk_pipelines){.gpu = gpu, .device = device, .abilities = gpu->abilities};
    const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, LS_VK_ARGUMENT_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &arguments};
    const VkResult result = ls_vk.CreatePipelineLayout(device, &info, NULL, &p->layout);
    return result == VK_SUCCESS ? ls_vk_cache_load(p) : result;
}

/* The shaders ask for three modes of arithmetic, and it is an error to ask a device for one that it does not offer. */
static bool asks_too_much(const ls_vk_pipelines *p, const uint32_t *instruction) {
    const ls_vk_gpu *gpu = p->gpu;
    const uint16_t opcode = (uint16_t)*instruction;
    const uint32_t mode = opcode == OP_EXECUTION_MODE ? instruction[2]
                          : opcode == OP_CAPABILITY   ? instruction[1] - MODE_TO_CAPABILITY
                                                      : 0;
    return (mode == MODE_FLUSH && !gpu->flushes_on_request) || (mode == MODE_PRESERVE && !gpu->preserves_on_request) ||
           (mode == MODE_ROUND && !(p->abilities & LS_VK_ROUNDING));
}

static VkResult create_module(const ls_vk_pipelines *p, ls_vk_shader shader, VkShaderModule *out) {
#define NAME(name) #name,
    static const char *const names[] = {LS_VK_EACH_SHADER(NAME)};
    const ls_vk_module *m = ls_vk_modules;
    while (strcmp(m->name, names[shader]) != 0 || (m->needs & ~p->abilities)) m++;
    uint32_t *words = ls_calloc(m->count, sizeof *words);
    if (!words) return VK_ERROR_OUT_OF_HOST_MEMORY;
    size_t kept = 0;
    for (size_t i = 0, length; i < m->count; i += length) {
        length = i ? m->words[i] >> OPCODE_BITS : HEADER_WORDS;
        if (i && asks_too_much(p, m->words + i)) continue;
        memcpy(words + kept, m->words + i, length * sizeof *words);
        kept += length;
    }
    const VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = kept * sizeof *words, .pCode = words};
    VkShaderModule module;
    const VkResult result = ls_vk.CreateShaderModule(p->device, &info, NULL, &module);
    if (result == VK_SUCCESS) *out = module;
    ls_free(words);
    return result;
}

static VkResult create_pipeline(const ls_vk_pipelines *p, ls_vk_made *m) {
#define ENTRY(id, field, NAME) {id, offsetof(ls_vk_variant, field), sizeof(uint32_t)},
    static const VkSpecializationMapEntry entries[] = {
        {LS_VK_GROUP_ID, offsetof(ls_vk_variant, group), sizeof(uint32_t)}, LS_VK_EACH_CONSTANT(ENTRY)};
    const VkSpecializationInfo constants = {LS_COUNT(entries), entries, sizeof m->variant, &m->variant};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, p->gpu->subgroup};
    const VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = p->gpu->sets_subgroup ? &subgroup : NULL,
                  .flags = p->gpu->fills_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = p->modules[m->shader],
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = p->layout};
    return ls_vk.CreateComputePipelines(p->device, p->cache, 1, &info, NULL, &m->pipeline);
}

static void compile_some(void *job, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_vk_pipelines *p = job;
    for (ls_vk_made *m = p->made + p->compiled + begin; m < p->made + p->compiled + end; m++)
        m->result = create_pipeline(p, m);
}

VkResult ls_vk_compile(ls_vk_pipelines *p) {
    const size_t count = p->count - p->compiled;
    ls_pool *pool = NULL;
    if (count > 1 && ls_pool_open(LS_MIN(count, ls_default_threads()), &pool, NULL) == LS_OK)
        ls_pool_run(pool, compile_some, p, count, 1);
    else
        compile_some(p, 0, count, 0);
    ls_pool_close(pool);
    VkResult result = VK_SUCCESS;
    for (const ls_vk_made *m = p->made + p->compiled; m < p->made + p->count; m++)
        if (m->result == VK_SUCCESS)
            p->made[p->compiled++] = *m;
        else
            result = m->result;
    p->count = p->compiled;
    return result;
}

void ls_vk_pipelines_assume(ls_vk_pipelines *p, unsigned abilities) {
    for (size_t i = 0; i < p->count; i++) ls_vk.DestroyPipeline(p->device, p->made[i].pipeline, NULL);
    for (size_t i = 0; i < LS_VK_SHADERS; i++) ls_vk.DestroyShaderModule(p->device, p->modules[i], NULL);
    memset(p->modules, 0, sizeof p->modules);
    p->count = p->compiled = p->saved_count = 0;
    p->abilities = abilities;
}

void ls_vk_pipelines_close(ls_vk_pipelines *p) {
    ls_vk_pipelines_assume(p, 0);
    ls_vk.DestroyPipelineCache(p->device, p->cache, NULL);
    ls_vk.DestroyPipelineLayout(p->device, p->layout, NULL);
    ls_free(p->made);
}

VkResult ls_vk_pipeline(ls_vk_pipelines *p, ls_vk_shader shader, ls_vk_variant variant, VkPipeline *out) {
    variant.subgroup = p->gpu->subgroup;
    variant.fuses = (p->abilities & LS_VK_FMA) != 0;
    variant.flushes = (p->abilities & LS_VK_FLUSH) != 0;
    variant.halves = (p->abilities & LS_VK_HALVES) != 0;
    variant.matrix_rows = p->gpu->byte_matrices.rows;
    variant.matrix_tokens = p->gpu->byte_matrices.columns;
    variant.matrix_depth = p->gpu->byte_matrices.depth;
    variant.half_rows = p->gpu->half_matrices.rows;
    variant.half_columns = p->gpu->half_matrices.columns;
    variant.half_depth = p->gpu->half_matrices.depth;
    for (size_t i = 0; i < p->count; i++) {
        *out = p->made[i].pipeline;
        if (p->made[i].shader == shader && memcmp(&p->made[i].variant, &variant, sizeof variant) == 0)
            return VK_SUCCESS;
    }
    ls_vk_made *made = ls_realloc(p->made, p->count + 1, sizeof *made);
    if (!made) return VK_ERROR_OUT_OF_HOST_MEMORY;
    p->made = made;
    made[p->count] = (ls_vk_made){.variant = variant, .shader = shader};
    const VkResult result = p->modules[shader] ? VK_SUCCESS : create_module(p, shader, &p->modules[shader]);
    p->count += result == VK_SUCCESS;
    *out = VK_NULL_HANDLE;
    return result;
}
