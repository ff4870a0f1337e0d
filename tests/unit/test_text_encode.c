#include "base/memory.h"
#include "support/tiny_tokenizer.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/encoder.h"

#include <stdio.h>

static const char *gguf_with(const char *pre) {
    const gguf_draft draft = tiny_tokenizer_gguf("llama", pre);
    return gguf_write(&draft, "model.gguf");
}

static const char *folder_with_split(const char *regex) {
    char changes[256];
    snprintf(changes, sizeof changes,
             "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', 'behavior': 'Isolated', "
             "'pattern': {'Regex': '%s'}}, {'type': 'ByteLevel', 'use_regex': false}]}}",
             regex);
    return tiny_tokenizer_folder(changes);
}

static void the_alphabet_reads_what_it_spells(void **state) {
    (void)state;
    for (int value = 0; value < LS_BYTE_VALUES; value++) {
        const char byte = (char)value;
        char letter[LS_MAX_LETTER];
        ls_str rest = {letter, ls_alphabet_spell(letter, (ls_str){&byte, 1})};
        assert_int_equal(ls_alphabet_read(&rest), value);
        assert_int_equal(rest.length, 0);
    }
    assert_int_equal(ls_alphabet_read(&(ls_str){" ", 1}), -1);
}

static void merges_go_by_rank_and_then_from_the_left(void **state) {
    (void)state;
    assert_encodes(gguf_with("gpt-2"), "abc,aaa,aaaaaaa", 0, "a bc , aa a , aaaa aa a");
    assert_encodes(tiny_tokenizer_folder("{}"), "abc,aaa,aaaaaaa", 0, "a bc , aa a , aaaa aa a");
    assert_encodes(tiny_tokenizer_folder("{'model': {'merges': [['a', 'b'], ['b', 'c']]}}"), "abc", 0, "ab c");
    assert_encodes(tiny_tokenizer_folder("{}"), "", 0, "");
}

static void whole_words_skip_merging(void **state) {
    (void)state;
    assert_encodes(tiny_tokenizer_folder("{}"), "xyz", 0, "x y z");
    assert_encodes(tiny_tokenizer_folder("{'model': {'ignore_merges': true}}"), "xyz", 0, "xyz");
}

static void each_named_pre_tokenizer_splits_its_own_way(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"gpt-2", "1234 ( a 's"},      {"smollm", "1 2 3 4 ( a 's"},   {"llama-bpe", "12 3 4 (a 's"},
        {"falcon", "12 3 4 ( a ' s"},  {"falcon3", "1 2 3 4 ( a ' s"}, {"falcon_e", "1 2 3 4 ( a ' s"},
        {"default", "12 3 4 ( a ' s"}, {"tekken", "1 2 3 4 (a 's"},    {"qwen2", "1 2 3 4 (a 's"},
        {"qwen35", "1 2 3 4 (a 's"},   {"gpt-4o", "12 3 4 (a 's"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) assert_encodes(gguf_with(cases[i][0]), "1234(a's", 0, cases[i][1]);
}

static void the_architecture_decides_where_no_pre_tokenizer_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"bitnet", "12 3 4 (a"},
                                           {"bitnet-25", "12 3 4 (a"},
                                           {"bitnet-b1.58", "12 3 4 (a"},
                                           {"gpt2", "1234 ( a"},
                                           {"qwen2", "1 2 3 4 (a"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        const gguf_draft draft = tiny_tokenizer_gguf(cases[i][0], NULL);
        assert_encodes(gguf_write(&draft, "model.gguf"), "1234(a", 0, cases[i][1]);
    }
}

