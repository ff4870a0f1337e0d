#include "chat/jinja/parser.h"

#include <stdio.h>

void ls_jinja_advance(jinja_parser *p) {
    p->token = ls_jinja_next_token(&p->lexer);
    p->run->line = p->token.line;
}

bool ls_jinja_at(const jinja_parser *p, const char *word) { return ls_str_is(p->token.spelling, word); }

bool ls_jinja_second_is(const jinja_parser *p, const char *word) {
    jinja_parser copy = *p;
    ls_jinja_advance(&copy);
    p->run->line = p->token.line;
    return ls_jinja_at(&copy, word);
}

bool ls_jinja_accept(jinja_parser *p, const char *word) {
    if (!ls_jinja_at(p, word)) return false;
    ls_jinja_advance(p);
    return true;
}

void ls_jinja_unexpected(jinja_parser *p, const char *wanted) {
    if (p->token.kind == TOKEN_END) ls_jinja_fail(p->run, LS_ERR_FORMAT, "expected %s, but the text ends", wanted);
    ls_jinja_fail(p->run, LS_ERR_FORMAT, "expected %s, but found `%.*s`", wanted, LS_STR_ARGS(p->token.spelling));
}

void ls_jinja_expect(jinja_parser *p, const char *word) {
    if (ls_jinja_accept(p, word)) return;
    char quoted[sizeof "`endgeneration`"];
    snprintf(quoted, sizeof quoted, "`%s`", word);
    ls_jinja_unexpected(p, quoted);
}

ls_str ls_jinja_expect_name(jinja_parser *p) {
    if (p->token.kind != TOKEN_NAME) ls_jinja_unexpected(p, "a name");
    const ls_str name = p->token.spelling;
    ls_jinja_advance(p);
    return name;
}

bool ls_jinja_next_item(jinja_parser *p, bool is_first, const char *closer) {
    if (is_first || ls_jinja_accept(p, ",")) return !ls_jinja_accept(p, closer);
    ls_jinja_expect(p, closer);
    return false;
}

jinja_node *ls_jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left) {
    jinja_node *node = ls_jinja_allocate(p->run, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = p->token.line, .left = left};
    return node;
}
