/* An operation that a device lacks runs on the CPU, a back end may lay its weights out as it likes, and neither changes
 * a bit. */
#include "models/model.h"
#include "support/tiny_model.h"

enum { TOKENS = 20, BATCH = 12, STEPS = 3, VALUES = TOKENS * VOCABULARY + STEPS };

/* Between them they have every operation that a model uses, a waiting branch, windows, states and experts. */
static const char *const models[] = {"shape:tiny-gemma3:q4_0", "shape:tiny-gpt2:q4_0", "shape:tiny-qwen3.5:q4_0",
                                     "shape:tiny-gpt-oss:q4_0", "shape:tiny-qwen3.5-moe:q4_0"};

/* A prompt's logits, over two passes, and then a few sampled tokens. */
static const float *results_of(const ls_model *model, const int32_t *tokens) {
    ls_context *context = open_long_context(model, BATCH, 1, TOKENS + STEPS);
    float *results = check_memory(VALUES * sizeof *results);
    memcpy(results, logits_of(context, tokens, TOKENS, TOKENS), (VALUES - STEPS) * sizeof *results);
    const ls_sampling sampling = {.size = sizeof sampling, .seed = 1, .temperature = 1, .top_p = 1};
    int32_t token = tokens[0];
    for (size_t i = VALUES - STEPS; i < VALUES; i++) {
        ls_feed feed = feed_of(0, &token, 1, 0);
        feed.sampling = &sampling;
        feed.next_token = &token;
        assert_ok(ls_context_feed(context, &feed, 1, &err));
        results[i] = (float)token;
    }
    ls_context_close(context);
    return results;
}

static const float *results_on_cpu(const char *path, const int32_t *tokens) {
    ls_model *model = open_model("cpu", path);
    const float *results = results_of(model, tokens);
    ls_model_close(model);
    return results;
}

static ls_op_kind left_out;
static bool supports_the_rest(const ls_op *op) { return op->kind != left_out; }

static void an_operation_that_is_left_out_runs_on_the_cpu(void **state) {
    const ls_target device = check_device(*state);
    ls_backend lacking = *device.backend;
    lacking.supports = supports_the_rest;
    bool seen[LS_OP_KINDS] = {[LS_OP_COPY] = true, [LS_OP_ROPE] = true}; /* only public kernels use those two */
    for (size_t m = 0; m < LS_COUNT(models); m++, check_release()) {
        const int32_t *tokens = random_tokens(TOKENS);
        const float *want = results_on_cpu(models[m], tokens);
        for (left_out = 0; left_out < LS_OP_KINDS; left_out++) {
            if (seen[left_out] && check_case_step > 1) continue;
            ls_model *model;
            assert_ok(ls_model_open_on(&(ls_target){&lacking, device.index}, models[m], NULL, &model, &err));
            const ls_graph *graph = &model->graph;
            for (const ls_op *op = graph->ops; op < graph->ops + graph->count; op++)
                if (op->kind == left_out) assert_ptr_equal(graph->devices[op->device].device.backend, &ls_backend_cpu);
            if (graph->device_count > 1) {
                check_same_bits(want, results_of(model, tokens), VALUES, "%s without %d", models[m], left_out);
                seen[left_out] = true;
            }
            ls_model_close(model);
        }
    }
    for (size_t kind = 0; kind < LS_OP_KINDS; kind++) assert_true(seen[kind]);
}

/* The common layout with a gap after each panel. */
static ls_status pack_with_gaps(ls_arena *memory, ls_weight_reader *from, ls_matrix *out, ls_error *err) {
    const size_t panel = from->matrix.panel_bytes, panels = from->bytes / panel;
    uint8_t *common = memset(check_memory(from->bytes), 0, from->bytes);
    void *own;
    *out = from->matrix;
    out->panel_bytes += LS_VECTOR_BYTES;
    LS_TRY(from->read(from, common, err));
    LS_TRY(ls_arena_allocate(memory, panels * out->panel_bytes, &own, err));
    for (size_t i = 0; i < panels; i++) memcpy((uint8_t *)own + i * out->panel_bytes, common + i * panel, panel);
    out->data = own;
    return LS_OK;
}

static void a_layout_of_its_own_changes_neither_results_nor_the_fingerprint(void **state) {
    (void)state;
    ls_backend own = ls_backend_cpu;
    own.pack = pack_with_gaps;
    const ls_model_options options = {.size = sizeof options, .device = "cpu", .flags = LS_MODEL_FINGERPRINT};
    for (size_t m = 0; m < LS_COUNT(models); m++, check_release()) {
        const int32_t *tokens = random_tokens(TOKENS);
        ls_model *usual, *gapped;
        assert_ok(ls_model_open(models[m], &options, &usual, &err));
        assert_ok(ls_model_open_on(&(ls_target){&own, 0}, models[m], &options, &gapped, &err));
        check_same_bits(results_of(usual, tokens), results_of(gapped, tokens), VALUES, "%s", models[m]);
        assert_int_equal(usual->info.fingerprint, gapped->info.fingerprint);
        ls_model_close(usual);
        ls_model_close(gapped);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(an_operation_that_is_left_out_runs_on_the_cpu, "cpu:portable"),
        ON_GPUS(an_operation_that_is_left_out_runs_on_the_cpu),
        TEST(a_layout_of_its_own_changes_neither_results_nor_the_fingerprint),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
