"""Times the same prompts through the server, `lockstep batch` and `Model.generate_batch`, each with its defaults.

They take turns, each round with new prompts. The server has a client for each request, up to its queue. Loading is left
out: for `lockstep batch`, by taking off the time of a run with no requests.

Usage: batch.py PROGRAM MODEL [--requests N] [--prompt TOKENS] [--reply TOKENS] [--rounds N] [--sequences N]
                [--device NAME]
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lockstep

Bodies = list[dict[str, Any]]


def timed(work: Callable[[Bodies], list[str]], bodies: Bodies) -> tuple[float, list[str]]:
    start = time.perf_counter()
    texts = work(bodies)
    return time.perf_counter() - start, texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--device")
    for name, default in (("requests", 64), ("prompt", 32), ("reply", 32), ("rounds", 5), ("sequences", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    a = parser.parse_args()
    flags = ["--sequences", str(a.sequences)] if a.sequences else []
    flags += ["--device", a.device] if a.device else []
    model, numbers = lockstep.Model(a.model, a.device, sequences=a.sequences or None), random.Random(0)
    serve = [a.program, "serve", a.model, "--port", "0", "--no-log", *flags]
    server = subprocess.Popen(serve, stderr=subprocess.PIPE, text=True)
    assert server.stderr
    port = int(re.findall(r":(\d+)/v1", server.stderr.readline())[0])

    def post(body: dict[str, Any]) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/completions", json.dumps(body))
        return str(json.load(connection.getresponse())["choices"][0]["text"])

    def by_server(bodies: Bodies) -> list[str]:
        with ThreadPoolExecutor(min(len(bodies), 512)) as pool:
            return list(pool.map(post, bodies))

    def by_command(bodies: Bodies) -> list[str]:
        lines = [json.dumps({"custom_id": str(i), "url": "/v1/completions", "body": b}) for i, b in enumerate(bodies)]
        command = [a.program, "batch", a.model, "-f", "-", *flags]
        done = subprocess.run(command, input="\n".join(lines).encode(), stdout=subprocess.PIPE, check=True)
        return [json.loads(line)["response"]["body"]["choices"][0]["text"] for line in done.stdout.splitlines()]

    def by_python(bodies: Bodies) -> list[str]:
        each: Any = [{key: value for key, value in body.items() if key != "prompt"} for body in bodies]
        return [r.text for r in model.generate_batch([body["prompt"] for body in bodies], each=each, progress=False)]

    def request() -> dict[str, Any]:
        prompt = [numbers.randrange(256) for _ in range(a.prompt)]
        length = numbers.randint(a.reply // 2, a.reply * 3 // 2)
        return {"prompt": prompt, "max_tokens": length, "temperature": 1, "seed": 1, "ignore_eos": True}

    seconds: dict[str, list[float]] = {"server": [], "lockstep batch": [], "generate_batch": []}
    try:
        for _ in range(a.rounds):
            bodies, loading = [request() for _ in range(a.requests)], timed(by_command, [])[0]
            results = [timed(way, bodies) for way in (by_server, by_command, by_python)]
            assert all(texts == results[0][1] for _, texts in results)
            for name, (taken, _) in zip(seconds, results, strict=True):
                seconds[name].append(taken - (loading if name == "lockstep batch" else 0))
    finally:
        server.terminate()
    for name, own in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(seconds["server"], own, strict=True)]
        spread = f"{statistics.median(ratios):.2f} times the server ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name}: {a.requests * a.reply / statistics.median(own):,.0f} reply tokens a second, {spread}")


if __name__ == "__main__":
    main()
