/* An operation that a device lacks runs on the CPU, as does what it has no room for, and a back end may lay its weights
 * out as it likes. None of that changes a bit. */
#include "engine/context.h"
#include "support/pretend_gpu.h"
#include "support/tiny_model.h"

#include <lockstep/embed.h>

enum { TOKENS = 20, BATCH = 12, STEPS = 3, VALUES = TOKENS * VOCABULARY + STEPS };

#define ENCODER "shape:tiny-bert:q4_0"

/* Between them they have every operation that a model uses, a waiting branch, windows, states and experts. */
static const char *const models[] = {"shape:tiny-gemma3:q4_0",
                                     "shape:tiny-gpt2:q4_0",
                                     "shape:tiny-qwen3.5:q4_0",
                                     "shape:tiny-gpt-oss:q4_0",
                                     "shape:tiny-qwen3.5-moe:q4_0",
                                     "shape:tiny-bonsai-2:pq2_0",
                                     ENCODER};

/* Dense with windows, with experts, recurrent with experts, and on the grid of 16-bit weights. */
static const char *const split_models[] = {"shape:tiny-gemma3:q4_0", "shape:tiny-gpt-oss:q4_0",
                                           "shape:tiny-qwen3.5-moe:q4_0", "shape:tiny-llama:f16"};

/* The last needs shaders of its own. */
static size_t split_model_count(const char *gpu) {
    return LS_COUNT(split_models) - (check_case_step > 1 && strncmp(gpu, "vulkan", strlen("vulkan")) == 0);
}

static const float *vectors_of(const ls_model *model) {
    const ls_embed_text texts[] = {{.text = "One text", .length = 8}, {.text = "Another", .length = 7}};
    float *vectors = memset(check_memory(VALUES * sizeof *vectors), 0, VALUES * sizeof *vectors);
    ls_tokenizer *tokenizer;
    ls_embedder *embedder;
    assert_ok(ls_tokenizer_open(ENCODER, &tokenizer, &err));
    assert_ok(ls_embedder_open(model, tokenizer, NULL, &embedder, &err));
    assert_ok(ls_embed(embedder, texts, LS_COUNT(texts), NULL, vectors, &err));
    ls_embedder_close(embedder);
    ls_tokenizer_close(tokenizer);
    return vectors;
}

