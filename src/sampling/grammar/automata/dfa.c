#include "sampling/grammar/automata/dfa.h"

#include "base/utf8.h"

#include <stdlib.h>

enum { MOST_STATES = 20000, WIDE_CHARACTERS = 20 };

static const uint32_t around_surrogates[] = {0, LS_FIRST_SURROGATE, LS_PAST_SURROGATES, LS_PAST_UNICODE};
static const uint16_t always[] = {LS_DEAD, LS_DEAD, LS_DEAD, LS_START, LS_DEAD, LS_START}, never[6] = {LS_DEAD};
static const uint32_t at_once[] = {LS_UNBOUNDED, 0}, out_of_reach[] = {LS_UNBOUNDED, LS_UNBOUNDED};
static const ls_dfa_state any_state[] = {[LS_START] = {{{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}},
                                                       {{~(UINT64_C(1) << LS_CHARS_NEVER), UINT64_MAX}},
                                                       LS_UNBOUNDED,
                                                       LS_MANY_ENDINGS,
                                                       LS_UNBOUNDED,
                                                       true}};

const ls_dfa ls_dfa_all = {2, 3, around_surrogates, always, at_once, .states = any_state};
const ls_dfa ls_dfa_none = {2, 3, around_surrogates, never, out_of_reach, .states = NULL};

uint32_t ls_dfa_search_class(const ls_dfa *dfa, uint32_t code) {
    uint32_t low = dfa->ascii_class[127], high = dfa->class_count;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        *(dfa->starts[middle] <= code ? &low : &high) = middle;
    }
    return low;
}

bool ls_dfa_matches(const ls_dfa *dfa, ls_str text) {
    uint32_t state = LS_START;
    for (size_t at = 0; at < text.length && state != LS_DEAD;) {
        const ls_character character = ls_utf8_first(text.data + at, text.length - at);
        state = ls_dfa_row(dfa, state)[ls_dfa_class(dfa, character.code)];
        at += character.length;
    }
    return dfa->shortest[state] == 0;
}

static bool is_surrogate(uint32_t code) { return code >= LS_FIRST_SURROGATE && code < LS_PAST_SURROGATES; }

/* ---- Walking backwards ---- */

/* The transitions into state s are the cells of `next` that cells[first[s]] to cells[first[s + 1] - 1] name. */
typedef struct {
    uint32_t *first, *cells;
} reversed;

static reversed reverse(ls_compiler *c, const ls_dfa *dfa) {
    const uint32_t cells = dfa->state_count * dfa->class_count;
    const reversed r = {LS_NEW(c, temporary, uint32_t, dfa->state_count + 2), LS_NEW(c, temporary, uint32_t, cells)};
    ls_spend(c, cells);
    for (uint32_t i = 0; i < cells; i++) r.first[dfa->next[i] + 2] += dfa->next[i] != LS_DEAD;
    for (uint32_t s = 1; s < dfa->state_count + 2; s++) r.first[s] += r.first[s - 1];
    for (uint32_t i = 0; i < cells; i++)
        if (dfa->next[i] != LS_DEAD) r.cells[r.first[dfa->next[i] + 1]++] = i;
    return r;
}

/* Given 0 for some states and LS_UNBOUNDED for the others, finds each state's distance to the nearest of the first. */
static void find_distances(ls_compiler *c, const ls_dfa *dfa, reversed r, uint32_t *distances) {
    uint32_t *queue = LS_NEW(c, temporary, uint32_t, dfa->state_count), count = 0;
    for (uint32_t s = 0; s < dfa->state_count; s++)
        if (!distances[s]) queue[count++] = s;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t edge = r.first[queue[i]]; edge < r.first[queue[i] + 1]; edge++) {
            const uint32_t from = r.cells[edge] / dfa->class_count;
            if (distances[from] != LS_UNBOUNDED) continue;
            distances[from] = distances[queue[i]] + 1;
            queue[count++] = from;
        }
}

