/* Gemma 4. It has Gemma 3's norms and windows, and:
 *
 *   - Its full layers have wider heads, a quarter of which RoPE turns, and their keys may serve as values.
 *   - Values go through a norm, and each layer's result is multiplied by a scalar.
 *   - In the small models, the last layers attend to earlier ones' caches, and each layer has an embedding of its own.
 *   - Experts, if it has them, run beside the feed-forward network.
 *   - The logits have a soft cap. */
#include "models/experts.h"
#include "models/residual.h"

#include <stdlib.h>

static bool has_own_cache(const ls_config *c, size_t layer) { return layer < c->layers - c->shared_kv_layers; }

static size_t ffn_size(const ls_config *c, size_t layer) {
    const size_t size = c->experts ? c->shared_expert_size : c->intermediate_size;
    return c->doubles_ffn && !has_own_cache(c, layer) ? 2 * size : size;
}

/* ---- The forward pass ---- */

typedef struct {
    ls_rows qkv, normed, attended, ffn, angles[LS_LAYER_KINDS];
    ls_expert_buffers experts;
    ls_rows mixed;
    ls_rows layer_inputs, gates;
} buffers;

/* The start of a buffer, as rows with no gaps. */
static ls_rows packed(ls_rows buffer, size_t width) {
    return (ls_rows){.data = buffer.data, .width = width, .stride = width};
}

/* A norm of each run of `size` in the rows of x. Neither has gaps. */
static ls_op norm_of_runs(const ls_builder *b, ls_rows dst, ls_rows x, size_t size, const float *gamma) {
    ls_op norm = ls_norm_op(b, packed(dst, size), packed(x, size), gamma, NULL);
    norm.slots = (uint32_t)(x.width / size);
    return norm;
}

static void normalize(ls_builder *b, const char *name, ls_rows x, const float *gamma) {
    ls_build_op(b, name, ls_norm_op(b, x, x, gamma, NULL));
}

/* Each layer's part mixes a table's row with a normalized projection of the embedding. */
static ls_rows layer_inputs(ls_builder *b, ls_rows x) {
    const ls_config *c = b->config;
    const size_t size = c->layer_input_size, width = c->layers * size;
    const float share = sqrtf(0.5F);
    const ls_rows own = packed(ls_build_rows(b, width), width), projected = packed(ls_build_rows(b, width), width);
    const ls_matrix table = ls_table_weight(b, "per_layer_token_embd", c->vocabulary, width,
                                            b->quant ? ls_head_format(b->quant) : NULL, false);
    ls_build_op(b, "layer_embedding",
                (ls_op){LS_OP_EMBED, .dst = own, .embed = {table, share * sqrtf((float)size), false}});
    ls_build_linear(b, "layer_projection", projected, ls_plain(x), (ls_part){.name = "per_layer_model_proj"}, LS_STORE);
    const float *gamma = ls_vector_weight(b, "per_layer_proj_norm", "weight", size);
    ls_scale_vector(b, gamma, size, share);
    ls_op norm = norm_of_runs(b, projected, projected, size, gamma);
    norm.normalize.epsilon *= (float)c->hidden_size; /* in place of dividing the projection by the root of that */
    ls_build_op(b, "layer_norm", norm);
    ls_build_map(b, "layer_inputs", own, own, LS_MAP_ADD, projected);
    return own;
}

static ls_rows attention(ls_builder *b, const buffers *in, ls_input h) {
    const ls_config *c = b->config;
    const bool windowed = c->windowed[b->layer];
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    const ls_part parts[] = {{"attn_q", .rows = q}, {"attn_k", .rows = kv}, {"attn_v", .rows = kv}};
    const size_t count = !has_own_cache(c, (size_t)b->layer) ? 1 : c->keys_are_values && !windowed ? 2 : 3;
    const ls_rows qkv = packed(in->qkv, q + (count - 1) * kv), attended = ls_rows_part(in->attended, 0, 0, q);
    ls_build_stacked(b, "qkv", qkv, h, parts, count);

    ls_attention_op terms = {.angles = in->angles[windowed]};
    terms.query_norm = ls_vector_weight(b, "attn_q_norm", "weight", c->head_size);
    if (count > 1) { /* one operation normalizes every head, and only the values' are used */
        ls_build_op(b, "value_norm",
                    norm_of_runs(b, in->normed, qkv, c->head_size, ls_constant(b, c->head_size, 1).data));
        terms.key_norm = ls_vector_weight(b, "attn_k_norm", "weight", c->head_size);
        terms.keys = ls_rows_part(qkv, 0, q, kv);
        terms.values = ls_rows_part(packed(in->normed, qkv.width), 0, qkv.width - kv, kv);
    }
    ls_build_attention_of(b, attended, ls_rows_part(qkv, 0, 0, q), terms);
    return attended;
}

