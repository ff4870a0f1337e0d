#include "tokenizer/read_json.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/source.h"
#include "tokenizer/advice.h"
#include "json/scan.h"

enum { LARGEST_FILE = 64 << 20 };

/* All of the file becomes a tree but its vocabulary and merges, which stay text and are scanned. */
typedef struct {
    ls_tokenizer *tokenizer;
    ls_str vocab, merges;
    json_t *root;
    const json_t *model;
    ls_bytes left, right, scratch;
} reader;

ls_status ls_refuse_part(const ls_tokenizer *tokenizer, const char *part, ls_str name, ls_error *err) {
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
    LS_TRY(ls_file_check_count(path, "bytes of JSON", text.length, LARGEST_FILE, err));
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
    if (type.length && !ls_str_is(type, "BPE")) return ls_refuse_part(r->tokenizer, "model", type, err);
    static const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < LS_COUNT(options); i++)
        if (json_number_value(json_object_get(r->model, options[i])) != 0 || ls_json_text(r->model, options[i]).length)
            return ls_refuse_part(r->tokenizer, "BPE option", ls_str_of(options[i]), err);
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
    if (ls_json_flag(token, "single_word"))
        return ls_refuse_part(tokenizer, "added-token option", ls_str_of("single_word"), err);
    ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    const ls_token_kind kind = ls_json_flag(token, "special") ? LS_TOKEN_CONTROL : LS_TOKEN_USER;
    LS_TRY(ls_vocabulary_set(vocabulary, id, ls_json_text(token, "content"), kind, err));
    vocabulary->tokens[id].strips_left = ls_json_flag(token, "lstrip");
    vocabulary->tokens[id].strips_right = ls_json_flag(token, "rstrip");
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
    bpe->whole_words = ls_json_flag(model, "ignore_merges");
    bpe->falls_back = bpe->vocabulary->is_sentencepiece && ls_json_flag(model, "byte_fallback");
    bpe->fuse_unknown = ls_json_flag(model, "fuse_unk");
    const ls_str unknown = ls_json_text(model, "unk_token");
    if (unknown.length) bpe->unknown = ls_vocabulary_find(bpe->vocabulary, unknown);
}

static ls_status read_file(reader *r, const char *path, ls_str text, ls_error *err) {
    LS_TRY(parse(r, path, text, err));
    LS_TRY(check_model(r, err));
    LS_TRY(ls_read_text_steps(r->tokenizer, r->root, err));
    LS_TRY(read_tokens(r, err));
    LS_TRY(read_merges(r, err));
    read_options(&r->tokenizer->bpe, r->model);
    return ls_read_post_processor(r->tokenizer, r->root, err);
}

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, const char *path, ls_str text, ls_error *err) {
    reader r = {.tokenizer = tokenizer};
    const ls_status status = read_file(&r, path, text, err);
    json_decref(r.root);
    ls_free(r.left.data);
    ls_free(r.right.data);
    ls_free(r.scratch.data);
    return status;
}
