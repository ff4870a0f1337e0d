/* Receives a request, checks it, and hands it to its route. Both are callbacks of libmicrohttpd's. */
#ifndef SERVER_HTTP_ROUTES_H
#define SERVER_HTTP_ROUTES_H

#include "server/http/exchange.h"

/* Is called for the head, for each part of the body, and once more at the end. `user` is the server. */
enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path, const char *method,
                           const char *version, const char *bytes, size_t *count, void **state);
void on_request_end(void *user, struct MHD_Connection *connection, void **state, enum MHD_RequestTerminationCode why);

#endif
