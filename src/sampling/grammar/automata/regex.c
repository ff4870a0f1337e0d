/* From a tree to Thompson's automaton, and from that by the subset construction. */
#include "sampling/grammar/automata/regex.h"

#include "base/utf8.h"
#include "sampling/grammar/automata/syntax.h"

#include <stdlib.h>

/* With a set it takes a character; as a choice it goes both ways; and as an anchor it goes on only there. */
typedef struct nfa_state {
    ls_regex_kind kind;
    const ls_regex *set;
    struct nfa_state *next, *other;
    uint32_t id;
    size_t visit;
} nfa_state;

/* A subset is whether it accepts, and then the ids of its states that take a character, in order. */
typedef struct {
    ls_machine machine;
    ls_compiler *c;
    ls_list states, sets;
    nfa_state *match;
    nfa_state *tail; /* takes any text after a match, if that may be followed */
    nfa_state **stack;
    size_t visit, stacked;
    uint32_t *subset;
} nfa;

static nfa_state *add_state(nfa *n, ls_regex_kind kind, nfa_state *next, nfa_state *other) {
    nfa_state *state = LS_NEW(n->c, temporary, nfa_state, 1);
    *state = (nfa_state){kind, .next = next, .other = other, .id = (uint32_t)n->states.count};
    ls_list_add(n->c, &n->states, state);
    return state;
}

static nfa_state *build(nfa *n, const ls_regex *tree, nfa_state *next);

static nfa_state *build_loop(nfa *n, const ls_regex *tree, nfa_state *next) {
    nfa_state *loop = add_state(n, LS_REGEX_CHOICE, NULL, next);
    loop->next = build(n, tree, loop);
    return loop;
}

/* Each optional copy leaves for the end, not for the next copy, which keeps the subsets small. */
static nfa_state *build_repeat(nfa *n, const ls_regex *tree, nfa_state *next) {
    const ls_regex *part = tree->parts.items[0];
    nfa_state *start = tree->most == LS_UNBOUNDED ? build_loop(n, part, next) : next;
    for (uint32_t i = tree->least; tree->most != LS_UNBOUNDED && i < tree->most; i++)
        start = add_state(n, LS_REGEX_CHOICE, build(n, part, start), next);
    for (uint32_t i = 0; i < tree->least; i++) start = build(n, part, start);
    return start;
}

/* Gives the state that matches the tree and then goes on to `next`. */
static nfa_state *build(nfa *n, const ls_regex *tree, nfa_state *next) {
    ls_spend(n->c, 2);
    nfa_state *start = NULL;
    switch (tree->kind) {
    case LS_REGEX_SET:
        start = add_state(n, LS_REGEX_SET, next, NULL);
        start->set = tree;
        ls_list_add(n->c, &n->sets, tree);
        return start;
    case LS_REGEX_SEQUENCE:
        for (size_t i = tree->parts.count; i-- > 0;) next = build(n, tree->parts.items[i], next);
        return next;
    case LS_REGEX_CHOICE:
        for (size_t i = 0; i < tree->parts.count; i++)
            start = add_state(n, LS_REGEX_CHOICE, build(n, tree->parts.items[i], next), start);
        return start ? start : add_state(n, LS_REGEX_CHOICE, NULL, NULL);
    case LS_REGEX_REPEAT: return build_repeat(n, tree, next);
    case LS_REGEX_START:
    case LS_REGEX_END: return add_state(n, tree->kind, next, NULL);
    default:
        ls_refuse(n->c, LS_ERR_UNSUPPORTED,
                  "a lookahead can be enforced only right after the ^ that starts a regular expression; rewrite it");
    }
}

/* ---- Subsets ---- */

static void push(nfa *n, nfa_state *state) {
    if (!state || state->visit == n->visit) return;
    state->visit = n->visit;
    n->stack[n->stacked++] = state;
}

/* Adds all that the stacked states lead to without a character. */
static void close_over(nfa *n, bool at_start, bool at_end) {
    for (size_t i = 0; i < n->stacked; i++) {
        const nfa_state *state = n->stack[i];
        if (state->kind == LS_REGEX_SET || (state->kind == LS_REGEX_START && !at_start) ||
            (state->kind == LS_REGEX_END && !at_end))
            continue;
        push(n, state->next);
        push(n, state->other);
    }
    ls_spend(n->c, n->stacked);
}

static ls_str take_subset(nfa *n, bool at_start) {
    close_over(n, at_start, false);
    size_t count = 1;
    const bool has_matched = n->tail && n->tail->visit == n->visit; /* the other states then add nothing */
    for (size_t i = 0; i < n->stacked; i++)
        if (n->stack[i]->set && (!has_matched || n->stack[i] == n->tail)) n->subset[count++] = n->stack[i]->id;
    ls_spend(n->c, 8 * count);
    qsort(n->subset + 1, count - 1, sizeof *n->subset, ls_compare_codes);
    close_over(n, at_start, true);
    n->subset[0] = n->match->visit == n->visit;
    n->stacked = 0;
    n->visit++;
    return ls_key_of(n->subset, count * sizeof *n->subset);
}

static int place_in_range(const void *code, const void *item) {
    const ls_range *range = *(const ls_range *const *)item;
    return (*(const uint32_t *)code >= range->end) - (*(const uint32_t *)code < range->first);
}

