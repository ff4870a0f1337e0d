/* A GGUF file's keys, as a config. */
#include "base/error.h"
#include "base/memory.h"
#include "io/loader.h"

#include <stdio.h>

#define DEFAULT_ROPE_BASE 10000.0

enum { KEY_SIZE = 96, REQUIRED = 0 };

/* Keys that change the forward pass unless they hold the neutral value. */
static const struct {
    const char *key, *feature;
    double neutral;
} absent_features[] = {
    {"rope.scaling.attn_factor", "a RoPE attention factor", 1},
    {"attention.max_alibi_bias", "ALiBi", 0},
    {"attention.clamp_kqv", "clamped attention", 0},
    {"attn_logit_softcapping", "soft-capping", 0},
    {"final_logit_softcapping", "soft-capping", 0},
};

typedef struct {
    const ls_gguf *gguf;
    const ls_family *family;
    const char *prefix; /* of its keys */
    const char *path;
    ls_error *err;
    char key[KEY_SIZE]; /* the last one looked up */
} reader;

static const char *key(reader *r, const char *suffix) {
    snprintf(r->key, sizeof r->key, "%s.%s", r->prefix, suffix);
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
    ls_str name = {0};
    LS_TRY(require(r, "general.architecture"));
    LS_TRY(ls_gguf_get_string(r->gguf, "general.architecture", &name, r->err));
    char known[LS_LIST_SIZE] = "";
    for (const ls_family *const *family = ls_families; *family; family++)
        for (size_t i = 0; i < LS_FAMILY_NAMES && (*family)->gguf_names[i]; i++) {
            r->family = *family;
            r->prefix = r->family->gguf_names[i];
            if (ls_str_is(name, r->prefix)) return LS_OK;
            ls_list_append(known, r->prefix);
        }
    return ls_fail(r->err, LS_ERR_UNSUPPORTED, "%s has the architecture '%.*s', which Lockstep lacks; use one of %s",
                   r->path, LS_STR_ARGS(name), known);
}

ls_status ls_gguf_find_family(const ls_gguf *gguf, const char *path, const ls_family **family, ls_error *err) {
    reader r = {.gguf = gguf, .path = path, .err = err};
    LS_TRY(find_family(&r));
    *family = r.family;
    return LS_OK;
}

static ls_status read_sizes(reader *r, const ls_tensor *embedding, ls_config *c) {
    LS_TRY(read_size(r, "vocab_size", (int64_t)embedding->rows, &c->vocabulary));
    LS_TRY(read_size(r, "block_count", REQUIRED, &c->layers));
    int64_t drafts = 0;
    LS_TRY(ls_gguf_get_integer(r->gguf, key(r, "nextn_predict_layers"), &drafts, r->err));
    if (drafts) LS_TRY(ls_config_set_size(&c->drafts, drafts, r->path, r->key, r->err));
    c->layers -= LS_MIN(c->drafts, c->layers);
    LS_TRY(read_size(r, "context_length", REQUIRED, &c->context_length));
    LS_TRY(read_size(r, "embedding_length", REQUIRED, &c->width));
    LS_TRY(read_size(r, "feed_forward_length", REQUIRED, &c->ffn_width));
    LS_TRY(read_size(r, "attention.head_count", REQUIRED, &c->heads));
    LS_TRY(read_size(r, "attention.head_count_kv", c->heads, &c->kv_heads));
    LS_TRY(read_size(r, "attention.key_length", c->width / c->heads, &c->head_size));
    if (r->family->traits & LS_PARTIAL_ROPE) LS_TRY(read_size(r, "rope.dimension_count", c->head_size, &c->rotated));
    for (const ls_size_key *k = r->family->sizes; k && k->gguf; k++)
        LS_TRY(read_size(r, k->gguf, k->optional ? *ls_size_in(&r->family->defaults, k) : REQUIRED, ls_size_in(c, k)));
    return LS_OK;
}

static ls_status read_yarn(reader *r, ls_rope_config *rope) {
    const double base = rope->base;
    *rope = r->family->defaults.rope;
    rope->base = base;
    uint32_t original = 0;
    LS_TRY(read_size(r, "rope.scaling.original_context_length", (int64_t)rope->original_context, &original));
    rope->original_context = original;
    LS_TRY(read_number(r, "rope.scaling.yarn_beta_slow", &rope->low_factor));
    LS_TRY(read_number(r, "rope.scaling.yarn_beta_fast", &rope->high_factor));
    return read_number(r, "rope.scaling.factor", &rope->factor);
}

