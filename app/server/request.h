/* What a client asks for, whatever its protocol. A protocol fills one from its JSON, and the worker runs it. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include "server/json.h"
#include "server/settings.h"

#include <lockstep/grammar.h>

enum { MAX_CHOICES = 128, MAX_STOPS = 64, MAX_TOP_LOGPROBS = 20, MAX_TEXTS = 2048 };

typedef struct {
    int32_t *tokens;
    size_t count;
    const json_t *text; /* if it was given as a string */
} prompt;

/* What an answer must match. */
typedef struct {
    const char *parameter; /* that asks for it; NULL if none does */
    ls_grammar_kind kind;
    string_view source; /* while the request is being read */
} answer_form;

/* What is to be embedded or reranked. */
typedef struct {
    ls_embed_input **inputs;
    size_t count, dimensions;
    size_t top;     /* of a ranking's results that are wanted; 0 for all */
    float *results; /* [count][dimensions], once they run */
} text_batch;

/* Start from the first two fields. It points into itself, so it stays where it is. */
typedef struct {
    const model_settings *settings;
    bool chat;

    bool stream, include_usage, echo, logprobs;
    bool only_counts; /* no reply is wanted, so a prompt may be longer than the context */
    bool single_call; /* the reply ends with its first tool call */
    string_view text; /* the body as it came, while it is being read */
    json_t *body;
    string_view user, cache_salt; /* empty if absent */
    uint64_t fingerprint;         /* the tokenizer's, for this request */
    size_t n;                     /* choices for each prompt */
    ls_generate_options options;  /* with no callbacks. It points to the next five */
    ls_sampling sampling;
    const char *stops[MAX_STOPS];
    ls_token_value *biases;
    buffer tools; /* a list in chat completions' form; empty if no calls are wanted */
    ls_grammar *grammar;
    answer_form form;
    prompt prompts[MAX_CHOICES];
    size_t prompt_count;
    text_batch texts; /* in place of those */
} request;

static inline size_t request_choices(const request *r) { return r->prompt_count * r->n; }

size_t request_text_tokens(const request *r);

static inline written request_member(const request *r, const char *key) {
    return written_member((written){r->body, r->text}, key);
}

/* A protocol's first step: sets the defaults, and parses the body. */
bool request_parse(request *r, const char *body, size_t length, problem *p);

/* Whether or not it could be read. */
void request_release(request *r);

/* A request may ask for only one. */
bool request_set_form(request *r, answer_form form, problem *p);

/* From one of OpenAI's objects with a `type`, and for json_schema the `schema`. Either may be absent. */
bool request_read_format(request *r, written format, written schema, const char *name, problem *p);

/* For a reply that calls no tools: compiles the form, if there is one. */
bool request_open_grammar(request *r, problem *p);

/* ---- Prompts. Each of the first two adds one, and `name` is its parameter ---- */

bool request_add_text(request *r, const json_t *text, uint32_t flags, const char *name, problem *p);
bool request_add_ids(request *r, const json_t *ids, const char *name, problem *p);

/* The most tokens that one may have, and what became of encoding it within that. */
size_t request_limit(const request *r);
bool request_encoded(const request *r, ls_status status, const ls_error *err, const char *name, problem *p);

#endif
