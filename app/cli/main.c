#include "cli/options.h"
#include "cli/report.h"

#include <lockstep/base.h>

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&run_command,      &chat_command,   &serve_command,   &perplexity_command,
                                          &logits_command,   &verify_command, &bench_command,   &tokenize_command,
                                          &quantize_command, &info_command,   &devices_command, NULL};

static void print_help(void) {
    puts("Usage: lockstep COMMAND [MODEL] [options]\n\n"
         "Runs language models, with the same bits on every device.\n\nCommands:");
    for (const command *const *cmd = commands; *cmd; cmd++) printf("  %-12s%s\n", (*cmd)->name, (*cmd)->summary);
    puts("\nOptions:\n"
         "  -h, --help     show this help, or after a command that command's\n"
         "      --version  show the versions of the program and of its numerics contract\n\n"
         "Example:\n"
         "  lockstep run hf:HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0 -p \"What is the capital of France?\"");
}

static bool dispatch(const char *name, char **arguments) {
    for (const command *const *cmd = commands; *cmd; cmd++)
        if (strcmp((*cmd)->name, name) == 0) return (*cmd)->run(arguments);
    if (!asks_for_help(name) && strcmp(name, "--version") != 0) usage_error(NULL, "unknown command '%s'", name);
    if (*arguments) usage_error(NULL, "unexpected argument '%s'", *arguments);
    if (asks_for_help(name))
        print_help();
    else
        printf("lockstep %s (numerics %" PRIu32 ")\n", ls_version(), ls_numerics_version());
    return true;
}

int main(int argc, char **argv) {
    /* A closed pipe or a file size limit then fails the write, which is reported and cleaned up after. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (argc < 2) usage_error(NULL, "no command given");
    return dispatch(argv[1], argv + 2) && flush_stdout() ? EXIT_SUCCESS : EXIT_FAILURE;
}
