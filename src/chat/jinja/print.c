/* Python's repr() and JSON have the same structure, so one printer writes both. */
#include "chat/jinja/print.h"

#include "chat/jinja/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

enum { DELETE = 0x7F, LAST_OF_BASIC_PLANE = 0xFFFF, HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00 };

enum { FLOAT_STEPS = 1000 }; /* its shortest digits are found by trial */

const jinja_json_style ls_jinja_one_line = {.comma = {.data = ", ", .length = 2}, .colon = {.data = ": ", .length = 2}};

typedef struct {
    jinja_run *run;
    jinja_buffer *out;
    const jinja_json_style *style;
    bool json;
    size_t level;
} printer;

static void put(printer *p, const char *text) { ls_jinja_put_bytes(p->run, p->out, ls_str_of(text), true); }

static void put_hex_escape(printer *p, char letter, int digits, uint32_t code) {
    char escape[sizeof "\\U00000000"];
    snprintf(escape, sizeof escape, "\\%c%0*" PRIx32, letter, digits, code);
    put(p, escape);
}

static void put_code(printer *p, uint32_t code) {
    if (!p->json && code <= UINT8_MAX) {
        put_hex_escape(p, 'x', 2, code);
    } else if (code <= LAST_OF_BASIC_PLANE) {
        put_hex_escape(p, 'u', 4, code);
    } else if (!p->json) {
        put_hex_escape(p, 'U', 8, code);
    } else {
        const uint32_t offset = code - LAST_OF_BASIC_PLANE - 1;
        put_hex_escape(p, 'u', 4, HIGH_SURROGATE + (offset >> 10));
        put_hex_escape(p, 'u', 4, LOW_SURROGATE + (offset & 0x3FF));
    }
}

static bool is_printable(const printer *p, uint32_t code) {
    if (code < DELETE) return code >= ' ';
    if (p->json) return !p->style->ensure_ascii;
    const utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS; /* then come spaces and controls */
}

/* What follows the backslash, or NUL if the character has no short escape. */
static char escape_letter(const printer *p, uint32_t code, char quote) {
    switch (code) {
    case '\\': return '\\';
    case '\n': return 'n';
    case '\r': return 'r';
    case '\t': return 't';
    case '\b': return p->json ? 'b' : '\0';
    case '\f': return p->json ? 'f' : '\0';
    default: return code == (uint32_t)quote ? quote : '\0';
    }
}

static void put_quoted(printer *p, jinja_text text) {
    ls_jinja_spend(p->run, text.length);
    const bool doubled = p->json || (memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length));
    const char *quote = doubled ? "\"" : "'";
    put(p, quote);
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        const ls_character c = ls_jinja_character(text, at);
        const char escape[] = {'\\', escape_letter(p, c.code, *quote), '\0'};
        at += c.length;
        if (!escape[1] && is_printable(p, c.code)) continue;
        ls_jinja_put(p->run, p->out, jinja_cut(text, done, at - c.length));
        done = at;
        if (escape[1])
            put(p, escape);
        else
            put_code(p, c.code);
    }
    ls_jinja_put(p->run, p->out, jinja_cut(text, done, text.length));
    put(p, quote);
}

static void put_number(printer *p, jinja_value number) {
    char text[JINJA_NUMBER_SIZE];
    if (number.kind == JINJA_INTEGER) {
        snprintf(text, sizeof text, "%" PRId64, number.integer);
    } else if (isnan(number.real)) {
        snprintf(text, sizeof text, "%s", p->json ? "NaN" : "nan");
    } else if (isinf(number.real)) {
        snprintf(text, sizeof text, "%s%s", number.real < 0 ? "-" : "", p->json ? "Infinity" : "inf");
    } else {
        ls_jinja_spend(p->run, FLOAT_STEPS);
        ls_jinja_format_float(text, number.real);
    }
    put(p, text);
}

static void put_line_break(printer *p) {
    if (!p->style->indent) return;
    put(p, "\n");
    ls_jinja_spend(p->run, p->level);
    for (size_t i = 0; i < p->level; i++) ls_jinja_put(p->run, p->out, *p->style->indent);
}

static void put_value(printer *p, jinja_value value);

/* JSON's keys are always strings. */
static void put_entry(printer *p, jinja_items pair) {
    const bool needs_quotes = p->json && pair.at[0].kind != JINJA_STRING;
    if (needs_quotes) put(p, "\"");
    put_value(p, pair.at[0]);
    if (needs_quotes) put(p, "\"");
    ls_jinja_put(p->run, p->out, p->style->colon);
    put_value(p, pair.at[1]);
}

static void put_items(printer *p, const char *open, jinja_items items, bool are_entries, const char *close) {
    ls_jinja_enter(p->run);
    put(p, open);
    p->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i) ls_jinja_put(p->run, p->out, p->style->comma);
        put_line_break(p);
        if (are_entries)
            put_entry(p, items.at[i].items);
        else
            put_value(p, items.at[i]);
    }
    p->level--;
    if (items.count) put_line_break(p);
    put(p, close);
    ls_jinja_leave(p->run);
}

