/* Byte-pair encoding of one word, in O(n log n). */
#ifndef LS_TOKENIZER_BPE_H
#define LS_TOKENIZER_BPE_H

#include "tokenizer/alphabet.h"
#include "tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, result;
    uint32_t rank; /* the least is the most urgent; 0 for no merge */
} ls_merge;

typedef struct {
    const ls_vocabulary *vocabulary;
    const char *path; /* for messages */
    int32_t byte_tokens[LS_BYTE_VALUES];
    ls_merge *merges; /* a hash table, by pair */
    size_t slot_mask;
    uint32_t merge_count;
    /* The loader sets these after ls_bpe_create. */
    float *scores;      /* in place of merges: any pair that spells a token merges, the highest score first. Owned */
    bool ignore_merges; /* a word that is itself a token is not merged */
    bool byte_fallback; /* SentencePiece's byte tokens spell a character that has no token */
    int32_t unknown;    /* stands for a character that nothing spells; without it such a character is an error */
    bool fuse_unknown;  /* one for a run of such characters */
} ls_bpe;

/* Makes room for `merges`, which are then added from the most urgent to the least. The vocabulary and the
 * path must outlive `bpe`. */
ls_status ls_bpe_create(ls_bpe *bpe, const ls_vocabulary *vocabulary, size_t merges, const char *path, ls_error *err);
void ls_bpe_release(ls_bpe *bpe);

void ls_bpe_add(ls_bpe *bpe, int32_t left, int32_t right, int32_t result);

/* The same by spellings. `scratch` is the caller's, to be reused from call to call. A line is "left right". */
ls_status ls_bpe_add_pair(ls_bpe *bpe, ls_str left, ls_str right, ls_bytes *scratch, ls_error *err);
ls_status ls_bpe_add_line(ls_bpe *bpe, ls_str line, ls_bytes *scratch, ls_error *err);

/* The merges from the most urgent, for ls_free. */
ls_status ls_bpe_list_merges(const ls_bpe *bpe, ls_merge **merges, size_t *count, ls_error *err);

/* One thread's encoding. Set the first two fields and zero the rest. */
typedef struct {
    ls_bytes *ids; /* of int32_t */
    size_t limit;  /* of ids. Whatever would pass it fails with LS_ERR_CONTEXT */
    ls_bytes scratch;
    uint16_t *spans; /* made for the first long word */
} ls_encoding;

/* Fails if `more` ids would pass the limit. */
ls_status ls_encoding_check(const ls_encoding *encoding, size_t more, ls_error *err);
ls_status ls_encoding_append(ls_encoding *encoding, int32_t id, ls_error *err);
void ls_encoding_release(ls_encoding *encoding);

/* Whether every character has tokens, so that `unknown` is never needed. */
bool ls_bpe_has_all_bytes(const ls_bpe *bpe);

/* Appends the tokens of a word that is spelled as the vocabulary is. None is a control token, but for `unknown`. */
ls_status ls_bpe_encode(const ls_bpe *bpe, ls_str word, ls_encoding *encoding, ls_error *err);

#endif
