/* Llama's parts, for the architectures that only add to it. */
#ifndef LS_MODELS_LLAMA_H
#define LS_MODELS_LLAMA_H

#include "models/experts.h"

/* An architecture's traits. */
enum {
    LS_SUB_NORMS = 1 << 0,        /* a norm before each projection into the residual */
    LS_POST_NORMS = 1 << 1,       /* a norm after each of those */
    LS_HEAD_NORMS = 1 << 2,       /* a norm of each head of Q and K */
    LS_QKV_BIASES = 1 << 3,       /* which the other architectures may have, but need not */
    LS_SCALED_EMBEDDING = 1 << 4, /* by the root of the hidden size */
    LS_FUSED_GATE = 1 << 5,       /* its files' up projection has the gate's rows first */
    LS_SWITCHED_WINDOW = 1 << 6,  /* config.json has use_sliding_window and max_window_layers */
    LS_QUERY_TEMPERATURE = 1 << 7 /* see ls_config */
};

/* The name that the up projection then gets. */
#define LS_UP_HALF "ffn_up_half"

void ls_llama_build(ls_builder *b, const ls_config *c);

/* ---- Files (llama_files.c) ---- */

void ls_llama_read_folder(ls_keys *keys, ls_config *config);
void ls_llama_read_gguf(ls_keys *keys, ls_config *config);
void ls_llama_write_gguf(ls_key_writer *writer, const ls_config *config);
ls_status ls_llama_adapt_folder(ls_source *source, const char *path, ls_error *err);
ls_status ls_llama_adapt_gguf(ls_source *source, const char *path, ls_error *err);

#define LS_LLAMA_HOOKS                                                                                                 \
    .read_folder = ls_llama_read_folder, .read_gguf = ls_llama_read_gguf, .write_gguf = ls_llama_write_gguf,           \
    .adapt_folder = ls_llama_adapt_folder, .adapt_gguf = ls_llama_adapt_gguf, .build = ls_llama_build

#endif
