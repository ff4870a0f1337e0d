/* A tokenizer's chat templates, as the rest of the library sees them. */
#ifndef LS_CHAT_CHAT_H
#define LS_CHAT_CHAT_H

#include "load/gguf.h"

#include <lockstep/text.h>

typedef struct ls_chat ls_chat;

/* These fill tokenizer->chat, once the vocabulary is read. After a failure, ls_chat_close releases what they built. */
ls_status ls_chat_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err);
ls_status ls_chat_read_folder(ls_tokenizer *tokenizer, ls_error *err);
void ls_chat_close(ls_chat *chat); /* accepts NULL */

#endif
