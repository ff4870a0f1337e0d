/* Reads what a Hugging Face folder's other files add to its tokenizer.json, as transformers does.
 *
 * The keys of tokenizer_config.json that are not read here are for chat, for padding and truncating on request, or for
 * building the steps, which tokenizer.json records. */
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/json_file.h"
#include "io/keys.h"
#include "io/source.h"
#include "tokenizer/readers.h"

#include <stdlib.h>

#define SETTINGS "tokenizer_config.json"
#define GENERATION "generation_config.json"

/* Each is NULL if its file is absent. */
typedef struct {
    json_t *settings, *special_tokens, *added_tokens, *model, *generation;
} files;

static ls_status read_optional(const char *folder, const char *name, json_t **out, ls_error *err) {
    return ls_folder_has(folder, name) ? ls_json_read(folder, name, out, err) : LS_OK;
}

/* transformers reads the two older files only if the settings do not list the added tokens. */
static ls_status read_files(const char *folder, files *f, ls_error *err) {
    LS_TRY(read_optional(folder, SETTINGS, &f->settings, err));
    LS_TRY(read_optional(folder, "config.json", &f->model, err));
    LS_TRY(read_optional(folder, GENERATION, &f->generation, err));
    if (json_object_get(f->settings, "added_tokens_decoder")) return LS_OK;
    LS_TRY(read_optional(folder, "special_tokens_map.json", &f->special_tokens, err));
    LS_TRY(read_optional(folder, "added_tokens.json", &f->added_tokens, err));
    if (!f->special_tokens) return LS_OK;
    if (!f->settings) f->settings = json_object();
    return json_object_update(f->settings, f->special_tokens) == 0 ? LS_OK : ls_out_of_memory(err);
}

static ls_status refuse(const ls_tokenizer *tokenizer, const char *key, const char *file, ls_error *err) {
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: Lockstep cannot follow %s in %s; remove the key to run without it",
                   tokenizer->path, key, file);
}

/* ---- Added tokens ---- */

/* A token is a spelling, or an object that holds one. */
static ls_str content_of(const json_t *token) {
    return json_is_string(token) ? (ls_str){json_string_value(token), json_string_length(token)}
                                 : ls_json_text(token, "content");
}

typedef struct {
    int64_t id;
    ls_str content;
    const json_t *options;
} listed_token;

static int compare_ids(const void *left, const void *right) {
    const listed_token *a = left, *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : strcmp(a->content.data, b->content.data);
}

/* Adds tokens in the order of their ids. The settings list them as {id: object}, and may change those that are there.
 * added_tokens.json has {content: id}, and gives way to tokenizer.json. */
static ls_status add_listed(ls_tokenizer *tokenizer, json_t *list, ls_error *err) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    listed_token *tokens = ls_calloc(json_object_size(list), sizeof *tokens);
    if (!tokens) return ls_out_of_memory(err);
    size_t count = 0;
    for (void *at = json_object_iter(list); at; at = json_object_iter_next(list, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        int64_t id;
        if (!ls_json_integer(value, &id))
            tokens[count++] = (listed_token){strtoll(key, NULL, 10), content_of(value), value};
        else if (!ls_vocabulary_is_added(vocabulary, id))
            tokens[count++] = (listed_token){id, ls_str_of(key), NULL};
    }
    qsort(tokens, count, sizeof *tokens, compare_ids);
    ls_status status = LS_OK;
    for (size_t i = 0; i < count && status == LS_OK; i++) {
        const bool special = json_is_true(json_object_get(tokens[i].options, "special"));
        status = ls_tokenizer_add_token(tokenizer, tokens[i].content, tokens[i].options, special, !special, err);
    }
    ls_free(tokens);
    return status;
}

/* `first_listed` is the first id that added_tokens.json gave. Such a token takes its options from its role. */
static ls_status add_special(ls_tokenizer *tokenizer, const json_t *token, size_t first_listed, ls_error *err) {
    const int32_t id = ls_vocabulary_find(&tokenizer->vocabulary, content_of(token));
    const bool is_added = ls_vocabulary_is_added(&tokenizer->vocabulary, id);
    if (is_added && (size_t)id < first_listed) return LS_OK;
    return ls_tokenizer_add_token(tokenizer, content_of(token), is_added ? NULL : token, true, false, err);
}

