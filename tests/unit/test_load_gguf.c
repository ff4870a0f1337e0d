/* Models from GGUF files. */
#include "base/memory.h"
#include "support/model_files.h"
#include "support/source_checks.h"

#include <stdio.h>

#define FILE_NAME "model.gguf"

enum { WIDTH = 32, VOCABULARY = 3, HEAD = 8, Q8_BLOCK = 34, Q4_BLOCK = 18, I2_S_BLOCK = 32, I2_S_TRAILER = 32 };

typedef struct {
    const char *key; /* after the architecture */
    double value;    /* NAN leaves it out */
} setting;

static const setting required[] = {
    {"block_count", 1},          {"context_length", 64},      {"embedding_length", WIDTH},
    {"feed_forward_length", 96}, {"attention.head_count", 4}, {"attention.layer_norm_rms_epsilon", 0x1p-16},
    {"rope.freq_base", 1e4},
};

static const ls_config plain = {&ls_architecture_llama,
                                1,
                                WIDTH,
                                96,
                                4,
                                4,
                                HEAD,
                                VOCABULARY,
                                64,
                                0x1p-16F,
                                LS_SILU,
                                true,
                                .rope = {.base = 1e4, .factor = 1}};

static void add_setting(gguf_draft *draft, const char *architecture, setting s) {
    char key[128];
    snprintf(key, sizeof key, "%s.%s", architecture, s.key);
    if (!isnan(s.value)) gguf_add_number(draft, key, s.value == trunc(s.value) ? GGUF_I64 : GGUF_F32, s.value);
}

/* The least that opens, with one setting changed or added. */
static gguf_draft model_with(const char *architecture, setting change) {
    gguf_draft draft = {0};
    gguf_add_string(&draft, "general.architecture", architecture);
    add_setting(&draft, architecture, change);
    for (size_t i = 0; i < LS_COUNT(required); i++)
        if (strcmp(required[i].key, change.key) != 0) add_setting(&draft, architecture, required[i]);
    gguf_add_tensor(&draft, "token_embd.weight", GGML_Q8_0, VOCABULARY, WIDTH, NULL, VOCABULARY * Q8_BLOCK);
    return draft;
}

static gguf_draft model(const char *architecture) { return model_with(architecture, (setting){"", NAN}); }

static ls_source *open_draft(const gguf_draft *draft) { return source_open(gguf_write(draft, FILE_NAME)); }

static void assert_refused(gguf_draft draft, ls_status status, const char *words) {
    assert_source_refused(gguf_write(&draft, FILE_NAME), status, words);
}

static void assert_config(gguf_draft draft, ls_config want) {
    ls_source *source = open_draft(&draft);
    assert_source_config(source, want);
    ls_source_close(source);
}

/* Four rows of 32 in one block. Its first byte makes column 0 hold +1, 0, -1, +1. */
static void add_ternary(gguf_draft *draft, const char *name, float scale) {
    uint8_t bytes[I2_S_BLOCK + I2_S_TRAILER] = {0x92};
    memcpy(bytes + I2_S_BLOCK, &scale, sizeof scale);
    gguf_add_tensor(draft, name, GGML_I2_S, 4, WIDTH, bytes, sizeof bytes);
}

static void absent_keys_take_their_defaults(void **state) {
    (void)state;
    assert_config(model_with("llama", (setting){"rope.freq_base", NAN}), plain);
    assert_config(model_with("llama", (setting){"rope.scaling.factor", 0}), plain);
    assert_config(model_with("llama", (setting){"expert_count", 0}), plain);
    assert_config(model_with("llama", (setting){"attention.sliding_window", 64}), plain);
}

static void given_keys_are_read(void **state) {
    (void)state;
    gguf_draft draft = model_with("llama", (setting){"rope.freq_base", 5e5});
    gguf_add_numbers(&draft, "llama.attention.head_count_kv", GGUF_I32, (double[]){2, 2}, 2);
    gguf_add_number(&draft, "llama.attention.key_length", GGUF_U32, 16);
    gguf_add_number(&draft, "llama.rope.dimension_count", GGUF_U32, 16);
    gguf_add_number(&draft, "llama.rope.scaling.factor", GGUF_F32, 4);
    gguf_add_tensor(&draft, "output.weight", GGML_Q4_0, VOCABULARY, WIDTH, NULL, VOCABULARY * Q4_BLOCK);
    ls_config want = plain;
    want.rope.base = 5e5;
    want.kv_heads = 2;
    want.head_size = 16;
    want.rope.factor = 4;
    want.tied_head = false;
    assert_config(draft, want);
    gguf_add_string(&draft, "llama.rope.scaling.type", "none");
    want.rope.factor = 1;
    assert_config(draft, want);

    want = plain;
    want.rope.factor = 2.5;
    assert_config(model_with("llama", (setting){"rope.scale_linear", 2.5}), want);
}

