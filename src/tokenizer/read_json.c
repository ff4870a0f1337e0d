/* Reads a folder's tokenizer.json, as the `tokenizers` package does. */
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/source.h"
#include "tokenizer/readers.h"
#include "json/scan.h"

#define FILE_NAME "tokenizer.json"

enum { LARGEST_FILE = 64 << 20 };

/* All of the file becomes a tree but its vocabulary and merges, which stay text and are scanned. */
typedef struct {
    ls_tokenizer *tokenizer;
    ls_str vocab, merges;
    json_t *root;
    const json_t *model;
    ls_bytes left, right, scratch;
} reader;

static ls_status refuse_part(const ls_tokenizer *tokenizer, const char *part, ls_str name, ls_error *err) {
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: tokenizer.json needs the %s \"%.*s\", which Lockstep lacks; " LS_USE_IDS, tokenizer->path, part,
                   LS_STR_ARGS(name));
}

static ls_status damaged(const reader *r, const char *part, ls_error *err) {
    return ls_fail(err, LS_ERR_FORMAT, "%s: tokenizer.json has no sound %s; download it again", r->tokenizer->path,
                   part);
}

/* ---- Parsing ---- */

/* Appends the text before a part of it, and null in the part's place. The text then starts after the part. */
static ls_status leave_out(ls_bytes *out, ls_str *text, ls_str part, ls_error *err) {
    if (!part.length) return LS_OK;
    const size_t start = (size_t)(part.data - text->data);
    LS_TRY(ls_bytes_append(out, text->data, start, err));
    *text = ls_str_slice(*text, start + part.length, text->length);
    return ls_bytes_append(out, "null", strlen("null"), err);
}

static ls_status parse(reader *r, const char *path, ls_str text, ls_error *err) {
    text = ls_skip_byte_order_mark(text);
    const ls_str model = ls_json_find_member(text, "model");
    r->vocab = ls_json_find_member(model, "vocab");
    r->merges = ls_json_find_member(model, "merges");
    const bool vocab_is_first = r->vocab.data < r->merges.data;
    ls_bytes *rest = &r->scratch;
    LS_TRY(leave_out(rest, &text, vocab_is_first ? r->vocab : r->merges, err));
    LS_TRY(leave_out(rest, &text, vocab_is_first ? r->merges : r->vocab, err));
    LS_TRY(ls_bytes_append(rest, text.data, text.length, err));
    LS_TRY(ls_json_parse(path, rest->data, rest->length, &r->root, err));
    r->model = json_object_get(r->root, "model");
    return LS_OK;
}

static ls_status check_model(const reader *r, ls_error *err) {
    if (!json_is_object(r->model)) return damaged(r, "model", err);
    const ls_str type = ls_json_text(r->model, "type"); /* absent from the oldest files */
    if (type.length && !ls_str_is(type, "BPE")) return refuse_part(r->tokenizer, "model", type, err);
    static const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < LS_COUNT(options); i++)
        if (json_number_value(json_object_get(r->model, options[i])) != 0 || ls_json_text(r->model, options[i]).length)
            return refuse_part(r->tokenizer, "BPE option", ls_str_of(options[i]), err);
    return LS_OK;
}

static bool is_set(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }

/* ---- Steps ---- */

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

static bool is_byte_level(const ls_tokenizer *tokenizer) {
    return tokenizer->pre_tokenizer.raw_splits != LS_NO_BYTE_LEVEL;
}

static bool matches_a_space(const json_t *step) {
    return ls_str_is(ls_json_text(json_object_get(step, "pattern"), "String"), " ");
}

/* ---- The normalizer ---- */

