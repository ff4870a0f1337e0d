/* A search by backtracking. It takes atoms first, then choices, and negations last. By then most negations, such as
 * those of the other options of a oneOf with a discriminator, are proved to hold already and add nothing. */
#include "sampling/grammar/schema/solve.h"

#include "base/utf8.h"
#include "sampling/grammar/automata/numbers.h"
#include "sampling/grammar/automata/regex.h"

enum { MOST_ALTERNATIVES = 256, MOST_LOOKAHEAD = 6 /* levels of members and items, to find a conjunction empty */ };

/* ---- What an alternative says ---- */

ls_size ls_size_of(const ls_list *atoms) {
    ls_size size = {0, LS_UNBOUNDED};
    for (size_t i = 0; i < atoms->count; i++) {
        const ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_SIZE)
            size = (ls_size){LS_MAX(size.least, atom->least), LS_MIN(size.most, atom->most)};
    }
    return size;
}

static void offer_value(ls_schema *s, ls_scalar *scalar, ls_str text) {
    size_t length = 0;
    for (size_t at = 0; at < text.length; length++) at += ls_utf8_first(text.data + at, text.length - at).length;
    ls_spend(s->c, 2 * text.length);
    if (length >= scalar->size.least && length <= scalar->size.most && ls_dfa_matches(scalar->dfa, text))
        ls_list_add_str(s->c, &scalar->values, text);
}

static void find_values(ls_schema *s, ls_scalar *scalar, const ls_list *atoms, const ls_term *fewest) {
    for (size_t v = 0; v < fewest->parts.count; v++) {
        const json_t *value = fewest->parts.items[v];
        const ls_str text = json_is_string(value) ? ls_json_str(value) : ls_spell_number(s->c, value);
        bool is_in_all = true;
        ls_spend(s->c, atoms->count * (4 + text.length / 8));
        for (size_t i = 0; i < atoms->count; i++) {
            const ls_term *atom = atoms->items[i];
            is_in_all &= atom->kind != LS_ATOM_VALUES || ls_table_find(&atom->texts, text);
        }
        if (!is_in_all) continue;
        offer_value(s, scalar, text);
        if (json_is_real(value) && !strchr(text.data, '.'))
            offer_value(s, scalar, ls_arena_join(s->c, &s->c->scratch, text, ls_str_of(".0")));
    }
}

ls_scalar ls_scalar_of(ls_schema *s, const ls_list *atoms, ls_value_type type) {
    ls_compiler *c = s->c;
    ls_scalar scalar = {&ls_dfa_all, .size = ls_size_of(atoms)};
    const ls_term *fewest = NULL;
    for (size_t i = 0; i < atoms->count; i++) {
        ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_VALUES && (!fewest || atom->parts.count < fewest->parts.count)) fewest = atom;
        if (atom->kind == LS_ATOM_VALUES || atom->kind == LS_ATOM_SIZE || atom->kind == LS_ATOM_UNSUPPORTED) continue;
        ls_blame(s, atom);
        scalar.dfa = ls_dfa_combine(c, scalar.dfa, LS_BOTH, ls_atom_automaton(s, atom));
    }
    if ((scalar.has_values = fewest)) {
        find_values(s, &scalar, atoms, fewest);
    } else if (scalar.dfa == &ls_dfa_all) {
        if (type == LS_NUMBER) scalar.dfa = ls_dfa_of_regex(c, ls_str_of(LS_NUMBER_PATTERN), LS_WHOLE_TEXT);
    } else { /* a least length goes into the automaton, so that its shortest match is always long enough */
        if (scalar.size.least > scalar.dfa->shortest[LS_START])
            scalar.dfa = ls_dfa_combine(c, scalar.dfa, LS_BOTH, ls_dfa_of_length(c, scalar.size.least, LS_UNBOUNDED));
        scalar.size.least = 0;
    }
    return scalar;
}

bool ls_scalar_is_empty(const ls_scalar *scalar) {
    if (scalar->has_values) return !scalar->values.count;
    return scalar->dfa == &ls_dfa_none ||
           LS_MAX(scalar->dfa->shortest[LS_START], scalar->size.least) > scalar->size.most;
}

void ls_add_term(ls_schema *s, ls_list *terms, ls_term *term) {
    /* All references to one schema share its node. A loop of them is refused when it is solved. */
    for (int i = 0; i < MOST_LOOKAHEAD && term->kind == LS_TERM_SCHEMA; i++) term = ls_schema_read(s, term);
    ls_spend(s->c, terms->count);
    for (size_t i = 0; i < terms->count; i++)
        if (terms->items[i] == term) return;
    if (term != s->always) ls_list_add(s->c, terms, term);
}

