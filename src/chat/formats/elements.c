#include "chat/formats/elements.h"

#include "base/error.h"
#include "base/memory.h"
#include "chat/formats/parameters.h"
#include "chat/formats/rules.h"

static const json_t *parameters_of(const json_t *function) { return json_object_get(function, "parameters"); }

static const json_t *find_property(const json_t *parameters, ls_str key) {
    return json_object_getn(json_object_get(parameters, "properties"), key.data, key.length);
}

/* ---- A whole call ---- */

/* Takes "<opening=NAME>" from the start of the text. */
static bool take_name(ls_str *text, const char *opening, ls_str *name) {
    if (!ls_str_take(text, opening)) return false;
    size_t length = 0;
    while (length < text->length && !strchr("<>\n", text->data[length])) length++;
    *name = ls_str_slice(*text, 0, length);
    *text = ls_str_after(*text, length);
    return length && ls_str_take(text, ">");
}

static bool ends_function(ls_str text) {
    return ls_str_take(&text, LS_END_FUNCTION) &&
           (!ls_skip_space(text).length || ls_str_starts_with(ls_skip_space(text), LS_FUNCTION));
}

static bool starts_element(ls_str text) {
    return ls_str_take(&text, LS_FUNCTION) || ls_str_take(&text, LS_TOOL_CALL) || ls_str_take(&text, "<parameter ");
}

/* The tags are on lines of their own. */
static ls_str without_breaks(ls_str value) {
    ls_str_take(&value, "\n");
    value.length -= ls_str_ends_with(value, "\n");
    return value;
}

/* A value is not escaped, so it ends at the first closing tag that a parameter or the function's end follows. If that
 * tag was left out, it ends at a line that starts another of the tool's parameters. Where its end is in doubt, it must
 * have no line that may start a call or a parameter. */
static bool take_value(ls_str *text, const json_t *parameters, ls_str *value) {
    bool in_doubt = false, has_element = false;
    for (size_t end = 0; end < text->length; end++) {
        const bool starts_line = !end || text->data[end - 1] == '\n';
        ls_str rest = ls_str_after(*text, end), next = rest, key;
        if (ls_str_take(&rest, LS_END_PARAMETER)) {
            rest = ls_skip_space(rest);
            if (!ls_str_starts_with(rest, LS_PARAMETER) && !ends_function(rest)) {
                in_doubt = true;
                has_element |= starts_element(rest);
                continue;
            }
        } else if (starts_line && take_name(&next, LS_PARAMETER, &key)) {
            if (!find_property(parameters, key)) return false;
            in_doubt = true;
        } else {
            has_element |= starts_line && starts_element(rest);
            continue;
        }
        if (in_doubt && has_element) return false;
        *value = without_breaks(ls_str_slice(*text, 0, end));
        *text = rest;
        return true;
    }
    return false;
}

static void put(ls_reply_parser *p, ls_bytes *out, const char *text) { ls_parser_append(p, out, ls_str_of(text)); }

static void put_escaped(ls_reply_parser *p, ls_bytes *out, ls_str text) {
    if (p->status == LS_OK) p->status = ls_json_escape(out, text, p->err);
}

/* The template shows earlier calls with Python's constants, so the model writes those too. */
static ls_str as_json(ls_str word) {
    static const char *const constants[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < LS_COUNT(constants); i++)
        if (ls_str_is(word, constants[i][0])) return ls_str_of(constants[i][1]);
    return word;
}

static bool is_text(ls_schema_types types) { return types.string || !types.other; }

static void put_key(ls_reply_parser *p, ls_bytes *out, ls_str key, bool first) {
    put(p, out, first ? "\"" : ", \"");
    put_escaped(p, out, key);
    put(p, out, "\": ");
}

static void put_value(ls_reply_parser *p, ls_bytes *out, ls_schema_types types, ls_str value) {
    const ls_str word = as_json(ls_trim_space(value));
    if (is_text(types) ? types.null && ls_str_is(word, "null") : ls_is_json(p, word)) {
        ls_parser_append(p, out, word);
        return;
    }
    put(p, out, "\"");
    put_escaped(p, out, value);
    put(p, out, "\"");
}

