/* Real vocabularies and templates, from a folder beside the repository. Skipped where that is absent. */
#include "base/memory.h"
#include "load/file.h"
#include "text/chat_format.h"

#include <lockstep/text.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#define DATA LS_SOURCE_DIR "/../shared/data/"
#define VOCABULARY(name) DATA "vocab/ggml-vocab-" name ".gguf"
#define CASE_END "\n__ggml_vocab_test__\n"

enum { CASES = 46 };

static char *read_or_skip(const char *path) {
    if (access(path, R_OK) != 0) skip();
    ls_file file;
    assert_int_equal(ls_file_map(path, &file, NULL), LS_OK);
    char *text = ls_strndup((const char *)file.data, file.size);
    ls_file_unmap(&file);
    assert_non_null(text);
    return text;
}

/* Checks the ids against the line at *ids, and that their pieces give the text back. */
static void check_case(const ls_tokenizer *tokenizer, const char *text, size_t length, char **ids) {
    int32_t *tokens;
    size_t count, at = 0;
    assert_int_equal(ls_tokenizer_encode(tokenizer, text, length, 0, &tokens, &count, NULL), LS_OK);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(tokens[i], strtol(*ids, ids, 10));
        size_t size;
        const char *piece = ls_tokenizer_piece(tokenizer, tokens[i], &size);
        assert_memory_equal(piece, text + at, size);
        at += size;
    }
    assert_int_equal(at, length);
    assert_int_equal(*(*ids)++, '\n');
    ls_free(tokens);
}

static void check_cases(const char *model, const char *inputs_path, const char *outputs_path) {
    char *inputs = read_or_skip(inputs_path), *outputs = read_or_skip(outputs_path), *ids = outputs;
    ls_tokenizer *tokenizer;
    assert_int_equal(ls_tokenizer_open(model, &tokenizer, NULL), LS_OK);
    size_t cases = 0;
    for (const char *text = inputs, *end; (end = strstr(text, CASE_END)); text = end + strlen(CASE_END), cases++)
        check_case(tokenizer, text, (size_t)(end - text), &ids);
    assert_int_equal(cases, CASES);
    ls_tokenizer_close(tokenizer);
    ls_free(inputs);
    ls_free(outputs);
}

static void gpt2_cases(void **state) {
    (void)state;
    check_cases(VOCABULARY("gpt-2"), VOCABULARY("gpt-2") ".inp", VOCABULARY("gpt-2") ".out");
}

static void falcon_cases(void **state) {
    (void)state;
    check_cases(VOCABULARY("falcon"), VOCABULARY("falcon") ".inp", VOCABULARY("falcon") ".out");
}

static ls_chat_format recognise(const char *path) {
    char *source = read_or_skip(path);
    ls_chat_format format = {0};
    assert_int_equal(ls_chat_format_recognise(&format, ls_span_of(source), false, NULL), LS_OK);
    ls_free(source);
    return format;
}

static void only_smollm2_is_taken_for_chatml(void **state) {
    (void)state;
    assert_null(recognise(DATA "templates/Qwen-Qwen2.5-7B-Instruct.jinja").style);
    assert_null(recognise(DATA "templates/HuggingFaceTB-SmolLM3-3B.jinja").style);
    ls_chat_format format = recognise(DATA "templates/HuggingFaceTB-SmolLM2-Instruct.jinja");
    assert_string_equal(format.default_system, "You are a helpful AI assistant named SmolLM, trained by Hugging Face");
    ls_chat_format_release(&format);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gpt2_cases), cmocka_unit_test(falcon_cases),
                                       cmocka_unit_test(only_smollm2_is_taken_for_chatml)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
