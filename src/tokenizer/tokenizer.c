#include "tokenizer/tokenizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "io/hash.h"

ls_status ls_tokenizer_set_bos(ls_tokenizer *tokenizer, int64_t id, ls_error *err) {
    if (ls_vocabulary_kind(&tokenizer->vocabulary, id) == LS_TOKEN_UNUSED)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: texts should start with a BOS token, but the vocabulary has none; download the model again",
                       tokenizer->path);
    tokenizer->bos = (int32_t)id;
    ls_vocabulary_protect(&tokenizer->vocabulary, tokenizer->bos);
    return LS_OK;
}

ls_status ls_tokenizer_set_ending(ls_tokenizer *tokenizer, int64_t end, ls_error *err) {
    tokenizer->ending.end = ls_vocabulary_id(&tokenizer->vocabulary, end);
    if (tokenizer->ending.end != LS_NO_TOKEN) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s: texts should end with a token that the vocabulary lacks; download the model again",
                   tokenizer->path);
}

ls_status ls_tokenizer_check_ending(const ls_tokenizer *tokenizer, ls_error *err) {
    if (!tokenizer->ending.is_unusual) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "the model's tokenizer.json puts more than one token after a text; use another model");
}

ls_status ls_tokenizer_set_wordpiece(ls_tokenizer *tokenizer, int32_t unknown, int64_t most_characters, ls_error *err) {
    tokenizer->wordpiece = (ls_wordpiece){&tokenizer->vocabulary, unknown, (size_t)most_characters};
    if (unknown == LS_NO_TOKEN)
        return ls_fail(err, LS_ERR_FORMAT, "%s: the WordPiece tokenizer has no unknown token; download the model again",
                       tokenizer->path);
    if (most_characters >= 0 && most_characters <= LS_MOST_WORD_CHARACTERS) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: max_input_chars_per_word is %lld, and the limit is %d; lower it",
                   tokenizer->path, (long long)most_characters, LS_MOST_WORD_CHARACTERS);
}

int32_t ls_tokenizer_unknown(const ls_tokenizer *tokenizer) {
    if (tokenizer->model == LS_BPE) return tokenizer->bpe.unknown;
    return tokenizer->model == LS_WORDPIECE ? tokenizer->wordpiece.unknown : tokenizer->unigram.unknown;
}

void ls_tokenizer_add_end(ls_tokenizer *tokenizer, int64_t id) {
    if (ls_vocabulary_kind(&tokenizer->vocabulary, id) == LS_TOKEN_UNUSED) return;
    tokenizer->vocabulary.tokens[id].ends_reply = true;
    ls_vocabulary_protect(&tokenizer->vocabulary, (int32_t)id);
}

void ls_tokenizer_release(ls_tokenizer *tokenizer) {
    if (tokenizer->grammars) tokenizer->close_grammars(tokenizer->grammars);
    ls_added_tokens_release(&tokenizer->raw_tokens);
    ls_added_tokens_release(&tokenizer->normalized_tokens);
    ls_free(tokenizer->sampling.suppressed.data);
    ls_free(tokenizer->normalizer.charsmap.data);
    ls_free(tokenizer->unigram.scores.data);
    ls_bpe_release(&tokenizer->bpe);
    ls_pre_tokenizer_release(&tokenizer->pre_tokenizer);
    ls_vocabulary_release(&tokenizer->vocabulary);
    ls_free(tokenizer->path);
}

static uint64_t hash_vocabulary(uint64_t hash, const ls_vocabulary *vocabulary) {
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        const ls_token *token = &vocabulary->tokens[id];
        const ls_str spelling = ls_vocabulary_spelling(vocabulary, id);
        const uint64_t traits[] = {token->kind,        token->ends_reply, token->lstrip,  token->rstrip,
                                   token->single_word, token->normalized, spelling.length};
        hash = ls_hash(ls_hash(hash, traits, sizeof traits), spelling.data, spelling.length);
    }
    return hash;
}

/* The order of the table differs from run to run, so the merges' hashes are summed. Each includes its rank. */
static uint64_t hash_model(uint64_t hash, const ls_bpe *bpe) {
    const int64_t options[] = {bpe->ignore_merges, bpe->byte_fallback, bpe->unknown, bpe->fuse_unknown};
    uint64_t sum = 0;
    for (size_t i = 0; i <= bpe->slot_mask; i++)
        if (bpe->merges[i].rank) sum += ls_hash(0, &bpe->merges[i], sizeof *bpe->merges);
    if (bpe->scores) hash = ls_hash(hash, bpe->scores, bpe->vocabulary->count * sizeof *bpe->scores);
    return ls_hash(ls_hash(hash, options, sizeof options), &sum, sizeof sum);
}

