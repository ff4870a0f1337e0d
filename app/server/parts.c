#include "server/parts.h"

#include <string.h>

static void close_part(parts *s, bool is_whole) {
    if (s->is_open && s->close) s->close(s, is_whole);
    s->is_open = false;
}

/* A whole call starts with what was streamed of it, unless its JSON has a key twice. */
static bool continues_call(const parts *s, const char *name, string_view whole) {
    const buffer *streamed = &s->arguments;
    return s->name.data && strcmp(s->name.data, name) == 0 && streamed->data && streamed->length <= whole.length &&
           memcmp(streamed->data, whole.text, streamed->length) == 0;
}

void parts_add(parts *s, const event *e, const char *bytes) {
    if (e->kind == EVENT_DONE) {
        s->end = *e;
        close_part(s, !is_cut(e) && s->kind != EVENT_CALL);
        return;
    }
    const event_kind kind = e->kind == EVENT_ARGUMENTS ? EVENT_CALL : e->kind;
    const size_t name_size = kind == EVENT_CALL ? strlen(bytes) + 1 : 0;
    string_view text = {bytes + name_size, e->size - name_size};
    const bool starts = !s->is_open || kind != s->kind || (e->kind == EVENT_CALL && !continues_call(s, bytes, text));
    if (starts) {
        close_part(s, s->kind != EVENT_CALL);
        s->is_open = true;
        s->kind = kind;
        s->count++;
        s->calls += kind == EVENT_CALL;
        buffer_drop(&s->name, s->name.length);
        buffer_drop(&s->arguments, s->arguments.length);
        if (kind == EVENT_CALL) put(&s->name, bytes);
    }
    if (e->kind == EVENT_CALL) text = (string_view){text.text + s->arguments.length, text.length - s->arguments.length};
    if (kind == EVENT_CALL) put_view(&s->arguments, text);
    s->out->failed |= s->name.failed || s->arguments.failed;
    s->add(s, text, starts);
    if (e->kind != EVENT_CALL) return;
    s->whole_calls++;
    close_part(s, true);
}

void parts_release(parts *s) {
    buffer_release(&s->name);
    buffer_release(&s->arguments);
}

uint64_t call_id(const parts *s, const request *r, size_t choice) {
    const prompt *from = &r->prompts[choice / r->n];
    uint64_t id = r->sampling.seed;
    for (size_t i = 0; i < from->count; i++) id = ls_digest(id, &(float){(float)from->tokens[i]}, 1);
    return ls_digest(id, (const float[]){(float)choice, (float)(s->calls - 1)}, 2);
}

void take_events(answer *a, void (*take)(answer *a, const event *e, const char *bytes), buffer *events, buffer *out) {
    out->failed |= events->failed;
    event e;
    for (size_t at = 0; at < events->length && !events->failed; at += sizeof e + e.size)
        take(a, memcpy(&e, events->data + at, sizeof e), events->data + at + sizeof e);
    buffer_drop(events, events->length);
}

void open_event(buffer *out, const char *type) { put_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type); }

void close_event(buffer *out) { put(out, "}\n\n"); }
