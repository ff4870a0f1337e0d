/* Reads a tokenizer from GGUF metadata. */
#include "base/error.h"
#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/keys.h"
#include "io/source.h"
#include "models/model.h"
#include "tokenizer/charsmap.h"
#include "tokenizer/readers.h"

/* The keys that are read here, in sampling.c or for chat, and those that change no token of a prompt: other roles,
 * copies of the source, and the options of samplers that are off. */
#define KNOWN_KEYS                                                                                                     \
    "ggml.model ggml.pre ggml.pre_variant ggml.tokens ggml.token_type ggml.scores ggml.merges ggml.merge_ids "         \
    "ggml.add_bos_token ggml.add_space_prefix ggml.space_prefix_scheme ggml.suppress_tokens chat_template* "           \
    "*_token_id *_token_ids ggml.add_eos_token ggml.add_sep_token huggingface.json ggml.token_type_count "             \
    "ggml.remove_extra_whitespaces ggml.precompiled_charsmap ggml.add_padding_token ggml.add_unknown_token "           \
    "ggml.add_mask_token ggml.pair_form"
#define WORDPIECE_KEYS "ggml.steps ggml.max_word_characters ggml.normalizer.lowercase ggml.normalizer.strip_accents"
#define UNIGRAM_KEYS "ggml.steps"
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

/* Older converters left a token in brackets as it was, whatever its type. */
static ls_status set_wordpiece(ls_vocabulary *vocabulary, size_t id, ls_str stored, ls_token_kind kind,
                               ls_bytes *scratch, ls_error *err) {
    const bool starts_word = ls_str_starts_with(stored, LS_SPACE_MARK) && stored.length > strlen(LS_SPACE_MARK);
    const bool is_bracketed = ls_str_starts_with(stored, "[") && ls_str_ends_with(stored, "]");
    if (starts_word) stored = ls_str_slice(stored, strlen(LS_SPACE_MARK), stored.length);
    scratch->length = 0;
    if (!starts_word && !is_bracketed && kind != LS_TOKEN_CONTROL)
        LS_TRY(ls_bytes_append(scratch, LS_CONTINUATION, strlen(LS_CONTINUATION), err));
    LS_TRY(ls_bytes_append(scratch, stored.data, stored.length, err));
    return ls_vocabulary_set(vocabulary, id, scratch->length ? ls_bytes_str(scratch) : stored, kind, err);
}

static ls_status set_tokens(ls_vocabulary *vocabulary, ls_gguf_array tokens, ls_gguf_array types, ls_error *err) {
    ls_bytes scratch = {0};
    ls_status status = ls_vocabulary_grow(vocabulary, tokens.count, err);
    for (size_t id = 0; tokens.count && status == LS_OK; id++) {
        const ls_token_kind kind = kind_of(types.count ? ls_gguf_next_integer(&types) : LS_TYPE_NORMAL);
        const ls_str stored = ls_gguf_next_string(&tokens);
        status = vocabulary->is_wordpiece ? set_wordpiece(vocabulary, id, stored, kind, &scratch, err)
                                          : ls_vocabulary_set(vocabulary, id, stored, kind, err);
    }
    ls_free(scratch.data);
    return status;
}

static ls_status read_tokens(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool is_sentencepiece, ls_error *err) {
    ls_gguf_array tokens = {0}, types = {0};
    LS_TRY(ls_gguf_get_strings(gguf, LS_KEY "tokens", &tokens, err));
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY "token_type", &types, err));
    if (!tokens.count || tokens.count > LS_MAX_VOCABULARY || (types.count && types.count != tokens.count))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu token types; download it again",
                       tokenizer->path, tokens.count, types.count);
    tokenizer->vocabulary.is_sentencepiece = is_sentencepiece;
    LS_TRY(set_tokens(&tokenizer->vocabulary, tokens, types, err));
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

/* An encoder's texts end with their separator, and those of any other embedder as the file says. */
static ls_status read_ending(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_ending *ending = &tokenizer->ending;
    bool adds_eos = false;
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_eos_token", &adds_eos, err));
    ending->end = adds_eos || ending->always ? tokenizer->named.eos : LS_NO_TOKEN;
    if (!ending->always) return LS_OK;
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "seperator_token_id", &ending->end, err));
    ls_gguf_array pair = {0};
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY_PAIR, &pair, err));
    if (pair.count == 2) {
        const int64_t separators = ls_gguf_next_integer(&pair);
        ending->separators = separators == 1 || separators == 2 ? (uint32_t)separators : 0;
        ending->second_type = ls_gguf_next_integer(&pair) != 0;
    }
    return LS_OK;
}

