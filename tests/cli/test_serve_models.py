"""Several models behind one server: chosen by name, loaded on demand, and unloaded to make room."""

import json
import re
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny_gguf
from program import SANITIZED, TINY, bad_usage, failure
from serving import COMPLETIONS, ENDLESS, HELLO, UNLIMITED, Server, eventually, mixed_requests

SHORT = {"prompt": "b", "max_tokens": 1}
SHAPES = [TINY, "shape:tiny-gemma3:q4_0", "shape:tiny-qwen2:q8_0"]
MIB = 1 << 20


def aliases(names):
    return [word for name in names for word in ("--alias", name)]


def listed(server):
    return json.loads(server.send("/v1/models").data)["data"]


def loaded(server):
    return "".join(each["id"] for each in listed(server) if each["loaded"])


def use(server, name, **body):
    assert server.ask(**SHORT | body, model=name)["model"] == name
    return loaded(server)


@pytest.fixture
def files(tmp_path):
    """Two models, each of which replies with its own name."""
    return [tiny_gguf.write(tmp_path / f"{name}.gguf", *tiny_gguf.scripted([name])) for name in ("One", "Twö")]


def test_a_request_chooses_its_model(files):
    def reply(**model):
        answer = server.ask(messages=HELLO, temperature=0, **model)
        return answer["model"], answer["choices"][0]["message"]["content"]

    with Server(*files) as server:
        assert "One.gguf and 1 more" in server.greeting
        assert [(each["id"], each["loaded"]) for each in listed(server)] == [("One.gguf", True), ("Twö.gguf", False)]
        assert json.loads(server.send("/v1/models/Tw%C3%B6.gguf").data) == listed(server)[1]
        for model in ({}, {"model": None}, {"model": ""}, {"model": "One.gguf"}, {"model": "one"}):
            assert reply(**model) == ("One.gguf", "One")
        assert reply(model="Twö.gguf") == reply(model="twö") == ("Twö.gguf", "Twö")
        for wrong in ("gpt-4o", "On", "One\0", "é" * 5000, 3):
            error = server.refusal(COMPLETIONS, SHORT | {"model": wrong}, 404)
            assert (error["code"], error["param"]) == ("model_not_found", "model") and "One.gguf" in error["message"]
        server.refusal("/v1/models/three", None, 404)
        assert server.refusal(COMPLETIONS, b"{")["code"] == "invalid_json"


def test_mistakes_in_the_list_show_at_the_start(files, tmp_path):
    assert "--alias" in bad_usage("serve", files[0], files[0])
    assert "--alias" in bad_usage("serve", *files, "--alias", "a")
    assert "absent.gguf" in failure("serve", files[0], tmp_path / "absent.gguf", "--port", 0)
    assert "missing" in failure(
        "serve",
        files[0],
        tiny_gguf.write(tmp_path / "bad.gguf", tiny_gguf.metadata(), dict(list(tiny_gguf.tensors().items())[:-1])),
        "--port",
        0,
    )


def test_the_context_is_a_ceiling_for_several_models_and_exact_for_one(model):
    with Server(model, TINY, "--context", 1000) as server:
        assert [each["max_model_len"] for each in listed(server)] == [tiny_gguf.CONTEXT, 1000]
    assert "--context" in failure("serve", model, "--context", 1000, "--port", 0)


def test_the_least_recently_used_goes_first_and_a_refused_request_loads_nothing():
    with Server(*SHAPES, *aliases("abc"), "--max-loaded", 2) as server:
        server.refusal(COMPLETIONS, SHORT | {"model": "c", "top_p": 2})
        assert [use(server, name) for name in "abacb"] == ["a", "ab", "ab", "ac", "bc"]
        assert (server.metric("model_loads_total"), server.metric("loaded_models")) == (4, 2)


def test_replies_are_the_same_while_models_come_and_go():
    requests = [body | {"model": "abc"[i % 3]} for i, body in enumerate(mixed_requests(45, longest=100))]
    want = [None] * len(requests)
    for i, shape in enumerate(SHAPES):
        with Server(shape, "--device", "cpu") as alone:
            want[i::3] = alone.replies(requests[i::3], 4)
    with Server(*SHAPES, *aliases("abc"), "--device", "cpu", "--max-loaded", 1) as server:
        assert server.replies(requests, 6) == want
        assert server.metric("model_loads_total") > 3


