/* Fails the first request for memory, then the second, and so on. Each time a job gives LS_ERR_MEMORY or its usual
 * result, and leaves nothing behind. */
#include "base/error.h"
#include "support/check.h"
#include "support/scarce_memory.h"
#include "support/tiny_tokenizer.h"

#include <limits.h>
#include <lockstep/scheduler.h>
#include <stdio.h>
#include <string.h>

enum { PROMPT_TOKENS = 70, NEW_TOKENS = 3, REPLIES = 3, FOLDER_WIDTH = 64, FOLDER_VOCABULARY = 128 };

/* Adds what it makes to the digest, and releases everything. */
typedef ls_status job_fn(const char *path, uint64_t *digest, ls_error *err);

static void add(uint64_t *digest, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) *digest = (*digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3 + 1;
}

/* ---- The sweep ---- */

static int first_free_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

/* Returns whether the job came as far as that request. */
static bool try_without(job_fn *job, const char *path, uint64_t want, long first, long last) {
    const long blocks = scarce.blocks, pages = scarce.pages;
    const int descriptor = first_free_descriptor();
    uint64_t got = 0;
    ls_error err = {""};
    scarce_begin(first, last);
    const ls_status status = job(path, &got, &err);
    const bool reached = scarce_end();
    const char *when = first == last ? "alone" : "and on";
    if (status == LS_OK ? got != want : status != LS_ERR_MEMORY || !*err.message)
        fail_msg("%s, request %ld %s: status %d, or another result: %s", path, first, when, status, err.message);
    if (scarce.blocks != blocks || scarce.pages != pages || first_free_descriptor() != descriptor)
        fail_msg("%s, request %ld %s: %ld blocks, %ld pages or a file are left", path, first, when,
                 scarce.blocks - blocks, scarce.pages - pages);
    return reached;
}

static void sweep(job_fn *job, const char *given) {
    if (!HAS_SCARCE_MEMORY) {
        printf("skipped: only glibc's allocator can be stood in for\n");
        skip();
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", given);
    uint64_t want = 0;
    assert_ok(job(path, &want, &err)); /* which also lets libc and the libraries make what they keep */
    long request = 1;
    while (try_without(job, path, want, request, request) && try_without(job, path, want, request, LONG_MAX))
        request += (long)check_case_step;
    assert_true(request > 10);
    printf("%ld requests\n", (long)scarce.requests);
}

/* ---- Text ---- */

static const char chat_template[] =
    "{% macro tag(m) %}<|im_start|>{{ m.role | upper }}{% endmacro %}{% set ns = namespace(all=[]) %}"
    "{% for m in messages if m.role != 'tool' %}{{ tag(m) ~ m.content.split(' ')[::-1] | join('a') | trim }}"
    "{% set ns.all = ns.all + [m.content.replace('a', 'b')] %}{% endfor %}"
    "{{ tools | tojson(indent=1) }}{{ {'n': ns.all, 'x': 1.5 * scale} }}";

static ls_status use_tokenizer(ls_tokenizer *tokenizer, uint64_t *digest, ls_error *err) {
    static const char words[] = "abc aaa 1234(a's\n\n<|eot_id|>STOP<s>";
    int32_t *tokens;
    char *text = NULL;
    size_t count, length = 0;
    LS_TRY(
        ls_tokenizer_encode(tokenizer, words, strlen(words), LS_ENCODE_BOS | LS_ENCODE_SPECIAL, &tokens, &count, err));
    const ls_status status = ls_tokenizer_decode(tokenizer, tokens, count, LS_DECODE_SPECIAL, &text, &length, err);
    add(digest, tokens, count * sizeof *tokens);
    add(digest, text, length);
    ls_free(tokens);
    ls_free(text);
    return status;
}

static ls_status use_template(ls_tokenizer *tokenizer, uint64_t *digest, ls_error *err) {
    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages = "[{\"role\": \"user\", \"content\": \"a message of more than a few bytes, \\u00e9\"}]";
    request.tools = "[{\"type\": \"function\", \"function\": {\"name\": \"abc\"}}]";
    request.variables = "{\"scale\": 2}";
    int32_t *tokens;
    size_t count;
    LS_TRY(ls_tokenizer_set_chat_template(tokenizer, chat_template, strlen(chat_template), err));
    LS_TRY(ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, err));
    add(digest, tokens, count * sizeof *tokens);
    ls_free(tokens);
    return LS_OK;
}

