/* config.json, read as transformers reads it. */
#include "base/error.h"
#include "base/memory.h"
#include "io/safetensors/folder.h"
#include "json/json.h"

#define CONFIG_NAME "config.json"

enum { FFN_WIDTHS = 4, FIRST_WINDOWED_LAYER = 28 }; /* the defaults of GPT-2, and of Qwen */

/* An object of the file, which may be absent. Reading a key that is absent or null leaves the value alone. */
typedef struct {
    json_t *json;
    const char *path;
    ls_error *err;
    const ls_alias *aliases;
} section;

/* The key that the file's family uses in place of Llama's. */
static const char *alias(section s, const char *key) {
    for (const ls_alias *a = s.aliases; a && a->ours; a++)
        if (strcmp(a->ours, key) == 0) return a->theirs;
    return key;
}

static ls_status expect(section s, const char *key, bool holds, const char *kind) {
    if (holds) return LS_OK;
    return ls_fail(s.err, LS_ERR_FORMAT, "%s: %s must be %s; correct it, or download the file again", s.path, key,
                   kind);
}

static ls_status refuse(section s, const char *key, const char *value, const char *supported) {
    return ls_fail(s.err, LS_ERR_UNSUPPORTED, "%s: %s is %s, which Lockstep cannot run; use a model with %s", s.path,
                   key, value, supported);
}

static ls_status read_size(section s, const char *key, uint32_t *size) {
    const json_t *json = ls_json_member(s.json, key);
    if (!json) return LS_OK;
    int64_t value = 0;
    LS_TRY(expect(s, key, ls_json_integer(json, &value), "a whole number"));
    return ls_config_set_size(size, value, s.path, key, s.err);
}

static ls_status read_number(section s, const char *key, double *value) {
    const json_t *json = ls_json_member(s.json, key);
    if (json) *value = json_number_value(json);
    return expect(s, key, !json || json_is_number(json), "a number");
}

static ls_status require_number(section s, const char *key, double *value) {
    LS_TRY(expect(s, key, ls_json_member(s.json, key) != NULL, "given"));
    return read_number(s, key, value);
}

static ls_status read_bool(section s, const char *key, bool *value) {
    const json_t *json = ls_json_member(s.json, key);
    if (json) *value = json_is_true(json);
    return expect(s, key, !json || json_is_boolean(json), "true or false");
}

static ls_status read_string(section s, const char *key, const char **value) {
    const json_t *json = ls_json_member(s.json, key);
    if (json_is_string(json)) *value = json_string_value(json);
    return expect(s, key, !json || json_is_string(json), "a string");
}

static ls_status read_section(section s, const char *key, section *inner) {
    json_t *json = ls_json_member(s.json, key);
    if (json_object_size(json)) inner->json = json;
    return expect(s, key, !json || json_is_object(json), "an object");
}

static bool is(const char *text, const char *other) { return strcmp(text, other) == 0; }

static ls_status read_family(section root, const ls_family **out) {
    const char *type = "missing";
    LS_TRY(read_string(root, "model_type", &type));
    char known[LS_LIST_SIZE] = "";
    for (const ls_family *const *family = ls_families; *family; family++)
        for (size_t i = 0; i < LS_FAMILY_NAMES && (*family)->model_types[i]; i++) {
            *out = *family;
            if (is(type, (*family)->model_types[i])) return LS_OK;
            ls_list_append(known, (*family)->model_types[i]);
        }
    return ls_fail(root.err, LS_ERR_UNSUPPORTED, "%s: model_type is %s; use one of the architectures %s", root.path,
                   type, known);
}

static ls_status read_sizes(section root, const ls_family *family, ls_config *c) {
    for (const ls_size_key *k = family->sizes; k && k->folder; k++)
        LS_TRY(read_size(root, k->folder, ls_size_in(c, k)));
    LS_TRY(read_size(root, alias(root, "num_hidden_layers"), &c->layers));
    LS_TRY(read_size(root, alias(root, "hidden_size"), &c->width));
    LS_TRY(read_size(root, alias(root, "intermediate_size"), &c->ffn_width));
    LS_TRY(read_size(root, "vocab_size", &c->vocabulary));
    LS_TRY(read_size(root, alias(root, "max_position_embeddings"), &c->context_length));
    LS_TRY(read_size(root, alias(root, "num_attention_heads"), &c->heads));
    if (c->ffn_width == 0) c->ffn_width = FFN_WIDTHS * LS_MIN(c->width, LS_MAX_COLUMNS);
    /* Here alone null is not the default: it means a KV head for every head. */
    if (c->kv_heads == 0 || json_is_null(json_object_get(root.json, "num_key_value_heads"))) c->kv_heads = c->heads;
    LS_TRY(read_size(root, "num_key_value_heads", &c->kv_heads));
    if (c->head_size == 0) c->head_size = c->width / c->heads;
    return read_size(root, "head_dim", &c->head_size);
}

