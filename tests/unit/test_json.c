/* Our JSON parser, beside jansson's. */
#include "support/check.h"
#include "json/tree.h"

static const char sample[] =
    "{\"a\": [0, -0, 12, -3.5e+2, 1E-3, 0.25, true, false, null, [], {}],\r\n\t\"a\\n\": {\"\": "
    "\"\\u00e9\\ud83e\\udd99\\u0000\\\"\\\\\\/\xC3\xA9\", \"b\": 1, \"b\": 9223372036854775807}} ";

static json_t *build(ls_str text, ls_huge_integers huge, ls_json_fault *fault) {
    json_t *json;
    const ls_status status = ls_json_build(text, huge, &json, fault, NULL);
    assert_int_equal(status, json ? LS_OK : LS_ERR_FORMAT);
    return json;
}

/* Returns whether the text is JSON. */
static bool assert_agree(const char *text, size_t length) {
    char *guarded = memcpy(check_memory(length), text, length);
    ls_json_fault fault;
    json_t *ours = build((ls_str){guarded, length}, LS_HUGE_INTEGERS_REFUSED, &fault),
           *theirs = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (ours || theirs ? !json_equal(ours, theirs) : !*fault.cause) fail_msg("they differ on %.*s", (int)length, text);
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
    assert_null(build(ls_str_of("{\"a\": 1,\n \"b\" 2}"), LS_HUGE_INTEGERS_REFUSED, &fault));
    assert_int_equal(fault.line, 2);
    assert_int_equal(fault.column, 6);
    assert_string_equal(fault.cause, "a colon is expected");
    char deep[4096];
    assert_null(build((ls_str){memset(deep, '[', sizeof deep), sizeof deep}, LS_HUGE_INTEGERS_REFUSED, &fault));
    assert_non_null(strstr(fault.cause, "nested"));
}

static void a_huge_integer_alone_becomes_a_real(void **state) {
    (void)state;
    const ls_str text = ls_str_of("[1000000000000000019884624838656, 9007199254740993]");
    ls_json_fault fault;
    assert_null(build(text, LS_HUGE_INTEGERS_REFUSED, &fault));
    json_t *list = build(text, LS_HUGE_INTEGERS_AS_REALS, &fault);
    assert_true(json_real_value(json_array_get(list, 0)) == 1e30);
    assert_int_equal(json_integer_value(json_array_get(list, 1)), 9007199254740993);
    json_decref(list);
}

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {TEST(it_agrees_on_every_cut_and_on_changed_bytes), TEST(a_fault_has_a_place),
                                       TEST(a_huge_integer_alone_becomes_a_real)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
