#include "server/chat.h"

#include "server/parameters.h"

#include <string.h>

void chat_release(chat *c) {
    buffer *const all[] = {&c->messages, &c->content, &c->reasoning, &c->called, &c->tools, &c->allowed};
    for (size_t i = 0; i < sizeof all / sizeof(buffer *); i++) buffer_release(all[i]);
}

/* ---- Messages ---- */

static void end_message(chat *c) {
    if (!c->role) return;
    put(&c->messages, ",\"content\":\"");
    put_moved(&c->messages, &c->content);
    if (c->reasoning.length) put(&c->messages, "\",\"reasoning_content\":\"");
    put_moved(&c->messages, &c->reasoning);
    put(&c->messages, "\",\"tool_calls\":[");
    put_moved(&c->messages, &c->called);
    put(&c->messages, "]}");
    c->role = NULL;
}

void chat_start(chat *c, const char *role) {
    if (c->role && strcmp(c->role, "assistant") == 0 && strcmp(role, "assistant") == 0) return;
    end_message(c);
    put_comma(&c->messages);
    put_format(&c->messages, "{\"role\":\"%s\"", role);
    c->role = role;
}

void chat_start_result(chat *c, string_view call_id) {
    chat_start(c, "tool");
    put(&c->messages, ",\"tool_call_id\":");
    put_view(&c->messages, call_id);
}

static void add_line(buffer *out, string_view string) {
    const size_t length = string.length - strlen("\"\"");
    if (out->length && length) put(out, "\\n");
    put_bytes(out, string.text + 1, length);
}

void chat_add_text(chat *c, string_view string) { add_line(&c->content, string); }

void chat_add_reasoning(chat *c, string_view string) { add_line(&c->reasoning, string); }

static void put_name(buffer *out, string_view group, string_view name) {
    put_bytes(out, group.length ? group.text : "\"", group.length ? group.length - 1 : 1);
    if (group.length) put(out, ".");
    put_bytes(out, name.text + 1, name.length - 1);
}

void chat_add_call(chat *c, string_view id, string_view group, string_view name, string_view arguments) {
    put_comma(&c->called);
    put(&c->called, "{\"id\":");
    put_view(&c->called, id);
    put(&c->called, ",\"type\":\"function\",\"function\":{\"name\":");
    put_name(&c->called, group, name);
    put(&c->called, ",\"arguments\":");
    put_view(&c->called, arguments);
    put(&c->called, "}}");
}

/* ---- Tools and reasoning ---- */

static void put_member(buffer *out, const char *key, written value) {
    if (value.value) put_format(out, ",\"%s\":", key);
    put_view(out, value.text);
}

bool chat_add_tool(chat *c, string_view group, written tool, const char *schema_key, size_t number, problem *p) {
    const written name = written_member(tool, "name"), schema = written_member(tool, schema_key);
    if (!json_is_string(name.value) || (schema.value && !json_is_object(schema.value)))
        return invalid(p, "tools", "tool %zu is malformed; give it a `name`, and an object for `%s`", number,
                       schema_key);
    put_comma(&c->tools);
    put(&c->tools, "{\"type\":\"function\",\"function\":{\"name\":");
    put_name(&c->tools, group, name.text);
    put_member(&c->tools, "description", written_member(tool, "description"));
    put_member(&c->tools, "parameters", schema);
    put(&c->tools, json_is_true(member(tool.value, "strict")) ? ",\"strict\":true}}" : "}}");
    return true;
}

bool chat_allow(chat *c, const json_t *name, problem *p) {
    if (!json_is_string(name)) return invalid(p, "tool_choice", "`tool_choice` names no function; give it a `name`");
    put_comma(&c->allowed);
    put_json(&c->allowed, name);
    return true;
}

/* Templates know three efforts. */
bool chat_read_effort(chat *c, const json_t *effort, const char *name, problem *p) {
    static const char *const efforts[][2] = {{"none", NULL},   {"minimal", "low"}, {"low", "low"}, {"medium", "medium"},
                                             {"high", "high"}, {"xhigh", "high"},  {"max", "high"}};
    for (size_t i = 0; i < sizeof efforts / sizeof *efforts; i++) {
        if (!is_word(effort, efforts[i][0])) continue;
        c->effort = efforts[i][1];
        c->thinking = c->effort ? THINKING_ON : THINKING_OFF;
        return true;
    }
    return !effort || invalid(p, name, "the effort in `%s` is out of range; give none, low, medium or high", name);
}

/* ---- Encoding ---- */

static void put_list(buffer *out, buffer *items) {
    put(out, "[");
    put_copy(out, items);
    put(out, "]");
    buffer_release(items);
}

