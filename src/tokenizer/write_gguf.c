#include "tokenizer/write_gguf.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/readers.h"

#include <stdio.h>

#define KEEP_THE_FOLDER "run the model from its folder"

enum { PADDING_SIZE = 32 };

typedef struct {
    const ls_tokenizer *tokenizer;
    const ls_vocabulary *vocabulary;
    ls_gguf_writer *writer;
    int32_t count;
    bool has_ending;
    ls_merge *merges; /* from the most urgent */
    size_t merge_count;
    float *scores; /* for SentencePiece, one for each token of the vocabulary */
} exporter;

static void add_i32(ls_gguf_writer *writer, int32_t value) { ls_gguf_add_bytes(writer, &value, sizeof value); }

static ls_status check_tokens(const exporter *e, ls_error *err) {
    for (int32_t id = 0; (size_t)id < e->vocabulary->count; id++) {
        const ls_token *token = &e->vocabulary->tokens[id];
        const bool is_needed = token->kind == LS_TOKEN_NORMAL || token->kind == LS_TOKEN_BYTE;
        if (id >= e->count && (is_needed || id == e->tokenizer->bos))
            return ls_fail(err, LS_ERR_FORMAT,
                           "%s: the tokenizer has token %d, but the model only %d; use the model's own tokenizer",
                           e->tokenizer->path, id, e->count);
        if (e->tokenizer->ending.always && token->kind == LS_TOKEN_CONTROL) continue; /* RoBERTa's <mask> */
        if (token->lstrip || token->rstrip || token->single_word)
            return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: GGUF cannot say that the token \"%.*s\" %s; " KEEP_THE_FOLDER,
                           e->tokenizer->path, LS_STR_ARGS(ls_vocabulary_spelling(e->vocabulary, id)),
                           token->single_word ? "is a single_word" : "strips spaces");
    }
    return LS_OK;
}

static bool has_row(const exporter *e, int32_t id) { return id >= 0 && id < e->count; }

static ls_status list_merges(exporter *e, ls_error *err) {
    size_t count;
    LS_TRY(ls_bpe_list_merges(&e->tokenizer->bpe, &e->merges, &count, err));
    for (const ls_merge *merge = e->merges; merge < e->merges + count; merge++)
        if (has_row(e, merge->left) && has_row(e, merge->right) && has_row(e, merge->result))
            e->merges[e->merge_count++] = *merge;
    return LS_OK;
}

/* ---- Byte-level BPE ---- */

static void put_merges(const exporter *e) {
    ls_gguf_put_array(e->writer, LS_KEY "merges", LS_GGUF_STRING, e->merge_count);
    for (size_t i = 0; i < e->merge_count; i++) {
        const ls_str left = ls_vocabulary_spelling(e->vocabulary, e->merges[i].left);
        const ls_str right = ls_vocabulary_spelling(e->vocabulary, e->merges[i].right);
        const uint64_t length = left.length + 1 + right.length;
        ls_gguf_add_bytes(e->writer, &length, sizeof length);
        ls_gguf_add_bytes(e->writer, left.data, left.length);
        ls_gguf_add_bytes(e->writer, " ", 1);
        ls_gguf_add_bytes(e->writer, right.data, right.length);
    }
}

static bool describes(const ls_preset *pre, const ls_tokenizer *tokenizer) {
    const ls_pre_tokenizer *pre_tokenizer = &tokenizer->pre_tokenizer;
    size_t count = 0;
    for (; count < LS_MAX_SPLITS && pre->splits[count]; count++)
        if (count == pre_tokenizer->split_count ||
            strcmp(pre->splits[count], ls_pattern_source(pre_tokenizer->splits[count])) != 0)
            return false;
    return count == pre_tokenizer->split_count && count - pre->byte_level_splits == pre_tokenizer->raw_splits &&
           pre->ignore_merges == tokenizer->bpe.ignore_merges && pre->nfc == tokenizer->normalizer.nfc;
}

