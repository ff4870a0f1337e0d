/* Deterministic automata over Unicode characters, for all that constrains a string, a key or a number. They are built
 * whole and then trimmed, so that a match can be completed from every state. That is what keeps a reply out of dead
 * ends. */
#ifndef LS_SAMPLING_GRAMMAR_AUTOMATA_DFA_H
#define LS_SAMPLING_GRAMMAR_AUTOMATA_DFA_H

#include "sampling/grammar/compiler.h"

#include <stdatomic.h>

enum { LS_DEAD = 0, LS_START = 1 };
enum { LS_FIRST_SURROGATE = 0xD800, LS_FIRST_LOW_SURROGATE = 0xDC00, LS_PAST_SURROGATES = 0xE000 };
enum { LS_PAST_UNICODE = 0x110000, LS_MANY_ENDINGS = 1 << 20 };

typedef struct {
    uint32_t first, end;
} ls_range;

static inline uint32_t ls_join_surrogates(uint32_t high, uint32_t low) {
    return 0x10000 + ((high - LS_FIRST_SURROGATE) << 10) + (low - LS_FIRST_LOW_SURROGATE);
}

/* A bit for each ASCII character, but that the first three stand for the rest. U+2000 to U+2FFF are apart since they
 * hold the line separators, which "." does not match. */
typedef struct {
    uint64_t bits[2];
} ls_charset;
enum { LS_CHARS_NEVER = 0 /* bytes 0 to 2, and what is not UTF-8 */, LS_CHARS_U2000 = 1, LS_CHARS_OTHER = 2 };

static inline void ls_charset_add(ls_charset *set, unsigned bit) { set->bits[bit / 64] |= UINT64_C(1) << bit % 64; }

static inline bool ls_charset_within(ls_charset part, ls_charset whole) {
    return !((part.bits[0] & ~whole.bits[0]) | (part.bits[1] & ~whole.bits[1]));
}

typedef struct {
    uint64_t bits[4];
} ls_byteset;

static const ls_byteset ls_all_bytes = {{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}};

static inline bool ls_byteset_has(const ls_byteset *set, unsigned byte) {
    return set->bits[byte / 64] >> byte % 64 & 1;
}
static inline void ls_byteset_add(ls_byteset *set, unsigned byte) { set->bits[byte / 64] |= UINT64_C(1) << byte % 64; }

static inline void ls_byteset_join(ls_byteset *set, const ls_byteset *more) {
    for (size_t i = 0; i < LS_COUNT(set->bits); i++) set->bits[i] |= more->bits[i];
}

/* What matching needs to know of a state. */
typedef struct {
    ls_byteset next_bytes; /* has every byte that the next character can start with */
    ls_charset run;        /* no text of up to run_length of these characters is refused from here */
    uint32_t run_length;
    uint32_t endings; /* the texts that complete a match, counted up to LS_MANY_ENDINGS */
    uint32_t to_few;  /* the fewest characters to a state that has fewer than that, or LS_UNBOUNDED */
    bool is_wide;     /* so many characters may follow that its token mask is worth keeping */
} ls_dfa_state;

typedef _Atomic(struct ls_state_mask *) ls_mask_slot;

typedef struct {
    uint32_t state_count, class_count;
    const uint32_t *starts;   /* class i is the characters from starts[i] up to starts[i + 1] */
    const uint16_t *next;     /* [state, class] */
    const uint32_t *shortest; /* for each state, the fewest characters that complete a match; 0 if it accepts */
    uint8_t ascii_class[128];

    /* From ls_dfa_prepare. */
    const ls_dfa_state *states;
    uint32_t slack;      /* the largest `shortest` after any character */
    ls_mask_slot *masks; /* [state, whether the text is a JSON string's], filled as replies need them */
} ls_dfa;

/* Every automaton that accepts all texts, or none, is one of these. */
extern const ls_dfa ls_dfa_all, ls_dfa_none;

uint32_t ls_dfa_search_class(const ls_dfa *dfa, uint32_t code);

static inline uint32_t ls_dfa_class(const ls_dfa *dfa, uint32_t code) {
    return code < 128 ? dfa->ascii_class[code] : ls_dfa_search_class(dfa, code);
}

static inline const uint16_t *ls_dfa_row(const ls_dfa *dfa, size_t state) {
    return dfa->next + state * dfa->class_count;
}

/* Orders uint32_t, for qsort. */
int ls_compare_codes(const void *a, const void *b);

/* The text is valid UTF-8. */
bool ls_dfa_matches(const ls_dfa *dfa, ls_str text);

/* An automaton whose states are strings of bytes, aligned for any integer. */
typedef struct ls_machine {
    const uint32_t *cuts; /* the characters that may act differently from the one before, in any order */
    size_t cut_count;
    /* Gives the next state, which need last only until the next call; or one with NULL data to refuse. */
    ls_str (*step)(struct ls_machine *machine, ls_str state, uint32_t code);
    bool (*accepts)(struct ls_machine *machine, ls_str state);
} ls_machine;

const ls_dfa *ls_dfa_explore(ls_compiler *c, ls_machine *machine, ls_str start);

typedef enum { LS_BOTH, LS_EITHER, LS_ONLY_FIRST } ls_dfa_operation;
const ls_dfa *ls_dfa_combine(ls_compiler *c, const ls_dfa *a, ls_dfa_operation operation, const ls_dfa *b);

static inline const ls_dfa *ls_dfa_complement(ls_compiler *c, const ls_dfa *dfa) {
    return ls_dfa_combine(c, &ls_dfa_all, LS_ONLY_FIRST, dfa);
}

/* The texts of `least` to `most` characters. */
const ls_dfa *ls_dfa_of_length(ls_compiler *c, uint32_t least, uint32_t most);

/* Readies it for matching. It must accept some text. */
void ls_dfa_prepare(ls_compiler *c, const ls_dfa *dfa);

#endif
