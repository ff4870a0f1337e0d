/* A choice's log-probabilities, in the two forms that OpenAI gives them. */
#ifndef SERVER_OPENAI_LOGPROBS_H
#define SERVER_OPENAI_LOGPROBS_H

#include "server/openai/request.h"

enum { LOGPROB_LISTS = 4 };

/* Start from the first two fields. */
typedef struct {
    const request *request;
    ptrdiff_t offset;            /* in characters, of the next token in the prompt and the reply together */
    buffer lists[LOGPROB_LISTS]; /* of JSON values that have yet to be written. A chat uses one */
} logprobs;

/* `values` has the token and then the top ones. With a `count` of 0 it has only a token, which nothing predicts. */
void logprobs_add(logprobs *l, const ls_token_value *values, size_t count, bool in_prompt);

/* Writes those that were added since the last time, or null if the request wants none. */
void put_logprobs(buffer *out, logprobs *l);

void logprobs_release(logprobs *l);

/* How many characters start in these bytes. */
ptrdiff_t count_characters(const char *text, size_t length);

#endif
