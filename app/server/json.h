/* Reading JSON that may be anything. */
#ifndef SERVER_JSON_H
#define SERVER_JSON_H

#include "server/problem.h"

#include <jansson.h>

enum { MAX_JSON_DEPTH = 64, MAX_JSON_VALUES = 1 << 20 };

/* An object within the limits, or NULL. Numbers too large for C are rounded. `what` names it in a message: "the body".
 */
json_t *parse_object(const char *text, size_t length, const char *what, const char *parameter, problem *p);

/* The memory that parse_object's result would take, apart from the bytes of its strings. */
size_t tree_bytes(const char *text, size_t length);

/* A member of a text that parse_object took, as it was written. Empty if there is none. */
string_view member_text(const char *text, size_t length, const char *key);

/* An object's member. One that is null counts as absent. */
json_t *member(const json_t *object, const char *key);

bool is_word(const json_t *value, const char *word);

#endif
