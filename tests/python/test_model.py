"""lockstep.Model, on tiny files and against the program."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lockstep
import numpy as np
import pytest
import tiny_gguf
from mock_hub import REPO, MockHub
from program import HANG_SECONDS, TINY, output, succeed
from tiny_gguf import BOS, CONTEXT, IM_END, LOOP, REPLY, VOCABULARY

HELLO = [{"role": "user", "content": "Hello"}]
SAMPLED = {"max_tokens": 30, "temperature": 0.9, "top_k": 50, "top_p": 0.9, "min_p": 0.01, "seed": 2**64 - 1}
SAMPLED_FLAGS = ("-n", 30, "--temp", 0.9, "--top-k", 50, "--top-p", 0.9, "--min-p", 0.01, "--seed", 2**64 - 1)


@pytest.fixture
def known(known_file):
    with lockstep.Model(known_file) as model:
        yield model


@pytest.fixture
def random(random_file):
    with lockstep.Model(random_file) as model:
        yield model


def outcome(reply):
    list(reply)
    return reply.outcome


def run_script(source, *arguments):
    command = [sys.executable, "-c", "import lockstep, os, sys\n" + source, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS, check=False)


# The same as the program


def test_tokenize(known, known_file):
    text = "a zz é<|im_end|>"
    for keywords, flags in [({}, ()), ({"bos": False, "special": False}, ("--no-bos", "--no-special"))]:
        printed = output("tokenize", known_file, "-p", text, *flags)
        assert known.tokenize(text, **keywords) == list(map(int, printed.split()))
    assert known.tokenize("", bos=False) == []


def test_detokenize(known):
    assert known.detokenize(known.tokenize(" zz\0😀\r\n")) == " zz\0😀\r\n"
    assert known.detokenize(np.array([BOS, 97, 0xC3, IM_END])) == "a\ufffd"


def test_only_a_continuation_keeps_a_sentencepiece_space(tmp_path):
    path = tiny_gguf.write(tmp_path / "tiny.gguf", tiny_gguf.sentencepiece_metadata(), tiny_gguf.tensors())
    model = lockstep.Model(path)
    assert [model.detokenize(model.tokenize(text)) for text in ("a b", " a")] == ["a b", " a"]
    assert "".join(model.generate("Hi,")) == " you-é!"
    assert "".join(model.chat([{"role": "user", "content": "Hi,"}])) == "you-é!"


@pytest.mark.parametrize("quant", [None, "q4_0"])
def test_logits(random_file, tmp_path, device, quant):
    ids = list(range(100))
    flags = ("--quant", quant) if quant else ()
    succeed("logits", random_file, "--ids", ",".join(map(str, ids)), "--out", tmp_path / "logits.npy", *flags)
    model = lockstep.Model(str(random_file), {"cuda": "cuda:0"}.get(device, device), quant, threads=3)
    for _ in range(2):
        logits = model.logits(ids)
        assert (logits.shape, logits.dtype) == ((100, VOCABULARY), np.float32)
        assert logits.tobytes() == np.load(tmp_path / "logits.npy").tobytes()


def test_generate(random, random_file):
    printed = succeed("run", random_file, "--raw", "-p", "a" * 70, *SAMPLED_FLAGS).stdout
    assert "".join(random.generate("a" * 70, **SAMPLED)) + "\n" == printed
    assert "".join(random.generate([BOS] + [97] * 70, **SAMPLED)) + "\n" == printed


def test_chat(random, random_file):
    printed = succeed("run", random_file, "--system", "Be brief.", "-p", "<|im_end|>", *SAMPLED_FLAGS).stdout
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "<|im_end|>"}]
    assert "".join(random.chat(messages, **SAMPLED)) + "\n" == printed


def test_sampling_defaults_come_from_the_file(random, tmp_path):
    keys = tiny_gguf.metadata() | {"general.sampling.temp": 1.5, "general.sampling.top_k": 40}
    path = tiny_gguf.write(tmp_path / "warm.gguf", keys, tiny_gguf.random_tensors())

    def text(model, **options):
        return "".join(model.chat(HELLO, max_tokens=30, **options))

    warm = lockstep.Model(path)
    assert text(warm) == text(random, temperature=1.5, top_k=40) != text(random) == text(warm, temperature=0)
    assert text(warm) + "\n" == succeed("run", path, "-p", "Hello", "-n", 30).stdout
    assert len({text(warm, seed=-1) for _ in range(4)}) > 1


# Replies


def test_events_part_what_the_text_has_in_tags(tmp_path):
    pieces = ["<think>", "Hm.", "</think>", "Yes.", '<tool_call>{"name": "now", "arguments": {"a": 1}}</tool_call>']
    model = lockstep.Model(tiny_gguf.write(tmp_path / "calls.gguf", *tiny_gguf.scripted(pieces)))
    tools = [{"type": "function", "function": {"name": "now"}}]
    assert "".join(model.chat(HELLO, tools=tools)) == "".join(pieces)
    reply = model.chat(HELLO, tools=tools)
    events = reply.events()
    assert next(events) == lockstep.Event("reasoning", "Hm.")
    with pytest.raises(RuntimeError, match="either as text or as events"):
        next(reply)
    assert (list(events), reply.outcome.finish) == ([("text", "Yes.", None), ("tool_call", '{"a": 1}', "now")], "end")


def test_structured_output(random):
    class Pair:  # as a Pydantic model
        @staticmethod
        def model_json_schema():
            return {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}

    schema = Pair.model_json_schema()
    texts = {"".join(random.chat(HELLO, json_schema=each)) for each in (schema, json.dumps(schema), Pair)}
    assert [[type(item) for item in json.loads(text)] for text in texts] == [[bool, bool]]
    assert "".join(random.generate("a", choices=("yes", "né"), temperature=1)) in ("yes", "né")
    assert re.fullmatch(r"[0-9]{4}", "".join(random.generate("a", regex=r"\d{4}")))
    with pytest.raises(ValueError, match='"contains" at #'):
        random.chat(HELLO, json_schema={"contains": {}})
    with pytest.raises(TypeError, match="regex and choices"):
        random.chat(HELLO, regex="a", choices=["a"])
    with pytest.raises(TypeError, match="list of strings"):
        random.chat(HELLO, choices="yes")


@pytest.mark.parametrize("template", [tiny_gguf.TOOL_TEMPLATE, tiny_gguf.CHATML], ids=["own", "plain"])
def test_a_tool_can_be_required(tmp_path, template):
    model = lockstep.Model(tiny_gguf.write(tmp_path / "calls.gguf", *tiny_gguf.scripted(["No."], template)))
    parameters = {"const": {"a": 1}}
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in ("now", "then")]
    assert outcome(model.chat(HELLO, tools=tools)).prompt_tokens > outcome(model.chat(HELLO)).prompt_tokens
    for choice, name in [("required", "now"), ("then", "then")]:
        call = next(model.chat(HELLO, tools=tools, tool_choice=choice, max_tokens=900).events())
        assert (call.kind, call.name, json.loads(call.text)) == ("tool_call", name, {"a": 1})
    with pytest.raises(ValueError, match="needs tools"):
        model.chat(HELLO, tool_choice="required")


def test_thinking_can_be_turned_off(known_file):
    template = "{{ messages[0].content }}{% if enable_thinking is false %}b{% endif %}"
    model = lockstep.Model(known_file, chat_template=template)
    assert (
        outcome(model.chat(HELLO, think=False, max_tokens=1)).prompt_tokens
        == 1 + outcome(model.chat(HELLO, max_tokens=1)).prompt_tokens
    )


def test_a_last_assistant_message_is_continued(known):
    assert "Hi," + "".join(known.chat([*HELLO, {"role": "assistant", "content": "Hi,"}])) == REPLY


def test_the_date_can_be_pinned(known_file):
    template = "{{ messages[0].content }}{{ 'y' if strftime_now('%Y %m %d') == '2001 02 03' else 'o' }}"
    model = lockstep.Model(known_file, chat_template=template, date="2001-02-03")
    assert "".join(model.chat(HELLO)) == REPLY.partition("y")[2]


def test_pieces_are_whole_characters(known):
    assert list(known.chat(HELLO)) == list(REPLY)


@pytest.mark.parametrize(
    ("prompt", "options", "text", "finish"),
    [
        ("\n", {}, REPLY, "end"),
        ("\n", {"stop": " you"}, "Hi,", "stop"),
        ("\n", {"stop": ["é", "Hi!"]}, "Hi, you-", "stop"),
        ("c", {"max_tokens": 4}, "abca", "max_tokens"),
        ("c", {"max_tokens": 0}, "", "max_tokens"),
        ("c", {}, (LOOP * CONTEXT)[: CONTEXT - 1], "context"),
    ],
)
def test_how_a_reply_ends(known, prompt, options, text, finish):
    reply = known.generate(prompt, **options)
    assert reply.outcome is None
    assert ("".join(reply), list(reply), reply.outcome.finish) == (text, [], finish)


def test_the_cache_is_kept_between_turns(known):
    first = outcome(known.chat(HELLO))
    second = outcome(known.chat([*HELLO, {"role": "assistant", "content": REPLY}, *HELLO]))
    assert (first.cached_tokens, second.cached_tokens) == (0, first.prompt_tokens + first.reply_tokens - 1)


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_a_template_sees_tools_and_variables(known_file, tmp_path, encoding):
    template = "é{{ tools[0].name }}{{ messages[0].content }}{{ cue }}"
    if encoding:
        (tmp_path / "template.jinja").write_text(template, encoding)
        template = tmp_path / "template.jinja"
    model = lockstep.Model(known_file, chat_template=template)
    reply = model.chat(HELLO, tools=[{"name": "f"}], variables={"cue": "y"})
    assert "".join(reply) == REPLY.partition("y")[2]
    assert reply.outcome.prompt_tokens == len(model.tokenize("éfHelloy"))


# Stopping early, threads and processes


def test_a_reply_may_be_closed_or_dropped(known):
    threads = threading.active_count()
    with contextlib.closing(known.generate("ccc")) as reply:
        assert next(reply) == "a"
    assert list(reply) == []
    with pytest.raises(ZeroDivisionError):
        for _ in known.generate("ccc"):
            raise ZeroDivisionError
    assert threading.active_count() == threads
    assert outcome(known.generate("ccc", max_tokens=1)).cached_tokens == 3


def test_another_thread_may_close_a_reply_that_is_being_read(known, monkeypatch):
    feed, feeding, may_feed = lockstep._runner.feed, threading.Event(), threading.Event()
    batches = []

    def slow_feed(*arguments):
        batches.append(feeding.set())
        assert may_feed.wait(HANG_SECONDS)
        return feed(*arguments)

    monkeypatch.setattr(lockstep._runner, "feed", slow_feed)
    reply = known.generate("c" * 100)
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(list, reply) for _ in range(2)]
        assert feeding.wait(HANG_SECONDS)
        closing = pool.submit(reply.close)
        assert [reader.result(HANG_SECONDS) for reader in readers] == [[], []]
        may_feed.set()
        closing.result(HANG_SECONDS)
    assert (len(batches), reply.outcome) == (1, None)
    assert "".join(known.chat(HELLO)) == REPLY


def test_two_readers_get_each_piece_once(known):
    reply = known.generate("c", max_tokens=90)
    with ThreadPoolExecutor(2) as pool:
        pieces = [piece for share in pool.map(list, [reply, reply]) for piece in share]
    assert (sorted(pieces), reply.outcome.finish) == (sorted(LOOP * 30), "max_tokens")


def test_a_failed_reply_never_seems_to_have_ended(known):
    reply = known.generate("a", stop="")
    for _ in range(2):
        with pytest.raises(ValueError, match="empty"):
            next(reply)


def test_keyboard_interrupt_during_a_prompt(known, monkeypatch):
    feed, interrupted = lockstep._runner.feed, threading.Event()

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def feed_and_interrupt(*arguments):
        while not interrupted.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(1)
        return feed(*arguments)

    with monkeypatch.context() as patch, contextlib.ExitStack() as stack, pytest.raises(KeyboardInterrupt):
        patch.setattr(lockstep._runner, "feed", feed_and_interrupt)
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        next(known.generate("c" * 100))
    assert "".join(known.chat(HELLO)) == REPLY


def test_replies_may_be_interleaved_and_outlive_their_model(known):
    first, second = known.generate("a", max_tokens=3), known.generate("b", max_tokens=3)
    assert (next(first), next(second)) == ("b", "c")
    known.close()
    assert list(zip(first, second, strict=True)) == [("c", "a"), ("a", "b")]
    with pytest.raises(ValueError, match="closed"):
        known.logits([1])


def test_threads_may_share_a_model(random):
    def work(text):
        return "".join(random.generate(text, **SAMPLED)), random.logits(text).tobytes()

    texts = [f"text {i}" for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, texts)) == [work(text) for text in texts]


def test_exit_with_a_reply_half_read(known_file):
    done = run_script("reply = lockstep.Model(sys.argv[1]).generate('c'); print(next(reply))", known_file)
    assert (done.returncode, done.stdout, done.stderr) == (0, "a\n", "")


def test_a_forked_child_can_use_the_model(known_file):
    script = """
