#include "chat/jinja/parser.h"

#include "base/memory.h"
#include "chat/jinja/lexer.h"

#include <stdio.h>

typedef struct {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token; /* the next one to be used */
    bool in_loop;
} jinja_parser;

/* ---- Tokens. A word is a name, a symbol, or a tag's opener or closer ---- */

static void advance(jinja_parser *p) {
    p->token = ls_jinja_next_token(&p->lexer);
    p->run->line = p->token.line;
}

static bool at(const jinja_parser *p, const char *word) { return ls_str_is(p->token.spelling, word); }

static bool second_is(const jinja_parser *p, const char *word) {
    jinja_parser copy = *p;
    advance(&copy);
    p->run->line = p->token.line;
    return at(&copy, word);
}

static bool accept(jinja_parser *p, const char *word) {
    if (!at(p, word)) return false;
    advance(p);
    return true;
}

static _Noreturn void unexpected(jinja_parser *p, const char *wanted) {
    if (p->token.kind == TOKEN_END) ls_jinja_fail(p->run, LS_ERR_FORMAT, "expected %s, but the text ends", wanted);
    ls_jinja_fail(p->run, LS_ERR_FORMAT, "expected %s, but found `%.*s`", wanted, LS_STR_ARGS(p->token.spelling));
}

static void expect(jinja_parser *p, const char *word) {
    if (accept(p, word)) return;
    char quoted[sizeof "`endgeneration`"];
    snprintf(quoted, sizeof quoted, "`%s`", word);
    unexpected(p, quoted);
}

static ls_str expect_name(jinja_parser *p) {
    if (p->token.kind != TOKEN_NAME) unexpected(p, "a name");
    const ls_str name = p->token.spelling;
    advance(p);
    return name;
}

/* In a list with commas, says whether an item comes next, and otherwise moves past the closer. */
static bool next_item(jinja_parser *p, bool is_first, const char *closer) {
    if (is_first || accept(p, ",")) return !accept(p, closer);
    expect(p, closer);
    return false;
}

/* On the line of the next token. */
static jinja_node *new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left) {
    jinja_node *node = ls_jinja_allocate(p->run, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = p->token.line, .left = left};
    return node;
}

/* Puts a node at the end of a chain, and gives the new end. */
static jinja_node **chain(jinja_node **end, jinja_node *node) {
    *end = node;
    return &node->next;
}

/* ---- Expressions, from the tightest binding to the loosest ---- */

typedef jinja_node *jinja_rule(jinja_parser *p);

static jinja_node *parse_expression(jinja_parser *p);
static jinja_node *parse_tuple(jinja_parser *p, jinja_rule *parse_item);

static jinja_node *constant(jinja_parser *p, jinja_value value) {
    jinja_node *node = new_node(p, NODE_CONSTANT, NULL);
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
    for (advance(p); node->value.kind == JINJA_STRING && at_string(p); advance(p))
        node->value.text = ls_jinja_concatenate(p->run, node->value.text, p->token.value.text);
    return node;
}

static jinja_node *parse_name(jinja_parser *p) {
    if (accept(p, "true") || accept(p, "True")) return constant(p, jinja_boolean(true));
    if (accept(p, "false") || accept(p, "False")) return constant(p, jinja_boolean(false));
    if (accept(p, "none") || accept(p, "None")) return constant(p, jinja_none());
    jinja_node *node = new_node(p, NODE_NAME, NULL);
    node->name = expect_name(p);
    return node;
}

static jinja_node *parse_container(jinja_parser *p, jinja_node_kind kind, const char *closer) {
    jinja_node *node = new_node(p, kind, NULL);
    for (jinja_node **end = &node->list; next_item(p, end == &node->list, closer);) {
        end = chain(end, parse_expression(p));
        if (kind != NODE_DICT) continue;
        expect(p, ":");
        end = chain(end, parse_expression(p));
    }
    return node;
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (p->token.kind == TOKEN_CONSTANT) return parse_constant(p);
    if (p->token.kind == TOKEN_NAME) return parse_name(p);
    if (accept(p, "[")) return parse_container(p, NODE_LIST, "]");
    if (accept(p, "{")) return parse_container(p, NODE_DICT, "}");
    if (!accept(p, "(")) unexpected(p, "an expression");
    jinja_node *node = at(p, ")") ? new_node(p, NODE_TUPLE, NULL) : parse_tuple(p, parse_expression);
    expect(p, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *p) {
    if (at(p, "*") || at(p, "**"))
        ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "unpacking arguments with `*` is not supported");
    if (p->token.kind != TOKEN_NAME || !second_is(p, "=")) return parse_expression(p);
    jinja_node *node = new_node(p, NODE_KEYWORD, NULL);
    node->name = expect_name(p);
    advance(p);
    node->left = parse_expression(p);
    return node;
}

