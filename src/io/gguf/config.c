#include "io/gguf/config.h"

#include "base/memory.h"
#include "io/gguf/rotation.h"

#include <stdio.h>

/* Keys under the architecture's name that say nothing of a text model's logits, or nothing that the others do not. */
#define HARMLESS                                                                                                       \
    "*_token_id vision.* mm.* pooling_type tensor_data_layout attention.head_dim attention.layer_norm_epsilon "        \
    "attention.layer_norm_rms_epsilon rope.scaling.finetuned rope.scaling.original_context_length "                    \
    "rope.scaling.yarn_beta_* rope.scaling.beta_*"

/* The tokenizer accounts for its own. */
#define OTHER_HARMLESS "general.* tokenizer.* split.* quantize.* imatrix.* training.* mradermacher.* unsloth.*"

/* ---- Reading ---- */

/* Gives the name as the architecture spells it, or NULL. */
static const char *own_name(const ls_architecture *architecture, ls_str name) {
    for (size_t i = 0; i < LS_GGUF_NAMES && architecture->gguf_names[i]; i++)
        if (ls_str_is(name, architecture->gguf_names[i])) return architecture->gguf_names[i];
    return NULL;
}

const ls_architecture *ls_gguf_architecture(ls_architectures known, ls_str name) {
    while (*known && !own_name(*known, name)) known++;
    return *known;
}

ls_status ls_gguf_find_architecture(ls_keys *k, ls_architectures known, ls_config *c) {
    ls_str name = {0};
    ls_keys_require(k, "general.architecture");
    if (!ls_keys_text(k, "general.architecture", &name)) return *k->status;
    const ls_architecture *found = ls_gguf_architecture(known, name);
    if (found) {
        snprintf(k->prefix, sizeof k->prefix, "%s.", own_name(found, name));
        *c = found->defaults;
        c->architecture = found;
        return LS_OK;
    }
    char names[LS_LIST_SIZE] = "";
    for (ls_architectures a = known; *a; a++)
        for (size_t i = 0; i < LS_GGUF_NAMES && (*a)->gguf_names[i]; i++)
            if (ls_gguf_architecture(known, ls_str_of((*a)->gguf_names[i])) == *a) /* some share a name */
                ls_list_append(names, (*a)->gguf_names[i]);
    return ls_fail(k->err, LS_ERR_UNSUPPORTED, "%s has the architecture '%.*s', which Lockstep lacks; use one of %s",
                   k->path, LS_STR_ARGS(name), names);
}

static void require_size(ls_keys *k, const char *key, uint32_t *size) {
    ls_keys_require(k, key);
    ls_keys_size(k, key, size);
}

static bool is_own(const ls_config *c, const char *key) {
    return ls_name_matches(ls_str_of(key), c->architecture->own_gguf_sizes);
}

bool ls_gguf_read_layer_sizes(ls_keys *k, const char *key, const ls_config *c, uint32_t sizes[LS_MAX_LAYERS]) {
    ls_keys_require(k, key);
    ls_gguf_array list = ls_keys_integers(k, key);
    bool fits = list.count == 1 || list.count == c->layers || list.count == (size_t)c->layers + c->draft_layers;
    int64_t size = 0;
    for (size_t i = 0; fits && i < LS_MIN(c->layers, LS_MAX_LAYERS); i++) {
        if (list.count) size = ls_gguf_next_integer(&list);
        fits = size >= 0 && size <= UINT32_MAX;
        sizes[i] = (uint32_t)size;
    }
    if (!fits) ls_keys_refuse(k, key, ls_str_of("another list"), "one size, or one for each layer");
    return *k->status == LS_OK && c->layers && c->layers <= LS_MAX_LAYERS;
}

