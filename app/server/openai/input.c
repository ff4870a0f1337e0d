/* Reads a request of the Responses API. Nothing is stored, so each one carries its whole conversation. */
#include "server/openai/request.h"

#include <string.h>

enum { MAX_NAMESPACE_BYTES = 128 }; /* each of its functions gets a copy */

static const parameter response_parameters[] = {{"input", NULL},
                                                {"instructions", NULL},
                                                {"max_output_tokens", NULL},
                                                {"text", NULL},
                                                {"reasoning", NULL},
                                                {"tools", NULL},
                                                {"tool_choice", NULL},
                                                {"parallel_tool_calls", NULL},
                                                {"include", NULL},
                                                {"user", NULL},
                                                {"safety_identifier", NULL},
                                                {"chat_template_kwargs", NULL},
                                                {"client_metadata", NULL},
                                                {"store", NULL},          /* the response says that it was not */
                                                {"max_tool_calls", NULL}, /* counts only the tools that OpenAI runs */
                                                {"stream_options", NULL},
                                                {"truncation", NULL}, /* the response says that it is disabled */
                                                {"background", "[false]"},
                                                {"context_management", "[[]]"},
                                                {"top_logprobs", "[0]"},
                                                {NULL, NULL}};

static bool check_stateless(const request *r, problem *p) {
    const char *name = member(r->body, "conversation") ? "conversation" : "previous_response_id";
    return !member(r->body, name) ||
           unsupported(p, name,
                       "Lockstep stores no responses for `%s` to refer to; send the whole conversation as `input`",
                       name);
}

/* All else that can be included is of things that no response here has. */
static bool check_include(const request *r, problem *p) {
    const json_t *include = member(r->body, "include");
    for (size_t i = 0; i < json_array_size(include); i++)
        if (is_word(json_array_get(include, i), "message.output_text.logprobs"))
            return unsupported(p, "include", "a response has no log-probabilities; use /v1/chat/completions");
    return check_list(include, "include", p);
}

/* ---- Items ---- */

/* A string, or a list of parts that each have a text. */
static bool read_content(chat *c, written content, void (*add)(chat *, string_view), size_t number, problem *p) {
    if (json_is_string(content.value))
        add(c, content.text);
    else if (content.value && !json_is_array(content.value))
        return invalid(p, "input", "item %zu has no usable content; give a string or a list of parts", number);
    for (cursor part = {.list = content}; next_item(&part);) {
        const written text =
            written_member(part.item, is_word(member(part.item.value, "type"), "refusal") ? "refusal" : "text");
        if (!json_is_string(text.value))
            return unsupported(p, "input",
                               "part %zu of item %zu is not text; give only {\"type\": \"input_text\", \"text\": ...}",
                               part.count, number);
        add(c, text.text);
    }
    return true;
}

static bool read_message(chat *c, written item, size_t number, problem *p) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", NULL};
    const char *role = find_word(member(item.value, "role"), roles);
    if (!role)
        return invalid(p, "input", "item %zu has no known `role`; use system, developer, user or assistant", number);
    chat_start(c, role);
    return read_content(c, written_member(item, "content"), chat_add_text, number, p);
}

static bool read_reasoning(chat *c, written item, size_t number, problem *p) {
    const written content = written_member(item, "content");
    chat_start(c, "assistant");
    return read_content(c, json_array_size(content.value) ? content : written_member(item, "summary"),
                        chat_add_reasoning, number, p);
}

static bool read_call(chat *c, written item, size_t number, problem *p) {
    const written id = written_member(item, "call_id"), name = written_member(item, "name"),
                  arguments = written_member(item, "arguments");
    if (!json_is_string(id.value) || !json_is_string(name.value) || !arguments.value)
        return invalid(p, "input", "item %zu is a malformed call; give it a `call_id`, a `name` and `arguments`",
                       number);
    chat_start(c, "assistant");
    const written group = written_member(item, "namespace");
    chat_add_call(c, id.text, json_string_length(group.value) ? group.text : (string_view){0}, name.text,
                  arguments.text);
    return true;
}

static bool read_result(chat *c, written item, size_t number, problem *p) {
    const written id = written_member(item, "call_id");
    if (!json_is_string(id.value))
        return invalid(p, "input", "item %zu is the output of no call; give it a `call_id`", number);
    chat_start_result(c, id.text);
    return read_content(c, written_member(item, "output"), chat_add_text, number, p);
}

