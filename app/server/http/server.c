/* Connections, and their limits. */
#include "server/http/access.h"
#include "server/http/exchange.h"

#include <errno.h>
#include <netinet/in.h>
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
    BYTES_PER_BODY_BYTE = 16, /* that parsing, templating and tokenizing may need */
    MAX_DRAINED = 64 * MIB, /* a client may not hear a refusal until it has sent its body, so up to this much is read */
    SPARE_CONNECTIONS = 256, /* past the limit, so many are kept long enough to be told */
    SPARE_FILES = 64,
    STACK_BYTES = 8 * MIB, /* a template may recurse, and some systems give a thread far less */
};

/* ---- Connections ---- */

/* An IPv4 address, or the network of an IPv6 address, since one machine may have all of that. */
static uint64_t network_of(const struct sockaddr *address) {
    uint64_t network = 0;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
    if (address->sa_family == AF_INET)
        memcpy(&network, &((const struct sockaddr_in *)(const void *)address)->sin_addr, sizeof(struct in_addr));
    else if (IN6_IS_ADDR_V4MAPPED(v6))
        memcpy(&network, v6->s6_addr + sizeof *v6 - sizeof(struct in_addr), sizeof(struct in_addr));
    else
        memcpy(&network, v6, sizeof network);
    return network;
}

static uint64_t network_of_peer(struct MHD_Connection *connection) {
    return network_of(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
}

static size_t bucket_of(uint64_t network) { return network % (ADDRESS_BUCKETS - 3); } /* which is prime */

/* One address may not take all the spare connections either. */
static enum MHD_Result on_accept(void *user, const struct sockaddr *address, socklen_t size) {
    (void)size;
    const server *s = user;
    return s->surplus[bucket_of(network_of(address))] < SPARE_CONNECTIONS / 2 ? MHD_YES : MHD_NO;
}

/* When one address has most of the connections, others get some of the spare ones. */
static bool has_connection_for(const server *s, size_t bucket) {
    if (s->metrics.connections < s->settings.connections) return true;
    const size_t own = s->served[bucket];
    for (size_t i = 0; own < SPARE_CONNECTIONS / 4 && i < ADDRESS_BUCKETS; i++)
        if (s->served[i] > own && 2 * s->served[i] > s->settings.connections) return true;
    return false;
}

static bool is_surplus(const server *s, const void *state) {
    return (uintptr_t)state - (uintptr_t)s->surplus < sizeof s->surplus;
}

/* A connection's state is the counter that it is in. */
static void on_connection(void *user, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode what) {
    server *s = user;
    const bool starts = what == MHD_CONNECTION_NOTIFY_STARTED;
    if (starts) {
        const size_t bucket = bucket_of(network_of_peer(connection));
        *state = has_connection_for(s, bucket) ? &s->served[bucket] : &s->surplus[bucket];
    }
    if (!*state) return;
    *(atomic_size_t *)*state += starts ? 1 : SIZE_MAX;
    if (!is_surplus(s, *state)) s->metrics.connections += starts ? 1 : SIZE_MAX;
}

/* ---- Receiving ---- */

/* NULL if there is none. */
static const char *header(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

/* A browser asks this before a page from another origin may send JSON or a key. */
static enum MHD_Result respond_to_preflight(exchange *x) {
    struct MHD_Response *response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    const char *headers = header(x, "Access-Control-Request-Headers");
    if (response && headers) MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
    return send_response(x, HTTP_NO_CONTENT, NULL, response);
}

static bool check_size(exchange *x, unsigned long long bytes) {
    return bytes <= MAX_BODY || refuse(&x->problem, HTTP_TOO_LARGE, "request_too_large",
                                       "the body is larger than the limit of %d MiB; send less", MAX_BODY / MIB);
}

static bool check_head(exchange *x, const char *path, const char *method) {
    static const route preflight = {"", "OPTIONS", respond_to_preflight, ANYONE};
    const server_settings *settings = &x->server->settings;
    problem *p = &x->problem;
    const char *origin = header(x, "Origin");
    if (is_listed_origin(settings, origin)) x->origin = origin;
    if (is_surplus(x->server,
                   MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context))
        return refuse(p, HTTP_UNAVAILABLE, "too_many_connections",
                      "the server has its limit of %zu connections; try again later", settings->connections);
    if (!check_site(settings, x->server->on_loopback, header(x, MHD_HTTP_HEADER_HOST), origin, p)) return false;
    x->route = x->origin && strcmp(method, preflight.method) == 0 ? &preflight : find_route(path);
    if (!x->route)
        return refuse(p, HTTP_NOT_FOUND, "unknown_url",
                      "there is no route %.100s; try /v1/chat/completions, /v1/completions or /v1/models", path);
    if (x->route->audience != ANYONE && !check_key(settings, header(x, MHD_HTTP_HEADER_AUTHORIZATION), &x->key, p))
        return false;
    if (x->route->audience == FIRST_KEY && x->key > 1)
        return refuse(p, HTTP_FORBIDDEN, "wrong_api_key", "%s covers every client; send the server's first API key",
                      x->route->path);
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, x->route->method) != 0)
        return refuse(p, HTTP_WRONG_METHOD, NULL, "%s does not take %.20s; use %s", x->route->path, method,
                      x->route->method);
    const char *encoding = header(x, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0)
        return refuse(p, HTTP_BAD_REQUEST, NULL, "the body is encoded as %.20s; send it uncompressed", encoding);
    x->ticket.client = settings->api_keys.count > 1 ? x->key : network_of_peer(x->connection);
    return true;
}

