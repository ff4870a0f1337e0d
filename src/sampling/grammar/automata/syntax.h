/* A regular expression as a tree, in the compiler's temporary arena. */
#ifndef LS_SAMPLING_GRAMMAR_AUTOMATA_SYNTAX_H
#define LS_SAMPLING_GRAMMAR_AUTOMATA_SYNTAX_H

#include "sampling/grammar/automata/dfa.h"

typedef enum {
    LS_REGEX_SET,
    LS_REGEX_SEQUENCE,
    LS_REGEX_CHOICE,
    LS_REGEX_REPEAT,
    LS_REGEX_START,
    LS_REGEX_END,
    LS_REGEX_AHEAD,
    LS_REGEX_NOT_AHEAD
} ls_regex_kind;

typedef struct {
    ls_regex_kind kind;
    ls_list parts; /* of a set, ls_ranges in order and apart; otherwise trees */
    uint32_t least, most;
} ls_regex;

ls_regex *ls_regex_parse(ls_compiler *c, ls_str pattern);

ls_regex *ls_regex_new(ls_compiler *c, ls_regex_kind kind);
ls_regex *ls_regex_range(ls_compiler *c, uint32_t first, uint32_t end);

#endif
