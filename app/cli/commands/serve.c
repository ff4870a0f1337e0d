#include "cli/reply.h"
#include "cli/report.h"
#include "server/http/server.h"
#include "server/log.h"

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
    text_list models, aliases, api_keys, allowed_origins, allowed_hosts;
    char *key_variable; /* a copy, which api_keys may point into */
    uint64_t port, sequences, cache_tokens, queue, connections, idle_seconds, most_loaded, seed;
    bool no_thinking, truncates, no_log;
} serve_options;

/* What is kept of each model for as long as the server runs, whether or not its weights are loaded. */
typedef struct {
    char name[MODEL_NAME_BYTES];
    char *path;
    ls_tokenizer *tokenizer;
    ls_model *description;
} model_files;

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
        {.name = "MODEL", .list = &o->models},
        {"--alias", NULL, "NAME", "what clients call a model; one for each (default: its file's name)",
         .list = &o->aliases},
        {"--max-loaded", NULL, "N", "models in memory at once (default: as many as fit)", .whole = &o->most_loaded,
         .min = 1, .max = MAX_LIST_ITEMS},
        {"--host", NULL, "ADDRESS", "where to listen (default: 127.0.0.1, for this machine alone)", .text = &o->host},
        {"--port", NULL, "N", "0 takes any that is free", .whole = &o->port, .max = MAX_PORT},
        {"--api-key", NULL, "KEY", "what clients must send; repeat it for more (default: $" KEY_VARIABLE ")",
         .list = &o->api_keys},
        {"--cors", NULL, "ORIGIN", "let web pages from there use the server; may be repeated, and have *",
         .list = &o->allowed_origins},
        {"--allow-origin", NULL, "ORIGIN", "the same as --cors", .list = &o->allowed_origins},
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
        {"--no-think", NULL, NULL, "turn reasoning off, unless a request asks for it", .flag = &o->no_thinking},
        {"--truncate", NULL, NULL, "cut a text that is too long to embed or rerank, and do not refuse it",
         .flag = &o->truncates},
        {"--no-log", NULL, NULL, "do not print a line for each request", .flag = &o->no_log},
        SPECULATION_OPTION(o->reply.no_speculation),
        TEMPLATE_OPTION(o->reply.template_file),
        DATE_OPTION(o->reply.date),
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    parse_arguments(&serve_command, options, arguments);
    if (o->aliases.count && o->aliases.count != o->models.count)
        usage_error(&serve_command, "give --alias once for each MODEL, in their order");
    if (!o->host) o->host = "127.0.0.1";
    if (!o->api_keys.count) read_key_variable(o);
    for (size_t i = 0; i < o->api_keys.count; i++)
        for (const char *c = o->api_keys.items[i]; *c; c++)
            if (*c <= ' ' || *c > '~')
                usage_error(&serve_command, "an API key can have only visible ASCII, with no spaces");
}

/* ---- The models ---- */

static void name_models(const serve_options *o, model_files *files) {
    for (size_t i = 0; i < o->models.count; i++) {
        if (!o->aliases.count)
            name_model(files[i].name, o->models.items[i]);
        else if (snprintf(files[i].name, MODEL_NAME_BYTES, "%s", o->aliases.items[i]) >= MODEL_NAME_BYTES)
            usage_error(&serve_command, "--alias takes at most %d bytes", MODEL_NAME_BYTES - 1);
        for (size_t other = 0; other < i; other++)
            if (strcmp(files[other].name, files[i].name) == 0)
                usage_error(&serve_command, "two models are named '%s', so give each its own --alias", files[i].name);
    }
}

static size_t usual_cache_tokens(const ls_model *model) {
    const size_t bytes = (size_t)(runs_on_cpu(model) ? CPU_CACHE_MIB : GPU_CACHE_MIB) << 20;
    const size_t each = ls_model_describe(model)->cache_token_bytes; /* 0 if every layer is recurrent */
    return each ? smaller(bytes / each, MOST_CACHE_TOKENS) : MOST_CACHE_TOKENS;
}

/* Downloads and checks a model, so that a mistake shows now and not at its first request. */
static bool prepare_model(const serve_options *o, const char *model, model_files *files, model_source *out) {
    engine_options engine = o->engine;
    engine.model = model;
    engine.sequences = o->sequences;
    if (!(files->tokenizer = open_chat_tokenizer(&engine, &o->reply)) || !(files->path = fetch_model(&engine)))
        return false;
    const ls_model_options loading = load_settings(&engine);
    ls_model_options describing = loading;
    describing.flags = LS_MODEL_DESCRIBE_ONLY;
    ls_error err;
    if (ls_model_open(files->path, &describing, &files->description, &err) != LS_OK) return fail("%s", err.message);
    note_unconverted(&engine, files->description);

    /* One --context suits several models as a ceiling. */
    const ls_model_info *about = ls_model_describe(files->description);
    if (o->models.count == 1 && !check_fits(&engine, files->description, "", 0)) return false;
    const ls_embedder_info *embedder = ls_model_describe_embedder(files->description);
    const size_t usual = embedder ? embedder->max_tokens : about->context_length;
    if (!engine.context || (o->models.count > 1 && engine.context > usual)) engine.context = usual;
    *out = (model_source){.settings = {.name = files->name,
                                       .tokenizer = files->tokenizer,
                                       .about = about,
                                       .embedder = embedder ? files->description : NULL,
                                       .capacity = engine.context,
                                       .speculates = !o->reply.no_speculation,
                                       .no_thinking = o->no_thinking,
                                       .truncates = o->truncates,
                                       .seed = o->seed == NO_SEED ? NULL : &o->seed},
                          .path = files->path,
                          .description = files->description,
                          .options = loading,
                          .context_options = context_settings(&engine)};
    out->context_options.sequences = o->sequences;
    out->context_options.cache_tokens =
        o->cache_tokens == UINT64_MAX ? usual_cache_tokens(files->description) : o->cache_tokens;
    return true;
}

