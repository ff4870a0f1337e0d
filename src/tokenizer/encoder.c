#include "tokenizer/encoder.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

enum { MAX_TEXT = 1 << 30 };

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
    const ls_tokenizer *t = encoder->tokenizer;
    switch (t->model) {
    case LS_WORDPIECE: return ls_wordpiece_encode(&t->wordpiece, word, &encoder->encoding, err);
    case LS_UNIGRAM: return ls_unigram_encode(&t->unigram, word, &encoder->encoding, err);
    default: return ls_bpe_encode(&t->bpe, word, &encoder->encoding, err);
    }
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

ls_status ls_encoder_prepend(ls_encoder *encoder, int32_t id, ls_error *err) {
    LS_TRY(ls_encoder_token(encoder, id, err));
    int32_t *ids = encoder->ids.data;
    memmove(ids + 1, ids, encoder->ids.length - sizeof *ids);
    ids[0] = id;
    return LS_OK;
}

/* Encodes the text between added tokens. `is_first` says that it starts the whole text. */
typedef ls_status segment_fn(ls_encoder *encoder, ls_segment segment, bool is_first, ls_error *err);

static ls_status split_at_added(ls_encoder *encoder, const ls_added_tokens *added, ls_segment input, bool is_first,
                                segment_fn *encode_segment, ls_error *err) {
    for (ls_added_match match = {0}; match.resume < input.text.length;) {
        const size_t done = match.end;
        ls_added_tokens_next(added, input, encoder->control, &match);
        if (done < match.start) {
            const ls_segment segment = {ls_str_slice(input.text, done, match.start),
                                        input.literal ? input.literal + done : NULL};
            LS_TRY(encode_segment(encoder, segment, is_first && done == 0, err));
        }
        if (match.id != LS_NO_TOKEN) LS_TRY(ls_encoder_token(encoder, match.id, err));
    }
    return LS_OK;
}

static ls_status encode_normalized(ls_encoder *encoder, ls_segment segment, bool is_first, ls_error *err) {
    const ls_normalizer *normalizer = &encoder->tokenizer->normalizer;
    for (ls_str rest = segment.text, word; (word = ls_next_word(normalizer, &rest)).length;) {
        LS_TRY(ls_metaspace(normalizer, &encoder->normalizing, &word, is_first && word.data == segment.text.data, err));
        LS_TRY(ls_pre_tokenize(&encoder->pre_tokenizing, word, err));
    }
    return LS_OK;
}

/* Refuses by its length alone a segment that cannot fit, unless one token may stand for any amount of text. */
static ls_status check_length(const ls_encoder *encoder, size_t length, ls_error *err) {
    const ls_tokenizer *t = encoder->tokenizer;
    if (t->model != LS_BPE) return LS_OK;
    const size_t longest = LS_MAX(LS_MAX(t->vocabulary.longest, t->normalized_tokens.longest), LS_UTF8_MAX);
    const size_t fewest = length / longest / (t->normalizer.nfc ? LS_NFC_MOST_SHRINKING : 1);
    if (!fewest || t->normalized_tokens.strips || (t->bpe.fuse_unknown && !ls_bpe_has_all_bytes(&t->bpe))) return LS_OK;
    return ls_encoding_check(&encoder->encoding, fewest, err);
}

static ls_status encode_raw(ls_encoder *encoder, ls_segment segment, bool is_first, ls_error *err) {
    const ls_tokenizer *tokenizer = encoder->tokenizer;
    LS_TRY(check_length(encoder, segment.text.length, err));
    if (!tokenizer->normalized_tokens.count) segment.literal = NULL;
    LS_TRY(ls_normalize(&tokenizer->normalizer, &encoder->normalizing, &segment, err));
    return split_at_added(encoder, &tokenizer->normalized_tokens, segment, is_first, encode_normalized, err);
}

ls_status ls_encoder_text(ls_encoder *encoder, ls_str text, bool control, ls_error *err) {
    encoder->control = control;
    return split_at_added(encoder, &encoder->tokenizer->raw_tokens, (ls_segment){text, NULL}, true, encode_raw, err);
}

ls_status ls_encoder_mixed(ls_encoder *encoder, ls_str text, const bool *literal, ls_error *err) {
    encoder->control = true;
    return split_at_added(encoder, &encoder->tokenizer->raw_tokens, (ls_segment){text, literal}, true, encode_raw, err);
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
    LS_TRY(ls_encoder_text(encoder, text, flags & LS_ENCODE_SPECIAL, err));
    const int32_t bos = encoder->tokenizer->bos, *ids = encoder->ids.data;
    const bool spells_bos = (flags & LS_ENCODE_SPECIAL) && encoder->ids.length && ids[0] == bos;
    if (!(flags & LS_ENCODE_BOS)) return LS_OK;
    const ls_ending *ending = &encoder->tokenizer->ending;
    if (bos != LS_NO_TOKEN && (!spells_bos || ending->always)) LS_TRY(ls_encoder_prepend(encoder, bos, err));
    return ending->always && ending->end != LS_NO_TOKEN ? ls_encoder_token(encoder, ending->end, err) : LS_OK;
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
