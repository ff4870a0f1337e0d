/* The files of Llama, and of the families whose traits and defaults say how they differ from it. */
#include "io/regroup.h"
#include "models/llama.h"

static bool has(const ls_config *c, unsigned trait) { return c->architecture->traits & trait; }

/* The queries keep their size within the original context, which is as far as such a model runs. */
static void read_temperature(ls_keys *k, const char *key, ls_config *c) {
    if (!ls_keys_float(k, key, &c->query_temperature) || c->query_temperature == 0) return;
    if (c->rope.yarn)
        c->context_length = (uint32_t)fmin(c->context_length, c->rope.original_context);
    else
        ls_keys_refuse(k, key, ls_str_of("not 0"), "YaRN beside it");
}

/* ---- Folders ---- */

static void read_switched_window(ls_keys *k, ls_config *c) {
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

static void read_common_window(ls_keys *k, ls_config *c) {
    ls_keys_size(k, "sliding_window", &c->window);
    ls_config_set_window(c, ls_keys_is_null(k, "sliding_window") ? 0 : c->window);
    if (ls_keys_has(k, "layer_types")) ls_folder_read_windows(k, c);
}

/* The list has 1 for a layer with RoPE, despite its name. It overrides the interval, and must keep to one. */
static void read_no_rope_layers(ls_keys *k, ls_config *c) {
    const json_t *list = ls_keys_list(k, "no_rope_layers");
    if (!list) return;
    bool regular = json_array_size(list) >= c->layers;
    c->no_rope_interval = LS_EVERY_LAYER;
    for (uint32_t i = 0; regular && i < LS_MIN(c->layers, LS_MAX_LAYERS); i++) {
        const json_t *flag = json_array_get(list, i);
        const bool has_rope = json_is_true(flag) || json_number_value(flag) != 0;
        if (!has_rope) c->no_rope_interval = LS_MIN(c->no_rope_interval, i + 1);
        regular = has_rope == ls_config_has_rope(c, i);
    }
    if (!regular)
        ls_keys_refuse(k, "no_rope_layers", ls_str_of("irregular"),
                       "a flag for each layer, and zeros at a fixed interval");
}

static void read_experts(ls_keys *k, ls_config *c) {
    ls_experts_read_folder(k, c);
    ls_keys_size(k, "num_local_experts", &c->experts); /* the class's other name for num_experts */
    ls_keys_expect_bool(k, "use_qk_norm", has(c, LS_HEAD_NORMS), "its class's norms of Q and K");
    bool normalized = false;
    ls_keys_bool(k, "norm_topk_prob", &normalized);
    if (!normalized) ls_keys_refuse(k, "norm_topk_prob", ls_str_of("not true"), "experts' weights that sum to 1");
}

void ls_llama_read_folder(ls_keys *k, ls_config *c) {
    const ls_architecture *a = c->architecture;
    ls_str type; /* such a multimodal class takes any text model */
    if (a->multimodal_type && ls_keys_text(k, "model_type", &type) && !ls_str_is(type, a->model_type))
        ls_keys_refuse(k, "model_type", type, "its family's text model there");
    if (c->rotary_dim == c->head_size) c->head_size = 0; /* such defaults only say that RoPE turns it all */
    ls_folder_read_decoder(k, c);
    ls_keys rope = ls_keys_section(k, "rope_parameters");
    ls_folder_read_rope(k, rope, c);
    ls_config_read_activation(k, "hidden_act", c);
    if (has(c, LS_QUERY_TEMPERATURE)) {
        ls_keys_require(&rope, "llama_4_scaling_beta");
        read_temperature(&rope, "llama_4_scaling_beta", c);
    }
    if (has(c, LS_SWITCHED_WINDOW)) read_switched_window(k, c);
    if (a->window_period == LS_EVERY_LAYER) read_common_window(k, c);
    if (c->no_rope_interval) read_no_rope_layers(k, c);
    if (c->experts) read_experts(k, c);
}

/* ---- GGUF ---- */

void ls_llama_read_gguf(ls_keys *k, ls_config *c) {
    ls_gguf_read_decoder(k, c);
    ls_config_read_activation(k, "hidden_activation", c);
    if (has(c, LS_QUERY_TEMPERATURE)) {
        read_temperature(k, "rope.scaling_beta", c); /* Ollama's name */
        read_temperature(k, "attention.temperature_scale", c);
    }
    /* llama.cpp has no windows for Llama or Qwen, so only Lockstep's own files name layers with one. */
    const uint32_t period = c->architecture->window_period;
    if (period || ls_keys_has(k, "attention.sliding_window_pattern")) ls_gguf_read_windows(k, c, period);
    if (period == LS_EVERY_LAYER && c->window >= c->context_length) ls_config_set_window(c, 0);
}

void ls_llama_write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_decoder(w, c);
    if (c->query_temperature != 0) ls_gguf_write_number(w, "attention.temperature_scale", c->query_temperature);
}

/* ---- Fused tensors ---- */

static ls_status split_fused(ls_source *source, const char *path, ls_error *err) {
    const ls_config *c = &source->config;
    const size_t q = ls_query_width(c), kv = ls_key_width(c), ffn = c->intermediate_size;
    const ls_fusion qkv = {"attn_qkv", .parts = {{"attn_q", q}, {"attn_k", kv}, {"attn_v", kv}}};
    const ls_fusion gate_up = {"ffn_up", .parts = {{"ffn_gate", ffn}, {LS_UP_HALF, ffn}}};
    if (has(c, LS_FUSED_GATE) && !ls_source_find_in_layer(source, 0, "ffn_gate", "weight"))
        LS_TRY(ls_source_split(source, &gate_up, path, err));
    return ls_source_split(source, &qkv, path, err);
}

ls_status ls_llama_adapt_folder(ls_source *source, const char *path, ls_error *err) {
    LS_TRY(split_fused(source, path, err));
    return ls_experts_adapt_folder(source, path, err);
}

ls_status ls_llama_adapt_gguf(ls_source *source, const char *path, ls_error *err) {
    LS_TRY(split_fused(source, path, err));
    return ls_experts_adapt_gguf(source, path, err);
}
