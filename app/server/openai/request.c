#include "server/openai/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COMPLETION_TOKENS = 16, MOST_PENALTY = 2, MOST_TEMPERATURE = 2, MOST_BIAS = 100 }; /* all are OpenAI's */
enum { COMPLETIONS = 1, CHAT = 2, BOTH = COMPLETIONS | CHAT };

/* Every parameter that is not refused. One with `neutral` values, a list in JSON, is taken only with one of those,
 * since then it asks for nothing. The labels, such as `user`, never change a reply. */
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
    {"temperature", BOTH, NULL},
    {"top_p", BOTH, NULL},
    {"top_k", BOTH, NULL},
    {"min_p", BOTH, NULL},
    {"frequency_penalty", BOTH, NULL},
    {"presence_penalty", BOTH, NULL},
    {"logit_bias", BOTH, NULL},
    {"logprobs", BOTH, NULL},
    {"user", BOTH, NULL},
    {"cache_salt", BOTH, NULL},
    {"prompt", COMPLETIONS, NULL},
    {"repetition_penalty", BOTH, "[1]"},
    {"repeat_penalty", BOTH, "[1]"},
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
    {"metadata", CHAT, NULL},
    {"safety_identifier", CHAT, NULL},
    {"prompt_cache_key", CHAT, NULL},
    {"response_format", CHAT, "[{\"type\":\"text\"}]"},
    {"modalities", CHAT, "[[\"text\"]]"},
    {"service_tier", CHAT, "[\"auto\", \"default\"]"},
    {"functions", CHAT, "[[]]"},
    {"store", CHAT, "[false]"},
};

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

static bool check_string(const json_t *object, const char *name, problem *p) {
    const json_t *value = member(object, name);
    return !value || json_is_string(value) || invalid(p, name, "`%s` has the wrong type; give a string", name);
}

static bool is_within(const json_t *value, double least, double most) {
    return json_is_number(value) && json_number_value(value) >= least && json_number_value(value) <= most;
}

static const char *fault_of(const json_t *number) {
    return json_is_number(number) ? "is out of range" : "has the wrong type";
}

static bool read_real(const json_t *object, const char *name, double least, double most, float *out, problem *p) {
    const json_t *value = member(object, name);
    if (value && !is_within(value, least, most))
        return invalid(p, name, "`%s` %s; give a number from %g to %g", name, fault_of(value), least, most);
    if (value) *out = (float)json_number_value(value);
    return true;
}

static bool read_whole(const json_t *object, const char *name, size_t least, size_t most, size_t *out, problem *p) {
    const json_t *value = member(object, name);
    const double number = json_number_value(value);
    if (value && (!is_within(value, (double)least, (double)most) || number != floor(number)))
        return invalid(p, name, "`%s` %s; give a whole number from %zu to %zu", name, fault_of(value), least, most);
    if (value) *out = (size_t)number;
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

static bool read_sampling(request *r, uint64_t random_seed, problem *p) {
    ls_sampling *s = &r->sampling;
    ls_generate_options *o = &r->options;
    size_t top_k = 0;
    const json_t *seed = member(r->body, "seed");
    if (seed && !json_is_integer(seed)) return invalid(p, "seed", "`seed` has the wrong type; give a whole number");
    const bool any_k = !is_within(member(r->body, "top_k"), -1, -1); /* other servers' word for "off" */
    s->temperature = 1;
    if (!read_real(r->body, "temperature", 0, MOST_TEMPERATURE, &s->temperature, p) ||
        !read_real(r->body, "top_p", 0, 1, &s->top_p, p) || !read_real(r->body, "min_p", 0, 1, &s->min_p, p) ||
        (any_k && !read_whole(r->body, "top_k", 0, INT32_MAX, &top_k, p)) ||
        !read_real(r->body, "frequency_penalty", -MOST_PENALTY, MOST_PENALTY, &o->frequency_penalty, p) ||
        !read_real(r->body, "presence_penalty", -MOST_PENALTY, MOST_PENALTY, &o->presence_penalty, p))
        return false;
    s->top_k = (uint32_t)top_k;
    const uint64_t unseeded = r->settings->seed ? *r->settings->seed : s->temperature > 0 ? random_seed : 0;
    s->seed = seed ? (uint64_t)json_integer_value(seed) : unseeded;
    return true;
}

static bool read_biases(request *r, problem *p) {
    json_t *biases = member(r->body, "logit_bias"), *value;
    if (!biases) return true;
    if (!json_is_object(biases)) return invalid(p, "logit_bias", "`logit_bias` has the wrong type; give an object");
    r->options.biases = r->biases = calloc(json_object_size(biases) + 1, sizeof *r->biases);
    if (!r->biases) return no_memory(p);
    const uint32_t vocabulary = ls_model_describe(r->settings->model)->vocabulary;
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
    r->tools = json_array_size(tools) && !is_word(choice, "none");
    bool parallel = true;
    if (!read_flag(r->body, "parallel_tool_calls", &parallel, p)) return false;
    r->single_call = r->tools && !parallel;
    return true;
}

/* A response is held in memory until it is sent. One choice is bounded by the context, and always allowed. */
static bool check_scores(const request *r, problem *p) {
    if (!r->logprobs || request_choices(r) == 1) return true;
    const size_t capacity = ls_context_capacity(r->settings->context);
    size_t scores = 0;
    for (const prompt *each = r->prompts; each < r->prompts + r->prompt_count; each++) {
        const size_t room = capacity + 1 - each->count,
                     drawn = r->options.max_tokens < room ? r->options.max_tokens : room;
        scores += r->n * (drawn + (r->echo ? each->count : 0)) * (1 + r->options.top_count);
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
    if (r->chat)
        r->options.flags = LS_GENERATE_NEW_TEXT | LS_GENERATE_TAGS | (r->abilities.harmony ? LS_GENERATE_MARK_TAGS : 0);
    if (!r->settings->speculates) r->options.flags |= LS_GENERATE_NO_SPECULATION;
    r->body = parse_object(body, length, "the body", NULL, p);
    if (!r->body) return false;
    const char *name;
    json_t *value;
    json_object_foreach(r->body, name, value) {
        if (!json_is_null(value) && !check_parameter(r, name, value, p)) return false;
    }
    if (!check_string(r->body, "user", p) || !check_string(r->body, "cache_salt", p)) return false;
    return read_streaming(r, p) && read_length(r, p) && read_stops(r, p) && read_sampling(r, random_seed, p) &&
           read_biases(r, p) && read_logprobs(r, p) && read_tool_use(r, p) && request_read_prompts(r, p) &&
           check_scores(r, p);
}

void request_release(request *r) {
    json_decref(r->body);
    free(r->biases);
    free(r->tools_json);
    for (size_t i = 0; i < r->prompt_count; i++) ls_free(r->prompts[i].tokens);
}
