/* Line editing and history on a terminal, through libedit. */
#ifndef CLI_EDITOR_H
#define CLI_EDITOR_H

typedef struct editor editor;

/* Reads standard input and draws on standard error. NULL if there can be no editing, as in a build without libedit. */
editor *editor_open(void);
void editor_close(editor *e);

/* The next line with its line end, valid until the next call; or NULL at the end of the input or after a signal.
 * Where the terminal marks a paste, the line holds all of it. */
const char *editor_read(editor *e, const char *prompt);

#endif
