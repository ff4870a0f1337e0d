#include "server/openai/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COMPLETION_TOKENS = 16, MOST_BIAS = 100 }; /* both are OpenAI's */
enum { MAX_STOP_BYTES = 1024, MAX_SCORES = 1 << 22 /* log-probabilities over a request's choices */ };
enum { COMPLETIONS = 1, CHAT = 2, BOTH = COMPLETIONS | CHAT };

/* Every parameter that is not refused. One with `neutral` values, a list in JSON, is taken only with one of those,
 * since then it asks for nothing. The labels, such as `metadata`, never change a reply. */
static const struct {
    const char *name;
    unsigned routes;
    const char *neutral;
} parameters[] = {
    {"model", BOTH, NULL},
    {"stream", BOTH, NULL},
    {"stream_options", BOTH, NULL},
    {"n", BOTH, NULL},
    {"max_tokens", BOTH, NULL},
    {"max_completion_tokens", BOTH, NULL},
    {"stop", BOTH, NULL},
    {"ignore_eos", BOTH, NULL},
    {"seed", BOTH, NULL},
    {"logit_bias", BOTH, NULL},
    {"logprobs", BOTH, NULL},
    {"user", BOTH, NULL},
    {"cache_salt", BOTH, NULL},
    {"prompt", COMPLETIONS, NULL},
    {"echo", COMPLETIONS, NULL},
    {"echo", CHAT, "[false]"},
    {"best_of", COMPLETIONS, "[1]"},
    {"suffix", COMPLETIONS, "[\"\"]"},
    {"messages", CHAT, NULL},
    {"top_logprobs", CHAT, NULL},
    {"tools", CHAT, NULL},
    {"tool_choice", CHAT, NULL},
    {"parallel_tool_calls", CHAT, NULL},
    {"reasoning_effort", CHAT, NULL},
    {"chat_template_kwargs", CHAT, NULL},
    {"continue_final_message", CHAT, NULL},
    {"add_generation_prompt", CHAT, NULL},
    {"metadata", CHAT, NULL},
    {"safety_identifier", CHAT, NULL},
    {"prompt_cache_key", CHAT, NULL},
    {"response_format", CHAT, "[{\"type\":\"text\"}]"},
    {"modalities", CHAT, "[[\"text\"]]"},
    {"service_tier", CHAT, "[\"auto\", \"default\"]"},
    {"functions", CHAT, "[[]]"},
    {"store", CHAT, "[false]"},
};

/* The sampling parameters, which both routes take. The ranges are OpenAI's, where it has one. */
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
};
enum { SAMPLING_PARAMETERS = sizeof sampling_parameters / sizeof *sampling_parameters };

static bool is_among(const json_t *value, const char *list) {
    json_t *others = json_loads(list, 0, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(others); i++) {
        const json_t *other = json_array_get(others, i);
        found |=
            json_is_number(other) ? json_number_value(value) == json_number_value(other) : json_equal(value, other);
    }
    json_decref(others);
    return found;
}

static bool check_parameter(const request *r, const char *name, const json_t *value, problem *p) {
    for (size_t i = 0; i < SAMPLING_PARAMETERS; i++)
        if (strcmp(sampling_parameters[i].name, name) == 0) return true;
    bool known = false;
    for (size_t i = 0; i < sizeof parameters / sizeof *parameters; i++) {
        if (strcmp(parameters[i].name, name) != 0) continue;
        known = true;
        if (!(parameters[i].routes & (r->chat ? CHAT : COMPLETIONS))) continue;
        const char *neutral = parameters[i].neutral;
        if (!neutral || is_among(value, neutral)) return true;
        return unsupported(p, name, "Lockstep supports `%s` only as %.*s; leave it out", name, (int)strlen(neutral) - 2,
                           neutral + 1);
    }
    if (known)
        return unsupported(p, name, "`%s` is not a parameter of this route; it belongs to /v1/%scompletions", name,
                           r->chat ? "" : "chat/");
    return unsupported(p, name, "Lockstep does not support the parameter `%.60s`; leave it out", name);
}

/* ---- Values. Each leaves *out alone if its parameter is absent ---- */

static bool read_flag(const json_t *object, const char *name, bool *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !json_is_boolean(value)) return invalid(p, name, "`%s` has the wrong type; give true or false", name);
    if (value) *out = json_is_true(value);
    return true;
}

