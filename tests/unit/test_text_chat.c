#include "base/memory.h"
#include "chat/chat.h"
#include "support/tiny_tokenizer.h"

#include <stdio.h>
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

#define FAULTY_BITNET LOOP "{{ 'Human: ' + message['content'] + 'BITNETAssistant: ' }}{% endfor %}"

#define QUESTION "[{\"role\": \"user\", \"content\": \"q\"}]"
static const ls_message question[] = {MESSAGE("user", "q")};

static const char *gguf_with(const char *architecture, const char *chat_template) {
    gguf_draft draft = tiny_tokenizer_gguf(architecture, "default");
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

static ls_chat_request request_of(const char *messages, const char *tools, const char *variables) {
    ls_chat_request request;
    ls_chat_request_init(&request);
    request.messages = messages;
    request.tools = tools;
    request.variables = variables;
    return request;
}

/* `want` is the text if `status` is LS_OK, and otherwise words of the message. */
static void assert_rendered(const char *path, ls_chat_request request, ls_status status, const char *want) {
    ls_tokenizer *tokenizer = tokenizer_open(path);
    char *text;
    size_t length;
    ls_error err = {""};
    assert_int_equal(ls_tokenizer_render_request(tokenizer, &request, &text, &length, &err), status);
    ls_tokenizer_close(tokenizer);
    if (status == LS_OK) assert_string_equal(text, want);
    if (status != LS_OK && (text || !strstr(err.message, want))) fail_msg("wanted \"%s\": %s", want, err.message);
    ls_free(text);
}

static size_t count_token(const char *source, ls_chat_request request, int32_t token) {
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", source));
    int32_t *tokens;
    size_t count, found = 0;
    assert_int_equal(ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, NULL), LS_OK);
    for (size_t i = 0; i < count; i++) found += tokens[i] == token;
    ls_free(tokens);
    ls_tokenizer_close(tokenizer);
    return found;
}

static void no_operation_turns_a_users_text_into_a_control_token(void **state) {
    (void)state;
    static const char *const templates[] = {
        "STOP{{ messages[0].role }}{{ messages[0].content + '' ~ v }}",
        "STOP{{ v[:2] + 'OP' }}{{ 'ST' ~ v[2:] }}{{ v[::-1][::-1] }}{% for c in v %}{{ c }}{% endfor %}",
        "STOP{{ v | trim }}{{ v | lower | upper }}{{ v.replace('O', 'O') }}{{ 'x'.replace('x', v) }}",
        "STOP{{ messages | tojson }}{{ tools | tojson(indent=1) }}{{ tools }}{{ tools[0] | first }}",
        "STOP{{ v.split('O') | join('O') }}{{ v * 2 }}{{ v | indent }}{{ strftime_now(v) }}",
        "{% macro m(x) %}{{ x }}{% endmacro %}{% set s %}STOP{{ m(v) }}{% endset %}{{ s }}{{ eos_token }}"};
    const ls_chat_request request = request_of("[{\"role\": \"STOP\", \"content\": \"STOP\"}]",
                                               "[{\"STOP\": \"STOP\"}]", "{\"v\": \"STOP\", \"eos_token\": \"STOP\"}");
    for (size_t i = 0; i < LS_COUNT(templates); i++) assert_int_equal(count_token(templates[i], request, TINY_STOP), 1);
}

static void a_template_may_spell_a_control_token_with_a_known_role(void **state) {
    (void)state;
    const char *path = tiny_tokenizer_folder("{'added_tokens': [{'id': 0, 'content': '<user>', 'special': true}],"
                                             " 'model': {'vocab': {'<user>': 0}}}");
    model_file_write_text("chat_template.jinja", "<{{ messages[0].role }}><{{ messages[0].content }}>");
    const ls_message message = MESSAGE("user", "user");
    assert_chat(path, &message, 1, LS_OK, "<|begin_of_text|> < u s e r >"); /* the usual spelling of token 0 */
}

static const char *gguf_that_adds_bos(const char *chat_template) {
    gguf_draft draft = tiny_tokenizer_gguf("llama", "llama-bpe");
    gguf_add_string(&draft, "tokenizer.chat_template", chat_template);
    return gguf_write(&draft, "model.gguf");
}

