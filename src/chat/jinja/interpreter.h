/* Runs a parsed template. */
#ifndef LS_CHAT_JINJA_INTERPRETER_H
#define LS_CHAT_JINJA_INTERPRETER_H

#include "chat/jinja/builtins.h"
#include "chat/jinja/syntax.h"

/* The template has one, and so do each call of a macro, each pass of a loop and each captured body. */
typedef struct jinja_scope {
    jinja_dict variables;
    const struct jinja_scope *parent;
} jinja_scope;

/* ---- evaluate.c: expressions ---- */

jinja_value ls_jinja_evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *node);

/* ---- execute.c: statements ---- */

jinja_scope *ls_jinja_new_scope(jinja_run *run, const jinja_scope *parent);

/* What the statements print. */
jinja_text ls_jinja_capture(jinja_run *run, jinja_scope *scope, const jinja_node *body);

#endif
