/* Reads what the `tokenizers` package keeps in tokenizer.json: all but the end tokens and the chat template. */
#ifndef LS_TEXT_READ_JSON_H
#define LS_TEXT_READ_JSON_H

#include "load/json.h"
#include "text/tokenizer.h"

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, const json_t *root, ls_error *err);

/* A member that is a string. Empty, and still terminated, if it is absent or anything else. */
ls_span ls_json_text(const json_t *object, const char *key);

#endif
