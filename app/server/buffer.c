#include "server/buffer.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_ROOM = 256, ASCII_END = 0x80 };

void buffer_release(buffer *b) {
    free(b->data);
    *b = (buffer){0};
}

void buffer_drop(buffer *b, size_t count) {
    b->length -= count;
    if (count) memmove(b->data, b->data + count, b->length + 1);
}

static bool reserve(buffer *b, size_t count) {
    if (b->failed) return false;
    if (b->length + count < b->room) return true;
    const size_t room = 2 * b->length + count + LEAST_ROOM;
    char *grown = realloc(b->data, room);
    if (grown) *b = (buffer){grown, b->length, room, false};
    b->failed = !grown;
    return grown;
}

void put_bytes(buffer *b, const void *bytes, size_t count) {
    if (!reserve(b, count)) return;
    if (count) memcpy(b->data + b->length, bytes, count);
    b->data[b->length += count] = '\0';
}

void put_view(buffer *b, string_view text) { put_bytes(b, text.text, text.length); }

void put(buffer *b, const char *text) { put_bytes(b, text, strlen(text)); }

void put_format(buffer *b, const char *format, ...) {
    for (size_t length = 0; reserve(b, length);) {
        va_list arguments;
        va_start(arguments, format);
        length = (size_t)vsnprintf(b->data + b->length, b->room - b->length, format, arguments);
        va_end(arguments);
        if (b->length + length >= b->room) continue;
        b->length += length;
        return;
    }
}

void put_copy(buffer *b, const buffer *from) {
    put_bytes(b, from->data, from->length);
    b->failed |= from->failed;
}

void put_moved(buffer *b, buffer *from) {
    put_copy(b, from);
    buffer_drop(from, from->length);
}

void put_comma(buffer *b) {
    if (b->length) put(b, ",");
}

static void put_escaped(buffer *b, const char *text, size_t length, bool ascii) {
    put(b, "\"");
    size_t plain = 0;
    for (size_t i = 0; i < length; i++) {
        const unsigned char c = (unsigned char)text[i];
        if (c >= ' ' && c != '"' && c != '\\' && (c < ASCII_END || !ascii)) continue;
        put_bytes(b, text + plain, i - plain);
        plain = i + 1;
        if (c >= ASCII_END)
            put(b, "?");
        else if (c >= ' ' || c == '\n')
            put_format(b, "\\%c", c == '\n' ? 'n' : c);
        else
            put_format(b, "\\u%04x", c);
    }
    if (length) put_bytes(b, text + plain, length - plain);
    put(b, "\"");
}

void put_string(buffer *b, const char *text, size_t length) { put_escaped(b, text, length, false); }

void put_buffer_string(buffer *b, const buffer *text) {
    put_string(b, text->data, text->length);
    b->failed |= text->failed;
}

void put_any_string(buffer *b, const char *text) {
    json_t *valid = json_string(text);
    put_escaped(b, text, strlen(text), !valid);
    json_decref(valid);
}
