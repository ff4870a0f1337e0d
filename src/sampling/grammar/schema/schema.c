#include "sampling/grammar/schema/schema.h"

#include "sampling/grammar/automata/regex.h"
#include "sampling/grammar/schema/solve.h"

enum { MOST_KEY_KINDS = 64 };

/* A value's node is a choice that is made when it is first named and filled later, so schemas may be recursive. */
typedef struct {
    ls_grammar_node *node;
    ls_list terms;
} pending_value;

typedef struct {
    ls_schema s;
    ls_compiler *c;
    ls_table nodes; /* by their terms */
    ls_list pending;
    ls_table texts; /* the nodes of strings and numbers, by their automaton and size */
    ls_grammar_node *constants[LS_NUMBER];
} builder;

static const ls_grammar_node *value_node(builder *b, ls_list terms) {
    void **slot = ls_table_slot(b->c, &b->nodes, ls_list_key(&terms));
    if (*slot) return *slot;
    pending_value *value = LS_NEW(b->c, scratch, pending_value, 1);
    *value = (pending_value){ls_node_new(b->c, LS_NODE_CHOICE), terms};
    ls_list_add(b->c, &b->pending, value);
    return *slot = value->node;
}

static void check_supported(builder *b, const ls_list *atoms) {
    for (size_t i = 0; i < atoms->count; i++) {
        const ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_UNSUPPORTED || (atom->kind == LS_ATOM_UNIQUE && ls_size_of(atoms).most > 1))
            ls_refuse_term(&b->s, atom);
    }
}

/* ---- Strings and numbers ---- */

static const ls_grammar_node *scalar_node(builder *b, const ls_list *atoms, ls_value_type type) {
    ls_compiler *c = b->c;
    const ls_scalar scalar = ls_scalar_of(&b->s, atoms, type);
    if (ls_scalar_is_empty(&scalar)) return NULL;
    if (!scalar.has_values) {
        const uintptr_t recipe[] = {(uintptr_t)scalar.dfa, type, scalar.size.least, scalar.size.most};
        void **slot = ls_table_slot(c, &b->texts, ls_key_of(recipe, sizeof recipe));
        if (!*slot)
            *slot = ls_node_of_text(c, (ls_text){scalar.dfa, type == LS_STRING, scalar.size.least, scalar.size.most});
        return *slot;
    }
    ls_word *words = LS_NEW(c, kept, ls_word, scalar.values.count);
    for (size_t i = 0; i < scalar.values.count; i++) {
        const ls_str text = *(const ls_str *)scalar.values.items[i];
        words[i].text = type == LS_STRING ? ls_quote(c, text) : ls_arena_join(c, &c->kept, text, ls_str_of(""));
    }
    return ls_node_of_words(c, words, scalar.values.count);
}

/* ---- Arrays ---- */

static const ls_grammar_node *array_node(builder *b, const ls_list *atoms) {
    const ls_size size = ls_size_of(atoms);
    uint32_t distinct = 0; /* items from this index on are alike */
    for (size_t i = 0; i < atoms->count; i++) {
        const ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_ITEMS)
            distinct = LS_MAX(distinct, atom->most == LS_UNBOUNDED ? atom->least : atom->most + 1);
    }
    ls_grammar_node *node = ls_node_new(b->c, LS_NODE_ARRAY);
    node->least = size.least;
    node->most = size.most;
    for (uint32_t i = 0; i <= distinct && i < size.most; i++)
        ls_node_add(b->c, node, value_node(b, ls_item_terms(&b->s, atoms, i)));
    return node;
}

/* ---- Objects ---- */

/* The strings that satisfy an atom's inner term. */
static const ls_dfa *key_automaton(builder *b, const ls_term *atom) {
    ls_compiler *c = b->c;
    ls_list terms = {0};
    ls_add_term(&b->s, &terms, atom->inner);
    const ls_list alternatives = ls_solve(&b->s, &terms, LS_STRING);
    const ls_dfa *all = &ls_dfa_none;
    for (size_t i = 0; i < alternatives.count; i++) {
        check_supported(b, alternatives.items[i]);
        const ls_scalar scalar = ls_scalar_of(&b->s, alternatives.items[i], LS_STRING);
        ls_blame(&b->s, atom);
        const ls_dfa *some =
            scalar.has_values
                ? ls_dfa_of_strings(c, &scalar.values, LS_WHOLE_TEXT)
                : ls_dfa_combine(c, scalar.dfa, LS_BOTH, ls_dfa_of_length(c, scalar.size.least, scalar.size.most));
        all = ls_dfa_combine(c, all, LS_EITHER, some);
    }
    return all;
}

/* Gives a list of atoms for each key that one names: in the order in which the schema describes them, and then those
 * that it only requires. */
static ls_list group_by_key(ls_compiler *c, const ls_list *atoms) {
    ls_table known = {0};
    ls_list groups = {0};
    static const ls_term_kind kinds[] = {LS_ATOM_PROPERTY, LS_ATOM_REQUIRED};
    for (size_t k = 0; k < LS_COUNT(kinds); k++)
        for (size_t i = 0; i < atoms->count; i++) {
            const ls_term *atom = atoms->items[i];
            if (atom->kind != kinds[k]) continue;
            void **group = ls_table_slot(c, &known, atom->key);
            if (!*group) ls_list_add(c, &groups, *group = LS_NEW(c, scratch, ls_list, 1));
            ls_list_add(c, *group, atom);
        }
    return groups;
}

