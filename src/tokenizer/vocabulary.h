/* The tokens: how each is spelled, what it stands for, and how to find one by its spelling. */
#ifndef LS_TOKENIZER_VOCABULARY_H
#define LS_TOKENIZER_VOCABULARY_H

#include "base/bytes.h"
#include "numerics/maths.h"

#include <lockstep/kernels.h>

/* The way out that a refusal of a tokenizer ends with. */
#define LS_USE_IDS "choose another model, or give this one token ids with `lockstep logits --ids`"

typedef enum {
    LS_TOKEN_UNUSED = 0, /* padding */
    LS_TOKEN_NORMAL,     /* reached by merging */
    LS_TOKEN_BYTE,       /* SentencePiece's <0x41>: one byte of a character that has no token */
    LS_TOKEN_USER,       /* plain text, cut out of the input before anything else */
    LS_TOKEN_CONTROL     /* likewise, but only on request; it stands for no text */
} ls_token_kind;

typedef struct {
    size_t offset; /* in `text`, of the spelling and then the piece */
    size_t spelling_length, piece_length;
    ls_token_kind kind;
    bool ends_reply;
    bool lstrip, rstrip; /* an added token takes in the white space on that side */
} ls_token;

/* A user or control token. */
typedef struct {
    ls_str spelling;
    int32_t id;
} ls_added_token;

typedef struct {
    ls_token *tokens;
    size_t count;
    bool is_sentencepiece; /* normal tokens are text with marks for spaces, not letters of alphabet.h */
    ls_bytes text;
    int32_t *slots;        /* a hash table of ids, by spelling */
    size_t slot_mask;      /* its size less one */
    ls_added_token *added; /* sorted by spelling */
    size_t added_count;
    bool starts_added[UINT8_MAX + 1]; /* by first byte */
    size_t longest;                   /* of the spellings, in bytes */
} ls_vocabulary;

/* One less than the power of two that leaves a hash table of `count` entries at least half empty. */
static inline size_t ls_slot_mask(size_t count) {
    size_t mask = 1;
    while (mask / 2 < count) mask = 2 * mask + 1;
    return mask;
}

/* A hash for such a table. Its address, which differs from run to run, is the key: otherwise a file could be made whose
 * entries all fall together. */
static inline uint64_t ls_slot_hash(const void *table, uint64_t value) { return ls_random((uintptr_t)table, value); }

/* Building: create with every token unused, set tokens in any order, then index once. A normal token that is
 * spelled as a byte token becomes one, and a token that is spelled as a turn marker becomes a control token. */
ls_status ls_vocabulary_create(ls_vocabulary *vocabulary, size_t count, bool is_sentencepiece, ls_error *err);
ls_status ls_vocabulary_set(ls_vocabulary *vocabulary, size_t id, ls_str spelling, ls_token_kind kind, ls_error *err);
ls_status ls_vocabulary_index(ls_vocabulary *vocabulary, const char *path, ls_error *err);
void ls_vocabulary_release(ls_vocabulary *vocabulary);

/* Makes a user token a control token, so that plain text cannot become it. Leaves any other id alone. */
void ls_vocabulary_protect(ls_vocabulary *vocabulary, int32_t id);

/* An id outside the vocabulary, such as LS_NO_TOKEN, is unused and has an empty spelling and piece. */
ls_token_kind ls_vocabulary_kind(const ls_vocabulary *vocabulary, int64_t id);
ls_str ls_vocabulary_spelling(const ls_vocabulary *vocabulary, int32_t id);
ls_str ls_vocabulary_piece(const ls_vocabulary *vocabulary, int32_t id);

/* These give LS_NO_TOKEN if there is none. */
int32_t ls_vocabulary_id(const ls_vocabulary *vocabulary, int64_t id);
int32_t ls_vocabulary_find(const ls_vocabulary *vocabulary, ls_str spelling);
int32_t ls_vocabulary_find_control(const ls_vocabulary *vocabulary, const char *spelling);

/* The longest user token, or with `control` also control token, that the text starts with; or NULL. */
const ls_added_token *ls_vocabulary_match(const ls_vocabulary *vocabulary, ls_str text, bool control);

#endif
