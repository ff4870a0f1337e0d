"""Thousands of requests, many from clients that misbehave. LOCKSTEP_TSAN names a ThreadSanitizer build to soak too."""

import json
import os
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import CHAT, COMPLETIONS, Server, eventually, mixed_requests

MODEL = "shape:tiny-gemma3:q4_0"
OPTIONS = ["--device", "cpu", "--sequences", 8, "--cache-tokens", 4096, "--context", 512]
CLIENTS = 16
LONG = {"prompt": "a", "max_tokens": 400, "ignore_eos": True, "logprobs": 20}


def ask_politely(server, rng, body, want):
    assert server.choices(**body) == want


def send_malformed(server, rng, body, want):
    data = bytearray(json.dumps(body).encode())
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 9])] = rng.choice(
            [b"", b'"', b"[", b"}", b"\xff", b"\0", b"-", b"null", b"e99"]
        )
    assert server.send(CHAT if "messages" in body else COMPLETIONS, bytes(data)).status in (200, 400)


def read_slowly(server, rng, body, want):
    with server.begin(LONG | {"max_tokens": 20, "stream": True}) as raw:
        data = b""
        while not data.endswith(b"\r\n0\r\n\r\n"):
            time.sleep(0.002)
            part = raw.recv(700)
            assert part
            data += part
    assert b"data: [DONE]" in data


def drop_the_connection(server, rng, body, want):
    streams = rng.random() < 0.7
    with server.begin(LONG | {"stream": streams, "n": rng.choice([1, 3])}) as raw:
        if streams and rng.random() < 0.7:
            raw.recv(100)
        if rng.random() < 0.5:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset


def stop_half_way(server, rng, body, want):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: 90000\r\n\r\n".encode()
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall((head + b" " * 80000)[: rng.choice([3, 40, 80000])])


MANNERS = {ask_politely: 8, send_malformed: 6, read_slowly: 1, drop_the_connection: 2, stop_half_way: 3}


class Soak:
    def __init__(self, server, bodies=100):
        self.server = server
        self.bodies = list(mixed_requests(bodies, longest=200))
        self.want = server.replies(self.bodies, 1)

    def one(self, number):
        rng = random.Random(number)
        (manner,) = rng.choices(list(MANNERS), list(MANNERS.values()))
        which = rng.randrange(len(self.bodies))
        manner(self.server, rng, self.bodies[which], self.want[which])

    def run(self, numbers):
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(self.one, numbers))
        eventually(lambda: self.server.metric("connections") == 1 and self.server.metric("running_replies") == 0)


def resources(server):
    """Resident KiB, and open files."""
    process = Path("/proc", str(server.process.pid))
    return int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]), len(list((process / "fd").iterdir()))


def fill_a_batch(server):
    """A context's buffers are made at the start, but are resident only as far as a batch has reached. How far the
    clients' prompts reach depends on how many happen to arrive together."""
    prompts = [[token] * 500 for token in range(8)]
    assert server.send(COMPLETIONS, {"prompt": prompts, "max_tokens": 4}).status == 200


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="there is no /proc to read memory from")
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


@pytest.mark.skipif("LOCKSTEP_TSAN" not in os.environ, reason="LOCKSTEP_TSAN names no build")
def test_thread_sanitizer_finds_nothing():
    with Server("shape:tiny-qwen2:q4_0", *OPTIONS, "--threads", 2, program=os.environ["LOCKSTEP_TSAN"]) as server:
        Soak(server, 20).run(range(300))