static ls_status read_activation(section root, ls_config *c) {
    const char *key = alias(root, "hidden_act"), *name = NULL;
    if (c->activation == LS_CLAMPED_SILU) { /* its hidden_act says silu, and counts for nothing */
        double limit = LS_CLAMP;
        LS_TRY(read_number(root, "swiglu_limit", &limit));
        return limit == LS_CLAMP ? LS_OK : refuse(root, "swiglu_limit", "not 7", "that limit");
    }
    LS_TRY(read_string(root, key, &name));
    return name ? ls_config_set_activation(c, name, strlen(name), root.path, key, root.err) : LS_OK;
}

static ls_status read_layer_types(section root, ls_config *c) {
    const json_t *types = ls_json_member(root.json, "layer_types");
    if (!types) return LS_OK;
    LS_TRY(expect(root, "layer_types", json_array_size(types) == c->layers, "a list with a type for each layer"));
    for (size_t i = 0; i < c->layers; i++) {
        const char *type = json_string_value(json_array_get(types, i));
        c->windowed[i] = type && is(type, "sliding_attention");
        if (!c->windowed[i] && !(type && is(type, "full_attention")))
            return refuse(root, "one of layer_types", type ? type : "not a string", "full or sliding attention");
    }
    return LS_OK;
}

/* A list of layer types overrides the interval. */
static ls_status read_delta_layers(section root, ls_config *c) {
    uint32_t value_size = c->delta.size;
    LS_TRY(read_size(root, "linear_value_head_dim", &value_size));
    if (value_size != c->delta.size)
        return refuse(root, "linear_value_head_dim", "not linear_key_head_dim", "the two alike");
    const json_t *types = ls_json_member(root.json, "layer_types");
    if (!types) return LS_OK;
    LS_TRY(expect(root, "layer_types", json_array_size(types) == c->layers, "a list with a type for each layer"));
    c->attention_period = c->layers + 1;
    for (uint32_t i = 0; i < c->layers; i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (type && is(type, "full_attention")) c->attention_period = LS_MIN(c->attention_period, i + 1);
        if (!type || !is(type, ls_config_attends(c, i) ? "full_attention" : "linear_attention"))
            return refuse(root, "layer_types", "irregular", "full attention at a fixed interval, and linear between");
    }
    return LS_OK;
}

static ls_status read_windows(section root, const ls_family *family, ls_config *c) {
    const bool has_windows = family->traits & LS_WINDOWS;
    bool used = !has_windows || family->window_period;
    double window = c->window, first = FIRST_WINDOWED_LAYER;
    uint32_t period = family->window_period;
    LS_TRY(read_bool(root, "use_sliding_window", &used));
    LS_TRY(read_number(root, "sliding_window", &window));
    c->window = 0;
    if (!used || window == 0 || json_is_null(json_object_get(root.json, "sliding_window"))) return LS_OK;
    if (!has_windows)
        return window >= c->context_length
                   ? LS_OK
                   : refuse(root, "sliding_window", "shorter than the context", "full attention");
    c->window = family->defaults.window;
    LS_TRY(read_size(root, "sliding_window", &c->window));
    LS_TRY(read_size(root, "sliding_window_pattern", &period));
    LS_TRY(read_number(root, "max_window_layers", &first));
    for (uint32_t i = 0; i < c->layers; i++) c->windowed[i] = i >= first;
    if (family->window_period) ls_config_set_period(c, period);
    return read_layer_types(root, c);
}

static ls_status read_attention_scale(section root, ls_config *c) {
    bool scaled = true;
    double size = 0;
    LS_TRY(read_bool(root, "scale_attn_weights", &scaled));
    LS_TRY(read_number(root, "query_pre_attn_scalar", &size));
    if (!scaled || size != 0) c->attention_scale = scaled ? 1 / sqrtf((float)size) : 1;
    return LS_OK;
}