static void put_dict(printer *p, const jinja_dict *dict) {
    jinja_items entries = jinja_sequence(JINJA_LIST, ls_jinja_pairs(p->run, dict)).items;
    if (p->style->sort_keys)
        entries = jinja_sequence(JINJA_LIST, ls_jinja_sort(p->run, entries, dict->keys.at, false)).items;
    put_items(p, "{", entries, true, "}");
}

static void put_value(printer *p, jinja_value value) {
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    ls_jinja_spend(p->run, 1);
    if (value.kind == JINJA_STRING)
        put_quoted(p, value.text);
    else if (value.kind == JINJA_NONE)
        put(p, p->json ? "null" : "None");
    else if (value.kind == JINJA_BOOLEAN)
        put(p, truths[p->json][value.integer]);
    else if (value.kind == JINJA_FLOAT && value.digits)
        put(p, value.digits);
    else if (jinja_is_number(value))
        put_number(p, value);
    else if (value.kind == JINJA_TUPLE && !p->json)
        put_items(p, "(", value.items, false, value.items.count == 1 ? ",)" : ")");
    else if (jinja_has_items(value))
        put_items(p, "[", value.items, false, "]");
    else if (value.kind == JINJA_DICT)
        put_dict(p, value.dict);
    else if (value.kind == JINJA_UNDEFINED && !p->json)
        put(p, "Undefined");
    else
        ls_jinja_wrong_type(p->run, value, "something to print");
}

static jinja_text print(jinja_run *run, jinja_value value, const jinja_json_style *style, bool json) {
    printer p = {.run = run, .out = ls_jinja_new_buffer(run), .style = style, .json = json};
    put_value(&p, value);
    return ls_jinja_buffer_text(p.out);
}

jinja_text ls_jinja_str(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING) return value.text;
    if (value.kind == JINJA_UNDEFINED) return jinja_own_text(ls_str_of(""));
    return print(run, value, &ls_jinja_one_line, false);
}

jinja_text ls_jinja_json(jinja_run *run, jinja_value value, const jinja_json_style *style) {
    return print(run, value, style, true);
}

jinja_text ls_jinja_join(jinja_run *run, jinja_items items, jinja_text separator) {
    ls_jinja_spend(run, items.count);
    jinja_buffer *out = ls_jinja_new_buffer(run);
    for (size_t i = 0; i < items.count; i++) {
        if (i) ls_jinja_put(run, out, separator);
        ls_jinja_put(run, out, ls_jinja_str(run, items.at[i]));
    }
    return ls_jinja_buffer_text(out);
}

static jinja_value value_at(jinja_run *run, jinja_items values, size_t index) {
    if (index >= values.count) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a format has more fields than values");
    return values.at[index];
}

jinja_text ls_jinja_format_percent(jinja_run *run, jinja_text format, jinja_items values) {
    ls_jinja_spend(run, format.length);
    jinja_buffer *out = ls_jinja_new_buffer(run);
    size_t used = 0;
    for (size_t at = 0; at < format.length; at++) {
        const bool is_field = format.data[at] == '%' && at + 1 < format.length && format.data[++at] != '%';
        if (!is_field)
            ls_jinja_put(run, out, jinja_cut(format, at, at + 1));
        else if (format.data[at] == 's')
            ls_jinja_put(run, out, ls_jinja_str(run, value_at(run, values, used++)));
        else if (format.data[at] == 'd')
            ls_jinja_put(run, out,
                         ls_jinja_str(run, jinja_integer(ls_jinja_expect_integer(run, value_at(run, values, used++)))));
        else
            ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "a format's fields are not supported beyond %%s and %%d");
    }
    if (used < values.count) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a format has more values than fields");
    return ls_jinja_buffer_text(out);
}

/* `field` is what lies between braces: a number or a name. */
static jinja_value named_value(jinja_run *run, jinja_text field, jinja_items values, const jinja_dict *named) {
    jinja_value index;
    if (ls_jinja_read_number(run, jinja_str(field), true, &index) == field.length)
        return value_at(run, values, (size_t)ls_jinja_expect_integer(run, index));
    const jinja_value *found = ls_jinja_look_up(run, named, jinja_string(field));
    if (!found) ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "the format field `%.*s` is not supported", LS_STR_ARGS(field));
    return *found;
}

jinja_text ls_jinja_format_braces(jinja_run *run, jinja_text format, jinja_items values, const jinja_dict *named) {
    ls_jinja_spend(run, format.length);
    jinja_buffer *out = ls_jinja_new_buffer(run);
    for (size_t at = 0, used = 0; at < format.length; at++) {
        const char c = format.data[at];
        const bool is_brace = c == '{' || c == '}',
                   is_doubled = is_brace && at + 1 < format.length && format.data[at + 1] == c;
        if (!is_brace || is_doubled) {
            at += is_doubled;
            ls_jinja_put(run, out, jinja_cut(format, at, at + 1));
            continue;
        }
        const char *close = c == '{' ? memchr(format.data + at, '}', format.length - at) : NULL;
        if (!close) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a format has a single `%c`", c);
        const jinja_text field = jinja_cut(format, at + 1, (size_t)(close - format.data));
        ls_jinja_put(
            run, out,
            ls_jinja_str(run, field.length ? named_value(run, field, values, named) : value_at(run, values, used++)));
        at += field.length + 1;
    }
    return ls_jinja_buffer_text(out);
}