ls_list ls_item_terms(ls_schema *s, const ls_list *atoms, uint32_t index) {
    ls_list terms = {0};
    ls_spend(s->c, atoms->count);
    for (size_t i = 0; i < atoms->count; i++) {
        const ls_term *atom = atoms->items[i];
        if (atom->kind == LS_ATOM_ITEMS && atom->least <= index && index <= atom->most)
            ls_add_term(s, &terms, atom->inner);
    }
    return terms;
}

static bool covers(ls_schema *s, const ls_term *atom, ls_str key) {
    if (atom->kind != LS_ATOM_OTHER_KEYS) return atom->kind == LS_ATOM_PROPERTY && ls_str_equal(atom->key, key);
    ls_spend(s->c, 2 * key.length);
    return !json_object_getn(atom->json, key.data, key.length) && ls_dfa_matches(atom->dfa, key);
}

ls_list ls_member_terms(ls_schema *s, const ls_list *atoms, ls_str key) {
    ls_list terms = {0};
    ls_spend(s->c, atoms->count * (1 + key.length / 64));
    for (size_t i = 0; i < atoms->count; i++)
        if (covers(s, atoms->items[i], key)) ls_add_term(s, &terms, ((ls_term *)atoms->items[i])->inner);
    return terms;
}

/* ---- The search ---- */

/* Lists that branches of the search share, the newest first. They are in the temporary arena. */
typedef struct term_link {
    ls_term *term;
    const struct term_link *next;
} term_link;

typedef struct {
    const term_link *atoms, *choices, *negations;
    bool is_checked; /* its atoms have been looked over since the last was added, or need not be */
} branch;

typedef struct {
    ls_schema *s;
    ls_value_type type;
    bool is_proof;         /* it widens what it cannot decide, so finding nothing proves that there is nothing */
    ls_list *alternatives; /* NULL to stop at the first */
    const ls_term *choice; /* the outermost, which takes the blame for too many */
} search;

static bool explore(search *x, branch b, ls_term *term);

static void push(ls_schema *s, const term_link **list, ls_term *term) {
    term_link *link = LS_NEW(s->c, temporary, term_link, 1);
    *link = (term_link){term, *list};
    *list = link;
}

static ls_list in_order(ls_schema *s, const term_link *links, ls_host_arena *arena) {
    ls_list list = {0};
    for (const term_link *link = links; link; link = link->next) list.count++;
    list.items = ls_arena_take(s->c, arena, list.count, sizeof *list.items);
    ls_spend(s->c, list.count);
    for (size_t i = list.count; links; links = links->next) list.items[--i] = links->term;
    return list;
}

static void gather(const search *x, branch *b, ls_term *term) {
    ls_descend(x->s->c);
    ls_spend(x->s->c, 1);
    if (term->kind == LS_TERM_ALL) {
        for (size_t i = 0; i < term->parts.count; i++) gather(x, b, term->parts.items[i]);
    } else if (term->kind == LS_TERM_BETWEEN) {
        gather(x, b, x->is_proof ? term->outer : term->inner);
    } else if (term->kind == LS_TERM_NOT) {
        if (!x->is_proof) push(x->s, &b->negations, term);
    } else if (!x->is_proof || term->kind != LS_ATOM_BOUND || !ls_is_inexact(term->json)) {
        push(x->s, term->kind == LS_TERM_ANY ? &b->choices : &b->atoms, term);
        b->is_checked &= term->kind == LS_TERM_ANY;
    }
    ls_ascend(x->s->c);
}

static bool solve(search *x, const ls_list *terms) {
    ls_schema *s = x->s;
    const ls_host_arena mark = s->c->temporary;
    branch b = {0};
    bool is_possible = true;
    for (size_t i = 0; i < terms->count && is_possible; i++) {
        ls_term *term = ls_term_for_type(s, terms->items[i], x->type);
        if ((is_possible = term != s->never)) gather(x, &b, term);
    }
    b.is_checked = x->alternatives; /* a lone alternative that is empty does no harm */
    const bool found = is_possible && explore(x, b, s->always);
    ls_host_arena_rewind(&s->c->temporary, mark);
    return found;
}

/* It may answer false when it does not know. */
static bool is_empty(const search *outer, ls_list terms) {
    static const char yes, no;
    ls_schema *s = outer->s;
    if (!terms.count || s->lookahead == MOST_LOOKAHEAD) return false;
    void **known = ls_table_slot(s->c, &s->emptiness[outer->is_proof], ls_list_key(&terms));
    if (*known) return *known == &yes;
    *known = (void *)&no;
    s->lookahead++;
    search x = {s, .is_proof = outer->is_proof};
    while (x.type < LS_TYPE_COUNT && !solve(&x, &terms)) x.type++;
    s->lookahead--;
    if (x.type == LS_TYPE_COUNT) *known = (void *)&yes;
    return x.type == LS_TYPE_COUNT;
}