static void read_sizes(ls_keys *k, ls_config *c) {
    ls_keys_size(k, "vocab_size", &c->vocabulary);
    require_size(k, "block_count", &c->layers);
    int64_t drafts = 0;
    if (ls_keys_integer(k, "nextn_predict_layers", &drafts) && drafts)
        ls_keys_size(k, "nextn_predict_layers", &c->draft_layers);
    c->layers -= LS_MIN(c->draft_layers, c->layers);
    require_size(k, "context_length", &c->context_length);
    require_size(k, "embedding_length", &c->hidden_size);
    if (!c->experts) ls_keys_require(k, "feed_forward_length");
    ls_gguf_array ffn = ls_keys_integers(k, "feed_forward_length"); /* Ollama's is 0 if every layer has experts */
    if (!is_own(c, "feed_forward_length") && !(c->experts && ffn.count == 1 && !ls_gguf_next_integer(&ffn)))
        ls_keys_size(k, "feed_forward_length", &c->intermediate_size);
    require_size(k, "attention.head_count", &c->heads);
    c->kv_heads = c->heads;
    if (!is_own(c, "attention.head_count_kv")) ls_keys_size(k, "attention.head_count_kv", &c->kv_heads);
    if (!ls_keys_size(k, "attention.key_length", &c->head_size)) c->head_size = c->hidden_size / c->heads;
    for (const ls_size_key *size = c->architecture->sizes; size && size->gguf; size++) {
        if (!size->optional) ls_keys_require(k, size->gguf);
        ls_keys_size(k, size->gguf, ls_size_in(c, size));
    }
}

/* llama.cpp rounds YaRN's bounds, as transformers does for all but a model that was trained with them unrounded. */
static bool truncates_yarn(const ls_config *c) { return !c->architecture->defaults.rope.yarn; }

/* Ollama has had other names for some keys, and writes 0 for one that the model leaves out. */
static void read_either(ls_keys *k, const char *key, const char *ollamas, double *value) {
    double given = 0;
    ls_keys_number(k, ollamas, &given);
    ls_keys_number(k, key, &given);
    if (given != 0) *value = given;
}

static void read_yarn(ls_keys *k, ls_config *c) {
    ls_rope_config *rope = &c->rope;
    uint32_t original = 0;
    require_size(k, "rope.scaling.original_context_length", &original);
    ls_keys_require(k, "rope.scaling.factor");
    rope->original_context = original;
    ls_config_set_yarn(c);
    double own = 1, divisor = 0;
    read_either(k, "rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow", &rope->low_factor);
    read_either(k, "rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast", &rope->high_factor);
    read_either(k, "rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim", &divisor);
    ls_keys_number(k, "rope.scaling.mscale", &own);
    if (divisor != 0) ls_config_set_yarn_ratio(c, own, divisor);
    rope->truncated = truncates_yarn(c);
    ls_keys_bool(k, "rope.scaling.yarn_truncate", &rope->truncated);
    ls_keys_float(k, "rope.scaling.yarn_attn_factor", &rope->attention_factor);
    ls_keys_expect(k, "rope.scaling.yarn_ext_factor", 1, "YaRN's usual blend");
}

static void read_longrope(ls_keys *k, ls_config *c) {
    ls_rope_config *rope = &c->rope;
    *rope = (ls_rope_config){.base = rope->base, .factor = 1, .longrope = true};
    uint32_t original = 0;
    require_size(k, "rope.scaling.original_context_length", &original);
    ls_keys_require(k, "rope.scaling.attn_factor");
    ls_keys_float(k, "rope.scaling.attn_factor", &rope->attention_factor);
    ls_keys_expect(k, "rope.scaling.factor", 1, "no other scaling beside LongRoPE");
    rope->original_context = original;
    rope->extended = c->context_length > original;
}

void ls_gguf_read_decoder(ls_keys *k, ls_config *c) {
    ls_keys_require(k, "attention.layer_norm_rms_epsilon");
    if (!c->architecture->gguf_may_lack_rope_base) ls_keys_require(k, "rope.freq_base");
    ls_gguf_read_given_decoder(k, c);
}

void ls_gguf_read_given_decoder(ls_keys *k, ls_config *c) {
    ls_keys_float(k, "attention.layer_norm_rms_epsilon", &c->norm_epsilon);
    if (c->architecture->defaults.rotary_dim) require_size(k, "rope.dimension_count", &c->rotary_dim);
    /* Ollama's converter, the only one to write the first of these, takes no notice of it for the second. */
    const size_t rotated = ls_keys_has(k, "attention.head_dim") ? c->hidden_size / c->heads : ls_config_rotated(c);
    double given = 0;
    if (ls_keys_number(k, "rope.dimension_count", &given) && given != (double)rotated)
        ls_keys_expect(k, "rope.dimension_count", (double)ls_config_rotated(c), "no partial RoPE");
    ls_keys_number(k, "rope.freq_base", &c->rope.base);

    ls_str type = ls_str_of(c->rope.yarn && ls_keys_has(k, "rope.scaling.factor") ? "yarn" : "linear");
    double factor = 0;
    ls_keys_text(k, "rope.scaling.type", &type);
    if (!type.length || ls_str_is(type, "default")) type = ls_str_of("none"); /* as Ollama spells it */
    if (c->rope.longrope && ls_name_matches(type, "none linear longrope")) {
        read_longrope(k, c);
        return;
    }
    ls_keys_expect(k, "rope.scaling.attn_factor", 1, "no RoPE attention factor but LongRoPE's");
    ls_keys_number(k, "rope.scale_linear", &factor); /* the older name */
    ls_keys_number(k, "rope.scaling.factor", &factor);
    c->rope.factor = factor == 0 || ls_str_is(type, "none") ? 1 : factor;
    if (ls_str_is(type, "yarn") && !c->rope.longrope)
        read_yarn(k, c);
    else if (ls_name_matches(type, "none linear"))
        c->rope = (ls_rope_config){.base = c->rope.base, .factor = c->rope.factor};
    else
        ls_keys_refuse(k, "rope.scaling.type", type, "one of linear scaling, YaRN, and LongRoPE's tensors");
}

