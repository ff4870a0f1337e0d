#include "cli/reply.h"
#include "cli/report.h"
#include "server/http/server.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEY_VARIABLE "LOCKSTEP_API_KEY"
#define KEY_SEPARATORS " \t\r\n"
#define NO_SEED UINT64_MAX

enum {
    MAX_PORT = 65535,
    MAX_SEQUENCES = 4096,
    MAX_QUEUE = 1 << 20,
    MAX_CONNECTIONS = 1 << 14,
    MAX_IDLE_SECONDS = 86400
};
enum { CPU_CACHE_MIB = 1024, GPU_CACHE_MIB = 8192, MOST_CACHE_TOKENS = 1 << 20 };

typedef struct {
    engine_options engine;
    reply_options reply; /* only its template, date and speculation */
    const char *host;
    text_list api_keys, allowed_origins, allowed_hosts;
    char *key_variable; /* a copy, which api_keys may point into */
    uint64_t port, sequences, cache_tokens, queue, connections, idle_seconds, seed;
} serve_options;

/* A key has no spaces, so those separate several. */
static void read_key_variable(serve_options *o) {
    text_list *keys = &o->api_keys;
    const char *value = getenv(KEY_VARIABLE);
    if (!value) return;
    char *rest, *copy = o->key_variable = strdup(value);
    if (!copy) usage_error(&serve_command, KEY_VARIABLE " does not fit in memory");
    for (char *key = strtok_r(copy, KEY_SEPARATORS, &rest); key; key = strtok_r(NULL, KEY_SEPARATORS, &rest)) {
        if (keys->count == MAX_LIST_ITEMS) usage_error(&serve_command, "give at most %d API keys", MAX_LIST_ITEMS);
        keys->items[keys->count++] = key;
    }
    /* A variable that was meant to hold one must not leave the server open. */
    if (!keys->count) usage_error(&serve_command, "the API key in " KEY_VARIABLE " is empty");
}

