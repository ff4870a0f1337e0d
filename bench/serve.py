#!/usr/bin/env python3
"""Time `lockstep serve` from a client on loopback: many streams, a repeated prompt, speculation, and stalls."""

import argparse
import json
import random
import re
import selectors
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from tables import run_json

Body = dict[str, Any]
END = b"data: [DONE]"
PROMPT, REPLY, LONG_PROMPT, REPEAT = 8, 256, 2000, 5
PASSAGE = (
    "The harbour town woke slowly in winter. Fishing boats stayed tied to the quay until the fog had lifted, and the "
    "baker on the corner sold his first loaves to men who had nowhere to be before noon. In the afternoon the school "
    "let out, children raced along the sea wall, and the lighthouse keeper climbed his one hundred and twelve steps to "
    "clean the lamp. By evening the wind had usually turned, carrying the smell of tar and smoke up the narrow streets "
    "to the church, where the clock had been four minutes slow for as long as anyone could remember."
)
TASKS = {
    "Copying a passage": f"{PASSAGE}\n\nHere is the same passage again.\n\n{PASSAGE[:30]}",
    "Continuing it": PASSAGE,
}


@contextmanager
def serving(program: Path, *arguments: str) -> Iterator[int]:
    with subprocess.Popen([program, "serve", *arguments, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = ""
            while not (found := re.search(r":(\d+)/v1$", said)):
                line = process.stderr.readline()
                if not line:
                    raise SystemExit(said)
                said += line
            yield int(found[1])
        finally:
            process.terminate()


def connect(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port))


def send(client: socket.socket, body: Body) -> None:
    data = json.dumps({"stream": True, "temperature": 0, "ignore_eos": True} | body).encode()
    client.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(data) + data)


def receive(client: socket.socket, data: bytearray) -> bool:
    """Whether the stream has ended. Chunks are not parsed, which would make the client the slower side."""
    part = client.recv(1 << 16)
    data += part
    if not part or not data.startswith(b"HTTP/1.1 200"):
        raise SystemExit(data.decode())
    return data.endswith(b"\r\n0\r\n\r\n") and END in data[-40:]


def random_prompt(length: int) -> list[int]:
    return [random.randrange(256) for _ in range(length)]


def total_rate(port: int, clients: int, rounds: int, tokens: int) -> float:
    """Each client sends its next request when its last has ended. Prompts and idle ends count against the rate."""
    selector = selectors.DefaultSelector()

    def ask(client: socket.socket, left: int) -> None:
        send(client, {"prompt": random_prompt(PROMPT), "max_tokens": tokens})
        selector.register(client, selectors.EVENT_READ, (client, bytearray(), left - 1))

    start = time.perf_counter()
    for _ in range(clients):
        ask(connect(port), rounds)
    while selector.get_map():
        for key, _ in selector.select():
            client, data, left = key.data
            if receive(client, data):
                selector.unregister(client)
                ask(client, left) if left else client.close()
    return clients * rounds * tokens / (time.perf_counter() - start)


def time_reply(port: int, body: Body) -> tuple[float, float]:
    """The seconds to its first bytes, and from those to its end."""
    with connect(port) as client:
        start, data = time.perf_counter(), bytearray()
        send(client, body)
        ended = receive(client, data)
        first = time.perf_counter()
        while not ended:
            ended = receive(client, data)
        return first - start, time.perf_counter() - first


def time_crowd(program: Path, model: list[str], clients: int, rounds: int, tokens: int) -> None:
    options = ["--json", "--prefill", "0", "--decode", str(tokens), "--sequences", str(clients), "--repeat", "3"]
    limit = run_json(program, "bench", *model, *options)["decode_tok_s"]
    with serving(program, *model, "--no-speculation") as port:  # random weights repeat themselves
        rates = {}
        for count in (1, clients):
            total_rate(port, count, rounds, tokens)
            rates[count] = statistics.median(total_rate(port, count, rounds, tokens) for _ in range(3))
        print(f"1 client: {rates[1]:,.1f} tok/s. {clients} clients: {rates[clients]:,.1f} tok/s, ", end="")
        print(f"{rates[clients] / rates[1]:.2f} times that, and {rates[clients] / limit:.1%} of bench's {limit:,.1f}")
        bodies = [{"prompt": random_prompt(LONG_PROMPT), "max_tokens": 1} for _ in range(3)]
        cold, warm = (statistics.median(time_reply(port, body)[0] for body in bodies) for _ in range(2))
        print(f"First token after {LONG_PROMPT:,}: {cold * 1e3:,.1f} ms, and repeated {warm * 1e3:,.2f} ms ", end="")
        print(f"({cold / warm:,.0f} times sooner)")


