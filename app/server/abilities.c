/* Finds what a chat template can do, by seeing what it prints. */
#include "server/openai/request.h"

#include <string.h>

static bool template_prints(const ls_tokenizer *tokenizer, const char *tools, const char *variables,
                            const char *words) {
    ls_chat_request chat;
    ls_chat_request_init(&chat);
    chat.messages = "[{\"role\":\"user\",\"content\":\"Hello\"}]";
    chat.tools = tools;
    chat.variables = variables;
    char *text = NULL;
    size_t length;
    const bool found =
        ls_tokenizer_render_request(tokenizer, &chat, &text, &length, NULL) == LS_OK && strstr(text, words);
    ls_free(text);
    return found;
}

template_abilities probe_template(const ls_tokenizer *tokenizer) {
    static const char tools[] = "[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"description\":\"F\","
                                "\"parameters\":{\"type\":\"object\",\"properties\":{}}}}]";
    const bool in_tags = template_prints(tokenizer, tools, NULL, "<tool_call>");
    const bool in_harmony = template_prints(tokenizer, tools, NULL, "namespace functions");
    return (template_abilities){.tools = in_tags || in_harmony,
                                .harmony = template_prints(tokenizer, NULL, NULL, "<|message|>"),
                                .reasoning_effort =
                                    template_prints(tokenizer, NULL, "{\"reasoning_effort\":\"utmost\"}", "utmost")};
}
