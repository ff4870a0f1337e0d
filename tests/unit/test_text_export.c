#include "base/memory.h"
#include "support/tiny_tokenizer.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/write_gguf.h"

#include <math.h>

#define EXPORTED "exported.gguf"

enum { ROWS = 200 };

static const char *export_file(const ls_tokenizer *tokenizer, size_t rows) {
    ls_gguf_writer writer = {0};
    ls_error err;
    if (ls_tokenizer_export(tokenizer, &writer, rows, &err) != LS_OK) fail_msg("%s", err.message);
    assert_int_equal(ls_gguf_finish(&writer, NULL), LS_OK);
    const char *path = model_file_write(EXPORTED, writer.data, writer.length);
    ls_free(writer.data);
    return path;
}

static void assert_same_ids(const ls_tokenizer *source, const ls_tokenizer *copy, const char *text, uint32_t flags) {
    int32_t *want, *got;
    size_t want_count, got_count;
    assert_int_equal(ls_tokenizer_encode(source, text, strlen(text), flags, &want, &want_count, NULL), LS_OK);
    assert_int_equal(ls_tokenizer_encode(copy, text, strlen(text), flags, &got, &got_count, NULL), LS_OK);
    assert_int_equal(got_count, want_count);
    assert_memory_equal(got, want, want_count * sizeof *want);
    ls_free(want);
    ls_free(got);
}

static void assert_survives(const char *path) {
    const char *text = "abc aaa  xyz 1234(a's\n\n<|eot_id|>STOP<|eot,c<b>c <b> ca c<s><end_of_turn>";
    ls_tokenizer *source = tokenizer_open(path), *copy = tokenizer_open(export_file(source, ROWS));
    assert_same_ids(source, copy, text, 0);
    assert_same_ids(source, copy, text, LS_ENCODE_BOS | LS_ENCODE_SPECIAL);
    assert_int_equal(copy->vocabulary.count, ROWS);
    for (int32_t id = 0; id < ROWS; id++) {
        assert_int_equal(ls_tokenizer_is_end(copy, id), ls_tokenizer_is_end(source, id));
        assert_true(
            ls_str_equal(ls_vocabulary_piece(&copy->vocabulary, id), ls_vocabulary_piece(&source->vocabulary, id)));
    }
    ls_tokenizer_close(source);
    ls_tokenizer_close(copy);
}

/* -1 if the exported file lacks the key. */
static int64_t exported_id(const char *key) {
    ls_gguf *gguf;
    int64_t id = -1;
    assert_int_equal(ls_gguf_open(model_file_path(EXPORTED), &gguf, NULL), LS_OK);
    assert_int_equal(ls_gguf_get_integer(gguf, key, &id, NULL), LS_OK);
    ls_gguf_close(gguf);
    return id;
}

static void assert_exported_pre(const char *want) {
    ls_gguf *gguf;
    ls_str name = {0};
    assert_int_equal(ls_gguf_open(model_file_path(EXPORTED), &gguf, NULL), LS_OK);
    assert_int_equal(ls_gguf_get_string(gguf, "tokenizer.ggml.pre", &name, NULL), LS_OK);
    assert_true(ls_str_is(name, want));
    ls_gguf_close(gguf);
}

static void named_pre_tokenizers_survive(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"gpt-2", "gpt-2"},   {"smollm", "smollm"},    {"llama3", "llama-bpe"},
                                           {"qwen2", "qwen2"},   {"qwen35", "qwen35"},    {"gpt-4o", "gpt-4o"},
                                           {"falcon", "falcon"}, {"falcon_e", "falcon3"}, {"default", "default"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        const gguf_draft draft = tiny_tokenizer_gguf("llama", cases[i][0]);
        assert_survives(gguf_write(&draft, "model.gguf"));
        assert_exported_pre(cases[i][1]);
    }
}

static void falcon3_takes_the_name_that_llama_cpp_reads_rightly(void **state) {
    (void)state;
    /* No normal token is left that joins digits. */
    assert_survives(tiny_tokenizer_folder(
        "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Punctuation', 'behavior': 'Contiguous'}, "
        "{'type': 'ByteLevel'}, {'type': 'Digits', 'individual_digits': true}]}, 'added_tokens': [{'id': 21, "
        "'content': '12'}, "
        "{'id': 22, 'content': '34'}, {'id': 23, 'content': '1234'}, {'id': 24, 'content': '23'}]}"));
    assert_exported_pre("falcon");
}

