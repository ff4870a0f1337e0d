/* A tokenizer's chat templates, as the rest of the library sees them. */
#ifndef LS_CHAT_CHAT_H
#define LS_CHAT_CHAT_H

#include "load/gguf_writer.h"

#include <lockstep/text.h>

typedef struct ls_chat ls_chat;

/* These fill tokenizer->chat, once the vocabulary is read. They fail only if memory runs out: a fault in a template is
 * reported when that is used. After a failure, ls_chat_close releases what they built. */
ls_status ls_chat_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err);
ls_status ls_chat_read_folder(ls_tokenizer *tokenizer, ls_error *err);
void ls_chat_close(ls_chat *chat); /* accepts NULL */

/* Puts the keys of the templates in force, which for BitNet is the corrected one. */
void ls_chat_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer);

#endif
