#include "json/tree.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "json/scan.h"

#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

enum { MAX_DEPTH = 512, MAX_VALUES = 1 << 20 /* each takes up to 300 bytes, for as few as 3 of text */ };

#define DIGITS_KEY "\xFF" /* not UTF-8, so no text can spell it */

typedef struct {
    ls_json_scan scan;
    ls_json_mode mode;
    size_t values;
    ls_bytes text;     /* the last string or number, terminated */
    const char *at;    /* where that began */
    const char *cause; /* of a fault in the text. A failure without one is for lack of memory */
} builder;

static json_t *refuse(builder *b, const char *cause) {
    b->cause = cause;
    return NULL;
}

static char next_byte(builder *b) {
    const char c = ls_json_peek(&b->scan);
    if (!b->scan.failed) b->at = b->scan.rest.data;
    return c;
}

static bool take_mark(builder *b, char mark, const char *cause) {
    next_byte(b);
    return ls_json_accept(&b->scan, mark) || refuse(b, b->scan.rest.length ? cause : "it ends too soon");
}

static bool take_string(builder *b) {
    if (next_byte(b) != '"') return take_mark(b, '"', "a key in double quotes is expected");
    if (ls_json_take_string(&b->scan, &b->text, NULL) != LS_OK) return false;
    if (b->scan.failed) return refuse(b, "a string has a bad escape, or no end");
    for (const char *c = b->at; c < b->scan.rest.data; c++)
        if ((unsigned char)*c < ' ') return refuse(b, "a string has a control code that is not escaped");
    ((char *)b->text.data)[b->text.length] = '\0';
    return ls_utf8_valid_length(b->text.data, b->text.length) == b->text.length || refuse(b, "a string is not UTF-8");
}

static bool skip_digits(const char **c) {
    const size_t count = strspn(*c, "0123456789");
    *c += count;
    return count;
}

/* strtod takes much that JSON does not. */
static bool is_number(const char *c) {
    c += *c == '-';
    if (*c == '0')
        c++;
    else if (!skip_digits(&c))
        return false;
    if (*c == '.' && (c++, !skip_digits(&c))) return false;
    if (*c != 'e' && *c != 'E') return !*c;
    c += c[1] == '+' || c[1] == '-' ? 2 : 1;
    return skip_digits(&c) && !*c;
}

static json_t *keep_digits(const char *digits) {
    json_t *object = json_object();
    if (json_object_set_new_nocheck(object, DIGITS_KEY, json_string_nocheck(digits)) == 0) return object;
    json_decref(object);
    return NULL;
}

const char *ls_json_digits(const json_t *value) { return json_string_value(json_object_get(value, DIGITS_KEY)); }

static json_t *make_number(builder *b, const char *digits) {
    const bool is_whole = !strpbrk(digits, ".eE");
    errno = 0;
    const long long integer = is_whole ? strtoll(digits, NULL, 10) : 0;
    if (is_whole && errno != ERANGE) return json_integer(integer);
    /* The program around us may have chosen a locale with decimal commas. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return NULL;
    const locale_t theirs = uselocale(plain);
    errno = 0;
    const double real = strtod(digits, NULL);
    const bool is_lost = is_whole || isinf(real) || (real == 0 && errno == ERANGE);
    uselocale(theirs);
    freelocale(plain);
    if (is_lost && b->mode == LS_JSON_EXACT) return keep_digits(digits);
    if (isfinite(real)) return json_real(real);
    return b->mode == LS_JSON_STRICT ? refuse(b, "a number is too large") : json_real(copysign(DBL_MAX, real));
}

static json_t *take_word(builder *b) {
    static const char letters[] = "+-.0123456789Eaeflnrstu";
    const ls_str rest = b->scan.rest;
    ls_str word = {rest.data, 0};
    while (word.length < rest.length && memchr(letters, rest.data[word.length], sizeof letters - 1)) word.length++;
    b->scan.rest = ls_str_slice(rest, word.length, rest.length);
    if (ls_str_is(word, "true")) return json_true();
    if (ls_str_is(word, "false")) return json_false();
    if (ls_str_is(word, "null")) return json_null();

    b->text.length = 0;
    if (ls_bytes_append(&b->text, word.data, word.length, NULL) != LS_OK) return NULL;
    if (ls_bytes_append(&b->text, "", 1, NULL) != LS_OK) return NULL;
    const char *digits = b->text.data;
    if (!is_number(digits)) return refuse(b, rest.length ? "a value is expected" : "it ends too soon");
    return make_number(b, digits);
}

static json_t *take_value(builder *b, size_t depth);

static bool take_element(builder *b, json_t *list, size_t depth) {
    return json_array_append_new(list, take_value(b, depth)) == 0;
}

static bool take_member(builder *b, json_t *object, size_t depth) {
    if (!take_string(b)) return false;
    if (b->mode == LS_JSON_STRICT && strlen(b->text.data) != b->text.length) return refuse(b, "a key holds a NUL");
    const ls_bytes key = b->text;
    b->text = (ls_bytes){0};
    const bool ok = take_mark(b, ':', "a colon is expected") &&
                    json_object_setn_new_nocheck(object, key.data, key.length, take_value(b, depth)) == 0;
    ls_free(b->text.data);
    b->text = key;
    return ok;
}

static json_t *take_all(builder *b, json_t *into, char close, bool take(builder *, json_t *, size_t), size_t depth) {
    bool ok = into;
    for (size_t i = 0; ok && !ls_json_accept(&b->scan, close); i++)
        ok = (i == 0 || take_mark(b, ',', "a comma or a closing bracket is expected")) && take(b, into, depth + 1);
    if (!ok) json_decref(into);
    return ok ? into : NULL;
}

static json_t *take_value(builder *b, size_t depth) {
    const char first = next_byte(b);
    if (depth > MAX_DEPTH) return refuse(b, "it is nested more than 512 deep");
    if (++b->values > MAX_VALUES) return refuse(b, "it has more than 1048576 values");
    if (ls_json_accept(&b->scan, '[')) return take_all(b, json_array(), ']', take_element, depth);
    if (ls_json_accept(&b->scan, '{')) return take_all(b, json_object(), '}', take_member, depth);
    if (first != '"') return take_word(b);
    return take_string(b) ? json_stringn_nocheck(b->text.data, b->text.length) : NULL;
}

static ls_status build(ls_str *text, bool whole, ls_json_mode mode, json_t **out, ls_json_fault *fault, ls_error *err) {
    if (!text->length) text->data = "";
    builder b = {.scan = {.rest = *text, .mends = mode != LS_JSON_STRICT}, .mode = mode, .at = text->data};
    *out = take_value(&b, 0);
    ls_free(b.text.data);
    if (*out && whole && (next_byte(&b), b.scan.rest.length)) {
        json_decref(*out);
        *out = refuse(&b, "more follows its end");
    }
    if (*out) {
        *text = b.scan.rest;
        return LS_OK;
    }
    if (!b.cause) return ls_out_of_memory(err);
    if (fault) *fault = (ls_json_fault){1, 1, b.cause};
    for (const char *c = text->data; fault && c < b.at; c++) {
        fault->line += *c == '\n';
        fault->column = *c == '\n' ? 1 : fault->column + 1;
    }
    return LS_ERR_FORMAT;
}

ls_status ls_json_build(ls_str text, ls_json_mode mode, json_t **out, ls_json_fault *fault, ls_error *err) {
    return build(&text, true, mode, out, fault, err);
}

ls_status ls_json_build_first(ls_str *text, ls_json_mode mode, json_t **out, ls_json_fault *fault, ls_error *err) {
    return build(text, false, mode, out, fault, err);
}
