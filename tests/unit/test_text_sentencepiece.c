#include "base/memory.h"
#include "support/tiny_tokenizer.h"
#include "tokenizer/encoder.h"

#include <lockstep/model.h>

#include <stdio.h>
#include <string.h>

static const char *gguf_of(const char *architecture) {
    const gguf_draft draft = tiny_sentencepiece_gguf(architecture);
    return gguf_write(&draft, "model.gguf");
}

static const char *metaspace(const char *options) {
    char changes[256];
    snprintf(changes, sizeof changes,
             "{'normalizer': null, 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', %s}}", options);
    return tiny_sentencepiece_folder(changes);
}

static void assert_both_encode(const char *text, uint32_t flags, const char *want) {
    assert_encodes(gguf_of("llama"), text, flags, want);
    assert_encodes(tiny_sentencepiece_folder("{}"), text, flags, want);
}

static void the_highest_score_merges_first_and_then_the_leftmost(void **state) {
    (void)state;
    assert_both_encode("abc", 0, "▁a bc");
    assert_both_encode("caaa cab", 0, "▁ c aa a▁ c ab");
    assert_both_encode("", LS_ENCODE_BOS, "<s>");
}

static void characters_without_a_token_become_bytes_or_unknown(void **state) {
    (void)state;
    assert_both_encode("a" TINY_EMOJI "\n", 0, "▁a <0xF0> <0x9F> <0xA6> <0x99> <0x0A>");
    assert_both_encode("xé\nx", 0, "▁ <unk> <0x0A> <unk>");
    assert_encodes(tiny_sentencepiece_folder("{'added_tokens': [{'id': 6, 'content': '<0x0A>', 'special': true}]}"),
                   "\n", 0, "▁ <0x0A>");
    assert_encodes(tiny_sentencepiece_folder("{'model': {'byte_fallback': false, 'fuse_unk': false}}"), "x\n", 0,
                   "▁ <unk> <unk>");

    ls_tokenizer *tokenizer = tokenizer_open(tiny_sentencepiece_folder("{'model': {'unk_token': null}}"));
    int32_t *tokens;
    size_t count;
    ls_error err;
    assert_int_equal(ls_tokenizer_encode(tokenizer, "é", strlen("é"), 0, &tokens, &count, &err), LS_ERR_ARGUMENT);
    assert_non_null(strstr(err.message, "U+00E9"));
    ls_tokenizer_close(tokenizer);
}

static void each_scheme_puts_its_own_prefixes(void **state) {
    (void)state;
    const char *text = "c<b>c<b> c<b>";
    assert_both_encode(text, 0, "▁ c <b> ▁ c <b> ▁▁ c <b>");
    assert_encodes(metaspace("'prepend_scheme': 'always', 'split': false"), text, 0, "▁ c <b> ▁ c <b> ▁ c <b>");
    assert_encodes(metaspace("'prepend_scheme': 'first', 'split': false"), text, 0, "▁ c <b> c <b> ▁ c <b>");
    assert_encodes(metaspace("'prepend_scheme': 'never', 'split': false"), text, 0, "c <b> c <b> ▁ c <b>");
    assert_encodes(gguf_of("gemma3"), text, 0, "c <b> c <b> ▁ c <b>");

    gguf_draft draft = tiny_sentencepiece_gguf("llama");
    gguf_add_number(&draft, "tokenizer.ggml.add_space_prefix", GGUF_BOOL, false);
    assert_encodes(gguf_write(&draft, "model.gguf"), "c", 0, "c");
}

static void a_normalized_token_is_found_in_normalized_text(void **state) {
    (void)state;
    const char *folder = tiny_sentencepiece_folder(
        "{'added_tokens': [{'id': 5, 'content': '<b>', 'normalized': true, 'special': true}]}");
    assert_encodes(folder, "<b>c <b> c<b>", LS_ENCODE_SPECIAL, "<b> c <b> ▁ c < b >");

    /* The template spells the first, after a space of the user's. The user spells the second. */
    ls_tokenizer *tokenizer = tokenizer_open(folder);
    const bool literal[] = {true, true, false, false, false, false, true, true, true};
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, tokenizer, SIZE_MAX);
    int32_t *tokens;
    size_t count;
    const ls_status status = ls_encoder_mixed(&encoder, ls_str_of("a <b> <b>"), literal, NULL);
    assert_int_equal(ls_encoder_finish(&encoder, status, &tokens, &count), LS_OK);
    assert_int_equal(count, 6); /* ▁a <b> ▁ < b > */
    assert_int_equal(tokens[1], TINY_TAG);
    ls_free(tokens);
    ls_tokenizer_close(tokenizer);

    tokenizer = tokenizer_open(
        tiny_sentencepiece_folder("{'added_tokens': [{'id': 5, 'content': '<b>', 'normalized': true}]}"));
    assert_true(ls_str_is(ls_vocabulary_piece(&tokenizer->vocabulary, TINY_TAG), " <b>"));
    ls_tokenizer_close(tokenizer);
}

static void the_tokens_of_phi3_strip_white_space(void **state) {
    (void)state;
    gguf_draft draft = tiny_sentencepiece_gguf("llama");
    gguf_add_string(&draft, "general.name", "Phi-3.5-mini");
    assert_encodes(gguf_write(&draft, "model.gguf"), "<b>\na<s>\n", LS_ENCODE_SPECIAL, "<b> ▁a <s> ▁ <0x0A>");
}

