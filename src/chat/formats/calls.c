#include "chat/formats/calls.h"

#include "base/error.h"
#include "base/memory.h"
#include "json/json.h"
#include "json/scan.h"
#include "json/tree.h"

#define FUNCTION "<function="
#define END_FUNCTION "</function>"
#define PARAMETER "<parameter="
#define END_PARAMETER "</parameter>"

static void put(ls_reply_parser *p, ls_bytes *out, const char *text) { ls_parser_append(p, out, ls_str_of(text)); }

/* False if it is empty or has a NUL. */
static bool put_terminated(ls_reply_parser *p, ls_bytes *out, ls_str text) {
    ls_parser_append(p, out, text);
    ls_parser_append(p, out, (ls_str){"", 1});
    return text.length && !memchr(text.data, '\0', text.length);
}

static ls_str skip_space(ls_str text) { return ls_str_after(text, ls_leading_space(text)); }

/* ---- JSON ---- */

/* Takes a value from the start of the text, for json_decref; or gives NULL. */
static json_t *take_json(ls_reply_parser *p, ls_str *text) {
    json_t *value = NULL;
    if (ls_json_build_first(text, LS_JSON_ROUNDED, &value, NULL, NULL) == LS_ERR_MEMORY)
        p->status = ls_out_of_memory(p->err);
    return value;
}

bool ls_is_json(ls_reply_parser *parser, ls_str text) {
    json_t *value = take_json(parser, &text);
    const bool valid = value && !skip_space(text).length;
    json_decref(value);
    return valid;
}

/* The arguments are passed on as they were written, so that no number is rounded. Some models put them in a string. */
static bool take_json_call(ls_reply_parser *p, ls_str *text, ls_bytes *out) {
    const ls_str written = *text;
    json_t *call = take_json(p, text);
    const json_t *given = json_object_get(call, "arguments");
    const ls_str arguments = json_is_object(given) ? ls_json_find_last_member(written, "arguments")
                             : given               ? ls_json_text(call, "arguments")
                                                   : ls_str_of(json_object_size(call) == 1 ? "{}" : "");
    const bool valid = (!json_is_string(given) || ls_is_json(p, arguments)) &&
                       put_terminated(p, out, ls_json_text(call, "name")) && put_terminated(p, out, arguments);
    json_decref(call);
    return valid;
}

/* ---- What a JSON Schema says about the type of an argument ---- */

enum { MOST_VISITS = 256 }; /* references may go round in circles */

typedef struct {
    const json_t *root;
    size_t visits;
    bool string, null, other;
} schema_types;

static bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

static void add_type(schema_types *t, const json_t *name) {
    if (json_is_string(name))
        *(is_word(name, "string") ? &t->string : is_word(name, "null") ? &t->null : &t->other) = true;
}

static void add_value(schema_types *t, const json_t *value) {
    if (value) *(json_is_string(value) ? &t->string : json_is_null(value) ? &t->null : &t->other) = true;
}

/* Follows a reference within the schema, such as "#/$defs/place". */
static const json_t *referred_to(const json_t *schema, const char *pointer) {
    if (!pointer || *pointer++ != '#') return NULL;
    for (size_t length; *pointer == '/'; pointer += length) {
        length = strcspn(++pointer, "/");
        schema = json_object_getn(schema, pointer, length);
    }
    return schema;
}

/* NOLINTNEXTLINE(misc-no-recursion): the visits are counted */
static void find_types(schema_types *t, const json_t *schema) {
    static const char *const lists[] = {"anyOf", "oneOf", "allOf"};
    if (!schema || ++t->visits > MOST_VISITS) return;
    const json_t *types = json_object_get(schema, "type"), *values = json_object_get(schema, "enum");
    add_type(t, types);
    for (size_t i = 0; i < json_array_size(types); i++) add_type(t, json_array_get(types, i));
    add_value(t, json_object_get(schema, "const"));
    for (size_t i = 0; i < json_array_size(values); i++) add_value(t, json_array_get(values, i));
    t->other |= ls_json_member(schema, "properties") || ls_json_member(schema, "items");
    find_types(t, referred_to(t->root, json_string_value(json_object_get(schema, "$ref"))));
    for (size_t list = 0; list < LS_COUNT(lists); list++) {
        const json_t *forms = json_object_get(schema, lists[list]);
        for (size_t i = 0; i < json_array_size(forms); i++) find_types(t, json_array_get(forms, i));
    }
}

