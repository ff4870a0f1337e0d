/* Expressions, by recursive descent. The rules go from the tightest binding to the loosest. */
#include "base/memory.h"
#include "chat/jinja/parser.h"

static jinja_node *constant(jinja_parser *p, jinja_value value) {
    jinja_node *node = ls_jinja_new_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

static jinja_node *nested(jinja_parser *p, jinja_rule *rule) {
    ls_jinja_enter(p->run);
    jinja_node *node = rule(p);
    ls_jinja_leave(p->run);
    return node;
}

static bool at_string(const jinja_parser *p) {
    return p->token.kind == TOKEN_CONSTANT && p->token.value.kind == JINJA_STRING;
}

/* Strings that follow each other are one. */
static jinja_node *parse_constant(jinja_parser *p) {
    jinja_node *node = constant(p, p->token.value);
    for (ls_jinja_advance(p); node->value.kind == JINJA_STRING && at_string(p); ls_jinja_advance(p))
        node->value.text = ls_jinja_concatenate(p->run, node->value.text, p->token.value.text);
    return node;
}

static jinja_node *parse_name(jinja_parser *p) {
    if (ls_jinja_accept(p, "true") || ls_jinja_accept(p, "True")) return constant(p, jinja_boolean(true));
    if (ls_jinja_accept(p, "false") || ls_jinja_accept(p, "False")) return constant(p, jinja_boolean(false));
    if (ls_jinja_accept(p, "none") || ls_jinja_accept(p, "None")) return constant(p, jinja_none());
    jinja_node *node = ls_jinja_new_node(p, NODE_NAME, NULL);
    node->name = ls_jinja_expect_name(p);
    return node;
}

static jinja_node *parse_container(jinja_parser *p, jinja_node_kind kind, const char *closer) {
    jinja_node *node = ls_jinja_new_node(p, kind, NULL);
    for (jinja_node **end = &node->list; ls_jinja_next_item(p, end == &node->list, closer);) {
        end = jinja_chain(end, ls_jinja_parse_expression(p));
        if (kind != NODE_DICT) continue;
        ls_jinja_expect(p, ":");
        end = jinja_chain(end, ls_jinja_parse_expression(p));
    }
    return node;
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (p->token.kind == TOKEN_CONSTANT) return parse_constant(p);
    if (p->token.kind == TOKEN_NAME) return parse_name(p);
    if (ls_jinja_accept(p, "[")) return parse_container(p, NODE_LIST, "]");
    if (ls_jinja_accept(p, "{")) return parse_container(p, NODE_DICT, "}");
    if (!ls_jinja_accept(p, "(")) ls_jinja_unexpected(p, "an expression");
    jinja_node *node = ls_jinja_at(p, ")") ? ls_jinja_new_node(p, NODE_TUPLE, NULL)
                                           : ls_jinja_parse_tuple(p, ls_jinja_parse_expression);
    ls_jinja_expect(p, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *p) {
    if (ls_jinja_at(p, "*") || ls_jinja_at(p, "**"))
        ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "unpacking arguments with `*` is not supported");
    if (p->token.kind != TOKEN_NAME || !ls_jinja_second_is(p, "=")) return ls_jinja_parse_expression(p);
    jinja_node *node = ls_jinja_new_node(p, NODE_KEYWORD, NULL);
    node->name = ls_jinja_expect_name(p);
    ls_jinja_advance(p);
    node->left = ls_jinja_parse_expression(p);
    return node;
}

/* Does nothing unless a parenthesis comes next. */
static jinja_node *with_arguments(jinja_parser *p, jinja_node *node) {
    if (!ls_jinja_accept(p, "(")) return node;
    for (jinja_node **end = &node->list; ls_jinja_next_item(p, end == &node->list, ")");)
        end = jinja_chain(end, parse_argument(p));
    return node;
}

static jinja_node *parse_slice_bound(jinja_parser *p) {
    return ls_jinja_at(p, ":") || ls_jinja_at(p, "]") ? constant(p, jinja_none()) : ls_jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *owner) {
    jinja_node *node = ls_jinja_new_node(p, NODE_ITEM, owner), *first = parse_slice_bound(p);
    if (ls_jinja_accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->list = first;
        first->next = parse_slice_bound(p);
        first->next->next = ls_jinja_accept(p, ":") ? parse_slice_bound(p) : constant(p, jinja_none());
    } else {
        node->right = first;
    }
    ls_jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *p, jinja_node *owner) {
    const bool is_index = p->token.kind == TOKEN_CONSTANT && p->token.value.kind == JINJA_INTEGER;
    jinja_node *node = ls_jinja_new_node(p, is_index ? NODE_ITEM : NODE_ATTRIBUTE, owner);
    if (is_index)
        node->right = parse_constant(p);
    else
        node->name = ls_jinja_expect_name(p);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p) {
    for (jinja_node *node = parse_primary(p);;) {
        if (ls_jinja_accept(p, "."))
            node = parse_attribute(p, node);
        else if (ls_jinja_accept(p, "["))
            node = parse_subscript(p, node);
        else if (ls_jinja_at(p, "("))
            node = with_arguments(p, ls_jinja_new_node(p, NODE_CALL, node));
        else
            return node;
    }
}

static jinja_node *parse_signed(jinja_parser *p) {
    if (ls_jinja_accept(p, "-")) return ls_jinja_new_node(p, NODE_NEGATE, nested(p, parse_signed));
    return ls_jinja_accept(p, "+") ? nested(p, parse_signed) : parse_postfix(p);
}

jinja_node *ls_jinja_parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node *node = ls_jinja_new_node(p, NODE_FILTER, subject);
    node->name = ls_jinja_expect_name(p);
    return with_arguments(p, node);
}