static void parse(serve_options *o, char **arguments) {
    const option options[] = {
        {"--host", NULL, "ADDRESS", "where to listen (default: 127.0.0.1, for this machine alone)", .text = &o->host},
        {"--port", NULL, "N", "0 takes any that is free", .whole = &o->port, .max = MAX_PORT},
        {"--api-key", NULL, "KEY", "what clients must send; repeat it for more (default: $" KEY_VARIABLE ")",
         .list = &o->api_keys},
        {"--allow-origin", NULL, "ORIGIN", "let web pages from there use the server; may be repeated, and have *",
         .list = &o->allowed_origins},
        {"--allow-host", NULL, "NAME", "another name by which clients reach it; may be repeated, and have *",
         .list = &o->allowed_hosts},
        {"--sequences", NULL, "N", "replies in progress at once", .whole = &o->sequences, .min = 1,
         .max = MAX_SEQUENCES},
        {"--queue", NULL, "N", "replies that may wait their turn", .whole = &o->queue, .max = MAX_QUEUE},
        {"--connections", NULL, "N", "connections open at once", .whole = &o->connections, .min = 1,
         .max = MAX_CONNECTIONS},
        {"--idle-timeout", NULL, "SECONDS", "close a connection that is silent for so long", .whole = &o->idle_seconds,
         .min = 1, .max = MAX_IDLE_SECONDS},
        {"--cache-tokens", NULL, "N", "tokens kept for later prompts (default: 1 GiB, or 8 on a GPU)",
         .whole = &o->cache_tokens, .max = MAX_TOKENS},
        {"--seed", NULL, "N", "for a request with none (default: -1, a random one each)", .whole = &o->seed,
         .any = &o->reply.any_seed, .max = INT64_MAX},
        SPECULATION_OPTION(o->reply.no_speculation),
        TEMPLATE_OPTION(o->reply.template_file),
        DATE_OPTION(o->reply.date),
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    o->engine.model = parse_arguments(&serve_command, options, arguments);
    if (!o->host) o->host = "127.0.0.1";
    if (!o->api_keys.count) read_key_variable(o);
    for (size_t i = 0; i < o->api_keys.count; i++)
        for (const char *c = o->api_keys.items[i]; *c; c++)
            if (*c <= ' ' || *c > '~')
                usage_error(&serve_command, "an API key can have only visible ASCII, with no spaces");
}

/* A local path is not the clients' business. */
static void name_model(char *name, size_t size, const char *model) {
    size_t end = strlen(model);
    while (end > 1 && model[end - 1] == '/') end--;
    size_t start = strncmp(model, "hf:", strlen("hf:")) == 0 ? 0 : end;
    while (start && model[start - 1] != '/') start--;
    snprintf(name, size, "%.*s", (int)(end - start), model + start);
}

static size_t usual_cache_tokens(const ls_model *model) {
    const size_t bytes = (size_t)(runs_on_cpu(model) ? CPU_CACHE_MIB : GPU_CACHE_MIB) << 20;
    const size_t each = ls_model_describe(model)->cache_token_bytes; /* 0 if every layer is recurrent */
    return each ? smaller(bytes / each, MOST_CACHE_TOKENS) : MOST_CACHE_TOKENS;
}

static int stop_pipe[2];

/* A second signal of either kind ends the program at once. */
static void on_stop_signal(int number) {
    const int saved = errno;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    if (write(stop_pipe[1], "", 1) != 1) raise(number);
    errno = saved;
}

static bool serve_until_stopped(const serve_options *o, const server_settings *settings, int socket) {
    if (pipe(stop_pipe) != 0) return fail("cannot make a pipe: %s; close other programs", strerror(errno));
    ls_error err;
    server *s = server_start(settings, socket, &err);
    if (!s) return fail("%s", err.message);
    const struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    const bool bracketed = strchr(o->host, ':');
    note("serving %s on %s at http://%s%s%s:%u/v1", settings->name, ls_model_describe(settings->model)->device,
         bracketed ? "[" : "", o->host, bracketed ? "]" : "", (unsigned)o->port);
    /* Not by read, in which ThreadSanitizer holds signals back. */
    while (poll(&(struct pollfd){.fd = stop_pipe[0], .events = POLLIN}, 1, -1) < 0 && errno == EINTR) {
    }
    note("finishing the replies in flight; signal again to end now");
    server_stop(s);
    return true;
}

static bool serve(char **arguments) {
    serve_options o = {.engine.fingerprint = true,
                       .port = 8080,
                       .sequences = 32,
                       .cache_tokens = UINT64_MAX,
                       .queue = 1024,
                       .connections = 2048,
                       .idle_seconds = 120,
                       .seed = NO_SEED};
    parse(&o, arguments);
    ls_error err;
    unsigned port = (unsigned)o.port;
    const int socket = server_bind(o.host, &port, &err); /* before a long download */
    if (socket < 0) note("%s", err.message);
    o.port = port;

    ls_tokenizer *tokenizer = socket < 0 ? NULL : open_chat_tokenizer(&o.engine, &o.reply);
    ls_model *model = tokenizer ? open_model(&o.engine) : NULL;
    ls_context *context = NULL;
    if (model && check_fits(&o.engine, model, "", 0)) {
        ls_context_options sizes = context_settings(&o.engine);
        sizes.sequences = o.sequences;
        sizes.cache_tokens = o.cache_tokens == UINT64_MAX ? usual_cache_tokens(model) : o.cache_tokens;
        context = open_context(model, &sizes);
    }
    char name[256];
    name_model(name, sizeof name, o.engine.model);
    const server_settings settings = {.model = model,
                                      .tokenizer = tokenizer,
                                      .context = context,
                                      .sequences = o.sequences,
                                      .name = name,
                                      .host = o.host,
                                      .api_keys = {o.api_keys.items, o.api_keys.count},
                                      .allowed_origins = {o.allowed_origins.items, o.allowed_origins.count},
                                      .allowed_hosts = {o.allowed_hosts.items, o.allowed_hosts.count},
                                      .queue = o.queue,
                                      .connections = o.connections,
                                      .idle_seconds = (unsigned)o.idle_seconds,
                                      .speculates = !o.reply.no_speculation,
                                      .seed = o.seed == NO_SEED ? NULL : &o.seed};
    const bool ok = context && serve_until_stopped(&o, &settings, socket);
    ls_context_close(context);
    ls_model_close(model);
    ls_tokenizer_close(tokenizer);
    free(o.key_variable);
    return ok;
}

const command serve_command = {
    .name = "serve",
    .synopsis = "MODEL [options]",
    .summary = "Answer OpenAI clients over HTTP",
    .details = "A request with a seed, or at temperature 0, gets the same reply under any load, on any device.\n"
               "Routes: /v1/chat/completions, /v1/completions, /v1/models, /health and /metrics.\n",
    .model = MODEL_REQUIRED,
    .run = serve,
};
