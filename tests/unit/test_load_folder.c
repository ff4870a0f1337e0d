/* Models from Hugging Face folders. */
#include "base/memory.h"
#include "support/model_files.h"
#include "support/source_checks.h"

#include <stdio.h>

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define EMBEDDING "model.embed_tokens.weight"
#define UP "model.layers.0.mlp.up_proj.weight"
#define BITNET(settings) "'quantization_config': {'quant_method': 'bitnet'" settings "}"
#define AUTO ", 'linear_class': 'autobitlinear'"
#define ONLINE AUTO ", 'quantization_mode': 'online'"
#define GEMMA4 "'model_type': 'gemma4_text', "
#define GEMMA "'model_type': 'gemma3_text', "
#define GPT2 "'model_type': 'gpt2', "
#define GPT_OSS "'model_type': 'gpt_oss', "
#define QWEN35 "'model_type': 'qwen3_5_text', "
#define OWN_CODE "'auto_map': {'AutoModelForCausalLM': 'modeling.Model'}, "
#define LLAMA3 "'rope_type': 'llama3', 'factor': 32.0, 'low_freq_factor': 1.0, 'high_freq_factor': 4"

static const float table[] = {1, 2, 3, 4, 5, 6};
static const ls_config llama_defaults = {&ls_architecture_llama,
                                         32,
                                         4096,
                                         11008,
                                         32,
                                         32,
                                         128,
                                         32000,
                                         2048,
                                         1e-6F,
                                         LS_SILU,
                                         false,
                                         .rope = {.base = 1e4, .factor = 1}};

/* JSON is written with single quotes here, to spare the backslashes. */
static const char *quoted(const char *before, const char *text, const char *after) {
    static char json[1024];
    snprintf(json, sizeof json, "%s%s%s", before, text, after);
    for (char *c = json; (c = strchr(c, '\''));) *c = '"';
    return json;
}

/* A llama, unless the settings name another model_type: of two equal keys, the last counts. */
static void write_config(const char *settings) {
    model_file_write_text("config.json",
                          quoted(*settings ? "{'model_type': 'llama', " : "{'model_type': 'llama'", settings, "}"));
}

static void write_table(const char *file, const char *name) {
    safetensors_draft draft = {0};
    safetensors_add(&draft, name, "F32", "[3, 2]", table, sizeof table);
    safetensors_write(&draft, file);
}

static void assert_refused(ls_status status, const char *words) {
    assert_source_refused(model_folder(), status, words);
}

static void assert_config(const char *settings, ls_config want) {
    write_config(settings);
    write_table(WEIGHTS, EMBEDDING);
    ls_source *source = source_open(model_folder());
    assert_source_config(source, want);
    ls_source_close(source);
}

/* ---- config.json ---- */

static void absent_and_null_settings_take_the_defaults(void **state) {
    (void)state;
    assert_config("", llama_defaults);
    assert_config("'head_dim': null, 'rope_scaling': null, 'quantization_config': null", llama_defaults);
    assert_config("'sliding_window': 8, 'use_sliding_window': false", llama_defaults);
    ls_config bitnet = {
        &ls_architecture_bitnet,           30, 2560, 6912, 20, 5, 128, 128256, 2048, 1e-5F, LS_RELU_SQUARED, false,
        .rope = {.base = 5e5, .factor = 1}};
    assert_config("'model_type': 'bitnet'", bitnet);
    bitnet.kv_heads = 20;
    assert_config("'model_type': 'bitnet', 'num_key_value_heads': null", bitnet);
}

static void given_settings_are_read(void **state) {
    (void)state;
    assert_config("'num_hidden_layers': 3, 'hidden_size': 64, 'intermediate_size': 96, 'num_attention_heads': 4,"
                  "'num_key_value_heads': 2, 'head_dim': 32, 'vocab_size': 99, 'max_position_embeddings': 512.0,"
                  "'rms_norm_eps': 1e-05, 'hidden_act': 'relu2', 'tie_word_embeddings': true, 'rope_theta': 100000",
                  (ls_config){&ls_architecture_llama, 3, 64, 96, 4, 2, 32, 99, 512, 1e-5F, LS_RELU_SQUARED, true,
                              .rope = {.base = 1e5, .factor = 1}});
}

