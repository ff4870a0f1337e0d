"""The request log: a line for each, with nothing that a client said, and never at the cost of a reply."""

import re

from program import TINY
from serving import CHAT, COMPLETIONS, ENDLESS, UNLIMITED, Client, Server, eventually

SECRET = "zebra"


def requests_in(server):
    found = (re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z 127\.0\.0\.1 (.*) \d+\.\d{3}s(.*)", line) for line in server.log)
    return [line[1] + line[2] for line in found if line]


def test_each_request_has_one_line_and_no_content(model):
    with Server(model, "--api-key", "first", "--api-key", SECRET) as server:
        client = Client(server.port, SECRET)
        chat = {"messages": [{"role": "user", "content": SECRET}], "user": SECRET, "model": SECRET, "temperature": 0}
        usage = client.ask(**chat)["usage"]
        client.ask(**chat, stream=True)
        client.refusal(CHAT, chat | {SECRET: 1})
        client.refusal(f"/nowhere%0A%1B%20200?key={SECRET}", None, 404)
        server.refusal(COMPLETIONS, {"prompt": SECRET}, 401)
    prompt, generated = usage["prompt_tokens"], usage["completion_tokens"]
    assert sorted(requests_in(server)) == [
        "GET /nowhere???200 404 error=unknown_url",
        f"POST {CHAT} 200 key=2 model=tiny.gguf prompt={prompt} cached=0 generated={generated}",
        f"POST {CHAT} 200 key=2 model=tiny.gguf prompt={prompt} cached={prompt - 1} generated={generated}",
        f"POST {CHAT} 400 key=2 model=tiny.gguf error=unsupported_parameter",
        f"POST {COMPLETIONS} 401 error=invalid_api_key",
    ]
    assert SECRET not in "".join(server.log)


def test_a_client_that_leaves_is_logged_with_what_it_cost():
    with Server(ENDLESS, "--device", "cpu") as server:
        with server.begin(UNLIMITED):
            eventually(lambda: server.metric("running_replies") == 1)
        with server.begin(UNLIMITED | {"stream": True}) as raw:
            raw.recv(1)
    lines = "\n".join(sorted(line for line in requests_in(server) if line.startswith("POST")))
    assert re.fullmatch(r"POST \S+ 200 .* generated=[1-9]\d* error=cut_short\nPOST \S+ 499 .* generated=\d+", lines)


def test_no_log():
    with Server(TINY, "--no-log") as server:
        server.ask(prompt="a")
    assert requests_in(server) == []


def fill_the_pipe(server):
    count, connection = 800, server.connect()  # with these paths, more than twice a pipe's 64 KiB
    for _ in range(count):
        connection.request("GET", "/" + "x" * 200)
        assert connection.getresponse().read()
    connection.close()
    return count


def test_a_log_that_nobody_reads_holds_nothing_up():
    with Server(TINY, reads_log=False) as server:
        sent = fill_the_pipe(server)
    assert 0 < len(requests_in(server)) < sent


def test_lines_that_were_dropped_are_counted():
    with Server(TINY, reads_log=False) as server:
        fill_the_pipe(server)
        server.reader.start()
        eventually(lambda: server.send("/health") and any(" lines were dropped" in line for line in server.log))
