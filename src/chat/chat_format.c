#include "chat/chat_format.h"

#include "base/error.h"
#include "base/memory.h"
#include "text/utf8.h"

static const ls_chat_style chatml = {
    .open = "<|im_start|>", .close = "<|im_end|>", .headings = {"system\n", "user\n", "assistant\n"}, .gap = "\n"};

static const ls_chat_style bitnet = {.begin = "<|begin_of_text|>",
                                     .close = "<|eot_id|>",
                                     .headings = {"System: ", "User: ", "Assistant: "},
                                     .gap = "",
                                     .trims = true};

/* Found in the template that BitNet's converter writes, which is not the one that the model was trained on. */
#define FAULTY_BITNET_CUE "BITNETAssistant"

/* A template is recognised only if all of it is accounted for, phrase by phrase. */
typedef struct {
    const char *at;
    bool quoted; /* inside a string literal */
} cursor;

/* Moves past a phrase, if that comes next. Its spaces are optional outside string literals, and its newlines, which are
 * all inside them, may be escaped. */
static bool accept(cursor *position, const char *phrase) {
    cursor c = *position;
    for (; *phrase; phrase++) {
        if (*phrase == ' ' && !c.quoted)
            c.at += strspn(c.at, " ");
        else if (*phrase == '\n' && strncmp(c.at, "\\n", 2) == 0)
            c.at += 2;
        else if (*c.at++ != *phrase)
            return false;
        if (*phrase == '\'') c.quoted = !c.quoted;
    }
    *position = c;
    return true;
}

/* Jinja drops a final newline. */
static bool at_end(cursor c) { return c.at[c.at[0] == '\n'] == '\0'; }

static bool is_chatml(const char *source, ls_span *default_system) {
    cursor c = {source, false};
    accept(&c, "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}{% endif %}");
    if (!accept(&c, "{% for message in messages %}")) return false;
    if (accept(&c, "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\n")) {
        *default_system = (ls_span){c.at, strcspn(c.at, "<'\\")}; /* text that Jinja takes as it stands */
        c.at += default_system->length;
        if (!accept(&c, "<|im_end|>\n' }}{% endif %}")) return false;
    }
    return accept(&c, "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + ") &&
           (accept(&c, "'<|im_end|>' + '\n' }}") || accept(&c, "'<|im_end|>\n' }}")) &&
           accept(&c, "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}") &&
           at_end(c);
}

static bool is_bitnet_template(const char *source) {
    cursor c = {source, false};
    accept(&c, "{{ bos_token }}");
    return accept(&c, "{% set loop_messages = messages %}{% for message in loop_messages %}") &&
           accept(&c, "{% set content = message['role'] | capitalize + ': ' + ") &&
           accept(&c, "message['content'] | trim + '<|eot_id|>' %}{{ content }}") &&
           accept(&c, "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}") && at_end(c);
}

static ls_status recognise(ls_chat_format *format, const char *source, bool is_bitnet, ls_error *err) {
    ls_span system = {0};
    if (is_bitnet && (!*source || strstr(source, FAULTY_BITNET_CUE) || is_bitnet_template(source))) {
        format->style = &bitnet;
    } else if (is_chatml(source, &system)) {
        format->style = &chatml;
        if (system.data) format->default_system = ls_strndup(system.data, system.length);
        if (system.data && !format->default_system) return ls_out_of_memory(err);
    }
    return LS_OK;
}

/* Drops a byte order mark, and reads every line end as a newline, as Jinja does. */
static void normalize(char *text) {
    static const char mark[] = "\xEF\xBB\xBF";
    const char *in = text + (strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0);
    for (; *in; in++)
        if (in[0] != '\r' || in[1] != '\n') *text++ = *in == '\r' ? '\n' : *in;
    *text = '\0';
}

ls_status ls_chat_format_recognise(ls_chat_format *format, ls_span source, bool is_bitnet, ls_error *err) {
    format->has_template = source.length > 0;
    char *text = ls_strndup(source.data, source.length);
    if (!text) return ls_out_of_memory(err);
    const bool is_text = ls_utf8_valid_length(text, strlen(text)) == source.length;
    normalize(text);
    const ls_status status = is_text ? recognise(format, text, is_bitnet, err) : LS_OK;
    ls_free(text);
    return status;
}

void ls_chat_format_release(ls_chat_format *format) { ls_free(format->default_system); }
