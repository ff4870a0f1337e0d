#include "text/read_json.h"

#include "base/error.h"
#include "base/memory.h"
#include "load/source.h"
#include "text/advice.h"

static ls_span span_of(const json_t *value) {
    return json_is_string(value) ? (ls_span){json_string_value(value), json_string_length(value)} : ls_span_of("");
}

ls_span ls_json_text(const json_t *object, const char *key) { return span_of(json_object_get(object, key)); }

static bool is_type(const json_t *object, const char *type) { return ls_span_is(ls_json_text(object, "type"), type); }

static bool is_set(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }

static ls_status refuse(const ls_tokenizer *tokenizer, const char *part, ls_span name, ls_error *err) {
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: tokenizer.json needs the %s \"%.*s\", which Lockstep lacks; " LS_USE_IDS, tokenizer->path, part,
                   LS_SPAN_ARGS(name));
}

static ls_status damaged(const ls_tokenizer *tokenizer, const char *part, ls_error *err) {
    return ls_fail(err, LS_ERR_FORMAT, "%s: tokenizer.json has no sound %s; download it again", tokenizer->path, part);
}

/* Normalizers, pre-tokenizers and post-processors each come as one step or as a Sequence, which lists its steps under
 * `list` and may hold further Sequences. */
typedef ls_status step_fn(ls_tokenizer *tokenizer, const json_t *step, ls_error *err);

/* NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth of a document */
static ls_status read_steps(ls_tokenizer *tokenizer, const json_t *step, const char *list, step_fn *read,
                            ls_error *err) {
    if (!step) return LS_OK;
    if (!is_type(step, "Sequence")) return read(tokenizer, step, err);
    const json_t *steps = json_object_get(step, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        LS_TRY(read_steps(tokenizer, json_array_get(steps, i), list, read, err));
    return LS_OK;
}

static ls_status refuse_normalizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    return refuse(tokenizer, "normalizer", ls_json_text(step, "type"), err);
}

/* ---- The pre-tokenizer ---- */

#define BEFORE_BYTE_LEVEL SIZE_MAX /* raw_passes, until the ByteLevel step sets it */

static ls_status add_pass(ls_tokenizer *tokenizer, const char *pattern, ls_error *err) {
    return ls_splitter_add(&tokenizer->splitter, pattern, tokenizer->path, err);
}

static ls_status read_byte_level(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    ls_splitter *splitter = &tokenizer->splitter;
    if (splitter->raw_passes != BEFORE_BYTE_LEVEL)
        return refuse(tokenizer, "repeated pre-tokenizer", ls_span_of("ByteLevel"), err);
    if (is_set(step, "add_prefix_space"))
        return refuse(tokenizer, "ByteLevel option", ls_span_of("add_prefix_space"), err);
    if (!json_is_false(json_object_get(step, "use_regex"))) LS_TRY(add_pass(tokenizer, LS_GPT2_PATTERN, err));
    splitter->raw_passes = splitter->pass_count;
    return LS_OK;
}

/* A step that keeps both its matches and the text between them gives the same pieces with `invert` as without. */
static ls_status read_split(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    const ls_span behavior = ls_json_text(step, "behavior");
    if (!ls_span_is(behavior, "Isolated")) return refuse(tokenizer, "Split behavior", behavior, err);
    const json_t *pattern = json_object_get(step, "pattern");
    const ls_span regex = ls_json_text(pattern, "Regex");
    if (!regex.length) return refuse(tokenizer, "Split at the plain string", ls_json_text(pattern, "String"), err);
    if (strlen(regex.data) < regex.length) return refuse(tokenizer, "Split at a NUL after", regex, err);
    return add_pass(tokenizer, regex.data, err);
}

static ls_status read_punctuation(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    const ls_span behavior = ls_json_text(step, "behavior");
    if (!behavior.length || ls_span_is(behavior, "Isolated")) return add_pass(tokenizer, LS_PUNCTUATION_CLASS, err);
    if (ls_span_is(behavior, "Contiguous")) return add_pass(tokenizer, LS_PUNCTUATION_CLASS "+", err);
    return refuse(tokenizer, "Punctuation behavior", behavior, err);
}

static ls_status read_pre_tokenizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return read_byte_level(tokenizer, step, err);
    if (is_type(step, "Split")) return read_split(tokenizer, step, err);
    if (is_type(step, "Punctuation")) return read_punctuation(tokenizer, step, err);
    if (is_type(step, "Digits"))
        return add_pass(tokenizer, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+", err);
    return refuse(tokenizer, "pre-tokenizer", ls_json_text(step, "type"), err);
}

static ls_status read_splitter(ls_tokenizer *tokenizer, const json_t *root, ls_error *err) {
    tokenizer->splitter.raw_passes = BEFORE_BYTE_LEVEL;
    LS_TRY(read_steps(tokenizer, ls_json_member(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, err));
    if (tokenizer->splitter.raw_passes != BEFORE_BYTE_LEVEL) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: tokenizer.json has no ByteLevel pre-tokenizer; " LS_USE_IDS,
                   tokenizer->path);
}

/* ---- The model ---- */

