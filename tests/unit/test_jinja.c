/* tests/reference/test_templates.py compares far more of the language with transformers. */
#include "base/memory.h"
#include "chat/jinja/jinja.h"
#include "io/file.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define OWN_TEMPLATES LS_SOURCE_DIR "/tests/reference/templates/*.jinja"

static const ls_jinja_limits small_limits = {.steps = 100000, .memory = 4 << 20};

static ls_status render(ls_str source, json_t *variables, ls_jinja_limits limits, ls_jinja_output *output,
                        ls_error *err) {
    const ls_jinja_input input = {source, variables, .now = {.tm_year = 124, .tm_mon = 6, .tm_mday = 15},
                                  .limits = limits};
    return ls_jinja_render(&input, output, err);
}

static void release(ls_jinja_output *output) {
    ls_free(output->text);
    ls_free(output->literal);
}

static ls_jinja_output rendered(const char *source) {
    json_t *variables = json_pack("{ss s{s[ifn] sb}}", "v", " é\"x ", "d", "k", 1, 2.0, "a", true);
    ls_jinja_output output;
    ls_error err;
    if (render(ls_str_of(source), variables, small_limits, &output, &err) != LS_OK)
        fail_msg("%s: %s", source, err.message);
    json_decref(variables);
    return output;
}

static void assert_renders(const char *source, const char *want) {
    ls_jinja_output output = rendered(source);
    assert_string_equal(output.text, want);
    release(&output);
}

static void assert_fails(const char *source, ls_status status, const char *want) {
    ls_jinja_output output;
    ls_error err = {"it rendered"};
    const ls_status got = render(ls_str_of(source), NULL, small_limits, &output, &err);
    if (got != status || !strstr(err.message, want)) fail_msg("%s: status %d, %s", source, got, err.message);
    assert_null(output.text);
}

static void white_space_follows_trim_blocks_and_lstrip_blocks(void **state) {
    (void)state;
    assert_renders("a\r\n  {% if 1 %}\n  b {# c #}\n\t{% endif %}\n  {{ 1 }}\n\n", "a\n  b   1\n");
    assert_renders("a \n {%- if 1 -%} \n b\n {%+ endif +%}\n {{- 1 -}} \n", "ab\n 1");
    assert_renders("", "");
}

static void expressions_are_pythons(void **state) {
    (void)state;
    assert_renders("{{ -7 // 2 }} {{ -7 % 3 }} {{ 1 / 4 }} {{ 2 ** 62 }} {{ 1e16 }}",
                   "-4 2 0.25 4611686018427387904 1e+16");
    assert_renders("{{ 1 < 2 < 2 }} {{ 0 or 'x' }} {{ 'k' in d }} {{ 1 if 0 }}|{{ 'a' * 2 ~ none }}",
                   "False x True |aaNone");
    assert_renders("{{ v | length }} {{ v[1] }} {{ v[-2:0:-1] }} {{ v | trim | upper }}", "5 é x\"é É\"X");
    assert_renders("{{ d }} {{ v.split('\"') }} {{ ('\\x07',) }}",
                   "{'k': [1, 2.0, None], 'a': True} [' é', 'x '] ('\\x07',)");
    assert_renders("{{ d | tojson }} {{ v | tojson(true) }}",
                   "{\"k\": [1, 2.0, null], \"a\": true} \" \\u00e9\\\"x \"");
    assert_renders("{{ d.k | select('number') | map('int') | sort(reverse=true) | tojson(indent=1) }}",
                   "[\n 2,\n 1\n]");
    assert_renders("{{ strftime_now('%b %Y, 100%%') }}", "Jul 2024, 100%");
}

static void loops_and_macros_have_scopes_of_their_own(void **state) {
    (void)state;
    assert_renders("{% set x = 0 %}{% set ns = namespace(x=0) %}{% for i in range(1, 9) if i is odd %}"
                   "{% if i == 3 %}{% continue %}{% elif i == 7 %}{% break %}{% endif %}"
                   "{{ x }}{% set x = i %}{% set ns.x = i %}{{ loop.index }} {% endfor %}{{ x }}{{ ns.x }}",
                   "01 03 05");
    assert_renders("{% macro m(n, end='.') %}{{ n ~ m(n - 1, end=end) if n else end }}{% endmacro %}{{ m(2) }}{{ n }}",
                   "21.");
}

/* `want` has a ^ for each literal byte, and a - for each of the template's. */
static void assert_marks(const char *source, const char *want) {
    ls_jinja_output output = rendered(source);
    for (size_t i = 0; i < output.length; i++) output.text[i] = output.literal[i] ? '^' : '-';
    assert_string_equal(output.text, want);
    release(&output);
}

