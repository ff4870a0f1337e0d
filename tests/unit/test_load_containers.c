/* Files, JSON and the GGUF container, apart from any model. */
#include "base/memory.h"
#include "io/file.h"
#include "io/gguf/gguf.h"
#include "io/json_file.h"
#include "support/model_files.h"
#include "support/source_checks.h"
#include "json/json.h"

#include <sys/stat.h>

enum { VERSION_AT = 4, TENSOR_COUNT_AT = 8, KEY_COUNT_AT = 16, FIRST_KEY_AT = 24 };

static ls_gguf *open_draft(const gguf_draft *draft) {
    ls_gguf *gguf;
    assert_int_equal(ls_gguf_open(gguf_write(draft, "a.gguf"), &gguf, NULL), LS_OK);
    return gguf;
}

static void numbers_of_every_type_read_back(void **state) {
    (void)state;
    static const struct {
        uint32_t type;
        double value;
    } cases[] = {{GGUF_U8, 200},   {GGUF_I8, -100},  {GGUF_U16, 60000}, {GGUF_I16, -30000}, {GGUF_U32, 4e9},
                 {GGUF_I32, -2e9}, {GGUF_U64, 1e15}, {GGUF_I64, -1e15}, {GGUF_F32, -0.375}, {GGUF_F64, 0.1}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        gguf_draft draft = {0};
        gguf_add_number(&draft, "n", cases[i].type, cases[i].value);
        ls_gguf *gguf = open_draft(&draft);
        const bool whole = cases[i].type != GGUF_F32 && cases[i].type != GGUF_F64;
        double number = 0;
        int64_t integer = 0;
        assert_int_equal(ls_gguf_get_number(gguf, "n", &number, NULL), LS_OK);
        assert_int_equal(ls_gguf_get_integer(gguf, "n", &integer, NULL), whole ? LS_OK : LS_ERR_FORMAT);
        assert_true(number == cases[i].value && (double)integer == (whole ? number : 0));
        ls_gguf_close(gguf);
    }
}

static void arrays_are_walked_and_absent_keys_keep_defaults(void **state) {
    (void)state;
    static const char *const words[] = {"one", "", "three"};
    gguf_draft draft = {0};
    gguf_add_strings(&draft, "words", words, LS_COUNT(words));
    gguf_add_numbers(&draft, "ids", GGUF_U64, (double[]){7, -1}, 2);
    gguf_add_number(&draft, "flag", GGUF_BOOL, 1);
    ls_gguf *gguf = open_draft(&draft);

    ls_gguf_array array = {0};
    assert_int_equal(ls_gguf_get_strings(gguf, "words", &array, NULL), LS_OK);
    assert_int_equal(array.count, LS_COUNT(words));
    for (size_t i = 0; i < LS_COUNT(words); i++) assert_true(ls_str_is(ls_gguf_next_string(&array), words[i]));
    assert_int_equal(ls_gguf_get_integers(gguf, "ids", &array, NULL), LS_OK);
    assert_int_equal(ls_gguf_next_integer(&array), 7);
    assert_int_equal(ls_gguf_next_integer(&array), INT64_MAX);
    assert_int_equal(array.count, 0);

    bool flag = false;
    int64_t integer = 42;
    assert_int_equal(ls_gguf_get_bool(gguf, "flag", &flag, NULL), LS_OK);
    assert_int_equal(ls_gguf_get_integer(gguf, "id", &integer, NULL), LS_OK);
    assert_int_equal(ls_gguf_get_integer(gguf, "ids", &integer, NULL), LS_ERR_FORMAT);
    assert_int_equal(ls_gguf_get_numbers(gguf, "words", &array, NULL), LS_ERR_FORMAT);
    assert_true(flag && integer == 42 && ls_gguf_has(gguf, "ids") && !ls_gguf_has(gguf, "id"));
    ls_gguf_close(gguf);
}

static void records_of_any_type_follow_the_alignment(void **state) {
    (void)state;
    gguf_draft draft = {.alignment = 256};
    gguf_add_number(&draft, "general.alignment", GGUF_U32, 256);
    gguf_add_tensor(&draft, "first", 999, 0, 3, "abc", 3);
    gguf_add_tensor(&draft, "second", 999, 1, 2, "de", 2);
    ls_gguf *gguf = open_draft(&draft);
    size_t count;
    const ls_gguf_tensor *records = ls_gguf_tensors(gguf, &count);
    assert_int_equal(count, 2);
    assert_string_equal(records[0].name, "first");
    assert_memory_equal(records[0].dimensions, ((uint64_t[]){3, 1, 1, 1}), sizeof records[0].dimensions);
    char data[2];
    assert_int_equal(ls_disk_read(data, ls_gguf_tensor_place(gguf, &records[1], 2), 2, NULL), LS_OK);
    assert_memory_equal(data, "de", 2);
    assert_null(ls_gguf_tensor_place(gguf, &records[1], 3).file);
    assert_null(ls_gguf_tensor_place(gguf, &(ls_gguf_tensor){.offset = UINT64_MAX}, 2).file);
    ls_gguf_close(gguf);
}