/* The pattern is a period, or a flag for each layer. */
void ls_gguf_read_windows(ls_keys *k, ls_config *c, uint32_t period) {
    static const char pattern[] = "attention.sliding_window_pattern";
    int64_t window = 0;
    ls_keys_integer(k, "attention.sliding_window", &window);
    ls_gguf_array flags = ls_keys_integers(k, pattern);
    const bool listed = flags.count > 1 || flags.type == LS_GGUF_BOOL;
    if (window == 0 || !ls_keys_size(k, "attention.sliding_window", &c->window)) return;
    if (listed && flags.count != c->layers)
        ls_keys_refuse(k, pattern, ls_str_of("a list for another number of layers"), "a flag for each layer");
    else if (listed)
        for (size_t i = 0; i < LS_MIN(c->layers, LS_MAX_LAYERS); i++) c->windowed[i] = ls_gguf_next_integer(&flags);
    else if (ls_keys_size(k, pattern, &period) || period)
        ls_config_set_period(c, period);
    else
        ls_keys_refuse(k, "attention.sliding_window", ls_str_of("for layers that the file does not name"), pattern);
}

void ls_gguf_read_config(ls_keys *k, ls_config *c) {
    c->attention_scale = 0;
    c->window = 0;
    read_sizes(k, c);
    if (*k->status == LS_OK) c->architecture->read_gguf(k, c);
    float scale = 0; /* it means the same in any architecture, and `quantize` has written it for each */
    if (ls_keys_float(k, "attention.scale", &scale) && scale != 0) c->attention_scale = scale;
    if (*k->status == LS_OK) ls_keys_check(k, ls_config_check(c, k->path, k->err));

    int64_t window = 0;
    if (!c->window && ls_keys_integer(k, "attention.sliding_window", &window) && window && window < c->context_length)
        ls_keys_refuse(k, "attention.sliding_window", ls_str_of("shorter than the context"), "no sliding window");
    ls_keys_expect(k, "expert_count", c->experts, "no mixture of experts");
    ls_keys_expect(k, "attention.value_length", c->head_size, "values of the size of its keys");
    if (c->experts) ls_keys_expect_bool(k, "norm_top_k_prob", true, "experts' weights that sum to 1");
    ls_keys_expect_bool(k, "attention.causal", !c->architecture->is_encoder,
                        c->architecture->is_encoder ? "no mask" : "no bidirectional attention");
}

void ls_gguf_refuse_unread(ls_keys *k, const ls_config *c, const ls_gguf *part) {
    ls_keys_refuse_unread_part(k, part, (ls_unread){.harmless = {HARMLESS, c->architecture->harmless}},
                               c->hadamard_size ? OTHER_HARMLESS " " LS_ROTATION_KEYS : OTHER_HARMLESS);
}

/* ---- Writing ---- */

const char *ls_gguf_key_name(ls_key_writer *w, const char *key) {
    snprintf(w->name, sizeof w->name, "%s.%s", w->prefix, key);
    return w->name;
}

void ls_gguf_write_size(ls_key_writer *w, const char *key, uint32_t value) {
    ls_gguf_put_u32(w->gguf, ls_gguf_key_name(w, key), value);
}

void ls_gguf_write_number(ls_key_writer *w, const char *key, double value) {
    ls_gguf_put_f32(w->gguf, ls_gguf_key_name(w, key), (float)value);
}