static void marks_follow_their_bytes(void **state) {
    (void)state;
    assert_marks("a{{ 'b' + v | trim + 'c' }}", "--^^^^-");
    assert_marks("{{ ('ab' + v)[1:4] }}{{ ('a' + v[3])[::-1] | upper }}", "-^^^^-");
    assert_marks("{{ v.replace('\"', 'ab') }}", "^^^--^^");
    assert_marks("{{ ['a', v[3]] | tojson }}{{ d | first }}", "^^-^--^^^^^");
}

static void what_is_not_supported_is_named_with_its_line(void **state) {
    (void)state;
    assert_fails("\n\n{% raw %}{{", LS_ERR_UNSUPPORTED, "line 3: the tag `raw` is not supported");
    assert_fails("{{ 'a\n'\n | wordwrap }}", LS_ERR_UNSUPPORTED, "line 3: the filter `wordwrap`");
    assert_fails("{# \n #}{{ 1 is escaped }}", LS_ERR_UNSUPPORTED, "line 2: the test `escaped`");
    assert_fails("{{ 'a'.zfill(2) }}", LS_ERR_UNSUPPORTED, "line 1: the method `zfill`");
    assert_fails("{{ lipsum() }}", LS_ERR_UNSUPPORTED, "the function `lipsum`");
    assert_fails("{{ 'a'.find('a', 1) }}", LS_ERR_UNSUPPORTED, "`find` is not supported with these arguments");
    assert_fails("{{ '%5d' % 1 }}", LS_ERR_UNSUPPORTED, "a format's fields");
    assert_fails("{{ '{:>5}'.format(1) }}", LS_ERR_UNSUPPORTED, "the format field `:>5`");
    assert_fails("{% for a in b recursive %}", LS_ERR_UNSUPPORTED, "`recursive`");
    assert_fails("{{ 2 ** 63 }}", LS_ERR_UNSUPPORTED, "beyond 64 bits");
}

static void mistakes_are_explained(void **state) {
    (void)state;
    assert_fails("{% if 1 %}\n{% endfor %}", LS_ERR_FORMAT, "line 2: expected `endif`, but found `endfor`");
    assert_fails("{% for a in b %}", LS_ERR_FORMAT, "expected `endfor`, but the text ends");
    assert_fails("{% endif %}", LS_ERR_FORMAT, "`endif` ends nothing");
    assert_fails("{% break %}", LS_ERR_FORMAT, "outside a loop");
    assert_fails("{{ 'a }}", LS_ERR_FORMAT, "never closed");
    assert_fails("\n\xE9", LS_ERR_FORMAT, "line 2: the text is not valid UTF-8");
    assert_fails("{{ 'a' + content }}", LS_ERR_ARGUMENT, "expected a string, but `content` is undefined");
    assert_fails("{{ [].strip() }}", LS_ERR_ARGUMENT, "`strip` is called on something that is not a string");
    assert_fails("{{ 1 // 0 }}", LS_ERR_ARGUMENT, "division by zero");
    assert_fails("{% set a, b = [1] %}", LS_ERR_ARGUMENT, "too few");
}

static void rendering_is_bounded(void **state) {
    (void)state;
    assert_fails("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", LS_ERR_UNSUPPORTED,
                 "steps");
    assert_fails("{{ '' * 10 ** 18 }}", LS_ERR_UNSUPPORTED, "steps");
    assert_fails("{% macro m(s) %}{{ m(s + s) }}{% endmacro %}{{ m('a') }}", LS_ERR_UNSUPPORTED, "memory");
    assert_fails("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", LS_ERR_UNSUPPORTED, "deeper");
    assert_fails("{% set n = namespace(a=[]) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}",
                 LS_ERR_UNSUPPORTED, "deeper");
    char nested[1024] = "{{";
    memset(nested + strlen("{{"), '(', sizeof nested - sizeof "{{");
    assert_fails(nested, LS_ERR_UNSUPPORTED, "deeper");
}

static void slow_operations_cost_more_steps(void **state) {
    (void)state;
    assert_fails("{{ [1e-300 / 3] * 999 }}", LS_ERR_UNSUPPORTED, "steps");
    assert_fails("{{ (['1e-300'] * 999) | map('float') }}", LS_ERR_UNSUPPORTED, "steps");
    assert_fails("{% for a in range(999) if 1e300 % 7 %}{% endfor %}", LS_ERR_UNSUPPORTED, "steps");
    assert_fails("{{ strftime_now('%d' * 999) }}", LS_ERR_UNSUPPORTED, "steps");
}

