/* Keeps one reply within its grammar. Masks are made on a thread of their own, while the model runs. */
#ifndef LS_SAMPLING_CONSTRAINT_H
#define LS_SAMPLING_CONSTRAINT_H

#include "chat/formats/format.h"

/* That thread, which the replies of a context share. */
typedef struct ls_masker ls_masker;
void ls_masker_close(ls_masker *masker); /* accepts NULL */

typedef struct ls_constraint ls_constraint;

typedef struct {
    const ls_generate_options *options;
    const ls_tokenizer *tokenizer;
    size_t vocabulary;             /* of the model */
    const ls_reply_parser *parser; /* which has read the prompt; NULL unless that is a chat */
    const int32_t *prompt;
    size_t count;
    bool drops_space; /* a space that the reply starts with is no part of it */
} ls_constraint_settings;

/* Starts *masker if that is NULL. Close *out whether or not this fails, and before the masker. */
ls_status ls_constraint_open(const ls_constraint_settings *settings, ls_masker **masker, ls_constraint **out,
                             ls_error *err);
void ls_constraint_close(ls_constraint *constraint); /* accepts NULL */

/* Has the mask for the next token made, unless it has been. */
void ls_constraint_request_mask(ls_constraint *constraint);
bool ls_constraint_has_mask(ls_constraint *constraint);

/* Given that mask, sets the logits of the tokens that may not come next to -infinity. */
ls_status ls_constraint_apply(const ls_constraint *constraint, float *logits, ls_error *err);

/* Moves past the token if it may come next, and says whether it did. It needs no mask. */
ls_status ls_constraint_try(ls_constraint *constraint, int32_t token, bool *accepted, ls_error *err);

#endif