static ls_status refuse_absent_features(section root) {
    static const char *const keys[] = {"final_logit_softcapping", "attn_logit_softcapping",
                                       "use_bidirectional_attention", "scale_attn_by_inverse_layer_idx"};
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        const json_t *json = ls_json_member(root.json, keys[i]);
        if (json && !json_is_false(json)) return refuse(root, keys[i], "set", "no such setting");
    }
    return LS_OK;
}

static ls_status read_yarn(section rope, const ls_family *family, ls_config *c) {
    static const char *const others[] = {"attention_factor", "mscale", "mscale_all_dim"};
    for (size_t i = 0; i < LS_COUNT(others); i++)
        if (ls_json_member(rope.json, others[i])) return refuse(rope, others[i], "set", "YaRN's usual factor");
    bool rounds = true;
    LS_TRY(read_bool(rope, "truncate", &rounds));
    if (rounds) return refuse(rope, "truncate", "not false", "YaRN as gpt-oss defines it");
    uint32_t original = c->context_length;
    LS_TRY(read_size(rope, "original_max_position_embeddings", &original));
    c->rope = (ls_rope_config){
        c->rope.base, 1, original, family->defaults.rope.low_factor, family->defaults.rope.high_factor, true};
    LS_TRY(read_number(rope, "beta_slow", &c->rope.low_factor));
    LS_TRY(read_number(rope, "beta_fast", &c->rope.high_factor));
    return require_number(rope, "factor", &c->rope.factor);
}

static ls_status read_rope_scaling(section rope, const ls_family *family, ls_config *c) {
    const char *type = ls_json_member(rope.json, "factor") ? "missing" : "default";
    LS_TRY(read_string(rope, "type", &type)); /* the older name */
    LS_TRY(read_string(rope, "rope_type", &type));
    if (!rope.json && c->rope.yarn) return LS_OK;
    c->rope = (ls_rope_config){.base = c->rope.base, .factor = 1};
    if (is(type, "default")) return LS_OK;
    if (is(type, "yarn") && (family->traits & LS_YARN)) return read_yarn(rope, family, c);
    if (!is(type, "linear") && !is(type, "llama3")) return refuse(rope, "rope_type", type, "default, linear or llama3");
    LS_TRY(require_number(rope, "factor", &c->rope.factor));
    if (is(type, "linear")) return LS_OK;
    uint32_t original = c->context_length;
    LS_TRY(read_size(rope, "original_max_position_embeddings", &original));
    c->rope.original_context = original;
    LS_TRY(require_number(rope, "low_freq_factor", &c->rope.low_factor));
    return require_number(rope, "high_freq_factor", &c->rope.high_factor);
}

/* Gemma gives its two kinds of layer a RoPE each. `rope` becomes that of the layers with no window. */
static ls_status read_window_rope(section root, section *rope, ls_config *c) {
    const section both = *rope;
    section windowed = {.path = root.path, .err = root.err};
    const char *type = "default";
    LS_TRY(read_section(both, "full_attention", rope));
    LS_TRY(read_section(both, "sliding_attention", &windowed));
    LS_TRY(read_number(root, "rope_local_base_freq", &c->window_rope_base));
    LS_TRY(read_number(windowed, "rope_theta", &c->window_rope_base));
    LS_TRY(read_string(windowed, "rope_type", &type));
    return is(type, "default") ? LS_OK : refuse(windowed, "the sliding layers' rope_type", type, "the default there");
}

/* transformers 5 gathers under rope_parameters what used to be rope_scaling and keys of the root. */
static ls_status read_rope(section root, const ls_family *family, ls_config *c) {
    section rope = {.path = root.path, .err = root.err};
    LS_TRY(read_section(root, "rope_parameters", &rope));
    if (c->window_rope_base != 0) LS_TRY(read_window_rope(root, &rope, c));
    LS_TRY(read_number(root, "rope_theta", &c->rope.base));
    LS_TRY(read_number(rope, "rope_theta", &c->rope.base));
    LS_TRY(read_section(root, "rope_scaling", &rope));
    LS_TRY(read_number(rope, "rope_theta", &c->rope.base));
    if (ls_json_member(rope.json, "full_attention"))
        return refuse(rope, "rope_parameters", "given for each type of layer", "one RoPE for all layers");
    double rotated = c->rotated ? (double)c->rotated / family->defaults.head_size : 1;
    LS_TRY(read_number(root, "partial_rotary_factor", &rotated));
    LS_TRY(read_number(rope, "partial_rotary_factor", &rotated));
    if (family->traits & LS_PARTIAL_ROPE) {
        LS_TRY(expect(root, "partial_rotary_factor", rotated * c->head_size >= 1 && rotated <= 1,
                      "above 0 and at most 1"));
        c->rotated = (uint32_t)(rotated * c->head_size);
    } else if (rotated != 1) {
        return refuse(root, "partial_rotary_factor", "not 1", "RoPE over the whole head");
    }
    return read_rope_scaling(rope, family, c);
}

