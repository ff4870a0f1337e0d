/* Real vocabularies, from a folder beside the repository. Skipped where that is absent. */
#include "base/memory.h"
#include "io/file.h"

#include <lockstep/text.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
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

/* Checks the ids against the line at *ids, and that their pieces give the text back, after the prefix. */
static void check_case(const ls_tokenizer *tokenizer, const char *text, size_t length, const char *prefix, char **ids) {
    int32_t *tokens;
    size_t count, at = 0;
    assert_int_equal(ls_tokenizer_encode(tokenizer, text, length, 0, &tokens, &count, NULL), LS_OK);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(tokens[i], strtol(*ids, ids, 10));
        size_t size;
        const char *piece = ls_tokenizer_piece(tokenizer, tokens[i], &size);
        const size_t lead = i ? 0 : strlen(prefix);
        assert_memory_equal(piece, prefix, lead);
        assert_memory_equal(piece + lead, text + at, size - lead);
        at += size - lead;
    }
    assert_int_equal(at, length);
    assert_int_equal(*(*ids)++, '\n');
    ls_free(tokens);
}

static void check_cases(const char *model, const char *inputs_path, const char *outputs_path, const char *prefix) {
    char *inputs = read_or_skip(inputs_path), *outputs = read_or_skip(outputs_path), *ids = outputs;
    ls_tokenizer *tokenizer;
    assert_int_equal(ls_tokenizer_open(model, &tokenizer, NULL), LS_OK);
    size_t cases = 0;
    for (const char *text = inputs, *end; (end = strstr(text, CASE_END)); text = end + strlen(CASE_END), cases++)
        check_case(tokenizer, text, (size_t)(end - text), prefix, &ids);
    assert_int_equal(cases, CASES);
    ls_tokenizer_close(tokenizer);
    ls_free(inputs);
    ls_free(outputs);
}

static void gpt2_cases(void **state) {
    (void)state;
    check_cases(VOCABULARY("gpt-2"), VOCABULARY("gpt-2") ".inp", VOCABULARY("gpt-2") ".out", "");
}

static void falcon_cases(void **state) {
    (void)state;
    check_cases(VOCABULARY("falcon"), VOCABULARY("falcon") ".inp", VOCABULARY("falcon") ".out", "");
}

static void llama2_cases(void **state) {
    (void)state;
    check_cases(VOCABULARY("llama-spm"), VOCABULARY("llama-spm") ".inp", VOCABULARY("llama-spm") ".out", " ");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gpt2_cases), cmocka_unit_test(falcon_cases),
                                       cmocka_unit_test(llama2_cases)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
