/* Opens a tokenizer, with the chat templates and special tokens of its GGUF file or Hugging Face folder. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/chat.h"
#include "chat/formats/format.h"
#include "chat/templates.h"
#include "io/file.h"
#include "io/json_file.h"
#include "io/source.h"
#include "tokenizer/read.h"

static ls_status correct_template(ls_tokenizer *tokenizer, ls_str architecture, ls_error *err) {
    const ls_str source = ls_bytes_str(&tokenizer->chat->sources[LS_TEMPLATE_DEFAULT]);
    for (const ls_chat_format *const *format = ls_chat_formats; *format; format++) {
        if (!(*format)->correct_template) continue;
        const char *better = (*format)->correct_template(&tokenizer->vocabulary, architecture, source);
        if (better)
            return ls_chat_keep_source(tokenizer->chat, LS_TEMPLATE_DEFAULT, ls_str_of(better), tokenizer->path, err);
    }
    return LS_OK;
}

/* The first spelling that is found for a token stays. */
static ls_status offer_spelling(ls_chat *chat, size_t token, ls_str spelling, ls_error *err) {
    ls_bytes *kept = &chat->spellings[token];
    return kept->length ? LS_OK : ls_bytes_append(kept, spelling.data, spelling.length, err);
}

static ls_status offer_id(ls_tokenizer *tokenizer, size_t token, int64_t id, ls_error *err) {
    if (ls_vocabulary_kind(&tokenizer->vocabulary, id) == LS_TOKEN_UNUSED) return LS_OK;
    return offer_spelling(tokenizer->chat, token, ls_vocabulary_spelling(&tokenizer->vocabulary, (int32_t)id), err);
}

static ls_status read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    for (size_t token = 0; token < LS_SPECIAL_COUNT; token++) {
        int64_t id = LS_NO_TOKEN;
        LS_TRY(ls_gguf_get_integer(gguf, ls_special_tokens[token].gguf_key, &id, err));
        LS_TRY(offer_id(tokenizer, token, id, err));
    }
    for (ls_template_use use = 0; use < LS_TEMPLATE_COUNT; use++) {
        ls_str source = {"", 0};
        LS_TRY(ls_gguf_get_string(gguf, ls_template_places[use].gguf_key, &source, err));
        LS_TRY(ls_chat_keep_source(tokenizer->chat, use, source, tokenizer->path, err));
    }
    ls_str architecture = {"", 0};
    LS_TRY(ls_gguf_get_string(gguf, "general.architecture", &architecture, err));
    const char *usual = ls_usual_template(&tokenizer->vocabulary, architecture);
    if (usual && !ls_gguf_has(gguf, ls_template_places[LS_TEMPLATE_DEFAULT].gguf_key))
        LS_TRY(ls_chat_keep_source(tokenizer->chat, LS_TEMPLATE_DEFAULT, ls_str_of(usual), tokenizer->path, err));
    return correct_template(tokenizer, architecture, err);
}

/* A token is a spelling, or an object that holds one. */
static ls_status take_spellings(ls_tokenizer *tokenizer, const json_t *settings, ls_error *err) {
    for (size_t token = 0; token < LS_SPECIAL_COUNT; token++) {
        const char *key = ls_special_tokens[token].variable;
        LS_TRY(offer_spelling(tokenizer->chat, token, ls_json_text(settings, key), err));
        LS_TRY(offer_spelling(tokenizer->chat, token, ls_json_text(json_object_get(settings, key), "content"), err));
    }
    return LS_OK;
}

/* `chat_template` is one template, a list of named ones, or an object of them. */
static ls_str template_in(const json_t *settings, ls_template_use use) {
    const char *name = ls_template_places[use].name;
    const json_t *templates = json_object_get(settings, "chat_template");
    if (json_is_string(templates) && use == LS_TEMPLATE_DEFAULT) return ls_json_text(settings, "chat_template");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        if (ls_str_is(ls_json_text(entry, "name"), name)) return ls_json_text(entry, "template");
    }
    return ls_json_text(templates, name);
}

static ls_status take_templates(ls_tokenizer *tokenizer, const json_t *settings, ls_error *err) {
    for (ls_template_use use = 0; use < LS_TEMPLATE_COUNT; use++) {
        const ls_str source = template_in(settings, use);
        if (source.length) LS_TRY(ls_chat_keep_source(tokenizer->chat, use, source, tokenizer->path, err));
    }
    return LS_OK;
}

static ls_status take_model_type(ls_tokenizer *tokenizer, const json_t *config, ls_error *err) {
    return correct_template(tokenizer, ls_json_text(config, "model_type"), err);
}

typedef ls_status json_taker(ls_tokenizer *tokenizer, const json_t *root, ls_error *err);

