/* Structured output: the options that say what form an answer must have. */
#ifndef CLI_FORMAT_H
#define CLI_FORMAT_H

#include "cli/options.h"

#include <lockstep/grammar.h>

typedef struct {
    const char *schema, *regex;
    text_list choices;
    bool json;
} format_options;

/* clang-format off */
#define FORMAT_OPTIONS(o)                                                                                              \
    {"--json", NULL, NULL, "answer with a JSON object", .flag = &(o).json},                                            \
    {"--json-schema", "-j", "FILE", "answer with JSON that fits this schema, which may be given inline",               \
     .text = &(o).schema},                                                                                             \
    {"--regex", NULL, "PATTERN", "answer with text that this matches as a whole", .text = &(o).regex},                 \
    {"--choice", NULL, "TEXT", "answer with one of these; repeat it for each", .list = &(o).choices}
/* clang-format on */

/* Exits with bad usage if more than one is given. */
void check_format(const command *cmd, const format_options *options);

/* *out is NULL if none is given. */
bool open_grammar(const format_options *options, const ls_tokenizer *tokenizer, ls_grammar **out);

#endif
