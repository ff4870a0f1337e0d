/* gpt-oss: attention with sinks, and then a few of many experts. */
#include "models/experts.h"

#include <stdio.h>

#define BIASED(...) ((ls_part){__VA_ARGS__, .biased = true})

static void build(ls_builder *b, const ls_config *c) {
    const ls_part qkv_parts[] = {BIASED("attn_q", ls_query_width(c)), BIASED("attn_k", ls_key_width(c)),
                                 BIASED("attn_v", ls_key_width(c))};
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_expert_buffers experts = ls_build_expert_buffers(b);

    ls_rows x = ls_build_embedding(b, 1);
    const ls_rows angles = ls_build_angles(b, &c->rope, "rope_freqs");
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_stacked(b, "qkv", qkv, ls_rms_normed(b, x, "attn_norm"), qkv_parts, LS_COUNT(qkv_parts));
        const float *sinks = ls_vector_weight(b, "attn_sinks", "weight", c->heads);
        ls_build_attention(b, attended, qkv, (ls_attention_op){.angles = angles, .sinks = sinks});
        ls_build_select_if_last(b, &x, &attended);
        ls_build_linear(b, "attention_output", x, ls_plain(attended), BIASED("attn_output"), LS_ADD);
        ls_build_experts(b, &experts, x, ls_rms_normed(b, x, "post_attention_norm"), true);
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, ls_rms_normed(b, x, "output_norm"));
}

/* ---- Files ---- */

/* A folder has a layer's experts in one tensor: [expert][input][output] of floats, or MXFP4 in two. */
static ls_status stack_experts(ls_source *source, const char *module, size_t layer, size_t outputs, size_t inputs,
                               const char *path, ls_error *err) {
    const size_t experts = source->config.experts, weights = experts * outputs * inputs;
    ls_source_entry *entry = ls_source_find_in_layer(source, layer, module, "weight"),
                    *scales = ls_source_find_in_layer(source, layer, module, "scales");
    if (!entry) return LS_OK; /* it is reported as missing */
    ls_tensor *t = &entry->tensor;
    const bool floats = ls_layout_is_float(t->format->layout);
    const bool fits = floats ? t->rows == experts * inputs && t->columns == outputs
                             : scales && scales->tensor.format == t->format &&
                                   scales->tensor.columns * LS_BLOCK == inputs && ls_tensor_bytes(t) == weights / 2 &&
                                   ls_tensor_bytes(&scales->tensor) == weights / LS_BLOCK;
    if (!fits)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: tensor %s lacks its scales, or is not the %zu experts of %zu x %zu that config.json calls "
                       "for; download the model again",
                       path, t->name, experts, outputs, inputs);
    *t = (ls_tensor){t->name,
                     floats ? t->format : &ls_format_mxfp4_apart,
                     experts * outputs,
                     inputs,
                     .stack = experts,
                     .transposed = floats,
                     .stored = t->stored};
    if (!floats) t->stored_exponents = scales->tensor.stored;
    if (!floats) scales->taken = scales->redundant = true;
    return LS_OK;
}

/* Its outputs are a gate's and an up projection's in turn. */
static ls_status split_twins(ls_source *source, size_t index, ls_error *err) {
    ls_tensor *gate = &source->entries[index].tensor;
    const bool is_bias = ls_is_in_layer(gate->name, "ffn_gate_exps.bias");
    if (!gate->stack && !is_bias) return LS_OK;
    const char *module = strstr(gate->name, "ffn_gate_exps");
    size_t *outputs = is_bias ? &gate->columns : &gate->rows;
    if (!module || *outputs % 2 != 0) return LS_OK;
    *outputs /= 2;
    gate->twin = 1;
    char name[LS_GGUF_NAME_SIZE];
    snprintf(name, sizeof name, "%.*sffn_up_exps.%s", (int)(module - gate->name), gate->name,
             is_bias ? "bias" : "weight");
    ls_tensor up = *gate;
    up.name = name;
    up.twin = 2;
    return ls_source_add(source, &up, err);
}

static ls_status adapt_folder(ls_source *source, const char *path, ls_error *err) {
    const ls_config *c = &source->config;
    for (size_t layer = 0; layer < c->layers; layer++) {
        LS_TRY(
            stack_experts(source, "ffn_gate_exps", layer, (size_t)2 * c->intermediate_size, c->hidden_size, path, err));
        LS_TRY(stack_experts(source, "ffn_down_exps", layer, c->hidden_size, c->intermediate_size, path, err));
    }
    for (size_t i = source->count; i-- > 0;) LS_TRY(split_twins(source, i, err));
    return LS_OK;
}

