#include "server/http/exchange.h"

#include "clock.h"
#include "server/log.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

bool client_has_left(const exchange *x) {
    const int fd = MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    char byte;
    const ssize_t got = recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

bool exchange_hold_model(exchange *x, size_t tokens) {
    model_pool *pool = x->server->pool;
    hold_begin(pool, &x->hold, x->model, tokens, &x->problem);
    while (!hold_wait(pool, &x->hold)) {
        if (!client_has_left(x)) continue;
        hold_release(pool, &x->hold);
        return refuse(&x->problem, HTTP_CLIENT_LEFT, NULL, "the client left");
    }
    return !x->problem.status;
}

enum MHD_Result send_response(exchange *x, unsigned status, const char *type, struct MHD_Response *response) {
    if (!response) return MHD_NO;
    if (type) MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (x->origin) MHD_add_response_header(response, MHD_HTTP_HEADER_ACCESS_CONTROL_ALLOW_ORIGIN, x->origin);
    if (x->server->settings.allowed_origins.count) MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, "Origin");
    if (status == HTTP_UNAUTHORIZED) MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == HTTP_WRONG_METHOD) MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, x->route->method);
    if (status == HTTP_UNAVAILABLE) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    x->status = status;
    x->server->metrics.responses[status]++;
    const enum MHD_Result result =
        status == HTTP_CLIENT_LEFT ? MHD_NO : MHD_queue_response(x->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result send_json(exchange *x) {
    if (x->out.failed) (void)no_memory(&x->problem);
    if (x->problem.status) {
        buffer_release(&x->out);
        const protocol *api = x->route ? x->route->protocol : NULL;
        (api && api->put_problem ? api->put_problem : put_problem)(&x->out, &x->problem);
        put(&x->out, "\n");
    }
    if (x->out.failed) return MHD_NO;
    return send_response(x, x->problem.status ? x->problem.status : HTTP_OK, "application/json",
                         MHD_create_response_from_buffer(x->out.length, x->out.data, MHD_RESPMEM_PERSISTENT));
}

void log_exchange(const exchange *x, bool complete) {
    char when[sizeof "2025-01-02T03:04:05Z"], who[INET6_ADDRSTRLEN] = "-";
    strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    const struct sockaddr *peer = peer_of(x->connection);
    getnameinfo(peer, peer->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6), who,
                sizeof who, NULL, 0, NI_NUMERICHOST);
    buffer rest = {0};
    if (x->key) put_format(&rest, " key=%zu", x->key);
    if (x->model) put_format(&rest, " model=%s", x->model->settings.name);
    if (x->tokens.prompt)
        put_format(&rest, " prompt=%zu cached=%zu generated=%zu", x->tokens.prompt, x->tokens.cached,
                   x->tokens.generated);
    const char *error = x->problem.code ? x->problem.code : x->status && !complete ? "cut_short" : NULL;
    if (error) put_format(&rest, " error=%s", error);
    log_line("%s %s %s %u %.3fs%s", when, who, x->action, x->status ? x->status : HTTP_CLIENT_LEFT,
             seconds_now() - x->began, rest.data ? rest.data : "");
    buffer_release(&rest);
}
