/* Finds a model's chat template. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/chat_format.h"
#include "load/file.h"
#include "text/read_json.h"

#define TEMPLATE_FILE "chat_template.jinja"

/* `chat_template` is one template or a list of named ones. */
static ls_span template_in(const json_t *settings) {
    const json_t *list = json_object_get(settings, "chat_template");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        if (ls_span_is(ls_json_text(entry, "name"), "default")) return ls_json_text(entry, "template");
    }
    return ls_json_text(settings, "chat_template");
}

/* The template's own file wins, as it does in transformers. */
static ls_status read_chat_format(ls_tokenizer *tokenizer, const json_t *settings, bool is_bitnet, ls_error *err) {
    if (!ls_folder_has(tokenizer->path, TEMPLATE_FILE))
        return ls_chat_format_recognise(tokenizer->chat, template_in(settings), is_bitnet, err);
    char *path = ls_path_join(tokenizer->path, TEMPLATE_FILE);
    if (!path) return ls_out_of_memory(err);
    ls_file file;
    ls_status status = ls_file_map(path, &file, err);
    if (status == LS_OK)
        status =
            ls_chat_format_recognise(tokenizer->chat, (ls_span){(const char *)file.data, file.size}, is_bitnet, err);
    ls_file_unmap(&file);
    ls_free(path);
    return status;
}

ls_status ls_chat_read_folder(ls_tokenizer *tokenizer, ls_error *err) {
    tokenizer->chat = ls_calloc(1, sizeof *tokenizer->chat);
    if (!tokenizer->chat) return ls_out_of_memory(err);
    const char *folder = tokenizer->path;
    json_t *settings = NULL, *model = NULL;
    ls_status status = LS_OK;
    if (ls_folder_has(folder, "tokenizer_config.json"))
        status = ls_json_read(folder, "tokenizer_config.json", &settings, err);
    if (status == LS_OK && ls_folder_has(folder, "config.json"))
        status = ls_json_read(folder, "config.json", &model, err);
    if (status == LS_OK)
        status = read_chat_format(tokenizer, settings, ls_span_is(ls_json_text(model, "model_type"), "bitnet"), err);
    json_decref(settings);
    json_decref(model);
    return status;
}

ls_status ls_chat_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    tokenizer->chat = ls_calloc(1, sizeof *tokenizer->chat);
    if (!tokenizer->chat) return ls_out_of_memory(err);
    ls_gguf_string architecture = {"", 0}, source = {"", 0};
    LS_TRY(ls_gguf_get_string(gguf, "general.architecture", &architecture, err));
    LS_TRY(ls_gguf_get_string(gguf, "tokenizer.chat_template", &source, err));
    const ls_span name = {architecture.data, architecture.length};
    const bool is_bitnet = ls_span_is(name, "bitnet-b1.58") || ls_span_is(name, "bitnet-25");
    return ls_chat_format_recognise(tokenizer->chat, (ls_span){source.data, source.length}, is_bitnet, err);
}

void ls_chat_close(ls_chat *chat) {
    if (chat) ls_chat_format_release(chat);
    ls_free(chat);
}
