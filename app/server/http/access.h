/* Who may use the server: API keys, and guards against the web pages that its user has open. A header that is absent is
 * passed as NULL. */
#ifndef SERVER_HTTP_ACCESS_H
#define SERVER_HTTP_ACCESS_H

#include "server/problem.h"
#include "server/settings.h"

#include <netinet/in.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

/* An IPv4 address, or the network of an IPv6 address, since one machine may have all of that. */
uint64_t network_of(const struct sockaddr *address);
bool is_loopback(const socket_address *address);

/* Takes the key from either header: Authorization, or Anthropic's x-api-key. Sets *key to its place, from 1, or to 0 if
 * the server has none. */
bool check_key(const server_settings *settings, const char *authorization, const char *api_key, size_t *key,
               problem *p);

/* Refuses a foreign Origin; and a foreign Host, if only the loopback address protects the server. */
bool check_site(const server_settings *settings, bool on_loopback, const char *host, const char *origin, problem *p);

/* Whether --cors names it, so that its pages may read responses. */
bool is_listed_origin(const server_settings *settings, const char *origin);

#endif
