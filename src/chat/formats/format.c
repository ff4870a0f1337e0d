#include "chat/formats/format.h"

#include "base/error.h"
#include "base/memory.h"

/* The first that knows the prompt is used. The last takes any. */
const ls_chat_format *const ls_chat_formats[] = {&ls_format_bitnet,   &ls_format_harmony, &ls_format_llama3,
                                                 &ls_format_gemma4,   &ls_format_mistral, &ls_format_phi4,
                                                 &ls_format_elements, &ls_format_tags,    NULL};

static void ignore(void *user, ls_reply_part part, ls_str text, const char *name) {
    (void)user, (void)part, (void)text, (void)name;
}

ls_status ls_parser_open(const ls_reply_parser *settings, const int32_t *prompt, size_t count, ls_reply_parser **out) {
    for (const ls_chat_format *const *format = ls_chat_formats; *format; format++) {
        if (!(*format)->size) continue;
        ls_reply_parser *parser = *out = ls_calloc(1, (*format)->size);
        if (!parser) return ls_out_of_memory(settings->err);
        *parser = *settings;
        parser->format = *format;
        parser->emit = ignore; /* so that a format may run the prompt's end through the parser */
        if (parser->format->start(parser, prompt, count)) {
            parser->emit = settings->emit;
            parser->progress = (ls_call_progress){0};
            return parser->status;
        }
        ls_parser_close(parser);
    }
    *out = NULL;
    return LS_OK;
}

void ls_parser_close(ls_reply_parser *parser) {
    if (!parser) return;
    json_decref(parser->tools);
    ls_free(parser->held.data);
    ls_free(parser);
}

void ls_parser_append(ls_reply_parser *parser, ls_bytes *to, ls_str text) {
    if (parser->status == LS_OK) parser->status = ls_bytes_append(to, text.data, text.length, parser->err);
}

void ls_parser_push(ls_reply_parser *parser, ls_str text) {
    ls_parser_append(parser, &parser->held, text);
    if (parser->status == LS_OK) parser->format->read(parser);
}

void ls_parser_drop(ls_reply_parser *parser, size_t length) {
    ls_bytes *held = &parser->held;
    held->length -= length;
    if (length) memmove(held->data, (char *)held->data + length, held->length);
}

void ls_parser_emit(ls_reply_parser *parser, ls_reply_part part, size_t length) {
    if (length && parser->status == LS_OK) parser->emit(parser->user, part, (ls_str){parser->held.data, length}, NULL);
    ls_parser_drop(parser, length);
}

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

size_t ls_leading_space(ls_str text) {
    size_t count = 0;
    while (count < text.length && is_space(text.data[count])) count++;
    return count;
}

size_t ls_trailing_space(ls_str text) {
    size_t count = 0;
    while (count < text.length && is_space(text.data[text.length - 1 - count])) count++;
    return count;
}

ls_str ls_trim_space(ls_str text) {
    text = ls_skip_space(text);
    return ls_str_slice(text, 0, text.length - ls_trailing_space(text));
}