static ls_status check_model(const ls_tokenizer *tokenizer, const json_t *model, ls_error *err) {
    if (!json_is_object(model)) return damaged(tokenizer, "model", err);
    if (is_set(model, "byte_fallback") || is_type(model, "Unigram"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: " LS_NO_SENTENCEPIECE, tokenizer->path);
    const ls_span type = ls_json_text(model, "type"); /* absent from the oldest files */
    if (type.length && !ls_span_is(type, "BPE")) return refuse(tokenizer, "model", type, err);
    static const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < LS_COUNT(options); i++) {
        const json_t *value = json_object_get(model, options[i]);
        if (json_number_value(value) != 0 || span_of(value).length)
            return refuse(tokenizer, "BPE option", ls_span_of(options[i]), err);
    }
    return LS_OK;
}

/* Ids may leave gaps, so the vocabulary's size is known only when all have been seen. */
static bool cover_id(const json_t *value, size_t *count) {
    int64_t id;
    if (!ls_json_integer(value, &id) || id < 0 || id >= LS_MAX_VOCABULARY) return false;
    *count = LS_MAX(*count, (size_t)id + 1);
    return true;
}

static size_t id_of(const json_t *covered) { return (size_t)json_number_value(covered); }

static ls_status read_added_token(ls_tokenizer *tokenizer, const json_t *token, ls_error *err) {
    static const char *const options[] = {"single_word", "lstrip", "rstrip"};
    for (size_t i = 0; i < LS_COUNT(options); i++)
        if (is_set(token, options[i])) return refuse(tokenizer, "added-token option", ls_span_of(options[i]), err);
    return ls_vocabulary_set(&tokenizer->vocabulary, id_of(json_object_get(token, "id")),
                             ls_json_text(token, "content"),
                             is_set(token, "special") ? LS_TOKEN_CONTROL : LS_TOKEN_USER, err);
}

static ls_status read_tokens(ls_tokenizer *tokenizer, json_t *vocab, const json_t *added, ls_error *err) {
    if (!json_object_size(vocab)) return damaged(tokenizer, "vocabulary", err);
    const char *spelling;
    const json_t *id;
    size_t count = 0;
    json_object_foreach(vocab, spelling, id) {
        if (!cover_id(id, &count)) return damaged(tokenizer, "id for one of its tokens", err);
    }
    for (size_t i = 0; i < json_array_size(added); i++)
        if (!cover_id(json_object_get(json_array_get(added, i), "id"), &count))
            return damaged(tokenizer, "id for one of its added tokens", err);

    LS_TRY(ls_vocabulary_create(&tokenizer->vocabulary, count, err));
    json_object_foreach(vocab, spelling, id) {
        LS_TRY(ls_vocabulary_set(&tokenizer->vocabulary, id_of(id), ls_span_of(spelling), LS_TOKEN_NORMAL, err));
    }
    for (size_t i = 0; i < json_array_size(added); i++)
        LS_TRY(read_added_token(tokenizer, json_array_get(added, i), err));
    return ls_vocabulary_index(&tokenizer->vocabulary, err);
}

/* Older files spell a merge "left right", newer ones ["left", "right"]. */
static ls_status read_merge(ls_bpe *bpe, const json_t *merge, ls_bytes *scratch, ls_error *err) {
    if (json_array_size(merge) != 2) return ls_bpe_add_line(bpe, span_of(merge), scratch, err);
    return ls_bpe_add_pair(bpe, span_of(json_array_get(merge, 0)), span_of(json_array_get(merge, 1)), scratch, err);
}

static ls_status read_bpe(ls_tokenizer *tokenizer, const json_t *model, ls_error *err) {
    ls_bpe *bpe = &tokenizer->bpe;
    const json_t *merges = json_object_get(model, "merges");
    if (!json_is_array(merges)) return damaged(tokenizer, "list of merges", err);
    LS_TRY(ls_bpe_create(bpe, &tokenizer->vocabulary, json_array_size(merges), tokenizer->path, err));
    bpe->whole_words = is_set(model, "ignore_merges");
    bpe->fuse_unknown = is_set(model, "fuse_unk");
    const ls_span unknown = ls_json_text(model, "unk_token");
    if (unknown.length) bpe->unknown = ls_vocabulary_find(&tokenizer->vocabulary, unknown);

    ls_bytes scratch = {0};
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < json_array_size(merges); i++)
        status = read_merge(bpe, json_array_get(merges, i), &scratch, err);
    ls_free(scratch.data);
    return status;
}

/* ---- The post-processor ---- */

/* Takes BOS from the template for a single text. What that puts after the text is left out, as it would end a prompt.
 */
static ls_status read_post_processor(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return LS_OK; /* it changes only offsets */
    if (!is_type(step, "TemplateProcessing"))
        return refuse(tokenizer, "post-processor", ls_json_text(step, "type"), err);
    const json_t *items = json_object_get(step, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        if (!special) break;
        const ls_span name = ls_json_text(special, "id");
        const json_t *ids = json_object_get(json_object_get(json_object_get(step, "special_tokens"), name.data), "ids");
        if (tokenizer->bos != LS_NO_TOKEN || json_array_size(ids) > 1)
            return refuse(tokenizer, "second leading token", name, err);
        int64_t id = LS_NO_TOKEN;
        ls_json_integer(json_array_get(ids, 0), &id);
        LS_TRY(ls_tokenizer_set_bos(tokenizer, id, err));
    }
    return LS_OK;
}

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, const json_t *root, ls_error *err) {
    const json_t *model = json_object_get(root, "model");
    LS_TRY(check_model(tokenizer, model, err));
    LS_TRY(read_steps(tokenizer, ls_json_member(root, "normalizer"), "normalizers", refuse_normalizer, err));
    LS_TRY(read_splitter(tokenizer, root, err));
    LS_TRY(read_tokens(tokenizer, json_object_get(model, "vocab"), json_object_get(root, "added_tokens"), err));
    LS_TRY(read_bpe(tokenizer, model, err));
    return read_steps(tokenizer, ls_json_member(root, "post_processor"), "processors", read_post_processor, err);
}
