/* Our JSON parser, beside jansson's. */
#include "support/check.h"
#include "json/scan.h"
#include "json/tree.h"

#include <float.h>

static const char sample[] =
    "{\"a\": [0, -0, 12, -3.5e+2, 1E-3, 0.25, true, false, null, [], {}],\r\n\t\"a\\n\": {\"\": "
    "\"\\u00e9\\ud83e\\udd99\\u0000\\\"\\\\\\/\xC3\xA9\", \"b\": 1, \"b\": 9223372036854775807}} ";

static json_t *build(ls_str text, ls_json_mode mode, ls_json_fault *fault) {
    json_t *json;
    const ls_status status = ls_json_build(text, mode, &json, fault, NULL);
    assert_int_equal(status, json ? LS_OK : LS_ERR_FORMAT);
    return json;
}

/* Returns whether the text is JSON. */
static bool assert_agree(const char *text, size_t length) {
    char *guarded = memcpy(check_memory(length), text, length);
    ls_json_fault fault;
    json_error_t error;
    json_t *ours = build((ls_str){guarded, length}, LS_JSON_STRICT, &fault),
           *theirs = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    const bool is_rounded = ours && !theirs && strstr(error.text, "too big");
    if (ours || theirs ? !is_rounded && !json_equal(ours, theirs) : !*fault.cause)
        fail_msg("they differ on %.*s", (int)length, text);
    json_decref(ours);
    json_decref(theirs);
    check_release();
    return theirs;
}

static void it_agrees_on_every_cut_and_on_changed_bytes(void **state) {
    (void)state;
    static const char bytes[] = "\"\\{}[],: \n0179-+.eEudx\x7F\x80\xC3\xFF";
    const size_t length = strlen(sample);
    assert_true(assert_agree(sample, length));
    size_t valid = 0;
    for (size_t at = 0; at < length; at++) {
        valid += assert_agree(sample, at) + assert_agree(sample + at, length - at);
        for (const char *byte = bytes; *byte; byte++) {
            char changed[sizeof sample];
            memcpy(changed, sample, sizeof sample);
            changed[at] = *byte;
            valid += assert_agree(changed, length);
        }
    }
    assert_true(valid > length);
}

static void a_fault_has_a_place(void **state) {
    (void)state;
    ls_json_fault fault;
    assert_null(build(ls_str_of("{\"a\": 1,\n \"b\" 2}"), LS_JSON_STRICT, &fault));
    assert_int_equal(fault.line, 2);
    assert_int_equal(fault.column, 6);
    assert_string_equal(fault.cause, "a colon is expected");
    char deep[4096];
    assert_null(build((ls_str){memset(deep, '[', sizeof deep), sizeof deep}, LS_JSON_STRICT, &fault));
    assert_non_null(strstr(fault.cause, "nested"));
}

static void numbers_too_large_for_c_are_rounded_or_kept(void **state) {
    (void)state;
    const ls_str text = ls_str_of("[1000000000000000019884624838656, 9007199254740993, -1e999, 1e-999]");
    assert_null(build(text, LS_JSON_STRICT, NULL));
    json_t *list = build(text, LS_JSON_ROUNDED, NULL);
    assert_true(json_real_value(json_array_get(list, 0)) == 1e30);
    assert_int_equal(json_integer_value(json_array_get(list, 1)), 9007199254740993);
    assert_true(json_real_value(json_array_get(list, 2)) == -DBL_MAX);
    json_decref(list);
    list = build(text, LS_JSON_EXACT, NULL);
    assert_string_equal(ls_json_digits(json_array_get(list, 0)), "1000000000000000019884624838656");
    assert_null(ls_json_digits(json_array_get(list, 1)));
    assert_string_equal(ls_json_digits(json_array_get(list, 2)), "-1e999");
    assert_string_equal(ls_json_digits(json_array_get(list, 3)), "1e-999");
    json_decref(list);
}

static void only_a_file_may_not_hold_half_a_pair_or_a_nul_in_a_key(void **state) {
    (void)state;
    const ls_str text = ls_str_of("{\"a\\u0000b\": \"\\udf27\\ud83c\\ud83c\\udf27\\ud83c\\n\\ud83c\"}");
    assert_null(build(ls_str_of("{\"\\u0000\": 1}"), LS_JSON_STRICT, NULL));
    assert_null(build(ls_str_of("\"\\ud83c\""), LS_JSON_STRICT, NULL));
    json_t *object = build(text, LS_JSON_EXACT, NULL);
    assert_string_equal(json_string_value(json_object_getn(object, "a\0b", 3)), "\uFFFD\uFFFD\U0001F327\uFFFD\n\uFFFD");
    json_decref(object);
}

static void parts_of_a_text_are_found_as_a_tree_has_them(void **state) {
    (void)state;
    ls_str text = ls_str_of("{\"ab\": 1, \"a\": {\"ab\": 2}, \"\\u0061b\": [1e999]} more");
    assert_true(ls_str_is(ls_json_find_member(text, "ab"), "1"));
    assert_true(ls_str_is(ls_json_find_last_member(text, "ab"), "[1e999]"));
    json_t *first;
    assert_int_equal(ls_json_build_first(&text, LS_JSON_ROUNDED, &first, NULL, NULL), LS_OK);
    assert_true(ls_str_is(text, " more"));
    json_decref(first);
}

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {TEST(it_agrees_on_every_cut_and_on_changed_bytes), TEST(a_fault_has_a_place),
                                       TEST(numbers_too_large_for_c_are_rounded_or_kept),
                                       TEST(only_a_file_may_not_hold_half_a_pair_or_a_nul_in_a_key),
                                       TEST(parts_of_a_text_are_found_as_a_tree_has_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
