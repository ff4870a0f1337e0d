/* The socket, its connections, and their limits. */
#include "server/http/server.h"

#include "server/http/access.h"
#include "server/http/routes.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    SPARE_CONNECTIONS = 256, /* past the limit, so many are kept long enough to be told */
    SPARE_FILES = 64,
    STACK_BYTES = 8 << 20, /* a template may recurse, and some systems give a thread far less */
};

/* ---- The socket ---- */

static bool find_address(int socket, socket_address *address) {
    *address = (socket_address){.v6 = {0}};
    return getsockname(socket, &address->any, &(socklen_t){sizeof *address}) == 0;
}

static int bind_to(const struct addrinfo *address, unsigned *port) {
    const int fd = socket(address->ai_family, address->ai_socktype, address->ai_protocol), on = 1;
    if (fd < 0) return -1;
    socket_address bound;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && find_address(fd, &bound)) {
        *port = ntohs(address->ai_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
        return fd;
    }
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int server_bind(const char *host, unsigned *port, ls_error *err) {
    char service[16];
    snprintf(service, sizeof service, "%u", *port);
    struct addrinfo *addresses;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int result = getaddrinfo(host, service, &hints, &addresses);
    if (result != 0) {
        snprintf(err->message, sizeof err->message, "cannot listen on '%s': %s; give --host an address of this machine",
                 host, gai_strerror(result));
        return -1;
    }
    int fd = -1;
    for (const struct addrinfo *a = addresses; a && fd < 0; a = a->ai_next) fd = bind_to(a, port);
    if (fd < 0)
        snprintf(err->message, sizeof err->message, "cannot listen on port %u of %s: %s; choose another %s", *port,
                 host, strerror(errno), errno == EADDRNOTAVAIL ? "--host" : "--port");
    freeaddrinfo(addresses);
    return fd;
}

/* ---- Connections ---- */

static size_t bucket_of(const struct sockaddr *address) { return network_of(address) % ADDRESS_BUCKETS; }

/* One address may not take all the spare connections either. */
static enum MHD_Result on_accept(void *user, const struct sockaddr *address, socklen_t size) {
    (void)size;
    const server *s = user;
    return s->surplus[bucket_of(address)] < SPARE_CONNECTIONS / 2 ? MHD_YES : MHD_NO;
}

/* When one address has most of the connections, others get some of the spare ones. */
static bool has_connection_for(const server *s, size_t bucket) {
    if (s->metrics.connections < s->settings.connections) return true;
    const size_t own = s->served[bucket];
    for (size_t i = 0; own < SPARE_CONNECTIONS / 4 && i < ADDRESS_BUCKETS; i++)
        if (s->served[i] > own && 2 * s->served[i] > s->settings.connections) return true;
    return false;
}

/* A connection's state is the counter that it is in. */
static void on_connection(void *user, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode what) {
    server *s = user;
    const bool starts = what == MHD_CONNECTION_NOTIFY_STARTED;
    if (starts) {
        const size_t bucket = bucket_of(peer_of(connection));
        *state = has_connection_for(s, bucket) ? &s->served[bucket] : &s->surplus[bucket];
    }
    if (!*state) return;
    *(atomic_size_t *)*state += starts ? 1 : SIZE_MAX;
    if (!is_surplus(s, *state)) s->metrics.connections += starts ? 1 : SIZE_MAX;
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
    json_object_seed(0); /* before there are threads */
    if (!allow_files(s->settings.connections, err) || !(s->pool = pool_start(&s->settings, &s->metrics, err)))
        return false;
    if (listen(socket, SOMAXCONN) != 0) {
        snprintf(err->message, sizeof err->message, "cannot listen: %s; choose another --port", strerror(errno));
        return false;
    }
    s->started = time(NULL);
    socket_address bound;
    s->on_loopback = !find_address(socket, &bound) || is_loopback(&bound);
    s->admission =
        (admission){.lock = PTHREAD_MUTEX_INITIALIZER, .most_choices = s->settings.sequences + s->settings.queue};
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
    if (s) pool_stop(s->pool);
    free(s);
    close(socket);
    return NULL;
}

/* It goes on listening meanwhile, so that a client or a proxy is told to go elsewhere. */
void server_stop(server *s) {
    s->stopping = true;
    while (s->in_flight) nanosleep(&(struct timespec){.tv_nsec = 10L * 1000 * 1000}, NULL);
    MHD_stop_daemon(s->daemon);
    pool_stop(s->pool);
    free(s);
}
