/* JSON text to jansson's values. Its own parser refuses some legal JSON, and misbehaves when memory runs out; yyjson
 * would do, but Debian 12 has no package of it. */
#ifndef LS_JSON_TREE_H
#define LS_JSON_TREE_H

#include "base/bytes.h"

#include <jansson.h>

/* What becomes of the legal JSON that C has no type for. */
typedef enum {
    /* For files: an integer beyond 64 bits becomes a real. A number beyond a double's range, a NUL in a key and half a
     * surrogate pair are damage. */
    LS_JSON_STRICT,
    /* Takes all: such a number becomes the nearest finite real, and half a pair U+FFFD. */
    LS_JSON_ROUNDED,
    /* Likewise, but such a number keeps its digits, in an object that only ls_json_digits can read. */
    LS_JSON_EXACT
} ls_json_mode;

typedef struct {
    size_t line, column; /* from 1, in bytes */
    const char *cause;
} ls_json_fault;

/* Gives any one value, for json_decref. Strings may hold NUL, and of two equal keys the last counts. Fails with
 * LS_ERR_MEMORY, or with LS_ERR_FORMAT and a fault, for which the caller writes the message. `fault` may be NULL. */
ls_status ls_json_build(ls_str text, ls_json_mode mode, json_t **out, ls_json_fault *fault, ls_error *err);

/* The same for the value that a text starts with. On success, *text is what follows it. */
ls_status ls_json_build_first(ls_str *text, ls_json_mode mode, json_t **out, ls_json_fault *fault, ls_error *err);

/* The spelling of a number that LS_JSON_EXACT kept, or NULL for any other value. */
const char *ls_json_digits(const json_t *value);

#endif
