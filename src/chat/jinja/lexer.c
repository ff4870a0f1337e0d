#include "chat/jinja/lexer.h"

#include "base/memory.h"
#include "chat/jinja/number.h"

#include <utf8proc.h>

static char ahead(const jinja_lexer *lexer, size_t distance) {
    return lexer->at + distance < lexer->source.length ? lexer->source.data[lexer->at + distance] : '\0';
}

static bool looking_at(const jinja_lexer *lexer, size_t distance, const char *word) {
    for (; *word; word++)
        if (ahead(lexer, distance++) != *word) return false;
    return true;
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static jinja_text rest(const jinja_lexer *lexer) { return jinja_cut(lexer->source, lexer->at, lexer->source.length); }

static ls_str take(jinja_lexer *lexer, size_t length) {
    const ls_str taken = {lexer->source.data + lexer->at, length};
    for (size_t i = 0; i < length; i++) lexer->line += taken.data[i] == '\n';
    lexer->at += length;
    return taken;
}

static void skip_spaces(jinja_lexer *lexer) {
    take(lexer, rest(lexer).length - ls_jinja_strip(lexer->run, rest(lexer), JINJA_START, NULL).length);
}

/* Jinja reads every kind of line end as a newline, and drops the last one. */
static jinja_text unify_line_ends(jinja_run *run, ls_str source) {
    char *text = ls_jinja_allocate(run, source.length, 1);
    size_t length = 0;
    for (size_t at = 0; at < source.length; at++) {
        if (source.data[at] == '\n' && at && source.data[at - 1] == '\r') continue;
        text[length++] = source.data[at] == '\r' ? '\n' : source.data[at];
    }
    return jinja_own_text((ls_str){text, length - (length && text[length - 1] == '\n')});
}

jinja_lexer ls_jinja_start_lexer(jinja_run *run, ls_str source) {
    jinja_lexer lexer = {.run = run, .source = unify_line_ends(run, source), .line = 1};
    const size_t valid = ls_utf8_valid_length(lexer.source.data, lexer.source.length);
    if (valid == lexer.source.length) return lexer;
    take(&lexer, valid);
    run->line = lexer.line;
    ls_jinja_fail(run, LS_ERR_FORMAT, "the text is not valid UTF-8");
}

/* ---- Between tags ---- */

static bool opens_tag(const jinja_lexer *lexer, size_t distance) {
    return ahead(lexer, distance) == '{' && is_one_of(ahead(lexer, distance + 1), "{%#");
}

/* Removes the white space that stands between the start of a line and a tag. */
static jinja_text strip_indent(const jinja_lexer *lexer, jinja_text text) {
    size_t line = text.length;
    while (line && text.data[line - 1] != '\n') line--;
    const bool starts_line = line || text.data == lexer->source.data || text.data[-1] == '\n';
    const bool is_blank = !ls_jinja_strip(lexer->run, jinja_cut(text, line, text.length), JINJA_START, NULL).length;
    return starts_line && is_blank ? jinja_cut(text, 0, line) : text;
}

static jinja_text read_text(jinja_lexer *lexer) {
    size_t length = 0;
    while (length < rest(lexer).length && !opens_tag(lexer, length)) length++;
    const jinja_text text = jinja_own_text(take(lexer, length));
    if (ahead(lexer, 2) == '-') return ls_jinja_strip(lexer->run, text, JINJA_END, NULL);
    return is_one_of(ahead(lexer, 1), "%#") && ahead(lexer, 2) != '+' ? strip_indent(lexer, text) : text;
}

static ls_str open_tag(jinja_lexer *lexer) {
    lexer->closer = ahead(lexer, 1) == '{' ? "}}" : ahead(lexer, 1) == '%' ? "%}" : "#}";
    const ls_str opener = take(lexer, 2);
    if (is_one_of(ahead(lexer, 0), "-+")) take(lexer, 1);
    return opener;
}

/* Moves past the end of the tag and the white space that it takes along, if that comes next. */
static bool close_tag(jinja_lexer *lexer) {
    const bool is_block = *lexer->closer != '}';
    const char sign = ahead(lexer, 0);
    const bool has_sign = sign == '-' || (sign == '+' && is_block);
    if (!looking_at(lexer, has_sign, lexer->closer)) return false;
    take(lexer, has_sign + strlen(lexer->closer));
    if (sign == '-') skip_spaces(lexer);
    if (!has_sign && is_block && ahead(lexer, 0) == '\n') take(lexer, 1);
    lexer->closer = NULL;
    return true;
}

static void skip_comment(jinja_lexer *lexer) {
    lexer->run->line = lexer->line;
    for (open_tag(lexer); !close_tag(lexer); take(lexer, 1))
        if (!rest(lexer).length) ls_jinja_fail(lexer->run, LS_ERR_FORMAT, "a comment is never closed");
}

static jinja_token next_between_tags(jinja_lexer *lexer) {
    while (looking_at(lexer, 0, "{#")) skip_comment(lexer);
    jinja_token token = {.kind = TOKEN_END, .line = lexer->line};
    if (opens_tag(lexer, 0)) {
        token.kind = TOKEN_OPEN;
        token.spelling = open_tag(lexer);
    } else if (rest(lexer).length) {
        token.kind = TOKEN_TEXT;
        token.value = jinja_string(read_text(lexer));
    }
    return token;
}

/* ---- Inside a tag ---- */

static uint32_t read_hex_escape(jinja_lexer *lexer, size_t digits) {
    static const char hex[] = "0123456789abcdef";
    uint32_t code = 0;
    for (take(lexer, 1); digits; digits--) {
        if (!is_one_of(ahead(lexer, 0), "0123456789abcdefABCDEF"))
            ls_jinja_fail(lexer->run, LS_ERR_FORMAT, "an escape in a string lacks a hexadecimal digit");
        code = 16 * code + (uint32_t)(strchr(hex, *take(lexer, 1).data | ('a' - 'A')) - hex);
    }
    if (!utf8proc_codepoint_valid((utf8proc_int32_t)code))
        ls_jinja_fail(lexer->run, LS_ERR_UNSUPPORTED, "an escape for U+%X, which is no character, is not supported",
                      code);
    return code;
}

/* The character that a backslash and what follows it stand for. An unknown escape keeps its backslash. */
static uint32_t read_escape(jinja_lexer *lexer) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v", octal[] = "01234567";
    take(lexer, 1);
    const char letter = ahead(lexer, 0);
    if (is_one_of(letter, letters)) return (uint32_t)meanings[strchr(letters, *take(lexer, 1).data) - letters];
    if (is_one_of(letter, "xuU")) return read_hex_escape(lexer, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    if (letter == 'N') ls_jinja_fail(lexer->run, LS_ERR_UNSUPPORTED, "the escape `\\N` is not supported");
    if (!is_one_of(letter, octal)) return '\\';
    uint32_t code = 0;
    for (int digits = 0; digits < 3 && is_one_of(ahead(lexer, 0), octal); digits++)
        code = 8 * code + (uint32_t)(*take(lexer, 1).data - '0');
    return code;
}

static jinja_value read_string(jinja_lexer *lexer) {
    jinja_buffer *string = ls_jinja_new_buffer(lexer->run);
    for (const char quote = *take(lexer, 1).data; ahead(lexer, 0) != quote;) {
        if (!rest(lexer).length) ls_jinja_fail(lexer->run, LS_ERR_FORMAT, "a string is never closed");
        if (looking_at(lexer, 0, "\\\n"))
            take(lexer, 2);
        else if (ahead(lexer, 0) == '\\')
            ls_jinja_put_character(lexer->run, string, read_escape(lexer), false);
        else
            ls_jinja_put_bytes(lexer->run, string, take(lexer, 1), false);
    }
    take(lexer, 1);
    return jinja_name(jinja_str(ls_jinja_buffer_text(string)));
}

static bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_one_of(c, "_0123456789");
}

