/* Runs an automaton over bytes, decoding UTF-8 and a JSON string's escapes on the way. A byte is taken only if some
 * character that it could become part of leaves the text able to end within its length. */
#ifndef LS_SAMPLING_GRAMMAR_MATCH_TEXT_H
#define LS_SAMPLING_GRAMMAR_MATCH_TEXT_H

#include "sampling/grammar/node.h"

enum { LS_AT_CHARACTER, LS_IN_ESCAPE, LS_IN_TWO_BYTES, LS_IN_THREE_BYTES, LS_IN_FOUR_BYTES, LS_IN_HEX, LS_IN_PAIR };

/* Start with `state` at LS_START, after any opening quote. */
typedef struct {
    uint64_t hash; /* of the characters so far */
    uint32_t count;
    uint32_t code; /* as far as it is known */
    uint16_t state;
    uint8_t phase, left; /* the bytes that the character still needs */
} ls_text_state;

typedef enum { LS_TEXT_REFUSED, LS_TEXT_TAKEN, LS_TEXT_CLOSED } ls_text_result;

static inline bool ls_text_can_end(const ls_text *text, const ls_text_state *s) {
    return s->phase == LS_AT_CHARACTER && !text->dfa->shortest[s->state] && s->count >= text->least;
}

static inline bool ls_text_can_enter(const ls_text *text, const ls_text_state *s, uint32_t next) {
    return next != LS_DEAD && (uint64_t)s->count + text->dfa->shortest[next] < text->most;
}

static inline ls_text_result ls_text_take(const ls_text *text, ls_text_state *s, uint32_t code) {
    const uint16_t next = ls_dfa_row(text->dfa, s->state)[ls_dfa_class(text->dfa, code)];
    if (!ls_text_can_enter(text, s, next)) return LS_TEXT_REFUSED;
    *s = (ls_text_state){ls_hash_character(s->hash, code), s->count + 1, .state = next};
    return LS_TEXT_TAKEN;
}

ls_text_result ls_text_step_slowly(const ls_text *text, ls_text_state *s, uint8_t byte);

static inline ls_text_result ls_text_step(const ls_text *text, ls_text_state *s, uint8_t byte) {
    const bool is_plain = byte < 0x80 && (!text->is_quoted || (byte >= ' ' && byte != '"' && byte != '\\'));
    return is_plain && s->phase == LS_AT_CHARACTER ? ls_text_take(text, s, byte) : ls_text_step_slowly(text, s, byte);
}

#endif
