/* Compiles each kind of source, with the ways in which a chat's reply may lead up to it. */
#ifndef LS_SAMPLING_GRAMMAR_RULES_H
#define LS_SAMPLING_GRAMMAR_RULES_H

#include "sampling/grammar/node.h"
#include "tokenizer/vocabulary.h"

#include <lockstep/grammar.h>

/* Where a prompt leaves the reply. */
typedef enum {
    LS_AT_ANSWER,
    LS_MAY_THINK,
    LS_IN_THINK,
    LS_AT_HARMONY_HEADER,
    LS_IN_HARMONY_ANALYSIS,
    LS_ENTRY_COUNT
} ls_entry;

typedef struct {
    const ls_grammar_node *entries[LS_ENTRY_COUNT];
    ls_list controls; /* a node for each control token that it has */
} ls_rules;

void ls_compile_rules(ls_compiler *c, const ls_vocabulary *vocabulary, ls_grammar_kind kind, ls_str source,
                      ls_rules *rules);

#endif