static ls_status tokenize(const char *path, uint64_t *digest, ls_error *err) {
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    const ls_status status = use_tokenizer(tokenizer, digest, err);
    ls_tokenizer_close(tokenizer);
    return status;
}

static ls_status format_chat(const char *path, uint64_t *digest, ls_error *err) {
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    const ls_status status = use_template(tokenizer, digest, err);
    ls_tokenizer_close(tokenizer);
    return status;
}

/* The template of random weights has no tools, so all of this is rewritten. */
static ls_status fit_history(const char *path, uint64_t *digest, ls_error *err) {
    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages =
        "[{\"role\": \"developer\", \"content\": [{\"type\": \"text\", \"text\": \"a\"}]}, {\"role\": \"assistant\","
        " \"tool_calls\": [{\"id\": \"a\", \"name\": \"f\"}, {\"id\": \"b\", \"name\": \"g\", \"arguments\": \"{}\"}]},"
        " {\"role\": \"tool\", \"tool_call_id\": \"b\", \"content\": 1e999}, {\"role\": \"tool\", \"tool_call_id\": "
        "\"c\"},"
        " {\"role\": \"assistant\", \"content\": \"So\"}]";
    request.tools = "[{\"name\": \"f\"}]";
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    char *text;
    size_t length;
    const ls_status status = ls_tokenizer_render_request(tokenizer, &request, &text, &length, err);
    add(digest, text, length);
    ls_free(text);
    ls_tokenizer_close(tokenizer);
    return status;
}

static void tokenizers(void **state) {
    (void)state;
    const gguf_draft byte_level = tiny_tokenizer_gguf("llama", "llama-bpe"), pieces = tiny_sentencepiece_gguf("llama");
    sweep(tokenize, gguf_write(&byte_level, "bytes.gguf"));
    sweep(tokenize, gguf_write(&pieces, "pieces.gguf"));
    sweep(tokenize, tiny_sentencepiece_folder("{}"));
    model_file_write_text("tokenizer_config.json", "{\"eos_token\": \"STOP\", \"chat_template\": \"{{ messages }}\"}");
    sweep(tokenize, tiny_tokenizer_folder("{'normalizer': {'type': 'NFC'}}"));
}

static void chat_templates(void **state) {
    (void)state;
    sweep(format_chat, "shape:tiny-llama:q4_0");
    sweep(fit_history, "shape:tiny-llama:q4_0");
}

/* ---- Replies ---- */

typedef struct {
    uint64_t digest;
    ls_status status;
    ls_error *err;
} listener;

static bool on_text(void *user, const char *text, size_t length) {
    add(&((listener *)user)->digest, text, length);
    return true;
}

static void on_token(void *user, const ls_token_score *score) {
    add(&((listener *)user)->digest, &score->chosen, sizeof score->chosen);
}

static void on_done(void *user, const ls_outcome *outcome) {
    listener *l = user;
    if ((l->status = outcome->status) != LS_OK) ls_set_error(l->err, "%s", outcome->message);
}

static ls_generate_options options_for(listener *l) {
    static const char *const stops[] = {"never said"};
    ls_generate_options options;
    ls_generate_options_init(&options);
    options.max_tokens = NEW_TOKENS;
    options.flags = LS_GENERATE_IGNORE_END;
    options.stops = stops;
    options.stop_count = LS_COUNT(stops);
    options.frequency_penalty = 0.5F;
    options.on_text = on_text;
    options.on_token = on_token;
    options.user = l;
    return options;
}

