#include "server/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 512 }; /* POSIX's least PIPE_BUF: a pipe that polls as writable takes so much without waiting */

static bool write_at_once(const char *line, size_t length) {
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&out, 1, 0) == 1 && out.revents == POLLOUT && write(out.fd, line, length) == (ssize_t)length;
}

void log_line(const char *format, ...) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static size_t dropped;
    char line[LINE_BYTES], notice[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    size_t length = 0;
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7F') line[length] = '?';
    line[length++] = '\n';

    pthread_mutex_lock(&lock);
    if (dropped) {
        snprintf(notice, sizeof notice, "lockstep: %zu lines were dropped, as the log was not being read\n", dropped);
        if (write_at_once(notice, strlen(notice))) dropped = 0;
    }
    dropped += dropped || !write_at_once(line, length);
    pthread_mutex_unlock(&lock);
}
