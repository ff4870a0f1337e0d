"""Answers and tool calls that must have a form, from a model with random weights, which would write anything."""

import json
import re

import pytest
import tiny_gguf
from serving import CHAT, COMPLETIONS, HELLO, Server

SEEDS = range(4)
PLACE = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "days": {"enum": [1, 2]}, "wet": {"type": "boolean"}},
    "required": ["city", "days"],
    "additionalProperties": False,
    "$defs": {"city": {"type": "string", "enum": ["Oslo", 'Å"re']}},
}
CODE = {
    "type": "object",
    "properties": {"code": {"type": "string", "pattern": "^[0-9]{3}$"}},
    "required": ["code"],
    "additionalProperties": False,
}
UNENFORCED = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
MESSAGES = "{% for m in messages %}{{ m.role }}{{ m.content }}{% endfor %}"
HARMONY = [f"<|{name}|>" for name in ("start", "channel", "message", "end", "constrain", "call", "return")]
FORMATS = {  # the template, and its control tokens
    "tags": (tiny_gguf.TOOL_TEMPLATE, []),
    "tokens": (tiny_gguf.TOOL_TEMPLATE, ["<tool_call>", "</tool_call>"]),
    "elements": ("{{ '<function=' if tools }}" + tiny_gguf.TOOL_TEMPLATE, []),
    "llama": (
        """{{ '{"name": function name, "parameters":' if tools }}{{ tools }}""" + MESSAGES + "<|end_header_id|>",
        ["<|end_header_id|>", "<|python_tag|>"],
    ),
    "harmony": ("{{ 'namespace functions' if tools }}{{ tools }}" + MESSAGES + "<|start|>assistant", HARMONY),
    "plain": (tiny_gguf.CHATML, []),
    "unknown": ("{{ tools }}" + tiny_gguf.CHATML, []),
}


def fits(text):
    place = json.loads(text)
    return (
        place.pop("city") in ("Oslo", 'Å"re')
        and place.pop("days") in (1, 2)
        and place in ({}, {"wet": True}, {"wet": False})
    )


def tool(name, parameters, strict=True):
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


def serve(folder, name):
    template, controls = FORMATS[name]
    keys, weights = tiny_gguf.scripted([[control] for control in controls], template)
    weights["output.weight"].values = [0.0] * len(weights["output.weight"].values)  # every token is as likely
    return Server(tiny_gguf.write(folder.mktemp(name) / "tiny.gguf", keys, weights), "--threads", 1)


@pytest.fixture(scope="module", params=FORMATS)
def any_format(request, tmp_path_factory):
    with serve(tmp_path_factory, request.param) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory, "tags") as running:
        yield running


def replies(server, likes="", avoids="", **options):
    """The answer and the calls of each. A bias has the model soon end any reasoning in harmony."""
    ends = json.loads(server.send("/tokenize", {"content": "<|end|>"}).data)["tokens"]
    biases = {ord(letter): 100 for letter in likes} | {ord(letter): -100 for letter in avoids}
    options["logit_bias"] = biases | ({ends[0]: 4} if len(ends) == 1 else {})
    for seed in SEEDS:
        (choice,) = server.both_ways(messages=HELLO, seed=seed, **options)
        calls = [tuple(call["function"].values()) for call in choice["message"].get("tool_calls", [])]
        yield choice["message"]["content"], calls


@pytest.mark.parametrize("strict", [True, False])
def test_a_required_call_fits_its_schema(any_format, strict):
    tools = [tool("weather", PLACE, strict), tool("now", None, strict)]
    for content, calls in replies(any_format, tools=tools, tool_choice="required"):
        assert calls and not content
        assert all(fits(text) if name == "weather" else (name, json.loads(text)) == ("now", {}) for name, text in calls)


def test_a_named_tool_is_called_once(any_format):
    choice = {"type": "function", "function": {"name": "zip"}}
    for _, ((name, text),) in replies(
        any_format, tools=[tool("weather", PLACE), tool("zip", CODE)], tool_choice=choice
    ):
        assert name == "zip" and re.fullmatch(r"\d{3}", json.loads(text)["code"])


def test_a_reply_is_a_call_or_an_answer_of_its_form(any_format):
    options = {"tools": [tool("weather", PLACE)], "guided_choice": ["yes", "no"], "parallel_tool_calls": False}
    for content, calls in replies(any_format, **options):
        assert fits(calls[0][1]) if calls else content in ("yes", "no")


def test_a_strict_tool_leaves_the_model_free_to_answer(any_format):
    for content, calls in replies(any_format, likes="f", avoids=" ", tools=[tool("weather", PLACE)], max_tokens=20):
        assert content.startswith("fff") and not calls


def test_only_the_allowed_tools_are_called(server):
    tools = [tool("weather", PLACE), tool("zip", CODE), tool("now", None)]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools[1:]}}
    for _, calls in replies(server, likes="w", tools=tools, tool_choice=choice):
        assert calls and {name for name, _ in calls} <= {"zip", "now"}


@pytest.mark.parametrize(
    "options",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": PLACE}}},
        {"response_format": {"type": "json_object", "schema": PLACE}},
        {"structured_outputs": {"json": PLACE}},
        {"guided_json": json.dumps(PLACE)},
        {"json_schema": PLACE},
    ],
)
def test_every_spelling_of_a_schema(server, options):
    assert all(fits(content) for content, _ in replies(server, **options))
    assert fits(server.choices(prompt="a", max_tokens=500, **options)[0]["text"])


def test_a_regex_and_a_list_of_choices(server):
    for options in (
        {"guided_regex": "[ab]{2}é"},
        {"structured_outputs": {"regex": "[ab]{2}é"}},
        {"structured_outputs": {"choice": ["aaé", "bbé"]}},
    ):
        assert all(re.fullmatch("[ab]{2}é", content) for content, _ in replies(server, **options))


def test_the_other_protocols_have_forms_too(server):
    def post(path, **body):
        return json.loads(server.send(path, body).data)

    form = {"format": {"type": "json_schema", "name": "place", "schema": PLACE}}
    assert fits(post("/v1/responses", input="Hi", text=form)["output"][-1]["content"][0]["text"])
    assert fits(post("/v1/messages", messages=HELLO, output_config=form)["content"][-1]["text"])
    choice, tools = {"type": "function", "name": "f"}, [{"type": "function", "name": "f", "parameters": PLACE}]
    assert fits(post("/v1/responses", input="Hi", tools=tools, tool_choice=choice)["output"][-1]["arguments"])
    choice, tools = {"type": "tool", "name": "f"}, [{"name": "f", "input_schema": PLACE}]
    assert fits(
        json.dumps(post("/v1/messages", messages=HELLO, tools=tools, tool_choice=choice)["content"][-1]["input"])
    )


def test_what_cannot_be_enforced_is_refused_only_if_it_was_asked_for(server):
    for name, value in (("tools", [tool("f", UNENFORCED)]), ("guided_json", UNENFORCED)):
        error = server.refusal(CHAT, {"messages": HELLO, name: value})
        assert error["param"] == name and "uniqueItems" in error["message"]
    server.ask(messages=HELLO, tools=[tool("f", UNENFORCED, False)], tool_choice="required", max_tokens=1)
    unknown = {"tools": [tool("f", PLACE)], "tool_choice": {"type": "function", "function": {"name": "g"}}}
    assert '"g"' in server.refusal(CHAT, {"messages": HELLO} | unknown)["message"]
    assert "both" in server.refusal(COMPLETIONS, {"prompt": "a", "guided_regex": "a", "json_schema": {}})["message"]
