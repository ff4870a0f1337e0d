/* One HTTP request and its response. server.c receives it, and routes.c or generate.c answers it. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include "server/admission.h"
#include "server/http/server.h"
#include "server/openai/answer.h"

#include <microhttpd.h>

enum { ADDRESS_BUCKETS = 1024 };

struct server {
    server_settings settings;
    template_abilities abilities;
    metrics metrics;
    worker *worker;
    struct MHD_Daemon *daemon;
    time_t started;
    bool on_loopback;
    admission admission;
    atomic_size_t served[ADDRESS_BUCKETS], surplus[ADDRESS_BUCKETS]; /* connections, by a hash of their address */
    atomic_size_t in_flight;                                         /* requests that SIGTERM waits for */
    atomic_bool stopping;
};

typedef struct exchange exchange;
typedef enum MHD_Result route_fn(exchange *x);

typedef struct {
    const char *path, *method;
    route_fn *respond;
    enum { ANYONE, ANY_KEY, FIRST_KEY } audience;
} route;

struct exchange {
    server *server;
    struct MHD_Connection *connection;
    const route *route;
    const char *origin; /* if its pages may read the response */
    size_t key;         /* see check_key */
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
    job *job;
    answer *answer;
    buffer events;
};

/* NULL if there is none. */
const route *find_route(const char *path);

/* Queues a response, which may be NULL after a failure, and lets go of it. */
enum MHD_Result send_response(exchange *x, unsigned status, const char *type, struct MHD_Response *response);

/* Sends x->out as JSON, or the problem if there is one. */
enum MHD_Result send_json(exchange *x);

route_fn respond_with_chat, respond_with_completion;

/* Cancels what is left of those two, and frees it. */
void generation_release(exchange *x);

#endif
