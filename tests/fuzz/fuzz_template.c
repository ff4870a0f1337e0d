/* A chat template: parses it and renders it. With limits this low, a slow input is one whose work is not counted. */
#include "base/utf8.h"
#include "chat/jinja/jinja.h"
#include "fuzz/harness.h"

enum { MOST_STEPS = 100000, MOST_MEMORY = 8 << 20 };

/* A conversation, and what tests/reference/jinja_cases.txt uses. */
static const char variables[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief. \"}, {\"role\": \"user\", \"content\": \"Hi\"},"
    " {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": "
    "{}}}]}],"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\"}}], \"bos_token\": \"<s>\", \"eos_token\": "
    "\"</s>\","
    " \"add_generation_prompt\": true, \"text\": \" Stra\\u00dfe, \\u4e16\\u754c\\n two \", \"odd\": "
    "\"\\u0000\\u007f\\\\\","
    " \"floats\": [0.1, -1e300, 1e-7], \"data\": {\"b\": [1, 2.5, null], \"a\": {\"x\": true}},"
    " \"people\": [{\"name\": \"b\", \"age\": 9223372036854775807}, {\"name\": \"A\", \"age\": -3}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ls_jinja_input input = {.limits = {MOST_STEPS, MOST_MEMORY}};
    if (!input.variables) input.variables = json_loads(variables, JSON_ALLOW_NUL, NULL);
    REQUIRE(input.variables);
    input.source = (ls_str){(const char *)data, size};
    ls_jinja_output output;
    ls_error err = {""};
    if (!fuzz_succeeded(ls_jinja_render(&input, &output, &err), &err)) return 0;
    REQUIRE(ls_jinja_check(input.source, NULL) == LS_OK);
    REQUIRE(output.text[output.length] == '\0' && ls_utf8_valid_length(output.text, output.length) == output.length);
    ls_free(output.text);
    ls_free(output.literal);
    return 0;
}
