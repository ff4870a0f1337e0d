/* What only the Vulkan back end has: its self-test, its pipeline cache, and the limits that it refuses. */
#include "backend/vulkan/runtime/open.h"
#include "backend/vulkan/runtime/self_test.h"
#include "support/views.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static ls_vk_device *enter(void **state) {
    ls_vk_device *d = NULL;
    assert_ok(ls_vk_enter(check_device(*state).index, &d, &err));
    return d;
}

/* Runs the self-test with the given abilities taken on trust, and then puts the device back as it was. */
static ls_status test_with(void **state, unsigned (*change)(unsigned), ls_error *err) {
    ls_vk_device *d = enter(state);
    const unsigned found = d->pipelines.abilities;
    ls_vk_pipelines_assume(&d->pipelines, change(found));
    const ls_status status = ls_vk_self_test(d, 0, err);
    ls_vk_pipelines_assume(&d->pipelines, found);
    return ls_vk_leave(d, status);
}

static unsigned emulating(unsigned abilities) { return abilities & ~(LS_VK_FMA | LS_VK_FLUSH | LS_VK_HALVES); }
static unsigned emulating_fma(unsigned abilities) { return abilities & ~LS_VK_FMA; }

static void emulated_arithmetic_passes_the_self_test(void **state) {
    assert_ok(test_with(state, emulating, &err));
    assert_ok(test_with(state, emulating_fma, &err));
}

/* Opcodes of SPIR-V. */
enum { SIGNED_TO_FLOAT = 111, UNSIGNED_TO_FLOAT = 112, FLOAT_ADD = 129, FLOAT_MULTIPLY = 133 };
enum { DIVIDE = 134, REMAINDER = 137, SIGNED_DOT = 4450, MIXED_DOT = 4452, MATRIX_PRODUCT = 4459 };

/* In the shaders that have one opcode, a faulty driver takes another for a third. */
static struct fault { uint16_t where, right, wrong; } fault;
static PFN_vkCreateShaderModule real_create_module;

static VkResult create_faulty_module(VkDevice device, const VkShaderModuleCreateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkShaderModule *out) {
    enum { HEADER_WORDS = 5 };
    uint32_t *words = memcpy(check_memory(info->codeSize), info->pCode, info->codeSize);
    VkShaderModuleCreateInfo faulty = *info;
    for (size_t i = HEADER_WORDS; i < info->codeSize / sizeof *words; i += words[i] >> 16) {
        if ((uint16_t)words[i] == fault.where) faulty.pCode = words;
        if ((uint16_t)words[i] == fault.right) words[i] ^= fault.right ^ fault.wrong;
    }
    return real_create_module(device, &faulty, allocator, out);
}

static void start_fault(struct fault which) {
    fault = which;
    real_create_module = ls_vk.CreateShaderModule;
    ls_vk.CreateShaderModule = create_faulty_module;
}

static void end_fault(void) { ls_vk.CreateShaderModule = real_create_module; }

static void an_ability_is_given_up_only_if_the_device_gets_it_wrong(void **state) {
    static const struct {
        unsigned ability;
        struct fault fault;
    } cases[] = {{LS_VK_DOTS, {SIGNED_DOT, SIGNED_DOT, MIXED_DOT}},
                 {LS_VK_MATRICES, {MATRIX_PRODUCT, FLOAT_MULTIPLY, FLOAT_ADD}},
                 {LS_VK_HALF_MATRICES, {MATRIX_PRODUCT, DIVIDE, REMAINDER}}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ls_vk_device *d = enter(state);
        const unsigned found = d->pipelines.abilities, ability = cases[i].ability;
        ls_vk_pipelines_assume(&d->pipelines, found);
        start_fault(cases[i].fault);
        const ls_status status = ls_vk_self_test(d, ability, NULL);
        end_fault();
        const unsigned left = d->pipelines.abilities;
        ls_vk_pipelines_assume(&d->pipelines, found);
        assert_int_equal(ls_vk_leave(d, status), LS_OK);
        assert_int_equal(found & ability, d->gpu->abilities & ability);
        assert_int_equal(left, found & ~ability);
        char report[1024];
        assert_ok(ls_device_report(*state, report, sizeof report, &err));
        assert_int_equal(strstr(report, "\ngave up ") != NULL, (found & ability) != 0);
    }
}