static void add_properties(builder *b, ls_object *object, const ls_list *atoms, const ls_list *others,
                           const ls_dfa *names) {
    const ls_list groups = group_by_key(b->c, atoms);
    object->properties = LS_NEW(b->c, kept, ls_property, groups.count + 1);
    object->property_count = (uint32_t)groups.count;
    for (size_t i = 0; i < groups.count; i++) {
        ls_list *group = groups.items[i];
        const ls_term *last = group->items[group->count - 1];
        for (size_t k = 0; k < others->count; k++) ls_list_add(b->c, group, others->items[k]);
        ls_list terms = ls_member_terms(&b->s, group, last->key);
        if (!ls_dfa_matches(names, last->key)) ls_add_term(&b->s, &terms, b->s.never);
        object->properties[i] =
            (ls_property){last->key, value_node(b, terms), .is_required = last->kind == LS_ATOM_REQUIRED};
    }
}

typedef struct {
    const ls_dfa *keys;
    ls_list terms;
} key_kind;

/* Splits each kind of key into those that an atom covers and those that it does not. Returns how many there are then.
 */
static size_t split_keys(builder *b, const key_kind *kinds, size_t count, const ls_term *atom, key_kind *split) {
    size_t made = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const key_kind *whole = &kinds[i / 2];
        const bool is_covered = i % 2;
        if (is_covered && atom->inner == b->s.never) continue;
        ls_blame(&b->s, atom);
        key_kind part = {.keys = ls_dfa_combine(b->c, whole->keys, is_covered ? LS_BOTH : LS_ONLY_FIRST, atom->dfa)};
        if (part.keys == &ls_dfa_none) continue;
        if (made == MOST_KEY_KINDS)
            ls_refuse(b->c, LS_ERR_UNSUPPORTED, "it makes more than %d kinds of key; simplify it", MOST_KEY_KINDS);
        for (size_t t = 0; t < whole->terms.count; t++) ls_list_add(b->c, &part.terms, whole->terms.items[t]);
        if (is_covered) ls_add_term(&b->s, &part.terms, atom->inner);
        split[made++] = part;
    }
    return made;
}

static void add_other_keys(builder *b, ls_object *object, const ls_list *atoms, const ls_dfa *names) {
    key_kind kinds[MOST_KEY_KINDS] = {{.keys = names}}, split[MOST_KEY_KINDS];
    size_t count = names != &ls_dfa_none;
    for (size_t i = 0; i < atoms->count; i++) {
        count = split_keys(b, kinds, count, atoms->items[i], split);
        memcpy(kinds, split, count * sizeof *kinds);
    }
    object->others = LS_NEW(b->c, kept, ls_other_keys, count);
    object->other_count = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        ls_dfa_prepare(b->c, kinds[i].keys);
        object->others[i] = (ls_other_keys){{kinds[i].keys, true, 0, LS_UNBOUNDED}, value_node(b, kinds[i].terms)};
    }
}

static const ls_grammar_node *object_node(builder *b, const ls_list *atoms) {
    const ls_dfa *names = &ls_dfa_all;
    ls_list others = {0};
    for (size_t i = 0; i < atoms->count; i++) {
        const ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_KEY_NAMES) names = ls_dfa_combine(b->c, names, LS_BOTH, key_automaton(b, atom));
        if (atom->kind == LS_ATOM_OTHER_KEYS) ls_list_add(b->c, &others, atom);
    }
    const ls_size size = ls_size_of(atoms);
    ls_grammar_node *node = ls_node_new(b->c, LS_NODE_OBJECT);
    node->least = size.least;
    node->most = size.most;
    add_properties(b, &node->object, atoms, &others, names);
    add_other_keys(b, &node->object, &others, names);
    return node;
}

/* ---- Values ---- */

static const ls_grammar_node *alternative_node(builder *b, const ls_list *atoms, ls_value_type type) {
    static const char *const spellings[] = {[LS_NULL] = "null", [LS_FALSE] = "false", [LS_TRUE] = "true"};
    check_supported(b, atoms);
    if (type == LS_ARRAY) return array_node(b, atoms);
    if (type == LS_OBJECT) return object_node(b, atoms);
    if (type >= LS_NUMBER) return scalar_node(b, atoms, type);
    if (!b->constants[type]) b->constants[type] = ls_node_of_literal(b->c, ls_str_of(spellings[type]));
    return b->constants[type];
}

static void fill(builder *b, const pending_value *value) {
    for (ls_value_type type = 0; type < LS_TYPE_COUNT; type++) {
        const ls_list alternatives = ls_solve(&b->s, &value->terms, type);
        for (size_t i = 0; i < alternatives.count; i++) {
            const ls_grammar_node *node = alternative_node(b, alternatives.items[i], type);
            if (node) ls_node_add(b->c, value->node, node);
        }
    }
}

const ls_grammar_node *ls_compile_schema(ls_compiler *c, const json_t *root, ls_str pointer) {
    builder b = {.c = c};
    ls_schema_open(&b.s, c, root);
    const json_t *schema = ls_json_at(c, root, pointer);
    if (!schema) ls_refuse(c, LS_ERR_ARGUMENT, "the schema has nothing at %.*s; correct it", LS_STR_ARGS(pointer));
    const size_t first = c->nodes.count;
    ls_list terms = {0};
    ls_add_term(&b.s, &terms, ls_schema_term(&b.s, schema));
    const ls_grammar_node *node = value_node(&b, terms);
    for (size_t i = 0; i < b.pending.count; i++) fill(&b, b.pending.items[i]);
    c->keyword = NULL;
    ls_nodes_finish(c, first);
    if (!node->is_viable)
        ls_refuse(c, LS_ERR_ARGUMENT,
                  "no value can be found that satisfies the schema; look for keywords that conflict");
    return node;
}
