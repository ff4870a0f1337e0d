/* A model from a GGUF file: its keys become the config, and its records the tensors. */
#include "base/error.h"
#include "base/memory.h"
#include "load/loader.h"

#include <stdio.h>

#define DEFAULT_ROPE_BASE 10000.0

enum { KEY_SIZE = 96, REQUIRED = 0 };

typedef struct {
    const char *gguf_name; /* also the prefix of its keys */
    const char *architecture;
    ls_activation activation; /* no key gives it */
    bool interleaved;         /* conversion reordered the rows of Q and K */
} family;

static const family families[] = {
    {"llama", "llama", LS_SILU, true},
    {"bitnet-b1.58", "bitnet", LS_RELU_SQUARED, false},
    {"bitnet-25", "bitnet", LS_RELU_SQUARED, false},
};

/* Keys that change the forward pass unless they hold the neutral value. */
static const struct {
    const char *key, *feature;
    double neutral;
} absent_features[] = {
    {"expert_count", "a mixture of experts", 0},       {"rope.scaling.attn_factor", "a RoPE attention factor", 1},
    {"attention.max_alibi_bias", "ALiBi", 0},          {"attention.clamp_kqv", "clamped attention", 0},
    {"attention.scale", "its own attention scale", 0}, {"attn_logit_softcapping", "soft-capping", 0},
    {"final_logit_softcapping", "soft-capping", 0},
};

/* ggml's names for the tensor types that Lockstep lacks. */
static const char *const foreign_types[] = {
    [3] = "Q4_1",     [6] = "Q5_0",   [7] = "Q5_1",    [9] = "Q8_1",   [10] = "Q2_K",    [11] = "Q3_K",
    [12] = "Q4_K",    [13] = "Q5_K",  [14] = "Q6_K",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS",
    [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S", [22] = "IQ2_S",   [23] = "IQ4_XS",
    [24] = "I8",      [25] = "I16",   [26] = "I32",    [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",
    [34] = "TQ1_0",   [39] = "MXFP4", [40] = "NVFP4",  [41] = "Q1_0",
};

typedef struct {
    const ls_gguf *gguf;
    const family *family;
    const char *path;
    ls_error *err;
    char key[KEY_SIZE]; /* the last one looked up */
} reader;

/* ---- Keys ---- */

static const char *key(reader *r, const char *suffix) {
    snprintf(r->key, sizeof r->key, "%s.%s", r->family->gguf_name, suffix);
    return r->key;
}

static ls_status require(const reader *r, const char *name) {
    if (ls_gguf_has(r->gguf, name)) return LS_OK;
    return ls_fail(r->err, LS_ERR_FORMAT, "%s lacks the key %s; use the GGUF file of a whole language model", r->path,
                   name);
}

static ls_status refuse(const reader *r, const char *feature) {
    return ls_fail(r->err, LS_ERR_UNSUPPORTED, "%s uses %s (%s), which Lockstep cannot run; use a model without it",
                   r->path, feature, r->key);
}

static ls_status read_number(reader *r, const char *suffix, double *value) {
    return ls_gguf_get_number(r->gguf, key(r, suffix), value, r->err);
}

/* Some sizes may be given for each layer. */
static ls_status read_size(reader *r, const char *suffix, int64_t fallback, uint32_t *size) {
    ls_gguf_array values = {0};
    LS_TRY(ls_gguf_get_integers(r->gguf, key(r, suffix), &values, r->err));
    if (fallback == REQUIRED) LS_TRY(require(r, r->key));
    const int64_t value = values.count ? ls_gguf_next_integer(&values) : fallback;
    while (values.count)
        if (ls_gguf_next_integer(&values) != value) return refuse(r, "sizes that differ between layers");
    return ls_config_set_size(size, value, r->path, r->key, r->err);
}

static ls_status find_family(reader *r) {
    ls_gguf_string name = {0};
    LS_TRY(require(r, "general.architecture"));
    LS_TRY(ls_gguf_get_string(r->gguf, "general.architecture", &name, r->err));
    char known[LS_LIST_SIZE] = "";
    for (r->family = families; r->family < families + LS_COUNT(families); r->family++) {
        if (ls_gguf_string_is(name, r->family->gguf_name)) return LS_OK;
        ls_list_append(known, r->family->gguf_name);
    }
    if (ls_gguf_string_is(name, "bitnet"))
        return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                       "%s has the architecture 'bitnet', which leaves the activation unknown; use a 'bitnet-b1.58' "
                       "file or the model's Hugging Face folder",
                       r->path);
    return ls_fail(r->err, LS_ERR_UNSUPPORTED, "%s has the architecture '%.*s', which Lockstep lacks; use one of %s",
                   r->path, ls_gguf_string_shown(name), name.data, known);
}

static ls_status refuse_split(const reader *r) {
    int64_t parts = 1;
    LS_TRY(ls_gguf_get_integer(r->gguf, "split.count", &parts, r->err));
    if (parts <= 1) return LS_OK;
    return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                   "%s is one part of a split model; join the parts with `llama-gguf-split --merge`", r->path);
}

