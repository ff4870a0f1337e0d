/* Qwen3.5's calls, between <tool_call> tags: <function=NAME>, a <parameter=KEY>VALUE</parameter> for each argument, and
 * </function>. The schemas in the options' tools say which of the values are strings. */
#ifndef LS_CHAT_FORMATS_ELEMENTS_H
#define LS_CHAT_FORMATS_ELEMENTS_H

#include "chat/formats/calls.h"

#define LS_FUNCTION "<function="
#define LS_END_FUNCTION "</function>"
#define LS_PARAMETER "<parameter="
#define LS_END_PARAMETER "</parameter>"

/* Like ls_take_json_call and ls_stream_json_call. */
bool ls_take_elements(ls_reply_parser *parser, ls_str *text, ls_bytes *calls);
void ls_stream_elements(ls_reply_parser *parser, ls_str text);

#endif
