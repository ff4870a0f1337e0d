/* What an expression gives. Values are passed by copy, and what they point to never changes once it is built, except
 * for a namespace and a loop. A zeroed value is undefined. */
#ifndef LS_CHAT_JINJA_VALUE_H
#define LS_CHAT_JINJA_VALUE_H

#include "chat/jinja/text.h"

typedef enum {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_GENERATOR, /* a list from `map` or `select`, which in Python is true even if it is empty */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION
} jinja_kind;

typedef struct jinja_value jinja_value;

/* Like a jinja_buffer and its texts. */
typedef struct {
    jinja_value *at;
    size_t count, capacity;
} jinja_list;

typedef struct {
    const jinja_value *at;
    size_t count;
    jinja_list *home;
} jinja_items;

/* In the order of insertion. Those of a conversation are small, so a look-up is a scan. */
typedef struct {
    jinja_list keys, values;
} jinja_dict;

typedef struct {
    jinja_items items;
    size_t index;
} jinja_loop;

struct jinja_value {
    jinja_kind kind;
    union {
        ls_str missing;  /* undefined: the name that was not found, for messages */
        int64_t integer; /* also a boolean */
        struct {
            double real;
            const char *digits; /* how it prints, if it came from JSON that no double holds; otherwise NULL */
        };
        jinja_text text;
        jinja_items items; /* list, tuple, generator */
        jinja_dict *dict;  /* also a namespace */
        const jinja_loop *loop;
        struct {
            const struct jinja_node *definition;
            const struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *builtin;
            const jinja_value *self; /* of a method; otherwise NULL */
        } function;
    };
};

static inline jinja_value jinja_undefined(ls_str name) { return (jinja_value){JINJA_UNDEFINED, .missing = name}; }
static inline jinja_value jinja_none(void) { return (jinja_value){.kind = JINJA_NONE}; }
static inline jinja_value jinja_boolean(bool truth) { return (jinja_value){JINJA_BOOLEAN, .integer = truth}; }
static inline jinja_value jinja_integer(int64_t number) { return (jinja_value){JINJA_INTEGER, .integer = number}; }
static inline jinja_value jinja_float(double number) { return (jinja_value){JINJA_FLOAT, .real = number}; }
static inline jinja_value jinja_string(jinja_text text) { return (jinja_value){JINJA_STRING, .text = text}; }
static inline jinja_value jinja_name(ls_str name) { return jinja_string(jinja_own_text(name)); }

static inline jinja_value jinja_sequence(jinja_kind kind, jinja_list *list) {
    return (jinja_value){kind, .items = {list->at, list->count, list}};
}

/* Python counts True and False as numbers. */
static inline bool jinja_is_whole(jinja_value v) { return v.kind == JINJA_BOOLEAN || v.kind == JINJA_INTEGER; }
static inline bool jinja_is_number(jinja_value v) { return jinja_is_whole(v) || v.kind == JINJA_FLOAT; }
static inline bool jinja_has_items(jinja_value v) { return v.kind >= JINJA_LIST && v.kind <= JINJA_GENERATOR; }
static inline bool jinja_is_series(jinja_value v) { return v.kind == JINJA_STRING || jinja_has_items(v); }
static inline bool jinja_is_absent(jinja_value v) { return v.kind == JINJA_UNDEFINED || v.kind == JINJA_NONE; }
static inline double jinja_real(jinja_value v) { return v.kind == JINJA_FLOAT ? v.real : (double)v.integer; }

bool ls_jinja_is_true(jinja_value value);

/* Fails with "expected WANTED, but got ...". */
_Noreturn void ls_jinja_wrong_type(jinja_run *run, jinja_value value, const char *wanted);
jinja_text ls_jinja_expect_text(jinja_run *run, jinja_value value);
int64_t ls_jinja_expect_integer(jinja_run *run, jinja_value value);
jinja_dict *ls_jinja_expect_dict(jinja_run *run, jinja_value value);

jinja_list *ls_jinja_new_list(jinja_run *run);
void ls_jinja_append(jinja_run *run, jinja_list *list, jinja_value item);

jinja_value ls_jinja_new_dict(jinja_run *run);
jinja_value *ls_jinja_look_up(jinja_run *run, const jinja_dict *dict, jinja_value key); /* NULL if it is absent */
void ls_jinja_store(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);

/* A list of (key, value) tuples. */
jinja_list *ls_jinja_pairs(jinja_run *run, const jinja_dict *dict);

/* What a `for` visits: a sequence's items, a dict's keys or a string's characters. */
jinja_items ls_jinja_iterate(jinja_run *run, jinja_value value);

/* Its strings are borrowed, and get the mark `literal`. */
jinja_value ls_jinja_from_json(jinja_run *run, json_t *json, bool literal);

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

/* For the operators up to JINJA_NOT_IN. */
bool ls_jinja_compare(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right);
bool ls_jinja_equal(jinja_run *run, const jinja_value *left, const jinja_value *right);

/* The items in the order of their keys, one for each. Items with equal keys keep their order. */
jinja_list *ls_jinja_sort(jinja_run *run, jinja_items items, const jinja_value *keys, bool descending);

#endif