static bool contradict(const search *x, const term_link *links) {
    ls_schema *s = x->s;
    const ls_list atoms = in_order(s, links, &s->c->temporary);
    const ls_size size = ls_size_of(&atoms);
    if (size.least > size.most) return true;
    if (x->type == LS_STRING || x->type == LS_NUMBER) {
        const ls_scalar scalar = ls_scalar_of(s, &atoms, x->type);
        return ls_scalar_is_empty(&scalar);
    }
    for (uint32_t i = 0; x->type == LS_ARRAY && i < LS_MIN(size.least, MOST_LOOKAHEAD); i++)
        if (is_empty(x, ls_item_terms(s, &atoms, i))) return true;
    for (const term_link *link = links; link; link = link->next)
        if (link->term->kind == LS_ATOM_REQUIRED && is_empty(x, ls_member_terms(s, &atoms, link->term->key)))
            return true;
    return false;
}

/* That some member fails is narrowed to one that the branch names. It is refused if that leaves out all that could. */
static ls_term *negate_other_keys(ls_schema *s, const branch *b, const ls_term *atom) {
    ls_term *any = ls_term_new(s, LS_TERM_ANY);
    ls_table seen = {.arena = &s->c->temporary};
    bool is_closed = false;
    for (const term_link *link = b->atoms; link; link = link->next) {
        const ls_term *t = link->term;
        is_closed |= t->kind == LS_ATOM_OTHER_KEYS && t->dfa == &ls_dfa_all && t->inner == s->never;
        if ((t->kind != LS_ATOM_PROPERTY && t->kind != LS_ATOM_REQUIRED) || !covers(s, atom, t->key)) continue;
        void **slot = ls_table_slot(s->c, &seen, t->key);
        if (!*slot) ls_list_add(s->c, &any->parts, *slot = ls_term_not(s, ls_atom_property(s, t->key, atom->inner)));
    }
    return any->parts.count || is_closed ? any : NULL;
}

static bool take_negation(search *x, branch b, const ls_term *negation) {
    ls_term *term = negation->inner;
    ls_blame(x->s, negation);
    ls_term *opposite = term->kind == LS_ATOM_OTHER_KEYS ? negate_other_keys(x->s, &b, term) : NULL;
    return explore(x, b, opposite ? opposite : ls_term_negate(x->s, term));
}

static bool take_choice(search *x, branch b, const ls_term *choice) {
    const bool is_outermost = !x->choice;
    if (is_outermost) x->choice = choice;
    bool found = false;
    for (size_t i = 0; i < choice->parts.count && (!found || x->alternatives); i++)
        found |= explore(x, b, choice->parts.items[i]);
    if (is_outermost) x->choice = NULL;
    return found;
}

static bool take_alternative(search *x, const branch *b) {
    if (!x->alternatives) return true;
    ls_compiler *c = x->s->c;
    if (x->alternatives->count == MOST_ALTERNATIVES)
        ls_refuse(c, LS_ERR_UNSUPPORTED, "it makes more than %d alternatives; simplify it", MOST_ALTERNATIVES);
    ls_list *atoms = LS_NEW(c, scratch, ls_list, 1);
    *atoms = in_order(x->s, b->atoms, &c->scratch);
    ls_list_add(c, x->alternatives, atoms);
    return true;
}

static bool go_on(search *x, branch b) {
    if (!b.is_checked && contradict(x, b.atoms)) return false;
    b.is_checked = true;
    if (x->choice) ls_blame(x->s, x->choice);
    if (b.choices) {
        const ls_term *choice = b.choices->term;
        b.choices = b.choices->next;
        return take_choice(x, b, choice);
    }
    while (b.negations) {
        const ls_term *negation = b.negations->term;
        b.negations = b.negations->next;
        search proof = {x->s, x->type, .is_proof = true, .choice = x->choice};
        if (explore(&proof, (branch){.atoms = b.atoms}, negation->inner)) return take_negation(x, b, negation);
    }
    if (x->choice) ls_blame(x->s, x->choice);
    return take_alternative(x, &b);
}

/* Returns whether the branch, with the term added, has an alternative. */
static bool explore(search *x, branch b, ls_term *term) {
    ls_compiler *c = x->s->c;
    const ls_host_arena mark = c->temporary;
    ls_descend(c);
    gather(x, &b, term);
    const bool found = go_on(x, b);
    ls_ascend(c);
    ls_host_arena_rewind(&c->temporary, mark);
    return found;
}

ls_list ls_solve(ls_schema *s, const ls_list *terms, ls_value_type type) {
    ls_list alternatives = {0};
    solve(&(search){s, type, .alternatives = &alternatives}, terms);
    return alternatives;
}
