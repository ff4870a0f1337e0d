/* Describing a model without loading it. */
#include "support/tiny_model.h"

#include <string.h>

static ls_model *describe_only(const char *path) {
    const ls_model_options options = {
        .size = sizeof options, .device = "cpu", .flags = LS_MODEL_DESCRIBE_ONLY | LS_MODEL_FINGERPRINT};
    ls_model *model;
    assert_ok(ls_model_open(path, &options, &model, &err));
    return model;
}

static void it_has_the_loaded_models_description_but_takes_no_context(void **state) {
    (void)state;
    static const char *const paths[] = {"shape:tiny-llama:q4_0", "shape:tiny-qwen3.5:f16", "shape:tiny-gpt-oss:mxfp4"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        ls_model *described = describe_only(paths[i]), *loaded = open_model("cpu", paths[i]);
        const ls_model_info *got = ls_model_describe(described), *want = ls_model_describe(loaded);
        assert_string_equal(got->device, want->device);
        assert_string_equal(got->formats, want->formats);
        const size_t numbers = sizeof *got - offsetof(ls_model_info, parameters);
        assert_memory_equal(&got->parameters, &want->parameters, numbers);
        ls_context *context;
        ls_error err;
        assert_int_equal(ls_context_open(described, NULL, &context, &err), LS_ERR_ARGUMENT);
        assert_non_null(strstr(err.message, "LS_MODEL_DESCRIBE_ONLY"));
        ls_model_close(described);
        ls_model_close(loaded);
    }
}

static void it_says_what_the_weights_take_and_whether_there_is_room(void **state) {
    (void)state;
    ls_model *model = describe_only("shape:smollm2-135m:f16");
    const ls_model_info *about = ls_model_describe(model);
    const uint64_t stored = 2 * about->parameters;
    assert_in_range(about->weight_bytes, stored, stored + stored / 32); /* a packed layout adds scales */
    assert_ok(ls_model_check_room(model, 1, &err));
    assert_int_equal(ls_model_check_room(model, SIZE_MAX - 1, NULL), LS_ERR_MEMORY);
    assert_int_equal(ls_model_check_room(NULL, 1, NULL), LS_ERR_ARGUMENT);
    ls_model_close(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(it_has_the_loaded_models_description_but_takes_no_context),
        TEST(it_says_what_the_weights_take_and_whether_there_is_room),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