static void release_model(model_files *files) {
    ls_model_close(files->description);
    ls_tokenizer_close(files->tokenizer);
    free(files->path);
}

/* ---- Serving ---- */

static int stop_pipe[2];

/* A second signal of either kind ends the program at once. */
static void on_stop_signal(int number) {
    const int saved = errno;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    if (write(stop_pipe[1], "", 1) != 1) raise(number);
    errno = saved;
}

static void greet(const serve_options *o, const model_settings *first) {
    const bool bracketed = strchr(o->host, ':');
    char site[MODEL_NAME_BYTES + sizeof "http://[]:65535"], others[sizeof " and 4294967295 more"] = "";
    snprintf(site, sizeof site, "http://%s%s%s:%u", bracketed ? "[" : "", o->host, bracketed ? "]" : "",
             (unsigned)o->port);
    if (o->models.count > 1) snprintf(others, sizeof others, " and %u more", (unsigned)o->models.count - 1);
    note("serving %s%s on %s at %s/v1", first->name, others, first->about->device, site);
    log_line("lockstep: chat at %s/", site);
}

static bool serve_until_stopped(const serve_options *o, const model_source *models, int socket) {
    const server_settings settings = {.models = models,
                                      .model_count = o->models.count,
                                      .most_loaded = o->most_loaded ? o->most_loaded : o->models.count,
                                      .host = o->host,
                                      .api_keys = {o->api_keys.items, o->api_keys.count},
                                      .allowed_origins = {o->allowed_origins.items, o->allowed_origins.count},
                                      .allowed_hosts = {o->allowed_hosts.items, o->allowed_hosts.count},
                                      .sequences = o->sequences,
                                      .queue = o->queue,
                                      .connections = o->connections,
                                      .idle_seconds = (unsigned)o->idle_seconds,
                                      .logs_requests = !o->no_log};
    if (pipe(stop_pipe) != 0) return fail("cannot make a pipe: %s; close other programs", strerror(errno));
    ls_error err;
    server *s = server_start(&settings, socket, &err);
    if (!s) return fail("%s", err.message);
    const struct sigaction action = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    greet(o, &models->settings);
    /* Not by read, in which ThreadSanitizer holds signals back. */
    while (poll(&(struct pollfd){.fd = stop_pipe[0], .events = POLLIN}, 1, -1) < 0 && errno == EINTR) {
    }
    log_line("lockstep: finishing the replies in flight; signal again to end now");
    server_stop(s);
    return true;
}

static bool serve(char **arguments) {
    serve_options o = {.port = 8080,
                       .sequences = 32,
                       .cache_tokens = UINT64_MAX,
                       .queue = 1024,
                       .connections = 2048,
                       .idle_seconds = 120,
                       .seed = NO_SEED};
    parse(&o, arguments);
    model_files files[MAX_LIST_ITEMS] = {0};
    model_source models[MAX_LIST_ITEMS];
    name_models(&o, files);
    ls_error err;
    unsigned port = (unsigned)o.port;
    const int socket = server_bind(o.host, &port, &err); /* before a long download */
    if (socket < 0) note("%s", err.message);
    o.port = port;

    bool ok = socket >= 0;
    for (size_t i = 0; ok && i < o.models.count; i++) ok = prepare_model(&o, o.models.items[i], &files[i], &models[i]);
    ok = ok && serve_until_stopped(&o, models, socket);
    for (size_t i = 0; i < o.models.count; i++) release_model(&files[i]);
    free(o.key_variable);
    return ok;
}

const command serve_command = {
    .name = "serve",
    .synopsis = "MODEL... [options]",
    .summary = "Serve OpenAI's and Anthropic's APIs, and a chat page",
    .details = "A request with a seed, or at temperature 0, gets the same reply under any load, on any device.\n"
               "With several models, a request's `model` chooses one, which is loaded when it is asked for.\n"
               "Routes: /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, /v1/embeddings,\n"
               "/v1/rerank, /v1/models, /tokenize, /detokenize, /tokenizer_info, /health and /metrics.\n"
               "The chat page is at /.\n",
    .model = MODEL_REQUIRED,
    .run = serve,
};
