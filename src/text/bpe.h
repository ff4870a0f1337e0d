/* Byte-pair encoding of one word, in O(n log n). */
#ifndef LS_TEXT_BPE_H
#define LS_TEXT_BPE_H

#include "text/alphabet.h"
#include "text/vocabulary.h"

typedef struct ls_merge ls_merge;

typedef struct {
    const ls_vocabulary *vocabulary;
    const char *path; /* for messages */
    int32_t byte_tokens[LS_BYTE_VALUES];
    ls_merge *merges; /* a hash table, by pair */
    size_t slot_mask;
    uint32_t merge_count;
    /* The loader sets these after ls_bpe_create. */
    bool whole_words;  /* a word that is itself a token is not merged: Hugging Face's ignore_merges */
    int32_t unknown;   /* stands for a byte that has no token; without it such a byte is an error */
    bool fuse_unknown; /* one for a run of such bytes */
} ls_bpe;

/* Makes room for `merges`, which are then added from the most urgent to the least. The indexed vocabulary and the
 * path must outlive `bpe`. */
ls_status ls_bpe_create(ls_bpe *bpe, const ls_vocabulary *vocabulary, size_t merges, const char *path, ls_error *err);
void ls_bpe_release(ls_bpe *bpe);

/* `scratch` is the caller's, to be reused from call to call. A line is "left right". */
ls_status ls_bpe_add_pair(ls_bpe *bpe, ls_span left, ls_span right, ls_bytes *scratch, ls_error *err);
ls_status ls_bpe_add_line(ls_bpe *bpe, ls_span line, ls_bytes *scratch, ls_error *err);

/* Appends to `ids`, as int32_t, the tokens of a word that is spelled in the alphabet. None is a control token, but for
 * `unknown`. */
ls_status ls_bpe_encode(const ls_bpe *bpe, ls_span word, ls_bytes *ids, ls_bytes *scratch, ls_error *err);

#endif
