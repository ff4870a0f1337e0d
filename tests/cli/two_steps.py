"""A scripted model for an agent's task in two steps: it finds a city, asks for its weather, and answers.

Its template ends with the last character of the last tool result, and that chooses the reply. So the task goes on only
if each result reaches the prompt.
"""

from itertools import pairwise

import tiny_gguf

TEMPLATE = (
    tiny_gguf.TOOL_TEMPLATE
    + "{% set results = messages | selectattr('role', 'eq', 'tool') | list %}"
    + "{{ results[-1].content[-1] if results else '-' if enable_thinking is false else '\n' }}"
)
THOUGHT, ANSWER = "Where?", '{"city": "Oslo", "wet": true}'
CITY, WEATHER = "Oslo", "Rain"
FIND = ["<tool_call>", '\n{"name": "find_city", "arguments": {"user"', ': "A', 'nn"}}\n', "</tool_call>"]
REPLIES = {
    "\n": ["<think>", THOUGHT, "</think>", *FIND],
    "-": FIND,
    CITY[-1]: ["<tool_call>", '\n{"name": "weather", "arguments": {"city": "Oslo"}}\n', "</tool_call>"],
    WEATHER[-1]: [ANSWER[:9], ANSWER[9:]],
}


def write(path, replies=REPLIES, template=TEMPLATE, context=8192):
    keys, _ = tiny_gguf.scripted([piece for pieces in replies.values() for piece in pieces], template)
    pairs, end = [], tiny_gguf.VOCABULARY
    for cue, pieces in replies.items():
        pairs += pairwise([ord(cue), *range(end, end + len(pieces)), tiny_gguf.IM_END])
        end += len(pieces)
    return tiny_gguf.write(path, keys | {"llama.context_length": context}, tiny_gguf.tensors(pairs, end))
