/* Reads what a Hugging Face folder's other files add to its tokenizer.json. */
#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "tokenizer/readers.h"

static ls_status read_optional(const char *folder, const char *name, json_t **out, ls_error *err) {
    return ls_folder_has(folder, name) ? ls_json_read(folder, name, out, err) : LS_OK;
}

/* `eos_token_id` is one id or a list. */
static void add_end_ids(ls_tokenizer *tokenizer, const json_t *config) {
    const json_t *ends = json_object_get(config, "eos_token_id");
    int64_t id;
    if (ls_json_integer(ends, &id)) ls_tokenizer_add_end(tokenizer, id);
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (ls_json_integer(json_array_get(ends, i), &id)) ls_tokenizer_add_end(tokenizer, id);
}

/* The token of a role. The settings give a spelling, an object that holds one, or null for none. If they are silent, as
 * GPT-2's are, the model's config may give an id or a list. */
static int32_t find_named(const ls_vocabulary *vocabulary, const json_t *settings, const char *key, const json_t *ids) {
    if (json_object_get(settings, key)) {
        ls_str spelling = ls_json_text(settings, key);
        if (!spelling.length) spelling = ls_json_text(json_object_get(settings, key), "content");
        return spelling.length ? ls_vocabulary_find(vocabulary, spelling) : LS_NO_TOKEN;
    }
    int64_t id = LS_NO_TOKEN;
    ls_json_integer(json_is_array(ids) ? json_array_get(ids, 0) : ids, &id);
    return ls_vocabulary_id(vocabulary, id);
}

static void read_named(ls_tokenizer *tokenizer, const json_t *settings, const json_t *config) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    ls_named_tokens *named = &tokenizer->named;
    named->bos = find_named(vocabulary, settings, "bos_token", json_object_get(config, "bos_token_id"));
    named->eos = find_named(vocabulary, settings, "eos_token", json_object_get(config, "eos_token_id"));
    named->padding = find_named(vocabulary, settings, "pad_token", json_object_get(config, "pad_token_id"));
    named->unknown = tokenizer->bpe.unknown;
    if (named->unknown == LS_NO_TOKEN) named->unknown = find_named(vocabulary, settings, "unk_token", NULL);
}

ls_status ls_tokenizer_read_folder(ls_tokenizer *tokenizer, ls_error *err) {
    json_t *settings = NULL, *model = NULL, *generation = NULL;
    ls_status status = read_optional(tokenizer->path, "tokenizer_config.json", &settings, err);
    if (status == LS_OK) status = read_optional(tokenizer->path, "config.json", &model, err);
    if (status == LS_OK) status = read_optional(tokenizer->path, "generation_config.json", &generation, err);
    if (status == LS_OK) {
        read_named(tokenizer, settings, generation ? generation : model);
        add_end_ids(tokenizer, generation ? generation : model);
        status = ls_sampling_defaults_read_json(&tokenizer->sampling, generation ? generation : model, tokenizer->path,
                                                generation ? "generation_config.json" : "config.json", err);
    }
    json_decref(settings);
    json_decref(model);
    json_decref(generation);
    return status;
}