/* y = norm(y) + norm(experts(x)) */
static void add_experts(ls_builder *b, const buffers *in, ls_rows y, ls_rows x) {
    const ls_input routed = {.rows = x, .gamma = ls_vector_weight(b, "ffn_gate_inp", "scale", x.width)};
    ls_scale_vector(b, routed.gamma, x.width, 1 / sqrtf((float)x.width));
    ls_vector_weight(b, "ffn_down_exps", "scale", b->config->experts); /* elsewhere a file need not have it */
    ls_build_map(b, "clear", in->mixed, x, LS_MAP_MULTIPLY, ls_constant(b, x.width, 0));
    ls_build_routed_experts(b, &in->experts, in->mixed, routed, ls_rms_normed(b, x, "pre_ffw_norm_2"), false);
    normalize(b, "dense_norm", y, ls_vector_weight(b, "post_ffw_norm_1", "weight", x.width));
    normalize(b, "experts_norm", in->mixed, ls_vector_weight(b, "post_ffw_norm_2", "weight", x.width));
    ls_build_map(b, "add_experts", y, y, LS_MAP_ADD, in->mixed);
}

static void add_layer_input(ls_builder *b, const buffers *in, ls_residual *r, ls_rows input) {
    normalize(b, "ffn_norm", r->waiting.rows, r->waiting.gamma); /* only a matmul with a norm can add it */
    ls_build_map(b, "add_ffn", r->x, r->x, LS_MAP_ADD, r->waiting.rows);
    ls_build_linear(b, "input_gate", in->gates, ls_plain(r->x), (ls_part){.name = "inp_gate"}, LS_STORE);
    ls_build_gate(b, input, in->gates, b->config->activation);
    ls_add_branch(b, "input_projection", r, ls_plain(input), "proj", "post_norm");
}

/* The branch that is waiting takes the scalar in its norm. */
static void scale_residual(ls_builder *b, const ls_residual *r) {
    const float *scalar = ls_vector_weight(b, "layer_output_scale", "weight", 1);
    if (b->status != LS_OK) return;
    const float scale = *ls_vector_values(b, scalar);
    ls_scale_vector(b, r->waiting.gamma, r->x.width, scale);
    ls_build_map(b, "layer_scale", r->x, r->x, LS_MAP_MULTIPLY, ls_constant(b, r->x.width, scale));
}

