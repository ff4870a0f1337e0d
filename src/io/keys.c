#include "io/keys.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

/* The words of which transformers and llama.cpp make the names of settings that change a forward pass. */
#define MATHS_WORDS                                                                                                    \
    "act activation* alibi alpha attention attn beta bias* bidirectional bits cap causal clamp* clip* conv conv1d "    \
    "depth dim emb embed* eps epsilon expert experts factor factors ffn gate* gating *glu hadamard head heads kv "     \
    "layer* logit* loop* mask* mlp moe mrope mult multiplier* mup *norm normalize* norms parallel pos position* qk "   \
    "qkv quant* residual rope rot* router scal* *scale share shared sink* sliding softcap* softmax spars* swa "        \
    "ternary theta window"

static bool matches(ls_str name, ls_str pattern) {
    const bool any_start = pattern.data[0] == '*', any_end = pattern.data[pattern.length - 1] == '*';
    const ls_str word = ls_str_slice(pattern, any_start, pattern.length - any_end);
    if (name.length < word.length) return false;
    const size_t spare = name.length - word.length;
    for (size_t at = any_end ? 0 : spare; at <= (any_start ? spare : 0); at++)
        if (name.data[at] == word.data[0] && memcmp(name.data + at, word.data, word.length) == 0) return true;
    return false;
}

bool ls_name_matches(ls_str name, const char *patterns) {
    for (size_t length; patterns && (length = strcspn(patterns, " ")); patterns += length + !!patterns[length])
        if (matches(name, (ls_str){patterns, length})) return true;
    return false;
}

/* ---- Values ---- */

bool ls_keys_check(ls_keys *k, ls_status status) {
    if (*k->status == LS_OK) *k->status = status;
    return *k->status == LS_OK;
}

static bool was_read(const ls_keys *k, ls_str key) {
    for (size_t i = 0; i < k->read_count; i++)
        if (ls_str_is(key, k->read[i])) return true;
    return false;
}

bool ls_keys_has(ls_keys *k, const char *key) {
    if (!was_read(k, ls_str_of(key))) {
        assert(k->read_count < LS_MOST_READ_KEYS);
        k->read[k->read_count++] = key;
    }
    snprintf(k->name, sizeof k->name, "%s%s", k->prefix, key);
    return *k->status == LS_OK && (k->gguf ? ls_gguf_has(k->gguf, k->name) : ls_json_member(k->json, key) != NULL);
}

bool ls_keys_is_null(ls_keys *k, const char *key) {
    return !ls_keys_has(k, key) && json_is_null(json_object_get(k->json, key));
}

void ls_keys_require(ls_keys *k, const char *key) {
    if (ls_keys_has(k, key) || *k->status != LS_OK) return;
    *k->status =
        ls_fail(k->err, LS_ERR_FORMAT, "%s lacks the key %s; download or convert the model again", k->path, k->name);
}

/* Of the JSON value that was just looked up. */
static bool is_a(ls_keys *k, bool holds, const char *kind) {
    if (holds) return true;
    return ls_keys_check(k, ls_fail(k->err, LS_ERR_FORMAT, "%s: %s must be %s; correct it, or download the file again",
                                    k->path, k->name, kind));
}

bool ls_keys_integer(ls_keys *k, const char *key, int64_t *value) {
    if (!ls_keys_has(k, key)) return false;
    if (k->gguf) return ls_keys_check(k, ls_gguf_get_integer(k->gguf, k->name, value, k->err));
    return is_a(k, ls_json_integer(json_object_get(k->json, key), value), "a whole number");
}

ls_gguf_array ls_keys_integers(ls_keys *k, const char *key) {
    ls_gguf_array values = {0};
    if (ls_keys_has(k, key)) ls_keys_check(k, ls_gguf_get_integers(k->gguf, k->name, &values, k->err));
    return values;
}

/* GGUF may give a size for each layer. */
static bool read_common_integer(ls_keys *k, const char *key, int64_t *value) {
    ls_gguf_array values = ls_keys_integers(k, key);
    if (!values.count) return ls_keys_has(k, key);
    *value = ls_gguf_next_integer(&values);
    while (values.count && *k->status == LS_OK)
        if (ls_gguf_next_integer(&values) != *value)
            ls_keys_refuse(k, key, ls_str_of("a list of sizes that differ between layers"), "one size");
    return *k->status == LS_OK;
}

bool ls_keys_size(ls_keys *k, const char *key, uint32_t *size) {
    int64_t value = 0;
    if (!(k->gguf ? read_common_integer : ls_keys_integer)(k, key, &value)) return false;
    if (value < 1 || value > UINT32_MAX)
        return ls_keys_check(k, ls_fail(k->err, LS_ERR_FORMAT,
                                        "%s: %s cannot be %" PRId64 "; download or convert the model again", k->path,
                                        k->name, value));
    *size = (uint32_t)value;
    return true;
}

bool ls_keys_number(ls_keys *k, const char *key, double *value) {
    if (!ls_keys_has(k, key)) return false;
    if (k->gguf) return ls_keys_check(k, ls_gguf_get_number(k->gguf, k->name, value, k->err));
    const json_t *json = json_object_get(k->json, key);
    *value = json_number_value(json);
    return is_a(k, json_is_number(json), "a number");
}

bool ls_keys_float(ls_keys *k, const char *key, float *value) {
    double wide = *value;
    const bool found = ls_keys_number(k, key, &wide);
    *value = (float)wide;
    return found;
}

bool ls_keys_bool(ls_keys *k, const char *key, bool *value) {
    if (!ls_keys_has(k, key)) return false;
    if (k->gguf) return ls_keys_check(k, ls_gguf_get_bool(k->gguf, k->name, value, k->err));
    const json_t *json = json_object_get(k->json, key);
    *value = json_is_true(json);
    return is_a(k, json_is_boolean(json), "true or false");
}