static void read_symbol(jinja_lexer *lexer) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    const char c = ahead(lexer, 0);
    size_t length = is_one_of(c, "+-*/%~<>=.,:|()[]{}");
    for (size_t i = 0; i < LS_COUNT(pairs); i++)
        if (looking_at(lexer, 0, pairs[i])) length = 2;
    if (!length)
        ls_jinja_fail(lexer->run, LS_ERR_FORMAT, "unexpected `%.*s`", (int)ls_jinja_character(rest(lexer), 0).length,
                      rest(lexer).data);
    if (c == '{') lexer->braces++;
    if (c == '}' && lexer->braces) lexer->braces--;
    take(lexer, length);
}

static jinja_token_kind read_word(jinja_lexer *lexer, jinja_value *value) {
    if (is_one_of(ahead(lexer, 0), "'\"")) {
        *value = read_string(lexer);
        return TOKEN_CONSTANT;
    }
    const bool follows_dot = lexer->source.data[lexer->at - 1] == '.'; /* a.0.1 is two look-ups */
    if (take(lexer, ls_jinja_read_number(lexer->run, jinja_str(rest(lexer)), follows_dot, value)).length)
        return TOKEN_CONSTANT;
    if (!is_name_character(ahead(lexer, 0))) {
        read_symbol(lexer);
        return TOKEN_SYMBOL;
    }
    while (is_name_character(ahead(lexer, 0))) take(lexer, 1);
    return TOKEN_NAME;
}

static jinja_token next_in_tag(jinja_lexer *lexer) {
    skip_spaces(lexer);
    lexer->run->line = lexer->line;
    jinja_token token = {.kind = TOKEN_CLOSE, .line = lexer->line, .spelling = ls_str_of(lexer->closer)};
    if (!rest(lexer).length) ls_jinja_fail(lexer->run, LS_ERR_FORMAT, "the text ends before `%s`", lexer->closer);
    if (!lexer->braces && close_tag(lexer)) return token;
    const size_t start = lexer->at;
    token.kind = read_word(lexer, &token.value);
    token.spelling = ls_str_slice(jinja_str(lexer->source), start, lexer->at);
    return token;
}

jinja_token ls_jinja_next_token(jinja_lexer *lexer) {
    return lexer->closer ? next_in_tag(lexer) : next_between_tags(lexer);
}
