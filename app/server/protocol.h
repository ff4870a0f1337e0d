/* A protocol, such as OpenAI's: it translates its JSON into a request, and a job's events back into a response's body.
 * A route that runs the model names one, and generate.c does the rest. */
#ifndef SERVER_PROTOCOL_H
#define SERVER_PROTOCOL_H

#include "server/worker.h"

/* A protocol's own state for a response. The events come from the same parts whether or not they are streamed. */
typedef struct answer answer;

typedef struct {
    bool chat;
    /* Release the request whether or not this fails. */
    bool (*read)(request *r, const char *body, size_t length, uint64_t random_seed, problem *p);

    /* NULL if memory ran out. It appends to `out`, which must outlive it, as must the request. */
    answer *(*open)(const request *r, uint64_t id, buffer *out);
    void (*add)(answer *a, buffer *events);   /* takes them all */
    void (*end)(answer *a, const problem *p); /* only a stream can end with a problem */
    void (*close)(answer *a);

    /* In place of those four, for a route that is answered from its request alone, or from its texts' results. */
    void (*put_result)(buffer *out, const request *r);
    void (*put_problem)(buffer *out, const problem *p); /* NULL: in OpenAI's shape */
    model_task task;
} protocol;

/* Any model has a tokenizer. */
static inline bool uses_only_tokenizer(const protocol *api) { return api->put_result && api->task == TASK_GENERATE; }
static inline bool can_serve(const model_settings *s, const protocol *api) {
    return uses_only_tokenizer(api) || task_of(s) == api->task;
}

extern const protocol openai_chat, openai_completions, openai_responses, openai_input_tokens;
extern const protocol anthropic_messages, anthropic_count_tokens;
extern const protocol openai_embeddings, rerank;
extern const protocol tokenize, detokenize, tokenizer_info;

#endif
