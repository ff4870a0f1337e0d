#include "cli/options.h"

#include "cli/completion.h"
#include "cli/nearest.h"
#include "cli/report.h"
#include "cli/spellings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HELP_COLUMN = 26, LONGEST_NAME = 64 };

void usage_error(const command *cmd, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    note("%s; see 'lockstep %s%s--help'", cause, cmd ? cmd->name : "", cmd ? " " : "");
    exit(EXIT_USAGE);
}

/* ---- Help ---- */

static bool asks_for_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool whole_in_range(const option *o, uint64_t value) { return value >= o->min && value <= o->max; }

static void print_option(const option *o) {
    const int used =
        printf("  %2s%s %s %s", o->alias ? o->alias : "", o->alias ? "," : " ", o->name, o->value ? o->value : "");
    printf("%*s%s", used < HELP_COLUMN ? HELP_COLUMN - used : 1, "", o->help);
    if (o->choices) printf(" (%s)", o->choices);
    if (o->whole && whole_in_range(o, *o->whole)) printf(" (default: %" PRIu64 ")", *o->whole);
    putchar('\n');
}

static _Noreturn void show_help(const command *cmd, const option *options) {
    printf("Usage: lockstep %s%s%s\n\n%s.\n%s", cmd->name, *cmd->synopsis ? " " : "", cmd->synopsis, cmd->summary,
           cmd->details);
    if (cmd->model != MODEL_NONE)
        puts("\nMODEL is a GGUF file, a Hugging Face folder, owner/name[:QUANT][@REVISION] or a hub page's URL\n"
             "to download one, ollama:NAME for one that Ollama has stored, or\n"
             "shape:NAME:TYPE for seeded random weights, such as shape:bitnet-2b:i2_s.");
    puts("\nOptions:");
    for (const option *o = options; o->name; o++)
        if (*o->name == '-') print_option(o);
    print_option(&(option){.name = "--help", .alias = "-h", .help = "show this help"});
    exit(flush_stdout() ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* ---- Values ---- */

bool parse_whole(const char *text, size_t length, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < length; i++) {
        const unsigned digit = (unsigned)(text[i] - '0');
        if (digit > 9 || *value > (UINT64_MAX - digit) / 10) return false;
        *value = *value * 10 + digit;
    }
    return length > 0;
}

static _Noreturn void refuse_number(const command *cmd, const option *o, const char *kind, const char *text) {
    usage_error(cmd, "%s takes %sa %s from %" PRIu64 " to %" PRIu64 ", not '%s'", o->name, o->any ? "-1 or " : "", kind,
                o->min, o->max, text);
}

static uint64_t read_whole(const command *cmd, const option *o, const char *text) {
    uint64_t value;
    if (!parse_whole(text, strlen(text), &value) || !whole_in_range(o, value))
        refuse_number(cmd, o, "whole number", text);
    return value;
}

/* strtof alone would also take spaces, "nan" and hexadecimal. */
static double read_real(const command *cmd, const option *o, const char *text) {
    char *end;
    const float value = strtof(text, &end);
    if (end == text || *end || text[strspn(text, "0123456789.eE+-")] || value < (float)o->min || value > (float)o->max)
        refuse_number(cmd, o, "number", text);
    if (o->above_zero && value == 0) usage_error(cmd, "%s must be above 0", o->name);
    return value;
}

/* The unit is required, since a bare 8 could mean any of them. */
static uint64_t read_size(const command *cmd, const option *o, const char *text) {
    static const char *const units[] = {"K|KB|KiB", "M|MB|MiB", "G|GB|GiB", "T|TB|TiB"};
    char *end;
    const double number = strtod(text, &end);
    for (size_t i = 0; i < sizeof units / sizeof *units && end == text + strspn(text, "0123456789."); i++) {
        const double bytes = number * (double)(UINT64_C(1) << 10 * (i + 1));
        if (find_choice(units[i], end) && bytes >= (double)o->min && bytes <= (double)o->max) return (uint64_t)bytes;
    }
    usage_error(cmd, "%s takes a size such as 8G, 1.5G or 512M, not '%s'", o->name, text);
}

const char *find_choice(const char *choices, const char *text) {
    for (const char *choice = choices;; choice++) {
        const size_t length = strcspn(choice, "|");
        if (length == strlen(text) && strncasecmp(choice, text, length) == 0) return choice;
        choice += length;
        if (*choice == '\0') return NULL;
    }
}

/* A value that differs from its argument. Like the arguments, it lasts until the program ends. */
static const char *rewritten(const command *cmd, const char *prefix, const char *text, size_t length) {
    static char *kept[2 * MAX_LIST_ITEMS];
    static size_t count;
    if (count == sizeof kept / sizeof *kept || asprintf(&kept[count], "%s%.*s", prefix, (int)length, text) < 0)
        usage_error(cmd, "there are too many arguments");
    return kept[count++];
}

static const char *read_choice(const command *cmd, const option *o, const char *text) {
    const char *choice = find_choice(o->choices, text);
    if (!choice) usage_error(cmd, "%s takes %s, not '%s'", o->name, o->choices, text);
    return rewritten(cmd, "", choice, strlen(text));
}

static void store_value(const command *cmd, const option *o, const char *value) {
    if (o->text) {
        *o->text = o->choices ? read_choice(cmd, o, value) : value;
    } else if (o->list) {
        if (*value == '\0') usage_error(cmd, "%s cannot be empty", o->name);
        if (o->list->count == MAX_LIST_ITEMS) usage_error(cmd, "give %s at most %d times", o->name, MAX_LIST_ITEMS);
        o->list->items[o->list->count++] = value;
    } else if (o->parameters) {
        const double number = o->is_whole ? (double)read_whole(cmd, o, value) : read_real(cmd, o, value);
        o->parameters->items[o->parameters->count++] = (ls_parameter){o->parameter, number};
    } else if (o->any && strcmp(value, "-1") == 0) {
        *o->any = true;
    } else if (!o->as_default || !find_choice(o->as_default, value)) {
        *o->whole = (o->is_size ? read_size : read_whole)(cmd, o, value);
    }
}

/* ---- Names ---- */

/* llama.cpp's ways to give MODEL. They have no place of their own for the value. */
static const option model_options[] = {
    {"--model", "-m", .value = "MODEL"}, {"--hf-repo", "-hf", .value = "MODEL"}, END_OF_OPTIONS};
static const option *const hub_option = &model_options[1];

bool is_model_option(const option *o) { return o == &model_options[0] || o == hub_option; }

typedef struct {
    char text[LONGEST_NAME];
} option_name;

/* An argument up to any "=", with underscores read as dashes. */
static option_name name_in(const char *argument) {
    option_name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(argument, "="), argument);
    for (char *c = name.text; (c = strchr(c, '_'));) *c = '-';
    return name;
}

