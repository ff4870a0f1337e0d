#include "server/calls.h"

#include "server/json.h"
#include "server/schema.h"

#include <string.h>

#define SPACE " \t\r\n"
#define FUNCTION "<function="
#define END_FUNCTION "</function>"
#define PARAMETER "<parameter="
#define END_PARAMETER "</parameter>"

static span after(span s, size_t count) { return (span){s.text + count, s.length - count}; }

static span trimmed(span s) {
    while (s.length && s.text[0] && strchr(SPACE, s.text[0])) s = after(s, 1);
    while (s.length && s.text[s.length - 1] && strchr(SPACE, s.text[s.length - 1])) s.length--;
    return s;
}

static bool starts_with(span s, const char *word) {
    return s.length >= strlen(word) && memcmp(s.text, word, strlen(word)) == 0;
}

static bool ends_with(span s, const char *word) {
    return s.length >= strlen(word) && starts_with(after(s, s.length - strlen(word)), word);
}

static bool equals(span s, const char *word) { return s.length == strlen(word) && starts_with(s, word); }

/* ---- JSON ---- */

/* The text of a member of a valid object. Its numbers are then passed on as the model wrote them. */
static span find_member(span object, const char *name) {
    span value = {object.text + strspn(object.text, SPACE) + 1, 0};
    for (bool is_key = true, wanted = false;; is_key = !is_key) {
        value.text += value.length;
        value.text += strspn(value.text, SPACE ",:");
        json_error_t end;
        json_t *item = json_loadb(value.text, object.length - (size_t)(value.text - object.text),
                                  JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &end);
        if (!item) return (span){"{}", 2};
        if (is_key) wanted = is_word(item, name);
        json_decref(item);
        value.length = (size_t)end.position;
        if (wanted && !is_key) return value;
    }
}

static bool read_json(span text, tool_call *out) {
    problem ignored;
    json_t *call = parse_object(text.text, text.length, "", NULL, &ignored);
    const json_t *name = member(call, "name"), *given = member(call, "arguments");
    const bool valid =
        json_is_string(name) && (given ? json_is_object(given) || json_is_string(given) : json_object_size(call) == 1);
    if (valid) {
        const span arguments = json_is_string(given) ? (span){json_string_value(given), json_string_length(given)}
                                                     : find_member(text, "arguments");
        put(&out->name, json_string_value(name));
        put_bytes(&out->arguments, arguments.text, arguments.length);
    }
    json_decref(call);
    return valid;
}

/* ---- Elements ---- */

/* Takes "<opening=NAME>" from the start of the text. */
static bool take_name(span *text, const char *opening, buffer *name) {
    if (!starts_with(*text, opening)) return false;
    const span rest = after(*text, strlen(opening));
    const char *end = memchr(rest.text, '>', rest.length);
    if (!end || end == rest.text) return false;
    put_bytes(name, rest.text, (size_t)(end - rest.text));
    *text = after(rest, name->length + 1);
    return !name->failed;
}

/* A value is not escaped, so it ends at the first closing tag that a parameter or the end follows. */
static bool take_value(span *text, span *value) {
    for (size_t end = 0; end < text->length; end++) {
        if (!starts_with(after(*text, end), END_PARAMETER)) continue;
        const span rest = trimmed(after(*text, end + strlen(END_PARAMETER)));
        if (rest.length && !starts_with(rest, PARAMETER)) continue;
        *value = (span){text->text, end};
        *value = after(*value, starts_with(*value, "\n"));
        value->length -= ends_with(*value, "\n");
        *text = rest;
        return true;
    }
    return false;
}

static const json_t *find_parameters(const json_t *tools, const char *name) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = member(json_array_get(tools, i), "function");
        if (is_word(member(function, "name"), name)) return member(function, "parameters");
    }
    return NULL;
}

static bool is_json(span text) {
    json_t *value = outline_json(text.text, text.length).depth <= MAX_JSON_DEPTH
                        ? json_loadb(text.text, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                        : NULL;
    json_decref(value);
    return value;
}

/* The template shows earlier calls with Python's constants, so the model writes those too. */
static span as_json(span word) {
    static const char *const constants[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (equals(word, constants[i][0])) return (span){constants[i][1], strlen(constants[i][1])};
    return word;
}

static void put_value(buffer *out, span value, schema_types types) {
    const span word = as_json(trimmed(value));
    const bool is_text = !(types.null && equals(word, "null")) && (types.string || !types.other);
    if (is_text || !is_json(word))
        put_string(out, value.text, value.length);
    else
        put_bytes(out, word.text, word.length);
}

static bool take_parameter(span *text, const json_t *parameters, buffer *out) {
    buffer key = {0};
    span value;
    const bool valid = take_name(text, PARAMETER, &key) && take_value(text, &value);
    if (valid) {
        put_string(out, key.data, key.length);
        put(out, ": ");
        put_value(out, value, parameter_types(parameters, key.data));
    }
    buffer_release(&key);
    return valid;
}

static bool read_elements(span text, const json_t *tools, tool_call *out) {
    if (!ends_with(text, END_FUNCTION)) return false;
    text.length -= strlen(END_FUNCTION);
    if (!take_name(&text, FUNCTION, &out->name)) return false;
    const json_t *parameters = find_parameters(tools, out->name.data);
    put(&out->arguments, "{");
    for (text = trimmed(text); text.length;) {
        if (!take_parameter(&text, parameters, &out->arguments)) return false;
        if (text.length) put(&out->arguments, ", ");
    }
    put(&out->arguments, "}");
    return true;
}

static bool ends_in_value(span text) {
    if (ends_with(text, END_FUNCTION)) return false;
    for (size_t at = text.length; at-- > 0;) {
        if (starts_with(after(text, at), END_PARAMETER)) return false;
        if (starts_with(after(text, at), PARAMETER)) return true;
    }
    return false;
}

/* ---- Either ---- */

bool call_goes_on(span text) {
    text = trimmed(text);
    return starts_with(text, FUNCTION) ? ends_in_value(text) : outline_json(text.text, text.length).ends_in_string;
}

bool read_call(span text, const json_t *tools, tool_call *out) {
    return starts_with(trimmed(text), FUNCTION) ? read_elements(trimmed(text), tools, out) : read_json(text, out);
}
