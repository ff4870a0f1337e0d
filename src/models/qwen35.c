/* Qwen3.5 and 3.6, dense or with experts: most layers mix tokens with a gated delta net, and the rest with gated
 * attention. */
#include "io/regroup.h"
#include "models/experts.h"
#include "models/rope.h"

static size_t delta_width(const ls_config *c) { return (size_t)c->delta.value_heads * c->delta.size; }

/* A file has each head's query and then its gate. Here all the gates come first. */
static size_t gate_or_query_row(const void *config, size_t row) {
    const ls_config *c = config;
    const bool is_gate = row < ls_query_width(c);
    const size_t i = is_gate ? row : ls_rope_channel(c, row - ls_query_width(c));
    return i + (i / c->head_size + is_gate) * c->head_size;
}

/* A file has each channel's taps together. */
static size_t tap_place(const void *config, size_t index) {
    const size_t channels = ls_delta_channels(((const ls_config *)config)->delta);
    return index % channels * LS_TAPS + index / channels;
}

typedef struct {
    ls_rows inputs, angles, attended, convolved, recalled;
} buffers;

/* Each of these two returns its result. */
static ls_rows gated_attention(ls_builder *b, const buffers *in, ls_input x) {
    const ls_config *c = b->config;
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    const ls_shuffle paired = {ls_rope_channel, c};
    const ls_part parts[] = {{"attn_q", 2 * q, .shuffle = {gate_or_query_row, c}},
                             {"attn_k", kv, .shuffle = paired},
                             {"attn_v", .rows = kv}};
    ls_build_stacked(b, "inputs", in->inputs, x, parts, LS_COUNT(parts));
    ls_attention_op terms = {.angles = in->angles};
    terms.query_norm = ls_shuffled_weight(b, "attn_q_norm", 1, c->head_size, paired);
    terms.key_norm = ls_shuffled_weight(b, "attn_k_norm", 1, c->head_size, paired);
    ls_build_attention(b, in->attended, ls_rows_part(in->inputs, 0, q, q + 2 * kv), terms);
    ls_build_gate(b, in->attended, ls_rows_part(in->inputs, 0, 0, q), LS_SIGMOID);
    return in->attended;
}

static ls_rows gated_delta_net(ls_builder *b, const buffers *in, ls_input x) {
    const ls_delta_heads h = b->config->delta;
    const size_t channels = in->convolved.width, values = in->recalled.width, heads = h.value_heads;
    const ls_part parts[] = {{"attn_qkv", .rows = channels},
                             {"attn_gate", .rows = values},
                             {"ssm_beta", .rows = heads},
                             {"ssm_alpha", .rows = heads}};
    ls_build_stacked(b, "inputs", in->inputs, x, parts, LS_COUNT(parts));

    ls_delta_op delta = {.heads = h,
                         .query_scale = 1.0F / sqrtf((float)h.size),
                         .strengths = ls_rows_part(in->inputs, 0, channels + values, heads),
                         .steps = ls_rows_part(in->inputs, 0, channels + values + heads, heads)};
    delta.taps = ls_shuffled_weight(b, "ssm_conv1d", channels, LS_TAPS, (ls_shuffle){tap_place, b->config});
    delta.step_biases = ls_vector_weight(b, "ssm_dt", "bias", heads);
    delta.rates = ls_vector_weight(b, "ssm_a", NULL, heads);
    const ls_rows qkv = ls_rows_part(in->inputs, 0, 0, channels);
    ls_build_op(b, "convolution", (ls_op){LS_OP_CONVOLVE, .dst = in->convolved, .src = qkv, .delta = delta});
    ls_build_op(b, "delta", (ls_op){LS_OP_DELTA, .dst = in->recalled, .src = in->convolved, .delta = delta});

    const ls_rows each_head = {.data = in->recalled.data, .width = h.size, .stride = h.size}; /* it has no gaps */
    ls_op norm = ls_norm_op(b, each_head, each_head, ls_vector_weight(b, "ssm_norm", "weight", h.size), NULL);
    norm.slots = h.value_heads;
    ls_build_op(b, "delta_norm", norm);
    ls_build_gate(b, in->recalled, ls_rows_part(in->inputs, 0, channels, values), LS_SILU);
    return in->recalled;
}

