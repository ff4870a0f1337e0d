#include "server/json.h"

#include "json/scan.h"
#include "json/tree.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef struct {
    size_t depth, values, containers;
} json_outline;

/* What one pass over the bytes can tell, whether or not they are JSON. */
static json_outline outline_json(const char *text, size_t length) {
    json_outline o = {0};
    bool in_string = false;
    for (size_t i = 0, depth = 0; i < length; i++) {
        const char c = text[i];
        if (c == '"') in_string = !in_string;
        if (in_string) {
            i += c == '\\';
            continue;
        }
        const bool opens = c == '[' || c == '{';
        o.containers += opens;
        o.values += opens || c == ',';
        if (opens && ++depth > o.depth) o.depth = depth;
        if ((c == ']' || c == '}') && depth) depth--;
    }
    return o;
}

size_t tree_bytes(const char *text, size_t length) {
    enum { BYTES_PER_VALUE = 128, BYTES_PER_CONTAINER = 192 }; /* jansson's: a node and its key; a table */
    const json_outline o = outline_json(text, length);
    return o.values > MAX_JSON_VALUES ? 0 : BYTES_PER_VALUE * o.values + BYTES_PER_CONTAINER * o.containers;
}

static bool check_limits(json_outline o, const char *what, const char *parameter, problem *p) {
    if (o.depth > MAX_JSON_DEPTH)
        return invalid(p, parameter, "%s is nested %zu deep, and the limit is %d; flatten it", what, o.depth,
                       MAX_JSON_DEPTH);
    if (o.values > MAX_JSON_VALUES)
        return refuse(p, HTTP_TOO_LARGE, "request_too_large", "%s has %zu values, and the limit is %d; send fewer",
                      what, o.values, MAX_JSON_VALUES);
    return true;
}

static ls_str without_mark(const char *text, size_t length) {
    const ls_str all = {text, length};
    return ls_str_starts_with(all, BYTE_ORDER_MARK) ? ls_str_slice(all, strlen(BYTE_ORDER_MARK), length) : all;
}

json_t *parse_object(const char *text, size_t length, const char *what, const char *parameter, problem *p) {
    if (!check_limits(outline_json(text, length), what, parameter, p)) return NULL;
    json_t *value;
    ls_json_fault fault;
    const ls_status status = ls_json_build(without_mark(text, length), LS_JSON_ROUNDED, &value, &fault, NULL);
    if (json_is_object(value)) return value;
    if (status == LS_ERR_MEMORY)
        (void)no_memory(p);
    else if (value)
        set_problem(p, HTTP_BAD_REQUEST, "invalid_json", parameter, "%s is JSON, but no object; put it in { }", what);
    else
        set_problem(p, HTTP_BAD_REQUEST, "invalid_json", parameter,
                    "%s cannot be read at line %zu, column %zu: %s; send a JSON object in UTF-8", what, fault.line,
                    fault.column, fault.cause);
    json_decref(value);
    return NULL;
}

string_view member_text(const char *text, size_t length, const char *key) {
    const ls_str found = ls_json_find_last_member(without_mark(text, length), key);
    return (string_view){found.data, found.length};
}

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

const char *find_word(const json_t *value, const char *const *words) {
    while (*words && !is_word(value, *words)) words++;
    return *words;
}

const char *type_of(const json_t *object) {
    const char *type = json_string_value(member(object, "type"));
    return type ? type : "";
}

string_view string_of(const json_t *value) {
    return (string_view){json_string_value(value), json_string_length(value)};
}

static int put_dumped(const char *text, size_t length, void *out) {
    put_bytes(out, text, length);
    return 0;
}

void put_json(buffer *out, const json_t *value) {
    if (json_dump_callback(value ? value : json_null(), put_dumped, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        out->failed = true;
}

written written_member(written object, const char *key) {
    json_t *value = member(object.value, key);
    return value ? (written){value, member_text(object.text.text, object.text.length, key)} : (written){0};
}

bool next_item(cursor *c) {
    if (c->count >= json_array_size(c->list.value)) return false;
    const char *const end = c->list.text.text + c->list.text.length;
    const char *const from = c->count ? c->item.text.text + c->item.text.length : c->list.text.text;
    ls_json_scan scan = {.rest = {from, (size_t)(end - from)}};
    ls_json_expect(&scan, c->count ? ',' : '[');
    const ls_str text = ls_json_take_value(&scan);
    c->item = (written){json_array_get(c->list.value, c->count++), {text.data, text.length}};
    return true;
}
