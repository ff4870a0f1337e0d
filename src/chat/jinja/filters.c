/* What may follow `|` and `is`. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/number.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

#include <math.h>

/* ---- Filters of a value as a whole ---- */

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

/* ---- Filters that go through a value's items ---- */

static jinja_items items_of(const jinja_call *call) { return ls_jinja_iterate(call->run, call->self); }

/* Follows a path such as "function.name" or "calls.0". Without one, gives the item itself. */
static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path) {
    if (jinja_is_absent(path)) return item;
    if (path.kind != JINJA_STRING) return ls_jinja_item(run, item, path);
    for (size_t start = 0, end; start <= path.text.length; start = end + 1) {
        end = ls_jinja_find(run, path.text, jinja_own_text(ls_str_of(".")), start);
        if (end == JINJA_NOT_FOUND) end = path.text.length;
        const ls_str step = ls_str_slice(jinja_str(path.text), start, end);
        jinja_value index = {0};
        const bool is_index = ls_jinja_read_number(run, step, true, &index) == step.length;
        item = ls_jinja_item(run, item, is_index ? index : jinja_name(step));
    }
    return item;
}

/* What the path leads to in each item. With `fold_case`, strings are made lower case, to be compared. */
static jinja_items follow_all(jinja_run *run, jinja_items items, jinja_value path, bool fold_case) {
    jinja_list *found = ls_jinja_new_list(run);
    for (size_t i = 0; i < items.count; i++) {
        jinja_value value = follow(run, items.at[i], path);
        if (fold_case && value.kind == JINJA_STRING) value.text = ls_jinja_change_case(run, value.text, JINJA_LOWER);
        ls_jinja_append(run, found, value);
    }
    return jinja_sequence(JINJA_LIST, found).items;
}

static jinja_value filter_list(const jinja_call *call) { return (jinja_value){JINJA_LIST, .items = items_of(call)}; }

/* The variant is the index. */
static jinja_value filter_end(const jinja_call *call) {
    const jinja_value series = call->self.kind == JINJA_STRING ? call->self : filter_list(call);
    return ls_jinja_item(call->run, series, jinja_integer(call->variant));
}

static jinja_value filter_reverse(const jinja_call *call) {
    const jinja_value series =
        call->self.kind == JINJA_STRING ? call->self : (jinja_value){JINJA_GENERATOR, .items = items_of(call)};
    return ls_jinja_slice(call->run, series, jinja_none(), jinja_none(), jinja_integer(-1));
}

static jinja_value filter_join(const jinja_call *call) {
    const jinja_items items = follow_all(call->run, items_of(call), call->args[1], false);
    return jinja_string(ls_jinja_join(call->run, items, ls_jinja_str(call->run, call->args[0])));
}

static jinja_value filter_sum(const jinja_call *call) {
    const jinja_items terms = follow_all(call->run, items_of(call), call->args[0], false);
    jinja_value sum = call->args[1].kind == JINJA_UNDEFINED ? jinja_integer(0) : call->args[1];
    for (size_t i = 0; i < terms.count; i++) sum = ls_jinja_calculate(call->run, JINJA_ADD, sum, terms.at[i]);
    return sum;
}

static jinja_value filter_items(const jinja_call *call) {
    jinja_run *run = call->run;
    const bool is_undefined = call->self.kind == JINJA_UNDEFINED;
    return jinja_sequence(JINJA_GENERATOR, is_undefined ? ls_jinja_new_list(run)
                                                        : ls_jinja_pairs(run, ls_jinja_expect_dict(run, call->self)));
}

static jinja_value sort_by(jinja_run *run, jinja_items items, jinja_value path, jinja_value case_sensitive,
                           jinja_value reverse) {
    const jinja_items keys = follow_all(run, items, path, !ls_jinja_is_true(case_sensitive));
    return jinja_sequence(JINJA_LIST, ls_jinja_sort(run, items, keys.at, ls_jinja_is_true(reverse)));
}

