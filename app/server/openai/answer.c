/* OpenAI's completions and chat completions: one JSON object, or a stream of server-sent events that adds up to it. */
#include "server/openai/request.h"
#include "server/parts.h"
#include "server/protocol.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* ---- A choice's log-probabilities, in the two forms that OpenAI gives them ---- */

enum { TOKENS, VALUES, TOPS, OFFSETS, LOGPROB_LISTS };
enum { IMPOSSIBLE = -9999 }; /* JSON has no infinity, and OpenAI writes this */

typedef struct {
    const request *request;
    ptrdiff_t offset;            /* in characters, of the next token in the prompt and the reply together */
    buffer lists[LOGPROB_LISTS]; /* of JSON values that have yet to be written. A chat uses one */
} logprobs;

/* How many start in these bytes. */
static ptrdiff_t count_characters(const char *text, size_t length) {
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

/* `values` has the token and then the top ones. With a `count` of 0 it has only a token, which nothing predicts. */
static void logprobs_add(logprobs *l, const ls_token_value *values, size_t count, bool in_prompt) {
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

/* Writes those that were added since the last time, or null if the request wants none. */
static void put_logprobs(buffer *out, logprobs *l) {
    static const char *const names[LOGPROB_LISTS] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    const bool is_chat = l->request->chat;
    if (!l->request->logprobs) {
        put(out, "null");
        return;
    }
    for (size_t i = 0; i < (is_chat ? 1 : LOGPROB_LISTS); i++) {
        put_format(out, "%s\"%s\":[", i ? "," : "{", is_chat ? "content" : names[i]);
        put_moved(out, &l->lists[i]);
        put(out, "]");
    }
    put(out, is_chat ? ",\"refusal\":null}" : "}");
}

/* ---- Choices ---- */

typedef struct {
    parts parts;
    answer *answer;
    const prompt *prompt;
    bool begun;
    logprobs logprobs;
    buffer content, reasoning, calls; /* that have yet to be written; the last is JSON */
    const char *finish;               /* NULL until it has ended */
} choice;

struct answer {
    const request *request;
    buffer *out;
    buffer head; /* what the object, or each chunk, starts with */
    size_t cached, generated;
    choice choices[];
};

static size_t index_of(const choice *c) { return (size_t)(c - c->answer->choices); }

static void put_text(buffer *out, const char *key, buffer *text) {
    put_format(out, "\"%s\":", key);
    put_buffer_string(out, text);
    buffer_drop(text, text->length);
}

/* The members of a whole message, or of a delta. */
static void put_message(buffer *out, choice *c, bool whole) {
    if (whole) put(out, "\"role\":\"assistant\",\"refusal\":null,");
    if (c->content.length || (whole && !c->parts.whole_calls))
        put_text(out, "content", &c->content);
    else
        put(out, "\"content\":null");
    if (c->reasoning.length) {
        put(out, ",");
        put_text(out, "reasoning_content", &c->reasoning);
    }
    if (c->calls.length) {
        put(out, ",\"tool_calls\":[");
        put_moved(out, &c->calls);
        put(out, "]");
    }
    out->failed |= c->content.failed || c->reasoning.failed || c->calls.failed;
}

/* All that the choice has gathered since the last time. */
static void put_choice(buffer *out, choice *c, bool first) {
    const request *r = c->answer->request;
    put_format(out, "{\"index\":%zu,", index_of(c));
    if (r->chat) {
        put(out, r->stream ? "\"delta\":{" : "\"message\":{");
        put_message(out, c, first);
        put(out, "}");
    } else {
        put_text(out, "text", &c->content);
    }
    put(out, ",\"logprobs\":");
    put_logprobs(out, &c->logprobs);
    put(out, ",\"finish_reason\":");
    put(out, c->finish ? c->finish : "null");
    put(out, "}");
}

static void put_head(const answer *a) {
    if (a->request->stream) put(a->out, "data: ");
    put_copy(a->out, &a->head);
}

static void put_chunk(choice *c, bool first) {
    const answer *a = c->answer;
    if (!a->request->stream) return;
    put_head(a);
    put_choice(a->out, c, first);
    put(a->out, a->request->include_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
}

static void put_usage(const answer *a) {
    size_t prompts = 0;
    for (size_t i = 0; i < a->request->prompt_count; i++) prompts += a->request->prompts[i].count;
    put_format(a->out,
               "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu,"
               "\"prompt_tokens_details\":{\"cached_tokens\":%zu}}}",
               prompts, a->generated, prompts + a->generated, a->cached);
}

/* ---- Events ---- */

/* An item of `tool_calls`, with a call's start, or in a stream with more of its arguments. */
static void put_call(choice *c, bool starts, string_view arguments) {
    const request *r = c->answer->request;
    put_comma(&c->calls);
    put(&c->calls, "{");
    if (r->stream) put_format(&c->calls, "\"index\":%zu,", c->parts.calls - 1);
    if (starts) {
        put_format(&c->calls, "\"id\":\"call_%016" PRIx64 "\",\"type\":\"function\",\"function\":{\"name\":",
                   call_id(&c->parts, r, index_of(c)));
        put_buffer_string(&c->calls, &c->parts.name);
    }
    put(&c->calls, starts ? ",\"arguments\":" : "\"function\":{\"arguments\":");
    put_string(&c->calls, arguments.text, arguments.length);
    put(&c->calls, "}}");
}

static void add_to_part(parts *s, string_view text, bool starts) {
    choice *c = (choice *)s;
    if (s->kind == EVENT_CALL)
        put_call(c, starts, text);
    else
        put_view(s->kind == EVENT_REASONING ? &c->reasoning : &c->content, text);
    put_chunk(c, false);
}

/* Offsets count from the start of the prompt as it was given, which lacks a BOS or a space that encoding put first. */
static void begin_completion(choice *c) {
    const request *r = c->answer->request;
    const prompt *from = c->prompt;
    char *decoded = NULL;
    size_t length = 0;
    if (r->echo || r->logprobs)
        c->content.failed |= ls_tokenizer_decode(r->settings->tokenizer, from->tokens, from->count, LS_DECODE_SPECIAL,
                                                 &decoded, &length, NULL) != LS_OK;
    const string_view given = from->text ? (string_view){json_string_value(from->text), json_string_length(from->text)}
                                         : (string_view){decoded, length};
    c->logprobs.offset = count_characters(given.text, given.length) - (r->echo ? count_characters(decoded, length) : 0);
    if (r->echo) put_bytes(&c->content, given.text, given.length);
    if (r->echo && r->logprobs) logprobs_add(&c->logprobs, &(ls_token_value){from->tokens[0], 0}, 0, true);
    ls_free(decoded);
}

static void end_choice(choice *c, const event *e) {
    answer *a = c->answer;
    c->finish = is_cut(e) ? "\"length\"" : c->parts.whole_calls ? "\"tool_calls\"" : "\"stop\"";
    put_chunk(c, false);
    a->generated += e->generated;
    if (e->choice % a->request->n == 0) a->cached += e->cached;
}

static void add_event(answer *a, const event *e, const char *bytes) {
    choice *c = &a->choices[e->choice];
    if (!c->begun && a->request->chat) put_chunk(c, true);
    if (!c->begun && !a->request->chat) begin_completion(c);
    c->begun = true;
    if (e->kind == EVENT_DONE) {
        end_choice(c, e);
    } else if (e->kind == EVENT_SCORE) {
        ls_token_value values[1 + MAX_TOP_LOGPROBS];
        logprobs_add(&c->logprobs, memcpy(values, bytes, e->size), e->size / sizeof *values,
                     e->position < c->prompt->count);
    } else {
        parts_add(&c->parts, e, bytes);
    }
}

static void answer_add(answer *a, buffer *events) { take_events(a, add_event, events, a->out); }

static void answer_end(answer *a, const problem *p) {
    const request *r = a->request;
    if (p->status) {
        put(a->out, "data: ");
        put_problem(a->out, p);
        put(a->out, "\n\n");
    } else if (!r->stream || r->include_usage) {
        put_head(a);
        for (size_t i = 0; !r->stream && i < request_choices(r); i++) {
            if (i) put(a->out, ",");
            put_choice(a->out, &a->choices[i], true);
        }
        put_usage(a);
        put(a->out, r->stream ? "\n\n" : "\n");
    }
    if (r->stream) put(a->out, "data: [DONE]\n\n");
}

static uint64_t mix(uint64_t digest, uint64_t value) {
    for (int shift = 0; shift < 64; shift += 16) digest = ls_digest(digest, &(float){(uint16_t)(value >> shift)}, 1);
    return digest;
}

/* Of all that a reply depends on besides its request. A full context ends a reply, so its length counts. */
static uint64_t fingerprint(const request *r) {
    const model_settings *s = r->settings;
    const uint64_t digest = mix(mix(s->fingerprint, r->fingerprint), s->capacity);
    return s->seed ? mix(digest, *s->seed) : digest;
}

static answer *answer_open(const request *r, uint64_t id, buffer *out) {
    answer *a = calloc(1, sizeof *a + request_choices(r) * sizeof *a->choices);
    if (!a) return NULL;
    a->request = r;
    a->out = out;
    for (size_t i = 0; i < request_choices(r); i++)
        a->choices[i] = (choice){.parts = {.out = out, .add = add_to_part},
                                 .answer = a,
                                 .prompt = &r->prompts[i / r->n],
                                 .logprobs.request = r};
    const char *object = !r->chat ? "text_completion" : r->stream ? "chat.completion.chunk" : "chat.completion";
    put_format(&a->head, "{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%jd,\"model\":",
               r->chat ? "chatcmpl" : "cmpl", id, object, (intmax_t)time(NULL));
    put_any_string(&a->head, r->settings->name);
    put_format(&a->head,
               ",\"system_fingerprint\":\"fp_%016" PRIx64 "_n%" PRIu32 "\",\"seed\":%" PRId64 ",\"choices\":[",
               fingerprint(r), ls_numerics_version(), (int64_t)r->sampling.seed);
    return a;
}

static void answer_close(answer *a) {
    for (choice *c = a->choices; c < a->choices + request_choices(a->request); c++) {
        for (size_t i = 0; i < LOGPROB_LISTS; i++) buffer_release(&c->logprobs.lists[i]);
        parts_release(&c->parts);
        buffer_release(&c->content);
        buffer_release(&c->reasoning);
        buffer_release(&c->calls);
    }
    buffer_release(&a->head);
    free(a);
}

const protocol openai_chat = {true,       read_completion_request, answer_open, answer_add,
                              answer_end, .close = answer_close};
const protocol openai_completions = {false,      read_completion_request, answer_open, answer_add,
                                     answer_end, .close = answer_close};
