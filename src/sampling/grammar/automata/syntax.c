/* What other dialects read differently from ECMA-262, such as \A, [[:alpha:]] and a{,2}, is refused. */
#include "sampling/grammar/automata/syntax.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { MOST_REPEATS = 100000 };

typedef struct {
    ls_compiler *c;
    ls_str rest;
} parser;

static _Noreturn void malformed(const parser *p, const char *cause) {
    ls_refuse(p->c, LS_ERR_ARGUMENT, "the regular expression has %s; correct it", cause);
}

static _Noreturn void unsupported(const parser *p, const char *what) {
    ls_refuse(p->c, LS_ERR_UNSUPPORTED, "%s in a regular expression cannot be enforced; rewrite it without", what);
}

static void skip(parser *p, size_t bytes) { p->rest = ls_str_slice(p->rest, bytes, p->rest.length); }
static bool sees(const parser *p, const char *text) { return ls_str_starts_with(p->rest, text); }

static bool take(parser *p, const char *text) {
    const bool found = sees(p, text);
    if (found) skip(p, strlen(text));
    return found;
}

static uint32_t take_character(parser *p) {
    if (!p->rest.length) malformed(p, "an unfinished escape or [class]");
    const ls_character character = ls_utf8_first(p->rest.data, p->rest.length);
    skip(p, character.length);
    return character.code;
}

/* Takes the text up to a closing mark, and the mark. */
static ls_str take_until(parser *p, char mark) {
    const char *end = memchr(p->rest.data, mark, p->rest.length);
    if (!end) malformed(p, "an unclosed name");
    const ls_str text = {p->rest.data, (size_t)(end - p->rest.data)};
    skip(p, text.length + 1);
    return text;
}

/* ---- Sets ---- */

ls_regex *ls_regex_new(ls_compiler *c, ls_regex_kind kind) {
    ls_regex *tree = LS_NEW(c, temporary, ls_regex, 1);
    *tree = (ls_regex){kind, .parts.arena = &c->temporary};
    return tree;
}

/* Joins it to the last range if they touch. */
static void add_range(ls_compiler *c, ls_regex *set, uint32_t first, uint32_t end) {
    ls_range *last = set->parts.count ? set->parts.items[set->parts.count - 1] : NULL;
    if (last && first >= last->first && first <= last->end) {
        last->end = LS_MAX(last->end, end);
    } else if (first < end) {
        ls_range *range = LS_NEW(c, temporary, ls_range, 1);
        *range = (ls_range){first, end};
        ls_list_add(c, &set->parts, range);
    }
}

ls_regex *ls_regex_range(ls_compiler *c, uint32_t first, uint32_t end) {
    ls_regex *set = ls_regex_new(c, LS_REGEX_SET);
    add_range(c, set, first, end);
    return set;
}

static void add_set(ls_compiler *c, ls_regex *set, const ls_regex *more) {
    for (size_t i = 0; i < more->parts.count; i++) {
        const ls_range *range = more->parts.items[i];
        add_range(c, set, range->first, range->end);
    }
}

static ls_regex *inverse_if(ls_compiler *c, bool inverts, ls_regex *set) {
    if (!inverts) return set;
    ls_regex *inverse = ls_regex_new(c, LS_REGEX_SET);
    uint32_t from = 0;
    for (size_t i = 0; i < set->parts.count; i++) {
        const ls_range *range = set->parts.items[i];
        add_range(c, inverse, from, range->first);
        from = range->end;
    }
    add_range(c, inverse, from, LS_PAST_UNICODE);
    return inverse;
}

/* From pairs of a first and a last character, which end with 0. */
static ls_regex *set_of(ls_compiler *c, const uint16_t *pairs) {
    ls_regex *set = ls_regex_new(c, LS_REGEX_SET);
    for (; *pairs; pairs += 2) add_range(c, set, pairs[0], pairs[1] + 1U);
    return set;
}

static const uint16_t digits[] = {'0', '9', 0}, word_characters[] = {'0', '9', 'A', 'Z', '_', '_', 'a', 'z', 0};
static const uint16_t line_ends[] = {'\n', '\n', '\r', '\r', 0x2028, 0x2029, 0};
static const uint16_t spaces[] = {'\t',   '\r',   ' ',    ' ',    0xA0,   0xA0,   0x1680,
                                  0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
                                  0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF, 0};

