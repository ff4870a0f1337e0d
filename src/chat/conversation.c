#include "chat/conversation.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "chat/jinja/jinja.h"
#include "tokenizer/encoder.h"
#include "json/tree.h"

#include <stdio.h>

ls_turn ls_turn_of(const json_t *message) {
    if (ls_has_role(message, "assistant")) return ls_calls(message) ? LS_TURN_CALL : LS_TURN_ANSWER;
    if (ls_has_role(message, "user")) return LS_TURN_USER;
    if (ls_has_role(message, "tool")) return LS_TURN_RESULT;
    if (ls_has_role(message, "system")) return LS_TURN_SYSTEM;
    return ls_has_role(message, "developer") ? LS_TURN_DEVELOPER : LS_TURN_OTHER;
}

/* ---- Edits ---- */

static void check(ls_conversation *c, int result) {
    if (result != 0 && c->status == LS_OK) c->status = ls_out_of_memory(c->err);
}

void ls_set(ls_conversation *c, json_t *object, const char *key, json_t *value) {
    ls_setn(c, object, ls_str_of(key), value);
}

void ls_setn(ls_conversation *c, json_t *object, ls_str key, json_t *value) {
    check(c, json_object_setn_new_nocheck(object, key.data, key.length, value));
}

void ls_insert(ls_conversation *c, json_t *list, size_t index, json_t *value) {
    check(c, json_array_insert_new(list, index, value));
}

void ls_push(ls_conversation *c, json_t *list, json_t *value) { check(c, json_array_append_new(list, value)); }

/* As in transformers, it goes under both of the names that templates look for. */
void ls_set_reasoning(ls_conversation *c, json_t *message, json_t *value) {
    ls_set(c, message, "thinking", json_incref(value));
    ls_set(c, message, "reasoning_content", value);
}

json_t *ls_new_text(ls_str text) { return json_stringn_nocheck(text.length ? text.data : "", text.length); }

json_t *ls_new_message(const char *role, json_t *value) { return json_pack("{ss so}", "role", role, "content", value); }

json_t *ls_join(const json_t *texts, const char *separator) {
    ls_bytes joined = {0};
    ls_status status = texts ? LS_OK : LS_ERR_MEMORY;
    for (size_t i = 0; status == LS_OK && i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        if (!json_string_length(text)) continue;
        if (joined.length) status = ls_bytes_append(&joined, separator, strlen(separator), NULL);
        if (status == LS_OK) status = ls_bytes_append(&joined, json_string_value(text), json_string_length(text), NULL);
    }
    json_t *whole = status == LS_OK ? ls_new_text(ls_bytes_str(&joined)) : NULL;
    ls_free(joined.data);
    return whole;
}

json_t *ls_print(ls_conversation *c, const char *source, json_t *value) {
    if (c->status != LS_OK) return NULL;
    const ls_jinja_input input = {ls_str_of(source), json_pack("{sO}", "v", value), .limits = LS_JINJA_DEFAULT_LIMITS};
    if (!input.variables) return NULL;
    ls_jinja_output output;
    c->status = ls_jinja_render(&input, &output, c->err);
    json_t *text = c->status == LS_OK ? ls_new_text((ls_str){output.text, output.length}) : NULL;
    json_decref(input.variables);
    ls_free(output.text);
    ls_free(output.literal);
    return text;
}

/* ---- Reading ---- */

static const ls_chat_request default_request = {.size = sizeof default_request, .cue = true, .limit = SIZE_MAX};

void ls_chat_request_init_sized(ls_chat_request *request, size_t size) {
    ls_options_init(request, size, &default_request, sizeof default_request);
}

static ls_status refuse_empty(ls_error *err) {
    return ls_fail(err, LS_ERR_ARGUMENT, "the conversation is empty; pass at least one message");
}

static ls_status add_message(ls_conversation *c, const ls_message *message) {
    char subject[32];
    snprintf(subject, sizeof subject, "message %zu", json_array_size(ls_messages(c)) + 1);
    const char *role = message->role ? message->role : "";
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        return ls_fail(c->err, LS_ERR_ARGUMENT, "%s has the role \"%s\"; use system, user or assistant", subject, role);
    const ls_str content = {message->content, message->length};
    LS_TRY(ls_check_text(content, subject, c->err));
    ls_push(c, ls_messages(c), ls_new_message(role, ls_new_text(content)));
    return c->status;
}

