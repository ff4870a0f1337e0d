/* From a request's `prompt` or `messages` to tokens. */
#include "server/openai/request.h"

#include <stdlib.h>
#include <string.h>

static bool succeeded(ls_status status, const ls_error *err, const char *parameter, problem *p) {
    if (status != LS_OK) set_library_problem(p, status, parameter, err->message);
    return status == LS_OK;
}

/* Tokenizing megabytes only to refuse them would take seconds. Real text has about four bytes to a token. */
static bool check_text_size(const request *r, size_t bytes, const char *parameter, problem *p) {
    enum { BYTES_PER_TOKEN = 32, ALWAYS_TAKEN = 1 << 20 };
    const size_t capacity = ls_context_capacity(r->settings->context);
    if (bytes <= ALWAYS_TAKEN || bytes <= BYTES_PER_TOKEN * capacity) return true;
    set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", parameter,
                "the prompt has %zu bytes, but the maximum context length is %zu tokens; shorten it", bytes, capacity);
    return false;
}

/* ---- Completions ---- */

static bool read_ids(const request *r, const json_t *ids, prompt *out, problem *p) {
    const uint32_t vocabulary = ls_model_describe(r->settings->model)->vocabulary;
    out->tokens = calloc(json_array_size(ids) + 1, sizeof *out->tokens);
    if (!out->tokens) return no_memory(p);
    for (; out->count < json_array_size(ids); out->count++) {
        const json_t *id = json_array_get(ids, out->count);
        if (!json_is_integer(id) || (uint64_t)json_integer_value(id) >= vocabulary)
            return invalid(p, "prompt", "item %zu of the prompt is no token id; give whole numbers from 0 to %u",
                           out->count, vocabulary - 1);
        out->tokens[out->count] = (int32_t)json_integer_value(id);
    }
    return true;
}

static bool read_prompt(request *r, const json_t *value, problem *p) {
    prompt *out = &r->prompts[r->prompt_count++];
    if (json_is_array(value)) return read_ids(r, value, out, p);
    if (!json_is_string(value))
        return invalid(p, "prompt",
                       "`prompt` is missing or malformed; give a string, a list of token ids, or a list of either");
    if (!check_text_size(r, json_string_length(value), "prompt", p)) return false;
    out->text = value;
    ls_error err;
    return succeeded(ls_tokenizer_encode(r->settings->tokenizer, json_string_value(value), json_string_length(value),
                                         LS_ENCODE_BOS | LS_ENCODE_SPECIAL, &out->tokens, &out->count, &err),
                     &err, "prompt", p);
}

static bool read_completion(request *r, problem *p) {
    const json_t *value = member(r->body, "prompt"), *first = json_array_get(value, 0);
    if (!json_is_string(first) && !json_is_array(first)) return read_prompt(r, value, p);
    if (json_array_size(value) * r->n > MAX_CHOICES)
        return invalid(p, "prompt", "%zu prompts with n = %zu are more than %d choices; split the request",
                       json_array_size(value), r->n, MAX_CHOICES);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_prompt(r, json_array_get(value, i), p)) return false;
    return true;
}

/* ---- Chats: OpenAI's messages are rewritten in place, into the form that templates are written for ---- */

static bool replace(json_t *object, const char *key, json_t *value, problem *p) {
    return json_object_set_new(object, key, value) == 0 || no_memory(p);
}

static bool join_content(json_t *message, size_t index, problem *p) {
    const json_t *content = member(message, "content");
    if (json_is_string(content)) return true;
    if (content ? !json_is_array(content) : !is_word(member(message, "role"), "assistant"))
        return invalid(p, "messages", "message %zu has no usable `content`; give a string or a list of parts", index);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!is_word(member(part, "type"), "text") || !json_is_string(member(part, "text")))
            return unsupported(p, "messages",
                               "part %zu of message %zu is not text; give only {\"type\": \"text\", \"text\": ...}", i,
                               index);
    }
    buffer joined = {0};
    put(&joined, "");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *text = member(json_array_get(content, i), "text");
        if (i) put(&joined, "\n");
        put_bytes(&joined, json_string_value(text), json_string_length(text));
    }
    json_t *whole = joined.failed ? NULL : json_stringn(joined.data, joined.length);
    buffer_release(&joined);
    return replace(message, "content", whole, p);
}

static bool check_has_tools(const request *r, const char *parameter, problem *p) {
    return r->abilities.tools ||
           unsupported(p, parameter,
                       "this model's chat template has no tool calls of the <tool_call> or harmony form; leave tools "
                       "out, or serve another model or --chat-template");
}

/* A client sends a call's arguments as a string, and a template expects an object. */
static bool unpack_calls(const request *r, json_t *message, size_t index, problem *p) {
    const json_t *calls = member(message, "tool_calls");
    if (calls && !json_is_array(calls))
        return invalid(p, "messages", "message %zu has malformed `tool_calls`; give a list", index);
    if (!json_array_size(calls)) {
        json_object_del(message, "tool_calls");
        return true;
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = member(json_array_get(calls, i), "function");
        if (!json_is_string(member(function, "name")))
            return invalid(p, "messages",
                           "tool call %zu of message %zu is malformed; give it a `function` with a `name`", i, index);
        const json_t *text = member(function, "arguments");
        if (json_is_object(text)) continue;
        json_t *arguments = json_string_length(text) ? parse_object(json_string_value(text), json_string_length(text),
                                                                    "a tool call's `arguments`", "messages", p)
                                                     : json_object();
        if (p->status || !replace(function, "arguments", arguments, p)) return false;
    }
    return check_has_tools(r, "messages", p);
}