static uint64_t hash_other_model(uint64_t hash, const ls_tokenizer *t) {
    const int64_t options[] = {t->model, t->normalizer.steps, (int64_t)t->wordpiece.most_characters,
                               ls_tokenizer_unknown(t), t->ending.end};
    hash = ls_hash(hash, t->normalizer.charsmap.data, t->normalizer.charsmap.length);
    return ls_hash(ls_hash(hash, t->unigram.scores.data, t->unigram.scores.length), options, sizeof options);
}

uint64_t ls_tokenizer_hash(const ls_tokenizer *tokenizer) {
    const ls_normalizer *normalizer = &tokenizer->normalizer;
    const ls_pre_tokenizer *pre_tokenizer = &tokenizer->pre_tokenizer;
    const ls_named_tokens *named = &tokenizer->named;
    const int64_t settings[] = {normalizer->nfc,      normalizer->prepends,
                                normalizer->replaces, normalizer->metaspace,
                                normalizer->scheme,   (int64_t)LS_MIN(pre_tokenizer->raw_splits, LS_MAX_SPLITS + 1),
                                tokenizer->bos};
    uint64_t hash = ls_hash(ls_hash(0, settings, sizeof settings), named, sizeof *named);
    hash = ls_hash(hash, tokenizer->sampling.given, sizeof tokenizer->sampling.given);
    hash = ls_hash(hash, tokenizer->sampling.values, sizeof tokenizer->sampling.values);
    hash = ls_hash(hash, tokenizer->sampling.suppressed.data, tokenizer->sampling.suppressed.length);
    for (size_t i = 0; i < pre_tokenizer->split_count; i++) {
        const char *pattern = ls_pattern_source(pre_tokenizer->splits[i]);
        hash = ls_hash(hash, pattern, strlen(pattern));
    }
    hash = hash_vocabulary(hash, &tokenizer->vocabulary);
    return tokenizer->model == LS_BPE ? hash_model(hash, &tokenizer->bpe) : hash_other_model(hash, tokenizer);
}

bool ls_tokenizer_prepends_space(const ls_tokenizer *tokenizer) {
    return tokenizer->normalizer.prepends || tokenizer->normalizer.scheme != LS_PREPEND_NEVER;
}

bool ls_tokenizer_sampling_default(const ls_tokenizer *tokenizer, const char *name, double *value) {
    return ls_sampling_defaults_find(&tokenizer->sampling, name, value);
}

const char *ls_tokenizer_piece(const ls_tokenizer *tokenizer, int32_t token, size_t *length) {
    const ls_str piece = ls_vocabulary_piece(&tokenizer->vocabulary, token);
    *length = piece.length;
    return piece.data;
}

static ls_status join_pieces(ls_bytes *bytes, const ls_vocabulary *vocabulary, const int32_t *tokens, size_t count,
                             bool special, ls_error *err) {
    for (size_t i = 0; i < count; i++) {
        const bool spelled = special && ls_vocabulary_kind(vocabulary, tokens[i]) == LS_TOKEN_CONTROL;
        const ls_str piece = (spelled ? ls_vocabulary_spelling : ls_vocabulary_piece)(vocabulary, tokens[i]);
        LS_TRY(ls_bytes_append(bytes, piece.data, piece.length, err));
    }
    return LS_OK;
}

static ls_status append_as_utf8(ls_bytes *text, ls_str bytes, ls_error *err) {
    for (size_t at = 0; at < bytes.length;) {
        const ls_character c = ls_utf8_first(bytes.data + at, bytes.length - at);
        const ls_str whole =
            c.state == LS_UTF8_WHOLE ? ls_str_slice(bytes, at, at + c.length) : ls_str_of(LS_REPLACEMENT);
        LS_TRY(ls_bytes_append(text, whole.data, whole.length, err));
        at = c.state == LS_UTF8_CUT ? bytes.length : at + c.length;
    }
    return ls_bytes_append(text, "", 1, err);
}

ls_status ls_tokenizer_decode(const ls_tokenizer *tokenizer, const int32_t *tokens, size_t count, uint32_t flags,
                              char **text, size_t *length, ls_error *err) {
    *text = NULL;
    *length = 0;
    if (flags & ~(uint32_t)LS_DECODE_SPECIAL)
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%X; pass LS_DECODE_SPECIAL or 0", flags);
    ls_bytes bytes = {0}, valid = {0};
    ls_status status = join_pieces(&bytes, &tokenizer->vocabulary, tokens, count, flags & LS_DECODE_SPECIAL, err);
    if (status == LS_OK) status = append_as_utf8(&valid, ls_bytes_str(&bytes), err);
    ls_free(bytes.data);
    if (status != LS_OK) {
        ls_free(valid.data);
        return status;
    }
    *text = valid.data;
    *length = valid.length - 1;
    return LS_OK;
}

bool ls_tokenizer_is_end(const ls_tokenizer *tokenizer, int32_t token) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    return ls_vocabulary_kind(vocabulary, token) != LS_TOKEN_UNUSED && vocabulary->tokens[token].ends_reply;
}