static void bos_comes_once(void **state) {
    (void)state;
    assert_chat(gguf_that_adds_bos("{{ bos_token }}q{{ eos_token }}"), question, 1, LS_OK,
                "<|begin_of_text|> q <|end_of_text|>");
    assert_chat(gguf_that_adds_bos("q"), question, 1, LS_OK, "<|begin_of_text|> q");
    assert_chat(gguf_that_adds_bos(" {{ bos_token }}q"), question, 1, LS_OK, "Ġ <|begin_of_text|> q");
    assert_chat(gguf_with("llama", "{{ bos_token }}q"), question, 1, LS_OK, "<|begin_of_text|> q");
    assert_chat(gguf_with("llama", "q"), question, 1, LS_OK, "q");
}

static void a_folder_gives_the_first_template_of_three_files(void **state) {
    (void)state;
    const char *folder = tiny_tokenizer_folder("{}");
    const ls_chat_request plain = request_of(QUESTION, NULL, NULL), with_tools = request_of(QUESTION, "[]", NULL);
    model_file_write_text("tokenizer_config.json", "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"t\"},"
                                                   " {\"name\": \"default\", \"template\": \"d\"}]}");
    assert_rendered(folder, plain, LS_OK, "d");
    assert_rendered(folder, with_tools, LS_OK, "t");
    model_file_write_text("chat_template.json", "{\"chat_template\": \"j\"}");
    assert_rendered(folder, with_tools, LS_OK, "j");
    model_file_write_text("chat_template.jinja", "\xEF\xBB\xBFx\r\ny\r\n");
    assert_rendered(folder, plain, LS_OK, "x\ny");
}

