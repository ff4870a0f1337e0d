/* Running the tiny shapes through the public API. A failure fails the test. */
#ifndef LS_TESTS_TINY_MODEL_H
#define LS_TESTS_TINY_MODEL_H

#include "support/check.h"

#include <lockstep/model.h>

enum { VOCABULARY = 515 };

ls_model *open_model(const char *device, const char *path);
ls_context *open_long_context(const ls_model *model, size_t batch, size_t sequences, size_t length);
ls_context *open_caching_context(const ls_model *model, size_t batch, size_t sequences, size_t length,
                                 size_t cache_tokens);

int32_t *random_tokens(size_t count);
ls_feed feed_of(size_t sequence, const int32_t *tokens, size_t count, size_t logit_rows);

/* The logits of the last `rows` of `count` tokens, in sequence 0 from empty. */
const float *logits_of(ls_context *context, const int32_t *tokens, size_t count, size_t rows);

#endif