static void rope_is_read_in_the_old_and_the_new_form(void **state) {
    (void)state;
    ls_config want = llama_defaults;
    want.rope.base = 5e5;
    assert_config("'rope_parameters': {'rope_type': 'default', 'rope_theta': 5e5}", want);
    want.rope.factor = 32;
    assert_config("'rope_theta': 5e5, 'rope_scaling': {'type': 'linear', 'factor': 32}", want);
    want.rope.low_factor = 1;
    want.rope.high_factor = 4;
    want.rope.original_context = want.context_length;
    assert_config("'rope_theta': 5e5, 'rope_scaling': {" LLAMA3 "}", want);
    want.rope.original_context = 256;
    assert_config("'rope_parameters': {'rope_theta': 5e5, 'original_max_position_embeddings': 256, " LLAMA3 "}", want);
    want.rope = (ls_rope_config){1e4, 4, want.context_length, 1, 32, .yarn = true, .truncated = true};
    want.context_length *= 4;
    assert_config("'rope_scaling': {'type': 'yarn', 'factor': 4}", want);
}

static void windows_are_read_in_each_form(void **state) {
    (void)state;
    static const struct {
        const char *settings, *windowed;
    } cases[] = {
        {"'model_type': 'qwen2', 'max_window_layers': 2", "0000000"},
        {"'model_type': 'qwen2', 'max_window_layers': 2, 'use_sliding_window': true", "0011111"},
        {"'model_type': 'mistral'", "1111111"},
        {"'model_type': 'mistral3', 'text_config': {'sliding_window': null}, 'projector_hidden_act': 'gelu'",
         "0000000"},
        {"'model_type': 'phi3'", "0000000"},
        {"'model_type': 'phi3', 'sliding_window': 2047", "1111111"},
        {"'model_type': 'phi3', 'sliding_window': 262144", "0000000"},
        {"'model_type': 'gemma3_text'", "1111101"},
        {"'model_type': 'gemma3', 'text_config': {'num_hidden_layers': 4, 'sliding_window_pattern': 2}", "1010000"},
        {"'model_type': 'gemma3_text', 'num_hidden_layers': 2, 'layer_types': ['full_attention', 'sliding_attention']",
         "0100000"},
    };
    write_table(WEIGHTS, EMBEDDING);
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        write_config(cases[i].settings);
        ls_source *source = source_open(model_folder());
        for (size_t layer = 0; cases[i].windowed[layer]; layer++)
            assert_int_equal(ls_source_config(source)->windowed[layer], cases[i].windowed[layer] == '1');
        ls_source_close(source);
    }
}