static enum MHD_Result receive_head(exchange *x, const char *path, const char *method) {
    const char *length = header(x, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const unsigned long long declared = length ? strtoull(length, NULL, 10) : 0;
    if (check_head(x, path, method) && check_size(x, declared)) return MHD_YES;
    return declared > MAX_DRAINED || header(x, MHD_HTTP_HEADER_EXPECT) ? send_json(x) : MHD_YES;
}

static void release_body(exchange *x) {
    buffer_release(&x->body);
    admission_hold(&x->server->admission, &x->ticket, 0, NULL);
}

/* Only the routes that generate have a use for a body. */
static enum MHD_Result receive_body(exchange *x, const char *bytes, size_t count) {
    x->received += count;
    if (!x->problem.status && check_size(x, x->received) && strcmp(x->route->method, "POST") == 0 &&
        admission_hold(&x->server->admission, &x->ticket, BYTES_PER_BODY_BYTE * x->received, &x->problem))
        put_bytes(&x->body, bytes, count);
    if (x->body.failed) (void)no_memory(&x->problem);
    if (x->problem.status) release_body(x);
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
    release_body(x);
    buffer_release(&x->out);
    free(x);
    *state = NULL;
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

static bool is_on_loopback(int socket) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    if (getsockname(socket, &bound.any, &(socklen_t){sizeof bound}) != 0) return true;
    const bool is_v4 = bound.any.sa_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&bound.v6.sin6_addr);
    const uint64_t network = network_of(&bound.any);
    return is_v4 ? *(const uint8_t *)&network == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&bound.v6.sin6_addr);
}

static bool start(server *s, int socket, ls_error *err) {
    if (listen(socket, SOMAXCONN) != 0) {
        snprintf(err->message, sizeof err->message, "cannot listen: %s; choose another --port", strerror(errno));
        return false;
    }
    json_object_seed(0); /* before there are threads */
    s->started = time(NULL);
    (void)ls_tokenizer_fingerprint(s->settings.tokenizer); /* the first call is slow */
    s->on_loopback = is_on_loopback(socket);
    s->admission =
        (admission){.lock = PTHREAD_MUTEX_INITIALIZER, .most_choices = s->settings.sequences + s->settings.queue};
    s->abilities = probe_template(s->settings.tokenizer);
    if (!allow_files(s->settings.connections, err) || !(s->worker = worker_start(&s->settings, &s->metrics, err)))
        return false;
    /* clang-format off */
    s->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, on_accept, s, on_request, s,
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
