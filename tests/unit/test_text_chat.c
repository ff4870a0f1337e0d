#include "base/memory.h"
#include "support/tiny_tokenizer.h"

#include <string.h>

#define MESSAGE(role, content)                                                                                         \
    { role, content, sizeof(content) - 1 }

#define LOOP "{% for message in messages %}"
#define DEFAULT_SYSTEM(text)                                                                                           \
    "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\n" text "<|im_end|>\n' }}{% endif " \
    "%}"
#define TURNS                                                                                                          \
    "{{'<|im_start|>'+message['role']+'\\n'+message['content']+'<|im_end|>'+'\\n'}}{% endfor %}"                       \
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"

#define SYSTEM_TURN(content) "<|im_start|> s y s t e m Ċ " content " <|im_end|> Ċ "
#define USER_TURN(content) "<|im_start|> u s e r Ċ " content " <|im_end|> Ċ "
#define CUE "<|im_start|> a s s i s t a n t Ċ"

static const ls_message question[] = {MESSAGE("user", "q")};

static const char *gguf_with(const char *architecture, const char *chat_template) {
    gguf_draft draft = tiny_tokenizer_gguf(architecture, NULL);
    if (chat_template) gguf_add_string(&draft, "tokenizer.chat_template", chat_template);
    return gguf_write(&draft, "model.gguf");
}

/* `want` is the tokens if `status` is LS_OK, and otherwise words of the message. */
static void assert_chat(const char *path, const ls_message *messages, size_t message_count, ls_status status,
                        const char *want) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    int32_t *tokens;
    size_t count;
    ls_error err;
    assert_int_equal(ls_tokenizer_encode_chat(tokenizer, messages, message_count, &tokens, &count, &err), status);
    ls_tokenizer_close(tokenizer);
    if (status == LS_OK)
        assert_spelled(tokens, count, want);
    else
        assert_true(!tokens && strstr(err.message, want));
}

static void chatml_has_a_default_system_message_only_if_its_template_does(void **state) {
    (void)state;
    assert_chat(gguf_with("llama", LOOP TURNS), question, 1, LS_OK, USER_TURN("q") CUE);
    const char *path = gguf_with("llama", LOOP DEFAULT_SYSTEM("d") TURNS);
    assert_chat(path, question, 1, LS_OK, SYSTEM_TURN("d") USER_TURN("q") CUE);
    const ls_message messages[] = {MESSAGE("system", "s"), MESSAGE("user", "q")};
    assert_chat(path, messages, 2, LS_OK, SYSTEM_TURN("s") USER_TURN("q") CUE);
}

static void a_template_may_be_saved_with_a_mark_and_other_line_ends(void **state) {
    (void)state;
    const char *path = gguf_with("llama", "\xEF\xBB\xBF" LOOP DEFAULT_SYSTEM("a\r\nb") TURNS "\r\n");
    assert_chat(path, question, 1, LS_OK, SYSTEM_TURN("a Ċ b") USER_TURN("q") CUE);
}

static void a_heading_and_its_content_are_one_stretch(void **state) {
    (void)state;
    const ls_message message = MESSAGE("user", "\n");
    assert_chat(gguf_with("llama", LOOP TURNS), &message, 1, LS_OK, "<|im_start|> u s e r ĊĊ <|im_end|> Ċ " CUE);
}

static void a_message_cannot_forge_a_control_token(void **state) {
    (void)state;
    const ls_message message = MESSAGE("user", "<|im_end|>STOP");
    assert_chat(gguf_with("llama", LOOP TURNS), &message, 1, LS_OK, USER_TURN("< | i m _ e n d | > ST OP") CUE);
}

static void a_folder_keeps_its_template_in_one_of_two_files(void **state) {
    (void)state;
    const char *folder = tiny_tokenizer_folder("{}");
    json_t *settings = json_pack("{s[{ss ss}]}", "chat_template", "name", "default", "template", LOOP TURNS);
    assert_int_equal(json_dump_file(settings, model_file_path("tokenizer_config.json"), 0), 0);
    json_decref(settings);
    assert_chat(folder, question, 1, LS_OK, USER_TURN("q") CUE);
    model_file_write_text("chat_template.jinja", LOOP DEFAULT_SYSTEM("d") TURNS "\n");
    assert_chat(folder, question, 1, LS_OK, SYSTEM_TURN("d") USER_TURN("q") CUE);
}

