#include "cli/engine.h"
#include "cli/input.h"
#include "cli/options.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>

static bool print_tokens(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags) {
    int32_t *tokens;
    size_t count;
    ls_error err;
    if (ls_tokenizer_encode(tokenizer, text, length, flags, &tokens, &count, &err) != LS_OK)
        return fail("%s", err.message);
    for (size_t i = 0; i < count; i++) printf("%s%" PRId32, i ? " " : "", tokens[i]);
    putchar('\n');
    ls_free(tokens);
    return true;
}

static bool tokenize(char **arguments) {
    input_options input = {0};
    bool no_bos = false, no_special = false;
    const option options[] = {
        PROMPT_OPTIONS(input, "TEXT"),
        {"--no-bos", NULL, NULL, "leave out the BOS token that the model's text starts with", .flag = &no_bos},
        {"--no-special", NULL, NULL, "treat control tokens spelled in the text as plain text", .flag = &no_special},
        END_OF_OPTIONS,
    };
    const engine_options engine = {.model = parse_arguments(&tokenize_command, options, arguments)};
    if (!find_prompt(&tokenize_command, &input))
        usage_error(&tokenize_command, "tokenize needs a text: after MODEL, from a pipe, or with -p or -f");

    const uint32_t flags = (no_bos ? 0 : LS_ENCODE_BOS) | (no_special ? 0 : LS_ENCODE_SPECIAL);
    size_t length;
    char *text = read_input(&input, &length);
    ls_tokenizer *tokenizer = text ? open_tokenizer_alone(&engine) : NULL;
    const bool ok = tokenizer && print_tokens(tokenizer, text, length, flags);
    ls_tokenizer_close(tokenizer);
    free(text);
    return ok;
}

const command tokenize_command = {
    .name = "tokenize",
    .synopsis = "MODEL [TEXT] [options]",
    .summary = "Print the token ids of a text",
    .details = "Prints them on one line. Reads no weights, so a GGUF file with only a vocabulary will do.\n",
    .model = MODEL_REQUIRED,
    .run = tokenize,
};
