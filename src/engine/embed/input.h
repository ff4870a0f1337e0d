/* A text on its way to an embedder. */
#ifndef LS_ENGINE_EMBED_INPUT_H
#define LS_ENGINE_EMBED_INPUT_H

#include "models/model.h"

struct ls_embed_input {
    size_t count;        /* of tokens. With none, its result is zeros */
    size_t second_type;  /* the tokens from here on have type 1 */
    size_t after_prompt; /* the first token that is neither BOS nor the prompt's, or else the last */
    size_t dimensions;
    bool normalizes;
    int32_t tokens[];
};

/* Fails unless the model embeds or reranks. */
ls_status ls_check_embedder(const ls_model *model, ls_error *err);

#endif
