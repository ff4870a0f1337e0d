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

typedef struct {
    bool nfc;
    bool prepends, replaces; /* a mark before each segment, and one in place of each space */
    bool metaspace;          /* likewise replaces spaces, but after normalized added tokens have been cut out */
    ls_prepend_scheme scheme;
} ls_normalizer;

bool ls_prepend_scheme_find(ls_str name, ls_prepend_scheme *scheme);
const char *ls_prepend_scheme_name(ls_prepend_scheme scheme);

/* One thread's working memory. Starts zeroed. */
typedef struct {
    ls_bytes normalized, literal, composed, codes, marked;
} ls_normalizing;

/* Each replaces a text that is not empty by one that lasts until its own next call. */
ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_segment *input, ls_error *err);
ls_status ls_metaspace(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err);
void ls_normalizing_release(ls_normalizing *memory);

#endif
