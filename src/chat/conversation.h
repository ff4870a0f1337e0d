/* Checks what a caller passes, and turns it into the variables of a template. */
#ifndef LS_CHAT_CONVERSATION_H
#define LS_CHAT_CONVERSATION_H

#include "json/json.h"

#include <lockstep/text.h>

/* Starts zeroed. Whether reading succeeds or not, `variables` goes to json_decref. */
typedef struct {
    json_t *variables; /* with "messages" and "tools" among them */
    ls_chat_request options;
} ls_conversation;

ls_status ls_conversation_from_messages(ls_conversation *conversation, const ls_message *messages, size_t count,
                                        ls_error *err);
ls_status ls_conversation_from_request(ls_conversation *conversation, const ls_chat_request *request, ls_error *err);

/* For gpt-oss's template, which knows no <think> and refuses some conversations that others take. */
ls_status ls_conversation_split_thoughts(const ls_conversation *conversation, ls_error *err);
ls_status ls_conversation_fit_harmony(const ls_conversation *conversation, ls_error *err);

#endif
