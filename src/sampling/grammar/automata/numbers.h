/* The spellings of the numbers that a schema allows. Any that is constrained has no exponent.
 *
 * A spelling passes only if both its exact value and the double that it rounds to do, since readers differ. */
#ifndef LS_SAMPLING_GRAMMAR_AUTOMATA_NUMBERS_H
#define LS_SAMPLING_GRAMMAR_AUTOMATA_NUMBERS_H

#include "sampling/grammar/automata/dfa.h"

#define LS_INTEGER_PATTERN "0|-?[1-9]\\d*"
#define LS_NUMBER_PATTERN "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?[0-2]?\\d?\\d)?"
/* With few enough digits that a double keeps the fraction. */
#define LS_FRACTION_PATTERN "-?(0|[1-9]\\d{0,8})\\.\\d{0,5}[1-9]0*"

/* Whether it is a number, including one that ls_json_digits holds. */
bool ls_is_number(const json_t *value);

/* Its shortest spelling with no exponent, in the scratch arena. A whole number has no point. */
ls_str ls_spell_number(ls_compiler *c, const json_t *number);

/* Whether it is a real so large that the value which the schema wrote is not known. */
bool ls_is_inexact(const json_t *number);

const ls_dfa *ls_dfa_of_bound(ls_compiler *c, const json_t *bound, bool is_upper, bool is_strict);
const ls_dfa *ls_dfa_of_multiples(ls_compiler *c, const json_t *divisor);

#endif