static void a_known_vocabulary_decides_before_the_architecture(void **state) {
    (void)state;
    enum { LLAMA3_BOS = 128000 };
    static const char *const tokens[] = {"1", "11", "1111"};
    ls_gguf_writer writer = {0};
    ls_gguf_put_text(&writer, "general.architecture", "gpt2");
    ls_gguf_put_text(&writer, "tokenizer.ggml.model", "gpt2");
    ls_gguf_put_u32(&writer, "tokenizer.ggml.bos_token_id", LLAMA3_BOS);
    ls_gguf_put_array(&writer, "tokenizer.ggml.tokens", LS_GGUF_STRING, LLAMA3_BOS + 1);
    for (size_t id = 0; id <= LLAMA3_BOS; id++) {
        const char *token = id < LS_COUNT(tokens) ? tokens[id] : id == LLAMA3_BOS ? "<|begin_of_text|>" : "";
        ls_gguf_add_string(&writer, token, strlen(token));
    }
    ls_gguf_put_array(&writer, "tokenizer.ggml.merges", LS_GGUF_STRING, 2);
    ls_gguf_add_string(&writer, "1 1", strlen("1 1"));
    ls_gguf_add_string(&writer, "11 11", strlen("11 11"));
    assert_int_equal(ls_gguf_finish(&writer, NULL), LS_OK);
    assert_encodes(model_file_write("model.gguf", writer.data, writer.length), "1111", LS_ENCODE_BOS,
                   "<|begin_of_text|> 11 1 1");
    ls_free(writer.data);
}

static void unknown_gguf_keys_are_refused_unless_they_are_off(void **state) {
    (void)state;
    static const char *const keys[] = {"tokenizer.ggml.normalizer.lowercase", "general.sampling.mirostat",
                                       "general.sampling.xtc_probability"};
    for (size_t i = 0; i < 2 * LS_COUNT(keys); i++) {
        gguf_draft draft = tiny_tokenizer_gguf("llama", "gpt-2");
        gguf_add_number(&draft, keys[i / 2], GGUF_U32, (double)(i % 2));
        if (i % 2)
            assert_tokenizer_refused(gguf_write(&draft, "model.gguf"), LS_ERR_UNSUPPORTED, keys[i / 2]);
        else
            assert_encodes(gguf_write(&draft, "model.gguf"), "ab", 0, "ab");
    }
}

static void settings_that_cannot_be_followed_are_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {{"tokenizer_config.json", "split_special_tokens", "true"},
                                           {"tokenizer_config.json", "add_prefix_space", "true"},
                                           {"generation_config.json", "stop_strings", "\"ab\""}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        char json[64];
        snprintf(json, sizeof json, "{\"%s\": %s}", cases[i][1], cases[i][2]);
        model_file_write_text(cases[i][0], json);
        assert_tokenizer_refused(tiny_tokenizer_folder("{}"), LS_ERR_UNSUPPORTED, cases[i][1]);
        model_file_write_text(cases[i][0], "{\"num_beams\": 1, \"no_repeat_ngram_size\": 0, \"max_length\": 20}");
        assert_encodes(model_folder(), "ab", 0, "ab");
    }
}

static void a_folder_adds_tokens_in_its_other_files(void **state) {
    (void)state;
    const char *folder = tiny_tokenizer_folder("{}");
    model_file_write_text("added_tokens.json", "{\"<a>\": 124}");
    model_file_write_text("special_tokens_map.json", "{\"pad_token\": \"<p>\", \"unk_token\": \"!\"}");
    assert_encodes(folder, "<a><p><r>", LS_ENCODE_SPECIAL, "<a> <p> < r >");
    assert_encodes(folder, "<a><p>!", 0, "<a> < p > !");
    model_file_write_text("tokenizer_config.json", "{\"added_tokens_decoder\": {\"124\": {\"content\": \"<r>\"}}}");
    assert_encodes(folder, "<a><r>", LS_ENCODE_SPECIAL, "< a > <r>");
}

