/* What a tool's JSON Schema says about the type of an argument. */
#ifndef SERVER_SCHEMA_H
#define SERVER_SCHEMA_H

#include <jansson.h>
#include <stdbool.h>

/* All are false if it names none. */
typedef struct {
    bool string, null, other;
} schema_types;

/* `parameters` is a function's schema, or NULL. */
schema_types parameter_types(const json_t *parameters, const char *name);

#endif