static const ls_gguf_tensor *find_record(const reader *r, const char *name) {
    size_t count;
    const ls_gguf_tensor *records = ls_gguf_tensors(r->gguf, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(records[i].name, name) == 0) return &records[i];
    return NULL;
}

static ls_status read_sizes(reader *r, ls_config *c) {
    const ls_gguf_tensor *embedding = find_record(r, LS_EMBEDDING_NAME);
    if (!embedding)
        return ls_fail(r->err, LS_ERR_FORMAT,
                       "%s has no " LS_EMBEDDING_NAME ", so it may be only a vocabulary or an adapter; use the GGUF "
                       "file of a whole model",
                       r->path);
    LS_TRY(read_size(r, "vocab_size", (int64_t)embedding->dimensions[1], &c->vocabulary));
    LS_TRY(read_size(r, "block_count", REQUIRED, &c->layers));
    LS_TRY(read_size(r, "context_length", REQUIRED, &c->context_length));
    LS_TRY(read_size(r, "embedding_length", REQUIRED, &c->width));
    LS_TRY(read_size(r, "feed_forward_length", REQUIRED, &c->ffn_width));
    LS_TRY(read_size(r, "attention.head_count", REQUIRED, &c->heads));
    LS_TRY(read_size(r, "attention.head_count_kv", c->heads, &c->kv_heads));
    return read_size(r, "attention.key_length", c->width / c->heads, &c->head_size);
}

static ls_status read_rope(reader *r, ls_config *c) {
    c->rope_base = DEFAULT_ROPE_BASE;
    c->rope_factor = 1;
    LS_TRY(read_number(r, "rope.freq_base", &c->rope_base));
    ls_gguf_string type = {"linear", strlen("linear")};
    LS_TRY(ls_gguf_get_string(r->gguf, key(r, "rope.scaling.type"), &type, r->err));
    if (ls_gguf_string_is(type, "none")) return LS_OK;
    if (!ls_gguf_string_is(type, "linear"))
        return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                       "%s uses '%.*s' RoPE scaling, which Lockstep lacks; use a model with none, linear or Llama 3's",
                       r->path, ls_gguf_string_shown(type), type.data);
    double factor = 0;
    LS_TRY(read_number(r, "rope.scale_linear", &factor)); /* the older name */
    LS_TRY(read_number(r, "rope.scaling.factor", &factor));
    if (factor != 0) c->rope_factor = factor;
    return LS_OK;
}

static ls_status expect_number(reader *r, const char *suffix, double neutral, const char *feature) {
    double value = neutral;
    LS_TRY(read_number(r, suffix, &value));
    return value == neutral ? LS_OK : refuse(r, feature);
}

static ls_status refuse_absent_features(reader *r, const ls_config *c) {
    for (size_t i = 0; i < LS_COUNT(absent_features); i++)
        LS_TRY(expect_number(r, absent_features[i].key, absent_features[i].neutral, absent_features[i].feature));
    LS_TRY(expect_number(r, "rope.dimension_count", c->head_size, "partial RoPE"));
    LS_TRY(expect_number(r, "attention.value_length", c->head_size, "values of another size than keys"));
    double window = 0;
    LS_TRY(read_number(r, "attention.sliding_window", &window));
    if (window != 0 && window < c->context_length) return refuse(r, "a sliding window");
    bool causal = true;
    LS_TRY(ls_gguf_get_bool(r->gguf, key(r, "attention.causal"), &causal, r->err));
    return causal ? LS_OK : refuse(r, "bidirectional attention");
}

