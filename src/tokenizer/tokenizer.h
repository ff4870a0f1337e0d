/* What a tokenizer holds. */
#ifndef LS_TOKENIZER_TOKENIZER_H
#define LS_TOKENIZER_TOKENIZER_H

#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/sampling.h"

#include <lockstep/text.h>

/* The tokens that the files give these roles, whether or not encoding uses them. Each may be LS_NO_TOKEN. */
typedef struct {
    int32_t bos, eos, unknown, padding;
} ls_named_tokens;

struct ls_tokenizer {
    char *path;
    ls_vocabulary vocabulary;
    ls_added_tokens raw_tokens, normalized_tokens;
    ls_normalizer normalizer;
    ls_pre_tokenizer pre_tokenizer;
    ls_bpe bpe;
    int32_t bos; /* what a text starts with, or LS_NO_TOKEN */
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

ls_status ls_tokenizer_set_bos(ls_tokenizer *tokenizer, int64_t id, ls_error *err);

/* Makes a token end a reply, and a user token a control token. Ignores an id outside the vocabulary, since converters
 * write -1 for "none". */
void ls_tokenizer_add_end(ls_tokenizer *tokenizer, int64_t id);

#endif