static bool names_more_than_head(const json_t *modules) {
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name = json_string_value(json_array_get(modules, i));
        if (!name || !is(name, "lm_head")) return true;
    }
    return false;
}

static ls_status read_quantization(section root, ls_storage *storage) {
    section q = {.path = root.path, .err = root.err};
    LS_TRY(read_section(root, "quantization_config", &q));
    if (!q.json) return LS_OK;
    const char *method = "missing", *linear_class = "bitlinear", *mode = "offline";
    bool inner_norm = false;
    LS_TRY(read_string(q, "quant_method", &method));
    if (is(method, "mxfp4") && storage->family->defaults.experts) return LS_OK; /* the tensors' names show it */
    if (!is(method, "bitnet")) return refuse(q, "quant_method", method, "unquantized or bitnet weights");
    if (storage->family->traits & LS_FOLDER_TRANSPOSES)
        return refuse(q, "quant_method", "bitnet for transposed matrices", "unquantized weights");
    LS_TRY(read_bool(q, "use_rms_norm", &inner_norm));
    if (inner_norm) return refuse(q, "use_rms_norm", "true", "no norm inside its projections");
    LS_TRY(read_string(q, "linear_class", &linear_class));
    LS_TRY(read_string(q, "quantization_mode", &mode));
    if (!is(mode, "offline") && !is(mode, "online")) return refuse(q, "quantization_mode", mode, "offline or online");
    if (is(linear_class, "bitlinear"))
        storage->ternary = LS_TERNARY_DIVIDE;
    else if (is(linear_class, "autobitlinear"))
        storage->ternary = is(mode, "online") ? LS_TERNARY_MASTERS : LS_TERNARY_MULTIPLY;
    else
        return refuse(q, "linear_class", linear_class, "bitlinear or autobitlinear");
    /* A packed tensor shows by its type that it is ternary. A master weight does not. */
    storage->some_left_float = names_more_than_head(ls_json_member(q.json, "modules_to_not_convert"));
    if (storage->some_left_float && storage->ternary == LS_TERNARY_MASTERS)
        return refuse(q, "modules_to_not_convert", "more than lm_head", "packed weights");
    return LS_OK;
}

static ls_status read_root(section root, ls_config *c, ls_storage *storage) {
    LS_TRY(read_family(root, &storage->family));
    *c = storage->family->defaults;
    section text = {root.json, root.path, root.err, storage->family->settings};
    LS_TRY(read_section(root, "text_config", &text)); /* of a model that also sees */
    LS_TRY(read_sizes(text, storage->family, c));
    LS_TRY(read_activation(text, c));
    LS_TRY(read_rope(text, storage->family, c));
    LS_TRY(read_attention_scale(text, c));
    LS_TRY(read_bool(text, "tie_word_embeddings", &c->tied_head));
    LS_TRY(read_bool(root, "tie_word_embeddings", &c->tied_head));
    double epsilon = c->norm_epsilon;
    LS_TRY(read_number(text, alias(text, "rms_norm_eps"), &epsilon));
    c->norm_epsilon = (float)epsilon;
    LS_TRY(refuse_absent_features(text));
    LS_TRY(read_quantization(root, storage));
    LS_TRY(ls_config_check(c, root.path, root.err));
    if (c->attention_period) LS_TRY(read_delta_layers(text, c));
    return read_windows(text, storage->family, c);
}

ls_status ls_folder_read_config(const char *folder, ls_config *config, ls_storage *storage, ls_error *err) {
    *storage = (ls_storage){0};
    if (!ls_folder_has(folder, CONFIG_NAME))
        return ls_fail(err, LS_ERR_IO,
                       "%s is a folder with no " CONFIG_NAME "; give a Hugging Face model's folder, or the path of a "
                       "GGUF file itself",
                       folder);
    char *path = ls_path_join(folder, CONFIG_NAME);
    if (!path) return ls_out_of_memory(err);
    json_t *json;
    ls_status status = ls_json_read(folder, CONFIG_NAME, &json, err);
    if (status == LS_OK) status = read_root((section){json, path, err, NULL}, config, storage);
    json_decref(json);
    ls_free(path);
    return status;
}