static void a_folder_spells_its_special_tokens_in_two_files(void **state) {
    (void)state;
    const char *folder = tiny_tokenizer_folder("{}");
    model_file_write_text("chat_template.jinja", "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }}");
    model_file_write_text("tokenizer_config.json",
                          "{\"bos_token\": {\"content\": \"B\"}, \"eos_token\": \"STOP\", \"pad_token\": null}");
    model_file_write_text("special_tokens_map.json", "{\"eos_token\": \"E\"}");
    assert_rendered(folder, request_of(QUESTION, NULL, NULL), LS_OK, "B E False");
    model_file_write_text("tokenizer_config.json", "{\"bos_token\": \"B\", \"added_tokens_decoder\": {}}");
    assert_rendered(folder, request_of(QUESTION, NULL, NULL), LS_OK, "B  False");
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

/* Like the official file, this one names no pre-tokenizer, has the wrong template, and does not declare <|eot_id|>. */
static void bitnets_faulty_gguf_tokenizes_formats_its_chat_and_ends_its_turn(void **state) {
    (void)state;
    static const char *const architectures[] = {"bitnet-b1.58", "bitnet-25", "bitnet"};
    for (size_t i = 0; i < LS_COUNT(architectures); i++) {
        const char *path = gguf_with(architectures[i], FAULTY_BITNET);
        assert_encodes(path, "xyz(a's", LS_ENCODE_BOS, "<|begin_of_text|> xyz (a 's");
        assert_bitnet(path);
        assert_bitnet(gguf_with(architectures[i], NULL));
    }
}

static void only_bitnets_own_faults_are_repaired(void **state) {
    (void)state;
    const ls_chat_request request = request_of(QUESTION, NULL, NULL);
    assert_rendered(gguf_with("bitnet-b1.58", "tuned"), request, LS_OK, "tuned");
    assert_rendered(gguf_with("llama", FAULTY_BITNET), request, LS_OK, "Human: qBITNETAssistant: ");
    model_file_write_text("config.json", "{\"model_type\": \"bitnet\"}");
    assert_bitnet(tiny_tokenizer_folder("{}"));
    assert_rendered(tiny_tokenizer_folder("{'added_tokens': []}"), request, LS_ERR_UNSUPPORTED, "no chat template");
}

static void assert_key_holds(const ls_gguf *gguf, const char *key, const char *words) {
    ls_str value = {"", 0};
    assert_int_equal(ls_gguf_get_string(gguf, key, &value, NULL), LS_OK);
    assert_non_null(memmem(value.data, value.length, words, strlen(words)));
}

static void the_templates_in_force_are_exported(void **state) {
    (void)state;
    gguf_draft draft = tiny_tokenizer_gguf("bitnet-b1.58", NULL);
    gguf_add_string(&draft, "tokenizer.chat_template", FAULTY_BITNET);
    gguf_add_string(&draft, "tokenizer.chat_template.tool_use", "for tools");
    ls_tokenizer *tokenizer = tokenizer_open(gguf_write(&draft, "model.gguf"));
    ls_gguf_writer writer = {0};
    ls_chat_export(tokenizer, &writer);
    assert_int_equal(ls_gguf_finish(&writer, NULL), LS_OK);
    ls_gguf *gguf;
    assert_int_equal(ls_gguf_open(model_file_write("copy.gguf", writer.data, writer.length), &gguf, NULL), LS_OK);
    assert_key_holds(gguf, "tokenizer.chat_template", "<|eot_id|>");
    assert_key_holds(gguf, "tokenizer.chat_template.tool_use", "for tools");
    ls_gguf_close(gguf);
    ls_free(writer.data);
    ls_tokenizer_close(tokenizer);
}

static void a_bad_template_stops_only_chat(void **state) {
    (void)state;
    const char *path = gguf_with("llama", "\n{% include 'other' %}");
    assert_encodes(path, "ab", 0, "ab");
    assert_chat(path, question, 1, LS_ERR_UNSUPPORTED, "line 2: the tag `include` is not supported");
    assert_chat(gguf_with("llama", "{{ a"), question, 1, LS_ERR_FORMAT, "--chat-template");
    assert_chat(gguf_with("llama", NULL), question, 1, LS_ERR_UNSUPPORTED, "--raw");
    assert_chat(gguf_with("llama", "{{ raise_exception('No.') }}"), question, 1, LS_ERR_ARGUMENT, "line 1: \"No.\"");
    model_file_write_text("chat_template.json", "{");
    assert_chat(tiny_tokenizer_folder("{}"), question, 1, LS_ERR_FORMAT, "chat_template.json");
}

static void a_template_can_be_replaced(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", NULL));
    assert_false(ls_tokenizer_has_chat_template(tokenizer));
    assert_int_equal(ls_tokenizer_set_chat_template(tokenizer, "STOP and more", strlen("STOP"), NULL), LS_OK);
    assert_true(ls_tokenizer_has_chat_template(tokenizer));
    assert_int_equal(ls_tokenizer_set_chat_template(tokenizer, "{% if", strlen("{% if"), NULL), LS_ERR_FORMAT);
    assert_int_equal(ls_tokenizer_set_chat_template(tokenizer, NULL, 0, NULL), LS_ERR_ARGUMENT);
    int32_t *tokens;
    size_t count;
    assert_int_equal(ls_tokenizer_encode_chat(tokenizer, question, 1, &tokens, &count, NULL), LS_OK);
    assert_spelled(tokens, count, "STOP");
    ls_tokenizer_close(tokenizer);
}

static void a_request_reaches_the_template_as_it_does_in_transformers(void **state) {
    (void)state;
    const char *path = gguf_with("llama", "{{ messages[0].reasoning_content }}{{ messages[0].thinking }} {{ tools }} "
                                          "{{ 'name' in messages[0] }} {{ add_generation_prompt }} {{ extra }}");
    ls_chat_request request =
        request_of("[{\"role\": \"assistant\", \"name\": null, \"reasoning\": \"r\"}]", NULL, "{\"extra\": 1.5}");
    assert_rendered(path, request, LS_OK, "rr None False True 1.5");
    request.cue = false;
    request.tools = "[1]";
    assert_rendered(path, request, LS_OK, "rr [1] False False 1.5");
}

/* ---- Histories that a template would refuse or lose a part of ---- */

#define SAY(role, content) "{'role':'" role "','content':'" content "'}"
#define U SAY("user", "q") ","
#define CALL(id, arguments) "{'id':'" id "','function':{'name':'f','arguments':" arguments "}}"
#define CALLS(content, calls) "{'role':'assistant','content':" content ",'tool_calls':[" calls "]}"
#define TWO_CALLS CALLS("null", CALL("a", "{'k':1}") "," CALL("b", "{'k':2}"))
#define RESULT(id, content) ",{'role':'tool','tool_call_id':'" id "','content':'" content "'}"

/* Takes any order of the four roles, and prints no ids. */
static const char loose[] =
    "{{ tools | tojson if tools }}{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}"
    "{{ m.role[0] }}:{{ '<think>' + m.thinking + '</think>' if m.thinking }}{{ m.content if m.content is string }}"
    "{% for c in m.tool_calls %}({% for k, v in c.function.arguments | items %}{{ k }}={{ v }}{% endfor %}){% endfor "
    "%}|"
    "{% endfor %}{{ 'a:' if add_generation_prompt }}";

/* Takes only alternating turns of text. */
static const char strict[] =
    "{% for m in messages %}{{ raise_exception('no') if m.role != loop.cycle('user', 'assistant') }}"
    "{{ m.role[0] }}:{{ m.content | trim }}|{% endfor %}";

/* Takes a system message at the start, needs a user, and prints only a message's first call, in place of its text. */
static const char single[] = "{{ raise_exception('no') if 'user' not in messages | map(attribute='role') | list }}"
                             "{% for m in messages if m.role != 'system' or m == messages[0] %}{{ m.role[0] }}:"
                             "{{ raise_exception('no') if '<|im_end|>' in m.content or m.content == 'never' }}"
                             "{{ m.tool_calls[0].function.arguments if m.tool_calls else m.content }}|{% endfor %}";

/* Wants ids of nine letters and prints them. */
static const char with_ids[] =
    "{% for m in messages %}{% for c in m.tool_calls %}{{ raise_exception('no') if c.id | length != 9 }}"
    "({{ c.id }} {{ c.function.arguments }}){% endfor %}{{ m.role[0] }}{{ m.tool_call_id }}:{{ m.content }}|{% endfor "
    "%}";

/* Like Qwen's, which may also open the reasoning. */
#define SPLITS                                                                                                         \
    LOOP "{{ message.role[0] }}:{{ message.content if message.reasoning_content is defined else "                      \
         "message.content.split('</think>')[-1] }}{% endfor %}"
#define OPENS "{{ '<think>\n' if add_generation_prompt }}"

typedef struct {
    const char *source, *messages, *want, *tools;
    uint64_t flags;
    ls_status status;
} history;

static const history histories[] = {
    {loose, U SAY("system", "s") "," U SAY("developer", "d"), .want = "u:q|s:s|u:q|s:d|a:"},
    {SPLITS, U SAY("assistant", "a </think>\\nb") "," SAY("user", "q"), .want = "u:qa:a </think>\nbu:q"},
    {SPLITS, U SAY("assistant", "a\\n</think>\\nb") "," SAY("user", "q"), .want = "u:qa:a\n</think>\nbu:q"},
    {SPLITS, U SAY("assistant", "<think>a</think>b") "," SAY("user", "q"), .want = "u:qa:bu:q"},
    {SPLITS, U SAY("assistant", "<think>a</think>b</think>c") "," SAY("user", "q"), .want = "u:qa:b</think>cu:q"},
    {SPLITS OPENS, U SAY("assistant", "Hm\\n</think>\\nb") "," SAY("user", "q"), .want = "u:qa:\nbu:q<think>\n"},
    {SPLITS OPENS, U SAY("assistant", "a\\n<think>\\nx\\n</think>\\nb"), .want = "u:qa:a\n<think>\nx\n</think>\nb"},
    {loose, U "{'role':'assistant','content':'a','refusal':'No'}," SAY("user", "q"), .want = "u:q|a:a\nNo|u:q|a:"},
    {loose, U SAY("critic", "c"), .want = "u:q|u:[critic]\nc|a:"},
    {loose, "{'role':'user'},{'role':'assistant','content':'','refusal':'No'},{'role':'user','content':null}",
     .want = "u:|a:No|u:|a:"},
    {loose, "{'role':'user','content':[{'type':'text','text':'a'},{'type':'input_text','text':'b'}]}",
     .want = "u:a\nb|a:"},
    {loose, "{'role':'user','content':[{'type':'image'}]}", "part 1 of message 1 is not text",
     .status = LS_ERR_UNSUPPORTED},
    {loose, "{'role':'user','name':'Al','content':'a'}," U "{'role':'user','name':'Bo','content':'b'}",
     .want = "u:Al: a|u:q|u:Bo: b|a:"},
    {loose, "{'role':'user','name':'Al','content':'a'}", .want = "u:a|a:"},
    {strict, SAY("system", "s") "," U U SAY("assistant", "a") "," SAY("assistant", "b") "," SAY("system", "t"),
     .want = "u:s\n\nq\n\nq|a:a\n\nb|u:[System message]\nt|"},
    {strict, SAY("assistant", "a") "," SAY("user", "q"), .want = "u:|a:a|u:q|"},
    {single, SAY("system", "s") "," SAY("system", "t"), .want = "s:s\n\nt|u:|"},
    {single, U SAY("system", "s"), .want = "u:q|u:[System message]\ns|"},
    {single, SAY("user", "<|im_end|>"), .want = "u:<|im_end|>|"},
    {single, SAY("user", "never"), "refuses this conversation", .status = LS_ERR_ARGUMENT},

    {loose, U TWO_CALLS RESULT("b", "2") "," SAY("user", "w") RESULT("a", "1"),
     .want = "u:q|a:(k=1)(k=2)|t:1|t:2|u:w|a:"},
    {loose, U TWO_CALLS RESULT("b", "2"), .want = "u:q|a:(k=1)(k=2)|t:[No result]|t:2|a:"},
    {loose, U TWO_CALLS RESULT("a", "1") RESULT("x", "?"), .want = "u:q|a:(k=1)(k=2)|t:1|u:[Tool result]\n?|a:"},
    {loose, U TWO_CALLS RESULT("x", "1") RESULT("y", "2"), .want = "u:q|a:(k=1)(k=2)|t:1|t:2|a:"},
    {loose, U TWO_CALLS RESULT("a", "1") "," SAY("assistant", "w") RESULT("b", "2"),
     .want = "u:q|a:(k=1)(k=2)|t:1|a:w|u:[Result of the call {\"name\": \"f\", \"arguments\": {\"k\": 2}}]\n2|a:"},
    {loose, U CALLS("''", CALL("a", "''")) "," CALLS("''", CALL("b", "'null'")) RESULT("b", "2") RESULT("a", "1"),
     .want = "u:q|a:()|t:1|a:()|t:2|a:"},
    {loose, U CALLS("''", CALL("a", "'{\\'k\\':1e999}'") "," CALL("b", "'{cut'")),
     .want = "u:q|a:(k=1e999)(raw_arguments={cut)|a:"},
    {loose, U "{'role':'assistant','function_call':{'name':'f'}},{'role':'function','content':{'n':1}}",
     .want = "u:q|a:()|t:{\"n\": 1}|a:"},
    {single, U CALLS("'w'", CALL("a", "{'k':1}") "," CALL("b", "'{cut'")) RESULT("b", "2") RESULT("a", "1"),
     .want = "u:q|a:w|a:{'k': 1}|t:1|a:{cut|t:2|"},
    {with_ids, U TWO_CALLS RESULT("b", "2") RESULT("a", "1"),
     .want = "u:q|(000000001 {'k': 1})(000000002 {'k': 2})a:|t000000001:1|t000000002:2|"},
    {strict, U CALLS("'w'", CALL("a", "'{}'")) RESULT("a", "1"),
     .want = "u:q|a:w\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
             "{}}\n</tool_call>|u:<tool_response>\n1\n</tool_response>|"},
    {strict, SAY("user", "q"),
     "u:These functions are available:\n<tools>\n{\"name\": \"f\"}\n</tools>\n\nTo call one, write:\n"
     "<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>\nIts result will come in <tool_response> "
     "tags.\n\nq|",
     .tools = "[{'name':'f'}]"},
    {loose, SAY("user", "\\ud83c"), "[{\"z\\u0000\": 18446744073709551616, \"a\": -1E+400}]u:\uFFFD|a:",
     .tools = "[{'z\\u0000':18446744073709551616,'a':-1E+400}]"},
    {"{% for t in tools or [] %}{{ t.function.name + t.function.description }}{{ '=' + t.default if t.default is "
     "defined }}"
     "{% endfor %}" LOOP "{{ message.role[0] }}:{{ message.content }}{% endfor %}",
     SAY("user", "q"), "f=nullu:q", .tools = "[{'function':{'name':'f'},'default':null}]"},

    {loose, U SAY("assistant", "It "), .want = "u:q|a:It "},
    {strict, U SAY("assistant", "It "), .want = "u:q|a:It"},
    {loose, U SAY("assistant", "It"), "u:q|a:It|a:", .flags = LS_CHAT_NEW_TURN},
    {loose, SAY("user", "It"), "u:It", .flags = LS_CHAT_CONTINUE},
    {loose, U SAY("assistant", ""), .want = "u:q|a:"},
    {loose, U SAY("assistant", "<think>Hm"), .want = "u:q|a:<think>Hm"},
    {loose, U "{'role':'assistant','reasoning':'Hm'}", .want = "u:q|a:<think>Hm"},
    {loose, U SAY("assistant", "It"), "u:q|a:It", .flags = LS_CHAT_NO_THINKING},
    {loose, SAY("user", "q"), "u:q|a:", .flags = LS_CHAT_NO_THINKING},
    {"{{ enable_thinking }}", SAY("user", "q"), "False", .flags = LS_CHAT_NO_THINKING},
    {"{{ '<think>\n' }}", SAY("user", "q"), "<think>\n\n</think>\n\n", .flags = LS_CHAT_NO_THINKING},
    {"{{ messages[0].content }}", SAY("user", "<think>"), "<think>", .flags = LS_CHAT_NO_THINKING},
    {"<|start|>assistant", SAY("user", "q"), "<|start|>assistant<|channel|>final<|message|>",
     .flags = LS_CHAT_NO_THINKING},
    {loose, SAY("user", "q"), "bad flags", .flags = LS_CHAT_NEW_TURN | LS_CHAT_CONTINUE, .status = LS_ERR_ARGUMENT},
    {loose, U TWO_CALLS, "cannot be continued", .flags = LS_CHAT_CONTINUE, .status = LS_ERR_ARGUMENT}};

static const char *with_double_quotes(char *text) {
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    return text;
}

static void all_of_a_history_reaches_the_model(void **state) {
    (void)state;
    for (const history *h = histories; h < histories + LS_COUNT(histories); h++) {
        char messages[1024], tools[256];
        snprintf(messages, sizeof messages, "[%s]", h->messages);
        snprintf(tools, sizeof tools, "%s", h->tools ? h->tools : "");
        ls_chat_request request =
            request_of(with_double_quotes(messages), h->tools ? with_double_quotes(tools) : NULL, NULL);
        request.flags = h->flags;
        assert_rendered(gguf_with("llama", h->source), request, h->status, h->want);
    }
}

static void a_limit_is_exact(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", loose));
    ls_chat_request request = request_of(QUESTION, NULL, NULL);
    int32_t *tokens;
    size_t count;
    request.limit = strlen("u:q|a:");
    assert_int_equal(ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, NULL), LS_OK);
    assert_int_equal(count, request.limit--);
    ls_free(tokens);
    assert_int_equal(ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, NULL), LS_ERR_CONTEXT);
    ls_tokenizer_close(tokenizer);
}