static void qwen_composes_its_text(void **state) {
    (void)state;
    assert_encodes(gguf_with("qwen2"), "\u212A", 0, "K"); /* the Kelvin sign */
    assert_encodes(tiny_tokenizer_folder("{'normalizer': {'type': 'NFC'}}"), "\u212A", 0, "K");

    static const char *const cases[][2] = {{"e\u0301e", "\u00E9e"},
                                           {"s\u0307\u0323", "\u1E69"},                    /* marks are put in order, */
                                           {"x\u0301\u0300\u0323", "x\u0323\u0301\u0300"}, /* but not within a class */
                                           {"\u0958", "\u0915\u093C"}, /* excluded from composition */
                                           {"\u1100\u1161\u11A8", "\uAC01"},
                                           {"\uAC00\u11A7", "\uAC00\u11A7"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_normalizing memory = {0};
        ls_segment input = {ls_str_of(cases[i][0]), NULL};
        assert_int_equal(ls_normalize(&(ls_normalizer){.nfc = true}, &memory, &input, NULL), LS_OK);
        assert_true(ls_str_is(input.text, cases[i][1]));
        ls_normalizing_release(&memory);
    }
}

static void added_tokens_may_strip_white_space(void **state) {
    (void)state;
    const char *folder = tiny_tokenizer_folder("{'added_tokens': [{'id': 0, 'content': 'L', 'lstrip': true}, "
                                               "{'id': 1, 'content': 'R', 'rstrip': true}]}");
    assert_encodes(folder, "b\u3000\nL b R\u3000\nb R L", 0, "b L Ġ b Ġ R b Ġ R L");
}

static void the_mongolian_vowel_separator_is_no_space(void **state) {
    (void)state;
    assert_encodes(gguf_with("gpt-2"), " \xE1\xA0\x8Ex", 0, "Ġá ł İ x");
}

static void control_tokens_are_parsed_only_on_request(void **state) {
    (void)state;
    const char *path = gguf_with("llama-bpe");
    assert_encodes(path, "a<|eot_id|><|eot_,STOP", LS_ENCODE_SPECIAL, "a <|eot_id|> <|eot _ , STOP");
    assert_encodes(path, "STOP<|eot_id|>", 0, "ST OP <|eot _ i d | >");
}

static void bos_comes_once_and_only_where_the_model_wants_it(void **state) {
    (void)state;
    assert_encodes(gguf_with("gpt-2"), "a", LS_ENCODE_BOS, "a");
    assert_encodes(gguf_with("llama-bpe"), "a", LS_ENCODE_BOS, "<|begin_of_text|> a");
    assert_encodes(gguf_with("llama-bpe"), "<|begin_of_text|>a", LS_ENCODE_BOS | LS_ENCODE_SPECIAL,
                   "<|begin_of_text|> a");

    gguf_draft draft = tiny_tokenizer_gguf("llama", "llama-bpe");
    gguf_add_number(&draft, "tokenizer.ggml.add_bos_token", GGUF_BOOL, false);
    assert_encodes(gguf_write(&draft, "model.gguf"), "a", LS_ENCODE_BOS, "a");

    const char *folder = tiny_tokenizer_folder(
        "{'post_processor': {'type': 'Sequence', 'processors': [{'type': 'ByteLevel'}, {'type': 'TemplateProcessing', "
        "'single': [{'SpecialToken': {'id': 'B'}}, {'Sequence': {'id': 'A'}}], 'special_tokens': {'B': {'ids': "
        "[0]}}}]}}");
    assert_encodes(folder, "a", LS_ENCODE_BOS, "<|begin_of_text|> a");
}

static void nul_is_text(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("gpt-2"));
    int32_t *tokens;
    size_t count;
    assert_int_equal(ls_tokenizer_encode(tokenizer, "a\0b", 3, LS_ENCODE_SPECIAL, &tokens, &count, NULL), LS_OK);
    assert_spelled(tokens, count, "a Ā b");
    ls_tokenizer_close(tokenizer);
}

static void text_is_never_dropped(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"ab\x04", "byte 0x04"}, {"ab\xC3", "offset 2"}, {"\xED\xA0\x80", "UTF-8"}};
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("gpt-2"));
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        int32_t *tokens;
        size_t count;
        ls_error err;
        const char *text = cases[i][0];
        assert_int_equal(ls_tokenizer_encode(tokenizer, text, strlen(text), 0, &tokens, &count, &err), LS_ERR_ARGUMENT);
        assert_non_null(strstr(err.message, cases[i][1]));
        assert_null(tokens);
    }
    ls_tokenizer_close(tokenizer);
    assert_encodes(tiny_tokenizer_folder("{'model': {'unk_token': 'xyz'}}"), "ab\x04\x04", 0, "ab xyz xyz");
}

static ls_bytes repeat(const char *unit, size_t times) {
    ls_bytes text = {0};
    for (size_t i = 0; i < times; i++) assert_int_equal(ls_bytes_append(&text, unit, strlen(unit), NULL), LS_OK);
    return text;
}

/* At this length, quadratic work would take minutes. */
static size_t count_tokens_of_run(const char *path, const char *unit) {
    const ls_bytes text = repeat(unit, 100000);
    ls_tokenizer *tokenizer = tokenizer_open(path);
    int32_t *tokens;
    size_t count;
    assert_int_equal(ls_tokenizer_encode(tokenizer, text.data, text.length, LS_ENCODE_SPECIAL, &tokens, &count, NULL),
                     LS_OK);
    ls_free(tokens);
    ls_free(text.data);
    ls_tokenizer_close(tokenizer);
    return count;
}