static void build(ls_builder *b, const ls_config *c) {
    /* The builder sees each kind of layer as a model of its own, and the feed-forward network as no shared expert. */
    ls_config kinds[] = {[LS_FULL_LAYERS] = *c, [LS_WINDOWED_LAYERS] = ls_config_of_windows(c)};
    const ls_config *windows = &kinds[LS_WINDOWED_LAYERS];
    const size_t qkv_width = LS_MAX(ls_qkv_width(c), ls_qkv_width(windows));
    buffers in = {.qkv = ls_build_rows(b, qkv_width)};
    in.normed = ls_build_rows(b, qkv_width);
    in.attended = ls_build_rows(b, LS_MAX(ls_query_width(c), ls_query_width(windows)));
    in.ffn = ls_build_rows(b, ffn_size(c, c->layers - 1));
    ls_residual r = ls_start_residual(b, ls_build_embedding(b, sqrtf((float)c->hidden_size)), true);
    for (size_t kind = 0; kind < LS_LAYER_KINDS; kind++) {
        kinds[kind].shared_expert_size = 0;
        b->config = &kinds[kind];
        in.angles[kind] = ls_build_angles(b, &b->config->rope, kind == LS_FULL_LAYERS ? "rope_freqs" : NULL);
    }
    in.experts = ls_build_expert_buffers(b);
    if (c->experts) in.mixed = ls_build_rows(b, c->hidden_size);
    if (c->layer_input_size) {
        in.layer_inputs = layer_inputs(b, r.x);
        in.gates = ls_build_rows(b, c->layer_input_size);
    }

    for (size_t layer = 0; layer < c->layers; layer++) {
        b->layer = (int)layer;
        b->config = &kinds[c->windowed[layer]];
        ls_rows attended = attention(b, &in, ls_read_residual(b, &r, "attn_norm"));
        ls_rows input = ls_rows_part(in.layer_inputs, 0, layer * c->layer_input_size, c->layer_input_size);
        ls_build_select_if_last(b, &r.x, &attended);
        if (b->selected && c->layer_input_size) input = ls_build_select(b, input);
        ls_add_branch(b, "attention_output", &r, ls_plain(attended), "attn_output", "post_attention_norm");

        const ls_rows ffn = ls_rows_part(in.ffn, 0, 0, ffn_size(c, layer));
        ls_build_gated(b, "dense_gate_up", ffn, ls_read_residual(b, &r, "ffn_norm"), (ls_part){.name = "ffn_gate"},
                       (ls_part){.name = "ffn_up"});
        ls_add_branch(b, "dense_down", &r, ls_plain(ffn), "ffn_down", "post_ffw_norm");
        if (c->experts) add_experts(b, &in, r.waiting.rows, r.x);
        if (c->layer_input_size) add_layer_input(b, &in, &r, input);
        scale_residual(b, &r);
    }
    b->layer = LS_NO_LAYER;
    b->config = c;
    ls_build_logits(b, ls_read_residual(b, &r, "output_norm"));
}

/* ---- Files ---- */

/* A size that may be 0. */
static void read_count(ls_keys *k, const char *key, uint32_t *count) {
    int64_t value = 0;
    if (ls_keys_integer(k, key, &value)) *count = 0;
    if (value) ls_keys_size(k, key, count);
}

/* Takes a size for each layer as one for each kind. */
static void take_by_kind(ls_keys *k, const char *key, const uint32_t *sizes, const ls_config *c, uint32_t *full,
                         uint32_t *windowed) {
    const uint32_t layers = LS_MIN(c->layers, LS_MAX_LAYERS);
    *full = *windowed = sizes[0];
    for (uint32_t i = 0; i < layers; i++) *(c->windowed[i] ? windowed : full) = sizes[i];
    for (uint32_t i = 0; i < layers; i++)
        if (sizes[i] != *(c->windowed[i] ? windowed : full))
            ls_keys_refuse(k, key, ls_str_of("irregular"), "one size for sliding layers and one for the others");
}

/* transformers writes this in place of global_head_dim and num_global_key_value_heads. */
static void read_per_layer_config(ls_keys *k, const ls_keys *all, ls_config *c) {
    uint32_t head_sizes[LS_MAX_LAYERS], kv_heads[LS_MAX_LAYERS];
    for (size_t i = 0; i < LS_MAX_LAYERS; i++) head_sizes[i] = c->window_head_size, kv_heads[i] = c->window_kv_heads;
    json_t *object = (json_t *)all->json;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        ls_keys parent = *all, own = ls_keys_section(&parent, json_object_iter_key(at));
        char *end;
        const size_t layer = strtoul(json_object_iter_key(at), &end, 10);
        if (*end || layer >= LS_MIN(c->layers, LS_MAX_LAYERS)) {
            ls_keys_refuse(k, "per_layer_config", ls_str_of("for a layer that it lacks"), "its layers' numbers there");
            return;
        }
        ls_keys_size(&own, "head_dim", &head_sizes[layer]);
        ls_keys_size(&own, "num_key_value_heads", &kv_heads[layer]);
        ls_keys_refuse_unread(&own, (ls_unread){0});
    }
    take_by_kind(k, "per_layer_config", head_sizes, c, &c->head_size, &c->window_head_size);
    take_by_kind(k, "per_layer_config", kv_heads, c, &c->kv_heads, &c->window_kv_heads);
}

