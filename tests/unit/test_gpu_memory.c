/* What a GPU has no room for is refused with both sizes. This fills the GPU, so nothing else may run beside it. */
#include "support/check.h"

#include <lockstep/model.h>
#include <stdio.h>

enum { MIB = 1 << 20, LEFT_MIB = 600, TOKENS = 8000 };

/* Takes all but about LEFT_MIB. */
static ls_arena fill(ls_target device) {
    ls_arena arena = {.device = device};
    void *spared, *taken;
    assert_ok(ls_arena_allocate(&arena, (size_t)LEFT_MIB * MIB, &spared, &err));
    for (size_t bytes = (size_t)16384 * MIB; bytes >= (size_t)8 * MIB; bytes /= 2)
        while (ls_arena_allocate(&arena, bytes, &taken, NULL) == LS_OK) {
        }
    ls_arena_free(&arena, spared);
    return arena;
}

static void expect_sizes(ls_status status, const ls_error *err, const char *what, size_t least_needed) {
    size_t needed = 0, available = 0, total = 0;
    assert_int_equal(status, LS_ERR_MEMORY);
    if (strncmp(err->message, what, strlen(what)) != 0 ||
        sscanf(err->message + strlen(what), // NOLINT(cert-err34-c): the sizes are checked below
               " needs %zu MiB of GPU memory, but only %zu of %zu MiB are free", &needed, &available, &total) != 3)
        fail_msg("%s", err->message);
    assert_true(needed >= least_needed && needed > available && total > available);
}

static void a_model_a_batch_and_a_cache_that_do_not_fit_are_refused(void **state) {
    ls_arena filler = fill(check_device(*state));
    ls_error refusal;
    ls_model_options on_gpu;
    ls_model_options_init(&on_gpu);
    on_gpu.device = *state;
    ls_model *model;
    expect_sizes(ls_model_open("shape:llama-3.1-8b:q4_0", &on_gpu, &model, &refusal), &refusal, "the model", 4800);

    assert_ok(ls_model_open("shape:smollm2-135m:q4_0", &on_gpu, &model, &err));
    ls_context_options options;
    ls_context_options_init(&options);
    options.batch = TOKENS;
    ls_context *context;
    expect_sizes(ls_context_open(model, &options, &context, &refusal), &refusal, "a batch of 8000 tokens", 1500);

    options.batch = 64;
    options.sequences = 4;
    assert_ok(ls_context_open(model, &options, &context, &err));
    ls_feed feed;
    ls_feed_init(&feed);
    feed.tokens = memset(check_memory(TOKENS * sizeof(int32_t)), 0, TOKENS * sizeof(int32_t));
    feed.count = TOKENS;
    ls_status status;
    while ((status = ls_context_feed(context, &feed, 1, &refusal)) == LS_OK) feed.sequence++;
    expect_sizes(status, &refusal, "growing the KV cache to 8000 tokens", 170);

    /* Nothing is lost: with room again, the same feed runs. */
    ls_arena_release(&filler);
    assert_int_equal(ls_context_length(context, feed.sequence), 0);
    assert_ok(ls_context_feed(context, &feed, 1, &err));
    ls_context_close(context);
    ls_model_close(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {ON_DEVICE(a_model_a_batch_and_a_cache_that_do_not_fit_are_refused, "cuda:0")};
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
