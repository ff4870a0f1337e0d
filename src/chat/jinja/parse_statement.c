/* Statements, and with them a whole template. */
#include "base/memory.h"
#include "chat/jinja/parser.h"

static jinja_node *parse_statement(jinja_parser *p);

static bool at_end_of_body(const jinja_parser *p) {
    static const char prefix[] = "end";
    const ls_str tag = p->token.spelling;
    return ls_jinja_at(p, "else") || ls_jinja_at(p, "elif") ||
           (tag.length >= strlen(prefix) && memcmp(tag.data, prefix, strlen(prefix)) == 0);
}

static jinja_node *parse_print(jinja_parser *p) {
    jinja_node *node = ls_jinja_new_node(p, NODE_PRINT, NULL);
    if (ls_jinja_accept(p, "{{")) {
        node->left = ls_jinja_parse_tuple(p, ls_jinja_parse_expression);
        ls_jinja_expect(p, "}}");
    } else {
        node->left = ls_jinja_new_node(p, NODE_CONSTANT, NULL);
        node->left->value = p->token.value;
        ls_jinja_advance(p);
    }
    return node;
}

/* Stops at the end of the text, or at the name of a tag that ends a body. */
static jinja_node *parse_statements(jinja_parser *p) {
    ls_jinja_enter(p->run);
    jinja_node *first = NULL, **end = &first;
    while (p->token.kind != TOKEN_END) {
        if (p->token.kind == TOKEN_TEXT && !p->token.value.text.length) { /* white space that was stripped */
            ls_jinja_advance(p);
            continue;
        }
        const bool is_tag = ls_jinja_accept(p, "{%");
        if (is_tag && at_end_of_body(p)) break;
        end = jinja_chain(end, is_tag ? parse_statement(p) : parse_print(p));
    }
    ls_jinja_leave(p->run);
    return first;
}

/* Starts at the closer of the tag that opens the body. */
static jinja_node *parse_body(jinja_parser *p, bool in_loop) {
    ls_jinja_expect(p, "%}");
    const bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    jinja_node *body = parse_statements(p);
    p->in_loop = was_in_loop;
    return body;
}

static jinja_node *parse_target(jinja_parser *p) {
    if (ls_jinja_accept(p, "(")) {
        ls_jinja_enter(p->run);
        jinja_node *tuple = ls_jinja_parse_tuple(p, parse_target);
        ls_jinja_leave(p->run);
        ls_jinja_expect(p, ")");
        return tuple;
    }
    jinja_node *node = ls_jinja_new_node(p, NODE_NAME, NULL);
    node->name = ls_jinja_expect_name(p);
    if (!ls_jinja_accept(p, ".")) return node;
    node = ls_jinja_new_node(p, NODE_ATTRIBUTE, node);
    node->name = ls_jinja_expect_name(p);
    return node;
}

/* Each of these starts after the name of its tag, and stops at the closer of its last tag. */

static void parse_if(jinja_parser *p, jinja_node *node) {
    jinja_node **end = &node->list;
    for (bool is_else = false;;) {
        jinja_node *branch = ls_jinja_new_node(p, NODE_BRANCH, NULL);
        if (!is_else) branch->condition = ls_jinja_parse_expression(p);
        branch->body = parse_body(p, p->in_loop);
        end = jinja_chain(end, branch);
        if (is_else) break;
        is_else = ls_jinja_accept(p, "else");
        if (!is_else && !ls_jinja_accept(p, "elif")) break;
    }
    ls_jinja_expect(p, "endif");
}

static void parse_for(jinja_parser *p, jinja_node *node) {
    node->left = ls_jinja_parse_tuple(p, parse_target);
    ls_jinja_expect(p, "in");
    node->right = ls_jinja_parse_tuple(p, ls_jinja_parse_disjunction);
    if (ls_jinja_accept(p, "if")) node->condition = ls_jinja_parse_expression(p);
    if (ls_jinja_at(p, "recursive")) ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "a `recursive` loop is not supported");
    node->body = parse_body(p, true);
    if (ls_jinja_accept(p, "else")) node->other = parse_body(p, p->in_loop);
    ls_jinja_expect(p, "endfor");
    node->search = ls_jinja_allocate(p->run, 1, sizeof *node->search);
}

/* A body's output as an expression, put through the filters that its tag names. */
static jinja_node *parse_capture(jinja_parser *p, bool at_filter, const char *end_tag) {
    jinja_node *capture = ls_jinja_new_node(p, NODE_CAPTURE, NULL);
    jinja_node *result = at_filter ? ls_jinja_parse_filter(p, capture) : capture;
    while (ls_jinja_accept(p, "|")) result = ls_jinja_parse_filter(p, result);
    capture->body = parse_body(p, false);
    ls_jinja_expect(p, end_tag);
    return result;
}

static void parse_set(jinja_parser *p, jinja_node *node) {
    node->left = ls_jinja_parse_tuple(p, parse_target);
    node->right = ls_jinja_accept(p, "=") ? ls_jinja_parse_tuple(p, ls_jinja_parse_expression)
                                          : parse_capture(p, false, "endset");
}

static void parse_filter_block(jinja_parser *p, jinja_node *node) { node->left = parse_capture(p, true, "endfilter"); }

/* This tag shows a trainer where the assistant's text is, and prints its body as it is. */
static void parse_generation(jinja_parser *p, jinja_node *node) {
    node->left = parse_capture(p, false, "endgeneration");
}

static void parse_macro(jinja_parser *p, jinja_node *node) {
    node->name = ls_jinja_expect_name(p);
    ls_jinja_expect(p, "(");
    for (jinja_node **end = &node->list; ls_jinja_next_item(p, end == &node->list, ")");) {
        jinja_node *parameter = ls_jinja_new_node(p, NODE_KEYWORD, NULL);
        parameter->name = ls_jinja_expect_name(p);
        if (ls_jinja_accept(p, "=")) parameter->left = ls_jinja_parse_expression(p);
        end = jinja_chain(end, parameter);
    }
    node->body = parse_body(p, false);
    ls_jinja_expect(p, "endmacro");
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
        if (!ls_jinja_accept(p, tags[i].name)) continue;
        jinja_node *node = ls_jinja_new_node(p, tags[i].kind, NULL);
        tags[i].parse(p, node);
        ls_jinja_expect(p, "%}");
        return node;
    }
    if (p->token.kind != TOKEN_NAME) ls_jinja_unexpected(p, "the name of a tag");
    ls_jinja_fail(p->run, LS_ERR_UNSUPPORTED, "the tag `%.*s` is not supported", LS_STR_ARGS(p->token.spelling));
}

const jinja_node *ls_jinja_parse(jinja_run *run, ls_str source) {
    jinja_parser p = {.run = run, .lexer = ls_jinja_start_lexer(run, source)};
    ls_jinja_advance(&p);
    const jinja_node *first = parse_statements(&p);
    if (p.token.kind != TOKEN_END)
        ls_jinja_fail(run, LS_ERR_FORMAT, "`%.*s` ends nothing", LS_STR_ARGS(p.token.spelling));
    return first;
}
