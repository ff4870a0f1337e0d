/* The filters that work on a value as a whole. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/number.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

#include <math.h>

enum { DEFAULT_INDENT = 4 };

static jinja_value filter_default(const jinja_call *call) {
    const bool is_missing =
        ls_jinja_is_true(call->args[1]) ? !ls_jinja_is_true(call->self) : call->self.kind == JINJA_UNDEFINED;
    if (!is_missing) return call->self;
    const bool has_default = ls_jinja_find_argument(call->run, call->given, 0, ls_str_of("default_value"));
    return has_default ? call->args[0] : jinja_name(ls_str_of(""));
}

static jinja_value filter_string(const jinja_call *call) { return jinja_string(ls_jinja_str(call->run, call->self)); }

static jinja_value filter_length(const jinja_call *call) {
    return jinja_integer((int64_t)(call->self.kind == JINJA_STRING
                                       ? ls_jinja_count_characters(call->run, call->self.text)
                                       : ls_jinja_iterate(call->run, call->self).count));
}

static jinja_value filter_abs(const jinja_call *call) {
    const jinja_value negated = ls_jinja_negate(call->run, call->self);
    return jinja_real(negated) > 0 ? negated : call->self;
}

/* A number, or a string that is one. Otherwise undefined. */
static jinja_value to_number(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) ls_jinja_wrong_type(run, value, "something to convert");
    if (value.kind != JINJA_STRING) return jinja_is_number(value) ? value : (jinja_value){0};
    ls_str text = jinja_str(ls_jinja_strip(run, value.text, JINJA_BOTH_ENDS, NULL));
    const bool negative = text.length && *text.data == '-';
    if (negative || (text.length && *text.data == '+')) text = ls_str_slice(text, 1, text.length);
    jinja_value number = {0};
    if (!text.length || ls_jinja_read_number(run, text, false, &number) < text.length) return (jinja_value){0};
    return negative ? ls_jinja_negate(run, number) : number;
}

static jinja_value or_else(jinja_value value, jinja_value fallback) {
    return value.kind == JINJA_UNDEFINED ? fallback : value;
}

static jinja_value filter_float(const jinja_call *call) {
    const jinja_value number = to_number(call->run, call->self);
    return jinja_is_number(number) ? jinja_float(jinja_real(number)) : or_else(call->args[0], jinja_float(0));
}

static jinja_value filter_int(const jinja_call *call) {
    const jinja_value number = to_number(call->run, call->self);
    if (jinja_is_whole(number)) return jinja_integer(number.integer);
    if (number.kind != JINJA_FLOAT) return or_else(call->args[0], jinja_integer(0));
    if (!(fabs(number.real) < 0x1p63))
        ls_jinja_fail(call->run, LS_ERR_UNSUPPORTED, "an integer beyond 64 bits is not supported");
    return jinja_integer((int64_t)number.real);
}

/* An indent is a string, or a count of spaces. */
static jinja_text indent_of(jinja_run *run, jinja_value width) {
    if (width.kind == JINJA_STRING) return width.text;
    return ls_jinja_calculate(run, JINJA_MULTIPLY, jinja_name(ls_str_of(" ")), width).text;
}

static jinja_value filter_indent(const jinja_call *call) {
    jinja_run *run = call->run;
    const jinja_text newline = jinja_own_text(ls_str_of("\n"));
    const jinja_text indent = indent_of(run, or_else(call->args[0], jinja_integer(DEFAULT_INDENT)));
    const bool indents_first = ls_jinja_is_true(call->args[1]), indents_blank = ls_jinja_is_true(call->args[2]);
    const jinja_list *lines =
        ls_jinja_split_lines(run, ls_jinja_concatenate(run, ls_jinja_expect_text(run, call->self), newline));
    jinja_buffer *out = ls_jinja_new_buffer(run);
    for (size_t i = 0; i < lines->count; i++) {
        if (i) ls_jinja_put(run, out, newline);
        if (i ? indents_blank || lines->at[i].text.length : indents_first) ls_jinja_put(run, out, indent);
        ls_jinja_put(run, out, lines->at[i].text);
    }
    return jinja_string(ls_jinja_buffer_text(out));
}

/* This is transformers' filter, which is json.dumps. Jinja's own sorts keys and escapes HTML. */
static jinja_value filter_tojson(const jinja_call *call) {
    jinja_run *run = call->run;
    const jinja_value width = call->args[1], separators = call->args[2];
    const bool indents = !jinja_is_absent(width);
    const jinja_text indent = indents ? indent_of(run, width) : (jinja_text){0};
    jinja_json_style style = {.comma = jinja_own_text(ls_str_of(indents ? "," : ", ")),
                              .colon = jinja_own_text(ls_str_of(": ")),
                              .indent = indents ? &indent : NULL,
                              .ensure_ascii = ls_jinja_is_true(call->args[0]),
                              .sort_keys = ls_jinja_is_true(call->args[3])};
    if (!jinja_is_absent(separators)) {
        style.comma = ls_jinja_expect_text(run, ls_jinja_item(run, separators, jinja_integer(0)));
        style.colon = ls_jinja_expect_text(run, ls_jinja_item(run, separators, jinja_integer(1)));
    }
    return jinja_string(ls_jinja_json(run, call->self, &style));
}

static jinja_value filter_format(const jinja_call *call) {
    const jinja_list *ordered = &call->given->ordered;
    return jinja_string(ls_jinja_format_percent(call->run, ls_jinja_str(call->run, call->self),
                                                (jinja_items){ordered->at, ordered->count, NULL}));
}

const jinja_builtin ls_jinja_value_filters[] = {
    {"format", filter_format, .open_ended = true},
    {"trim", ls_jinja_method_strip, {"chars"}, .variant = JINJA_BOTH_ENDS},
    {"length", .function = filter_length},
    {"count", .function = filter_length},
    {"tojson", filter_tojson, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"default", filter_default, .parameters = {"default_value", "boolean"}},
    {"d", filter_default, .parameters = {"default_value", "boolean"}},
    {"string", .function = filter_string},
    {"safe", .function = filter_string}, /* nothing is ever escaped */
    {"replace", ls_jinja_method_replace, .parameters = {"old", "new", "count"}},
    {"indent", filter_indent, .parameters = {"width", "first", "blank"}},
    {"lower", ls_jinja_method_case, .variant = JINJA_LOWER},
    {"upper", ls_jinja_method_case, .variant = JINJA_UPPER},
    {"capitalize", ls_jinja_method_case, .variant = JINJA_CAPITALIZE},
    {"title", ls_jinja_method_case, .variant = JINJA_TITLE_WORDS},
    {"int", filter_int, .parameters = {"default"}},
    {"float", filter_float, .parameters = {"default"}},
    {"abs", .function = filter_abs},
    {0},
};