/* Does nothing unless a parenthesis comes next. */
static jinja_node *with_arguments(jinja_parser *p, jinja_node *node) {
    if (!accept(p, "(")) return node;
    for (jinja_node **end = &node->list; next_item(p, end == &node->list, ")");) end = chain(end, parse_argument(p));
    return node;
}

static jinja_node *parse_slice_bound(jinja_parser *p) {
    return at(p, ":") || at(p, "]") ? constant(p, jinja_none()) : parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *owner) {
    jinja_node *node = new_node(p, NODE_ITEM, owner), *first = parse_slice_bound(p);
    if (accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->list = first;
        first->next = parse_slice_bound(p);
        first->next->next = accept(p, ":") ? parse_slice_bound(p) : constant(p, jinja_none());
    } else {
        node->right = first;
    }
    expect(p, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *p, jinja_node *owner) {
    const bool is_index = p->token.kind == TOKEN_CONSTANT && p->token.value.kind == JINJA_INTEGER;
    jinja_node *node = new_node(p, is_index ? NODE_ITEM : NODE_ATTRIBUTE, owner);
    if (is_index)
        node->right = parse_constant(p);
    else
        node->name = expect_name(p);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p) {
    for (jinja_node *node = parse_primary(p);;) {
        if (accept(p, "."))
            node = parse_attribute(p, node);
        else if (accept(p, "["))
            node = parse_subscript(p, node);
        else if (at(p, "("))
            node = with_arguments(p, new_node(p, NODE_CALL, node));
        else
            return node;
    }
}

static jinja_node *parse_signed(jinja_parser *p) {
    if (accept(p, "-")) return new_node(p, NODE_NEGATE, nested(p, parse_signed));
    return accept(p, "+") ? nested(p, parse_signed) : parse_postfix(p);
}

/* After a `|`. */
static jinja_node *parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node *node = new_node(p, NODE_FILTER, subject);
    node->name = expect_name(p);
    return with_arguments(p, node);
}

/* One argument needs no parentheses: `n is divisibleby 3`. */
static bool at_bare_argument(const jinja_parser *p) {
    if (p->token.kind != TOKEN_NAME) return p->token.kind == TOKEN_CONSTANT || at(p, "[") || at(p, "{");
    return !at(p, "and") && !at(p, "or") && !at(p, "if") && !at(p, "else");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    const bool negated = accept(p, "not");
    jinja_node *node = new_node(p, NODE_TEST, subject);
    node->name = expect_name(p);
    if (at_bare_argument(p))
        node->list = parse_postfix(p);
    else
        with_arguments(p, node);
    return negated ? new_node(p, NODE_NOT, node) : node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    for (jinja_node *node = parse_signed(p);;) {
        if (accept(p, "|"))
            node = parse_filter(p, node);
        else if (accept(p, "is"))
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
        if (operators[i].level != level || !accept(p, operators[i].word)) continue;
        *op = (jinja_operator)i;
        if (*op == JINJA_NOT_IN) expect(p, "in");
        return true;
    }
    return false;
}

/* A run of operators of one level is one node, so that a long sum does not count as deep nesting. */
static jinja_node *parse_operators(jinja_parser *p, binding_level level) {
    if (level == LEVEL_COUNT) return parse_filtered(p);
    jinja_node *first = parse_operators(p, level + 1), *operands = NULL, **end = &operands;
    for (jinja_operator op; accept_operator(p, level, &op);) {
        jinja_node *operand = new_node(p, NODE_OPERAND, NULL);
        operand->op = op;
        operand->left = parse_operators(p, level + 1);
        end = chain(end, operand);
    }
    if (!operands) return first;
    jinja_node *node = new_node(p, level == COMPARISONS ? NODE_COMPARISON : NODE_ARITHMETIC, first);
    node->list = operands;
    return node;
}

