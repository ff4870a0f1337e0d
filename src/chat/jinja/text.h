/* Strings of valid UTF-8 with a mark on each byte. Positions are in bytes. */
#ifndef LS_CHAT_JINJA_TEXT_H
#define LS_CHAT_JINJA_TEXT_H

#include "base/utf8.h"
#include "chat/jinja/run.h"

/* Only ever grows at its end, so a text that was taken from it stays as it was. */
typedef struct {
    char *data;
    bool *literal;
    size_t length, capacity;
} jinja_buffer;

typedef struct {
    const char *data;
    const bool *literal; /* NULL if all of it is the template's own */
    size_t length;
    jinja_buffer *home; /* the buffer that it was taken from, or NULL */
} jinja_text;

#define JINJA_NOT_FOUND SIZE_MAX

static inline jinja_text jinja_own_text(ls_str span) { return (jinja_text){.data = span.data, .length = span.length}; }
static inline ls_str jinja_str(jinja_text text) { return (ls_str){text.data, text.length}; }
static inline bool jinja_is_literal(jinja_text text, size_t at) { return text.literal && text.literal[at]; }

static inline jinja_text jinja_cut(jinja_text text, size_t start, size_t end) {
    return (jinja_text){text.data + start, text.literal ? text.literal + start : NULL, end - start, text.home};
}

jinja_buffer *ls_jinja_new_buffer(jinja_run *run);
jinja_text ls_jinja_buffer_text(jinja_buffer *buffer);
void ls_jinja_put(jinja_run *run, jinja_buffer *buffer, jinja_text text);
void ls_jinja_put_bytes(jinja_run *run, jinja_buffer *buffer, ls_str bytes, bool literal);
void ls_jinja_put_character(jinja_run *run, jinja_buffer *buffer, uint32_t code, bool literal);

/* Extends `left` where it lies if it ends its buffer, so that a loop which adds to a string takes linear time. */
jinja_text ls_jinja_concatenate(jinja_run *run, jinja_text left, jinja_text right);

/* The character that starts at a position, and the position of the one that ends there. */
ls_character ls_jinja_character(jinja_text text, size_t at);
size_t ls_jinja_step_back(jinja_text text, size_t at);

size_t ls_jinja_count_characters(jinja_run *run, jinja_text text);
size_t ls_jinja_skip_characters(jinja_run *run, jinja_text text, size_t count);

/* The first match that starts at `from` or later, and the last match of all. */
size_t ls_jinja_find(jinja_run *run, jinja_text text, jinja_text part, size_t from);
size_t ls_jinja_find_last(jinja_run *run, jinja_text text, jinja_text part);

/* Python's idea of white space. */
bool ls_jinja_is_space(uint32_t code);

/* Removes the characters of `set`, or white space if that is NULL. */
typedef enum { JINJA_START = 1, JINJA_END = 2, JINJA_BOTH_ENDS = 3 } jinja_side;
jinja_text ls_jinja_strip(jinja_run *run, jinja_text text, jinja_side sides, const jinja_text *set);

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE_LETTERS, /* Python's: a word is a run of letters that have a case */
    JINJA_TITLE_WORDS    /* Jinja's: a word follows a space, a hyphen or an opening bracket */
} jinja_case;
jinja_text ls_jinja_change_case(jinja_run *run, jinja_text text, jinja_case style);

#endif