static const json_t *find_parameters(const json_t *tools, ls_str name) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *wrapped = json_object_get(tool, "function");
        const json_t *function = wrapped ? wrapped : tool;
        if (ls_str_equal(ls_json_text(function, "name"), name)) return json_object_get(function, "parameters");
    }
    return NULL;
}

static const json_t *find_property(const json_t *parameters, ls_str key) {
    return json_object_getn(json_object_get(parameters, "properties"), key.data, key.length);
}

/* ---- Elements ---- */

static bool take(ls_str *text, const char *word) {
    if (!ls_str_starts_with(*text, word)) return false;
    *text = ls_str_after(*text, strlen(word));
    return true;
}

/* Takes "<opening=NAME>" from the start of the text. */
static bool take_name(ls_str *text, const char *opening, ls_str *name) {
    if (!take(text, opening)) return false;
    size_t length = 0;
    while (length < text->length && !strchr("<>\n", text->data[length])) length++;
    *name = ls_str_slice(*text, 0, length);
    *text = ls_str_after(*text, length);
    return length && take(text, ">");
}

static bool ends_function(ls_str text) {
    return take(&text, END_FUNCTION) && (!skip_space(text).length || ls_str_starts_with(skip_space(text), FUNCTION));
}

static bool starts_element(ls_str text) {
    return take(&text, FUNCTION) || take(&text, LS_TOOL_CALL) || take(&text, "<parameter ");
}

/* A value is not escaped, so it ends at the first closing tag that a parameter or the function's end follows. If that
 * tag was left out, it ends at a line that starts another of the tool's parameters. Where its end is in doubt, it must
 * have no line that may start a call or a parameter. */
static bool take_value(ls_str *text, const json_t *parameters, ls_str *value) {
    bool in_doubt = false, has_element = false;
    for (size_t end = 0; end < text->length; end++) {
        const bool starts_line = !end || text->data[end - 1] == '\n';
        ls_str rest = ls_str_after(*text, end), next = rest, key;
        if (take(&rest, END_PARAMETER)) {
            rest = skip_space(rest);
            if (!ls_str_starts_with(rest, PARAMETER) && !ends_function(rest)) {
                in_doubt = true;
                has_element |= starts_element(rest);
                continue;
            }
        } else if (starts_line && take_name(&next, PARAMETER, &key)) {
            if (!find_property(parameters, key)) return false;
            in_doubt = true;
        } else {
            has_element |= starts_line && starts_element(rest);
            continue;
        }
        if (in_doubt && has_element) return false;
        *value = ls_str_slice(*text, 0, end);
        take(value, "\n");
        value->length -= ls_str_ends_with(*value, "\n");
        *text = rest;
        return true;
    }
    return false;
}

static int append_dumped(const char *text, size_t length, void *out) {
    return ls_bytes_append(out, text, length, NULL) == LS_OK ? 0 : -1;
}

static void put_string(ls_reply_parser *p, ls_bytes *out, ls_str text) {
    json_t *string = json_stringn(text.data, text.length);
    if (!string || json_dump_callback(string, append_dumped, out, JSON_ENCODE_ANY) != 0)
        p->status = ls_out_of_memory(p->err);
    json_decref(string);
}

/* The template shows earlier calls with Python's constants, so the model writes those too. */
static ls_str as_json(ls_str word) {
    static const char *const constants[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < LS_COUNT(constants); i++)
        if (ls_str_is(word, constants[i][0])) return ls_str_of(constants[i][1]);
    return word;
}

