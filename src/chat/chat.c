#include "chat/chat.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/hash.h"
#include "tokenizer/encoder.h"

const ls_template_place ls_template_places[LS_TEMPLATE_COUNT] = {
    {"default", "tokenizer.chat_template", "chat_template.jinja"},
    {"tool_use", "tokenizer.chat_template.tool_use", "additional_chat_templates/tool_use.jinja"}};

const ls_special_token ls_special_tokens[LS_SPECIAL_COUNT] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},       {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},   {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "tokenizer.ggml.seperator_token_id"}, /* GGUF's own spelling */
    {"cls_token", "tokenizer.ggml.cls_token_id"},       {"mask_token", "tokenizer.ggml.mask_token_id"}};

static bool holds(ls_str text, const char *word) { return memmem(text.data, text.length, word, strlen(word)); }

/* Takes over `source`. */
static void set_source(ls_chat *chat, ls_template_use use, ls_bytes source) {
    ls_free(chat->sources[use].data);
    chat->sources[use] = source;
    chat->hashes[use] = source.length ? ls_hash(0, source.data, source.length) : 0;
    chat->reads_clock[use] = source.length && holds(ls_bytes_str(&source), "strftime_now");
    for (size_t i = 0; i < LS_MOST_PROBES; i++) chat->probed[0][i] = chat->probed[1][i] = 0;
}

/* Any text is a template, so a web page would be fed to the model. But a template too may open with a tag, and a page
 * may show a template. */
static ls_status check_source(ls_str source, const char *path, ls_error *err) {
    const char *other = ls_file_lookalike(&(ls_file){(const uint8_t *)source.data, source.length});
    const bool may_be_template = other && ls_str_starts_with(source, "<") &&
                                 (holds(source, "{{") || holds(source, "{%")) && !holds(source, "<html") &&
                                 !holds(source, "<HTML");
    if (other && !may_be_template) return ls_fail(err, LS_ERR_FORMAT, "%s is %s", path, other);
    return ls_file_check_count(path, "bytes of chat template", source.length, LS_LONGEST_TEMPLATE, err);
}

ls_status ls_chat_keep_source(ls_chat *chat, ls_template_use use, ls_str source, const char *path, ls_error *err) {
    source = ls_skip_byte_order_mark(source);
    LS_TRY(check_source(source, path, err));
    ls_bytes copy = {0};
    LS_TRY(ls_bytes_append(&copy, source.data, source.length, err));
    set_source(chat, use, copy);
    return LS_OK;
}

ls_status ls_chat_check(const ls_tokenizer *tokenizer, ls_error *err) {
    const ls_chat *chat = tokenizer->chat;
    return chat->fault == LS_OK ? LS_OK : ls_fail(err, chat->fault, "%s", chat->fault_cause.message);
}

static ls_str choose_source(const ls_chat *chat, bool has_tools) {
    const bool for_tools = has_tools && chat->sources[LS_TEMPLATE_TOOL_USE].length;
    return ls_bytes_str(&chat->sources[for_tools ? LS_TEMPLATE_TOOL_USE : LS_TEMPLATE_DEFAULT]);
}

bool ls_chat_mentions(const ls_chat *chat, bool has_tools, const char *words) {
    const ls_str source = choose_source(chat, has_tools);
    return source.length && holds(source, words);
}

/* Phi's and Zephyr's templates spell a control token as '<|' + role + '|>', so the known roles count as their own. */
static bool is_known_role(ls_str key, ls_str text) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    for (size_t i = 0; i < LS_COUNT(roles) && ls_str_is(key, "role"); i++)
        if (ls_str_is(text, roles[i])) return true;
    return false;
}

/* The values that do not come from the user. NULL if memory ran out. */
static json_t *make_constants(const ls_chat *chat, bool cue) {
    json_t *constants = json_pack("{sb sn}", "add_generation_prompt", cue, "documents");
    for (size_t token = 0; constants && token < LS_SPECIAL_COUNT; token++) {
        const ls_str spelling = ls_bytes_str(&chat->spellings[token]);
        if (!spelling.length || ls_check_text(spelling, "a token", NULL) != LS_OK) continue;
        json_t *value = json_stringn(spelling.data, spelling.length);
        if (json_object_set_new(constants, ls_special_tokens[token].variable, value) == 0) continue;
        json_decref(constants);
        return NULL;
    }
    return constants;
}