static bool merges_digits(const ls_vocabulary *vocabulary) {
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        const ls_str piece = ls_vocabulary_piece(vocabulary, id);
        if (ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_NORMAL || piece.length == 1) continue;
        for (size_t i = 0; i < piece.length; i++)
            if (piece.data[i] >= '0' && piece.data[i] <= '9') return true;
    }
    return false;
}

static ls_status put_byte_level(const exporter *e, ls_error *err) {
    const ls_preset *preset = ls_presets;
    while (preset->names && !describes(preset, e->tokenizer)) preset++;
    if (!preset->names)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: GGUF has no name for this pre-tokenizer; " KEEP_THE_FOLDER,
                       e->tokenizer->path);
    ls_gguf_put_text(e->writer, LS_KEY "model", LS_FAMILY_BYTE_LEVEL);
    const char *nearest = preset->written_as;
    /* llama.cpp takes "falcon3" for Llama 3's pattern. "falcon" differs only in how it groups digits. */
    if (nearest && strcmp(nearest, "falcon3") == 0 && !merges_digits(e->vocabulary)) nearest = "falcon";
    if (nearest) ls_gguf_put_text(e->writer, LS_KEY "pre", nearest);
    ls_gguf_put_string(e->writer, nearest ? LS_KEY_PRESET : LS_KEY "pre", preset->names, strcspn(preset->names, " "));
    put_merges(e);
    return LS_OK;
}

/* ---- SentencePiece ---- */

/* A token's score comes from the most urgent merge that gives it. One that none gives scores lower than all. */
static float unmerged_score(const exporter *e) { return -(float)e->merge_count; }

static ls_status find_scores(exporter *e, ls_error *err) {
    const float *own = e->tokenizer->bpe.scores;
    e->scores = ls_calloc(e->vocabulary->count, sizeof *e->scores);
    if (!e->scores) return ls_out_of_memory(err);
    for (size_t id = 0; id < e->vocabulary->count; id++) e->scores[id] = own ? own[id] : unmerged_score(e);
    for (size_t i = e->merge_count; i--;) e->scores[e->merges[i].result] = -(float)i;
    return LS_OK;
}

/* GGUF's SentencePiece marks spaces once, falls back to any byte tokens, and gives one unknown token for a run. */
static bool is_plain_sentencepiece(const ls_tokenizer *t) {
    const ls_normalizer *n = &t->normalizer;
    if (n->nfc || t->pre_tokenizer.split_count || t->bpe.ignore_merges) return false;
    if (n->metaspace && (n->prepends || n->replaces) && t->normalized_tokens.count) return false;
    for (int value = 0; !t->bpe.byte_fallback && value < LS_BYTE_VALUES; value++)
        if (t->bpe.byte_tokens[value] != LS_NO_TOKEN) return false;
    return ls_bpe_has_all_bytes(&t->bpe) || (t->bpe.fuse_unknown && t->bpe.unknown != LS_NO_TOKEN);
}

/* Scores are for llama.cpp. They let any pair merge that spells a token, which a list of merges need not. */
static void put_merge_ids(const exporter *e) {
    ls_gguf_put_array(e->writer, LS_KEY_MERGES, LS_GGUF_I32, 3 * e->merge_count);
    for (const ls_merge *merge = e->merges; merge < e->merges + e->merge_count; merge++) {
        const int32_t ids[] = {merge->left, merge->right, merge->result};
        ls_gguf_add_bytes(e->writer, ids, sizeof ids);
    }
}