/* ---- Building ---- */

int ls_compare_codes(const void *a, const void *b) {
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void find_classes(ls_compiler *c, ls_dfa *dfa, const ls_machine *machine) {
    const size_t count = machine->cut_count + LS_COUNT(around_surrogates);
    uint32_t *cuts = LS_NEW(c, temporary, uint32_t, count);
    memcpy(cuts, around_surrogates, sizeof around_surrogates);
    for (size_t i = 0; i < machine->cut_count; i++) cuts[LS_COUNT(around_surrogates) + i] = machine->cuts[i];
    ls_spend(c, 16 * count);
    qsort(cuts, count, sizeof *cuts, ls_compare_codes);
    for (size_t i = 1; i < count; i++)
        if (cuts[i] != cuts[dfa->class_count]) cuts[++dfa->class_count] = cuts[i];
    dfa->starts = cuts;
    for (uint8_t code = 0, class = 0; code < 128; code++) dfa->ascii_class[code] = class += cuts[class + 1] == code;
}

static bool accepts_all(const ls_dfa *dfa) {
    for (uint32_t s = LS_START; s < dfa->state_count; s++)
        for (uint32_t i = 0; i < dfa->class_count; i++)
            if (dfa->shortest[s] || (ls_dfa_row(dfa, s)[i] == LS_DEAD && !is_surrogate(dfa->starts[i]))) return false;
    return true;
}

/* Copies it to the kept arena, without the states from which no match can be completed. */
static const ls_dfa *trim(ls_compiler *c, const ls_dfa *whole) {
    if (whole->shortest[LS_START] == LS_UNBOUNDED) return &ls_dfa_none;
    if (accepts_all(whole)) return &ls_dfa_all;
    uint16_t *renamed = LS_NEW(c, temporary, uint16_t, whole->state_count), count = LS_START;
    for (uint32_t s = LS_START; s < whole->state_count; s++)
        if (whole->shortest[s] != LS_UNBOUNDED) renamed[s] = count++;
    const size_t classes = whole->class_count;
    uint16_t *next = LS_NEW(c, kept, uint16_t, count * classes);
    uint32_t *shortest = LS_NEW(c, kept, uint32_t, count), *starts = LS_NEW(c, kept, uint32_t, classes + 1);
    for (uint32_t s = 0; s < whole->state_count; s++) {
        shortest[renamed[s]] = whole->shortest[s];
        for (size_t i = 0; i < classes; i++) next[renamed[s] * classes + i] = renamed[ls_dfa_row(whole, s)[i]];
    }
    ls_dfa *dfa = LS_NEW(c, kept, ls_dfa, 1);
    *dfa = *whole;
    dfa->state_count = count;
    dfa->starts = memcpy(starts, whole->starts, (classes + 1) * sizeof *starts);
    dfa->next = next;
    dfa->shortest = shortest;
    return dfa;
}

typedef struct {
    ls_str name;
    uint16_t id, *row;
} found_state;

static uint16_t find_state(ls_compiler *c, ls_table *known, ls_list *states, ls_str name) {
    if (!name.data) return LS_DEAD;
    void **slot = ls_table_slot(c, known, name);
    if (!*slot) {
        if (states->count == MOST_STATES)
            ls_refuse(c, LS_ERR_UNSUPPORTED, "it needs an automaton of more than %d states; simplify it", MOST_STATES);
        found_state *state = *slot = LS_NEW(c, temporary, found_state, 1);
        state->name = ls_arena_join(c, &c->temporary, name, ls_str_of(""));
        state->id = (uint16_t)(LS_START + states->count);
        ls_list_add(c, states, state);
    }
    return ((found_state *)*slot)->id;
}

const ls_dfa *ls_dfa_explore(ls_compiler *c, ls_machine *machine, ls_str start) {
    const ls_host_arena mark = c->temporary;
    ls_dfa dfa = {0};
    find_classes(c, &dfa, machine);
    ls_table known = {.arena = &c->temporary};
    ls_list states = {.arena = &c->temporary};
    find_state(c, &known, &states, start);
    for (size_t s = 0; s < states.count; s++) {
        found_state *state = states.items[s];
        state->row = LS_NEW(c, temporary, uint16_t, dfa.class_count);
        ls_spend(c, 2 * dfa.class_count);
        for (uint32_t i = 0; i < dfa.class_count; i++)
            if (!is_surrogate(dfa.starts[i]))
                state->row[i] = find_state(c, &known, &states, machine->step(machine, state->name, dfa.starts[i]));
    }

    dfa.state_count = (uint32_t)(LS_START + states.count);
    uint16_t *next = LS_NEW(c, temporary, uint16_t, dfa.state_count * dfa.class_count);
    uint32_t *shortest = LS_NEW(c, temporary, uint32_t, dfa.state_count);
    shortest[LS_DEAD] = LS_UNBOUNDED;
    for (size_t s = 0; s < states.count; s++) {
        const found_state *state = states.items[s];
        memcpy(next + state->id * dfa.class_count, state->row, dfa.class_count * sizeof *next);
        shortest[state->id] = machine->accepts(machine, state->name) ? 0 : LS_UNBOUNDED;
    }
    dfa.next = next;
    dfa.shortest = shortest;
    find_distances(c, &dfa, reverse(c, &dfa), shortest);
    const ls_dfa *trimmed = trim(c, &dfa);
    ls_host_arena_rewind(&c->temporary, mark);
    return trimmed;
}

/* ---- Products ---- */

typedef struct {
    ls_machine machine;
    const ls_dfa *a, *b;
    ls_dfa_operation operation;
    uint16_t next[2];
} product;

static ls_str product_step(ls_machine *machine, ls_str state, uint32_t code) {
    product *p = (product *)machine;
    const uint16_t *pair = (const uint16_t *)state.data;
    const uint16_t a = p->next[0] = ls_dfa_row(p->a, pair[0])[ls_dfa_class(p->a, code)];
    const uint16_t b = p->next[1] = ls_dfa_row(p->b, pair[1])[ls_dfa_class(p->b, code)];
    const bool lives = p->operation == LS_BOTH ? a && b : p->operation == LS_EITHER ? a || b : a;
    return ls_key_of(lives ? p->next : NULL, sizeof p->next);
}

static bool product_accepts(ls_machine *machine, ls_str state) {
    const product *p = (const product *)machine;
    const uint16_t *pair = (const uint16_t *)state.data;
    const bool a = !p->a->shortest[pair[0]], b = !p->b->shortest[pair[1]];
    return p->operation == LS_BOTH ? a && b : p->operation == LS_EITHER ? a || b : a && !b;
}

const ls_dfa *ls_dfa_combine(ls_compiler *c, const ls_dfa *a, ls_dfa_operation operation, const ls_dfa *b) {
    const ls_dfa *identity = operation == LS_BOTH ? &ls_dfa_all : &ls_dfa_none;
    if (b == identity) return a;
    if (operation != LS_ONLY_FIRST && (a == identity || a == b)) return b;
    const uintptr_t recipe[] = {'x', (uintptr_t)a, operation, (uintptr_t)b};
    void **slot = ls_table_slot(c, &c->automata, ls_key_of(recipe, sizeof recipe));
    if (*slot) return *slot;

    const ls_host_arena mark = c->temporary;
    const size_t count = a->class_count + b->class_count;
    uint32_t *cuts = LS_NEW(c, temporary, uint32_t, count);
    memcpy(cuts, a->starts, a->class_count * sizeof *cuts);
    memcpy(cuts + a->class_count, b->starts, b->class_count * sizeof *cuts);
    product p = {{cuts, count, product_step, product_accepts}, a, b, operation, {LS_START, LS_START}};
    *slot = (void *)ls_dfa_explore(c, &p.machine, ls_key_of(p.next, sizeof p.next));
    ls_host_arena_rewind(&c->temporary, mark);
    return *slot;
}

typedef struct {
    ls_machine machine;
    uint32_t least, most, next;
} counter;

static ls_str counter_step(ls_machine *machine, ls_str state, uint32_t code) {
    (void)code;
    counter *m = (counter *)machine;
    const uint32_t count = *(const uint32_t *)state.data;
    m->next = m->most == LS_UNBOUNDED ? LS_MIN(count + 1, m->least) : count + 1;
    return ls_key_of(m->next <= m->most ? &m->next : NULL, sizeof m->next);
}

static bool counter_accepts(ls_machine *machine, ls_str state) {
    return *(const uint32_t *)state.data >= ((const counter *)machine)->least;
}

const ls_dfa *ls_dfa_of_length(ls_compiler *c, uint32_t least, uint32_t most) {
    const uintptr_t recipe[] = {'#', least, most};
    void **slot = ls_table_slot(c, &c->automata, ls_key_of(recipe, sizeof recipe));
    counter m = {{NULL, 0, counter_step, counter_accepts}, least, most, 0};
    if (!*slot) *slot = (void *)ls_dfa_explore(c, &m.machine, ls_key_of(&m.next, sizeof m.next));
    return *slot;
}

/* ---- Preparing ---- */

/* A state is counted once all that follow it are. Those that never are lead to a loop. */
static void count_endings(ls_compiler *c, const ls_dfa *dfa, reversed r, ls_dfa_state *states) {
    uint32_t *waiting = LS_NEW(c, temporary, uint32_t, dfa->state_count);
    uint32_t *queue = LS_NEW(c, temporary, uint32_t, dfa->state_count), count = 0;
    for (uint32_t s = LS_START; s < dfa->state_count; s++) {
        for (uint32_t i = 0; i < dfa->class_count; i++) waiting[s] += ls_dfa_row(dfa, s)[i] != LS_DEAD;
        states[s].endings = !dfa->shortest[s];
        if (!waiting[s]) queue[count++] = s;
    }
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t edge = r.first[queue[i]]; edge < r.first[queue[i] + 1]; edge++) {
            const uint32_t from = r.cells[edge] / dfa->class_count, class = r.cells[edge] % dfa->class_count;
            const uint64_t more = (uint64_t)states[queue[i]].endings * (dfa->starts[class + 1] - dfa->starts[class]);
            states[from].endings = (uint32_t)LS_MIN(states[from].endings + more, LS_MANY_ENDINGS);
            if (!--waiting[from]) queue[count++] = from;
        }
    for (uint32_t s = LS_START; s < dfa->state_count; s++)
        if (waiting[s]) states[s].endings = LS_MANY_ENDINGS;
}