def waits(server, count):
    eventually(lambda: server.metric("requests_waiting_for_model") == count)


@pytest.fixture
def busy():
    """A server with room for one model, and the connection whose reply keeps that one busy."""
    options = ["--device", "cpu", "--max-loaded", 1]
    with Server(ENDLESS, TINY, *aliases("ab"), *options) as server, server.begin(UNLIMITED) as blocker:
        eventually(lambda: server.metric("running_replies") == 1)
        yield server, blocker


def test_a_busy_model_finishes_first_but_takes_no_new_requests_even_through_sigterm(busy):
    server, blocker = busy
    with ThreadPoolExecutor() as pool:
        asked = []
        for name in "bab":
            asked.append(pool.submit(server.ask, **SHORT, model=name))
            waits(server, len(asked))
        assert server.metric("running_replies") == 1
        server.terminate()
        eventually(lambda: server.send("/health").status == 503)
        blocker.close()
        assert [each.result()["model"] for each in asked] == list("bab")
    eventually(lambda: re.findall(r"(\w*loaded \w)", "\n".join(server.log))[3:])
    assert re.findall(r"(\w*loaded \w)", "\n".join(server.log)) == ["unloaded a", "loaded b", "unloaded b", "loaded a"]


def test_a_client_that_stops_waiting_unloads_nothing(busy):
    server, _ = busy
    with ThreadPoolExecutor() as pool:
        with server.begin(SHORT | {"model": "b"}):
            waits(server, 1)
            behind = pool.submit(server.ask, **SHORT, model="a")
            waits(server, 2)
        assert behind.result()["model"] == "a"
    eventually(lambda: server.metric('responses_total{status="499"}') == 1)
    assert server.metric("model_loads_total") == 1


def test_a_file_that_goes_or_changes_fails_only_its_own_requests(files):
    with Server(*files, *aliases("ab")) as server:
        whole = files[1].read_bytes()
        for damage in (files[1].unlink, lambda: tiny_gguf.write(files[1], *tiny_gguf.scripted(["x", "y"]))):
            damage()
            error = server.refusal(COMPLETIONS, SHORT | {"model": "b"}, 500)
            assert error["code"] == "model_not_loaded" and str(files[1].parent) not in error["message"]
            assert use(server, "a") == "a"
        files[1].write_bytes(whole)
        assert use(server, "b") == "ab"
    assert sum("cannot load b" in line and str(files[1]) in line for line in server.log) == 2


def leave_room(server, mib):
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (used + mib * MIB, resource.RLIM_INFINITY))


@pytest.mark.skipif(sys.platform != "linux" or SANITIZED, reason="needs /proc, and a limit that a sanitizer exceeds")
def test_models_stay_within_the_memory_that_there_is():
    def start_with_a_gibibyte():
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, resource.RLIM_INFINITY))  # a quarter is kept spare

    models = [*SHAPES[:2], ENDLESS, "shape:llama-3.1-8b:q4_0"]
    options = ["--device", "cpu", "--threads", 1, "--batch", 32]
    with Server(*models, *aliases("abcd"), *options, preexec_fn=start_with_a_gibibyte) as server:
        assert use(server, "b") == "ab"
        leave_room(server, 100)
        eventually(lambda: loaded(server) == "b")  # with no request to prompt it
        assert use(server, "a") == "a"
        leave_room(server, 320)
        assert use(server, "b") == "ab"
        assert use(server, "c") == "c"
        assert server.refusal(COMPLETIONS, SHORT | {"model": "d"}, 503)["code"] == "out_of_memory"
        assert loaded(server) == "c"

        with ThreadPoolExecutor() as pool:
            with server.begin(UNLIMITED | {"model": "c"}):
                eventually(lambda: server.metric("running_replies") == 1)
                leave_room(server, 320)  # enough for another model, but that 90 of them are kept for this reply
                asked = pool.submit(use, server, "a")
                eventually(lambda: asked.done() or server.metric("requests_waiting_for_model"))
            assert asked.result() == "a"
