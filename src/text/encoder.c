#include "text/encoder.h"

#include "base/error.h"
#include "base/memory.h"
#include "text/utf8.h"

enum { MAX_TEXT = 1 << 30 }; /* keeps positions in a word within int32_t */

ls_status ls_check_text(ls_span text, const char *name, ls_error *err) {
    if (text.length > MAX_TEXT)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s has %zu bytes, more than %d; encode it in parts", name, text.length,
                       MAX_TEXT);
    const size_t valid = ls_utf8_valid_length(text.data, text.length);
    if (valid < text.length)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s is not valid UTF-8 (byte 0x%02X at offset %zu); convert it to UTF-8",
                       name, (unsigned char)text.data[valid], valid);
    return LS_OK;
}

static ls_status encode_word(void *user, ls_span word, ls_error *err) {
    ls_encoder *encoder = user;
    return ls_bpe_encode(&encoder->tokenizer->bpe, word, &encoder->ids, &encoder->scratch, err);
}

void ls_encoder_start(ls_encoder *encoder, const ls_tokenizer *tokenizer) {
    *encoder = (ls_encoder){.tokenizer = tokenizer,
                            .splitting = {.splitter = &tokenizer->splitter, .on_word = encode_word, .user = encoder}};
}

ls_status ls_encoder_token(ls_encoder *encoder, int32_t id, ls_error *err) {
    return ls_bytes_append(&encoder->ids, &id, sizeof id, err);
}

static ls_status encode_parts(ls_encoder *encoder, ls_span text, bool control, const bool *literal, ls_error *err) {
    if (!text.length) return LS_OK;
    const ls_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        const ls_added_token *added = ls_vocabulary_match(vocabulary, ls_span_slice(text, at, text.length), control);
        if (added && literal && memchr(literal + at, true, added->spelling.length))
            added = ls_vocabulary_match(vocabulary, ls_span_slice(text, at, text.length), false);
        if (!added) {
            at++;
            continue;
        }
        LS_TRY(ls_splitting_run(&encoder->splitting, ls_span_slice(text, done, at), err));
        LS_TRY(ls_encoder_token(encoder, added->id, err));
        at += added->spelling.length;
        done = at;
    }
    return ls_splitting_run(&encoder->splitting, ls_span_slice(text, done, text.length), err);
}

ls_status ls_encoder_text(ls_encoder *encoder, ls_span text, bool control, ls_error *err) {
    return encode_parts(encoder, text, control, NULL, err);
}

ls_status ls_encoder_mixed(ls_encoder *encoder, ls_span text, const bool *literal, ls_error *err) {
    return encode_parts(encoder, text, true, literal, err);
}

ls_status ls_encoder_finish(ls_encoder *encoder, ls_status status, int32_t **tokens, size_t *count) {
    ls_splitting_release(&encoder->splitting);
    ls_free(encoder->scratch.data);
    if (status != LS_OK) {
        ls_free(encoder->ids.data);
        encoder->ids = (ls_bytes){0};
    }
    *tokens = encoder->ids.data;
    *count = encoder->ids.length / sizeof **tokens;
    return status;
}

static ls_status encode(ls_encoder *encoder, ls_span text, uint32_t flags, ls_error *err) {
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

ls_status ls_tokenizer_encode(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                              int32_t **tokens, size_t *count, ls_error *err) {
    ls_encoder encoder;
    ls_encoder_start(&encoder, tokenizer);
    return ls_encoder_finish(&encoder, encode(&encoder, (ls_span){text, length}, flags, err), tokens, count);
}