static void a_device_that_fails_the_self_test_is_refused_by_name(void **state) {
    ls_vk_device *d = enter(state);
    (void)ls_vk_leave(d, LS_OK);
    start_fault((struct fault){SIGNED_TO_FLOAT, SIGNED_TO_FLOAT, UNSIGNED_TO_FLOAT});
    ls_error err;
    const ls_status status = test_with(state, emulating, &err);
    end_fault();
    assert_int_equal(status, LS_ERR_DEVICE);
    assert_non_null(strstr(err.message, d->gpu->properties.deviceName));
    assert_non_null(strstr(err.message, "cannot give the same bits as other devices: division"));
}

static void a_software_device_is_not_the_default(void **state) {
    const ls_target named = check_device(*state);
    ls_target chosen;
    assert_ok(ls_target_find(NULL, &chosen, &err));
    const bool software = ls_vk_is_software(ls_vk_find_gpu(named.index, NULL));
    assert_int_equal(chosen.backend == &ls_backend_cpu, software && !ls_backend_cuda.describe(0, &(ls_device_info){0}));
}

/* The bytes that a new cache takes from the file. */
static size_t loaded_bytes(const ls_vk_device *d) {
    ls_vk_pipelines fresh = {.gpu = d->gpu, .device = d->handle};
    assert_int_equal(ls_vk_cache_load(&fresh), VK_SUCCESS);
    ls_vk.DestroyPipelineCache(d->handle, fresh.cache, NULL);
    return fresh.saved_bytes;
}

static void the_pipeline_cache_is_kept_and_a_damaged_one_is_ignored(void **state) {
    char folder[] = "/tmp/lockstep-cache-XXXXXX", path[sizeof folder + 64];
    ls_vk_device *d = enter(state);
    (void)ls_vk_leave(d, LS_OK);
    assert_non_null(mkdtemp(folder));
    setenv("XDG_CACHE_HOME", folder, 1);
    snprintf(path, sizeof path, "%s/lockstep/vulkan-%04x-%04x.bin", folder, d->gpu->properties.vendorID,
             d->gpu->properties.deviceID);
    assert_int_equal(loaded_bytes(d), 0);

    char draft[sizeof path + 8]; /* as a killed process leaves it, and longer than the cache */
    snprintf(draft, sizeof draft, "%s/lockstep", folder);
    assert_int_equal(mkdir(draft, S_IRWXU), 0);
    snprintf(draft, sizeof draft, "%s.part", path);
    fclose(fopen(draft, "wb"));
    assert_int_equal(truncate(draft, 64 << 20), 0);

    d->pipelines.saved_count = SIZE_MAX;
    d->pipelines.saved_bytes = 0;
    ls_vk_cache_save(&d->pipelines);
    assert_true(d->pipelines.saved_bytes > 0);
    assert_int_equal(loaded_bytes(d), d->pipelines.saved_bytes);

    assert_int_not_equal(access(draft, F_OK), 0);

    FILE *file = fopen(path, "r+b");
    assert_int_equal(fseek(file, -1, SEEK_END), 0);
    const int last = fgetc(file);
    assert_int_equal(fseek(file, -1, SEEK_END), 0);
    fputc(last ^ 1, file);
    fclose(file);
    assert_int_equal(loaded_bytes(d), 0);
    assert_int_equal(truncate(path, 3), 0);
    assert_int_equal(loaded_bytes(d), 0);

    assert_int_equal(unlink(path), 0);
    *strrchr(path, '/') = '\0';
    assert_int_equal(rmdir(path) | rmdir(folder), 0);
    setenv("XDG_CACHE_HOME", "/dev/null", 1); /* nothing more can be saved */
}

