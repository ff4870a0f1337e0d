/* The filters that go through a value's items. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/number.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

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

const jinja_builtin ls_jinja_list_filters[] = {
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