static void long_runs_are_merged_like_short_ones(void **state) {
    (void)state;
    static const char *const names[] = {"smollm", "llama-bpe", "falcon", "qwen2", "qwen35", "gpt-4o"};
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        assert_int_equal(count_tokens_of_run(gguf_with(names[i]), "\n"), 50000);
        assert_int_equal(count_tokens_of_run(gguf_with(names[i]), " "), 50000);
        assert_int_equal(count_tokens_of_run(gguf_with(names[i]), "a"), 25000);
        assert_int_equal(count_tokens_of_run(gguf_with(names[i]), "A"), 100000);
        assert_int_equal(count_tokens_of_run(gguf_with(names[i]), "<"), 100000);
    }
    assert_int_equal(count_tokens_of_run(folder_with_split("(?:a|bc)+"), "a"),
                     25000); /* more than the JIT's stack holds */

    const char *composing = tiny_tokenizer_folder("{'normalizer': {'type': 'NFC'}, 'model': {'unk_token': 'xyz'}}");
    assert_int_equal(count_tokens_of_run(composing, "\u0301\u0323"), 400000); /* marks that are out of order */
}

static void long_runs_are_merged_by_sentencepiece(void **state) {
    (void)state;
    const gguf_draft draft = tiny_sentencepiece_gguf("llama");
    for (int is_gguf = 0; is_gguf < 2; is_gguf++) {
        const char *path = is_gguf ? gguf_write(&draft, "model.gguf") : tiny_sentencepiece_folder("{}");
        assert_int_equal(count_tokens_of_run(path, "\n"), 100001);
        assert_int_equal(count_tokens_of_run(path, " "), 50001);
        assert_int_equal(count_tokens_of_run(path, "a"), 50001);
        assert_int_equal(count_tokens_of_run(path, "\u0301\u0323"), 2);
    }
}

static void assert_limit_is_exact(const char *path, const char *unit, size_t times) {
    const ls_bytes text = repeat(unit, times);
    ls_tokenizer *t = tokenizer_open(path);
    int32_t *want, *got;
    size_t limit, count;
    const uint32_t flags = LS_ENCODE_BOS | LS_ENCODE_SPECIAL;
    assert_int_equal(ls_tokenizer_encode(t, text.data, text.length, flags, &want, &limit, NULL), LS_OK);
    assert_int_equal(ls_tokenizer_encode_within(t, text.data, text.length, flags, limit, &got, &count, NULL), LS_OK);
    assert_int_equal(count, limit);
    assert_memory_equal(got, want, count * sizeof *got);
    ls_free(want);
    ls_free(got);
    assert_int_equal(ls_tokenizer_encode_within(t, text.data, text.length, flags, limit - 1, &got, &count, NULL),
                     LS_ERR_CONTEXT);
    assert_null(got);
    ls_free(text.data);
    ls_tokenizer_close(t);
}

static void a_limit_refuses_only_what_passes_it(void **state) {
    (void)state;
    static const char *const units[] = {"a", " ", "abc a", "<s>", "\u212A", "\u0301\u0323", "c\U0001F999"};
    const char *composing = "{'normalizer': {'type': 'NFC'}, 'model': {'unk_token': 'xyz', 'fuse_unk': true}}";
    for (size_t i = 0; i < LS_COUNT(units); i++)
        for (size_t times = 7; times < 100000; times *= 10000) {
            assert_limit_is_exact(tiny_tokenizer_folder(composing), units[i], times);
            assert_limit_is_exact(tiny_sentencepiece_folder("{}"), units[i], times);
        }
}

/* Working memory shows how much of the text was merged, and how much normalized. */
static void assert_refused_early(const char *path, const char *unit, size_t limit) {
    const ls_bytes text = repeat(unit, 500000);
    ls_tokenizer *tokenizer = tokenizer_open(path);
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, tokenizer, limit);
    assert_int_equal(ls_encoder_text(&encoder, ls_bytes_str(&text), true, NULL), LS_ERR_CONTEXT);
    assert_in_range(encoder.encoding.scratch.capacity, 0, 1000);
    if (tokenizer->normalizer.nfc) assert_int_equal(encoder.normalizing.normalized.capacity, 0);
    int32_t *tokens;
    size_t count;
    ls_encoder_finish(&encoder, LS_ERR_CONTEXT, &tokens, &count);
    ls_free(text.data);
    ls_tokenizer_close(tokenizer);
}

