#include "cli/options.h"

#include "cli/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 26 };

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

bool asks_for_help(const char *argument) { return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0; }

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
        puts("\nMODEL is a GGUF file, a Hugging Face folder, hf:owner/name[/file.gguf] to download one,\n"
             "or shape:NAME:TYPE for seeded random weights, such as shape:bitnet-2b:i2_s.");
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

static bool is_choice(const char *choices, const char *text) {
    for (const char *choice = choices;; choice++) {
        const size_t length = strcspn(choice, "|");
        if (length == strlen(text) && memcmp(choice, text, length) == 0) return true;
        choice += length;
        if (*choice == '\0') return false;
    }
}

static void store_value(const command *cmd, const option *o, const char *value) {
    if (o->text) {
        if (o->choices && !is_choice(o->choices, value))
            usage_error(cmd, "%s takes %s, not '%s'", o->name, o->choices, value);
        *o->text = value;
    } else if (o->list) {
        if (*value == '\0') usage_error(cmd, "%s cannot be empty", o->name);
        if (o->list->count == MAX_LIST_ITEMS) usage_error(cmd, "give %s at most %d times", o->name, MAX_LIST_ITEMS);
        o->list->items[o->list->count++] = value;
    } else if (o->parameters) {
        const double number = o->is_whole ? (double)read_whole(cmd, o, value) : read_real(cmd, o, value);
        o->parameters->items[o->parameters->count++] = (ls_parameter){o->parameter, number};
    } else if (o->any && strcmp(value, "-1") == 0) {
        *o->any = true;
    } else {
        *o->whole = read_whole(cmd, o, value);
    }
}

/* ---- Arguments ---- */

static const option *find_option(const command *cmd, const option *options, const char *argument) {
    const size_t length = strcspn(argument, "=");
    for (const option *o = options; o->name; o++) {
        if (strlen(o->name) == length && memcmp(o->name, argument, length) == 0) return o;
        if (o->alias && strcmp(o->alias, argument) == 0) return o;
    }
    usage_error(cmd, "%s has no option '%.*s'", cmd->name, (int)length, argument);
}

/* Takes "--flag", "--name=value" or "--name value" from the front of the arguments, and returns the rest. */
static char **take_option(const command *cmd, const option *o, char **arguments) {
    const char *equals = strchr(*arguments++, '=');
    if (o->flag) {
        if (equals) usage_error(cmd, "%s takes no value", o->name);
        *o->flag = true;
    } else {
        if (!equals && !*arguments) usage_error(cmd, "%s needs a value", o->name);
        store_value(cmd, o, equals ? equals + 1 : *arguments++);
    }
    return arguments;
}

/* Help comes before any value is stored, so that it shows the defaults. An option's value is never a call for it. */
static bool wants_help(const command *cmd, const option *options, char **arguments) {
    for (char **next = arguments; *next && strcmp(*next, "--") != 0; next++) {
        if (asks_for_help(*next)) return true;
        if (**next == '-' && !find_option(cmd, options, *next)->flag && !strchr(*next, '=') && next[1]) next++;
    }
    return false;
}

const char *parse_arguments(const command *cmd, const option *options, char **arguments) {
    if (wants_help(cmd, options, arguments)) show_help(cmd, options);
    const char *model = NULL;
    uint64_t given = 0; /* a bit for each option */
    bool options_ended = false;
    while (*arguments) {
        if (options_ended || **arguments != '-') {
            const char **place = model && options->name && *options->name != '-' ? options->text : &model;
            if (*place || cmd->model == MODEL_NONE) usage_error(cmd, "unexpected argument '%s'", *arguments);
            *place = *arguments++;
        } else if (strcmp(*arguments, "--") == 0) {
            options_ended = true;
            arguments++;
        } else {
            const option *o = find_option(cmd, options, *arguments);
            const uint64_t bit = UINT64_C(1) << (o - options);
            /* Letting the last one win would drop a prompt without a word. */
            if ((given & bit) && !o->list) usage_error(cmd, "%s is given twice", o->name);
            given |= bit;
            arguments = take_option(cmd, o, arguments);
        }
    }
    if (!model && cmd->model == MODEL_REQUIRED) usage_error(cmd, "%s needs a MODEL", cmd->name);
    return model;
}
