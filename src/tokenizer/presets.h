/* The byte-level pre-tokenizers that a GGUF file can name. The file holds only the name. */
#ifndef LS_TOKENIZER_PRESETS_H
#define LS_TOKENIZER_PRESETS_H

#include "tokenizer/normalizer.h"

#define LS_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LS_PUNCTUATION_CLASS "[\\p{P}$+<=>^~|`]" /* Unicode's, and the rest of ASCII's */
#define LS_METASPACE_PATTERN LS_SPACE_MARK "[^" LS_SPACE_MARK "]*"

enum { LS_MAX_SPLITS = 8 };

typedef struct {
    const char *names;      /* with spaces between. The first is the one that is written */
    const char *written_as; /* NULL, or the nearest name that llama.cpp knows */
    const char *splits[LS_MAX_SPLITS];
    size_t byte_level_splits; /* how many of the last ones see the text in the alphabet of alphabet.h */
    bool ignore_merges, nfc, adds_bos;
} ls_preset;

extern const ls_preset ls_presets[]; /* ends with one that has no names */

/* NULL if the name is unknown. */
const ls_preset *ls_preset_find(ls_str name);

/* Whether a pattern is known to take time in proportion to a text, and whether to leave none of it unmatched. */
bool ls_pattern_is_linear(const char *pattern);
bool ls_pattern_matches_all(const char *pattern);

#endif