static jinja_value filter_sort(const jinja_call *call) {
    return sort_by(call->run, items_of(call), call->args[2], call->args[1], call->args[0]);
}

static jinja_value filter_dictsort(const jinja_call *call) {
    const bool by_value = ls_str_is(jinja_str(ls_jinja_str(call->run, call->args[1])), "value");
    return sort_by(call->run, filter_items(call).items, jinja_integer(by_value), call->args[0], call->args[2]);
}

/* The variant says whether the largest comes first. */
static jinja_value filter_extreme(const jinja_call *call) {
    const jinja_value sorted =
        sort_by(call->run, items_of(call), call->args[1], call->args[0], jinja_boolean(call->variant));
    return ls_jinja_item(call->run, sorted, jinja_integer(0));
}

static jinja_value filter_unique(const jinja_call *call) {
    const jinja_items items = items_of(call);
    const jinja_items keys = follow_all(call->run, items, call->args[1], !ls_jinja_is_true(call->args[0]));
    jinja_dict *firsts = ls_jinja_new_dict(call->run).dict;
    for (size_t i = 0; i < items.count; i++)
        if (!ls_jinja_look_up(call->run, firsts, keys.at[i]))
            ls_jinja_store(call->run, firsts, keys.at[i], items.at[i]);
    return jinja_sequence(JINJA_GENERATOR, &firsts->values);
}

/* `map`, `select` and their kin skip a false subject, none included. */
static jinja_items items_if_any(const jinja_call *call) {
    return ls_jinja_is_true(call->self) ? items_of(call) : (jinja_items){0};
}

/* Calls the filter or test that the argument at `index` names, with the arguments that follow it. */
static jinja_value delegate(const jinja_call *call, size_t index, bool is_test, jinja_value subject) {
    jinja_arguments rest = *call->given;
    const ls_str name = jinja_str(ls_jinja_expect_text(call->run, rest.ordered.at[index]));
    rest.ordered.at += index + 1;
    rest.ordered.count -= index + 1;
    const jinja_builtin *builtin =
        is_test ? ls_jinja_expect_test(call->run, name) : ls_jinja_expect_filter(call->run, name);
    return ls_jinja_call_builtin(call->run, builtin, subject, &rest);
}

static jinja_value map_one(const jinja_call *call, jinja_value item) {
    if (call->given->ordered.count) return delegate(call, 0, false, item);
    const jinja_value value = follow(call->run, item, call->args[0]);
    return value.kind == JINJA_UNDEFINED && !jinja_is_absent(call->args[1]) ? call->args[1] : value;
}

