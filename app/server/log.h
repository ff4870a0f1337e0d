/* What a running server says on standard error. It never waits for whoever reads that: a line that cannot be written
 * at once is dropped, and counted in a later one. Any thread may call this. */
#ifndef SERVER_LOG_H
#define SERVER_LOG_H

/* Adds the newline, cuts a long line, and replaces control codes. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

#endif
