/* JSON text to jansson's values. Its own parser will not do: when memory runs out, that drops bytes, reads past its
 * buffer or aborts. */
#ifndef LS_JSON_TREE_H
#define LS_JSON_TREE_H

#include "base/bytes.h"

#include <jansson.h>

typedef enum { LS_HUGE_INTEGERS_REFUSED, LS_HUGE_INTEGERS_AS_REALS } ls_huge_integers;

typedef struct {
    size_t line, column; /* from 1, in bytes */
    const char *cause;
} ls_json_fault;

/* Gives any one value, for json_decref. Strings other than keys may hold NUL, and of two equal keys the last counts.
 * Fails with LS_ERR_MEMORY, or with LS_ERR_FORMAT and a fault, for which the caller writes the message. */
ls_status ls_json_build(ls_str text, ls_huge_integers huge, json_t **out, ls_json_fault *fault, ls_error *err);

#endif
