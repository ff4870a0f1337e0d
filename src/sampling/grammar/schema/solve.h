/* Takes a formula to its disjunctive normal form: alternatives, each a conjunction of atoms about one type. */
#ifndef LS_SAMPLING_GRAMMAR_SCHEMA_SOLVE_H
#define LS_SAMPLING_GRAMMAR_SCHEMA_SOLVE_H

#include "sampling/grammar/schema/formula.h"

/* Gives the alternatives for a value that satisfies all the terms. Each is an ls_list of atoms in the schema's order.
 */
ls_list ls_solve(ls_schema *s, const ls_list *terms, ls_value_type type);

/* ---- What an alternative says ---- */

typedef struct {
    uint32_t least, most;
} ls_size;

ls_size ls_size_of(const ls_list *atoms);

/* Of a string or a number: one of `values` if has_values, and otherwise what `dfa` accepts at a length within `size`.
 */
typedef struct {
    const ls_dfa *dfa;
    ls_size size;
    bool has_values;
    ls_list values; /* ls_strs: strings, or the spellings of numbers */
} ls_scalar;

ls_scalar ls_scalar_of(ls_schema *s, const ls_list *atoms, ls_value_type type);
bool ls_scalar_is_empty(const ls_scalar *scalar);

/* The terms that an item, or a member, must satisfy. No two lists that mean the same schemas differ but in order. */
ls_list ls_item_terms(ls_schema *s, const ls_list *atoms, uint32_t index);
ls_list ls_member_terms(ls_schema *s, const ls_list *atoms, ls_str key);
void ls_add_term(ls_schema *s, ls_list *terms, ls_term *term);

static inline ls_str ls_list_key(const ls_list *list) { return ls_key_of(list->items, list->count * sizeof(void *)); }

#endif
