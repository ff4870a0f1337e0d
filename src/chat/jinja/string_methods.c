/* The methods of Python's strings. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

/* A count of splits or replacements. Without one, or with a negative one, there is no limit. */
static uint64_t limit_of(jinja_run *run, jinja_value count) {
    return jinja_is_absent(count) || ls_jinja_expect_integer(run, count) < 0 ? UINT64_MAX : (uint64_t)count.integer;
}

jinja_value ls_jinja_method_strip(const jinja_call *call) {
    const bool has_set = !jinja_is_absent(call->args[0]);
    const jinja_text set = has_set ? ls_jinja_expect_text(call->run, call->args[0]) : (jinja_text){0};
    return jinja_string(ls_jinja_strip(call->run, ls_jinja_str(call->run, call->self), (jinja_side)call->variant,
                                       has_set ? &set : NULL));
}

jinja_value ls_jinja_method_case(const jinja_call *call) {
    return jinja_string(
        ls_jinja_change_case(call->run, ls_jinja_str(call->run, call->self), (jinja_case)call->variant));
}

/* The match after the one at `match`. An empty part matches before every character and at the end. */
static size_t find_next(jinja_run *run, jinja_text text, jinja_text part, size_t match) {
    if (part.length) return ls_jinja_find(run, text, part, match + part.length);
    ls_jinja_spend(run, 1);
    return match < text.length ? match + ls_jinja_character(text, match).length : JINJA_NOT_FOUND;
}

jinja_value ls_jinja_method_replace(const jinja_call *call) {
    jinja_run *run = call->run;
    const jinja_text text = ls_jinja_str(run, call->self);
    const jinja_text old = ls_jinja_str(run, call->args[0]), replacement = ls_jinja_str(run, call->args[1]);
    jinja_buffer *out = ls_jinja_new_buffer(run);
    size_t done = 0, match = ls_jinja_find(run, text, old, 0);
    if (match == JINJA_NOT_FOUND) return jinja_string(text);
    for (uint64_t left = limit_of(run, call->args[2]); left && match != JINJA_NOT_FOUND; left--) {
        ls_jinja_put(run, out, jinja_cut(text, done, match));
        ls_jinja_put(run, out, replacement);
        done = match + old.length;
        match = find_next(run, text, old, match);
    }
    ls_jinja_put(run, out, jinja_cut(text, done, text.length));
    return jinja_string(ls_jinja_buffer_text(out));
}

static jinja_value method_count(const jinja_call *call) {
    const jinja_text text = call->self.text, part = ls_jinja_expect_text(call->run, call->args[0]);
    int64_t count = 0;
    for (size_t at = ls_jinja_find(call->run, text, part, 0); at != JINJA_NOT_FOUND; count++)
        at = find_next(call->run, text, part, at);
    return jinja_integer(count);
}

static size_t find_from(jinja_run *run, jinja_text text, jinja_text part, jinja_side side) {
    return side == JINJA_START ? ls_jinja_find(run, text, part, 0) : ls_jinja_find_last(run, text, part);
}

/* From here on, a variant is the jinja_side that the method works from. */

static jinja_value method_find(const jinja_call *call) {
    const jinja_text text = call->self.text, part = ls_jinja_expect_text(call->run, call->args[0]);
    const size_t at = find_from(call->run, text, part, (jinja_side)call->variant);
    if (at == JINJA_NOT_FOUND) return jinja_integer(-1);
    return jinja_integer((int64_t)ls_jinja_count_characters(call->run, jinja_cut(text, 0, at)));
}

static bool has_affix(const jinja_call *call, jinja_value candidate) {
    const jinja_text text = call->self.text, affix = ls_jinja_expect_text(call->run, candidate);
    if (affix.length > text.length) return false;
    ls_jinja_spend_bytes(call->run, affix.length);
    const size_t start = call->variant == JINJA_START ? 0 : text.length - affix.length;
    return memcmp(text.data + start, affix.data, affix.length) == 0;
}

static jinja_value method_has_affix(const jinja_call *call) {
    const jinja_items affixes =
        call->args[0].kind == JINJA_TUPLE ? call->args[0].items : (jinja_items){call->args, 1, NULL};
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(call, affixes.at[i])) return jinja_boolean(true);
    return jinja_boolean(false);
}

static jinja_value method_remove_affix(const jinja_call *call) {
    if (!has_affix(call, call->args[0])) return call->self;
    const size_t cut = call->args[0].text.length, start = call->variant == JINJA_START ? cut : 0;
    return jinja_string(jinja_cut(call->self.text, start, start + call->self.text.length - cut));
}

/* The white space nearest to a side. */
static size_t find_space(jinja_run *run, jinja_text text, jinja_side side) {
    for (size_t done = 0; done < text.length;) {
        ls_jinja_spend(run, 1);
        const size_t at = side == JINJA_START ? done : ls_jinja_step_back(text, text.length - done);
        const ls_character c = ls_jinja_character(text, at);
        if (ls_jinja_is_space(c.code)) return at;
        done += c.length;
    }
    return JINJA_NOT_FOUND;
}

