/* Rewrites what a template would refuse, drop or misattribute into a form that it takes, and leaves the rest alone.
 * docs/chat.md lists the changes. */
#ifndef LS_CHAT_FIT_H
#define LS_CHAT_FIT_H

#include "chat/conversation.h"

ls_status ls_conversation_fit(ls_conversation *c);

#endif