static ls_str step(ls_machine *machine, ls_str subset, uint32_t code) {
    nfa *n = (nfa *)machine;
    ls_spend(n->c, subset.length / 2);
    for (size_t i = 1; i < subset.length / sizeof(uint32_t); i++) {
        const nfa_state *state = n->states.items[((const uint32_t *)subset.data)[i]];
        const ls_list *ranges = &state->set->parts;
        if (ranges->count && bsearch(&code, ranges->items, ranges->count, sizeof(void *), place_in_range))
            push(n, state->next);
    }
    return n->stacked ? take_subset(n, false) : (ls_str){0};
}

static bool accepts(ls_machine *machine, ls_str subset) {
    (void)machine;
    return *(const uint32_t *)subset.data;
}

static void find_cuts(nfa *n) {
    ls_table seen = {.arena = &n->c->temporary};
    ls_list ranges = {.arena = &n->c->temporary};
    for (size_t i = 0; i < n->sets.count; i++) {
        const ls_regex *set = n->sets.items[i];
        void **slot = ls_table_slot(n->c, &seen, ls_key_of(&n->sets.items[i], sizeof(void *)));
        for (size_t k = 0; !*slot && k < set->parts.count; k++) ls_list_add(n->c, &ranges, set->parts.items[k]);
        *slot = n;
    }
    uint32_t *cuts = LS_NEW(n->c, temporary, uint32_t, 2 * ranges.count);
    for (size_t i = 0; i < ranges.count; i++) memcpy(cuts + 2 * i, ranges.items[i], sizeof(ls_range));
    n->machine = (ls_machine){cuts, 2 * ranges.count, step, accepts};
}

static const ls_dfa *determinize(ls_compiler *c, const ls_regex *tree, bool text_before, bool text_after) {
    nfa n = {.c = c, .states.arena = &c->temporary, .sets.arena = &c->temporary, .visit = 1};
    const ls_regex *any = ls_regex_range(c, 0, LS_PAST_UNICODE);
    nfa_state *start = n.match = add_state(&n, LS_REGEX_CHOICE, NULL, NULL);
    if (text_after) {
        start = build_loop(&n, any, start);
        n.tail = start->next;
    }
    start = build(&n, tree, start);
    if (text_before) start = build_loop(&n, any, start);
    find_cuts(&n);
    n.stack = LS_NEW(c, temporary, nfa_state *, n.states.count);
    n.subset = LS_NEW(c, temporary, uint32_t, n.states.count + 1);
    push(&n, start);
    return ls_dfa_explore(c, &n.machine, take_subset(&n, true));
}

/* Lookaheads at the very start are conditions on the whole text. Takes them out of the tree. */
static const ls_dfa *take_lookaheads(ls_compiler *c, ls_regex *tree, bool is_anchored) {
    const ls_dfa *allowed = &ls_dfa_all;
    for (size_t i = 0; tree->kind == LS_REGEX_SEQUENCE && i < tree->parts.count; i++) {
        ls_regex *part = tree->parts.items[i];
        is_anchored |= part->kind == LS_REGEX_START;
        if (part->kind == LS_REGEX_START) continue;
        if (!is_anchored || (part->kind != LS_REGEX_AHEAD && part->kind != LS_REGEX_NOT_AHEAD)) break;
        const ls_dfa *ahead = determinize(c, part->parts.items[0], false, true);
        allowed = ls_dfa_combine(c, allowed, part->kind == LS_REGEX_AHEAD ? LS_BOTH : LS_ONLY_FIRST, ahead);
        part->kind = LS_REGEX_START;
    }
    return allowed;
}

const ls_dfa *ls_dfa_of_regex(ls_compiler *c, ls_str pattern, ls_match_place place) {
    const bool anywhere = place == LS_ANYWHERE;
    const ls_host_arena mark = c->temporary;
    void **slot =
        ls_table_slot(c, &c->automata, ls_arena_join(c, &c->temporary, ls_str_of(anywhere ? "~" : "="), pattern));
    if (!*slot) {
        ls_regex *tree = ls_regex_parse(c, pattern);
        const ls_dfa *allowed = take_lookaheads(c, tree, !anywhere);
        *slot = (void *)ls_dfa_combine(c, allowed, LS_BOTH, determinize(c, tree, anywhere, anywhere));
    }
    ls_host_arena_rewind(&c->temporary, mark);
    return *slot;
}

const ls_dfa *ls_dfa_of_strings(ls_compiler *c, const ls_list *strings, ls_match_place place) {
    const ls_host_arena mark = c->temporary;
    ls_regex *choice = ls_regex_new(c, LS_REGEX_CHOICE);
    for (size_t i = 0; i < strings->count; i++) {
        const ls_str text = *(const ls_str *)strings->items[i];
        ls_regex *sequence = ls_regex_new(c, LS_REGEX_SEQUENCE);
        for (size_t at = 0; at < text.length;) {
            const ls_character character = ls_utf8_first(text.data + at, text.length - at);
            ls_list_add(c, &sequence->parts, ls_regex_range(c, character.code, character.code + 1));
            at += character.length;
        }
        ls_list_add(c, &choice->parts, sequence);
    }
    const ls_dfa *dfa = determinize(c, choice, place == LS_ANYWHERE, place == LS_ANYWHERE);
    ls_host_arena_rewind(&c->temporary, mark);
    return dfa;
}
