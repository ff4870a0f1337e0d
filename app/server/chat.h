/* A conversation, as every protocol puts it together: in the form of a chat completion, which the library takes. */
#ifndef SERVER_CHAT_H
#define SERVER_CHAT_H

#include "server/request.h"

/* Start from the first field. Its lists of JSON have no brackets. */
typedef struct {
    const char *parameter; /* that has the messages */
    string_view as_given;  /* the whole list of them, if it is in this form already; otherwise: */
    buffer messages;
    const char *role;                  /* of the message that is being written, or NULL */
    buffer content, reasoning, called; /* of that: the insides of two strings, and a list */
    bool has_no_cue;
    uint64_t flags; /* as in ls_chat_request */

    buffer tools, allowed; /* the second has names, unless all may be called */
    enum { CALLS_AUTO, CALLS_NONE, CALLS_REQUIRED } calls;
    enum { THINKING_DEFAULT, THINKING_OFF, THINKING_ON } thinking;
    const char *effort; /* low, medium, high or NULL */
} chat;

/* Gives the request its prompt, tools and grammar. It also reads `chat_template_kwargs`. */
bool chat_encode(chat *c, request *r, problem *p);
void chat_release(chat *c);

/* ---- Messages. The texts are JSON as it was written ---- */

/* Starts a message, unless it is the assistant's and so was the last. */
void chat_start(chat *c, const char *role);
void chat_start_result(chat *c, string_view call_id);

/* These add to it. A string goes on a line of its own. A function's `group`, its namespace, may be empty; otherwise the
 * model knows the function as GROUP.NAME. */
void chat_add_text(chat *c, string_view string);
void chat_add_reasoning(chat *c, string_view string);
void chat_add_call(chat *c, string_view id, string_view group, string_view name, string_view arguments);

/* ---- Tools and reasoning ---- */

/* For a tool that has its `name`, `description`, `strict` and schema in one object. `number` is for a message. */
bool chat_add_tool(chat *c, string_view group, written tool, const char *schema_key, size_t number, problem *p);

/* Adds a name to the allowed ones. */
bool chat_allow(chat *c, const json_t *name, problem *p);

/* One of OpenAI's words, from "none" to "max", if it is not NULL. */
bool chat_read_effort(chat *c, const json_t *effort, const char *name, problem *p);

#endif
