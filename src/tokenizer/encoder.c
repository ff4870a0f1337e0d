#include "tokenizer/encoder.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <utf8proc.h>

enum { MAX_TEXT = 1 << 30, NEXT_LINE = 0x85 };

ls_status ls_check_text(ls_str text, const char *name, ls_error *err) {
    if (text.length > MAX_TEXT)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s has %zu bytes, more than %d; encode it in parts", name, text.length,
                       MAX_TEXT);
    const size_t valid = ls_utf8_valid_length(text.data, text.length);
    if (valid < text.length)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s is not valid UTF-8 (byte 0x%02X at offset %zu); convert it to UTF-8",
                       name, (unsigned char)text.data[valid], valid);
    return LS_OK;
}

static ls_status encode_word(void *user, ls_str word, ls_error *err) {
    ls_encoder *encoder = user;
    return ls_bpe_encode(&encoder->tokenizer->bpe, word, &encoder->encoding, err);
}

void ls_encoder_start_within(ls_encoder *encoder, const ls_tokenizer *tokenizer, size_t limit) {
    *encoder = (ls_encoder){
        .tokenizer = tokenizer,
        .pre_tokenizing = {.pre_tokenizer = &tokenizer->pre_tokenizer, .on_word = encode_word, .user = encoder},
        .encoding = {.ids = &encoder->ids, .limit = limit}};
}

ls_status ls_encoder_token(ls_encoder *encoder, int32_t id, ls_error *err) {
    return ls_encoding_append(&encoder->encoding, id, err);
}

/* Unicode's White_Space. */
static bool is_white(ls_character c) {
    const utf8proc_category_t category = utf8proc_category((int32_t)c.code);
    return (c.code >= '\t' && c.code <= '\r') || c.code == NEXT_LINE || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

/* Widens an added token's place over the white space that it strips, but not to before `done`. */
static ls_match widen(const ls_token *token, ls_str text, size_t done, ls_match place) {
    while (token->lstrip && place.start > done) {
        const ls_character c = ls_utf8_last(text.data, place.start);
        if (!is_white(c)) break;
        place.start -= c.length;
    }
    while (token->rstrip && place.end < text.length) {
        const ls_character c = ls_utf8_first(text.data + place.end, text.length - place.end);
        if (!is_white(c)) break;
        place.end += c.length;
    }
    return place;
}

static ls_status encode_segment(ls_encoder *encoder, ls_str text, size_t start, size_t end, ls_error *err) {
    if (start == end) return LS_OK;
    ls_str segment = ls_str_slice(text, start, end);
    const size_t shortest = segment.length / (encoder->tokenizer->normalizer.nfc ? LS_NFC_MOST_SHRINKING : 1);
    LS_TRY(ls_bpe_check_length(&encoder->tokenizer->bpe, shortest, &encoder->encoding, err));
    LS_TRY(ls_normalize(&encoder->tokenizer->normalizer, &encoder->normalizing, &segment, start == 0, err));
    return ls_pre_tokenize(&encoder->pre_tokenizing, segment, err);
}

static ls_status encode_parts(ls_encoder *encoder, ls_str text, bool control, const bool *literal, ls_error *err) {
    if (!text.length) return LS_OK;
    const ls_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        while (at < text.length && !vocabulary->starts_added[(uint8_t)text.data[at]]) at++;
        const ls_added_token *added = ls_vocabulary_match(vocabulary, ls_str_slice(text, at, text.length), control);
        if (added && literal && memchr(literal + at, true, added->spelling.length))
            added = ls_vocabulary_match(vocabulary, ls_str_slice(text, at, text.length), false);
        if (!added) {
            at++;
            continue;
        }
        const ls_match place =
            widen(&vocabulary->tokens[added->id], text, done, (ls_match){at, at + added->spelling.length});
        LS_TRY(encode_segment(encoder, text, done, place.start, err));
        LS_TRY(ls_encoder_token(encoder, added->id, err));
        done = at = place.end;
    }
    return encode_segment(encoder, text, done, text.length, err);
}

ls_status ls_encoder_text(ls_encoder *encoder, ls_str text, bool control, ls_error *err) {
    return encode_parts(encoder, text, control, NULL, err);
}

ls_status ls_encoder_mixed(ls_encoder *encoder, ls_str text, const bool *literal, ls_error *err) {
    return encode_parts(encoder, text, true, literal, err);
}

ls_status ls_encoder_finish(ls_encoder *encoder, ls_status status, int32_t **tokens, size_t *count) {
    ls_normalizing_release(&encoder->normalizing);
    ls_pre_tokenizing_release(&encoder->pre_tokenizing);
    ls_encoding_release(&encoder->encoding);
    if (status != LS_OK) {
        ls_free(encoder->ids.data);
        encoder->ids = (ls_bytes){0};
    }
    *tokens = encoder->ids.data;
    *count = encoder->ids.length / sizeof **tokens;
    return status;
}

static ls_status encode(ls_encoder *encoder, ls_str text, uint32_t flags, ls_error *err) {
    if (flags & ~(uint32_t)(LS_ENCODE_BOS | LS_ENCODE_SPECIAL))
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%X; pass LS_ENCODE_BOS, LS_ENCODE_SPECIAL or both",
                       flags);
    LS_TRY(ls_check_text(text, "the text", err));
    const ls_tokenizer *tokenizer = encoder->tokenizer;
    const bool control = flags & LS_ENCODE_SPECIAL;
    const ls_added_token *first = ls_vocabulary_match(&tokenizer->vocabulary, text, control);
    const bool spells_bos = first && first->id == tokenizer->bos;
    if ((flags & LS_ENCODE_BOS) && tokenizer->bos != LS_NO_TOKEN && !spells_bos)
        LS_TRY(ls_encoder_token(encoder, tokenizer->bos, err));
    return ls_encoder_text(encoder, text, control, err);
}

ls_status ls_tokenizer_encode_within(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                                     size_t limit, int32_t **tokens, size_t *count, ls_error *err) {
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, tokenizer, limit);
    return ls_encoder_finish(&encoder, encode(&encoder, (ls_str){text, length}, flags, err), tokens, count);
}

ls_status ls_tokenizer_encode(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                              int32_t **tokens, size_t *count, ls_error *err) {
    return ls_tokenizer_encode_within(tokenizer, text, length, flags, SIZE_MAX, tokens, count, err);
}
