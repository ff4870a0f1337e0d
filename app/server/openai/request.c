#include "server/openai/request.h"

#include <stdlib.h>
#include <string.h>

enum { COMPLETION_TOKENS = 16, MOST_BIAS = 100 }; /* both are OpenAI's */
enum { MAX_SCORES = 1 << 22 };                    /* log-probabilities over a request's choices */

static const parameter shared_parameters[] = {{"stream_options", NULL},
                                              {"n", NULL},
                                              {"max_tokens", NULL},
                                              {"max_completion_tokens", NULL},
                                              {"stop", NULL},
                                              {"logit_bias", NULL},
                                              {"logprobs", NULL},
                                              {"user", NULL},
                                              {"safety_identifier", NULL},
                                              {"response_format", NULL},
                                              {"structured_outputs", NULL},
                                              {"guided_json", NULL},
                                              {"guided_regex", NULL},
                                              {"guided_choice", NULL},
                                              {"json_schema", NULL},
                                              {NULL, NULL}};

static const parameter completion_parameters[] = {
    {"prompt", NULL}, {"echo", NULL}, {"suffix", "[\"\"]"}, {"add_special_tokens", "[true]"}, {NULL, NULL}};

static bool check_names(const request *r, problem *p) {
    const parameter *own = r->chat ? chat_parameters : completion_parameters;
    if (check_parameters(r->body, NULL, own, shared_parameters, p)) return true;
    const parameter *other = find_parameter(r->chat ? completion_parameters : chat_parameters, p->parameter);
    return other && !find_parameter(own, other->name) &&
           unsupported(p, other->name, "`%s` is not a parameter of this route; it belongs to /v1/%scompletions",
                       other->name, r->chat ? "" : "chat/");
}

static bool read_stream_options(request *r, problem *p) {
    static const parameter taken[] = {
        {"include_usage", NULL}, {"include_obfuscation", NULL}, {"continuous_usage_stats", "[false]"}, {NULL, NULL}};
    json_t *options = member(r->body, "stream_options");
    if (options && (!r->stream || !json_is_object(options)))
        return invalid(p, "stream_options", "`stream_options` is an object that needs `stream`; set that to true");
    return check_parameters(options, "stream_options", taken, NULL, p) &&
           read_flag(options, "include_usage", &r->include_usage, p);
}

static bool read_length(request *r, problem *p) {
    size_t older = r->chat ? SIZE_MAX : COMPLETION_TOKENS;
    if (!read_whole(r->body, "max_tokens", 0, INT32_MAX, &older, p)) return false;
    r->options.max_tokens = older;
    if (!read_whole(r->body, "max_completion_tokens", 0, INT32_MAX, &r->options.max_tokens, p) ||
        !read_whole(r->body, "n", 1, MAX_CHOICES, &r->n, p))
        return false;
    if (member(r->body, "max_tokens") && older != r->options.max_tokens)
        return invalid(p, "max_tokens", "`max_tokens` and `max_completion_tokens` differ; give only one");
    return true;
}

static bool read_biases(request *r, problem *p) {
    json_t *biases = member(r->body, "logit_bias"), *value;
    if (!biases) return true;
    if (!check_object(biases, "logit_bias", p)) return false;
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

/* ---- The answer's form ---- */

/* A schema may also come in a string. */
static bool read_form(request *r, written given, ls_grammar_kind kind, const char *name, problem *p) {
    if (!given.value) return true;
    const bool is_string = json_is_string(given.value);
    if (kind == LS_GRAMMAR_REGEX && !is_string)
        return invalid(p, name, "the regex in `%s` has the wrong type; give a string", name);
    if (kind == LS_GRAMMAR_CHOICE && !check_list(given.value, name, p)) return false;
    return request_set_form(r, (answer_form){name, kind, is_string ? string_of(given.value) : given.text}, p);
}

/* vLLM's. */
static bool read_structured_outputs(request *r, problem *p) {
    static const char name[] = "structured_outputs";
    static const parameter taken[] = {{"json", NULL},
                                      {"regex", NULL},
                                      {"choice", NULL},
                                      {"json_object", NULL},
                                      {"disable_fallback", NULL},
                                      {"disable_any_whitespace", "[false]"},
                                      {"disable_additional_properties", "[false]"},
                                      {NULL, NULL}};
    const written given = request_member(r, name);
    bool is_object = false;
    return check_object(given.value, name, p) && check_parameters(given.value, name, taken, NULL, p) &&
           read_form(r, written_member(given, "json"), LS_GRAMMAR_JSON_SCHEMA, name, p) &&
           read_form(r, written_member(given, "regex"), LS_GRAMMAR_REGEX, name, p) &&
           read_form(r, written_member(given, "choice"), LS_GRAMMAR_CHOICE, name, p) &&
           read_flag(given.value, "json_object", &is_object, p) &&
           (!is_object || request_set_form(r, (answer_form){name, .kind = LS_GRAMMAR_JSON_OBJECT}, p));
}

/* llama.cpp has `json_schema`, and a `schema` straight in the format. The guided ones are vLLM's older names. */
static bool read_forms(request *r, problem *p) {
    static const answer_form others[] = {{"json_schema", .kind = LS_GRAMMAR_JSON_SCHEMA},
                                         {"guided_json", .kind = LS_GRAMMAR_JSON_SCHEMA},
                                         {"guided_regex", .kind = LS_GRAMMAR_REGEX},
                                         {"guided_choice", .kind = LS_GRAMMAR_CHOICE}};
    const written format = request_member(r, "response_format"), named = written_member(format, "json_schema");
    if (!request_read_format(r, format, written_member(named.value ? named : format, "schema"), "response_format", p))
        return false;
    for (const answer_form *f = others; f < others + sizeof others / sizeof *others; f++)
        if (!read_form(r, request_member(r, f->parameter), f->kind, f->parameter, p)) return false;
    return read_structured_outputs(r, p);
}

/* ---- The prompts of a completion ---- */

static bool read_prompt(request *r, const json_t *value, problem *p) {
    if (json_is_array(value)) return request_add_ids(r, value, "prompt", p);
    if (json_is_string(value)) return request_add_text(r, value, LS_ENCODE_BOS | LS_ENCODE_SPECIAL, "prompt", p);
    return invalid(p, "prompt",
                   "`prompt` is missing or malformed; give a string, a list of token ids, or a list of either");
}

static bool read_prompts(request *r, problem *p) {
    const json_t *value = member(r->body, "prompt"), *first = json_array_get(value, 0);
    if (!json_is_string(first) && !json_is_array(first)) return read_prompt(r, value, p);
    if (json_array_size(value) * r->n > MAX_CHOICES)
        return invalid(p, "prompt", "%zu prompts with n = %zu are more than %d choices; split the request",
                       json_array_size(value), r->n, MAX_CHOICES);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_prompt(r, json_array_get(value, i), p)) return false;
    return true;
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

bool read_completion_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    return request_parse(r, body, length, p) && check_names(r, p) && read_generation(r, random_seed, p) &&
           read_string(r->body, "safety_identifier", &r->user, p) && read_string(r->body, "user", &r->user, p) &&
           read_stream_options(r, p) && read_length(r, p) && read_stops(r, "stop", p) && read_biases(r, p) &&
           read_logprobs(r, p) && read_forms(r, p) &&
           (r->chat ? read_chat(r, p) : read_prompts(r, p) && request_open_grammar(r, p)) && check_scores(r, p);
}
