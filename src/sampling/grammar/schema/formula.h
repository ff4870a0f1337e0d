/* A schema as a Boolean formula. An atom is about one type of value, and is true of all others, as keywords are.
 *
 * Compiling may narrow a formula but never widens it, so no invalid value is accepted. */
#ifndef LS_SAMPLING_GRAMMAR_SCHEMA_FORMULA_H
#define LS_SAMPLING_GRAMMAR_SCHEMA_FORMULA_H

#include "sampling/grammar/automata/dfa.h"

typedef enum { LS_NULL, LS_FALSE, LS_TRUE, LS_NUMBER, LS_STRING, LS_ARRAY, LS_OBJECT, LS_TYPE_COUNT } ls_value_type;

typedef enum {
    LS_TERM_ALL, /* of `parts` */
    LS_TERM_ANY,
    LS_TERM_NOT,     /* `inner` */
    LS_TERM_SCHEMA,  /* `json`, which is read once it is needed */
    LS_TERM_BETWEEN, /* something that `inner` implies, and that implies `outer` */
    LS_TERM_TYPES,   /* the value has one of `types` */

    LS_ATOM_VALUES,     /* it is one of the JSON strings or numbers in `parts`, which `texts` has too */
    LS_ATOM_PATTERN,    /* `key` matches somewhere in it, or with is_negated nowhere */
    LS_ATOM_AUTOMATON,  /* `dfa` accepts it */
    LS_ATOM_INTEGER,    /* or with is_negated it is none */
    LS_ATOM_BOUND,      /* `json`, with is_upper and is_strict */
    LS_ATOM_MULTIPLE,   /* of `json` */
    LS_ATOM_SIZE,       /* it has `least` to `most` characters, items or members */
    LS_ATOM_ITEMS,      /* those from index `least` to `most` satisfy `inner` */
    LS_ATOM_UNIQUE,     /* no two items are equal */
    LS_ATOM_REQUIRED,   /* it has `key` */
    LS_ATOM_PROPERTY,   /* if it has `key`, that satisfies `inner` */
    LS_ATOM_OTHER_KEYS, /* so does each member whose key `dfa` accepts and the object `json` lacks */
    LS_ATOM_KEY_NAMES,  /* its keys satisfy `inner` */
    LS_ATOM_UNSUPPORTED
} ls_term_kind;

typedef struct ls_term {
    ls_term_kind kind;
    ls_value_type type; /* of an atom */
    unsigned types;
    ls_list parts;
    struct ls_term *inner, *outer;
    const json_t *json;
    ls_str key;
    const ls_dfa *dfa;
    ls_table texts;
    uint32_t least, most;
    bool is_negated, is_upper, is_strict;

    const char *keyword; /* that it came from, in the schema `owner` */
    const json_t *owner;
    struct ls_term *negation, *for_type[LS_TYPE_COUNT]; /* made once */
} ls_term;

/* One schema document. */
typedef struct {
    ls_compiler *c;
    int draft; /* 4, 6, 7, 2019 or 2020; 0 if it does not say, and then the keywords of all count */
    ls_term *always, *never;
    ls_table terms;            /* by the address of their schema */
    ls_table resources, bases; /* schemas by their URI; and for the address of each that has a $ref, its base URI */
    ls_table emptiness[2];     /* what is known of conjunctions, narrowed and widened */
    size_t lookahead;          /* how many of those questions are open */
} ls_schema;

/* ---- formula.c ---- */

/* These are blamed on the compiler's current keyword. */
ls_term *ls_term_new(ls_schema *s, ls_term_kind kind);
ls_term *ls_atom_new(ls_schema *s, ls_term_kind kind, ls_value_type type);
ls_term *ls_term_pair(ls_schema *s, ls_term_kind kind, ls_term *a, ls_term *b);
ls_term *ls_term_not(ls_schema *s, ls_term *term);
ls_term *ls_atom_size(ls_schema *s, ls_value_type type, uint32_t least, uint32_t most);
ls_term *ls_atom_items(ls_schema *s, uint32_t first, uint32_t last, ls_term *inner);
ls_term *ls_atom_required(ls_schema *s, ls_str key);
ls_term *ls_atom_property(ls_schema *s, ls_str key, ls_term *inner);
ls_term *ls_atom_bound(ls_schema *s, const json_t *bound, bool is_upper, bool is_strict);

void ls_blame(ls_schema *s, const ls_term *term);
_Noreturn void ls_refuse_term(ls_schema *s, const ls_term *term);

/* What a term says of the values of one type: `always`, `never`, or a formula of that type's atoms. */
ls_term *ls_term_for_type(ls_schema *s, ls_term *term, ls_value_type type);

/* Moves a negation one level into such a formula, which is not an LS_ATOM_OTHER_KEYS. */
ls_term *ls_term_negate(ls_schema *s, ls_term *term);

/* The spellings that an atom about strings or numbers allows, unless it is a size or a list of values. */
const ls_dfa *ls_atom_automaton(ls_schema *s, ls_term *atom);

/* ---- keywords.c ---- */

void ls_schema_open(ls_schema *s, ls_compiler *c, const json_t *root);
ls_term *ls_schema_term(ls_schema *s, const json_t *schema);

/* The formula of an LS_TERM_SCHEMA. */
ls_term *ls_schema_read(ls_schema *s, ls_term *term);

/* ---- references.c ---- */

void ls_schema_index(ls_schema *s, const json_t *root);
const json_t *ls_schema_follow(ls_schema *s, const json_t *owner, ls_str reference);

/* What a JSON pointer names, or NULL. */
const json_t *ls_json_at(ls_compiler *c, const json_t *root, ls_str pointer);

/* ---- formats.c ---- */

ls_term *ls_format_term(ls_schema *s, ls_str name);

#endif
