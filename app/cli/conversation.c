#include "cli/conversation.h"

#include "cli/engine.h"
#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

enum {
    EXCHANGE = 2,   /* messages: the user's and its reply */
    REPLY_SHARE = 8 /* the context counts as full when less than one part in this many is left for the reply */
};

bool conversation_start(conversation *c, const char *system) {
    *c = (conversation){.first_turn = system ? 1 : 0};
    return !system || conversation_add(c, "system", strdup(system), strlen(system));
}

void conversation_release(conversation *c) {
    conversation_cut(c, 0);
    free(c->messages);
}

bool conversation_add(conversation *c, const char *role, char *text, size_t length) {
    ls_message *grown = text ? realloc(c->messages, (c->count + 1) * sizeof *grown) : NULL;
    if (!grown) {
        free(text);
        return fail(NO_MEMORY);
    }
    c->messages = grown;
    c->messages[c->count++] = (ls_message){role, text, length};
    return true;
}

void conversation_cut(conversation *c, size_t count) {
    while (c->count > count) free((char *)c->messages[--c->count].content);
}

/* Copies the messages but for the oldest `skipped` after the system's. `out` may be the conversation's own array. */
static void copy_without(const conversation *c, size_t skipped, ls_message *out) {
    for (size_t i = 0; i + skipped < c->count; i++) out[i] = c->messages[i < c->first_turn ? i : i + skipped];
}

/* Replaces *tokens. */
static bool encode_without(const conversation *c, size_t skipped, const ls_tokenizer *tokenizer, int32_t **tokens,
                           size_t *count) {
    ls_free(*tokens);
    *tokens = NULL;
    ls_message *kept = allocate(c->count - skipped, sizeof *kept);
    if (!kept) return false;
    copy_without(c, skipped, kept);
    const bool ok = encode_messages(tokenizer, kept, c->count - skipped, tokens, count);
    free(kept);
    return ok;
}

static void forget(conversation *c, size_t skipped, size_t capacity) {
    for (size_t i = 0; i < skipped; i++) free((char *)c->messages[c->first_turn + i].content);
    copy_without(c, skipped, c->messages);
    c->count -= skipped;
    note("the context of %zu tokens is full, so the oldest %zu messages are forgotten; /reset forgets them all",
         capacity, skipped);
}

bool conversation_encode(conversation *c, const ls_tokenizer *tokenizer, size_t capacity, int32_t **tokens,
                         size_t *count) {
    *tokens = NULL;
    if (!encode_without(c, 0, tokenizer, tokens, count)) return false;
    if (*count <= capacity - capacity / REPLY_SHARE) return true;

    /* Forgetting moves every later token, so all must be read again. Freeing half of the context makes that rare. */
    size_t skipped = 0;
    while (*count > capacity / 2 && c->first_turn + skipped + EXCHANGE < c->count) {
        skipped += EXCHANGE;
        if (!encode_without(c, skipped, tokenizer, tokens, count)) return false;
    }
    if (*count > capacity)
        return fail("this message takes %zu tokens but the context holds %zu, so it was left out; send a shorter one",
                    *count, capacity);
    if (skipped) forget(c, skipped, capacity);
    return true;
}