static void a_text_past_the_limit_is_not_merged_whole(void **state) {
    (void)state;
    static const char *const units[] = {"a", " ", "abc a", "cs"};
    for (size_t i = 0; i < LS_COUNT(units); i++) {
        assert_refused_early(gguf_with("llama-bpe"), units[i], 100000);
        assert_refused_early(tiny_sentencepiece_folder("{}"), units[i], 100000);
    }
    assert_refused_early(tiny_tokenizer_folder("{'model': {'vocab': {'ĊĊĠĠĠĠĠĠĠĠĠĠĠĠĠĠ': 124}}}"), "\n", 100000);
    assert_refused_early(gguf_with("qwen2"), "\u0301\u0323", 1000);
}

static void pieces_are_the_bytes_that_tokens_stand_for(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("gpt-2"));
    size_t length;
    assert_memory_equal(ls_tokenizer_piece(tokenizer, TINY_USER_TOKEN, &length), "<|eot", strlen("<|eot"));
    assert_int_equal(length, strlen("<|eot"));
    const int32_t empty[] = {TINY_EOT, -1, INT32_MAX};
    for (size_t i = 0; i < LS_COUNT(empty); i++) {
        assert_non_null(ls_tokenizer_piece(tokenizer, empty[i], &length));
        assert_int_equal(length, 0);
    }
    assert_false(ls_tokenizer_is_end(tokenizer, -1));
    ls_tokenizer_close(tokenizer);
}

static void assert_stop_ends_a_reply(const char *file, const char *json, bool ends) {
    model_file_write_text(file, json);
    ls_tokenizer *tokenizer = tokenizer_open(tiny_tokenizer_folder("{}"));
    assert_int_equal(ls_tokenizer_is_end(tokenizer, TINY_STOP), ends);
    ls_tokenizer_close(tokenizer);
}

static void decoding_gives_valid_text_and_control_tokens_on_request(void **state) {
    (void)state;
    static const char source[] = "<|im_end|>a\xE1\xA0\x8E";
    static const char *const wanted[] = {"a\xE1\xA0\x8E", source, "a\xEF\xBF\xBD"};
    ls_tokenizer *tokenizer = tokenizer_open(tiny_tokenizer_folder("{}"));
    int32_t *tokens;
    size_t count, length;
    assert_int_equal(ls_tokenizer_encode(tokenizer, source, strlen(source), LS_ENCODE_SPECIAL, &tokens, &count, NULL),
                     LS_OK);
    for (size_t i = 0; i < LS_COUNT(wanted); i++) { /* the last is cut inside a character */
        char *text;
        assert_int_equal(ls_tokenizer_decode(tokenizer, tokens, count - (i == 2), i == 1 ? LS_DECODE_SPECIAL : 0, &text,
                                             &length, NULL),
                         LS_OK);
        assert_string_equal(text, wanted[i]);
        assert_int_equal(length, strlen(text));
        ls_free(text);
    }
    ls_free(tokens);
    ls_tokenizer_close(tokenizer);
}

static void a_folder_names_its_end_tokens_in_three_files(void **state) {
    (void)state;
    assert_stop_ends_a_reply("config.json", "{\"eos_token_id\": 5}", true);
    assert_stop_ends_a_reply("generation_config.json", "{\"eos_token_id\": [-1, 9999, 5]}", true);
    assert_stop_ends_a_reply("generation_config.json", "{\"stop_strings\": [\"STOP\"]}", true);
    assert_stop_ends_a_reply("generation_config.json", "{\"eos_token_id\": 1}", false);
    assert_stop_ends_a_reply("tokenizer_config.json", "{\"eos_token\": \"STOP\"}", true);
    assert_stop_ends_a_reply("tokenizer_config.json", "{\"eos_token\": {\"content\": \"STOP\"}}", true);
}