static ls_regex *take_category(parser *p) {
    ls_str name = take(p, "{") ? take_until(p, '}') : ls_str_of("");
    if (ls_str_is(name, "Letter")) name.length = 1;
    ls_regex *set = ls_regex_new(p->c, LS_REGEX_SET);
    ls_spend(p->c, LS_PAST_UNICODE);
    for (uint32_t code = 0; (name.length == 1 || name.length == 2) && code < LS_PAST_UNICODE; code++) {
        const char *category = utf8proc_category_string((utf8proc_int32_t)code);
        if (category[0] == name.data[0] && (name.length == 1 || category[1] == name.data[1]))
            add_range(p->c, set, code, code + 1);
    }
    if (!set->parts.count) unsupported(p, "a \\p{...} that is not a general category, such as L or Nd,");
    return set;
}

static uint32_t code_of(const parser *p, ls_str hex) {
    const int32_t code = hex.length && hex.length <= 6 ? ls_str_hex(hex) : -1;
    if (code < 0 || code >= LS_PAST_UNICODE) malformed(p, "a bad \\x or \\u escape");
    return (uint32_t)code;
}

static uint32_t take_hex(parser *p, size_t count) {
    const uint32_t code = code_of(p, (ls_str){p->rest.data, count <= p->rest.length ? count : 0});
    skip(p, count);
    return code;
}

static uint32_t take_unicode(parser *p) {
    if (take(p, "{")) return code_of(p, take_until(p, '}'));
    const uint32_t code = take_hex(p, 4);
    parser after = *p;
    if (code < LS_FIRST_SURROGATE || code >= LS_FIRST_LOW_SURROGATE || !take(&after, "\\u")) return code;
    const uint32_t low = sees(&after, "{") ? 0 : take_hex(&after, 4);
    if (low < LS_FIRST_LOW_SURROGATE || low >= LS_PAST_SURROGATES) return code;
    *p = after;
    return ls_join_surrogates(code, low);
}

static bool is_digit(uint32_t code) { return code >= '0' && code <= '9'; }
static bool is_letter(uint32_t code) { return (code | 0x20) >= 'a' && (code | 0x20) <= 'z'; }
static bool sees_digit(const parser *p) { return p->rest.length && is_digit((uint8_t)*p->rest.data); }

static uint32_t escaped_character(parser *p, uint32_t letter, bool in_class) {
    static const char letters[] = "tnvfr";
    if (letter == 'x') return take_hex(p, 2);
    if (letter == 'u') return take_unicode(p);
    if (letter == '0' && !sees_digit(p)) return 0;
    if (letter == 'b' && in_class) return '\b';
    if (letter == 'c' && p->rest.length && is_letter((uint8_t)*p->rest.data)) return take_character(p) % 32;
    if (!is_letter(letter) && !is_digit(letter)) return letter;
    const char *control = strchr(letters, (int)letter), spelling[] = {'\\', (char)letter, '\0'};
    if (!control) unsupported(p, is_digit(letter) || letter == 'k' ? "a back-reference" : spelling);
    return '\t' + (uint32_t)(control - letters);
}

/* A character, or an escape. */
static ls_regex *take_member(parser *p, bool in_class) {
    uint32_t code = take_character(p);
    if (code == '\\') {
        code = take_character(p);
        const uint32_t small = code | 0x20;
        const uint16_t *pairs = small == 'd' ? digits : small == 'w' ? word_characters : small == 's' ? spaces : NULL;
        if (pairs || small == 'p')
            return inverse_if(p->c, code != small, pairs ? set_of(p->c, pairs) : take_category(p));
        code = escaped_character(p, code, in_class);
    }
    return ls_regex_range(p->c, code, code + 1);
}

static const ls_range *only_character(const ls_regex *set) {
    const ls_range *range = set->parts.count == 1 ? set->parts.items[0] : NULL;
    return range && range->end == range->first + 1 ? range : NULL;
}

static int by_first(const void *a, const void *b) {
    return (int)(*(const ls_range *const *)a)->first - (int)(*(const ls_range *const *)b)->first;
}

static ls_regex *take_class(parser *p) {
    const bool inverts = take(p, "^");
    ls_regex *members = ls_regex_new(p->c, LS_REGEX_SET), *set = ls_regex_new(p->c, LS_REGEX_SET);
    while (!take(p, "]")) {
        if (sees(p, "[:") && p->rest.length > 2 && is_letter((uint8_t)p->rest.data[2])) unsupported(p, "a [:class:]");
        const ls_regex *low = take_member(p, true);
        add_set(p->c, members, low);
        if (sees(p, "-]") || !take(p, "-")) continue;
        const ls_regex *high = take_member(p, true);
        add_set(p->c, members, high);
        const ls_range *from = only_character(low), *to = only_character(high);
        if (from && to && from->first > to->first) malformed(p, "a range that runs backwards");
        add_range(p->c, members, from && to ? from->first : '-', from && to ? to->end : '-' + 1);
    }
    ls_spend(p->c, 16 * members->parts.count);
    if (members->parts.count) qsort(members->parts.items, members->parts.count, sizeof(void *), by_first);
    add_set(p->c, set, members);
    return inverse_if(p->c, inverts, set);
}

