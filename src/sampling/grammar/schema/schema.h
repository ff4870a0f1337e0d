/* JSON Schema to nodes. keywords.c reads a schema as a formula, solve.c splits that into alternatives, and schema.c
 * makes a node of each. */
#ifndef LS_SAMPLING_GRAMMAR_SCHEMA_SCHEMA_H
#define LS_SAMPLING_GRAMMAR_SCHEMA_SCHEMA_H

#include "sampling/grammar/node.h"

/* Gives a finished node for the schema that a JSON pointer names in a document. */
const ls_grammar_node *ls_compile_schema(ls_compiler *c, const json_t *root, ls_str pointer);

#endif