static void llama_interleaves_only_q_and_k(void **state) {
    (void)state;
    static const float divisors[HEAD / 2] = {1, 1, 2.5F, 8};
    gguf_draft draft = model("llama");
    gguf_add_tensor(&draft, "rope_freqs.weight", GGML_F32, 0, HEAD / 2, divisors, sizeof divisors);
    gguf_add_tensor(&draft, "blk.0.attn_q.weight", GGML_Q4_0, 2, WIDTH, NULL, 2 * Q4_BLOCK);
    add_ternary(&draft, "blk.0.attn_k.weight", 1);
    gguf_add_tensor(&draft, "blk.0.attn_v.weight", GGML_F16, 2, WIDTH, NULL, 2 * WIDTH * sizeof(uint16_t));
    ls_source *source = open_draft(&draft);
    assert_int_equal(source_take(source, "blk.0.attn_q.weight", &ls_format_q4_0, 2, WIDTH)->interleaved_head, HEAD);
    assert_int_equal(source_take(source, "blk.0.attn_k.weight", &ls_format_i2_s, 4, WIDTH)->interleaved_head, HEAD);
    assert_int_equal(source_take(source, "blk.0.attn_v.weight", &ls_format_f16, 2, WIDTH)->interleaved_head, 0);
    source_take(source, "token_embd.weight", &ls_format_q8_0, VOCABULARY, WIDTH);
    assert_string_equal(source_untaken(source)->name, "rope_freqs.weight");
    const ls_tensor *rope = source_take(source, "rope_freqs.weight", &ls_format_f32, 1, HEAD / 2);
    assert_memory_equal(source_loaded(rope)->data, divisors, sizeof divisors);
    assert_null(source_untaken(source));
    ls_source_close(source);
}

static void bitnet_squares_relu_and_keeps_its_rows(void **state) {
    (void)state;
    static const char *const names[] = {"bitnet-b1.58", "bitnet-25", "bitnet"};
    ls_config want = plain;
    want.architecture = &ls_architecture_bitnet;
    want.activation = LS_RELU_SQUARED;
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        gguf_draft draft = model(names[i]);
        add_ternary(&draft, "blk.0.attn_q.weight", 1.75F);
        ls_source *source = open_draft(&draft);
        assert_source_config(source, want);
        const ls_tensor *q = source_take(source, "blk.0.attn_q.weight", &ls_format_i2_s, 4, WIDTH);
        assert_true(q->scale == 1.75F && q->interleaved_head == 0 && source_loaded(q)->data[0] == 0x92);
        ls_source_close(source);
    }
}

static void the_first_bitnets_have_silu_unless_a_key_says(void **state) {
    (void)state;
    gguf_draft draft = model("bitnet");
    gguf_add_string(&draft, "tokenizer.ggml.model", "llama");
    ls_config want = plain;
    want.architecture = &ls_architecture_bitnet;
    assert_config(draft, want);
    gguf_add_string(&draft, "bitnet.hidden_activation", "relu2");
    want.activation = LS_RELU_SQUARED;
    assert_config(draft, want);
}

static void gemma_gets_what_its_files_leave_out(void **state) {
    (void)state;
    ls_config want = plain;
    want.architecture = &ls_architecture_gemma3;
    want.activation = LS_GELU;
    want.window_rope_base = 1e4;
    want.layers = 62;
    want.attention_scale = 1 / sqrtf(HEAD);
    gguf_draft draft = model_with("gemma3", (setting){"block_count", 62});
    assert_config(draft, want);
    gguf_add_number(&draft, "gemma3.attention.sliding_window", GGUF_U32, 16);
    want.window = 16;
    for (size_t i = 0; i < want.layers; i++) want.windowed[i] = i % 6 != 5;
    assert_config(draft, want);
}

