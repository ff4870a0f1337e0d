/* What `run` and `chat` share: the options that shape a reply, and its way to standard output. */
#ifndef CLI_REPLY_H
#define CLI_REPLY_H

#include "cli/engine.h"
#include "cli/options.h"

#include <stdio.h>

enum { MAX_TEMPERATURE = 100 };

typedef struct {
    const char *system, *template_file;
    text_list stops;
    uint64_t max_tokens; /* 0: no limit */
    uint64_t top_k;
    ls_sampling sampling; /* all but its top_k */
    bool no_speculation;
} reply_options;

/* clang-format off */
#define SPECULATION_OPTION(off)                                                                                        \
    {"--no-speculation", NULL, NULL, "do not guess ahead where text repeats; the reply is the same", .flag = &(off)}
#define TEMPLATE_OPTION(file)                                                                                          \
    {"--chat-template", NULL, "FILE", "a Jinja template to use in place of the model's", .text = &(file)}
#define REPLY_OPTIONS(o)                                                                                               \
    {"--system", NULL, "TEXT", "a system message to start with", .text = &(o).system},                                 \
    TEMPLATE_OPTION((o).template_file),                                                                                \
    {"--max-tokens", "-n", "N", "most tokens in a reply (default: no limit)", .whole = &(o).max_tokens,                \
     .min = 1, .max = MAX_TOKENS},                                                                                     \
    {"--stop", NULL, "TEXT", "end a reply before this text; may be repeated", .list = &(o).stops},                     \
    {"--temp", NULL, "T", "temperature; 0 takes the most likely token", .real = &(o).sampling.temperature,             \
     .max = MAX_TEMPERATURE},                                                                                          \
    {"--top-k", NULL, "K", "draw from the K most likely tokens; 0 is off", .whole = &(o).top_k, .max = UINT32_MAX},    \
    {"--top-p", NULL, "P", "draw from the fewest that make up probability P", .real = &(o).sampling.top_p, .max = 1},  \
    {"--min-p", NULL, "P", "drop those under P times the highest probability", .real = &(o).sampling.min_p, .max = 1}, \
    {"--seed", NULL, "N", "seed of the draws", .whole = &(o).sampling.seed, .max = UINT64_MAX},                   \
    SPECULATION_OPTION((o).no_speculation)
/* clang-format on */

reply_options default_reply_options(void);

/* Exits with bad usage for a value that the table's ranges let through. */
void check_reply_options(const command *cmd, const reply_options *options);

/* MODEL's tokenizer, with the template that --chat-template names, if any; or NULL. */
ls_tokenizer *open_chat_tokenizer(const engine_options *engine, const reply_options *options);

/* The caller sets the first two. */
typedef struct {
    bool continues; /* the prompt's own text, where a message would start a new one */
    FILE *copy;     /* if not NULL, also receives the text */
    ls_finish finish;
    size_t generated;
} reply;

/* Appends the prompt's last token to sequence 0, and prints what follows and then a newline. Stops early if
 * interrupted(). Says so if -n cut the reply. */
bool stream_reply(const reply_options *options, ls_context *context, const ls_tokenizer *tokenizer, int32_t last,
                  reply *out);

#endif