static const option *find_row(const option *options, const char *name) {
    for (const option *o = options; o->name; o++)
        if (strcmp(o->name, name) == 0 || (o->alias && strcmp(o->alias, name) == 0)) return o;
    return NULL;
}

/* With a `value`, only those that hold for that value; and with none, only those that hold for any. */
static const spelling *find_spelling(const option *options, const char *name, const char *value) {
    for (const spelling *s = spellings; s->theirs; s++) {
        const bool holds = s->their_value ? value && strcmp(s->their_value, value) == 0 : !value;
        if (holds && strcmp(s->theirs, name) == 0 && find_row(options, s->ours)) return s;
    }
    return NULL;
}

const option *find_option(const command *cmd, const option *options, const char *argument) {
    const option_name name = name_in(argument);
    const option *o = find_row(options, name.text);
    if (!o && (cmd->model != MODEL_NONE || takes_several_models(options))) o = find_row(model_options, name.text);
    const spelling *s = o ? NULL : find_spelling(options, name.text, NULL);
    return s ? find_row(options, s->ours) : o;
}

static _Noreturn void refuse_option(const command *cmd, const option *options, const char *argument) {
    const option_name name = name_in(argument);
    const int length = (int)strcspn(argument, "=");
    const char *advice = advice_for_option(name.text);
    if (advice) usage_error(cmd, "%s has no option '%.*s'; %s", cmd->name, length, argument, advice);

    nearest near = {.typed = name.text};
    for (const option *o = options; o->name; o++) {
        if (is_option(o->name)) nearest_consider(&near, o->name, o->name);
        if (o->alias) nearest_consider(&near, o->alias, o->name);
    }
    for (const spelling *s = spellings; s->theirs; s++)
        if (find_row(options, s->ours)) nearest_consider(&near, s->theirs, s->ours);
    nearest_consider(&near, "--help", "--help");
    if (near.best)
        usage_error(cmd, "%s has no option '%.*s' (did you mean %s?)", cmd->name, length, argument, near.best);
    usage_error(cmd, "%s has no option '%.*s'", cmd->name, length, argument);
}

