#include "io/family.h"

#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/safetensors/config.h"
#include "quant/layout.h"

static void ls_llama_read_folder(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_rope(k, family, ls_keys_section(k, "rope_parameters"), c);
    ls_config_read_activation(k, "hidden_act", c);
}

static void ls_llama_read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_gguf_read_decoder(k, family, c);
    ls_gguf_read_activation(k, c);
}

/* Also SmolLM2, Falcon-E and Falcon3. */
static const ls_family llama = {
    .traits = LS_GGUF_INTERLEAVES | LS_GGUF_MAY_LACK_ROPE_BASE,
    .gguf_names = {"llama"},
    .model_type = "llama",
    .classes = "LlamaForCausalLM LLaMAForCausalLM",
    .read_folder = ls_llama_read_folder,
    .read_gguf = ls_llama_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .defaults = {"llama", LS_SIZES(32, 4096, 11008, 32, 32000, 2048), .norm_epsilon = 1e-6F, .rope.base = 1e4},
};

/* Hardly any file names its activation. The name `bitnet` was made for models with SiLU and Llama 2's SentencePiece
 * vocabulary, but is also given to conversions of b1.58 2B-4T, which has neither. */
static void bitnet_read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_str tokenizer = {0};
    ls_keys_check(k, ls_gguf_get_string(k->gguf, "tokenizer.ggml.model", &tokenizer, k->err));
    if (strcmp(k->prefix, "bitnet.") == 0 && ls_str_is(tokenizer, "llama")) c->activation = LS_SILU;
    ls_llama_read_gguf(k, family, c);
}

static const ls_family bitnet = {
    .traits = LS_SUB_NORMS,
    .gguf_names = {"bitnet-b1.58", "bitnet-25", "bitnet"},
    .model_type = "bitnet",
    .classes = "BitNetForCausalLM",
    .read_folder = ls_llama_read_folder,
    .read_gguf = bitnet_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .defaults = {"bitnet", LS_SIZES(30, 2560, 6912, 20, 128256, 2048), .kv_heads = 5, .norm_epsilon = 1e-5F,
                 .activation = LS_RELU_SQUARED, .rope.base = 5e5},
};

static void qwen_read_folder(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_llama_read_folder(k, family, c);
    bool used = false;
    int64_t first = 28; /* the class's default */
    ls_keys_bool(k, "use_sliding_window", &used);
    ls_keys_integer(k, "max_window_layers", &first);
    if (ls_keys_is_null(k, "sliding_window") || !used) {
        c->window = 0;
        ls_folder_read_layer_types(k, c, NULL, c->windowed);
        return;
    }
    for (uint32_t i = 0; i < LS_MIN(c->layers, LS_MAX_LAYERS); i++) c->windowed[i] = i >= first;
    ls_folder_read_windows(k, c);
}

/* llama.cpp has no windows for Qwen, so only Lockstep's own files name any. */
static void qwen_read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_llama_read_gguf(k, family, c);
    ls_gguf_read_windows(k, c, 0);
}

/* Also Qwen2.5. */
static const ls_family qwen2 = {
    .traits = LS_QKV_BIASES,
    .gguf_names = {"qwen2"},
    .model_type = "qwen2",
    .classes = "Qwen2ForCausalLM",
    .harmless = "attention_bias qkv_bias use_parallel_residual",
    .read_folder = qwen_read_folder,
    .read_gguf = qwen_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .defaults = {"qwen2", LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .norm_epsilon = 1e-6F,
                 .rope.base = 1e4, .window = 4096},
};

static const ls_family qwen3 = {
    .traits = LS_HEAD_NORMS,
    .gguf_names = {"qwen3"},
    .model_type = "qwen3",
    .classes = "Qwen3ForCausalLM",
    .read_folder = qwen_read_folder,
    .read_gguf = qwen_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .defaults = {"qwen3", LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .head_size = 128,
                 .norm_epsilon = 1e-6F, .rope.base = 1e4, .window = 4096},
};

/* Its two kinds of layer have a RoPE each, and only the global layers' can be scaled. */
static void gemma3_read_rope(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_keys both = ls_keys_section(k, "rope_parameters"), scaling = ls_keys_section(k, "rope_scaling");
    ls_keys local = ls_keys_section(&both, "sliding_attention");
    const ls_keys global = ls_keys_section(&both, "full_attention");
    if (ls_keys_has(&scaling, "type")) ls_keys_require(&scaling, "rope_type"); /* the class ignores the older name */
    ls_folder_read_rope(k, family, global, c);
    ls_keys_number(k, "rope_local_base_freq", &c->window_rope_base);
    ls_keys_number(&local, "rope_theta", &c->window_rope_base);
    ls_str type;
    if (ls_keys_text(&local, "rope_type", &type) && !ls_str_is(type, "default"))
        ls_keys_refuse(&local, "rope_type", type, "the default there");
    ls_keys_refuse_unread(&local, (ls_unread){0});
    ls_keys_expect(&both, "rope_theta", c->rope.base, "its base under full_attention");
    ls_keys_refuse_unread(&both, (ls_unread){.harmless = {"rope_type"}, .repeats = global.json});
}

static void gemma3_read_folder(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_folder_read_decoder(k, c);
    gemma3_read_rope(k, family, c);
    ls_config_read_activation(k, "hidden_activation", c);
    float size = 0;
    if (ls_keys_float(k, "query_pre_attn_scalar", &size)) c->attention_scale = 1 / sqrtf(size);
    uint32_t period = family->window_period;
    ls_keys_size(k, "sliding_window_pattern", &period);
    ls_config_set_period(c, period);
    ls_folder_read_windows(k, c);
}