/* A token that is given a role is added if it is not there yet, in this order. */
static ls_status add_specials(ls_tokenizer *tokenizer, json_t *settings, size_t first_listed, ls_error *err) {
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < LS_COUNT(roles); i++)
        LS_TRY(add_special(tokenizer, json_object_get(settings, roles[i]), first_listed, err));
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at))
        if (ls_str_ends_with(ls_str_of(json_object_iter_key(at)), "_token") &&
            json_is_string(json_object_iter_value(at)))
            LS_TRY(add_special(tokenizer, json_object_iter_value(at), first_listed, err));
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    for (void *at = json_object_iter(extra); at; at = json_object_iter_next(extra, at))
        LS_TRY(add_special(tokenizer, json_object_iter_value(at), first_listed, err));
    if (!json_array_size(extra)) extra = json_object_get(settings, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(extra); i++)
        LS_TRY(add_special(tokenizer, json_array_get(extra, i), first_listed, err));
    return LS_OK;
}

static ls_status add_tokens(ls_tokenizer *tokenizer, const files *f, ls_error *err) {
    LS_TRY(add_listed(tokenizer, json_object_get(f->settings, "added_tokens_decoder"), err));
    const size_t first_listed = f->added_tokens ? tokenizer->vocabulary.next_id : SIZE_MAX;
    LS_TRY(add_listed(tokenizer, f->added_tokens, err));
    return add_specials(tokenizer, f->settings, first_listed, err);
}

/* ---- Roles and options ---- */

/* Of a list, or of a lone value that stands for a list of one. NULL past the end. */
static const json_t *item_of(const json_t *list, size_t index) {
    if (json_is_array(list)) return json_array_get(list, index);
    return index == 0 ? list : NULL;
}

/* The settings give a token, or null for none. If they are silent, as GPT-2's are, the model's config may give an id or
 * a list. */
static int32_t find_named(const ls_vocabulary *vocabulary, const json_t *settings, const char *key, const json_t *ids) {
    const json_t *token = json_object_get(settings, key);
    if (token) return content_of(token).length ? ls_vocabulary_find(vocabulary, content_of(token)) : LS_NO_TOKEN;
    int64_t id = LS_NO_TOKEN;
    ls_json_integer(item_of(ids, 0), &id);
    return ls_vocabulary_id(vocabulary, id);
}

static void read_named(ls_tokenizer *tokenizer, const json_t *settings, const json_t *config) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    ls_named_tokens *named = &tokenizer->named;
    named->bos = find_named(vocabulary, settings, "bos_token", json_object_get(config, "bos_token_id"));
    named->eos = find_named(vocabulary, settings, "eos_token", json_object_get(config, "eos_token_id"));
    named->padding = find_named(vocabulary, settings, "pad_token", json_object_get(config, "pad_token_id"));
    named->unknown = ls_tokenizer_unknown(tokenizer);
    if (named->unknown == LS_NO_TOKEN) named->unknown = find_named(vocabulary, settings, "unk_token", NULL);
}

static bool has_normalized_control_token(const ls_vocabulary *vocabulary) {
    for (size_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].normalized && vocabulary->tokens[id].kind == LS_TOKEN_CONTROL) return true;
    return false;
}

/* transformers' LlamaTokenizer puts Metaspace in place of the file's steps. That is followed where those contradict
 * add_prefix_space, and where Prepend would hide from a chat template each control token that follows no space. */
static void follow_llama_class(ls_tokenizer *tokenizer, const json_t *settings, bool contradicts) {
    if (!contradicts && !(tokenizer->normalizer.prepends && has_normalized_control_token(&tokenizer->vocabulary)))
        return;
    ls_prepend_scheme scheme = json_is_true(json_object_get(settings, "legacy")) ? LS_PREPEND_ALWAYS : LS_PREPEND_FIRST;
    if (json_is_false(json_object_get(settings, "add_prefix_space"))) scheme = LS_PREPEND_NEVER;
    tokenizer->normalizer = (ls_normalizer){.metaspace = true, .scheme = scheme};
}

