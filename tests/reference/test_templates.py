"""Chat templates give the text and the tokens that transformers' apply_chat_template gives, unless that refuses a
conversation or loses a part of it. Published templates are read from $LOCKSTEP_TEST_DATA/templates."""

import itertools
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from comparison import PROGRAM
from jinja2 import TemplateError
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

HERE = Path(__file__).parent
DRIVER = PROGRAM.parent / "tests" / "render_chat"
FOLDERS = [HERE, *map(Path, filter(None, [os.environ.get("LOCKSTEP_TEST_DATA")]))]
TEMPLATES = sorted(path for folder in FOLDERS for path in folder.glob("templates/*.jinja"))
NEW_TURN, CONTINUE = 1, 2

CONTROL_NAMES = "im_start im_end eot_id start_header_id end_header_id start end message channel system user assistant"
CONTROL_TOKENS = [*(f"<|{name}|>" for name in CONTROL_NAMES.split()), "<start_of_turn>", "<end_of_turn>", "[INST]"]

PROPERTIES = {
    "city": {"type": "string", "description": 'A name such as "Zürich" or <東京> & others'},
    "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
    "days": {"type": "integer", "default": 3, "nullable": True},
    "margin": {"type": ["number", "null"], "default": 1e-07},
    "hours": {"type": "array", "items": {"type": "number"}},
    "anything": {"type": "array"},
    "stops": {"type": "array", "items": {"type": "object", "properties": {"at": {"type": "boolean"}}}},
    "mode": {"oneOf": [{"type": "string", "description": "By name", "default": "fast"}, {"type": "object"}]},
}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "description": f"Runs {name}.", "parameters": parameters}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments):
    return {"id": "call12345", "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [tool("weather", {"type": "object", "properties": PROPERTIES, "required": ["city"]}), tool("clock", {})]
SYSTEM = say("system", " Be brief.\n")
QUESTION = say("user", '\u3000 What\'s "2 + 2" in 東京? 😀\\n\r\n\x00{{ x }} \u00a0')
FOLLOW_UP = say("user", "And then?")
FORECAST = call("weather", {"city": "Zürich", "days": 2, "hours": [1.5, 2.0], "exact": True, "mode": None})
CALLING = say("assistant", "", tool_calls=[FORECAST])
RESULT = say("tool", '{"°C": 21}')

CONVERSATIONS = [
    [QUESTION],
    [say("user", "")],
    [SYSTEM, QUESTION],
    [say("system", "Be brief. /no_think"), QUESTION],
    [SYSTEM, QUESTION, say("assistant", "\nFour. "), FOLLOW_UP],
    [QUESTION, say("assistant", "Four."), FOLLOW_UP, say("assistant", "Five.")],
    [QUESTION, FOLLOW_UP],
    [QUESTION, SYSTEM],
    [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nFour."), FOLLOW_UP, say("assistant", "<think>a</think>b")],
    [QUESTION, say("assistant", "Four.", reasoning_content="Hm."), FOLLOW_UP, say("assistant", "5", thinking="So.")],
    [SYSTEM, QUESTION, CALLING, RESULT],
    [QUESTION, say("assistant", None, tool_calls=[FORECAST], reasoning="Ask."), RESULT, say("assistant", "Warm.")],
    [QUESTION, say("assistant", "Both.", tool_calls=[FORECAST, call("clock", {})]), RESULT, say("tool", "noon")],
    [QUESTION, say("assistant", "", tool_calls=[call("search", {"query": "x"})]), say("tool", {"hits": [1]})],
    [
        QUESTION,
        say("assistant", "", tool_calls=[call("clock", {"zone": 2**70})]),
        RESULT,
        say("assistant", "1"),
        QUESTION,
    ],
]

VARIABLES = [
    {},
    {"enable_thinking": False, "date_string": "1 Jan 2030", "tools_in_user_message": False},
    {"enable_thinking": True, "reasoning_effort": "high", "builtin_tools": ["search", "browser", "code_interpreter"]},
]

# What jinja_cases.txt may use.
CASE_VARIABLES = {
    "text": "\u2003 Héllo  wörld\x1f😀 \n",
    "odd": "\x00\x08\x0c\x1b\x7f\x85\xa0\xad\u200b\u2028é€😀\U000e0001/\\\"'",
    "data": {"b": 1, "a": [1.0, [None], {}, []], "C": {"é": False}},
    "floats": [0.0, 1e15, 1e16, 123456789.125, 0.0001, 0.00001, -1.5e-300, 5e-324, 1.7976931348623157e308],
    "people": [{"name": "Bo", "age": 30, "pet": {"kind": "cat"}}, {"name": "Al", "age": 20, "pet": {}}],
}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=CONTROL_TOKENS, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    core.train_from_iterator([path.read_text("utf-8") for path in TEMPLATES], trainer)
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    return PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.fixture(scope="module")
def ours(theirs):
    """Gives the text and tokens of a conversation, or an error."""
    with subprocess.Popen([DRIVER, theirs.name_or_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def ask(template, messages, tools=None, variables=None, cue=True, flags=NEW_TURN):
            parts = {"messages": messages, "tools": tools, "variables": variables}
            job = {name: json.dumps(part) for name, part in parts.items() if part is not None}
            driver.stdin.write(json.dumps({**job, "template": template, "cue": cue, "flags": flags}).encode() + b"\n")
            driver.stdin.flush()
            return json.loads(driver.stdout.readline())

        yield ask
    assert driver.returncode == 0


def their_text(theirs, template, messages, tools=None, variables=None, cue=True):
    """None if the template refuses the conversation."""
    try:
        return theirs.apply_chat_template(
            messages, tools, chat_template=template, add_generation_prompt=cue, tokenize=False, **variables or {}
        )
    except (TemplateError, TypeError):
        return None


def renders_alike(ours, theirs, *request):
    """Asserts that both give the same result, and says whether that is a text and not a refusal."""
    want, got = their_text(theirs, *request), ours(*request)
    if got.get("text") != want:
        want = their_text(theirs, *request)  # the date may just have changed
    assert got.get("text") == want, (got.get("error"), request[1:])
    if want is not None:
        assert got["tokens"] == theirs.encode(want, add_special_tokens=False)
    return want is not None


def marked(messages, tools):
    """A copy in which each text, call and tool ends with a word of its own, and the number of those."""
    messages, tools = json.loads(json.dumps([messages, tools]))
    places = [(each["function"], "name") for each in tools or []]
    for message in messages:
        places += [(each["function"], "name") for each in message.get("tool_calls", [])]
        if isinstance(message["content"], dict):
            message["content"]["mark"] = ""
            places.append((message["content"], "mark"))
        elif message["content"]:
            places.append((message, "content"))
    for number, (owner, key) in enumerate(places):
        owner[key] += f"Mark{number}x"
    return messages, tools, len(places)


def marks_in(text):
    return [int(number) for number in re.findall(r"Mark(\d+)x", text or "")]


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_template(ours, theirs, path, report):
    template, alike, fitted = path.read_text("utf-8"), 0, 0
    for messages, tools, variables, cue in itertools.product(CONVERSATIONS, (None, TOOLS), VARIABLES, (True, False)):
        *parts, count = marked(messages, tools)
        whole = set(range(count))
        if set(marks_in(their_text(theirs, template, *parts, variables, cue))) == whole:
            renders_alike(ours, theirs, template, messages, tools, variables, cue)
            alike += 1
        else:
            got = ours(template, *parts, variables, cue)
            assert set(marks_in(got.get("text"))) == whole, (got, parts)
            fitted += 1
    report(f"{path.stem}: {alike} rendered alike, {fitted} fitted")
    assert alike >= 5 * len(VARIABLES) * 2  # five conversations have only turns of text


def odd_history(choose):
    """Messages in any order, and each call's and its result's marks. Every text and call has a mark."""
    numbers, messages, pairs = itertools.count(), [], []

    def text():
        return f"Mark{next(numbers)}x"

    def content():
        return choose.choice([text, text, lambda: [{"type": "text", "text": text()} for _ in "ab"], lambda: None])()

    def arguments(word):
        return choose.choice([{"k": word}, f'{{"k": "{word}"}}', f'{{"k": "{word}', f'["{word}"]'])

    for _ in range(choose.randint(1, 6)):
        role = choose.choice(["system", "developer", "user", "user", "assistant", "calls", "calls", "tool", "critic"])
        if role != "calls":
            messages.append(say(role, content(), **({"tool_call_id": "lost"} if role == "tool" else {})))
            continue
        words = [text() for _ in range(choose.randint(1, 3))]
        calls = [call("f", arguments(word)) | {"id": f"call_{len(messages)}_{i}"} for i, word in enumerate(words)]
        messages.append(say("assistant", content(), tool_calls=calls, reasoning_content=choose.choice([None, "Hm."])))
        for i in choose.sample(range(len(calls)), choose.randint(0, len(calls))):
            result = text()
            messages.append(say("tool", choose.choice([result, {"k": result}]), tool_call_id=calls[i]["id"]))
            pairs.append((*marks_in(words[i]), *marks_in(result)))
    return messages, pairs, next(numbers)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_all_of_an_odd_history_is_printed_once(ours, path):
    template, choose = path.read_text("utf-8"), random.Random(1)
    for _ in range(200):
        messages, pairs, count = odd_history(choose)
        got = ours(template, messages, choose.choice([None, TOOLS]), flags=choose.choice([0, NEW_TURN]))
        marks = marks_in(got.get("text"))
        assert "text" in got and sorted(marks) == list(range(count)), (got, messages)
        assert not re.search(r"Mark\d+xMark", got["text"]), (got, messages)
        results = {result for _, result in pairs}
        assert [mark for mark in marks if mark in results] == [result for _, result in sorted(pairs)], (got, messages)
        assert all(marks.index(asked) < marks.index(result) for asked, result in pairs)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_last_message_is_continued(ours, theirs, path):
    template = path.read_text("utf-8")
    for last in (say("assistant", "It is"), say("assistant", " It is \n"), say("assistant", "It", thinking="Hm.")):
        want = their_text(theirs, template, [QUESTION, last], None, {"continue_final_message": True}, False)
        assert ours(template, [QUESTION, last], flags=0)["text"] == want
    want = their_text(theirs, template, [FOLLOW_UP], None, {"continue_final_message": True}, False)
    assert ours(template, [FOLLOW_UP], flags=CONTINUE)["text"] == want


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_user_adds_no_control_token(ours, theirs, path):
    def control_tokens(text):
        messages = [say("user", text), say("assistant", text), say("user", text)]
        tokens = ours(path.read_text("utf-8"), messages, [tool(text, {})], {"date_string": text})["tokens"]
        return [token for token in tokens if token in theirs.added_tokens_decoder]

    assert control_tokens(" ".join([*CONTROL_TOKENS, "<s>", "</s>"])) == control_tokens("plain")


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("template", (HERE / "jinja_cases.txt").read_text("utf-8").splitlines())
def test_language(ours, theirs, template):
    assert renders_alike(ours, theirs, template, [QUESTION], None, CASE_VARIABLES)


def test_white_space_around_tags(ours, theirs):
    choose = random.Random(1).choice

    def gap():
        return "".join(choose(["", "", " ", "\t", "\n", "\r\n", "\r", "\u00a0", "x"]) for _ in range(3))

    def tag(opener, inside, closer):
        return opener + choose(["", "-", "+"]) + inside + choose(["", "-", "" if closer == "}}" else "+"]) + closer

    for _ in range(1000):
        inner = [choose([tag("{{", " 1 ", "}}"), tag("{#", " c ", "#}"), tag("{%", " set a = 1 ", "%}")]) for _ in "ab"]
        tags = [tag("{%", " if 1 ", "%}"), *inner, tag("{%", " endif ", "%}")]
        assert renders_alike(ours, theirs, "".join(gap() + each for each in tags) + gap(), [QUESTION])