/* An empty string counts as absent. */
static bool read_string(const json_t *object, const char *name, string_view *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !json_is_string(value)) return invalid(p, name, "`%s` has the wrong type; give a string", name);
    if (json_string_length(value)) *out = (string_view){json_string_value(value), json_string_length(value)};
    return true;
}

static bool is_within(const json_t *value, double least, double most) {
    return json_is_number(value) && json_number_value(value) >= least && json_number_value(value) <= most;
}

static bool check_number(const json_t *value, const char *name, double least, double most, bool is_whole, problem *p) {
    const double number = json_number_value(value);
    return (is_within(value, least, most) && (!is_whole || number == floor(number))) ||
           invalid(p, name, "`%s` %s; give a %snumber from %.10g to %.10g", name,
                   json_is_number(value) ? "is out of range" : "has the wrong type", is_whole ? "whole " : "", least,
                   most);
}

static bool read_whole(const json_t *object, const char *name, double least, double most, size_t *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !check_number(value, name, least, most, true, p)) return false;
    if (value) *out = (size_t)json_number_value(value);
    return true;
}

/* ---- Groups of parameters ---- */

static bool read_streaming(request *r, problem *p) {
    json_t *options = member(r->body, "stream_options"), *value;
    if (!read_flag(r->body, "stream", &r->stream, p)) return false;
    if (options && (!r->stream || !json_is_object(options)))
        return invalid(p, "stream_options", "`stream_options` is an object that needs `stream`; set that to true");
    const char *name;
    json_object_foreach(options, name, value) {
        if (strcmp(name, "include_usage") != 0 && !json_is_null(value) && !json_is_false(value))
            return unsupported(p, "stream_options", "Lockstep does not support the stream option `%.60s`; leave it out",
                               name);
    }
    return read_flag(options, "include_usage", &r->include_usage, p);
}

static bool read_length(request *r, problem *p) {
    size_t older = r->chat ? SIZE_MAX : COMPLETION_TOKENS;
    bool ignores_end = false;
    if (!read_whole(r->body, "max_tokens", 0, INT32_MAX, &older, p)) return false;
    r->options.max_tokens = older;
    if (!read_whole(r->body, "max_completion_tokens", 0, INT32_MAX, &r->options.max_tokens, p) ||
        !read_flag(r->body, "ignore_eos", &ignores_end, p) || !read_whole(r->body, "n", 1, MAX_CHOICES, &r->n, p))
        return false;
    if (member(r->body, "max_tokens") && older != r->options.max_tokens)
        return invalid(p, "max_tokens", "`max_tokens` and `max_completion_tokens` differ; give only one");
    if (ignores_end) r->options.flags |= LS_GENERATE_IGNORE_END;
    return true;
}

