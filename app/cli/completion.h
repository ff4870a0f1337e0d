/* What a shell's Tab key offers. `lockstep --complete WORD...` takes a command line up to the word at the cursor, and
 * prints a line for each way to finish that word, with any description after a tab. */
#ifndef CLI_COMPLETION_H
#define CLI_COMPLETION_H

#include "cli/options.h"

#define COMPLETE_OPTION "--complete"
#define ANY_FILE ":files" /* as the last line: the shell is to offer its files too */

void complete_command(const char *typed);

/* `words` follow the command's name, and there is at least one. */
void complete_arguments(const command *cmd, const option *options, char **words);

#endif
