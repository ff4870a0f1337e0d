/* The embedded shaders, and the pipelines that are made from them as they are first needed. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_PIPELINES_H
#define LS_BACKEND_VULKAN_RUNTIME_PIPELINES_H

#include "backend/vulkan/runtime/interface.h"
#include "backend/vulkan/runtime/survey.h"

/* clang-format off */
#define LS_VK_EACH_SHADER(X)                                                                                           \
    X(probe) X(probe_product) X(normalize) X(map) X(copy) X(rope) X(embed) X(quantize) X(matmul_few) X(matmul_tiles)   \
    X(matmul_grid) X(matmul_floats) X(attention_store) X(attention_rows) X(attention_merge) X(attention_tiles)         \
    X(sample) X(experts) X(convolve) X(delta) X(hadamard) X(pool)
/* clang-format on */

#define LS_VK_NAME_SHADER(name) LS_VK_SHADER_##name,
typedef enum { LS_VK_EACH_SHADER(LS_VK_NAME_SHADER) LS_VK_SHADERS } ls_vk_shader;

/* A shader's SPIR-V. The build writes a list of these, ending with no name, with each shader's best form first. */
typedef struct {
    const char *name;
    unsigned needs; /* abilities */
    const uint32_t *words;
    size_t count;
} ls_vk_module;

extern const ls_vk_module ls_vk_modules[];

/* Those that describe the device are filled in by ls_vk_pipeline. */
typedef struct {
#define LS_VK_DECLARE_CONSTANT(id, field, NAME) uint32_t field;
    LS_VK_EACH_CONSTANT(LS_VK_DECLARE_CONSTANT)
} ls_vk_variant;

enum { LS_VK_ARGUMENT_BYTES = 128 };

typedef struct {
    ls_vk_variant variant;
    ls_vk_shader shader;
    VkPipeline pipeline;
    VkResult result; /* of compiling it */
} ls_vk_made;

typedef struct {
    const ls_vk_gpu *gpu;
    VkDevice device;
    unsigned abilities; /* the GPU's, less those that failed the self-test */
    VkPipelineLayout layout;
    VkPipelineCache cache;
    VkShaderModule modules[LS_VK_SHADERS];
    ls_vk_made *made;
    size_t count, compiled; /* the rest have only been asked for */
    size_t saved_count, saved_bytes;
} ls_vk_pipelines;

VkResult ls_vk_pipelines_open(ls_vk_pipelines *p, const ls_vk_gpu *gpu, VkDevice device);
void ls_vk_pipelines_close(ls_vk_pipelines *p);
/* Starts afresh with other abilities. No pipeline may be in use. */
void ls_vk_pipelines_assume(ls_vk_pipelines *p, unsigned abilities);
/* Gives no pipeline if it has yet to be compiled. ls_vk_compile then does all such, on several threads. */
VkResult ls_vk_pipeline(ls_vk_pipelines *p, ls_vk_shader shader, ls_vk_variant variant, VkPipeline *out);
VkResult ls_vk_compile(ls_vk_pipelines *p);

/* The driver's cache, kept in the user's cache folder. A file that cannot be read or written only costs time. */
VkResult ls_vk_cache_load(ls_vk_pipelines *p);
void ls_vk_cache_save(ls_vk_pipelines *p);

#endif
