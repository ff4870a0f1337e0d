#include "server/http/access.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { NAME_BYTES = 256 }; /* more than DNS allows */

uint64_t network_of(const struct sockaddr *address) {
    socket_address a = {.v6 = {0}};
    memcpy(&a, address, address->sa_family == AF_INET ? sizeof a.v4 : sizeof a.v6);
    if (address->sa_family == AF_INET) return ntohl(a.v4.sin_addr.s_addr);
    const size_t first = IN6_IS_ADDR_V4MAPPED(&a.v6.sin6_addr) ? 12 : 0, end = first ? 16 : 8;
    uint64_t network = 0;
    for (size_t i = first; i < end; i++) network = network << 8 | a.v6.sin6_addr.s6_addr[i];
    return network;
}

bool is_loopback(const socket_address *a) {
    return network_of(&a->any) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ||
           (a->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr));
}

/* Its time does not depend on how much of the key is right. */
static bool is_key(const char *given, const char *key) {
    const size_t length = strlen(key);
    size_t difference = strlen(given) ^ length;
    for (size_t i = 0; given[i]; i++) difference |= (unsigned char)(given[i] ^ key[i % length]);
    return difference == 0;
}

static size_t place_of_key(name_list keys, const char *given) {
    size_t place = 0;
    for (size_t i = keys.count; given && i > 0; i--) place = is_key(given, keys.items[i - 1]) ? i : place;
    return place;
}

bool check_key(const server_settings *settings, const char *authorization, const char *api_key, size_t *key,
               problem *p) {
    static const char scheme[] = "Bearer ";
    const bool is_bearer = authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    *key = place_of_key(settings->api_keys, is_bearer ? authorization + strlen(scheme) : NULL);
    if (!*key) *key = place_of_key(settings->api_keys, api_key);
    return *key || !settings->api_keys.count ||
           refuse(p, HTTP_UNAUTHORIZED, "invalid_api_key",
                  "the API key is missing or wrong; send 'Authorization: Bearer KEY'");
}

static bool is_listed(name_list patterns, const char *name) {
    for (size_t i = 0; i < patterns.count; i++)
        if (strcasecmp(patterns.items[i], name) == 0 || fnmatch(patterns.items[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* An address copied from a browser ends in a slash, which an Origin never has. */
bool is_listed_origin(const server_settings *settings, const char *origin) {
    char as_copied[2 * NAME_BYTES];
    if (!origin || (size_t)snprintf(as_copied, sizeof as_copied, "%s/", origin) >= sizeof as_copied) return false;
    return is_listed(settings->allowed_origins, origin) || is_listed(settings->allowed_origins, as_copied);
}

/* In DNS rebinding, a site points a name of its own at this server. It cannot do that with an address, or with a name
 * that public DNS does not serve. */
static bool is_own_host(const server_settings *settings, const char *host) {
    static const char *const reserved[] = {"localhost", "*.localhost", "host.docker.internal",
                                           "host.containers.internal"};
    const bool bracketed = *host == '[';
    const size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    char name[NAME_BYTES];
    if (length >= sizeof name) return false;
    snprintf(name, sizeof name, "%.*s", (int)length, host + bracketed);
    struct in6_addr address;
    return inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1 || strcasecmp(name, settings->host) == 0 ||
           is_listed((name_list){reserved, sizeof reserved / sizeof *reserved}, name) ||
           is_listed(settings->allowed_hosts, name) || is_listed(settings->allowed_hosts, host);
}

/* A rebound page's Origin agrees with its Host too, so the Host must be known, unless a key keeps the page out. */
static bool is_own_origin(const server_settings *settings, const char *host, const char *origin) {
    const char *site = strstr(origin, "://");
    return host && site && strcasecmp(site + strlen("://"), host) == 0 &&
           (settings->api_keys.count || is_own_host(settings, host));
}

bool check_site(const server_settings *settings, bool on_loopback, const char *host, const char *origin, problem *p) {
    /* By default nginx sends the name of its upstream block. A site's name would have a dot. */
    const bool is_bare = !host || !strpbrk(host, ".:");
    if (on_loopback && !settings->api_keys.count && !is_bare && !is_own_host(settings, host))
        return refuse(p, HTTP_FORBIDDEN, "foreign_host",
                      "the Host '%.100s' is not this server's; start it with --allow-host NAME or --api-key KEY", host);
    if (origin && !is_listed_origin(settings, origin) && !is_own_origin(settings, host, origin))
        return refuse(p, HTTP_FORBIDDEN, "foreign_origin",
                      "pages from '%.100s' may not use this server; start it with --cors ORIGIN", origin);
    return true;
}
