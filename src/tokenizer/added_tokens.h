/* Finds user and control tokens in a text. As in the `tokenizers` package, those marked `normalized` are looked for
 * second, in what the normalizer makes of the text between the others. */
#ifndef LS_TOKENIZER_ADDED_TOKENS_H
#define LS_TOKENIZER_ADDED_TOKENS_H

#include "tokenizer/normalizer.h"
#include "tokenizer/vocabulary.h"

typedef struct {
    ls_str content; /* normalized, in a list of such tokens */
    int32_t id;
} ls_added_token;

typedef struct {
    const ls_vocabulary *vocabulary;
    ls_added_token *tokens; /* sorted by content */
    size_t count, longest;
    size_t prefix;              /* bytes that the normalizer has put before each content */
    bool strips;                /* some token takes in white space */
    bool starts[UINT8_MAX + 1]; /* by first byte */
    ls_bytes text;
} ls_added_tokens;

/* Lists the normalized tokens, or with `normalizer` NULL the others. The vocabulary must not change afterwards. */
ls_status ls_added_tokens_create(ls_added_tokens *added, const ls_vocabulary *vocabulary,
                                 const ls_normalizer *normalizer, ls_error *err);
void ls_added_tokens_release(ls_added_tokens *added);

typedef struct {
    int32_t id;
    size_t start, end; /* with any white space that the token strips */
    size_t resume;     /* where the search goes on. That may be inside the stripped space, so matches can overlap */
    size_t stripped;   /* how far any match has reached */
} ls_added_match;

/* Replaces a match, which starts zeroed, by the next: the leftmost token, and the longest there. With none, it is
 * LS_NO_TOKEN at the end of the text. Control tokens count only with `control`, and if no byte of them is literal. */
void ls_added_tokens_next(const ls_added_tokens *added, ls_segment input, bool control, ls_added_match *match);

#endif