static ls_status read_normalizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    ls_normalizer *normalizer = &tokenizer->normalizer;
    if (is_type(step, "NFC"))
        normalizer->nfc = true;
    else if (is_type(step, "Replace") && matches_a_space(step) &&
             ls_str_is(ls_json_text(step, "content"), LS_SPACE_MARK))
        normalizer->marks_spaces = true;
    else if (is_type(step, "Prepend") && normalizer->prefix == LS_PREFIX_NEVER &&
             ls_str_is(ls_json_text(step, "prepend"), LS_SPACE_MARK))
        normalizer->prefix = LS_PREFIX_EVERY;
    else
        return refuse_part(tokenizer, "normalizer", ls_json_text(step, "type"), err);
    return LS_OK;
}

/* ---- The pre-tokenizer ---- */

static ls_status add_split(ls_tokenizer *tokenizer, const char *pattern, ls_error *err) {
    return ls_pre_tokenizer_add(&tokenizer->pre_tokenizer, pattern, tokenizer->path, err);
}

static ls_status read_byte_level(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    ls_pre_tokenizer *pre_tokenizer = &tokenizer->pre_tokenizer;
    if (is_byte_level(tokenizer)) return refuse_part(tokenizer, "repeated pre-tokenizer", ls_str_of("ByteLevel"), err);
    if (is_set(step, "add_prefix_space"))
        return refuse_part(tokenizer, "ByteLevel option", ls_str_of("add_prefix_space"), err);
    if (!json_is_false(json_object_get(step, "use_regex"))) LS_TRY(add_split(tokenizer, LS_GPT2_PATTERN, err));
    pre_tokenizer->raw_splits = pre_tokenizer->split_count;
    return LS_OK;
}

/* Older files have add_prefix_space in place of the scheme, and always split. */
static ls_status read_metaspace(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (tokenizer->pre_tokenizer.split_count || !ls_str_is(ls_json_text(step, "replacement"), LS_SPACE_MARK))
        return refuse_part(tokenizer, "unusual pre-tokenizer", ls_str_of("Metaspace"), err);
    ls_space_prefix prefix =
        json_is_false(json_object_get(step, "add_prefix_space")) ? LS_PREFIX_NEVER : LS_PREFIX_ALWAYS;
    const ls_str scheme = ls_json_text(step, "prepend_scheme");
    if (scheme.length && !ls_space_prefix_find(scheme, &prefix))
        return refuse_part(tokenizer, "prepend_scheme", scheme, err);
    tokenizer->normalizer.marks_spaces = true;
    if (tokenizer->normalizer.prefix == LS_PREFIX_NEVER) tokenizer->normalizer.prefix = prefix;
    if (json_is_false(json_object_get(step, "split"))) return LS_OK;
    return add_split(tokenizer, LS_SPACE_MARK "[^" LS_SPACE_MARK "]*", err);
}

/* A step that keeps both its matches and the text between them gives the same pieces with `invert` as without. */
static ls_status read_split(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    /* Gemma splits at spaces when its normalizer has left none. */
    if (tokenizer->normalizer.marks_spaces && matches_a_space(step) && !is_set(step, "invert")) return LS_OK;
    const ls_str behavior = ls_json_text(step, "behavior");
    if (!ls_str_is(behavior, "Isolated")) return refuse_part(tokenizer, "Split behavior", behavior, err);
    const json_t *pattern = json_object_get(step, "pattern");
    const ls_str regex = ls_json_text(pattern, "Regex");
    if (!regex.length) return refuse_part(tokenizer, "Split at the plain string", ls_json_text(pattern, "String"), err);
    if (strlen(regex.data) < regex.length) return refuse_part(tokenizer, "Split at a NUL after", regex, err);
    return add_split(tokenizer, regex.data, err);
}

static ls_status read_punctuation(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    const ls_str behavior = ls_json_text(step, "behavior");
    if (!behavior.length || ls_str_is(behavior, "Isolated")) return add_split(tokenizer, LS_PUNCTUATION_CLASS, err);
    if (ls_str_is(behavior, "Contiguous")) return add_split(tokenizer, LS_PUNCTUATION_CLASS "+", err);
    return refuse_part(tokenizer, "Punctuation behavior", behavior, err);
}