/* lavapipe's bindings hold 128 MiB. */
static void a_tensor_may_be_larger_than_a_binding(void **state) {
    enum { WIDTH = 1024, ROWS = 2, APART = 40 << 20 };
    ls_queue queue = check_queue(*state), cpu = check_queue("cpu:portable");
    const ls_view x = check_random_view(&cpu, ROWS, WIDTH, SPREAD, (check_form){.type = LS_F32});
    ls_view far = x;
    far.stride = APART;
    assert_ok(ls_buffer_allocate(queue.device, (APART + WIDTH) * sizeof(float), &far.buffer, &err));
    for (size_t r = 0; r < ROWS; r++)
        assert_ok(ls_upload(&queue, check_rows_of(far, r, 1).buffer, (float *)x.buffer.memory + r * WIDTH,
                            WIDTH * sizeof(float), &err));
    assert_ok(ls_softmax(&queue, &far, &far, 1, &err));
    assert_ok(ls_softmax(&cpu, &x, &x, 1, &err));
    for (size_t r = 0; r < ROWS; r++) {
        float got[WIDTH];
        assert_ok(ls_download(&queue, got, check_rows_of(far, r, 1).buffer, sizeof got, &err));
        check_same_bits((float *)x.buffer.memory + r * WIDTH, got, WIDTH, "row %zu", r);
    }
    ls_buffer_free(queue.device, far.buffer);
}

static void what_does_not_fit_a_buffer_is_refused(void **state) {
    enum { BYTES = 4096 };
    const ls_queue queue = check_queue(*state);
    ls_buffer buffer;
    ls_error err;
    assert_int_equal(ls_buffer_allocate(queue.device, (size_t)1 << 32, &buffer, &err), LS_ERR_MEMORY);
    assert_non_null(strstr(err.message, "needs 4096 MiB"));
    assert_int_equal(ls_buffer_allocate(queue.device, BYTES, &buffer, NULL), LS_OK);
    assert_int_equal(ls_upload(&queue, buffer, check_memory(BYTES + 1), BYTES + 1, &err), LS_ERR_ARGUMENT);
    assert_non_null(strstr(err.message, "outside"));
    ls_buffer_free(queue.device, buffer);
}

static void a_driver_that_cuts_loops_is_refused_long_work(void **state) {
    enum { WIDTH = 1 << 22 };
    ls_queue queue = check_queue(*state);
    const ls_view logits = check_view(&queue, NULL, 1, WIDTH, (check_form){.type = LS_BF16});
    const ls_view token = check_view(&queue, NULL, 1, 1, (check_form){.type = LS_I32});
    check_scratch(&queue, ls_sampling_scratch_bytes(queue.device, 1, WIDTH));
    ls_vk_device *d = enter(state);
    const bool cuts = d->cuts_loops;
    d->cuts_loops = true;
    (void)ls_vk_leave(d, LS_OK);
    ls_error err;
    const ls_status status = ls_sample(&queue, &token, &logits, NULL, 0, NULL, &err);
    d->cuts_loops = cuts;
    assert_int_equal(status, LS_ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, "cuts long loops short"));
}

static void a_child_of_fork_is_refused_the_device(void **state) {
    const unsigned index = check_device(*state).index;
    ls_vk_device *d = enter(state); /* held across the fork, as another thread might */
    const pid_t child = fork();
    if (child == 0) {
        ls_target target;
        ls_error by_name = {""}, inherited = {""};
        const bool refused = ls_target_find(*state, &target, &by_name) != LS_OK && strstr(by_name.message, "fork") &&
                             ls_vk_enter(index, &d, &inherited) == LS_ERR_DEVICE && strstr(inherited.message, "fork");
        _exit(!refused);
    }
    (void)ls_vk_leave(d, LS_OK);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

#define ON_VULKAN(test) ON_DEVICE(test, "vulkan:0")

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_VULKAN(emulated_arithmetic_passes_the_self_test),
        ON_VULKAN(an_ability_is_given_up_only_if_the_device_gets_it_wrong),
        ON_VULKAN(a_device_that_fails_the_self_test_is_refused_by_name),
        ON_VULKAN(a_software_device_is_not_the_default),
        ON_VULKAN(a_tensor_may_be_larger_than_a_binding),
        ON_VULKAN(what_does_not_fit_a_buffer_is_refused),
        ON_VULKAN(a_driver_that_cuts_loops_is_refused_long_work),
        ON_VULKAN(a_child_of_fork_is_refused_the_device),
        ON_VULKAN(the_pipeline_cache_is_kept_and_a_damaged_one_is_ignored),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
