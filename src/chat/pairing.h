/* Most templates print no ids, so a model can tell a tool result's call only by its place. */
#ifndef LS_CHAT_PAIRING_H
#define LS_CHAT_PAIRING_H

#include "chat/conversation.h"

typedef struct {
    bool one_call_each; /* a message with several calls is divided */
    bool nine_letter_ids;
} ls_pairing_rules;

/* Puts results straight after their calls, in the calls' order. One that has no such place becomes a labelled message
 * of the user's. */
void ls_pair_results(ls_conversation *c, ls_pairing_rules rules);

#endif