static void a_folder_keeps_its_roles_and_all_its_ends(void **state) {
    (void)state;
    model_file_write_text("tokenizer_config.json",
                          "{\"bos_token\": \"<|im_start|>\", \"pad_token\": null, "
                          "\"eos_token\": {\"content\": \"<|im_end|>\"}, \"unk_token\": \"STOP\"}");
    model_file_write_text("generation_config.json", "{\"eos_token_id\": [0, 3, 5], \"pad_token_id\": 1}");
    assert_survives(tiny_tokenizer_folder("{}"));
    assert_exported_pre("gpt-2");
    assert_int_equal(exported_id("tokenizer.ggml.bos_token_id"), TINY_IM_START);
    assert_int_equal(exported_id("tokenizer.ggml.eos_token_id"), TINY_IM_END);
    assert_int_equal(exported_id("tokenizer.ggml.eot_token_id"), TINY_STOP);
    assert_int_equal(exported_id("tokenizer.ggml.unknown_token_id"), TINY_STOP);
    assert_int_equal(exported_id("tokenizer.ggml.padding_token_id"), -1);
}

static void sentencepiece_survives(void **state) {
    (void)state;
    const gguf_draft draft = tiny_sentencepiece_gguf("gemma3");
    assert_survives(gguf_write(&draft, "model.gguf"));
    model_file_write_text("config.json", "{\"eos_token_id\": 2}");
    assert_survives(tiny_sentencepiece_folder("{}"));
    assert_survives(
        tiny_sentencepiece_folder("{'model': {'merges': ['a ▁', '▁ ▁', '▁ a', 'a a', 'a b', 'b c', '< s']}}"));
    assert_survives(tiny_sentencepiece_folder("{'normalizer': null, 'pre_tokenizer': {'type': 'Metaspace', "
                                              "'replacement': '▁', 'prepend_scheme': 'first', 'split': false}}"));
    assert_survives(tiny_sentencepiece_folder("{'model': {'merges': ['a a']}}")); /* scores would also merge "bc" */
    assert_survives(tiny_sentencepiece_folder("{'added_tokens': [{'id': 5, 'content': '<b>', 'normalized': true}]}"));
}

/* Gemma 3 1B has no row for its image token. */
static void an_added_token_without_a_row_is_left_out(void **state) {
    (void)state;
    ls_tokenizer *source =
        tokenizer_open(tiny_tokenizer_folder("{'added_tokens': [{'id': 124, 'content': '<image>'}]}"));
    ls_tokenizer *copy = tokenizer_open(export_file(source, 124));
    assert_int_equal(source->vocabulary.count, 125);
    assert_int_equal(copy->vocabulary.count, 124);
    ls_tokenizer_close(source);
    ls_tokenizer_close(copy);
}

/* NAN stands for no default. */
static void assert_default(const ls_tokenizer *tokenizer, const char *name, float want) {
    double value = 0;
    assert_int_equal(ls_tokenizer_sampling_default(tokenizer, name, &value), !isnan(want));
    assert_true(isnan(want) || value == want);
}

static void sampling_defaults_are_those_of_transformers_and_survive(void **state) {
    (void)state;
    static const char *const names[] = {"temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty"};
    static const struct {
        const char *config;
        float values[LS_COUNT(names)];
    } cases[] = {{"{}", {NAN, NAN, NAN, NAN, NAN, NAN}},
                 {"{\"temperature\": 0.6, \"repetition_penalty\": 1.1}", {NAN, NAN, NAN, NAN, 1.1F, NAN}},
                 {"{\"do_sample\": false, \"temperature\": 0.6}", {0, NAN, NAN, NAN, NAN, NAN}},
                 {"{\"do_sample\": true, \"top_p\": null, \"presence_penalty\": 1.5}", {1, 50, NAN, NAN, NAN, 1.5F}},
                 {"{\"do_sample\": true, \"temperature\": 0.6, \"top_k\": -1, \"top_p\": 0.9, \"min_p\": 0.1}",
                  {0.6F, 0, 0.9F, 0.1F, NAN, NAN}}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        model_file_write_text("generation_config.json", cases[i].config);
        ls_tokenizer *source = tokenizer_open(tiny_tokenizer_folder("{}"));
        ls_tokenizer *copy = tokenizer_open(export_file(source, ROWS));
        for (size_t j = 0; j < LS_COUNT(names); j++) {
            assert_default(source, names[j], cases[i].values[j]);
            assert_default(copy, names[j], cases[i].values[j]);
        }
        ls_tokenizer_close(source);
        ls_tokenizer_close(copy);
    }
}

static void gguf_penalizes_within_a_window(void **state) {
    (void)state;
    static const float cases[][3] = {
        {NAN, 2, 64}, {8, 2, 8}, {-1, 2, NAN}, {0, NAN, NAN}}; /* last_n, then what is read */
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        gguf_draft draft = tiny_tokenizer_gguf("llama", "gpt-2");
        gguf_add_number(&draft, "general.sampling.penalty_repeat", GGUF_F32, 2);
        if (!isnan(cases[i][0])) gguf_add_number(&draft, "general.sampling.penalty_last_n", GGUF_I32, cases[i][0]);
        ls_tokenizer *tokenizer = tokenizer_open(gguf_write(&draft, "model.gguf"));
        assert_default(tokenizer, "repeat_penalty", cases[i][1]);
        assert_default(tokenizer, "repeat_window", cases[i][2]);
        ls_tokenizer_close(tokenizer);
    }
}

