"""Reasoning and tool calls, from models that say what the test tells them to."""

import json

import pytest
import tiny_gguf
from serving import HELLO, Server

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
ARGUMENTS = '{"city": "Åre </tool_call>", "days": 0.10}'
CALL = f'<tool_call>\n{{"name": "weather", "arguments": {ARGUMENTS}}}\n</tool_call>'
SHORT = '<tool_call>{"name": "now"}</tool_call>'
NOW = ("now", "{}")
BROKEN = '<tool_call>{"name": weather}</tool_call>'


@pytest.fixture
def say(variant):
    def reply(pieces, template=tiny_gguf.TOOL_TEMPLATE, **options):
        with Server(variant(*tiny_gguf.scripted(pieces, template))) as server:
            (choice,) = server.both_ways(**{"messages": HELLO, "temperature": 0, "tools": TOOLS} | options)
        message = choice["message"]
        calls = message.get("tool_calls", [])
        assert len({call["id"] for call in calls}) == len(calls)
        assert choice["finish_reason"] == ("length" if "max_tokens" in options else "tool_calls" if calls else "stop")
        return (
            message.get("reasoning_content"),
            message["content"],
            [tuple(call["function"].values()) for call in calls],
        )

    return reply


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("<think>\nHm, <b>\n</think>\n\nYes. ", ("Hm, <b>", "Yes. ", [])),
        ("<think>\n\n</think>\n\nYes", (None, "Yes", [])),
        (" <thing> <think>a</think> <tool", (None, " <thing> <think>a</think> <tool", [])),
        ("<think>unfinished </th", ("unfinished </th", "", [])),
        (CALL, (None, None, [("weather", ARGUMENTS)])),
        (f"<think>{SHORT}</think>Sure.\n{CALL}\n{SHORT}\n", (SHORT, "Sure.", [("weather", ARGUMENTS), ("now", "{}")])),
        (f"{BROKEN} and {SHORT}", (None, f"{BROKEN} and", [("now", "{}")])),
        ('<tool_call>{"arguments": "{\\"a\\": 1}", "name": "f"}', (None, None, [("f", '{"a": 1}')])),
        ('<tool_call>{"name": "f", "argu', (None, '<tool_call>{"name": "f", "argu', [])),
        (f"<think>Look.\n{SHORT}\n{SHORT}", ("Look.", None, [NOW, NOW])),
        ("<think>Use <tool_call> tags", ("Use <tool_call> tags", "", [])),
        ('<think><tool_call>{"a</think>Yes', ('<tool_call>{"a', "Yes", [])),
        (f"A.\n{SHORT}\nB.{SHORT}C.", (None, "A.\n\nB.\n\nC.", [NOW, NOW])),
        (f"A <tool_call> tag. {SHORT}", (None, "A <tool_call> tag.", [NOW])),
        (f"A \n{BROKEN}", (None, f"A \n{BROKEN}", [])),
        ('<tool_call>{"name": "f"}' + SHORT, (None, None, [("f", "{}"), NOW])),
        ('<tool_call>{"name": "f"}\n{"name": "now"}</tool_call>', (None, None, [("f", "{}"), NOW])),
        ('<tool_call>{"name": "f}\n</tool_call>' + SHORT, (None, '<tool_call>{"name": "f}\n</tool_call>', [NOW])),
        ('<tool_call>{"name": "f\\u0000g"}', (None, '<tool_call>{"name": "f\\u0000g"}', [])),
    ],
)
def test_the_parts_do_not_depend_on_the_tokens(say, text, want):
    data = text.encode()
    for size in (1, 5, len(data)):
        assert say([data[i : i + size] for i in range(0, len(data), size)]) == want


