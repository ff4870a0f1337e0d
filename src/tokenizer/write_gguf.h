/* Writes a tokenizer as GGUF metadata. */
#ifndef LS_TOKENIZER_WRITE_GGUF_H
#define LS_TOKENIZER_WRITE_GGUF_H

#include "io/gguf/writer.h"

#include <lockstep/text.h>

/* Puts all the keys that start with "tokenizer.ggml." or "general.sampling.", and no others. The list of tokens gets
 * `vocabulary` entries, one for each row of the embedding table: padding is added, and added tokens that have no row
 * are left out. LS_ERR_UNSUPPORTED: GGUF cannot describe this tokenizer. */
ls_status ls_tokenizer_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer, size_t vocabulary, ls_error *err);

/* The same for an embedder or a reranker, whose texts keep their ending. */
ls_status ls_tokenizer_export_embedder(const ls_tokenizer *tokenizer, ls_gguf_writer *writer, size_t vocabulary,
                                       ls_error *err);

#endif
