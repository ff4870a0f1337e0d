/* The user's messages, from a terminal or a pipe. A message is a line, several lines inside triple quotes, or on a
 * terminal whatever is pasted. */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include "cli/editor.h"

#include <stdbool.h>
#include <stddef.h>

#define MESSAGE_QUOTES "\"\"\""

typedef struct {
    bool interactive; /* a person is typing, and sees standard error */
    bool started, ended;
    const char *fault; /* of piped input, which ends it */
    editor *editor;    /* NULL: lines are read as they come */
    char *line;
    size_t line_room;
} console;

typedef struct {
    char *text; /* terminated, for the caller to free; NULL at the end of the input */
    size_t length;
    bool quoted;
} typed_message;

console console_open(void);
void console_close(console *c);

/* Waits for a message that is not empty. On a terminal, Ctrl-C discards what has been typed of it. */
bool console_read(console *c, typed_message *out);

#endif
