/* Every architecture. A family that is Llama with small changes is one row here, and has no code: it gives its names,
 * its traits (llama.h) and its class's defaults, which say whether it has experts, windows or partial RoPE. */
#include "models/llama.h"
#include "models/model.h"

#define OWN_FILE(name) &ls_architecture_##name,
#define LIKE_LLAMA(...) &(const ls_architecture){LS_LLAMA_HOOKS, __VA_ARGS__},
#define LIST(type, ...) ((const type[]){__VA_ARGS__, {0}})

#define MISTRAL                                                                                                        \
    .multimodal_type = "mistral3", .gguf_interleaves = true, .window_period = LS_EVERY_LAYER,                          \
    .harmless = "*projector_* vision_feature_layer spatial_merge_size image_token_index llama_4_scaling_beta "         \
                "max_position_embeddings"

/* clang-format off */
const ls_architecture *const ls_all_architectures[] = {
    LS_EACH_ARCHITECTURE(OWN_FILE)

    LIKE_LLAMA(.name = "mistral", .gguf_names = {"llama"}, .model_type = "mistral", MISTRAL,
        .classes = "MistralForCausalLM Mistral3ForConditionalGeneration",
        .defaults = {LS_SIZES(32, 4096, 14336, 32, 32000, 131072), .kv_heads = 8, .norm_epsilon = 1e-6F,
                     .rope.base = 1e4, .window = 4096},
        .shapes = LIST(ls_shape, {"tiny-mistral", 96, 160, 2, 4, 1, 32, 515, 2048, 1e4F, 1e-5F, .window = 21}))

    LIKE_LLAMA(.name = "mistral3", .gguf_names = {"mistral3"}, .model_type = "ministral3", MISTRAL,
        .classes = "Ministral3ForCausalLM Mistral3ForConditionalGeneration", .pre_tokenizer = "tekken",
        .traits = LS_QUERY_TEMPERATURE,
        .defaults = {LS_SIZES(34, 4096, 14336, 32, 131072, 262144), .kv_heads = 8, .head_size = 128,
                     .norm_epsilon = 1e-5F, .rope.base = 1e6, .window = LS_MAX_CONTEXT},
        .shapes = LIST(ls_shape, {"ministral3-3b", 3072, 9216, 26, 32, 8, 128, 131072, 16384, 1e6F, 1e-5F, .tied_head = true}))

    LIKE_LLAMA(.name = "smollm3", .gguf_names = {"smollm3"}, .model_type = "smollm3", .classes = "SmolLM3ForCausalLM",
        .gguf_interleaves = true,
        .sizes = LIST(ls_size_key,
            {"no_rope_layer_interval", "no_rope_layer_interval", offsetof(ls_config, no_rope_interval), true}),
        .defaults = {LS_SIZES(36, 2048, 11008, 16, 128256, 32768), .kv_heads = 4, .norm_epsilon = 1e-6F,
                     .tied_head = true, .rope.base = 2e6, .no_rope_interval = 4},
        .shapes = LIST(ls_shape,
            {"smollm3-3b", 2048, 11008, 36, 16, 4, 128, 128256, 65536, 5e6F, 1e-6F, .tied_head = true},
            {"tiny-smollm3", 96, 160, 5, 4, 2, 32, 515, 2048, 5e6F, 1e-6F, .tied_head = true}))

    LIKE_LLAMA(.name = "phi3", .gguf_names = {"phi3"}, .model_type = "phi3", .classes = "Phi3ForCausalLM",
        .traits = LS_FUSED_GATE, .folder_floats_only = true, .gguf_may_lack_rope_base = true,
        .window_period = LS_EVERY_LAYER,
        .modules = LIST(ls_alias, {"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}),
        .fixed = LIST(ls_fixed_key, {"full_attn_mod", 1, "the same attention in every layer"},
                                    {"interpolate_factor", 1, "positions as they are"}),
        .defaults = {LS_SIZES(32, 3072, 8192, 32, 32064, 4096), .head_size = 96, .norm_epsilon = 1e-5F,
                     .rope.base = 1e4, .window = LS_MAX_CONTEXT, .rotary_dim = 96},
        .shapes = LIST(ls_shape,
            {"phi-4-mini", 3072, 8192, 32, 24, 8, 128, 200064, 131072, 1e4F, 1e-5F, .tied_head = true, .rotary_dim = 96},
            {"tiny-phi3", 192, 160, 2, 2, 2, 96, 515, 2048, 1e4F, 1e-5F, .window = 21, .rotary_dim = 72}))

    LIKE_LLAMA(.name = "qwen2", .gguf_names = {"qwen2"}, .model_type = "qwen2", .classes = "Qwen2ForCausalLM",
        .traits = LS_QKV_BIASES | LS_SWITCHED_WINDOW, .pre_tokenizer = "qwen2",
        .harmless = "attention_bias qkv_bias use_parallel_residual",
        .defaults = {LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .norm_epsilon = 1e-6F,
                     .rope.base = 1e4, .window = 4096},
        .shapes = LIST(ls_shape, {"tiny-qwen2", 160, 288, 2, 4, 2, 40, 515, 2048, 1e6F, 1e-6F, .tied_head = true}))

    LIKE_LLAMA(.name = "qwen3", .gguf_names = {"qwen3"}, .model_type = "qwen3", .classes = "Qwen3ForCausalLM",
        .traits = LS_HEAD_NORMS | LS_SWITCHED_WINDOW, .pre_tokenizer = "qwen2", .may_embed = true,
        .defaults = {LS_SIZES(32, 4096, 22016, 32, 151936, 32768), .kv_heads = 32, .head_size = 128,
                     .norm_epsilon = 1e-6F, .rope.base = 1e4, .window = 4096},
        .shapes = LIST(ls_shape,
            {"qwen3-0.6b", 1024, 3072, 28, 16, 8, 128, 151936, 40960, 1e6F, 1e-6F, .tied_head = true},
            {"tiny-qwen3", 256, 512, 2, 4, 2, 128, 515, 2048, 1e6F, 1e-6F, .tied_head = true},
            {"tiny-qwen3-embedding", 96, 160, 2, 4, 2, 32, 515, 2048, 1e6F, 1e-6F, .pooling = LS_POOLING_LAST}))

    LIKE_LLAMA(.name = "qwen3moe", .gguf_names = {"qwen3moe"}, .model_type = "qwen3_moe",
        .classes = "Qwen3MoeForCausalLM", .traits = LS_HEAD_NORMS, .pre_tokenizer = "qwen2", .folder_floats_only = true,
        .modules = LIST(ls_alias, LS_ROUTER_MODULE), .parameters = LIST(ls_alias, LS_EXPERT_PARAMETERS),
        .expert_modules = ls_expert_modules, .sizes = LIST(ls_size_key, LS_EXPERT_SIZES),
        .defaults = {LS_SIZES(24, 2048, 768, 32, 151936, 32768), .kv_heads = 4, .norm_epsilon = 1e-6F,
                     .rope.base = 1e4, .experts = 128, .experts_per_token = 8},
        .shapes = LIST(ls_shape,
            {"qwen3-30b-a3b", 2048, 768, 48, 32, 4, 128, 151936, 40960, 1e6F, 1e-6F, .experts = {128, 8}},
            {"tiny-qwen3-moe", 256, 96, 2, 4, 2, 32, 515, 2048, 1e6F, 1e-6F, .experts = {19, 8}}))

    NULL};
/* clang-format on */
