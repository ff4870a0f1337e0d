/* Regular expressions, in ECMA-262's dialect as JSON Schema asks, and other sets of texts. PCRE2 cannot serve: a mask
 * needs the automaton itself. */
#ifndef LS_SAMPLING_GRAMMAR_AUTOMATA_REGEX_H
#define LS_SAMPLING_GRAMMAR_AUTOMATA_REGEX_H

#include "sampling/grammar/automata/dfa.h"

typedef enum { LS_WHOLE_TEXT, LS_ANYWHERE } ls_match_place;

/* The texts that a pattern of valid UTF-8 matches. */
const ls_dfa *ls_dfa_of_regex(ls_compiler *c, ls_str pattern, ls_match_place place);

/* The texts that are, or that hold, one of a list of ls_strs. */
const ls_dfa *ls_dfa_of_strings(ls_compiler *c, const ls_list *strings, ls_match_place place);

#endif
