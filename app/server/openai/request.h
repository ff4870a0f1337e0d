/* What a client asks for: its parameters checked (request.c), and its prompts as tokens (prompt.c). */
#ifndef SERVER_OPENAI_REQUEST_H
#define SERVER_OPENAI_REQUEST_H

#include "server/http/server.h"
#include "server/json.h"

enum { MAX_CHOICES = 128, MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_TOP_LOGPROBS = 20 };
enum { MAX_SCORES = 1 << 22 }; /* log-probabilities that the choices of one request may come to */

/* What the chat template does with parameters that only some have a use for. */
typedef struct {
    bool tools; /* it asks for calls within <tool_call>, or in harmony */
    bool harmony;
    bool reasoning_effort;
} template_abilities;

template_abilities probe_template(const ls_tokenizer *tokenizer);

typedef struct {
    int32_t *tokens;
    size_t count;
    const json_t *text; /* if it was given as a string */
} prompt;

/* Start from the first three fields. It points into itself, so it stays where it is. */
typedef struct {
    const server_settings *settings;
    template_abilities abilities;
    bool chat;

    span text; /* the body as it came, during request_read */
    json_t *body;
    span user, cache_salt; /* empty if absent */
    uint64_t fingerprint;  /* the tokenizer's, for this request */
    bool continues;        /* the reply goes on with the last message */
    bool stream, include_usage, echo, logprobs;
    bool tools;                  /* calls are looked for in the reply */
    bool single_call;            /* the reply ends with the first */
    char *tools_json;            /* those, as they were written; or NULL */
    size_t n;                    /* choices for each prompt */
    ls_generate_options options; /* with no callbacks */
    ls_sampling sampling;
    const char *stops[MAX_STOPS];
    ls_token_value *biases;
    prompt prompts[MAX_CHOICES];
    size_t prompt_count;
} request;

/* Release the request whether or not this fails. */
bool request_read(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);
void request_release(request *r);

/* The second half of request_read. */
bool request_read_prompts(request *r, problem *p);

static inline size_t request_choices(const request *r) { return r->prompt_count * r->n; }

#endif