/* The characters that lead from a state to `target`, or with LS_DEAD to any that is alive. */
static ls_charset characters_to(const ls_dfa *dfa, uint32_t state, uint32_t target) {
    ls_charset set = {{UINT64_C(1) << LS_CHARS_U2000 | UINT64_C(1) << LS_CHARS_OTHER, 0}};
    for (uint32_t i = 0; i < dfa->class_count; i++) {
        const uint32_t first = dfa->starts[i], end = dfa->starts[i + 1], next = ls_dfa_row(dfa, state)[i];
        if (target == LS_DEAD ? next != LS_DEAD : next == target) {
            for (uint32_t code = LS_MAX(first, LS_CHARS_OTHER + 1); code < LS_MIN(end, 128); code++)
                ls_charset_add(&set, code);
        } else if (end > 128 && !is_surrogate(first)) {
            if (first < 0x3000 && end > 0x2000) set.bits[0] &= ~(UINT64_C(1) << LS_CHARS_U2000);
            if (first < 0x2000 || end > 0x3000) set.bits[0] &= ~(UINT64_C(1) << LS_CHARS_OTHER);
        }
    }
    return set;
}

static ls_byteset next_bytes(const ls_dfa *dfa, uint32_t state) {
    ls_byteset set = {0};
    for (uint32_t i = 0; i < dfa->class_count; i++) {
        if (ls_dfa_row(dfa, state)[i] == LS_DEAD) continue;
        for (uint32_t code = dfa->starts[i]; code < LS_MIN(dfa->starts[i + 1], 128); code++) ls_byteset_add(&set, code);
        if (dfa->starts[i + 1] > 128) set.bits[3] = UINT64_MAX;
    }
    return set;
}