/* GGUF files do not give the scores' scale. The 27B's is by its width over its heads, and the others' the usual one. */
static float gemma3_gguf_scale(const ls_config *c) {
    enum { LAYERS_OF_27B = 62 };
    const uint32_t share = c->width / c->heads;
    return c->layers == LAYERS_OF_27B && share ? 1 / sqrtf((float)share) : 0;
}

static void gemma3_read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_llama_read_gguf(k, family, c);
    ls_keys_number(k, "rope.freq_base_swa", &c->window_rope_base);
    c->attention_scale = gemma3_gguf_scale(c);
    ls_gguf_read_attention_scale(k, c);
    ls_gguf_read_windows(k, c, family->window_period);
}

static void gemma3_write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_decoder(w, c);
    ls_gguf_write_number(w, "rope.freq_base_swa", c->window_rope_base);
    ls_gguf_write_attention_scale(w, c, gemma3_gguf_scale(c));
}

static const ls_family gemma3 = {
    .traits = LS_HEAD_NORMS | LS_POST_NORMS | LS_SCALED_EMBEDDING | LS_FOLDER_NORMS_LESS_ONE,
    .gguf_names = {"gemma3"},
    .model_type = "gemma3_text",
    .multimodal_type = "gemma3",
    .classes = "Gemma3ForCausalLM Gemma3ForConditionalGeneration",
    .harmless = "hidden_act",
    .modules = (const ls_alias[]){{"post_attention_layernorm", "post_attention_norm"},
                                  {"pre_feedforward_layernorm", "ffn_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"},
                                  {NULL, NULL}},
    .read_folder = gemma3_read_folder,
    .read_gguf = gemma3_read_gguf,
    .write_gguf = gemma3_write_gguf,
    .window_period = 6,
    .defaults = {"gemma3", LS_SIZES(26, 2304, 9216, 8, 262208, 131072), .kv_heads = 4, .head_size = 256,
                 .norm_epsilon = 1e-6F, .activation = LS_GELU, .tied_head = true, .rope.base = 1e6,
                 .window_rope_base = 1e4, .attention_scale = 0.0625F, .window = 4096},
};

static void gpt2_read_folder(ls_keys *k, const ls_family *family, ls_config *c) {
    (void)family;
    const struct {
        const char *key, *alias;
        uint32_t *size;
    } sizes[] = {{"n_layer", "num_hidden_layers", &c->layers},
                 {"n_embd", "hidden_size", &c->width},
                 {"n_head", "num_attention_heads", &c->heads},
                 {"n_positions", "max_position_embeddings", &c->context_length}};
    for (size_t i = 0; i < LS_COUNT(sizes); i++) {
        ls_keys_size(k, sizes[i].key, sizes[i].size);
        ls_keys_size(k, sizes[i].alias, sizes[i].size);
    }
    if (!ls_keys_size(k, "n_inner", &c->ffn_width)) c->ffn_width = 4 * LS_MIN(c->width, LS_MAX_COLUMNS);
    c->kv_heads = c->heads;
    c->head_size = c->width / c->heads;
    ls_keys_float(k, "layer_norm_epsilon", &c->norm_epsilon);
    ls_config_read_activation(k, "activation_function", c);
    bool scaled = true;
    if (ls_keys_bool(k, "scale_attn_weights", &scaled) && !scaled) c->attention_scale = 1;
}

static void gpt2_read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    (void)family;
    ls_keys_require(k, "attention.layer_norm_epsilon");
    ls_keys_float(k, "attention.layer_norm_epsilon", &c->norm_epsilon);
    ls_gguf_read_activation(k, c);
    ls_gguf_read_attention_scale(k, c);
}

static void gpt2_write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_number(w, "attention.layer_norm_epsilon", c->norm_epsilon);
    ls_gguf_write_attention_scale(w, c, 0);
}

static const ls_family gpt2 = {
    .pass = LS_PASS_GPT2,
    .traits = LS_FOLDER_TRANSPOSES,
    .gguf_names = {"gpt2"},
    .model_type = "gpt2",
    .classes = "GPT2LMHeadModel",
    .harmless = "n_ctx n_special predict_special_tokens summary_* reorder_and_upcast_attn attention_bias mlp_bias",
    .modules = (const ls_alias[]){{"wte", "token_embd"},
                                  {"wpe", "position_embd"},
                                  {"ln_f", "output_norm"},
                                  {"ln_1", "attn_norm"},
                                  {"ln_2", "ffn_norm"},
                                  {"attn.c_attn", "attn_qkv"},
                                  {"attn.c_proj", "attn_output"},
                                  {"mlp.c_fc", "ffn_up"},
                                  {"mlp.c_proj", "ffn_down"},
                                  {NULL, NULL}},
    .read_folder = gpt2_read_folder,
    .read_gguf = gpt2_read_gguf,
    .write_gguf = gpt2_write_gguf,
    .defaults = {"gpt2", LS_SIZES(12, 768, 0, 12, 50257, 1024), .norm_epsilon = 1e-5F, .activation = LS_GELU,
                 .tied_head = true, .rope = {.base = 1e4, .factor = 1}},
};

const ls_family *const ls_families[] = {
    &llama, &bitnet, &qwen2, &qwen3, &ls_family_qwen35, &gemma3, &gpt2, &ls_family_gpt_oss, NULL};

const ls_family *ls_family_named(const char *architecture) {
    const ls_family *const *family = ls_families;
    while (family[1] && strcmp((*family)->defaults.architecture, architecture) != 0) family++;
    return *family;
}
