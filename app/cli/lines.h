/* A file of any length, line by line, however it was saved. */
#ifndef CLI_LINES_H
#define CLI_LINES_H

#include "cli/input.h"
#include "server/buffer.h"

#include <stdio.h>

/* Starts zeroed. */
typedef struct {
    const char *name;
    FILE *stream;
    char *converted; /* the whole of a file in UTF-16 */
    buffer line;     /* without its ending, or a byte order mark */
    size_t number;   /* of that, from 1 */
    bool failed;
} line_reader;

/* Close it even if this fails. */
bool lines_open(line_reader *lines, const input_options *input);
void lines_close(line_reader *lines);

/* Moves to the next line that is not blank, of which it keeps a little more than `limit` bytes at most. False at the
 * end, or after reporting a failure. */
bool lines_next(line_reader *lines, size_t limit);

#endif