/* `seen` is an object of the call's earlier keys. */
static bool take_parameter(ls_reply_parser *p, ls_str *text, const json_t *parameters, json_t *seen, ls_bytes *out) {
    ls_str key, value;
    if (!take_name(text, LS_PARAMETER, &key) || json_object_getn(seen, key.data, key.length) ||
        !take_value(text, parameters, &value))
        return false;
    put_key(p, out, key, !json_object_size(seen));
    put_value(p, out, ls_types_of(parameters, find_property(parameters, key)), value);
    if (json_object_setn_new_nocheck(seen, key.data, key.length, json_true()) != 0)
        p->status = ls_out_of_memory(p->err);
    return true;
}

bool ls_take_elements(ls_reply_parser *p, ls_str *text, ls_bytes *calls) {
    ls_str name;
    if (!take_name(text, LS_FUNCTION, &name)) return false;
    const json_t *parameters = parameters_of(ls_find_function(p, name));
    json_t *seen = json_object();
    bool valid = ls_calls_append(p, calls, name);
    put(p, calls, "{");
    *text = ls_skip_space(*text);
    while (valid && !ls_str_take(text, LS_END_FUNCTION)) valid = take_parameter(p, text, parameters, seen, calls);
    json_decref(seen);
    return valid && ls_calls_append(p, calls, ls_str_of("}")) && p->status == LS_OK;
}

/* ---- Streaming. Each step appends to `out`, and returns whether it has moved on to another ---- */

static ls_str ahead(ls_str text, size_t from) {
    return ls_skip_space(ls_str_slice(text, from, LS_MIN(text.length, from + LS_LONGEST_CALL_HEAD)));
}

static bool stream_name(ls_reply_parser *p, ls_str text, ls_bytes *out) {
    ls_str rest = ahead(text, 0), name;
    if (!take_name(&rest, LS_FUNCTION, &name)) return false;
    const json_t *function = ls_find_function(p, name);
    p->progress = (ls_call_progress){
        .state = function ? LS_AT_KEY : LS_STREAMED, .function = function, .scanned = (size_t)(rest.data - text.data)};
    if (function) put(p, out, "{");
    return true;
}

static bool stream_key(ls_reply_parser *p, ls_str text, ls_bytes *out) {
    ls_call_progress *s = &p->progress;
    ls_str rest = ahead(text, s->scanned), key;
    if (!take_name(&rest, LS_PARAMETER, &key)) return false;
    put_key(p, out, key, !s->value);
    s->schema = find_property(parameters_of(s->function), key);
    s->sent = 0;
    s->value = s->scanned = (size_t)(rest.data - text.data);
    s->state = LS_IN_VALUE;
    return true;
}

/* Scans as far as the value surely goes. If it surely ends there, returns how much lies before the next parameter. All
 * other ends, that of the last value too, are left to take_value. */
static size_t scan_value(ls_call_progress *s, ls_str text) {
    for (; s->scanned < text.length; s->scanned++) {
        ls_str rest = ls_str_after(text, s->scanned);
        if (ls_str_take(&rest, LS_END_PARAMETER))
            return ls_str_starts_with(ahead(rest, 0), LS_PARAMETER) ? strlen(LS_END_PARAMETER) : 0;
        if (ls_str_may_become(rest, LS_END_PARAMETER)) return 0;
        const bool starts_line = s->scanned == s->value || text.data[s->scanned - 1] == '\n';
        if (starts_line && (ls_str_may_become(rest, LS_PARAMETER) || ls_str_starts_with(rest, LS_PARAMETER))) return 0;
    }
    return 0;
}

/* A value is streamed once it is sure to be a string, and otherwise comes whole. */
static bool stream_value(ls_reply_parser *p, ls_str text, ls_bytes *out) {
    ls_call_progress *s = &p->progress;
    const size_t closing = scan_value(s, text);
    const ls_str value = without_breaks(ls_str_slice(text, s->value, s->scanned));
    const ls_schema_types types = ls_types_of(parameters_of(s->function), s->schema);
    const size_t word = types.null ? ls_trim_space(value).length : value.length;
    if (s->sent || (is_text(types) && word > (types.null ? strlen("null") : 0))) {
        if (!s->sent) put(p, out, "\"");
        put_escaped(p, out, ls_str_after(value, s->sent));
        s->sent = value.length;
    }
    if (!closing) return false;
    if (s->sent)
        put(p, out, "\"");
    else
        put_value(p, out, types, value);
    s->scanned += closing;
    s->state = LS_AT_KEY;
    return true;
}

