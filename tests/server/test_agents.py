"""Agents, through the makers' own packages. Each client is told to check every response against its own types."""

import json

import anthropic
import openai
import pydantic
import pytest
import two_steps
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from serving import HELLO, Server

KEY = "secret"


class Forecast(pydantic.BaseModel):
    city: str
    wet: bool


FORECAST = Forecast.model_validate_json(two_steps.ANSWER)


def find_city(user: str) -> str:
    """Where a user lives."""
    return {"Ann": two_steps.CITY}[user]


def weather(city: str) -> str:
    """The weather in a city."""
    return {two_steps.CITY: two_steps.WEATHER}[city]


FUNCTIONS = {"find_city": find_city, "weather": weather}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Server(two_steps.write(tmp_path_factory.mktemp("model") / "tiny.gguf"), "--api-key", KEY) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.fixture
def gpt(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, _strict_response_validation=True) as client:
        yield client


@pytest.fixture
def claude(url):
    with anthropic.Anthropic(base_url=url, api_key=KEY, _strict_response_validation=True) as client:
        yield client


class User(pydantic.BaseModel):
    user: str


class City(pydantic.BaseModel):
    city: str


STRICT_TOOLS = [
    openai.pydantic_function_tool(User, name="find_city"),
    openai.pydantic_function_tool(City, name="weather"),
]


def test_chat_completions_parse_strict_calls_and_the_answer(gpt):
    messages, called = list(HELLO), []
    for _ in range(3):
        reply = gpt.chat.completions.parse(model="any", messages=messages, tools=STRICT_TOOLS, response_format=Forecast)
        messages.append(message := reply.choices[0].message)
        for call in message.tool_calls or []:
            called.append(call.function.parsed_arguments)
            result = FUNCTIONS[call.function.name](**dict(called[-1]))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert (called, message.parsed) == ([User(user="Ann"), City(city="Oslo")], FORECAST)


@pytest.mark.parametrize("streams", [False, True])
def test_responses_parse_strict_calls_and_the_answer(gpt, streams):
    items, kinds, deltas = list(HELLO), [], []
    for _ in range(3):
        request = {"model": "any", "input": items, "tools": STRICT_TOOLS, "text_format": Forecast}
        if streams:
            with gpt.responses.stream(**request) as events:
                deltas += [each.delta for each in events if each.type == "response.function_call_arguments.delta"]
                response = events.get_final_response()
        else:
            response = gpt.responses.parse(**request)
        items += response.output
        kinds += [item.type for item in response.output]
        for call in (item for item in response.output if item.type == "function_call"):
            result = FUNCTIONS[call.name](**dict(call.parsed_arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    assert (kinds, response.output_parsed) == (["reasoning", "function_call", "function_call", "message"], FORECAST)
    assert items[1].content[0].text == two_steps.THOUGHT
    assert not streams or deltas[:4] == ['{"user"', ': "A', 'nn"', "}"]


def test_responses_count_tokens_and_store_nothing(gpt):
    cut = gpt.responses.create(model="any", input="Hello", max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert gpt.responses.input_tokens.count(input="Hello").input_tokens == cut.usage.input_tokens
    with pytest.raises(openai.BadRequestError, match="stores no responses"):
        gpt.responses.create(model="any", input="More", previous_response_id=cut.id)


@pytest.mark.parametrize("streams", [False, True])
def test_anthropics_tool_runner(claude, streams):
    tools = [anthropic.beta_tool(function, strict=True) for function in FUNCTIONS.values()]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    runner = claude.beta.messages.tool_runner(
        model="any", max_tokens=2048, messages=HELLO, tools=tools, thinking=thinking, stream=streams
    )
    messages = [each.get_final_message() if streams else each for each in runner]
    assert [message.stop_reason for message in messages] == ["tool_use", "tool_use", "end_turn"]
    thought, first, second, answer = (block for message in messages for block in message.content)
    assert (thought.thinking, first.input, second.input) == (two_steps.THOUGHT, {"user": "Ann"}, {"city": "Oslo"})
    assert answer.text == two_steps.ANSWER


def test_anthropic_parses_an_answer_and_counts_tokens(claude):
    call = {"type": "tool_use", "id": "1", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": two_steps.WEATHER}
    messages = [*HELLO, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    message = claude.messages.parse(model="any", max_tokens=50, messages=messages, output_format=Forecast)
    assert message.parsed_output == FORECAST
    counted = claude.messages.count_tokens(model="any", messages=messages).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_anthropics_errors_become_its_exceptions(claude):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        claude.with_options(api_key="wrong").messages.create(model="any", max_tokens=1, messages=HELLO)
    assert caught.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(model="any", max_tokens=1, messages=HELLO, system="a" * 9000)


MODELS = {
    "chat": lambda url: OpenAIChatModel("any", provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY)),
    "responses": lambda url: OpenAIResponsesModel("any", provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY)),
    "messages": lambda url: AnthropicModel("any", provider=AnthropicProvider(base_url=url, api_key=KEY)),
}


async def listen(_, events):
    """An agent that has this streams its requests."""
    async for _ in events:
        pass


@pytest.mark.parametrize("handler", [None, listen])
@pytest.mark.parametrize("api", MODELS)
def test_pydantic_ai_completes_a_task_in_two_steps(url, api, handler):
    agent = Agent(
        MODELS[api](url),
        tools=list(FUNCTIONS.values()),
        output_type=str if api == "messages" else NativeOutput(Forecast),
    )
    result = agent.run_sync("Is it wet where Ann lives?", event_stream_handler=handler)
    returns = [
        part.content for message in result.all_messages() for part in message.parts if part.part_kind == "tool-return"
    ]
    assert returns == [two_steps.CITY, two_steps.WEATHER]
    assert (json.loads(result.output) if api == "messages" else dict(result.output)) == dict(FORECAST)
