/* Reads a request of Anthropic's Messages API. */
#ifndef SERVER_ANTHROPIC_REQUEST_H
#define SERVER_ANTHROPIC_REQUEST_H

#include "server/request.h"

bool read_message_request(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);

#endif