/* ---- Expressions ---- */

static uint32_t take_count(parser *p) {
    uint32_t count = 0;
    while (sees_digit(p))
        if ((count = 10 * count + take_character(p) - '0') > MOST_REPEATS) unsupported(p, "a count above 100000");
    return count;
}

/* A brace that starts no count is an ordinary character. */
static bool take_quantifier(parser *p, uint32_t *least, uint32_t *most) {
    *least = sees(p, "+");
    *most = sees(p, "?") ? 1 : LS_UNBOUNDED;
    if (take(p, "*") || take(p, "+") || take(p, "?")) return true;
    parser after = *p;
    if (take(&after, "{,") && sees_digit(&after)) unsupported(p, "{,n} for {0,n}");
    after = *p;
    if (!take(&after, "{") || !sees_digit(&after)) return false;
    *least = *most = take_count(&after);
    if (take(&after, ",")) *most = sees_digit(&after) ? take_count(&after) : LS_UNBOUNDED;
    if (!take(&after, "}")) return false;
    if (*least > *most) malformed(p, "a count that runs backwards");
    *p = after;
    return true;
}

static ls_regex *take_choice(parser *p);

static ls_regex *wrap(ls_compiler *c, ls_regex_kind kind, const ls_regex *part) {
    ls_regex *tree = ls_regex_new(c, kind);
    ls_list_add(c, &tree->parts, part);
    return tree;
}

static ls_regex *take_group(parser *p) {
    if (sees(p, "?<=") || sees(p, "?<!")) unsupported(p, "a lookbehind");
    const ls_regex_kind kind = take(p, "?=") ? LS_REGEX_AHEAD : take(p, "?!") ? LS_REGEX_NOT_AHEAD : LS_REGEX_SEQUENCE;
    if (kind == LS_REGEX_SEQUENCE && (take(p, "?<") || take(p, "?P<")))
        take_until(p, '>');
    else if (kind == LS_REGEX_SEQUENCE && !take(p, "?:") && sees(p, "?"))
        unsupported(p, "a flag such as (?i)");
    ls_regex *tree = take_choice(p);
    if (!take(p, ")")) malformed(p, "an unclosed group");
    return kind == LS_REGEX_SEQUENCE ? tree : wrap(p->c, kind, tree);
}

static ls_regex *take_atom(parser *p) {
    uint32_t least, most;
    if (take_quantifier(p, &least, &most)) malformed(p, "a quantifier with nothing to repeat");
    if (take(p, "^")) return ls_regex_new(p->c, LS_REGEX_START);
    if (take(p, "$")) return ls_regex_new(p->c, LS_REGEX_END);
    if (take(p, ".")) return inverse_if(p->c, true, set_of(p->c, line_ends));
    return take(p, "(") ? take_group(p) : take(p, "[") ? take_class(p) : take_member(p, false);
}

static ls_regex *take_sequence(parser *p) {
    ls_regex *sequence = ls_regex_new(p->c, LS_REGEX_SEQUENCE);
    while (p->rest.length && !sees(p, "|") && !sees(p, ")")) {
        ls_regex *part = take_atom(p);
        uint32_t least, most;
        if (take_quantifier(p, &least, &most)) {
            part = wrap(p->c, LS_REGEX_REPEAT, part);
            part->least = least;
            part->most = most;
            take(p, "?"); /* a lazy one matches the same texts */
        }
        ls_list_add(p->c, &sequence->parts, part);
    }
    return sequence;
}

static ls_regex *take_choice(parser *p) {
    ls_descend(p->c);
    ls_regex *choice = wrap(p->c, LS_REGEX_CHOICE, take_sequence(p));
    while (take(p, "|")) ls_list_add(p->c, &choice->parts, take_sequence(p));
    ls_ascend(p->c);
    return choice->parts.count == 1 ? choice->parts.items[0] : choice;
}

ls_regex *ls_regex_parse(ls_compiler *c, ls_str pattern) {
    parser p = {c, pattern};
    ls_regex *tree = take_choice(&p);
    if (p.rest.length) malformed(&p, "a ) that closes nothing");
    return tree;
}
