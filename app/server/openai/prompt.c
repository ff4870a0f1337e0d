/* From a request's `prompt` or `messages` to tokens. */
#include "server/openai/request.h"

#include <stdlib.h>
#include <string.h>

static bool succeeded(ls_status status, const ls_error *err, const char *parameter, problem *p) {
    if (status != LS_OK) set_library_problem(p, status, parameter, err->message);
    return status == LS_OK;
}

static size_t capacity(const request *r) { return r->settings->capacity; }

static bool encoded(const request *r, ls_status status, const ls_error *err, const char *parameter, problem *p) {
    if (status != LS_ERR_CONTEXT) return succeeded(status, err, parameter, p);
    set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", parameter,
                "the prompt has more than the maximum context length of %zu tokens; shorten it", capacity(r));
    return false;
}

/* ---- Completions ---- */

static bool read_ids(const request *r, const json_t *ids, prompt *out, problem *p) {
    const uint32_t vocabulary = r->settings->about->vocabulary;
    if (json_array_size(ids) > capacity(r)) {
        set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", "prompt",
                    "the prompt has %zu tokens, but the maximum context length is %zu; shorten it",
                    json_array_size(ids), capacity(r));
        return false;
    }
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
    out->text = value;
    ls_error err;
    const ls_status status =
        ls_tokenizer_encode_within(r->settings->tokenizer, json_string_value(value), json_string_length(value),
                                   LS_ENCODE_BOS | LS_ENCODE_SPECIAL, capacity(r), &out->tokens, &out->count, &err);
    return encoded(r, status, &err, "prompt", p);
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

/* ---- Chats: the library gets the client's own text, so that no JSON changes on the way ---- */

static bool check_messages(const json_t *messages, problem *p) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", "function", NULL};
    if (!json_array_size(messages))
        return invalid(p, "messages", "`messages` is missing, empty or no list; give a list of at least one");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const char *const *role = roles;
        while (*role && !is_word(member(message, "role"), *role)) role++;
        if (!*role)
            return invalid(p, "messages",
                           "message %zu has no known `role`; use system, developer, user, assistant or tool", i + 1);
        if (member(message, "audio")) return unsupported(p, "messages", "message %zu has `audio`; give text", i + 1);
    }
    return true;
}

static bool check_tools(const json_t *tools, uint32_t abilities, problem *p) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *function = member(tool, "function");
        if (!is_word(member(tool, "type"), "function") || !json_is_string(member(function, "name")))
            return invalid(p, "tools",
                           "tool %zu is malformed; give {\"type\": \"function\", \"function\": {\"name\": ...}}",
                           i + 1);
        if (json_is_true(member(function, "strict")))
            return unsupported(p, "tools", "Lockstep cannot force arguments to fit a schema; leave out `strict`");
    }
    return (abilities & LS_CHAT_TOOLS) ||
           unsupported(p, "tools",
                       "this model's chat template has no tool calls of the <tool_call> or harmony form; leave tools "
                       "out, or serve another model or --chat-template");
}

/* chat_template_kwargs, with reasoning_effort added. */
static bool put_variables(buffer *out, const request *r, uint32_t abilities, problem *p) {
    static const char name[] = "chat_template_kwargs";
    const json_t *variables = member(r->body, name), *effort = member(r->body, "reasoning_effort");
    if (variables && !json_is_object(variables))
        return invalid(p, name, "`%s` has the wrong type; give an object", name);
    if (member(variables, "add_generation_prompt"))
        return unsupported(p, name, "`add_generation_prompt` is a parameter of its own; move it out of `%s`", name);
    if (effort && !(abilities & LS_CHAT_REASONING_EFFORT))
        return unsupported(p, "reasoning_effort",
                           "this model's chat template has no use for `reasoning_effort`; leave it out");
    if (effort && !is_word(effort, "low") && !is_word(effort, "medium") && !is_word(effort, "high"))
        return invalid(p, "reasoning_effort", "`reasoning_effort` is out of range; give low, medium or high");
    const string_view given = variables ? member_text(r->text.text, r->text.length, name) : (string_view){"{}", 2};
    put_bytes(out, given.text, given.length - 1);
    if (effort)
        put_format(out, "%s\"reasoning_effort\":\"%s\"", json_object_size(variables) ? "," : "",
                   json_string_value(effort));
    put(out, "}");
    return true;
}

/* vLLM's two parameters. With neither, the library decides. */
static bool read_ending(const request *r, ls_chat_request *chat, problem *p) {
    static const char cue_name[] = "add_generation_prompt", open_name[] = "continue_final_message";
    const json_t *cue = member(r->body, cue_name), *open = member(r->body, open_name);
    const char *wrong = cue && !json_is_boolean(cue) ? cue_name : open && !json_is_boolean(open) ? open_name : NULL;
    if (wrong) return invalid(p, wrong, "`%s` has the wrong type; give true or false", wrong);
    if (json_is_true(cue) && json_is_true(open))
        return invalid(p, open_name, "`%s` and `%s` cannot both be true; choose one", open_name, cue_name);
    chat->cue = !json_is_false(cue);
    chat->flags = json_is_true(open) ? LS_CHAT_CONTINUE : cue || open ? LS_CHAT_NEW_TURN : 0;
    return true;
}

static bool encode_chat(request *r, const buffer *variables, problem *p) {
    ls_chat_request chat;
    ls_chat_request_init(&chat);
    if (!read_ending(r, &chat, p)) return false;
    const string_view given = member_text(r->text.text, r->text.length, "messages");
    char *messages = variables->failed ? NULL : strndup(given.text, given.length);
    if (!messages) return no_memory(p);
    chat.messages = messages;
    chat.tools = r->tools_json;
    chat.variables = variables->data;
    chat.limit = capacity(r);
    chat.fingerprint = &r->fingerprint;
    chat.continues = &r->continues;
    prompt *out = &r->prompts[r->prompt_count++];
    ls_error err;
    const ls_status status =
        ls_tokenizer_encode_request(r->settings->tokenizer, &chat, &out->tokens, &out->count, &err);
    free(messages);
    return encoded(r, status, &err, "messages", p);
}

static bool read_chat(request *r, problem *p) {
    if (!ls_tokenizer_has_chat_template(r->settings->tokenizer))
        return unsupported(p, "messages",
                           "this model has no chat template; use /v1/completions, or serve it with --chat-template");
    uint32_t abilities;
    ls_error err;
    buffer variables = {0};
    const bool ok = check_messages(member(r->body, "messages"), p) &&
                    succeeded(ls_tokenizer_chat_abilities(r->settings->tokenizer, &abilities, &err), &err, NULL, p) &&
                    (!r->tools_json || check_tools(member(r->body, "tools"), abilities, p)) &&
                    put_variables(&variables, r, abilities, p) && encode_chat(r, &variables, p);
    buffer_release(&variables);
    return ok;
}

bool request_read_prompts(request *r, problem *p) {
    if (!(r->chat ? read_chat : read_completion)(r, p)) return false;
    for (size_t i = 0; i < r->prompt_count; i++)
        if (!r->prompts[i].count)
            return invalid(p, r->chat ? "messages" : "prompt", "the prompt has no tokens; give the model some text");
    return true;
}