static bool read_item(chat *c, written item, size_t number, problem *p) {
    const json_t *type = member(item.value, "type");
    if (!type || is_word(type, "message")) return read_message(c, item, number, p);
    if (is_word(type, "reasoning")) return read_reasoning(c, item, number, p);
    if (is_word(type, "function_call")) return read_call(c, item, number, p);
    if (is_word(type, "function_call_output")) return read_result(c, item, number, p);
    return unsupported(
        p, "input",
        "item %zu is of the type \"%.40s\"; give messages, reasoning, and function calls with their outputs", number,
        type_of(item.value));
}

static bool read_input(const request *r, chat *c, problem *p) {
    const written input = request_member(r, "input");
    string_view instructions = {0};
    if (!read_string(r->body, "instructions", &instructions, p)) return false;
    if (instructions.length) {
        chat_start(c, "system");
        chat_add_text(c, request_member(r, "instructions").text);
    }
    if (json_is_string(input.value)) {
        chat_start(c, "user");
        chat_add_text(c, input.text);
    } else if (!json_array_size(input.value) &&
               (!instructions.length || (input.value && !json_is_array(input.value)))) {
        return invalid(p, "input", "`input` is missing, empty or malformed; give a string or a list of items");
    }
    for (cursor each = {.list = input}; next_item(&each);)
        if (!read_item(c, each.item, each.count, p)) return false;
    return true;
}

/* ---- The other parameters ---- */

static bool read_function(chat *c, string_view group, written tool, size_t number, problem *p) {
    if (is_word(member(tool.value, "type"), "function")) return chat_add_tool(c, group, tool, "parameters", number, p);
    return unsupported(p, "tools", "tool %zu is of the type \"%.40s\"; give only functions", number,
                       type_of(tool.value));
}

/* Coding agents offer OpenAI's web search whatever the server. A model need never use it, and this one is not shown it.
 */
static bool read_tool(chat *c, written tool, size_t number, problem *p) {
    if (strncmp(type_of(tool.value), "web_search", strlen("web_search")) == 0) return true;
    if (!is_word(member(tool.value, "type"), "namespace")) return read_function(c, (string_view){0}, tool, number, p);
    const written name = written_member(tool, "name"), functions = written_member(tool, "tools");
    if (!json_string_length(name.value) || json_string_length(name.value) > MAX_NAMESPACE_BYTES ||
        !json_is_array(functions.value))
        return invalid(p, "tools", "tool %zu is a malformed namespace; give it `tools`, and a `name` of up to %d bytes",
                       number, MAX_NAMESPACE_BYTES);
    for (cursor each = {.list = functions}; next_item(&each);)
        if (!read_function(c, name.text, each.item, number, p)) return false;
    return true;
}

static bool read_tools(const request *r, chat *c, problem *p) {
    const written tools = request_member(r, "tools");
    for (cursor each = {.list = tools}; next_item(&each);)
        if (!read_tool(c, each.item, each.count, p)) return false;
    return check_list(tools.value, "tools", p);
}

static bool read_text(request *r, problem *p) {
    static const parameter taken[] = {{"format", NULL}, {"verbosity", NULL}, {NULL, NULL}};
    const written text = request_member(r, "text"), format = written_member(text, "format");
    return check_object(text.value, "text", p) && check_parameters(text.value, "text", taken, NULL, p) &&
           request_read_format(r, format, written_member(format, "schema"), "text", p);
}

/* The reasoning itself is returned, so a summary of it is not. */
static bool read_effort(const request *r, chat *c, problem *p) {
    const json_t *reasoning = member(r->body, "reasoning");
    return check_object(reasoning, "reasoning", p) && chat_read_effort(c, member(reasoning, "effort"), "reasoning", p);
}

bool read_response_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    chat c = {.parameter = "input", .flags = LS_CHAT_NEW_TURN};
    const bool ok = request_parse(r, body, length, p) && check_stateless(r, p) &&
                    check_parameters(r->body, NULL, response_parameters, NULL, p) && check_include(r, p) &&
                    read_generation(r, random_seed, p) && read_string(r->body, "safety_identifier", &r->user, p) &&
                    read_string(r->body, "user", &r->user, p) &&
                    read_whole(r->body, "max_output_tokens", 0, INT32_MAX, &r->options.max_tokens, p) &&
                    read_text(r, p) && read_effort(r, &c, p) && read_tools(r, &c, p) && read_tool_choice(r, &c, p) &&
                    read_input(r, &c, p) && chat_encode(&c, r, p);
    chat_release(&c);
    return ok;
}
