/* Rewrites what a template would refuse, drop or misattribute into a form that it takes, and leaves the rest alone.
 * docs/chat.md lists the changes. */
#ifndef LS_CHAT_FIT_H
#define LS_CHAT_FIT_H

#include "chat/conversation.h"

ls_status ls_conversation_fit(ls_conversation *c);

typedef struct {
    bool one_call_each; /* a message with several calls is divided */
    bool nine_letter_ids;
} ls_pairing_rules;

/* One step of that. Most templates print no ids, so a model knows a result's call only by its place.
 * This puts results straight after their calls, in the calls' order. One that has no such place becomes a labelled
 * message of the user's. */
void ls_pair_results(ls_conversation *c, ls_pairing_rules rules);

#endif
