/* Phi-4-mini's calls are a JSON list. Its template takes no tools, so it is asked for <tool_call>s, and may write
 * either. */
#include "chat/formats/marked.h"

static const ls_marks marks = {.call = "<|tool_call|>",
                               .end_call = "<|/tool_call|>",
                               .take_calls = ls_take_call_list,
                               .stream_call = ls_stream_call_list};

const ls_chat_format ls_format_phi4 = {LS_MARKED_PARSER(&marks)};