static bool rewrite_message(const request *r, json_t *message, size_t index, problem *p) {
    const json_t *role = member(message, "role");
    if (!is_word(role, "system") && !is_word(role, "developer") && !is_word(role, "user") &&
        !is_word(role, "assistant") && !is_word(role, "tool"))
        return invalid(p, "messages", "message %zu has no known `role`; use system, developer, user, assistant or tool",
                       index);
    if (is_word(role, "tool") && !check_has_tools(r, "messages", p)) return false;
    if (member(message, "function_call") || member(message, "audio"))
        return unsupported(p, "messages", "message %zu has `function_call` or `audio`; use `tool_calls` and text",
                           index);
    if (is_word(role, "developer") && !replace(message, "role", json_string("system"), p)) return false;
    return join_content(message, index, p) && unpack_calls(r, message, index, p);
}

static bool check_tools(const request *r, const json_t *tools, problem *p) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *function = member(tool, "function");
        if (!is_word(member(tool, "type"), "function") || !json_is_string(member(function, "name")))
            return invalid(p, "tools",
                           "tool %zu is malformed; give {\"type\": \"function\", \"function\": {\"name\": ...}}", i);
        if (json_is_true(member(function, "strict")))
            return unsupported(p, "tools", "Lockstep cannot force arguments to fit a schema; leave out `strict`");
    }
    return check_has_tools(r, "tools", p);
}

static bool gather_variables(request *r, problem *p) {
    static const char name[] = "chat_template_kwargs";
    if (!member(r->body, name) && !replace(r->body, name, json_object(), p)) return false;
    json_t *variables = member(r->body, name), *effort = member(r->body, "reasoning_effort");
    if (!json_is_object(variables)) return invalid(p, name, "`%s` has the wrong type; give an object", name);
    if (member(variables, "add_generation_prompt"))
        return unsupported(p, name, "a reply always starts a new turn; leave out `add_generation_prompt`");
    if (!effort) return true;
    if (!r->abilities.reasoning_effort)
        return unsupported(p, "reasoning_effort",
                           "this model's chat template has no use for `reasoning_effort`; leave it out");
    if (!is_word(effort, "low") && !is_word(effort, "medium") && !is_word(effort, "high"))
        return invalid(p, "reasoning_effort", "`reasoning_effort` is out of range; give low, medium or high");
    return replace(variables, "reasoning_effort", json_incref(effort), p);
}

static bool encode_chat(request *r, problem *p) {
    char *messages = json_dumps(member(r->body, "messages"), JSON_COMPACT),
         *tools = r->tools ? json_dumps(member(r->body, "tools"), JSON_COMPACT) : NULL,
         *variables = json_dumps(member(r->body, "chat_template_kwargs"), JSON_COMPACT);
    ls_chat_request chat;
    ls_chat_request_init(&chat);
    chat.messages = messages;
    chat.tools = tools;
    chat.variables = variables;
    prompt *out = &r->prompts[r->prompt_count++];
    ls_error err;
    const bool ok =
        messages && variables && (tools || !r->tools)
            ? check_text_size(r, strlen(messages) + (tools ? strlen(tools) : 0), "messages", p) &&
                  succeeded(ls_tokenizer_encode_request(r->settings->tokenizer, &chat, &out->tokens, &out->count, &err),
                            &err, "messages", p)
            : no_memory(p);
    free(messages);
    free(tools);
    free(variables);
    return ok;
}

static bool find_open_thought(request *r, problem *p) {
    enum { LAST_TOKENS = 12 };
    static const char tag[] = "<think>";
    const prompt *chat = &r->prompts[0];
    const size_t count = chat->count < LAST_TOKENS ? chat->count : LAST_TOKENS;
    char *text;
    size_t length;
    if (ls_tokenizer_decode(r->settings->tokenizer, chat->tokens + chat->count - count, count, LS_DECODE_SPECIAL, &text,
                            &length, NULL) != LS_OK)
        return no_memory(p);
    while (length && text[length - 1] == '\n') length--;
    r->starts_in_thought = length >= strlen(tag) && memcmp(text + length - strlen(tag), tag, strlen(tag)) == 0;
    ls_free(text);
    return true;
}

static bool read_chat(request *r, problem *p) {
    const json_t *messages = member(r->body, "messages");
    if (!ls_tokenizer_has_chat_template(r->settings->tokenizer))
        return unsupported(p, "messages",
                           "this model has no chat template; use /v1/completions, or serve it with --chat-template");
    if (!json_array_size(messages))
        return invalid(p, "messages", "`messages` is missing, empty or no list; give a list of at least one");
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!rewrite_message(r, json_array_get(messages, i), i, p)) return false;
    return (!r->tools || check_tools(r, member(r->body, "tools"), p)) && gather_variables(r, p) && encode_chat(r, p);
}

bool request_read_prompts(request *r, problem *p) {
    if (!(r->chat ? read_chat : read_completion)(r, p)) return false;
    const char *parameter = r->chat ? "messages" : "prompt";
    const size_t capacity = ls_context_capacity(r->settings->context);
    for (const prompt *each = r->prompts; each < r->prompts + r->prompt_count; each++) {
        if (!each->count) return invalid(p, parameter, "the prompt has no tokens; give the model some text");
        if (each->count <= capacity) continue;
        set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", parameter,
                    "the prompt has %zu tokens, but the maximum context length is %zu; shorten it", each->count,
                    capacity);
        return false;
    }
    return !r->chat || find_open_thought(r, p);
}
