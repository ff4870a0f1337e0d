/* config.json, read as transformers reads it. */
#include "base/error.h"
#include "base/memory.h"
#include "load/folder.h"
#include "load/json.h"

#define CONFIG_NAME "config.json"

typedef struct {
    const char *model_type;
    const ls_module_name *own_modules;
    ls_config defaults; /* those of its configuration class; a size of 0 follows from the others */
} family;

static const ls_module_name no_modules[] = {{NULL, NULL}};
static const ls_module_name sub_norms[] = {
    {"self_attn.attn_sub_norm", "attn_sub_norm"}, {"mlp.ffn_sub_norm", "ffn_sub_norm"}, {NULL, NULL}};

static const family families[] = {
    {"llama",
     no_modules,
     {.architecture = "llama",
      .layers = 32,
      .width = 4096,
      .ffn_width = 11008,
      .heads = 32,
      .vocabulary = 32000,
      .context_length = 2048,
      .norm_epsilon = 1e-6F,
      .activation = LS_SILU,
      .rope_base = 1e4}},
    {"bitnet",
     sub_norms,
     {.architecture = "bitnet",
      .layers = 30,
      .width = 2560,
      .ffn_width = 6912,
      .heads = 20,
      .kv_heads = 5,
      .vocabulary = 128256,
      .context_length = 2048,
      .norm_epsilon = 1e-5F,
      .activation = LS_RELU_SQUARED,
      .rope_base = 5e5}},
};

/* An object of the file, which may be absent. Reading a key that is absent or null leaves the value alone. */
typedef struct {
    json_t *json;
    const char *path;
    ls_error *err;
} section;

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

static ls_status read_family(section root, ls_config *c, ls_storage *storage) {
    const char *type = "missing";
    LS_TRY(read_string(root, "model_type", &type));
    char known[LS_LIST_SIZE] = "";
    for (size_t i = 0; i < LS_COUNT(families); i++) {
        if (is(type, families[i].model_type)) {
            *c = families[i].defaults;
            storage->own_modules = families[i].own_modules;
            return LS_OK;
        }
        ls_list_append(known, families[i].model_type);
    }
    return ls_fail(root.err, LS_ERR_UNSUPPORTED, "%s: model_type is %s; use one of the architectures %s", root.path,
                   type, known);
}

static ls_status read_sizes(section root, ls_config *c) {
    LS_TRY(read_size(root, "num_hidden_layers", &c->layers));
    LS_TRY(read_size(root, "hidden_size", &c->width));
    LS_TRY(read_size(root, "intermediate_size", &c->ffn_width));
    LS_TRY(read_size(root, "vocab_size", &c->vocabulary));
    LS_TRY(read_size(root, "max_position_embeddings", &c->context_length));
    LS_TRY(read_size(root, "num_attention_heads", &c->heads));
    /* Here alone null is not the default: it means a KV head for every head. */
    if (c->kv_heads == 0 || json_is_null(json_object_get(root.json, "num_key_value_heads"))) c->kv_heads = c->heads;
    LS_TRY(read_size(root, "num_key_value_heads", &c->kv_heads));
    if (c->head_size == 0) c->head_size = c->width / c->heads;
    return read_size(root, "head_dim", &c->head_size);
}

static ls_status read_activation(section root, ls_config *c) {
    const char *name = NULL;
    LS_TRY(read_string(root, "hidden_act", &name));
    if (!name) return LS_OK;
    if (is(name, "silu") || is(name, "swish"))
        c->activation = LS_SILU;
    else if (is(name, "relu2"))
        c->activation = LS_RELU_SQUARED;
    else
        return refuse(root, "hidden_act", name, "silu or relu2");
    return LS_OK;
}

static ls_status refuse_window(section root, const ls_config *c) {
    double window = 0;
    bool used = true;
    LS_TRY(read_number(root, "sliding_window", &window));
    LS_TRY(read_bool(root, "use_sliding_window", &used));
    if (!used || window == 0 || window >= c->context_length) return LS_OK;
    return refuse(root, "sliding_window", "shorter than the context", "full attention");
}

static ls_status read_rope_scaling(section rope, ls_config *c) {
    const char *type = ls_json_member(rope.json, "factor") ? "missing" : "default";
    LS_TRY(read_string(rope, "type", &type)); /* the older name */
    LS_TRY(read_string(rope, "rope_type", &type));
    c->rope_factor = 1;
    if (is(type, "default")) return LS_OK;
    if (!is(type, "linear") && !is(type, "llama3")) return refuse(rope, "rope_type", type, "default, linear or llama3");
    LS_TRY(require_number(rope, "factor", &c->rope_factor));
    if (is(type, "linear")) return LS_OK;
    uint32_t original = c->context_length;
    LS_TRY(read_size(rope, "original_max_position_embeddings", &original));
    c->rope_original_context = original;
    LS_TRY(require_number(rope, "low_freq_factor", &c->rope_low_factor));
    return require_number(rope, "high_freq_factor", &c->rope_high_factor);
}

/* transformers 5 gathers under rope_parameters what used to be rope_scaling and keys of the root. */
static ls_status read_rope(section root, ls_config *c) {
    section rope = {NULL, root.path, root.err};
    LS_TRY(read_section(root, "rope_parameters", &rope));
    LS_TRY(read_number(root, "rope_theta", &c->rope_base));
    LS_TRY(read_number(rope, "rope_theta", &c->rope_base));
    LS_TRY(read_section(root, "rope_scaling", &rope));
    LS_TRY(read_number(rope, "rope_theta", &c->rope_base));
    if (ls_json_member(rope.json, "full_attention"))
        return refuse(rope, "rope_parameters", "given for each type of layer", "one RoPE for all layers");
    double rotated = 1;
    LS_TRY(read_number(root, "partial_rotary_factor", &rotated));
    LS_TRY(read_number(rope, "partial_rotary_factor", &rotated));
    if (rotated != 1) return refuse(root, "partial_rotary_factor", "not 1", "RoPE over the whole head");
    return read_rope_scaling(rope, c);
}

static bool names_more_than_head(const json_t *modules) {
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name = json_string_value(json_array_get(modules, i));
        if (!name || !is(name, "lm_head")) return true;
    }
    return false;
}

static ls_status read_quantization(section root, ls_storage *storage) {
    section q = {NULL, root.path, root.err};
    LS_TRY(read_section(root, "quantization_config", &q));
    if (!q.json) return LS_OK;
    const char *method = "missing", *linear_class = "bitlinear", *mode = "offline";
    bool inner_norm = false;
    LS_TRY(read_string(q, "quant_method", &method));
    if (!is(method, "bitnet")) return refuse(q, "quant_method", method, "unquantized or bitnet weights");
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
    LS_TRY(read_family(root, c, storage));
    LS_TRY(read_sizes(root, c));
    LS_TRY(read_activation(root, c));
    LS_TRY(read_rope(root, c));
    LS_TRY(read_bool(root, "tie_word_embeddings", &c->tied_head));
    double epsilon = c->norm_epsilon;
    LS_TRY(read_number(root, "rms_norm_eps", &epsilon));
    c->norm_epsilon = (float)epsilon;
    LS_TRY(refuse_window(root, c));
    LS_TRY(read_quantization(root, storage));
    return ls_config_check(c, root.path, root.err);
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
    if (status == LS_OK) status = read_root((section){json, path, err}, config, storage);
    json_decref(json);
    ls_free(path);
    return status;
}
