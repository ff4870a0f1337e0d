#include "server/sorter.h"

#include "server/calls.h"

#include <lockstep/model.h>
#include <string.h>

#define TAG(s, name) ((s)->marked ? "<" LS_TAG_MARK name ">" : "<" name ">")
#define THINK(s) TAG(s, "think")
#define END_THINK(s) TAG(s, "/think")
#define CALL(s) TAG(s, "tool_call")
#define END_CALL(s) TAG(s, "/tool_call")
#define SPACE " \t\r\n"

static bool is_space(char c) { return c && strchr(SPACE, c); }

static void enter(sorter *s, part_kind state, size_t dropped) {
    buffer_drop(&s->held, dropped);
    s->state = state;
    s->searched = 0;
    s->begun = false;
}

/* A tag that is shown as text loses its mark. */
static void emit_held(sorter *s, part_kind kind, size_t length) {
    for (size_t at = 0; at < length; at++) {
        const char *text = s->held.data + at, *mark = s->marked ? memchr(text, *LS_TAG_MARK, length - at) : NULL;
        const size_t count = mark ? (size_t)(mark - text) : length - at;
        if (count) s->emit(s->user, kind, (span){text, count}, NULL);
        at += count;
    }
    buffer_drop(&s->held, length);
}

/* Where the tag starts, or else where the text ends with a start of it. */
static size_t find_tag(const buffer *b, size_t from, const char *tag, bool *whole) {
    for (size_t at = from; at < b->length; at++) {
        *whole = b->length - at >= strlen(tag);
        if (memcmp(b->data + at, tag, *whole ? strlen(tag) : b->length - at) == 0) return at;
    }
    *whole = false;
    return b->length;
}

static span held_call(const sorter *s, size_t end) {
    return (span){s->held.data + strlen(CALL(s)), end - strlen(CALL(s))};
}

/* Emits a call, if that is what the first bytes held are. */
static bool emit_call(sorter *s, size_t length) {
    tool_call call = {0};
    const bool valid = read_call(held_call(s, length), s->tools, &call),
               failed = call.name.failed || call.arguments.failed;
    if (valid && !failed)
        s->emit(s->user, PART_CALL, (span){call.arguments.data, call.arguments.length}, call.name.data);
    s->held.failed |= failed;
    buffer_release(&call.name);
    buffer_release(&call.arguments);
    return valid;
}

/* ---- The states. Each returns whether it has moved on to another ---- */

static bool sort_opening(sorter *s) {
    const size_t space = strspn(s->held.data, SPACE);
    bool whole;
    if (find_tag(&s->held, space, THINK(s), &whole) > space) {
        enter(s, PART_CONTENT, 0);
        return s->begun = true; /* no tag came before, so its white space stays */
    }
    if (whole) enter(s, PART_REASONING, space + strlen(THINK(s)));
    return whole;
}

static bool sort_text(sorter *s) {
    const bool reasoning = s->state == PART_REASONING, may_end = reasoning || s->tools;
    if (!s->begun) buffer_drop(&s->held, strspn(s->held.data, SPACE));
    s->begun |= s->held.length > 0;
    bool whole = false;
    const size_t tag = may_end ? find_tag(&s->held, 0, reasoning ? END_THINK(s) : CALL(s), &whole) : s->held.length;
    size_t end = tag;
    while (may_end && end && is_space(s->held.data[end - 1])) end--;
    emit_held(s, s->state, end);
    if (whole) enter(s, reasoning ? PART_CONTENT : PART_CALL, tag - end + (reasoning ? strlen(END_THINK(s)) : 0));
    return whole;
}

/* One that is malformed is content, tags and all. */
static bool sort_call(sorter *s) {
    for (bool whole;; s->searched++) {
        s->searched = find_tag(&s->held, s->searched, END_CALL(s), &whole);
        if (!whole) return false;
        if (!call_goes_on(held_call(s, s->searched))) break;
    }
    const size_t end = s->searched + strlen(END_CALL(s));
    const bool valid = emit_call(s, s->searched);
    if (!valid) emit_held(s, PART_CONTENT, end);
    enter(s, PART_CONTENT, valid ? end : 0);
    s->begun = !valid;
    return true;
}

void sorter_push(sorter *s, span text) {
    put_bytes(&s->held, text.text, text.length);
    while (!s->held.failed && (s->state == PART_OPENING ? sort_opening
                               : s->state == PART_CALL  ? sort_call
                                                        : sort_text)(s)) {
    }
}

void sorter_finish(sorter *s) {
    if (s->state != PART_CALL || !emit_call(s, s->held.length))
        emit_held(s, s->state == PART_REASONING ? PART_REASONING : PART_CONTENT, s->held.length);
}