ls_status ls_conversation_from_messages(ls_conversation *c, const ls_message *messages, size_t count) {
    if (!count) return refuse_empty(c->err);
    c->options = default_request;
    c->variables = json_pack("{s[] sn}", "messages", "tools");
    if (!c->variables) return ls_out_of_memory(c->err);
    for (size_t i = 0; i < count; i++) LS_TRY(add_message(c, &messages[i]));
    return LS_OK;
}

static ls_status parse(const char *text, const char *name, json_type type, json_t **out, ls_error *err) {
    const char *wanted = type == JSON_ARRAY ? "array" : "object";
    ls_json_fault why;
    json_t *json;
    if (ls_json_build(ls_str_of(text), LS_JSON_EXACT, &json, &why, err) == LS_ERR_MEMORY) return LS_ERR_MEMORY;
    if (json && json_typeof(json) == type && !ls_json_digits(json)) {
        *out = json;
        return LS_OK;
    }
    if (json) {
        json_decref(json);
        return ls_fail(err, LS_ERR_ARGUMENT, "the %s are JSON of another type; pass a JSON %s", name, wanted);
    }
    return ls_fail(err, LS_ERR_ARGUMENT, "the %s cannot be read (line %zu, column %zu: %s); pass a JSON %s", name,
                   why.line, why.column, why.cause, wanted);
}

/* NULL unless the part is text. */
static json_t *text_of_part(const json_t *part) {
    const ls_str type = ls_json_text(part, "type");
    json_t *text = ls_str_is(type, "refusal")       ? json_object_get(part, "refusal")
                   : ls_str_ends_with(type, "text") ? json_object_get(part, "text")
                                                    : NULL;
    return json_is_string(text) ? text : NULL;
}

static bool is_media(const json_t *part) {
    static const char *const starts[] = {"image", "audio", "video", "input_"};
    for (size_t i = 0; i < LS_COUNT(starts); i++)
        if (ls_str_starts_with(ls_json_text(part, "type"), starts[i])) return true;
    return false;
}

/* Parts are joined here, since templates run them together, drop them or print them as a list. A tool's result may
 * instead be any data. */
static ls_status read_content(ls_conversation *c, json_t *message, size_t number) {
    const json_t *content = json_object_get(message, "content");
    json_t *refusal = json_object_get(message, "refusal"), *whole = NULL;
    if (json_string_length(content) && !json_string_length(refusal)) return LS_OK;
    if (json_is_string(content)) {
        whole = json_object_get(message, "content");
        content = NULL;
    }
    const bool may_be_data = ls_has_role(message, "tool");
    if (content && !json_is_array(content))
        return may_be_data ? LS_OK
                           : ls_fail(c->err, LS_ERR_ARGUMENT,
                                     "message %zu has no usable `content`; give a string or a list of parts", number);
    bool is_text = true;
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (text_of_part(part)) continue;
        is_text = false;
        if (!may_be_data || is_media(part))
            return ls_fail(c->err, LS_ERR_UNSUPPORTED,
                           "part %zu of message %zu is not text; give only {\"type\": \"text\", \"text\": ...}", i + 1,
                           number);
    }
    if (!is_text || (may_be_data && content && !json_array_size(content))) return LS_OK;
    json_t *texts = json_array();
    if (whole) ls_push(c, texts, json_incref(whole));
    for (size_t i = 0; i < json_array_size(content); i++)
        ls_push(c, texts, json_incref(text_of_part(json_array_get(content, i))));
    if (refusal) ls_push(c, texts, json_incref(refusal));
    ls_set(c, message, "content", ls_join(texts, "\n"));
    json_decref(texts);
    return c->status;
}

