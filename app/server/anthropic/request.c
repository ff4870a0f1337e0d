#include "server/anthropic/request.h"

#include "server/chat.h"
#include "server/parameters.h"

#include <string.h>

static const parameter message_parameters[] = {
    {"messages", NULL},
    {"system", NULL},
    {"max_tokens", NULL},
    {"stop_sequences", NULL},
    {"tools", NULL},
    {"tool_choice", NULL},
    {"thinking", NULL},
    {"output_config", NULL},
    {"output_format", NULL}, /* the older place of output_config's format */
    {"chat_template_kwargs", NULL},
    /* Advice, on where and how fast to run, and on what may be left out of a long conversation. */
    {"cache_control", NULL},
    {"context_management", NULL},
    {"inference_geo", NULL},
    {"speed", NULL},
    {"mcp_servers", "[[]]"},
    {NULL, NULL}};

/* With this code, Anthropic's tool runner goes on without a thread. */
static bool check_stateless(const request *r, problem *p) {
    return !member(r->body, "thread") ||
           refuse(p, HTTP_BAD_REQUEST, "thread_unsupported_request",
                  "Lockstep stores no `thread`; leave it out, and send the whole conversation");
}

/* ---- Blocks. `number` is that of their message, or 0 in `system` ---- */

static bool refuse_block(written block, size_t number, problem *p) {
    if (!number) return unsupported(p, "system", "`system` is not all text; give a string or a list of text blocks");
    return unsupported(p, "messages",
                       "message %zu has a block of the type \"%.40s\" that is malformed or out of place; give text, "
                       "thinking, tool_use and tool_result",
                       number, type_of(block.value));
}

/* The model is shown even deferred tools, so for a reference to one its name is enough. */
static bool read_text_block(chat *c, written block, size_t number, problem *p) {
    const json_t *type = member(block.value, "type");
    const bool is_reference = is_word(type, "tool_reference");
    const written text = written_member(block, is_reference ? "tool_name" : "text");
    if ((!is_reference && !is_word(type, "text")) || !json_is_string(text.value)) return refuse_block(block, number, p);
    chat_add_text(c, text.text);
    return true;
}

/* A string, or a list of text blocks. */
static bool read_text(chat *c, written content, size_t number, problem *p) {
    if (json_is_string(content.value))
        chat_add_text(c, content.text);
    else if (content.value && !json_is_array(content.value))
        return refuse_block(content, number, p);
    for (cursor block = {.list = content}; next_item(&block);)
        if (!read_text_block(c, block.item, number, p)) return false;
    return true;
}

static bool read_assistant_block(chat *c, written block, size_t number, problem *p) {
    const json_t *type = member(block.value, "type");
    if (is_word(type, "thinking") && json_is_string(member(block.value, "thinking"))) {
        chat_add_reasoning(c, written_member(block, "thinking").text);
    } else if (is_word(type, "tool_use")) {
        const written id = written_member(block, "id"), name = written_member(block, "name"),
                      input = written_member(block, "input");
        if (!json_is_string(id.value) || !json_is_string(name.value) || !json_is_object(input.value))
            return refuse_block(block, number, p);
        chat_add_call(c, id.text, (string_view){0}, name.text, input.text);
    } else if (!is_word(type, "redacted_thinking")) { /* which only its maker can read */
        return read_text_block(c, block, number, p);
    }
    return true;
}

/* Templates have no place for `is_error`, so the text says it. */
static bool read_result(chat *c, written block, size_t number, problem *p) {
    static const char error[] = "\"[Error]\"";
    const written id = written_member(block, "tool_use_id");
    if (!json_is_string(id.value)) return refuse_block(block, number, p);
    chat_start_result(c, id.text);
    if (json_is_true(member(block.value, "is_error"))) chat_add_text(c, (string_view){error, strlen(error)});
    return read_text(c, written_member(block, "content"), number, p);
}

/* Each result is a message of its own, and so is each run of text. */
static bool read_user_blocks(chat *c, written blocks, size_t number, problem *p) {
    bool in_text = false;
    for (cursor block = {.list = blocks}; next_item(&block);) {
        const bool is_result = is_word(member(block.item.value, "type"), "tool_result");
        if (!is_result && !in_text) chat_start(c, "user");
        in_text = !is_result;
        if (!(is_result ? read_result : read_text_block)(c, block.item, number, p)) return false;
    }
    return true;
}

