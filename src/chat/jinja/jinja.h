/* The part of Jinja that chat templates use, set up as transformers sets it up. docs/chat.md lists what that covers.
 *
 * Every byte of every string carries a mark, `literal`, which is true if the byte came from the variables and not from
 * the template. The marks follow the bytes through all operations and into the output. */
#ifndef LS_CHAT_JINJA_JINJA_H
#define LS_CHAT_JINJA_JINJA_H

#include "base/bytes.h"

#include <jansson.h>
#include <time.h>

typedef struct {
    uint64_t steps; /* one for each statement, expression or item, and for every few bytes of text */
    size_t memory;  /* in bytes */
} ls_jinja_limits;

/* Within its limits, a rendering is allowed only as much as the size of its variables calls for: see run.c. */
#define LS_JINJA_DEFAULT_LIMITS ((ls_jinja_limits){.steps = 500000000, .memory = (size_t)1 << 30})

typedef struct {
    ls_str source;
    json_t *variables; /* an object, or NULL */
    json_t *constants; /* likewise, but its strings count as the template's own */
    /* Whether a string that the variables hold under `key` also counts as the template's own. May be NULL. */
    bool (*is_keyword)(ls_str key, ls_str text);
    struct tm now; /* for strftime_now */
    ls_jinja_limits limits;
} ls_jinja_input;

typedef struct {
    char *text;    /* terminated; for ls_free */
    bool *literal; /* one for each byte; for ls_free */
    size_t length;
    uint64_t time_hash; /* of what strftime_now gave that the date alone does not decide; 0 if nothing */
} ls_jinja_output;

/* A message from either of these starts with the line, as in "line 3: ", and leaves the way out to the caller.
 * LS_ERR_FORMAT:      the source is not Jinja.
 * LS_ERR_UNSUPPORTED: it uses something outside the subset, or passes a limit.
 * LS_ERR_ARGUMENT:    it raises an exception, or cannot work with the values it is given. */
ls_status ls_jinja_check(ls_str source, ls_error *err);
ls_status ls_jinja_render(const ls_jinja_input *input, ls_jinja_output *output, ls_error *err);

#endif
