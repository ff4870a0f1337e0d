/* What the JSON Schema of a tool's parameters says about an argument that is written without quotes. */
#ifndef LS_CHAT_FORMATS_PARAMETERS_H
#define LS_CHAT_FORMATS_PARAMETERS_H

#include "json/json.h"

typedef struct {
    const json_t *root;
    size_t visits;
    bool string, null, other;
} ls_schema_types;

/* The types that a part of the schema `root` names. */
ls_schema_types ls_types_of(const json_t *root, const json_t *schema);

/* Whether a schema has only these keywords, a list that ends with NULL, besides those that constrain nothing. */
bool ls_has_only(const json_t *schema, const char *const *keywords);

/* Whether it takes every string. If it takes just a list of strings, *choices is that; and otherwise NULL. */
bool ls_takes_any_text(const json_t *root, const json_t *schema, const json_t **choices);

#endif