static void write_yarn(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_number(w, "rope.scaling.yarn_beta_slow", c->rope.low_factor);
    ls_gguf_write_number(w, "rope.scaling.yarn_beta_fast", c->rope.high_factor);
    if (c->rope.attention_factor != 0)
        ls_gguf_write_number(w, "rope.scaling.yarn_attn_factor", c->rope.attention_factor);
    if (c->rope.attention_factor == 1) /* which is how llama.cpp takes that */
        ls_gguf_write_number(w, "rope.scaling.yarn_log_multiplier", 1);
    if (c->rope.truncated != truncates_yarn(c))
        ls_gguf_put_bool(w->gguf, ls_gguf_key_name(w, "rope.scaling.yarn_truncate"), c->rope.truncated);
}

/* Llama 3's factors and LongRoPE's go into tensors instead. */
void ls_gguf_write_decoder(ls_key_writer *w, const ls_config *c) {
    const ls_rope_config *rope = &c->rope;
    ls_gguf_write_number(w, "attention.layer_norm_rms_epsilon", c->norm_epsilon);
    ls_gguf_write_size(w, "rope.dimension_count", (uint32_t)ls_config_rotated(c));
    ls_gguf_write_number(w, "rope.freq_base", rope->base);
    if (rope->yarn || (rope->factor != 1 && rope->original_context == 0)) {
        ls_gguf_put_text(w->gguf, ls_gguf_key_name(w, "rope.scaling.type"), rope->yarn ? "yarn" : "linear");
        ls_gguf_write_number(w, "rope.scaling.factor", rope->factor);
    }
    if (rope->yarn || rope->longrope)
        ls_gguf_write_size(w, "rope.scaling.original_context_length", (uint32_t)rope->original_context);
    if (rope->yarn) write_yarn(w, c);
    if (rope->longrope)
        ls_gguf_write_number(w, "rope.scaling.attn_factor", rope->attention_factor != 0 ? rope->attention_factor : 1);
}

static void write_windows(ls_key_writer *w, const ls_config *c) {
    if (!memchr(c->windowed, true, c->layers)) return;
    ls_gguf_write_size(w, "attention.sliding_window", c->window);
    const bool *first_full = memchr(c->windowed, false, c->layers);
    const uint32_t period = 1 + (first_full ? (uint32_t)(first_full - c->windowed) : c->layers);
    ls_config periodic = *c;
    ls_config_set_period(&periodic, period);
    if (!w->lists_windows && memcmp(periodic.windowed, c->windowed, c->layers) == 0) {
        ls_gguf_write_size(w, "attention.sliding_window_pattern", period);
        return;
    }
    ls_gguf_put_array(w->gguf, ls_gguf_key_name(w, "attention.sliding_window_pattern"), LS_GGUF_BOOL, c->layers);
    ls_gguf_add_bytes(w->gguf, c->windowed, c->layers);
}

void ls_gguf_write_config(ls_gguf_writer *gguf, const ls_config *c) {
    ls_key_writer w = {.gguf = gguf, .prefix = c->architecture->gguf_names[0]};
    ls_gguf_put_text(gguf, "general.architecture", w.prefix);
    ls_gguf_write_size(&w, "vocab_size", c->vocabulary);
    ls_gguf_write_size(&w, "block_count", c->layers);
    ls_gguf_write_size(&w, "context_length", c->context_length);
    ls_gguf_write_size(&w, "embedding_length", c->hidden_size);
    if (!is_own(c, "feed_forward_length")) ls_gguf_write_size(&w, "feed_forward_length", c->intermediate_size);
    ls_gguf_write_size(&w, "attention.head_count", c->heads);
    if (!is_own(c, "attention.head_count_kv")) ls_gguf_write_size(&w, "attention.head_count_kv", c->kv_heads);
    ls_gguf_write_size(&w, "attention.key_length", c->head_size);
    ls_gguf_write_size(&w, "attention.value_length", c->head_size);
    c->architecture->write_gguf(&w, c);
    for (const ls_size_key *size = c->architecture->sizes; size && size->gguf; size++)
        ls_gguf_write_size(&w, size->gguf, *ls_size_in(c, size));
    write_windows(&w, c);
    if (c->attention_scale != w.usual_scale)
        ls_gguf_write_number(&w, "attention.scale",
                             c->attention_scale != 0 ? c->attention_scale : 1 / sqrtf((float)c->head_size));
    if (c->activation != c->architecture->defaults.activation)
        ls_gguf_put_text(gguf, ls_gguf_key_name(&w, "hidden_activation"), ls_activation_name(c->activation));
}
