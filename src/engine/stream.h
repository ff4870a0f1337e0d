/* Turns the bytes of a reply's tokens into text that is safe to show: whole UTF-8, with no part of a stop string.
 * The text does not depend on where the tokens divide the bytes. */
#ifndef LS_ENGINE_STREAM_H
#define LS_ENGINE_STREAM_H

#include "base/utf8.h"

#include <lockstep/model.h>

typedef enum { LS_STREAM_OPEN, LS_STREAM_STOPPED, LS_STREAM_CANCELLED } ls_stream_state;

typedef struct {
    const ls_generate_options *options;
    ls_stream_state state; /* once it is not open, nothing more is emitted */
    bool drops_space;      /* if the next byte is one; the caller may set this after the start */
    size_t *stop_lengths;
    char *held; /* whole characters, not yet emitted */
    size_t held_length, held_capacity;
    char partial[LS_UTF8_MAX]; /* the start of a character */
    size_t partial_length;
} ls_stream;

/* Uses the options' stops, on_text and user, and borrows them until the stream is released. Only this call allocates.
 * Release the stream whether or not it fails. */
ls_status ls_stream_start(ls_stream *stream, const ls_generate_options *options, ls_error *err);
void ls_stream_release(ls_stream *stream);

/* Emits all that no later byte could change. The first stop string to be completed ends the stream, and the longest
 * counts if several are completed at once. */
void ls_stream_push(ls_stream *stream, const char *bytes, size_t length);

/* Emits what is still held, at the end of the reply. */
void ls_stream_flush(ls_stream *stream);

#endif
