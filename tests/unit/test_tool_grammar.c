/* Which replies the grammar for tool calls takes, in each format. tests/cli/test_serve_forms.py generates with it. */
#include "base/memory.h"
#include "support/check.h"
#include "support/scarce_memory.h"

#include <lockstep/grammar.h>
#include <stdio.h>

enum { ROOM = 1024 };

/* Here ' stands for ". */
#define TOOL(name, strict, schema)                                                                                     \
    "{'type':'function','function':{'name':'" name "','strict':" strict ",'parameters':" schema "}}"
#define OBJECT(properties) "{'properties':{" properties "},'required':['a'],'additionalProperties':false}"
#define TOOLS                                                                                                          \
    "[" TOOL("f", "true", OBJECT("'a':{'type':'integer'},'b':{'type':'string'}")) "," TOOL(                            \
        "g", "false", OBJECT("'a':{'type':'null'}")) "]"
#define SHORT_TEXT "[" TOOL("f", "true", OBJECT("'a':{'type':'string','maxLength':1}")) "]"
#define LOOSE "[" TOOL("f", "false", "{'properties':{'a':{}}}") "]"
#define CALL(name, arguments) "<tool_call>\n{'name': '" name "', 'arguments': " arguments "}\n</tool_call>"
#define ELEMENTS(name, parameters) "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"

static const char tags[] = "<tool_call>", elements[] = "<function=", harmony[] = "namespace functions",
                  llama[] = "{\"name\": function name, \"parameters\":", gemma[] = "<|tool>",
                  mistral[] = "[AVAILABLE_TOOLS]";

typedef struct {
    const char *template, *reply;
    bool taken;
    uint32_t flags;
    const char *tools, *names;
} example;

static const example examples[] = {
    {tags, "Hi <tool", .taken = true},
    {tags, "Hi " CALL("f", "{'a': 1}") " and " CALL("g", "{'z': []}"), .taken = true},
    {tags, "Hi " CALL("f", "{'a': 'x'}"), .taken = false},
    {tags, CALL("f", "3"), .taken = false},
    {tags, CALL("h", "{}"), .taken = false},
    {tags, CALL("f", "{'a': 1}"), false, .names = "['g']"},
    {tags, "Hi", false, .flags = LS_TOOLS_REQUIRED},
    {tags, CALL("g", "{'z': []}"), false, .flags = LS_TOOLS_REQUIRED},
    {tags, CALL("f", "{'a': 1}") "\n" CALL("g", "{'a': null}"), true, .flags = LS_TOOLS_REQUIRED},
    {tags, CALL("f", "{'a': 1}") CALL("f", "{'a': 1}"), false, .flags = LS_TOOLS_SINGLE},
    {tags, CALL("f", "{'a': 1}"), true, .flags = LS_TOOLS_REQUIRED, .tools = LOOSE},
    {tags, CALL("f", "{'type': 1}"), false, .flags = LS_TOOLS_REQUIRED, .tools = LOOSE},
    {tags, "42", true, .flags = LS_TOOLS_ANSWER},
    {tags, "Hi", false, .flags = LS_TOOLS_ANSWER},
    {elements, ELEMENTS("f", PARAMETER("a", "1") PARAMETER("b", "<b>'x\n")), .taken = true},
    {elements, ELEMENTS("g", PARAMETER("z", "x")), .taken = true},
    {elements, ELEMENTS("f", PARAMETER("a", "x")), .taken = false},
    {elements, ELEMENTS("f", PARAMETER("b", "x")), .taken = false},
    {elements, ELEMENTS("f", PARAMETER("a", "xy")), false, .tools = SHORT_TEXT},
    {elements, CALL("f", "{'a': 'x'}"), true, .tools = SHORT_TEXT},
    {llama, "<|python_tag|>{'name': 'f', 'parameters': {'a': 1}}", .taken = true},
    {llama, "Hi {", .taken = true},
    {llama, "{'name': 'f', 'parameters': {}}", .taken = false},
    {llama, " {'type': 'function', 'name': 'f', 'parameters': {}}", .taken = false},
    {llama, CALL("f", "{}"), .taken = false},
    {gemma, "<|tool_call>call:f{'a': 1}<tool_call|>", true, .flags = LS_TOOLS_REQUIRED},
    {gemma, "<|tool_call>call:f{'a': 'x'}<tool_call|>", false, .flags = LS_TOOLS_REQUIRED},
    {mistral, "[TOOL_CALLS] [{'name': 'f', 'arguments': {'a': 1}}]", true, .flags = LS_TOOLS_REQUIRED},
    {mistral, "[TOOL_CALLS][{'name': 'f', 'arguments': {}}]", false, .flags = LS_TOOLS_REQUIRED},
    {harmony, "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{'a': 1}", .taken = true},
    {harmony, " to=functions.f<|channel|>commentary json<|message|>{'a': 1}", .taken = true},
    {harmony, "<|channel|>commentary to=functions.f json<|message|>{}", .taken = false},
    {harmony, "<|channel|>final<|message|>Hi", .taken = true},
    {harmony, "<|channel|>final<|message|>Hi", false, .flags = LS_TOOLS_REQUIRED}};

