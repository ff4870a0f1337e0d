/* How files describe Qwen3.5, in its dense sizes. */
#include "io/loader.h"

#include <stddef.h>

/* A folder has the value heads of each key head together, and A as a logarithm. */
static ls_status adapt_folder(ls_source *source, const char *path, ls_error *err) {
    const ls_delta_heads h = source->config.delta;
    const size_t keys = (size_t)2 * h.key_heads * h.size;
    const struct {
        const char *name;
        bool by_rows;
        size_t first, size;
    } by_value_head[] = {
        {"attn_qkv.weight", true, keys, h.size},
        {"ssm_conv1d.weight", true, keys, h.size},
        {"attn_gate.weight", true, 0, h.size},
        {"ssm_alpha.weight", true, 0, 1},
        {"ssm_beta.weight", true, 0, 1},
        {"ssm_a", false, 0, 1},
        {"ssm_dt.bias", false, 0, 1},
        {"ssm_out.weight", false, 0, h.size},
    };
    for (ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++) {
        ls_tensor *t = &entry->tensor;
        t->logarithm = ls_is_in_layer(t->name, "ssm_a");
        if (ls_is_in_layer(t->name, "ssm_norm.weight")) t->less_one = false;
        for (size_t i = 0; i < sizeof by_value_head / sizeof *by_value_head && h.value_heads > h.key_heads; i++) {
            if (!ls_is_in_layer(t->name, by_value_head[i].name)) continue;
            if (!ls_layout_is_float(t->format->layout))
                return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: tensor %s is packed; use the model's BF16 weights", path,
                               t->name);
            *(by_value_head[i].by_rows ? &t->grouped_rows : &t->grouped_columns) =
                (ls_grouped_heads){by_value_head[i].first, by_value_head[i].size, h.key_heads};
        }
    }
    return LS_OK;
}

const ls_family ls_family_qwen35 = {
    .pass = LS_PASS_QWEN35,
    .traits = LS_PARTIAL_ROPE | LS_FOLDER_NORMS_LESS_ONE,
    .gguf_names = {"qwen35"},
    .model_types = {"qwen3_5_text", "qwen3_5"},
    .modules = (const ls_alias[]){{"post_attention_layernorm", "post_attention_norm"},
                                  {"linear_attn.in_proj_qkv", "attn_qkv"},
                                  {"linear_attn.in_proj_z", "attn_gate"},
                                  {"linear_attn.in_proj_b", "ssm_beta"},
                                  {"linear_attn.in_proj_a", "ssm_alpha"},
                                  {"linear_attn.conv1d", "ssm_conv1d"},
                                  {"linear_attn.norm", "ssm_norm"},
                                  {"linear_attn.out_proj", "ssm_out"},
                                  {NULL, NULL}},
    .parameters =
        (const ls_alias[]){{"linear_attn.A_log", "ssm_a"}, {"linear_attn.dt_bias", "ssm_dt.bias"}, {NULL, NULL}},
    .sizes =
        (const ls_size_key[]){
            {"ssm.group_count", "linear_num_key_heads", offsetof(ls_config, delta.key_heads), false},
            {"ssm.time_step_rank", "linear_num_value_heads", offsetof(ls_config, delta.value_heads), false},
            {"ssm.state_size", "linear_key_head_dim", offsetof(ls_config, delta.size), false},
            {"ssm.conv_kernel", "linear_conv_kernel_dim", offsetof(ls_config, taps), false},
            {"full_attention_interval", "full_attention_interval", offsetof(ls_config, attention_period), true},
            {NULL, NULL, 0, false}},
    .adapt_folder = adapt_folder,
    .defaults = {"qwen35", LS_SIZES(32, 4096, 12288, 16, 248320, 32768), .kv_heads = 4, .head_size = 256,
                 .norm_epsilon = 1e-6F, .rope.base = 1e4, .rotated = 64, .attention_period = 4, .delta = {16, 32, 128},
                 .taps = LS_TAPS},
};
