/* Reads a tokenizer from a GGUF file or a folder, or makes one up for random weights. */
#ifndef LS_TOKENIZER_READ_H
#define LS_TOKENIZER_READ_H

#include "tokenizer/tokenizer.h"

/* Fills all of a zeroed tokenizer but `chat`. `gguf` is the open file, or NULL for a folder or a shape. Release the
 * tokenizer whether or not this fails. */
ls_status ls_tokenizer_read(ls_tokenizer *tokenizer, const char *path, const ls_gguf *gguf, ls_error *err);

#endif
