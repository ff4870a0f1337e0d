/* A command lists its options in one table, which drives the parser, the help and the shell's completion. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/command.h"

#include <lockstep/model.h>

#include <string.h>

enum { MAX_LIST_ITEMS = 64 };

typedef struct {
    const char *items[MAX_LIST_ITEMS];
    size_t count;
} text_list;

typedef struct {
    ls_parameter items[MAX_LIST_ITEMS];
    size_t count;
} parameter_list;

/* The first row of a table may have a name with no dashes. It takes the argument that follows MODEL, or with a `list`
 * all of those. If its name is "MODEL", the command takes several models, and the list gets the first one too. */
typedef struct {
    const char *name;  /* "--max-tokens" */
    const char *alias; /* "-n", or NULL */
    const char *value; /* what the help calls the value; NULL for a flag */
    const char *help;

    /* Where the value goes: exactly one is set. The help gives the number found there as the default, if it is one
     * that the option takes; a number outside the range stands for "not given". */
    bool *flag;
    const char **text;
    text_list *list; /* the option may be repeated; no item is empty */
    uint64_t *whole;
    parameter_list *parameters; /* it is appended under the name `parameter`, and is real unless `is_whole` */

    uint64_t min, max;         /* of a whole or real number, both included */
    bool above_zero, is_whole; /* a real one may not be 0; a parameter is whole */
    bool is_size;              /* a whole one is bytes, written as 8G or 512M */
    bool *any;                 /* if not NULL, a whole one may be -1, which sets this */
    const char *as_default;    /* texts, such as "-1|-2", that leave a whole one as it is; or NULL */
    const char *parameter;
    const char *choices; /* if not NULL, the only texts taken, in either case: "one|two" */
} option;

#define END_OF_OPTIONS                                                                                                 \
    { .name = NULL }

/* Stores the options' values and returns MODEL, or NULL if there is none. Exits after --help or bad usage. */
const char *parse_arguments(const command *cmd, const option *options, char **arguments);

/* Reports bad usage and exits. `cmd` is NULL if no command is known yet. */
__attribute__((format(printf, 2, 3))) _Noreturn void usage_error(const command *cmd, const char *format, ...);

/* Reads `length` decimal digits: no sign, no space and no overflow. */
bool parse_whole(const char *text, size_t length, uint64_t *value);

/* Where `text` stands in a list such as "one|two", in either case; or NULL. */
const char *find_choice(const char *choices, const char *text);

/* The row that an argument such as "-n" or "--top_k=40" names, in our spelling or another program's; or NULL. */
const option *find_option(const command *cmd, const option *options, const char *argument);

/* Whether that row is -m or -hf, which no table has. */
bool is_model_option(const option *o);

static inline bool is_option(const char *argument) { return argument[0] == '-' && argument[1]; }

static inline bool takes_several_models(const option *options) {
    return options->name && strcmp(options->name, "MODEL") == 0;
}

#endif
