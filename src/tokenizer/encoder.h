/* One call's worth of encoding: the ids so far, and working memory. */
#ifndef LS_TOKENIZER_ENCODER_H
#define LS_TOKENIZER_ENCODER_H

#include "tokenizer/tokenizer.h"

typedef struct {
    const ls_tokenizer *tokenizer;
    bool control; /* whether control tokens are parsed */
    ls_normalizing normalizing;
    ls_pre_tokenizing pre_tokenizing;
    ls_bytes ids; /* of int32_t */
    ls_encoding encoding;
} ls_encoder;

/* Refuses what ls_encoder_text cannot take. `name` is the subject of the message: "the text". */
ls_status ls_check_text(ls_str text, const char *name, ls_error *err);

/* A call that would give more than `limit` ids in all fails with LS_ERR_CONTEXT, soon however long its text is. */
void ls_encoder_start_within(ls_encoder *encoder, const ls_tokenizer *tokenizer, size_t limit);
ls_status ls_encoder_token(ls_encoder *encoder, int32_t id, ls_error *err);
ls_status ls_encoder_prepend(ls_encoder *encoder, int32_t id, ls_error *err);
ls_status ls_encoder_text(ls_encoder *encoder, ls_str text, bool control, ls_error *err);
/* Control tokens are parsed, except those that take in a byte for which `literal` is true. */
ls_status ls_encoder_mixed(ls_encoder *encoder, ls_str text, const bool *literal, ls_error *err);

/* Releases the encoder and returns `status`. The caller gets the ids if that is LS_OK, and otherwise NULL and 0. */
ls_status ls_encoder_finish(ls_encoder *encoder, ls_status status, int32_t **tokens, size_t *count);

#endif
