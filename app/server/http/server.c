/* Connections, and their limits. */
#include "server/http/exchange.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    MIB = 1 << 20,
    MAX_BODY = 16 * MIB,
    MAX_BODIES = 256 * MIB, /* of all requests together */
    MAX_DRAINED = 64 * MIB, /* a client may not hear a refusal until it has sent its body, so up to this much is read */
    SPARE_CONNECTIONS = 256, /* past the limit, so many are kept long enough to be told */
    SPARE_FILES = 64,
    STACK_BYTES = 8 * MIB, /* a template may recurse, and some systems give a thread far less */
};

/* ---- Receiving ---- */

static const char *header(const exchange *x, const char *name) {
    const char *value = MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

/* Its time does not depend on how much of the key is right. */
static bool has_key(const exchange *x, const char *key) {
    static const char scheme[] = "Bearer ";
    const char *given = MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0) return false;
    given += strlen(scheme);
    const size_t length = strlen(key);
    size_t difference = strlen(given) ^ length;
    for (size_t i = 0; given[i]; i++) difference |= (unsigned char)(given[i] ^ key[i % length]);
    return difference == 0;
}

static bool check_size(exchange *x, unsigned long long bytes) {
    return bytes <= MAX_BODY || refuse(&x->problem, HTTP_TOO_LARGE, "request_too_large",
                                       "the body is larger than the limit of %d MiB; send less", MAX_BODY / MIB);
}

static bool check_head(exchange *x, const char *path, const char *method) {
    const server_settings *settings = &x->server->settings;
    problem *p = &x->problem;
    if (MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context)
        return refuse(p, HTTP_UNAVAILABLE, "too_many_connections",
                      "the server has its limit of %zu connections; try again later", settings->connections);
    x->route = find_route(path);
    if (!x->route)
        return refuse(p, HTTP_NOT_FOUND, "unknown_url",
                      "there is no route %.100s; try /v1/chat/completions, /v1/completions or /v1/models", path);
    if (settings->api_key && x->route->needs_key && !has_key(x, settings->api_key))
        return refuse(p, HTTP_UNAUTHORIZED, "invalid_api_key",
                      "the API key is missing or wrong; send 'Authorization: Bearer KEY'");
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, x->route->method) != 0)
        return refuse(p, HTTP_WRONG_METHOD, NULL, "%s does not take %.20s; use %s", x->route->path, method,
                      x->route->method);
    const char *encoding = header(x, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (*encoding && strcasecmp(encoding, "identity") != 0)
        return refuse(p, HTTP_BAD_REQUEST, NULL, "the body is encoded as %.20s; send it uncompressed", encoding);
    return true;
}

static enum MHD_Result receive_head(exchange *x, const char *path, const char *method) {
    const unsigned long long declared = strtoull(header(x, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10);
    if (check_head(x, path, method) && check_size(x, declared)) return MHD_YES;
    return declared > MAX_DRAINED || *header(x, MHD_HTTP_HEADER_EXPECT) ? send_json(x) : MHD_YES;
}

static enum MHD_Result receive_body(exchange *x, const char *bytes, size_t count) {
    x->received += count;
    if (!x->problem.status && check_size(x, x->received)) {
        if (x->server->body_bytes + count <= MAX_BODIES) put_bytes(&x->body, bytes, count);
        if (x->body.length == x->received)
            x->server->body_bytes += count;
        else
            set_problem(&x->problem, HTTP_UNAVAILABLE, "overloaded", NULL,
                        "the server is receiving too much; try again later");
    }
    if (x->problem.status) exchange_release_body(x);
    return x->received <= MAX_DRAINED ? MHD_YES : MHD_NO;
}

/* libmicrohttpd calls this for the head, for each part of the body, and once more at the end. */
static enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path, const char *method,
                                  const char *version, const char *bytes, size_t *count, void **state) {
    (void)version;
    exchange *x = *state;
    if (!x) {
        if (!(*state = x = calloc(1, sizeof *x))) return MHD_NO;
        x->server = user;
        x->connection = connection;
        return receive_head(x, path, method);
    }
    if (!*count) return x->problem.status ? send_json(x) : x->route->respond(x);
    const size_t taken = *count;
    *count = 0;
    return receive_body(x, bytes, taken);
}

static void on_request_end(void *user, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode why) {
    (void)user;
    (void)connection;
    (void)why;
    exchange *x = *state;
    if (!x) return;
    generation_release(x);
    exchange_release_body(x);
    buffer_release(&x->out);
    free(x);
    *state = NULL;
}

/* A connection past the limit is marked with a state that is not NULL, and is not counted. */
static void on_connection(void *user, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode what) {
    (void)connection;
    server *s = user;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) *state = s->metrics.connections < s->settings.connections ? NULL : s;
    if (!*state) s->metrics.connections += what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : SIZE_MAX;
}

/* ---- Starting and stopping ---- */

static bool allow_files(size_t connections, ls_error *err) {
    struct rlimit files;
    const rlim_t needed = connections + SPARE_CONNECTIONS + SPARE_FILES;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= needed) return true;
    files.rlim_cur = needed;
    if (setrlimit(RLIMIT_NOFILE, &files) == 0) return true;
    snprintf(err->message, sizeof err->message,
             "%zu connections need %ju open files, but the limit is %ju; lower --connections", connections,
             (uintmax_t)needed, (uintmax_t)files.rlim_max);
    return false;
}

static bool start(server *s, int socket, ls_error *err) {
    if (listen(socket, SOMAXCONN) != 0) {
        snprintf(err->message, sizeof err->message, "cannot listen: %s; choose another --port", strerror(errno));
        return false;
    }
    json_object_seed(0); /* before there are threads */
    s->started = time(NULL);
    s->abilities = probe_template(s->settings.tokenizer);
    if (!allow_files(s->settings.connections, err) || !(s->worker = worker_start(&s->settings, &s->metrics, err)))
        return false;
    /* clang-format off */
    s->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request, s,
        MHD_OPTION_LISTEN_SOCKET, socket,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)s->settings.connections + SPARE_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, s->settings.idle_seconds,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, s,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
        MHD_OPTION_END);
    /* clang-format on */
    if (!s->daemon) snprintf(err->message, sizeof err->message, "libmicrohttpd did not start; close other programs");
    return s->daemon;
}

server *server_start(const server_settings *settings, int socket, ls_error *err) {
    server *s = calloc(1, sizeof *s);
    if (!s) snprintf(err->message, sizeof err->message, "out of memory; close other programs");
    if (s) s->settings = *settings;
    if (s && start(s, socket, err)) return s;
    if (s) worker_stop(s->worker);
    free(s);
    close(socket);
    return NULL;
}

/* It goes on listening meanwhile, so that a client or a proxy is told to go elsewhere. */
void server_stop(server *s) {
    s->stopping = true;
    while (s->in_flight) nanosleep(&(struct timespec){.tv_nsec = 10L * 1000 * 1000}, NULL);
    MHD_stop_daemon(s->daemon);
    worker_stop(s->worker);
    free(s);
}