static void write_part(gguf_draft draft, int number, const char *name) {
    gguf_add_number(&draft, "split.no", GGUF_U16, number);
    gguf_add_number(&draft, "split.count", GGUF_U16, 2);
    gguf_write(&draft, name);
}

static void a_split_model_opens_from_any_part(void **state) {
    (void)state;
    static const char *const names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};
    ls_source *source;
    ls_error err;
    gguf_draft second = {0};
    add_ternary(&second, "blk.0.attn_q.weight", 1);
    write_part(model("llama"), 0, "renamed.gguf");
    assert_source_refused(model_file_path("renamed.gguf"), LS_ERR_IO, "-00001-of-00002.gguf");
    write_part(model("llama"), 0, names[0]);
    assert_int_equal(ls_source_open(model_file_path(names[0]), &source, &err), LS_ERR_IO);
    assert_non_null(strstr(err.message, names[1]));
    write_part(second, 0, names[1]);
    assert_int_equal(ls_source_open(model_file_path(names[0]), &source, &err), LS_ERR_FORMAT);
    write_part(second, 1, names[1]);
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        source = source_open(model_file_path(names[i]));
        assert_source_config(source, plain);
        assert_int_equal(source_take(source, "blk.0.attn_q.weight", &ls_format_i2_s, 4, WIDTH)->interleaved_head, HEAD);
        ls_source_close(source);
    }
}

static void bad_settings_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        setting change;
        ls_status status;
        const char *words;
    } cases[] = {
        {{"expert_count", 8}, LS_ERR_UNSUPPORTED, "experts"},
        {{"rope.dimension_count", HEAD - 2}, LS_ERR_UNSUPPORTED, "partial RoPE"},
        {{"attention.sliding_window", 63}, LS_ERR_UNSUPPORTED, "sliding window"},
        {{"attention.value_length", 16}, LS_ERR_UNSUPPORTED, "llama.attention.value_length"},
        {{"attention.key_length", LS_MAX_HEAD + 2}, LS_ERR_UNSUPPORTED, "head size is 514"},
        {{"block_count", LS_MAX_LAYERS + 1}, LS_ERR_UNSUPPORTED, "layer count is 1025"},
        {{"block_count", NAN}, LS_ERR_FORMAT, "lacks the key llama.block_count"},
        {{"block_count", 1.5}, LS_ERR_FORMAT, "llama.block_count is not"},
        {{"block_count", 0x1p32 + 1}, LS_ERR_FORMAT, "cannot be 4294967297"},
        {{"attention.head_count", 0}, LS_ERR_FORMAT, "head_count cannot be 0"},
        {{"attention.head_count_kv", 3}, LS_ERR_FORMAT, "4 heads cannot share 3"},
        {{"attention.key_length", 7}, LS_ERR_FORMAT, "head size of 7"},
        {{"attention.layer_norm_rms_epsilon", NAN}, LS_ERR_FORMAT, "lacks the key"},
        {{"attention.layer_norm_rms_epsilon", 0}, LS_ERR_FORMAT, "epsilon cannot be 0"},
        {{"rope.freq_base", -1}, LS_ERR_FORMAT, "RoPE base"},
        {{"rope.scaling.factor", 0.5}, LS_ERR_FORMAT, "scaling factor"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_refused(model_with("llama", cases[i].change), cases[i].status, cases[i].words);
}

static void other_kinds_of_model_are_refused_by_name(void **state) {
    (void)state;
    assert_refused(model("mamba"), LS_ERR_UNSUPPORTED, "'mamba'");
    assert_refused(model_with("qwen2", (setting){"attention.sliding_window", 8}), LS_ERR_UNSUPPORTED,
                   "shorter than the context");
    assert_refused((gguf_draft){0}, LS_ERR_FORMAT, "general.architecture");

    gguf_draft draft = {0};
    gguf_add_string(&draft, "general.architecture", "llama");
    assert_refused(draft, LS_ERR_FORMAT, "only a vocabulary");

    draft = model("llama");
    gguf_add_number(&draft, "llama.attention.causal", GGUF_BOOL, 0);
    assert_refused(draft, LS_ERR_UNSUPPORTED, "bidirectional");
    gguf_add_string(&draft, "llama.rope.scaling.type", "longrope"); /* without its tensors */
    assert_refused(draft, LS_ERR_UNSUPPORTED, "rope.scaling.type is longrope");
    gguf_add_numbers(&draft, "llama.attention.head_count_kv", GGUF_U32, (double[]){2, 2, 4}, 3);
    assert_refused(draft, LS_ERR_UNSUPPORTED, "differ between layers");
}

static void keys_that_could_matter_are_refused_by_name(void **state) {
    (void)state;
    static const char *const keys[] = {"llama.logit_scale", "llama.wobble", "llama.rope.freq_base_swa",
                                       "qwen2.rope.freq_base", "prism.hadamard.version"};
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        gguf_draft draft = model("llama");
        gguf_add_number(&draft, keys[i], GGUF_U32, 2);
        assert_refused(draft, LS_ERR_UNSUPPORTED, keys[i]);
    }
    gguf_draft draft = model("llama");
    gguf_add_string(&draft, "acme.rotation", "walsh");
    assert_refused(draft, LS_ERR_UNSUPPORTED, "acme.rotation");
}

