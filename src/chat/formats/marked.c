#include "chat/formats/marked.h"

#include "base/memory.h"
#include "io/keys.h"
#include "json/json.h"

const ls_marks *ls_marks_of(const ls_vocabulary *vocabulary) {
    for (const ls_chat_format *const *format = ls_chat_formats; *format; format++)
        if ((*format)->marks && ls_vocabulary_find_control(vocabulary, (*format)->marks->call) != LS_NO_TOKEN)
            return (*format)->marks;
    return NULL;
}

const ls_marks *ls_reasoning_marks(const ls_vocabulary *v) {
    const ls_marks *marks = ls_marks_of(v);
    const bool has_own = marks && marks->think && ls_vocabulary_find_control(v, marks->think) != LS_NO_TOKEN;
    return has_own && ls_vocabulary_find(v, ls_str_of(LS_THINK)) == LS_NO_TOKEN ? marks : NULL;
}

static bool is_mark(ls_str spelling, const char *mark) { return mark && ls_str_is(spelling, mark); }

static void emit_markup(ls_reply_parser *p, ls_str text) {
    if (p->status == LS_OK) p->emit(p->user, LS_PART_MARKUP, text, NULL);
}

/* ---- Calls ---- */

static void emit_calls(ls_reply_parser *p, const ls_bytes *calls) {
    ls_bytes json = {0};
    for (size_t at = 0; at < calls->length && p->status == LS_OK; json.length = 0) {
        const ls_str name = ls_str_of((const char *)calls->data + at),
                     arguments = ls_str_of(name.data + name.length + 1);
        at += name.length + arguments.length + 2;
        ls_parser_append(p, &json, ls_str_of("{\"name\": \""));
        if (p->status == LS_OK) p->status = ls_json_escape(&json, name, p->err);
        ls_parser_append(p, &json, ls_str_of("\", \"arguments\": "));
        ls_parser_append(p, &json, arguments);
        ls_parser_append(p, &json, ls_str_of("}"));
        emit_markup(p, ls_str_of(LS_TOOL_CALL));
        emit_markup(p, ls_bytes_str(&json));
        if (p->status == LS_OK) p->emit(p->user, LS_PART_CALL, arguments, name.data);
        emit_markup(p, ls_str_of(LS_END_TOOL_CALL));
    }
    ls_free(json.data);
}

/* It is text if it is malformed, or if there are no tools. So is anything that follows it. */
static void end_call(ls_marked_parser *m) {
    ls_reply_parser *p = &m->tags.parser;
    if (!m->in_call) return;
    ls_str text = ls_skip_space(ls_parser_held(p));
    ls_bytes calls = {0};
    m->in_call = false;
    p->progress = (ls_call_progress){0};
    p->part = LS_PART_TEXT;
    if (p->options->tools && p->format->marks->take_calls(p, &text, &calls)) {
        emit_calls(p, &calls);
        ls_parser_drop(p, p->held.length - ls_skip_space(text).length);
        m->tags.after_tag = !p->held.length;
    }
    ls_parser_emit(p, LS_PART_TEXT, p->held.length);
    ls_free(calls.data);
}

/* ---- The parser ---- */

static void read_label(ls_marked_parser *m, bool is_whole) {
    ls_reply_parser *p = &m->tags.parser;
    const char *label = p->format->marks->label;
    if (!m->at_label || (!is_whole && ls_str_may_become(ls_parser_held(p), label))) return;
    if (ls_str_starts_with(ls_parser_held(p), label)) ls_parser_drop(p, strlen(label));
    m->at_label = false;
}

void ls_marked_read(ls_reply_parser *p) {
    ls_marked_parser *m = (ls_marked_parser *)p;
    read_label(m, false);
    if (m->in_call)
        p->format->marks->stream_call(p, ls_parser_held(p));
    else if (!m->at_label)
        ls_format_tags.read(p);
}

void ls_marked_finish(ls_reply_parser *p, bool cut) {
    end_call((ls_marked_parser *)p);
    read_label((ls_marked_parser *)p, true);
    ls_format_tags.read(p);
    ls_format_tags.finish(p, cut);
}

bool ls_marked_control(ls_reply_parser *p, ls_str spelling) {
    ls_marked_parser *m = (ls_marked_parser *)p;
    const ls_marks *marks = p->format->marks;
    if (ls_name_matches(spelling, marks->within_call)) {
        if (m->in_call) ls_parser_push(p, spelling);
        return true;
    }
    const bool thinks = is_mark(spelling, marks->think), calls = is_mark(spelling, marks->call);
    if (is_mark(spelling, marks->end_call)) {
        end_call(m);
        return true;
    }
    if (!thinks && !calls && !is_mark(spelling, marks->end_think)) return ls_format_tags.control(p, spelling);
    read_label(m, true);
    if (p->part == LS_PART_REASONING && !thinks) ls_parser_push(p, ls_str_of(LS_END_THINK));
    ls_marked_finish(p, true);
    if (thinks && p->part != LS_PART_REASONING) emit_markup(p, ls_str_of(LS_THINK));
    p->part = thinks ? LS_PART_REASONING : calls ? LS_PART_CALL : LS_PART_TEXT;
    m->in_call = calls;
    m->at_label = thinks && marks->label;
    m->tags.at_start = false;
    m->tags.after_tag = !calls;
    return true;
}

bool ls_marked_start(ls_reply_parser *p, const int32_t *prompt, size_t count) {
    const ls_vocabulary *v = p->vocabulary;
    if (ls_marks_of(v) != p->format->marks) return false;
    ls_format_tags.start(p, prompt, count);
    size_t last = count;
    while (last && ls_vocabulary_kind(v, prompt[last - 1]) != LS_TOKEN_CONTROL) last--;
    if (!last || !is_mark(ls_vocabulary_spelling(v, prompt[last - 1]), p->format->marks->think)) return true;
    ls_marked_control(p, ls_vocabulary_spelling(v, prompt[last - 1]));
    for (; last < count; last++) ls_parser_push(p, ls_vocabulary_piece(v, prompt[last]));
    ls_parser_drop(p, p->held.length);
    return true;
}