static jinja_value filter_map(const jinja_call *call) {
    const jinja_items items = items_if_any(call);
    jinja_list *mapped = ls_jinja_new_list(call->run);
    for (size_t i = 0; i < items.count; i++) ls_jinja_append(call->run, mapped, map_one(call, items.at[i]));
    return jinja_sequence(JINJA_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static bool passes(const jinja_call *call, jinja_value item) {
    const size_t test_index = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (test_index) item = follow(call->run, item, call->args[0]);
    return ls_jinja_is_true(test_index < call->given->ordered.count ? delegate(call, test_index, true, item) : item);
}

static jinja_value filter_select(const jinja_call *call) {
    const jinja_items items = items_if_any(call);
    const bool wanted = !(call->variant & REJECTS);
    ls_jinja_spend(call->run, items.count);
    jinja_list *kept = ls_jinja_new_list(call->run);
    for (size_t i = 0; i < items.count; i++)
        if (passes(call, items.at[i]) == wanted) ls_jinja_append(call->run, kept, items.at[i]);
    return jinja_sequence(JINJA_GENERATOR, kept);
}

static const jinja_builtin filters[] = {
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
    {"list", .function = filter_list},
    {"first", filter_end, .variant = 0},
    {"last", filter_end, .variant = -1},
    {"reverse", .function = filter_reverse},
    {"join", filter_join, .parameters = {"d", "attribute"}},
    {"sum", filter_sum, .parameters = {"attribute", "start"}},
    {"items", .function = filter_items},
    {"sort", filter_sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", filter_dictsort, .parameters = {"case_sensitive", "by", "reverse"}},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = false},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = true},
    {"unique", filter_unique, .parameters = {"case_sensitive", "attribute"}},
    {"map", filter_map, {"attribute", "default"}, .open_ended = true},
    {"select", filter_select, .open_ended = true},
    {"reject", filter_select, .variant = REJECTS, .open_ended = true},
    {"selectattr", filter_select, {"attribute"}, .variant = BY_ATTRIBUTE, .open_ended = true},
    {"rejectattr", filter_select, {"attribute"}, .variant = BY_ATTRIBUTE | REJECTS, .open_ended = true},
    {0},
};

/* ---- Tests ---- */

#define KIND(name) (1 << JINJA_##name)

/* Jinja's undefined value acts as an empty sequence. */
enum { SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) };

/* The variant is a set of kinds. */
static jinja_value test_kind(const jinja_call *call) { return jinja_boolean(call->variant & (1 << call->self.kind)); }

static jinja_value test_truth(const jinja_call *call) {
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

/* The variant is an operator. */
static jinja_value test_comparison(const jinja_call *call) {
    return jinja_boolean(ls_jinja_compare(call->run, (jinja_operator)call->variant, call->self, call->args[0]));
}

/* Templates use this for true, false and none, where Python's identity is equality within a type. */
static jinja_value test_sameas(const jinja_call *call) {
    return jinja_boolean(call->self.kind == call->args[0].kind &&
                         ls_jinja_equal(call->run, &call->self, &call->args[0]));
}

static jinja_value leaves_remainder(const jinja_call *call, jinja_value divisor, int remainder) {
    return jinja_boolean(jinja_real(ls_jinja_calculate(call->run, JINJA_REMAINDER, call->self, divisor)) == remainder);
}

static jinja_value test_parity(const jinja_call *call) {
    return leaves_remainder(call, jinja_integer(2), call->variant);
}

static jinja_value test_divisibleby(const jinja_call *call) { return leaves_remainder(call, call->args[0], 0); }

static const jinja_builtin tests[] = {
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"string", test_kind, .variant = KIND(STRING)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"iterable", test_kind, .variant = SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"boolean", test_kind, .variant = KIND(BOOLEAN)},
    {"integer", test_kind, .variant = KIND(INTEGER)},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"number", test_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"callable", test_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", test_truth, .variant = true},
    {"false", test_truth, .variant = false},
    {"odd", test_parity, .variant = 1},
    {"even", test_parity, .variant = 0},
    {"divisibleby", test_divisibleby, .parameters = {"num"}},
    {"sameas", test_sameas, .parameters = {"other"}},
    {"in", test_comparison, {"seq"}, .variant = JINJA_IN},
    {"==", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"eq", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"equalto", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"!=", test_comparison, {"other"}, .variant = JINJA_UNEQUAL},
    {"ne", test_comparison, {"other"}, .variant = JINJA_UNEQUAL},
    {"<", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"lt", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"lessthan", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"<=", test_comparison, {"other"}, .variant = JINJA_AT_MOST},
    {"le", test_comparison, {"other"}, .variant = JINJA_AT_MOST},
    {">", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {"gt", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {"greaterthan", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {">=", test_comparison, {"other"}, .variant = JINJA_AT_LEAST},
    {"ge", test_comparison, {"other"}, .variant = JINJA_AT_LEAST},
    {0},
};

const jinja_builtin *ls_jinja_expect_filter(jinja_run *run, ls_str name) {
    const jinja_builtin *filter = ls_jinja_find_builtin(filters, name);
    if (!filter) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the filter `%.*s` is not supported", LS_STR_ARGS(name));
    return filter;
}

const jinja_builtin *ls_jinja_expect_test(jinja_run *run, ls_str name) {
    const jinja_builtin *test = ls_jinja_find_builtin(tests, name);
    if (!test) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the test `%.*s` is not supported", LS_STR_ARGS(name));
    return test;
}