static void build(ls_builder *b, const ls_config *c) {
    const size_t channels = ls_delta_channels(c->delta);
    const size_t inputs =
        LS_MAX(2 * (ls_query_width(c) + ls_key_width(c)), channels + delta_width(c) + (size_t)2 * c->delta.value_heads);
    const ls_rows ffn = c->experts ? (ls_rows){0} : ls_build_rows(b, c->intermediate_size);
    const ls_expert_buffers experts = ls_build_expert_buffers(b);
    buffers in = {.inputs = ls_build_rows(b, inputs)};
    in.attended = ls_build_rows(b, ls_query_width(c));
    in.convolved = ls_build_rows(b, channels);
    in.recalled = ls_build_rows(b, delta_width(c));

    ls_rows x = ls_build_embedding(b, 1);
    in.angles = ls_build_angles(b, &c->rope, "rope_freqs");
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        const bool attends = ls_config_attends(c, (size_t)b->layer);
        ls_rows y = (attends ? gated_attention : gated_delta_net)(b, &in, ls_rms_normed(b, x, "attn_norm"));
        ls_build_select_if_last(b, &x, &y);
        ls_build_linear(b, "output", x, ls_plain(y), (ls_part){.name = attends ? "attn_output" : "ssm_out"}, LS_ADD);
        const ls_input h = ls_rms_normed(b, x, "post_attention_norm");
        if (c->experts) {
            ls_build_experts(b, &experts, x, h, false);
            continue;
        }
        ls_build_gated(b, "gate_up", ffn, h, (ls_part){.name = "ffn_gate"}, (ls_part){.name = "ffn_up"});
        ls_build_linear(b, "down", x, ls_plain(ffn), (ls_part){.name = "ffn_down"}, LS_ADD);
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, ls_rms_normed(b, x, "output_norm"));
}

/* ---- Files ---- */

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
            if (!ls_layout_is_float(t->format->layout) && !t->modules)
                return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: tensor %s is packed; use the model's BF16 weights", path,
                               t->name);
            *(by_value_head[i].by_rows ? &t->grouped_rows : &t->grouped_columns) =
                (ls_grouped_heads){by_value_head[i].first, by_value_head[i].size, h.key_heads};
        }
    }
    return ls_experts_adapt_folder(source, path, err);
}

static ls_status adapt_gguf(ls_source *source, const char *path, ls_error *err) {
    const ls_config *c = &source->config;
    const ls_fusion fusions[] = {
        {"attn_qkv_gate", .parts = {{"attn_qkv", ls_delta_channels(c->delta)}, {"attn_gate", delta_width(c)}}},
        {"ssm_beta_alpha", .parts = {{"ssm_beta", c->delta.value_heads}, {"ssm_alpha", c->delta.value_heads}}},
    };
    for (size_t i = 0; i < LS_COUNT(fusions); i++) LS_TRY(ls_source_split(source, &fusions[i], path, err));
    return ls_experts_adapt_gguf(source, path, err);
}

/* A list of the recurrent layers overrides the interval, and must keep to one. */
static void set_recurrent_layers(ls_keys *k, const char *key, const bool *recurrent, ls_config *c) {
    const uint32_t layers = LS_MIN(c->layers, LS_MAX_LAYERS);
    const bool *first_full = memchr(recurrent, false, layers);
    c->full_attention_interval = 1 + (first_full ? (uint32_t)(first_full - recurrent) : layers);
    for (uint32_t i = 0; i < layers; i++)
        if (recurrent[i] == ls_config_attends(c, i))
            ls_keys_refuse(k, key, ls_str_of("irregular"), "full attention at a fixed interval, and linear between");
}