static ls_status read_roles(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool adds_bos, ls_error *err) {
    ls_named_tokens *named = &tokenizer->named;
    if (tokenizer->ending.always) LS_TRY(read_id(tokenizer, gguf, LS_KEY "cls_token_id", &named->bos, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "bos_token_id", &named->bos, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "eos_token_id", &named->eos, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "unknown_token_id", &named->unknown, err));
    LS_TRY(read_id(tokenizer, gguf, LS_KEY "padding_token_id", &named->padding, err));
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_bos_token", &adds_bos, err));
    if (adds_bos) LS_TRY(ls_tokenizer_set_bos(tokenizer, named->bos, err));
    LS_TRY(read_ending(tokenizer, gguf, err));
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
    return read_roles(tokenizer, gguf, pre->adds_bos || tokenizer->ending.always, err);
}

/* ---- SentencePiece ---- */

static ls_status get_scores(const ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_gguf_array *scores, ls_error *err) {
    *scores = (ls_gguf_array){0};
    LS_TRY(ls_gguf_get_numbers(gguf, LS_KEY "scores", scores, err));
    if (scores->count == tokenizer->vocabulary.count) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu scores; convert the model again",
                   tokenizer->path, tokenizer->vocabulary.count, scores->count);
}

static ls_status read_scores(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array scores;
    LS_TRY(get_scores(tokenizer, gguf, &scores, err));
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

/* ---- WordPiece and Unigram ---- */

/* The steps hold what llama.cpp's keys imply. */
static ls_status read_steps(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    tokenizer->pre_tokenizer.raw_splits = LS_NO_BYTE_LEVEL;
    if (!ls_gguf_has(gguf, LS_KEY_STEPS)) return LS_OK;
    ls_str names;
    LS_TRY(get_text(gguf, LS_KEY_STEPS, &names, err));
    tokenizer->normalizer.steps = 0;
    for (size_t start = 0, end = 0; start < names.length; start = ++end) {
        while (end < names.length && names.data[end] != ' ') end++;
        const ls_str name = ls_str_slice(names, start, end);
        unsigned step = 0;
        while (step < LS_STEP_COUNT && !ls_str_is(name, ls_step_names[step])) step++;
        if (step == LS_STEP_COUNT)
            return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown tokenizer step \"%.*s\"; " LS_USE_IDS, tokenizer->path,
                           LS_STR_ARGS(name));
        tokenizer->normalizer.steps |= 1U << step;
    }
    return LS_OK;
}

/* Most files do not say whether the model is cased, but an uncased one has no use for a capital. */
static ls_status read_wordpiece(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    tokenizer->model = LS_WORDPIECE;
    tokenizer->vocabulary.is_wordpiece = true;
    tokenizer->ending = LS_BERT_ENDING;
    LS_TRY(read_tokens(tokenizer, gguf, false, err));
    bool lowercases = ls_vocabulary_find(vocabulary, ls_str_of("A")) == LS_NO_TOKEN;
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "normalizer.lowercase", &lowercases, err));
    bool strips_accents = lowercases;
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "normalizer.strip_accents", &strips_accents, err));
    tokenizer->normalizer.steps = LS_STEP_CLEAN | LS_STEP_CHINESE | LS_STEP_SPLIT_SPACES | LS_STEP_SPLIT_PUNCTUATION |
                                  (lowercases ? LS_STEP_LOWERCASE : 0) | (strips_accents ? LS_STEP_STRIP_ACCENTS : 0);
    LS_TRY(read_steps(tokenizer, gguf, err));
    tokenizer->named = (ls_named_tokens){.bos = ls_vocabulary_find(vocabulary, ls_str_of("[CLS]")),
                                         .eos = ls_vocabulary_find(vocabulary, ls_str_of("[SEP]")),
                                         .unknown = ls_vocabulary_find(vocabulary, ls_str_of("[UNK]")),
                                         .padding = LS_NO_TOKEN};
    LS_TRY(read_roles(tokenizer, gguf, true, err));
    int64_t most = LS_USUAL_WORD_CHARACTERS;
    LS_TRY(ls_gguf_get_integer(gguf, LS_KEY_WORD_CHARACTERS, &most, err));
    return ls_tokenizer_set_wordpiece(tokenizer, tokenizer->named.unknown, most, err);
}

