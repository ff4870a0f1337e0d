/* Statements. */
#include "chat/jinja/interpreter.h"
#include "chat/jinja/print.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(jinja_run *run, jinja_scope *scope, const jinja_node *body, jinja_buffer *out);

jinja_scope *ls_jinja_new_scope(jinja_run *run, const jinja_scope *parent) {
    jinja_scope *scope = ls_jinja_allocate(run, 1, sizeof *scope);
    scope->parent = parent;
    return scope;
}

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
        const jinja_value owner = ls_jinja_evaluate(run, scope, target->left);
        if (owner.kind != JINJA_NAMESPACE) ls_jinja_wrong_type(run, owner, "a namespace to assign to");
        ls_jinja_store(run, owner.dict, jinja_name(target->name), value);
    } else {
        ls_jinja_store(run, &scope->variables, jinja_name(target->name), value);
    }
}

static bool holds(jinja_run *run, const jinja_scope *scope, const jinja_node *condition) {
    return !condition || ls_jinja_is_true(ls_jinja_evaluate(run, scope, condition));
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
    const jinja_items all = ls_jinja_iterate(run, ls_jinja_evaluate(run, inner, node->right));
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
    jinja_scope *inner = ls_jinja_new_scope(run, scope);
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
    case NODE_SET: assign(run, scope, node->left, ls_jinja_evaluate(run, scope, node->right)); break;
    case NODE_MACRO:
        ls_jinja_store(run, &scope->variables, jinja_name(node->name),
                       (jinja_value){JINJA_MACRO, .macro = {node, scope}});
        break;
    default: ls_jinja_put(run, out, ls_jinja_str(run, ls_jinja_evaluate(run, scope, node->left)));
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

jinja_text ls_jinja_capture(jinja_run *run, jinja_scope *scope, const jinja_node *body) {
    jinja_buffer *out = ls_jinja_new_buffer(run);
    execute(run, scope, body, out);
    return ls_jinja_buffer_text(out);
}
