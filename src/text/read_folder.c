/* Reads a tokenizer from a Hugging Face folder. */
#include "base/error.h"
#include "base/memory.h"
#include "load/file.h"
#include "text/advice.h"
#include "text/read_json.h"

#define TOKENIZER_FILE "tokenizer.json"

static ls_status read_main_file(ls_tokenizer *tokenizer, ls_error *err) {
    const char *folder = tokenizer->path;
    json_t *root = NULL;
    ls_status status;
    if (ls_folder_has(folder, TOKENIZER_FILE))
        status = ls_json_read(folder, TOKENIZER_FILE, &root, err);
    else
        status =
            ls_fail(err, LS_ERR_IO, "%s has no " TOKENIZER_FILE "; download it from the model's repository", folder);
    /* A SentencePiece vocabulary may have a NUL in a key, which jansson refuses. A byte-level one spells it U+0100. */
    if (status != LS_OK && status != LS_ERR_MEMORY && ls_folder_has(folder, "tokenizer.model"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: " LS_NO_SENTENCEPIECE, folder);
    if (status == LS_OK) status = ls_tokenizer_read_json(tokenizer, root, err);
    json_decref(root);
    return status;
}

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

/* `eos_token` is a spelling, or an object that holds one. */
static void add_end_spelling(ls_tokenizer *tokenizer, const json_t *settings) {
    ls_span spelling = ls_json_text(settings, "eos_token");
    if (!spelling.length) spelling = ls_json_text(json_object_get(settings, "eos_token"), "content");
    if (spelling.length) ls_tokenizer_add_end(tokenizer, ls_vocabulary_find(&tokenizer->vocabulary, spelling));
}

ls_status ls_tokenizer_read_folder(ls_tokenizer *tokenizer, ls_error *err) {
    LS_TRY(read_main_file(tokenizer, err));
    json_t *settings = NULL, *model = NULL, *generation = NULL;
    ls_status status = read_optional(tokenizer->path, "tokenizer_config.json", &settings, err);
    if (status == LS_OK) status = read_optional(tokenizer->path, "config.json", &model, err);
    if (status == LS_OK) status = read_optional(tokenizer->path, "generation_config.json", &generation, err);
    if (status == LS_OK) {
        add_end_spelling(tokenizer, settings);
        add_end_ids(tokenizer, generation ? generation : model);
        status = ls_chat_read_folder(tokenizer, err);
    }
    json_decref(settings);
    json_decref(model);
    json_decref(generation);
    return status;
}
