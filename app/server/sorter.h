/* Sorts the text of a chat reply into reasoning, content and tool calls, as it comes. What comes out does not depend on
 * how the text was cut into pieces. White space beside a tag goes with the tag. */
#ifndef SERVER_SORTER_H
#define SERVER_SORTER_H

#include "server/buffer.h"

#include <jansson.h>

typedef enum { PART_OPENING, PART_REASONING, PART_CONTENT, PART_CALL } part_kind;

/* For a call, the text is its arguments. */
typedef void part_fn(void *user, part_kind kind, span text, const char *function);

/* Start from the first five fields. */
typedef struct {
    part_fn *emit;
    void *user;
    const json_t *tools; /* NULL: calls are not looked for */
    bool marked;         /* only tags with LS_TAG_MARK count */
    part_kind state;     /* PART_OPENING, or PART_REASONING if the prompt has opened that */

    buffer held;
    size_t searched; /* in a call: how much of that has no end of it */
    bool begun;      /* the part in progress has had more than white space */
} sorter;

void sorter_push(sorter *s, span text);
void sorter_finish(sorter *s);

#endif
