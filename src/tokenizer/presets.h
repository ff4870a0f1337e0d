/* The byte-level pre-tokenizers that a GGUF file can name. It holds no more than the name. */
#ifndef LS_TOKENIZER_PRESETS_H
#define LS_TOKENIZER_PRESETS_H

#include "base/bytes.h"

#define LS_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LS_PUNCTUATION_CLASS "[\\p{P}$+<=>^~|`]" /* Unicode's, and the rest of ASCII's */

enum { LS_MAX_SPLITS = 8 };

typedef struct {
    const char *name;
    const char *splits[LS_MAX_SPLITS];
    size_t byte_level_splits; /* how many of the last ones see the text in the alphabet of alphabet.h */
    bool ignore_merges, nfc, adds_bos;
} ls_preset;

extern const ls_preset ls_presets[]; /* ends with one that has no name */

/* NULL if the name is unknown. The architecture decides if the name is empty. */
const ls_preset *ls_preset_find(ls_str name, ls_str architecture);

#endif