static jinja_node *parse_negation(jinja_parser *p) {
    if (accept(p, "not")) return new_node(p, NODE_NOT, nested(p, parse_negation));
    return parse_operators(p, COMPARISONS);
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind, jinja_rule *parse_operand) {
    jinja_node *node = parse_operand(p);
    while (accept(p, word)) {
        node = new_node(p, kind, node);
        node->right = parse_operand(p);
    }
    return node;
}

static jinja_node *parse_conjunction(jinja_parser *p) { return parse_logic(p, "and", NODE_AND, parse_negation); }

/* Stops at an `if`. */
static jinja_node *parse_disjunction(jinja_parser *p) { return parse_logic(p, "or", NODE_OR, parse_conjunction); }

static jinja_node *parse_choice(jinja_parser *p) {
    jinja_node *node = parse_disjunction(p);
    while (accept(p, "if")) {
        node = new_node(p, NODE_CHOICE, node);
        node->condition = parse_disjunction(p);
        if (accept(p, "else")) node->other = parse_expression(p);
    }
    return node;
}

static jinja_node *parse_expression(jinja_parser *p) { return nested(p, parse_choice); }

/* One item, or a tuple of them without parentheses. */
static jinja_node *parse_tuple(jinja_parser *p, jinja_rule *parse_item) {
    jinja_node *first = parse_item(p);
    if (!at(p, ",")) return first;
    jinja_node *tuple = new_node(p, NODE_TUPLE, NULL), **end = chain(&tuple->list, first);
    while (accept(p, ",") && p->token.kind != TOKEN_CLOSE && !at(p, ")")) end = chain(end, parse_item(p));
    return tuple;
}

/* ---- Statements ---- */

static jinja_node *parse_statement(jinja_parser *p);

static bool at_end_of_body(const jinja_parser *p) {
    return at(p, "else") || at(p, "elif") || ls_str_starts_with(p->token.spelling, "end");
}

static jinja_node *parse_print(jinja_parser *p) {
    jinja_node *node = new_node(p, NODE_PRINT, NULL);
    if (accept(p, "{{")) {
        node->left = parse_tuple(p, parse_expression);
        expect(p, "}}");
    } else {
        node->left = new_node(p, NODE_CONSTANT, NULL);
        node->left->value = p->token.value;
        advance(p);
    }
    return node;
}

/* Stops at the end of the text, or at the name of a tag that ends a body. */
static jinja_node *parse_statements(jinja_parser *p) {
    ls_jinja_enter(p->run);
    jinja_node *first = NULL, **end = &first;
    while (p->token.kind != TOKEN_END) {
        if (p->token.kind == TOKEN_TEXT && !p->token.value.text.length) { /* white space that was stripped */
            advance(p);
            continue;
        }
        const bool is_tag = accept(p, "{%");
        if (is_tag && at_end_of_body(p)) break;
        end = chain(end, is_tag ? parse_statement(p) : parse_print(p));
    }
    ls_jinja_leave(p->run);
    return first;
}

/* Starts at the closer of the tag that opens the body. */
static jinja_node *parse_body(jinja_parser *p, bool in_loop) {
    expect(p, "%}");
    const bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    jinja_node *body = parse_statements(p);
    p->in_loop = was_in_loop;
    return body;
}

static jinja_node *parse_target(jinja_parser *p) {
    if (accept(p, "(")) {
        ls_jinja_enter(p->run);
        jinja_node *tuple = parse_tuple(p, parse_target);
        ls_jinja_leave(p->run);
        expect(p, ")");
        return tuple;
    }
    jinja_node *node = new_node(p, NODE_NAME, NULL);
    node->name = expect_name(p);
    if (!accept(p, ".")) return node;
    node = new_node(p, NODE_ATTRIBUTE, node);
    node->name = expect_name(p);
    return node;
}

/* Each of these starts after the name of its tag, and stops at the closer of its last tag. */