static void settings_that_would_run_wrongly_are_refused(void **state) {
    (void)state;
    static const char *const unsupported[][2] = {
        {"'model_type': 'mamba'", "model_type is mamba"},
        {"'model_type': 'gemma3_text', 'final_logit_softcapping': 30.0", "final_logit_softcapping"},
        {"'model_type': null", "model_type is missing"},
        {"'hidden_act': 'mish'", "hidden_act is mish"},
        {"'rope_scaling': {'rope_type': 'dynamic', 'factor': 4}", "rope_type is dynamic"},
        {"'rope_scaling': {'rope_type': 'yarn', 'factor': 4, 'attention_factor': 0}", "attention_factor is 0"},
        {"'original_max_position_embeddings': 64, 'rope_scaling': {'type': 'longrope', 'short_factor': [1]}",
         "short_factor is another list"},
        {"'rope_scaling': {'factor': 4}", "rope_scaling.factor is 4"},
        {"'rope_parameters': {'partial_rotary_factor': 0.5}", "partial_rotary_factor"},
        {"'rope_parameters': {'full_attention': {'rope_theta': 5}}", "rope_parameters.full_attention"},
        {"'sliding_window': 512", "sliding_window"},
        {"'model_type': 'mistral3', 'text_config': {'model_type': 'mistral4'}", "model_type is mistral4"},
        {GEMMA4 "'num_kv_shared_layers': 0, 'use_bidirectional_attention': 'all'",
         "use_bidirectional_attention is all"},
        {GEMMA4 "'per_layer_config': {'05': {'head_dim': 512}}", "per_layer_config is irregular"},
        {GEMMA4 "'per_layer_config': {'30': {'head_dim': 512}}", "for a layer that it lacks"},
        {GEMMA4 "'global_head_dim': 514", "head size is 514"},
        {GEMMA4 "'hidden_size_per_layer_input': 2000", "all its layers' embeddings"},
        {"'model_type': 'smollm3', 'num_hidden_layers': 3, 'no_rope_layers': [1, 0, 0]", "no_rope_layers is irregular"},
        {"'model_type': 'phi3', " BITNET(ONLINE), "quant_method is bitnet"},
        {"'model_type': 'qwen3_moe'", "norm_topk_prob is not true"},
        {"'model_type': 'qwen3_moe', 'decoder_sparse_step': 2", "decoder_sparse_step is 2"},
        {"'model_type': 'qwen3_moe', 'norm_topk_prob': true, 'mlp_only_layers': [0]", "mlp_only_layers"},
        {"'model_type': 'qwen3_5_moe_text', 'num_experts': 512, 'num_experts_per_tok': 10", "10 of 512 experts"},
        {"'model_type': 'qwen3_5_moe_text', " BITNET(""), "quant_method is bitnet"},
        {"'vocab_size': 3000000", "vocabulary is 3000000"},
        {QWEN35 "'linear_key_head_dim': 256, 'linear_value_head_dim': 256", "32 heads of 256"},
        {"'hidden_size': 8", "head size is 0"},
        {"'quantization_config': {'quant_method': 'hqq'}", "quant_method is hqq"},
        {BITNET(", 'use_rms_norm': true"), "use_rms_norm"},
        {"'model_type': 'gpt2', " BITNET(""), "bitnet for transposed matrices"},
        {BITNET(", 'linear_class': 'other'"), "linear_class is other"},
        {BITNET(", 'quantization_mode': 'other'"), "quantization_mode is other"},
        {BITNET(ONLINE ", 'modules_to_not_convert': ['q_proj']"), "modules_to_not_convert"},
    };
    static const char *const damaged[][2] = {
        {"'hidden_size': '64'", "hidden_size must be a whole number"},
        {"'num_attention_heads': 0", "num_attention_heads cannot be 0"},
        {"'tie_word_embeddings': 'yes'", "true or false"},
        {"'rms_norm_eps': 1e300", "norm epsilon"},
        {"'rope_scaling': 'linear'", "must be an object"},
        {"'rope_scaling': {'type': 'linear'}", "lacks the key rope_scaling.factor"},
        {"'model_type': 'gemma3', 'num_hidden_layers': 2", "lacks the key text_config"},
        {GEMMA "'rope_scaling': {'type': 'linear', 'factor': 8}", "lacks the key rope_scaling.rope_type"},
        {"'rope_scaling': {" LLAMA3 ", 'low_freq_factor': 4}", "frequency factor"},
    };
    for (size_t i = 0; i < LS_COUNT(unsupported); i++) {
        write_config(unsupported[i][0]);
        assert_refused(LS_ERR_UNSUPPORTED, unsupported[i][1]);
    }
    for (size_t i = 0; i < LS_COUNT(damaged); i++) {
        write_config(damaged[i][0]);
        assert_refused(LS_ERR_FORMAT, damaged[i][1]);
    }
}

