/* Checks what a caller passes, and holds it as the variables of a template while it is edited. */
#ifndef LS_CHAT_CONVERSATION_H
#define LS_CHAT_CONVERSATION_H

#include "chat/probe.h"
#include "json/json.h"

/* Starts zeroed but for `err` and the prober's tokenizer. Whether reading succeeds or not, `variables` goes to
 * json_decref. */
typedef struct {
    ls_prober prober;
    ls_chat_request options;
    json_t *variables; /* with "messages" and "tools" among them */
    bool plain;        /* it is fitted as if the template took nothing but turns of text */
    ls_status status;  /* the first failure of an edit, so that a series of them is checked once */
    ls_error *err;
} ls_conversation;

/* After these, each message has a role and content, and the content is a string unless it is a tool's result. */
ls_status ls_conversation_from_messages(ls_conversation *c, const ls_message *messages, size_t count);
ls_status ls_conversation_from_request(ls_conversation *c, const ls_chat_request *request);

static inline json_t *ls_messages(const ls_conversation *c) { return json_object_get(c->variables, "messages"); }
static inline json_t *ls_calls(const json_t *message) { return json_object_get(message, "tool_calls"); }
static inline bool ls_has_role(const json_t *message, const char *role) {
    return ls_str_is(ls_json_text(message, "role"), role);
}

ls_turn ls_turn_of(const json_t *message);

/* ---- Edits. They take over `value`, which is NULL if making it failed ---- */

void ls_set(ls_conversation *c, json_t *object, const char *key, json_t *value);
void ls_setn(ls_conversation *c, json_t *object, ls_str key, json_t *value);
void ls_insert(ls_conversation *c, json_t *list, size_t index, json_t *value);
void ls_push(ls_conversation *c, json_t *list, json_t *value);
void ls_set_reasoning(ls_conversation *c, json_t *message, json_t *value);

json_t *ls_new_text(ls_str text);
json_t *ls_new_message(const char *role, json_t *value);

/* The strings of a list that are not empty, with the separator between them. */
json_t *ls_join(const json_t *texts, const char *separator);

/* What some Jinja source prints for a value, which it borrows as `v`. */
json_t *ls_print(ls_conversation *c, const char *source, json_t *value);

#endif
