/* What the parsers of expressions and of statements share. */
#ifndef LS_CHAT_JINJA_PARSER_H
#define LS_CHAT_JINJA_PARSER_H

#include "chat/jinja/lexer.h"
#include "chat/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token; /* the next one to be used */
    bool in_loop;
} jinja_parser;

/* ---- parser.c: tokens. A word is a name, a symbol, or a tag's opener or closer. ---- */

void ls_jinja_advance(jinja_parser *p);
bool ls_jinja_at(const jinja_parser *p, const char *word);
bool ls_jinja_second_is(const jinja_parser *p, const char *word);
bool ls_jinja_accept(jinja_parser *p, const char *word);
void ls_jinja_expect(jinja_parser *p, const char *word);
ls_str ls_jinja_expect_name(jinja_parser *p);
_Noreturn void ls_jinja_unexpected(jinja_parser *p, const char *wanted);

/* In a list with commas, says whether an item comes next, and otherwise moves past the closer. */
bool ls_jinja_next_item(jinja_parser *p, bool is_first, const char *closer);

/* On the line of the next token. */
jinja_node *ls_jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left);

/* Puts a node at the end of a chain, and gives the new end. */
static inline jinja_node **jinja_chain(jinja_node **end, jinja_node *node) {
    *end = node;
    return &node->next;
}

/* ---- parse_expression.c ---- */

typedef jinja_node *jinja_rule(jinja_parser *p);

jinja_node *ls_jinja_parse_expression(jinja_parser *p);
jinja_node *ls_jinja_parse_disjunction(jinja_parser *p); /* stops at an `if` */

/* One item, or a tuple of them without parentheses. */
jinja_node *ls_jinja_parse_tuple(jinja_parser *p, jinja_rule *parse_item);

/* After a `|`. */
jinja_node *ls_jinja_parse_filter(jinja_parser *p, jinja_node *subject);

#endif
