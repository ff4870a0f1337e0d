/* SentencePiece's precompiled normalization: a double-array trie from texts to their replacements, which follow it. */
#ifndef LS_TOKENIZER_CHARSMAP_H
#define LS_TOKENIZER_CHARSMAP_H

#include "base/bytes.h"

/* `map` is as a file has it. Only one that passes may be applied. `path` is for messages. */
ls_status ls_charsmap_check(ls_str map, const char *path, ls_error *err);

/* Appends what the map makes of valid UTF-8, which is valid too. */
ls_status ls_charsmap_apply(ls_str map, ls_bytes *out, ls_str text, ls_error *err);

#endif
