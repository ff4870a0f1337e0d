#include "sampling/grammar/automata/numbers.h"

#include "sampling/grammar/automata/regex.h"
#include "json/tree.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define EXACT_INTEGERS 0x1p53 /* a double holds every integer below this */
/* A fraction after more digits could round to past a bound. */
#define PLAIN_PATTERN LS_INTEGER_PATTERN "|-?(0|[1-9]\\d{0,14})\\.\\d+"

enum { LONGEST_DOUBLE = 352, MOST_DIVISOR = 5000 };

static const uint32_t cuts[] = {'-', '.', '/', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', ':'};

bool ls_is_number(const json_t *value) { return json_is_number(value) || ls_json_digits(value); }

bool ls_is_inexact(const json_t *number) { return fabs(json_real_value(number)) >= EXACT_INTEGERS; }

/* ---- Spelling ---- */

static ls_str spell_double(ls_compiler *c, double value) {
    char *text = LS_NEW(c, scratch, char, LONGEST_DOUBLE), *end = text, scientific[40], digits[DBL_DECIMAL_DIG];
    ls_spend(c, 1000);
    if (value == 0) return ls_str_of("0");
    if (value == floor(value)) return (ls_str){text, (size_t)snprintf(text, LONGEST_DOUBLE, "%.0f", value)};
    for (int precision = 0; precision < DBL_DECIMAL_DIG; precision++) {
        snprintf(scientific, sizeof scientific, "%.*e", precision, value);
        if (strtod(scientific, NULL) == value) break;
    }
    long count = 0;
    const char *at = scientific;
    for (; *at != 'e'; at++) /* the locale chooses the point */
        if (*at >= '0' && *at <= '9') digits[count++] = *at;
    const long whole = strtol(at + 1, NULL, 10) + 1;
    if (value < 0) *end++ = '-';
    for (long i = LS_MIN(whole - 1, 0); i < count; i++) {
        if (i == whole) *end++ = '.';
        *end++ = i < 0 ? '0' : digits[i];
    }
    return (ls_str){text, (size_t)(end - text)};
}

ls_str ls_spell_number(ls_compiler *c, const json_t *number) {
    if (json_is_real(number)) return spell_double(c, json_real_value(number));
    char integer[24];
    snprintf(integer, sizeof integer, "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    const char *digits = json_is_integer(number) ? integer : ls_json_digits(number);
    if (strpbrk(digits, ".eE") || strlen(digits) > DBL_MAX_10_EXP + 1)
        ls_refuse(c, LS_ERR_UNSUPPORTED, "%.40s is beyond the range of a double; use a number within it", digits);
    return ls_arena_join(c, &c->scratch, ls_str_of(digits), ls_str_of(""));
}

typedef struct {
    bool is_negative;
    ls_str whole, fraction;
} decimal;

static decimal split(ls_str spelling) {
    const size_t sign = *spelling.data == '-', point = strcspn(spelling.data, ".");
    return (decimal){sign, ls_str_slice(spelling, sign, point),
                     ls_str_slice(spelling, LS_MIN(point + 1, spelling.length), spelling.length)};
}

/* The machines here may assume that the text is a number, since this drops whatever is not. */
static const ls_dfa *explore_numbers(ls_compiler *c, const char *kind, ls_str number, ls_machine *m, ls_str start) {
    void **slot = ls_table_slot(c, &c->automata, ls_arena_join(c, &c->scratch, ls_str_of(kind), number));
    if (*slot) return *slot;
    const ls_dfa *plain = ls_dfa_of_regex(c, ls_str_of(PLAIN_PATTERN), LS_WHOLE_TEXT);
    return *slot = (void *)ls_dfa_combine(c, plain, LS_BOTH, ls_dfa_explore(c, m, start));
}

/* ---- Bounds ---- */

typedef struct {
    int16_t is_negative, in_fraction, is_nonzero;
    int16_t digits; /* of the whole part or the fraction, as far as they matter */
    int16_t order;  /* of those against the bound's: -1, 0 or 1 */
} comparison;

typedef struct {
    ls_machine machine;
    decimal bound;
    bool is_upper, is_strict;
    comparison next;
} bound_machine;

static int16_t order_of(int a, int b) { return (int16_t)((a > b) - (a < b)); }

static void end_whole_part(comparison *s, const decimal *bound) {
    if (s->in_fraction) return;
    if (s->digits != (int)bound->whole.length) s->order = order_of(s->digits, (int)bound->whole.length);
    s->in_fraction = true;
    s->digits = 0;
}

static ls_str bound_step(ls_machine *machine, ls_str state, uint32_t code) {
    bound_machine *m = (bound_machine *)machine;
    comparison *s = memcpy(&m->next, state.data, sizeof m->next);
    const ls_str part = s->in_fraction ? m->bound.fraction : m->bound.whole;
    if (code == '-' && !s->digits && !s->in_fraction) {
        s->is_negative = true;
    } else if (code == '.') {
        end_whole_part(s, &m->bound);
    } else if (code >= '0' && code <= '9') {
        s->is_nonzero |= s->is_negative && code != '0';
        if (!s->order) s->order = order_of((int)code, (size_t)s->digits < part.length ? part.data[s->digits] : '0');
        s->digits = s->in_fraction && s->order ? 0 : LS_MIN(s->digits + 1, (int)part.length + !s->in_fraction);
    } else {
        return (ls_str){0};
    }
    return ls_key_of(s, sizeof *s);
}

static bool bound_accepts(ls_machine *machine, ls_str state) {
    const bound_machine *m = (const bound_machine *)machine;
    comparison s = *(const comparison *)state.data;
    if (s.is_negative && !s.is_nonzero) return false;
    end_whole_part(&s, &m->bound);
    if (!s.order && (size_t)s.digits < m->bound.fraction.length) s.order = -1;
    const int order = (s.is_negative != m->bound.is_negative ? 1 : s.order) * (s.is_negative ? -1 : 1);
    return order ? (order < 0) == m->is_upper : !m->is_strict;
}

/* A strict or inexact bound moves in to the next double, which nothing on the allowed side rounds past. */
const ls_dfa *ls_dfa_of_bound(ls_compiler *c, const json_t *bound, bool is_upper, bool is_strict) {
    const double value = json_number_value(bound), far = is_upper ? -DBL_MAX : DBL_MAX;
    const double inward = value == 0 ? copysign(DBL_MIN, far) : nextafter(value, far); /* some flush the smaller to 0 */
    const bool moves = ls_is_inexact(bound) || (is_strict && json_is_number(bound) && fabs(value) < EXACT_INTEGERS);
    const ls_str spelling = moves ? spell_double(c, inward) : ls_spell_number(c, bound);
    is_strict &= !moves || inward == value;
    bound_machine m = {{cuts, LS_COUNT(cuts), bound_step, bound_accepts}, split(spelling), is_upper, is_strict, {0}};
    const char kind[] = {is_upper ? '<' : '>', is_strict ? ' ' : '=', '\0'};
    return explore_numbers(c, kind, spelling, &m.machine, ls_key_of(&m.next, sizeof m.next));
}

/* ---- Multiples. With the point moved right by `decimals`, both numbers are integers ---- */

typedef struct {
    uint32_t remainder, in_fraction, decimals;
} division;

typedef struct {
    ls_machine machine;
    uint32_t divisor, decimals;
    division next;
} division_machine;

static ls_str division_step(ls_machine *machine, ls_str state, uint32_t code) {
    division_machine *m = (division_machine *)machine;
    division *s = memcpy(&m->next, state.data, sizeof m->next);
    const bool is_past = s->in_fraction && s->decimals == m->decimals;
    if (code == '.') {
        s->in_fraction = true;
    } else if (code >= '0' && code <= '9' && !is_past) {
        s->remainder = (10 * s->remainder + code - '0') % m->divisor;
        s->decimals += s->in_fraction;
    } else if (code != '-' && code != '0') {
        return (ls_str){0};
    }
    return ls_key_of(s, sizeof *s);
}

static bool division_accepts(ls_machine *machine, ls_str state) {
    const division_machine *m = (const division_machine *)machine;
    division s = *(const division *)state.data;
    for (; s.decimals < m->decimals; s.decimals++) s.remainder = 10 * s.remainder % m->divisor;
    return !s.remainder;
}

const ls_dfa *ls_dfa_of_multiples(ls_compiler *c, const json_t *divisor) {
    const ls_str spelling = ls_spell_number(c, divisor);
    const decimal d = split(spelling);
    division_machine m = {{cuts, LS_COUNT(cuts), division_step, division_accepts}, 0, (uint32_t)d.fraction.length, {0}};
    for (size_t i = d.is_negative; i < spelling.length && m.divisor <= MOST_DIVISOR; i++)
        if (spelling.data[i] != '.') m.divisor = 10 * m.divisor + (uint32_t)(spelling.data[i] - '0');
    if (d.is_negative || !m.divisor) ls_refuse(c, LS_ERR_ARGUMENT, "it is not above 0; correct it");
    if (m.divisor > MOST_DIVISOR)
        ls_refuse(c, LS_ERR_UNSUPPORTED, "its digits make a number above %d; use a smaller one", MOST_DIVISOR);
    return explore_numbers(c, "%", spelling, &m.machine, ls_key_of(&m.next, sizeof m.next));
}
