"""Batches, scores and the async calls, against single replies and the server."""

import asyncio
import dataclasses
import json
import pickle
import signal
import threading

import lockstep
import numpy as np
import pytest
import tiny_gguf
from program import HANG_SECONDS
from serving import HELLO, Server
from test_model import run_script
from tiny_gguf import IM_END, REPLY

PROMPTS = [f"text {i} " * (i % 9 + 1) for i in range(20)]


@pytest.fixture
def model(random_file, device):
    return lockstep.Model(random_file, {"cuda": "cuda:0"}.get(device, device), sequences=3)


@pytest.fixture
def known(known_file):
    return lockstep.Model(known_file)


def whole(reply):
    list(reply)
    return reply.completion


def test_a_batch_is_its_single_replies(model):
    options = {"max_tokens": 12, "temperature": 1, "top_logprobs": 2, "prompt_logprobs": True}
    batch = model.generate_batch(iter(PROMPTS), n=2, each=[{"seed": i} for i in range(20)], stop=iter(["a"]), **options)
    alone = [model.generate(p, seed=i, choice=c, stop="a", **options) for i, p in enumerate(PROMPTS) for c in range(2)]
    assert batch == [whole(reply) for reply in alone] and batch[0].tokens != batch[1].tokens
    assert model.generate_batch([]) == []


def test_tokens_and_logprobs_are_those_of_the_logits(model):
    (reply,) = model.generate_batch(["Hello"], max_tokens=9, temperature=1.5, seed=3, top_logprobs=3)
    ids, start = reply.prompt + reply.tokens, len(reply.prompt)
    logits = model.logits(ids)[:-1]
    logprobs = lockstep.log_softmax(logits)
    chosen = logprobs[range(len(ids) - 1), ids[1:]]
    assert reply.tokens == [lockstep.sample(logits[i - 1], 1.5, seed=3, position=i) for i in range(start, len(ids))]
    assert reply.logprobs == chosen[start - 1 :].tolist() and reply.prompt_logprobs is None
    assert list(reply.top_logprobs[0]) == np.argsort(-logits[start - 1])[:3].tolist()
    assert [score.tobytes() for score in model.score([ids, ids[:1]])] == [chosen.tobytes(), b""]


def test_a_sampled_tokens_logprob_alone_is_the_same(model):
    """A GPU finds that itself. Repeats bring draft tokens, and the scored prompts share its passes."""
    each = [{"temperature": i % 2, "prompt_logprobs": i % 3 == 0} for i in range(20)]
    alone, with_top = (
        model.generate_batch(PROMPTS, each=each, max_tokens=30, logprobs=True, top_logprobs=top) for top in (0, 1)
    )
    assert [(r.tokens, r.logprobs, r.prompt_logprobs) for r in alone] == [
        (r.tokens, r.logprobs, r.prompt_logprobs) for r in with_top
    ]
    assert whole(model.generate(PROMPTS[8], temperature=0, max_tokens=30, logprobs=True)) == alone[8]


def test_the_token_that_ends_a_reply_is_there_with_its_logprob(known):
    (reply,) = known.chat_batch([HELLO], logprobs=True)
    assert (reply.text, reply.finish, reply.tokens[-1], len(reply.logprobs)) == (
        REPLY,
        "end",
        IM_END,
        len(reply.tokens),
    )
    streamed = known.chat(HELLO)
    assert (streamed.tokens, "".join(streamed), streamed.tokens) == (None, REPLY, reply.tokens)


