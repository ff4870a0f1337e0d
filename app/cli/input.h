/* Text that comes from the arguments, from the file that -f names, or from a pipe. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "cli/options.h"

typedef struct {
    const char *text, *file; /* as given; NULL if not */
    text_list words;         /* the arguments after MODEL, which follow the file's text */
} input_options;

#define FILE_OPTION(input)                                                                                             \
    { "--file", "-f", "FILE", "read it from FILE; - is standard input", .text = &(input).file }

/* Exits with bad usage unless exactly one of the two is given. `text_option` is the first one's name. */
void require_one_input(const command *cmd, const input_options *input, const char *text_option);

/* The rows for a prompt, which come first in their table. */
#define PROMPT_OPTIONS(input, what)                                                                                    \
    {.name = (what), .list = &(input).words},                                                                          \
        {"--prompt", "-p", "TEXT", "give " what " here; standard input is then not read", .text = &(input).text},      \
        FILE_OPTION(input)

/* Without -p and -f, makes standard input the file if it is no terminal and holds anything. Returns whether there is a
 * prompt at all. Exits with bad usage if -p is not the only one. */
bool find_prompt(const command *cmd, input_options *input);

/* Returns the text, terminated, for the caller to free, or NULL. A file loses its byte order mark, and is converted to
 * UTF-8 if the mark says UTF-16. Line ends and NULs stay as they are. */
char *read_input(const input_options *input, size_t *length);

/* The same for a model to read, with a file's CRLF as LF, so that where it was saved does not change the result. */
char *read_prose(const input_options *input, size_t *length);

/* As read_input, for a file that another option names. */
char *read_text_file(const char *path, const char *option_name, size_t *length);

/* What to call the file in a message. */
const char *input_file_name(const input_options *input);

#endif
