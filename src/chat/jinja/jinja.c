/* Runs a parsed template. */
#include "chat/jinja/jinja.h"

#include "base/memory.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/parser.h"
#include "chat/jinja/print.h"

/* The template has one, and so do each call of a macro, each pass of a loop and each captured body. */
typedef struct jinja_scope {
    jinja_dict variables;
    const struct jinja_scope *parent;
} jinja_scope;

static jinja_value evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *node);

/* What the statements print. */
static jinja_text capture(jinja_run *run, jinja_scope *scope, const jinja_node *body);

static jinja_scope *new_scope(jinja_run *run, const jinja_scope *parent) {
    jinja_scope *scope = ls_jinja_allocate(run, 1, sizeof *scope);
    scope->parent = parent;
    return scope;
}

/* ---- Expressions ---- */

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
        ls_jinja_append(run, list, evaluate(run, scope, item));
    return jinja_sequence(node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE, list);
}

static jinja_value make_dict(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const jinja_value dict = ls_jinja_new_dict(run);
    for (const jinja_node *entry = node->list; entry; entry = entry->next->next) {
        const jinja_value key = evaluate(run, scope, entry);
        ls_jinja_store(run, dict.dict, key, evaluate(run, scope, entry->next));
    }
    return dict;
}

static jinja_arguments evaluate_arguments(jinja_run *run, const jinja_scope *scope, const jinja_node *argument) {
    jinja_arguments arguments = {0};
    for (; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            ls_jinja_store(run, &arguments.named, jinja_name(argument->name), evaluate(run, scope, argument->left));
        else
            ls_jinja_append(run, &arguments.ordered, evaluate(run, scope, argument));
    }
    return arguments;
}

static jinja_value call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments) {
    const jinja_node *definition = macro.macro.definition;
    jinja_scope *scope = new_scope(run, macro.macro.scope);
    size_t index = 0, used = 0;
    for (const jinja_node *parameter = definition->list; parameter; parameter = parameter->next) {
        const jinja_value *given = ls_jinja_find_argument(run, arguments, index++, parameter->name);
        used += given != NULL;
        jinja_value value = given ? *given : jinja_undefined(parameter->name);
        if (!given && parameter->left) value = evaluate(run, scope, parameter->left);
        ls_jinja_store(run, &scope->variables, jinja_name(parameter->name), value);
    }
    ls_jinja_check_all_used(run, arguments, used, definition->name);
    return jinja_string(capture(run, scope, definition->body));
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
    const jinja_value start = evaluate(run, scope, node->list);
    const jinja_value stop = evaluate(run, scope, node->list->next);
    return ls_jinja_slice(run, owner, start, stop, evaluate(run, scope, node->list->next->next));
}

static jinja_value calculate(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value result) {
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        run->line = operand->line;
        result = ls_jinja_calculate(run, operand->op, result, evaluate(run, scope, operand->left));
    }
    return result;
}

/* a < b < c means a < b and b < c. */
static jinja_value compare(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    for (const jinja_node *operand = node->list; operand; operand = operand->next) {
        const jinja_value right = evaluate(run, scope, operand->left);
        if (!ls_jinja_compare(run, operand->op, left, right)) return jinja_boolean(false);
        left = right;
    }
    return jinja_boolean(true);
}

static jinja_value choose(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const jinja_node *chosen = ls_jinja_is_true(evaluate(run, scope, node->condition)) ? node->left : node->other;
    return chosen ? evaluate(run, scope, chosen) : (jinja_value){0};
}

/* The kinds that start from the value of node->left. */
static jinja_value operate(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    switch (node->kind) {
    case NODE_ATTRIBUTE: return ls_jinja_attribute(run, left, node->name);
    case NODE_ITEM: return ls_jinja_item(run, left, evaluate(run, scope, node->right));
    case NODE_SLICE: return slice(run, scope, node, left);
    case NODE_CALL: return call(run, scope, node, left);
    case NODE_FILTER:
    case NODE_TEST: return apply(run, scope, node, left);
    case NODE_NOT: return jinja_boolean(!ls_jinja_is_true(left));
    case NODE_NEGATE: return ls_jinja_negate(run, left);
    case NODE_AND: return ls_jinja_is_true(left) ? evaluate(run, scope, node->right) : left;
    case NODE_OR: return ls_jinja_is_true(left) ? left : evaluate(run, scope, node->right);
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
    case NODE_CAPTURE: return jinja_string(capture(run, new_scope(run, scope), node->body));
    default: return operate(run, scope, node, evaluate(run, scope, node->left));
    }
}