static void keys_that_could_matter_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"'embedding_multiplier': 12", "key embedding_multiplier"},
        {"'rope_interleaved': true", "key rope_interleaved"},
        {"'no_rope_layers': [1, 0]", "key no_rope_layers"},
        {"'per_layer_config': {'0': {'rms_norm_eps': 1}}", "key per_layer_config"},
        {"'is_causal': false", "is_causal is false"},
        {"'num_hidden_layers': 1, 'layer_types': ['sliding_attention']", "layer_types is sliding_attention"},
        {OWN_CODE "'wobble': 3", "key wobble"},
        {OWN_CODE "'architectures': ['LlamaBidirectionalModel']", "architectures is LlamaBidirectionalModel"},
        {"'rope_scaling': {" LLAMA3 ", 'wobble': 3}", "key rope_scaling.wobble"},
        {"'rope_scaling': {" LLAMA3 "}, 'rope_parameters': {'rope_theta': 5e5}", "rope_parameters.rope_theta"},
        {"'rope_scaling': {" LLAMA3 "}, 'original_max_position_embeddings': 64", "original_max_position_embeddings"},
        {BITNET(", 'group_size': 128"), "key quantization_config.group_size"},
        {"'model_type': 'gemma3', 'text_config': {'logit_scale': 2}", "key text_config.logit_scale"},
        {"'model_type': 'gemma3', 'text_config': {'head_dim': 8}, 'rope_theta': 5", "key rope_theta"},
        {GEMMA "'rope_parameters': {'rope_type': 'linear', 'factor': 8}", "key rope_parameters.factor"},
        {GEMMA "'rope_parameters': {'sliding_attention': {'factor': 8}}", "sliding_attention.factor"},
        {GEMMA "'sliding_window': null", "sliding_window is null"},
        {GPT_OSS "'swiglu_alpha': 1.0", "swiglu_alpha is 1"},
        {GPT_OSS "'swiglu_limit': 9", "swiglu_limit is 9"},
        {GPT_OSS "'experts_per_token': 2", "experts_per_token is 2"},
        {GPT_OSS "'rope_scaling': {'type': 'yarn', 'factor': 4, 'truncate': false, 'mix': 2}", "rope_scaling.mix"},
        {QWEN35 "'hidden_act': 'mish_new'", "hidden_act is mish_new"},
        {QWEN35 "'output_gate_type': 'sigmoid'", "output_gate_type is sigmoid"},
        {QWEN35 "'linear_value_head_dim': 64", "linear_value_head_dim is 64"},
        /* These belong to other families. */
        {"'query_pre_attn_scalar': 20", "key query_pre_attn_scalar"},
        {GPT2 "'rope_theta': 5", "key rope_theta"},
        {GPT_OSS "'sliding_window_pattern': 3", "key sliding_window_pattern"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        write_config(cases[i][0]);
        assert_refused(LS_ERR_UNSUPPORTED, cases[i][1]);
    }
}

static void keys_that_the_class_would_ignore_change_nothing(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "'unsloth_fixed': true, 'trained_by': 'me', 'global_step': 500, 'attention_dropout': 0.1"},
        {"", "'rope_interleaved': false, 'clip_qkv': null, 'num_experts': 0, 'mlp_only_layers': []"},
        {"", OWN_CODE "'architectures': ['LlamaForCausalLM'], 'torch_dtype': 'bfloat16', 'pad_token_id': 7"},
        {"", "'scale_attn_weights': false, 'text_config': {'num_hidden_layers': 3}"},
        {GEMMA "'head_dim': 8", GEMMA "'head_dim': 8, 'use_sliding_window': false, 'hidden_act': 'silu'"},
        {GEMMA "'head_dim': 8", "'model_type': 'gemma3', 'text_config': {'head_dim': 8, 'rope_theta': 1e6}, "
                                "'rope_theta': 1e6, 'hidden_size': 5, 'vision_config': {'num_hidden_layers': 1}"},
        {GPT2 "'n_embd': 96", GPT2 "'hidden_size': 96, 'num_key_value_heads': 1, 'head_dim': 2, 'n_ctx': 5"},
        {GPT_OSS "'num_local_experts': 8", GPT_OSS "'num_experts': 8, 'swiglu_alpha': 1.702, 'hidden_act': 'relu2'"},
    };
    write_table(WEIGHTS, EMBEDDING);
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        write_config(cases[i][0]);
        ls_source *plain = source_open(model_folder());
        assert_config(cases[i][1], *ls_source_config(plain));
        ls_source_close(plain);
    }
}

/* ---- Tensors ---- */

static void biases_that_the_config_denies_are_refused(void **state) {
    (void)state;
    write_config("'attention_bias': false, 'mlp_bias': false");
    write_table(WEIGHTS, "model.layers.0.self_attn.o_proj.bias");
    assert_refused(LS_ERR_FORMAT, "attention_bias is false");
    write_table(WEIGHTS, "model.layers.0.mlp.up_proj.bias");
    assert_refused(LS_ERR_FORMAT, "mlp_bias is false");
    write_config("'model_type': 'qwen2', 'attention_bias': false");
    write_table(WEIGHTS, "model.layers.0.self_attn.q_proj.bias");
    ls_source_close(source_open(model_folder()));
}

