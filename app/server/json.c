#include "server/json.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

json_outline outline_json(const char *text, size_t length) {
    json_outline o = {0};
    for (size_t i = 0, depth = 0; i < length; i++) {
        const char c = text[i];
        if (c == '"') o.ends_in_string = !o.ends_in_string;
        if (o.ends_in_string) {
            i += c == '\\';
            continue;
        }
        const bool opens = c == '[' || c == '{';
        o.values += opens || c == ',';
        if (opens && ++depth > o.depth) o.depth = depth;
        if ((c == ']' || c == '}') && depth) depth--;
    }
    return o;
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

/* The first two are JSON by its grammar, which their senders may well point out. */
static const char *advice_for(const json_error_t *error) {
    if (json_error_code(error) == json_error_numeric_overflow)
        return "keep whole numbers under 2^63, and others finite";
    if (strstr(error->text, "invalid Unicode")) return "do not split a surrogate pair";
    return "send a JSON object in UTF-8";
}

json_t *parse_object(const char *text, size_t length, const char *what, const char *parameter, problem *p) {
    const size_t mark = strlen(BYTE_ORDER_MARK),
                 start = length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    if (!check_limits(outline_json(text, length), what, parameter, p)) return NULL;
    json_error_t error;
    json_t *value = json_loadb(length ? text + start : "", length - start, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (json_is_object(value)) return value;
    if (value)
        set_problem(p, HTTP_BAD_REQUEST, "invalid_json", parameter, "%s is JSON, but no object; put it in { }", what);
    else
        set_problem(p, HTTP_BAD_REQUEST, "invalid_json", parameter, "%s cannot be read at byte %d: %s; %s", what,
                    error.position, error.text, advice_for(&error));
    json_decref(value);
    return NULL;
}

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}
