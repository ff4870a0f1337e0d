/* Streams a model's answer to a question:
 *
 *     build/examples/generate MODEL "What is the capital of France?"
 *
 * MODEL is a GGUF file or a Hugging Face folder. Those that `lockstep` downloads are in ~/.cache/huggingface/lockstep.
 */
#include <lockstep/model.h>

#include <stdio.h>
#include <string.h>

static bool print(void *user, const char *text, size_t length) {
    return fwrite(text, 1, length, user) == length && fflush(user) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: generate MODEL QUESTION\n");
        return 2;
    }
    const ls_message question = {"user", argv[2], strlen(argv[2])};
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    ls_generate_options options;
    ls_generate_options_init(&options);
    options.flags = LS_GENERATE_NEW_TEXT;
    options.on_text = print;
    options.user = stdout;

    ls_tokenizer *tokenizer = NULL;
    ls_model *model = NULL;
    ls_context *context = NULL;
    int32_t *prompt = NULL;
    size_t count = 0;
    ls_finish finish = LS_FINISH_END;
    ls_error err;
    ls_status status = ls_tokenizer_open(argv[1], &tokenizer, &err);
    if (status == LS_OK) status = ls_tokenizer_encode_chat(tokenizer, &question, 1, &prompt, &count, &err);
    if (status == LS_OK) status = ls_generate_configure(&options, &sampling, tokenizer, NULL, 0, &err);
    if (status == LS_OK) status = ls_model_open(argv[1], NULL, &model, &err);
    if (status == LS_OK) status = ls_context_open(model, NULL, &context, &err);
    if (status == LS_OK) status = ls_generate(context, tokenizer, prompt, count, &options, &finish, NULL, &err);
    if (status == LS_OK)
        putchar('\n');
    else
        fprintf(stderr, "generate: %s\n", err.message);
    if (finish == LS_FINISH_CONTEXT) fprintf(stderr, "generate: the answer was cut, as the context is full\n");

    ls_free(prompt);
    ls_context_close(context);
    ls_model_close(model);
    ls_tokenizer_close(tokenizer);
    return status == LS_OK ? 0 : 1;
}
