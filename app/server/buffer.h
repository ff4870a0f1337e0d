/* Bytes that grow. A buffer remembers that memory ran out, so it is checked once, when it is used. */
#ifndef SERVER_BUFFER_H
#define SERVER_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* Borrowed, and not terminated. */
typedef struct {
    const char *text;
    size_t length;
} string_view;

/* Starts zeroed. */
typedef struct {
    char *data; /* terminated, unless it is NULL */
    size_t length, room;
    bool failed;
} buffer;

void buffer_release(buffer *b);

/* Removes the first `count` bytes. */
void buffer_drop(buffer *b, size_t count);

void put_bytes(buffer *b, const void *bytes, size_t count);
void put_view(buffer *b, string_view text);
void put(buffer *b, const char *text);
__attribute__((format(printf, 2, 3))) void put_format(buffer *b, const char *format, ...);

/* Appends another's bytes, or its failure. The second empties it. */
void put_copy(buffer *b, const buffer *from);
void put_moved(buffer *b, buffer *from);

/* A comma, unless this is the first of a list that has the buffer to itself. */
void put_comma(buffer *b);

/* A JSON string of valid UTF-8; and of a text that may not be, in which case all but its ASCII becomes '?'. */
void put_string(buffer *b, const char *text, size_t length);
void put_buffer_string(buffer *b, const buffer *text);
void put_any_string(buffer *b, const char *text);

#endif