static bool read_message(chat *c, written message, size_t number, problem *p) {
    static const char *const roles[] = {"user", "assistant", "system", NULL};
    const char *role = find_word(member(message.value, "role"), roles);
    const written content = written_member(message, "content");
    if (!role || !(json_is_string(content.value) || json_is_array(content.value)))
        return invalid(p, "messages", "message %zu is malformed; give it a `role` of user or assistant, and `content`",
                       number);
    if (role == roles[0] && json_array_size(content.value)) return read_user_blocks(c, content, number, p);
    chat_start(c, role);
    if (role != roles[1] || json_is_string(content.value)) return read_text(c, content, number, p);
    for (cursor block = {.list = content}; next_item(&block);)
        if (!read_assistant_block(c, block.item, number, p)) return false;
    return true;
}

static bool read_messages(const request *r, chat *c, problem *p) {
    const written system = request_member(r, "system"), messages = request_member(r, "messages");
    if (!json_array_size(messages.value))
        return invalid(p, "messages", "`messages` is missing, empty or no list; give a list of at least one");
    if (json_string_length(system.value) || json_array_size(system.value)) chat_start(c, "system");
    if (!read_text(c, system, 0, p)) return false;
    for (cursor each = {.list = messages}; next_item(&each);)
        if (!read_message(c, each.item, each.count, p)) return false;
    return true;
}

/* ---- The other parameters ---- */

static bool read_tools(const request *r, chat *c, problem *p) {
    const written tools = request_member(r, "tools");
    for (cursor each = {.list = tools}; next_item(&each);) {
        const json_t *type = member(each.item.value, "type");
        if (type && !is_word(type, "custom"))
            return unsupported(p, "tools", "tool %zu is of the type \"%.40s\"; give only tools with an `input_schema`",
                               each.count, type_of(each.item.value));
        if (!chat_add_tool(c, (string_view){0}, each.item, "input_schema", each.count, p)) return false;
    }
    return check_list(tools.value, "tools", p);
}

static bool read_tool_choice(request *r, chat *c, problem *p) {
    const json_t *choice = member(r->body, "tool_choice"), *type = member(choice, "type");
    if (!read_flag(choice, "disable_parallel_tool_use", &r->single_call, p)) return false;
    if (!choice || is_word(type, "auto")) return true;
    c->calls = is_word(type, "none") ? CALLS_NONE : CALLS_REQUIRED;
    if (is_word(type, "none") || is_word(type, "any")) return true;
    r->single_call = true;
    return is_word(type, "tool")
               ? chat_allow(c, member(choice, "name"), p)
               : invalid(p, "tool_choice", "`tool_choice` has no known `type`; use auto, any, tool or none");
}

/* In this API a model thinks only when it is asked to, and clients count on the text coming first otherwise. */
static bool read_thinking(const request *r, chat *c, problem *p) {
    const json_t *thinking = member(r->body, "thinking"), *type = member(thinking, "type");
    if (thinking && !json_is_string(type))
        return invalid(p, "thinking", "`thinking` has no `type`; use enabled, adaptive or disabled");
    if (!chat_read_effort(c, member(member(r->body, "output_config"), "effort"), "output_config", p)) return false;
    c->thinking = thinking && !is_word(type, "disabled") ? THINKING_ON : THINKING_OFF;
    return true;
}

static bool read_format(request *r, written format, const char *name, problem *p) {
    return request_read_format(r, format, written_member(format, "schema"), name, p);
}

static bool read_output(request *r, problem *p) {
    static const char name[] = "output_config";
    static const parameter taken[] = {{"format", NULL}, {"effort", NULL}, {NULL, NULL}};
    const written config = request_member(r, name);
    return check_object(config.value, name, p) && check_parameters(config.value, name, taken, NULL, p) &&
           read_format(r, written_member(config, "format"), name, p) &&
           read_format(r, request_member(r, "output_format"), "output_format", p);
}

bool read_message_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    chat c = {.parameter = "messages"};
    const bool ok =
        request_parse(r, body, length, p) && check_stateless(r, p) &&
        check_parameters(r->body, NULL, message_parameters, NULL, p) && read_generation(r, random_seed, p) &&
        read_string(member(r->body, "metadata"), "user_id", &r->user, p) &&
        read_whole(r->body, "max_tokens", 0, INT32_MAX, &r->options.max_tokens, p) &&
        read_stops(r, "stop_sequences", p) && read_output(r, p) && read_thinking(r, &c, p) && read_tools(r, &c, p) &&
        read_tool_choice(r, &c, p) && read_messages(r, &c, p) && chat_encode(&c, r, p);
    chat_release(&c);
    return ok;
}
