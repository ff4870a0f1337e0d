#include "cli/conversation.h"

#include "cli/engine.h"
#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

enum {
    EXCHANGE = 2,            /* messages: the user's and its reply */
    REPLY_SHARE = 8,         /* the context counts as full when less than one part in this many is left for the reply */
    ALWAYS_COUNTED = 1 << 16 /* tokens. Counting takes no time, and the count tells the user how much to cut */
};

/* ---- Encoding ---- */

static size_t start_encoding(encoded *out, size_t capacity) {
    ls_free(out->tokens);
    *out = (encoded){0};
    return larger(capacity, ALWAYS_COUNTED);
}

static bool end_encoding(encoded *out, size_t limit, ls_status status, const ls_error *err) {
    if (status == LS_ERR_CONTEXT) *out = (encoded){.count = limit, .is_huge = true};
    return status == LS_OK || out->is_huge || fail("%s", err->message);
}

bool encode_text(const ls_tokenizer *tokenizer, string_view text, uint32_t flags, size_t capacity, encoded *out) {
    const size_t limit = start_encoding(out, capacity);
    ls_error err;
    const ls_status status =
        ls_tokenizer_encode_within(tokenizer, text.text, text.length, flags, limit, &out->tokens, &out->count, &err);
    return end_encoding(out, limit, status, &err);
}

static bool append(json_t *messages, const char *role, string_view text) {
    json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", text.text ? text.text : "", text.length);
    return json_array_append_new(messages, message) == 0 || fail(NO_MEMORY);
}

static size_t turns(const conversation *c) { return json_array_size(c->messages) - c->first_turn; }

static void remove_turns(json_t *messages, size_t first, size_t count) {
    while (count--) json_array_remove(messages, first);
}

/* Leaves out the oldest `skipped` messages after the system's. */
static bool encode_without(const conversation *c, size_t skipped, string_view message, size_t capacity, encoded *out) {
    json_t *messages = json_array();
    bool ok = json_array_extend(messages, c->messages) == 0 || fail(NO_MEMORY);
    remove_turns(messages, c->first_turn, skipped);
    ok = ok && append(messages, "user", message);
    char *text = ok ? json_dumps(messages, JSON_COMPACT) : NULL;
    json_decref(messages);
    if (!text) return ok && fail(NO_MEMORY);

    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages = text;
    if (!c->thinks) request.flags = LS_CHAT_NO_THINKING;
    request.limit = start_encoding(out, capacity);
    ls_error err;
    const ls_status status = ls_tokenizer_encode_request(c->tokenizer, &request, &out->tokens, &out->count, &err);
    free(text);
    return end_encoding(out, request.limit, status, &err) &&
           (out->count || fail("the chat template printed nothing; give another with --chat-template"));
}

/* The text is first encoded by itself, which finds bad UTF-8, and a huge one before it is copied. */
bool conversation_encode_alone(const conversation *c, string_view message, size_t capacity, encoded *out) {
    return encode_text(c->tokenizer, message, 0, capacity, out) &&
           (out->is_huge || encode_without(c, turns(c), message, capacity, out));
}

bool conversation_encode(conversation *c, string_view message, size_t capacity, encoded *out) {
    if (!conversation_encode_alone(c, message, capacity, out)) return false;
    if (out->is_huge || out->count > capacity)
        return fail("this message takes %s%zu tokens but the context holds %zu, so it was left out; send a shorter one",
                    out->is_huge ? "more than " : "", out->count, capacity);

    if (!encode_without(c, 0, message, capacity, out)) return false;
    if (!out->is_huge && out->count <= capacity - capacity / REPLY_SHARE) return true;

    /* Forgetting moves every later token, so all must be read again. Freeing half of the context makes that rare. */
    size_t least = 0, skipped = turns(c) / EXCHANGE;
    while (least < skipped) {
        const size_t middle = (least + skipped) / 2;
        if (!encode_without(c, middle * EXCHANGE, message, capacity, out)) return false;
        if (out->count > capacity / 2)
            least = middle + 1;
        else
            skipped = middle;
    }
    if (!encode_without(c, skipped *= EXCHANGE, message, capacity, out)) return false;
    remove_turns(c->messages, c->first_turn, skipped);
    if (skipped)
        note("the context of %zu tokens is full, so the oldest %zu messages are forgotten; /reset forgets them all",
             capacity, skipped);
    return true;
}

/* ---- The messages ---- */

bool conversation_start(conversation *c, const ls_tokenizer *tokenizer, const char *system, bool thinks) {
    *c = (conversation){tokenizer, json_array(), system ? 1 : 0, thinks};
    if (!system) return true;
    const string_view text = {system, strlen(system)};
    encoded checked = {0};
    const bool is_text = encode_text(tokenizer, text, 0, text.length, &checked);
    ls_free(checked.tokens);
    return is_text && append(c->messages, "system", text);
}

void conversation_release(conversation *c) { json_decref(c->messages); }

bool conversation_add(conversation *c, string_view message, const buffer *answer, const buffer *reasoning) {
    if (answer->failed || reasoning->failed) return fail(NO_MEMORY);
    if (!append(c->messages, "user", message) ||
        !append(c->messages, "assistant", (string_view){answer->data, answer->length}))
        return false;
    json_t *reply = json_array_get(c->messages, json_array_size(c->messages) - 1);
    return !reasoning->length ||
           json_object_set_new(reply, "reasoning_content", json_stringn(reasoning->data, reasoning->length)) == 0 ||
           fail(NO_MEMORY);
}

void conversation_reset(conversation *c) { remove_turns(c->messages, c->first_turn, turns(c)); }
