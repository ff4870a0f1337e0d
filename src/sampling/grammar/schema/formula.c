#include "sampling/grammar/schema/formula.h"

#include "sampling/grammar/automata/numbers.h"
#include "sampling/grammar/automata/regex.h"

ls_term *ls_term_new(ls_schema *s, ls_term_kind kind) {
    ls_term *term = LS_NEW(s->c, scratch, ls_term, 1);
    term->kind = kind;
    term->keyword = s->c->keyword;
    term->owner = s->c->owner;
    return term;
}

ls_term *ls_atom_new(ls_schema *s, ls_term_kind kind, ls_value_type type) {
    ls_term *atom = ls_term_new(s, kind);
    atom->type = type;
    return atom;
}

ls_term *ls_term_pair(ls_schema *s, ls_term_kind kind, ls_term *a, ls_term *b) {
    ls_term *term = ls_term_new(s, kind);
    ls_list_add(s->c, &term->parts, a);
    ls_list_add(s->c, &term->parts, b);
    return term;
}

ls_term *ls_term_not(ls_schema *s, ls_term *term) {
    if (term->negation) return term->negation;
    term->negation = ls_term_new(s, LS_TERM_NOT);
    term->negation->inner = term->negation->negation = term;
    return term->negation;
}

ls_term *ls_atom_size(ls_schema *s, ls_value_type type, uint32_t least, uint32_t most) {
    if (!least && most == LS_UNBOUNDED) return s->always;
    ls_term *atom = ls_atom_new(s, LS_ATOM_SIZE, type);
    atom->least = least;
    atom->most = most;
    return atom;
}

ls_term *ls_atom_items(ls_schema *s, uint32_t first, uint32_t last, ls_term *inner) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_ITEMS, LS_ARRAY);
    atom->least = first;
    atom->most = last;
    atom->inner = inner;
    return atom;
}

ls_term *ls_atom_required(ls_schema *s, ls_str key) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_REQUIRED, LS_OBJECT);
    atom->key = key;
    return atom;
}

ls_term *ls_atom_property(ls_schema *s, ls_str key, ls_term *inner) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_PROPERTY, LS_OBJECT);
    atom->key = key;
    atom->inner = inner;
    return atom;
}

ls_term *ls_atom_bound(ls_schema *s, const json_t *bound, bool is_upper, bool is_strict) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_BOUND, LS_NUMBER);
    atom->json = bound;
    atom->is_upper = is_upper;
    atom->is_strict = is_strict;
    return atom;
}

void ls_blame(ls_schema *s, const ls_term *term) {
    s->c->keyword = term->keyword;
    s->c->owner = term->owner;
}

void ls_refuse_term(ls_schema *s, const ls_term *term) {
    ls_blame(s, term);
    ls_refuse(s->c, LS_ERR_UNSUPPORTED, "it cannot be enforced%s; remove it",
              term->is_negated ? " where \"not\", \"oneOf\" or \"if\" needs it to fail" : "");
}

/* ---- One type at a time ---- */

static ls_term *join_for_type(ls_schema *s, ls_term *term, ls_value_type type) {
    ls_term *neutral = term->kind == LS_TERM_ALL ? s->always : s->never;
    ls_term *decisive = term->kind == LS_TERM_ALL ? s->never : s->always;
    ls_list parts = {0};
    for (size_t i = 0; i < term->parts.count; i++) {
        ls_term *part = ls_term_for_type(s, term->parts.items[i], type);
        if (part == decisive) return decisive;
        if (part != neutral) ls_list_add(s->c, &parts, part);
    }
    if (parts.count < 2) return parts.count ? parts.items[0] : neutral;
    ls_blame(s, term);
    ls_term *joined = ls_term_new(s, term->kind);
    joined->parts = parts;
    return joined;
}

static ls_term *simplify(ls_schema *s, ls_term *term, ls_value_type type) {
    if (term->kind == LS_TERM_SCHEMA) return ls_term_for_type(s, ls_schema_read(s, term), type);
    if (term->kind != LS_TERM_NOT && term->kind != LS_TERM_BETWEEN) return join_for_type(s, term, type);
    ls_term *inner = ls_term_for_type(s, term->inner, type);
    ls_term *outer = term->outer ? ls_term_for_type(s, term->outer, type) : NULL;
    ls_blame(s, term);
    if (!outer) return inner == s->always ? s->never : inner == s->never ? s->always : ls_term_not(s, inner);
    if (inner == outer) return inner;
    ls_term *between = ls_term_new(s, LS_TERM_BETWEEN);
    between->inner = inner;
    between->outer = outer;
    return between;
}

