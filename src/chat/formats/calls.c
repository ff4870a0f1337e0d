#include "chat/formats/calls.h"

#include "base/error.h"
#include "base/memory.h"
#include "json/json.h"
#include "json/tree.h"

/* Takes a value from the start of the text, for json_decref; or gives NULL. */
static json_t *take_json(ls_reply_parser *p, ls_str *text) {
    json_t *value = NULL;
    if (ls_json_build_first(text, LS_JSON_ROUNDED, &value, NULL, NULL) == LS_ERR_MEMORY)
        p->status = ls_out_of_memory(p->err);
    return value;
}

bool ls_is_json(ls_reply_parser *parser, ls_str text) {
    json_t *value = take_json(parser, &text);
    const bool valid = value && !ls_skip_space(text).length;
    json_decref(value);
    return valid;
}

const json_t *ls_find_function(ls_reply_parser *p, ls_str name) {
    ls_str given = ls_str_of(p->options->tools);
    if (!p->tools) p->tools = take_json(p, &given);
    if (!json_is_array(p->tools) && p->status == LS_OK)
        p->status = ls_fail(p->err, LS_ERR_ARGUMENT, "the tools cannot be read; pass a JSON array");
    for (size_t i = 0; name.length && i < json_array_size(p->tools); i++) {
        const json_t *function = ls_function(json_array_get(p->tools, i));
        if (ls_str_equal(ls_json_text(function, "name"), name)) return function;
    }
    return NULL;
}

bool ls_calls_append(ls_reply_parser *p, ls_bytes *calls, ls_str text) {
    ls_parser_append(p, calls, text);
    ls_parser_append(p, calls, (ls_str){"", 1});
    return text.length && !memchr(text.data, '\0', text.length);
}

void ls_calls_emit(ls_reply_parser *parser, const ls_bytes *calls) {
    for (size_t at = 0; at < calls->length;) {
        const char *name = (const char *)calls->data + at;
        const ls_str arguments = ls_str_of(name + strlen(name) + 1);
        parser->emit(parser->user, LS_PART_CALL, arguments, name);
        at += strlen(name) + arguments.length + 2;
    }
}

/* The arguments are passed on as they were written, so that no number is rounded. Some models put them in a string.
 * Llama 3 calls them parameters, and its small models often copy the shape of the tool's definition. */
bool ls_take_json_call(ls_reply_parser *p, ls_str *text, ls_bytes *calls) {
    ls_str written = *text;
    json_t *whole = take_json(p, text);
    const json_t *call = ls_function(whole);
    if (call != whole) written = ls_json_find_last_member(written, "function");
    const char *key = json_object_get(call, "arguments") ? "arguments" : "parameters";
    const json_t *given = json_object_get(call, key);
    const ls_str name = ls_json_text(call, json_object_get(call, "name") ? "name" : "function");
    const ls_str arguments = json_is_object(given) ? ls_json_find_last_member(written, key)
                             : given               ? ls_json_text(call, key)
                                                   : ls_str_of(json_object_size(call) == 1 ? "{}" : "");
    const bool valid = (!json_is_string(given) || ls_is_json(p, arguments)) && ls_calls_append(p, calls, name) &&
                       ls_calls_append(p, calls, arguments);
    json_decref(whole);
    return valid && p->status == LS_OK;
}

bool ls_take_call_list(ls_reply_parser *p, ls_str *text, ls_bytes *calls) {
    for (const char *mark = "["; ls_str_take(text, mark); mark = ",") {
        *text = ls_skip_space(*text);
        if (!ls_take_json_call(p, text, calls)) return false;
        *text = ls_skip_space(*text);
    }
    return calls->length && ls_str_take(text, "]");
}

/* ---- Streaming ---- */

void ls_emit_arguments(ls_reply_parser *p, ls_str piece) {
    if (piece.length && p->status == LS_OK)
        p->emit(p->user, LS_PART_ARGUMENTS, piece, ls_json_text(p->progress.function, "name").data);
}

/* The last brace waits for the whole call, so that no reader can take a broken call's arguments for whole ones. */
static void stream_object(ls_reply_parser *p, ls_str text) {
    ls_call_progress *s = &p->progress;
    if (s->state != LS_IN_JSON) return;
    const size_t first = s->scanned;
    while (s->scanned < text.length && ls_json_nest(&s->nesting, text.data[s->scanned])) s->scanned++;
    if (s->scanned < text.length) s->state = LS_STREAMED;
    ls_emit_arguments(p, ls_str_slice(text, first, s->scanned));
}

/* `rest` is a part of the text, from where the arguments should start. */
static void start_object(ls_reply_parser *p, ls_str name, ls_str text, ls_str rest) {
    rest = ls_skip_space(rest);
    if (!rest.length) return;
    const json_t *function = *rest.data == '{' ? ls_find_function(p, name) : NULL;
    p->progress = (ls_call_progress){
        .state = function ? LS_IN_JSON : LS_STREAMED, .function = function, .scanned = (size_t)(rest.data - text.data)};
}

static ls_str head_of(ls_str text) { return ls_str_slice(text, 0, LS_MIN(text.length, LS_LONGEST_CALL_HEAD)); }

void ls_stream_arguments(ls_reply_parser *p, ls_str name, ls_str text) {
    if (!ls_streams_calls(p)) return;
    if (p->progress.state == LS_AT_NAME) start_object(p, name, text, head_of(text));
    stream_object(p, text);
}

/* Takes a string that has no escapes, and the mark after it. */
static bool take_word(ls_str *text, const char *mark, ls_str *word) {
    *text = ls_skip_space(*text);
    const char *end = ls_str_take(text, "\"") ? memchr(text->data, '"', text->length) : NULL;
    if (!end) return false;
    *word = (ls_str){text->data, (size_t)(end - text->data)};
    *text = ls_skip_space(ls_str_after(*text, word->length + 1));
    return ls_str_take(text, mark);
}

/* Arguments that come before their name are not streamed. */
void ls_stream_json_call(ls_reply_parser *p, ls_str text) {
    if (!ls_streams_calls(p)) return;
    ls_str rest = ls_skip_space(head_of(text)), name = {0}, key, value;
    for (bool more = ls_str_take(&rest, "{"); more && p->progress.state == LS_AT_NAME && take_word(&rest, ":", &key);) {
        if (ls_str_is(key, "arguments") || ls_str_is(key, "parameters")) start_object(p, name, text, rest);
        more = take_word(&rest, ",", &value);
        if (more && ls_str_is(key, "name")) name = value;
    }
    stream_object(p, text);
}

void ls_stream_call_list(ls_reply_parser *p, ls_str text) {
    text = ls_skip_space(text);
    if (ls_str_take(&text, "[")) ls_stream_json_call(p, text);
}