void ls_stream_elements(ls_reply_parser *p, ls_str text) {
    static bool (*const steps[LS_STREAMED + 1])(ls_reply_parser *, ls_str, ls_bytes *) = {
        [LS_AT_NAME] = stream_name, [LS_AT_KEY] = stream_key, [LS_IN_VALUE] = stream_value};
    ls_bytes out = {0};
    while (ls_streams_calls(p) && steps[p->progress.state] && steps[p->progress.state](p, text, &out)) continue;
    ls_emit_arguments(p, ls_bytes_str(&out));
    ls_free(out.data);
}

/* ---- The grammar ---- */

#define ANY_VALUE "{\"text_without\":[\"" LS_END_PARAMETER "\",\"" LS_PARAMETER "\",\"tool_call>\"]}"

static bool is_bare(ls_str text) {
    for (size_t i = 0; i < text.length; i++)
        if (strchr("<>\n", text.data[i])) return false;
    return text.length;
}

static bool is_required(const json_t *parameters, ls_str key) {
    const json_t *keys = json_object_get(parameters, "required");
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (ls_str_equal(ls_json_string(json_array_get(keys, i)), key)) return true;
    return false;
}

/* This and the next two return false if elements cannot be held to the schema. */
static bool write_value(ls_rule_writer *w, const ls_rule_tool *tool, ls_str key, const json_t *schema) {
    const json_t *parameters = parameters_of(tool->function), *choices;
    if (ls_takes_any_text(parameters, schema, &choices)) {
        ls_rule(w, ANY_VALUE);
        return true;
    }
    if (!json_array_size(choices)) {
        ls_rule(w, "{\"json_schema\":%r,\"at\":\"/properties/%t\"}", tool->schema, key);
        return !is_text(ls_types_of(parameters, schema)) && key.length == strcspn(key.data, "/~%");
    }
    bool possible = true;
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const ls_str choice = ls_json_string(json_array_get(choices, i));
        ls_rule(w, i ? ",\"%t\"" : "{\"any_of\":[\"%t\"", choice);
        possible &= is_bare(choice);
    }
    ls_rule(w, "]}");
    return possible;
}

static bool write_parameters(ls_rule_writer *w, const ls_rule_tool *tool) {
    static const char *const keywords[] = {"type", "properties", "required", "additionalProperties", NULL};
    const json_t *parameters = parameters_of(tool->function);
    json_t *properties = json_object_get(parameters, "properties");
    const ls_schema_types types = ls_types_of(parameters, parameters);
    bool possible = !parameters || (ls_has_only(parameters, keywords) && !types.string && !types.null);
    size_t required = 0;
    for (void *at = json_object_iter(properties); at && possible; at = json_object_iter_next(properties, at)) {
        const ls_str key = {json_object_iter_key(at), json_object_iter_key_len(at)};
        const bool must = is_required(parameters, key);
        required += must;
        ls_rule(w, ",{\"repeat\":[\"" LS_PARAMETER "%t>\\n\",", key);
        possible = is_bare(key) && write_value(w, tool, key, json_object_iter_value(at));
        ls_rule(w, ",\"\\n" LS_END_PARAMETER "\\n\"],\"min\":%r,\"max\":1}", ls_str_of(must ? "1" : "0"));
    }
    return possible && required == json_array_size(json_object_get(parameters, "required"));
}

static bool write_function(ls_rule_writer *w, const ls_rule_tool *tool) {
    ls_rule(w, "[\"" LS_FUNCTION "%t>\\n\"", tool->name);
    if (!tool->is_strict)
        ls_rule(w, ",{\"repeat\":[{\"regex\":\"" LS_PARAMETER "[^<>\\\\n]+>\\\\n\"}," ANY_VALUE
                   ",\"\\n" LS_END_PARAMETER "\\n\"]}");
    const bool possible = is_bare(tool->name) && (!tool->is_strict || write_parameters(w, tool));
    ls_rule(w, ",\"" LS_END_FUNCTION "\"]");
    return possible;
}

/* A string's pattern or length, say, is enforced only in JSON. Then all the tools are called in JSON, or else the model
 * would keep to those that it can call as it is used to. */
static void write_rules(ls_rule_writer *w) {
    const size_t start = w->text.length;
    if (ls_write_tagged_calls(w, write_function)) return;
    w->text.length = start;
    ls_format_tags.write_rules(w);
}

const ls_chat_format ls_format_elements = {.tools_marker = LS_FUNCTION, .write_rules = write_rules};
