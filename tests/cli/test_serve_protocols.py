"""Responses, Anthropic's messages and the tokenizer's routes. Each must come to what a chat completion does."""

import json

import pytest
import tiny_gguf
import two_steps
from serving import CHAT, HELLO, Server

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
SCHEMA = {"type": "object", "properties": {"n": {"maximum": 2**70, "minimum": 0.1}}}
FUNCTION = {"name": "find_city", "description": "é", "parameters": SCHEMA}
TOOLS = {
    CHAT: [{"type": "function", "function": FUNCTION}],
    RESPONSES: [{"type": "function", "strict": False, **FUNCTION}],
    MESSAGES: [{"name": "find_city", "description": "é", "input_schema": SCHEMA, "cache_control": {}}],
}
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(two_steps.write(tmp_path_factory.mktemp("model") / "tiny.gguf")) as running:
        yield running


def post(server, path, **body):
    """The response, or the objects of a stream's events."""
    response = server.send(path, body)
    assert response.status == 200, response.data
    if not body.get("stream"):
        return json.loads(response.data)
    *events, rest = response.data.decode().split("\n\n")
    objects = [json.loads(event.partition("\ndata: ")[2]) for event in events]
    assert [event.partition("\n")[0] for event in events] == [f"event: {each['type']}" for each in objects] and not rest
    return objects


def respond(server, **body):
    """A response. Its stream must add up to it, step by step."""
    body = {"input": "Hello", "temperature": 0} | body
    whole, events = post(server, RESPONSES, **body), post(server, RESPONSES, **body, stream=True)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", f"response.{whole['status']}")
    streamed = events[-1]["response"]["output"]
    for index, item in enumerate(streamed):
        added, *inner, done = (event for event in events if event.get("output_index") == index)
        assert (added["item"]["id"], done["item"]) == (item["id"], item)
        text = item["arguments"] if "arguments" in item else item["content"][0]["text"]
        assert "".join(event.get("delta", "") for event in inner) == text
    assert [item | {"id": 0} for item in streamed] == [item | {"id": 0} for item in whole["output"]]
    return whole


def message(server, **body):
    """Likewise."""
    body = {"messages": HELLO, "temperature": 0, "max_tokens": 99} | body
    whole = post(server, MESSAGES, **body)
    start, *inner, ending, stop = post(server, MESSAGES, **body, stream=True)
    assert (start["message"]["content"], stop["type"]) == ([], "message_stop")
    assert ending["delta"].items() <= whole.items() and inner[-1]["index"] == len(whole["content"]) - 1
    for index, block in enumerate(whole["content"]):
        opened, *deltas, closed = (event for event in inner if event["index"] == index)
        key = "input" if "input" in block else block["type"]
        text = "".join(event["delta"]["partial_json" if key == "input" else key] for event in deltas)
        assert opened["content_block"] | {key: json.loads(text) if key == "input" else text} == block
        assert closed["type"] == "content_block_stop"
    return whole


def test_a_response_has_an_item_for_each_part(server):
    whole = respond(server, tools=TOOLS[RESPONSES], store=True, metadata={"a": "b"})
    thought, call = whole["output"]
    assert thought["content"] == [{"type": "reasoning_text", "text": two_steps.THOUGHT}]
    assert (call["name"], call["arguments"], call["status"]) == ("find_city", '{"user": "Ann"}', "completed")
    assert (whole["store"], whole["metadata"], whole["usage"]["output_tokens_details"]) == (
        False,
        {"a": "b"},
        {"reasoning_tokens": 2},
    )
    cut = respond(server, max_output_tokens=2)
    assert (cut["status"], cut["output"][0]["status"]) == ("incomplete", "incomplete")


def test_a_message_has_a_block_for_each_part(server):
    whole = message(server, tools=TOOLS[MESSAGES], thinking=THINKING)
    thought, call = whole["content"]
    assert (thought["thinking"], call["input"], whole["stop_reason"]) == (
        two_steps.THOUGHT,
        {"user": "Ann"},
        "tool_use",
    )
    assert [block["type"] for block in message(server, tools=TOOLS[MESSAGES])["content"]] == ["tool_use"]
    assert message(server, max_tokens=1)["stop_reason"] == "max_tokens"
    stopped = message(server, stop_sequences=["x", "name", "user"])
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "name")