static void any_architecture_takes_an_attention_scale(void **state) {
    (void)state;
    gguf_draft draft = model("llama");
    gguf_add_number(&draft, "llama.attention.scale", GGUF_F32, 0.25);
    ls_source *source = open_draft(&draft);
    assert_true(ls_source_config(source)->attention_scale == 0.25F);
    ls_source_close(source);
}

static void notes_and_keys_that_are_off_change_nothing(void **state) {
    (void)state;
    gguf_draft draft = model_with("llama", (setting){"logit_scale", 0});
    gguf_add_string(&draft, "acme.converted_on", "a laptop");
    gguf_add_number(&draft, "quantize.imatrix.chunks_count", GGUF_U32, 125);
    gguf_add_number(&draft, "general.base_model.count", GGUF_U32, 1);
    gguf_add_number(&draft, "llama.rope.scaling.original_context_length", GGUF_U32, 32);
    assert_config(draft, plain);
}

static gguf_draft model_and(const char *architecture, const setting *settings, size_t count) {
    gguf_draft draft = model(architecture);
    for (size_t i = 0; i < count; i++) add_setting(&draft, architecture, settings[i]);
    return draft;
}

static void keys_that_have_no_safe_default_are_required(void **state) {
    (void)state;
    static const char *const families[] = {"bitnet", "qwen2", "qwen3", "gemma3"};
    for (size_t i = 0; i < LS_COUNT(families); i++)
        assert_refused(model_with(families[i], (setting){"rope.freq_base", NAN}), LS_ERR_FORMAT, "rope.freq_base");

    static const setting experts[] = {
        {"expert_count", 4}, {"expert_used_count", 2}, {"expert_feed_forward_length", 32}};
    gguf_draft draft = model_and("gpt-oss", experts, LS_COUNT(experts)), ours = draft;
    assert_refused(draft, LS_ERR_FORMAT, "lacks the key gpt-oss.rope.scaling.type");
    gguf_add_string(&draft, "gpt-oss.rope.scaling.type", "yarn");
    assert_refused(draft, LS_ERR_FORMAT, "lacks the key gpt-oss.attention.sliding_window");
    add_setting(&draft, "gpt-oss", (setting){"attention.sliding_window", 8});
    add_setting(&draft, "gpt-oss", (setting){"rope.scaling.original_context_length", 32});
    assert_refused(draft, LS_ERR_FORMAT, "lacks the key gpt-oss.rope.scaling.factor");
    add_setting(&ours, "gpt-oss", (setting){"vocab_size", VOCABULARY});
    ls_source_close(open_draft(&ours));
}

static void qwen35_follows_its_list_of_recurrent_layers(void **state) {
    (void)state;
    static const setting sizes[] = {
        {"ssm.group_count", 1}, {"ssm.time_step_rank", 2}, {"ssm.state_size", 32}, {"ssm.conv_kernel", 4}};
    gguf_draft draft = model_and("qwen35", sizes, LS_COUNT(sizes));
    assert_refused(draft, LS_ERR_FORMAT, "lacks the key qwen35.rope.dimension_count");
    add_setting(&draft, "qwen35", (setting){"rope.dimension_count", 2});
    gguf_add_numbers(&draft, "qwen35.attention.recurrent_layers", GGUF_BOOL, (double[]){0}, 1);
    ls_source *source = open_draft(&draft);
    assert_int_equal(ls_source_config(source)->full_attention_interval, 1);
    ls_source_close(source);
    gguf_add_number(&draft, "qwen35.ssm.v_head_reordered", GGUF_BOOL, 0);
    assert_refused(draft, LS_ERR_UNSUPPORTED, "v_head_reordered is false");
}