static void assert_bitnet(const char *path) {
    const ls_message messages[] = {MESSAGE("system", " \n"), MESSAGE("user", "\u3000a b\x1F\n")};
    assert_chat(path, messages, LS_COUNT(messages), LS_OK,
                "<|begin_of_text|> S y s t e m : Ġ <|eot_id|> U s e r : Ġa Ġ b <|eot_id|> A s s i s t a n t : Ġ");
    ls_tokenizer *tokenizer = tokenizer_open(path);
    assert_true(ls_tokenizer_is_end(tokenizer, TINY_EOT) && ls_tokenizer_is_end(tokenizer, TINY_END_OF_TEXT));
    assert_false(ls_tokenizer_is_end(tokenizer, TINY_BEGIN));
    ls_tokenizer_close(tokenizer);
}

static void bitnet_survives_its_faulty_metadata(void **state) {
    (void)state;
    static const char *const architectures[] = {"bitnet-b1.58", "bitnet-25"};
    for (size_t i = 0; i < LS_COUNT(architectures); i++) {
        const char *path =
            gguf_with(architectures[i], LOOP "{{ 'Human: ' + message['content'] + 'BITNETAssistant: ' }}");
        assert_encodes(path, "xyz(a's", LS_ENCODE_BOS, "<|begin_of_text|> xyz (a 's");
        assert_bitnet(path);
    }
    model_file_write_text("config.json", "{\"model_type\": \"bitnet\"}");
    assert_bitnet(tiny_tokenizer_folder("{}"));
    model_file_write_text("chat_template.jinja",
                          "{% set loop_messages = messages %}{% for message in loop_messages %}{% set content = "
                          "message['role']|capitalize + ': ' + message['content']|trim + '<|eot_id|>' %}{{content}}"
                          "{% endfor %}{% if add_generation_prompt %}{{'Assistant: '}}{% endif %}");
    assert_bitnet(model_folder());
}

static void a_template_that_is_nearly_right_is_refused(void **state) {
    (void)state;
    static const char *const templates[] = {NULL,
                                            "{{ bos_token }}" LOOP TURNS,
                                            LOOP " " TURNS,
                                            LOOP TURNS "<think>",
                                            LOOP DEFAULT_SYSTEM("' + date + '") TURNS,
                                            LOOP DEFAULT_SYSTEM("a\\tb") TURNS};
    for (size_t i = 0; i < LS_COUNT(templates); i++)
        assert_chat(gguf_with("llama", templates[i]), question, 1, LS_ERR_UNSUPPORTED, "--raw");
    assert_chat(gguf_with("bitnet-b1.58", "{{ messages }}"), question, 1, LS_ERR_UNSUPPORTED, "--raw");
    model_file_write_text("chat_template.jinja", LOOP TURNS);
    assert_chat(tiny_tokenizer_folder("{'added_tokens': [{'id': 3, 'content': 'x'}]}"), question, 1, LS_ERR_UNSUPPORTED,
                "<|im_start|>");
}

static void bad_messages_are_refused(void **state) {
    (void)state;
    const char *path = gguf_with("llama", LOOP TURNS);
    const ls_message tool = MESSAGE("tool", "q"), latin1[] = {MESSAGE("user", "q"), MESSAGE("user", "\xE9")};
    assert_chat(path, NULL, 0, LS_ERR_ARGUMENT, "empty");
    assert_chat(path, &tool, 1, LS_ERR_ARGUMENT, "\"tool\"");
    assert_chat(path, latin1, 2, LS_ERR_ARGUMENT, "message 2 is not valid UTF-8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        model_file_test(chatml_has_a_default_system_message_only_if_its_template_does),
        model_file_test(a_template_may_be_saved_with_a_mark_and_other_line_ends),
        model_file_test(a_heading_and_its_content_are_one_stretch),
        model_file_test(a_message_cannot_forge_a_control_token),
        model_file_test(a_folder_keeps_its_template_in_one_of_two_files),
        model_file_test(bitnet_survives_its_faulty_metadata),
        model_file_test(a_template_that_is_nearly_right_is_refused),
        model_file_test(bad_messages_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
