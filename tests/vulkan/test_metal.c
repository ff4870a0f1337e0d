/* What the shaders mean on a Mac. The self-test's shader is rewritten as SPIRV-Cross would write it in Metal, and run
 * on the device that is here. */
#include "backend/vulkan/runtime/open.h"
#include "backend/vulkan/runtime/self_test.h"
#include "support/check.h"

#include <stdio.h>

/* From the SPIR-V specification, and that of its GLSL instructions. */
enum { BOUND = 3, HEADER_WORDS = 5, OPCODE_BITS = 16 };
enum { IMPORT = 11, EXTENDED = 12, EXECUTION_MODE = 16, CAPABILITY = 17, FLOAT_TYPE = 22, CONSTANT = 43 };
enum { DECORATE = 71, ADD = 129, SUBTRACT = 131, MULTIPLY = 133 };
enum { NO_CONTRACTION = 42, FMA = 50, FIRST_FLOAT_MODE = 4459, MOST_WORDS = 1 << 16 };

typedef struct {
    uint32_t words[MOST_WORDS];
    size_t count;
} module;

static void append(module *m, const uint32_t *words, size_t count) {
    assert_true(count <= MOST_WORDS - m->count);
    memcpy(m->words + m->count, words, count * sizeof *words);
    m->count += count;
}

#define EMIT(m, opcode, ...)                                                                                           \
    do {                                                                                                               \
        uint32_t words[] = {0, __VA_ARGS__};                                                                           \
        words[0] = (opcode) | LS_COUNT(words) << OPCODE_BITS;                                                          \
        append(m, words, LS_COUNT(words));                                                                             \
    } while (0)

/* Metal has no way to ask for a mode of arithmetic. */
static bool asks_for_mode(const uint32_t *at) {
    return ((uint16_t)*at == EXECUTION_MODE && at[2] >= FIRST_FLOAT_MODE) ||
           ((uint16_t)*at == CAPABILITY && at[1] >= 4464 && at[1] <= 4468);
}

/* A precise operator becomes a call of spvFAdd, spvFSub or spvFMul. Returns how many do. */
static size_t translate(module *out, const module *in) {
    const uint32_t zero = in->words[BOUND], one = zero + 1, minus_one = zero + 2;
    bool *precise = memset(check_memory(zero), 0, zero);
    uint32_t glsl = 0;
    size_t calls = 0;
    out->count = 0;
    append(out, in->words, HEADER_WORDS);
    out->words[BOUND] = minus_one + 1;
    for (const uint32_t *at = in->words + HEADER_WORDS; at < in->words + in->count; at += *at >> OPCODE_BITS) {
        const uint16_t opcode = (uint16_t)*at;
        const bool call = (opcode == ADD || opcode == SUBTRACT || opcode == MULTIPLY) && precise[at[2]];
        calls += call;
        if (call && opcode == ADD) EMIT(out, EXTENDED, at[1], at[2], glsl, FMA, one, at[3], at[4]);
        if (call && opcode == SUBTRACT) EMIT(out, EXTENDED, at[1], at[2], glsl, FMA, minus_one, at[4], at[3]);
        if (call && opcode == MULTIPLY) EMIT(out, EXTENDED, at[1], at[2], glsl, FMA, at[3], at[4], zero);
        if (!call && !asks_for_mode(at)) append(out, at, *at >> OPCODE_BITS);
        if (opcode == IMPORT) glsl = at[1];
        if (opcode == DECORATE && at[2] == NO_CONTRACTION) precise[at[1]] = true;
        if (opcode == FLOAT_TYPE && at[2] == 32) {
            EMIT(out, CONSTANT, at[1], zero, ls_bits(0));
            EMIT(out, CONSTANT, at[1], one, ls_bits(1));
            EMIT(out, CONSTANT, at[1], minus_one, ls_bits(-1));
        }
    }
    return calls;
}

static module translated;
static PFN_vkCreateShaderModule real_create_module;

static size_t translate_file(const char *path) {
    module *source = check_memory(sizeof *source);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    source->count = fread(source->words, sizeof *source->words, MOST_WORDS, file);
    fclose(file);
    assert_in_range(source->count, HEADER_WORDS, MOST_WORDS - 1);
    return translate(&translated, source);
}

static VkResult create_translated(VkDevice device, const VkShaderModuleCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkShaderModule *out) {
    VkShaderModuleCreateInfo other = *info;
    other.codeSize = translated.count * sizeof *translated.words;
    other.pCode = translated.words;
    return real_create_module(device, &other, allocator, out);
}

/* With no matrices or dots, as on a Mac, and with leave to emulate whatever it gets wrong. */
static ls_status test_translation(const char *device, ls_error *err) {
    ls_vk_device *d = NULL;
    assert_int_equal(ls_vk_enter(check_device(device).index, &d, NULL), LS_OK);
    const unsigned found = d->pipelines.abilities;
    ls_vk_pipelines_assume(&d->pipelines, found & (LS_VK_FMA | LS_VK_HALVES));
    real_create_module = ls_vk.CreateShaderModule;
    ls_vk.CreateShaderModule = create_translated;
    const ls_status status = ls_vk_self_test(d, LS_VK_DOUBTFUL, err);
    ls_vk.CreateShaderModule = real_create_module;
    ls_vk_pipelines_assume(&d->pipelines, found);
    return ls_vk_leave(d, status);
}

static void the_shader_for_a_mac_keeps_its_meaning(void **state) {
    assert_int_equal(translate_file(PROBE_FOR_METAL), 0);
    assert_ok(test_translation(*state, &err));
}

static void the_usual_shader_would_lose_the_sign_of_zero(void **state) {
    ls_error err;
    assert_int_not_equal(translate_file(PROBE_FOR_SPIRV), 0);
    assert_int_equal(test_translation(*state, &err), LS_ERR_DEVICE);
    assert_non_null(strstr(err.message, "multiplication came to 00000000 and not 80000000"));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(the_shader_for_a_mac_keeps_its_meaning, "vulkan:0"),
        ON_DEVICE(the_usual_shader_would_lose_the_sign_of_zero, "vulkan:0"),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
