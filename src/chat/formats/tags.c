#include "chat/formats/tags.h"

#include "base/memory.h"
#include "chat/formats/elements.h"
#include "chat/formats/rules.h"

/* ---- Between <tool_call> tags ---- */

typedef enum { CALL_NO, CALL_MAYBE, CALL_YES } call_start;

static call_start starts_call(ls_str text) {
    text = ls_skip_space(text);
    if (ls_str_may_become(text, LS_FUNCTION)) return CALL_MAYBE;
    return ls_str_starts_with(text, "{") || ls_str_starts_with(text, LS_FUNCTION) ? CALL_YES : CALL_NO;
}

/* Finds the call's closing tag, or else the next one's opening tag, outside any argument. It goes on from where it left
 * off, as the text grows. No JSON string has a line break, so one that lacks its closing quote ends there. */
static bool find_call_end(ls_call_scan *scan, ls_str text, size_t *end) {
    const bool is_json = ls_str_starts_with(ls_skip_space(ls_str_after(text, scan->start)), "{");
    for (; (*end = scan->start + scan->scanned) < text.length; scan->scanned++) {
        const ls_str rest = ls_str_after(text, *end);
        const char c = *rest.data;
        if (is_json && (c == '"' || c == '\n')) scan->in_value = c == '"' && !scan->in_value;
        if (is_json && c == '\\' && scan->in_value) scan->scanned++;
        if (c != '<') continue;
        const bool is_tag = ls_str_starts_with(rest, LS_END_TOOL_CALL) || ls_str_starts_with(rest, LS_TOOL_CALL);
        if (!is_tag && rest.length < strlen(LS_END_PARAMETER)) return false; /* no tag is longer */
        if (!is_json && ls_str_starts_with(rest, LS_PARAMETER)) scan->in_value = true;
        if (!is_json && ls_str_starts_with(rest, LS_END_PARAMETER)) scan->in_value = false;
        if (is_tag && !scan->in_value) return true;
        if (is_tag && !is_json && ls_str_ends_with(ls_trim_space(ls_str_slice(text, 0, *end)), LS_END_FUNCTION))
            return true;
    }
    return false;
}

static bool read_calls(ls_reply_parser *parser, ls_str text, ls_bytes *calls) {
    for (text = ls_skip_space(text); text.length; text = ls_skip_space(text))
        if (!(*text.data == '{' ? ls_take_json_call : ls_take_elements)(parser, &text, calls)) return false;
    return parser->status == LS_OK;
}

static void stream_call(ls_tags_parser *t, size_t end) {
    const ls_str held = ls_parser_held(&t->parser), call = ls_str_slice(held, t->call.start, LS_MIN(end, held.length));
    (ls_str_starts_with(ls_skip_space(call), "{") ? ls_stream_json_call : ls_stream_elements)(&t->parser, call);
}

/* ---- Tags ---- */

/* Where a tag starts; or else where the text ends with what may become one, or its length. */
typedef struct {
    size_t at;
    bool found;
} match;

static match find_tag(ls_str text, size_t from, const char *tag) {
    for (const char *next; (next = memchr(text.data + from, '<', text.length - from)); from++) {
        from = (size_t)(next - text.data);
        const bool found = ls_str_starts_with(ls_str_after(text, from), tag);
        if (found || ls_str_may_become(ls_str_after(text, from), tag)) return (match){from, found};
    }
    return (match){text.length, false};
}

/* A <tool_call> before anything but a call is only a mention. */
static match find_call(const ls_reply_parser *p, ls_str text) {
    if (!p->options->tools) return (match){text.length, false};
    for (match tag = find_tag(text, 0, LS_TOOL_CALL);; tag = find_tag(text, tag.at + 1, LS_TOOL_CALL)) {
        if (!tag.found) return tag;
        const call_start start = starts_call(ls_str_after(text, tag.at + strlen(LS_TOOL_CALL)));
        if (start != CALL_NO) return (match){tag.at, start == CALL_YES};
    }
}

