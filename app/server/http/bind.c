#include "server/http/server.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int bind_to(const struct addrinfo *address, unsigned *port) {
    const int fd = socket(address->ai_family, address->ai_socktype, address->ai_protocol), on = 1;
    if (fd < 0) return -1;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    socklen_t size = sizeof bound;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && getsockname(fd, &bound.any, &size) == 0) {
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