static ls_status put_sentencepiece(exporter *e, ls_error *err) {
    const ls_normalizer *normalizer = &e->tokenizer->normalizer;
    if (!is_plain_sentencepiece(e->tokenizer))
        return ls_fail(
            err, LS_ERR_UNSUPPORTED,
            "%s: GGUF cannot say how this SentencePiece tokenizer splits, normalizes or spells text; " KEEP_THE_FOLDER,
            e->tokenizer->path);
    LS_TRY(find_scores(e, err));
    ls_gguf_put_text(e->writer, LS_KEY "model", LS_FAMILY_SENTENCEPIECE);
    ls_gguf_put_text(e->writer, LS_KEY "pre", "default");
    ls_gguf_put_bool(e->writer, LS_KEY "add_space_prefix", ls_tokenizer_prepends_space(e->tokenizer));
    if (normalizer->metaspace && !normalizer->prepends)
        ls_gguf_put_text(e->writer, LS_KEY_PREFIX, ls_prepend_scheme_name(normalizer->scheme));
    if (!e->tokenizer->bpe.scores) put_merge_ids(e);
    ls_gguf_put_array(e->writer, LS_KEY "scores", LS_GGUF_F32, (size_t)e->count);
    for (size_t id = 0; id < (size_t)e->count; id++)
        ls_gguf_add_bytes(e->writer, &(float){id < e->vocabulary->count ? e->scores[id] : 0}, sizeof(float));
    return LS_OK;
}

/* ---- WordPiece and Unigram ---- */

static void put_steps(const exporter *e) {
    char names[LS_LIST_SIZE] = "";
    for (unsigned step = 0; step < LS_STEP_COUNT; step++)
        if (e->tokenizer->normalizer.steps >> step & 1)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? " " : "",
                     ls_step_names[step]);
    ls_gguf_put_text(e->writer, LS_KEY "pre", "default");
    ls_gguf_put_text(e->writer, LS_KEY_STEPS, names);
}

static ls_status put_wordpiece(const exporter *e, ls_error *err) {
    if (e->tokenizer->normalizer.charsmap.length)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: GGUF has no charsmap for WordPiece; " KEEP_THE_FOLDER,
                       e->tokenizer->path);
    ls_gguf_put_text(e->writer, LS_KEY "model", LS_FAMILY_WORDPIECE);
    put_steps(e);
    ls_gguf_put_u32(e->writer, LS_KEY_WORD_CHARACTERS, (uint32_t)e->tokenizer->wordpiece.most_characters);
    return LS_OK;
}

static ls_status put_unigram(const exporter *e, ls_error *err) {
    const ls_normalizer *normalizer = &e->tokenizer->normalizer;
    if (!e->tokenizer->pre_tokenizer.split_count || normalizer->scheme == LS_PREPEND_FIRST)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: GGUF cannot say how this Unigram tokenizer marks spaces; " KEEP_THE_FOLDER,
                       e->tokenizer->path);
    ls_gguf_put_text(e->writer, LS_KEY "model", LS_FAMILY_UNIGRAM);
    put_steps(e);
    ls_gguf_put_bool(e->writer, LS_KEY "add_space_prefix", normalizer->scheme == LS_PREPEND_ALWAYS);
    ls_gguf_put_bool(e->writer, LS_KEY "remove_extra_whitespaces",
                     normalizer->steps & (LS_STEP_SPLIT_SPACES | LS_STEP_COLLAPSE_SPACES));
    if (normalizer->charsmap.length) {
        ls_gguf_put_array(e->writer, LS_KEY "precompiled_charsmap", LS_GGUF_U8, normalizer->charsmap.length);
        ls_gguf_add_bytes(e->writer, normalizer->charsmap.data, normalizer->charsmap.length);
    }
    const ls_bytes *scores = &e->tokenizer->unigram.scores;
    ls_gguf_put_array(e->writer, LS_KEY "scores", LS_GGUF_F32, (size_t)e->count);
    for (size_t id = 0; id < (size_t)e->count; id++) {
        const float score = id < scores->length / sizeof(double) ? (float)((const double *)scores->data)[id] : 0;
        ls_gguf_add_bytes(e->writer, &score, sizeof score);
    }
    return LS_OK;
}

/* ---- Tokens ---- */

/* Gemma's runs of spaces are added tokens, but text also reaches them by merging. llama.cpp would print the spelling of
 * such a token in place of its bytes. */