/* Emits the text before a position, but for the white space at its end. Returns the length of that. */
static size_t emit_before(ls_reply_parser *p, size_t at) {
    const size_t space = ls_trailing_space(ls_str_slice(ls_parser_held(p), at - LS_MIN(at, LS_MOST_SPACE), at));
    ls_parser_emit(p, p->part, at - space);
    return space;
}

static void emit_tag(ls_tags_parser *t, const char *tag, ls_reply_part next) {
    ls_parser_emit(&t->parser, LS_PART_MARKUP, ls_leading_space(ls_parser_held(&t->parser)));
    ls_parser_emit(&t->parser, LS_PART_MARKUP, strlen(tag));
    t->parser.part = next;
    t->after_tag = true;
}

/* The held text is white space, a <tool_call>, and up to `end` what should be calls. If it is malformed it is text. */
static void emit_call(ls_tags_parser *t, size_t end) {
    ls_reply_parser *p = &t->parser;
    const ls_str held = ls_parser_held(p);
    const size_t start = ls_leading_space(held) + strlen(LS_TOOL_CALL);
    const size_t closing = ls_str_starts_with(ls_str_after(held, end), LS_END_TOOL_CALL) ? strlen(LS_END_TOOL_CALL) : 0;
    ls_bytes calls = {0};
    stream_call(t, end);
    p->progress = (ls_call_progress){0};
    p->part = LS_PART_TEXT;
    if (read_calls(p, ls_str_slice(held, start, end), &calls)) {
        emit_tag(t, LS_TOOL_CALL, LS_PART_TEXT);
        ls_parser_emit(p, LS_PART_MARKUP, end - start);
        ls_calls_emit(p, &calls);
        ls_parser_emit(p, LS_PART_MARKUP, closing);
    } else {
        ls_parser_emit(p, LS_PART_TEXT, end + closing);
    }
    ls_free(calls.data);
}

/* ---- The states. Each returns whether it has moved on to another ---- */

static bool read_start(ls_tags_parser *t, ls_str held) {
    const size_t space = ls_leading_space(held);
    const ls_str rest = ls_str_after(held, space);
    if (space <= LS_MOST_SPACE && ls_str_may_become(rest, LS_THINK)) return false;
    if (space <= LS_MOST_SPACE && ls_str_starts_with(rest, LS_THINK)) emit_tag(t, LS_THINK, LS_PART_REASONING);
    t->at_start = false;
    return true;
}

static bool read_after_tag(ls_tags_parser *t, ls_str held) {
    ls_parser_emit(&t->parser, LS_PART_MARKUP, ls_leading_space(held));
    t->after_tag = !t->parser.held.length;
    return !t->after_tag;
}

/* A call here is only a thought if </think> follows, so all from there on is held until that is known. */
static bool read_reasoning(ls_tags_parser *t, ls_str held) {
    const match close = find_tag(held, 0, LS_END_THINK), call = find_call(&t->parser, held);
    emit_before(&t->parser, close.found ? close.at : LS_MIN(close.at, call.at));
    if (close.found) emit_tag(t, LS_END_THINK, LS_PART_TEXT);
    return close.found;
}

static bool read_answer(ls_tags_parser *t, ls_str held) {
    ls_reply_parser *p = &t->parser;
    if (!p->options->tools) {
        ls_parser_emit(p, LS_PART_TEXT, held.length);
        return false;
    }
    const match call = find_call(p, held);
    t->call = (ls_call_scan){.start = emit_before(p, call.at) + strlen(LS_TOOL_CALL)};
    if (call.found) p->part = LS_PART_CALL;
    return call.found;
}

static bool read_call(ls_tags_parser *t, ls_str held) {
    size_t end;
    const bool ends = find_call_end(&t->call, held, &end);
    (ends ? emit_call : stream_call)(t, end);
    return ends;
}

static void read_held(ls_reply_parser *p) {
    static bool (*const states[])(ls_tags_parser *, ls_str) = {
        [LS_PART_TEXT] = read_answer, [LS_PART_REASONING] = read_reasoning, [LS_PART_CALL] = read_call};
    ls_tags_parser *t = (ls_tags_parser *)p;
    while ((t->at_start ? read_start : t->after_tag ? read_after_tag : states[p->part])(t, ls_parser_held(p))) continue;
}

