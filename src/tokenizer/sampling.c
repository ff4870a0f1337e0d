#include "tokenizer/sampling.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/keys.h"

#include <float.h>
#include <math.h>

#define KEY "general.sampling."
#define SUPPRESSED_KEY "tokenizer.ggml.suppress_tokens"

enum { TEMPERATURE, TOP_K, TOP_P, MIN_P, REPEAT_PENALTY, REPEAT_WINDOW };
enum { TRANSFORMERS_TOP_K = 50, LLAMA_CPP_WINDOW = 64 };
enum { LARGEST_COUNT = 1 << 24 }; /* more than any vocabulary or context, and exact as a float */

/* transformers and llama.cpp do not read the last two from a model's files. */
static const struct {
    const char *name, *json_key, *gguf_key;
    double least, most;
    const char *range;
} parameters[LS_SAMPLING_PARAMETERS] = {
    [TEMPERATURE] = {"temperature", "temperature", KEY "temp", 0, FLT_MAX, "a number of 0 or more"},
    [TOP_K] = {"top_k", "top_k", KEY "top_k", -1, FLT_MAX, "a whole number of -1 or more"},
    [TOP_P] = {"top_p", "top_p", KEY "top_p", 0, 1, "a number from 0 to 1"},
    [MIN_P] = {"min_p", "min_p", KEY "min_p", 0, 1, "a number from 0 to 1"},
    [REPEAT_PENALTY] = {"repeat_penalty", "repetition_penalty", KEY "penalty_repeat", FLT_MIN, FLT_MAX,
                        "a number above 0"},
    [REPEAT_WINDOW] = {"repeat_window", NULL, KEY "penalty_last_n", -1, FLT_MAX, "a whole number of -1 or more"},
    {"frequency_penalty", "frequency_penalty", KEY "penalty_freq", -2, 2, "a number from -2 to 2"},
    {"presence_penalty", "presence_penalty", KEY "penalty_present", -2, 2, "a number from -2 to 2"},
};

/* False if the value is out of range. */
static bool set(ls_sampling_defaults *defaults, size_t parameter, double value) {
    if (!(value >= parameters[parameter].least && value <= parameters[parameter].most)) return false;
    const bool is_count = parameter == TOP_K || parameter == REPEAT_WINDOW;
    if (is_count && value != floor(value)) return false;
    if (is_count) value = fmin(fmax(value, 0), LARGEST_COUNT); /* the files' -1, for no limit, is our 0 */
    if (parameter == TOP_P) value = fmax(value, FLT_MIN);      /* either keeps only the likeliest token */
    defaults->given[parameter] = true;
    defaults->values[parameter] = (float)value;
    return true;
}

static void unset(ls_sampling_defaults *defaults, size_t parameter) {
    defaults->given[parameter] = false;
    defaults->values[parameter] = 0;
}

static ls_status suppress(ls_sampling_defaults *defaults, int64_t id, ls_error *err) {
    return id < 0 || id > INT32_MAX
               ? LS_OK
               : ls_bytes_append(&defaults->suppressed, &(int32_t){(int32_t)id}, sizeof(int32_t), err);
}

/* ---- generation_config.json ---- */

/* The keys with which transformers changes a reply in other ways. The rest of its keys limit the length, tune one of
 * these, or choose caches, drafts and outputs. It passes over keys that it does not know. */
#define OFF_AT_ZERO                                                                                                    \
    "min_new_tokens top_h *_cutoff *no_repeat_ngram_size begin_suppress_tokens forced_decoder_ids sequence_bias "      \
    "exponential_decay_length_penalty token_healing watermarking_config penalty_alpha dola_layers constraints "        \
    "force_words_ids"
#define OFF_AT_ONE "min_length num_beams typical_p encoder_repetition_penalty guidance_scale"

static bool is_lacking(ls_str key, const json_t *value) {
    if (ls_str_is(key, "forced_bos_token_id")) return !json_is_null(value);
    const double number = json_number_value(value);
    if (ls_name_matches(key, OFF_AT_ONE)) return number != 0 && number != 1;
    const bool is_on = number != 0 || json_is_true(value) || json_string_length(value) || json_array_size(value) ||
                       json_object_size(value);
    return is_on && ls_name_matches(key, OFF_AT_ZERO);
}

