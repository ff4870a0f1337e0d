/* What a model writes between <tool_call> tags. That is JSON, {"name": ..., "arguments": ...}, or Qwen3.5's elements:
 * <function=NAME>, a <parameter=KEY>VALUE</parameter> for each argument, and </function>. */
#ifndef LS_CHAT_FORMATS_CALLS_H
#define LS_CHAT_FORMATS_CALLS_H

#include "chat/formats/format.h"

typedef enum { LS_CALL_NO, LS_CALL_MAYBE, LS_CALL_YES } ls_call_start;

/* Whether the text starts as a call does. */
ls_call_start ls_call_starts(ls_str text);

/* Start from the first field. */
typedef struct {
    size_t start; /* of the call in the text */
    size_t scanned;
    bool in_value;
} ls_call_scan;

/* Finds the call's closing tag, or else the next one's opening tag, outside any argument. It goes on from where it
 * left off, as the text grows. */
bool ls_call_find_end(ls_call_scan *scan, ls_str text, size_t *end);

/* Appends the name and the arguments of each call, both terminated. False if any is malformed. The schemas in the
 * options' tools say which of the elements' values are strings. */
bool ls_calls_read(ls_reply_parser *parser, ls_str text, ls_bytes *calls);

/* Emits what that appended. */
void ls_calls_emit(ls_reply_parser *parser, const ls_bytes *calls);

/* Whether a text is one JSON value. */
bool ls_is_json(ls_reply_parser *parser, ls_str text);

#endif