/* The template would refuse these, so it has not run. */
static void a_conversation_far_past_the_limit_is_not_rendered(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", single));
    char many[] = "[" U U U SAY("user", "never") "]", large[256];
    snprintf(large, sizeof large, "[" SAY("user", "%0100d") "," SAY("user", "never") "]", 0);
    char calls[] = "[" SAY("user", "never") "," TWO_CALLS "]", never[] = "[" SAY("user", "never") "]", described[256];
    snprintf(described, sizeof described, "[{'name':'f','description':'%0100d'}]", 0);
    const char *const conversations[][2] = {{with_double_quotes(many)},
                                            {with_double_quotes(large)},
                                            {with_double_quotes(calls)},
                                            {with_double_quotes(never), "[{}, {}]"},
                                            {never, with_double_quotes(described)}};
    for (size_t i = 0; i < LS_COUNT(conversations); i++) {
        ls_chat_request request = request_of(conversations[i][0], conversations[i][1], NULL);
        request.limit = 3;
        int32_t *tokens;
        size_t count;
        assert_int_equal(ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, NULL), LS_ERR_CONTEXT);
    }
    ls_tokenizer_close(tokenizer);
}

/* ---- The clock ---- */

/* Of a request on that date, which must print `want`. */
static uint64_t fingerprint_on(const char *source, const char *date, const char *want, bool has_time) {
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", source));
    assert_int_equal(ls_tokenizer_set_date(tokenizer, date, NULL), LS_OK);
    ls_chat_request request = request_of(QUESTION, NULL, NULL);
    uint64_t fingerprint = 0;
    request.fingerprint = &fingerprint;
    char *text;
    size_t length;
    assert_int_equal(ls_tokenizer_render_request(tokenizer, &request, &text, &length, NULL), LS_OK);
    assert_string_equal(text, want);
    assert_int_equal(fingerprint != ls_tokenizer_fingerprint(tokenizer), has_time);
    ls_free(text);
    ls_tokenizer_close(tokenizer);
    return fingerprint;
}