static void tensors_get_their_gguf_names(void **state) {
    (void)state;
    static const char *const names[][2] = {
        {EMBEDDING, "token_embd.weight"},
        {"norm.weight", "output_norm.weight"},
        {"lm_head.weight", "output.weight"},
        {"model.layers.12.input_layernorm.weight", "blk.12.attn_norm.weight"},
        {"model.layers.0.post_attention_layernorm.weight", "blk.0.ffn_norm.weight"},
        {"model.layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight"},
        {"model.layers.0.self_attn.k_proj.weight", "blk.0.attn_k.weight"},
        {"model.layers.0.self_attn.v_proj.weight", "blk.0.attn_v.weight"},
        {"model.layers.0.self_attn.o_proj.weight", "blk.0.attn_output.weight"},
        {"model.layers.0.self_attn.attn_sub_norm.weight", "blk.0.attn_sub_norm.weight"},
        {"model.layers.0.mlp.gate_proj.weight", "blk.0.ffn_gate.weight"},
        {UP, "blk.0.ffn_up.weight"},
        {"language_model.model.layers.0.self_attn.q_proj.bias", "blk.0.attn_q.bias"},
        {"model.layers.0.mlp.down_proj.weight", "blk.0.ffn_down.weight"},
        {"model.layers.0.mlp.ffn_sub_norm.weight", "blk.0.ffn_sub_norm.weight"},
    };
    safetensors_draft draft = {0};
    for (size_t i = 0; i < LS_COUNT(names); i++) safetensors_add(&draft, names[i][0], "BF16", "[1]", &i, 2);
    safetensors_add(&draft, "model.layers.0.self_attn.rotary_emb.inv_freq", "F32", "[1]", NULL, 4);
    safetensors_add(&draft, "model.layers.0.self_attn.sinks", "F16", "[1]", NULL, 2);
    safetensors_write(&draft, WEIGHTS);
    write_config("'model_type': 'bitnet'");

    ls_source *source = source_open(model_folder());
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        const ls_tensor *tensor = source_take(source, names[i][1], &ls_format_bf16, 1, 1);
        assert_true(source_loaded(tensor)->data[0] == i && tensor->interleaved_head == 0);
    }
    assert_string_equal(source_untaken(source)->name, "model.layers.0.self_attn.sinks");
    source_take(source, source_untaken(source)->name, &ls_format_f16, 1, 1);
    assert_null(source_untaken(source));
    ls_source_close(source);
}

static void assert_only_the_table_loads(void) {
    ls_source *source = source_open(model_folder());
    assert_memory_equal(source_loaded(source_take(source, "token_embd.weight", &ls_format_f32, 3, 2))->data, table,
                        sizeof table);
    assert_null(source_untaken(source));
    ls_source_close(source);
}

static void write_table_and_head(const float *head) {
    safetensors_draft draft = {0};
    safetensors_add(&draft, EMBEDDING, "F32", "[3, 2]", table, sizeof table);
    safetensors_add(&draft, "lm_head.weight", "F32", "[3, 2]", head, sizeof table);
    safetensors_write(&draft, WEIGHTS);
}

static void a_tied_table_may_have_either_name_or_both(void **state) {
    (void)state;
    write_config("'tie_word_embeddings': true");
    write_table(WEIGHTS, "lm_head.weight");
    assert_only_the_table_loads();
    write_table_and_head(table);
    assert_only_the_table_loads();
    write_table_and_head(NULL);
    assert_refused(LS_ERR_FORMAT, "lm_head.weight differs");
}

static void write_index(const char *second_shard) {
    model_file_write_text(INDEX,
                          quoted("{'weight_map': {'" EMBEDDING "': 'one', 'x': 'one', '" UP "': ", second_shard, "}}"));
}

