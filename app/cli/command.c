#include "cli/command.h"

#include <stddef.h>

const command *const commands[] = {&run_command,     &chat_command,       &serve_command,    &batch_command,
                                   &embed_command,   &rerank_command,     &pull_command,     &list_command,
                                   &rm_command,      &perplexity_command, &logits_command,   &verify_command,
                                   &bench_command,   &tokenize_command,   &quantize_command, &info_command,
                                   &devices_command, &completion_command, &help_command,     NULL};