static void read_folder(ls_keys *k, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_rope(k, ls_keys_section(k, "rope_parameters"), c);
    if (c->experts) ls_experts_read_folder(k, c);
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

#define KV_HEADS_KEY "attention.head_count_kv"

/* Ollama's files have none in the recurrent layers. */
static void read_kv_heads(ls_keys *k, ls_config *c) {
    uint32_t kv_heads[LS_MAX_LAYERS];
    bool recurrent[LS_MAX_LAYERS] = {false};
    if (!ls_keys_has(k, KV_HEADS_KEY) || !ls_gguf_read_layer_sizes(k, KV_HEADS_KEY, c, kv_heads)) return;
    c->kv_heads = 0;
    for (size_t i = 0; i < c->layers; i++) {
        recurrent[i] = !kv_heads[i];
        if (kv_heads[i] && c->kv_heads && kv_heads[i] != c->kv_heads)
            ls_keys_refuse(k, KV_HEADS_KEY, ls_str_of("a list of sizes that differ between layers"), "one size");
        c->kv_heads = LS_MAX(c->kv_heads, kv_heads[i]);
    }
    if (memchr(recurrent, true, c->layers)) set_recurrent_layers(k, KV_HEADS_KEY, recurrent, c);
}

static void read_gguf(ls_keys *k, ls_config *c) {
    ls_gguf_read_decoder(k, c);
    ls_keys_expect(k, "ssm.inner_size", (double)c->delta.value_heads * c->delta.size, "values of the size of its keys");
    ls_keys_expect_bool(k, "ssm.v_head_reordered", true, "its value heads in llama.cpp's order");
    bool recurrent[LS_MAX_LAYERS] = {false};
    read_kv_heads(k, c);
    ls_gguf_array flags = ls_keys_integers(k, "attention.recurrent_layers");
    if (!flags.count) return;
    for (size_t i = 0; i < LS_MAX_LAYERS && flags.count; i++) recurrent[i] = ls_gguf_next_integer(&flags);
    set_recurrent_layers(k, "attention.recurrent_layers", recurrent, c);
}

/* Other runners want the last two keys. */
static void write_gguf(ls_key_writer *w, const ls_config *c) {
    const int32_t pairs = (int32_t)c->rotary_dim / 2, sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    ls_gguf_write_decoder(w, c);
    ls_gguf_write_size(w, KV_HEADS_KEY, c->kv_heads);
    ls_gguf_write_size(w, "ssm.inner_size", c->delta.value_heads * c->delta.size);
    ls_gguf_put_array(w->gguf, ls_gguf_key_name(w, "rope.dimension_sections"), LS_GGUF_I32, LS_COUNT(sections));
    ls_gguf_add_bytes(w->gguf, sections, sizeof sections);
}

static const ls_shape shapes[] = {
    {"qwen3.5-0.8b", 1024, 3584, 24, 8, 2, 256, 248320, 262144, 1e7F, 1e-6F, .tied_head = true, .delta = {16, 16, 128}},
    {"qwen3.5-4b", 2560, 9216, 32, 16, 4, 256, 248320, 262144, 1e7F, 1e-6F, .tied_head = true, .delta = {16, 32, 128}},
    {"bonsai-2-27b", 5120, 17408, 64, 24, 4, 256, 248320, 262144, 1e7F, 1e-6F, .delta = {16, 48, 128},
     .hadamard_size = 1024},
    {"tiny-bonsai-2", 384, 640, 4, 2, 1, 64, 515, 2048, 1e7F, 1e-6F, .delta = {2, 4, 32}, .hadamard_size = 128},
    {"tiny-qwen3.5", 96, 160, 5, 2, 1, 80, 515, 2048, 1e7F, 1e-6F, .tied_head = true, .delta = {1, 3, 64}},
    {0},
};

static const ls_shape moe_shapes[] = {
    {"qwen3.6-35b-a3b", 2048, 512, 40, 16, 2, 256, 248320, 262144, 1e7F, 1e-6F, .experts = {256, 8},
     .delta = {16, 32, 128}, .shared_expert_size = 512},
    {"tiny-qwen3.5-moe", 96, 64, 4, 2, 1, 80, 515, 2048, 1e7F, 1e-6F, .experts = {7, 3}, .delta = {1, 2, 32},
     .shared_expert_size = 160, .yarn_factor = 4},
    {0},
};

static const ls_alias modules[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    LS_ROUTER_MODULE,
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {0},
};

static const ls_alias parameters[] = {
    {"linear_attn.A_log", "ssm_a"}, {"linear_attn.dt_bias", "ssm_dt.bias"}, LS_EXPERT_PARAMETERS, {0}};

static const ls_alias ollama_names[] = {{"ssm_dt", "ssm_dt.bias"}, {0}};

/* A dense model has only the last of these. */
enum { EXPERT_SIZE_KEYS = 4 };
static const ls_size_key sizes[] = {
    LS_EXPERT_SIZES,
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size", offsetof(ls_config, shared_expert_size),
     false},
    [EXPERT_SIZE_KEYS] = {"ssm.group_count", "linear_num_key_heads", offsetof(ls_config, delta.key_heads), false},
    {"ssm.time_step_rank", "linear_num_value_heads", offsetof(ls_config, delta.value_heads), false},
    {"ssm.state_size", "linear_key_head_dim", offsetof(ls_config, delta.size), false},
    {"ssm.conv_kernel", "linear_conv_kernel_dim", offsetof(ls_config, conv_kernel), false},
    {"full_attention_interval", "full_attention_interval", offsetof(ls_config, full_attention_interval), true},
    {0},
};

