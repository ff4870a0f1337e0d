/* Reads a folder's tokenizer.json, as the `tokenizers` package does. */
#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/json_file.h"
#include "io/keys.h"
#include "io/source.h"
#include "tokenizer/characters.h"
#include "tokenizer/charsmap.h"
#include "tokenizer/readers.h"
#include "json/scan.h"

#include <stdio.h>

#define FILE_NAME "tokenizer.json"

enum { LARGEST_FILE = 64 << 20 };

/* All of the file becomes a tree but its vocabulary and merges, which stay text and are scanned. */
typedef struct {
    ls_tokenizer *tokenizer;
    const char *path;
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

static ls_status parse(reader *r, ls_str text, ls_error *err) {
    text = ls_skip_byte_order_mark(text);
    const ls_str model = ls_json_find_member(text, "model");
    r->vocab = ls_json_find_member(model, "vocab");
    r->merges = ls_json_find_member(model, "merges");
    const bool vocab_is_first = r->vocab.data < r->merges.data;
    ls_bytes *rest = &r->scratch;
    LS_TRY(leave_out(rest, &text, vocab_is_first ? r->vocab : r->merges, err));
    LS_TRY(leave_out(rest, &text, vocab_is_first ? r->merges : r->vocab, err));
    LS_TRY(ls_bytes_append(rest, text.data, text.length, err));
    LS_TRY(ls_json_parse(r->path, rest->data, rest->length, &r->root, err));
    r->model = json_object_get(r->root, "model");
    return LS_OK;
}

/* Refuses any other key, unless it is off: a later version of the package may give it a meaning. */
static ls_status check_keys(const char *path, const json_t *object, const char *known, ls_error *err) {
    ls_status status = LS_OK;
    ls_keys keys = {.json = object, .path = path, .status = &status, .err = err};
    ls_keys_refuse_unread(&keys, (ls_unread){.harmless = {"type __type", known}});
    return status;
}

static ls_status check_bpe(const reader *r, ls_error *err) {
    static const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < LS_COUNT(options); i++)
        if (json_number_value(json_object_get(r->model, options[i])) != 0 || ls_json_text(r->model, options[i]).length)
            return refuse_part(r->tokenizer, "BPE option", ls_str_of(options[i]), err);
    return check_keys(r->path, r->model, "unk_token fuse_unk byte_fallback ignore_merges", err);
}

/* The oldest files do not name it. */
static ls_str model_type(const reader *r) {
    const ls_str type = ls_json_text(r->model, "type");
    if (type.length) return type;
    if (ls_json_member(r->model, "max_input_chars_per_word")) return ls_str_of("WordPiece");
    return ls_str_of(ls_json_member(r->model, "unk_id") ? "Unigram" : "BPE");
}

/* transformers pads and truncates only when a call asks it to. */
static ls_status check_model(const reader *r, ls_error *err) {
    if (!json_is_object(r->model)) return damaged(r, "model", err);
    const ls_str type = model_type(r);
    if (ls_str_is(type, "WordPiece")) {
        r->tokenizer->model = LS_WORDPIECE;
        LS_TRY(check_keys(r->path, r->model, "unk_token continuing_subword_prefix max_input_chars_per_word", err));
    } else if (ls_str_is(type, "Unigram")) {
        r->tokenizer->model = LS_UNIGRAM;
        LS_TRY(check_keys(r->path, r->model, "unk_id", err));
    } else {
        LS_TRY(ls_str_is(type, "BPE") ? check_bpe(r, err) : refuse_part(r->tokenizer, "model", type, err));
    }
    return check_keys(r->path, r->root,
                      "version truncation padding added_tokens normalizer pre_tokenizer model post_processor decoder",
                      err);
}

static bool is_set(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }

/* ---- Steps ---- */

static bool is_type(const json_t *object, const char *type) { return ls_str_is(ls_json_text(object, "type"), type); }

