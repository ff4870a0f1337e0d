/* For the writers of responses: turns a choice's events into parts, which are runs of text or of reasoning, and calls.
 */
#ifndef SERVER_PARTS_H
#define SERVER_PARTS_H

#include "server/protocol.h"

typedef struct parts parts;

/* A writer's own state starts with this. Start from the first three fields, of which the last may be NULL. */
struct parts {
    buffer *out; /* fails if memory runs out here */
    void (*add)(parts *s, string_view text, bool starts);
    /* A part is not whole if the reply was cut in it, or if it was streamed as a call and turned out to be none. */
    void (*close)(parts *s, bool is_whole);

    bool is_open;
    event_kind kind;                  /* of the last part: EVENT_TEXT, EVENT_REASONING or EVENT_CALL */
    buffer name, arguments;           /* so far, if it is a call */
    size_t count, calls, whole_calls; /* the first two include the last part */
    event end;                        /* zero until it has come */
};

/* Takes any event but a score. */
void parts_add(parts *s, const event *e, const char *bytes);

void parts_release(parts *s);

/* For the last call. It is the same when a request is repeated, and another in each turn of a conversation. */
uint64_t call_id(const parts *s, const request *r, size_t choice);

static inline bool is_cut(const event *e) {
    return e->finish == LS_FINISH_MAX_TOKENS || e->finish == LS_FINISH_CONTEXT;
}

/* Hands each event to `take`, and empties the buffer. If that has failed, so does `out`. */
void take_events(answer *a, void (*take)(answer *a, const event *e, const char *bytes), buffer *events, buffer *out);

/* Starts a server-sent event whose name is also the `type` of its object, and ends one. */
void open_event(buffer *out, const char *type);
void close_event(buffer *out);

#endif
