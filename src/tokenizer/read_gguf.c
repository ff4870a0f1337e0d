/* Reads a tokenizer from GGUF metadata. */
#include "base/error.h"
#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/keys.h"
#include "io/source.h"
#include "models/model.h"
#include "tokenizer/readers.h"

/* The keys that are read here, in sampling.c or for chat, and those that change no token of a prompt: other roles, what
 * follows a text, copies of the source, and the options of llama.cpp's other tokenizers and of samplers that are off.
 */
#define KNOWN_KEYS                                                                                                     \
    "ggml.model ggml.pre ggml.pre_variant ggml.tokens ggml.token_type ggml.scores ggml.merges ggml.merge_ids "         \
    "ggml.add_bos_token ggml.add_space_prefix ggml.space_prefix_scheme ggml.suppress_tokens chat_template* "           \
    "*_token_id *_token_ids ggml.add_eos_token ggml.add_sep_token huggingface.json ggml.token_type_count "             \
    "ggml.remove_extra_whitespaces ggml.precompiled_charsmap ggml.add_padding_token ggml.add_unknown_token "           \
    "ggml.add_mask_token"
#define KNOWN_SAMPLING_KEYS                                                                                            \
    "temp top_k top_p min_p penalty_repeat penalty_last_n penalty_freq penalty_present xtc_threshold mirostat_*"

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

static ls_status read_added_options(ls_vocabulary *vocabulary, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array added = {0}, normalized = {0};
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY_ADDED, &added, err));
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY_NORMALIZED, &normalized, err));
    while (added.count) {
        const int32_t id = ls_vocabulary_id(vocabulary, ls_gguf_next_integer(&added));
        if (id != LS_NO_TOKEN) ls_vocabulary_make_added(vocabulary, id, false);
    }
    while (normalized.count) {
        const int64_t id = ls_gguf_next_integer(&normalized);
        if (ls_vocabulary_is_added(vocabulary, id)) vocabulary->tokens[id].normalized = true;
    }
    return LS_OK;
}

/* GGUF cannot say that Phi-3's added tokens strip white space, so llama.cpp goes by the model's name. */
static ls_status strip_as_phi3(ls_vocabulary *vocabulary, const ls_gguf *gguf, ls_error *err) {
    ls_str name;
    LS_TRY(get_text(gguf, "general.name", &name, err));
    if (!ls_name_matches(name, "*phi3* *Phi3* *phi-3* *Phi-3*")) return LS_OK;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++)
        vocabulary->tokens[id].rstrip =
            ls_vocabulary_is_added(vocabulary, id) &&
            !ls_name_matches(ls_vocabulary_spelling(vocabulary, id), "<unk> <s> <|endoftext|>");
    return LS_OK;
}

static ls_status read_tokens(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool is_sentencepiece, ls_error *err) {
    ls_gguf_array tokens = {0}, types = {0};
    LS_TRY(ls_gguf_get_strings(gguf, LS_KEY "tokens", &tokens, err));
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY "token_type", &types, err));
    if (!tokens.count || tokens.count > LS_MAX_VOCABULARY || (types.count && types.count != tokens.count))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu token types; download it again",
                       tokenizer->path, tokens.count, types.count);
    tokenizer->vocabulary.is_sentencepiece = is_sentencepiece;
    LS_TRY(ls_vocabulary_grow(&tokenizer->vocabulary, tokens.count, err));
    for (size_t id = 0; tokens.count; id++) {
        const ls_token_kind kind = kind_of(types.count ? ls_gguf_next_integer(&types) : LS_TYPE_NORMAL);
        LS_TRY(ls_vocabulary_set(&tokenizer->vocabulary, id, ls_gguf_next_string(&tokens), kind, err));
    }
    LS_TRY(read_added_options(&tokenizer->vocabulary, gguf, err));
    return strip_as_phi3(&tokenizer->vocabulary, gguf, err);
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
    static const char *const keys[] = {LS_KEY "eot_token_id",     LS_KEY "eom_token_id",     LS_KEY "fim_pad_token_id",
                                       LS_KEY "fim_rep_token_id", LS_KEY "fim_sep_token_id", LS_KEY_ENDS};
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

/* Files from before there were names have none, and nor has BitNet's. Some converters write "default" for a tokenizer
 * that they do not know. Empty if neither a well-known token nor the architecture tells. */
static ls_str usual_preset(const ls_vocabulary *vocabulary, ls_str architecture) {
    static const struct {
        const char *spelling, *preset;
        int32_t id;
    } landmarks[] = {{"<|begin_of_text|>", "llama-bpe", 128000},
                     {"<|endoftext|>", "gpt-2", 50256},
                     {"<|endoftext|>", "qwen2", 151643}};
    for (size_t i = 0; i < LS_COUNT(landmarks); i++)
        if (ls_str_is(ls_vocabulary_spelling(vocabulary, landmarks[i].id), landmarks[i].spelling))
            return ls_str_of(landmarks[i].preset);
    const ls_architecture *known = ls_gguf_architecture(ls_all_architectures, architecture);
    return ls_str_of(known && known->pre_tokenizer ? known->pre_tokenizer : "");
}

