#include "server/parameters.h"

#include <math.h>
#include <string.h>

enum { MAX_STOP_BYTES = 1024 };

/* ---- Which are taken ---- */

/* Those that read_generation reads, and those that change nothing here. */
static const parameter generation_parameters[] = {
    {"model", NULL},
    {"stream", NULL},
    {"seed", NULL},
    {"cache_salt", NULL},
    {"ignore_eos", NULL},
    /* Labels and advice, which never change a reply. */
    {"metadata", NULL},
    {"service_tier", NULL},
    {"prompt_cache_key", NULL},
    {"prompt_cache_options", NULL},
    {"prompt_cache_retention", NULL},
    {"cache_prompt", NULL},
    {"id_slot", NULL},
    {"keep_alive", NULL},
    {"request_id", NULL},
    /* llama.cpp's. The settings of a sampler that is off may be anything. */
    {"dry_multiplier", "[0]"},
    {"dry_allowed_length", NULL},
    {"dry_base", NULL},
    {"dry_penalty_last_n", NULL},
    {"dry_sequence_breakers", NULL},
    {"dynatemp_range", "[0]"},
    {"dynatemp_exponent", NULL},
    {"mirostat", "[0]"},
    {"mirostat_eta", NULL},
    {"mirostat_tau", NULL},
    {"xtc_probability", "[0]"},
    {"xtc_threshold", NULL},
    {"grammar", "[\"\"]"},
    {"lora", "[[]]"},
    {"min_keep", "[0, 1]"},
    {"n_keep", NULL},
    {"n_predict", "[-1]"},
    {"n_probs", "[0]"},
    {"reasoning_format", "[\"auto\", \"deepseek\"]"},
    {"tfs_z", "[1]"},
    {"timings_per_token", "[false]"},
    {"top_a", "[0]"},
    {"top_n_sigma", "[-1, 0]"},
    {"typical_p", "[1]"},
    /* vLLM's. */
    {"bad_words", "[[]]"},
    {"best_of", "[1]"},
    {"early_stopping", "[false]"},
    {"guided_decoding_backend", NULL},
    {"include_reasoning", "[true]"},
    {"include_stop_str_in_output", "[false]"},
    {"length_penalty", "[1]"},
    {"min_tokens", "[0]"},
    {"priority", "[0]"},
    {"return_token_ids", "[false]"},
    {"return_tokens_as_token_ids", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"spaces_between_special_tokens", "[true]"},
    {"stop_token_ids", "[[]]"},
    {"use_beam_search", "[false]"},
    {NULL, NULL}};

/* The ranges are OpenAI's, where it has one. */
typedef struct {
    const char *name;
    double least, most;
    bool is_whole;
    const char *library_name; /* if it differs */
} sampling_parameter;

static const sampling_parameter sampling_parameters[] = {
    {.name = "temperature", .most = 2},
    {.name = "top_p", .most = 1},
    {.name = "top_k", .least = -1, .most = INT32_MAX, .is_whole = true},
    {.name = "min_p", .most = 1},
    {.name = "frequency_penalty", .least = -2, .most = 2},
    {.name = "presence_penalty", .least = -2, .most = 2},
    {.name = "repeat_penalty", .least = 0.01, .most = 100},
    {.name = "repetition_penalty", .least = 0.01, .most = 100, .library_name = "repeat_penalty"},
    {.name = "repeat_window", .least = -1, .most = INT32_MAX, .is_whole = true},
    {.name = "repeat_last_n", .least = -1, .most = INT32_MAX, .is_whole = true, .library_name = "repeat_window"},
};
enum { SAMPLING_PARAMETERS = sizeof sampling_parameters / sizeof *sampling_parameters };

static bool is_among(const json_t *value, const char *list) {
    json_t *others = json_loads(list, 0, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(others); i++) {
        const json_t *other = json_array_get(others, i);
        found |= json_is_number(other) && json_is_number(value) ? json_number_value(value) == json_number_value(other)
                                                                : json_equal(value, other);
    }
    json_decref(others);
    return found;
}

const parameter *find_parameter(const parameter *list, const char *name) {
    for (; list && list->name; list++)
        if (strcmp(list->name, name) == 0) return list;
    return NULL;
}

static bool is_for_sampling(const char *name) {
    for (size_t i = 0; i < SAMPLING_PARAMETERS; i++)
        if (strcmp(sampling_parameters[i].name, name) == 0) return true;
    return false;
}

bool check_parameters(json_t *object, const char *within, const parameter *list, const parameter *more, problem *p) {
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        const parameter *found = find_parameter(list, name);
        if (!found) found = find_parameter(more, name);
        if (!found && !within) found = find_parameter(generation_parameters, name);
        if (json_is_null(value) || (!within && is_for_sampling(name))) continue;
        if (!found)
            return unsupported(p, within ? within : name,
                               "Lockstep does not support the parameter `%s%s%.60s`; leave it out",
                               within ? within : "", within ? "." : "", name);
        if (found->neutral && !is_among(value, found->neutral))
            return unsupported(p, within ? within : name, "Lockstep supports `%s` only as %.*s; leave it out", name,
                               (int)strlen(found->neutral) - 2, found->neutral + 1);
    }
    return true;
}

