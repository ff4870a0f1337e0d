"""One client cannot hurt or watch another, and a web page cannot use the server."""

import resource
import sys
from contextlib import ExitStack

import pytest
from program import TINY, failure
from serving import COMPLETIONS, ENDLESS, UNLIMITED, Client, Server, eventually

SECRET = list(range(5, 205))
SHORT = {"prompt": "b", "max_tokens": 1}
MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, and more than one loopback address")


def cached(client, **labels):
    return client.ask(prompt=SECRET, max_tokens=1, **labels)["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_prompts_are_cached_within_one_key_user_and_salt():
    labels = [{}, {"user": "a"}, {"cache_salt": "a"}, {"user": "ab"}, {"user": "a", "cache_salt": "b"}, {"user": "a\0"}]
    with Server(TINY, "--api-key", "one", "--api-key", "two") as server:
        clients = [Client(server.port, key) for key in ("one", "two")]
        for expected in (0, len(SECRET) - 1):
            assert {cached(client, **each) for client in clients for each in labels} == {expected}
        assert [cached(clients[0], user="u" * 2000) for _ in range(2)] == [0, 0]


def test_an_empty_user_does_not_hide_the_safety_identifier():
    def shared(**labels):
        usage = server.ask(messages=[{"role": "user", "content": "A secret. " * 8}], max_tokens=1, **labels)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    with Server(TINY) as server:
        assert not shared()
        assert not shared(user="", safety_identifier="a")
        assert shared(safety_identifier="a")


def test_several_keys_and_only_the_first_reads_the_metrics():
    with Server(TINY, env={"LOCKSTEP_API_KEY": "one,1 two\nthree\n"}) as server:
        statuses = {
            key: [Client(server.port, key).send(path).status for path in ("/v1/models", "/metrics")]
            for key in ("one,1", "two", "three", "one", "twotwo", None)
        }
    assert list(statuses.values()) == [[200, 200], [200, 403], [200, 403]] + [[401, 401]] * 3
    assert "empty" in failure("serve", TINY, status=2, env={"LOCKSTEP_API_KEY": " "})


def test_a_key_may_come_in_either_header():
    with Server(TINY, "--api-key", "one") as server:
        assert server.send("/v1/models", headers={"x-api-key": "one"}).status == 200
        assert server.send("/v1/models", headers={"x-api-key": "one", "Authorization": "Bearer unset"}).status == 200
        assert server.send("/v1/models", headers={"x-api-key": "unset", "Authorization": "Bearer one"}).status == 200
        for wrong in ("", "on", "Bearer one"):
            server.refusal("/v1/models", None, 401, headers={"x-api-key": wrong})


def test_a_foreign_origin_or_host_is_refused():
    with Server(TINY) as server:
        own = f"127.0.0.1:{server.port}"
        for origin in ("https://page.example", "null", "http://127.0.0.1:1", f"http://{own}.page.example", ""):
            assert "--cors" in server.refusal(COMPLETIONS, SHORT, 403, headers={"Origin": origin})["message"]
        for host in (
            "page.example",
            "localhost.page.example:80",
            "127.0.0.1.page.example",
            "page:80",
            "a" * 999 + ":1",
        ):
            assert "--allow-host" in server.refusal("/v1/models", None, 403, headers={"Host": host})["message"]
        for host in (own, "LocalHost:1", "[::1]:8080", "app.localhost", "host.docker.internal:8080", "upstream"):
            assert server.send(COMPLETIONS, SHORT, headers={"Host": host}).status == 200
        assert server.send(COMPLETIONS, SHORT, headers={"Origin": f"http://{own}"}).status == 200
    with Server(TINY, "--api-key", "key") as server:
        client = Client(server.port, "key")
        assert client.send(COMPLETIONS, SHORT, headers={"Host": "llm.example"}).status == 200
        client.refusal(COMPLETIONS, SHORT, 403, headers={"Origin": "https://page.example"})


@pytest.mark.parametrize(
    "option",
    [("--cors", "https://*.app.example"), ("--cors", "https://chat.app.example/"), ("--allow-origin", "*.app.example")],
)
def test_an_allowed_origin_gets_cors_headers(option):
    with Server(TINY, *option, "--allow-host", "llm.example") as server:
        page = {"Origin": "https://chat.app.example", "Host": "llm.example:8080"}
        asked = server.send(COMPLETIONS, None, "OPTIONS", page | {"Access-Control-Request-Headers": "authorization"})
        assert (asked.status, asked.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        for response in (asked, server.send(COMPLETIONS, SHORT | {"stream": True}, headers=page)):
            assert response.status < 300 and response.headers["Access-Control-Allow-Origin"] == page["Origin"]
        refused = server.send(COMPLETIONS, None, "OPTIONS", {"Origin": "https://app.example.org"})
        assert refused.status == 403 and "Access-Control-Allow-Origin" not in refused.headers


def load(client):
    return client.metric("running_replies") + client.metric("waiting_replies")


@pytest.mark.parametrize("crowd", ["choices", "user", "key"])
def test_a_crowd_that_fills_every_sequence_and_the_queue_keeps_nobody_out(crowd):
    keys = ["--api-key", "one", "--api-key", "two"]
    with Server(ENDLESS, "--device", "cpu", "--sequences", 2, "--queue", 4, *keys) as server, ExitStack() as sockets:
        first, second = Client(server.port, "one"), Client(server.port, "two" if crowd == "key" else "one")
        body = UNLIMITED | {"choices": {"n": 6}, "user": {"user": "first"}, "key": {}}[crowd]
        for _ in range(1 if crowd == "choices" else 6):
            sockets.enter_context(first.begin(body))
        eventually(lambda: load(first) == 6)
        assert first.refusal(COMPLETIONS, body, 503)["code"] == "queue_full"
        assert second.ask(**SHORT)["usage"]["completion_tokens"] == 1
        assert first.metric("generated_tokens_total") == 1


@on_linux
def test_one_address_cannot_take_every_connection():
    with Server(TINY, "--connections", 4) as server, ExitStack() as held:
        for _ in range(4):
            connection = server.connect()
            held.callback(connection.close)
            connection.request("GET", "/health")
            assert connection.getresponse().status == 200
        server.refusal("/health", None, 503)
        assert Client(server.port, address="127.0.0.2").send("/health").status == 200


@on_linux
def test_what_memory_cannot_hold_is_refused_and_the_server_goes_on():
    with Server(ENDLESS, "--device", "cpu", "--threads", 1) as server:
        want = server.choices(**SHORT, seed=1)
        with open(f"/proc/{server.process.pid}/status") as status:
            used = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmData:"))
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (used + 100 * MIB, resource.RLIM_INFINITY))
        assert server.refusal(COMPLETIONS, b" " * (8 * MIB), 503)["code"] == "overloaded"
        assert server.refusal(COMPLETIONS, {"prompt": [{}] * 200_000}, 503)["code"] == "overloaded"  # a large tree
        assert "KV cache" in server.refusal(COMPLETIONS, {"prompt": [5] * 8000})["message"]
        assert server.choices(**SHORT, seed=1) == want