static void read_folder_heads(ls_keys *k, ls_config *c) {
    enum { USUAL_FULL_HEAD = 512 };
    c->window_head_size = c->head_size;
    c->window_kv_heads = c->kv_heads;
    c->head_size = USUAL_FULL_HEAD;
    ls_keys_size(k, "global_head_dim", &c->head_size);
    ls_keys_bool(k, "attention_k_eq_v", &c->keys_are_values);
    if (ls_keys_has(k, "num_global_key_value_heads") && c->keys_are_values)
        ls_keys_size(k, "num_global_key_value_heads", &c->kv_heads);
    const ls_keys per_layer = ls_keys_section(k, "per_layer_config");
    if (ls_keys_has(k, "per_layer_config")) read_per_layer_config(k, &per_layer, c);
}

/* The keys are those of the count, the experts for a token, and their size. */
static void read_experts(ls_keys *k, const char *const keys[3], ls_config *c) {
    uint32_t *sizes[] = {&c->experts, &c->experts_per_token, &c->intermediate_size};
    c->shared_expert_size = c->intermediate_size;
    for (size_t i = 0; i < LS_COUNT(sizes); i++) {
        ls_keys_require(k, keys[i]);
        ls_keys_size(k, keys[i], sizes[i]);
    }
}

static const char *const folder_expert_keys[] = {"num_experts", "top_k_experts", "moe_intermediate_size"};
static const char *const gguf_expert_keys[] = {"expert_count", "expert_used_count", "expert_feed_forward_length"};

static void read_folder(ls_keys *k, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_config_set_period(c, c->architecture->window_period);
    ls_folder_read_windows(k, c);
    c->windowed[LS_MIN(c->layers, LS_MAX_LAYERS) - 1] = false; /* the class insists */
    read_folder_heads(k, c);
    ls_folder_read_two_ropes(k, c);
    ls_config_read_activation(k, "hidden_activation", c);
    ls_keys_float(k, "final_logit_softcapping", &c->logit_cap);
    read_count(k, "num_kv_shared_layers", &c->shared_kv_layers);
    ls_keys_bool(k, "use_double_wide_mlp", &c->doubles_ffn);
    if (c->layer_input_size) read_count(k, "hidden_size_per_layer_input", &c->layer_input_size);
    if (ls_keys_is_null(k, "hidden_size_per_layer_input")) c->layer_input_size = 0;
    bool has_experts = false;
    if (ls_keys_bool(k, "enable_moe_block", &has_experts) && has_experts) read_experts(k, folder_expert_keys, c);
    ls_str both_ways;
    if (ls_keys_text(k, "use_bidirectional_attention", &both_ways) && !ls_str_is(both_ways, "vision"))
        ls_keys_refuse(k, "use_bidirectional_attention", both_ways, "causal attention for text");
}

static void read_gguf_ffn(ls_keys *k, ls_config *c) {
    uint32_t sizes[LS_MAX_LAYERS];
    if (!ls_gguf_read_layer_sizes(k, "feed_forward_length", c, sizes)) return;
    c->intermediate_size = sizes[0];
    c->doubles_ffn = sizes[c->layers - 1] != sizes[0];
    for (size_t i = 0; i < c->layers; i++)
        if (sizes[i] != ffn_size(c, i))
            ls_keys_refuse(k, "feed_forward_length", ls_str_of("irregular"),
                           "one size, or twice that with a shared cache");
}