static int size_of(ls_charset set) { return __builtin_popcountll(set.bits[0]) + __builtin_popcountll(set.bits[1]); }

/* Tokens are mostly small letters, and otherwise digits, so a run follows one of those. */
static uint32_t run_target(const ls_dfa *dfa, uint32_t state) {
    for (const char *likely = "eaE1"; *likely; likely++) {
        const uint32_t next = ls_dfa_row(dfa, state)[ls_dfa_class(dfa, (uint32_t)*likely)];
        if (next != LS_DEAD && size_of(characters_to(dfa, state, next)) > 2) return next;
    }
    return LS_DEAD;
}

/* States are numbered as they are first reached, so a chain's later links come first here. */
static void find_runs(const ls_dfa *dfa, ls_dfa_state *states) {
    ls_charset never_refused = {{UINT64_MAX, UINT64_MAX}};
    for (uint32_t s = dfa->state_count - 1; s >= LS_START; s--) {
        const ls_charset alive = characters_to(dfa, s, LS_DEAD);
        for (size_t i = 0; i < 2; i++) never_refused.bits[i] &= alive.bits[i];
        states[s].is_wide = size_of(alive) >= WIDE_CHARACTERS;
        const uint32_t target = run_target(dfa, s);
        if (target == LS_DEAD) continue;
        states[s].run = characters_to(dfa, s, target);
        states[s].run_length = target == s ? LS_UNBOUNDED : 1;
    }
    for (uint32_t s = dfa->state_count - 1; s >= LS_START; s--) {
        ls_dfa_state *state = &states[s];
        const ls_dfa_state *after = &states[run_target(dfa, s)];
        if (state->run_length == 1 && ls_charset_within(state->run, after->run))
            state->run_length = after->run_length + (after->run_length != LS_UNBOUNDED);
        if (!ls_charset_within(state->run, never_refused)) continue;
        state->run = never_refused;
        state->run_length = LS_UNBOUNDED;
    }
}

