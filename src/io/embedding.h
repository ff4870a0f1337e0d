/* The settings of an embedder or a reranker: sentence-transformers' files, and the same as keys of a GGUF file. */
#ifndef LS_IO_EMBEDDING_H
#define LS_IO_EMBEDDING_H

#include "io/gguf/writer.h"
#include "io/source.h"

/* A model's prompts are a name and then a text, each terminated, over and over. The default one also has the name "".
 * Returns NULL if there is no such prompt. */
const char *ls_prompts_find(const ls_bytes *prompts, const char *name);
void ls_prompts_list(const ls_bytes *prompts, char names[LS_LIST_SIZE]);

/* These follow the reading of the config. A decoder is left to generate unless its files make it an embedder that
 * Lockstep can run. `prompts` is to be freed even after a failure. */
ls_status ls_embedding_read_folder(const char *folder, ls_config *config, ls_bytes *prompts, ls_error *err);
void ls_embedding_read_gguf(ls_keys *keys, ls_source *source);

/* An embedder has no use for a language model's head. */
void ls_embedding_drop_head(ls_source *source);

void ls_embedding_write_gguf(ls_gguf_writer *writer, const ls_source *source);

/* Reads a cross-encoder's last activation, by its class in PyTorch. */
void ls_embedding_read_activation(ls_keys *keys, const char *key, ls_config *config);

#endif
