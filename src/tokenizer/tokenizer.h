/* What a tokenizer holds. */
#ifndef LS_TOKENIZER_TOKENIZER_H
#define LS_TOKENIZER_TOKENIZER_H

#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/sampling.h"
#include "tokenizer/unigram.h"
#include "tokenizer/wordpiece.h"

#include <lockstep/text.h>

/* The tokens that the files give these roles, whether or not encoding uses them. Each may be LS_NO_TOKEN. */
typedef struct {
    int32_t bos, eos, unknown, padding;
} ls_named_tokens;

/* What follows the texts of an embedder or a reranker: BOS A `end`, or for a pair, BOS A `end`... B `end`. */
typedef struct {
    int32_t end;          /* or LS_NO_TOKEN */
    uint32_t separators;  /* times that it stands between a pair; 0 if the files have some other form for one */
    uint32_t second_type; /* the token type of B and of the last token: 0 or 1 */
    bool is_unusual;      /* the files have more after a text than this can say */
    bool always;          /* it is an encoder's, whose texts have `end` wherever they have BOS */
} ls_ending;

#define LS_BERT_ENDING ((ls_ending){LS_NO_TOKEN, .separators = 1, .second_type = 1, .always = true})
#define LS_ROBERTA_ENDING ((ls_ending){LS_NO_TOKEN, .separators = 2, .always = true})

typedef enum { LS_BPE, LS_WORDPIECE, LS_UNIGRAM } ls_tokenizer_model;

struct ls_tokenizer {
    char *path;
    ls_vocabulary vocabulary;
    ls_added_tokens raw_tokens, normalized_tokens;
    ls_normalizer normalizer;
    ls_pre_tokenizer pre_tokenizer;
    ls_tokenizer_model model; /* which of these three it has */
    ls_bpe bpe;
    ls_wordpiece wordpiece;
    ls_unigram unigram;
    int32_t bos; /* what a text starts with, or LS_NO_TOKEN */
    ls_ending ending;
    ls_named_tokens named;
    ls_sampling_defaults sampling;
    struct ls_chat *chat;         /* belongs to the layer above */
    struct ls_grammars *grammars; /* so do these, which are made when the first is opened */
    void (*close_grammars)(struct ls_grammars *grammars);
};

void ls_tokenizer_release(ls_tokenizer *tokenizer);

/* Of all here that a prompt's tokens or a reply depends on, which the path is not. The same on every machine. */
uint64_t ls_tokenizer_hash(const ls_tokenizer *tokenizer);

/* Whether encoding puts a space before a text, as Llama 2's does. */
bool ls_tokenizer_prepends_space(const ls_tokenizer *tokenizer);

/* What its model gives for text that it cannot spell, or LS_NO_TOKEN. */
int32_t ls_tokenizer_unknown(const ls_tokenizer *tokenizer);

ls_status ls_tokenizer_set_wordpiece(ls_tokenizer *tokenizer, int32_t unknown, int64_t most_characters, ls_error *err);
ls_status ls_tokenizer_set_ending(ls_tokenizer *tokenizer, int64_t end, ls_error *err);
ls_status ls_tokenizer_set_bos(ls_tokenizer *tokenizer, int64_t id, ls_error *err);

/* Refuses an ending that is unusual. */
ls_status ls_tokenizer_check_ending(const ls_tokenizer *tokenizer, ls_error *err);

/* Makes a token end a reply, and a user token a control token. Ignores an id outside the vocabulary, since converters
 * write -1 for "none". */
void ls_tokenizer_add_end(ls_tokenizer *tokenizer, int64_t id);

#endif
