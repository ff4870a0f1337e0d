/* Reads what a model wrote between <tool_call> tags. That is JSON, {"name": ..., "arguments": ...}, or Qwen3.5's
 * elements: <function=NAME>, a <parameter=KEY>VALUE</parameter> for each argument, and </function>. */
#ifndef SERVER_CALLS_H
#define SERVER_CALLS_H

#include "server/buffer.h"

#include <jansson.h>

/* Starts zeroed. Release both buffers. */
typedef struct {
    buffer name, arguments; /* the second is JSON, unless the model gave a string of its own */
} tool_call;

/* Whether a closing tag after this text would be part of an argument. */
bool call_goes_on(span text);

/* False if it is malformed. The schemas in `tools` say which of the elements' values are strings. */
bool read_call(span text, const json_t *tools, tool_call *out);

#endif