def test_the_tools_that_coding_agents_offer(variant):
    tools = [{"type": "web_search"}, {"type": "namespace", "name": "maps", "tools": TOOLS[RESPONSES]}]
    with Server(variant(*tiny_gguf.scripted(['<tool_call>{"name": "maps.find_city"}']))) as server:
        (call,) = respond(server, tools=tools, client_metadata={"a": "b"})["output"]
        assert (call["namespace"], call["name"]) == ("maps", "find_city")

        def count(call, tools):
            return post(server, f"{RESPONSES}/input_tokens", input=[*HELLO, call], tools=tools)["input_tokens"]

        assert count(call, tools) == count(call | {"namespace": None}, TOOLS[RESPONSES]) + 2 * len("maps.")


def test_an_input_is_always_an_object(variant):
    with Server(variant(*tiny_gguf.scripted(['<tool_call>{"name": "f", "arguments": "[1]"}']))) as server:
        assert message(server, tools=TOOLS[MESSAGES])["content"][0]["input"] == {"raw_arguments": [1]}


def test_a_call_that_is_cut_short_is_never_whole(server):
    events = post(server, RESPONSES, input="Hello", tools=TOOLS[RESPONSES], max_output_tokens=6, stream=True)
    _, call, text = events[-1]["response"]["output"]
    assert (call["arguments"], call["status"], text["type"]) == ('{"user": "A', "incomplete", "message")
    _, text = post(server, RESPONSES, input="Hello", tools=TOOLS[RESPONSES], max_output_tokens=6)["output"]
    assert text["content"][0]["text"] == "".join(two_steps.FIND[:3])


