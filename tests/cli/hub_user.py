"""A small model's files for the mock hub, and someone who downloads them."""

import json
import math
import os
import signal
import subprocess
import time

from mock_hub import REPO, Fault
from program import HANG_SECONDS, PROGRAM, succeed
from tiny_gguf import byte_spellings

MODEL = f"hf:{REPO}"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
CUT = 100_000

WIDTH, VOCABULARY = 128, 1024
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": True,
}
PROJECTIONS = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
SHAPES = {
    "model.embed_tokens.weight": [VOCABULARY, WIDTH],
    "model.norm.weight": [WIDTH],
    "model.layers.0.input_layernorm.weight": [WIDTH],
    "model.layers.0.post_attention_layernorm.weight": [WIDTH],
    **{f"model.layers.0.{name}.weight": [WIDTH, WIDTH] for name in PROJECTIONS},
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
TOKENIZER = {
    "pre_tokenizer": BYTE_LEVEL,
    "decoder": BYTE_LEVEL,
    "model": {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(byte_spellings())}, "merges": []},
}


def as_json(value):
    return json.dumps(value).encode()


def safetensors(names=SHAPES, seed=0, header_size=100_000):
    """The header is padded, by default enough for the file to be given a progress bar."""
    pattern = bytes((seed + 1) * i % 61 for i in range(4 * WIDTH))  # small finite floats
    header, data = {}, b""
    for name in names:
        tensor = pattern * (math.prod(SHAPES[name]) // WIDTH)
        header[name] = {"dtype": "F32", "shape": SHAPES[name], "data_offsets": [len(data), len(data) + len(tensor)]}
        data += tensor
    return header_size.to_bytes(8, "little") + as_json(header).ljust(header_size) + data


SMALL = {
    "config.json": as_json(CONFIG),
    "generation_config.json": b"{}",
    "tokenizer.json": as_json(TOKENIZER),
    "tokenizer_config.json": b"{}",
}
WHOLE = SMALL | {WEIGHTS: safetensors()}
UPDATED = SMALL | {"generation_config.json": b"{ }", WEIGHTS: safetensors(seed=1)}
UNWANTED = {"README.md": b"hello", "pytorch_model.bin": b"pickle", "onnx/model.safetensors": b"other"}


class User:
    """Runs the program against one hub and one cache, whatever the real environment says."""

    def __init__(self, hub, home):
        self.hub, self.home = hub, home
        self.folder = home / "hf" / "lockstep" / REPO
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))}
        self.env.pop("HUGGINGFACE_HUB_CACHE", None)
        self.env |= {"HF_ENDPOINT": hub.url(), "HF_HOME": str(home / "hf"), "HOME": str(home), "no_proxy": "*"}

    def start(self, *arguments, stderr=subprocess.PIPE, **options):
        command = [PROGRAM, *(arguments or ("info", MODEL))]
        options |= {"env": self.env, "cwd": self.home, "text": True}
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, **options)

    def succeeds(self, *arguments):
        return finish(self.start(*arguments), 0)

    def output(self, *arguments):
        return succeed(*arguments, env=self.env, cwd=self.home).stdout

    def fails(self, *arguments, **options):
        """Returns the message, having checked that it is one line of the form "cause; way out"."""
        lines = finish(self.start(*arguments, **options), 1).splitlines()
        (message,) = [line for line in lines if not line.startswith(("downloading ", "resuming "))]
        assert "; " in message
        return message

    def cached(self, commit=None):
        root = self.folder / (commit or self.hub.head)
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def parts(self):
        return list(self.folder.glob("parts/*"))

    def start_and_hang(self, *arguments):
        """Returns a process that has written the first CUT bytes of the weights, and is waiting for more."""
        self.hub.faults[WEIGHTS] = [Fault(cut=CUT, hang=True)]
        process = self.start(*arguments)
        deadline = time.monotonic() + HANG_SECONDS
        while not self.hub.hanging.is_set() or [part.stat().st_size for part in self.parts()] != [CUT]:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        return process

    def interrupt(self, *arguments):
        process = self.start_and_hang(*arguments)
        process.kill()
        finish(process, -signal.SIGKILL)


def finish(process, status):
    try:
        errors = process.communicate(timeout=HANG_SECONDS)[1]
    finally:
        process.kill()
    assert process.returncode == status, errors
    return errors