static void damaged_headers_are_refused(void **state) {
    (void)state;
    enum { TYPE_AT = FIRST_KEY_AT + 8 + 1, ELEMENT_TYPE_AT = TYPE_AT + 4, LENGTH_AT = ELEMENT_TYPE_AT + 4 };
    static const struct {
        size_t at, size;
        uint64_t value;
        ls_status status;
        const char *words;
    } cases[] = {
        {VERSION_AT, 4, 1, LS_ERR_UNSUPPORTED, "version 1"},
        {VERSION_AT, 4, 3 << 24, LS_ERR_UNSUPPORTED, "big-endian"},
        {TENSOR_COUNT_AT, 8, UINT64_MAX, LS_ERR_FORMAT, "inside its header"},
        {KEY_COUNT_AT, 8, 1ULL << 40, LS_ERR_FORMAT, "inside its header"},
        {FIRST_KEY_AT, 8, UINT64_MAX, LS_ERR_FORMAT, "inside its header"},
        {LENGTH_AT, 8, 1ULL << 62, LS_ERR_FORMAT, "inside its header"}, /* times 4 bytes is 0 */
        {TYPE_AT, 4, 13, LS_ERR_FORMAT, "unknown type"},
        {ELEMENT_TYPE_AT, 4, GGUF_ARRAY, LS_ERR_FORMAT, "unknown type"},
    };
    gguf_draft draft = {0};
    gguf_add_numbers(&draft, "k", GGUF_U32, (double[]){1}, 1);
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        const char *path = gguf_write(&draft, "a.gguf");
        model_file_patch(path, cases[i].at, cases[i].value, cases[i].size);
        assert_source_refused(path, cases[i].status, cases[i].words);
    }
    gguf_add_number(&draft, "general.alignment", GGUF_U32, 0);
    assert_source_refused(gguf_write(&draft, "a.gguf"), LS_ERR_FORMAT, "power of two");
    gguf_add_string(&draft, "k", "again");
    assert_source_refused(gguf_write(&draft, "a.gguf"), LS_ERR_FORMAT, "twice");
    gguf_add_tensor(&draft, "a name of sixty-four bytes, which is one more than GGUF allows..", GGML_F32, 0, 1, NULL,
                    4);
    assert_source_refused(gguf_write(&draft, "a.gguf"), LS_ERR_FORMAT, "bad name");
}

static void foreign_files_are_told_apart(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"\n<!DOCTYPE html><html>", "web page"},
        {"\xEF\xBB\xBF<html>", "web page"},
        {"\xFF\xFE{", "UTF-16"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"PK\x03\x04 archive", "PyTorch pickle"},
        {"\x80\x02 pickle", "PyTorch pickle"},
        {"tjgg weights", "before GGUF"},
        {"{\"model_type\": \"llama\"}", "JSON"},
        {"Entry not found", "not a GGUF file"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_source_refused(model_file_write_text("a.gguf", cases[i][0]), LS_ERR_FORMAT, cases[i][1]);
    assert_source_refused(safetensors_write_raw("a.safetensors", "{}", NULL, 0), LS_ERR_FORMAT, "lone safetensors");
    assert_source_refused(model_file_path("absent.gguf"), LS_ERR_IO, "does not exist");
    assert_int_equal(mkfifo(model_file_path("pipe"), S_IRWXU), 0);
    assert_source_refused(model_file_path("pipe"), LS_ERR_IO, "a pipe");
}

static void json_may_have_a_bom_and_huge_integers(void **state) {
    (void)state;
    model_file_write_text(
        "a.json", "\xEF\xBB\xBF{\"huge\": 1000000000000000019884624838656, \"id\": 7, \"half\": 0.5, \"none\": null}");
    json_t *json;
    assert_int_equal(ls_json_read(model_folder(), "a.json", &json, NULL), LS_OK);
    int64_t value = 0;
    assert_true(ls_json_integer(ls_json_member(json, "id"), &value));
    assert_false(ls_json_integer(ls_json_member(json, "huge"), &value));
    assert_false(ls_json_integer(ls_json_member(json, "half"), &value));
    assert_int_equal(value, 7);
    assert_null(ls_json_member(json, "none"));
    json_decref(json);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(numbers_of_every_type_read_back),
        model_file_test(arrays_are_walked_and_absent_keys_keep_defaults),
        model_file_test(records_of_any_type_follow_the_alignment),
        model_file_test(damaged_headers_are_refused),
        model_file_test(foreign_files_are_told_apart),
        model_file_test(json_may_have_a_bom_and_huge_integers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