static ls_status read_calls(ls_conversation *c, json_t *message, size_t number) {
    json_t *older_form = json_object_get(message, "function_call");
    if (older_form && !json_array_size(ls_calls(message)))
        ls_set(c, message, "tool_calls", json_pack("[{ss sO}]", "type", "function", "function", older_form));
    const json_t *calls = ls_calls(message);
    if (calls && (!json_is_array(calls) || (json_array_size(calls) && !ls_has_role(message, "assistant"))))
        return ls_fail(c->err, LS_ERR_ARGUMENT,
                       "message %zu has malformed `tool_calls`; give a list, and only for the assistant", number);
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!json_is_string(json_object_get(ls_function(json_array_get(calls, i)), "name")))
            return ls_fail(c->err, LS_ERR_ARGUMENT,
                           "tool call %zu of message %zu is malformed; give it a `function` with a `name`", i + 1,
                           number);
    if (!json_array_size(calls)) json_object_del(message, "tool_calls");
    return c->status;
}

/* As in transformers, a null field is no field. */
static ls_status read_message(ls_conversation *c, json_t *message, size_t number) {
    static const char *const reasoning_fields[] = {"reasoning_content", "thinking", "reasoning"};
    if (!json_is_string(json_object_get(message, "role")))
        return ls_fail(c->err, LS_ERR_ARGUMENT,
                       "message %zu has no role; write it as {\"role\": \"user\", \"content\": \"...\"}", number);
    for (void *field = json_object_iter(message), *next; field; field = next) {
        next = json_object_iter_next(message, field);
        if (json_is_null(json_object_iter_value(field)))
            json_object_deln(message, json_object_iter_key(field), json_object_iter_key_len(field));
    }
    if (ls_has_role(message, "function")) ls_set(c, message, "role", json_string("tool"));
    json_t *reasoning = NULL;
    for (size_t i = 0; i < LS_COUNT(reasoning_fields) && !reasoning; i++)
        reasoning = json_object_get(message, reasoning_fields[i]);
    if (reasoning && !json_object_get(message, "thinking")) ls_set(c, message, "thinking", json_incref(reasoning));
    if (reasoning) ls_set(c, message, "reasoning_content", json_incref(reasoning));
    LS_TRY(read_content(c, message, number));
    return read_calls(c, message, number);
}

static ls_status read_variables(ls_conversation *c) {
    static const char *const reserved[][2] = {
        {"messages", "messages"}, {"tools", "tools"}, {"add_generation_prompt", "cue"}};
    LS_TRY(parse(c->options.variables ? c->options.variables : "{}", "variables", JSON_OBJECT, &c->variables, c->err));
    for (size_t i = 0; i < LS_COUNT(reserved); i++)
        if (json_object_get(c->variables, reserved[i][0]))
            return ls_fail(c->err, LS_ERR_ARGUMENT, "\"%s\" cannot be a variable, since the request's `%s` sets it",
                           reserved[i][0], reserved[i][1]);
    if (!(c->options.flags & LS_CHAT_NO_THINKING)) return LS_OK;
    ls_set(c, c->variables, "enable_thinking", json_false());
    ls_set(c, c->variables, "reasoning_effort", json_string("low"));
    return c->status;
}

static ls_status read_list(ls_conversation *c, const char *name, const char *text) {
    json_t *list = json_null();
    if (text) LS_TRY(parse(text, name, JSON_ARRAY, &list, c->err));
    ls_set(c, c->variables, name, list);
    return c->status;
}

ls_status ls_conversation_from_request(ls_conversation *c, const ls_chat_request *request) {
    c->options = default_request;
    LS_TRY(ls_options_read(&c->options, sizeof c->options, request, "ls_chat_request", c->err));
    enum { ENDINGS = LS_CHAT_NEW_TURN | LS_CHAT_CONTINUE, ALL = ENDINGS | LS_CHAT_NO_THINKING | LS_CHAT_PLAIN_TOOLS };
    if (c->options.flags > ALL || (c->options.flags & ENDINGS) == ENDINGS)
        return ls_fail(c->err, LS_ERR_ARGUMENT,
                       "bad flags 0x%X; pass LS_CHAT_ flags, but not both LS_CHAT_NEW_TURN and LS_CHAT_CONTINUE",
                       (unsigned)c->options.flags);
    c->prober.has_tools = c->options.tools;
    LS_TRY(read_variables(c));
    LS_TRY(read_list(c, "messages", c->options.messages));
    if (!json_array_size(ls_messages(c))) return refuse_empty(c->err);
    for (size_t i = 0; i < json_array_size(ls_messages(c)); i++)
        LS_TRY(read_message(c, json_array_get(ls_messages(c), i), i + 1));
    return read_list(c, "tools", c->options.tools);
}
