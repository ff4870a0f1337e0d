/* BitNet b1.58, whose official GGUF holds a template that it was not trained on. */
#include "chat/formats/format.h"

#define TEMPLATE                                                                                                       \
    "{{ '<|begin_of_text|>' }}{% for message in messages %}"                                                           \
    "{{ message.role | capitalize }}: {{ message.content | trim }}<|eot_id|>"                                          \
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}"

#define FAULTY_CUE "BITNETAssistant"

/* Other models that are called BitNet have other vocabularies, and other forms of chat. */
static const char *correct_template(const ls_vocabulary *vocabulary, ls_str architecture, ls_str source) {
    const bool is_bitnet = ls_str_is(architecture, "bitnet") || ls_str_is(architecture, "bitnet-25") ||
                           ls_str_is(architecture, "bitnet-b1.58");
    if (!is_bitnet || ls_vocabulary_find_control(vocabulary, "<|begin_of_text|>") == LS_NO_TOKEN ||
        ls_vocabulary_find_control(vocabulary, "<|eot_id|>") == LS_NO_TOKEN)
        return NULL;
    return !source.length || memmem(source.data, source.length, FAULTY_CUE, strlen(FAULTY_CUE)) ? TEMPLATE : NULL;
}

const ls_chat_format ls_format_bitnet = {.correct_template = correct_template};
