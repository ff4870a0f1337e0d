#include "server/openai/logprobs.h"

#include <math.h>
#include <string.h>

enum { TOKENS, VALUES, TOPS, OFFSETS };
enum { IMPOSSIBLE = -9999 }; /* JSON has no infinity, and OpenAI writes this */

ptrdiff_t count_characters(const char *text, size_t length) {
    ptrdiff_t count = 0;
    for (size_t i = 0; i < length; i++) count += ((unsigned char)text[i] & 0xC0) != 0x80;
    return count;
}

/* Nine digits give back the very float. */
static void put_logprob(buffer *out, float value) { put_format(out, "%.9g", isfinite(value) ? value : IMPOSSIBLE); }

/* A token that is not whole characters is spelled by its bytes where names must differ, and otherwise with U+FFFD.
 * Returns its length in characters, with a control token spelled out. */
static ptrdiff_t put_token(buffer *out, const request *r, int32_t token) {
    size_t length, piece_length;
    const char *piece = ls_tokenizer_piece(r->settings->tokenizer, token, &piece_length);
    char *text;
    out->failed |=
        ls_tokenizer_decode(r->settings->tokenizer, &token, 1, LS_DECODE_SPECIAL, &text, &length, NULL) != LS_OK;
    if (!text) return 0;
    if (r->chat || !piece_length || (length == piece_length && memcmp(text, piece, length) == 0)) {
        put_string(out, text, length);
    } else {
        put(out, "\"bytes:");
        for (size_t i = 0; i < piece_length; i++) put_format(out, "\\\\x%02x", (unsigned char)piece[i]);
        put(out, "\"");
    }
    const ptrdiff_t characters = piece_length ? count_characters(piece, piece_length) : count_characters(text, length);
    ls_free(text);
    return characters;
}

static void open_chat_entry(buffer *out, const request *r, ls_token_value v) {
    put(out, "{\"token\":");
    put_token(out, r, v.token);
    put(out, ",\"logprob\":");
    put_logprob(out, v.value);
    put(out, ",\"bytes\":[");
    size_t length;
    const char *piece = ls_tokenizer_piece(r->settings->tokenizer, v.token, &length);
    for (size_t i = 0; i < length; i++) put_format(out, "%s%u", i ? "," : "", (unsigned char)piece[i]);
    put(out, "]");
}

static void add_for_chat(buffer *out, const request *r, const ls_token_value *values, size_t count) {
    put_comma(out);
    open_chat_entry(out, r, values[0]);
    put(out, ",\"top_logprobs\":[");
    for (size_t i = 1; i < count; i++) {
        open_chat_entry(out, r, values[i]);
        put(out, i + 1 < count ? "}," : "}");
    }
    put(out, "]}");
}

/* The token itself comes last, unless it is among the top ones. */
static void put_top_object(buffer *out, const request *r, const ls_token_value *values, size_t count) {
    bool listed = false;
    put(out, "{");
    for (size_t i = 1; i < count + !listed; i++) {
        const ls_token_value v = values[i % count];
        listed |= v.token == values[0].token;
        if (i > 1) put(out, ",");
        put_token(out, r, v.token);
        put(out, ":");
        put_logprob(out, v.value);
    }
    put(out, "}");
}

void logprobs_add(logprobs *l, const ls_token_value *values, size_t count, bool in_prompt) {
    if (l->request->chat) {
        add_for_chat(l->lists, l->request, values, count);
        return;
    }
    for (size_t i = 0; i < LOGPROB_LISTS; i++) put_comma(&l->lists[i]);
    put_format(&l->lists[OFFSETS], "%td", l->offset > 0 ? l->offset : 0);
    size_t shown;
    ls_tokenizer_piece(l->request->settings->tokenizer, values[0].token, &shown);
    const ptrdiff_t characters = put_token(&l->lists[TOKENS], l->request, values[0].token);
    if (shown || in_prompt) l->offset += characters;
    if (count) {
        put_logprob(&l->lists[VALUES], values[0].value);
        put_top_object(&l->lists[TOPS], l->request, values, count);
    } else {
        put(&l->lists[VALUES], "null");
        put(&l->lists[TOPS], "null");
    }
}

void put_logprobs(buffer *out, logprobs *l) {
    static const char *const names[LOGPROB_LISTS] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    const bool chat = l->request->chat;
    if (!l->request->logprobs) {
        put(out, "null");
        return;
    }
    for (size_t i = 0; i < (chat ? 1 : LOGPROB_LISTS); i++) {
        put_format(out, "%s\"%s\":[", i ? "," : "{", chat ? "content" : names[i]);
        put_moved(out, &l->lists[i]);
        put(out, "]");
    }
    put(out, chat ? ",\"refusal\":null}" : "}");
}

void logprobs_release(logprobs *l) {
    for (size_t i = 0; i < LOGPROB_LISTS; i++) buffer_release(&l->lists[i]);
}
