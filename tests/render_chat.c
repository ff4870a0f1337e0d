/* Lets tests in Python reach the chat API.
 *
 * Usage: render_chat MODEL < REQUESTS. Each line of input is a JSON object with the strings of an ls_chat_request, its
 * "cue" and "flags", and perhaps a "template". Each line of output has the "text" and "tokens" for it, or an "error".
 */
#include <lockstep/text.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static const char *string_at(const json_t *job, const char *key) {
    return json_string_value(json_object_get(job, key));
}

static json_t *list_of(const int32_t *tokens, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(tokens[i]));
    return list;
}

static json_t *answer(ls_tokenizer *tokenizer, const json_t *job) {
    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages = string_at(job, "messages");
    request.tools = string_at(job, "tools");
    request.variables = string_at(job, "variables");
    request.cue = json_is_true(json_object_get(job, "cue"));
    request.flags = (uint64_t)json_integer_value(json_object_get(job, "flags"));

    const json_t *source = json_object_get(job, "template");
    char *text = NULL;
    int32_t *tokens = NULL;
    size_t length = 0, count = 0;
    ls_error err;
    ls_status status = LS_OK;
    if (json_is_string(source))
        status = ls_tokenizer_set_chat_template(tokenizer, json_string_value(source), json_string_length(source), &err);
    if (status == LS_OK) status = ls_tokenizer_render_request(tokenizer, &request, &text, &length, &err);
    if (status == LS_OK) status = ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, &err);
    json_t *result = status == LS_OK ? json_pack("{ss% so}", "text", text, length, "tokens", list_of(tokens, count))
                                     : json_pack("{ss}", "error", err.message);
    ls_free(text);
    ls_free(tokens);
    return result;
}

int main(int argc, char **argv) {
    ls_tokenizer *tokenizer;
    ls_error err = {"usage: render_chat MODEL < REQUESTS"};
    if (argc != 2 || ls_tokenizer_open(argv[1], &tokenizer, &err) != LS_OK) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (json_t *job; (job = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)); json_decref(job)) {
        json_t *result = answer(tokenizer, job);
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        json_decref(result);
        putchar('\n');
        fflush(stdout);
    }
    ls_tokenizer_close(tokenizer);
    return EXIT_SUCCESS;
}
