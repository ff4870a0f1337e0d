/* "shape:NAME:TYPE": seeded random weights at a real model's sizes. Committed digests depend on every number here. */
#include "base/memory.h"
#include "io/loader.h"

#include <stdlib.h>

#define NORM_DEVIATION 0.06F
#define RATE_MEAN (-0.12F)            /* of a delta net, which then remembers for tens of tokens */
#define TERNARY_VARIANCE_INVERSE 1.5F /* of codes spread evenly over -1, 0, +1 */
#define FNV_BASIS 0xCBF29CE484222325ULL
#define FNV_PRIME 0x100000001B3ULL

enum { MOST_LAYER_TENSORS = 32 };

#define MIXED_TYPE "q4_k_m"

static ls_recipe recipe_named(const char *type, bool has_experts) {
    if (strcmp(type, MIXED_TYPE) == 0)
        return (ls_recipe){&ls_format_q4_k, &ls_format_q6_k, &ls_format_q6_k, &ls_format_q4_k};
    const ls_format *format = ls_format_named(type);
    const ls_format *others = has_experts && format == &ls_format_mxfp4 ? &ls_format_q8_0 : format;
    return (ls_recipe){others, others, format ? ls_head_format(format) : NULL, format};
}

/* As in the files that have that mix: the first and last eighths, and every third layer between. */
static bool is_finer(unsigned layer, unsigned layers) {
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static uint64_t seed_of(const char *name) {
    uint64_t hash = FNV_BASIS;
    for (; *name; name++) hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
    return hash;
}

static bool is_table(const ls_tensor *t) { return ls_is_token_table(t) || strcmp(t->name, LS_HEAD_NAME) == 0; }

/* Bonsai 2 rotates and quantizes all its other matrices, the embedding and the head too. */
static bool is_delta_gate(const ls_tensor *t) {
    return ls_is_in_layer(t->name, "ssm_alpha.weight") || ls_is_in_layer(t->name, "ssm_beta.weight");
}

static const ls_format *format_for(const ls_source *source, const ls_tensor *t) {
    const ls_recipe *r = &source->recipe;
    if (source->config.hadamard_size && is_delta_gate(t)) return &ls_format_bf16;
    if (is_table(t)) return t->rotated ? r->usual : r->head;
    if (!ls_is_layer_matrix(t)) return &ls_format_f32;
    const unsigned layer = (unsigned)strtoul(t->name + strlen("blk."), NULL, 10);
    const bool of_expert = ls_name_matches(ls_str_of(t->name), "*.ffn_down_*") && t->columns % LS_SPAN == 0;
    const bool mixed = of_expert || ls_name_matches(ls_str_of(t->name), "*.attn_v.weight *.ffn_down.weight");
    if (mixed && r->finer != r->usual && is_finer(layer, source->config.layers)) return r->finer;
    return t->stack ? r->experts : r->usual;
}

ls_status ls_source_synthesize(ls_source *source, const ls_tensor *wanted, const ls_tensor **out, ls_error *err) {
    *out = NULL;
    if (!source->recipe.usual || source->count == source->capacity) return LS_OK;
    ls_tensor t = *wanted;
    const char *rates = source->config.architecture->rates;
    const bool is_bias = strstr(t.name, ".bias");
    const bool is_vector = t.rows == 1 && !ls_is_in_layer(t.name, "ffn_gate_inp_shexp.weight");
    t.rotated = source->config.hadamard_size && (is_table(&t) || ls_is_layer_matrix(&t)) && !is_delta_gate(&t);
    ls_group_rotated_values(&t, &source->config);
    t.format = format_for(source, &t);
    t.seed = seed_of(t.name);
    t.mean = !is_vector || is_bias ? 0 : rates && ls_is_in_layer(t.name, rates) ? RATE_MEAN : 1;
    t.deviation = is_vector || is_bias ? NORM_DEVIATION : 1.0F / sqrtf((float)t.columns);
    if (ls_layout_is_ternary(t.format->layout)) t.scale = t.deviation * sqrtf(TERNARY_VARIANCE_INVERSE);
    LS_TRY(ls_source_add(source, &t, err));
    *out = ls_source_take(source, t.name);
    return LS_OK;
}

static void configure_gemma4(ls_config *c, const ls_shape *s) {
    enum { LOGIT_CAP = 30 };
    ls_config_set_period(c, s->gemma4.window_period);
    c->window_kv_heads = s->gemma4.window_kv_heads;
    c->window_head_size = s->gemma4.window_head_size;
    c->shared_kv_layers = s->gemma4.shared_kv_layers;
    c->layer_input_size = s->gemma4.layer_input_size;
    c->keys_are_values = s->gemma4.keys_are_values;
    c->doubles_ffn = s->gemma4.doubles_ffn;
    c->logit_cap = LOGIT_CAP;
}

static void configure(ls_config *c, const ls_architecture *architecture, const ls_shape *s) {
    *c = architecture->defaults;
    c->architecture = architecture;
    c->layers = s->layers;
    c->hidden_size = s->hidden_size;
    c->intermediate_size = s->intermediate_size;
    c->heads = s->heads;
    c->kv_heads = s->kv_heads;
    c->rotary_dim = c->rotary_dim ? c->rotary_dim * s->head_size / c->head_size : 0;
    if (s->rotary_dim) c->rotary_dim = s->rotary_dim;
    c->head_size = s->head_size;
    c->vocabulary = s->vocabulary;
    c->context_length = s->context_length;
    c->norm_epsilon = s->norm_epsilon;
    c->tied_head = s->tied_head;
    c->rope.base = s->rope_base;
    c->rope.factor = LS_MAX(c->rope.factor, 1);
    c->attention_scale = 0;
    c->window = s->window;
    c->experts = s->experts[0];
    c->experts_per_token = s->experts[1];
    c->shared_expert_size = s->shared_expert_size;
    c->delta = s->delta;
    c->hadamard_size = s->hadamard_size;
    c->embedding = (ls_embedding_config){s->pooling, .normalizes = s->pooling && s->pooling != LS_POOLING_RANK};
    if (s->window) ls_config_set_period(c, architecture->window_period);
    if (s->gemma4.window_period) configure_gemma4(c, s);
    if (!s->yarn_factor) return;
    c->rope.factor = s->yarn_factor;
    c->rope.original_context = s->context_length / c->rope.factor;
    c->rope.truncated = true;
    ls_config_set_yarn(c);
}

/* "/N" leaves an Nth of the layers and of the vocabulary, so the head keeps its share of the work. */
static ls_status cut_down(ls_config *c, const char *divisor, const char *path, ls_error *err) {
    char *end;
    const unsigned long n = strtoul(divisor, &end, 10);
    if (!strchr(":", *end) || n < 1 || n > c->layers)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s cannot be cut so; in shape:NAME/N:TYPE, N is from 1 to %u", path,
                       c->layers);
    c->layers /= n;
    c->vocabulary /= n;
    c->shared_kv_layers /= n;
    memset(c->windowed + c->layers, 0, sizeof c->windowed - c->layers * sizeof *c->windowed);
    return LS_OK;
}