static void parse_if(jinja_parser *p, jinja_node *node) {
    jinja_node **end = &node->list;
    for (bool is_else = false;;) {
        jinja_node *branch = new_node(p, NODE_BRANCH, NULL);
        if (!is_else) branch->condition = parse_expression(p);
        branch->body = parse_body(p, p->in_loop);
        end = chain(end, branch);
        if (is_else) break;
        is_else = accept(p, "else");
        if (!is_else && !accept(p, "elif")) break;
    }
    expect(p, "endif");
}

static void parse_for(jinja_parser *p, jinja_node *node) {
    node->left = parse_tuple(p, parse_target);
    expect(p, "in");
    node->right = parse_tuple(p, parse_disjunction);
    if (accept(p, "if")) node->condition = parse_expression(p);
    if (at(p, "recursive")) ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "a `recursive` loop is not supported");
    node->body = parse_body(p, true);
    if (accept(p, "else")) node->other = parse_body(p, p->in_loop);
    expect(p, "endfor");
    node->search = ls_jinja_allocate(p->run, 1, sizeof *node->search);
}

/* A body's output as an expression, put through the filters that its tag names. */
static jinja_node *parse_capture(jinja_parser *p, bool at_filter, const char *end_tag) {
    jinja_node *capture = new_node(p, NODE_CAPTURE, NULL);
    jinja_node *result = at_filter ? parse_filter(p, capture) : capture;
    while (accept(p, "|")) result = parse_filter(p, result);
    capture->body = parse_body(p, false);
    expect(p, end_tag);
    return result;
}

static void parse_set(jinja_parser *p, jinja_node *node) {
    node->left = parse_tuple(p, parse_target);
    node->right = accept(p, "=") ? parse_tuple(p, parse_expression) : parse_capture(p, false, "endset");
}

static void parse_filter_block(jinja_parser *p, jinja_node *node) { node->left = parse_capture(p, true, "endfilter"); }

/* This tag shows a trainer where the assistant's text is, and prints its body as it is. */
static void parse_generation(jinja_parser *p, jinja_node *node) {
    node->left = parse_capture(p, false, "endgeneration");
}

static void parse_macro(jinja_parser *p, jinja_node *node) {
    node->name = expect_name(p);
    expect(p, "(");
    for (jinja_node **end = &node->list; next_item(p, end == &node->list, ")");) {
        jinja_node *parameter = new_node(p, NODE_KEYWORD, NULL);
        parameter->name = expect_name(p);
        if (accept(p, "=")) parameter->left = parse_expression(p);
        end = chain(end, parameter);
    }
    node->body = parse_body(p, false);
    expect(p, "endmacro");
}

static void parse_loop_control(jinja_parser *p, jinja_node *node) {
    if (!p->in_loop)
        ls_jinja_fail(p->run, LS_ERR_FORMAT, "`%s` is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
}

static const struct {
    const char *name;
    jinja_node_kind kind;
    void (*parse)(jinja_parser *p, jinja_node *node);
} tags[] = {{"if", NODE_IF, parse_if},
            {"for", NODE_FOR, parse_for},
            {"set", NODE_SET, parse_set},
            {"macro", NODE_MACRO, parse_macro},
            {"filter", NODE_PRINT, parse_filter_block},
            {"generation", NODE_PRINT, parse_generation},
            {"break", NODE_BREAK, parse_loop_control},
            {"continue", NODE_CONTINUE, parse_loop_control}};

static jinja_node *parse_statement(jinja_parser *p) {
    for (size_t i = 0; i < LS_COUNT(tags); i++) {
        if (!accept(p, tags[i].name)) continue;
        jinja_node *node = new_node(p, tags[i].kind, NULL);
        tags[i].parse(p, node);
        expect(p, "%}");
        return node;
    }
    if (p->token.kind != TOKEN_NAME) unexpected(p, "the name of a tag");
    ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "the tag `%.*s` is not supported", LS_STR_ARGS(p->token.spelling));
}

const jinja_node *ls_jinja_parse(jinja_run *run, ls_str source) {
    jinja_parser p = {.run = run, .lexer = ls_jinja_start_lexer(run, source)};
    advance(&p);
    const jinja_node *first = parse_statements(&p);
    if (p.token.kind != TOKEN_END)
        ls_jinja_fail(run, LS_ERR_FORMAT, "`%.*s` ends nothing", LS_STR_ARGS(p.token.spelling));
    return first;
}