static ls_status read_json_file(ls_tokenizer *tokenizer, const char *name, json_taker *take, ls_error *err) {
    if (!ls_folder_has(tokenizer->path, name)) return LS_OK;
    json_t *root;
    LS_TRY(ls_json_read(tokenizer->path, name, &root, err));
    const ls_status status = take(tokenizer, root, err);
    json_decref(root);
    return status;
}

static ls_status read_template_file(ls_tokenizer *tokenizer, ls_template_use use, ls_error *err) {
    if (!ls_folder_has(tokenizer->path, ls_template_places[use].file)) return LS_OK;
    char *path = ls_path_join(tokenizer->path, ls_template_places[use].file);
    if (!path) return ls_out_of_memory(err);
    ls_file file;
    ls_status status = ls_file_read(path, "bytes of chat template", LS_LONGEST_TEMPLATE, &file, err);
    if (status == LS_OK)
        status = ls_chat_keep_source(tokenizer->chat, use, (ls_str){(const char *)file.data, file.size}, path, err);
    ls_file_free(&file);
    ls_free(path);
    return status;
}

/* As in transformers, the older file wins, unless the config is of the newer kind that makes it obsolete. */
static ls_status take_config_spellings(ls_tokenizer *tokenizer, const json_t *config, ls_error *err) {
    if (!json_object_get(config, "added_tokens_decoder"))
        LS_TRY(read_json_file(tokenizer, "special_tokens_map.json", take_spellings, err));
    return take_spellings(tokenizer, config, err);
}

/* The spellings come first, so that a template which replaces an unreadable one still has them. */
static ls_status read_folder(ls_tokenizer *tokenizer, ls_error *err) {
    LS_TRY(ls_folder_has(tokenizer->path, "tokenizer_config.json")
               ? read_json_file(tokenizer, "tokenizer_config.json", take_config_spellings, err)
               : take_config_spellings(tokenizer, NULL, err));
    for (ls_template_use use = 0; use < LS_TEMPLATE_COUNT; use++) LS_TRY(read_template_file(tokenizer, use, err));
    if (!ls_tokenizer_has_chat_template(tokenizer))
        LS_TRY(read_json_file(tokenizer, "chat_template.json", take_templates, err));
    if (!ls_tokenizer_has_chat_template(tokenizer))
        LS_TRY(read_json_file(tokenizer, "tokenizer_config.json", take_templates, err));
    return read_json_file(tokenizer, "config.json", take_model_type, err);
}

/* For random weights. */
#define CHATML                                                                                                         \
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"       \
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

/* It fails only if memory runs out: a fault in a template is reported when that is used. */
static ls_status read_chat(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_chat *chat = tokenizer->chat = ls_calloc(1, sizeof *chat);
    if (!chat) return ls_out_of_memory(err);
    if (ls_is_shape(tokenizer->path))
        return ls_chat_keep_source(chat, LS_TEMPLATE_DEFAULT, ls_str_of(CHATML), tokenizer->path, err);
    chat->fault = gguf ? read_gguf(tokenizer, gguf, &chat->fault_cause) : read_folder(tokenizer, &chat->fault_cause);
    if (chat->fault == LS_ERR_MEMORY) return ls_out_of_memory(err);
    return offer_id(tokenizer, LS_SPECIAL_BOS, tokenizer->bos, err);
}

ls_status ls_tokenizer_open(const char *path, ls_tokenizer **out, ls_error *err) {
    if (out) *out = NULL;
    if (!path || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "the path or the place for the tokenizer is NULL; give both");
    ls_tokenizer *tokenizer = ls_calloc(1, sizeof *tokenizer);
    if (!tokenizer) return ls_out_of_memory(err);
    ls_gguf *gguf = NULL;
    ls_status status = ls_is_shape(path) || ls_path_is_folder(path) ? LS_OK : ls_gguf_open(path, &gguf, err);
    if (status == LS_OK) status = ls_tokenizer_read(tokenizer, path, gguf, err);
    if (status == LS_OK) status = read_chat(tokenizer, gguf, err);
    ls_gguf_close(gguf);
    if (status == LS_OK)
        *out = tokenizer;
    else
        ls_tokenizer_close(tokenizer);
    return status;
}

void ls_tokenizer_close(ls_tokenizer *tokenizer) {
    if (!tokenizer) return;
    ls_chat *chat = tokenizer->chat;
    for (size_t i = 0; chat && i < LS_TEMPLATE_COUNT; i++) ls_free(chat->sources[i].data);
    for (size_t i = 0; chat && i < LS_SPECIAL_COUNT; i++) ls_free(chat->spellings[i].data);
    ls_free(chat);
    ls_tokenizer_release(tokenizer);
    ls_free(tokenizer);
}
