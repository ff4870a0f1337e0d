/* What happens to the text between added tokens before it is cut into words. */
#ifndef LS_TOKENIZER_NORMALIZER_H
#define LS_TOKENIZER_NORMALIZER_H

#include "base/bytes.h"

#define LS_SPACE_MARK "\xE2\x96\x81" /* U+2581, SentencePiece's spelling of a space */

enum { LS_NFC_MOST_SHRINKING = 4 }; /* NFC leaves at least a quarter of a text's bytes */

/* Which segments of text get a space in front. Added tokens divide a text into segments. */
typedef enum {
    LS_PREFIX_NEVER = 0,
    LS_PREFIX_EVERY,  /* GGUF's add_space_prefix, and the Prepend normalizer */
    LS_PREFIX_ALWAYS, /* Metaspace's "always": each one that does not start with a space */
    LS_PREFIX_FIRST   /* Metaspace's "first": likewise, but only at the start of the text */
} ls_space_prefix;

typedef struct {
    bool nfc;          /* to Unicode's form NFC */
    bool marks_spaces; /* as LS_SPACE_MARK */
    ls_space_prefix prefix;
} ls_normalizer;

/* Finds a prefix by Metaspace's name for it. LS_PREFIX_EVERY has none, and gives NULL. */
bool ls_space_prefix_find(ls_str name, ls_space_prefix *prefix);
const char *ls_space_prefix_name(ls_space_prefix prefix);

/* One thread's working memory. Starts zeroed. */
typedef struct {
    ls_bytes composed, marked, scratch;
} ls_normalizing;

/* Replaces *text, which is valid UTF-8 and not empty, by one that lasts until the next call. */
ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err);
void ls_normalizing_release(ls_normalizing *memory);

#endif
