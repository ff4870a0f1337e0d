/* Walks JSON in place. A tokenizer's vocabulary and merges are read this way alone: as a tree they would be a million
 * nodes, and their keys may hold NUL. */
#ifndef LS_JSON_SCAN_H
#define LS_JSON_SCAN_H

#include "base/bytes.h"

/* It remembers meeting something other than what was asked for. From then on every call gives nothing. */
typedef struct {
    ls_str rest;
    bool failed;
    bool mends; /* half a surrogate pair becomes U+FFFD, and is no failure */
} ls_json_scan;

/* The next byte that is not white space, or 0 at the end. */
char ls_json_peek(ls_json_scan *scan);

/* Takes a punctuation mark, such as '[', if that comes next. */
bool ls_json_accept(ls_json_scan *scan, char mark);
void ls_json_expect(ls_json_scan *scan, char mark);

/* In a list or an object: whether element `index` follows, and not the mark `close`. Takes the comma, or that mark. */
bool ls_json_more(ls_json_scan *scan, size_t index, char close);

/* Takes any value and gives its text. Only its strings and its depth are checked. */
ls_str ls_json_take_value(ls_json_scan *scan);

/* Takes a string and replaces the contents of `out` by its bytes, with room for one more. This fails only for lack of
 * memory. */
ls_status ls_json_take_string(ls_json_scan *scan, ls_bytes *out, ls_error *err);

/* Takes a whole number from 0 to `limit` - 1. */
size_t ls_json_take_index(ls_json_scan *scan, size_t limit);

/* The text of an object's member, whose key is ASCII. Empty if there is none. The first stops at a match, and the
 * second gives the last match, as a tree does. */
ls_str ls_json_find_member(ls_str object, const char *key);
ls_str ls_json_find_last_member(ls_str object, const char *key);

/* Follows the brackets of a text that comes a byte at a time. Starts zeroed. */
typedef struct {
    size_t depth;
    bool in_string, escaped;
} ls_json_nesting;

/* Takes a byte, and returns whether a bracket is still open. */
bool ls_json_nest(ls_json_nesting *nesting, char byte);

#endif