static void every_part_of_a_split_model_is_accounted_for(void **state) {
    (void)state;
    static const char first[] = "m-00001-of-00002.gguf", second[] = "m-00002-of-00002.gguf";
    gguf_draft draft = {0};
    add_setting(&draft, "llama", (setting){"block_count", 1});
    write_part(model("llama"), 0, first);
    write_part(draft, 1, second);
    ls_source_close(source_open(model_file_path(first)));
    add_setting(&draft, "llama", (setting){"rope.freq_base", 5e5});
    write_part(draft, 1, second);
    assert_source_refused(model_file_path(second), LS_ERR_UNSUPPORTED, "llama.rope.freq_base");
    draft = model("llama");
    gguf_add_number(&draft, "split.tensors.count", GGUF_I32, 2);
    write_part(draft, 0, first);
    assert_source_refused(model_file_path(first), LS_ERR_FORMAT, "split.tensors.count is 2");
}

static void bad_tensors_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *name;
        uint64_t rows, columns;
        uint32_t type;
        ls_status status;
        const char *words;
    } cases[] = {
        {"t", 1, 256, GGML_Q8_K, LS_ERR_UNSUPPORTED, "t has type 15 (Q8_K)"},
        {"t", 1, 1, UINT32_MAX, LS_ERR_UNSUPPORTED, "t has type 4294967295 (unknown)"},
        {"t", 2, 16, GGML_Q8_0, LS_ERR_FORMAT, "t has a shape"},
        {"t", 3, 32, GGML_I2_S, LS_ERR_FORMAT, "t has a shape"},
        {"t", 1, 0, GGML_F32, LS_ERR_FORMAT, "t has a shape"},
        {"t", 1ULL << 32, 1ULL << 32, GGML_F32, LS_ERR_FORMAT, "t has a shape"},
        {"t", 1, 1ULL << 62, GGML_F32, LS_ERR_FORMAT, "t has a shape"},
        {"t", 1, 1000, GGML_F32, LS_ERR_FORMAT, "t runs past the end"},
        {"t", 1, 9, GGML_F32, LS_ERR_FORMAT, "t and last overlap"},
        {"last", 1, 1, GGML_F32, LS_ERR_FORMAT, "last occurs twice"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        gguf_draft draft = model("llama");
        gguf_add_tensor(&draft, cases[i].name, cases[i].type, cases[i].rows, cases[i].columns, NULL, sizeof(float));
        add_ternary(&draft, "last", 1);
        assert_refused(draft, cases[i].status, cases[i].words);
    }
    gguf_draft draft = model("llama");
    add_ternary(&draft, "t", INFINITY);
    assert_refused(draft, LS_ERR_FORMAT, "t has a scale");
}

static void cuts_are_refused_and_damage_is_survived(void **state) {
    (void)state;
    gguf_draft draft = model("bitnet-b1.58");
    gguf_add_strings(&draft, "tokenizer.ggml.tokens", (const char *[]){"a", "b", "ab"}, VOCABULARY);
    add_ternary(&draft, "blk.0.attn_q.weight", 1);
    const char *path = gguf_write(&draft, FILE_NAME);
    assert_any_damage_survived(path, path);
    assert_every_cut_refused(path, path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(the_first_bitnets_have_silu_unless_a_key_says),
        model_file_test(gemma_gets_what_its_files_leave_out),
        model_file_test(a_split_model_opens_from_any_part),
        model_file_test(absent_keys_take_their_defaults),
        model_file_test(given_keys_are_read),
        model_file_test(llama_interleaves_only_q_and_k),
        model_file_test(bitnet_squares_relu_and_keeps_its_rows),
        model_file_test(bad_settings_are_refused_by_name),
        model_file_test(other_kinds_of_model_are_refused_by_name),
        model_file_test(keys_that_could_matter_are_refused_by_name),
        model_file_test(any_architecture_takes_an_attention_scale),
        model_file_test(notes_and_keys_that_are_off_change_nothing),
        model_file_test(keys_that_have_no_safe_default_are_required),
        model_file_test(qwen35_follows_its_list_of_recurrent_layers),
        model_file_test(every_part_of_a_split_model_is_accounted_for),
        model_file_test(bad_tensors_are_refused_by_name),
        model_file_test(cuts_are_refused_and_damage_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