/* The first alone, and then others through a scheduler, from starts of the same prompt. */
static ls_status reply(ls_context *context, const ls_tokenizer *tokenizer, uint64_t *digest, ls_error *err) {
    int32_t prompt[PROMPT_TOKENS];
    for (int32_t i = 0; i < PROMPT_TOKENS; i++) prompt[i] = i % 7 + 20;
    listener listeners[REPLIES] = {{0}};
    ls_generate_options options = options_for(&listeners[0]);
    LS_TRY(ls_generate(context, tokenizer, prompt, PROMPT_TOKENS, &options, NULL, NULL, err));
    ls_scheduler *scheduler;
    LS_TRY(ls_scheduler_open(context, tokenizer, &scheduler, err));
    ls_status status = LS_OK;
    for (size_t i = 1; i < REPLIES && status == LS_OK; i++) {
        listeners[i].err = err;
        options = options_for(&listeners[i]);
        options.on_done = on_done;
        status = ls_scheduler_submit(scheduler, prompt, PROMPT_TOKENS - i, &options, NULL, err);
    }
    while (status == LS_OK && ls_scheduler_step(scheduler)) {
    }
    ls_scheduler_close(scheduler);
    for (size_t i = 0; i < REPLIES && status == LS_OK; i++) {
        status = listeners[i].status;
        add(digest, &listeners[i].digest, sizeof listeners[i].digest);
    }
    return status;
}

static ls_status load_and_generate(const char *path, uint64_t *digest, ls_error *err) {
    ls_model_options loading;
    ls_model_options_init(&loading);
    loading.device = "cpu";
    loading.threads = 1;
    ls_context_options sizes;
    ls_context_options_init(&sizes);
    sizes.context_length = 2 * (size_t)PROMPT_TOKENS;
    sizes.batch = PROMPT_TOKENS / 2;
    sizes.sequences = REPLIES - 1;
    sizes.threads = 1;
    ls_model *model = NULL;
    ls_context *context = NULL;
    ls_tokenizer *tokenizer = NULL;
    ls_status status = ls_model_open(path, &loading, &model, err);
    if (status == LS_OK) status = ls_context_open(model, &sizes, &context, err);
    if (status == LS_OK) status = ls_tokenizer_open(path, &tokenizer, err);
    if (status == LS_OK) status = reply(context, tokenizer, digest, err);
    ls_tokenizer_close(tokenizer);
    ls_context_close(context);
    ls_model_close(model);
    return status;
}

static ls_status follow_schema(const char *path, uint64_t *digest, ls_error *err) {
    static const char schema[] = "{\"type\": \"object\", \"properties\": {\"a\": {\"oneOf\": [{\"type\": \"string\", "
                                 "\"format\": \"email\"}, {\"type\": \"number\", \"maximum\": 5}]}}}";
    static const char text[] = "{\"a\": \"b@c.d\", \"e\": [[[[[[[[[[[[[[[[[[{\"f\": 1}";
    ls_tokenizer *tokenizer = NULL;
    ls_grammar *grammar = NULL;
    ls_matcher *matcher = NULL;
    ls_status status = ls_tokenizer_open(path, &tokenizer, err);
    if (status == LS_OK)
        status = ls_grammar_open(tokenizer, LS_GRAMMAR_JSON_SCHEMA, schema, strlen(schema), &grammar, err);
    if (status == LS_OK) status = ls_matcher_open(grammar, &matcher, err);
    for (const char *c = text; *c && status == LS_OK; c++) {
        uint32_t mask[32] = {0};
        status = ls_matcher_mask(matcher, mask, LS_COUNT(mask), err);
        add(digest, mask, sizeof mask);
        if (status == LS_OK) status = ls_matcher_accept(matcher, *c, err);
    }
    ls_matcher_close(matcher);
    ls_grammar_close(grammar);
    ls_tokenizer_close(tokenizer);
    return status;
}

static void a_grammar(void **state) {
    (void)state;
    sweep(follow_schema, "shape:tiny-gpt2:q8_0");
}

/* The shape names it: each kind of forward pass, and of cache. */
static void a_shape(void **state) { sweep(load_and_generate, *state); }

/* ---- Files ---- */