static ls_status read_rope(reader *r, ls_config *c) {
    c->rope.base = c->window_rope_base != 0 ? r->family->defaults.rope.base : DEFAULT_ROPE_BASE;
    c->rope.factor = 1;
    LS_TRY(read_number(r, "rope.freq_base", &c->rope.base));
    if (c->window_rope_base != 0) LS_TRY(read_number(r, "rope.freq_base_swa", &c->window_rope_base));
    ls_str type = {"linear", strlen("linear")};
    LS_TRY(ls_gguf_get_string(r->gguf, key(r, "rope.scaling.type"), &type, r->err));
    if (ls_str_is(type, "none")) return LS_OK;
    if (ls_str_is(type, "yarn") && (r->family->traits & LS_YARN)) return read_yarn(r, &c->rope);
    if (!ls_str_is(type, "linear"))
        return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                       "%s uses '%.*s' RoPE scaling, which Lockstep lacks; use a model with none, linear or Llama 3's",
                       r->path, LS_STR_ARGS(type));
    double factor = 0;
    LS_TRY(read_number(r, "rope.scale_linear", &factor)); /* the older name */
    LS_TRY(read_number(r, "rope.scaling.factor", &factor));
    if (factor != 0) c->rope.factor = factor;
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
    LS_TRY(expect_number(r, "expert_count", c->experts, "a mixture of experts"));
    LS_TRY(expect_number(r, "rope.dimension_count", (double)ls_config_rotated(c), "partial RoPE"));
    LS_TRY(expect_number(r, "attention.value_length", c->head_size, "values of another size than keys"));
    bool causal = true;
    LS_TRY(ls_gguf_get_bool(r->gguf, key(r, "attention.causal"), &causal, r->err));
    return causal ? LS_OK : refuse(r, "bidirectional attention");
}

/* The pattern is a period, or a flag for each layer. */
static ls_status read_windows(reader *r, ls_config *c) {
    int64_t window = 0;
    LS_TRY(ls_gguf_get_integer(r->gguf, key(r, "attention.sliding_window"), &window, r->err));
    if (window == 0) return LS_OK;
    if (!(r->family->traits & LS_WINDOWS)) return window < c->context_length ? refuse(r, "a sliding window") : LS_OK;
    LS_TRY(ls_config_set_size(&c->window, window, r->path, r->key, r->err));
    ls_gguf_array pattern = {0};
    LS_TRY(ls_gguf_get_integers(r->gguf, key(r, "attention.sliding_window_pattern"), &pattern, r->err));
    if (pattern.count > 1 || ls_gguf_has_bools(r->gguf, r->key)) {
        if (pattern.count != c->layers) return refuse(r, "a pattern of windows for another number of layers");
        for (size_t i = 0; i < c->layers; i++) c->windowed[i] = ls_gguf_next_integer(&pattern) != 0;
        return LS_OK;
    }
    if (!pattern.count && !r->family->window_period)
        return refuse(r, "a sliding window in layers that it does not name");
    uint32_t period = 0;
    LS_TRY(read_size(r, "attention.sliding_window_pattern", r->family->window_period, &period));
    ls_config_set_period(c, period);
    return LS_OK;
}

/* Hardly any file names it. The name `bitnet` was made for models with SiLU and Llama 2's SentencePiece vocabulary, but
 * is also given to conversions of b1.58 2B-4T, which has neither. */
static ls_status read_activation(reader *r, ls_config *c) {
    ls_str name = {0}, tokenizer = {0};
    LS_TRY(ls_gguf_get_string(r->gguf, "tokenizer.ggml.model", &tokenizer, r->err));
    if (strcmp(r->prefix, "bitnet") == 0 && ls_str_is(tokenizer, "llama")) c->activation = LS_SILU;
    LS_TRY(ls_gguf_get_string(r->gguf, key(r, "hidden_activation"), &name, r->err));
    return name.data ? ls_config_set_activation(c, name.data, name.length, r->path, r->key, r->err) : LS_OK;
}

float ls_gguf_usual_scale(const ls_config *c) {
    enum { GEMMA_27B_LAYERS = 62 };
    const uint32_t share = c->width / c->heads;
    return strcmp(c->architecture, "gemma3") == 0 && c->layers == GEMMA_27B_LAYERS && share ? 1 / sqrtf((float)share)
                                                                                            : 0;
}

static ls_status read_scalars(reader *r, ls_config *c) {
    double scale = 0, epsilon = 0;
    LS_TRY(read_number(r, "attention.scale", &scale));
    c->attention_scale = scale == 0 ? ls_gguf_usual_scale(c) : (float)scale;
    const bool layer_norm = r->family->pass == LS_PASS_GPT2;
    LS_TRY(read_number(r, layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", &epsilon));
    c->norm_epsilon = (float)epsilon;
    return require(r, r->key);
}

ls_status ls_gguf_read_config(const ls_source *source, const char *path, ls_config *c, ls_error *err) {
    reader r = {.gguf = source->parts[0], .path = path, .err = err};
    LS_TRY(find_family(&r));
    const ls_config *usual = &r.family->defaults;
    *c = (ls_config){.architecture = usual->architecture,
                     .activation = usual->activation,
                     .window_rope_base = usual->window_rope_base,
                     .tied_head = !ls_source_find(source, LS_HEAD_NAME)};
    LS_TRY(read_sizes(&r, &ls_source_find(source, LS_EMBEDDING_NAME)->tensor, c));
    LS_TRY(read_rope(&r, c));
    LS_TRY(read_scalars(&r, c));
    LS_TRY(read_activation(&r, c));
    LS_TRY(ls_config_check(c, path, err));
    LS_TRY(read_windows(&r, c));
    return refuse_absent_features(&r, c);
}
