/* What a server is started with. All that these point to must outlive it. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include <lockstep/embed.h>

typedef struct {
    const char *const *items;
    size_t count;
} name_list;

/* What a request is read against. Its model need not be loaded for that. */
typedef struct {
    const char *name;
    const ls_tokenizer *tokenizer;
    const ls_model_info *about;
    const ls_model *embedder; /* its description, if it embeds or reranks; otherwise NULL */
    size_t capacity;          /* tokens in a sequence */
    bool speculates;
    bool no_thinking, truncates; /* for a request that does not say */
    const uint64_t *seed;        /* for a request with none; NULL for a random one */
    uint64_t fingerprint; /* of the weights. The server sets it, and only a request that holds the model may read it */
} model_settings;

typedef enum { TASK_GENERATE, TASK_EMBED, TASK_RERANK } model_task;

static inline model_task task_of(const model_settings *s) {
    return !s->embedder ? TASK_GENERATE : ls_model_describe_embedder(s->embedder)->reranks ? TASK_RERANK : TASK_EMBED;
}

/* A model that the server can load. */
typedef struct {
    model_settings settings;
    const char *path;
    const ls_model *description; /* opened with LS_MODEL_DESCRIBE_ONLY */
    ls_model_options options;
    ls_context_options context_options;
} model_source;

typedef struct {
    const model_source *models; /* for a request that names none, the first that can serve it */
    size_t model_count, most_loaded;
    const char *host; /* as it was given to server_bind */
    name_list api_keys, allowed_origins, allowed_hosts;
    size_t sequences; /* of each model */
    size_t queue;     /* replies that may wait for a sequence, or for their model */
    size_t connections;
    unsigned idle_seconds;
    bool logs_requests;
} server_settings;

#endif