static jinja_value evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    const uint32_t outer_line = run->line;
    run->line = node->line;
    ls_jinja_enter(run);
    const jinja_value value = evaluate_node(run, scope, node);
    ls_jinja_leave(run);
    run->line = outer_line;
    return value;
}

/* ---- Statements ---- */

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(jinja_run *run, jinja_scope *scope, const jinja_node *body, jinja_buffer *out);

static void assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value);

/* The parser has bounded the depth of the target. */
static void unpack(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_items items) {
    size_t done = 0;
    for (; target && done < items.count; target = target->next) assign(run, scope, target, items.at[done++]);
    if (target || done < items.count)
        ls_jinja_fail(run, LS_ERR_ARGUMENT, "there are too %s values to unpack", target ? "few" : "many");
}

static void assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    ls_jinja_spend(run, 1);
    if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target->list, ls_jinja_iterate(run, value));
    } else if (target->kind == NODE_ATTRIBUTE) {
        const jinja_value owner = evaluate(run, scope, target->left);
        if (owner.kind != JINJA_NAMESPACE) ls_jinja_wrong_type(run, owner, "a namespace to assign to");
        ls_jinja_store(run, owner.dict, jinja_name(target->name), value);
    } else {
        ls_jinja_store(run, &scope->variables, jinja_name(target->name), value);
    }
}

static bool holds(jinja_run *run, const jinja_scope *scope, const jinja_node *condition) {
    return !condition || ls_jinja_is_true(evaluate(run, scope, condition));
}

static flow execute_if(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_buffer *out) {
    for (const jinja_node *branch = node->list; branch; branch = branch->next)
        if (holds(run, scope, branch->condition)) return execute(run, scope, branch->body, out);
    return FLOW_ON;
}

/* No pass sees what the one before it set. Emptying the scope, and not making another, keeps loops from using memory.
 */
static void clear(jinja_scope *scope) { scope->variables.keys.count = scope->variables.values.count = 0; }

static jinja_items items_to_visit(jinja_run *run, jinja_scope *inner, const jinja_node *node) {
    const jinja_items all = ls_jinja_iterate(run, evaluate(run, inner, node->right));
    if (!node->condition) return all;
    jinja_list *kept = ls_jinja_new_list(run);
    for (size_t i = 0; i < all.count; i++) {
        assign(run, inner, node->left, all.at[i]);
        if (holds(run, inner, node->condition)) ls_jinja_append(run, kept, all.at[i]);
        clear(inner);
    }
    return jinja_sequence(JINJA_LIST, kept).items;
}

/* Whether an expression's value follows from constants and the fields of the dict that has this name. */
static bool tests_only_fields(jinja_run *run, const jinja_node *node, ls_str name) {
    ls_jinja_enter(run);
    for (; node; node = node->next) {
        const bool is_leaf = node->kind == NODE_CONSTANT || (node->kind == NODE_NAME && ls_str_equal(node->name, name));
        const bool is_field = node->kind == NODE_ATTRIBUTE && node->left->kind == NODE_NAME;
        const bool is_logic = node->kind == NODE_NOT || node->kind == NODE_AND || node->kind == NODE_OR ||
                              node->kind == NODE_COMPARISON || node->kind == NODE_OPERAND;
        if (!(is_leaf || is_field || is_logic) || !tests_only_fields(run, node->left, name) ||
            !tests_only_fields(run, node->right, name) || !tests_only_fields(run, node->list, name))
            break;
    }
    ls_jinja_leave(run);
    return !node;
}

/* Whether a loop is `for x in items: if TEST(x): set space.name = CONSTANT`, which is how Jinja asks if any item
 * passes. */
static bool is_search(jinja_run *run, const jinja_node *node) {
    const jinja_node *choice = node->body;
    if (node->other || node->left->kind != NODE_NAME || !choice || choice->kind != NODE_IF || choice->next ||
        choice->list->next)
        return false;
    const jinja_node *set = choice->list->body;
    return set && set->kind == NODE_SET && !set->next && set->left->kind == NODE_ATTRIBUTE &&
           set->right->kind == NODE_CONSTANT && !ls_str_equal(set->left->left->name, node->left->name) &&
           tests_only_fields(run, choice->list->condition, node->left->name);
}

/* gpt-oss's template searches all later messages for each tool call, which would take quadratic time. So a search of
 * the tail of a list reuses the last one's result. False if the items are not all dicts, which alone never change. */