/* `seen` is an object of the call's earlier keys. */
static bool take_parameter(ls_reply_parser *p, ls_str *text, const json_t *parameters, json_t *seen, ls_bytes *out) {
    ls_str key, value;
    if (!take_name(text, PARAMETER, &key) || json_object_getn(seen, key.data, key.length) ||
        !take_value(text, parameters, &value))
        return false;
    if (json_object_setn_new_nocheck(seen, key.data, key.length, json_true()) != 0)
        p->status = ls_out_of_memory(p->err);
    schema_types types = {.root = parameters};
    find_types(&types, find_property(parameters, key));
    const ls_str word = as_json(ls_trim_space(value));
    const bool is_text = !(types.null && ls_str_is(word, "null")) && (types.string || !types.other);
    put_string(p, out, key);
    put(p, out, ": ");
    if (is_text || !ls_is_json(p, word))
        put_string(p, out, value);
    else
        ls_parser_append(p, out, word);
    return true;
}

static bool take_elements(ls_reply_parser *p, ls_str *text, ls_bytes *out) {
    ls_str name, rest = ls_str_of(p->options->tools);
    if (!take_name(text, FUNCTION, &name)) return false;
    json_t *tools = take_json(p, &rest), *seen = json_object();
    if (!json_is_array(tools) && p->status == LS_OK)
        p->status = ls_fail(p->err, LS_ERR_ARGUMENT, "the tools cannot be read; pass a JSON array");
    bool valid = put_terminated(p, out, name);
    put(p, out, "{");
    *text = skip_space(*text);
    for (bool first = true; valid && !take(text, END_FUNCTION); first = false) {
        if (!first) put(p, out, ", ");
        valid = take_parameter(p, text, find_parameters(tools, name), seen, out);
    }
    json_decref(seen);
    json_decref(tools);
    return valid && put_terminated(p, out, ls_str_of("}"));
}

/* ---- Either ---- */

ls_call_start ls_call_starts(ls_str text) {
    text = skip_space(text);
    if (ls_str_may_become(text, FUNCTION)) return LS_CALL_MAYBE;
    return ls_str_starts_with(text, "{") || ls_str_starts_with(text, FUNCTION) ? LS_CALL_YES : LS_CALL_NO;
}

/* No JSON string has a line break, so one that lacks its closing quote ends there. */
bool ls_call_find_end(ls_call_scan *scan, ls_str text, size_t *end) {
    const bool is_json = ls_str_starts_with(skip_space(ls_str_after(text, scan->start)), "{");
    for (; (*end = scan->start + scan->scanned) < text.length; scan->scanned++) {
        const ls_str rest = ls_str_after(text, *end);
        const char c = *rest.data;
        if (is_json && (c == '"' || c == '\n')) scan->in_value = c == '"' && !scan->in_value;
        if (is_json && c == '\\' && scan->in_value) scan->scanned++;
        if (c != '<') continue;
        const bool is_tag = ls_str_starts_with(rest, LS_END_TOOL_CALL) || ls_str_starts_with(rest, LS_TOOL_CALL);
        if (!is_tag && rest.length < strlen(END_PARAMETER)) return false; /* no tag is longer */
        if (!is_json && ls_str_starts_with(rest, PARAMETER)) scan->in_value = true;
        if (!is_json && ls_str_starts_with(rest, END_PARAMETER)) scan->in_value = false;
        if (is_tag && !scan->in_value) return true;
        if (is_tag && !is_json && ls_str_ends_with(ls_trim_space(ls_str_slice(text, 0, *end)), END_FUNCTION))
            return true;
    }
    return false;
}

bool ls_calls_read(ls_reply_parser *parser, ls_str text, ls_bytes *calls) {
    for (text = skip_space(text); text.length; text = skip_space(text))
        if (!(*text.data == '{' ? take_json_call : take_elements)(parser, &text, calls)) return false;
    return parser->status == LS_OK;
}

void ls_calls_emit(ls_reply_parser *parser, const ls_bytes *calls) {
    for (size_t at = 0; at < calls->length;) {
        const char *name = (const char *)calls->data + at;
        const ls_str arguments = ls_str_of(name + strlen(name) + 1);
        parser->emit(parser->user, LS_PART_CALL, arguments, name);
        at += strlen(name) + arguments.length + 2;
    }
}