def time_speculation(program: Path, model: list[str]) -> None:
    tokens = 100
    with serving(program, *model, "--no-speculation") as plain, serving(program, *model) as guessing:
        for name, prompt in TASKS.items():
            for temperature in (0, 0.8):
                body = {"prompt": prompt, "max_tokens": tokens + 1, "temperature": temperature, "seed": 1}
                pairs = [[tokens / time_reply(port, body)[1] for port in (plain, guessing)] for _ in range(REPEAT)]
                off, on = map(statistics.median, zip(*pairs, strict=True))
                print(f"{name} at temperature {temperature}: {off:,.0f} tok/s, speculating {on:,.0f} ({on / off:.2f}x)")


def token_times(port: int) -> Iterator[tuple[float, int]]:
    """When each read of an endless stream ends, and how many tokens it had. The bias gives every token some text."""
    with connect(port) as client:
        send(client, {"prompt": random_prompt(PROMPT), "max_tokens": 2**31 - 1, "logit_bias": {"100": 100}})
        while part := client.recv(1 << 16):
            if b'"error"' in part or END in part:
                raise SystemExit("the stream ended before the other request; use a shorter --stalls or another model")
            if tokens := part.count(b"data: {"):
                yield time.perf_counter(), tokens


def time_beside(port: int, name: str, body: Body) -> None:
    """The longest wait in a stream while another request runs. The server gathers writes for 8 ms, so on a GPU even an
    undisturbed stream waits for that long."""
    stream = token_times(port)
    quiet = [next(stream) for _ in range(40)]
    usual = (quiet[-1][0] - quiet[0][0]) / sum(tokens for _, tokens in quiet[1:])
    with ThreadPoolExecutor(1) as pool:
        other, times = pool.submit(time_reply, port, body), [quiet[-1][0]]
        while not other.done():
            times.append(next(stream)[0])
    longest = max(after - before for before, after in pairwise(times))
    print(
        f"Beside {name}, which took {sum(other.result()):,.2f} s: the longest wait was {longest * 1e3:,.1f} ms, ",
        end="",
    )
    print(f"or {longest / usual:.1f} usual gaps of {usual * 1e3:,.2f} ms")


def time_stalls(program: Path, model: list[str], length: int) -> None:
    options = ["--json", "--prefill", str(length), "--decode", "0", "--repeat", "1"]
    limit = run_json(program, "bench", *model, *options)["prefill_tok_s"]
    with serving(program, *model, "--no-speculation") as port:
        time_reply(port, {"prompt": random_prompt(PROMPT), "max_tokens": 8})
        rate = length / time_reply(port, {"prompt": random_prompt(length), "max_tokens": 1})[0]
        print(f"A prompt of {length:,} alone: {rate:,.0f} tok/s, {rate / limit:.1%} of bench's {limit:,.0f}")
        prompt, scored = random_prompt(length), random_prompt(length // 8)
        time_beside(port, f"a prompt of {length:,}", {"prompt": prompt, "max_tokens": 1})
        time_beside(port, "256 more after that prompt", {"prompt": prompt + random_prompt(256), "max_tokens": 1})
        time_beside(port, f"scoring {len(scored):,}", {"prompt": scored, "max_tokens": 0, "echo": True, "logprobs": 1})
        rivals: dict[str, Body] = {
            "a long prompt": {"prompt": random_prompt(length)},
            "128 choices": {"prompt": [1], "n": 128},
        }
        for name, body in rivals.items():
            with connect(port) as rival:
                send(rival, body | {"max_tokens": 4096})
                time.sleep(min(1, length / rate / 4))
                waited = time_reply(port, {"prompt": random_prompt(PROMPT), "max_tokens": 1})[0]
            print(f"The first token of a short prompt sent after {name}: {waited * 1e3:,.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model", default="shape:llama-3.2-1b:q4_0")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1, help="requests from each client")
    parser.add_argument("--tokens", type=int, default=REPLY, help="in each reply")
    parser.add_argument("--speculation", metavar="MODEL", help="time that instead, on a model with real weights")
    parser.add_argument("--stalls", type=int, metavar="TOKENS", help="time the waits that a prompt so long causes")
    options = parser.parse_args()
    program, device = options.build / "lockstep", ["--device", options.device]
    random.seed(1)
    if options.speculation:
        time_speculation(program, [options.speculation, "--quant", "q8_0", *device])
    elif options.stalls:
        time_stalls(program, [options.model, *device], options.stalls)
    else:
        time_crowd(program, [options.model, *device], options.clients, options.rounds, options.tokens)


if __name__ == "__main__":
    main()
