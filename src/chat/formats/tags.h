/* The format of Qwen, Hermes and most others: <think>reasoning</think> at the start, the answer, and <tool_call>s of
 * JSON or of elements. Another format may build on its parser. */
#ifndef LS_CHAT_FORMATS_TAGS_H
#define LS_CHAT_FORMATS_TAGS_H

#include "chat/formats/format.h"

enum { LS_MOST_SPACE = 64 }; /* bytes of white space that go with the tag after them, and so wait for it */

typedef struct {
    size_t start; /* of the call in the text */
    size_t scanned;
    bool in_value;
} ls_call_scan;

typedef struct {
    ls_reply_parser parser;
    bool at_start, after_tag; /* only white space has come since */
    ls_call_scan call;
} ls_tags_parser;

#endif