/* A bad word is a list of ids, and is followed if it has one. */
static ls_status read_other_keys(ls_sampling_defaults *defaults, json_t *config, const char *file, ls_error *err) {
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        const ls_str key = ls_str_of(json_object_iter_key(at));
        const json_t *value = json_object_iter_value(at);
        bool lacking = is_lacking(key, value);
        for (size_t i = 0; i < json_array_size(value) && ls_name_matches(key, "suppress_tokens bad_words_ids"); i++) {
            const json_t *word = json_array_get(value, i);
            int64_t id = -1;
            lacking |= !ls_json_integer(json_array_size(word) == 1 ? json_array_get(word, 0) : word, &id);
            LS_TRY(suppress(defaults, id, err));
        }
        if (lacking)
            defaults->fault = ls_fail(&defaults->fault_cause, LS_ERR_UNSUPPORTED,
                                      "Lockstep cannot follow %s in the model's %s; remove the key to run without it",
                                      key.data, file);
    }
    return LS_OK;
}

ls_status ls_sampling_defaults_read_json(ls_sampling_defaults *defaults, const json_t *config, const char *folder,
                                         const char *file, ls_error *err) {
    const json_t *samples = ls_json_member(config, "do_sample");
    if (samples && !json_is_boolean(samples))
        return ls_fail(err, LS_ERR_FORMAT, "%s: do_sample in %s is not true or false; correct it", folder, file);
    set(defaults, TEMPERATURE, 1);
    if (json_is_true(samples)) set(defaults, TOP_K, TRANSFORMERS_TOP_K);
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        const json_t *value = parameters[i].json_key ? ls_json_member(config, parameters[i].json_key) : NULL;
        if (value && !(json_is_number(value) && set(defaults, i, json_number_value(value))))
            return ls_fail(err, LS_ERR_FORMAT, "%s: %s in %s is not %s; correct it", folder, parameters[i].json_key,
                           file, parameters[i].range);
    }
    if (!samples) unset(defaults, TEMPERATURE);
    if (json_is_false(samples)) set(defaults, TEMPERATURE, 0);
    return read_other_keys(defaults, (json_t *)config, file, err);
}

/* ---- GGUF ---- */

ls_status ls_sampling_defaults_read_gguf(ls_sampling_defaults *defaults, const ls_gguf *gguf, ls_error *err) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!ls_gguf_has(gguf, parameters[i].gguf_key)) continue;
        double value = 0;
        LS_TRY(ls_gguf_get_number(gguf, parameters[i].gguf_key, &value, err));
        if (!set(defaults, i, value))
            return ls_fail(err, LS_ERR_FORMAT, "%s: %s is %g, not %s; convert the model again", ls_gguf_path(gguf),
                           parameters[i].gguf_key, value, parameters[i].range);
    }
    if (defaults->given[REPEAT_PENALTY] && !defaults->given[REPEAT_WINDOW])
        set(defaults, REPEAT_WINDOW, LLAMA_CPP_WINDOW);
    int64_t window = -1; /* 0 turns llama.cpp's penalties off */
    LS_TRY(ls_gguf_get_integer(gguf, KEY "penalty_last_n", &window, err));
    for (size_t i = REPEAT_PENALTY; window == 0 && i < LS_COUNT(parameters); i++) unset(defaults, i);
    if (window < 0 && defaults->values[REPEAT_WINDOW] == 0) unset(defaults, REPEAT_WINDOW);
    ls_gguf_array ids = {0};
    LS_TRY(ls_gguf_get_integers(gguf, SUPPRESSED_KEY, &ids, err));
    while (ids.count) LS_TRY(suppress(defaults, ls_gguf_next_integer(&ids), err));
    return LS_OK;
}

void ls_sampling_defaults_write(const ls_sampling_defaults *defaults, ls_gguf_writer *writer) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!defaults->given[i]) continue;
        if (i == TOP_K || i == REPEAT_WINDOW)
            ls_gguf_put_i32(writer, parameters[i].gguf_key, (int32_t)defaults->values[i]);
        else
            ls_gguf_put_f32(writer, parameters[i].gguf_key, defaults->values[i]);
    }
    if (defaults->given[REPEAT_PENALTY] && !defaults->given[REPEAT_WINDOW])
        ls_gguf_put_i32(writer, parameters[REPEAT_WINDOW].gguf_key, -1);
    if (!defaults->suppressed.length) return;
    ls_gguf_put_array(writer, SUPPRESSED_KEY, LS_GGUF_I32, defaults->suppressed.length / sizeof(int32_t));
    ls_gguf_add_bytes(writer, defaults->suppressed.data, defaults->suppressed.length);
}

bool ls_sampling_defaults_find(const ls_sampling_defaults *defaults, const char *name, double *value) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!defaults->given[i] || strcmp(name, parameters[i].name) != 0) continue;
        *value = defaults->values[i];
        return true;
    }
    return false;
}
