/* Writes the grammar of a reply that may call tools, as the JSON of LS_GRAMMAR_RULES. */
#ifndef LS_CHAT_FORMATS_RULES_H
#define LS_CHAT_FORMATS_RULES_H

#include "chat/formats/format.h"

#define LS_ANY_OBJECT "{\"type\":\"object\"}"

typedef struct {
    const json_t *function;
    ls_str name;
    ls_str schema;  /* of its arguments, as JSON */
    bool is_strict; /* otherwise they may be any object */
} ls_rule_tool;

typedef struct ls_rule_writer {
    const ls_rule_tool *tools; /* that may be called; at least one */
    size_t tool_count;
    bool required, single, all_strict;
    ls_str answer; /* the rule for a reply that calls none; empty for any text */
    const ls_vocabulary *vocabulary;
    ls_bytes text;
    ls_status status; /* of the first failure, which `err` explains */
    ls_error *err;
} ls_rule_writer;

/* Appends a pattern, with an ls_str for each % in it: %r as it is, and %t escaped for a JSON string. */
void ls_rule(ls_rule_writer *writer, const char *pattern, ...);

/* Writes the rule for one tool's call, or returns false if there can be none. */
typedef bool ls_call_rule_fn(ls_rule_writer *writer, const ls_rule_tool *tool);

/* A choice among the tools. */
bool ls_write_any_call(ls_rule_writer *writer, ls_call_rule_fn *write);

/* {"name": NAME, KEY: ARGUMENTS} */
void ls_write_json_call(ls_rule_writer *writer, const ls_rule_tool *tool, const char *key);

/* A whole reply, with each call between two tokens, of which the second may be NULL; or between <tool_call> tags. */
bool ls_write_marked_calls(ls_rule_writer *writer, ls_call_rule_fn *write, const char *open, const char *close);
static inline bool ls_write_tagged_calls(ls_rule_writer *writer, ls_call_rule_fn *write) {
    return ls_write_marked_calls(writer, write, LS_TOOL_CALL, LS_END_TOOL_CALL);
}

#endif
