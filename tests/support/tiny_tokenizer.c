#include "support/tiny_tokenizer.h"

#include "base/memory.h"
#include "tokenizer/readers.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No merge gives "xyz", and one gives the control token STOP. á, ł and İ are the bytes of U+180E, and Ā is NUL. */
static const char *const words[] = {"<|begin_of_text|>",
                                    "<|end_of_text|>",
                                    "<|eot_id|>",
                                    "<|im_start|>",
                                    "<|im_end|>",
                                    "STOP",
                                    "<|eot",
                                    "Ġ",
                                    "Ċ",
                                    "Ā",
                                    "á",
                                    "ł",
                                    "İ",
                                    "bc",
                                    "ab",
                                    "aa",
                                    "aaaa",
                                    "Ġa",
                                    "ĊĊ",
                                    "ĠĠ",
                                    "Ġá",
                                    "12",
                                    "34",
                                    "1234",
                                    "23",
                                    "'s",
                                    "(a",
                                    "ST",
                                    "OP",
                                    "xyz"};
static const char *const merges[] = {"b c", "a b",   "a a", "aa aa", "Ġ a", "Ċ Ċ", "Ġ Ġ", "Ġ á",  "1 2",
                                     "3 4", "12 34", "2 3", "' s",   "( a", "S T", "O P", "ST OP"};

enum { FIRST_VISIBLE = '!', VISIBLE = '~' - '!' + 1, TOKENS = LS_COUNT(words) + VISIBLE };

static const char *spelling(size_t id) {
    static char letters[VISIBLE][2];
    if (id < LS_COUNT(words)) return words[id];
    char *letter = letters[id - LS_COUNT(words)];
    letter[0] = (char)(FIRST_VISIBLE + id - LS_COUNT(words));
    return letter;
}

gguf_draft tiny_tokenizer_gguf(const char *architecture, const char *pre) {
    const char *tokens[TOKENS];
    double types[TOKENS];
    for (size_t id = 0; id < TOKENS; id++) {
        tokens[id] = spelling(id);
        types[id] = id < TINY_USER_TOKEN ? LS_TYPE_CONTROL : LS_TYPE_NORMAL;
    }
    types[TINY_USER_TOKEN] = LS_TYPE_USER;
    gguf_draft draft = {0};
    gguf_add_string(&draft, "general.architecture", architecture);
    gguf_add_string(&draft, "tokenizer.ggml.model", "gpt2");
    if (pre) gguf_add_string(&draft, "tokenizer.ggml.pre", pre);
    gguf_add_strings(&draft, "tokenizer.ggml.tokens", tokens, TOKENS);
    gguf_add_numbers(&draft, "tokenizer.ggml.token_type", GGUF_I32, types, TOKENS);
    gguf_add_strings(&draft, "tokenizer.ggml.merges", merges, LS_COUNT(merges));
    gguf_add_number(&draft, "tokenizer.ggml.bos_token_id", GGUF_U32, TINY_BEGIN);
    gguf_add_number(&draft, "tokenizer.ggml.eos_token_id", GGUF_U32, TINY_END_OF_TEXT);
    return draft;
}

static json_t *parse(const char *quoted) {
    char *text = strdup(quoted);
    assert_non_null(text);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    json_t *json = json_loads(text, JSON_ALLOW_NUL, NULL);
    free(text);
    return json;
}

/* Gives an id of the vocabulary to this spelling alone. */
static void respell(json_t *vocab, const char *spelling, json_t *id) {
    const char *key;
    json_t *value;
    void *next;
    bool found = false;
    json_object_foreach_safe(vocab, next, key, value) {
        if (json_equal(value, id)) found |= json_object_del(vocab, key) == 0;
    }
    if (found) json_object_set(vocab, spelling, id);
}

static const char *write_folder(json_t *root, const char *changes) {
    json_t *overlay = parse(changes);
    json_t *vocab = json_object_get(json_object_get(root, "model"), "vocab"), *value;
    const char *key;
    size_t i;
    json_array_foreach(json_object_get(overlay, "added_tokens"), i, value) {
        respell(vocab, json_string_value(json_object_get(value, "content")), json_object_get(value, "id"));
    }
    json_object_foreach(json_object_get(json_object_get(overlay, "model"), "vocab"), key, value) {
        respell(vocab, key, value);
    }
    assert_int_equal(json_object_update_recursive(root, overlay), 0);
    assert_int_equal(json_dump_file(root, model_file_path("tokenizer.json"), 0), 0);
    json_decref(overlay);
    json_decref(root);
    return model_folder();
}

const char *tiny_tokenizer_folder(const char *changes) {
    json_t *vocab = json_object(), *added = json_array(), *lines = json_array();
    for (int id = 0; id < TOKENS; id++) json_object_set_new(vocab, spelling(id), json_integer(id));
    for (int id = 0; id <= TINY_USER_TOKEN; id++)
        json_array_append_new(added,
                              json_pack("{si ss sb}", "id", id, "content", words[id], "special", id < TINY_USER_TOKEN));
    for (size_t i = 0; i < LS_COUNT(merges); i++) json_array_append_new(lines, json_string(merges[i]));
    json_t *root = json_pack("{so s{ss} s{ss so so}}", "added_tokens", added, "pre_tokenizer", "type", "ByteLevel",
                             "model", "type", "BPE", "vocab", vocab, "merges", lines);
    return write_folder(root, changes);
}