static void shards_are_read_from_the_folder_alone(void **state) {
    (void)state;
    write_config("");
    write_table("one", EMBEDDING);
    write_index("'two'");
    assert_refused(LS_ERR_IO, "two does not exist");
    write_table("two", EMBEDDING);
    assert_refused(LS_ERR_FORMAT, "occurs twice");
    write_table("two", UP);
    ls_source *source = source_open(model_folder());
    source_take(source, "token_embd.weight", &ls_format_f32, 3, 2);
    assert_memory_equal(source_loaded(source_take(source, "blk.0.ffn_up.weight", &ls_format_f32, 3, 2))->data, table,
                        sizeof table);
    ls_source_close(source);

    static const char *const outside[] = {"'../two'", "'/two'", "'..'", "''", "2"};
    for (size_t i = 0; i < LS_COUNT(outside); i++) {
        write_index(outside[i]);
        assert_refused(LS_ERR_FORMAT, "elsewhere");
    }
    model_file_write_text(INDEX, "{}");
    assert_refused(LS_ERR_FORMAT, "weight_map");
}

/* ---- Ternary weights ---- */

/* Eight rows of one column, whose codes are 0, 1, 2, 2, 1, 0, 0, 2. */
static void write_packed(const char *scale_dtype, const void *scale, size_t scale_size) {
    safetensors_draft draft = {0};
    safetensors_add(&draft, UP, "U8", "[2, 1]", (uint8_t[]){0x18, 0x89}, 2);
    if (scale) safetensors_add(&draft, UP "_scale", scale_dtype, "[1]", scale, scale_size);
    safetensors_write(&draft, WEIGHTS);
}

static void assert_packed_with_scale(const char *settings, float scale) {
    static const uint8_t want[] = {0, 1, 2, 2, 1, 0, 0, 2};
    write_config(settings);
    ls_source *source = source_open(model_folder());
    const ls_tensor *up = source_take(source, "blk.0.ffn_up.weight", &ls_format_ternary_rows, sizeof want, 1);
    uint8_t codes[sizeof want];
    for (size_t row = 0; row < sizeof want; row++)
        up->format->unpack((ls_row){.codes = codes + row}, source_loaded(up), row);
    assert_memory_equal(codes, want, sizeof want);
    assert_true(up->scale == scale);
    assert_null(source_untaken(source));
    ls_source_close(source);
}

static void weight_scale_divides_or_multiplies(void **state) {
    (void)state;
    write_packed("BF16", &(uint16_t){0x4080}, 2);
    assert_packed_with_scale(BITNET(""), 0.25F);
    assert_packed_with_scale(BITNET(AUTO), 4);
    write_packed("F32", &(float){0.5F}, 4);
    assert_packed_with_scale(BITNET(", 'linear_class': 'bitlinear'"), 2);
}

static void master_weights_are_rounded_in_projections_only(void **state) {
    (void)state;
    static const float masters[] = {-3, 1, 1.5F, -2.5F}; /* the mean size is 2, so 1 is a tie */
    safetensors_draft draft = {0};
    safetensors_add(&draft, UP, "F32", "[1, 4]", masters, sizeof masters);
    safetensors_add(&draft, "lm_head.weight", "F32", "[1, 4]", masters, sizeof masters);
    safetensors_write(&draft, WEIGHTS);
    write_config(BITNET(ONLINE ", 'modules_to_not_convert': ['lm_head']"));

    ls_source *source = source_open(model_folder());
    const ls_tensor *up = source_take(source, "blk.0.ffn_up.weight", &ls_format_ternary_f32, 1, 4);
    uint8_t codes[4];
    up->format->unpack((ls_row){.codes = codes}, source_loaded(up), 0);
    assert_memory_equal(codes, ((uint8_t[]){0, 1, 2, 0}), sizeof codes);
    assert_true(up->scale == 2);
    source_take(source, "output.weight", &ls_format_f32, 1, 4);
    ls_source_close(source);
}

static void ternary_weights_must_match_their_config(void **state) {
    (void)state;
    write_config(BITNET(""));
    write_packed(NULL, NULL, 0);
    assert_refused(LS_ERR_FORMAT, UP "_scale is missing");
    write_packed("F32", &(float){0}, 4);
    assert_refused(LS_ERR_FORMAT, "usable number");
    write_config("");
    assert_refused(LS_ERR_FORMAT, "packed bytes");
    write_config(BITNET(AUTO));
    write_table(WEIGHTS, UP);
    assert_refused(LS_ERR_FORMAT, "holds floats");
    write_config(BITNET(AUTO ", 'modules_to_not_convert': ['up_proj']"));
    ls_source_close(source_open(model_folder()));
}