model = lockstep.Model(sys.argv[1], "cpu", threads=2)
logits = model.logits("abc")
if os.fork() == 0:
    sys.exit(int((model.logits("abc") != logits).any()))
print(os.wait()[1])
"""
    assert run_script(script, known_file).stdout == "0\n"


def test_a_forked_child_reads_a_reply_whole_or_is_refused(known_file):
    script = """
model = lockstep.Model(sys.argv[1], "cpu", threads=2)
new, begun, ended = (model.generate("c", max_tokens=6) for _ in range(3))
next(begun), list(ended)
if os.fork() == 0:
    print("".join(new), list(ended))
    try:
        next(begun)
    except RuntimeError as error:
        print(error)
    sys.exit()
print(os.wait()[1], "".join(begun))
"""
    child, refusal, parent = run_script(script, known_file).stdout.splitlines()
    assert (child, parent) == ("abcabc []", "0 bcabc") and "before the fork" in refusal


# Opening, and refusals


@pytest.fixture
def hub(known_file, tmp_path, monkeypatch):
    with contextlib.closing(MockHub()) as hub:
        hub.publish({"tiny.gguf": known_file.read_bytes()})
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        for name, value in {"HF_ENDPOINT": hub.url(), "HF_HOME": str(tmp_path), "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
        yield hub


def test_a_hub_name_is_downloaded_once_by_any_threads(hub):
    with ThreadPoolExecutor(3) as pool:
        assert ["".join(model.chat(HELLO)) for model in pool.map(lockstep.Model, [f"hf:{REPO}"] * 3)] == [REPLY] * 3
    with pytest.raises(OSError, match="was not found"):
        lockstep.Model("hf:acme/absent")


def test_the_programs_names_for_a_hub_model(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="does not exist"):
        lockstep.Model(Path(REPO))
    assert not hub.requests
    for name in (REPO, f"hf.co/{REPO}:tiny", f"https://huggingface.co/{REPO}/blob/main/tiny.gguf"):
        assert "".join(lockstep.Model(name).chat(HELLO)) == REPLY


def test_a_cached_model_opens_during_a_download(hub, monkeypatch):
    lockstep.Model(f"hf:{REPO}")
    with ThreadPoolExecutor(2) as pool, socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", str(2 * HANG_SECONDS))
        stalled = pool.submit(lockstep.Model, "hf:acme/slow")
        with silent.accept()[0] as connection:
            try:
                assert "".join(pool.submit(lockstep.Model, f"hf:{REPO}").result(HANG_SECONDS).chat(HELLO)) == REPLY
                assert not stalled.done()
            finally:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")


def test_logits_need_no_tokenizer(tmp_path):
    path = tmp_path / "bare.gguf"
    subprocess.run([os.environ["LOCKSTEP"], "quantize", TINY, path, "--quant", "q8_0"], check=True)
    model = lockstep.Model(path)
    assert model.logits([1, 2]).shape == (2, model.vocabulary)
    with pytest.raises(ValueError, match="tokenizer"):
        model.generate([1, 2])


def test_without_the_runner_the_kernels_still_work():
    script = """
