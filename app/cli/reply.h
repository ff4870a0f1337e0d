/* What `run` and `chat` share: the options that shape a reply, and its way to standard output. */
#ifndef CLI_REPLY_H
#define CLI_REPLY_H

#include "cli/engine.h"
#include "cli/format.h"
#include "cli/options.h"
#include "server/buffer.h"

typedef struct {
    const char *system, *template_file, *date;
    text_list stops;
    uint64_t max_tokens;     /* 0: no limit */
    parameter_list sampling; /* those that were given */
    uint64_t seed;
    bool any_seed, no_speculation, no_thinking;
    format_options format;
    ls_grammar *grammar; /* compiled from that, or NULL */
} reply_options;

/* clang-format off */
#define SPECULATION_OPTION(off)                                                                                        \
    {"--no-speculation", NULL, NULL, "do not draft tokens where text repeats; the reply is the same", .flag = &(off)}
#define TEMPLATE_OPTION(file)                                                                                          \
    {"--chat-template", NULL, "FILE", "a Jinja template to use in place of the model's", .text = &(file)}
#define DATE_OPTION(date)                                                                                              \
    {"--date", NULL, "YYYY-MM-DD", "the date for a chat template to print (default: today's)", .text = &(date)}
#define SAMPLING_OPTION(o, flag, value, name, help, ...)                                                               \
    {flag, NULL, value, help, .parameters = &(o).sampling, .parameter = name, __VA_ARGS__}
#define REPLY_OPTIONS(o)                                                                                               \
    {"--system", NULL, "TEXT", "a system message to start with", .text = &(o).system},                                 \
    {"--no-think", NULL, NULL, "have a reasoning model answer at once", .flag = &(o).no_thinking},                     \
    TEMPLATE_OPTION((o).template_file),                                                                                \
    DATE_OPTION((o).date),                                                                                             \
    {"--max-tokens", "-n", "N", "most tokens in a reply (default: -1, no limit)", .whole = &(o).max_tokens,            \
     .min = 1, .max = MAX_TOKENS, .as_default = "-1|-2"},                                                              \
    {"--stop", NULL, "TEXT", "end a reply before this text; may be repeated", .list = &(o).stops},                     \
    FORMAT_OPTIONS((o).format),                                                                                        \
    SAMPLING_OPTION(o, "--temp", "T", "temperature", "temperature; 0 takes the most likely token", .max = 100),        \
    SAMPLING_OPTION(o, "--top-k", "K", "top_k", "keep the K most likely tokens; 0 is off",                             \
                    .is_whole = true, .max = UINT32_MAX),                                                              \
    SAMPLING_OPTION(o, "--top-p", "P", "top_p", "keep the fewest that make up probability P; 1 is off",                \
                    .above_zero = true, .max = 1),                                                                     \
    SAMPLING_OPTION(o, "--min-p", "P", "min_p", "drop those under P times the highest probability", .max = 1),         \
    SAMPLING_OPTION(o, "--repeat-penalty", "X", "repeat_penalty",                                                      \
                    "divide the logits of tokens that have come by X; 1 is off", .above_zero = true, .max = 100),      \
    SAMPLING_OPTION(o, "--repeat-window", "N", "repeat_window", "for that, look at the last N tokens; 0 is all",       \
                    .is_whole = true, .max = MAX_TOKENS),                                                              \
    SAMPLING_OPTION(o, "--frequency-penalty", "X", "frequency_penalty",                                                \
                    "take X from a logit for each time that the reply has its token", .max = 2),                       \
    SAMPLING_OPTION(o, "--presence-penalty", "X", "presence_penalty",                                                  \
                    "take X from a logit if the reply has its token", .max = 2),                                       \
    {"--seed", NULL, "N", "for sampling; -1 takes any, and says which", .whole = &(o).seed, .any = &(o).any_seed,      \
     .max = UINT64_MAX},                                                                                               \
    SPECULATION_OPTION((o).no_speculation)
/* clang-format on */

#define SAMPLING_HELP "Sampling options default to what the model's files ask for, and otherwise to greedy.\n"

/* For --seed -1, chooses one and says which. */
bool choose_seed(reply_options *options);

/* MODEL's tokenizer, with any --chat-template and --date applied; or NULL. */
ls_tokenizer *open_chat_tokenizer(const engine_options *engine, const reply_options *options);

typedef struct {
    buffer answer, reasoning;
    ls_finish finish;
    size_t generated;
    bool is_malformed; /* it ended before it had the form that was asked for */
} reply;

/* Appends the prompt's last token to sequence 0, and prints what follows and then a newline. Stops early if
 * interrupted(). Says so if -n cut the reply. With a grammar, reasoning goes to standard error.
 * Release *out whether or not this fails. */
bool stream_reply(const reply_options *options, ls_context *context, const ls_tokenizer *tokenizer, int32_t last,
                  bool is_chat, reply *out);
void reply_release(reply *r);

#endif
