/* Expressions. */
#include "chat/jinja/interpreter.h"

static jinja_value find_variable(jinja_run *run, const jinja_scope *scope, ls_str name) {
    for (; scope; scope = scope->parent) {
        ls_jinja_spend(run, 1);
        const jinja_value *found = ls_jinja_look_up(run, &scope->variables, jinja_name(name));
        if (found) return *found;
    }
    const jinja_builtin *builtin = ls_jinja_find_builtin(ls_jinja_functions, name);
    return builtin ? (jinja_value){JINJA_FUNCTION, .function = {builtin, NULL}} : jinja_undefined(name);
}

static jinja_value make_sequence(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    jinja_list *list = ls_jinja_new_list(run);
    for (const jinja_node *item = node->list; item; item = item->next)
        ls_jinja_append(run, list, ls_jinja_evaluate(run, scope, item));
    return jinja_sequence(node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE, list);
}

static jinja_value make_dict(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const jinja_value dict = ls_jinja_new_dict(run);
    for (const jinja_node *entry = node->list; entry; entry = entry->next->next) {
        const jinja_value key = ls_jinja_evaluate(run, scope, entry);
        ls_jinja_store(run, dict.dict, key, ls_jinja_evaluate(run, scope, entry->next));
    }
    return dict;
}

static jinja_arguments evaluate_arguments(jinja_run *run, const jinja_scope *scope, const jinja_node *argument) {
    jinja_arguments arguments = {0};
    for (; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            ls_jinja_store(run, &arguments.named, jinja_name(argument->name),
                           ls_jinja_evaluate(run, scope, argument->left));
        else
            ls_jinja_append(run, &arguments.ordered, ls_jinja_evaluate(run, scope, argument));
    }
    return arguments;
}

static jinja_value call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments) {
    const jinja_node *definition = macro.macro.definition;
    jinja_scope *scope = ls_jinja_new_scope(run, macro.macro.scope);
    size_t index = 0, used = 0;
    for (const jinja_node *parameter = definition->list; parameter; parameter = parameter->next) {
        const jinja_value *given = ls_jinja_find_argument(run, arguments, index++, parameter->name);
        used += given != NULL;
        jinja_value value = given ? *given : jinja_undefined(parameter->name);
        if (!given && parameter->left) value = ls_jinja_evaluate(run, scope, parameter->left);
        ls_jinja_store(run, &scope->variables, jinja_name(parameter->name), value);
    }
    ls_jinja_check_all_used(run, arguments, used, definition->name);
    return jinja_string(ls_jinja_capture(run, scope, definition->body));
}

/* A method that exists for another type points to a fault in the values, and not to a gap in the subset. */
static _Noreturn void refuse_call(jinja_run *run, ls_str name, bool is_method) {
    const bool of_strings = ls_jinja_find_method(JINJA_STRING, name);
    if (is_method && (of_strings || ls_jinja_find_method(JINJA_DICT, name)))
        ls_jinja_fail(run, LS_ERR_ARGUMENT, "`%.*s` is called on something that is not a %s", LS_STR_ARGS(name),
                      of_strings ? "string" : "dict");
    ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the %s `%.*s` is not supported", is_method ? "method" : "function",
                  LS_STR_ARGS(name));
}

static jinja_value call(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value callee) {
    if (callee.kind == JINJA_UNDEFINED && callee.missing.length)
        refuse_call(run, callee.missing, node->left->kind != NODE_NAME);
    const jinja_arguments arguments = evaluate_arguments(run, scope, node->list);
    if (callee.kind == JINJA_MACRO) return call_macro(run, callee, &arguments);
    if (callee.kind != JINJA_FUNCTION) ls_jinja_wrong_type(run, callee, "something to call");
    const jinja_value *self = callee.function.self;
    return ls_jinja_call_builtin(run, callee.function.builtin, self ? *self : jinja_none(), &arguments);
}

static jinja_value apply(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value subject) {
    const jinja_builtin *builtin =
        node->kind == NODE_FILTER ? ls_jinja_expect_filter(run, node->name) : ls_jinja_expect_test(run, node->name);
    const jinja_arguments arguments = evaluate_arguments(run, scope, node->list);
    return ls_jinja_call_builtin(run, builtin, subject, &arguments);
}

static jinja_value slice(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value owner) {
    const jinja_value start = ls_jinja_evaluate(run, scope, node->list);
    const jinja_value stop = ls_jinja_evaluate(run, scope, node->list->next);
    return ls_jinja_slice(run, owner, start, stop, ls_jinja_evaluate(run, scope, node->list->next->next));
}

static jinja_value calculate(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value result) {
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        run->line = operand->line;
        result = ls_jinja_calculate(run, operand->op, result, ls_jinja_evaluate(run, scope, operand->left));
    }
    return result;
}

/* a < b < c means a < b and b < c. */
static jinja_value compare(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        const jinja_value right = ls_jinja_evaluate(run, scope, operand->left);
        if (!ls_jinja_compare(run, operand->op, left, right)) return jinja_boolean(false);
        left = right;
    }
    return jinja_boolean(true);
}

static jinja_value choose(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const jinja_node *chosen =
        ls_jinja_is_true(ls_jinja_evaluate(run, scope, node->condition)) ? node->left : node->other;
    return chosen ? ls_jinja_evaluate(run, scope, chosen) : (jinja_value){0};
}

/* The kinds that start from the value of node->left. */
static jinja_value operate(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    switch (node->kind) {
    case NODE_ATTRIBUTE: return ls_jinja_attribute(run, left, node->name);
    case NODE_ITEM: return ls_jinja_item(run, left, ls_jinja_evaluate(run, scope, node->right));
    case NODE_SLICE: return slice(run, scope, node, left);
    case NODE_CALL: return call(run, scope, node, left);
    case NODE_FILTER:
    case NODE_TEST: return apply(run, scope, node, left);
    case NODE_NOT: return jinja_boolean(!ls_jinja_is_true(left));
    case NODE_NEGATE: return ls_jinja_negate(run, left);
    case NODE_AND: return ls_jinja_is_true(left) ? ls_jinja_evaluate(run, scope, node->right) : left;
    case NODE_OR: return ls_jinja_is_true(left) ? left : ls_jinja_evaluate(run, scope, node->right);
    case NODE_ARITHMETIC: return calculate(run, scope, node, left);
    default: return compare(run, scope, node, left);
    }
}

static jinja_value evaluate_node(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    switch (node->kind) {
    case NODE_CONSTANT: return node->value;
    case NODE_NAME: return find_variable(run, scope, node->name);
    case NODE_LIST:
    case NODE_TUPLE: return make_sequence(run, scope, node);
    case NODE_DICT: return make_dict(run, scope, node);
    case NODE_CHOICE: return choose(run, scope, node);
    case NODE_CAPTURE: return jinja_string(ls_jinja_capture(run, ls_jinja_new_scope(run, scope), node->body));
    default: return operate(run, scope, node, ls_jinja_evaluate(run, scope, node->left));
    }
}

jinja_value ls_jinja_evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const uint32_t outer_line = run->line;
    run->line = node->line;
    ls_jinja_enter(run);
    const jinja_value value = evaluate_node(run, scope, node);
    ls_jinja_leave(run);
    run->line = outer_line;
    return value;
}
