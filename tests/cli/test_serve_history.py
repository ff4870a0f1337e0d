"""From a request's messages to its prompt. The model has a token for each byte, so a prompt shows in its length."""

import json

import pytest
import tiny_gguf
from serving import CHAT, COMPLETIONS, HELLO, Server

TEMPLATE = "{{ extra | tojson if extra is defined }}{{ reasoning_effort }}" + tiny_gguf.TOOL_TEMPLATE
STARTED = [*HELLO, {"role": "assistant", "content": "It is"}]
CLOSING, CUE = len("x\n"), len("xassistant\n")  # x is a control token


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "model.gguf"
    tiny_gguf.write(path, *tiny_gguf.scripted(["Fine"], TEMPLATE))
    with Server(path) as running:
        yield running


def length(server, messages=HELLO, **options):
    return server.ask(messages=messages, max_tokens=1, **options)["usage"]["prompt_tokens"]


def test_a_last_assistant_message_is_continued(server):
    started = length(server) + len("It is")
    assert length(server, STARTED) == started
    assert length(server, STARTED, continue_final_message=True) == started
    assert length(server, STARTED, continue_final_message=True, add_generation_prompt=False) == started
    assert length(server, STARTED, add_generation_prompt=False) == started + CLOSING
    assert length(server, STARTED, add_generation_prompt=True) == started + CLOSING + CUE
    assert length(server, STARTED, continue_final_message=False) == started + CLOSING + CUE
    assert length(server, continue_final_message=True) == length(server) - CLOSING - CUE


@pytest.mark.parametrize(
    "options",
    [{"continue_final_message": 1}, {"continue_final_message": True, "add_generation_prompt": True}],
)
def test_a_bad_ending_is_refused(server, options):
    assert server.refusal(CHAT, {"messages": STARTED} | options)["param"] == "continue_final_message"


@pytest.mark.parametrize(
    ("sent", "printed"),
    [
        ("1" * 40, "1" * 40),
        ("-1e99999", "-1e99999"),
        ('{"a\\u0000b":1,"a":"\\u0000"}', '{"a\\u0000b": 1, "a": "\\u0000"}'),
        ('"\\ud83c."', '"\ufffd."'),
    ],
)
def test_any_json_reaches_the_template(server, sent, printed):
    body = f'{{"messages": [], "m\\u0065ssages": {json.dumps(HELLO)}, "max_tokens": 1, "reasoning_effort": "low",'
    response = server.send(CHAT, f'{body} "chat_template_kwargs": {{"extra": {sent} }} }}'.encode())
    want = length(server) + len(printed.encode()) + len("low")
    assert json.loads(response.data)["usage"]["prompt_tokens"] == want


def test_a_call_that_was_cut_short_does_not_end_the_chat(server):
    def after(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return length(server, [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": None}])

    assert after('{"a": "b') == after("{}") + len(' raw_arguments={"a": "b')


def test_too_long_a_prompt_is_refused_as_such(server):
    long = "word " * 2**21
    for path, body in (
        (COMPLETIONS, {"prompt": long}),
        (CHAT, {"messages": [{"role": "user", "content": long}]}),
        (CHAT, {"messages": HELLO * 100_000}),
        (CHAT, {"messages": HELLO, "tools": [{"type": "function", "function": {"name": "f", "description": long}}]}),
    ):
        error = server.refusal(path, body)
        assert error["code"] == "context_length_exceeded" and "2048" in error["message"]
