/* The messages of a chat, and which of them the model gets to see. */
#ifndef CLI_CONVERSATION_H
#define CLI_CONVERSATION_H

#include <lockstep/text.h>

/* A system message, if there is one, and then the user's and the assistant's in turn. It owns their texts. */
typedef struct {
    ls_message *messages;
    size_t count;
    size_t first_turn; /* 1 after a system message, and otherwise 0 */
} conversation;

/* `system` may be NULL. */
bool conversation_start(conversation *c, const char *system);
void conversation_release(conversation *c);

/* Takes over `text`, even if it fails. */
bool conversation_add(conversation *c, const char *role, char *text, size_t length);

/* Keeps only the first `count` messages. */
void conversation_cut(conversation *c, size_t count);

/* Encodes a conversation that ends with the user's message; release *tokens with ls_free. If it would nearly fill the
 * context, the oldest exchanges are forgotten, and the user is told. A failure forgets nothing. */
bool conversation_encode(conversation *c, const ls_tokenizer *tokenizer, size_t capacity, int32_t **tokens,
                         size_t *count);

#endif
