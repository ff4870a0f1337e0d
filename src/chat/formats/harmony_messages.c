#include "chat/conversation.h"

#include "base/error.h"
#include "base/memory.h"
#include "chat/formats/harmony.h"

static ls_status set_text(json_t *object, const char *key, ls_str text, ls_error *err) {
    return json_object_set_new(object, key, json_stringn(text.data, text.length)) == 0 ? LS_OK : ls_out_of_memory(err);
}

static ls_status each_reply(const ls_conversation *conversation, ls_status change(json_t *, ls_error *),
                            ls_error *err) {
    const json_t *messages = json_object_get(conversation->variables, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (ls_str_is(ls_json_text(message, "role"), "assistant")) LS_TRY(change(message, err));
    }
    return LS_OK;
}

/* Moves the <think> that starts a reply to its `thinking`. */
static ls_status split_thought(json_t *message, ls_error *err) {
    const ls_str text = ls_json_text(message, "content");
    if (!ls_str_starts_with(text, LS_THINK)) return LS_OK;
    const char *thought = text.data + strlen(LS_THINK), *end = text.data + text.length,
               *close = strstr(thought, LS_END_THINK);
    const char *answer = close ? close + strlen(LS_END_THINK) : end;
    answer += strspn(answer, "\n");
    LS_TRY(set_text(message, "thinking", (ls_str){thought, (size_t)((close ? close : end) - thought)}, err));
    return set_text(message, "content", (ls_str){answer, (size_t)(end - answer)}, err);
}

ls_status ls_conversation_split_thoughts(const ls_conversation *conversation, ls_error *err) {
    return each_reply(conversation, split_thought, err);
}

/* The model may both reason and speak before a call, but its template takes only one text there. */
static ls_status join_preamble(json_t *message, ls_error *err) {
    const ls_str thought = ls_json_text(message, "thinking"), said = ls_json_text(message, "content");
    if (!json_object_get(message, "tool_calls") || !thought.length || !said.length) return LS_OK;
    ls_bytes joined = {0};
    ls_status status = ls_bytes_append(&joined, thought.data, thought.length, err);
    if (status == LS_OK) status = ls_bytes_append(&joined, "\n\n", 2, err);
    if (status == LS_OK) status = ls_bytes_append(&joined, said.data, said.length, err);
    if (status == LS_OK) status = set_text(message, "thinking", ls_bytes_str(&joined), err);
    ls_free(joined.data);
    return status == LS_OK ? set_text(message, "content", ls_str_of(""), err) : status;
}

ls_status ls_conversation_fit_harmony(const ls_conversation *conversation, ls_error *err) {
    const json_t *tools = json_object_get(conversation->variables, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (json_is_object(function) && !ls_json_member(function, "description"))
            LS_TRY(set_text(function, "description", ls_str_of(""), err));
    }
    return each_reply(conversation, join_preamble, err);
}