static ls_status read_pre_tokenizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return read_byte_level(tokenizer, step, err);
    if (is_type(step, "Metaspace")) return read_metaspace(tokenizer, step, err);
    if (is_type(step, "Split")) return read_split(tokenizer, step, err);
    if (is_type(step, "Punctuation")) return read_punctuation(tokenizer, step, err);
    if (is_type(step, "Digits"))
        return add_split(tokenizer, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+", err);
    return refuse_part(tokenizer, "pre-tokenizer", ls_json_text(step, "type"), err);
}

static ls_status read_text_steps(ls_tokenizer *tokenizer, const json_t *root, ls_error *err) {
    tokenizer->pre_tokenizer.raw_splits = LS_NO_BYTE_LEVEL;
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
        return refuse_part(tokenizer, "post-processor", ls_json_text(step, "type"), err);
    const json_t *items = json_object_get(step, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        if (!special) break;
        const ls_str name = ls_json_text(special, "id");
        const json_t *ids = json_object_get(json_object_get(json_object_get(step, "special_tokens"), name.data), "ids");
        if (tokenizer->bos != LS_NO_TOKEN || json_array_size(ids) > 1)
            return refuse_part(tokenizer, "second leading token", name, err);
        int64_t id = LS_NO_TOKEN;
        ls_json_integer(json_array_get(ids, 0), &id);
        LS_TRY(ls_tokenizer_set_bos(tokenizer, id, err));
    }
    return LS_OK;
}

/* ---- Tokens ---- */

/* Ids may leave gaps, so the vocabulary's size is known only when all have been seen: it is scanned once to raise
 * *count, with `vocabulary` NULL, and again to set the tokens. */
static ls_status scan_vocab(reader *r, ls_vocabulary *vocabulary, size_t *count, ls_error *err) {
    ls_json_scan scan = {.rest = r->vocab};
    ls_json_expect(&scan, '{');
    for (size_t i = 0; ls_json_more(&scan, i, '}'); i++) {
        LS_TRY(ls_json_take_string(&scan, &r->left, err));
        ls_json_expect(&scan, ':');
        const size_t id = ls_json_take_index(&scan, LS_MAX_VOCABULARY);
        *count = LS_MAX(*count, id + 1);
        if (vocabulary) LS_TRY(ls_vocabulary_set(vocabulary, id, ls_bytes_str(&r->left), LS_TOKEN_NORMAL, err));
    }
    return scan.failed || !*count ? damaged(r, "vocabulary of spellings and ids", err) : LS_OK;
}

static bool find_added_id(const json_t *token, size_t *id) {
    int64_t value;
    if (!ls_json_integer(json_object_get(token, "id"), &value) || value < 0 || value >= LS_MAX_VOCABULARY) return false;
    *id = (size_t)value;
    return true;
}

static ls_status read_added_token(ls_tokenizer *tokenizer, const json_t *token, size_t id, ls_error *err) {
    if (is_set(token, "single_word"))
        return refuse_part(tokenizer, "added-token option", ls_str_of("single_word"), err);
    ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    const ls_token_kind kind = is_set(token, "special") ? LS_TOKEN_CONTROL : LS_TOKEN_USER;
    LS_TRY(ls_vocabulary_set(vocabulary, id, ls_json_text(token, "content"), kind, err));
    vocabulary->tokens[id].lstrip = is_set(token, "lstrip");
    vocabulary->tokens[id].rstrip = is_set(token, "rstrip");
    return LS_OK;
}

static ls_status read_tokens(reader *r, ls_error *err) {
    const json_t *added = json_object_get(r->root, "added_tokens");
    size_t count = 0, id;
    LS_TRY(scan_vocab(r, NULL, &count, err));
    for (size_t i = 0; i < json_array_size(added); i++) {
        if (!find_added_id(json_array_get(added, i), &id)) return damaged(r, "id for one of its added tokens", err);
        count = LS_MAX(count, id + 1);
    }

    ls_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    LS_TRY(ls_vocabulary_create(vocabulary, count, r->tokenizer->normalizer.marks_spaces, err));
    LS_TRY(scan_vocab(r, vocabulary, &count, err));
    for (size_t i = 0; find_added_id(json_array_get(added, i), &id); i++)
        LS_TRY(read_added_token(r->tokenizer, json_array_get(added, i), id, err));
    return ls_vocabulary_index(vocabulary, r->tokenizer->path, err);
}

