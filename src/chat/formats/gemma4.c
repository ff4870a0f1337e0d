/* Gemma 4's <|channel>thought\nreasoning<channel|>, and its calls:
 *
 *     <|tool_call>call:NAME{a:1,b:<|"|>text<|"|>}<tool_call|>
 *
 * The arguments are JSON, but that keys are bare and strings have a token for their quotes, and no escapes. JSON itself
 * is read too, and is what a grammar asks for. */
#include "base/memory.h"
#include "chat/formats/marked.h"
#include "chat/formats/rules.h"
#include "json/json.h"

#define CALL "<|tool_call>"
#define END_CALL "<tool_call|>"
#define PREFIX "call:"
#define QUOTE "<|\"|>"

/* ---- From arguments to JSON. Each step appends to `out`, and returns how much it took: none if it must see more ----
 */

static void put(ls_reply_parser *p, ls_bytes *out, const char *text) { ls_parser_append(p, out, ls_str_of(text)); }

static void put_escaped(ls_reply_parser *p, ls_bytes *out, ls_str text) {
    if (p->status == LS_OK) p->status = ls_json_escape(out, text, p->err);
}

static size_t put_string_part(ls_reply_parser *p, ls_str text, ls_bytes *out) {
    size_t length = 1;
    while (length < text.length && text.data[length] != *QUOTE) length++;
    put_escaped(p, out, ls_str_slice(text, 0, length));
    return length;
}

/* A key, a number or a constant. The template shows null as Python's None. */
static size_t put_word(ls_reply_parser *p, ls_str text, ls_bytes *out) {
    size_t length = 1;
    while (length < LS_MIN(text.length, LS_LONGEST_CALL_HEAD) && !strchr(":,]}", text.data[length])) length++;
    if (length == text.length) return 0;
    const ls_str word = ls_trim_space(ls_str_slice(text, 0, length));
    if (text.data[length] == ':') {
        put(p, out, "\"");
        put_escaped(p, out, word);
        put(p, out, "\"");
    } else {
        ls_parser_append(p, out, ls_str_is(word, "None") ? ls_str_of("null") : word);
    }
    return length;
}

/* As when JSON is streamed, the last brace is left out. */
static size_t put_next(ls_reply_parser *p, ls_call_progress *s, ls_str text, ls_bytes *out) {
    const char c = *text.data;
    if (!s->nesting.in_string && ls_str_may_become(text, QUOTE)) return 0;
    if (!s->nesting.in_string && ls_str_starts_with(text, QUOTE)) {
        s->state = s->state == LS_IN_VALUE ? LS_IN_JSON : LS_IN_VALUE;
        put(p, out, "\"");
        return strlen(QUOTE);
    }
    if (s->state == LS_IN_VALUE) return put_string_part(p, text, out);
    if (!s->nesting.in_string && ls_leading_space(text)) return ls_leading_space(text);
    if (!s->nesting.in_string && !strchr("{}[]:,\"", c)) return put_word(p, text, out);
    if (!ls_json_nest(&s->nesting, c)) {
        s->state = c == '}' ? LS_STREAMED : LS_AT_KEY;
        return 1;
    }
    ls_parser_append(p, out, ls_str_slice(text, 0, 1));
    if (!s->nesting.in_string && (c == ':' || c == ',')) put(p, out, " ");
    return 1;
}

/* The state ends as LS_STREAMED if the arguments are closed. */
static void put_arguments(ls_reply_parser *p, ls_call_progress *s, ls_str text, ls_bytes *out) {
    for (size_t taken = 1; taken && s->scanned < text.length && (s->state == LS_IN_JSON || s->state == LS_IN_VALUE);)
        s->scanned += taken = put_next(p, s, ls_str_after(text, s->scanned), out);
}

/* ---- Calls ---- */

/* Takes all that comes before the arguments. */
static bool take_name(ls_str *text, ls_str *name) {
    *text = ls_skip_space(*text);
    const char *end =
        ls_str_take(text, PREFIX) ? memchr(text->data, '{', LS_MIN(text->length, LS_LONGEST_CALL_HEAD)) : NULL;
    if (!end) return false;
    *name = ls_trim_space((ls_str){text->data, (size_t)(end - text->data)});
    *text = ls_str_after(*text, (size_t)(end - text->data));
    return true;
}

static bool take_call(ls_reply_parser *p, ls_str *text, ls_bytes *calls) {
    ls_str name;
    if (!take_name(text, &name)) return false;
    ls_call_progress s = {.state = LS_IN_JSON};
    ls_bytes json = {0};
    put_arguments(p, &s, *text, &json);
    put(p, &json, "}");
    *text = ls_str_after(*text, s.scanned);
    const bool valid = p->status == LS_OK && s.state == LS_STREAMED && ls_is_json(p, ls_bytes_str(&json)) &&
                       ls_calls_append(p, calls, name) && ls_calls_append(p, calls, ls_bytes_str(&json));
    ls_free(json.data);
    return valid;
}

static void stream_call(ls_reply_parser *p, ls_str text) {
    ls_str name;
    if (!ls_streams_calls(p) || !take_name(&text, &name)) return;
    if (p->progress.state == LS_AT_NAME) {
        p->progress.function = ls_find_function(p, name);
        p->progress.state = p->progress.function ? LS_IN_JSON : LS_STREAMED;
    }
    ls_bytes json = {0};
    put_arguments(p, &p->progress, text, &json);
    ls_emit_arguments(p, ls_bytes_str(&json));
    ls_free(json.data);
}

static bool write_call(ls_rule_writer *w, const ls_rule_tool *tool) {
    ls_rule(w, "[\"" PREFIX "%t\",{\"json_schema\":%r}]", tool->name, tool->schema);
    return true;
}

static void write_rules(ls_rule_writer *w) { ls_write_marked_calls(w, write_call, CALL, END_CALL); }

static const ls_marks marks = {.think = "<|channel>",
                               .end_think = "<channel|>",
                               .label = "thought",
                               .call = CALL,
                               .end_call = END_CALL,
                               .within_call = QUOTE,
                               .take_calls = take_call,
                               .stream_call = stream_call};

const ls_chat_format ls_format_gemma4 = {
    .tools_marker = "<|tool>", .write_rules = write_rules, LS_MARKED_PARSER(&marks)};
