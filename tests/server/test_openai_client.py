"""The official client, told to check every response against its own types."""

import openai
import pytest
import tiny_gguf
from serving import HELLO, Server

ARGUMENTS = '{"city": "Oslo"}'
PIECES = [
    "<think>",
    "Hm",
    "</think>",
    "One",
    " moment",
    "<tool_call>",
    f'{{"name": "weather", "arguments": {ARGUMENTS}}}',
]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def client_of(server, key="secret"):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key=key, _strict_response_validation=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_gguf.write(
        tmp_path_factory.mktemp("model") / "tiny.gguf", *tiny_gguf.scripted([*PIECES, "</tool_call>"])
    )
    with Server(model, "--api-key", "secret") as running:
        yield running


@pytest.fixture
def client(server):
    with client_of(server) as opened:
        yield opened


def test_a_chat_streamed_and_not(client):
    request = {"model": "gpt-4", "messages": HELLO, "max_completion_tokens": 5, "seed": 1, "n": 2}
    whole = client.chat.completions.create(**request, logprobs=True, top_logprobs=2)
    for choice in whole.choices:
        assert (choice.message.reasoning_content, choice.message.content) == ("Hm", "One moment")
        assert [entry.token for entry in choice.logprobs.content] == PIECES[:5] and choice.finish_reason == "length"
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert "".join(c.choices[0].delta.content or "" for c in chunks if c.choices[0].index == 1) == "One moment"
    assert (last.usage.total_tokens, last.system_fingerprint) == (whole.usage.total_tokens, whole.system_fingerprint)


def test_a_tool_call_and_its_result(client):
    request = {"model": "any", "tools": TOOLS, "temperature": 0}
    whole = client.chat.completions.create(messages=HELLO, **request)
    with client.chat.completions.create(messages=HELLO, **request, stream=True) as chunks:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)
    for answer in (whole, state.get_final_completion()):
        (call,) = answer.choices[0].message.tool_calls
        assert (call.function.name, call.function.arguments) == ("weather", ARGUMENTS)
        assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("One moment", "tool_calls")
    result = {"role": "tool", "tool_call_id": call.id, "content": "Snow"}
    following = client.chat.completions.create(messages=[*HELLO, whole.choices[0].message, result], **request)
    assert following.choices[0].message.tool_calls[0].id != call.id


def test_a_completion_streamed_and_not(client):
    request = {"model": "any", "prompt": "\n", "temperature": 0, "stop": " moment"}
    (choice,) = client.completions.create(**request, logprobs=1).choices
    assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == ("".join(PIECES[:4]), "stop", PIECES[:5])
    # Its types leave no room for the nulls that OpenAI's own streams and echoes have.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=client.api_key)
    assert "".join(chunk.choices[0].text for chunk in lenient.completions.create(**request, stream=True)) == choice.text
    echoed = lenient.completions.create(model="any", prompt=[1, 2, 3], echo=True, logprobs=0, max_tokens=0)
    assert [value is None for value in echoed.choices[0].logprobs.token_logprobs] == [True, False, False]
    lenient.close()


def test_models(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("gpt-4").id] == ["tiny.gguf"]


def test_errors_become_its_exceptions(server, client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="any", messages=HELLO, modalities=["audio"])
    assert (caught.value.param, caught.value.code) == ("modalities", "unsupported_parameter")
    with pytest.raises(openai.BadRequestError, match=r"3000.*2048"):
        client.completions.create(model="any", prompt=[1] * 3000, stream=True)
    with pytest.raises(openai.AuthenticationError), client_of(server, "wrong") as stranger:
        stranger.models.list()


def test_embeddings_beside_a_chat_model():
    embedder = "shape:tiny-bert:q8_0"
    with Server("shape:tiny-llama:q4_0", embedder) as both, client_of(both) as client:
        request = {"model": embedder, "input": ["one", "two"], "dimensions": 8}
        floats = client.embeddings.create(**request, encoding_format="float")
        assert floats.usage.total_tokens == 10 and [len(each.embedding) for each in floats.data] == [8, 8]
        usual = openai.OpenAI(base_url=client.base_url, api_key="none").embeddings.create(**request)  # as base64
        assert usual.data[1].embedding == pytest.approx(floats.data[1].embedding, rel=1e-8)