/* A prompt's logits, over two passes, and then a few sampled tokens. */
static const float *results_of(const ls_model *model, const int32_t *tokens) {
    if (ls_model_describe_embedder(model)) return vectors_of(model);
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

static ls_target gpu_named(const char *name) {
    return strcmp(name, "pretend") == 0 ? pretend_gpu() : check_device(name);
}

static ls_op_kind left_out;
static bool supports_the_rest(const ls_op *op) { return op->kind != left_out || left_out == LS_OP_COPY; }

static void an_operation_that_is_left_out_runs_on_the_cpu(void **state) {
    const ls_target device = gpu_named(*state);
    ls_backend lacking = *device.backend;
    lacking.supports = supports_the_rest;
    const ls_device_set set = {{{&lacking, device.index}}, 1, .host = {&ls_backend_cpu, 0}};
    bool seen[LS_OP_KINDS] = {[LS_OP_COPY] = true, [LS_OP_ROPE] = true}; /* only public kernels use those two */
    for (size_t m = 0; m < LS_COUNT(models); m++, check_release()) {
        const int32_t *tokens = random_tokens(TOKENS);
        const float *want = results_on_cpu(models[m], tokens);
        for (left_out = 0; left_out < LS_OP_KINDS; left_out++) {
            if (seen[left_out] && check_case_step > 1) continue;
            ls_model *model;
            assert_ok(ls_model_open_on(&set, models[m], NULL, &model, &err));
            const ls_graph *graph = &model->graph;
            for (const ls_op *op = graph->ops; op < graph->ops + graph->count; op++)
                if (!supports_the_rest(op)) assert_int_equal(op->device, 1);
            if (graph->devices[1].op_count) {
                check_same_bits(want, results_of(model, tokens), VALUES, "%s without %d", models[m], left_out);
                seen[left_out] = true;
            }
            ls_model_close(model);
        }
    }
    for (size_t kind = 0; kind < LS_OP_KINDS; kind++) assert_true(seen[kind]);
}

/* ---- Splits ---- */

/* The bytes that the first device holds. */
static size_t bytes_taken(const ls_model *model) {
    const ls_model_share *share = ls_model_describe_share(model, 0);
    return share->weight_bytes + share->work_bytes + share->cache_bytes;
}

static ls_model *open_split(const ls_device_set *set, const char *path, size_t flags) {
    const ls_model_options options = {
        .size = sizeof options, .flags = flags, .context_length = TOKENS + STEPS, .batch = BATCH};
    ls_model *model;
    assert_ok(ls_model_open_on(set, path, &options, &model, &err));
    return model;
}

/* Each cap is a byte short of what the last split took, until the GPU has nothing. The first pass is a long one. */
static void every_split_with_the_cpu_gives_the_same_bits(void **state) {
    const ls_target device = gpu_named(*state);
    ls_backend eager = *device.backend;
    eager.streams_from = BATCH;
    for (size_t m = 0; m < split_model_count(*state); m++, check_release()) {
        const int32_t *tokens = random_tokens(TOKENS);
        const float *want = results_on_cpu(split_models[m], tokens);
        ls_device_set set = {{{&eager, device.index}}, 1, .host = {&ls_backend_cpu, 0}, .spills = true};
        size_t splits = 0, streaming = 0, with_experts = 0, with_layers = 0;
        for (bool on_gpu = true; on_gpu; splits++) {
            ls_model *model = open_split(&set, split_models[m], LS_MODEL_FINGERPRINT);
            const ls_graph_device *gpu = model->graph.devices, *host = gpu + 1;
            on_gpu = gpu->op_count;
            assert_int_equal(model->info.split != NULL, splits > 0);
            if (on_gpu && set.cap) assert_true(bytes_taken(model) <= set.cap);
            if (host->layers && model->info.experts) assert_int_equal(host->expert_layers, model->info.layers);
            streaming += gpu->streamed_bytes > 0;
            with_experts += host->expert_layers && !host->layers;
            with_layers += host->layers && gpu->layers;
            if (splits)
                check_same_bits(want, results_of(model, tokens), VALUES, "%s: %s", split_models[m], model->info.split);
            assert_int_equal(model->graph.quotas->used, gpu->weight_bytes);
            set.cap = bytes_taken(model) - 1;
            if (!on_gpu) assert_true(splits > 3 && streaming && with_layers && (with_experts || !model->info.experts));
            ls_model_close(model);
        }
    }
}

/* The second is another back end, with another layout of the cache, unless it is the same GPU again. */
static void two_gpus_share_the_layers_and_give_the_same_bits(void **state) {
    const ls_target seconds[] = {gpu_named(*state), pretend_gpu()};
    for (size_t m = 0; m < split_model_count(*state); m++, check_release()) {
        const int32_t *tokens = random_tokens(TOKENS);
        const float *want = results_on_cpu(split_models[m], tokens);
        for (size_t i = 0; i < LS_COUNT(seconds); i++) {
            const ls_device_set set = {{seconds[0], seconds[i]}, 2, .host = {&ls_backend_cpu, 0}, .cap = 256 << 20};
            ls_model *model = open_split(&set, split_models[m], 0);
            assert_true(model->graph.devices[0].layers && model->graph.devices[1].op_count);
            check_same_bits(want, results_of(model, tokens), VALUES, "%s: %s", split_models[m], model->info.split);
            ls_model_close(model);
        }
    }
}

/* Under a cap that leaves both devices layers, and the GPU streaming. */
static ls_model *open_halved(const char *path, size_t batch, size_t length, size_t sequences) {
    ls_device_set set = {{pretend_gpu()}, 1, .host = {&ls_backend_cpu, 0}, .spills = true};
    const ls_model_options options = {
        .size = sizeof options, .context_length = length, .batch = batch, .sequences = sequences};
    for (ls_model *model;; ls_model_close(model)) {
        assert_ok(ls_model_open_on(&set, path, &options, &model, &err));
        assert_true(model->graph.devices[0].layers > 0);
        if (model->graph.devices[1].layers) return model;
        set.cap = bytes_taken(model) - 1;
    }
}

/* A page that sequences diverge in is copied on both devices, and a state is found again on both. */
static void a_split_cache_is_shared_cut_and_resumed(void **state) {
    (void)state;
    enum { LENGTH = 150, SHARED = 100, ROWS = 4 };
    for (size_t m = 0; m < LS_COUNT(split_models); m++, check_release()) {
        const int32_t *tokens = random_tokens(LENGTH);
        int32_t *other = memcpy(random_tokens(LENGTH), tokens, SHARED * sizeof *tokens);
        ls_model *whole = open_model("cpu", split_models[m]), *split = open_halved(split_models[m], 40, 1024, 2);
        ls_context *plain = open_long_context(whole, 64, 1, LENGTH), *context = open_long_context(split, 40, 2, LENGTH);
        assert_true(ls_runner_streams(&context->runner));
        check_same_bits(logits_of(plain, tokens, LENGTH, ROWS), logits_of(context, tokens, LENGTH, ROWS),
                        (size_t)ROWS * VOCABULARY, "%s", split_models[m]);
        const size_t kept = ls_context_reuse(context, 1, other, LENGTH);
        if (!split->info.state_bytes && !split->graph.window) assert_int_equal(kept, SHARED);
        ls_context_truncate(context, 0, LENGTH - ROWS);
        const ls_feed feeds[] = {feed_of(1, other + kept, LENGTH - kept, ROWS),
                                 feed_of(0, tokens + LENGTH - ROWS, ROWS, ROWS)};
        assert_ok(ls_context_feed(context, feeds, LS_COUNT(feeds), &err));
        for (size_t i = 0; i < LS_COUNT(feeds); i++)
            check_same_bits(logits_of(plain, i ? tokens : other, LENGTH, ROWS), feeds[i].logits,
                            (size_t)ROWS * VOCABULARY, "%s, feed %zu", split_models[m], i);
        ls_context_close(plain);
        ls_context_close(context);
        ls_model_close(whole);
        ls_model_close(split);
    }
}

static void the_cap_holds_for_the_cache_and_for_all_contexts(void **state) {
    (void)state;
    enum { PLANNED = 256, LONGER = 2000 };
    ls_model *model = open_halved("shape:tiny-llama:q4_0", 40, PLANNED, 1);
    const size_t cap = model->graph.quotas->limit;
    ls_context *context = open_long_context(model, 40, 1, LONGER), *second;
    ls_feed feed = feed_of(0, random_tokens(LONGER), PLANNED, 0);
    assert_ok(ls_context_feed(context, &feed, 1, &err));
    ls_error refusal;
    ls_status status;
    for (feed.count = LS_CHUNK; (status = ls_context_feed(context, &feed, 1, &refusal)) == LS_OK;)
        assert_true(pretend_gpu_bytes() <= cap);
    assert_int_equal(status, LS_ERR_MEMORY);
    assert_non_null(strstr(refusal.message, "growing the KV cache"));
    assert_non_null(strstr(refusal.message, "--gpu-memory"));
    assert_int_equal(ls_context_open(model, NULL, &second, &refusal), LS_ERR_MEMORY);
    ls_context_close(context);
    ls_context_close(open_long_context(model, 40, 1, LONGER));
    ls_model_close(model);
    assert_int_equal(pretend_gpu_bytes(), 0);
}

/* A GPU of 64 GiB holds this in Q4_K_M, but not in F32. */
static void a_model_is_split_only_as_far_as_it_must_be(void **state) {
    (void)state;
    const ls_model_options options = {.size = sizeof options, .flags = LS_MODEL_DESCRIBE_ONLY};
    ls_device_set set = {{pretend_gpu(), {pretend_gpu().backend, 1}}, 2, true, {&ls_backend_cpu, 0}, .spills = true};
    const struct {
        const char *path, *devices;
        size_t cap;
    } cases[] = {{"shape:qwen3-30b-a3b:q4_k_m", "pretend:0", 0},
                 {"shape:qwen3-30b-a3b:f32", "pretend:0,pretend:1", 0},
                 {"shape:qwen3-30b-a3b:q4_k_m", "pretend:0,pretend:1,cpu", (size_t)4 << 30},
                 {"shape:qwen3-30b-a3b:q4_k_m", "cpu", 1 << 20}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_model *model;
        set.cap = cases[i].cap;
        assert_ok(ls_model_open_on(&set, cases[i].path, &options, &model, &err));
        const char *devices = model->info.device, *cpu = strstr(devices, "cpu:");
        assert_int_equal(cpu ? (size_t)(cpu - devices) + strlen("cpu") : strlen(devices), strlen(cases[i].devices));
        assert_memory_equal(devices, cases[i].devices, strlen(cases[i].devices));
        assert_int_equal(model->info.split != NULL, i > 0);
        const ls_graph_device *d = model->graph.devices;
        if (i == 1) assert_in_range(d[0].layers, 23, 25);
        if (i == 2) assert_true(!d[2].layers && d[2].expert_layers && bytes_taken(model) > set.cap / 8 * 7);
        ls_model_close(model);
    }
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
        assert_ok(ls_model_open_on(&(ls_device_set){.host = {&own, 0}}, models[m], &options, &gapped, &err));
        check_same_bits(results_of(usual, tokens), results_of(gapped, tokens), VALUES, "%s", models[m]);
        assert_int_equal(usual->info.fingerprint, gapped->info.fingerprint);
        ls_model_close(usual);
        ls_model_close(gapped);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(an_operation_that_is_left_out_runs_on_the_cpu, "pretend"),
        ON_GPUS(an_operation_that_is_left_out_runs_on_the_cpu),
        ON_DEVICE(every_split_with_the_cpu_gives_the_same_bits, "pretend"),
        ON_GPUS(every_split_with_the_cpu_gives_the_same_bits),
        ON_DEVICE(two_gpus_share_the_layers_and_give_the_same_bits, "pretend"),
        ON_GPUS(two_gpus_share_the_layers_and_give_the_same_bits),
        TEST(a_split_cache_is_shared_cut_and_resumed),
        TEST(the_cap_holds_for_the_cache_and_for_all_contexts),
        TEST(a_model_is_split_only_as_far_as_it_must_be),
        TEST(a_layout_of_its_own_changes_neither_results_nor_the_fingerprint),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