/* A Llama of one layer, whose matrices are all square but for the tied embedding. */
static const char *write_folder(void) {
    static const char *const names[] = {"embed_tokens",
                                        "norm",
                                        "layers.0.input_layernorm",
                                        "layers.0.post_attention_layernorm",
                                        "layers.0.self_attn.q_proj",
                                        "layers.0.self_attn.k_proj",
                                        "layers.0.self_attn.v_proj",
                                        "layers.0.self_attn.o_proj",
                                        "layers.0.mlp.gate_proj",
                                        "layers.0.mlp.up_proj",
                                        "layers.0.mlp.down_proj"};
    json_t *header = json_object(), *shards = json_object();
    size_t count = 0;
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        const int rows = i == 0 ? FOLDER_VOCABULARY : strstr(names[i], "norm") ? 1 : FOLDER_WIDTH;
        const json_int_t start = (json_int_t)count * (json_int_t)sizeof(float);
        count += (size_t)rows * FOLDER_WIDTH;
        char name[64];
        snprintf(name, sizeof name, "model.%s.weight", names[i]);
        json_t *shape = rows == 1 ? json_pack("[i]", FOLDER_WIDTH) : json_pack("[ii]", rows, FOLDER_WIDTH);
        json_object_set_new(header, name,
                            json_pack("{ss so s[II]}", "dtype", "F32", "shape", shape, "data_offsets", start,
                                      (json_int_t)count * (json_int_t)sizeof(float)));
        json_object_set_new(shards, name, json_string("part.safetensors"));
    }
    char *text = json_dumps(header, 0);
    FILE *part = fopen(safetensors_write_raw("part.safetensors", text, "", 0), "ab");
    assert_non_null(part);
    assert_int_equal(fwrite(check_floats(count, ORDINARY), sizeof(float), count, part), count);
    assert_int_equal(fclose(part), 0);
    free(text);
    json_decref(header);
    json_t *index = json_pack("{so}", "weight_map", shards);
    json_t *config = json_pack("{ss si si si si si sb}", "model_type", "llama", "num_hidden_layers", 1, "hidden_size",
                               FOLDER_WIDTH, "intermediate_size", FOLDER_WIDTH, "num_attention_heads", 1, "vocab_size",
                               FOLDER_VOCABULARY, "tie_word_embeddings", true);
    assert_int_equal(json_dump_file(index, model_file_path("model.safetensors.index.json"), 0), 0);
    assert_int_equal(json_dump_file(config, model_file_path("config.json"), 0), 0);
    json_decref(index);
    json_decref(config);
    return tiny_tokenizer_folder("{}");
}

static bool add_bytes(void *digest, const void *bytes, size_t count, uint64_t total) {
    (void)total;
    add(digest, bytes, count);
    return true;
}

static bool write_bytes(void *file, const void *bytes, size_t count, uint64_t total) {
    (void)total;
    return fwrite(bytes, 1, count, file) == count;
}

static ls_status quantize_to(const char *path, ls_write_fn *write, void *user, ls_error *err) {
    ls_quantize_options options;
    ls_quantize_options_init(&options);
    options.quant = "q4_0";
    options.threads = 1;
    return ls_model_quantize(path, &options, write, user, err);
}

static ls_status quantize(const char *path, uint64_t *digest, ls_error *err) {
    return quantize_to(path, add_bytes, digest, err);
}

static void a_folder_and_its_gguf(void **state) {
    (void)state;
    sweep(load_and_generate, write_folder());
    sweep(quantize, model_folder());
    FILE *file = fopen(model_file_path("model.gguf"), "wb");
    assert_non_null(file);
    assert_ok(quantize_to(model_folder(), write_bytes, file, &err));
    assert_int_equal(fclose(file), 0);
    sweep(load_and_generate, model_file_path("model.gguf"));
    sweep(quantize, model_file_path("model.gguf"));
    check_release();
}

#define SHAPE(name)                                                                                                    \
    { "a_shape " name, a_shape, NULL, NULL, "shape:tiny-" name }

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {
        model_file_test(tokenizers), cmocka_unit_test(chat_templates),
        cmocka_unit_test(a_grammar), model_file_test(a_folder_and_its_gguf),
        SHAPE("bitnet:i2_s"),        SHAPE("gemma3:q4_0"),
        SHAPE("gpt2:q8_0"),          SHAPE("qwen3.5:q4_0"),
        SHAPE("gpt-oss:mxfp4"),      SHAPE("gemma4-moe:q4_0"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
