/* A tokenizer's chat templates, as the rest of the library sees them. */
#ifndef LS_CHAT_CHAT_H
#define LS_CHAT_CHAT_H

#include "io/gguf/writer.h"

#include <lockstep/text.h>

typedef struct ls_chat ls_chat;

/* Fills tokenizer->chat, after ls_tokenizer_read and with the same `gguf`. It fails only if memory runs out: a fault in
 * a template is reported when that is used. After a failure, ls_chat_close releases what it built. */
ls_status ls_chat_read(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err);
void ls_chat_close(ls_chat *chat); /* accepts NULL */

/* Gives the fault, if there was one, of reading the templates. */
ls_status ls_chat_check(const ls_tokenizer *tokenizer, ls_error *err);

/* Puts the keys of the templates in force, which for BitNet is the corrected one. */
void ls_chat_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer);

#endif
