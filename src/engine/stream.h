/* Takes a reply's tokens to its callbacks, in three stages: bytes become whole UTF-8, a chat's text is parsed into its
 * parts, and the answer is cut at a stop string. The result does not depend on where the tokens divide the bytes. */
#ifndef LS_ENGINE_STREAM_H
#define LS_ENGINE_STREAM_H

#include "base/utf8.h"
#include "chat/formats/format.h"

typedef enum { LS_STREAM_OPEN, LS_STREAM_STOPPED, LS_STREAM_CANCELLED } ls_stream_state;

typedef struct {
    const ls_generate_options *options;
    ls_stream_state state;     /* once it is not open, nothing more is delivered */
    const char *stop;          /* the string that it has stopped at */
    bool drops_space;          /* if the next byte is one; the caller may set this after the start */
    char partial[LS_UTF8_MAX]; /* the start of a character */
    size_t partial_length;
    ls_reply_parser *parser; /* NULL unless it is a chat */
    size_t *stop_lengths;
    char *held; /* of the answer: what may yet become a stop string */
    size_t held_length, held_capacity;
    ls_reply_part last;             /* delivered */
    bool begun[LS_PART_MARKUP + 1]; /* for each part, whether any has been */
} ls_stream;

/* Borrows the options until the stream is released. Release it whether or not this fails. */
ls_status ls_stream_start(ls_stream *stream, const ls_generate_options *options, ls_error *err);
void ls_stream_release(ls_stream *stream);

/* Has it parse the reply to a chat. `err` also explains a later failure, and so must last. */
ls_status ls_stream_parse(ls_stream *stream, const ls_vocabulary *vocabulary, const int32_t *prompt, size_t count,
                          ls_error *err);

/* These deliver all that nothing later could change. The first stop string to be completed ends the stream, and the
 * longest counts if several are completed at once. A control token has no text, unless a stop string spells it. */
ls_status ls_stream_push(ls_stream *stream, ls_str bytes);
ls_status ls_stream_control(ls_stream *stream, ls_str spelling);

/* Delivers what is still held, at the end of the reply. `cut` says that the model had not finished. */
ls_status ls_stream_finish(ls_stream *stream, bool cut);

#endif