/* The options of each kind of step that is followed. trim_offsets and cleanup change no token. */
static const char *options_of(const json_t *step) {
    static const char *const options[][2] = {
        {"NFC", ""},
        {"Prepend", "prepend"},
        {"Replace", "pattern content"},
        {"ByteLevel", "add_prefix_space use_regex trim_offsets"},
        {"Metaspace", "replacement str_rep add_prefix_space prepend_scheme split"},
        {"Split", "pattern behavior invert"},
        {"Punctuation", "behavior"},
        {"Digits", "individual_digits"},
        {"TemplateProcessing", "single pair special_tokens"},
        {"RobertaProcessing", "cls sep trim_offsets add_prefix_space"},
        {"BertProcessing", "cls sep"},
        {"BertNormalizer", "clean_text handle_chinese_chars strip_accents lowercase"},
        {"Precompiled", "precompiled_charsmap"},
        {"WordPiece", "prefix cleanup"},
        {"Strip", "content start strip_left strip_right"}};
    for (size_t i = 0; i < LS_COUNT(options); i++)
        if (is_type(step, options[i][0])) return options[i][1];
    return NULL;
}

/* Each part of the pipeline is one step or a Sequence, which lists its steps under `list` and may hold further ones. */
typedef ls_status step_fn(ls_tokenizer *tokenizer, const json_t *step, ls_error *err);

/* NOLINTNEXTLINE(misc-no-recursion): ls_json_build limits the depth of a document */
static ls_status read_steps(const reader *r, const json_t *step, const char *list, step_fn *read, ls_error *err) {
    if (!step) return LS_OK;
    if (!is_type(step, "Sequence")) {
        LS_TRY(read(r->tokenizer, step, err));
        return check_keys(r->path, step, options_of(step), err);
    }
    const json_t *steps = json_object_get(step, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        LS_TRY(read_steps(r, json_array_get(steps, i), list, read, err));
    return check_keys(r->path, step, list, err);
}

static bool marks_spaces(const ls_normalizer *normalizer) { return normalizer->replaces || normalizer->metaspace; }

static bool is_byte_level(const ls_tokenizer *tokenizer) {
    return tokenizer->pre_tokenizer.raw_splits != LS_NO_BYTE_LEVEL;
}

static bool has_pattern(const json_t *step, const char *string) {
    return ls_str_is(ls_json_text(json_object_get(step, "pattern"), "String"), string);
}

static bool replaces(const json_t *step, const char *string, const char *content) {
    return is_type(step, "Replace") && has_pattern(step, string) && ls_str_is(ls_json_text(step, "content"), content);
}

/* ---- The normalizer ---- */

static ls_status read_charsmap(ls_tokenizer *tokenizer, ls_str base64, ls_error *err) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    ls_bytes *map = &tokenizer->normalizer.charsmap;
    if (!base64.length) return LS_OK;
    LS_TRY(ls_bytes_reserve(map, base64.length, err));
    uint32_t held = 0, bits = 0;
    for (size_t i = 0; i < base64.length && base64.data[i] != '='; i++) {
        const char *digit = base64.data[i] ? strchr(digits, base64.data[i]) : NULL;
        if (!digit) return ls_charsmap_check((ls_str){0}, tokenizer->path, err);
        held = held << 6 | (uint32_t)(digit - digits);
        if ((bits += 6) >= 8) ((uint8_t *)map->data)[map->length++] = (uint8_t)(held >> (bits -= 8));
    }
    return ls_charsmap_check(ls_bytes_str(map), tokenizer->path, err);
}

static unsigned step_if(const json_t *step, const char *key, unsigned flag) { return is_set(step, key) ? flag : 0; }

/* Steps may come only in the order that they are taken in. */
static ls_status add_steps(ls_tokenizer *tokenizer, const json_t *step, unsigned steps, ls_error *err) {
    const unsigned first = steps & -steps;
    if (steps && (tokenizer->normalizer.steps >= first || tokenizer->normalizer.metaspace))
        return refuse_part(tokenizer, "late step", ls_json_text(step, "type"), err);
    tokenizer->normalizer.steps |= steps;
    return LS_OK;
}

/* Under Metaspace, a mark in place of a run of spaces is as good as a space. */
static bool collapses_spaces(const ls_tokenizer *tokenizer, const json_t *step) {
    const ls_str content = ls_json_text(step, "content");
    return is_type(step, "Replace") && ls_str_is(ls_json_text(json_object_get(step, "pattern"), "Regex"), " {2,}") &&
           (ls_str_is(content, " ") || (ls_str_is(content, LS_SPACE_MARK) && tokenizer->model == LS_UNIGRAM));
}