static const char *with_double_quotes(char out[ROOM], const char *text) {
    if (!text) return NULL;
    snprintf(out, ROOM, "%s", text);
    for (char *quote = out; (quote = strchr(quote, '\''));) *quote = '"';
    return out;
}

static ls_tokenizer *tokenizer_for(const example *e) {
    ls_tokenizer *tokenizer;
    assert_ok(ls_tokenizer_open("shape:tiny-llama:q8_0", &tokenizer, &err));
    char template[ROOM];
    snprintf(template, sizeof template, "%s{{ messages }}", e->template);
    assert_ok(ls_tokenizer_set_chat_template(tokenizer, template, strlen(template), &err));
    return tokenizer;
}

static ls_status open_for(const ls_tokenizer *tokenizer, const example *e, ls_grammar **out, ls_error *err) {
    char tools[ROOM], names[ROOM];
    ls_tool_use use;
    ls_tool_use_init(&use);
    use.tools = with_double_quotes(tools, e->tools ? e->tools : TOOLS);
    use.names = with_double_quotes(names, e->names);
    use.answer = "[0-9]+";
    use.answer_length = strlen(use.answer);
    use.answer_kind = LS_GRAMMAR_REGEX;
    use.flags = e->flags;
    return ls_grammar_open_tools(tokenizer, &use, out, err);
}

static bool takes(const ls_tokenizer *tokenizer, const ls_grammar *grammar, const char *reply) {
    char text[ROOM + sizeof "<|im_end|>"];
    snprintf(text, sizeof text, "%s<|im_end|>", with_double_quotes((char[ROOM]){0}, reply));
    int32_t *tokens;
    size_t count, taken = 0;
    ls_matcher *matcher;
    assert_ok(ls_tokenizer_encode(tokenizer, text, strlen(text), LS_ENCODE_SPECIAL, &tokens, &count, &err));
    assert_ok(ls_matcher_open(grammar, &matcher, &err));
    while (taken < count && ls_matcher_accept(matcher, tokens[taken], NULL) == LS_OK) taken++;
    ls_matcher_close(matcher);
    ls_free(tokens);
    return taken == count;
}

static void each_format_takes_only_its_own_valid_calls(void **state) {
    (void)state;
    for (const example *e = examples; e < examples + LS_COUNT(examples); e++) {
        ls_tokenizer *tokenizer = tokenizer_for(e);
        ls_grammar *grammar;
        assert_ok(open_for(tokenizer, e, &grammar, &err));
        if (takes(tokenizer, grammar, e->reply) != e->taken)
            fail_msg("%s is %s", e->reply, e->taken ? "refused" : "taken");
        ls_grammar_close(grammar);
        ls_tokenizer_close(tokenizer);
    }
}

static void ordinary_tools_need_no_grammar_and_bad_ones_are_refused(void **state) {
    (void)state;
    ls_tokenizer *tokenizer = tokenizer_for(examples);
    ls_grammar *grammar;
    assert_ok(open_for(tokenizer, &(example){.tools = "[{'name':'f'}]", .flags = LS_TOOLS_SINGLE}, &grammar, &err));
    assert_null(grammar);
    static const example bad[] = {{.tools = "{}"},    {.tools = "[]"},
                                  {.names = "['h']"}, {.names = "3"},
                                  {.flags = 8},       {.tools = "[" TOOL("f", "true", "{'type':'array'}") "]"}};
    for (size_t i = 0; i < LS_COUNT(bad); i++)
        assert_int_equal(open_for(tokenizer, &bad[i], &grammar, NULL), LS_ERR_ARGUMENT);
    ls_tokenizer_close(tokenizer);
}

static void a_failed_allocation_is_no_weaker_grammar(void **state) {
    (void)state;
    if (!HAS_SCARCE_MEMORY) skip();
    const example e = {elements, .flags = LS_TOOLS_REQUIRED | LS_TOOLS_ANSWER, .names = "['g']"};
    bool reached = true;
    for (long request = 1; reached; request++) {
        const long blocks = scarce.blocks;
        ls_tokenizer *tokenizer = tokenizer_for(&e);
        ls_grammar *grammar;
        scarce_begin(request, request);
        const ls_status status = open_for(tokenizer, &e, &grammar, NULL);
        reached = scarce_end();
        assert_true(status == LS_OK ? !takes(tokenizer, grammar, ELEMENTS("g", "")) : status == LS_ERR_MEMORY);
        ls_grammar_close(grammar);
        ls_tokenizer_close(tokenizer);
        assert_true(request == 1 || scarce.blocks == blocks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format_takes_only_its_own_valid_calls),
        cmocka_unit_test(ordinary_tools_need_no_grammar_and_bad_ones_are_refused),
        cmocka_unit_test(a_failed_allocation_is_no_weaker_grammar),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
