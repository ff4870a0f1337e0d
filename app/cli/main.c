#include "cli/completion.h"
#include "cli/nearest.h"
#include "cli/options.h"
#include "cli/report.h"
#include "cli/spellings.h"

#include <lockstep/base.h>

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static void print_help(void) {
    puts("Usage: lockstep COMMAND [MODEL] [options]\n\n"
         "Runs language models, with the same bits on every device.\n\nCommands:");
    for (const command *const *cmd = commands; *cmd; cmd++) printf("  %-12s%s\n", (*cmd)->name, (*cmd)->summary);
    puts("\nOptions:\n"
         "  -h, --help     show this help, or after a command that command's\n"
         "      --version  show the versions of the program and of its numerics contract\n\n"
         "Example:\n"
         "  lockstep run HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0 \"What is the capital of France?\"");
}

static _Noreturn void refuse_command(const char *name) {
    nearest near = {.typed = name};
    for (const command *const *cmd = commands; *cmd; cmd++) nearest_consider(&near, (*cmd)->name, (*cmd)->name);
    nearest_consider(&near, "--version", "--version");
    nearest_consider(&near, "download", "pull");
    nearest_consider(&near, "remove", "rm");
    nearest_consider(&near, "delete", "rm");
    if (strpbrk(name, "./:") || (is_option(name) && !near.best))
        usage_error(NULL, "unknown command '%s'; start with one, as in 'lockstep run %s ...'", name, name);
    if (near.best) usage_error(NULL, "unknown command '%s' (did you mean %s?)", name, near.best);
    usage_error(NULL, "unknown command '%s'", name);
}

static const command *look_up(const char *name) {
    for (const command *const *cmd = commands; *cmd; cmd++)
        if (strcmp((*cmd)->name, our_command_name(name)) == 0) return *cmd;
    return NULL;
}

static const command *find_command(const char *name) {
    const command *cmd = look_up(name);
    if (!cmd) refuse_command(name);
    return cmd;
}

/* A command's options are known only to its own parser, which the option is passed on to. */
static bool complete(char **words) {
    if (!words[1]) complete_command(words[0]);
    const command *cmd = words[1] ? look_up(words[0]) : NULL;
    words[0] = COMPLETE_OPTION;
    return !cmd || cmd->run(words);
}

static bool dispatch(const char *name, char **arguments) {
    if (strcmp(name, COMPLETE_OPTION) == 0 && *arguments) return complete(arguments);
    if (strcmp(our_command_name(name), "--version") == 0) {
        if (*arguments) usage_error(NULL, "unexpected argument '%s'", *arguments);
        printf("lockstep %s (numerics %" PRIu32 ")\n", ls_version(), ls_numerics_version());
        return true;
    }
    return find_command(name)->run(arguments);
}

static bool help(char **arguments) {
    const char *name = NULL;
    parse_arguments(&help_command, (option[]){{.name = "COMMAND", .text = &name}, END_OF_OPTIONS}, arguments);
    if (name) return find_command(name)->run((char *[]){"--help", NULL});
    print_help();
    return true;
}

const command help_command = {
    .name = "help",
    .synopsis = "[COMMAND]",
    .summary = "Show a command's options",
    .details = "",
    .model = MODEL_NONE,
    .run = help,
};

int main(int argc, char **argv) {
    /* A closed pipe or a file size limit then fails the write, which is reported and cleaned up after. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (argc < 2) usage_error(NULL, "no command given");
    return dispatch(argv[1], argv + 2) && flush_stdout() ? EXIT_SUCCESS : EXIT_FAILURE;
}
