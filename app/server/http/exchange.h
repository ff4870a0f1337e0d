/* One HTTP request and its response, and the state that all of them share. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include "server/admission.h"
#include "server/models.h"
#include "server/protocol.h"

#include <microhttpd.h>

enum { ADDRESS_BUCKETS = 1021 }; /* a prime */

typedef struct server {
    server_settings settings;
    metrics metrics;
    model_pool *pool;
    struct MHD_Daemon *daemon;
    time_t started;
    bool on_loopback;
    admission admission;
    atomic_size_t served[ADDRESS_BUCKETS], surplus[ADDRESS_BUCKETS]; /* connections, by a hash of their address */
    atomic_size_t in_flight;                                         /* requests that SIGTERM waits for */
    atomic_bool stopping;
} server;

typedef struct exchange exchange;
typedef enum MHD_Result route_fn(exchange *x);

typedef struct {
    const char *path, *method;
    route_fn *respond;
    enum { ANYONE, ANY_KEY, FIRST_KEY } audience;
    bool has_model;           /* the request names one. A route with a protocol always does */
    const protocol *protocol; /* for respond_with_replies */
} route;

struct exchange {
    server *server;
    struct MHD_Connection *connection;
    const char *path;
    const route *route;
    served_model *model; /* if the route has one. It may not be loaded */
    const char *origin;  /* if its pages may read the response */
    size_t key;          /* see check_key */
    ticket ticket;
    problem problem; /* with one, the body is read and thrown away */
    buffer body;
    size_t received;
    buffer out;
    size_t sent; /* of that */

    bool in_flight, ended;
    request request;
    buffer salt;
    size_t held_bytes; /* the request, and what it has gathered of its response */
    model_hold hold;
    job *job;
    const protocol *protocol; /* once it has read the request */
    answer *answer;
    buffer events;

    /* For the log. */
    char action[128]; /* the method and the path */
    double began;
    unsigned status; /* once a response is queued */
    token_counts tokens;
};

static inline const struct sockaddr *peer_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
}

/* Whether a connection with this state is past the limit, and kept only to be told so. */
static inline bool is_surplus(const server *s, const void *state) {
    return (uintptr_t)state - (uintptr_t)s->surplus < sizeof s->surplus;
}

bool client_has_left(const exchange *x);

/* Waits until x->model is loaded, with room for a prompt of so many tokens. It stays so until the exchange ends. */
bool exchange_hold_model(exchange *x, size_t tokens);

/* Queues a response, which may be NULL after a failure, and lets go of it. */
enum MHD_Result send_response(exchange *x, unsigned status, const char *type, struct MHD_Response *response);

/* Sends x->out as JSON, or the problem if there is one. */
enum MHD_Result send_json(exchange *x);

/* Says who asked for what, and how it ended. It has nothing of the body, the query, a header or the reply. */
void log_exchange(const exchange *x, bool complete);

#endif