/* Of WordPiece or Unigram. */
static ls_status read_other_normalizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    unsigned steps = 0;
    if (is_type(step, "Precompiled") && !tokenizer->normalizer.steps && !tokenizer->normalizer.charsmap.length)
        return read_charsmap(tokenizer, ls_json_text(step, "precompiled_charsmap"), err);
    if (is_type(step, "BertNormalizer"))
        steps = step_if(step, "clean_text", LS_STEP_CLEAN) | step_if(step, "handle_chinese_chars", LS_STEP_CHINESE) |
                step_if(step, ls_json_member(step, "strip_accents") ? "strip_accents" : "lowercase",
                        LS_STEP_STRIP_ACCENTS) |
                step_if(step, "lowercase", LS_STEP_LOWERCASE);
    else if (is_type(step, "Lowercase"))
        steps = LS_STEP_LOWERCASE;
    else if (is_type(step, "Strip"))
        steps = step_if(step, "strip_left", LS_STEP_STRIP_LEFT) | step_if(step, "strip_right", LS_STEP_STRIP_RIGHT);
    else if (collapses_spaces(tokenizer, step))
        steps = LS_STEP_COLLAPSE_SPACES;
    else
        return refuse_part(tokenizer, "normalizer", ls_json_text(step, "type"), err);
    return add_steps(tokenizer, step, steps, err);
}

static ls_status read_normalizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (tokenizer->model != LS_BPE) return read_other_normalizer(tokenizer, step, err);
    ls_normalizer *normalizer = &tokenizer->normalizer;
    if (is_type(step, "NFC"))
        normalizer->nfc = true;
    else if (replaces(step, " ", LS_SPACE_MARK))
        normalizer->replaces = true;
    else if (is_type(step, "Prepend") && !normalizer->prepends &&
             ls_str_is(ls_json_text(step, "prepend"), LS_SPACE_MARK))
        normalizer->prepends = true;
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
    ls_normalizer *normalizer = &tokenizer->normalizer;
    if (tokenizer->pre_tokenizer.split_count || normalizer->metaspace ||
        !ls_str_is(ls_json_text(step, "replacement"), LS_SPACE_MARK))
        return refuse_part(tokenizer, "unusual pre-tokenizer", ls_str_of("Metaspace"), err);
    normalizer->metaspace = true;
    normalizer->scheme =
        json_is_false(json_object_get(step, "add_prefix_space")) ? LS_PREPEND_NEVER : LS_PREPEND_ALWAYS;
    const ls_str scheme = ls_json_text(step, "prepend_scheme");
    if (scheme.length && !ls_prepend_scheme_find(scheme, &normalizer->scheme))
        return refuse_part(tokenizer, "prepend_scheme", scheme, err);
    return json_is_false(json_object_get(step, "split")) ? LS_OK : add_split(tokenizer, LS_METASPACE_PATTERN, err);
}

/* A step that keeps both its matches and the text between them gives the same pieces with `invert` as without. */
static ls_status read_split(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    /* Gemma splits at spaces when its normalizer has left none. */
    const bool inverts = is_set(step, "invert");
    if (marks_spaces(&tokenizer->normalizer) && has_pattern(step, " ") && !inverts) return LS_OK;
    const json_t *pattern = json_object_get(step, "pattern");
    const ls_str behavior = ls_json_text(step, "behavior"), regex = ls_json_text(pattern, "Regex");
    /* Files that come from tiktoken remove what lies between the matches, which is nothing. */
    const bool removes_nothing = ls_str_is(behavior, "Removed") && inverts && ls_pattern_matches_all(regex.data);
    if (!ls_str_is(behavior, "Isolated") && !removes_nothing)
        return refuse_part(tokenizer, "Split behavior", behavior, err);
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

/* Of WordPiece or Unigram. */
static ls_status read_other_pre_tokenizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "Metaspace") && tokenizer->model == LS_UNIGRAM) return read_metaspace(tokenizer, step, err);
    if (is_type(step, "WhitespaceSplit")) return add_steps(tokenizer, step, LS_STEP_SPLIT_SPACES, err);
    if (is_type(step, "BertPreTokenizer"))
        return add_steps(tokenizer, step, LS_STEP_SPLIT_SPACES | LS_STEP_SPLIT_PUNCTUATION, err);
    return refuse_part(tokenizer, "pre-tokenizer", ls_json_text(step, "type"), err);
}