static bool is_typed_normal(const exporter *e, int32_t id) {
    return e->tokenizer->model == LS_BPE && ls_vocabulary_kind(e->vocabulary, id) == LS_TOKEN_USER &&
           (!e->scores || (e->merge_count && e->scores[id] > unmerged_score(e))) &&
           !ls_str_equal(ls_vocabulary_spelling(e->vocabulary, id), ls_vocabulary_piece(e->vocabulary, id));
}

static bool is_normalized(const exporter *e, int32_t id) {
    return ls_vocabulary_is_added(e->vocabulary, id) && e->vocabulary->tokens[id].normalized;
}

static bool is_end(const exporter *e, int32_t id) { return ls_tokenizer_is_end(e->tokenizer, id); }

/* Lists the ids that pass a test, if any do. */
static void put_ids(const exporter *e, const char *key, bool (*passes)(const exporter *e, int32_t id)) {
    size_t count = 0;
    for (int32_t id = 0; id < e->count; id++) count += passes(e, id);
    if (count) ls_gguf_put_array(e->writer, key, LS_GGUF_I32, count);
    for (int32_t id = 0; id < e->count; id++)
        if (passes(e, id)) add_i32(e->writer, id);
}

static int32_t type_of(const exporter *e, int32_t id) {
    switch (ls_vocabulary_kind(e->vocabulary, id)) {
    case LS_TOKEN_NORMAL: return LS_TYPE_NORMAL;
    case LS_TOKEN_BYTE: return LS_TYPE_BYTE;
    case LS_TOKEN_USER: return is_typed_normal(e, id) ? LS_TYPE_NORMAL : LS_TYPE_USER;
    case LS_TOKEN_CONTROL:
        return e->vocabulary->is_sentencepiece && id == ls_tokenizer_unknown(e->tokenizer) ? LS_TYPE_UNKNOWN
                                                                                           : LS_TYPE_CONTROL;
    default: return LS_TYPE_UNUSED;
    }
}

static void add_wordpiece(ls_gguf_writer *writer, ls_str spelling) {
    const bool continues = ls_str_starts_with(spelling, LS_CONTINUATION);
    if (continues) spelling = ls_str_slice(spelling, strlen(LS_CONTINUATION), spelling.length);
    const size_t mark = continues ? 0 : strlen(LS_SPACE_MARK);
    ls_gguf_add_bytes(writer, &(uint64_t){mark + spelling.length}, sizeof(uint64_t));
    ls_gguf_add_bytes(writer, LS_SPACE_MARK, mark);
    ls_gguf_add_bytes(writer, spelling.data, spelling.length);
}

/* llama.cpp wants every spelling to be different, padding included. */
static void put_tokens(const exporter *e) {
    ls_gguf_put_array(e->writer, LS_KEY "tokens", LS_GGUF_STRING, (size_t)e->count);
    for (int32_t id = 0; id < e->count; id++) {
        ls_str spelling = ls_vocabulary_spelling(e->vocabulary, id);
        char padding[PADDING_SIZE];
        if (!spelling.length) spelling = (ls_str){padding, (size_t)snprintf(padding, sizeof padding, "[PAD%d]", id)};
        if (e->vocabulary->is_wordpiece && ls_vocabulary_is_text(e->vocabulary, id))
            add_wordpiece(e->writer, spelling);
        else
            ls_gguf_add_string(e->writer, spelling.data, spelling.length);
    }
    ls_gguf_put_array(e->writer, LS_KEY "token_type", LS_GGUF_I32, (size_t)e->count);
    for (int32_t id = 0; id < e->count; id++) add_i32(e->writer, type_of(e, id));
}

static void put_id(const exporter *e, const char *key, int32_t id) {
    if (has_row(e, id)) ls_gguf_put_u32(e->writer, key, (uint32_t)id);
}

/* llama.cpp has two keys for ends beside EOS, and knows the usual ones by their spelling. The last ids go there, since
 * the end of a turn follows the end of a text in a vocabulary. */