void ls_dfa_prepare(ls_compiler *c, const ls_dfa *given) {
    if (given->states) return;
    ls_dfa *dfa = (ls_dfa *)given; /* only the constant ones are not the compiler's own */
    const ls_host_arena mark = c->temporary;
    ls_spend(c, (size_t)dfa->state_count * (128 + 4 * dfa->class_count));
    ls_dfa_state *states = LS_NEW(c, kept, ls_dfa_state, dfa->state_count);
    const reversed r = reverse(c, dfa);
    count_endings(c, dfa, r, states);
    uint32_t *to_few = LS_NEW(c, temporary, uint32_t, dfa->state_count);
    for (uint32_t s = 0; s < dfa->state_count; s++) to_few[s] = states[s].endings < LS_MANY_ENDINGS ? 0 : LS_UNBOUNDED;
    find_distances(c, dfa, r, to_few);
    for (uint32_t s = LS_START; s < dfa->state_count; s++) {
        states[s].to_few = to_few[s];
        states[s].next_bytes = next_bytes(dfa, s);
        if (r.first[s] < r.first[s + 1]) dfa->slack = LS_MAX(dfa->slack, dfa->shortest[s]);
    }
    find_runs(dfa, states);
    dfa->states = states;
    dfa->masks = LS_NEW(c, kept, ls_mask_slot, 2 * dfa->state_count);
    ls_list_add(c, &c->prepared, dfa);
    ls_host_arena_rewind(&c->temporary, mark);
}