def test_every_protocol_gives_the_same_prompt(variant):
    template = (
        "<tool_call>{{ tools | tojson }}{% for m in messages %}"
        "{{ m.role }}:{{ m.reasoning_content }}:{{ m.content }}:{{ m.tool_call_id }}"
        "{% for c in m.tool_calls %}{{ c.id }}{{ c.function | tojson }}{% endfor %}{% endfor %}"
    )
    arguments, text = {"n": 2**70}, 'a "é" \\ \0 <|im_end|>'
    calls = [{"id": i, "type": "function", "function": {"name": "f", "arguments": json.dumps(arguments)}} for i in "12"]
    chat = [
        {"role": "system", "content": "Be\nbrief"},
        {"role": "user", "content": text},
        {"role": "assistant", "content": "Wait", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": ""},
        {"role": "tool", "tool_call_id": "2", "content": "[Error]\nNo"},
        {"role": "user", "content": "So?"},
    ]
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": text}]},
        {"type": "reasoning", "id": "r", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
        *({"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls),
        {"type": "function_call_output", "call_id": "1", "output": []},
        {"type": "function_call_output", "call_id": "2", "output": "[Error]\nNo"},
        {"role": "user", "content": "So?"},
    ]
    said = [
        {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Wait"},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "1"},
        {"type": "tool_result", "tool_use_id": "2", "is_error": True, "content": [{"type": "text", "text": "No"}]},
    ]
    turns = [
        {"role": "user", "content": text},
        {
            "role": "assistant",
            "content": [*said, *({"type": "tool_use", "id": i, "name": "f", "input": arguments} for i in "12")],
        },
        {"role": "user", "content": [*results, {"type": "text", "text": "So?"}]},
    ]
    system = [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief"}]
    with Server(variant(*tiny_gguf.scripted(["Fine"], template))) as server:
        tokens = post(server, "/tokenize", messages=chat, tools=TOOLS[CHAT])["tokens"]
        assert str(2**70).encode() in bytes(tokens[1:])
        server.ask(
            prompt=tokens, max_tokens=1
        )  # so a prompt that is the same is all in the cache, but for its last token
        usage = post(
            server, RESPONSES, input=items, instructions="Be\nbrief", tools=TOOLS[RESPONSES], max_output_tokens=1
        )["usage"]
        assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (len(tokens), len(tokens) - 1)
        usage = post(server, MESSAGES, messages=turns, system=system, tools=TOOLS[MESSAGES], max_tokens=1)["usage"]
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, len(tokens) - 1)


def test_tokens_are_counted_past_the_context(server):
    long = [{"role": "user", "content": "a" * 20000}]
    count = post(server, "/tokenize", messages=long)["count"]
    assert count > 20000 and post(server, f"{MESSAGES}/count_tokens", messages=long) == {"input_tokens": count}
    assert post(server, f"{RESPONSES}/input_tokens", input=long)["input_tokens"] == count
    assert server.refusal("/tokenize", {"prompt": "a " * 2**20})["code"] == "context_length_exceeded"


def test_text_to_tokens_and_back(server):
    text, ids = "é<|im_end|>zz", [0xC3, 0xA9, tiny_gguf.IM_END, tiny_gguf.MERGED]
    assert post(server, "/tokenize", prompt=text) == {
        "count": 5,
        "max_model_len": 8192,
        "tokens": [tiny_gguf.BOS, *ids],
    }
    assert post(server, "/tokenize", prompt=text, add_special_tokens=False)["tokens"] == ids
    assert post(server, "/tokenize", content="<|im_end|>", parse_special=False)["tokens"] == list(b"<|im_end|>")
    both = post(server, "/tokenize", content=text, with_pieces=True, return_token_strs=True)
    assert both["tokens"] == [
        {"id": i, "piece": piece} for i, piece in zip(ids, [[0xC3], [0xA9], "<|im_end|>", "zz"], strict=True)
    ]
    assert both["token_strs"] == ["\ufffd", "\ufffd", "<|im_end|>", "zz"]
    assert post(server, "/detokenize", tokens=ids) == {"prompt": text, "content": text}
    assert (
        post(server, "/tokenize", content="")["tokens"] == []
        and post(server, "/detokenize", tokens=[])["content"] == ""
    )
    info = json.loads(server.send("/tokenizer_info").data)
    assert [info[key] for key in ("eos_token", "pad_token", "chat_template")] == [
        "<|im_end|>",
        None,
        two_steps.TEMPLATE,
    ]


def test_thinking_is_turned_off_in_one_way(server, tmp_path):
    def thinks(server, **options):
        return "reasoning_content" in server.choices(messages=HELLO, **options)[0]["message"]

    assert thinks(server) and thinks(server, reasoning_effort="minimal") and not thinks(server, reasoning_effort="none")
    assert [item["type"] for item in respond(server, reasoning={"effort": "none"})["output"]] == ["message"]
    with Server(two_steps.write(tmp_path / "tiny.gguf"), "--no-think") as quiet:
        assert not thinks(quiet) and thinks(quiet, reasoning_effort="high")
        assert thinks(quiet, chat_template_kwargs={"enable_thinking": True})


def said(role, *blocks):
    return [{"role": role, "content": list(blocks)}]


@pytest.mark.parametrize(
    ("path", "name", "values"),
    [
        (
            RESPONSES,
            "input",
            [
                None,
                [],
                3,
                [3],
                said("robot"),
                said("user", {"type": "input_image"}),
                [{"type": "item_reference"}],
                [{"type": "function_call"}],
                [{"type": "function_call_output"}],
                [{"role": "user", "content": 3}],
            ],
        ),
        (RESPONSES, "previous_response_id", ["resp_1"]),
        (RESPONSES, "instructions", [[]]),
        (RESPONSES, "background", [True]),
        (RESPONSES, "include", ["a", ["message.output_text.logprobs"]]),
        (
            RESPONSES,
            "tools",
            [{}, [{"type": "function"}], [{"type": "function", "name": "f", "parameters": 3}], [{"type": "mcp"}]],
        ),
        (RESPONSES, "tool_choice", ["required", {"type": "mcp"}, {"type": "function"}]),
        (RESPONSES, "text", ["a", {"format": {"type": "json_schema"}}, {"size": 1}]),
        (RESPONSES, "reasoning", ["low", {"effort": "huge"}]),
        (RESPONSES, "messages", [HELLO]),
        ("/tokenize", "prompt", [None, 3]),
        ("/detokenize", "tokens", [None, [-1], [999], ["a"]]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, path, name, values):
    for value in values:
        assert server.refusal(path, ({"input": "Hi"} if path == RESPONSES else {}) | {name: value})["param"] == name


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"messages": []}, "`messages`"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "message 1"),
        ({"messages": said("user", {"type": "image"})}, '"image"'),
        ({"messages": said("user", {"type": "tool_result"})}, '"tool_result"'),
        ({"messages": said("assistant", {"type": "tool_use", "id": "1", "name": "f", "input": 3})}, '"tool_use"'),
        ({"system": [3]}, "`system`"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ({"tool_choice": {"type": "any"}}, "no `tools`"),
        ({"tool_choice": "auto"}, "`tool_choice`"),
        ({"thinking": True}, "`thinking`"),
        ({"container": "a"}, "`container`"),
    ],
)
def test_anthropics_errors_have_its_shape(server, options, cause):
    response = server.send(MESSAGES, {"messages": HELLO} | options)
    error = json.loads(response.data)
    assert (response.status, error["type"], error["error"]["type"]) == (400, "error", "invalid_request_error")
    assert cause in error["error"]["message"]