/* ---- Arguments ---- */

/* Takes "--flag", "--name=value" or "--name value" from the front of the arguments. A flag's value is not read. */
static const option *take_option(const command *cmd, const option *options, char ***arguments, const char **value) {
    const char *argument = *(*arguments)++, *equals = strchr(argument, '=');
    *value = equals ? equals + 1 : **arguments;
    const spelling *s = *value ? find_spelling(options, name_in(argument).text, *value) : NULL;
    const option *o = s ? find_row(options, s->ours) : find_option(cmd, options, argument);
    if (!o) refuse_option(cmd, options, argument);
    if (o->flag && !s) {
        if (equals) usage_error(cmd, "%s takes no value", o->name);
        *value = "";
        return o;
    }
    if (!*value) usage_error(cmd, "%s needs a value", o->name);
    if (!equals) (*arguments)++;
    return o;
}

/* Help comes before any value is stored, so that it shows the defaults. An option's value is never a call for it. */
static bool wants_help(const command *cmd, const option *options, char **arguments) {
    for (const char *value; *arguments && strcmp(*arguments, "--") != 0;) {
        if (asks_for_help(*arguments)) return true;
        if (is_option(*arguments))
            take_option(cmd, options, &arguments, &value);
        else
            arguments++;
    }
    return false;
}

static void add_operand(const command *cmd, text_list *operands, const char *text) {
    if (operands->count == MAX_LIST_ITEMS)
        usage_error(cmd, "there are more than %d arguments; put a text of many words in quotes", MAX_LIST_ITEMS);
    operands->items[operands->count++] = text;
}

/* What -hf names is on the hub, even if a local folder has its name. */
static const char *on_the_hub(const command *cmd, const char *name) {
    return rewritten(cmd, strncmp(name, "hf:", strlen("hf:")) == 0 ? "" : "hf:", name, strlen(name));
}

/* `models` are those that an option named. The first operand is MODEL only if there are none. */
static const char *place_operands(const command *cmd, const option *options, text_list *models,
                                  const text_list *operands) {
    const bool several = takes_several_models(options), has_row = options->name && !is_option(options->name);
    for (size_t i = 0; i < operands->count; i++) {
        if (several || (cmd->model != MODEL_NONE && models->count == 0))
            add_operand(cmd, models, operands->items[i]);
        else if (has_row && (options->list || !*options->text))
            store_value(cmd, options, operands->items[i]);
        else
            usage_error(cmd, "unexpected argument '%s'", operands->items[i]);
    }
    if (models->count == 0 && (several || cmd->model == MODEL_REQUIRED))
        usage_error(cmd, "%s needs a MODEL", cmd->name);
    if (models->count > 1 && !several) usage_error(cmd, "MODEL is given twice");
    if (several) *options->list = *models;
    return models->items[0];
}

const char *parse_arguments(const command *cmd, const option *options, char **arguments) {
    if (*arguments && arguments[1] && strcmp(*arguments, COMPLETE_OPTION) == 0) {
        complete_arguments(cmd, options, arguments + 1);
        exit(EXIT_SUCCESS);
    }
    if (wants_help(cmd, options, arguments)) show_help(cmd, options);
    text_list models = {0}, operands = {0};
    uint64_t given = 0; /* a bit for each option */
    bool options_ended = false;
    while (*arguments) {
        if (options_ended || !is_option(*arguments)) {
            add_operand(cmd, &operands, *arguments++);
            continue;
        }
        if (strcmp(*arguments, "--") == 0) {
            options_ended = true;
            arguments++;
            continue;
        }
        const char *value;
        const option *o = take_option(cmd, options, &arguments, &value);
        if (is_model_option(o)) {
            add_operand(cmd, &models, o == hub_option ? on_the_hub(cmd, value) : value);
            continue;
        }
        const uint64_t bit = UINT64_C(1) << (o - options);
        /* Letting the last one win would drop a prompt without a word. */
        if ((given & bit) && !o->list) usage_error(cmd, "%s is given twice", o->name);
        given |= bit;
        if (o->flag)
            *o->flag = true;
        else
            store_value(cmd, o, value);
    }
    return place_operands(cmd, options, &models, &operands);
}
