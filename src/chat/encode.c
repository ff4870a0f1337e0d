/* Encodes a conversation in the model's chat format. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/chat_format.h"
#include "text/advice.h"
#include "text/encoder.h"
#include "text/utf8.h"

#include <stdio.h>

static const char *const role_names[LS_ROLE_COUNT] = {"system", "user", "assistant"};

/* The text between two control tokens is gathered and encoded as one stretch, since a word may span a heading and the
 * content after it. Control tokens are placed by id and never parsed, so no message can forge one. */
typedef struct {
    ls_encoder encoder;
    const ls_chat_style *style;
    ls_bytes stretch;
} writer;

static ls_status put_text(writer *w, ls_span text, ls_error *err) {
    return ls_bytes_append(&w->stretch, text.data, text.length, err);
}

static ls_status end_stretch(writer *w, ls_error *err) {
    const ls_span text = ls_bytes_span(&w->stretch);
    w->stretch.length = 0;
    return ls_encoder_text(&w->encoder, text, false, err);
}

static ls_status put_control(writer *w, const char *spelling, ls_error *err) {
    if (!spelling) return LS_OK;
    const ls_tokenizer *tokenizer = w->encoder.tokenizer;
    const int32_t id = ls_vocabulary_find_control(&tokenizer->vocabulary, spelling);
    if (id == LS_NO_TOKEN)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: the chat format needs the control token %s, which the vocabulary lacks; " LS_USE_RAW,
                       tokenizer->path, spelling);
    LS_TRY(end_stretch(w, err));
    return ls_encoder_token(&w->encoder, id, err);
}

/* What Jinja's `trim` removes, which is Python's idea of white space. */
static bool is_trimmed(uint32_t code) {
    static const uint32_t ranges[][2] = {{0x09, 0x0D},     {0x1C, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},
                                         {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                                         {0x205F, 0x205F}, {0x3000, 0x3000}};
    for (size_t i = 0; i < LS_COUNT(ranges); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1]) return true;
    return false;
}

static ls_span trim(ls_span text) {
    size_t start = 0, end = 0;
    for (size_t at = 0; at < text.length;) {
        const ls_character c = ls_utf8_first(text.data + at, text.length - at);
        if (!is_trimmed(c.code)) {
            if (!end) start = at;
            end = at + c.length;
        }
        at += c.length;
    }
    return end ? ls_span_slice(text, start, end) : ls_span_of("");
}

static ls_status open_turn(writer *w, ls_role role, ls_error *err) {
    LS_TRY(put_control(w, w->style->open, err));
    return put_text(w, ls_span_of(w->style->headings[role]), err);
}

static ls_status put_turn(writer *w, ls_role role, ls_span content, ls_error *err) {
    LS_TRY(open_turn(w, role, err));
    LS_TRY(put_text(w, w->style->trims ? trim(content) : content, err));
    LS_TRY(put_control(w, w->style->close, err));
    return put_text(w, ls_span_of(w->style->gap), err);
}

static ls_status read_role(const char *name, const char *subject, ls_role *role, ls_error *err) {
    for (*role = 0; name && *role < LS_ROLE_COUNT; ++*role)
        if (strcmp(name, role_names[*role]) == 0) return LS_OK;
    return ls_fail(err, LS_ERR_ARGUMENT, "%s has the role \"%s\"; use system, user or assistant", subject,
                   name ? name : "");
}

static ls_status put_message(writer *w, const ls_message *message, size_t index, ls_error *err) {
    char subject[32];
    snprintf(subject, sizeof subject, "message %zu", index + 1);
    const ls_span content = {message->content, message->length};
    ls_role role;
    LS_TRY(read_role(message->role, subject, &role, err));
    LS_TRY(ls_check_text(content, subject, err));
    const char *default_system = w->encoder.tokenizer->chat->default_system;
    if (index == 0 && role != LS_SYSTEM && default_system)
        LS_TRY(put_turn(w, LS_SYSTEM, ls_span_of(default_system), err));
    return put_turn(w, role, content, err);
}

static ls_status put_conversation(writer *w, const ls_message *messages, size_t count, ls_error *err) {
    const ls_tokenizer *tokenizer = w->encoder.tokenizer;
    if (!w->style)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: %s; " LS_USE_RAW, tokenizer->path,
                       tokenizer->chat->has_template ? "the chat template is neither ChatML nor BitNet's"
                                                    : "the model has no chat template");
    if (!count) return ls_fail(err, LS_ERR_ARGUMENT, "the conversation is empty; pass at least one message");
    LS_TRY(put_control(w, w->style->begin, err));
    for (size_t i = 0; i < count; i++) LS_TRY(put_message(w, &messages[i], i, err));
    LS_TRY(open_turn(w, LS_ASSISTANT, err));
    return end_stretch(w, err);
}

ls_status ls_tokenizer_encode_chat(const ls_tokenizer *tokenizer, const ls_message *messages, size_t message_count,
                                   int32_t **tokens, size_t *count, ls_error *err) {
    writer w = {.style = tokenizer->chat->style};
    ls_encoder_start(&w.encoder, tokenizer);
    const ls_status status = put_conversation(&w, messages, message_count, err);
    ls_free(w.stretch.data);
    return ls_encoder_finish(&w.encoder, status, tokens, count);
}
