"""Thousands of requests, many from clients that misbehave. LOCKSTEP_TSAN names a ThreadSanitizer build to soak too."""

import json
import os
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import program_api
import pytest
from program import PROGRAM
from serving import CHAT, COMPLETIONS, Server, eventually, mixed_requests

MODEL = "shape:tiny-gemma3:q4_0"
OPTIONS = ["--device", "cpu", "--sequences", 8, "--cache-tokens", 4096, "--context", 1024]
TAKING_TURNS = ["shape:tiny-llama:q8_0", "--alias", "a", "--alias", "b", "--max-loaded", 1]
CLIENTS = 16
LONG = {"prompt": "a", "max_tokens": 400, "ignore_eos": True, "logprobs": 20}
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 6}, "days": {"type": "integer", "minimum": 1}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "parameters": SCHEMA, "strict": True}
# These differ each time, or with what the cache holds.
VOLATILE = {"id", "item_id", "created", "created_at", "completed_at", "usage", "loaded"}


def other_requests(text, seed):
    """A path and a body for each of the other routes, and for each way to constrain a reply."""
    messages, sampling = [{"role": "user", "content": text}], {"seed": seed, "temperature": 1, "stream": seed % 2 == 1}
    chat, responses = (
        sampling | {"messages": messages, "max_tokens": 30},
        sampling | {"input": text, "max_output_tokens": 30},
    )
    yield CHAT, chat | {"response_format": {"type": "json_object"}}
    yield CHAT, chat | {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}
    yield CHAT, chat | {"structured_outputs": {"regex": f"[a-f]{{{seed + 1}}}\\d+"}}
    yield CHAT, chat | {"structured_outputs": {"choice": ["yes", "no"]}}
    yield CHAT, chat | {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "required"}
    yield RESPONSES, responses
    yield RESPONSES, responses | {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}}
    yield RESPONSES, responses | {"tools": [{"type": "function"} | FUNCTION], "tool_choice": "required"}
    yield f"{RESPONSES}/input_tokens", {"input": messages}
    yield MESSAGES, chat | {"system": "Be brief."}
    yield MESSAGES, chat | {"tools": [{"name": "weather", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}}
    yield f"{MESSAGES}/count_tokens", {"messages": messages}
    yield "/tokenize", {"messages": messages} if seed % 2 else {"prompt": text}
    yield "/detokenize", {"tokens": list(text.encode())}
    for path in ("/tokenizer_info", "/v1/models", "/v1/models/", "/health", "/", "/web/main.js"):
        yield path, None


def embedding_requests(text):
    yield "/v1/embeddings", {"input": [text, "", text * 9]}
    yield "/v1/embeddings", {"input": text, "encoding_format": "base64", "dimensions": 5}
    yield "/v1/rerank", {"query": text, "documents": ["a", text * 3], "return_documents": True}


def outcome(server, path, body):
    """What must be the same each time."""

    def steady(text):
        return json.loads(text, object_hook=lambda fields: {key: fields[key] for key in fields.keys() - VOLATILE})

    if path in (CHAT, COMPLETIONS):
        return server.choices(**body)
    response = server.send(path, body)
    assert response.status == 200, response.data
    if "event-stream" in response.headers["Content-Type"]:
        return [steady(data) for data in re.findall(rb"(?m)^data: (.*)", response.data)]
    return steady(response.data) if "json" in response.headers["Content-Type"] else response.data


def ask_politely(server, rng, path, body, want):
    assert outcome(server, path, body) == want


def send_malformed(server, rng, path, body, want):
    data = bytearray(json.dumps(body).encode())
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 9])] = rng.choice(
            [b"", b'"', b"[", b"}", b"\xff", b"\0", b"-", b"null", b"e99"]
        )
    allowed = (405,) if body is None else (200, 400, 404) if "model" in body else (200, 400)
    assert server.send(path, bytes(data)).status in allowed


def read_slowly(server, rng, path, body, want):
    if not (body and body.get("stream")):
        path, body = COMPLETIONS, LONG | {"max_tokens": 20, "stream": True}
    with server.begin(body, path) as raw:
        data = b""
        while not data.endswith(b"\r\n0\r\n\r\n"):
            time.sleep(0.002)
            part = raw.recv(700)
            assert part
            data += part
    assert re.search(rb"data: \[DONE\]|event: (message_stop|response\.(completed|incomplete))", data)


def drop_the_connection(server, rng, path, body, want):
    if body is None or rng.random() < 0.6:
        path, body = COMPLETIONS, LONG | {"stream": rng.random() < 0.7, "n": rng.choice([1, 3])}
    with server.begin(body, path) as raw:
        if body.get("stream") and rng.random() < 0.7:
            raw.recv(100)
        if rng.random() < 0.5:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset


