/* What a tokenizer holds, and the readers that fill it. */
#ifndef LS_TOKENIZER_TOKENIZER_H
#define LS_TOKENIZER_TOKENIZER_H

#include "io/gguf/gguf.h"
#include "tokenizer/bpe.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/sampling.h"
#include "tokenizer/splitter.h"

#include <lockstep/text.h>

/* The tokens that the files give these roles, whether or not encoding uses them. Each may be LS_NO_TOKEN. */
typedef struct {
    int32_t bos, eos, unknown, padding;
} ls_named_tokens;

struct ls_tokenizer {
    char *path;
    ls_vocabulary vocabulary;
    ls_normalizer normalizer;
    ls_splitter splitter;
    ls_bpe bpe;
    int32_t bos; /* what a text starts with, or LS_NO_TOKEN */
    ls_named_tokens named;
    ls_sampling_defaults sampling;
    struct ls_chat *chat; /* belongs to the layer above */
};

/* Fills all of a zeroed tokenizer but `chat`. `gguf` is the open file, or NULL for a folder or a shape. Release the
 * tokenizer whether or not this fails. */
ls_status ls_tokenizer_read(ls_tokenizer *tokenizer, const char *path, const ls_gguf *gguf, ls_error *err);
void ls_tokenizer_release(ls_tokenizer *tokenizer);

/* Of all here that a prompt's tokens or a reply depends on, which the path is not. The same on every machine. */
uint64_t ls_tokenizer_hash(const ls_tokenizer *tokenizer);

/* The three ways of ls_tokenizer_read. */
ls_status ls_tokenizer_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err);
ls_status ls_tokenizer_read_folder(ls_tokenizer *tokenizer, ls_error *err);
ls_status ls_tokenizer_make_up(ls_tokenizer *tokenizer, ls_error *err); /* for random weights */

ls_status ls_tokenizer_set_bos(ls_tokenizer *tokenizer, int64_t id, ls_error *err);

/* Makes a token end a reply, and a user token a control token. Ignores an id outside the vocabulary, since converters
 * write -1 for "none". */
void ls_tokenizer_add_end(ls_tokenizer *tokenizer, int64_t id);

#endif
