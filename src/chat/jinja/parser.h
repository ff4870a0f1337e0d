/* Parses a template, by recursive descent. */
#ifndef LS_CHAT_JINJA_PARSER_H
#define LS_CHAT_JINJA_PARSER_H

#include "chat/jinja/value.h"

/* The comments name the fields that each kind uses. `list`, `body` and a statement's `other` are chains through `next`.
 */
typedef enum {
    /* Expressions */
    NODE_CONSTANT,   /* value */
    NODE_NAME,       /* name */
    NODE_LIST,       /* [list] */
    NODE_TUPLE,      /* (list) */
    NODE_DICT,       /* {list}, where keys and values alternate */
    NODE_ATTRIBUTE,  /* left.name */
    NODE_ITEM,       /* left[right] */
    NODE_SLICE,      /* left[list], where the list is start, stop and step */
    NODE_CALL,       /* left(list) */
    NODE_FILTER,     /* left | name(list) */
    NODE_TEST,       /* left is name(list) */
    NODE_KEYWORD,    /* name=left, as an argument; or a macro's parameter, where `left` may be NULL */
    NODE_NOT,        /* not left */
    NODE_NEGATE,     /* -left */
    NODE_AND,        /* left and right */
    NODE_OR,         /* left or right */
    NODE_ARITHMETIC, /* left, then each NODE_OPERAND of the list in turn */
    NODE_COMPARISON, /* likewise */
    NODE_OPERAND,    /* op left */
    NODE_CHOICE,     /* left if condition else other, which may be NULL */
    NODE_CAPTURE,    /* what the body prints */

    /* Statements */
    NODE_PRINT,  /* {{ left }}, and text */
    NODE_IF,     /* the first NODE_BRANCH of the list that holds */
    NODE_BRANCH, /* if condition: body; the condition of `else` is NULL */
    NODE_FOR,    /* for left in right if condition: body; else: other */
    NODE_SET,    /* set left = right */
    NODE_MACRO,  /* macro name(list): body */
    NODE_BREAK,
    NODE_CONTINUE
} jinja_node_kind;

/* The items that a loop has tested, and the last that passed, or NULL. */
typedef struct jinja_search {
    const jinja_value *start, *end, *match;
} jinja_search;

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    jinja_operator op;
    uint32_t line;
    ls_str name;
    jinja_value value;
    struct jinja_search *search; /* of a NODE_FOR: what its last run found */
    jinja_node *left, *right, *condition, *other, *list, *body, *next;
};

/* Gives the first statement, or NULL. */
const jinja_node *ls_jinja_parse(jinja_run *run, ls_str source);

#endif
