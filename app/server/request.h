/* What a client asks for, whatever its protocol. A protocol fills one from its JSON, and the worker runs it. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include "server/json.h"
#include "server/settings.h"

enum { MAX_CHOICES = 128, MAX_STOPS = 64, MAX_TOP_LOGPROBS = 20 };

typedef struct {
    int32_t *tokens;
    size_t count;
    const json_t *text; /* if it was given as a string */
} prompt;

/* Start from the first two fields. It points into itself, so it stays where it is. */
typedef struct {
    const model_settings *settings;
    bool chat;

    bool stream, include_usage, echo, logprobs;
    bool continues;   /* the reply goes on with the last message */
    bool single_call; /* the reply ends with its first tool call */
    string_view text; /* the body as it came, while it is being read */
    json_t *body;
    string_view user, cache_salt; /* empty if absent */
    uint64_t fingerprint;         /* the tokenizer's, for this request */
    size_t n;                     /* choices for each prompt */
    ls_generate_options options;  /* with no callbacks. It points to the next four */
    ls_sampling sampling;
    const char *stops[MAX_STOPS];
    ls_token_value *biases;
    char *tools_json; /* as it was written; NULL if no calls are wanted */
    prompt prompts[MAX_CHOICES];
    size_t prompt_count;
} request;

static inline size_t request_choices(const request *r) { return r->prompt_count * r->n; }

#endif
