/* JSON files, as jansson's values. */
#ifndef LS_JSON_JSON_H
#define LS_JSON_JSON_H

#include "base/bytes.h"

#include <jansson.h>

enum { LS_MAX_JSON_BYTES = 32 << 20 };

/* These give an object, for json_decref, or NULL on failure. `path` names the text in messages. A UTF-8 BOM is skipped,
 * and an integer beyond 64 bits, as tokenizer_config.json often has, is read as a real. */
ls_status ls_json_parse(const char *path, const uint8_t *text, size_t size, json_t **out, ls_error *err);
ls_status ls_json_read(const char *folder, const char *name, json_t **out, ls_error *err);

/* A member of an object. NULL if it is absent or null, which transformers treats alike, or if there is no object. */
json_t *ls_json_member(const json_t *object, const char *key);

/* A member that is a string. Empty, and still terminated, if it is absent or anything else. */
ls_str ls_json_text(const json_t *object, const char *key);

/* Whether the value is a whole number. Use it in place of json_integer_value, since a file may well say 512.0. */
bool ls_json_integer(const json_t *value, int64_t *out);

#endif
