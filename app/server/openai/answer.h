/* Turns a job's events into a response's body: one JSON object, or a stream of server-sent events. Both come from the
 * same parts, so a stream adds up to what the object would have been. */
#ifndef SERVER_OPENAI_ANSWER_H
#define SERVER_OPENAI_ANSWER_H

#include "server/openai/request.h"
#include "server/worker.h"

typedef struct answer answer;

/* NULL if memory ran out. It appends to `out`, which must outlive it, as must the request. */
answer *answer_open(const request *r, uint64_t id, buffer *out);
void answer_close(answer *a);

/* Takes all the events. */
void answer_add(answer *a, buffer *events);

/* Ends the body, after the last event. Only a stream can end with a problem. */
void answer_end(answer *a, const problem *p);

#endif