import sys
sys.modules["lockstep._runner"] = None
import lockstep, numpy
print(lockstep.softmax(numpy.zeros(2, "f")))
lockstep.Model("any")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "[0.5 0.5]\n"
    assert "ImportError: lockstep.Model needs" in done.stderr and "libjansson-dev" in done.stderr


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"path": "absent.gguf"}, OSError, "absent.gguf"),
        ({"path": __file__}, ValueError, "GGUF"),
        ({"date": "tomorrow"}, ValueError, "YYYY-MM-DD"),
        ({"threads": 0}, ValueError, "threads=0"),
        ({"context": CONTEXT + 1}, ValueError, f"1 to {CONTEXT}"),
        ({"chat_template": "template.jinja"}, ValueError, "pathlib.Path"),
        ({"chat_template": '{"chat_template": "{{ messages }}"}'}, ValueError, "is JSON"),
        ({"chat_template": "{{ messages"}, ValueError, "line 1"),
    ],
)
def test_refusals_when_opening(known_file, options, kind, cause):
    with pytest.raises(kind, match=cause):
        lockstep.Model(**{"path": known_file} | options)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda model: model.logits([]), ValueError, "empty"),
        (lambda model: model.logits([VOCABULARY]), ValueError, "out of range"),
        (lambda model: model.logits([1.5]), TypeError, "integer"),
        (lambda model: model.detokenize([-1]), ValueError, "out of range"),
        (lambda model: model.generate(b"a"), TypeError, "give a str"),
        (lambda model: model.generate("a" * CONTEXT), ValueError, f"{CONTEXT} tokens"),
        (lambda model: model.generate(itertools.repeat(1)), ValueError, f"{CONTEXT} tokens"),
        (lambda model: model.chat([{"role": "user", "content": "a " * 10**6}]), ValueError, f"{CONTEXT} tokens"),
        (lambda model: model.generate("a", temp=1), TypeError, "no option 'temp'"),
        (lambda model: model.generate("a", seed=-2), ValueError, "seed=-2"),
        (lambda model: next(model.generate("a", temperature=-1)), ValueError, "temperature"),
        (lambda model: next(model.generate("a", stop="")), ValueError, "empty"),
        (lambda model: model.chat("Hello"), TypeError, "must be a list"),
        (lambda model: model.chat([{"content": "Hello"}]), ValueError, "role"),
    ],
)
def test_a_refusal_leaves_the_model_usable(known, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(known)
    assert "".join(known.chat(HELLO)) == REPLY