/* The turn markers are user tokens, as in some files of Gemma. Merged tokens are listed from the most urgent. */
static const char *const pieces[] = {"<unk>",
                                     "<s>",
                                     "</s>",
                                     "<start_of_turn>",
                                     "<end_of_turn>",
                                     "<b>",
                                     "<0x0A>",
                                     "<0xF0>",
                                     "<0x9F>",
                                     "<0xA6>",
                                     "<0x99>",
                                     "bc",
                                     "ab",
                                     "aa",
                                     "▁a",
                                     "▁▁",
                                     "a▁",
                                     "<s",
                                     "▁",
                                     "a",
                                     "b",
                                     "c",
                                     "s",
                                     "<",
                                     ">"};

gguf_draft tiny_sentencepiece_gguf(const char *architecture) {
    double types[LS_COUNT(pieces)], scores[LS_COUNT(pieces)];
    for (size_t id = 0; id < LS_COUNT(pieces); id++) {
        types[id] = id <= TINY_TAG ? LS_TYPE_USER : LS_TYPE_NORMAL;
        if (id <= TINY_EOS) types[id] = LS_TYPE_CONTROL;
        if (ls_str_starts_with(ls_str_of(pieces[id]), "<0x")) types[id] = LS_TYPE_BYTE;
        scores[id] = 12.0 - (double)id; /* of both signs */
    }
    gguf_draft draft = {0};
    gguf_add_string(&draft, "general.architecture", architecture);
    gguf_add_string(&draft, "tokenizer.ggml.model", "llama");
    gguf_add_strings(&draft, "tokenizer.ggml.tokens", pieces, LS_COUNT(pieces));
    gguf_add_numbers(&draft, "tokenizer.ggml.token_type", GGUF_I32, types, LS_COUNT(pieces));
    gguf_add_numbers(&draft, "tokenizer.ggml.scores", GGUF_F32, scores, LS_COUNT(pieces));
    return draft;
}

const char *tiny_sentencepiece_folder(const char *changes) {
    json_t *root = parse("{'added_tokens': [], 'normalizer': {'type': 'Sequence', 'normalizers': ["
                         "{'type': 'Prepend', 'prepend': '▁'}, "
                         "{'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]}, "
                         "'post_processor': {'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': 'B'}}], "
                         "'special_tokens': {'B': {'ids': [1]}}}, "
                         "'model': {'type': 'BPE', 'unk_token': '<unk>', 'fuse_unk': true, 'byte_fallback': true, "
                         "'vocab': {}, 'merges': ['b c', 'a b', 'a a', '▁ a', '▁ ▁', 'a ▁', '< s', '<s >']}}");
    json_t *vocab = json_object_get(json_object_get(root, "model"), "vocab");
    for (int id = 0; id < (int)LS_COUNT(pieces); id++) json_object_set_new(vocab, pieces[id], json_integer(id));
    for (int id = 0; id <= TINY_TAG; id++)
        json_array_append_new(json_object_get(root, "added_tokens"),
                              json_pack("{si ss sb}", "id", id, "content", pieces[id], "special", id <= TINY_EOS));
    return write_folder(root, changes);
}

ls_tokenizer *tokenizer_open(const char *path) {
    ls_tokenizer *tokenizer;
    ls_error err;
    if (ls_tokenizer_open(path, &tokenizer, &err) != LS_OK) fail_msg("%s", err.message);
    return tokenizer;
}

void assert_tokenizer_refused(const char *path, ls_status status, const char *cause) {
    ls_tokenizer *tokenizer;
    ls_error err = {"it opened"};
    const ls_status got = ls_tokenizer_open(path, &tokenizer, &err);
    if (got != status || !strstr(err.message, path) || !strstr(err.message, cause) || !strstr(err.message, "; "))
        fail_msg("wanted status %d and \"%s\", got status %d: %s", status, cause, got, err.message);
    assert_null(tokenizer);
}

void assert_spelled(int32_t *tokens, size_t count, const char *want) {
    char got[1024] = "";
    for (size_t i = 0, length = 0; i < count && length < sizeof got; i++) {
        assert_in_range(tokens[i], 0, TOKENS - 1);
        length += (size_t)snprintf(got + length, sizeof got - length, "%s%s", i ? " " : "", spelling(tokens[i]));
    }
    ls_free(tokens);
    assert_string_equal(got, want);
}

void assert_encodes(const char *path, const char *text, uint32_t flags, const char *want) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    int32_t *tokens;
    size_t count;
    assert_int_equal(ls_tokenizer_encode(tokenizer, text, strlen(text), flags, &tokens, &count, NULL), LS_OK);
    char got[1024] = "";
    for (size_t i = 0, length = 0; i < count && length < sizeof got; i++)
        length += (size_t)snprintf(got + length, sizeof got - length, "%s%.*s", i ? " " : "",
                                   LS_STR_ARGS(ls_vocabulary_spelling(&tokenizer->vocabulary, tokens[i])));
    ls_free(tokens);
    ls_tokenizer_close(tokenizer);
    assert_string_equal(got, want);
}
