"""lockstep batch."""

import json
import subprocess

import pytest
import tiny_gguf
from program import PROGRAM, bad_usage, failure, output, succeed
from serving import CHAT, COMPLETIONS, HELLO, Server, eventually, mixed_requests


def line(name, body, url=None):
    url = url or (CHAT if "messages" in body else COMPLETIONS)
    return json.dumps({"custom_id": str(name), "method": "POST", "url": url, "body": body}, ensure_ascii=False) + "\n"


def results(text):
    """Without what depends on the clock, or on the order in which replies ran."""
    found = [json.loads(each) for each in text.split("\n")[:-1]]
    for each in found:
        body = (each["response"] or {}).get("body", {})
        body.pop("created", None)
        body.get("usage", {}).pop("prompt_tokens_details", None)
    return found


@pytest.fixture
def random(variant):
    return variant(tiny_gguf.metadata() | {"llama.context_length": 2048}, tiny_gguf.random_tensors())


@pytest.fixture
def requests(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text("".join(line(i, {"prompt": "é", "max_tokens": 9}) for i in range(6)), "utf-8")
    return path


def test_results_are_the_servers(random):
    bodies = [body | {"stream": False} for body in mixed_requests(24, longest=100)]
    found = results(output("batch", random, "-f", "-", stdin="".join(map(line, range(24), bodies)).encode()))
    assert [(each["custom_id"], each["error"]) for each in found] == [(str(i), None) for i in range(24)]
    with Server(random) as server:
        for each, body in zip(found, bodies, strict=True):
            want, got = server.ask(**body), each["response"]["body"]
            assert all(got[key] == want[key] for key in ("choices", "model", "system_fingerprint"))


def test_a_bad_line_gets_its_own_error(model):
    good = {"messages": HELLO, "max_tokens": 50}
    lines = [
        (b'{"custom_id": "cut', "invalid_json"),
        (b'{"custom_id": "\xe9"}\0', "invalid_json"),
        (b'"' + b"a" * (17 << 20) + b'"', "request_too_large"),
        (b'{"body": {}}', "invalid_custom_id"),
        (line("a", good, "/v1/images").encode(), "invalid_url"),
        (line("a", good).encode(), "duplicate_custom_id"),
        (b'{"custom_id": "b", "url": "/v1/completions"}', "invalid_body"),
        (line("c", good).replace("POST", "GET").encode(), "invalid_method"),
        (line("d", good | {"temperature": 9}).encode(), 400),
        (line("e", good | {"stream": True}).encode(), 400),
        (line("f", good).encode(), 200),
        (line("g", good, "/v1/messages").encode(), 200),
        (line("h", {"input": "Hello"}, "/v1/responses").encode(), 200),
    ]
    done = succeed("batch", model, "-f", "-", stdin=b"\n".join(text for text, _ in lines))
    found = results(done.stdout)
    assert [each["error"]["code"] if each["error"] else each["response"]["status_code"] for each in found] == [
        want for _, want in lines
    ]
    assert "line 2 " in found[1]["error"]["message"] and "10 of 13" in done.stderr
    assert found[10]["response"]["body"]["choices"][0]["message"]["content"] == tiny_gguf.REPLY


def test_a_request_without_a_seed_has_its_own(random, requests):
    def texts(*options):
        found = results(output("batch", random, "-f", requests, *options))
        return [each["response"]["body"]["choices"][0]["text"] for each in found]

    assert texts() == texts("--sequences", 1) and len({*texts(), *texts("--seed", 1)}) == 12


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_however_the_file_was_saved(random, requests, encoding):
    want = results(output("batch", random, "-f", requests))
    requests.write_bytes((requests.read_text("utf-8") + " \n").replace("\n", "\r\n").encode(encoding))
    assert results(output("batch", random, "-f", requests)) == want


def test_it_resumes_from_any_byte(random, requests, tmp_path):
    out = tmp_path / "out.jsonl"
    assert output("batch", random, "-f", requests, "--out", out) == ""
    whole = out.read_bytes()
    second = whole.index(b"\n") + 1
    for length in (0, 5, second - 1, second, second + 60, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:length])
        succeed("batch", random, "-f", requests, "--out", out)
        assert results(out.read_text("utf-8")) == results(whole.decode())


def test_it_resumes_after_a_kill(random, tmp_path):
    text = "".join(line(i, {"prompt": "a", "max_tokens": 2}) for i in range(1100)).encode()
    out, arguments = tmp_path / "out.jsonl", ("batch", random, "-f", "-", "-t", "1")
    with subprocess.Popen([PROGRAM, *arguments, "--out", out], stdin=subprocess.PIPE) as first:
        first.stdin.write(text)
        first.stdin.flush()
        eventually(lambda: out.exists() and b"\n" in out.read_bytes())
        assert "another run" in failure(*arguments, "--out", out, stdin=b"\n")
        first.kill()
    assert 0 < out.read_bytes().count(b"\n") < 1100
    assert "kept" in succeed(*arguments, "--out", out, stdin=text).stderr
    assert results(out.read_text("utf-8")) == results(output(*arguments, stdin=text))


def test_another_file_is_left_alone(model, random, requests, tmp_path):
    out, notes, fewer = tmp_path / "out.jsonl", tmp_path / "notes", tmp_path / "fewer.jsonl"
    succeed("batch", random, "-f", requests, "--out", out)
    notes.write_text("no line ends here")
    (template := tmp_path / "other.jinja").write_text("{{ messages[0].content }}")
    fewer.write_bytes(requests.read_bytes().partition(b"\n")[0])
    for weights, source, target, more in [
        (random, requests, out, ("--seed", 1)),
        (random, requests, out, ("--context", 24)),
        (random, requests, out, ("--no-think",)),
        (random, requests, out, ("--chat-template", template)),
        (model, requests, out, ()),
        (random, fewer, out, ()),
        (random, requests, notes, ()),
        (random, requests, requests, ()),
    ]:
        before = target.read_bytes()
        assert "is not a result" in failure("batch", weights, "-f", source, "--out", target, *more)
        assert target.read_bytes() == before


def test_refusals(model, requests, tmp_path):
    assert "-f" in bad_usage("batch", model)
    assert "cannot open" in failure("batch", model, "-f", tmp_path / "absent")
    assert "cannot read" in failure("batch", model, "-f", tmp_path)
    assert "cannot write" in failure("batch", model, "-f", requests, "--out", tmp_path)