static bool search(jinja_run *run, jinja_scope *inner, const jinja_node *node, jinja_items items) {
    jinja_search *last = node->search;
    const jinja_node *branch = node->body->list;
    if (last->end != items.at + items.count || last->start > items.at) {
        jinja_search found = {items.at, items.at + items.count, NULL};
        for (const jinja_value *item = found.start; item < found.end; item++) {
            if (item->kind != JINJA_DICT) return false;
            assign(run, inner, node->left, *item);
            if (holds(run, inner, branch->condition)) found.match = item;
        }
        *last = found;
    }
    if (last->match && last->match >= items.at) assign(run, inner, branch->body->left, branch->body->right->value);
    return true;
}

static flow execute_for(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_buffer *out) {
    jinja_scope *inner = new_scope(run, scope);
    jinja_loop *loop = ls_jinja_allocate(run, 1, sizeof *loop);
    loop->items = items_to_visit(run, inner, node);
    if (loop->items.count && is_search(run, node) && search(run, inner, node, loop->items)) return FLOW_ON;
    bool finished_a_pass = false;
    for (size_t i = 0; i < loop->items.count; i++) {
        run->line = node->line;
        loop->index = i;
        assign(run, inner, node->left, loop->items.at[i]);
        ls_jinja_store(run, &inner->variables, jinja_name(ls_str_of("loop")), (jinja_value){JINJA_LOOP, .loop = loop});
        const flow next = execute(run, inner, node->body, out);
        clear(inner);
        finished_a_pass |= next == FLOW_ON;
        if (next == FLOW_BREAK) break;
    }
    return finished_a_pass ? FLOW_ON : execute(run, inner, node->other, out);
}

static flow execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_buffer *out) {
    switch (node->kind) {
    case NODE_IF: return execute_if(run, scope, node, out);
    case NODE_FOR: return execute_for(run, scope, node, out);
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_SET: assign(run, scope, node->left, evaluate(run, scope, node->right)); break;
    case NODE_MACRO:
        ls_jinja_store(run, &scope->variables, jinja_name(node->name),
                       (jinja_value){JINJA_MACRO, .macro = {node, scope}});
        break;
    default: ls_jinja_put(run, out, ls_jinja_str(run, evaluate(run, scope, node->left)));
    }
    return FLOW_ON;
}

static flow execute(jinja_run *run, jinja_scope *scope, const jinja_node *body, jinja_buffer *out) {
    ls_jinja_enter(run);
    flow next = FLOW_ON;
    for (; body && next == FLOW_ON; body = body->next) {
        run->line = body->line;
        ls_jinja_spend(run, 1);
        next = execute_one(run, scope, body, out);
    }
    ls_jinja_leave(run);
    return next;
}

static jinja_text capture(jinja_run *run, jinja_scope *scope, const jinja_node *body) {
    jinja_buffer *out = ls_jinja_new_buffer(run);
    execute(run, scope, body, out);
    return ls_jinja_buffer_text(out);
}

/* ---- A whole template ---- */

static void check(jinja_run *run, void *user) {
    (void)user;
    ls_jinja_set_allowance(run);
    ls_jinja_parse(run, run->input->source);
}

ls_status ls_jinja_check(ls_str source, ls_error *err) {
    return ls_jinja_protect(&(ls_jinja_input){.source = source, .limits = LS_JINJA_DEFAULT_LIMITS}, check, NULL, err);
}

static jinja_scope *scope_from_json(jinja_run *run, const jinja_scope *parent, json_t *object, bool literal) {
    jinja_scope *scope = new_scope(run, parent);
    if (object) scope->variables = *ls_jinja_expect_dict(run, ls_jinja_from_json(run, object, literal));
    return scope;
}

static void render(jinja_run *run, void *user) {
    const jinja_scope *constants = scope_from_json(run, NULL, run->input->constants, false);
    jinja_scope *variables = scope_from_json(run, constants, run->input->variables, true);
    ls_jinja_set_allowance(run);
    const jinja_text text = capture(run, variables, ls_jinja_parse(run, run->input->source));
    if (text.length > run->longest_output)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "rendering prints more than %zu bytes", run->longest_output);

    ls_jinja_output *output = user;
    output->text = ls_calloc(text.length + 1, sizeof *output->text);
    output->literal = ls_calloc(text.length + 1, sizeof *output->literal);
    if (!output->text || !output->literal) ls_jinja_out_of_memory(run);
    output->length = text.length;
    output->time_hash = run->time_hash;
    memcpy(output->text, text.data, text.length);
    if (text.literal) memcpy(output->literal, text.literal, text.length);
}

ls_status ls_jinja_render(const ls_jinja_input *input, ls_jinja_output *output, ls_error *err) {
    *output = (ls_jinja_output){0};
    const ls_status status = ls_jinja_protect(input, render, output, err);
    if (status == LS_OK) return LS_OK;
    ls_free(output->text);
    ls_free(output->literal);
    *output = (ls_jinja_output){0};
    return status;
}
