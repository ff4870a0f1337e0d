/* Phi-3 and Phi-4 are Llama with fused matrices. Some have a sliding window, or RoPE over a part of each head. */
#include "io/regroup.h"
#include "models/llama.h"

static ls_status split_fused(ls_source *source, const char *path, ls_error *err) {
    const size_t size = source->config.intermediate_size;
    const ls_fusion gate_up = {"ffn_up", .parts = {{"ffn_gate", size}, {LS_UP_HALF, size}}};
    if (!ls_source_find_in_layer(source, 0, "ffn_gate", "weight")) LS_TRY(ls_source_split(source, &gate_up, path, err));
    return ls_llama_split_fused(source, path, err);
}

static void read_folder(ls_keys *k, ls_config *c) {
    c->head_size = 0; /* the default is only there to say that RoPE turns it all */
    ls_llama_read_folder(k, c);
    ls_folder_read_common_window(k, c, 0);
    ls_keys_expect(k, "full_attn_mod", 1, "the same attention in every layer");
    ls_keys_expect(k, "interpolate_factor", 1, "positions as they are");
}

static void read_gguf(ls_keys *k, ls_config *c) {
    ls_llama_read_gguf(k, c);
    ls_gguf_read_windows(k, c, LS_EVERY_LAYER);
    if (c->window >= c->context_length) ls_config_set_window(c, 0);
}

static const ls_shape shapes[] = {
    {"phi-4-mini", 3072, 8192, 32, 24, 8, 128, 200064, 131072, 1e4F, 1e-5F, .tied_head = true, .rotary_dim = 96},
    {"tiny-phi3", 192, 160, 2, 2, 2, 96, 515, 2048, 1e4F, 1e-5F, .window = 21, .rotary_dim = 72},
    {0},
};

const ls_architecture ls_architecture_phi3 = {
    .name = "phi3",
    .gguf_names = {"phi3"},
    .model_type = "phi3",
    .classes = "Phi3ForCausalLM",
    .modules = (const ls_alias[]){{"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}, {0}},
    .folder_floats_only = true,
    .adapt_folder = split_fused,
    .adapt_gguf = split_fused,
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .gguf_may_lack_rope_base = true,
    .window_period = LS_EVERY_LAYER,
    .build = ls_llama_build_plain,
    .shapes = shapes,
    .defaults = {LS_SIZES(32, 3072, 8192, 32, 32064, 4096), .head_size = 96, .norm_epsilon = 1e-5F, .rope.base = 1e4,
                 .window = 4096, .rotary_dim = 96},
};
