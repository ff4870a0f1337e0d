#include "io/family.h"

#include <string.h>

/* Also SmolLM2, Falcon-E and Falcon3. */
static const ls_family llama = {
    .traits = LS_GGUF_INTERLEAVES,
    .gguf_names = {"llama"},
    .model_types = {"llama"},
    .defaults = {"llama", LS_SIZES(32, 4096, 11008, 32, 32000, 2048), .norm_epsilon = 1e-6F, .rope.base = 1e4},
};

static const ls_family bitnet = {
    .traits = LS_SUB_NORMS,
    .gguf_names = {"bitnet-b1.58", "bitnet-25", "bitnet"},
    .model_types = {"bitnet"},
    .defaults = {"bitnet", LS_SIZES(30, 2560, 6912, 20, 128256, 2048), .kv_heads = 5, .norm_epsilon = 1e-5F,
                 .activation = LS_RELU_SQUARED, .rope.base = 5e5},
};

/* Also Qwen2.5. */
static const ls_family qwen2 = {
    .traits = LS_QKV_BIASES | LS_WINDOWS,
    .gguf_names = {"qwen2"},
    .model_types = {"qwen2"},
    .defaults = {"qwen2", LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .norm_epsilon = 1e-6F,
                 .rope.base = 1e4, .window = 4096},
};

static const ls_family qwen3 = {
    .traits = LS_HEAD_NORMS | LS_WINDOWS,
    .gguf_names = {"qwen3"},
    .model_types = {"qwen3"},
    .defaults = {"qwen3", LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .head_size = 128,
                 .norm_epsilon = 1e-6F, .rope.base = 1e4, .window = 4096},
};

static const ls_family gemma3 = {
    .traits = LS_HEAD_NORMS | LS_POST_NORMS | LS_SCALED_EMBEDDING | LS_WINDOWS | LS_FOLDER_NORMS_LESS_ONE,
    .gguf_names = {"gemma3"},
    .model_types = {"gemma3_text", "gemma3"},
    .modules = (const ls_alias[]){{"post_attention_layernorm", "post_attention_norm"},
                                  {"pre_feedforward_layernorm", "ffn_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"},
                                  {NULL, NULL}},
    .settings = (const ls_alias[]){{"hidden_activation", "hidden_act"}, {NULL, NULL}},
    .window_period = 6,
    .defaults = {"gemma3", LS_SIZES(26, 2304, 9216, 8, 262208, 131072), .kv_heads = 4, .head_size = 256,
                 .norm_epsilon = 1e-6F, .activation = LS_GELU, .tied_head = true, .rope.base = 1e6,
                 .window_rope_base = 1e4, .attention_scale = 0.0625F, .window = 4096},
};

static const ls_family gpt2 = {
    .pass = LS_PASS_GPT2,
    .traits = LS_FOLDER_TRANSPOSES,
    .gguf_names = {"gpt2"},
    .model_types = {"gpt2"},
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
    .settings = (const ls_alias[]){{"n_layer", "num_hidden_layers"},
                                   {"n_embd", "hidden_size"},
                                   {"n_inner", "intermediate_size"},
                                   {"n_head", "num_attention_heads"},
                                   {"n_positions", "max_position_embeddings"},
                                   {"layer_norm_epsilon", "rms_norm_eps"},
                                   {"activation_function", "hidden_act"},
                                   {NULL, NULL}},
    .defaults = {"gpt2", LS_SIZES(12, 768, 0, 12, 50257, 1024), .norm_epsilon = 1e-5F, .activation = LS_GELU,
                 .tied_head = true, .rope.base = 1e4},
};

const ls_family *const ls_families[] = {
    &llama, &bitnet, &qwen2, &qwen3, &ls_family_qwen35, &gemma3, &gpt2, &ls_family_gpt_oss, NULL};

const ls_family *ls_family_named(const char *architecture) {
    const ls_family *const *family = ls_families;
    while (family[1] && strcmp((*family)->defaults.architecture, architecture) != 0) family++;
    return *family;
}
