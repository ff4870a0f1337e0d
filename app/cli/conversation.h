/* The messages of a chat, and which of them the model gets to see. */
#ifndef CLI_CONVERSATION_H
#define CLI_CONVERSATION_H

#include "server/buffer.h"

#include <jansson.h>
#include <lockstep/text.h>

/* A prompt's tokens, for ls_free. Starts zeroed. */
typedef struct {
    int32_t *tokens;
    size_t count;
    bool is_huge; /* it has more than `count` tokens, so they were not all counted, and none is here */
} encoded;

/* Replaces *out by the tokens of a text. `capacity` is the context's, or 0: a text far past it is huge. */
bool encode_text(const ls_tokenizer *tokenizer, string_view text, uint32_t flags, size_t capacity, encoded *out);

/* A system message, if there is one, and then the user's and the assistant's in turn. */
typedef struct {
    const ls_tokenizer *tokenizer;
    json_t *messages;
    size_t first_turn; /* 1 after a system message, and otherwise 0 */
    bool thinks;
} conversation;

/* `system` may be NULL. */
bool conversation_start(conversation *c, const ls_tokenizer *tokenizer, const char *system, bool thinks);
void conversation_release(conversation *c);

/* Replaces *out by the prompt for the reply to a new message, with none before it but the system's. */
bool conversation_encode_alone(const conversation *c, string_view message, size_t capacity, encoded *out);

/* The same after the earlier messages. If that would nearly fill the context, the oldest exchanges are forgotten, and
 * the user is told. It fails if the message cannot fit, and then forgets nothing. */
bool conversation_encode(conversation *c, string_view message, size_t capacity, encoded *out);

/* Adds a message and its reply. The reasoning is kept apart, for the template to show or leave out. */
bool conversation_add(conversation *c, string_view message, const buffer *answer, const buffer *reasoning);

/* Forgets all but the system message. */
void conversation_reset(conversation *c);

#endif
