/* A program that takes its locale from the environment before it uses the library, as many do.
 *
 * Usage: host_with_locale MODEL MESSAGES. Prints a line each: a half as the locale writes it, the fingerprint of the
 * model's weights and settings, and the conversation as its template renders it. */
#include <lockstep/model.h>

#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3 || !setlocale(LC_ALL, "")) return EXIT_FAILURE;
    ls_model_options options;
    ls_model_options_init(&options);
    options.device = "cpu";
    options.flags = LS_MODEL_FINGERPRINT;
    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages = argv[2];

    ls_model *model = NULL;
    ls_tokenizer *tokenizer = NULL;
    char *text = NULL;
    size_t length;
    ls_error err;
    ls_status status = ls_model_open(argv[1], &options, &model, &err);
    if (status == LS_OK) status = ls_tokenizer_open(argv[1], &tokenizer, &err);
    if (status == LS_OK) status = ls_tokenizer_render_request(tokenizer, &request, &text, &length, &err);
    if (status == LS_OK)
        printf("%g\n%" PRIx64 "\n%s\n", 0.5, ls_model_describe(model)->fingerprint, text);
    else
        fprintf(stderr, "%s\n", err.message);
    ls_free(text);
    ls_tokenizer_close(tokenizer);
    ls_model_close(model);
    return status == LS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