def test_any_legal_json_passes_as_it_was_written(say):
    arguments = f'{{"id": {2**80}, "far": 1e999, "a\\u0000": "\\ud83d \\"}}", "deep": {"[" * 80}{"]" * 80}}}'
    assert say([f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>']) == (
        None,
        None,
        [("f", arguments)],
    )


def test_a_reply_that_is_cut_makes_no_call_that_the_model_did_not(say):
    assert say(["<think>", SHORT, "</think>"], max_tokens=2) == (SHORT, "", [])
    start = f"<tool_call><function=write><parameter=text>{SHORT}"
    assert say(["Hi ", start, "more"], max_tokens=2) == (None, f"Hi {start}", [])


@pytest.mark.parametrize(
    ("pieces", "stop", "want"),
    [
        (["<think>a\n\nb</think>\n\n", "Yes.", "\n\nMore"], "\n\n", ("a\n\nb", "Yes.", [])),
        (["Sure.\n\n", CALL, "Done.", "\n\n"], ["\n\n", "city"], (None, "Sure.\n\nDone.", [("weather", ARGUMENTS)])),
        (["Yes.", ["<turn>"], "user"], "<turn>", (None, "Yes.", [])),
        (["Yes.", ["<turn>"], "user", "!"], "<turn>user", (None, "Yes.", [])),
        (["Yes.", ["<turn>"], "No."], ["turn", ">"], (None, "Yes.No.", [])),
        (["<think>Hm", ["<turn>"], "user"], "<turn>", ("Hm", "", [])),
        (["<think>Hm\n", "</think>", "Yes"], "</think>", ("Hm", "", [])),
        ([SHORT, SHORT], "</tool_call>", (None, None, [NOW])),
    ],
)
def test_a_stop_applies_to_the_answer_or_names_a_token(say, pieces, stop, want):
    assert say(pieces, stop=stop) == want


def elements(name, **values):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def test_a_call_in_elements_is_typed_by_its_schema(say):
    code = ' "a</tool_call>\n</parameter> b\n'
    maybe = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    cases = {  # the schema, what the model writes, and the value
        "zip": ({"type": "string"}, "0123", "0123"),
        "year": ({"type": "string"}, "1999", "1999"),
        "code": ({"type": ["string"]}, code, code),
        "days": ({"type": "integer"}, "3", 3),
        "hours": ({"type": "integer"}, "many", "many"),
        "wet": ({"type": "boolean"}, "True", True),
        "at": ({"$ref": "#/$defs/place"}, '{"x": [1]}', {"x": [1]}),
        "unit": (maybe, "None", None),
        "scale": (maybe, "7", "7"),
        "level": ({"enum": ["1", "None"]}, "None", "None"),
        "rank": ({"enum": [1, 2]}, "1", 1),
        "post": ({"allOf": [{"$ref": "#/$defs/post"}]}, "90210", "90210"),
        "loop": ({"$ref": "#/$defs/loop"}, "1", "1"),
        "note": ({"description": "any"}, "true", "true"),
    }
    schema = {"type": "object", "properties": {key: case[0] for key, case in cases.items()}}
    schema["$defs"] = {"place": {"type": "object"}, "post": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    text = "Sure.\n\n" + elements("weather", **{key: case[1] for key, case in cases.items()}, other=1) + elements("now")
    want = {key: case[2] for key, case in cases.items()} | {"other": "1"}
    for size in (7, len(text)):
        _, content, calls = say([text[i : i + size] for i in range(0, len(text), size)], tools=tools)
        assert (content, calls) == ("Sure.", [("weather", json.dumps(want)), ("now", "{}")])


@pytest.mark.parametrize(
    "inside",
    [
        "<function=></function>",
        "<function=f><parameter=a>1</function>",
        "<function=f>",
        "<function=f><parameter=a>1</parameter>",
        "<function=f><parameter=a>\n1\n<parameter=b>\n2\n</parameter></function>",
    ],
)
def test_malformed_elements_stay_text(say, inside):
    text = f"<tool_call>{inside}</tool_call>"
    assert say([text, elements("now", zone="UTC")]) == (None, text, [("now", '{"zone": "UTC"}')])


def test_no_value_takes_in_its_neighbour(say):
    schema = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    unclosed = elements("weather", city="Oslo", days=2**70).replace("</parameter>\n", "", 1)
    assert say([unclosed], tools=tools)[2] == [("weather", json.dumps({"city": "Oslo", "days": 2**70}))]
    both = (elements("f", a="x") + elements("g", b="y")).replace("</tool_call><tool_call>", "")
    assert say([both])[2] == [("f", '{"a": "x"}'), ("g", '{"b": "y"}')]


def test_a_value_whose_end_is_in_doubt_takes_in_no_other_element(say):
    schema = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    for middle in (
        "</tool_call>\n<tool_call>\n<function=weather>\n<parameter=days>",
        "</function>\n<function=weather>\n<parameter=days>",
        '</parameter>\n<parameter name="days">',
        "</parameter>\n<parameter=city>",
    ):
        text = elements("weather", city=f"Oslo\n{middle}\n3")
        assert say([text], tools=tools) == (None, text, [])
    for city in ("use <parameter=days> here", "write\n<function=f>\nfirst"):
        assert say([elements("weather", city=city)], tools=tools)[2] == [("weather", json.dumps({"city": city}))]


def test_tags_may_be_control_tokens(say):
    pieces = [["<think>"], "Hm", ["</think>"], ["<other>"], ["<tool_call>"], '{"name": "now"}', ["</tool_call>"]]
    assert say(pieces) == ("Hm", None, [("now", "{}")])


def test_a_template_may_open_the_reasoning(say):
    assert say(["Hm", "</think>", "Yes"], tiny_gguf.TOOL_TEMPLATE + "{{ '<think>\n' }}") == ("Hm", "Yes", [])


def test_a_reply_goes_on_in_the_part_that_the_prompt_ends_in(say):
    pieces = ["more", ["</think>"], "Yes", ["<think>"]]

    def after(text):
        return say(pieces, tiny_gguf.TOOL_TEMPLATE + text + "{{ '\n' }}", stop="<think>")

    assert after("<think>" + "Hm. " * 50) == ("more", "Yes", [])
    assert after("<think>Hm.</think>So") == after("<think><|im_start|>") == (None, "more</think>Yes", [])
    for mention in ("The tag <think>", "The <think> tag", "<think></think>Write:\n<think>"):
        assert after(mention) == (None, "more</think>Yes", [])
    assert after("Assistant: <think>") == after("<bot><think>") == ("more", "Yes", [])


def test_calls_are_found_only_when_asked_for(say):
    assert say([SHORT], tools=None) == say([SHORT], tool_choice="none") == (None, SHORT, [])
    assert say([SHORT, SHORT], max_tokens=1) == (None, None, [("now", "{}")])


def test_a_single_call_ends_the_reply(say):
    assert say([SHORT + "and", SHORT], parallel_tool_calls=False) == (None, None, [("now", "{}")])
    pieces = [f"<think>{SHORT}</think>", BROKEN, CALL, SHORT]
    assert say(pieces, parallel_tool_calls=False) == (SHORT, BROKEN, [("weather", ARGUMENTS)])


def test_the_template_gets_earlier_calls_and_variables(variant):
    template = "{{ reasoning_effort }}{{ extra }}" + tiny_gguf.TOOL_TEMPLATE
    with Server(variant(*tiny_gguf.scripted(["Fine"], template))) as server:

        def body(arguments, **options):
            call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
            turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "3"}]
            return {"messages": HELLO + turns, "max_tokens": 1} | options

        def length(arguments, **options):
            return server.ask(**body(arguments, **options))["usage"]["prompt_tokens"]

        assert length('{"a":   12}') == length("") + len(" a=12")
        assert length("{}", reasoning_effort="low", chat_template_kwargs={"extra": "ab"}) == length("") + len("lowab")