static bool read_stops(request *r, problem *p) {
    const json_t *stop = member(r->body, "stop");
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    if (count > MAX_STOPS) return invalid(p, "stop", "`stop` has %zu strings; give at most %d", count, MAX_STOPS);
    r->options.stops = r->stops;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(stop) ? json_array_get(stop, i) : stop;
        const char *text = json_string_value(item);
        if (!text || strlen(text) != json_string_length(item) || strlen(text) > MAX_STOP_BYTES)
            return invalid(p, "stop", "`stop` is malformed; give strings of up to %d bytes, with no NUL",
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
    if (status != LS_OK) set_library_problem(p, status, NULL, err.message);
    return status == LS_OK;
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

static bool read_biases(request *r, problem *p) {
    json_t *biases = member(r->body, "logit_bias"), *value;
    if (!biases) return true;
    if (!json_is_object(biases)) return invalid(p, "logit_bias", "`logit_bias` has the wrong type; give an object");
    r->options.biases = r->biases = calloc(json_object_size(biases) + 1, sizeof *r->biases);
    if (!r->biases) return no_memory(p);
    const uint32_t vocabulary = r->settings->about->vocabulary;
    const char *key;
    json_object_foreach(biases, key, value) {
        const unsigned long token = strtoul(key, NULL, 10);
        if (!*key || key[strspn(key, "0123456789")] || token >= vocabulary || !is_within(value, -MOST_BIAS, MOST_BIAS))
            return invalid(p, "logit_bias",
                           "the bias of \"%.20s\" is out of range; map token ids from 0 to %u to -%d to %d", key,
                           vocabulary - 1, MOST_BIAS, MOST_BIAS);
        r->biases[r->options.bias_count++] = (ls_token_value){(int32_t)token, (float)json_number_value(value)};
    }
    return true;
}

/* In a chat `logprobs` is a flag, and in a completion the number of alternatives. */
static bool read_logprobs(request *r, problem *p) {
    if (!read_whole(r->body, r->chat ? "top_logprobs" : "logprobs", 0, MAX_TOP_LOGPROBS, &r->options.top_count, p) ||
        !read_flag(r->body, r->chat ? "logprobs" : "echo", r->chat ? &r->logprobs : &r->echo, p))
        return false;
    if (!r->chat) r->logprobs = member(r->body, "logprobs");
    if (r->options.top_count && !r->logprobs)
        return invalid(p, "top_logprobs", "`top_logprobs` needs `logprobs`; set that to true");
    if (r->echo && r->logprobs) r->options.flags |= LS_GENERATE_SCORE_PROMPT;
    return true;
}

static bool read_tool_use(request *r, problem *p) {
    const json_t *tools = member(r->body, "tools"), *choice = member(r->body, "tool_choice");
    if (tools && !json_is_array(tools)) return invalid(p, "tools", "`tools` has the wrong type; give a list");
    if (choice && !is_word(choice, "auto") && !is_word(choice, "none"))
        return unsupported(p, "tool_choice", "Lockstep cannot force a tool call; use \"auto\" or \"none\"");
    bool parallel = true;
    if (!read_flag(r->body, "parallel_tool_calls", &parallel, p)) return false;
    if (!json_array_size(tools) || is_word(choice, "none")) return true;
    r->single_call = !parallel;
    const string_view written = member_text(r->text.text, r->text.length, "tools");
    r->options.tools = r->tools_json = strndup(written.text, written.length);
    return r->tools_json || no_memory(p);
}

/* A response is held in memory until it is sent. One choice is bounded by the context, and always allowed. */
static bool check_scores(const request *r, problem *p) {
    if (!r->logprobs || request_choices(r) == 1) return true;
    const size_t capacity = r->settings->capacity;
    size_t scores = 0;
    for (const prompt *each = r->prompts; each < r->prompts + r->prompt_count; each++) {
        const size_t room = capacity + 1 - each->count,
                     sampled = r->options.max_tokens < room ? r->options.max_tokens : room;
        scores += r->n * (sampled + (r->echo ? each->count : 0)) * (1 + r->options.top_count);
    }
    return scores <= MAX_SCORES ||
           invalid(p, "logprobs",
                   "the choices could come to %zu log-probabilities, and the limit is %d; lower `max_tokens` or `n`",
                   scores, MAX_SCORES);
}

bool request_read(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    r->n = 1;
    ls_sampling_init(&r->sampling);
    ls_generate_options_init(&r->options);
    r->text = (string_view){body, length};
    r->fingerprint = ls_tokenizer_fingerprint(r->settings->tokenizer);
    if (!r->settings->speculates) r->options.flags |= LS_GENERATE_NO_SPECULATION;
    r->body = parse_object(body, length, "the body", NULL, p);
    if (!r->body) return false;
    const char *name;
    json_t *value;
    json_object_foreach(r->body, name, value) {
        if (!json_is_null(value) && !check_parameter(r, name, value, p)) return false;
    }
    const bool ok =
        read_string(r->body, "safety_identifier", &r->user, p) && read_string(r->body, "user", &r->user, p) &&
        read_string(r->body, "cache_salt", &r->cache_salt, p) && read_streaming(r, p) && read_length(r, p) &&
        read_stops(r, p) && read_sampling(r, p) && read_seed(r, random_seed, p) && read_biases(r, p) &&
        read_logprobs(r, p) && read_tool_use(r, p) && request_read_prompts(r, p) && check_scores(r, p);
    if (r->chat) r->options.flags |= r->continues ? LS_GENERATE_TAGS : LS_GENERATE_NEW_TEXT;
    return ok;
}

void request_release(request *r) {
    json_decref(r->body);
    free(r->biases);
    free(r->tools_json);
    for (size_t i = 0; i < r->prompt_count; i++) ls_free(r->prompts[i].tokens);
}