static void unsupported_files_are_refused_by_name(void **state) {
    (void)state;
    assert_tokenizer_refused("shape:bitnet-3b:i2_s", LS_ERR_ARGUMENT, "no known shape");
    assert_tokenizer_refused(gguf_with("viking"), LS_ERR_UNSUPPORTED, "viking");
    assert_tokenizer_refused(gguf_with(NULL), LS_ERR_UNSUPPORTED, "tokenizer.ggml.pre");
    static const char *const families[][2] = {{"rwkv", "rwkv"}, {"none", "no tokenizer"}};
    for (size_t i = 0; i < LS_COUNT(families); i++) {
        gguf_draft draft = {0};
        gguf_add_string(&draft, "tokenizer.ggml.model", families[i][0]);
        assert_tokenizer_refused(gguf_write(&draft, "model.gguf"), LS_ERR_UNSUPPORTED, families[i][1]);
    }

    assert_tokenizer_refused(model_folder(), LS_ERR_IO, "tokenizer.json");
}

static void unsupported_json_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{'model': {'type': 'WordLevel'}}", "WordLevel"},
        {"{'model': {'type': 'Unigram', 'byte_fallback': true}}", "Lockstep cannot follow"},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFKC'}]}}", "NFKC"},
        {"{'normalizer': {'type': 'Prepend', 'prepend': '▁'}}", "either"},
        {"{'pre_tokenizer': null}", "ByteLevel"},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "Metaspace"},
        {"{'pre_tokenizer': {'add_prefix_space': true}}", "add_prefix_space"},
        {"{'pre_tokenizer': {'type': 'Split', 'behavior': 'Removed'}}", "Removed"},
        {"{'added_tokens': [{'id': 0, 'content': 'L', 'lowercase': true}]}", "lowercase"},
        {"{'pre_tokenizer': {'use_nfkc': true}}", "use_nfkc"},
        {"{'model': {'max_word': 3}}", "max_word"},
        {"{'filter': {'type': 'Any'}}", "filter"},
        {"{'decoder': {'type': 'WordPiece'}}", "WordPiece"},
        {"{'post_processor': {'type': 'Reversal'}}", "Reversal"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_tokenizer_refused(tiny_tokenizer_folder(cases[i][0]), LS_ERR_UNSUPPORTED, cases[i][1]);

    static const char *const patterns[] = {"\\\\h+", "a$", "[a[b]]", "[a&&b]",     "a{1,3}+",       "(?m:.)",
                                           "a*",     "(a", "a\\\\",  "(*ACCEPT)a", "\\\\pL\\\\C{1}"};
    for (size_t i = 0; i < LS_COUNT(patterns); i++)
        assert_tokenizer_refused(folder_with_split(patterns[i]), LS_ERR_UNSUPPORTED, "pattern");
}

/* One backtracks exponentially. The others read to the end of the text for each match, or for each start. */
static void a_pattern_cannot_work_without_bound(void **state) {
    (void)state;
    static const char *const patterns[] = {"(a|aa)+\\\\d", "a+\\\\d|a", "a(?=a*\\\\d)"};
    const ls_bytes text = repeat("a", 2000);
    for (size_t i = 0; i < LS_COUNT(patterns); i++) {
        ls_tokenizer *tokenizer = tokenizer_open(folder_with_split(patterns[i]));
        int32_t *tokens;
        size_t count;
        ls_error err;
        assert_int_equal(ls_tokenizer_encode(tokenizer, text.data, text.length, 0, &tokens, &count, &err),
                         LS_ERR_UNSUPPORTED);
        assert_non_null(strstr(err.message, "too much work"));
        ls_tokenizer_close(tokenizer);
    }
    ls_free(text.data);
}

static void damaged_json_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"{'model': null}", "model"},
                                           {"{'model': {'vocab': {'a': -1}}}", "id"},
                                           {"{'added_tokens': [{'id': 1e12, 'content': 'a'}]}", "id"},
                                           {"{'model': {'merges': null}}", "merges"},
                                           {"{'model': {'merges': ['ab']}}", "pair"},
                                           {"{'model': {'merges': [['a', 'b', 'c']]}}", "merges"},
                                           {"{'model': {'vocab': {'a': 1.5}}}", "id"},
                                           {"{'model': {'vocab': {'a': 2097152}}}", "id"},
                                           {"{'model': {'merges': ['q r']}}", "\"q r\""}};
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_tokenizer_refused(tiny_tokenizer_folder(cases[i][0]), LS_ERR_FORMAT, cases[i][1]);
}

