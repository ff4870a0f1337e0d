/* /tokenize, /detokenize and /tokenizer_info. They take the spellings of both vLLM and llama.cpp. */
#include "server/openai/request.h"
#include "server/protocol.h"

#include <string.h>

enum { MAX_DECODED_BYTES = 16 << 20 };

/* Control tokens are spelled out. */
static void put_decoded(buffer *out, const request *r, const int32_t *tokens, size_t count) {
    char *text;
    size_t length;
    out->failed |=
        ls_tokenizer_decode(r->settings->tokenizer, tokens, count, LS_DECODE_SPECIAL, &text, &length, NULL) != LS_OK;
    if (text) put_string(out, text, length);
    ls_free(text);
}

/* ---- /tokenize ---- */

/* vLLM's `prompt` gets a BOS by default, and llama.cpp's `content` does not. */
static bool read_text(request *r, problem *p) {
    const char *name = member(r->body, "content") ? "content" : "prompt";
    bool has_bos = !member(r->body, "content"), has_controls = true;
    if (!json_is_string(member(r->body, name)))
        return invalid(p, name, "there is no text to tokenize; give a string as `prompt`, or give `messages`");
    return read_flag(r->body, "add_special_tokens", &has_bos, p) && read_flag(r->body, "add_special", &has_bos, p) &&
           read_flag(r->body, "parse_special", &has_controls, p) &&
           request_add_text(r, member(r->body, name),
                            (has_bos ? LS_ENCODE_BOS : 0) | (has_controls ? LS_ENCODE_SPECIAL : 0), name, p);
}

static bool read_tokenize(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    static const parameter shown[] = {{"return_token_strs", NULL}, {"with_pieces", NULL}, {NULL, NULL}};
    static const parameter of_text[] = {{"prompt", NULL},      {"content", NULL},       {"add_special_tokens", NULL},
                                        {"add_special", NULL}, {"parse_special", NULL}, {NULL, NULL}};
    (void)random_seed;
    if (!request_parse(r, body, length, p)) return false;
    const bool is_chat = member(r->body, "messages");
    bool flag;
    return check_parameters(r->body, NULL, shown, is_chat ? chat_parameters : of_text, p) &&
           read_flag(r->body, "return_token_strs", &flag, p) && read_flag(r->body, "with_pieces", &flag, p) &&
           (is_chat ? read_chat : read_text)(r, p);
}

/* One that is not whole characters is a list of its bytes. */
static void put_piece(buffer *out, const request *r, int32_t token) {
    size_t length;
    const char *piece = ls_tokenizer_piece(r->settings->tokenizer, token, &length);
    json_t *whole = length ? json_stringn(piece, length) : NULL;
    put_format(out, "{\"id\":%d,\"piece\":", token);
    if (whole || !length) put_decoded(out, r, &token, 1);
    for (size_t i = 0; !whole && i < length; i++)
        put_format(out, "%c%u%s", i ? ',' : '[', (unsigned char)piece[i], i + 1 < length ? "" : "]");
    put(out, "}");
    json_decref(whole);
}

static void put_id(buffer *out, const request *r, int32_t token) {
    (void)r;
    put_format(out, "%d", token);
}

static void put_spelling(buffer *out, const request *r, int32_t token) { put_decoded(out, r, &token, 1); }

static void put_each(buffer *out, const request *r, const char *key,
                     void (*put_one)(buffer *, const request *, int32_t)) {
    put_format(out, ",\"%s\":[", key);
    for (size_t i = 0; i < r->prompts->count; i++) {
        if (i) put(out, ",");
        put_one(out, r, r->prompts->tokens[i]);
    }
    put(out, "]");
}

static void put_tokens(buffer *out, const request *r) {
    put_format(out, "{\"count\":%zu,\"max_model_len\":%zu", r->prompts->count, r->settings->capacity);
    put_each(out, r, "tokens", json_is_true(member(r->body, "with_pieces")) ? put_piece : put_id);
    if (json_is_true(member(r->body, "return_token_strs"))) put_each(out, r, "token_strs", put_spelling);
    put(out, "}\n");
}

/* ---- /detokenize ---- */

static bool read_detokenize(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    static const parameter taken[] = {{"tokens", NULL}, {NULL, NULL}};
    (void)random_seed;
    if (!request_parse(r, body, length, p) || !check_parameters(r->body, NULL, taken, NULL, p)) return false;
    const json_t *ids = member(r->body, "tokens");
    if (!json_is_array(ids)) return invalid(p, "tokens", "`tokens` is missing or malformed; give a list of token ids");
    if (!request_add_ids(r, ids, "tokens", p)) return false;
    size_t bytes = 0;
    for (size_t i = 0, each; i < r->prompts->count; i++, bytes += each)
        ls_tokenizer_piece(r->settings->tokenizer, r->prompts->tokens[i], &each);
    return bytes <= MAX_DECODED_BYTES ||
           invalid(p, "tokens", "the text has %zu bytes, and the limit is %d; send fewer tokens", bytes,
                   MAX_DECODED_BYTES);
}

static void put_text(buffer *out, const request *r) {
    buffer text = {0};
    put_decoded(&text, r, r->prompts->tokens, r->prompts->count);
    put(out, "{\"prompt\":");
    put_copy(out, &text);
    put(out, ",\"content\":");
    put_copy(out, &text);
    put(out, "}\n");
    buffer_release(&text);
}

/* ---- /tokenizer_info ---- */

static bool read_nothing(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    (void)r, (void)body, (void)length, (void)random_seed, (void)p;
    return true;
}

/* The keys are those of tokenizer_config.json. */
static void put_info(buffer *out, const request *r) {
    static const char *const keys[] = {"bos_token", "eos_token", "pad_token", "unk_token", "chat_template"};
    put_format(out, "{\"tokenizer_class\":\"PreTrainedTokenizerFast\",\"vocab_size\":%u,\"model_max_length\":%zu",
               r->settings->about->vocabulary, r->settings->capacity);
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        size_t length;
        const char *text = ls_tokenizer_chat_setting(r->settings->tokenizer, keys[i], &length);
        json_t *value = text ? json_stringn(text, length) : NULL;
        put_format(out, ",\"%s\":", keys[i]);
        put_json(out, value);
        json_decref(value);
    }
    put(out, "}\n");
}

const protocol tokenize = {true, read_tokenize, .put_result = put_tokens};
const protocol detokenize = {false, read_detokenize, .put_result = put_text};
const protocol tokenizer_info = {false, read_nothing, .put_result = put_info};