static void bad_sampling_defaults_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"{\"do_sample\": 1}", "do_sample"},
                                           {"{\"temperature\": \"1\"}", "temperature"},
                                           {"{\"top_k\": 1.5}", "top_k"},
                                           {"{\"top_p\": 2}", "top_p"},
                                           {"{\"repetition_penalty\": 0}", "repetition_penalty"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        model_file_write_text("generation_config.json", cases[i][0]);
        assert_tokenizer_refused(tiny_tokenizer_folder("{}"), LS_ERR_FORMAT, cases[i][1]);
    }
    gguf_draft draft = tiny_tokenizer_gguf("llama", "gpt-2");
    gguf_add_number(&draft, "general.sampling.temp", GGUF_F32, NAN);
    assert_tokenizer_refused(gguf_write(&draft, "model.gguf"), LS_ERR_FORMAT, "general.sampling.temp");
}

static uint64_t hash_of(const char *path) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    const uint64_t hash = ls_tokenizer_hash(tokenizer);
    ls_tokenizer_close(tokenizer);
    return hash;
}

static void the_hash_follows_the_content_and_not_the_path(void **state) {
    (void)state;
    const uint64_t plain = hash_of(tiny_tokenizer_folder("{}"));
    static const char *const changes[] = {"{'normalizer': {'type': 'NFC'}}", "{'pre_tokenizer': {'use_regex': false}}",
                                          "{'model': {'ignore_merges': true}}", "{'model': {'merges': ['a b']}}",
                                          "{'model': {'vocab': {'zz': 124}}}"};
    for (size_t i = 0; i < LS_COUNT(changes); i++) assert_true(hash_of(tiny_tokenizer_folder(changes[i])) != plain);
    static const char *const configs[] = {"{\"eos_token_id\": [-1, 5]}", "{\"suppress_tokens\": [7]}",
                                          "{\"repetition_penalty\": 2, \"bad_words_ids\": [[7]]}"};
    for (size_t i = 0; i < LS_COUNT(configs); i++) {
        model_file_write_text("generation_config.json", configs[i]);
        assert_true(hash_of(tiny_tokenizer_folder("{}")) != plain);
    }
    ls_tokenizer *source = tokenizer_open(model_folder());
    assert_int_equal(hash_of(export_file(source, source->vocabulary.count)), ls_tokenizer_hash(source));
    ls_tokenizer_close(source);
}

static void assert_not_exported(const char *path, size_t rows, ls_status status, const char *cause) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    ls_gguf_writer writer = {0};
    ls_error err;
    assert_int_equal(ls_tokenizer_export(tokenizer, &writer, rows, &err), status);
    assert_non_null(strstr(err.message, cause));
    ls_free(writer.data);
    ls_tokenizer_close(tokenizer);
}

static void what_gguf_cannot_hold_is_refused(void **state) {
    (void)state;
    assert_not_exported(tiny_tokenizer_folder("{}"), 10, LS_ERR_FORMAT, "only 10");
    static const char *const cases[][2] = {
        {"{'pre_tokenizer': {'use_regex': false}}", "no name"},
        {"{'normalizer': {'type': 'NFC'}}", "no name"},
        {"{'model': {'ignore_merges': true}}", "no name"},
        {"{'added_tokens': [{'id': 0, 'content': 'L', 'lstrip': true}]}", "strips"},
        {"{'added_tokens': [{'id': 0, 'content': 'W', 'single_word': true}]}", "single_word"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_not_exported(tiny_tokenizer_folder(cases[i][0]), ROWS, LS_ERR_UNSUPPORTED, cases[i][1]);
    assert_not_exported(tiny_sentencepiece_folder("{'pre_tokenizer': {'type': 'Digits'}}"), ROWS, LS_ERR_UNSUPPORTED,
                        "splits");
    assert_not_exported(tiny_sentencepiece_folder("{'model': {'byte_fallback': false}}"), ROWS, LS_ERR_UNSUPPORTED,
                        "spells");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(named_pre_tokenizers_survive),
        model_file_test(falcon3_takes_the_name_that_llama_cpp_reads_rightly),
        model_file_test(a_folder_keeps_its_roles_and_all_its_ends),
        model_file_test(sentencepiece_survives),
        model_file_test(an_added_token_without_a_row_is_left_out),
        model_file_test(sampling_defaults_are_those_of_transformers_and_survive),
        model_file_test(gguf_penalizes_within_a_window),
        model_file_test(bad_sampling_defaults_are_refused),
        model_file_test(the_hash_follows_the_content_and_not_the_path),
        model_file_test(what_gguf_cannot_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