ls_term *ls_term_for_type(ls_schema *s, ls_term *term, ls_value_type type) {
    static const ls_term in_progress;
    ls_spend(s->c, 1);
    if (term->kind == LS_TERM_TYPES) return term->types >> type & 1 ? s->always : s->never;
    if (term->kind > LS_TERM_TYPES) return term->type == type ? term : s->always;
    if (term->for_type[type] == &in_progress) {
        s->c->keyword = "$ref";
        ls_refuse(s->c, LS_ERR_ARGUMENT,
                  "it leads back to itself, and not by way of a property or an item; correct it");
    }
    if (term->for_type[type]) return term->for_type[type];
    ls_descend(s->c);
    term->for_type[type] = (ls_term *)&in_progress;
    term->for_type[type] = simplify(s, term, type);
    ls_ascend(s->c);
    return term->for_type[type];
}

/* ---- Negation ---- */

static ls_term *negate_values(ls_schema *s, const ls_term *atom) {
    ls_term *others = ls_atom_new(s, LS_ATOM_AUTOMATON, atom->type);
    ls_list strings = {0};
    for (size_t i = 0; atom->type == LS_STRING && i < atom->parts.count; i++)
        ls_list_add_str(s->c, &strings, ls_json_str(atom->parts.items[i]));
    others->dfa = ls_dfa_complement(s->c, ls_dfa_of_strings(s->c, &strings, LS_WHOLE_TEXT));
    for (size_t i = 0; atom->type == LS_NUMBER && i < atom->parts.count; i++) {
        const ls_dfa *below = ls_dfa_of_bound(s->c, atom->parts.items[i], true, true);
        const ls_dfa *above = ls_dfa_of_bound(s->c, atom->parts.items[i], false, true);
        others->dfa = ls_dfa_combine(s->c, others->dfa, LS_BOTH, ls_dfa_combine(s->c, below, LS_EITHER, above));
    }
    return others;
}

static ls_term *negate_size(ls_schema *s, const ls_term *atom) {
    ls_term *fewer = atom->least ? ls_atom_size(s, atom->type, 0, atom->least - 1) : s->never;
    ls_term *more = atom->most != LS_UNBOUNDED ? ls_atom_size(s, atom->type, atom->most + 1, LS_UNBOUNDED) : s->never;
    return !atom->least ? more : more == s->never ? fewer : ls_term_pair(s, LS_TERM_ANY, fewer, more);
}

static ls_term *negate_parts(ls_schema *s, const ls_term *term) {
    ls_term *dual = ls_term_new(s, term->kind == LS_TERM_ALL ? LS_TERM_ANY : LS_TERM_ALL);
    for (size_t i = 0; i < term->parts.count; i++)
        ls_list_add(s->c, &dual->parts, ls_term_not(s, term->parts.items[i]));
    return dual;
}

ls_term *ls_term_negate(ls_schema *s, ls_term *term) {
    if (term->kind == LS_TERM_ALL || term->kind == LS_TERM_ANY) return negate_parts(s, term);
    ls_blame(s, term);
    ls_term *atom;
    switch (term->kind) {
    case LS_TERM_NOT: return term->inner;
    case LS_TERM_BETWEEN: return ls_term_not(s, term->outer);
    case LS_ATOM_VALUES: return negate_values(s, term);
    case LS_ATOM_BOUND: return ls_atom_bound(s, term->json, !term->is_upper, !term->is_strict);
    case LS_ATOM_SIZE: return negate_size(s, term);
    case LS_ATOM_REQUIRED: return ls_atom_property(s, term->key, s->never);
    case LS_ATOM_PROPERTY:
        return ls_term_pair(s, LS_TERM_ALL, ls_atom_required(s, term->key),
                            ls_atom_property(s, term->key, ls_term_not(s, term->inner)));
    case LS_ATOM_ITEMS: /* narrowed from any of them to the first */
        return ls_term_pair(s, LS_TERM_ALL, ls_atom_size(s, LS_ARRAY, term->least + 1, LS_UNBOUNDED),
                            ls_atom_items(s, term->least, term->least, ls_term_not(s, term->inner)));
    case LS_ATOM_PATTERN:
    case LS_ATOM_INTEGER: atom = ls_atom_new(s, term->kind, term->type); break;
    default: atom = ls_atom_new(s, LS_ATOM_UNSUPPORTED, term->type);
    }
    atom->key = term->key;
    atom->is_negated = true;
    return atom;
}

const ls_dfa *ls_atom_automaton(ls_schema *s, ls_term *atom) {
    if (atom->dfa) return atom->dfa;
    ls_compiler *c = s->c;
    switch (atom->kind) {
    case LS_ATOM_BOUND: return atom->dfa = ls_dfa_of_bound(c, atom->json, atom->is_upper, atom->is_strict);
    case LS_ATOM_MULTIPLE: return atom->dfa = ls_dfa_of_multiples(c, atom->json);
    case LS_ATOM_INTEGER:
        return atom->dfa = ls_dfa_of_regex(c, ls_str_of(atom->is_negated ? LS_FRACTION_PATTERN : LS_INTEGER_PATTERN),
                                           LS_WHOLE_TEXT);
    default:
        atom->dfa = ls_dfa_of_regex(c, atom->key, LS_ANYWHERE);
        return atom->dfa = atom->is_negated ? ls_dfa_complement(c, atom->dfa) : atom->dfa;
    }
}