#define SMALLEST(vocab)                                                                                                \
    "{\"model\": {\"merges\": [], \"vocab\": {" vocab "}},\r\n\t\"pre_tokenizer\": "                                   \
    "{\"type\": \"Metaspace\", \"replacement\": \"\\u2581\"}}"

static void spellings_may_hold_any_escape(void **state) {
    (void)state;
    model_file_write_text("tokenizer.json", "\xEF\xBB\xBF" SMALLEST("\"\\u0000\\ud83E\\uDD99\\n\\\"}\\/\\\\\" : 0"));
    ls_tokenizer *tokenizer = tokenizer_open(model_folder());
    static const char want[] = "\0" TINY_EMOJI "\n\"}/\\";
    size_t length;
    assert_memory_equal(ls_tokenizer_piece(tokenizer, 0, &length), want, sizeof want - 1);
    assert_int_equal(length, sizeof want - 1);
    ls_tokenizer_close(tokenizer);

    static const char *const damaged[] = {SMALLEST("\"\\ud83E\": 0"),
                                          SMALLEST("\"\\udd99\": 0"),
                                          SMALLEST("\"\\u00\": 0"),
                                          SMALLEST("\"\\x\": 0"),
                                          SMALLEST("\"a\": 0,"),
                                          SMALLEST("\"a\": 0 \"b\": 1"),
                                          SMALLEST("")};
    for (size_t i = 0; i < LS_COUNT(damaged); i++) {
        model_file_write_text("tokenizer.json", damaged[i]);
        assert_tokenizer_refused(model_folder(), LS_ERR_FORMAT, "vocabulary");
    }
}

static void json_that_is_cut_anywhere_is_refused(void **state) {
    (void)state;
    static const char text[] = SMALLEST("\"\\u0041\": 0, \"b\": 1");
    for (size_t length = 1; length < strlen(text); length++) {
        model_file_write("tokenizer.json", text, length);
        assert_tokenizer_refused(model_folder(), LS_ERR_FORMAT, "download it again");
    }
}

static void a_null_path_is_refused(void **state) {
    (void)state;
    ls_tokenizer *tokenizer;
    assert_int_equal(ls_tokenizer_open(NULL, &tokenizer, NULL), LS_ERR_ARGUMENT);
    assert_null(tokenizer);
    assert_int_equal(ls_tokenizer_open("shape:tiny-llama:q4_0", NULL, NULL), LS_ERR_ARGUMENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_null_path_is_refused),
        cmocka_unit_test(the_alphabet_reads_what_it_spells),
        model_file_test(merges_go_by_rank_and_then_from_the_left),
        model_file_test(whole_words_skip_merging),
        model_file_test(each_named_pre_tokenizer_splits_its_own_way),
        model_file_test(the_architecture_decides_where_no_pre_tokenizer_is_named),
        model_file_test(a_known_vocabulary_decides_before_the_architecture),
        model_file_test(unknown_gguf_keys_are_refused_unless_they_are_off),
        model_file_test(settings_that_cannot_be_followed_are_refused),
        model_file_test(a_folder_adds_tokens_in_its_other_files),
        model_file_test(qwen_composes_its_text),
        model_file_test(added_tokens_may_strip_white_space),
        model_file_test(the_mongolian_vowel_separator_is_no_space),
        model_file_test(control_tokens_are_parsed_only_on_request),
        model_file_test(bos_comes_once_and_only_where_the_model_wants_it),
        model_file_test(nul_is_text),
        model_file_test(text_is_never_dropped),
        model_file_test(long_runs_are_merged_like_short_ones),
        model_file_test(long_runs_are_merged_by_sentencepiece),
        model_file_test(a_limit_refuses_only_what_passes_it),
        model_file_test(a_text_past_the_limit_is_not_merged_whole),
        model_file_test(pieces_are_the_bytes_that_tokens_stand_for),
        model_file_test(decoding_gives_valid_text_and_control_tokens_on_request),
        model_file_test(a_folder_names_its_end_tokens_in_three_files),
        model_file_test(unsupported_files_are_refused_by_name),
        model_file_test(unsupported_json_is_refused_by_name),
        model_file_test(a_pattern_cannot_work_without_bound),
        model_file_test(damaged_json_is_refused),
        model_file_test(spellings_may_hold_any_escape),
        model_file_test(json_that_is_cut_anywhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
