/* What the formats share about tool calls, and a call that is JSON: {"name": ..., "arguments": ...}. */
#ifndef LS_CHAT_FORMATS_CALLS_H
#define LS_CHAT_FORMATS_CALLS_H

#include "chat/formats/format.h"

enum { LS_LONGEST_CALL_HEAD = 512 }; /* that is looked for before arguments which are to be streamed */

/* Whether a text is one JSON value. */
bool ls_is_json(ls_reply_parser *parser, ls_str text);

/* The function of this name among the options' tools, or NULL. */
const json_t *ls_find_function(ls_reply_parser *parser, ls_str name);

/* A list of calls has the name and the arguments of each, both terminated. This appends one or the other, and is false
 * if that is empty or has a NUL. */
bool ls_calls_append(ls_reply_parser *parser, ls_bytes *calls, ls_str text);
void ls_calls_emit(ls_reply_parser *parser, const ls_bytes *calls);

/* Takes a call from the start of the text, and appends it. False if it is malformed. */
bool ls_take_json_call(ls_reply_parser *parser, ls_str *text, ls_bytes *calls);

/* The same for a JSON list of calls. */
bool ls_take_call_list(ls_reply_parser *parser, ls_str *text, ls_bytes *calls);

/* ---- Streaming. These take all that there is of a call's text, and go on from parser->progress ---- */

static inline bool ls_streams_calls(const ls_reply_parser *parser) {
    return parser->options->tools && (parser->options->flags & LS_GENERATE_STREAM_CALLS) && parser->status == LS_OK;
}

void ls_stream_json_call(ls_reply_parser *parser, ls_str text);
void ls_stream_call_list(ls_reply_parser *parser, ls_str text); /* only its first */

/* For a text that is the arguments alone. */
void ls_stream_arguments(ls_reply_parser *parser, ls_str name, ls_str text);

void ls_emit_arguments(ls_reply_parser *parser, ls_str piece);

#endif
