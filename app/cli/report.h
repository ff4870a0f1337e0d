/* What the program says on standard error, and the safety of what it writes.
 *
 * A function that can fail returns false once it has called fail(). Its callers add nothing, so a failure is one line.
 */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <stdbool.h>
#include <stdio.h>

enum { EXIT_USAGE = 2 };

#define NO_MEMORY "out of memory; close other programs"

/* Prints one line on standard error, whatever the arguments hold. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

/* A note that names the cause and the way out. Its value is false. */
#define fail(...) (note(__VA_ARGS__), false)

/* Zeroed memory, or NULL after reporting. */
void *allocate(size_t count, size_t size);

/* Closes a stream from open_memstream, and fails if anything written to it was lost. */
bool close_memory_stream(FILE *stream);

/* Writes UTF-8 with its control codes spelled as \xNN, except those in `kept`, so that it cannot drive a terminal. */
void write_escaped(FILE *stream, const char *text, size_t length, const char *kept);

/* Fails if anything written to standard output so far was lost. */
bool flush_stdout(void);

#endif