static void read_gguf(ls_keys *k, ls_config *c) {
    ls_gguf_read_decoder(k, c);
    ls_config_read_activation(k, "hidden_activation", c);
    c->attention_scale = 1;
    ls_keys_number(k, "rope.freq_base_swa", &c->window_rope_base);
    ls_gguf_read_windows(k, c, 0);
    ls_keys_require(k, "attention.key_length_swa");
    ls_keys_size(k, "attention.key_length_swa", &c->window_head_size);
    ls_keys_expect(k, "attention.value_length_swa", c->window_head_size, "values of the size of its keys");
    ls_keys_expect(k, "rope.dimension_count_swa", c->window_head_size, "no partial RoPE");
    uint32_t kv_heads[LS_MAX_LAYERS];
    if (ls_gguf_read_layer_sizes(k, "attention.head_count_kv", c, kv_heads))
        take_by_kind(k, "attention.head_count_kv", kv_heads, c, &c->kv_heads, &c->window_kv_heads);
    ls_keys_float(k, "final_logit_softcapping", &c->logit_cap);
    read_count(k, "attention.shared_kv_layers", &c->shared_kv_layers);
    c->layer_input_size = 0;
    read_count(k, "embedding_length_per_layer_input", &c->layer_input_size);
    read_gguf_ffn(k, c);
    read_count(k, gguf_expert_keys[0], &c->experts);
    if (c->experts) read_experts(k, gguf_expert_keys, c);
}

static void write_layer_sizes(ls_key_writer *w, const char *key, const uint32_t *sizes, size_t layers) {
    if (memcmp(sizes, sizes + 1, (layers - 1) * sizeof *sizes) == 0) {
        ls_gguf_write_size(w, key, sizes[0]);
        return;
    }
    ls_gguf_put_array(w->gguf, ls_gguf_key_name(w, key), LS_GGUF_I32, layers);
    ls_gguf_add_bytes(w->gguf, sizes, layers * sizeof *sizes);
}

static void write_gguf(ls_key_writer *w, const ls_config *c) {
    uint32_t ffn_sizes[LS_MAX_LAYERS] = {0}, kv_heads[LS_MAX_LAYERS] = {0};
    for (size_t i = 0; i < c->layers; i++) {
        ffn_sizes[i] = (uint32_t)ffn_size(c, i);
        kv_heads[i] = c->windowed[i] ? c->window_kv_heads : c->kv_heads;
    }
    ls_gguf_write_decoder(w, c);
    w->usual_scale = 1;
    w->lists_windows = true;
    write_layer_sizes(w, "feed_forward_length", ffn_sizes, c->layers);
    write_layer_sizes(w, "attention.head_count_kv", kv_heads, c->layers);
    ls_gguf_write_number(w, "rope.freq_base_swa", c->window_rope_base);
    ls_gguf_write_size(w, "rope.dimension_count_swa", c->window_head_size);
    ls_gguf_write_size(w, "attention.key_length_swa", c->window_head_size);
    ls_gguf_write_size(w, "attention.value_length_swa", c->window_head_size);
    ls_gguf_write_size(w, "attention.shared_kv_layers", c->shared_kv_layers);
    ls_gguf_write_size(w, "embedding_length_per_layer_input", c->layer_input_size);
    ls_gguf_write_number(w, "final_logit_softcapping", c->logit_cap);
    const uint32_t experts[] = {c->experts, c->experts_per_token, c->intermediate_size};
    for (size_t i = 0; c->experts && i < LS_COUNT(experts); i++) ls_gguf_write_size(w, gguf_expert_keys[i], experts[i]);
}

/* Published files keep the keys and values of the layers that use another's. */
static ls_status adapt_folder(ls_source *source, const char *path, ls_error *err) {
    static const char *const unused[] = {"attn_k", "attn_v", "attn_k_norm"};
    const ls_config *c = &source->config;
    for (size_t layer = c->layers - c->shared_kv_layers; layer < c->layers; layer++)
        for (size_t i = 0; i < LS_COUNT(unused); i++) {
            ls_source_entry *entry = ls_source_find_in_layer(source, layer, unused[i], "weight");
            if (entry) entry->taken = entry->redundant = true;
        }
    return ls_experts_adapt_gguf(source, path, err);
}

/* Only tensors show the full layers' partial RoPE, and whether they have values. No other converter gives vocab_size.
 */
static ls_status adapt_gguf(ls_source *source, const char *path, ls_error *err) {
    ls_config *c = &source->config;
    const bool *full = memchr(c->windowed, false, c->layers);
    c->keys_are_values = full && !ls_source_find_in_layer(source, (size_t)(full - c->windowed), "attn_v", "weight");
    if (!ls_source_find(source, "rope_freqs.weight") && !ls_gguf_has(source->parts[0], "gemma4.vocab_size"))
        return ls_fail(err, LS_ERR_FORMAT, "%s: tensor rope_freqs.weight is missing; convert the model again", path);
    return adapt_folder(source, path, err);
}