/* One argument needs no parentheses: `n is divisibleby 3`. */
static bool at_bare_argument(const jinja_parser *p) {
    if (p->token.kind != TOKEN_NAME)
        return p->token.kind == TOKEN_CONSTANT || ls_jinja_at(p, "[") || ls_jinja_at(p, "{");
    return !ls_jinja_at(p, "and") && !ls_jinja_at(p, "or") && !ls_jinja_at(p, "if") && !ls_jinja_at(p, "else");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    const bool negated = ls_jinja_accept(p, "not");
    jinja_node *node = ls_jinja_new_node(p, NODE_TEST, subject);
    node->name = ls_jinja_expect_name(p);
    if (at_bare_argument(p))
        node->list = parse_postfix(p);
    else
        with_arguments(p, node);
    return negated ? ls_jinja_new_node(p, NODE_NOT, node) : node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    for (jinja_node *node = parse_signed(p);;) {
        if (ls_jinja_accept(p, "|"))
            node = ls_jinja_parse_filter(p, node);
        else if (ls_jinja_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

typedef enum { COMPARISONS, SUMS, JOINS, PRODUCTS, POWERS, LEVEL_COUNT } binding_level;

static const struct {
    const char *word;
    binding_level level;
} operators[] = {[JINJA_EQUAL] = {"==", COMPARISONS},
                 [JINJA_UNEQUAL] = {"!=", COMPARISONS},
                 [JINJA_LESS] = {"<", COMPARISONS},
                 [JINJA_AT_MOST] = {"<=", COMPARISONS},
                 [JINJA_GREATER] = {">", COMPARISONS},
                 [JINJA_AT_LEAST] = {">=", COMPARISONS},
                 [JINJA_IN] = {"in", COMPARISONS},
                 [JINJA_NOT_IN] = {"not", COMPARISONS},
                 [JINJA_ADD] = {"+", SUMS},
                 [JINJA_SUBTRACT] = {"-", SUMS},
                 [JINJA_MULTIPLY] = {"*", PRODUCTS},
                 [JINJA_DIVIDE] = {"/", PRODUCTS},
                 [JINJA_FLOOR_DIVIDE] = {"//", PRODUCTS},
                 [JINJA_REMAINDER] = {"%", PRODUCTS},
                 [JINJA_POWER] = {"**", POWERS},
                 [JINJA_JOIN] = {"~", JOINS}};

static bool accept_operator(jinja_parser *p, binding_level level, jinja_operator *op) {
    for (size_t i = 0; i < LS_COUNT(operators); i++) {
        if (operators[i].level != level || !ls_jinja_accept(p, operators[i].word)) continue;
        *op = (jinja_operator)i;
        if (*op == JINJA_NOT_IN) ls_jinja_expect(p, "in");
        return true;
    }
    return false;
}

/* A run of operators of one level is one node, so that a long sum does not count as deep nesting. */
static jinja_node *parse_operators(jinja_parser *p, binding_level level) {
    if (level == LEVEL_COUNT) return parse_filtered(p);
    jinja_node *first = parse_operators(p, level + 1), *operands = NULL, **end = &operands;
    for (jinja_operator op; accept_operator(p, level, &op);) {
        jinja_node *operand = ls_jinja_new_node(p, NODE_OPERAND, NULL);
        operand->op = op;
        operand->left = parse_operators(p, level + 1);
        end = jinja_chain(end, operand);
    }
    if (!operands) return first;
    jinja_node *node = ls_jinja_new_node(p, level == COMPARISONS ? NODE_COMPARISON : NODE_ARITHMETIC, first);
    node->list = operands;
    return node;
}

static jinja_node *parse_negation(jinja_parser *p) {
    if (ls_jinja_accept(p, "not")) return ls_jinja_new_node(p, NODE_NOT, nested(p, parse_negation));
    return parse_operators(p, COMPARISONS);
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind, jinja_rule *parse_operand) {
    jinja_node *node = parse_operand(p);
    while (ls_jinja_accept(p, word)) {
        node = ls_jinja_new_node(p, kind, node);
        node->right = parse_operand(p);
    }
    return node;
}

static jinja_node *parse_conjunction(jinja_parser *p) { return parse_logic(p, "and", NODE_AND, parse_negation); }

jinja_node *ls_jinja_parse_disjunction(jinja_parser *p) { return parse_logic(p, "or", NODE_OR, parse_conjunction); }

static jinja_node *parse_choice(jinja_parser *p) {
    jinja_node *node = ls_jinja_parse_disjunction(p);
    while (ls_jinja_accept(p, "if")) {
        node = ls_jinja_new_node(p, NODE_CHOICE, node);
        node->condition = ls_jinja_parse_disjunction(p);
        if (ls_jinja_accept(p, "else")) node->other = ls_jinja_parse_expression(p);
    }
    return node;
}

jinja_node *ls_jinja_parse_expression(jinja_parser *p) { return nested(p, parse_choice); }

jinja_node *ls_jinja_parse_tuple(jinja_parser *p, jinja_rule *parse_item) {
    jinja_node *first = parse_item(p);
    if (!ls_jinja_at(p, ",")) return first;
    jinja_node *tuple = ls_jinja_new_node(p, NODE_TUPLE, NULL), **end = jinja_chain(&tuple->list, first);
    while (ls_jinja_accept(p, ",") && p->token.kind != TOKEN_CLOSE && !ls_jinja_at(p, ")"))
        end = jinja_chain(end, parse_item(p));
    return tuple;
}
