/* The body of a request to the server, for each of the two routes that take one: reads it as far as its tokens. */
#include "fuzz/harness.h"
#include "server/openai/request.h"

#include <string.h>

#define MODEL "shape:tiny-gpt2:q8_0"

static const char template[] =
    "{% if tools %}Call {{ tools | tojson }} in <tool_call>.{% endif %}{{ reasoning_effort }}"
    "{% for message in messages %}{{ message.role }}: {{ message.content | trim }}{{ message.thinking }}"
    "{% for call in message.tool_calls %}{{ call.function.name }}{{ call.function.arguments }}{% endfor %}"
    "{% endfor %}{% if enable_thinking %}<think>\n{% endif %}";

static model_settings open_model(void) {
    ls_model *model;
    ls_tokenizer *tokenizer;
    REQUIRE(ls_model_open(MODEL, NULL, &model, NULL) == LS_OK);
    REQUIRE(ls_tokenizer_open(MODEL, &tokenizer, NULL) == LS_OK);
    REQUIRE(ls_tokenizer_set_chat_template(tokenizer, template, strlen(template), NULL) == LS_OK);
    const ls_model_info *about = ls_model_describe(model);
    return (model_settings){.tokenizer = tokenizer, .about = about, .capacity = about->context_length};
}

static void check_accepted(const request *r) {
    const uint32_t vocabulary = r->settings->about->vocabulary;
    REQUIRE(request_choices(r) >= 1 && request_choices(r) <= MAX_CHOICES);
    for (const prompt *each = r->prompts; each < r->prompts + r->prompt_count; each++) {
        REQUIRE(each->count >= 1 && each->count <= r->settings->capacity);
        for (size_t i = 0; i < each->count; i++) REQUIRE((uint32_t)each->tokens[i] < vocabulary);
    }
    for (size_t i = 0; i < r->options.bias_count; i++) REQUIRE((uint32_t)r->biases[i].token < vocabulary);
}

/* The fault is the client's, and is told to it in JSON. */
static void check_refused(const problem *p) {
    REQUIRE(p->status == HTTP_BAD_REQUEST || p->status == HTTP_TOO_LARGE);
    buffer body = {0};
    put_problem(&body, p);
    json_t *json = json_loadb(body.data, body.length, 0, NULL);
    REQUIRE(json);
    json_decref(json);
    buffer_release(&body);
}

static void read_body(request *r, const uint8_t *data, size_t size) {
    problem p = {0};
    if (request_read(r, (const char *)data, size, 0, &p))
        check_accepted(r);
    else
        check_refused(&p);
    request_release(r);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static model_settings settings;
    if (!settings.about) settings = open_model();
    read_body(&(request){.settings = &settings, .chat = true}, data, size);
    read_body(&(request){.settings = &settings, .chat = false}, data, size);
    return 0;
}