/* Moves the piece at one side of `rest` to the list, if a separator bounds it. NULL stands for white space. */
static bool split_once(jinja_run *run, jinja_text *rest, const jinja_text *separator, jinja_side side,
                       jinja_list *pieces) {
    const size_t at = separator ? find_from(run, *rest, *separator, side) : find_space(run, *rest, side);
    if (at == JINJA_NOT_FOUND) return false;
    const size_t length = separator ? separator->length : ls_jinja_character(*rest, at).length;
    const jinja_text before = jinja_cut(*rest, 0, at), after = jinja_cut(*rest, at + length, rest->length);
    ls_jinja_append(run, pieces, jinja_string(side == JINJA_START ? before : after));
    *rest = side == JINJA_START ? after : before;
    if (!separator) *rest = ls_jinja_strip(run, *rest, side, NULL);
    return true;
}

static jinja_value method_split(const jinja_call *call) {
    jinja_run *run = call->run;
    const jinja_side side = (jinja_side)call->variant;
    const jinja_text *separator = jinja_is_absent(call->args[0]) ? NULL : &call->args[0].text;
    if (separator && !ls_jinja_expect_text(run, call->args[0]).length)
        ls_jinja_fail(run, LS_ERR_ARGUMENT, "a string is split at an empty separator");
    jinja_text rest = separator ? call->self.text : ls_jinja_strip(run, call->self.text, side, NULL);
    jinja_list *pieces = ls_jinja_new_list(run);
    for (uint64_t left = limit_of(run, call->args[1]); left && split_once(run, &rest, separator, side, pieces);) left--;
    if (separator || rest.length) ls_jinja_append(run, pieces, jinja_string(rest));
    const jinja_value list = jinja_sequence(JINJA_LIST, pieces);
    return side == JINJA_START ? list : ls_jinja_slice(run, list, jinja_none(), jinja_none(), jinja_integer(-1));
}

static bool ends_line(uint32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

jinja_list *ls_jinja_split_lines(jinja_run *run, jinja_text text) {
    ls_jinja_spend(run, text.length);
    jinja_list *lines = ls_jinja_new_list(run);
    size_t start = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        const ls_character c = ls_jinja_character(text, at);
        next = at + c.length;
        if (!ends_line(c.code)) continue;
        ls_jinja_append(run, lines, jinja_string(jinja_cut(text, start, at)));
        if (c.code == '\r' && next < text.length && text.data[next] == '\n') next++;
        start = next;
    }
    if (start < text.length) ls_jinja_append(run, lines, jinja_string(jinja_cut(text, start, text.length)));
    return lines;
}

static jinja_value method_splitlines(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, ls_jinja_split_lines(call->run, call->self.text));
}

static jinja_value method_join(const jinja_call *call) {
    return jinja_string(ls_jinja_join(call->run, ls_jinja_iterate(call->run, call->args[0]), call->self.text));
}

static jinja_value method_format(const jinja_call *call) {
    const jinja_list *ordered = &call->given->ordered;
    return jinja_string(ls_jinja_format_braces(call->run, call->self.text,
                                               (jinja_items){ordered->at, ordered->count, NULL}, &call->given->named));
}

const jinja_builtin ls_jinja_string_methods[] = {
    {"strip", ls_jinja_method_strip, {"chars"}, .variant = JINJA_BOTH_ENDS},
    {"lstrip", ls_jinja_method_strip, {"chars"}, .variant = JINJA_START},
    {"rstrip", ls_jinja_method_strip, {"chars"}, .variant = JINJA_END},
    {"startswith", method_has_affix, {"prefix"}, .variant = JINJA_START},
    {"endswith", method_has_affix, {"suffix"}, .variant = JINJA_END},
    {"removeprefix", method_remove_affix, {"prefix"}, .variant = JINJA_START},
    {"removesuffix", method_remove_affix, {"suffix"}, .variant = JINJA_END},
    {"split", method_split, {"sep", "maxsplit"}, .variant = JINJA_START},
    {"rsplit", method_split, {"sep", "maxsplit"}, .variant = JINJA_END},
    {"find", method_find, {"sub"}, .variant = JINJA_START},
    {"rfind", method_find, {"sub"}, .variant = JINJA_END},
    {"count", method_count, .parameters = {"sub"}},
    {"replace", ls_jinja_method_replace, .parameters = {"old", "new", "count"}},
    {"join", method_join, .parameters = {"iterable"}},
    {"format", method_format, .open_ended = true},
    {"splitlines", .function = method_splitlines},
    {"lower", ls_jinja_method_case, .variant = JINJA_LOWER},
    {"upper", ls_jinja_method_case, .variant = JINJA_UPPER},
    {"capitalize", ls_jinja_method_case, .variant = JINJA_CAPITALIZE},
    {"title", ls_jinja_method_case, .variant = JINJA_TITLE_LETTERS},
    {0},
};
