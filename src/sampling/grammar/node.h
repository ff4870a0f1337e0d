/* A compiled grammar is a graph of nodes. Only arrays and objects lead back to a node that they are within. */
#ifndef LS_SAMPLING_GRAMMAR_NODE_H
#define LS_SAMPLING_GRAMMAR_NODE_H

#include "sampling/grammar/automata/dfa.h"

typedef enum {
    LS_NODE_WORDS, /* one of some literal texts */
    LS_NODE_TEXT,  /* what an automaton accepts: as it is, or as a JSON string */
    LS_NODE_TOKEN, /* a control token */
    LS_NODE_CHOICE,
    LS_NODE_SEQUENCE,
    LS_NODE_REPEAT,
    LS_NODE_ARRAY,
    LS_NODE_OBJECT
} ls_node_kind;

typedef struct ls_grammar_node ls_grammar_node;

typedef struct {
    ls_str text;
    uint32_t property; /* whose key it is */
} ls_word;

/* Only a JSON string has a length to keep to, in characters; and only one of any text has a least. */
typedef struct {
    const ls_dfa *dfa;
    bool is_quoted;
    uint32_t least, most;
} ls_text;

typedef struct {
    ls_str name;
    const ls_grammar_node *value;
    bool is_required;
    uint32_t required_from; /* how many are, of it and those after it */
} ls_property;

/* Keys that no property has, with the value that they take. */
typedef struct {
    ls_text keys;
    const ls_grammar_node *value;
} ls_other_keys;

/* The properties come in their order, and then any other keys. */
typedef struct {
    ls_property *properties; /* with one more at the end, for its required_from */
    ls_other_keys *others;
    uint64_t *names; /* the hashes of all properties' names, in order of value */
    uint32_t property_count, other_count, name_count;
    bool is_open; /* there are enough other keys to make up the least number of members */
} ls_object;

struct ls_grammar_node {
    ls_node_kind kind;
    bool is_viable;       /* some text matches it. Once the grammar is finished, no viable node leads to another */
    bool is_nullable;     /* the empty text does */
    ls_byteset first;     /* has every byte that it can start with */
    ls_list parts;        /* an array's last is for all its further items */
    uint32_t least, most; /* of repeats, items or members */
    ls_word *words;       /* in order of their bytes. An object's are its keys, after the opening quote */
    uint32_t word_count;
    union {
        ls_text text;
        int32_t token;
        ls_object object;
    };
};

ls_grammar_node *ls_node_new(ls_compiler *c, ls_node_kind kind);
void ls_node_add(ls_compiler *c, ls_grammar_node *node, const ls_grammar_node *part);

/* It keeps the array, whose texts must be kept too. */
ls_grammar_node *ls_node_of_words(ls_compiler *c, ls_word *words, size_t count);
ls_grammar_node *ls_node_of_literal(ls_compiler *c, ls_str text);
ls_grammar_node *ls_node_of_text(ls_compiler *c, ls_text text);

/* The characters that JSON has short escapes for, and the letters of those. */
#define LS_ESCAPED "\"\\\b\f\n\r\t"
#define LS_ESCAPE_LETTERS "\"\\bfnrt"

int ls_compare_bytes(ls_str a, ls_str b);

/* As a JSON string, in the kept arena. */
ls_str ls_quote(ls_compiler *c, ls_str text);

/* Finds which of the nodes from index `first` on are viable, and removes the others from them. */
void ls_nodes_finish(ls_compiler *c, size_t first);

/* Keys are told apart by a hash of their characters, which starts at 0. A collision could only refuse a key. */
static inline uint64_t ls_hash_character(uint64_t hash, uint32_t code) {
    hash = (hash + code + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 29;
}

#endif
