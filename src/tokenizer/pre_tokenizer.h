/* The pre-tokenizer, which cuts text into the words that BPE encodes one by one. */
#ifndef LS_TOKENIZER_PRE_TOKENIZER_H
#define LS_TOKENIZER_PRE_TOKENIZER_H

#include "tokenizer/pattern.h"
#include "tokenizer/presets.h"

#define LS_NO_BYTE_LEVEL SIZE_MAX /* the raw_splits of SentencePiece */

/* Each split cuts the pieces of the one before into its matches and what lies between them. After `raw_splits` of them
 * the pieces are spelled in the alphabet of alphabet.h, and any further splits see that spelling. */
typedef struct {
    ls_pattern *splits[LS_MAX_SPLITS];
    size_t split_count, raw_splits;
} ls_pre_tokenizer;

/* Starts from zeros. `path` is for messages. */
ls_status ls_pre_tokenizer_add(ls_pre_tokenizer *pre_tokenizer, const char *pattern, const char *path, ls_error *err);
void ls_pre_tokenizer_release(ls_pre_tokenizer *pre_tokenizer);

typedef ls_status ls_word_fn(void *user, ls_str word, ls_error *err);

/* One thread's use of a pre-tokenizer. */
typedef struct {
    const ls_pre_tokenizer *pre_tokenizer;
    ls_word_fn *on_word; /* receives each word */
    void *user;
    ls_pattern_matcher *matcher;
    ls_bytes spelled;
} ls_pre_tokenizing;

/* `text` is valid UTF-8. Set the first three fields and zero the rest before the first call. */
ls_status ls_pre_tokenize(ls_pre_tokenizing *pre_tokenizing, ls_str text, ls_error *err);
void ls_pre_tokenizing_release(ls_pre_tokenizing *pre_tokenizing);

#endif