/* The classes that take add_prefix_space let it override tokenizer.json. */
static ls_status read_prefix_space(ls_tokenizer *tokenizer, const json_t *settings, ls_error *err) {
    const json_t *wanted = json_object_get(settings, "add_prefix_space");
    const bool contradicts = json_is_boolean(wanted) && json_is_true(wanted) != ls_tokenizer_prepends_space(tokenizer);
    const ls_str name = ls_json_text(settings, "tokenizer_class");
    if (tokenizer->model == LS_BPE && tokenizer->vocabulary.is_sentencepiece) {
        if (ls_name_matches(name, "LlamaTokenizer*")) follow_llama_class(tokenizer, settings, contradicts);
    } else if (contradicts && (!name.length || ls_name_matches(name, "GPT* Qwen* CodeGen* *Roberta*"))) {
        return refuse(tokenizer, "add_prefix_space", SETTINGS, err);
    }
    return LS_OK;
}

static void set_step(ls_normalizer *normalizer, unsigned step, const json_t *wanted) {
    if (json_is_boolean(wanted))
        normalizer->steps = json_is_true(wanted) ? normalizer->steps | step : normalizer->steps & ~step;
}

/* So does BertTokenizer with these. Accents go with the case, unless the settings say otherwise. */
static void follow_bert_class(ls_tokenizer *tokenizer, const json_t *settings) {
    if (tokenizer->model != LS_WORDPIECE ||
        !ls_name_matches(ls_json_text(settings, "tokenizer_class"), "BertTokenizer*"))
        return;
    ls_normalizer *normalizer = &tokenizer->normalizer;
    set_step(normalizer, LS_STEP_LOWERCASE | LS_STEP_STRIP_ACCENTS, json_object_get(settings, "do_lower_case"));
    set_step(normalizer, LS_STEP_STRIP_ACCENTS, json_object_get(settings, "strip_accents"));
    set_step(normalizer, LS_STEP_CHINESE, json_object_get(settings, "tokenize_chinese_chars"));
}

static ls_status read_options(ls_tokenizer *tokenizer, const json_t *settings, ls_error *err) {
    if (json_is_true(json_object_get(settings, "split_special_tokens")))
        return refuse(tokenizer, "split_special_tokens", SETTINGS, err);
    if (json_array_size(json_object_get(settings, "fast_tokenizer_files")))
        return refuse(tokenizer, "fast_tokenizer_files", SETTINGS, err);
    follow_bert_class(tokenizer, settings);
    return read_prefix_space(tokenizer, settings, err);
}

/* A stop string is followed if it is a control token. */
static ls_status read_ends(ls_tokenizer *tokenizer, const json_t *config, const char *file, ls_error *err) {
    const json_t *ends = json_object_get(config, "eos_token_id"), *stops = ls_json_member(config, "stop_strings");
    for (size_t i = 0; item_of(ends, i); i++) {
        int64_t id;
        if (ls_json_integer(item_of(ends, i), &id)) ls_tokenizer_add_end(tokenizer, id);
    }
    for (size_t i = 0; item_of(stops, i); i++) {
        const int32_t id = ls_vocabulary_find_control(&tokenizer->vocabulary, content_of(item_of(stops, i)).data);
        if (id == LS_NO_TOKEN) return refuse(tokenizer, "stop_strings that are not control tokens", file, err);
        ls_tokenizer_add_end(tokenizer, id);
    }
    return LS_OK;
}

static ls_status read_all(ls_tokenizer *tokenizer, files *f, ls_error *err) {
    LS_TRY(read_files(tokenizer->path, f, err));
    LS_TRY(add_tokens(tokenizer, f, err));
    LS_TRY(read_options(tokenizer, f->settings, err));
    const json_t *generation = f->generation ? f->generation : f->model;
    const char *file = f->generation ? GENERATION : "config.json";
    read_named(tokenizer, f->settings, generation);
    LS_TRY(read_ends(tokenizer, generation, file, err));
    return ls_sampling_defaults_read_json(&tokenizer->sampling, generation, tokenizer->path, file, err);
}

ls_status ls_tokenizer_read_folder(ls_tokenizer *tokenizer, ls_error *err) {
    files f = {0};
    const ls_status status = read_all(tokenizer, &f, err);
    json_decref(f.settings);
    json_decref(f.special_tokens);
    json_decref(f.added_tokens);
    json_decref(f.model);
    json_decref(f.generation);
    return status;
}
