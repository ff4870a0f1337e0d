#include "io/embedding.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "io/gguf/config.h"
#include "io/json_file.h"

#define MODULES_NAME "modules.json"

/* llama.cpp ignores these. */
#define KEY_NORMALIZES "embedding.normalize"
#define KEY_SIGMOID "embedding.sigmoid"
#define KEY_SKIPS_PROMPT "embedding.skip_prompt"
#define KEY_LOWERCASES "embedding.lowercase"
#define KEY_MAX_TOKENS "embedding.max_tokens"
#define KEY_DIMENSIONS "embedding.dimensions"
#define KEY_PROMPTS "embedding.prompts" /* names and texts in turn */

/* ---- Prompts ---- */

static const char *after(const char *text) { return text + strlen(text) + 1; }

#define EACH_PROMPT(name, prompts)                                                                                     \
    for (const char *(name) = (prompts)->data;                                                                         \
         (name) && (size_t)((name) - (const char *)(prompts)->data) < (prompts)->length; (name) = after(after(name)))

const char *ls_prompts_find(const ls_bytes *prompts, const char *name) {
    EACH_PROMPT(own, prompts) if (strcmp(own, name) == 0) return after(own);
    return NULL;
}

void ls_prompts_list(const ls_bytes *prompts, char names[LS_LIST_SIZE]) {
    EACH_PROMPT(name, prompts) if (*name) ls_list_append(names, name);
}

/* A name is printed for people. */
static void add_prompt(ls_keys *k, ls_bytes *prompts, ls_str name, ls_str text) {
    for (size_t i = 0; i < name.length; i++)
        if ((uint8_t)name.data[i] < ' ') ls_keys_refuse(k, "prompts", name, "no control characters in their names");
    const ls_str parts[] = {name, text};
    for (const ls_str *part = parts; part < parts + LS_COUNT(parts) && *k->status == LS_OK; part++) {
        if (memchr(part->data, 0, part->length) || ls_utf8_valid_length(part->data, part->length) != part->length)
            ls_keys_check(
                k, ls_fail(k->err, LS_ERR_FORMAT, "%s: a prompt is not text; download the model again", k->path));
        else if (ls_keys_check(k, ls_bytes_append(prompts, part->data, part->length, k->err)))
            ls_keys_check(k, ls_bytes_append(prompts, "", 1, k->err));
    }
}

/* ---- Folders ---- */

void ls_embedding_read_activation(ls_keys *k, const char *key, ls_config *c) {
    ls_str class;
    if (!ls_keys_text(k, key, &class) || c->embedding.pooling != LS_POOLING_RANK) return;
    c->embedding.sigmoid = ls_str_ends_with(class, ".Sigmoid");
    if (!c->embedding.sigmoid && !ls_str_ends_with(class, ".Identity"))
        ls_keys_refuse(k, key, class, "Identity or Sigmoid");
}

static void read_pooling(ls_keys *k, ls_config *c, ls_bytes *prompts) {
    static const struct {
        const char *name, *older_key;
        ls_pooling pooling;
    } modes[] = {{"mean", "pooling_mode_mean_tokens", LS_POOLING_MEAN},
                 {"cls", "pooling_mode_cls_token", LS_POOLING_CLS},
                 {"lasttoken", "pooling_mode_lasttoken", LS_POOLING_LAST}};
    (void)prompts;
    ls_str name = {0};
    const bool is_named = ls_keys_text(k, "pooling_mode", &name);
    size_t found = 0;
    for (size_t i = 0; i < LS_COUNT(modes); i++) {
        bool chosen = false;
        ls_keys_bool(k, modes[i].older_key, &chosen);
        if (is_named ? !ls_str_is(name, modes[i].name) : !chosen) continue;
        c->embedding.pooling = modes[i].pooling;
        found++;
    }
    if (found > 1 || (is_named && !found))
        ls_keys_refuse(k, "pooling_mode", is_named ? name : ls_str_of("several"), "one of mean, cls and lasttoken");
    bool includes_prompt = true;
    ls_keys_bool(k, "include_prompt", &includes_prompt);
    c->embedding.skips_prompt = !includes_prompt;
    ls_keys_refuse_unread(k, (ls_unread){.harmless = {"*embedding_dimension"}});
}

/* One with no limit has a huge number there. */
static void read_tokenizer_limit(ls_keys *k, ls_config *c, ls_bytes *prompts) {
    (void)prompts;
    const double limit = json_number_value(json_object_get(k->json, "model_max_length"));
    if (limit >= 1 && limit < c->context_length) c->embedding.max_tokens = (uint32_t)limit;
}