/* ---- Broken folders ---- */

static void missing_and_foreign_files_are_named(void **state) {
    (void)state;
    assert_refused(LS_ERR_IO, "no config.json");
    model_file_write_text("config.json", "<html>");
    assert_refused(LS_ERR_FORMAT, "config.json is a web page");
    model_file_write_text("config.json", "[]");
    assert_refused(LS_ERR_FORMAT, "not an object");
    write_config("");
    assert_refused(LS_ERR_IO, "neither " WEIGHTS);
    model_file_write_text("pytorch_model.bin", "PK");
    assert_refused(LS_ERR_UNSUPPORTED, "PyTorch pickles");
    model_file_write_text(WEIGHTS, "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(LS_ERR_FORMAT, WEIGHTS " is a Git LFS pointer");
    safetensors_write_raw(WEIGHTS, "{}", NULL, 0);
    assert_refused(LS_ERR_FORMAT, "no tensors");
}

static void assert_record_refused(const char *record, ls_status status, const char *words) {
    const char *first = "{'a': {'dtype': 'F32', 'shape': [], 'data_offsets': [0, 4]}, 'b': {";
    safetensors_write_raw(WEIGHTS, quoted(first, record, "}}"), table, sizeof table);
    assert_refused(status, words);
}

static void bad_records_are_refused(void **state) {
    (void)state;
    static const char *const senseless[] = {
        "",
        "'dtype': 'F32', 'shape': [1]",
        "'dtype': 'F32', 'data_offsets': [4, 8]",
        "'dtype': 'F32', 'shape': [2], 'data_offsets': [4, 8]",
        "'dtype': 'F32', 'shape': [1], 'data_offsets': [-4, 0]",
        "'dtype': 'F32', 'shape': [-1, -1], 'data_offsets': [4, 8]",
        "'dtype': 'F32', 'shape': [4294967296, 4294967296], 'data_offsets': [4, 4]",
    };
    write_config("");
    for (size_t i = 0; i < LS_COUNT(senseless); i++) assert_record_refused(senseless[i], LS_ERR_FORMAT, "tensor b");
    assert_record_refused("'dtype': 'F16', 'shape': [2], 'data_offsets': [2, 6]", LS_ERR_FORMAT, "a and b overlap");
    assert_record_refused("'dtype': 'F8_E5M2'", LS_ERR_UNSUPPORTED, "type F8_E5M2");
}

static void cuts_are_refused_and_damage_is_survived(void **state) {
    (void)state;
    write_config(BITNET(""));
    write_packed("F32", &(float){2}, 4);
    assert_any_damage_survived(model_folder(), model_file_path(WEIGHTS));
    assert_every_cut_refused(model_folder(), model_file_path(WEIGHTS));
    write_packed("F32", &(float){2}, 4);
    assert_every_cut_refused(model_folder(), model_file_path("config.json"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(windows_are_read_in_each_form),
        model_file_test(absent_and_null_settings_take_the_defaults),
        model_file_test(given_settings_are_read),
        model_file_test(rope_is_read_in_the_old_and_the_new_form),
        model_file_test(settings_that_would_run_wrongly_are_refused),
        model_file_test(keys_that_could_matter_are_refused_by_name),
        model_file_test(keys_that_the_class_would_ignore_change_nothing),
        model_file_test(biases_that_the_config_denies_are_refused),
        model_file_test(tensors_get_their_gguf_names),
        model_file_test(a_tied_table_may_have_either_name_or_both),
        model_file_test(shards_are_read_from_the_folder_alone),
        model_file_test(weight_scale_divides_or_multiplies),
        model_file_test(master_weights_are_rounded_in_projections_only),
        model_file_test(ternary_weights_must_match_their_config),
        model_file_test(missing_and_foreign_files_are_named),
        model_file_test(bad_records_are_refused),
        model_file_test(cuts_are_refused_and_damage_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
