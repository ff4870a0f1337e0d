/* Reads OpenAI's requests: for completions and chat completions (request.c, and chat.c for the conversation), and for
 * responses (input.c). */
#ifndef SERVER_OPENAI_REQUEST_H
#define SERVER_OPENAI_REQUEST_H

#include "server/chat.h"
#include "server/parameters.h"

bool read_completion_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);
bool read_response_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);

/* The parameters that make a chat's prompt, and their reader. */
extern const parameter chat_parameters[];
bool read_chat(request *r, problem *p);

/* `tool_choice` and `parallel_tool_calls`, in the form of either API. */
bool read_tool_choice(request *r, chat *c, problem *p);

#endif
