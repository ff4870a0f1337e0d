/* Reading members of jansson's values, and writing strings. */
#ifndef LS_JSON_JSON_H
#define LS_JSON_JSON_H

#include "base/bytes.h"

#include <jansson.h>

/* A member of an object. NULL if it is absent or null, which transformers treats alike, or if there is no object. */
json_t *ls_json_member(const json_t *object, const char *key);

/* A string, and a member that is one. Empty, and still terminated, if it is absent or anything else. */
ls_str ls_json_string(const json_t *value);
ls_str ls_json_text(const json_t *object, const char *key);

/* Whether the value is a whole number. Use it in place of json_integer_value, since a file may well say 512.0. */
bool ls_json_integer(const json_t *value, int64_t *out);

/* Appends what a JSON string has between its quotes for this UTF-8. */
ls_status ls_json_escape(ls_bytes *out, ls_str text, ls_error *err);

#endif
