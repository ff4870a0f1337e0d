"""Runs `lockstep serve` on loopback, and talks to it with nothing but the standard library."""

import http.client
import json
import random
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from program import HANG_SECONDS, PROGRAM

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = "shape:smollm2-135m:q4_0"  # slow enough that a reply without a limit outlasts any test
UNLIMITED = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True}
USUAL_LINE = re.compile(r"[\d-]+T[\d:]+Z |lockstep: (chat at|finishing|loaded|unloaded|cannot load|\d+ lines were) ")


def eventually(condition, seconds=HANG_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_events(data):
    *events, done, rest = data.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "") and all(event.startswith("data: ") for event in events)
    return [json.loads(event.removeprefix("data: ")) for event in events]


def add_delta(whole, delta):
    for key, value in delta.items():
        if isinstance(value, dict):
            add_delta(whole.setdefault(key, {}), value)
        elif whole.get(key) is None or key == "index":
            whole[key] = value
        elif value is not None:
            whole[key] += value


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def join_calls(message):
    """A call that turned out to be text leaves arguments that are no JSON, and that text."""
    calls = {}
    for delta in message.pop("tool_calls"):
        assert delta["index"] == len(calls) - ("id" not in delta)
        add_delta(calls.setdefault(delta.pop("index"), {}), delta)
    whole = [call for call in calls.values() if is_json(call["function"]["arguments"])]
    assert len(whole) == len(calls) or message["content"]
    if whole:
        message |= {"tool_calls": whole, "content": message["content"] or None}


def join_chunks(chunks):
    """The choices that a stream adds up to, in the form of a whole response's."""
    choices = {}
    for chunk in chunks:
        for choice in chunk["choices"]:
            whole = choices.setdefault(choice["index"], {})
            assert not whole.get("finish_reason")
            add_delta(whole, {"message" if key == "delta" else key: value for key, value in choice.items()})
    for choice in choices.values():
        if "tool_calls" in choice.get("message", {}):
            join_calls(choice["message"])
    return [choices[index] for index in range(len(choices))]


class Client:
    def __init__(self, port, key=None, address="127.0.0.1"):
        self.port, self.source = port, (address, 0)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, HANG_SECONDS, self.source)

    def send(self, path, body=None, method=None, headers=None):
        """The response, with its body read into `data`."""
        connection = self.connect()
        try:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request(
                method or ("GET" if body is None else "POST"), path, data, self.headers | (headers or {})
            )
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def begin(self, body, path=COMPLETIONS):
        """A socket on which a request has been sent."""
        data = json.dumps(body).encode()
        raw = socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS, self.source)
        headers = self.headers | {"Host": "localhost", "Content-Length": len(data)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        raw.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data)
        return raw

    def ask(self, **body):
        """A whole response, or the chunks of a stream."""
        response = self.send(CHAT if "messages" in body else COMPLETIONS, body)
        assert response.status == 200, response.data
        assert ("text/event-stream" if body.get("stream") else "application/json") in response.headers["Content-Type"]
        return read_events(response.data) if body.get("stream") else json.loads(response.data)

    def choices(self, **body):
        answer = self.ask(**body)
        return join_chunks(answer) if body.get("stream") else answer["choices"]

    def both_ways(self, **body):
        whole = self.choices(**body)
        assert self.choices(**body, stream=True) == whole
        return whole

    def replies(self, requests, at_once):
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(lambda body: self.choices(**body), requests))

    def refusal(self, path, body, status=400, **options):
        response = self.send(path, body, **options)
        assert response.status == status, response.data
        error = json.loads(response.data)["error"]
        assert set(error) == {"message", "type", "param", "code"} and "; " in error["message"]
        return error

    def metric(self, name):
        found = re.search(rf"^lockstep_{re.escape(name)} (\S+)$", self.send("/metrics").data.decode(), re.MULTILINE)
        return float(found[1]) if found else 0


class Server(Client):
    """On leaving a `with`, it must end cleanly on SIGTERM, with nothing unusual said. `log` has its lines so far."""

    def __init__(self, model, *options, program=PROGRAM, reads_log=True, **popen):
        command = [program, "serve", model, "--port", "0", *map(str, options)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen)
        self.greeting = self.process.stderr.readline()
        found = re.search(r"at http://127\.0\.0\.1:(\d+)/v1$", self.greeting)
        assert found, self.greeting
        super().__init__(int(found[1]))
        self.ending, self.log = False, []
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        if reads_log:
            self.reader.start()

    def read_log(self):
        for line in self.process.stderr:
            self.log.append(line.rstrip("\n"))

    def terminate(self):
        if not self.ending:
            self.process.terminate()
        self.ending = True

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill() if failure else self.terminate()
        self.process.wait(HANG_SECONDS)
        self.reader.join() if self.reader.ident else self.read_log()
        self.process.stderr.close()
        unusual = "\n".join(line for line in self.log if not USUAL_LINE.match(line))
        print(unusual)
        assert failure or (self.process.returncode == 0 and not unusual)


def mixed_requests(count, seed=1, longest=600):
    """Seeded requests of every kind. Many start alike, and many repeat themselves, as real ones do."""
    rng = random.Random(seed)

    def words(length):
        return " ".join(rng.choices(["the", "lock", "step", "é", "42", "and", "\n", "of", "kernel"], k=length // 4))

    openings = [words(rng.randrange(longest // 2)) for _ in range(6)]
    for index in range(count):
        text = rng.choice(openings) + words(rng.randrange(4, longest // 2))
        body = {"seed": index, "max_tokens": rng.choice([1, 8, 30, 70]), "temperature": rng.choice([0, 0, 0.3, 1])}
        extras = {"top_p": 0.9, "top_k": 20, "n": 2, "stop": ["e ", " 30"], "frequency_penalty": 0.5, "stream": True}
        body |= {key: value for key, value in extras.items() if rng.random() < 0.2}
        scored = index % 3 > 0
        if index % 2:
            yield body | {
                "messages": [{"role": "user", "content": text}],
                "logprobs": scored,
                "top_logprobs": 2 * scored,
            }
        else:
            yield body | {"prompt": text, "logprobs": 3 if scored else None, "echo": index % 10 == 4}
