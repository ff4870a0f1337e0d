/* Llama 3.1 to 3.3, whose calls have no tags: the reply is {"name": ..., "parameters": ...}, perhaps after
 * <|python_tag|>, and several are parted by semicolons or lines. JSON that names no tool is text. The rest is read as
 * in tags.c, since Llama 3.0 and many fine-tunes have the same headers and are asked for <tool_call>s. */
#include "base/memory.h"
#include "chat/formats/calls.h"
#include "chat/formats/rules.h"
#include "chat/formats/tags.h"

#define PYTHON_TAG "<|python_tag|>"

typedef struct {
    ls_tags_parser tags;
    bool expects_call; /* the held text may be one */
    bool after_call;
    size_t scanned; /* of its JSON */
    ls_json_nesting nesting;
} llama_parser;

static void expect_call(llama_parser *l, bool after_call) {
    *l = (llama_parser){.tags = l->tags, .expects_call = true, .after_call = after_call};
    l->tags.parser.progress = (ls_call_progress){0};
}

/* Other JSON is an answer, and need not be held back. */
static bool may_be_call(ls_str text) {
    static const char *const keys[] = {"\"name\"", "\"type\"", "\"function\"", "\"parameters\""};
    if (!ls_str_take(&text, "{")) return !text.length;
    if (ls_leading_space(text) > LS_MOST_SPACE) return false;
    text = ls_skip_space(text);
    for (size_t i = 0; i < LS_COUNT(keys); i++)
        if (ls_str_starts_with(text, keys[i]) || ls_str_may_become(text, keys[i])) return true;
    return false;
}

/* `json` ends the first `end` bytes held. Returns whether it was a call. */
static bool emit_call(ls_reply_parser *p, ls_str json, size_t end) {
    ls_bytes call = {0};
    const bool valid = ls_take_json_call(p, &json, &call) && ls_find_function(p, ls_str_of(call.data));
    if (valid) {
        ls_parser_emit(p, LS_PART_MARKUP, end);
        ls_calls_emit(p, &call);
    }
    ls_free(call.data);
    return valid;
}

/* Returns whether it is known what the held text starts with. */
static bool read_call(llama_parser *l) {
    ls_reply_parser *p = &l->tags.parser;
    const ls_str held = ls_parser_held(p);
    size_t start = 0;
    while (start < held.length &&
           (ls_leading_space(ls_str_slice(held, start, start + 1)) || (l->after_call && held.data[start] == ';')))
        start++;
    if (l->after_call && start) {
        ls_parser_emit(p, LS_PART_MARKUP, start);
        return true;
    }
    ls_str json = ls_str_after(held, start);
    l->expects_call = start <= LS_MOST_SPACE && may_be_call(json);
    if (!l->expects_call) return true;
    bool is_open = true;
    while (is_open && l->scanned < json.length) is_open = ls_json_nest(&l->nesting, json.data[l->scanned++]);
    json.length = l->scanned;
    ls_stream_json_call(p, json);
    if (is_open) return false;
    expect_call(l, true);
    l->expects_call = emit_call(p, json, start + json.length);
    return true;
}

static void read_held(ls_reply_parser *p) {
    llama_parser *l = (llama_parser *)p;
    while (l->expects_call)
        if (!read_call(l)) return;
    ls_format_tags.read(p);
}

static void finish(ls_reply_parser *p, bool cut) {
    if (((llama_parser *)p)->expects_call) p->progress = (ls_call_progress){0};
    ls_format_tags.read(p);
    ls_format_tags.finish(p, cut);
}

static bool take_control(ls_reply_parser *p, ls_str spelling) {
    if (!ls_str_is(spelling, PYTHON_TAG) || p->part != LS_PART_TEXT) return ls_format_tags.control(p, spelling);
    if (ls_trim_space(ls_parser_held(p)).length) ls_parser_emit(p, LS_PART_TEXT, p->held.length);
    expect_call((llama_parser *)p, false);
    return true;
}

static bool start(ls_reply_parser *p, const int32_t *prompt, size_t count) {
    const ls_vocabulary *v = p->vocabulary;
    if (!p->options->tools) return false;
    size_t last = count;
    bool is_new = true; /* no message is being continued */
    while (last && ls_vocabulary_kind(v, prompt[last - 1]) != LS_TOKEN_CONTROL)
        is_new &= !ls_trim_space(ls_vocabulary_piece(v, prompt[--last])).length;
    ((llama_parser *)p)->expects_call = is_new;
    return last && ls_str_is(ls_vocabulary_spelling(v, prompt[last - 1]), "<|end_header_id|>") &&
           ls_format_tags.start(p, prompt, count);
}

static bool write_call(ls_rule_writer *w, const ls_rule_tool *tool) {
    ls_write_json_call(w, tool, "parameters");
    return true;
}

/* Its template has one call in a turn. Free text is such as could not be read as a call. */
static void write_rules(ls_rule_writer *w) {
    static const char text[] = "[{\"regex\":\"[^{\\\\s]\"},{\"text_without\":[\"tool_call>\"]}]";
    ls_rule(w, "{\"any_of\":[[{\"repeat\":{\"token\":\"" PYTHON_TAG "\"},\"max\":1},");
    ls_write_any_call(w, write_call);
    ls_rule(w, w->required ? "]]}" : "],%r]}", w->answer.length ? w->answer : ls_str_of(text));
}

const ls_chat_format ls_format_llama3 = {.tools_marker = "{\"name\": function name, \"parameters\":",
                                         .write_rules = write_rules,
                                         .size = sizeof(llama_parser),
                                         .start = start,
                                         .control = take_control,
                                         .read = read_held,
                                         .finish = finish};
