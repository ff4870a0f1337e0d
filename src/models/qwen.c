/* Qwen2 and Qwen2.5 are Llama with biases on Q, K and V. Qwen3 has norms of Q and K instead, and may have experts. */
#include "models/llama.h"

static void build_qwen2(ls_builder *b, const ls_config *c) { ls_llama_build(b, c, LS_QKV_BIASES); }
static void build_qwen3(ls_builder *b, const ls_config *c) { ls_llama_build(b, c, LS_HEAD_NORMS); }

static void read_folder(ls_keys *k, ls_config *c) {
    ls_llama_read_folder(k, c);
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
static void read_gguf(ls_keys *k, ls_config *c) {
    ls_llama_read_gguf(k, c);
    ls_gguf_read_windows(k, c, 0);
}

static const ls_shape qwen2_shapes[] = {
    {"tiny-qwen2", 160, 288, 2, 4, 2, 40, 515, 2048, 1e6F, 1e-6F, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_qwen2 = {
    .name = "qwen2",
    .gguf_names = {"qwen2"},
    .pre_tokenizer = "qwen2",
    .model_type = "qwen2",
    .classes = "Qwen2ForCausalLM",
    .harmless = "attention_bias qkv_bias use_parallel_residual",
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_gguf = ls_llama_split_fused,
    .build = build_qwen2,
    .shapes = qwen2_shapes,
    .defaults = {LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .norm_epsilon = 1e-6F, .rope.base = 1e4,
                 .window = 4096},
};

static const ls_shape qwen3_shapes[] = {
    {"qwen3-0.6b", 1024, 3072, 28, 16, 8, 128, 151936, 40960, 1e6F, 1e-6F, .tied_head = true},
    {"tiny-qwen3", 256, 512, 2, 4, 2, 128, 515, 2048, 1e6F, 1e-6F, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_qwen3 = {
    .name = "qwen3",
    .gguf_names = {"qwen3"},
    .pre_tokenizer = "qwen2",
    .model_type = "qwen3",
    .classes = "Qwen3ForCausalLM",
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_gguf = ls_llama_split_fused,
    .build = build_qwen3,
    .shapes = qwen3_shapes,
    .defaults = {LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .head_size = 128, .norm_epsilon = 1e-6F,
                 .rope.base = 1e4, .window = 4096},
};

static void read_moe_folder(ls_keys *k, ls_config *c) {
    ls_llama_read_folder(k, c);
    ls_experts_read_folder(k, c);
    ls_keys_size(k, "num_local_experts", &c->experts); /* the class's other name for num_experts */
    ls_keys_expect_bool(k, "use_qk_norm", true, "norms of Q and K");
    bool normalized = false;
    ls_keys_bool(k, "norm_topk_prob", &normalized);
    if (!normalized) ls_keys_refuse(k, "norm_topk_prob", ls_str_of("not true"), "experts' weights that sum to 1");
}

static const ls_shape qwen3_moe_shapes[] = {
    {"qwen3-30b-a3b", 2048, 768, 48, 32, 4, 128, 151936, 40960, 1e6F, 1e-6F, .experts = {128, 8}},
    {"tiny-qwen3-moe", 256, 96, 2, 4, 2, 32, 515, 2048, 1e6F, 1e-6F, .experts = {19, 8}},
    {0},
};

const ls_architecture ls_architecture_qwen3_moe = {
    .name = "qwen3moe",
    .gguf_names = {"qwen3moe"},
    .pre_tokenizer = "qwen2",
    .model_type = "qwen3_moe",
    .classes = "Qwen3MoeForCausalLM",
    .modules = (const ls_alias[]){LS_ROUTER_MODULE, {0}},
    .parameters = (const ls_alias[]){LS_EXPERT_PARAMETERS, {0}},
    .expert_modules = ls_expert_modules,
    .folder_floats_only = true,
    .sizes = (const ls_size_key[]){LS_EXPERT_SIZES, {0}},
    .read_folder = read_moe_folder,
    .read_gguf = ls_llama_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_folder = ls_experts_adapt_folder,
    .adapt_gguf = ls_llama_split_fused,
    .build = build_qwen3,
    .shapes = qwen3_moe_shapes,
    .defaults = {LS_SIZES(24, 2048, 768, 32, 151936, 32768), .kv_heads = 4, .norm_epsilon = 1e-6F, .rope.base = 1e4,
                 .experts = 128, .experts_per_token = 8},
};
