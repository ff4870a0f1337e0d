"""gpt-oss's format of replies, from models that say what the test tells them to."""

import re

import pytest
import tiny_gguf
from program import output, succeed
from serving import HELLO, Server

TEMPLATE = (
    "{% if tools %}namespace functions{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}<|message|>{{ message.content }}<|end|>{% endfor %}"
    "<|start|>assistant{{ '\n' }}"
)
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
MARKERS = START, CHANNEL, MESSAGE, END, CONSTRAIN, RETURN, CALL = [
    [f"<|{name}|>"] for name in ("start", "channel", "message", "end", "constrain", "return", "call")
]
THOUGHT = [CHANNEL, "anal", "ysis", MESSAGE, "Hm.", END, START, "assistant"]
PREAMBLE = [CHANNEL, "commentary", MESSAGE, "Wait.", END, START, "assistant"]
ANSWER = [CHANNEL, "final", MESSAGE, "Yes", RETURN]
ARGUMENTS = '{"city": "Åre"}'
HUGE = f'{{"id": {2**80}}}'
QUOTED = '<think>No</think> <tool_call>{"name": "weather", "arguments": {}}</tool_call>'


@pytest.fixture
def saying(variant):
    """A token has one successor, so a marker that is said twice is two tokens of one spelling."""
    return lambda pieces: variant(*tiny_gguf.scripted([*pieces, *MARKERS], TEMPLATE))


@pytest.mark.parametrize(
    ("pieces", "want"),
    [
        (ANSWER, (None, "Yes", [])),
        (THOUGHT + ANSWER, ("Hm.", "Yes", [])),
        (THOUGHT + THOUGHT + ANSWER, ("Hm.\n\nHm.", "Yes", [])),
        ([*THOUGHT[:5], RETURN], ("Hm.", "", [])),
        (
            [*THOUGHT, CHANNEL, "commentary to=functions.", "weather", CONSTRAIN, "json", MESSAGE, ARGUMENTS, CALL],
            ("Hm.", None, [("weather", ARGUMENTS)]),
        ),
        (
            [*PREAMBLE, " to=functions.now", CHANNEL, "commentary json", MESSAGE, "{}", CALL],
            (None, "Wait.", [("now", "{}")]),
        ),
        ([*THOUGHT[:4], "a </think> b", END, START, "assistant", *ANSWER], ("a </think> b", "Yes", [])),
        ([*ANSWER[:3], QUOTED, RETURN], (None, QUOTED, [])),
        ([*ANSWER[:3], "<", "\x1e", "think>", RETURN], (None, "<\x1ethink>", [])),
        (
            [CHANNEL, "commentary to=functions.now", MESSAGE, "{,", CALL],
            (None, '<tool_call>{"name": "now", "arguments": {,}</tool_call>', []),
        ),
        (["no header " * 30, "at all", RETURN], (None, "no header " * 30 + "at all", [])),
        (["Yes", RETURN], (None, "Yes", [])),
        ([CHANNEL, "final Yes", RETURN], (None, "Yes", [])),
        (["Well.", *ANSWER], (None, "Well.\n\nYes", [])),
        (PREAMBLE + THOUGHT + ANSWER, ("Hm.", "Wait.\n\nYes", [])),
        ([CHANNEL, "notes", MESSAGE, "So.", END, START, "assistant", *ANSWER], (None, "So.\n\nYes", [])),
        ([CHANNEL, "final to=user", MESSAGE, "{}", RETURN], (None, "{}", [])),
        ([CHANNEL, "commentary to=functions.a:é", MESSAGE, CALL], (None, None, [("a:é", "{}")])),
        (
            [" to=functions.analysis", CHANNEL, "commentary", MESSAGE, HUGE, END, START, "assistant", *ANSWER],
            (None, "Yes", [("analysis", HUGE)]),
        ),
    ],
)
def test_the_server_sorts_the_channels(saying, pieces, want):
    with Server(saying(pieces)) as server:
        (choice,) = server.both_ways(messages=HELLO, temperature=0, tools=TOOLS)
    message = choice["message"]
    calls = [tuple(call["function"].values()) for call in message.get("tool_calls", [])]
    assert (message.get("reasoning_content"), message["content"], calls) == want


def parts(model, **options):
    with Server(model) as server:
        (choice,) = server.both_ways(messages=HELLO, temperature=0, tools=TOOLS, **options)
    return choice["message"].get("reasoning_content"), choice["message"]["content"]


@pytest.mark.parametrize("text", ["Hello there", "analysis shows it", "assistants help"])
def test_the_role_is_no_part_of_a_message_without_a_header(saying, text):
    assert parts(saying([*THOUGHT, text, RETURN])) == ("Hm.", text)


def test_a_cut_reply_keeps_its_text_and_not_its_header(saying):
    assert parts(saying(THOUGHT + ANSWER), max_tokens=2) == (None, "")
    call = [CHANNEL, "commentary to=functions.now", MESSAGE, '{"a', '": 1}']
    assert parts(saying(call), max_tokens=4) == (None, '<tool_call>{"name": "now", "arguments": {"a')


def test_stops_apply_to_the_answer(saying):
    assert parts(saying(THOUGHT + PREAMBLE + ANSWER), stop=["Hm", "<|end|>"]) == ("Hm.", "Wait.")


@pytest.mark.parametrize(("channel", "want"), [("analysis", ("more", "Yes")), ("final", (None, "more\n\nYes"))])
def test_a_reply_goes_on_in_the_message_that_the_prompt_ends_in(variant, channel, want):
    template = TEMPLATE + f"<|channel|>{channel}<|message|>So{{{{ '\n' }}}}"
    pieces = ["more", END, START, "assistant", *ANSWER, *MARKERS]
    assert parts(variant(*tiny_gguf.scripted(pieces, template))) == want


def test_the_server_takes_back_its_own_call(variant):
    # As gpt-oss's template does, this one needs a description, and refuses a call with two texts.
    strict = (
        "{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}"
        "{% for m in messages if m.tool_calls %}"
        "{% if m.content or m.thinking != 'Hm.\\n\\nWait.' %}{{ raise_exception('two texts') }}{% endif %}{% endfor %}"
    )
    pieces = [*THOUGHT, *PREAMBLE, " to=functions.weather", CHANNEL, "commentary json", MESSAGE, "{}", CALL]
    with Server(variant(*tiny_gguf.scripted([*pieces, *MARKERS], strict + TEMPLATE))) as server:
        (first,) = server.choices(messages=HELLO, temperature=0, tools=TOOLS)
        result = {"role": "tool", "content": "Snow"}
        (second,) = server.choices(messages=[*HELLO, first["message"], result], temperature=0, tools=TOOLS)
    assert (second["message"]["reasoning_content"], second["message"]["content"]) == ("Hm.", "Wait.")


def test_chat_shows_the_reasoning_apart(saying):
    said = output("chat", saying(THOUGHT + ANSWER), stdin=b"Hello\nAgain\n")
    assert said == "<think>Hm.</think>\n\nYes\n" * 2


def test_earlier_reasoning_is_not_taken_for_an_answer(saying):
    def prompts(pieces):
        return re.findall(
            r"prompt (\d+) tokens", succeed("chat", saying(pieces), "--stats", stdin=b"Hello\nAgain\n").stderr
        )

    first, second = prompts(THOUGHT + ANSWER)
    assert prompts(ANSWER) == [first, second]
    assert prompts([*THOUGHT[:5], RETURN]) == [first, str(int(second) - len("Yes"))]
