/* Python's operators. */
#ifndef LS_CHAT_JINJA_OPERATORS_H
#define LS_CHAT_JINJA_OPERATORS_H

#include "chat/jinja/value.h"

typedef enum {
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_REMAINDER,
    JINJA_POWER,
    JINJA_JOIN /* ~ */
} jinja_operator;

/* ---- compare.c: the operators up to JINJA_NOT_IN ---- */

bool ls_jinja_compare(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right);
bool ls_jinja_equal(jinja_run *run, const jinja_value *left, const jinja_value *right);

/* The items in the order of their keys, one for each. Items with equal keys keep their order. */
jinja_list *ls_jinja_sort(jinja_run *run, jinja_items items, const jinja_value *keys, bool descending);

/* ---- arithmetic.c: the others ---- */

jinja_value ls_jinja_calculate(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right);
jinja_value ls_jinja_negate(jinja_run *run, jinja_value number);

/* ---- access.c: a[key], a.name and a[start:stop:step] ---- */

/* An item wins over a method of the same name in the first, and loses in the second. */
jinja_value ls_jinja_item(jinja_run *run, jinja_value owner, jinja_value key);
jinja_value ls_jinja_attribute(jinja_run *run, jinja_value owner, ls_str name);
jinja_value ls_jinja_slice(jinja_run *run, jinja_value owner, jinja_value start, jinja_value stop, jinja_value step);

#endif
