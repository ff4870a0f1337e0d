/* A pre-tokenizer's regular expression. Tokenizers write them for Oniguruma, and we run them on PCRE2. */
#ifndef LS_TOKENIZER_PATTERN_H
#define LS_TOKENIZER_PATTERN_H

#include "base/bytes.h"

typedef struct ls_pattern ls_pattern;                 /* immutable */
typedef struct ls_pattern_matcher ls_pattern_matcher; /* one thread's working memory, for any pattern */

/* Refuses a pattern that the two engines might read differently. Unless it is known to take linear time, its
 * work is counted, and a search fails once that is out of proportion to the text. `path` is for messages. */
ls_status ls_pattern_open(const char *source, bool is_linear, const char *path, ls_pattern **out, ls_error *err);
void ls_pattern_close(ls_pattern *pattern);
const char *ls_pattern_source(const ls_pattern *pattern);

ls_status ls_pattern_matcher_open(ls_pattern_matcher **out, ls_error *err);
void ls_pattern_matcher_close(ls_pattern_matcher *matcher);

typedef struct {
    size_t start, end;
} ls_match;

/* The first match at or after `from` in valid UTF-8. A match is never empty; with none, both ends are text.length.
 * The first search of a text starts from 0. */
ls_status ls_pattern_find(const ls_pattern *pattern, ls_pattern_matcher *matcher, ls_str text, size_t from,
                          ls_match *match, ls_error *err);

#endif