static void finish(ls_reply_parser *p, bool cut) {
    if (p->part == LS_PART_REASONING && !cut && find_call(p, ls_parser_held(p)).found) {
        p->part = LS_PART_TEXT; /* the model went from its reasoning straight to the call */
        read_held(p);
    }
    if (p->part == LS_PART_CALL) emit_call((ls_tags_parser *)p, p->held.length);
    ls_parser_emit(p, p->part, p->held.length);
}

static bool is_tag(ls_str spelling) {
    return ls_str_is(spelling, LS_THINK) || ls_str_is(spelling, LS_END_THINK) || ls_str_is(spelling, LS_TOOL_CALL) ||
           ls_str_is(spelling, LS_END_TOOL_CALL);
}

static bool take_control(ls_reply_parser *p, ls_str spelling) {
    if (is_tag(spelling)) ls_parser_push(p, spelling);
    return is_tag(spelling);
}

/* Whether the text is at most the name of a role. */
static bool is_heading(ls_str text) {
    text = ls_trim_space(text);
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] < 'a' || text.data[i] > 'z') return false;
    return true;
}

/* Whether a message may start after the text. A tag in the middle of a sentence is only a mention. */
static bool may_precede_message(ls_str text) {
    while (ls_str_ends_with(text, " ")) text.length--;
    return is_heading(text) || strchr("\n>]:", text.data[text.length - 1]);
}

/* The last turn is what follows the last control token. A user's text may be in it if the template has none, so a
 * <think> before other text opens the reasoning only for a model that has it as a token. */
static bool start(ls_reply_parser *p, const int32_t *prompt, size_t count) {
    const ls_vocabulary *v = p->vocabulary;
    size_t first = count;
    while (first && (ls_vocabulary_kind(v, prompt[first - 1]) != LS_TOKEN_CONTROL ||
                     is_tag(ls_vocabulary_spelling(v, prompt[first - 1]))))
        first--;
    for (size_t i = first; i < count; i++) {
        const bool is_control = ls_vocabulary_kind(v, prompt[i]) == LS_TOKEN_CONTROL;
        ls_parser_append(p, &p->held, (is_control ? ls_vocabulary_spelling : ls_vocabulary_piece)(v, prompt[i]));
    }
    const ls_str turn = ls_parser_held(p);
    const match open = find_tag(turn, 0, LS_THINK);
    const ls_str before = ls_str_slice(turn, 0, open.at), trimmed = ls_trim_space(turn);
    const bool closed = find_tag(turn, open.at, LS_END_THINK).found;
    const bool just_opened = !(closed && is_heading(before)) && ls_str_ends_with(trimmed, LS_THINK) &&
                             may_precede_message(ls_str_slice(trimmed, 0, trimmed.length - strlen(LS_THINK)));
    const bool reasons = just_opened || (open.found && !closed && may_precede_message(before) &&
                                         ls_vocabulary_find(v, ls_str_of(LS_THINK)) != LS_NO_TOKEN);
    ls_parser_drop(p, turn.length);
    ls_tags_parser *t = (ls_tags_parser *)p;
    p->part = reasons ? LS_PART_REASONING : LS_PART_TEXT;
    t->at_start = !reasons;
    t->after_tag = just_opened;
    return true;
}

static const char *skip_reasoning(ls_str cue, bool has_tools) {
    (void)has_tools;
    if (!ls_str_ends_with(ls_trim_space(cue), LS_THINK)) return NULL;
    return ls_trailing_space(cue) ? "\n" LS_END_THINK "\n\n" : "\n\n" LS_END_THINK "\n\n";
}

static bool write_call(ls_rule_writer *w, const ls_rule_tool *tool) {
    ls_write_json_call(w, tool, "arguments");
    return true;
}

static void write_rules(ls_rule_writer *w) { ls_write_tagged_calls(w, write_call); }

const ls_chat_format ls_format_tags = {.tools_marker = LS_TOOL_CALL,
                                       .write_rules = write_rules,
                                       .skip_reasoning = skip_reasoning,
                                       .size = sizeof(ls_tags_parser),
                                       .start = start,
                                       .control = take_control,
                                       .read = read_held,
                                       .finish = finish};
