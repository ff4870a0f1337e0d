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

/* The one of the words, which end with NULL, that the value is; or NULL. */
const char *find_word(const json_t *value, const char *const *words);

/* An object's `type`, for a message. */
const char *type_of(const json_t *object);

/* Empty unless it is a string. */
string_view string_of(const json_t *value);

/* Compact JSON, or null if there is no value. */
void put_json(buffer *out, const json_t *value);

/* A value with the text that it was parsed from. What is passed on is that text, so that no JSON changes on the way.
 * One that is absent or null is all zero. */
typedef struct {
    json_t *value;
    string_view text;
} written;

written written_member(written object, const char *key);

/* Start from the first field. */
typedef struct {
    written list;
    size_t count; /* of the items taken, so the number of this one from 1 */
    written item;
} cursor;

/* Moves to the list's next item, if there is one. */
bool next_item(cursor *c);

#endif