static const ls_shape shapes[] = {
    {"gemma4-e2b", 1536, 6144, 35, 8, 1, 512, 262144, 131072, 1e6F, 1e-6F, .window = 512, .tied_head = true,
     .gemma4 = {5, 1, 256, .shared_kv_layers = 20, .layer_input_size = 256, .doubles_ffn = true}},
    {"gemma4-26b-a4b", 2816, 704, 30, 16, 2, 512, 262144, 262144, 1e6F, 1e-6F, .window = 1024, .tied_head = true,
     .experts = {128, 8}, .shared_expert_size = 2112, .gemma4 = {6, 8, 256, .keys_are_values = true}},
    {"gemma4-31b", 5376, 21504, 60, 32, 4, 512, 262144, 262144, 1e6F, 1e-6F, .window = 1024, .tied_head = true,
     .gemma4 = {6, 16, 256, .keys_are_values = true}},
    {"tiny-gemma4", 96, 160, 4, 2, 1, 512, 515, 2048, 1e6F, 1e-6F, .window = 21, .tied_head = true,
     .gemma4 = {2, 1, 80, .shared_kv_layers = 2, .layer_input_size = 32, .doubles_ffn = true}},
    {"tiny-gemma4-moe", 96, 64, 2, 4, 1, 64, 515, 2048, 1e6F, 1e-6F, .window = 21, .tied_head = true, .experts = {7, 3},
     .shared_expert_size = 160, .gemma4 = {2, 2, 32, .keys_are_values = true}},
    {0},
};

static const ls_alias modules[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"router.proj", "ffn_gate_inp"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {0},
};

static const ls_alias parameters[] = {
    {"layer_scalar", "layer_output_scale.weight"},      {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"}, {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
    {"experts.down_proj", "ffn_down_exps.weight"},      {0},
};

static const ls_alias ollama_names[] = {{"ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale"}, {0}};

/* Those of experts count only if they are enabled. */
#define HARMLESS "vocab_size_per_layer_input num_experts top_k_experts *_intermediate_size audio.* audio_config"

#define COMMON                                                                                                         \
    .name = "gemma4", .gguf_names = {"gemma4"}, .harmless = HARMLESS, .modules = modules, .parameters = parameters,    \
    .ollama_names = ollama_names, .skipped = "*audio_tower.* *embed_audio.* *embed_vision.* *vision_embedder.*",       \
    .own_gguf_sizes = "feed_forward_length attention.head_count_kv", .read_folder = read_folder,                       \
    .read_gguf = read_gguf, .write_gguf = write_gguf, .adapt_folder = adapt_folder, .adapt_gguf = adapt_gguf,          \
    .window_period = 6, .build = build
#define COMMON_DEFAULTS                                                                                                \
    .kv_heads = 4, .head_size = 256, .norm_epsilon = 1e-6F, .activation = LS_GELU, .tied_head = true,                  \
    .rope = {.base = 1e6, .factor = 1, .turning_share = 0.25}, .window_rope_base = 1e4, .attention_scale = 1

const ls_architecture ls_architecture_gemma4 = {
    COMMON,
    .model_type = "gemma4_text",
    .multimodal_type = "gemma4",
    .classes = "Gemma4ForCausalLM Gemma4ForConditionalGeneration",
    .shapes = shapes,
    .defaults = {LS_SIZES(30, 2304, 9216, 8, 262144, 131072), COMMON_DEFAULTS, .window = 512, .layer_input_size = 256},
};

/* The 12B's class has the same text model. */
const ls_architecture ls_architecture_gemma4_unified = {
    COMMON,
    .model_type = "gemma4_unified_text",
    .multimodal_type = "gemma4_unified",
    .classes = "Gemma4UnifiedForCausalLM Gemma4UnifiedForConditionalGeneration",
    .defaults = {LS_SIZES(30, 2304, 9216, 8, 262144, 262144), COMMON_DEFAULTS, .window = 1024},
};
