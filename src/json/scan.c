#include "json/scan.h"

#include "base/error.h"

#include <utf8proc.h>

enum { HEX_DIGITS = 4, HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00, SURROGATE_BITS = 10, FIRST_PAIRED = 0x10000 };
enum { REPLACEMENT = 0xFFFD };

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

static void advance(ls_str *text, size_t length) { *text = ls_str_slice(*text, length, text->length); }

static void fail(ls_json_scan *scan) {
    advance(&scan->rest, scan->rest.length);
    scan->failed = true;
}

char ls_json_peek(ls_json_scan *scan) {
    while (scan->rest.length && is_space(scan->rest.data[0])) advance(&scan->rest, 1);
    return scan->rest.length ? scan->rest.data[0] : 0;
}

bool ls_json_accept(ls_json_scan *scan, char mark) {
    if (ls_json_peek(scan) != mark) return false;
    advance(&scan->rest, 1);
    return true;
}

void ls_json_expect(ls_json_scan *scan, char mark) {
    if (!ls_json_accept(scan, mark)) fail(scan);
}

bool ls_json_more(ls_json_scan *scan, size_t index, char close) {
    if (ls_json_accept(scan, close)) return false;
    if (index) ls_json_expect(scan, ',');
    return !scan->failed;
}

/* What lies between a string's quotes. A backslash is never its last byte, unless escaped itself. */
static ls_str take_quoted(ls_json_scan *scan) {
    ls_json_expect(scan, '"');
    const ls_str text = scan->rest;
    for (size_t at = 0; at < text.length; at += 1 + (text.data[at] == '\\')) {
        if (text.data[at] != '"') continue;
        advance(&scan->rest, at + 1);
        return ls_str_slice(text, 0, at);
    }
    fail(scan);
    return scan->rest;
}

ls_str ls_json_take_value(ls_json_scan *scan) {
    ls_json_peek(scan);
    const ls_str start = scan->rest;
    for (size_t depth = 0; scan->rest.length;) {
        const char c = scan->rest.data[0];
        const bool closes = c == ']' || c == '}';
        if (!depth && (closes || c == ',' || is_space(c)))
            return ls_str_slice(start, 0, start.length - scan->rest.length);
        depth += c == '[' || c == '{';
        depth -= closes;
        if (c == '"')
            take_quoted(scan);
        else
            advance(&scan->rest, 1);
    }
    fail(scan);
    return scan->rest;
}

/* Takes "\uXXXX" and gives its value, or -1. */
static int32_t take_unit(ls_str *text) {
    if (text->length < strlen("\\u") + HEX_DIGITS || !ls_str_starts_with(*text, "\\u")) return -1;
    advance(text, strlen("\\u"));
    const int32_t unit = ls_str_hex(ls_str_slice(*text, 0, HEX_DIGITS));
    advance(text, HEX_DIGITS);
    return unit;
}

static bool is_surrogate(int32_t unit, int32_t first) { return unit >= first && unit - first < 1 << SURROGATE_BITS; }

/* Takes the escape that the text starts with and gives its character, or -1. */
static int32_t take_escape(ls_str *text, bool mends) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, text->data[1], sizeof letters - 1);
    if (letter) {
        advance(text, 2);
        return meanings[letter - letters];
    }
    const int32_t unit = take_unit(text), half = mends ? REPLACEMENT : -1;
    if (!is_surrogate(unit, HIGH_SURROGATE)) return is_surrogate(unit, LOW_SURROGATE) ? half : unit;
    ls_str rest = *text;
    const int32_t low = take_unit(&rest);
    if (!is_surrogate(low, LOW_SURROGATE)) return half;
    *text = rest;
    return FIRST_PAIRED + ((unit - HIGH_SURROGATE) << SURROGATE_BITS) + (low - LOW_SURROGATE);
}

ls_status ls_json_take_string(ls_json_scan *scan, ls_bytes *out, ls_error *err) {
    ls_str text = take_quoted(scan);
    out->length = 0;
    LS_TRY(ls_bytes_reserve(out, text.length + 1, err)); /* no escape is shorter than its character */
    uint8_t *bytes = out->data;
    while (text.length && !scan->failed) {
        if (text.data[0] != '\\') {
            bytes[out->length++] = (uint8_t)text.data[0];
            advance(&text, 1);
            continue;
        }
        const int32_t code = take_escape(&text, scan->mends);
        if (code < 0)
            fail(scan);
        else
            out->length += (size_t)utf8proc_encode_char(code, bytes + out->length);
    }
    return LS_OK;
}

size_t ls_json_take_index(ls_json_scan *scan, size_t limit) {
    const ls_str digits = ls_json_take_value(scan);
    size_t value = 0, at = 0;
    for (; at < digits.length && value < limit && digits.data[at] >= '0' && digits.data[at] <= '9'; at++)
        value = 10 * value + (size_t)(digits.data[at] - '0');
    if (at && at == digits.length && value < limit) return value;
    fail(scan);
    return 0;
}

static bool spells(ls_str quoted, const char *key) {
    for (; quoted.length && *key; key++) {
        int32_t code = (unsigned char)quoted.data[0];
        if (code == '\\')
            code = take_escape(&quoted, false);
        else
            advance(&quoted, 1);
        if (code != *key) return false;
    }
    return !quoted.length && !*key;
}

static ls_str find_member(ls_str object, const char *key, bool last) {
    ls_json_scan scan = {.rest = object};
    ls_str found = ls_str_slice(object, 0, 0);
    ls_json_expect(&scan, '{');
    for (size_t i = 0; (last || !found.length) && ls_json_more(&scan, i, '}'); i++) {
        const ls_str name = take_quoted(&scan);
        ls_json_expect(&scan, ':');
        const ls_str value = ls_json_take_value(&scan);
        if (spells(name, key)) found = value;
    }
    return found;
}

ls_str ls_json_find_member(ls_str object, const char *key) { return find_member(object, key, false); }
ls_str ls_json_find_last_member(ls_str object, const char *key) { return find_member(object, key, true); }

bool ls_json_nest(ls_json_nesting *n, char byte) {
    if (byte == '"' && !n->escaped) n->in_string = !n->in_string;
    n->escaped = n->in_string && byte == '\\' && !n->escaped;
    if (!n->in_string && (byte == '{' || byte == '[')) n->depth++;
    if (!n->in_string && (byte == '}' || byte == ']') && n->depth) n->depth--;
    return n->depth;
}
