/* Renders a conversation with the chat template, and encodes the result. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/conversation.h"
#include "chat/formats/harmony.h"
#include "chat/jinja/jinja.h"
#include "chat/templates.h"
#include "tokenizer/encoder.h"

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

static ls_status render(const ls_tokenizer *tokenizer, const ls_conversation *conversation, ls_jinja_output *output,
                        ls_error *err) {
    ls_jinja_input input = {.variables = conversation->variables,
                            .is_keyword = is_known_role,
                            .now = ls_chat_clock(tokenizer->chat),
                            .limits = LS_JINJA_DEFAULT_LIMITS};
    const bool has_tools = ls_json_member(conversation->variables, "tools") != NULL;
    LS_TRY(ls_chat_choose_source(tokenizer, has_tools, &input.source, err));
    input.constants = make_constants(tokenizer->chat, conversation->options.cue);
    if (!input.constants) return ls_out_of_memory(err);
    ls_error cause;
    const ls_status status = ls_jinja_render(&input, output, &cause);
    json_decref(input.constants);
    if (conversation->options.fingerprint)
        *conversation->options.fingerprint = ls_chat_fingerprint(tokenizer, &input.now) ^ output->time_hash;
    return status == LS_OK
               ? LS_OK
               : explain(tokenizer->chat->replaced ? LS_GIVEN_TEMPLATE : tokenizer->path, status, &cause, err);
}

/* A model that starts every text with BOS gets one here, unless its template has printed one. */
static ls_status supply_bos(ls_encoder *encoder, ls_error *err) {
    const int32_t bos = encoder->tokenizer->bos;
    if (bos == LS_NO_TOKEN) return LS_OK;
    const size_t count = encoder->ids.length / sizeof bos;
    for (size_t i = 0; i < count; i++)
        if (((const int32_t *)encoder->ids.data)[i] == bos) return LS_OK;
    LS_TRY(ls_encoder_token(encoder, bos, err));
    int32_t *ids = encoder->ids.data;
    memmove(ids + 1, ids, count * sizeof *ids);
    ids[0] = bos;
    return LS_OK;
}

/* `status` is that of reading the conversation, which this releases. */
static ls_status encode(const ls_tokenizer *tokenizer, ls_conversation *conversation, ls_status status,
                        int32_t **tokens, size_t *count, ls_error *err) {
    ls_jinja_output output = {0};
    if (status == LS_OK) status = render(tokenizer, conversation, &output, err);
    json_decref(conversation->variables);
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, tokenizer, conversation->options.limit);
    if (status == LS_OK) status = ls_encoder_mixed(&encoder, (ls_str){output.text, output.length}, output.literal, err);
    if (status == LS_OK) status = supply_bos(&encoder, err);
    ls_free(output.text);
    ls_free(output.literal);
    return ls_encoder_finish(&encoder, status, tokens, count);
}

ls_status ls_tokenizer_encode_chat(const ls_tokenizer *tokenizer, const ls_message *messages, size_t message_count,
                                   int32_t **tokens, size_t *count, ls_error *err) {
    ls_conversation conversation = {0};
    ls_status status = ls_conversation_from_messages(&conversation, messages, message_count, err);
    if (status == LS_OK && ls_is_harmony(&tokenizer->vocabulary))
        status = ls_conversation_split_thoughts(&conversation, err);
    return encode(tokenizer, &conversation, status, tokens, count, err);
}

static ls_status read_request(const ls_tokenizer *tokenizer, ls_conversation *conversation,
                              const ls_chat_request *request, ls_error *err) {
    LS_TRY(ls_conversation_from_request(conversation, request, err));
    return ls_is_harmony(&tokenizer->vocabulary) ? ls_conversation_fit_harmony(conversation, err) : LS_OK;
}

ls_status ls_tokenizer_encode_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, int32_t **tokens,
                                      size_t *count, ls_error *err) {
    ls_conversation conversation = {0};
    const ls_status status = read_request(tokenizer, &conversation, request, err);
    return encode(tokenizer, &conversation, status, tokens, count, err);
}

ls_status ls_tokenizer_render_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, char **text,
                                      size_t *length, ls_error *err) {
    ls_conversation conversation = {0};
    ls_jinja_output output = {0};
    ls_status status = read_request(tokenizer, &conversation, request, err);
    if (status == LS_OK) status = render(tokenizer, &conversation, &output, err);
    json_decref(conversation.variables);
    ls_free(output.literal);
    *text = output.text;
    *length = output.length;
    return status;
}