/* M-RoPE shares the pairs among time, height and width, which for text are the same. */
#define HARMLESS "*mrope_* rope.dimension_sections rope.section_order attn_output_gate language_model_only"

#define COMMON                                                                                                         \
    .pre_tokenizer = "qwen35", .rates = "ssm_a", .harmless = HARMLESS, .modules = modules, .parameters = parameters,   \
    .folder_norms_less_one = true, .read_folder = read_folder, .read_gguf = read_gguf, .write_gguf = write_gguf,       \
    .adapt_folder = adapt_folder, .adapt_gguf = adapt_gguf, .ollama_names = ollama_names,                              \
    .own_gguf_sizes = KV_HEADS_KEY, .build = build
#define COMMON_DEFAULTS                                                                                                \
    .head_size = 256, .norm_epsilon = 1e-6F, .rope.base = 1e4, .rotary_dim = 64, .full_attention_interval = 4,         \
    .delta = {16, 32, 128}, .conv_kernel = LS_TAPS

const ls_architecture ls_architecture_qwen35 = {
    .name = "qwen35",
    .gguf_names = {"qwen35"},
    .model_type = "qwen3_5_text",
    .multimodal_type = "qwen3_5",
    .classes = "Qwen3_5ForCausalLM Qwen3_5ForConditionalGeneration",
    COMMON,
    .sizes = sizes + EXPERT_SIZE_KEYS,
    .shapes = shapes,
    .defaults = {LS_SIZES(32, 4096, 12288, 16, 248320, 32768), .kv_heads = 4, COMMON_DEFAULTS},
};

const ls_architecture ls_architecture_qwen35_moe = {
    .name = "qwen35moe",
    .gguf_names = {"qwen35moe"},
    .model_type = "qwen3_5_moe_text",
    .multimodal_type = "qwen3_5_moe",
    .classes = "Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration",
    COMMON,
    .expert_modules = ls_expert_modules,
    .folder_floats_only = true,
    .sizes = sizes,
    .shapes = moe_shapes,
    .defaults = {LS_SIZES(40, 2048, 512, 16, 248320, 32768), .kv_heads = 2, COMMON_DEFAULTS, .experts = 256,
                 .experts_per_token = 8, .shared_expert_size = 512},
};