@pytest.mark.parametrize(
    "options",
    [
        {"logit_bias": {"97": 100}},
        {"n": 3, "top_k": 5},
        {"add_generation_prompt": False},
        {"continue_final_message": True},
        {"ignore_eos": True, "logit_bias": {str(IM_END): 3}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_mean_what_the_servers_do(random_file, options):
    options |= {"max_tokens": 9, "temperature": 1, "seed": 5}
    with Server(random_file) as server:
        want = [choice["message"]["content"] for choice in server.choices(messages=HELLO, **options)]
    assert [reply.text for reply in lockstep.Model(random_file).chat_batch([HELLO], **options)] == want


def test_calls_and_reasoning_are_parsed(tmp_path):
    calls = [f'<tool_call>{{"name": "now", "arguments": {{"a": {i}}}}}</tool_call>' for i in (1, 2)]
    pieces = ["<think>", "Hm.", "</think>", "Yes.", *calls]
    model = lockstep.Model(tiny_gguf.write(tmp_path / "calls.gguf", *tiny_gguf.scripted(pieces)))
    tools = [{"type": "function", "function": {"name": "now"}}]
    each = [{}, {"parallel_tool_calls": False}, {"tool_choice": "none"}, {"tool_choice": ["now"]}]
    both, one, none, allowed = model.chat_batch([HELLO] * 4, tools=tools, each=each)
    assert (both.reasoning, both.text, both.tool_calls) == ("Hm.", "Yes.", [("now", '{"a": 1}'), ("now", '{"a": 2}')])
    assert (one.tool_calls, one.finish, none.tool_calls) == (both.tool_calls[:1], "end", [])
    assert allowed.text == "Yes." and json.dumps(dataclasses.asdict(both))


def test_effort_and_json_object(known_file):
    model = lockstep.Model(known_file, chat_template="{{ messages[0].content }}{{ reasoning_effort }}")
    (reply,) = model.chat_batch([HELLO], reasoning_effort="low", json_object=True, max_tokens=9)
    assert model.detokenize(reply.prompt) == "Hellolow" and reply.text.lstrip().startswith("{")


def test_only_the_same_salt_shares_the_cache(known):
    def batched(salt):
        return known.chat_batch([HELLO], cache_salt=salt)[0].cached_tokens > 0

    def streamed(salt):
        return whole(known.chat(HELLO, cache_salt=salt)).cached_tokens > 0

    for finds in (batched, streamed):
        assert [finds(salt) for salt in ("a", "a", "b", "")] == [False, True, False, False]


def test_async(model):
    async def main():
        replies = await asyncio.gather(*(model.agenerate(prompt, max_tokens=9) for prompt in PROMPTS))
        pieces = [piece async for piece in model.chat(HELLO, max_tokens=9)]
        return replies, "".join(pieces), await model.achat(HELLO, max_tokens=9)

    replies, streamed, chatted = asyncio.run(main())
    assert replies == model.generate_batch(PROMPTS, max_tokens=9) and streamed == chatted.text


def test_a_cancelled_call_gives_up_its_sequence():
    model = lockstep.Model("shape:smollm2-135m:q4_0", "cpu", sequences=1)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(model.agenerate("a", max_tokens=8000, ignore_eos=True), 0.2)
        await model.agenerate("a", max_tokens=1)

    asyncio.run(main())
    for thread in [thread for thread in threading.enumerate() if thread.name == "lockstep"]:
        thread.join(10)
        assert not thread.is_alive()


def test_keyboard_interrupt(known, monkeypatch):
    step, steps, interrupted = lockstep._runner.step, [], threading.Event()

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def interrupt_and_step(scheduler):
        if not steps:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(HANG_SECONDS)
        steps.append(step(scheduler))
        return steps[-1]

    monkeypatch.setattr(lockstep._runner, "step", interrupt_and_step)
    usual = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            known.generate_batch(["c"] * 1000)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert known.chat_batch([HELLO])[0].text == REPLY and len(b"".join(steps)) // 8 < 1000


def test_a_forked_child_has_a_scheduler_of_its_own(known_file):
    script = """
model = lockstep.Model(sys.argv[1], "cpu", threads=2)
want = model.generate_batch(["c"], max_tokens=3)
if os.fork() == 0:
    sys.exit(int(model.generate_batch(["c"], max_tokens=3) != want))
print(os.wait()[1])
"""
    assert run_script(script, known_file).stdout == "0\n"


def test_a_threads_batch_outlives_the_main_thread(random_file):
    script = """import threading
model = lockstep.Model(sys.argv[1], sequences=1)
def work():
    print(len(model.generate_batch([[1, 2]] * 200, max_tokens=20, ignore_eos=True)))
threading.Thread(target=work).start()
while not model._engine._local().scheduler: pass"""
    assert run_script(script, random_file).stdout == "200\n"


def test_progress_is_shown_when_asked_for(known, capsys):
    known.score(["a", "b"])
    assert capsys.readouterr().err == ""
    known.score(["a", "b"], progress=True)
    assert "/2" in capsys.readouterr().err


def test_a_model_is_pickled_as_its_arguments(random_file, monkeypatch):
    monkeypatch.chdir(random_file.parent)
    model = lockstep.Model(random_file.name, "cpu", "q4_0", context=40, chat_template="{{ messages[0].content }}")
    pickled = pickle.dumps(model)
    monkeypatch.chdir("/")
    assert pickle.loads(pickled).chat_batch([HELLO], logprobs=True) == model.chat_batch([HELLO], logprobs=True)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda model: model.generate_batch("Hello"), TypeError, "is a list"),
        (lambda model: model.chat_batch(HELLO), TypeError, "item 0 .* must be a list"),
        (lambda model: model.score(["a", []]), ValueError, "item 1 .* empty"),
        (lambda model: model.generate_batch(["a"], each=[]), ValueError, "one for each"),
        (lambda model: model.generate_batch(["a"], n=0), ValueError, "n=0"),
        (lambda model: model.generate_batch(["a"], temperature=-1), ValueError, "temperature"),
        (lambda model: model.generate_batch(["c", "a"], each=[{}, {"stop": ""}]), ValueError, "empty"),
        (lambda model: model.generate_batch(["a"], logit_bias={-1: 1}), ValueError, "out of range"),
        (lambda model: model.chat_batch([HELLO], reasoning_effort="more"), ValueError, "reasoning_effort"),
    ],
)
def test_a_refusal_leaves_the_model_usable(known, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(known)
    assert known.chat_batch([HELLO])[0].text == REPLY