def streamed_arguments(variant, pieces, template=tiny_gguf.TOOL_TEMPLATE):
    with Server(variant(*tiny_gguf.scripted(pieces, template))) as server:
        chunks = server.ask(messages=HELLO, temperature=0, tools=TOOLS, stream=True)
    deltas = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert [("id" in delta, "name" in delta["function"]) for delta in deltas[1:]] == [(False, False)] * len(deltas[1:])
    return [delta["function"]["arguments"] for delta in deltas], chunks[-1]["choices"][0]["finish_reason"]


def test_arguments_stream_and_only_a_whole_call_closes_them(variant):
    start = ['<tool_call>{"name": "weather", ', '"arguments": {"a": "b', 'c"}']
    assert streamed_arguments(variant, [*start, "}"]) == (['{"a": "b', 'c"', "}"], "tool_calls")
    assert streamed_arguments(variant, [*start, ",}"]) == (['{"a": "b', 'c"'], "stop")
    pieces = ["<tool_call><function=weather>", "<parameter=a>\nb\n", 'c"\n</parameter>', "</function></tool_call>"]
    assert streamed_arguments(variant, pieces) == (["{", '"a": "b', '\\nc\\"', '"}'], "tool_calls")


LLAMA = """{{ '{"name": function name, "parameters":' if tools }}{{ messages }}<|end_header_id|>{{ '\n' }}"""
BARE = f'{{"name": "weather", "parameters": {ARGUMENTS}}}'
WEATHER = ("weather", ARGUMENTS)


@pytest.mark.parametrize(
    ("pieces", "want"),
    [
        ([BARE[:30], BARE[30:]], (None, [WEATHER])),
        ([["<|python_tag|>"], BARE, "; ", BARE, "\n"], (None, [WEATHER, WEATHER])),
        (["Sure.", ["<|python_tag|>"], BARE, " Done."], ("Sure.\n\nDone.", [WEATHER])),
        ([f'{{"type": "function", "function": {BARE}}}'], (None, [WEATHER])),
        ([f'{{"type": "function", "function": "weather", "parameters": {ARGUMENTS}}}'], (None, [WEATHER])),
        ([SHORT], (None, [NOW])),
        (['{"name": "Ann"}'], ('{"name": "Ann"}', [])),
        ([f"Write {BARE}"], (f"Write {BARE}", [])),
        ([BARE[:20]], (BARE[:20], [])),
    ],
)
def test_llama_3_calls_without_tags(say, pieces, want):
    assert say([*pieces, ["<|end_header_id|>"]], LLAMA)[1:] == want


@pytest.mark.parametrize("template", [tiny_gguf.CHATML, "{{ '[TOOLS]' ~ tools if tools }}" + tiny_gguf.CHATML])
def test_a_template_with_no_known_form_of_calls_gets_the_plain_one(variant, template):
    with Server(variant(*tiny_gguf.scripted([CALL], template))) as server:
        (choice,) = server.both_ways(messages=HELLO, temperature=0, tools=TOOLS)
        messages = [*HELLO, choice["message"], {"role": "tool", "content": "Snow"}]
        tokens = json.loads(server.send("/tokenize", {"messages": messages, "tools": TOOLS}).data)["tokens"]
    prompt = bytes(token for token in tokens if token < 256).decode()
    assert (
        "<tools>" in prompt
        and '{"name": "weather", "arguments": {"city"' in prompt
        and "<tool_response>\nSnow" in prompt
    )
    assert "[TOOLS]" not in prompt