static ls_status find_preset(const ls_tokenizer *tokenizer, const ls_gguf *gguf, const ls_preset **preset,
                             ls_error *err) {
    ls_str name, architecture;
    LS_TRY(get_text(gguf, LS_KEY "pre", &name, err));
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    const ls_str usual = usual_preset(&tokenizer->vocabulary, architecture);
    if (usual.length && (!name.length || ls_str_is(name, "default"))) name = usual;
    LS_TRY(ls_gguf_get_string(gguf, LS_KEY_PRESET, &name, err));
    if (!name.length)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s lacks " LS_KEY "pre, so its pre-tokenizer is unknown; convert the model again, or name it "
                       "with gguf-new-metadata --pre-tokenizer",
                       tokenizer->path);
    *preset = ls_preset_find(name);
    if (*preset) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown pre-tokenizer \"%.*s\"; " LS_USE_IDS, tokenizer->path,
                   LS_STR_ARGS(name));
}

static ls_status read_byte_level(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    const ls_preset *pre;
    LS_TRY(read_tokens(tokenizer, gguf, false, err));
    LS_TRY(find_preset(tokenizer, gguf, &pre, err));
    for (size_t i = 0; i < LS_MAX_SPLITS && pre->splits[i]; i++)
        LS_TRY(ls_pre_tokenizer_add(&tokenizer->pre_tokenizer, pre->splits[i], tokenizer->path, err));
    tokenizer->pre_tokenizer.raw_splits = tokenizer->pre_tokenizer.split_count - pre->byte_level_splits;
    tokenizer->normalizer.nfc = pre->nfc;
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

static ls_status read_merge_ids(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array list = {0};
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY_MERGES, &list, err));
    LS_TRY(ls_bpe_create(&tokenizer->bpe, &tokenizer->vocabulary, list.count / 3, tokenizer->path, err));
    while (list.count) {
        int32_t ids[3];
        for (size_t i = 0; i < LS_COUNT(ids); i++) {
            ids[i] = list.count ? ls_vocabulary_id(&tokenizer->vocabulary, ls_gguf_next_integer(&list)) : LS_NO_TOKEN;
            if (ids[i] == LS_NO_TOKEN)
                return ls_fail(err, LS_ERR_FORMAT, "%s: " LS_KEY_MERGES " is damaged; convert the model again",
                               tokenizer->path);
        }
        ls_bpe_add(&tokenizer->bpe, ids[0], ids[1], ids[2]);
    }
    return LS_OK;
}

static ls_status read_space_prefix(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_str architecture, scheme;
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    LS_TRY(get_text(gguf, LS_KEY_PREFIX, &scheme, err));
    bool has_prefix = !ls_str_starts_with(architecture, "gemma");
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_space_prefix", &has_prefix, err));
    const bool metaspace = scheme.length != 0;
    tokenizer->normalizer =
        (ls_normalizer){.prepends = has_prefix && !metaspace, .replaces = !metaspace, .metaspace = metaspace};
    if (!has_prefix || !metaspace || ls_prepend_scheme_find(scheme, &tokenizer->normalizer.scheme)) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown space prefix \"%.*s\"; " LS_USE_IDS, tokenizer->path,
                   LS_STR_ARGS(scheme));
}

static ls_status read_sentencepiece(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    tokenizer->pre_tokenizer.raw_splits = LS_NO_BYTE_LEVEL;
    LS_TRY(read_space_prefix(tokenizer, gguf, err));
    LS_TRY(read_tokens(tokenizer, gguf, true, err));
    ls_str family, pre;
    LS_TRY(get_text(gguf, LS_KEY "model", &family, err));
    LS_TRY(get_text(gguf, LS_KEY "pre", &pre, err));
    const bool lists_merges = ls_str_is(family, LS_FAMILY_GEMMA4) || ls_str_is(pre, LS_FAMILY_GEMMA4); /* or Ollama's */
    LS_TRY((ls_gguf_has(gguf, LS_KEY_MERGES) ? read_merge_ids
            : lists_merges                   ? read_merges
                                             : read_scores)(tokenizer, gguf, err));
    tokenizer->named =
        (ls_named_tokens){.bos = USUAL_BOS, .eos = USUAL_EOS, .unknown = USUAL_UNKNOWN, .padding = LS_NO_TOKEN};
    LS_TRY(read_roles(tokenizer, gguf, true, err));
    tokenizer->bpe.unknown = tokenizer->named.unknown;
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    return LS_OK;
}

/* Keys with another prefix are the model's. */
static ls_status check_keys(const ls_gguf *gguf, const char *prefix, const char *known, ls_error *err) {
    ls_status status = LS_OK;
    ls_keys keys = {.gguf = gguf, .status = &status, .err = err};
    memcpy(keys.prefix, prefix, strlen(prefix) + 1);
    ls_keys_refuse_unread_part(&keys, gguf, (ls_unread){.harmless = {known}}, "*.*");
    return status;
}

ls_status ls_tokenizer_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    LS_TRY(check_keys(gguf, "tokenizer.", KNOWN_KEYS, err));
    LS_TRY(check_keys(gguf, "general.sampling.", KNOWN_SAMPLING_KEYS, err));
    LS_TRY(ls_sampling_defaults_read_gguf(&tokenizer->sampling, gguf, err));
    ls_str family;
    LS_TRY(get_text(gguf, LS_KEY "model", &family, err));
    if (ls_str_is(family, LS_FAMILY_BYTE_LEVEL)) return read_byte_level(tokenizer, gguf, err);
    if (ls_name_matches(family, LS_FAMILY_SENTENCEPIECE " " LS_FAMILY_GEMMA4))
        return read_sentencepiece(tokenizer, gguf, err);
    if (!family.length || ls_str_is(family, "none") || ls_str_is(family, "no_vocab"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s holds no tokenizer; " LS_USE_IDS, tokenizer->path);
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: the tokenizer is \"%.*s\", neither byte-level BPE nor SentencePiece; " LS_USE_IDS,
                   tokenizer->path, LS_STR_ARGS(family));
}