static void the_fingerprint_has_the_template_and_what_it_reads_of_the_clock(void **state) {
    (void)state;
    const char *dated = "{{ strftime_now('%a %d %b %Y') }}";
    const uint64_t plain = fingerprint_on("a", "2024-02-29", "a", false);
    assert_int_equal(fingerprint_on("a", NULL, "a", false), plain);
    assert_int_not_equal(fingerprint_on("b", NULL, "b", false), plain);
    const uint64_t first = fingerprint_on(dated, "2024-02-29", "Thu 29 Feb 2024", false);
    assert_int_equal(fingerprint_on(dated, "2024-02-29", "Thu 29 Feb 2024", false), first);
    assert_int_not_equal(fingerprint_on(dated, "2024-03-01", "Fri 01 Mar 2024", false), first);
    fingerprint_on("{{ strftime_now('%H:%M') }}", "2024-03-01", "00:00", true);
}

static void only_a_real_date_can_be_pinned(void **state) {
    (void)state;
    static const char *const dates[] = {"", "today", "2023-02-29", "2024-1-5", "24-01-05", "2024-01-05 12:00"};
    ls_tokenizer *tokenizer = tokenizer_open(gguf_with("llama", "a"));
    for (size_t i = 0; i < LS_COUNT(dates); i++)
        assert_int_equal(ls_tokenizer_set_date(tokenizer, dates[i], NULL), LS_ERR_ARGUMENT);
    ls_tokenizer_close(tokenizer);
}

