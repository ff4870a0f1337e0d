"""Logits from the program and from transformers, and the error between them."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROGRAM = Path(os.environ.get("LOCKSTEP", Path(__file__).parents[2] / "build" / "lockstep")).resolve()
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
POSITIONS = 256
FLOAT_TOLERANCE = 0.01
# Block formats also round activations to int8. Doing that in transformers moves a random Llama's logits by up to 3.5%.
BLOCK_TOLERANCE = 0.05
# A ternary model rounds them in both programs, which turns any last-bit difference into a few percent.
TERNARY_TOLERANCE = 0.10


def lockstep(*arguments):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def our_logits(model, ids, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits.npy"
        lockstep("logits", model, "--ids", ",".join(map(str, ids)), "--out", path, *options)
        return np.load(path).astype(np.float64)


@functools.cache
def pretrained(name):
    return AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def their_logits(model, ids):
    with torch.no_grad():
        return model.eval()(torch.tensor([ids])).logits[0].double().numpy()


def errors(got, want):
    """|got - want| / |want| in the L2 norm, for each position. Take .max(), which a NaN does not pass."""
    assert got.shape == want.shape
    return np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)


def summary(each):
    return f"worst error {each.max():.3%}, median {np.median(each):.3%}"