static ls_status read_config(reader *r, ls_config *c) {
    c->architecture = r->family->architecture;
    c->activation = r->family->activation;
    c->tied_head = !find_record(r, LS_HEAD_NAME);
    LS_TRY(read_sizes(r, c));
    LS_TRY(read_rope(r, c));
    double epsilon = 0;
    LS_TRY(read_number(r, "attention.layer_norm_rms_epsilon", &epsilon));
    LS_TRY(require(r, r->key));
    c->norm_epsilon = (float)epsilon;
    LS_TRY(ls_config_check(c, r->path, r->err));
    return refuse_absent_features(r, c);
}

/* ---- Tensors ---- */

static ls_status refuse_type(const reader *r, const ls_gguf_tensor *record) {
    const char *name = record->type < LS_COUNT(foreign_types) ? foreign_types[record->type] : NULL;
    char known[LS_LIST_SIZE] = "";
    ls_list_formats(known);
    return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                   "%s: tensor %s has type %u (%s), which Lockstep lacks; use a file that holds only %s, or the "
                   "model's Hugging Face folder",
                   r->path, record->name, record->type, name ? name : "unknown", known);
}

static ls_status refuse_tensor(const reader *r, const ls_tensor *tensor, const char *fault) {
    return ls_fail(r->err, LS_ERR_FORMAT, "%s is cut or damaged: tensor %s %s; download it again", r->path,
                   tensor->name, fault);
}

static bool read_shape(ls_tensor *tensor, const ls_gguf_tensor *record) {
    tensor->rows = 1;
    tensor->columns = record->dimensions[0];
    for (size_t i = 1; i < LS_GGUF_MAX_RANK; i++)
        if (!ls_tensor_stack(tensor, record->dimensions[i])) return false;
    /* Where one scale serves the whole tensor, blocks may run on from row to row. */
    const size_t run = tensor->format->trailer_bytes ? tensor->rows * tensor->columns : tensor->columns;
    return run % tensor->format->block_weights == 0;
}

static ls_status add_tensor(const reader *r, ls_source *source, const ls_gguf_tensor *record) {
    ls_tensor tensor = {.name = record->name, .format = ls_format_of_gguf_type(record->type), .scale = 1};
    if (!tensor.format) return refuse_type(r, record);
    if (!read_shape(&tensor, record)) return refuse_tensor(r, &tensor, "has a shape that its type cannot hold");
    const size_t bytes = ls_tensor_bytes(&tensor), trailer = tensor.format->trailer_bytes;
    tensor.data = ls_gguf_tensor_data(r->gguf, record, bytes);
    if (!tensor.data) return refuse_tensor(r, &tensor, "runs past the end of the file");
    if (trailer) memcpy(&tensor.scale, tensor.data + bytes - trailer, sizeof tensor.scale);
    if (!isfinite(tensor.scale)) return refuse_tensor(r, &tensor, "has a scale that is not finite");
    if (r->family->interleaved && (strstr(tensor.name, ".attn_q.weight") || strstr(tensor.name, ".attn_k.weight")))
        tensor.interleaved_head = source->config.head_size;
    return ls_source_add(source, &tensor, r->err);
}

ls_status ls_load_gguf(ls_source *source, const char *path, ls_error *err) {
    LS_TRY(ls_gguf_open(path, &source->gguf, err));
    reader r = {.gguf = source->gguf, .path = path, .err = err};
    LS_TRY(refuse_split(&r));
    LS_TRY(find_family(&r));
    LS_TRY(read_config(&r, &source->config));
    size_t count;
    const ls_gguf_tensor *records = ls_gguf_tensors(source->gguf, &count);
    for (size_t i = 0; i < count; i++) LS_TRY(add_tensor(&r, source, &records[i]));
    return ls_source_index(source, path, err);
}