static void put_ends(const exporter *e) {
    static const char *const keys[] = {LS_KEY "eot_token_id", LS_KEY "eom_token_id"};
    size_t used = 0;
    for (int32_t id = e->count; id-- && used < LS_COUNT(keys);)
        if (is_end(e, id) && id != e->tokenizer->named.eos) put_id(e, keys[used++], id);
    put_ids(e, LS_KEY_ENDS, is_end);
}

static void put_roles(const exporter *e) {
    const ls_tokenizer *tokenizer = e->tokenizer;
    const bool adds_bos = tokenizer->bos != LS_NO_TOKEN;
    put_id(e, LS_KEY "bos_token_id", adds_bos ? tokenizer->bos : tokenizer->named.bos);
    put_id(e, LS_KEY "eos_token_id", e->has_ending ? tokenizer->ending.end : tokenizer->named.eos);
    put_id(e, LS_KEY "unknown_token_id", tokenizer->named.unknown);
    put_id(e, LS_KEY "padding_token_id", tokenizer->named.padding);
    ls_gguf_put_bool(e->writer, LS_KEY "add_bos_token", adds_bos);
    ls_gguf_put_bool(e->writer, LS_KEY "add_eos_token", e->has_ending && tokenizer->model != LS_WORDPIECE);
    if (!e->has_ending || !tokenizer->ending.always) return;
    put_id(e, LS_KEY "seperator_token_id", tokenizer->ending.end);
    ls_gguf_put_bool(e->writer, LS_KEY "add_sep_token", true);
    ls_gguf_put_array(e->writer, LS_KEY_PAIR, LS_GGUF_I32, 2);
    add_i32(e->writer, (int32_t)tokenizer->ending.separators);
    add_i32(e->writer, (int32_t)tokenizer->ending.second_type);
}

static ls_status put_model(exporter *e, ls_error *err) {
    if (e->tokenizer->model != LS_BPE && !e->has_ending)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: GGUF has this tokenizer only for texts with an end token; " KEEP_THE_FOLDER,
                       e->tokenizer->path);
    if (e->tokenizer->model == LS_WORDPIECE) return put_wordpiece(e, err);
    if (e->tokenizer->model == LS_UNIGRAM) return put_unigram(e, err);
    LS_TRY(list_merges(e, err));
    return e->vocabulary->is_sentencepiece ? put_sentencepiece(e, err) : put_byte_level(e, err);
}

static ls_status put_keys(exporter *e, ls_error *err) {
    LS_TRY(check_tokens(e, err));
    LS_TRY(put_model(e, err));
    put_tokens(e);
    put_ids(e, LS_KEY_ADDED, is_typed_normal);
    put_ids(e, LS_KEY_NORMALIZED, is_normalized);
    put_roles(e);
    put_ends(e);
    ls_sampling_defaults_write(&e->tokenizer->sampling, e->writer);
    return LS_OK;
}

static ls_status export_keys(const ls_tokenizer *tokenizer, ls_gguf_writer *writer, size_t vocabulary, bool embeds,
                             ls_error *err) {
    exporter e = {.tokenizer = tokenizer,
                  .vocabulary = &tokenizer->vocabulary,
                  .writer = writer,
                  .count = (int32_t)vocabulary,
                  .has_ending = embeds && tokenizer->ending.end != LS_NO_TOKEN};
    const ls_status status = put_keys(&e, err);
    ls_free(e.merges);
    ls_free(e.scores);
    return status;
}

ls_status ls_tokenizer_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer, size_t vocabulary, ls_error *err) {
    return export_keys(tokenizer, writer, vocabulary, tokenizer->ending.always, err);
}

ls_status ls_tokenizer_export_embedder(const ls_tokenizer *tokenizer, ls_gguf_writer *writer, size_t vocabulary,
                                       ls_error *err) {
    LS_TRY(ls_tokenizer_check_ending(tokenizer, err));
    return export_keys(tokenizer, writer, vocabulary, true, err);
}
