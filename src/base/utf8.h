/* Reading UTF-8 that may be damaged or not yet complete. */
#ifndef LS_BASE_UTF8_H
#define LS_BASE_UTF8_H

#include <lockstep/base.h>

#define LS_REPLACEMENT "\xEF\xBF\xBD" /* U+FFFD */

enum { LS_UTF8_MAX = 4 };

typedef enum {
    LS_UTF8_WHOLE,
    LS_UTF8_CUT,    /* the text ends inside a character that more bytes could complete */
    LS_UTF8_INVALID /* `length` covers the bytes that one U+FFFD replaces, by Unicode's "maximal subpart" rule */
} ls_utf8_state;

typedef struct {
    ls_utf8_state state;
    uint32_t length, code;
} ls_character;

/* Whether a byte of valid text is not the first of its character. */
static inline bool ls_utf8_continues(char byte) { return ((uint8_t)byte & 0xC0) == 0x80; }

/* The character that a text of at least one byte starts with. */
ls_character ls_utf8_first(const char *text, size_t length);

/* The character that a valid text of at least one byte ends with. */
ls_character ls_utf8_last(const char *text, size_t length);

/* How many bytes at the start of the text are whole characters. */
size_t ls_utf8_valid_length(const char *text, size_t length);

#endif
