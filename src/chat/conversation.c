#include "chat/conversation.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "tokenizer/encoder.h"
#include "json/tree.h"

#include <stdio.h>

static const ls_chat_request default_request = {.size = sizeof default_request, .cue = true, .limit = SIZE_MAX};

void ls_chat_request_init_sized(ls_chat_request *request, size_t size) {
    ls_options_init(request, size, &default_request, sizeof default_request);
}

/* Takes over `value`, which is NULL if making it failed. */
static ls_status set(json_t *object, const char *key, json_t *value, ls_error *err) {
    return json_object_set_new(object, key, value) == 0 ? LS_OK : ls_out_of_memory(err);
}

static ls_status refuse_empty(ls_error *err) {
    return ls_fail(err, LS_ERR_ARGUMENT, "the conversation is empty; pass at least one message");
}

static ls_status add_message(json_t *list, const ls_message *message, ls_error *err) {
    char subject[32];
    snprintf(subject, sizeof subject, "message %zu", json_array_size(list) + 1);
    const char *role = message->role ? message->role : "";
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s has the role \"%s\"; use system, user or assistant", subject, role);
    LS_TRY(ls_check_text((ls_str){message->content, message->length}, subject, err));
    json_t *object = json_object();
    if (json_array_append_new(list, object) != 0) return ls_out_of_memory(err);
    LS_TRY(set(object, "role", json_string(role), err));
    return set(object, "content", json_stringn(message->length ? message->content : "", message->length), err);
}

ls_status ls_conversation_from_messages(ls_conversation *conversation, const ls_message *messages, size_t count,
                                        ls_error *err) {
    if (!count) return refuse_empty(err);
    *conversation = (ls_conversation){.variables = json_object(), .options = default_request};
    json_t *list = json_array();
    LS_TRY(set(conversation->variables, "messages", list, err));
    for (size_t i = 0; i < count; i++) LS_TRY(add_message(list, &messages[i], err));
    return set(conversation->variables, "tools", json_null(), err);
}

static ls_status parse(const char *text, const char *name, json_type type, json_t **out, ls_error *err) {
    const char *wanted = type == JSON_ARRAY ? "array" : "object";
    ls_json_fault why;
    json_t *json;
    if (ls_json_build(ls_str_of(text), LS_JSON_EXACT, &json, &why, err) == LS_ERR_MEMORY) return LS_ERR_MEMORY;
    if (json && json_typeof(json) == type) {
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

/* As in transformers: a null field is no field, and reasoning goes under both of the names that templates look for. */
static ls_status normalize_message(json_t *message, ls_error *err) {
    static const char *const reasoning_fields[] = {"reasoning_content", "thinking", "reasoning"};
    for (void *field = json_object_iter(message), *next; field; field = next) {
        next = json_object_iter_next(message, field);
        if (json_is_null(json_object_iter_value(field))) json_object_del(message, json_object_iter_key(field));
    }
    json_t *reasoning = NULL;
    for (size_t i = 0; i < LS_COUNT(reasoning_fields) && !reasoning; i++)
        reasoning = json_object_get(message, reasoning_fields[i]);
    if (!reasoning) return LS_OK;
    if (!json_object_get(message, "thinking")) LS_TRY(set(message, "thinking", json_incref(reasoning), err));
    return set(message, "reasoning_content", json_incref(reasoning), err);
}

static ls_status read_messages(json_t *variables, const char *text, ls_error *err) {
    if (!text) return refuse_empty(err);
    json_t *messages;
    LS_TRY(parse(text, "messages", JSON_ARRAY, &messages, err));
    LS_TRY(set(variables, "messages", messages, err));
    if (!json_array_size(messages)) return refuse_empty(err);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!json_is_string(json_object_get(message, "role")))
            return ls_fail(err, LS_ERR_ARGUMENT,
                           "message %zu has no role; write it as {\"role\": \"user\", \"content\": \"...\"}", i + 1);
        LS_TRY(normalize_message(message, err));
    }
    return LS_OK;
}

static ls_status read_tools(json_t *variables, const char *text, ls_error *err) {
    json_t *tools = json_null();
    if (text) LS_TRY(parse(text, "tools", JSON_ARRAY, &tools, err));
    return set(variables, "tools", tools, err);
}

static ls_status read_variables(json_t **variables, const char *text, ls_error *err) {
    static const char *const reserved[][2] = {
        {"messages", "messages"}, {"tools", "tools"}, {"add_generation_prompt", "cue"}};
    LS_TRY(parse(text ? text : "{}", "variables", JSON_OBJECT, variables, err));
    for (size_t i = 0; i < LS_COUNT(reserved); i++)
        if (json_object_get(*variables, reserved[i][0]))
            return ls_fail(err, LS_ERR_ARGUMENT, "\"%s\" cannot be a variable, since the request's `%s` sets it",
                           reserved[i][0], reserved[i][1]);
    return LS_OK;
}

ls_status ls_conversation_from_request(ls_conversation *conversation, const ls_chat_request *request, ls_error *err) {
    ls_chat_request *own = &conversation->options;
    *own = default_request;
    LS_TRY(ls_options_read(own, sizeof *own, request, "ls_chat_request", err));
    LS_TRY(read_variables(&conversation->variables, own->variables, err));
    LS_TRY(read_messages(conversation->variables, own->messages, err));
    return read_tools(conversation->variables, own->tools, err);
}
