/* Real vocabularies, from $LOCKSTEP_TEST_DATA/vocab. llama.cpp publishes the ggml-vocab-* files in its models/. */
#include "base/memory.h"
#include "io/file.h"

#include <lockstep/text.h>

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define CASE_END "\n__ggml_vocab_test__\n"

enum { LEAST_CASES = 45 };

static const char *data_path(const char *name, const char *extension) {
    static char path[PATH_MAX];
    const char *folder = getenv("LOCKSTEP_TEST_DATA");
    if (!folder || !*folder) skip();
    snprintf(path, sizeof path, "%s/vocab/ggml-vocab-%s.%s", folder, name, extension);
    return path;
}

static char *read_text(const char *path) {
    ls_file file;
    assert_int_equal(ls_file_read(path, "bytes", SIZE_MAX, &file, NULL), LS_OK);
    char *text = ls_strndup((const char *)file.data, file.size);
    ls_file_free(&file);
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

static void check_cases(const char *name, const char *prefix) {
    if (access(data_path(name, "gguf"), F_OK) != 0) skip();
    char *inputs = read_text(data_path(name, "gguf.inp")), *outputs = read_text(data_path(name, "gguf.out")),
         *ids = outputs;
    ls_tokenizer *tokenizer;
    assert_int_equal(ls_tokenizer_open(data_path(name, "gguf"), &tokenizer, NULL), LS_OK);
    size_t cases = 0;
    for (const char *text = inputs, *end; (end = strstr(text, CASE_END)); text = end + strlen(CASE_END), cases++)
        check_case(tokenizer, text, (size_t)(end - text), prefix, &ids);
    assert_true(cases >= LEAST_CASES);
    ls_tokenizer_close(tokenizer);
    ls_free(inputs);
    ls_free(outputs);
}

static void gpt2_cases(void **state) {
    (void)state;
    check_cases("gpt-2", "");
}

static void falcon_cases(void **state) {
    (void)state;
    check_cases("falcon", "");
}

static void llama2_cases(void **state) {
    (void)state;
    check_cases("llama-spm", " ");
}

static void newer_families_cases(void **state) {
    (void)state;
    check_cases("phi-3", " ");
    check_cases("qwen35", "");
    check_cases("gemma-4", "");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gpt2_cases), cmocka_unit_test(falcon_cases),
                                       cmocka_unit_test(llama2_cases), cmocka_unit_test(newer_families_cases)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
