/* Each prints its family's format for the usual conversations. Any other is fitted to it, as to any template. */
#include "chat/templates.h"

#include "base/memory.h"
#include "io/keys.h"

/* clang-format off */
#define SPLIT_SYSTEM \
    "{% set system = messages[0].content if messages[0].role == 'system' %}" \
    "{% set turns = messages[1:] if system is defined else messages %}"
#define ONLY(roles) "{% if m.role not in " roles " %}{{ raise_exception('The format has no place for ' + m.role) }}{% endif %}"
#define CHAT_ROLES ONLY("['user', 'assistant']")
#define TOOL_ROLES ONLY("['user', 'assistant', 'tool']")
/* For a result: the name of the function that it is of. */
#define CALLED \
    "{% macro called(result) %}{% set found = namespace(name=result.name or 'unknown') %}" \
    "{% for m in messages %}{% for call in m.tool_calls or [] if call.id == result.tool_call_id %}" \
    "{% set found.name = call.function.name %}{% endfor %}{% endfor %}{{ found.name }}{% endmacro %}"

static const char gemma3[] =
    SPLIT_SYSTEM "{{ bos_token }}{% for m in turns %}" CHAT_ROLES
    "<start_of_turn>{{ 'user\n' if m.role == 'user' else 'model\n' }}"
    "{{ system + '\n\n' if loop.first and system }}{{ m.content | trim }}<end_of_turn>\n{% endfor %}"
    "{{ '<start_of_turn>model\n' if add_generation_prompt }}";

static const char gemma4[] =
    "{% macro show(x, schema=false) %}"
    "{% if x is string %}<|\"|>{{ x }}<|\"|>"
    "{% elif x is mapping %}{{ '{' }}{% for key, value in x | dictsort %}{{ key }}:"
    "{{ show(value | upper if schema and key == 'type' and value is string else value, schema) }}"
    "{{ ',' if not loop.last }}{% endfor %}{{ '}' }}"
    "{% elif x is sequence %}[{% for item in x %}{{ show(item, schema) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
    CALLED SPLIT_SYSTEM "{{ bos_token }}"
    "{% if system is defined or tools or enable_thinking %}"
    "<|turn>system\n{{ '<|think|>\n' if enable_thinking }}{{ system | trim if system }}"
    "{% for tool in tools or [] %}<|tool>declaration:{{ tool.function.name }}"
    "{{ show(dict(description=tool.function.description or '', parameters=tool.function.parameters or {}), true) }}"
    "<tool|>{% endfor %}<turn|>\n{% endif %}"
    "{% for m in turns %}" TOOL_ROLES
    "{% set open = not loop.first and turns[loop.index0 - 1].role == 'tool' %}"
    "{% if m.role == 'user' %}{{ '<turn|>\n' if open }}<|turn>user\n{{ m.content | trim }}<turn|>\n"
    "{% elif m.role == 'tool' %}<|tool_response>response:{{ called(m) }}{{ show(dict(value=m.content)) }}<tool_response|>"
    "{% else %}{{ '<|turn>model\n' if not open }}{{ m.content | trim }}"
    "{% for call in m.tool_calls or [] %}<|tool_call>call:{{ call.function.name }}{{ show(call.function.arguments) }}"
    "<tool_call|>{% endfor %}{{ '<turn|>\n' if not m.tool_calls }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt and messages[-1].role != 'tool' %}<|turn>model\n"
    "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}";

static const char qwen35[] =
    "{% for m in messages %}" ONLY("['system', 'user', 'assistant']")
    "<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{{ '\n</think>\n\n' if enable_thinking is false }}{% endif %}";

static const char mistral3[] =
    SPLIT_SYSTEM "{{ bos_token }}{% if system %}[SYSTEM_PROMPT]{{ system }}[/SYSTEM_PROMPT]{% endif %}"
    "{% if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}"
    "{% for m in turns %}" TOOL_ROLES
    "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.content }}[/TOOL_RESULTS]"
    "{% else %}{{ m.content }}{% for call in m.tool_calls or [] %}"
    "[TOOL_CALLS]{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}{% endfor %}{{ eos_token }}"
    "{% endif %}{% endfor %}";

static const char harmony[] =
    "{% macro typed(s) %}{% if s.enum %}{{ s.enum | map('tojson') | join(' | ') }}"
    "{% elif s.properties %}{{ '{\n' }}{% for key, own in s.properties.items() %}"
    "{{ '// ' + own.description + '\n' if own.description }}"
    "{{ key }}{{ '?' if key not in (s.required or []) }}: {{ typed(own) }},\n{% endfor %}{{ '}' }}"
    "{% elif s.type == 'array' %}{{ typed(s.get('items') or {}) }}[]"
    "{% elif s.type == 'integer' %}number{% else %}{{ s.type if s.type is string else 'any' }}{% endif %}{% endmacro %}"
    CALLED SPLIT_SYSTEM
    "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
    "Knowledge cutoff: 2024-06\nCurrent date: {{ strftime_now('%Y-%m-%d') }}\n\n"
    "Reasoning: {{ reasoning_effort or 'medium' }}\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
    "{{ \"\nCalls to these tools must go to the commentary channel: 'functions'.\" if tools }}<|end|>"
    "{% if system or tools %}<|start|>developer<|message|>{{ '# Instructions\n\n' + system + '\n\n' if system }}"
    "{% if tools %}# Tools\n\n## functions\n\nnamespace functions {{ '{\n\n' }}{% for tool in tools %}"
    "// {{ tool.function.description }}\ntype {{ tool.function.name }} = ("
    "{{ '_: ' + typed(tool.function.parameters) if (tool.function.parameters or {}).properties }}) => any;\n\n"
    "{% endfor %}{{ '}' }} // namespace functions{% endif %}<|end|>{% endif %}"
    "{% for m in turns %}" TOOL_ROLES
    "{% if m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>"
    "{% elif m.role == 'tool' %}<|start|>functions.{{ called(m) }} to=assistant<|channel|>commentary<|message|>"
    "{{ m.content | tojson }}<|end|>"
    "{% elif m.tool_calls %}{% set call = m.tool_calls[0].function %}{% if m.content or m.thinking %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.content or m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant to=functions.{{ call.name }}<|channel|>commentary json<|message|>"
    "{{ call.arguments | tojson }}<|call|>"
    "{% else %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{{ '<|start|>assistant' if add_generation_prompt }}";
/* clang-format on */

const char *ls_usual_template(const ls_vocabulary *vocabulary, ls_str architecture) {
    static const struct {
        const char *architectures, *token, *source;
    } templates[] = {{"gemma3", "<start_of_turn>", gemma3},
                     {"gemma4", "<|turn>", gemma4},
                     {"qwen35 qwen35moe", "<|im_start|>", qwen35},
                     {"mistral3", "[SYSTEM_PROMPT]", mistral3},
                     {"gptoss", "<|start|>", harmony}};
    for (size_t i = 0; i < LS_COUNT(templates); i++)
        if (ls_name_matches(architecture, templates[i].architectures) &&
            ls_vocabulary_find_control(vocabulary, templates[i].token) != LS_NO_TOKEN)
            return templates[i].source;
    return NULL;
}