static void metaspace_may_split_words(void **state) {
    (void)state;
    assert_encodes(metaspace("'add_prefix_space': false, 'split': false"), "ca c", 0, "c a▁ c");
    assert_encodes(metaspace("'add_prefix_space': false"), "ca c", 0, "c a ▁ c");
}

static void plain_text_never_becomes_a_control_token(void **state) {
    (void)state;
    assert_both_encode("<s>", 0, "▁ <s >");
    assert_both_encode("<start_of_turn>", 0, "▁ <s <unk> a <unk> >");
    assert_both_encode("<s><start_of_turn><end_of_turn>", LS_ENCODE_SPECIAL | LS_ENCODE_BOS,
                       "<s> <start_of_turn> <end_of_turn>");
    assert_encodes(tiny_sentencepiece_folder("{'added_tokens': [{'id': 5, 'content': '<|a|>'}]}"), "<|a|>", 0,
                   "▁ < <unk> a <unk> >");

    model_file_write_text("config.json", "{\"eos_token_id\": 5}");
    assert_encodes(tiny_sentencepiece_folder("{}"), "<b>", 0, "▁ < b >");
}

static void assert_ends(const char *path, const char *want) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    for (int32_t id = 0; want[id]; id++) assert_int_equal(ls_tokenizer_is_end(tokenizer, id), want[id] == 'y');
    ls_tokenizer_close(tokenizer);
}

static void end_tokens_are_known_by_their_spelling(void **state) {
    (void)state;
    assert_ends(gguf_of("gemma3"), "--y-y-");
    assert_ends(tiny_sentencepiece_folder("{}"), "--y-y-");
    /* Gemma's </s> is a tag of HTML. */
    assert_ends(tiny_sentencepiece_folder("{'added_tokens': [{'id': 2, 'content': '</s>'}]}"), "----y-");
    assert_ends(tiny_sentencepiece_folder("{'added_tokens': [{'id': 3, 'content': '<|end|>'}]}"), "---y");
    assert_ends(tiny_sentencepiece_folder(
                    "{'added_tokens': [{'id': 3, 'content': '<|end|>'}, {'id': 5, 'content': '<|return|>'}]}"),
                "----yy");
}

enum { TINY_LLAMA_VOCABULARY = 515, REPLY_SIZE = 64 };

/* Whichever token a random model samples, it is a space and a number. */
static const char *folder_of_numbers(void) {
    char changes[TINY_LLAMA_VOCABULARY * sizeof ", '▁514': 514"] =
        "{'added_tokens': [], 'model': {'merges': [], 'vocab': {";
    size_t length = strlen(changes);
    for (int id = 0; id < TINY_LLAMA_VOCABULARY; id++)
        length += (size_t)snprintf(changes + length, sizeof changes - length, "%s'▁%d': %d", id ? ", " : "", id, id);
    snprintf(changes + length, sizeof changes - length, "}}}");
    return tiny_sentencepiece_folder(changes);
}

static bool append_text(void *user, const char *text, size_t length) {
    strncat(user, text, length);
    return true;
}

static ls_status sample_reply(char reply[REPLY_SIZE], size_t flags) {
    ls_tokenizer *tokenizer = tokenizer_open(folder_of_numbers());
    ls_model *model;
    ls_context *context;
    assert_int_equal(ls_model_open("shape:tiny-llama:q8_0", NULL, &model, NULL), LS_OK);
    assert_int_equal(ls_context_open(model, NULL, &context, NULL), LS_OK);
    ls_generate_options options;
    ls_generate_options_init(&options);
    options.max_tokens = 3;
    options.on_text = append_text;
    options.user = reply;
    options.flags = flags;
    const ls_status status = ls_generate(context, tokenizer, &(int32_t){TINY_BOS}, 1, &options, NULL, NULL, NULL);
    ls_context_close(context);
    ls_model_close(model);
    ls_tokenizer_close(tokenizer);
    return status;
}

static void only_a_new_text_loses_its_prefix(void **state) {
    (void)state;
    char continued[REPLY_SIZE] = "", fresh[REPLY_SIZE] = "";
    assert_int_equal(sample_reply(continued, 0), LS_OK);
    assert_int_equal(sample_reply(fresh, LS_GENERATE_NEW_TEXT), LS_OK);
    assert_int_equal(continued[0], ' ');
    assert_string_equal(fresh, continued + 1);
    assert_int_equal(sample_reply(fresh, ~(SIZE_MAX >> 1)), LS_ERR_ARGUMENT);
}

static void scores_must_be_there(void **state) {
    (void)state;
    gguf_draft draft = {0};
    gguf_add_string(&draft, "tokenizer.ggml.model", "llama");
    gguf_add_strings(&draft, "tokenizer.ggml.tokens", (const char *const[]){"a"}, 1);
    assert_tokenizer_refused(gguf_write(&draft, "model.gguf"), LS_ERR_FORMAT, "0 scores");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(the_highest_score_merges_first_and_then_the_leftmost),
        model_file_test(characters_without_a_token_become_bytes_or_unknown),
        model_file_test(each_scheme_puts_its_own_prefixes),
        model_file_test(a_normalized_token_is_found_in_normalized_text),
        model_file_test(the_tokens_of_phi3_strip_white_space),
        model_file_test(metaspace_may_split_words),
        model_file_test(plain_text_never_becomes_a_control_token),
        model_file_test(end_tokens_are_known_by_their_spelling),
        model_file_test(only_a_new_text_loses_its_prefix),
        model_file_test(scores_must_be_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
