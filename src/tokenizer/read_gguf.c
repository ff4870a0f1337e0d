/* Reads a tokenizer from GGUF metadata. */
#include "base/error.h"
#include "base/memory.h"
#include "io/gguf/gguf.h"
#include "io/source.h"
#include "tokenizer/readers.h"

/* What a SentencePiece file means if it does not say. */
enum { USUAL_UNKNOWN = 0, USUAL_BOS = 1, USUAL_EOS = 2 };

/* Empty if the key is absent. */
static ls_status get_text(const ls_gguf *gguf, const char *key, ls_str *text, ls_error *err) {
    ls_str string = {"", 0};
    LS_TRY(ls_gguf_get_string(gguf, key, &string, err));
    *text = string;
    return LS_OK;
}

static ls_token_kind kind_of(int64_t type) {
    switch (type) {
    case LS_TYPE_UNKNOWN:
    case LS_TYPE_CONTROL: return LS_TOKEN_CONTROL;
    case LS_TYPE_USER: return LS_TOKEN_USER;
    case LS_TYPE_UNUSED: return LS_TOKEN_UNUSED;
    default: return LS_TOKEN_NORMAL;
    }
}

static ls_status read_tokens(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool is_sentencepiece, ls_error *err) {
    ls_gguf_array tokens = {0}, types = {0};
    LS_TRY(ls_gguf_get_strings(gguf, LS_KEY "tokens", &tokens, err));
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY "token_type", &types, err));
    if (!tokens.count || tokens.count > LS_MAX_VOCABULARY || (types.count && types.count != tokens.count))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu token types; download it again",
                       tokenizer->path, tokens.count, types.count);
    LS_TRY(ls_vocabulary_create(&tokenizer->vocabulary, tokens.count, is_sentencepiece, err));
    for (size_t id = 0; tokens.count; id++) {
        const ls_token_kind kind = kind_of(types.count ? ls_gguf_next_integer(&types) : LS_TYPE_NORMAL);
        LS_TRY(ls_vocabulary_set(&tokenizer->vocabulary, id, ls_gguf_next_string(&tokens), kind, err));
    }
    return ls_vocabulary_index(&tokenizer->vocabulary, tokenizer->path, err);
}

/* ---- Special tokens ---- */

/* *id holds the default. */
static ls_status read_id(const ls_tokenizer *tokenizer, const ls_gguf *gguf, const char *key, int32_t *id,
                         ls_error *err) {
    int64_t value = *id;
    LS_TRY(ls_gguf_get_integer(gguf, key, &value, err));
    *id = ls_vocabulary_id(&tokenizer->vocabulary, value);
    return LS_OK;
}

static ls_status read_ends(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    static const char *const keys[] = {LS_KEY "eot_token_id", LS_KEY "eom_token_id", LS_KEY_ENDS};
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        ls_gguf_array ids = {0};
        LS_TRY(ls_gguf_get_integers(gguf, keys[i], &ids, err));
        while (ids.count) ls_tokenizer_add_end(tokenizer, ls_gguf_next_integer(&ids));
    }
    return LS_OK;
}

static ls_status read_roles(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool adds_bos, ls_error *err) {
    ls_named_tokens *named = &tokenizer->named;
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "bos_token_id", &named->bos, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "eos_token_id", &named->eos, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "unknown_token_id", &named->unknown, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "padding_token_id", &named->padding, err));
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_bos_token", &adds_bos, err));
    if (adds_bos) LS_TRY(ls_tokenizer_set_bos(tokenizer, named->bos, err));
    return read_ends(tokenizer, gguf, err);
}

/* ---- Byte-level BPE ---- */

static ls_status read_merges(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    if (!ls_gguf_has(gguf, LS_KEY "merges"))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has no merges; convert the model again", tokenizer->path);
    ls_gguf_array merges = {0};
    LS_TRY(ls_gguf_get_strings(gguf, LS_KEY "merges", &merges, err));
    ls_status status = ls_bpe_create(&tokenizer->bpe, &tokenizer->vocabulary, merges.count, tokenizer->path, err);
    ls_bytes scratch = {0};
    while (status == LS_OK && merges.count)
        status = ls_bpe_add_line(&tokenizer->bpe, ls_gguf_next_string(&merges), &scratch, err);
    ls_free(scratch.data);
    return status;
}

