/* Text to tokens and back, and the form that a model expects a conversation in. */
#ifndef LOCKSTEP_TEXT_H
#define LOCKSTEP_TEXT_H

#include <lockstep/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Immutable once open: any number of threads may share one. */
typedef struct ls_tokenizer ls_tokenizer;

/* Reads the tokenizer of a GGUF file, which need not hold weights, or of a Hugging Face folder. */
ls_status ls_tokenizer_open(const char *path, ls_tokenizer **out, ls_error *err);
void ls_tokenizer_close(ls_tokenizer *tokenizer);

enum {
    LS_ENCODE_BOS = 1,    /* start with the BOS token, if this model's text does */
    LS_ENCODE_SPECIAL = 2 /* a control token spelled in the text becomes that token; otherwise it stays text */
};

/* Encodes `length` bytes of UTF-8. Release *tokens with ls_free. Invalid UTF-8 is refused. */
ls_status ls_tokenizer_encode(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                              int32_t **tokens, size_t *count, ls_error *err);

typedef struct {
    const char *role;    /* "system", "user" or "assistant" */
    const char *content; /* UTF-8; never read as control tokens */
    size_t length;       /* of content, in bytes */
} ls_message;

/* Encodes a conversation and the cue for the assistant's reply. Release *tokens with ls_free.
 * LS_ERR_UNSUPPORTED: the model has no chat format that Lockstep knows. */
ls_status ls_tokenizer_encode_chat(const ls_tokenizer *tokenizer, const ls_message *messages, size_t message_count,
                                   int32_t **tokens, size_t *count, ls_error *err);

/* The bytes that a token stands for, which may begin or end inside a UTF-8 character. They live as long as the
 * tokenizer and are not terminated. A control token, and an id outside the vocabulary, have none. */
const char *ls_tokenizer_piece(const ls_tokenizer *tokenizer, int32_t token, size_t *length);

/* Whether the token ends a reply. */
bool ls_tokenizer_is_end(const ls_tokenizer *tokenizer, int32_t token);

#ifdef __cplusplus
}
#endif
#endif
