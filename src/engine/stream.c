#include "engine/stream.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

enum { ROOM = 256 }; /* beyond the longest stop string; a longer token is emitted in parts */

ls_status ls_stream_start(ls_stream *stream, const ls_generate_options *options, ls_error *err) {
    *stream = (ls_stream){.options = options, .held_capacity = ROOM};
    stream->stop_lengths = ls_calloc(options->stop_count, sizeof *stream->stop_lengths);
    if (!stream->stop_lengths) return ls_out_of_memory(err);
    for (size_t i = 0; i < options->stop_count; i++) {
        const char *stop = options->stops ? options->stops[i] : NULL;
        if (!stop || !*stop) return ls_fail(err, LS_ERR_ARGUMENT, "stop string %zu is empty; leave it out", i + 1);
        const size_t length = strlen(stop);
        if (ls_utf8_valid_length(stop, length) < length)
            return ls_fail(err, LS_ERR_ARGUMENT, "stop string %zu is not valid UTF-8; convert it to UTF-8", i + 1);
        stream->stop_lengths[i] = length;
        stream->held_capacity = LS_MAX(stream->held_capacity, length + ROOM);
    }
    stream->held = ls_calloc(stream->held_capacity, 1);
    return stream->held ? LS_OK : ls_out_of_memory(err);
}

void ls_stream_release(ls_stream *stream) {
    ls_free(stream->stop_lengths);
    ls_free(stream->held);
}

/* Emits the held text but for its last `kept` bytes. */
static void emit(ls_stream *stream, size_t kept) {
    const ls_generate_options *options = stream->options;
    const size_t length = stream->held_length - kept;
    if (stream->state != LS_STREAM_OPEN || !length) return;
    if (options->on_text && !options->on_text(options->user, stream->held, length)) stream->state = LS_STREAM_CANCELLED;
    memmove(stream->held, stream->held + length, kept);
    stream->held_length = kept;
}

/* Both texts are valid UTF-8, so bytes that agree begin at a character. */
static bool ends_with(const ls_stream *stream, const char *text, size_t length) {
    return length <= stream->held_length && memcmp(stream->held + stream->held_length - length, text, length) == 0;
}

/* The length of the longest stop string that the held text ends with, or 0. */
static size_t completed_stop(const ls_stream *stream) {
    size_t longest = 0;
    for (size_t i = 0; i < stream->options->stop_count; i++) {
        const size_t length = stream->stop_lengths[i];
        if (length > longest && ends_with(stream, stream->options->stops[i], length)) longest = length;
    }
    return longest;
}

/* The length of the longest end of the held text that may yet become a stop string. */
static size_t undecided(const ls_stream *stream) {
    size_t longest = 0;
    for (size_t i = 0; i < stream->options->stop_count; i++)
        for (size_t length = LS_MIN(stream->stop_lengths[i] - 1, stream->held_length); length > longest; length--)
            if (ends_with(stream, stream->options->stops[i], length)) longest = length;
    return longest;
}

static void put_character(ls_stream *stream, const char *character, size_t length) {
    if (stream->held_length + length > stream->held_capacity) emit(stream, undecided(stream));
    if (stream->state != LS_STREAM_OPEN) return;
    memcpy(stream->held + stream->held_length, character, length);
    stream->held_length += length;
    const size_t stop = completed_stop(stream);
    if (!stop) return;
    emit(stream, stop);
    if (stream->state == LS_STREAM_OPEN) stream->state = LS_STREAM_STOPPED;
}

static void put_byte(ls_stream *stream, char byte) {
    stream->partial[stream->partial_length++] = byte;
    /* A byte that breaks off one character may begin another. */
    while (stream->partial_length) {
        const ls_character c = ls_utf8_first(stream->partial, stream->partial_length);
        if (c.state == LS_UTF8_CUT) return;
        if (c.state == LS_UTF8_WHOLE)
            put_character(stream, stream->partial, c.length);
        else
            put_character(stream, LS_REPLACEMENT, strlen(LS_REPLACEMENT));
        stream->partial_length -= c.length;
        memmove(stream->partial, stream->partial + c.length, stream->partial_length);
    }
}

void ls_stream_push(ls_stream *stream, const char *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != ' ' || !stream->drops_space) put_byte(stream, bytes[i]);
        stream->drops_space = false;
    }
    emit(stream, undecided(stream));
}

void ls_stream_flush(ls_stream *stream) {
    if (stream->partial_length) put_character(stream, LS_REPLACEMENT, strlen(LS_REPLACEMENT));
    stream->partial_length = 0;
    emit(stream, 0);
}
