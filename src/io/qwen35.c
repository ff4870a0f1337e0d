/* How files describe Qwen3.5, in its dense sizes. */
#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/loader.h"
#include "io/safetensors/config.h"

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

/* A list of the recurrent layers overrides the interval, and must keep to one. */
static void set_recurrent_layers(ls_keys *k, const char *key, const bool *recurrent, ls_config *c) {
    const uint32_t layers = LS_MIN(c->layers, LS_MAX_LAYERS);
    const bool *first_full = memchr(recurrent, false, layers);
    c->attention_period = 1 + (first_full ? (uint32_t)(first_full - recurrent) : layers);
    for (uint32_t i = 0; i < layers; i++)
        if (recurrent[i] == ls_config_attends(c, i))
            ls_keys_refuse(k, key, ls_str_of("irregular"), "full attention at a fixed interval, and linear between");
}

static void read_folder(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_rope(k, family, ls_keys_section(k, "rope_parameters"), c);
    /* The first is also the convolution's activation, which the delta net's kernels fix. */
    static const char *const activations[] = {"hidden_act", "output_gate_type"};
    ls_str name;
    for (size_t i = 0; i < LS_COUNT(activations); i++)
        if (ls_keys_text(k, activations[i], &name) && !ls_name_matches(name, "silu swish"))
            ls_keys_refuse(k, activations[i], name, "silu");
    ls_keys_expect(k, "linear_value_head_dim", c->delta.size, "the same as linear_key_head_dim");
    bool recurrent[LS_MAX_LAYERS] = {false};
    if (ls_folder_read_layer_types(k, c, "linear_attention", recurrent))
        set_recurrent_layers(k, "layer_types", recurrent, c);
}

static void read_gguf(ls_keys *k, const ls_family *family, ls_config *c) {
    ls_gguf_read_decoder(k, family, c);
    ls_keys_expect(k, "ssm.inner_size", (double)c->delta.value_heads * c->delta.size, "values of the size of its keys");
    ls_keys_expect_bool(k, "ssm.v_head_reordered", true, "its value heads in llama.cpp's order");
    bool recurrent[LS_MAX_LAYERS] = {false};
    ls_gguf_array flags = ls_keys_integers(k, "attention.recurrent_layers");
    if (!flags.count) return;
    for (size_t i = 0; i < LS_MAX_LAYERS && flags.count; i++) recurrent[i] = ls_gguf_next_integer(&flags);
    set_recurrent_layers(k, "attention.recurrent_layers", recurrent, c);
}

/* Other runners want the last two keys. */
static void write_gguf(ls_key_writer *w, const ls_config *c) {
    const int32_t pairs = (int32_t)c->rotated / 2, sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    ls_gguf_write_decoder(w, c);
    ls_gguf_write_size(w, "ssm.inner_size", c->delta.value_heads * c->delta.size);
    ls_gguf_put_array(w->gguf, ls_gguf_key_name(w, "rope.dimension_sections"), LS_GGUF_I32, LS_COUNT(sections));
    ls_gguf_add_bytes(w->gguf, sections, sizeof sections);
}

const ls_family ls_family_qwen35 = {
    .pass = LS_PASS_QWEN35,
    .traits = LS_FOLDER_NORMS_LESS_ONE,
    .gguf_names = {"qwen35"},
    .model_type = "qwen3_5_text",
    .multimodal_type = "qwen3_5",
    .classes = "Qwen3_5ForCausalLM Qwen3_5ForConditionalGeneration",
    /* M-RoPE shares the pairs among time, height and width, which for text are the same. */
    .harmless = "*mrope_* rope.dimension_sections rope.section_order attn_output_gate language_model_only",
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
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = write_gguf,
    .adapt_folder = adapt_folder,
    .defaults = {"qwen35", LS_SIZES(32, 4096, 12288, 16, 248320, 32768), .kv_heads = 4, .head_size = 256,
                 .norm_epsilon = 1e-6F, .rope.base = 1e4, .rotated = 64, .attention_period = 4, .delta = {16, 32, 128},
                 .taps = LS_TAPS},
};
