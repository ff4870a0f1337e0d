/* Reads what the `tokenizers` package keeps in tokenizer.json: all but the end tokens and the chat template. */
#ifndef LS_TOKENIZER_READ_JSON_H
#define LS_TOKENIZER_READ_JSON_H

#include "tokenizer/tokenizer.h"
#include "json/json.h"

/* `text` is the whole file, and `path` names it in messages. */
ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, const char *path, ls_str text, ls_error *err);

/* The steps before the model, and the one after it, which needs the vocabulary. */
ls_status ls_read_text_steps(ls_tokenizer *tokenizer, const json_t *root, ls_error *err);
ls_status ls_read_post_processor(ls_tokenizer *tokenizer, const json_t *root, ls_error *err);

/* Fails because the file needs a part of that name. */
ls_status ls_refuse_part(const ls_tokenizer *tokenizer, const char *part, ls_str name, ls_error *err);

static inline bool ls_json_flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

#endif
