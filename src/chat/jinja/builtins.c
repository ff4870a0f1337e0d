/* Finding and calling built-ins, and the few methods of dicts and loops. */
#include "chat/jinja/builtins.h"

const jinja_builtin *ls_jinja_find_builtin(const jinja_builtin *table, ls_str name) {
    for (; name.length && table->name; table++)
        if (*table->name == *name.data && ls_str_is(name, table->name)) return table;
    return NULL;
}

const jinja_builtin *ls_jinja_expect_filter(jinja_run *run, ls_str name) {
    const jinja_builtin *filter = ls_jinja_find_builtin(ls_jinja_value_filters, name);
    if (!filter) filter = ls_jinja_find_builtin(ls_jinja_list_filters, name);
    if (!filter) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the filter `%.*s` is not supported", LS_STR_ARGS(name));
    return filter;
}

const jinja_builtin *ls_jinja_expect_test(jinja_run *run, ls_str name) {
    const jinja_builtin *test = ls_jinja_find_builtin(ls_jinja_tests, name);
    if (!test) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the test `%.*s` is not supported", LS_STR_ARGS(name));
    return test;
}

const jinja_value *ls_jinja_find_argument(jinja_run *run, const jinja_arguments *given, size_t index, ls_str name) {
    return index < given->ordered.count ? &given->ordered.at[index]
                                        : ls_jinja_look_up(run, &given->named, jinja_name(name));
}

void ls_jinja_check_all_used(jinja_run *run, const jinja_arguments *given, size_t used, ls_str callee) {
    if (used < given->ordered.count + given->named.keys.count)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "`%.*s` is not supported with these arguments", LS_STR_ARGS(callee));
}

jinja_value ls_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                                  const jinja_arguments *given) {
    jinja_call call = {.run = run, .self = self, .given = given, .variant = builtin->variant};
    size_t used = 0;
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS && builtin->parameters[i]; i++) {
        const jinja_value *argument = ls_jinja_find_argument(run, given, i, ls_str_of(builtin->parameters[i]));
        if (argument) call.args[i] = *argument;
        used += argument != NULL;
    }
    if (!builtin->open_ended) ls_jinja_check_all_used(run, given, used, ls_str_of(builtin->name));
    ls_jinja_enter(run);
    const jinja_value result = builtin->function(&call);
    ls_jinja_leave(run);
    return result;
}

static jinja_value dict_get(const jinja_call *call) {
    const jinja_value *found = ls_jinja_look_up(call->run, call->self.dict, call->args[0]);
    if (found) return *found;
    return call->given->ordered.count > 1 ? call->args[1] : jinja_none();
}

static jinja_value dict_items(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, ls_jinja_pairs(call->run, call->self.dict));
}

enum { KEYS, VALUES };

/* Without a home, so that adding to the result cannot grow the dict. */
static jinja_value dict_column(const jinja_call *call) {
    const jinja_list *column = call->variant == KEYS ? &call->self.dict->keys : &call->self.dict->values;
    return (jinja_value){JINJA_LIST, .items = {column->at, column->count, NULL}};
}

static jinja_value loop_cycle(const jinja_call *call) {
    const jinja_list *choices = &call->given->ordered;
    if (!choices->count) ls_jinja_fail(call->run, LS_ERR_ARGUMENT, "`cycle` has nothing to choose from");
    return choices->at[call->self.loop->index % choices->count];
}

const jinja_builtin *ls_jinja_find_method(jinja_kind owner, ls_str name) {
    static const jinja_builtin dict_methods[] = {{"get", dict_get, .parameters = {"key", "default"}},
                                                 {"items", .function = dict_items},
                                                 {"keys", dict_column, .variant = KEYS},
                                                 {"values", dict_column, .variant = VALUES},
                                                 {0}};
    static const jinja_builtin loop_methods[] = {{"cycle", loop_cycle, .open_ended = true}, {0}};
    switch (owner) {
    case JINJA_STRING: return ls_jinja_find_builtin(ls_jinja_string_methods, name);
    case JINJA_DICT: return ls_jinja_find_builtin(dict_methods, name);
    case JINJA_LOOP: return ls_jinja_find_builtin(loop_methods, name);
    default: return NULL;
    }
}
