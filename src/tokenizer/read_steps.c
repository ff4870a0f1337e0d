/* Reads the steps of tokenizer.json that come before and after its model. */
#include "base/error.h"
#include "tokenizer/advice.h"
#include "tokenizer/read_json.h"

static bool is_type(const json_t *object, const char *type) { return ls_str_is(ls_json_text(object, "type"), type); }

/* Normalizers, pre-tokenizers and post-processors each come as one step or as a Sequence, which lists its steps under
 * `list` and may hold further Sequences. */
typedef ls_status step_fn(ls_tokenizer *tokenizer, const json_t *step, ls_error *err);

/* NOLINTNEXTLINE(misc-no-recursion): ls_json_build limits the depth of a document */
static ls_status read_steps(ls_tokenizer *tokenizer, const json_t *step, const char *list, step_fn *read,
                            ls_error *err) {
    if (!step) return LS_OK;
    if (!is_type(step, "Sequence")) return read(tokenizer, step, err);
    const json_t *steps = json_object_get(step, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        LS_TRY(read_steps(tokenizer, json_array_get(steps, i), list, read, err));
    return LS_OK;
}

static bool is_byte_level(const ls_tokenizer *tokenizer) { return tokenizer->splitter.raw_passes != LS_NEVER_SPELLED; }

static bool matches_a_space(const json_t *step) {
    return ls_str_is(ls_json_text(json_object_get(step, "pattern"), "String"), " ");
}

/* ---- The normalizer ---- */

static ls_status read_normalizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    ls_normalizer *normalizer = &tokenizer->normalizer;
    if (is_type(step, "NFC"))
        normalizer->composes = true;
    else if (is_type(step, "Replace") && matches_a_space(step) &&
             ls_str_is(ls_json_text(step, "content"), LS_SPACE_MARK))
        normalizer->marks_spaces = true;
    else if (is_type(step, "Prepend") && normalizer->prefix == LS_PREFIX_NEVER &&
             ls_str_is(ls_json_text(step, "prepend"), LS_SPACE_MARK))
        normalizer->prefix = LS_PREFIX_EVERY;
    else
        return ls_refuse_part(tokenizer, "normalizer", ls_json_text(step, "type"), err);
    return LS_OK;
}

/* ---- The pre-tokenizer ---- */

static ls_status add_pass(ls_tokenizer *tokenizer, const char *pattern, ls_error *err) {
    return ls_splitter_add(&tokenizer->splitter, pattern, tokenizer->path, err);
}

static ls_status read_byte_level(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    ls_splitter *splitter = &tokenizer->splitter;
    if (is_byte_level(tokenizer))
        return ls_refuse_part(tokenizer, "repeated pre-tokenizer", ls_str_of("ByteLevel"), err);
    if (ls_json_flag(step, "add_prefix_space"))
        return ls_refuse_part(tokenizer, "ByteLevel option", ls_str_of("add_prefix_space"), err);
    if (!json_is_false(json_object_get(step, "use_regex"))) LS_TRY(add_pass(tokenizer, LS_GPT2_PATTERN, err));
    splitter->raw_passes = splitter->pass_count;
    return LS_OK;
}

/* Older files have add_prefix_space in place of the scheme, and always split. */
static ls_status read_metaspace(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (tokenizer->splitter.pass_count || !ls_str_is(ls_json_text(step, "replacement"), LS_SPACE_MARK))
        return ls_refuse_part(tokenizer, "unusual pre-tokenizer", ls_str_of("Metaspace"), err);
    ls_space_prefix prefix =
        json_is_false(json_object_get(step, "add_prefix_space")) ? LS_PREFIX_NEVER : LS_PREFIX_ALWAYS;
    const ls_str scheme = ls_json_text(step, "prepend_scheme");
    if (scheme.length && !ls_space_prefix_find(scheme, &prefix))
        return ls_refuse_part(tokenizer, "prepend_scheme", scheme, err);
    tokenizer->normalizer.marks_spaces = true;
    if (tokenizer->normalizer.prefix == LS_PREFIX_NEVER) tokenizer->normalizer.prefix = prefix;
    if (json_is_false(json_object_get(step, "split"))) return LS_OK;
    return add_pass(tokenizer, LS_SPACE_MARK "[^" LS_SPACE_MARK "]*", err);
}

