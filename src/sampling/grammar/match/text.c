#include "sampling/grammar/match/text.h"

enum { PAIR_BYTES = 6 /* of the second escape of a surrogate pair */ };

/* Whether any character from `first` to `last` may come next. */
static bool allows_any(const ls_text *text, const ls_text_state *s, uint32_t first, uint32_t last) {
    const ls_dfa *dfa = text->dfa;
    last = LS_MIN(last, LS_PAST_UNICODE - 1);
    if (first > last) return false;
    for (uint32_t i = ls_dfa_class(dfa, first); dfa->starts[i] <= last; i++)
        if (ls_text_can_enter(text, s, ls_dfa_row(dfa, s->state)[i])) return true;
    return false;
}

static ls_text_result taken_if(bool condition) { return condition ? LS_TEXT_TAKEN : LS_TEXT_REFUSED; }

/* ---- UTF-8 ---- */

static ls_text_result check_utf8(const ls_text *text, ls_text_state *s) {
    static const uint32_t least[] = {
        [LS_IN_TWO_BYTES] = 0x80, [LS_IN_THREE_BYTES] = 0x800, [LS_IN_FOUR_BYTES] = 0x10000};
    if (!s->left) return ls_text_take(text, s, s->code);
    const uint32_t first = s->code << 6 * s->left;
    return taken_if(allows_any(text, s, LS_MAX(first, least[s->phase]), first + (1U << 6 * s->left) - 1));
}

static ls_text_result start_utf8(const ls_text *text, ls_text_state *s, uint8_t byte) {
    if (byte < 0xC0 || byte >= 0xF8) return LS_TEXT_REFUSED;
    s->left = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    s->phase = (uint8_t)(LS_IN_TWO_BYTES + s->left - 1);
    s->code = byte & 0x3FU >> s->left;
    return check_utf8(text, s);
}

/* ---- Escapes ---- */

/* A pattern does not get its printable ASCII by way of \u, or a model that wanted a new line would write digits so. */
static bool allows_hex(const ls_text *text, const ls_text_state *s, uint32_t first, uint32_t last) {
    if (text->dfa == &ls_dfa_all) return allows_any(text, s, first, last);
    return allows_any(text, s, first, LS_MIN(last, 0x1F)) || allows_any(text, s, LS_MAX(first, 0x7F), last);
}

/* The ranges are of any 16-bit values, of which this takes the surrogates. */
static bool allows_pairs(const ls_text *text, const ls_text_state *s, ls_range high, ls_range low) {
    high = (ls_range){LS_MAX(high.first, LS_FIRST_SURROGATE), LS_MIN(high.end, LS_FIRST_LOW_SURROGATE)};
    low = (ls_range){LS_MAX(low.first, LS_FIRST_LOW_SURROGATE), LS_MIN(low.end, LS_PAST_SURROGATES)};
    return high.first < high.end && low.first < low.end &&
           allows_any(text, s, ls_join_surrogates(high.first, low.first),
                      ls_join_surrogates(high.end - 1, low.end - 1));
}

static ls_text_result check_hex(const ls_text *text, ls_text_state *s) {
    const unsigned unknown = 4 * LS_MIN(s->left, 4);
    const uint32_t known = s->code << unknown, high = known >> 16;
    const ls_range unit = {known & 0xFFFF, (known & 0xFFFF) + (1U << unknown)};
    if (s->phase == LS_IN_PAIR) {
        if (!allows_pairs(text, s, (ls_range){high, high + 1}, unit)) return LS_TEXT_REFUSED;
        return s->left ? LS_TEXT_TAKEN : ls_text_take(text, s, ls_join_surrogates(high, unit.first));
    }
    if (allows_hex(text, s, unit.first, unit.end - 1)) return s->left ? LS_TEXT_TAKEN : ls_text_take(text, s, s->code);
    if (!s->left) {
        s->phase = LS_IN_PAIR;
        s->left = PAIR_BYTES;
    }
    return taken_if(allows_pairs(text, s, unit, (ls_range){0, LS_PAST_SURROGATES}));
}

static ls_text_result take_hex(const ls_text *text, ls_text_state *s, uint8_t byte) {
    if (--s->left >= 4) return taken_if(byte == (s->left == 4 ? 'u' : '\\'));
    const int32_t digit = ls_str_hex((ls_str){(const char *)&byte, 1});
    s->code = s->code << 4 | (uint32_t)digit;
    return digit < 0 ? LS_TEXT_REFUSED : check_hex(text, s);
}

static ls_text_result take_escape(const ls_text *text, ls_text_state *s, uint8_t byte) {
    static const char letters[] = LS_ESCAPE_LETTERS "/", meanings[] = LS_ESCAPED "/";
    const char *letter = memchr(letters, byte, sizeof letters - 1);
    if (letter) return ls_text_take(text, s, (uint8_t)meanings[letter - letters]);
    s->phase = LS_IN_HEX;
    s->left = 4;
    return byte == 'u' ? check_hex(text, s) : LS_TEXT_REFUSED;
}

static ls_text_result start_escape(const ls_text *text, ls_text_state *s) {
    s->phase = LS_IN_ESCAPE;
    return taken_if(allows_hex(text, s, 0, LS_PAST_UNICODE) || allows_any(text, s, '"', '"') ||
                    allows_any(text, s, '\\', '\\') || allows_any(text, s, '/', '/'));
}

ls_text_result ls_text_step_slowly(const ls_text *text, ls_text_state *s, uint8_t byte) {
    switch (s->phase) {
    case LS_AT_CHARACTER:
        if (byte == '"') return ls_text_can_end(text, s) ? LS_TEXT_CLOSED : LS_TEXT_REFUSED;
        return byte == '\\' ? start_escape(text, s) : start_utf8(text, s, byte);
    case LS_IN_ESCAPE: return take_escape(text, s, byte);
    case LS_IN_HEX:
    case LS_IN_PAIR: return take_hex(text, s, byte);
    default:
        s->code = s->code << 6 | (byte & 0x3F);
        s->left--;
        return byte >> 6 == 2 ? check_utf8(text, s) : LS_TEXT_REFUSED;
    }
}
