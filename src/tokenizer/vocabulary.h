/* The tokens: how each is spelled, what it stands for, and how to find one by its spelling. */
#ifndef LS_TOKENIZER_VOCABULARY_H
#define LS_TOKENIZER_VOCABULARY_H

#include "base/bytes.h"
#include "numerics/maths.h"

#include <lockstep/kernels.h>

/* The way out that a refusal of a tokenizer ends with. */
#define LS_USE_IDS "choose another model, or give this one token ids with `lockstep logits --ids`"

#define LS_CONTINUATION "##" /* starts a WordPiece token that does not start a word */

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
    /* An added token's options. */
    bool lstrip, rstrip; /* it takes in the white space on that side */
    bool single_word;    /* it is not found inside a word */
    bool normalized;     /* it is normalized, and found in normalized text */
} ls_token;

typedef struct {
    ls_token *tokens;
    size_t count;
    bool is_sentencepiece; /* normal tokens are text with marks for spaces, not letters of alphabet.h */
    bool is_wordpiece;     /* they are text too, and follow a space unless they have LS_CONTINUATION */
    ls_bytes text;
    int32_t *slots;   /* a hash table of ids, by spelling */
    size_t slot_mask; /* its size less one */
    size_t longest;   /* of the spellings, in bytes */
    size_t next_id;   /* for an added token that is new */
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

/* Makes a zeroed vocabulary, or a smaller one, have at least `count` tokens. The new ones are unused. */
ls_status ls_vocabulary_grow(ls_vocabulary *vocabulary, size_t count, ls_error *err);
void ls_vocabulary_release(ls_vocabulary *vocabulary);

/* Sets an unused token. A normal token that is spelled as a byte token becomes one, and a token that is spelled as a
 * turn marker becomes a control token. */
ls_status ls_vocabulary_set(ls_vocabulary *vocabulary, size_t id, ls_str spelling, ls_token_kind kind, ls_error *err);

/* Makes a token that is in use an added one. It stands for the same bytes, unless it becomes a control token. */
void ls_vocabulary_make_added(ls_vocabulary *vocabulary, int32_t id, bool special);

/* Puts a space before the bytes that a token stands for. */
ls_status ls_vocabulary_prepend_space(ls_vocabulary *vocabulary, int32_t id, ls_error *err);

/* Makes a user token a control token, so that plain text cannot become it. Leaves any other id alone, and a
 * token for one byte, without which some texts would have no tokens: fine-tunes pad with "!". */
void ls_vocabulary_protect(ls_vocabulary *vocabulary, int32_t id);

/* An id outside the vocabulary, such as LS_NO_TOKEN, is unused and has an empty spelling and piece. */
ls_token_kind ls_vocabulary_kind(const ls_vocabulary *vocabulary, int64_t id);
bool ls_vocabulary_is_added(const ls_vocabulary *vocabulary, int64_t id); /* a user or control token */
bool ls_vocabulary_is_text(const ls_vocabulary *vocabulary, int64_t id);  /* one that plain text may become */
ls_str ls_vocabulary_spelling(const ls_vocabulary *vocabulary, int32_t id);
ls_str ls_vocabulary_piece(const ls_vocabulary *vocabulary, int32_t id);

/* These give LS_NO_TOKEN if there is none. */
int32_t ls_vocabulary_id(const ls_vocabulary *vocabulary, int64_t id);
int32_t ls_vocabulary_find(const ls_vocabulary *vocabulary, ls_str spelling);
int32_t ls_vocabulary_find_control(const ls_vocabulary *vocabulary, const char *spelling);

/* Looks up longer and longer starts of a text, and hashes each byte once. */
typedef struct {
    ls_str text; /* so far */
    uint64_t hash;
} ls_spelling_search;

ls_spelling_search ls_vocabulary_search(const ls_vocabulary *vocabulary, const char *text);
int32_t ls_vocabulary_extend(const ls_vocabulary *vocabulary, ls_spelling_search *search, size_t bytes);

#endif
