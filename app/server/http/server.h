/* An OpenAI-compatible HTTP server. Each connection has a thread, which parses, tokenizes and writes JSON. Each loaded
 * model has one more, its worker, which runs the scheduler and nothing else, so no client can keep the device waiting.
 */
#ifndef SERVER_HTTP_SERVER_H
#define SERVER_HTTP_SERVER_H

#include "server/settings.h"

typedef struct server server;

/* A bound socket, or -1. With a *port of 0 it takes any that is free, and says which. Until the server starts,
 * connections are refused and not kept waiting, so that a proxy goes elsewhere. */
int server_bind(const char *host, unsigned *port, ls_error *err);

/* Loads the first model. Takes over the socket, even if it fails and returns NULL. */
server *server_start(const server_settings *settings, int socket, ls_error *err);

/* Refuses new requests, and returns once the replies in flight have been sent. */
void server_stop(server *server);

#endif