bool ls_keys_text(ls_keys *k, const char *key, ls_str *value) {
    if (!ls_keys_has(k, key)) return false;
    if (k->gguf) return ls_keys_check(k, ls_gguf_get_string(k->gguf, k->name, value, k->err));
    *value = ls_json_text(k->json, key);
    return is_a(k, json_is_string(json_object_get(k->json, key)), "a string");
}

ls_keys ls_keys_section(ls_keys *k, const char *key) {
    ls_keys section = {.path = k->path, .status = k->status, .err = k->err, .findings = k->findings};
    const json_t *json = json_object_get(k->json, key);
    if (ls_keys_has(k, key) && is_a(k, json_is_object(json), "an object") && json_object_size(json))
        section.json = json;
    snprintf(section.prefix, sizeof section.prefix, "%.*s.", (int)sizeof section.prefix - 2, k->name);
    return section;
}

const json_t *ls_keys_list(ls_keys *k, const char *key) {
    const json_t *json = json_object_get(k->json, key);
    return ls_keys_has(k, key) && is_a(k, json_is_array(json), "a list") ? json : NULL;
}

/* ---- Refusals ---- */

void ls_keys_refuse(ls_keys *k, const char *key, ls_str value, const char *supported) {
    if (*k->status != LS_OK) return;
    *k->status = ls_fail(k->err, LS_ERR_UNSUPPORTED, "%s: %s%s is %.*s, which Lockstep cannot run; use a model with %s",
                         k->path, k->prefix, key, LS_STR_ARGS(value), supported);
    *k->status = ls_go_past(k->findings, *k->status, ls_str_of(key), k->err);
}

void ls_keys_expect(ls_keys *k, const char *key, double value, const char *supported) {
    float found = (float)value; /* as exact as GGUF is */
    if (!ls_keys_float(k, key, &found) || found == (float)value) return;
    char text[32];
    snprintf(text, sizeof text, "%g", found);
    ls_keys_refuse(k, key, ls_str_of(text), supported);
}

void ls_keys_expect_bool(ls_keys *k, const char *key, bool value, const char *supported) {
    bool found = value;
    if (ls_keys_bool(k, key, &found) && found != value)
        ls_keys_refuse(k, key, ls_str_of(found ? "true" : "false"), supported);
}

/* ---- Keys that nobody read ---- */

static bool has_maths_word(ls_str name) {
    for (size_t start = 0, end = 0; start < name.length; start = ++end) {
        while (end < name.length && name.data[end] != '_' && name.data[end] != '.') end++;
        if (ls_name_matches(ls_str_slice(name, start, end), MATHS_WORDS)) return true;
    }
    return false;
}

static bool is_accounted_for(const ls_keys *k, ls_str key, ls_unread rules) {
    if (key.length >= LS_KEY_SIZE) return false;
    return was_read(k, key) || ls_name_matches(key, rules.harmless[0]) || ls_name_matches(key, rules.harmless[1]) ||
           (rules.notes && !has_maths_word(key));
}

static void refuse_unread(ls_keys *k, const char *path, const char *prefix, ls_str key) {
    *k->status = ls_fail(k->err, LS_ERR_UNSUPPORTED,
                         "%s has the key %s%.*s, which Lockstep cannot follow and which could change the results; use "
                         "a model without it, or remove the key if it has no effect",
                         path, prefix, LS_STR_ARGS(key));
    *k->status = ls_go_past(k->findings, *k->status, key, k->err);
}

static bool is_off(const json_t *value) {
    return !json_is_true(value) && json_number_value(value) == 0 && !json_string_length(value) &&
           !json_array_size(value) && !json_object_size(value);
}

void ls_keys_refuse_unread(ls_keys *k, ls_unread rules) {
    json_t *object = (json_t *)k->json;
    if (*k->status == LS_OK)
        *k->status = ls_file_check_count(k->path, "keys", json_object_size(object), LS_MAX_KEYS, k->err);
    for (void *at = json_object_iter(object); at && *k->status == LS_OK; at = json_object_iter_next(object, at)) {
        const ls_str key = ls_str_of(json_object_iter_key(at));
        const json_t *value = json_object_iter_value(at);
        if (is_off(value) || json_equal(value, json_object_get(rules.repeats, key.data))) continue;
        if (!is_accounted_for(k, key, rules)) refuse_unread(k, k->path, k->prefix, key);
    }
}

/* Of a value of any type: the bytes run from its first element to the end of what is stored for its key. */
static bool is_zeros(ls_gguf_array value, ls_str stored) {
    const uint8_t *at = value.next, *end = (const uint8_t *)stored.data + stored.length;
    while (at < end && *at == 0) at++;
    return at == end;
}

void ls_keys_refuse_unread_part(ls_keys *k, const ls_gguf *part, ls_unread rules, const char *others) {
    const ls_keys none = {0}, *reader = part == k->gguf ? k : &none;
    ls_str name, stored;
    for (size_t i = 0; *k->status == LS_OK && ls_gguf_key(part, i, &name, &stored); i++) {
        const ls_gguf_array value = ls_gguf_value(part, i);
        if (is_zeros(value, stored) || (part != k->gguf && ls_str_equal(stored, ls_gguf_stored(k->gguf, name))))
            continue;
        const bool safe =
            ls_str_starts_with(name, k->prefix)
                ? is_accounted_for(reader, ls_str_slice(name, strlen(k->prefix), name.length), rules)
                : is_accounted_for(&none, name, (ls_unread){{others}, .notes = value.type == LS_GGUF_STRING});
        if (!safe) refuse_unread(k, ls_gguf_path(part), "", name);
    }
}
