#include "chat/jinja/text.h"

#include "base/memory.h"

#include <utf8proc.h>

enum { MIN_CAPACITY = 32 };

jinja_buffer *ls_jinja_new_buffer(jinja_run *run) { return ls_jinja_allocate(run, 1, sizeof(jinja_buffer)); }

jinja_text ls_jinja_buffer_text(jinja_buffer *buffer) {
    return (jinja_text){buffer->data ? buffer->data : "", buffer->literal, buffer->length, buffer};
}

static void reserve(jinja_run *run, jinja_buffer *buffer, size_t extra) {
    if (extra <= buffer->capacity - buffer->length) return;
    const jinja_buffer old = *buffer;
    buffer->capacity = old.length + extra + LS_MAX(old.length, MIN_CAPACITY);
    buffer->data = ls_jinja_allocate(run, buffer->capacity, sizeof *buffer->data);
    buffer->literal = ls_jinja_allocate(run, buffer->capacity, sizeof *buffer->literal);
    if (!old.length) return;
    memcpy(buffer->data, old.data, old.length);
    memcpy(buffer->literal, old.literal, old.length);
}

void ls_jinja_put_bytes(jinja_run *run, jinja_buffer *buffer, ls_str bytes, bool literal) {
    if (!bytes.length) return;
    reserve(run, buffer, bytes.length);
    memcpy(buffer->data + buffer->length, bytes.data, bytes.length);
    memset(buffer->literal + buffer->length, literal, bytes.length);
    buffer->length += bytes.length;
}

void ls_jinja_put(jinja_run *run, jinja_buffer *buffer, jinja_text text) {
    ls_jinja_put_bytes(run, buffer, jinja_str(text), false);
    if (text.length && text.literal) memcpy(buffer->literal + buffer->length - text.length, text.literal, text.length);
}

void ls_jinja_put_character(jinja_run *run, jinja_buffer *buffer, uint32_t code, bool literal) {
    utf8proc_uint8_t bytes[LS_UTF8_MAX];
    const size_t length = (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes);
    ls_jinja_put_bytes(run, buffer, (ls_str){(const char *)bytes, length}, literal);
}

jinja_text ls_jinja_concatenate(jinja_run *run, jinja_text left, jinja_text right) {
    if (!left.length || !right.length) return left.length ? left : right;
    jinja_buffer *buffer = left.home;
    if (!buffer || left.data + left.length != buffer->data + buffer->length) {
        buffer = ls_jinja_new_buffer(run);
        reserve(run, buffer, left.length + right.length);
        ls_jinja_put(run, buffer, left);
    }
    ls_jinja_put(run, buffer, right);
    return jinja_cut(ls_jinja_buffer_text(buffer), buffer->length - right.length - left.length, buffer->length);
}

static bool continues_character(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }

ls_character ls_jinja_character(jinja_text text, size_t at) { return ls_utf8_first(text.data + at, text.length - at); }

size_t ls_jinja_step_back(jinja_text text, size_t at) {
    do at--;
    while (continues_character(text.data[at]));
    return at;
}

size_t ls_jinja_count_characters(jinja_run *run, jinja_text text) {
    ls_jinja_spend_bytes(run, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++) count += !continues_character(text.data[at]);
    return count;
}

size_t ls_jinja_skip_characters(jinja_run *run, jinja_text text, size_t count) {
    size_t at = 0;
    for (; count && at < text.length; count--) at += ls_jinja_character(text, at).length;
    ls_jinja_spend_bytes(run, at);
    return at;
}

size_t ls_jinja_find(jinja_run *run, jinja_text text, jinja_text part, size_t from) {
    if (!part.length) return from;
    const char *match = memmem(text.data + from, text.length - from, part.data, part.length);
    ls_jinja_spend_bytes(run, (match ? (size_t)(match - text.data) : text.length) - from + part.length);
    return match ? (size_t)(match - text.data) : JINJA_NOT_FOUND;
}

size_t ls_jinja_find_last(jinja_run *run, jinja_text text, jinja_text part) {
    for (size_t end = text.length + 1; end-- > part.length;) {
        ls_jinja_spend_bytes(run, part.length);
        if (memcmp(text.data + end - part.length, part.data, part.length) == 0) return end - part.length;
    }
    return JINJA_NOT_FOUND;
}

bool ls_jinja_is_space(uint32_t code) {
    static const uint32_t ranges[][2] = {{0x09, 0x0D},     {0x1C, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},
                                         {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                                         {0x205F, 0x205F}, {0x3000, 0x3000}};
    for (size_t i = 0; i < LS_COUNT(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1]) return true;
    return false;
}

static bool is_stripped(jinja_run *run, jinja_text text, size_t at, const jinja_text *set) {
    ls_jinja_spend(run, 1);
    const ls_character c = ls_jinja_character(text, at);
    return set ? ls_jinja_find(run, *set, jinja_cut(text, at, at + c.length), 0) != JINJA_NOT_FOUND
               : ls_jinja_is_space(c.code);
}

jinja_text ls_jinja_strip(jinja_run *run, jinja_text text, jinja_side sides, const jinja_text *set) {
    size_t start = 0, end = text.length;
    while ((sides & JINJA_START) && start < end && is_stripped(run, text, start, set))
        start += ls_jinja_character(text, start).length;
    while ((sides & JINJA_END) && start < end && is_stripped(run, text, ls_jinja_step_back(text, end), set))
        end = ls_jinja_step_back(text, end);
    return jinja_cut(text, start, end);
}

static bool has_case(utf8proc_int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

static bool capital_follows(utf8proc_int32_t code, jinja_case style) {
    static const char openers[] = "-([{<";
    if (style == JINJA_TITLE_WORDS)
        return ls_jinja_is_space((uint32_t)code) || (code < 0x80 && memchr(openers, code, sizeof openers - 1));
    return style == JINJA_UPPER || (style == JINJA_TITLE_LETTERS && !has_case(code));
}

jinja_text ls_jinja_change_case(jinja_run *run, jinja_text text, jinja_case style) {
    ls_jinja_spend(run, text.length);
    jinja_buffer *changed = ls_jinja_new_buffer(run);
    bool capital = style != JINJA_LOWER;
    for (size_t at = 0; at < text.length;) {
        const ls_character c = ls_jinja_character(text, at);
        const utf8proc_int32_t code = (utf8proc_int32_t)c.code;
        ls_jinja_put_character(run, changed, (uint32_t)(capital ? utf8proc_toupper(code) : utf8proc_tolower(code)),
                               jinja_is_literal(text, at));
        capital = capital_follows(code, style);
        at += c.length;
    }
    return ls_jinja_buffer_text(changed);
}