def stop_half_way(server, rng, path, body, want):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 90000\r\n\r\n".encode()
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall((head + b" " * 80000)[: rng.choice([3, 40, 80000])])


MANNERS = {ask_politely: 8, send_malformed: 6, read_slowly: 1, drop_the_connection: 2, stop_half_way: 3}


class Soak:
    """With `models`, the requests take turns among those."""

    def __init__(self, server, bodies=80, rounds=4, models=(), more=()):
        self.server = server
        requests = [(CHAT if "messages" in body else COMPLETIONS, body) for body in mixed_requests(bodies, longest=200)]
        requests += [each for seed in range(rounds) for each in other_requests("Où? " * (seed + 1), seed)]
        for (_, body), model in zip(requests, cycle(models)):
            if body:
                body["model"] = model
        requests.sort(key=lambda request: (request[1] or {}).get("model", ""))
        self.cases = [(path, body, outcome(server, path, body)) for path, body in [*requests, *more]]

    def one(self, number):
        rng = random.Random(number)
        (manner,) = rng.choices(list(MANNERS), list(MANNERS.values()))
        manner(self.server, rng, *rng.choice(self.cases))

    def run(self, numbers):
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(self.one, numbers))
        eventually(lambda: self.server.metric("connections") == 1 and self.server.metric("running_replies") == 0)


def test_it_covers_every_route():
    routes = {name.split()[-1] for name in program_api.read_routes(Path(__file__).parents[2] / "app/server")}
    asked = {path.removesuffix("main.js") for path, _ in [*other_requests("", 0), *embedding_requests("")]}
    assert routes == asked | {COMPLETIONS, "/metrics"}


has_proc = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="there is no /proc to read memory from")


def resources(server):
    """Resident KiB, and open files."""
    process = Path("/proc", str(server.process.pid))
    return int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]), len(list((process / "fd").iterdir()))


def fill_a_batch(server):
    """A context's buffers are made at the start, but are resident only as far as a batch has reached. How far the
    clients' prompts reach depends on how many happen to arrive together."""
    prompts = [[token] * 500 for token in range(8)]
    assert server.send(COMPLETIONS, {"prompt": prompts, "max_tokens": 4}).status == 200


@has_proc
def test_memory_stays_flat_over_5000_requests(capsys):
    with Server(MODEL, *OPTIONS) as server:
        fill_a_batch(server)
        soak, readings = Soak(server), []
        for start in range(0, 5000, 1000):
            soak.run(range(start, start + 1000))
            readings.append(resources(server))
        assert server.metric("cancelled_replies_total") > 100
    memory, files = zip(*readings, strict=True)
    with capsys.disabled():
        print(f"\n  resident KiB after each 1,000 requests: {memory} ", end="")
    assert max(memory[2:]) - memory[1] < 2048 and max(files) <= files[0] + 2


@has_proc
def test_memory_stays_flat_while_models_take_turns(capsys):
    with Server(MODEL, *TAKING_TURNS, *OPTIONS) as server:
        soak, readings = Soak(server, 20, 1, "ab"), []
        for start in range(0, 900, 300):
            soak.run(range(start, start + 300))
            for model in "ab":  # so that each reading has the same one, freshly loaded
                server.ask(model=model, prompt="a", max_tokens=1)
            readings.append(resources(server))
        loads = server.metric("model_loads_total")
    memory, files = zip(*readings, strict=True)
    with capsys.disabled():
        print(f"\n  resident KiB over {loads:.0f} loads: {memory} ", end="")
    assert loads > 20 and memory[2] - memory[1] < 2048 and max(files) <= files[0] + 2


@pytest.mark.skipif("LOCKSTEP_TSAN" not in os.environ, reason="LOCKSTEP_TSAN names no build")
def test_thread_sanitizer_finds_nothing():
    """Two models stay loaded, and a third takes turns with them."""
    models = ["shape:tiny-qwen2:q4_0"] * 3 + ["--alias", "a", "--alias", "b", "--alias", "c", "--max-loaded", 2]
    with Server(*models, *OPTIONS, "--threads", 2, program=os.environ["LOCKSTEP_TSAN"]) as server:
        Soak(server, 20, 1, "aabac").run(range(300))


def test_embedders_beside_a_chat_model():
    """Under ThreadSanitizer, if there is that build."""
    models = [MODEL, "shape:tiny-bert:f32", "shape:tiny-reranker:q8_0"]
    more = [each for count in range(1, 9) for each in embedding_requests("Où? " * count)]
    with Server(*models, "--device", "cpu", "--threads", 2, program=os.environ.get("LOCKSTEP_TSAN", PROGRAM)) as server:
        Soak(server, 4, 0, more=more).run(range(200))