static void what_a_template_may_print_grows_with_its_variables(void **state) {
    (void)state;
    static char long_text[1 << 20];
    memset(long_text, 'a', sizeof long_text);
    json_t *variables = json_pack("{ss%}", "v", long_text, sizeof long_text);
    ls_jinja_output output;
    assert_int_equal(render(ls_str_of("{{ v * 8 }}"), variables, LS_JINJA_DEFAULT_LIMITS, &output, NULL), LS_OK);
    assert_int_equal(output.length, 8 * sizeof long_text);
    release(&output);
    ls_error err;
    assert_int_equal(render(ls_str_of("{{ v * 10 }}"), variables, LS_JINJA_DEFAULT_LIMITS, &output, &err),
                     LS_ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, "prints more than"));
    json_decref(variables);
}

/* Allows each message the same steps and memory, which quadratic work would soon run out of. */
static void assert_linear(ls_str source) {
    enum { MESSAGES = 4001, STEPS_EACH = 1000, BYTES_EACH = 8 << 10 };
    json_t *messages = json_array();
    for (int i = 0; i < MESSAGES; i++)
        json_array_append_new(messages, json_pack("{ss ss}", "role", i % 2 ? "assistant" : "user", "content",
                                                  i + 1 < MESSAGES ? "A few words." : "The last words."));
    json_t *variables = json_pack("{so sn ss ss}", "messages", messages, "tools", "bos_token", "", "eos_token", "");
    ls_jinja_output output;
    ls_error err;
    const ls_jinja_limits limits = {.steps = MESSAGES * STEPS_EACH, .memory = MESSAGES * BYTES_EACH};
    if (render(source, variables, limits, &output, &err) != LS_OK) fail_msg("%s", err.message);
    assert_non_null(strstr(output.text, "The last words."));
    release(&output);
    json_decref(variables);
}

static void adding_to_a_string_or_a_list_in_a_loop_is_linear(void **state) {
    (void)state;
    assert_linear(ls_str_of("{% set ns = namespace(text='', list=[]) %}{% for m in messages %}"
                            "{% set ns.text = ns.text + m.role ~ m.content %}{% set ns.list = ns.list + [m] %}"
                            "{% endfor %}{{ ns.text }}"));
}

static void searching_the_later_messages_for_each_is_linear(void **state) {
    (void)state;
    assert_linear(ls_str_of(
        "{% for m in messages %}{% set any = namespace(found=false) %}{% for later in messages[loop.index:] %}"
        "{% if later.role == 'user' and 'name' not in later %}  {%- set any.found = true %}\n  {% endif %}"
        "{% endfor %}{{ m.content if not any.found }}{% endfor %}"));
}

static void check_files(const char *pattern, void (*check)(ls_str source)) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ls_file file;
        assert_int_equal(ls_file_read(found.gl_pathv[i], "bytes", SIZE_MAX, &file, NULL), LS_OK);
        check((ls_str){(const char *)file.data, file.size});
        ls_file_free(&file);
    }
    globfree(&found);
}

static void real_templates_are_linear_in_the_conversation(void **state) {
    (void)state;
    check_files(OWN_TEMPLATES, assert_linear);
    const char *data = getenv("LOCKSTEP_TEST_DATA");
    char pattern[4096];
    if (data && snprintf(pattern, sizeof pattern, "%s/templates/*.jinja", data) > 0)
        check_files(pattern, assert_linear);
}

static void assert_every_cut_is_sound_or_damaged(ls_str source) {
    assert_int_equal(ls_jinja_check(source, NULL), LS_OK);
    for (size_t length = 0; length < source.length; length++) {
        ls_error err;
        if (ls_jinja_check(ls_str_slice(source, 0, length), &err) != LS_OK)
            assert_memory_equal(err.message, "line ", strlen("line "));
    }
}

static void a_cut_template_is_refused_with_a_line(void **state) {
    (void)state;
    check_files(OWN_TEMPLATES, assert_every_cut_is_sound_or_damaged);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(white_space_follows_trim_blocks_and_lstrip_blocks),
        cmocka_unit_test(expressions_are_pythons),
        cmocka_unit_test(loops_and_macros_have_scopes_of_their_own),
        cmocka_unit_test(marks_follow_their_bytes),
        cmocka_unit_test(what_is_not_supported_is_named_with_its_line),
        cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(rendering_is_bounded),
        cmocka_unit_test(slow_operations_cost_more_steps),
        cmocka_unit_test(what_a_template_may_print_grows_with_its_variables),
        cmocka_unit_test(adding_to_a_string_or_a_list_in_a_loop_is_linear),
        cmocka_unit_test(searching_the_later_messages_for_each_is_linear),
        cmocka_unit_test(real_templates_are_linear_in_the_conversation),
        cmocka_unit_test(a_cut_template_is_refused_with_a_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
