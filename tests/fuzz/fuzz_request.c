/* The body of a request to the server, for each route that takes one: reads it as far as its tokens and its grammar,
 * and writes a response to it. */
#include "fuzz/harness.h"
#include "server/protocol.h"
#include "json/tree.h"

#include <stdlib.h>
#include <string.h>

static const char *const models[] = {[TASK_GENERATE] = "shape:tiny-gpt2:q8_0",
                                     [TASK_EMBED] = "shape:tiny-bert:q8_0",
                                     [TASK_RERANK] = "shape:tiny-reranker:q8_0"};

static const char template[] =
    "{% if tools %}Call {{ tools | tojson }} in <tool_call>.{% endif %}{{ reasoning_effort }}"
    "{% for message in messages %}{{ message.role }}: {{ message.content | trim }}{{ message.thinking }}"
    "{% for call in message.tool_calls %}{{ call.function.name }}{{ call.function.arguments }}{% endfor %}"
    "{% endfor %}{% if enable_thinking %}<think>\n{% endif %}";

static model_settings open_model(const char *name) {
    ls_model *model;
    ls_tokenizer *tokenizer;
    REQUIRE(ls_model_open(name, NULL, &model, NULL) == LS_OK);
    REQUIRE(ls_tokenizer_open(name, &tokenizer, NULL) == LS_OK);
    REQUIRE(ls_tokenizer_set_chat_template(tokenizer, template, strlen(template), NULL) == LS_OK);
    const ls_model_info *about = ls_model_describe(model);
    return (model_settings){.name = name,
                            .embedder = ls_model_describe_embedder(model) ? model : NULL,
                            .tokenizer = tokenizer,
                            .about = about,
                            .capacity = about->context_length};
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

static void check_json(string_view text) {
    json_t *json;
    REQUIRE(ls_json_build((ls_str){text.text, text.length}, LS_JSON_ROUNDED, &json, NULL, NULL) == LS_OK);
    json_decref(json);
}

/* A stream has an object on each line of data. */
static void check_response(const buffer *out, bool is_stream) {
    static const char data[] = "data: {";
    if (!is_stream) check_json((string_view){out->data, out->length});
    for (const char *line = out->data; is_stream && *line; line += strcspn(line, "\n") + 1)
        if (strncmp(line, data, strlen(data)) == 0)
            check_json((string_view){line + strlen("data: "), strcspn(line, "\n") - strlen("data: ")});
}

static void put_event(buffer *events, size_t choice, event_kind kind, const char *bytes, size_t size) {
    put_bytes(events, &(event){.kind = kind, .choice = choice, .size = size}, sizeof(event));
    put_bytes(events, bytes, size);
}

static void answer_with_every_part(const protocol *api, const request *r, buffer *out) {
    static const char text[] = "a\"\n", call[] = "f\0{\"a\": 1}";
    buffer events = {0};
    for (size_t i = 0; i < request_choices(r); i++) {
        if (r->chat) put_event(&events, i, EVENT_REASONING, text, strlen(text));
        put_event(&events, i, EVENT_TEXT, text, strlen(text));
        if (r->options.tools && r->stream) put_event(&events, i, EVENT_ARGUMENTS, call, sizeof call - 2);
        if (r->options.tools) put_event(&events, i, EVENT_CALL, call, sizeof call - 1);
        put_event(&events, i, EVENT_DONE, NULL, 0);
    }
    answer *a = api->open(r, 1, out);
    api->add(a, &events);
    api->end(a, &(problem){0});
    api->close(a);
    buffer_release(&events);
}

/* A fault is the client's, and is told to it in JSON. */
static void exchange(const protocol *api, request *r, const uint8_t *data, size_t size) {
    problem p = {0};
    buffer out = {0};
    const bool accepted = api->read(r, (const char *)data, size, 0, &p);
    if (!accepted) {
        REQUIRE(p.status == HTTP_BAD_REQUEST || p.status == HTTP_TOO_LARGE);
        (api->put_problem ? api->put_problem : put_problem)(&out, &p);
    } else if (api->put_result) {
        r->texts.results = calloc(r->texts.count * r->texts.dimensions + 1, sizeof(float));
        api->put_result(&out, r);
    } else {
        check_accepted(r);
        answer_with_every_part(api, r, &out);
    }
    check_response(&out, accepted && r->stream && !api->put_result);
    buffer_release(&out);
    request_release(r);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const protocol *const apis[] = {&openai_chat,        &openai_completions,     &openai_responses,
                                           &anthropic_messages, &anthropic_count_tokens, &tokenize,
                                           &detokenize,         &openai_embeddings,      &rerank};
    static model_settings settings[sizeof models / sizeof *models];
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (!settings[i].tokenizer) settings[i] = open_model(models[i]);
    for (const protocol *const *api = apis; api < apis + sizeof apis / sizeof(protocol *); api++)
        exchange(*api,
                 &(request){.settings = &settings[(*api)->task],
                            .chat = (*api)->chat,
                            .only_counts = uses_only_tokenizer(*api)},
                 data, size);
    return 0;
}
