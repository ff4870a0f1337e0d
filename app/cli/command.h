/* The program's commands. Each is defined in commands/, and listed in command.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdbool.h>

typedef enum { MODEL_NONE, MODEL_OPTIONAL, MODEL_REQUIRED } model_use;

typedef struct {
    const char *name;
    const char *synopsis; /* what follows the name */
    const char *summary;  /* one line, for the list of commands */
    const char *details;  /* whole lines, for the command's own help */
    model_use model;
    bool (*run)(char **arguments); /* takes those after the name, up to a NULL. False: it has reported a failure */
} command;

extern const command run_command, chat_command, serve_command, batch_command, embed_command, rerank_command,
    perplexity_command, logits_command, verify_command, bench_command, tokenize_command, quantize_command, info_command,
    devices_command, pull_command, list_command, rm_command, completion_command, help_command;

extern const command *const commands[]; /* up to a NULL */

#endif