static void read_transformer(ls_keys *k, ls_config *c, ls_bytes *prompts) {
    (void)prompts;
    ls_keys_size(k, "max_seq_length", &c->embedding.max_tokens);
    ls_keys_bool(k, "do_lower_case", &c->embedding.lowercases);
    ls_keys_refuse_unread(
        k, (ls_unread){.harmless = {"transformer_task modality_config module_output_name unpad_inputs"}});
}

static void read_prompts(ls_keys *k, ls_config *c, ls_bytes *prompts) {
    ls_keys_size(k, "truncate_dim", &c->embedding.dimensions);
    ls_embedding_read_activation(k, "activation_fn", c);
    json_t *all = (json_t *)ls_keys_section(k, "prompts").json;
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at))
        if (*json_object_iter_key(at))
            add_prompt(k, prompts, ls_str_of(json_object_iter_key(at)), ls_json_string(json_object_iter_value(at)));
    ls_str usual;
    if (!ls_keys_text(k, "default_prompt_name", &usual)) return;
    if (!json_object_get(all, usual.data)) ls_keys_refuse(k, "default_prompt_name", usual, "a prompt of that name");
    add_prompt(k, prompts, ls_str_of(""), ls_json_text(all, usual.data));
}

typedef void settings_fn(ls_keys *k, ls_config *c, ls_bytes *prompts);

static ls_status read_settings(const char *folder, const char *name, settings_fn *read, ls_config *c, ls_bytes *prompts,
                               ls_error *err) {
    char *path = ls_path_join(folder, name);
    if (!path) return ls_out_of_memory(err);
    json_t *json;
    ls_status status = ls_json_read(folder, name, &json, err);
    if (status == LS_OK) read(&(ls_keys){.json = json, .path = path, .status = &status, .err = err}, c, prompts);
    json_decref(json);
    ls_free(path);
    return status;
}

static ls_status read_pooling_module(const char *folder, ls_str place, ls_config *c, ls_error *err) {
    if (!place.length || strchr(place.data, '/') || ls_str_is(place, ".."))
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: " MODULES_NAME
                       " puts Pooling elsewhere than in a folder of this one; download the model again",
                       folder);
    char *name = ls_path_join(place.data, "config.json");
    const ls_status status = name ? read_settings(folder, name, read_pooling, c, NULL, err) : ls_out_of_memory(err);
    ls_free(name);
    return status;
}

/* A reranker has only the first of these. */
static ls_status read_modules(const char *folder, const json_t *modules, ls_config *c, ls_error *err) {
    static const char *const classes[] = {".Transformer", ".Pooling", ".Normalize"};
    const bool reranks = c->embedding.pooling == LS_POOLING_RANK;
    const size_t count = json_array_size(modules);
    for (size_t i = 0; i < LS_MAX(count, reranks ? 1U : 2U); i++) {
        const ls_str type = i < count ? ls_json_text(json_array_get(modules, i), "type") : ls_str_of("missing");
        if (i >= (reranks ? 1 : LS_COUNT(classes)) || !ls_str_starts_with(type, "sentence_transformers.") ||
            !ls_str_ends_with(type, classes[i]))
            return ls_fail(err, LS_ERR_UNSUPPORTED,
                           "%s: module %zu of " MODULES_NAME " is %.*s, which Lockstep cannot run; use a model with %s",
                           folder, i, LS_STR_ARGS(type),
                           reranks ? "a Transformer alone" : "only Transformer, Pooling and Normalize");
    }
    if (reranks) return LS_OK;
    c->embedding = (ls_embedding_config){LS_POOLING_MEAN, .normalizes = count == LS_COUNT(classes)};
    return read_pooling_module(folder, ls_json_text(json_array_get(modules, 1), "path"), c, err);
}

static ls_status read_module_list(const char *folder, ls_config *c, ls_error *err) {
    json_t *modules;
    LS_TRY(ls_json_read_list(folder, MODULES_NAME, &modules, err));
    /* With a Pooling, sentence-transformers takes the encoder and leaves any classifier. */
    if (ls_str_ends_with(ls_json_text(json_array_get(modules, 1), "type"), ".Pooling"))
        c->embedding.pooling = LS_POOLING_MEAN;
    const ls_status status = read_modules(folder, modules, c, err);
    json_decref(modules);
    return status;
}