static ls_status read_charsmap(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array bytes = {0};
    ls_bytes *map = &tokenizer->normalizer.charsmap;
    LS_TRY(ls_gguf_get_integers(gguf, LS_KEY "precompiled_charsmap", &bytes, err));
    LS_TRY(ls_bytes_reserve(map, bytes.count, err));
    while (bytes.count) ((uint8_t *)map->data)[map->length++] = (uint8_t)ls_gguf_next_integer(&bytes);
    return map->length ? ls_charsmap_check(ls_bytes_str(map), tokenizer->path, err) : LS_OK;
}

static ls_status read_unigram(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    bool has_prefix = true, removes_spaces = false;
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "add_space_prefix", &has_prefix, err));
    LS_TRY(ls_gguf_get_bool(gguf, LS_KEY "remove_extra_whitespaces", &removes_spaces, err));
    tokenizer->model = LS_UNIGRAM;
    tokenizer->normalizer = (ls_normalizer){.metaspace = true,
                                            .scheme = has_prefix ? LS_PREPEND_ALWAYS : LS_PREPEND_NEVER,
                                            .steps = removes_spaces ? LS_STEP_SPLIT_SPACES : 0};
    LS_TRY(read_steps(tokenizer, gguf, err));
    LS_TRY(read_charsmap(tokenizer, gguf, err));
    LS_TRY(ls_pre_tokenizer_add(&tokenizer->pre_tokenizer, LS_METASPACE_PATTERN, tokenizer->path, err));
    LS_TRY(read_tokens(tokenizer, gguf, true, err));
    ls_gguf_array scores;
    LS_TRY(get_scores(tokenizer, gguf, &scores, err));
    while (scores.count)
        LS_TRY(
            ls_bytes_append(&tokenizer->unigram.scores, &(double){ls_gguf_next_number(&scores)}, sizeof(double), err));
    tokenizer->ending = LS_ROBERTA_ENDING;
    tokenizer->named = (ls_named_tokens){.bos = ls_vocabulary_find_control(vocabulary, "<s>"),
                                         .eos = ls_vocabulary_find_control(vocabulary, "</s>"),
                                         .unknown = ls_vocabulary_find_control(vocabulary, "<unk>"),
                                         .padding = LS_NO_TOKEN};
    LS_TRY(read_roles(tokenizer, gguf, tokenizer->named.bos != LS_NO_TOKEN, err));
    return ls_unigram_finish(&tokenizer->unigram, vocabulary, tokenizer->named.unknown, tokenizer->path, err);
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
    ls_str family, architecture;
    LS_TRY(get_text(gguf, LS_KEY "model", &family, err));
    LS_TRY(check_keys(gguf, "tokenizer.",
                      ls_str_is(family, LS_FAMILY_WORDPIECE) ? KNOWN_KEYS " " WORDPIECE_KEYS
                      : ls_str_is(family, LS_FAMILY_UNIGRAM) ? KNOWN_KEYS " " UNIGRAM_KEYS
                                                             : KNOWN_KEYS,
                      err));
    LS_TRY(check_keys(gguf, "general.sampling.", KNOWN_SAMPLING_KEYS, err));
    LS_TRY(ls_sampling_defaults_read_gguf(&tokenizer->sampling, gguf, err));
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    const ls_architecture *known = ls_gguf_architecture(ls_all_architectures, architecture);
    if (known && known->is_encoder) tokenizer->ending = LS_ROBERTA_ENDING;
    if (ls_str_is(family, LS_FAMILY_WORDPIECE)) return read_wordpiece(tokenizer, gguf, err);
    if (ls_str_is(family, LS_FAMILY_UNIGRAM)) return read_unigram(tokenizer, gguf, err);
    if (ls_str_is(family, LS_FAMILY_BYTE_LEVEL)) return read_byte_level(tokenizer, gguf, err);
    if (ls_name_matches(family, LS_FAMILY_SENTENCEPIECE " " LS_FAMILY_GEMMA4))
        return read_sentencepiece(tokenizer, gguf, err);
    if (!family.length || ls_str_is(family, "none") || ls_str_is(family, "no_vocab"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s holds no tokenizer; " LS_USE_IDS, tokenizer->path);
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: the tokenizer is \"%.*s\", and not BPE, WordPiece or Unigram; " LS_USE_IDS, tokenizer->path,
                   LS_STR_ARGS(family));
}