static ls_status read_pre_tokenizer(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (tokenizer->model != LS_BPE) return read_other_pre_tokenizer(tokenizer, step, err);
    if (is_type(step, "ByteLevel")) return read_byte_level(tokenizer, step, err);
    if (is_type(step, "Metaspace")) return read_metaspace(tokenizer, step, err);
    if (is_type(step, "Split")) return read_split(tokenizer, step, err);
    if (is_type(step, "Punctuation")) return read_punctuation(tokenizer, step, err);
    if (is_type(step, "Digits"))
        return add_split(tokenizer, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+", err);
    return refuse_part(tokenizer, "pre-tokenizer", ls_json_text(step, "type"), err);
}

static ls_status read_text_steps(const reader *r, ls_error *err) {
    ls_tokenizer *tokenizer = r->tokenizer;
    tokenizer->pre_tokenizer.raw_splits = LS_NO_BYTE_LEVEL;
    LS_TRY(read_steps(r, ls_json_member(r->root, "normalizer"), "normalizers", read_normalizer, err));
    LS_TRY(read_steps(r, ls_json_member(r->root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, err));
    const ls_normalizer *normalizer = &tokenizer->normalizer;
    const bool has_marks = tokenizer->vocabulary.is_sentencepiece = marks_spaces(normalizer);
    if ((tokenizer->vocabulary.is_wordpiece = tokenizer->model == LS_WORDPIECE)) return LS_OK;
    if (is_byte_level(tokenizer) ? !has_marks && !normalizer->prepends : has_marks) return LS_OK;
    return ls_fail(
        err, LS_ERR_UNSUPPORTED,
        "%s: tokenizer.json must have either a ByteLevel step or SentencePiece's marks for spaces; " LS_USE_IDS,
        tokenizer->path);
}

/* ---- The decoder and the post-processor ---- */

/* Decoding undoes the steps above, so it is enough that these do no more than that. */
static ls_status check_decoder(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    const ls_str type = ls_json_text(step, "type");
    const bool strips_space = is_type(step, "Strip") && ls_str_is(ls_json_text(step, "content"), " ");
    if (ls_name_matches(type, "ByteLevel Metaspace ByteFallback Fuse") || strips_space ||
        replaces(step, LS_SPACE_MARK, " ") || (is_type(step, "WordPiece") && tokenizer->model == LS_WORDPIECE))
        return LS_OK;
    return refuse_part(tokenizer, "decoder", type, err);
}

static const json_t *ids_of(const json_t *template, const json_t *item) {
    const ls_str name = ls_json_text(json_object_get(item, "SpecialToken"), "id");
    return json_object_get(json_object_get(json_object_get(template, "special_tokens"), name.data), "ids");
}

/* LS_NO_TOKEN unless an item of the template is one token of the vocabulary. */
static int32_t token_of(const ls_tokenizer *tokenizer, const json_t *template, const json_t *item) {
    const json_t *ids = ids_of(template, item);
    int64_t id = LS_NO_TOKEN;
    if (json_array_size(ids) == 1) ls_json_integer(json_array_get(ids, 0), &id);
    return ls_vocabulary_id(&tokenizer->vocabulary, id);
}

/* Spells the template for a pair with a letter and a type for each item: < for BOS, > for the end, A and B. */
static void read_pair(ls_tokenizer *tokenizer, const json_t *template) {
    static const struct {
        const char *form;
        uint32_t separators, second_type;
    } known[] = {{"<0A0>0B1>1", 1, 1}, {"<0A0>0B0>0", 1, 0}, {"<0A0>0>0B0>0", 2, 0}};
    const json_t *items = json_object_get(template, "pair");
    char form[16] = "";
    for (size_t i = 0; i < json_array_size(items) && 2 * i + 2 < sizeof form; i++) {
        const json_t *item = json_array_get(items, i), *text = json_object_get(item, "Sequence");
        const int32_t id = token_of(tokenizer, template, item);
        const char *name = text                          ? ls_json_text(text, "id").data
                           : id == tokenizer->bos        ? "<"
                           : id == tokenizer->ending.end ? ">"
                                                         : "?";
        const double type =
            json_number_value(json_object_get(text ? text : json_object_get(item, "SpecialToken"), "type_id"));
        snprintf(form + strlen(form), sizeof form - strlen(form), "%.1s%c", name,
                 type == 0   ? '0'
                 : type == 1 ? '1'
                             : '?');
    }
    for (size_t i = 0; i < LS_COUNT(known) && tokenizer->ending.end != LS_NO_TOKEN; i++) {
        if (strcmp(form, known[i].form) != 0) continue;
        tokenizer->ending.separators = known[i].separators;
        tokenizer->ending.second_type = known[i].second_type;
    }
}

/* `text` is the place of the text among the items. */
static ls_status read_ending(ls_tokenizer *tokenizer, const json_t *template, size_t text, ls_error *err) {
    const json_t *items = json_object_get(template, "single"), *next = json_array_get(items, text + 1);
    ls_ending *ending = &tokenizer->ending;
    if (!next) return LS_OK;
    ending->is_unusual |= ending->end != LS_NO_TOKEN || json_array_size(items) > text + 2;
    ending->end = token_of(tokenizer, template, next);
    ending->is_unusual |= ending->end == LS_NO_TOKEN;
    ending->always |= tokenizer->model != LS_BPE;
    if (ending->is_unusual && ending->always)
        return refuse_part(tokenizer, "unusual post-processor", ls_json_text(template, "type"), err);
    read_pair(tokenizer, template);
    return LS_OK;
}

/* BertProcessing and RobertaProcessing, which give each token as [spelling, id]. */
static ls_status read_cls_and_sep(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    int64_t cls = LS_NO_TOKEN, sep = LS_NO_TOKEN;
    ls_json_integer(json_array_get(json_object_get(step, "cls"), 1), &cls);
    ls_json_integer(json_array_get(json_object_get(step, "sep"), 1), &sep);
    if (tokenizer->bos != LS_NO_TOKEN) return refuse_part(tokenizer, "second leading token", ls_str_of("cls"), err);
    tokenizer->ending = is_type(step, "BertProcessing") ? LS_BERT_ENDING : LS_ROBERTA_ENDING;
    LS_TRY(ls_tokenizer_set_ending(tokenizer, sep, err));
    return ls_tokenizer_set_bos(tokenizer, cls, err);
}

/* Takes BOS from the template for a single text. What that puts after the text is not for a prompt, which it would end.
 */
static ls_status read_post_processor(ls_tokenizer *tokenizer, const json_t *step, ls_error *err) {
    if (is_type(step, "ByteLevel")) return LS_OK; /* it changes only offsets */
    if (is_type(step, "BertProcessing") || is_type(step, "RobertaProcessing"))
        return read_cls_and_sep(tokenizer, step, err);
    if (!is_type(step, "TemplateProcessing"))
        return refuse_part(tokenizer, "post-processor", ls_json_text(step, "type"), err);
    const json_t *items = json_object_get(step, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        if (!special) return read_ending(tokenizer, step, i, err);
        if (tokenizer->bos != LS_NO_TOKEN || json_array_size(ids_of(step, json_array_get(items, i))) > 1)
            return refuse_part(tokenizer, "second leading token", ls_json_text(special, "id"), err);
        LS_TRY(ls_tokenizer_set_bos(tokenizer, token_of(tokenizer, step, json_array_get(items, i)), err));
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
        if (!vocabulary) continue;
        if (vocabulary->tokens[id].kind != LS_TOKEN_UNUSED)
            return damaged(r, "vocabulary: two tokens have one id", err);
        LS_TRY(ls_vocabulary_set(vocabulary, id, ls_bytes_str(&r->left), LS_TOKEN_NORMAL, err));
        vocabulary->next_id++;
    }
    return scan.failed || !*count ? damaged(r, "vocabulary of spellings and ids", err) : LS_OK;
}

/* A score, read as the package reads it: its digits as an integer, over or times a power of ten. That can be a last bit
 * off, which decides between spellings that would otherwise tie. */
static double take_score(ls_json_scan *scan) {
    enum { MOST_POWER = 99 };
    const ls_str text = ls_json_take_value(scan);
    const char *at = text.data + ls_str_starts_with(text, "-"), *const first = at, *const end = text.data + text.length;
    uint64_t digits = 0;
    int power = 0, exponent = 0;
    for (bool in_fraction = false; at < end && (ls_is_between((uint8_t)*at, '0', '9') || (*at == '.' && !in_fraction));
         at++) {
        in_fraction |= *at == '.';
        const bool fits = digits < UINT64_MAX / 10 && power > -MOST_POWER;
        if (*at != '.' && fits) digits = 10 * digits + (uint64_t)(*at - '0');
        if (*at != '.') power += fits ? -in_fraction : !in_fraction;
    }
    if (at > first && at + 1 < end && (*at | ' ') == 'e') {
        const int sign = at[1] == '-' ? -1 : 1;
        for (at += 1 + (at[1] == '-' || at[1] == '+'); at < end && ls_is_between((uint8_t)*at, '0', '9'); at++)
            exponent = LS_MIN(10 * exponent + (*at - '0'), MOST_POWER);
        power += sign * exponent;
    }
    scan->failed |= at == first || at != end;
    double scale = 1;
    for (int i = 0; i < LS_MIN(LS_MAX(power, -power), 2 * MOST_POWER); i++) scale *= 10;
    const double size = power < 0 ? (double)digits / scale : (double)digits * scale;
    return first == text.data ? size : -size;
}

/* Unigram's vocabulary is a list of [spelling, score]. */
static ls_status scan_scored_vocab(reader *r, ls_error *err) {
    ls_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    ls_json_scan scan = {.rest = r->vocab};
    ls_json_expect(&scan, '[');
    for (size_t id = 0; id < LS_MAX_VOCABULARY && ls_json_more(&scan, id, ']'); id++) {
        ls_json_expect(&scan, '[');
        LS_TRY(ls_json_take_string(&scan, &r->left, err));
        ls_json_expect(&scan, ',');
        const double score = take_score(&scan);
        ls_json_expect(&scan, ']');
        if (scan.failed) break;
        LS_TRY(ls_bytes_append(&r->tokenizer->unigram.scores, &score, sizeof score, err));
        LS_TRY(ls_vocabulary_grow(vocabulary, ++vocabulary->next_id, err));
        LS_TRY(ls_vocabulary_set(vocabulary, id, ls_bytes_str(&r->left), LS_TOKEN_NORMAL, err));
    }
    const bool sound = !scan.failed && vocabulary->count && vocabulary->count < LS_MAX_VOCABULARY;
    return sound ? LS_OK : damaged(r, "vocabulary of spellings and scores", err);
}

static ls_status read_vocab(reader *r, ls_error *err) {
    if (r->tokenizer->model == LS_UNIGRAM) {
        const ls_environment caller = ls_environment_enter();
        const ls_status status = scan_scored_vocab(r, err);
        ls_environment_leave(caller);
        return status;
    }
    size_t count = 0;
    LS_TRY(scan_vocab(r, NULL, &count, err));
    LS_TRY(ls_vocabulary_grow(&r->tokenizer->vocabulary, count, err));
    return scan_vocab(r, &r->tokenizer->vocabulary, &count, err);
}

/* As in the package, the id that a file gives an added token does not count. It has its id in the model's vocabulary,
 * or else the next one after those and the added tokens before it. */
ls_status ls_tokenizer_add_token(ls_tokenizer *tokenizer, ls_str content, const json_t *options, bool special,
                                 bool normalized, ls_error *err) {
    ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    LS_TRY(check_keys(tokenizer->path, options, "id content special normalized lstrip rstrip single_word", err));
    if (!content.length) return LS_OK;
    int32_t id = ls_vocabulary_find(vocabulary, content);
    if (id == LS_NO_TOKEN) {
        id = (int32_t)vocabulary->next_id;
        if (id >= LS_MAX_VOCABULARY || ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_UNUSED)
            return ls_fail(err, LS_ERR_FORMAT, "%s: the added token \"%.*s\" has no free id; put it in the vocabulary",
                           tokenizer->path, LS_STR_ARGS(content));
        LS_TRY(ls_vocabulary_grow(vocabulary, (size_t)id + 1, err));
        LS_TRY(ls_vocabulary_set(vocabulary, (size_t)id, content, LS_TOKEN_USER, err));
    }
    vocabulary->next_id = LS_MAX(vocabulary->next_id, (size_t)id + 1);
    ls_vocabulary_make_added(vocabulary, id, special || is_set(options, "special"));
    ls_token *token = &vocabulary->tokens[id];
    token->lstrip = is_set(options, "lstrip");
    token->rstrip = is_set(options, "rstrip");
    token->single_word = is_set(options, "single_word");
    token->normalized = ls_json_member(options, "normalized") ? is_set(options, "normalized") : normalized;
    return LS_OK;
}

static ls_status read_tokens(reader *r, ls_error *err) {
    LS_TRY(read_vocab(r, err));
    const json_t *added = json_object_get(r->root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        int64_t id;
        if (!ls_json_integer(json_object_get(token, "id"), &id) || id < 0 || id >= LS_MAX_VOCABULARY)
            return damaged(r, "id for one of its added tokens", err);
        LS_TRY(ls_tokenizer_add_token(r->tokenizer, ls_json_text(token, "content"), token, false, false, err));
    }
    return LS_OK;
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

/* ---- The model ---- */

static ls_status read_wordpiece(const reader *r, ls_error *err) {
    const ls_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    const ls_str mark = ls_json_text(r->model, "continuing_subword_prefix");
    if (!ls_str_is(mark, LS_CONTINUATION)) return refuse_part(r->tokenizer, "continuing_subword_prefix", mark, err);
    int64_t most = LS_USUAL_WORD_CHARACTERS;
    ls_json_integer(json_object_get(r->model, "max_input_chars_per_word"), &most);
    return ls_tokenizer_set_wordpiece(r->tokenizer, ls_vocabulary_find(vocabulary, ls_json_text(r->model, "unk_token")),
                                      most, err);
}

static ls_status read_model(reader *r, ls_error *err) {
    ls_tokenizer *t = r->tokenizer;
    if (t->model == LS_WORDPIECE) return read_wordpiece(r, err);
    if (t->model == LS_UNIGRAM) {
        int64_t unknown = LS_NO_TOKEN;
        ls_json_integer(json_object_get(r->model, "unk_id"), &unknown);
        return ls_unigram_finish(&t->unigram, &t->vocabulary, unknown, t->path, err);
    }
    LS_TRY(read_merges(r, err));
    read_options(&t->bpe, r->model);
    return LS_OK;
}

static ls_status read_file(reader *r, ls_str text, ls_error *err) {
    LS_TRY(parse(r, text, err));
    LS_TRY(check_model(r, err));
    LS_TRY(read_text_steps(r, err));
    LS_TRY(read_tokens(r, err));
    LS_TRY(read_model(r, err));
    LS_TRY(read_steps(r, ls_json_member(r->root, "decoder"), "decoders", check_decoder, err));
    return read_steps(r, ls_json_member(r->root, "post_processor"), "processors", read_post_processor, err);
}

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, ls_error *err) {
    if (!ls_folder_has(tokenizer->path, FILE_NAME))
        return ls_fail(err, LS_ERR_IO,
                       "%s has no " FILE_NAME "; download it from the model's repository, or write it with "
                       "save_pretrained in transformers",
                       tokenizer->path);
    char *path = ls_path_join(tokenizer->path, FILE_NAME);
    if (!path) return ls_out_of_memory(err);
    reader r = {.tokenizer = tokenizer, .path = path};
    ls_file file;
    ls_status status = ls_file_read(path, "bytes of JSON", LARGEST_FILE, &file, err);
    if (status == LS_OK) status = read_file(&r, (ls_str){(const char *)file.data, file.size}, err);
    ls_file_free(&file);
    ls_free(path);
    json_decref(r.root);
    ls_free(r.left.data);
    ls_free(r.right.data);
    ls_free(r.scratch.data);
    return status;
}
