"""The replies do not change under load, and load past a limit is refused."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import TINY, device_names
from serving import CHAT, COMPLETIONS, ENDLESS, UNLIMITED, Server, eventually, mixed_requests, read_events

WINDOWED = "shape:tiny-gemma3:q4_0"
REQUESTS = list(mixed_requests(200))
MIB = 1 << 20


@pytest.fixture(scope="module")
def alone():
    with Server(WINDOWED, "--device", "cpu", "--sequences", 1, "--no-speculation", "--cache-tokens", 0) as server:
        replies = server.replies(REQUESTS, 1)
        assert server.metric("guessed_tokens_total") == 0
        return replies


@pytest.mark.parametrize("device", [name for name in device_names() if not name.startswith("cpu:")])
@pytest.mark.long
def test_replies_are_the_same_at_once_warm_evicted_and_with_speculation(alone, device):
    def share_cached(server, at_once):
        before = [server.metric(f"{name}_tokens_total") for name in ("cached", "prompt")]
        assert server.replies(REQUESTS, at_once) == alone
        return (server.metric("cached_tokens_total") - before[0]) / (server.metric("prompt_tokens_total") - before[1])

    with Server(WINDOWED, "--device", device) as server:
        cold, warm = share_cached(server, 32), share_cached(server, 1)
        assert cold < 0.7 and warm > 0.8
        assert 0 < server.metric("accepted_tokens_total") < server.metric("guessed_tokens_total")
        unevicted = server.metric("cache_tokens")
    with Server(WINDOWED, "--device", device, "--cache-tokens", 3000, "--sequences", 5, "--batch", 50) as server:
        assert share_cached(server, 32) < 0.7 and share_cached(server, 3) < 0.7
        assert server.metric("cache_tokens") < unevicted / 5


@pytest.fixture(scope="module")
def slow():
    with Server(ENDLESS, "--device", "cpu", "--sequences", 1, "--queue", 2, "--idle-timeout", 1) as server:
        yield server


def is_idle(server):
    return server.metric("running_replies") + server.metric("waiting_replies") == 0


def test_a_full_queue_gets_503_and_leaving_cancels(slow):
    sockets = [slow.begin(UNLIMITED | {"stream": stream}) for stream in (True, False, True)]
    eventually(lambda: slow.metric("waiting_replies") == 2)
    assert slow.refusal(COMPLETIONS, UNLIMITED, 503)["code"] == "queue_full"
    sockets.pop().close()
    eventually(lambda: slow.metric("cancelled_replies_total") == 1)
    for each in sockets:
        each.close()
    eventually(lambda: is_idle(slow))
    assert slow.metric("cancelled_replies_total") == 3


def test_a_silent_connection_is_closed_but_not_one_that_waits_for_us(slow):
    with slow.begin(UNLIMITED) as blocker, ThreadPoolExecutor() as pool:
        eventually(lambda: slow.metric("running_replies") == 1)
        waiting = [pool.submit(slow.choices, prompt="a", max_tokens=2, seed=1, stream=s) for s in (True, False)]
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", slow.port)) as silent:
                assert silent.recv(1) == b""
        blocker.close()
        assert waiting[0].result() == waiting[1].result()


def test_connections_past_the_limit_get_503():
    with Server(TINY, "--connections", 3) as server:
        held = [server.connect() for _ in range(3)]
        for connection in held:
            connection.request("GET", "/health")
            assert connection.getresponse().read() == b'{"status":"ok"}\n'
        assert server.refusal("/health", None, 503)["code"] == "too_many_connections"
        held.pop().close()
        eventually(lambda: server.send("/health").status == 200)


def test_bodies_past_a_limit_or_malformed():
    with Server(TINY) as server:
        assert "16 MiB" in server.refusal(CHAT, b" " * (16 * MIB + 1), 413)["message"]
        assert "16 MiB" in server.refusal(CHAT, iter([b" " * MIB] * 17), 413)["message"]
        assert "16 MiB" in server.refusal(CHAT, b"", 413, headers={"Content-Length": str(1 << 40)})["message"]
        assert "values" in server.refusal(CHAT, b"[" + b"0," * (2 * MIB) + b"0]", 413)["message"]
        assert "deep" in server.refusal(CHAT, b"[" * MIB)["message"]
        for body in (b"", b"{", b"[]", b'{"prompt": "\xff"}', '{"a": 1}'.encode("utf-16")):
            assert server.refusal(COMPLETIONS, body)["code"] == "invalid_json"
        server.refusal(COMPLETIONS, {"é" * 100: 1})
        plain = {"prompt": "[" * 100 + '\\"', "seed": 1}
        marked = server.send(COMPLETIONS, json.dumps(plain, indent="\r\n").encode("utf-8-sig"))
        assert json.loads(marked.data)["choices"] == server.choices(**plain)


def test_sigterm_finishes_the_replies_in_flight():
    body = UNLIMITED | {"max_tokens": 20, "seed": 1, "stream": True}
    with Server(ENDLESS, "--device", "cpu", "--sequences", 1) as server, ThreadPoolExecutor() as pool:
        with server.begin(UNLIMITED):
            eventually(lambda: server.metric("running_replies") == 1)
            waiting = pool.submit(server.send, COMPLETIONS, body)
            eventually(lambda: server.metric("waiting_replies") == 1)
            server.terminate()
            eventually(lambda: server.send("/health").status == 503)
            assert server.refusal(COMPLETIONS, body, 503)["code"] == "shutting_down"
        assert read_events(waiting.result().data)[-1]["choices"][0]["finish_reason"] == "length"


def test_a_second_signal_ends_it_at_once():
    server = Server(ENDLESS, "--device", "cpu")
    with server.process, server.begin(UNLIMITED):
        eventually(lambda: server.metric("running_replies") == 1)
        server.terminate()
        eventually(lambda: any("finishing" in line for line in server.log))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == -signal.SIGINT


def test_a_seed_of_minus_one_is_a_new_one_for_each_request():
    with Server(TINY, "--seed", -1, "--date", "2025-01-02") as server:
        assert server.ask(prompt="a")["seed"] != server.ask(prompt="a")["seed"]