/* A message has room for the real shapes or for the tiny ones, but not for both. */
static ls_status find_shape(ls_config *c, ls_str name, const char *path, ls_architectures known, ls_error *err) {
    const bool tiny = ls_name_matches(name, "tiny*");
    char names[LS_LIST_SIZE] = "";
    for (; *known; known++)
        for (const ls_shape *s = (*known)->shapes; s && s->name; s++) {
            if (ls_name_matches(ls_str_of(s->name), "tiny*") == tiny) ls_list_append(names, s->name);
            if (!ls_str_is(name, s->name)) continue;
            configure(c, *known, s);
            return LS_OK;
        }
    return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known shape; in shape:NAME:TYPE, NAME is one of %s%s", path,
                   names, tiny ? "" : ", or tiny-FAMILY");
}

ls_status ls_load_shape(ls_source *source, const char *path, ls_architectures known, ls_error *err) {
    const char *name = path + strlen(LS_SHAPE_PREFIX);
    const size_t length = strcspn(name, ":"), uncut = strcspn(name, "/:");
    LS_TRY(find_shape(&source->config, (ls_str){name, uncut}, path, known, err));
    if (uncut < length) LS_TRY(cut_down(&source->config, name + uncut + 1, path, err));
    source->recipe = recipe_named(name[length] ? name + length + 1 : "", source->config.experts);
    if (!source->recipe.usual) {
        char types[LS_LIST_SIZE] = "";
        ls_list_formats(types);
        ls_list_append(types, MIXED_TYPE);
        return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known type; in shape:NAME:TYPE, TYPE is one of %s", path,
                       types);
    }
    /* All at once, since a tensor must stay where it is while the next is made. */
    source->capacity = (size_t)(source->config.layers + 1) * MOST_LAYER_TENSORS;
    source->entries = ls_calloc(source->capacity, sizeof *source->entries);
    return source->entries ? ls_config_check(&source->config, path, err) : ls_out_of_memory(err);
}
