#include "engine/stream.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

enum { ROOM = 256 }; /* beyond the longest stop string; a longer token is delivered in parts */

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
    ls_parser_close(stream->parser);
    ls_free(stream->stop_lengths);
    ls_free(stream->held);
}

/* ---- To the callbacks ---- */

static void deliver(ls_stream *stream, ls_reply_part part, ls_str text, const char *name) {
    const ls_generate_options *o = stream->options;
    if (stream->state != LS_STREAM_OPEN || !text.length) return;
    const bool is_call = part == LS_PART_CALL || part == LS_PART_ARGUMENTS;
    bool goes_on = true;
    if (o->on_event && part != LS_PART_MARKUP) {
        if (!is_call && part != stream->last && stream->begun[part])
            goes_on = o->on_event(o->user, &(ls_event){(ls_event_kind)part, "\n\n", 2, NULL});
        goes_on = goes_on && o->on_event(o->user, &(ls_event){(ls_event_kind)part, text.data, text.length, name});
    }
    if (o->on_text && !is_call) goes_on &= o->on_text(o->user, text.data, text.length);
    if (!goes_on) stream->state = LS_STREAM_CANCELLED;
    if (part != LS_PART_ARGUMENTS) stream->last = part;
    stream->begun[part] = true;
}

/* ---- Stop strings ---- */

/* Delivers the held text but for its last `kept` bytes. */
static void deliver_held(ls_stream *stream, size_t kept) {
    const size_t length = stream->held_length - kept;
    deliver(stream, LS_PART_TEXT, (ls_str){stream->held, length}, NULL);
    memmove(stream->held, stream->held + length, kept);
    stream->held_length = kept;
}

static void stop(ls_stream *stream, const char *cause) {
    if (stream->state != LS_STREAM_OPEN) return;
    stream->state = LS_STREAM_STOPPED;
    stream->stop = cause;
}

/* A stop string that is this text, or unless `exactly` has it; or NULL. */
static const char *find_stop(const ls_stream *stream, ls_str text, bool exactly) {
    for (size_t i = 0; text.length && i < stream->options->stop_count; i++)
        if ((!exactly || stream->stop_lengths[i] == text.length) &&
            memmem(stream->options->stops[i], stream->stop_lengths[i], text.data, text.length))
            return stream->options->stops[i];
    return NULL;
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

static void put_answer(ls_stream *stream, ls_str text) {
    for (size_t at = 0, length; at < text.length && stream->state == LS_STREAM_OPEN; at += length) {
        length = ls_utf8_first(text.data + at, text.length - at).length;
        if (stream->held_length + length > stream->held_capacity) deliver_held(stream, undecided(stream));
        memcpy(stream->held + stream->held_length, text.data + at, length);
        stream->held_length += length;
        const size_t completed = completed_stop(stream);
        if (!completed) continue;
        const char *cause =
            find_stop(stream, (ls_str){stream->held + stream->held_length - completed, completed}, true);
        deliver_held(stream, completed);
        stop(stream, cause);
    }
    deliver_held(stream, undecided(stream));
}

static void put_part(void *user, ls_reply_part part, ls_str text, const char *name) {
    ls_stream *stream = user;
    if (part == LS_PART_TEXT || !text.length) {
        put_answer(stream, text);
        return;
    }
    deliver_held(stream, 0);
    const char *cause = part == LS_PART_MARKUP && *text.data == '<' ? find_stop(stream, text, true) : NULL;
    if (cause) stop(stream, cause);
    deliver(stream, part, text, name);
}

/* ---- Parsing ---- */

ls_status ls_stream_parse(ls_stream *stream, const ls_vocabulary *vocabulary, const int32_t *prompt, size_t count,
                          ls_error *err) {
    const ls_reply_parser settings = {
        .vocabulary = vocabulary, .options = stream->options, .emit = put_part, .user = stream, .err = err};
    return ls_parser_open(&settings, prompt, count, &stream->parser);
}

static ls_status status_of(const ls_stream *stream) { return stream->parser ? stream->parser->status : LS_OK; }

static void put_text(ls_stream *stream, ls_str text) {
    if (stream->parser)
        ls_parser_push(stream->parser, text);
    else
        put_answer(stream, text);
}

/* ---- UTF-8 ---- */

static void put_byte(ls_stream *stream, char byte) {
    stream->partial[stream->partial_length++] = byte;
    /* A byte that breaks off one character may begin another. */
    while (stream->partial_length) {
        const ls_character c = ls_utf8_first(stream->partial, stream->partial_length);
        if (c.state == LS_UTF8_CUT) return;
        put_text(stream, c.state == LS_UTF8_WHOLE ? (ls_str){stream->partial, c.length} : ls_str_of(LS_REPLACEMENT));
        stream->partial_length -= c.length;
        memmove(stream->partial, stream->partial + c.length, stream->partial_length);
    }
}

static void break_off_character(ls_stream *stream) {
    if (stream->partial_length) put_text(stream, ls_str_of(LS_REPLACEMENT));
    stream->partial_length = 0;
}

ls_status ls_stream_push(ls_stream *stream, ls_str bytes) {
    size_t at = stream->drops_space && ls_str_starts_with(bytes, " ");
    if (bytes.length) stream->drops_space = false;
    while (at < bytes.length) {
        const size_t whole = stream->partial_length ? 0 : ls_utf8_valid_length(bytes.data + at, bytes.length - at);
        if (whole) put_text(stream, (ls_str){bytes.data + at, whole});
        at += whole;
        if (at < bytes.length) put_byte(stream, bytes.data[at++]);
    }
    return status_of(stream);
}

/* One of the format's own, such as the end of a message, is a stop only in the answer. */
ls_status ls_stream_control(ls_stream *stream, ls_str spelling) {
    ls_reply_parser *parser = stream->parser;
    const bool in_answer = !parser || parser->part == LS_PART_TEXT;
    if (parser) break_off_character(stream);
    const bool is_own = parser && parser->format->control(parser, spelling);
    const char *cause = in_answer || !is_own ? find_stop(stream, spelling, true) : NULL;
    if (cause) {
        LS_TRY(ls_stream_finish(stream, false));
        stop(stream, cause);
    }
    return !is_own && find_stop(stream, spelling, false) ? ls_stream_push(stream, spelling) : status_of(stream);
}

ls_status ls_stream_finish(ls_stream *stream, bool cut) {
    break_off_character(stream);
    if (stream->parser && status_of(stream) == LS_OK) stream->parser->format->finish(stream->parser, cut);
    deliver_held(stream, 0);
    return status_of(stream);
}