/* ---- Merges ---- */

/* Older files spell a merge "left right", newer ones ["left", "right"]. */
static ls_status scan_merge(reader *r, ls_json_scan *scan, ls_error *err) {
    const bool is_pair = ls_json_accept(scan, '[');
    LS_TRY(ls_json_take_string(scan, &r->left, err));
    if (is_pair) {
        ls_json_expect(scan, ',');
        LS_TRY(ls_json_take_string(scan, &r->right, err));
        ls_json_expect(scan, ']');
    }
    if (scan->failed) return LS_OK;
    ls_bpe *bpe = &r->tokenizer->bpe;
    if (!is_pair) return ls_bpe_add_line(bpe, ls_bytes_str(&r->left), &r->scratch, err);
    return ls_bpe_add_pair(bpe, ls_bytes_str(&r->left), ls_bytes_str(&r->right), &r->scratch, err);
}

static ls_status read_merges(reader *r, ls_error *err) {
    ls_json_scan scan = {.rest = r->merges};
    ls_json_expect(&scan, '[');
    size_t count = 0;
    for (ls_json_scan ahead = scan; ls_json_more(&ahead, count, ']'); count++) ls_json_take_value(&ahead);
    LS_TRY(ls_bpe_create(&r->tokenizer->bpe, &r->tokenizer->vocabulary, count, r->tokenizer->path, err));
    for (size_t i = 0; i < count && ls_json_more(&scan, i, ']'); i++) LS_TRY(scan_merge(r, &scan, err));
    ls_json_expect(&scan, ']');
    return scan.failed ? damaged(r, "list of merges", err) : LS_OK;
}

static void read_options(ls_bpe *bpe, const json_t *model) {
    bpe->ignore_merges = is_set(model, "ignore_merges");
    bpe->byte_fallback = bpe->vocabulary->is_sentencepiece && is_set(model, "byte_fallback");
    bpe->fuse_unknown = is_set(model, "fuse_unk");
    const ls_str unknown = ls_json_text(model, "unk_token");
    if (unknown.length) bpe->unknown = ls_vocabulary_find(bpe->vocabulary, unknown);
}

static ls_status read_file(reader *r, const char *path, ls_str text, ls_error *err) {
    LS_TRY(parse(r, path, text, err));
    LS_TRY(check_model(r, err));
    LS_TRY(read_text_steps(r->tokenizer, r->root, err));
    LS_TRY(read_tokens(r, err));
    LS_TRY(read_merges(r, err));
    read_options(&r->tokenizer->bpe, r->model);
    return read_steps(r->tokenizer, ls_json_member(r->root, "post_processor"), "processors", read_post_processor, err);
}

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, ls_error *err) {
    if (!ls_folder_has(tokenizer->path, FILE_NAME))
        return ls_fail(err, LS_ERR_IO,
                       "%s has no " FILE_NAME "; download it from the model's repository, or write it with "
                       "save_pretrained in transformers",
                       tokenizer->path);
    char *path = ls_path_join(tokenizer->path, FILE_NAME);
    if (!path) return ls_out_of_memory(err);
    reader r = {.tokenizer = tokenizer};
    ls_file file;
    ls_status status = ls_file_read(path, "bytes of JSON", LARGEST_FILE, &file, err);
    if (status == LS_OK) status = read_file(&r, path, (ls_str){(const char *)file.data, file.size}, err);
    ls_file_free(&file);
    ls_free(path);
    json_decref(r.root);
    ls_free(r.left.data);
    ls_free(r.right.data);
    ls_free(r.scratch.data);
    return status;
}