/* ---- Values ---- */

bool read_flag(const json_t *object, const char *name, bool *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !json_is_boolean(value)) return invalid(p, name, "`%s` has the wrong type; give true or false", name);
    if (value) *out = json_is_true(value);
    return true;
}

bool read_string(const json_t *object, const char *name, string_view *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !json_is_string(value)) return invalid(p, name, "`%s` has the wrong type; give a string", name);
    if (json_string_length(value)) *out = string_of(value);
    return true;
}

bool is_within(const json_t *value, double least, double most) {
    return json_is_number(value) && json_number_value(value) >= least && json_number_value(value) <= most;
}

static bool check_number(const json_t *value, const char *name, double least, double most, bool is_whole, problem *p) {
    const double number = json_number_value(value);
    return (is_within(value, least, most) && (!is_whole || number == floor(number))) ||
           invalid(p, name, "`%s` %s; give a %snumber from %.10g to %.10g", name,
                   json_is_number(value) ? "is out of range" : "has the wrong type", is_whole ? "whole " : "", least,
                   most);
}

bool read_whole(const json_t *object, const char *name, double least, double most, size_t *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !check_number(value, name, least, most, true, p)) return false;
    if (value) *out = (size_t)json_number_value(value);
    return true;
}

bool check_object(const json_t *value, const char *name, problem *p) {
    return !value || json_is_object(value) || invalid(p, name, "`%s` has the wrong type; give an object", name);
}

bool check_list(const json_t *value, const char *name, problem *p) {
    return !value || json_is_array(value) || invalid(p, name, "`%s` has the wrong type; give a list", name);
}

/* ---- Groups of parameters ---- */

bool read_stops(request *r, const char *name, problem *p) {
    const json_t *stop = member(r->body, name);
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    if (count > MAX_STOPS) return invalid(p, name, "`%s` has %zu strings; give at most %d", name, count, MAX_STOPS);
    r->options.stops = r->stops;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(stop) ? json_array_get(stop, i) : stop;
        const char *text = json_string_value(item);
        if (!text || strlen(text) != json_string_length(item) || strlen(text) > MAX_STOP_BYTES)
            return invalid(p, name, "`%s` is malformed; give strings of up to %d bytes, with no NUL", name,
                           MAX_STOP_BYTES);
        if (*text) r->stops[r->options.stop_count++] = text;
    }
    return true;
}

static bool read_sampling(request *r, problem *p) {
    ls_parameter given[SAMPLING_PARAMETERS];
    size_t count = 0;
    for (const sampling_parameter *s = sampling_parameters; s < sampling_parameters + SAMPLING_PARAMETERS; s++) {
        const json_t *value = member(r->body, s->name);
        if (!value) continue;
        if (!check_number(value, s->name, s->least, s->most, s->is_whole, p)) return false;
        const double number = json_number_value(value); /* a count of -1 is other servers' word for no limit */
        given[count++] =
            (ls_parameter){s->library_name ? s->library_name : s->name, s->is_whole ? fmax(number, 0) : number};
    }
    r->sampling.temperature = 1; /* OpenAI's default, for a model that has none */
    ls_error err;
    const ls_status status =
        ls_generate_configure(&r->options, &r->sampling, r->settings->tokenizer, given, count, &err);
    if (is_within(member(r->body, "repeat_last_n"), 0, 0)) r->options.repeat_penalty = 1; /* as in llama.cpp */
    return succeeded(status, &err, NULL, p);
}

/* -1 asks for any, as in llama.cpp and vLLM. */
static bool read_seed(request *r, uint64_t random_seed, problem *p) {
    const json_t *seed = member(r->body, "seed");
    if (seed && !json_is_integer(seed))
        return invalid(p, "seed", "`seed` has the wrong type or size; give a whole number of 64 bits, with its sign");
    r->sampling.seed = r->sampling.temperature > 0 ? random_seed : 0;
    if (!seed && r->settings->seed) r->sampling.seed = *r->settings->seed;
    if (seed && json_integer_value(seed) != -1) r->sampling.seed = (uint64_t)json_integer_value(seed);
    return true;
}

bool read_generation(request *r, uint64_t random_seed, problem *p) {
    bool ignores_end = false;
    if (!read_flag(r->body, "stream", &r->stream, p) || !read_flag(r->body, "ignore_eos", &ignores_end, p))
        return false;
    if (ignores_end) r->options.flags |= LS_GENERATE_IGNORE_END;
    if (r->stream) r->options.flags |= LS_GENERATE_STREAM_CALLS;
    if (!r->settings->speculates) r->options.flags |= LS_GENERATE_NO_SPECULATION;
    return read_string(r->body, "cache_salt", &r->cache_salt, p) && read_sampling(r, p) && read_seed(r, random_seed, p);
}
