/* The conversation of a chat completion. The library takes this form, so it gets the client's own text. */
#include "server/openai/request.h"

const parameter chat_parameters[] = {{"messages", NULL},
                                     {"tools", NULL},
                                     {"tool_choice", NULL},
                                     {"parallel_tool_calls", NULL},
                                     {"reasoning_effort", NULL},
                                     {"chat_template_kwargs", NULL},
                                     {"continue_final_message", NULL},
                                     {"add_generation_prompt", NULL},
                                     {"top_logprobs", NULL},
                                     {"prediction", NULL}, /* is advice, for speed */
                                     {"add_special_tokens", "[false]"},
                                     {"echo", "[false]"},
                                     {"function_call", "[\"none\", \"auto\"]"},
                                     {"functions", "[[]]"},
                                     {"modalities", "[[\"text\"]]"},
                                     {"store", "[false]"},
                                     {"verbosity", "[\"medium\"]"},
                                     {NULL, NULL}};

static bool check_messages(const json_t *messages, problem *p) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", "function", NULL};
    if (!json_array_size(messages))
        return invalid(p, "messages", "`messages` is missing, empty or no list; give a list of at least one");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!find_word(member(message, "role"), roles))
            return invalid(p, "messages",
                           "message %zu has no known `role`; use system, developer, user, assistant or tool", i + 1);
        if (member(message, "audio")) return unsupported(p, "messages", "message %zu has `audio`; give text", i + 1);
    }
    return true;
}

static bool read_tools(const request *r, chat *c, problem *p) {
    const written tools = request_member(r, "tools");
    if (!check_list(tools.value, "tools", p)) return false;
    for (cursor each = {.list = tools}; next_item(&each);) {
        if (!is_word(member(each.item.value, "type"), "function") ||
            !json_is_string(member(member(each.item.value, "function"), "name")))
            return invalid(p, "tools",
                           "tool %zu is malformed; give {\"type\": \"function\", \"function\": {\"name\": ...}}",
                           each.count);
        put_comma(&c->tools);
        put_view(&c->tools, each.item.text);
    }
    return true;
}

/* A chat completion wraps a function, and the allowed tools, in a member named for their type. A response does not. */
static json_t *unwrapped(json_t *object, const char *type) {
    return member(object, type) ? member(object, type) : object;
}

static bool allow_function(chat *c, json_t *tool, problem *p) {
    if (!is_word(member(tool, "type"), "function"))
        return unsupported(p, "tool_choice",
                           "`tool_choice` is malformed; give \"auto\", \"none\", \"required\" or a function");
    return chat_allow(c, member(unwrapped(tool, "function"), "name"), p);
}

bool read_tool_choice(request *r, chat *c, problem *p) {
    json_t *choice = member(r->body, "tool_choice");
    bool parallel = true;
    if (!read_flag(r->body, "parallel_tool_calls", &parallel, p)) return false;
    r->single_call = !parallel;
    if (!choice || is_word(choice, "auto")) return true;
    c->calls = is_word(choice, "none") ? CALLS_NONE : CALLS_REQUIRED;
    if (is_word(choice, "none") || is_word(choice, "required")) return true;
    if (!is_word(member(choice, "type"), "allowed_tools")) {
        r->single_call = true;
        return allow_function(c, choice, p);
    }
    const json_t *allowed = unwrapped(choice, "allowed_tools"), *mode = member(allowed, "mode"),
                 *tools = member(allowed, "tools");
    if (!json_array_size(tools) || (!is_word(mode, "auto") && !is_word(mode, "required")))
        return invalid(p, "tool_choice",
                       "the allowed tools are malformed; give some `tools`, and a `mode` of auto or required");
    if (is_word(mode, "auto")) c->calls = CALLS_AUTO;
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!allow_function(c, json_array_get(tools, i), p)) return false;
    return true;
}

/* As at OpenAI, a model that does not reason refuses to be asked to. */
static bool read_effort(const request *r, chat *c, problem *p) {
    static const char name[] = "reasoning_effort";
    if (!chat_read_effort(c, member(r->body, name), name, p)) return false;
    if (c->thinking != THINKING_ON) return true;
    uint32_t abilities;
    ls_error err;
    return succeeded(ls_tokenizer_chat_abilities(r->settings->tokenizer, &abilities, &err), &err, NULL, p) &&
           ((abilities & (LS_CHAT_REASONING_EFFORT | LS_CHAT_THINKS)) ||
            unsupported(p, name, "this model's chat template has no use for `%s`; leave it out", name));
}

/* vLLM's two parameters. With neither, the library decides. */
static bool read_ending(const request *r, chat *c, problem *p) {
    static const char cue_name[] = "add_generation_prompt", open_name[] = "continue_final_message";
    const json_t *cue = member(r->body, cue_name), *open = member(r->body, open_name);
    const char *wrong = cue && !json_is_boolean(cue) ? cue_name : open && !json_is_boolean(open) ? open_name : NULL;
    if (wrong) return invalid(p, wrong, "`%s` has the wrong type; give true or false", wrong);
    if (json_is_true(cue) && json_is_true(open))
        return invalid(p, open_name, "`%s` and `%s` cannot both be true; choose one", open_name, cue_name);
    c->has_no_cue = json_is_false(cue);
    c->flags = json_is_true(open) ? LS_CHAT_CONTINUE : cue || open ? LS_CHAT_NEW_TURN : 0;
    return true;
}

bool read_chat(request *r, problem *p) {
    chat c = {.parameter = "messages", .as_given = request_member(r, "messages").text};
    const bool ok = check_messages(member(r->body, "messages"), p) && read_tools(r, &c, p) &&
                    read_tool_choice(r, &c, p) && read_effort(r, &c, p) && read_ending(r, &c, p) &&
                    chat_encode(&c, r, p);
    chat_release(&c);
    return ok;
}
