/* What rewrites the text between added tokens before it is cut into words: the normalizer, and then Metaspace. */
#ifndef LS_TOKENIZER_NORMALIZER_H
#define LS_TOKENIZER_NORMALIZER_H

#include "base/bytes.h"

#define LS_SPACE_MARK "\xE2\x96\x81" /* U+2581, SentencePiece's spelling of a space */

enum { LS_NFC_MOST_SHRINKING = 4 }; /* NFC leaves at least a quarter of a text's bytes */

/* Valid UTF-8. `literal` is NULL, or says for each byte whether it is the user's, and so no part of a control token. */
typedef struct {
    ls_str text;
    const bool *literal;
} ls_segment;

/* Metaspace's prepend_scheme: whether no segment, each one or only the text's first is made to start with a space. */
typedef enum { LS_PREPEND_NEVER = 0, LS_PREPEND_ALWAYS, LS_PREPEND_FIRST } ls_prepend_scheme;

/* The steps that only WordPiece and Unigram have, in their order. They follow any charsmap. */
enum {
    LS_STEP_CLEAN = 1 << 0,   /* drops control characters, and makes all white space a space */
    LS_STEP_CHINESE = 1 << 1, /* puts spaces around each ideograph */
    LS_STEP_STRIP_ACCENTS = 1 << 2,
    LS_STEP_LOWERCASE = 1 << 3,
    LS_STEP_STRIP_LEFT = 1 << 4,
    LS_STEP_STRIP_RIGHT = 1 << 5,
    LS_STEP_COLLAPSE_SPACES = 1 << 6,
    /* See ls_next_word. */
    LS_STEP_SPLIT_SPACES = 1 << 7,
    LS_STEP_SPLIT_PUNCTUATION = 1 << 8,
    LS_STEP_COUNT = 9,
    LS_BERT_STEPS = LS_STEP_CLEAN | LS_STEP_CHINESE | LS_STEP_STRIP_ACCENTS | LS_STEP_LOWERCASE
};

extern const char *const ls_step_names[LS_STEP_COUNT];

/* One with a charsmap or steps has none of the first three. */
typedef struct {
    bool nfc;
    bool prepends, replaces; /* a mark before each segment, and one in place of each space */
    bool metaspace;          /* likewise replaces spaces, but after normalized added tokens have been cut out */
    ls_prepend_scheme scheme;
    ls_bytes charsmap; /* owned */
    unsigned steps;
} ls_normalizer;

bool ls_prepend_scheme_find(ls_str name, ls_prepend_scheme *scheme);
const char *ls_prepend_scheme_name(ls_prepend_scheme scheme);

/* One thread's working memory. Starts zeroed. */
typedef struct {
    ls_bytes normalized, literal, composed, codes, marked;
} ls_normalizing;

/* Each replaces a text that is not empty by one that lasts until its own next call. The first may leave nothing. */
ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_segment *input, ls_error *err);
ls_status ls_metaspace(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err);
void ls_normalizing_release(ls_normalizing *memory);

/* Takes the next word from normalized text, for Metaspace and the pre-tokenizer: all of it, unless a step splits it.
 * White space is then dropped, and a mark of punctuation may be a word of its own. Empty if there is none. */
ls_str ls_next_word(const ls_normalizer *normalizer, ls_str *text);

#endif
