/* The byte-level pre-tokenizers that a GGUF file can name. It holds no more than the name. */
#ifndef LS_TOKENIZER_PRE_TOKENIZERS_H
#define LS_TOKENIZER_PRE_TOKENIZERS_H

#include "tokenizer/tokenizer.h"

typedef struct {
    const char *name;
    const char *passes[LS_MAX_PASSES];
    size_t spelled_passes; /* how many of the last ones see the text in the alphabet of alphabet.h */
    bool whole_words, composes, adds_bos;
} ls_pre_tokenizer;

/* NULL if the name is unknown. The architecture decides if the name is empty. */
const ls_pre_tokenizer *ls_pre_tokenizer_find(ls_str name, ls_str architecture);

/* The name under which a GGUF file tokenizes as this byte-level tokenizer does, or NULL. */
const char *ls_pre_tokenizer_name(const ls_tokenizer *tokenizer);

#endif
