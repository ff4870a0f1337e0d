/* The pre-tokenizer, which cuts text into the words that BPE encodes one by one. */
#ifndef LS_TOKENIZER_SPLITTER_H
#define LS_TOKENIZER_SPLITTER_H

#include "tokenizer/pattern.h"

#define LS_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LS_PUNCTUATION_CLASS "[\\p{P}$+<=>^~|`]" /* Unicode's, and the rest of ASCII's */

enum { LS_MAX_PASSES = 8 };
#define LS_NEVER_SPELLED SIZE_MAX /* the raw_passes of SentencePiece */

/* Each pass cuts the pieces of the one before into its matches and what lies between them. After `raw_passes` of them
 * the pieces are spelled in the alphabet of alphabet.h, and any further passes see that spelling. */
typedef struct {
    ls_pattern *passes[LS_MAX_PASSES];
    size_t pass_count, raw_passes;
} ls_splitter;

/* Starts from a zeroed splitter. `path` is for messages. */
ls_status ls_splitter_add(ls_splitter *splitter, const char *pattern, const char *path, ls_error *err);
void ls_splitter_release(ls_splitter *splitter);

typedef ls_status ls_word_fn(void *user, ls_str word, ls_error *err);

/* One thread's use of a splitter. */
typedef struct {
    const ls_splitter *splitter;
    ls_word_fn *on_word; /* receives each word */
    void *user;
    ls_matcher *matcher;
    ls_bytes spelled;
} ls_splitting;

/* `text` is valid UTF-8. Set the first three fields and zero the rest before the first call. */
ls_status ls_splitting_run(ls_splitting *splitting, ls_str text, ls_error *err);
void ls_splitting_release(ls_splitting *splitting);

#endif