static ls_status explain(const char *path, ls_status status, const ls_error *cause, ls_error *err) {
    if (status == LS_ERR_MEMORY) return ls_out_of_memory(err);
    if (status == LS_ERR_ARGUMENT)
        return ls_fail(err, status, "%s: the chat template refuses this conversation at %s; change the messages", path,
                       cause->message);
    return ls_fail(err, status, "%s: chat template, %s; give another with --chat-template FILE, or " LS_USE_RAW, path,
                   cause->message);
}

ls_status ls_chat_render(const ls_tokenizer *tokenizer, json_t *variables, bool cue, const struct tm *now,
                         ls_jinja_output *output, ls_error *err) {
    const ls_chat *chat = tokenizer->chat;
    LS_TRY(ls_chat_check(tokenizer, err));
    ls_jinja_input input = {choose_source(chat, ls_json_member(variables, "tools")), variables,
                            .is_keyword = is_known_role, .now = *now, .limits = LS_JINJA_DEFAULT_LIMITS};
    if (!input.source.length)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: the model has no chat template; give one with --chat-template FILE, or " LS_USE_RAW,
                       tokenizer->path);
    input.constants = make_constants(chat, cue);
    if (!input.constants) return ls_out_of_memory(err);
    ls_error cause;
    const ls_status status = ls_jinja_render(&input, output, &cause);
    json_decref(input.constants);
    return status == LS_OK ? LS_OK : explain(chat->replaced ? LS_GIVEN_TEMPLATE : tokenizer->path, status, &cause, err);
}

bool ls_tokenizer_has_chat_template(const ls_tokenizer *tokenizer) {
    return tokenizer->chat->fault != LS_OK || tokenizer->chat->sources[LS_TEMPLATE_DEFAULT].length;
}

const char *ls_tokenizer_chat_setting(const ls_tokenizer *tokenizer, const char *name, size_t *length) {
    const ls_chat *chat = tokenizer->chat;
    const ls_bytes *found = strcmp(name, "chat_template") == 0 ? &chat->sources[LS_TEMPLATE_DEFAULT] : NULL;
    for (size_t i = 0; i < LS_SPECIAL_COUNT; i++)
        if (strcmp(name, ls_special_tokens[i].variable) == 0) found = &chat->spellings[i];
    *length = found ? found->length : 0;
    return *length ? found->data : NULL;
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
    set_source(tokenizer->chat, LS_TEMPLATE_TOOL_USE, (ls_bytes){0});
    tokenizer->chat->fault = LS_OK;
    tokenizer->chat->replaced = true;
    return LS_OK;
}

ls_status ls_tokenizer_set_date(ls_tokenizer *tokenizer, const char *date, ls_error *err) {
    struct tm day = {0};
    if (date) {
        /* A day that does not exist, such as 30 February, comes back from timegm as another. */
        char again[sizeof "YYYY-MM-DD"];
        const time_t start = strptime(date, "%Y-%m-%d", &day) ? timegm(&day) : -1;
        if (start == -1 || strftime(again, sizeof again, "%Y-%m-%d", &day) != sizeof again - 1 ||
            strcmp(again, date) != 0)
            return ls_fail(err, LS_ERR_ARGUMENT, "\"%s\" is not a date; write it as YYYY-MM-DD", date);
    }
    tokenizer->chat->date = day;
    return LS_OK;
}

struct tm ls_chat_clock(const ls_chat *chat) {
    struct tm now = chat->date;
    if (!now.tm_mday) localtime_r(&(time_t){time(NULL)}, &now);
    return now;
}

uint64_t ls_chat_fingerprint(const ls_tokenizer *tokenizer, const struct tm *now) {
    ls_chat *chat = tokenizer->chat;
    if (!chat->tokenizer_hash) chat->tokenizer_hash = ls_tokenizer_hash(tokenizer);
    const int32_t day[] = {now->tm_year, now->tm_yday};
    uint64_t hash = ls_hash(chat->tokenizer_hash, chat->hashes, sizeof chat->hashes);
    for (const ls_bytes *spelling = chat->spellings; spelling < chat->spellings + LS_SPECIAL_COUNT; spelling++)
        hash = ls_hash(hash, spelling->length ? spelling->data : "", spelling->length);
    const bool dated = chat->reads_clock[LS_TEMPLATE_DEFAULT] || chat->reads_clock[LS_TEMPLATE_TOOL_USE];
    return dated ? ls_hash(hash, day, sizeof day) : hash;
}

uint64_t ls_tokenizer_fingerprint(const ls_tokenizer *tokenizer) {
    const struct tm now = ls_chat_clock(tokenizer->chat);
    return ls_chat_fingerprint(tokenizer, &now);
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