static ls_status read_byte_level(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_str name, architecture;
    LS_TRY(get_text(gguf, LS_KEY "pre", &name, err));
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    const ls_preset *pre = ls_preset_find(name, architecture);
    if (!pre)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown pre-tokenizer \"%.*s\"; " LS_USE_IDS, tokenizer->path,
                       LS_STR_ARGS(name));
    for (size_t i = 0; i < LS_MAX_SPLITS && pre->splits[i]; i++)
        LS_TRY(ls_pre_tokenizer_add(&tokenizer->pre_tokenizer, pre->splits[i], tokenizer->path, err));
    tokenizer->pre_tokenizer.raw_splits = tokenizer->pre_tokenizer.split_count - pre->byte_level_splits;
    tokenizer->normalizer.nfc = pre->nfc;

    LS_TRY(read_tokens(tokenizer, gguf, false, err));
    LS_TRY(read_merges(tokenizer, gguf, err));
    tokenizer->bpe.ignore_merges = pre->ignore_merges;
    return read_roles(tokenizer, gguf, pre->adds_bos, err);
}

/* ---- SentencePiece ---- */

static ls_status read_scores(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array scores = {0};
    LS_TRY(ls_gguf_get_numbers(gguf, LS_KEY "scores", &scores, err));
    if (scores.count != tokenizer->vocabulary.count)
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu scores; convert the model again",
                       tokenizer->path, tokenizer->vocabulary.count, scores.count);
    ls_bpe *bpe = &tokenizer->bpe;
    LS_TRY(ls_bpe_create(bpe, &tokenizer->vocabulary, 0, tokenizer->path, err));
    bpe->scores = ls_calloc(scores.count, sizeof *bpe->scores);
    if (!bpe->scores) return ls_out_of_memory(err);
    for (size_t id = 0; scores.count; id++) bpe->scores[id] = (float)ls_gguf_next_number(&scores);
    return LS_OK;
}

static ls_status read_space_prefix(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_str architecture, scheme;
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    LS_TRY(get_text(gguf, LS_KEY_PREFIX, &scheme, err));
    bool has_prefix = !ls_str_starts_with(architecture, "gemma");
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_space_prefix", &has_prefix, err));
    tokenizer->normalizer.prefix = has_prefix ? LS_PREFIX_EVERY : LS_PREFIX_NEVER;
    if (!has_prefix || !scheme.length || ls_space_prefix_find(scheme, &tokenizer->normalizer.prefix)) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown space prefix \"%.*s\"; " LS_USE_IDS, tokenizer->path,
                   LS_STR_ARGS(scheme));
}

static ls_status read_sentencepiece(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    tokenizer->normalizer.marks_spaces = true;
    tokenizer->pre_tokenizer.raw_splits = LS_NO_BYTE_LEVEL;
    LS_TRY(read_space_prefix(tokenizer, gguf, err));
    LS_TRY(read_tokens(tokenizer, gguf, true, err));
    LS_TRY(read_scores(tokenizer, gguf, err));
    tokenizer->named =
        (ls_named_tokens){.bos = USUAL_BOS, .eos = USUAL_EOS, .unknown = USUAL_UNKNOWN, .padding = LS_NO_TOKEN};
    LS_TRY(read_roles(tokenizer, gguf, true, err));
    tokenizer->bpe.unknown = tokenizer->named.unknown;
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    return LS_OK;
}

ls_status ls_tokenizer_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    LS_TRY(ls_sampling_defaults_read_gguf(&tokenizer->sampling, gguf, err));
    ls_str family;
    LS_TRY(get_text(gguf, LS_KEY "model", &family, err));
    if (ls_str_is(family, LS_FAMILY_BYTE_LEVEL)) return read_byte_level(tokenizer, gguf, err);
    if (ls_str_is(family, LS_FAMILY_SENTENCEPIECE)) return read_sentencepiece(tokenizer, gguf, err);
    if (!family.length || ls_str_is(family, "none") || ls_str_is(family, "no_vocab"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s holds no tokenizer; " LS_USE_IDS, tokenizer->path);
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: the tokenizer is \"%.*s\", neither byte-level BPE nor SentencePiece; " LS_USE_IDS,
                   tokenizer->path, LS_STR_ARGS(family));
}