/* A step that keeps both its matches and the text between them gives the same pieces with `invert` as without. */
static ls_status read_split(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    /* Gemma splits at spaces when its normalizer has left none. */
    if (tokenizer->normalizer.marks_spaces && matches_a_space(step) && !ls_json_flag(step, "invert")) return LS_OK;
    const ls_str behavior = ls_json_text(step, "behavior");
    if (!ls_str_is(behavior, "Isolated")) return ls_refuse_part(tokenizer, "Split behavior", behavior, err);
    const json_t *pattern = json_object_get(step, "pattern");
    const ls_str regex = ls_json_text(pattern, "Regex");
    if (!regex.length)
        return ls_refuse_part(tokenizer, "Split at the plain string", ls_json_text(pattern, "String"), err);
    if (strlen(regex.data) < regex.length) return ls_refuse_part(tokenizer, "Split at a NUL after", regex, err);
    return add_pass(tokenizer, regex.data, err);
}

static ls_status read_punctuation(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    const ls_str behavior = ls_json_text(step, "behavior");
    if (!behavior.length || ls_str_is(behavior, "Isolated")) return add_pass(tokenizer, LS_PUNCTUATION_CLASS, err);
    if (ls_str_is(behavior, "Contiguous")) return add_pass(tokenizer, LS_PUNCTUATION_CLASS "+", err);
    return ls_refuse_part(tokenizer, "Punctuation behavior", behavior, err);
}

static ls_status read_pre_tokenizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return read_byte_level(tokenizer, step, err);
    if (is_type(step, "Metaspace")) return read_metaspace(tokenizer, step, err);
    if (is_type(step, "Split")) return read_split(tokenizer, step, err);
    if (is_type(step, "Punctuation")) return read_punctuation(tokenizer, step, err);
    if (is_type(step, "Digits"))
        return add_pass(tokenizer, ls_json_flag(step, "individual_digits") ? "\\p{N}" : "\\p{N}+", err);
    return ls_refuse_part(tokenizer, "pre-tokenizer", ls_json_text(step, "type"), err);
}

ls_status ls_read_text_steps(ls_tokenizer *tokenizer, const json_t *root, ls_error *err) {
    tokenizer->splitter.raw_passes = LS_NEVER_SPELLED;
    LS_TRY(read_steps(tokenizer, ls_json_member(root, "normalizer"), "normalizers", read_normalizer, err));
    LS_TRY(read_steps(tokenizer, ls_json_member(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, err));
    const ls_normalizer *normalizer = &tokenizer->normalizer;
    const bool has_marks = normalizer->marks_spaces || normalizer->prefix != LS_PREFIX_NEVER;
    if (is_byte_level(tokenizer) ? !has_marks : normalizer->marks_spaces) return LS_OK;
    return ls_fail(
        err, LS_ERR_UNSUPPORTED,
        "%s: tokenizer.json must have either a ByteLevel step or SentencePiece's marks for spaces; " LS_USE_IDS,
        tokenizer->path);
}

/* ---- The post-processor ---- */

/* Takes BOS from the template for a single text. What that puts after the text is left out, as it would end a prompt.
 */
static ls_status read_post_processor(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return LS_OK; /* it changes only offsets */
    if (!is_type(step, "TemplateProcessing"))
        return ls_refuse_part(tokenizer, "post-processor", ls_json_text(step, "type"), err);
    const json_t *items = json_object_get(step, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        if (!special) break;
        const ls_str name = ls_json_text(special, "id");
        const json_t *ids = json_object_get(json_object_get(json_object_get(step, "special_tokens"), name.data), "ids");
        if (tokenizer->bos != LS_NO_TOKEN || json_array_size(ids) > 1)
            return ls_refuse_part(tokenizer, "second leading token", name, err);
        int64_t id = LS_NO_TOKEN;
        ls_json_integer(json_array_get(ids, 0), &id);
        LS_TRY(ls_tokenizer_set_bos(tokenizer, id, err));
    }
    return LS_OK;
}

ls_status ls_read_post_processor(ls_tokenizer *tokenizer, const json_t *root, ls_error *err) {
    return read_steps(tokenizer, ls_json_member(root, "post_processor"), "processors", read_post_processor, err);
}