static void read_folder(ls_keys *k, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_rope(k, ls_keys_section(k, "rope_parameters"), c);
    ls_keys_size(k, "num_experts", &c->experts); /* the class's other name for num_local_experts */
    ls_keys_expect(k, "experts_per_token", c->experts_per_token, "the same as num_experts_per_tok");
    ls_keys_expect(k, "swiglu_limit", LS_CLAMP, "a limit of 7");
    ls_keys_expect(k, "swiglu_alpha", LS_CLAMPED_SLOPE, "an alpha of 1.702");
    ls_config_set_period(c, c->architecture->window_period);
    ls_folder_read_windows(k, c);
}

#define OLLAMA_NAME "gptoss"

static const ls_alias ollama_names[] = {{"attn_out.weight", "attn_output.weight"},
                                        {"attn_out.bias", "attn_output.bias"},
                                        {"attn_sinks", "attn_sinks.weight"},
                                        {"ffn_norm.weight", "post_attention_norm.weight"},
                                        {0}};

static void read_gguf(ls_keys *k, ls_config *c) {
    /* Other converters give no vocab_size, and may leave these out of a model that has them. Ours means none by it.
     * Ollama's gives YaRN's factor, but never its name. */
    if (strcmp(k->prefix, OLLAMA_NAME ".") == 0)
        ls_keys_require(k, "rope.scaling.factor");
    else if (!ls_keys_has(k, "vocab_size") || ls_keys_has(k, "rope.scaling.factor"))
        ls_keys_require(k, "rope.scaling.type");
    if (!ls_keys_has(k, "vocab_size")) ls_keys_require(k, "attention.sliding_window");
    ls_gguf_read_decoder(k, c);
    ls_keys_expect(k, "rope.freq_base_swa", c->rope.base, "one RoPE base for all its layers");
    ls_gguf_read_windows(k, c, c->architecture->window_period);
}

static const ls_shape shapes[] = {
    {"gpt-oss-20b", 2880, 2880, 24, 64, 8, 64, 201088, 131072, 15e4F, 1e-5F, .window = 128, .tied_head = false,
     .experts = {32, 4}},
    {"tiny-gpt-oss", 288, 96, 2, 4, 2, 40, 515, 2048, 15e4F, 1e-5F, .window = 21, .tied_head = false,
     .experts = {7, 3}},
    {0},
};

const ls_architecture ls_architecture_gpt_oss = {
    .name = "gpt-oss",
    .gguf_names = {"gpt-oss", OLLAMA_NAME},
    .pre_tokenizer = "gpt-4o",
    .model_type = "gpt_oss",
    .classes = "GptOssForCausalLM",
    .harmless = "hidden_act initial_context_length",
    .modules =
        (const ls_alias[]){{"post_attention_layernorm", "post_attention_norm"}, {"mlp.router", "ffn_gate_inp"}, {0}},
    .parameters = (const ls_alias[]){{"self_attn.sinks", "attn_sinks.weight"},
                                     {"mlp.experts.gate_up_proj", "ffn_gate_exps.weight"},
                                     {"mlp.experts.gate_up_proj_blocks", "ffn_gate_exps.weight"},
                                     {"mlp.experts.gate_up_proj_scales", "ffn_gate_exps.scales"},
                                     {"mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias"},
                                     {"mlp.experts.down_proj", "ffn_down_exps.weight"},
                                     {"mlp.experts.down_proj_blocks", "ffn_down_exps.weight"},
                                     {"mlp.experts.down_proj_scales", "ffn_down_exps.scales"},
                                     {"mlp.experts.down_proj_bias", "ffn_down_exps.bias"},
                                     {0}},
    .sizes =
        (const ls_size_key[]){
            {"expert_count", "num_local_experts", offsetof(ls_config, experts), false},
            {"expert_used_count", "num_experts_per_tok", offsetof(ls_config, experts_per_token), false},
            {"expert_feed_forward_length", "intermediate_size", offsetof(ls_config, intermediate_size), true},
            {0}},
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_folder = adapt_folder,
    .ollama_names = ollama_names,
    .window_period = 2,
    .build = build,
    .shapes = shapes,
    .defaults = {LS_SIZES(36, 2880, 2880, 64, 201088, 131072), .kv_heads = 8, .head_size = 64, .norm_epsilon = 1e-5F,
                 .activation = LS_CLAMPED_SILU,
                 .rope = {.base = 150000,
                          .factor = 32,
                          .original_context = 4096,
                          .low_factor = 1,
                          .high_factor = 32,
                          .yarn = true},
                 .window = 128, .experts = 128, .experts_per_token = 4},
};
