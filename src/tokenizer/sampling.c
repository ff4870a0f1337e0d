#include "tokenizer/sampling.h"

#include "base/error.h"
#include "base/memory.h"

#include <float.h>
#include <math.h>

#define KEY "general.sampling."

enum { TEMPERATURE, TOP_K, TOP_P, MIN_P, REPEAT_PENALTY };
enum { TRANSFORMERS_TOP_K = 50, LARGEST_TOP_K = 1 << 24 /* more than any vocabulary, and exact as a float */ };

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
    {"frequency_penalty", "frequency_penalty", KEY "penalty_freq", -2, 2, "a number from -2 to 2"},
    {"presence_penalty", "presence_penalty", KEY "penalty_present", -2, 2, "a number from -2 to 2"},
};

/* False if the value is out of range. */
static bool set(ls_sampling_defaults *defaults, size_t parameter, double value) {
    if (!(value >= parameters[parameter].least && value <= parameters[parameter].most)) return false;
    if (parameter == TOP_K && value != floor(value)) return false;
    if (parameter == TOP_K) value = fmin(fmax(value, 0), LARGEST_TOP_K); /* -1 turns it off, as 0 does */
    if (parameter == TOP_P) value = fmax(value, FLT_MIN);                /* either keeps only the likeliest token */
    defaults->given[parameter] = true;
    defaults->values[parameter] = (float)value;
    return true;
}

static void unset(ls_sampling_defaults *defaults, size_t parameter) {
    defaults->given[parameter] = false;
    defaults->values[parameter] = 0;
}

ls_status ls_sampling_defaults_read_json(ls_sampling_defaults *defaults, const json_t *config, const char *folder,
                                         const char *file, ls_error *err) {
    const json_t *samples = ls_json_member(config, "do_sample");
    if (samples && !json_is_boolean(samples))
        return ls_fail(err, LS_ERR_FORMAT, "%s: do_sample in %s is not true or false; correct it", folder, file);
    set(defaults, TEMPERATURE, 1);
    if (json_is_true(samples)) set(defaults, TOP_K, TRANSFORMERS_TOP_K);
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        const json_t *value = ls_json_member(config, parameters[i].json_key);
        if (value && !(json_is_number(value) && set(defaults, i, json_number_value(value))))
            return ls_fail(err, LS_ERR_FORMAT, "%s: %s in %s is not %s; correct it", folder, parameters[i].json_key,
                           file, parameters[i].range);
    }
    if (!json_is_true(samples)) unset(defaults, TEMPERATURE);
    return LS_OK;
}

ls_status ls_sampling_defaults_read_gguf(ls_sampling_defaults *defaults, const ls_gguf *gguf, ls_error *err) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!ls_gguf_has(gguf, parameters[i].gguf_key)) continue;
        double value = 0;
        LS_TRY(ls_gguf_get_number(gguf, parameters[i].gguf_key, &value, err));
        if (!set(defaults, i, value))
            return ls_fail(err, LS_ERR_FORMAT, "%s: %s is %g, not %s; convert the model again", ls_gguf_path(gguf),
                           parameters[i].gguf_key, value, parameters[i].range);
    }
    int64_t window = -1;
    LS_TRY(ls_gguf_get_integer(gguf, KEY "penalty_last_n", &window, err));
    for (size_t i = REPEAT_PENALTY; window == 0 && i < LS_COUNT(parameters); i++) unset(defaults, i);
    return LS_OK;
}

void ls_sampling_defaults_write(const ls_sampling_defaults *defaults, ls_gguf_writer *writer) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!defaults->given[i]) continue;
        if (i == TOP_K)
            ls_gguf_put_u32(writer, parameters[i].gguf_key, (uint32_t)defaults->values[i]);
        else
            ls_gguf_put_f32(writer, parameters[i].gguf_key, defaults->values[i]);
    }
}

bool ls_sampling_defaults_find(const ls_sampling_defaults *defaults, const char *name, double *value) {
    for (size_t i = 0; i < LS_COUNT(parameters); i++) {
        if (!defaults->given[i] || strcmp(name, parameters[i].name) != 0) continue;
        *value = defaults->values[i];
        return true;
    }
    return false;
}
