#include "chat/templates.h"

#include "base/error.h"
#include "base/memory.h"
#include "chat/jinja/jinja.h"
#include "io/file.h"
#include "tokenizer/advice.h"

enum { LONGEST_SOURCE = 1 << 20 };

const ls_template_place ls_template_places[LS_TEMPLATE_COUNT] = {
    {"default", "tokenizer.chat_template", "chat_template.jinja"},
    {"tool_use", "tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja"}};

const ls_special_token ls_special_tokens[LS_SPECIAL_COUNT] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},       {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},   {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "tokenizer.ggml.seperator_token_id"}, /* GGUF's own spelling */
    {"cls_token", "tokenizer.ggml.cls_token_id"},       {"mask_token", "tokenizer.ggml.mask_token_id"}};

static void forget(ls_bytes *bytes) {
    ls_free(bytes->data);
    *bytes = (ls_bytes){0};
}

static bool holds(ls_str text, const char *word) { return memmem(text.data, text.length, word, strlen(word)); }

/* Any text is a template, so a web page would be fed to the model. But a template too may open with a tag, and a page
 * may show a template. */
static ls_status check_source(ls_str source, const char *path, ls_error *err) {
    const char *other = ls_file_lookalike(&(ls_file){(const uint8_t *)source.data, source.length});
    const bool may_be_template = other && ls_str_starts_with(source, "<") &&
                                 (holds(source, "{{") || holds(source, "{%")) && !holds(source, "<html") &&
                                 !holds(source, "<HTML");
    if (other && !may_be_template) return ls_fail(err, LS_ERR_FORMAT, "%s is %s", path, other);
    return ls_file_check_count(path, "bytes of chat template", source.length, LONGEST_SOURCE, err);
}

ls_status ls_chat_keep_source(ls_chat *chat, ls_template_use use, ls_str source, const char *path, ls_error *err) {
    source = ls_skip_byte_order_mark(source);
    LS_TRY(check_source(source, path, err));
    ls_bytes copy = {0};
    LS_TRY(ls_bytes_append(&copy, source.data, source.length, err));
    forget(&chat->sources[use]);
    chat->sources[use] = copy;
    return LS_OK;
}

ls_status ls_chat_check(const ls_tokenizer *tokenizer, ls_error *err) {
    const ls_chat *chat = tokenizer->chat;
    return chat->fault == LS_OK ? LS_OK : ls_fail(err, chat->fault, "%s", chat->fault_cause.message);
}

ls_status ls_chat_choose_source(const ls_tokenizer *tokenizer, bool has_tools, ls_str *source, ls_error *err) {
    const ls_chat *chat = tokenizer->chat;
    LS_TRY(ls_chat_check(tokenizer, err));
    const bool for_tools = has_tools && chat->sources[LS_TEMPLATE_TOOL_USE].length;
    *source = ls_bytes_str(&chat->sources[for_tools ? LS_TEMPLATE_TOOL_USE : LS_TEMPLATE_DEFAULT]);
    if (source->length) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: the model has no chat template; give one with --chat-template FILE, or " LS_USE_RAW,
                   tokenizer->path);
}

bool ls_tokenizer_has_chat_template(const ls_tokenizer *tokenizer) {
    return tokenizer->chat->fault != LS_OK || tokenizer->chat->sources[LS_TEMPLATE_DEFAULT].length;
}

ls_status ls_tokenizer_set_chat_template(ls_tokenizer *tokenizer, const char *source, size_t length, ls_error *err) {
    const ls_str text = ls_skip_byte_order_mark((ls_str){source, length});
    if (!text.length) return ls_fail(err, LS_ERR_ARGUMENT, "the chat template is empty; give its Jinja source");
    LS_TRY(check_source(text, LS_GIVEN_TEMPLATE, err));
    ls_error cause;
    const ls_status status = ls_jinja_check(text, &cause);
    if (status == LS_ERR_MEMORY) return ls_out_of_memory(err);
    if (status != LS_OK) return ls_fail(err, status, "chat template, %s; change that line", cause.message);
    LS_TRY(ls_chat_keep_source(tokenizer->chat, LS_TEMPLATE_DEFAULT, text, LS_GIVEN_TEMPLATE, err));
    forget(&tokenizer->chat->sources[LS_TEMPLATE_TOOL_USE]);
    tokenizer->chat->fault = LS_OK;
    tokenizer->chat->replaced = true;
    return LS_OK;
}

void ls_chat_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer) {
    const ls_bytes *sources = tokenizer->chat->sources;
    for (size_t use = 0; use < LS_TEMPLATE_COUNT; use++)
        if (sources[use].length)
            ls_gguf_put_string(writer, ls_template_places[use].gguf_key, sources[use].data, sources[use].length);
    if (!sources[LS_TEMPLATE_TOOL_USE].length) return;
    const char *name = ls_template_places[LS_TEMPLATE_TOOL_USE].name;
    ls_gguf_put_array(writer, "tokenizer.chat_templates", LS_GGUF_STRING, 1);
    ls_gguf_add_string(writer, name, strlen(name));
}

void ls_chat_close(ls_chat *chat) {
    if (!chat) return;
    for (size_t i = 0; i < LS_TEMPLATE_COUNT; i++) ls_free(chat->sources[i].data);
    for (size_t i = 0; i < LS_SPECIAL_COUNT; i++) ls_free(chat->spellings[i].data);
    ls_free(chat);
}