/* Of two equal keys the last counts, so the template's own switch wins over ours. */
static bool put_variables(buffer *out, chat *c, const request *r, problem *p) {
    static const char name[] = "chat_template_kwargs";
    const written given = request_member(r, name);
    if (!check_object(given.value, name, p)) return false;
    if (member(given.value, "add_generation_prompt"))
        return unsupported(p, name, "`add_generation_prompt` is a parameter of its own; move it out of `%s`", name);
    const bool says = member(given.value, "enable_thinking") || member(given.value, "reasoning_effort");
    if (c->thinking == THINKING_OFF || (c->thinking == THINKING_DEFAULT && r->settings->no_thinking && !says))
        c->flags |= LS_CHAT_NO_THINKING;
    buffer members = {0};
    if (c->thinking == THINKING_ON) put(&members, "\"enable_thinking\":true");
    if (json_object_size(given.value)) {
        put_comma(&members);
        put_bytes(&members, given.text.text + 1, given.text.length - strlen("{}"));
    }
    if (c->effort) {
        put_comma(&members);
        put_format(&members, "\"reasoning_effort\":\"%s\"", c->effort);
    }
    put(out, "{");
    put_copy(out, &members);
    put(out, "}");
    buffer_release(&members);
    return true;
}

static bool offer_tools(chat *c, request *r, problem *p) {
    if (c->tools.failed) return no_memory(p);
    if (!c->tools.length && (c->calls == CALLS_REQUIRED || c->allowed.length))
        return invalid(p, "tool_choice", "`tool_choice` asks for a call, but there are no `tools`; give some");
    if (!c->tools.length || c->calls == CALLS_NONE) return true;
    put_list(&r->tools, &c->tools);
    if (r->tools.failed) return no_memory(p);
    r->options.tools = r->tools.data;
    uint32_t abilities;
    ls_error err;
    if (!succeeded(ls_tokenizer_chat_abilities(r->settings->tokenizer, &abilities, &err), &err, NULL, p)) return false;
    if (!(abilities & LS_CHAT_TOOLS)) c->flags |= LS_CHAT_PLAIN_TOOLS;
    return true;
}

static bool encode(const chat *c, request *r, const buffer *messages, const buffer *variables, problem *p) {
    if (messages->failed || variables->failed) return no_memory(p);
    bool continues = false;
    ls_chat_request asked;
    ls_chat_request_init(&asked);
    asked.messages = messages->data;
    asked.tools = r->options.tools;
    asked.variables = variables->data;
    asked.cue = !c->has_no_cue;
    asked.limit = request_limit(r);
    asked.fingerprint = &r->fingerprint;
    asked.continues = &continues;
    asked.flags = c->flags;
    prompt *out = &r->prompts[r->prompt_count++];
    ls_error err;
    const ls_status status =
        ls_tokenizer_encode_request(r->settings->tokenizer, &asked, &out->tokens, &out->count, &err);
    r->options.flags |= continues ? LS_GENERATE_TAGS : LS_GENERATE_NEW_TEXT;
    return request_encoded(r, status, &err, c->parameter, p);
}

/* The form is compiled by itself first, so that a refusal names the right parameter. */
static bool open_grammar(chat *c, request *r, problem *p) {
    if (!request_open_grammar(r, p)) return false;
    if (!r->options.tools) return true;
    ls_grammar_close(r->grammar);
    r->options.grammar = r->grammar = NULL;
    const bool has_names = c->allowed.length;
    buffer names = {0};
    put_list(&names, &c->allowed);
    ls_tool_use use;
    ls_tool_use_init(&use);
    use.tools = r->options.tools;
    use.names = has_names ? names.data : NULL;
    use.flags = (c->calls == CALLS_REQUIRED ? LS_TOOLS_REQUIRED : 0) | (r->single_call ? LS_TOOLS_SINGLE : 0) |
                (r->form.parameter ? LS_TOOLS_ANSWER : 0);
    use.answer_kind = r->form.kind;
    use.answer = r->form.source.text;
    use.answer_length = r->form.source.length;
    ls_error err;
    const bool ok = names.failed ? no_memory(p)
                                 : succeeded(ls_grammar_open_tools(r->settings->tokenizer, &use, &r->grammar, &err),
                                             &err, "tools", p);
    r->options.grammar = r->grammar;
    buffer_release(&names);
    return ok;
}

bool chat_encode(chat *c, request *r, problem *p) {
    if (!ls_tokenizer_has_chat_template(r->settings->tokenizer))
        return unsupported(p, c->parameter,
                           "this model has no chat template; use /v1/completions, or serve it with --chat-template");
    buffer messages = {0}, variables = {0};
    end_message(c);
    if (c->as_given.length)
        put_view(&messages, c->as_given);
    else
        put_list(&messages, &c->messages);
    const bool ok =
        offer_tools(c, r, p) && put_variables(&variables, c, r, p) && encode(c, r, &messages, &variables, p);
    buffer_release(&messages);
    buffer_release(&variables);
    return ok && (r->only_counts || open_grammar(c, r, p));
}