ls_status ls_embedding_read_folder(const char *folder, ls_config *c, ls_bytes *prompts, ls_error *err) {
    static const struct {
        const char *name;
        settings_fn *read;
    } files[] = {{"tokenizer_config.json", read_tokenizer_limit},
                 {"sentence_bert_config.json", read_transformer},
                 {"config_sentence_transformers.json", read_prompts}};
    const bool is_encoder = c->architecture->is_encoder;
    const bool has_modules = (is_encoder || c->architecture->may_embed) && ls_folder_has(folder, MODULES_NAME);
    const ls_status status = has_modules ? read_module_list(folder, c, err) : LS_OK;
    if (!is_encoder && (status == LS_ERR_UNSUPPORTED || (status == LS_OK && c->embedding.pooling != LS_POOLING_LAST))) {
        c->embedding = (ls_embedding_config){0};
        return LS_OK;
    }
    LS_TRY(status);
    for (size_t i = 0; i < LS_COUNT(files); i++)
        if (ls_folder_has(folder, files[i].name))
            LS_TRY(read_settings(folder, files[i].name, files[i].read, c, prompts, err));
    return LS_OK;
}

void ls_embedding_drop_head(ls_source *source) {
    if (!source->config.embedding.pooling) return;
    source->config.tied_head = false;
    ls_source_entry *head = ls_source_find(source, LS_HEAD_NAME);
    if (head) head->taken = head->redundant = true;
}

/* ---- GGUF ---- */

/* llama.cpp's own rerankers show by their classifier. It normalizes any vector, so that is the default. */
void ls_embedding_read_gguf(ls_keys *k, ls_source *source) {
    const ls_architecture *a = source->config.architecture;
    ls_embedding_config *e = &source->config.embedding;
    int64_t pooling = LS_POOLING_NONE;
    if (a->is_encoder || a->may_embed) ls_keys_integer(k, "pooling_type", &pooling);
    if (!a->is_encoder && pooling != LS_POOLING_LAST) return;
    if (a->is_encoder && ls_source_find(source, "cls.output.weight")) pooling = LS_POOLING_RANK;
    if (pooling < LS_POOLING_NONE || pooling > LS_POOLING_RANK)
        ls_keys_refuse(k, "pooling_type", ls_str_of("unknown"), "mean, cls, last or rank");
    else if (pooling != LS_POOLING_NONE)
        e->pooling = (ls_pooling)pooling;
    e->normalizes = true;
    ls_keys_bool(k, KEY_NORMALIZES, &e->normalizes);
    ls_keys_bool(k, KEY_SIGMOID, &e->sigmoid);
    ls_keys_bool(k, KEY_SKIPS_PROMPT, &e->skips_prompt);
    ls_keys_bool(k, KEY_LOWERCASES, &e->lowercases);
    ls_keys_size(k, KEY_MAX_TOKENS, &e->max_tokens);
    ls_keys_size(k, KEY_DIMENSIONS, &e->dimensions);
    ls_gguf_array prompts = {0};
    if (ls_keys_has(k, KEY_PROMPTS)) ls_keys_check(k, ls_gguf_get_strings(k->gguf, k->name, &prompts, k->err));
    while (prompts.count >= 2 && *k->status == LS_OK) {
        const ls_str name = ls_gguf_next_string(&prompts);
        add_prompt(k, &source->prompts, name, ls_gguf_next_string(&prompts));
    }
}

void ls_embedding_write_gguf(ls_gguf_writer *gguf, const ls_source *source) {
    const ls_embedding_config *e = &source->config.embedding;
    if (!e->pooling) return;
    ls_key_writer w = {.gguf = gguf, .prefix = source->config.architecture->gguf_names[0]};
    ls_gguf_write_size(&w, "pooling_type", e->pooling);
    ls_gguf_put_bool(gguf, ls_gguf_key_name(&w, KEY_NORMALIZES), e->normalizes);
    ls_gguf_put_bool(gguf, ls_gguf_key_name(&w, KEY_SIGMOID), e->sigmoid);
    ls_gguf_put_bool(gguf, ls_gguf_key_name(&w, KEY_SKIPS_PROMPT), e->skips_prompt);
    ls_gguf_put_bool(gguf, ls_gguf_key_name(&w, KEY_LOWERCASES), e->lowercases);
    if (e->max_tokens) ls_gguf_write_size(&w, KEY_MAX_TOKENS, e->max_tokens);
    if (e->dimensions) ls_gguf_write_size(&w, KEY_DIMENSIONS, e->dimensions);
    size_t count = 0;
    EACH_PROMPT(name, &source->prompts) count += 2;
    if (count) ls_gguf_put_array(gguf, ls_gguf_key_name(&w, KEY_PROMPTS), LS_GGUF_STRING, count);
    EACH_PROMPT(name, &source->prompts) {
        ls_gguf_add_string(gguf, name, strlen(name));
        ls_gguf_add_string(gguf, after(name), strlen(after(name)));
    }
}
