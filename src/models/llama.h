/* Llama's parts, for the architectures that only add to it. */
#ifndef LS_MODELS_LLAMA_H
#define LS_MODELS_LLAMA_H

#include "models/experts.h"

enum {
    LS_SUB_NORMS = 1 << 0,        /* a norm before each projection into the residual */
    LS_POST_NORMS = 1 << 1,       /* a norm after each of those */
    LS_HEAD_NORMS = 1 << 2,       /* a norm of each head of Q and K */
    LS_QKV_BIASES = 1 << 3,       /* which the other architectures may have, but need not */
    LS_SCALED_EMBEDDING = 1 << 4, /* by the root of the hidden size */
};

/* The name that Phi's up projection gets, since its files give the usual one to that and the gate together. */
#define LS_UP_HALF "ffn_up_half"

void ls_llama_build(ls_builder *b, const ls_config *c, unsigned features);
void ls_llama_build_plain(ls_builder *b, const ls_config *c); /* with none of those features */
void ls_llama_read_folder(ls_keys *keys, ls_config *config);
void ls_llama_read_gguf(ls_keys *keys, ls_config *config);

/* Splits what a file may have fused: Q, K and V; and the experts' gates and up projections. */
ls_status ls_llama_split_fused(ls_source *source, const char *path, ls_error *err);

#endif