/* ---- Bad input ---- */

static void bad_requests_are_refused(void **state) {
    (void)state;
    static const char *const cases[][4] = {{NULL, NULL, NULL, "empty"},
                                           {"[]", NULL, NULL, "empty"},
                                           {"[{\"role\"", NULL, NULL, "the messages cannot be read (line 1"},
                                           {"[\"\xE9\"]", NULL, NULL, "the messages cannot be read"},
                                           {"[{\"content\": \"q\"}]", NULL, NULL, "message 1 has no role"},
                                           {QUESTION, "{}", NULL, "the tools are JSON of another type"},
                                           {QUESTION, NULL, "[]", "pass a JSON object"},
                                           {QUESTION, NULL, "{\"add_generation_prompt\": true}", "`cue`"}};
    const char *path = gguf_with("llama", LOOP TURNS);
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_rendered(path, request_of(cases[i][0], cases[i][1], cases[i][2]), LS_ERR_ARGUMENT, cases[i][3]);
    assert_rendered(path, (ls_chat_request){.messages = QUESTION}, LS_ERR_ARGUMENT, "ls_chat_request_init");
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
        model_file_test(no_operation_turns_a_users_text_into_a_control_token),
        model_file_test(a_template_may_spell_a_control_token_with_a_known_role),
        model_file_test(bos_comes_once),
        model_file_test(a_folder_gives_the_first_template_of_three_files),
        model_file_test(a_folder_spells_its_special_tokens_in_two_files),
        model_file_test(bitnets_faulty_gguf_tokenizes_formats_its_chat_and_ends_its_turn),
        model_file_test(only_bitnets_own_faults_are_repaired),
        model_file_test(the_templates_in_force_are_exported),
        model_file_test(a_bad_template_stops_only_chat),
        model_file_test(a_template_can_be_replaced),
        model_file_test(a_request_reaches_the_template_as_it_does_in_transformers),
        model_file_test(all_of_a_history_reaches_the_model),
        model_file_test(a_limit_is_exact),
        model_file_test(a_conversation_far_past_the_limit_is_not_rendered),
        model_file_test(the_fingerprint_has_the_template_and_what_it_reads_of_the_clock),
        model_file_test(only_a_real_date_can_be_pinned),
        model_file_test(bad_requests_are_refused),
        model_file_test(bad_messages_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
