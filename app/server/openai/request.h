/* Reads a request of OpenAI's: its parameters checked (request.c), and its prompts as tokens (prompt.c). */
#ifndef SERVER_OPENAI_REQUEST_H
#define SERVER_OPENAI_REQUEST_H

#include "server/request.h"

/* Release the request whether or not this fails. */
bool request_read(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);
void request_release(request *r);

/* The second half of request_read. */
bool request_read_prompts(request *r, problem *p);

#endif
