import math
import os
import re
from itertools import product
from typing import NamedTuple

import pytest
import tiny_gguf
from program import TINY, device_names, failure, output

ROW = re.compile(r"^  (\S+) +(?:threads (\d+))? +batch (\d+) +(shared)? +([0-9a-f]{16})$", re.MULTILINE)
THREADS = [1, 2, 3, 16]
BATCHES = [1, 7, 512]
FAULTY = os.environ.get("LOCKSTEP_FAULTY")
needs_faulty = pytest.mark.skipif(not FAULTY, reason="LOCKSTEP_FAULTY does not name the build with a faulty device")


class Run(NamedTuple):
    device: str
    threads: int  # 0 on a GPU
    batch: int
    shared: bool
    digest: str


def parse(text):
    return [
        Run(device, int(threads or 0), int(batch), bool(shared), digest)
        for device, threads, batch, shared, digest in ROW.findall(text)
    ]


def verify(*arguments):
    """The runs, which must agree."""
    text = output("verify", *arguments)
    runs = parse(text)
    assert {run.digest for run in runs} == {runs[0].digest}
    assert text.endswith(f"ok: all {len(runs)} runs give {runs[0].digest}\n")
    return runs


@pytest.mark.parametrize("shape", ["tiny-llama:q4_0", "tiny-llama:q8_0", "tiny-llama:f16", "tiny-bitnet:i2_s"])
def test_one_digest_everywhere(shape):
    runs = verify(f"shape:{shape}", "--tokens", 520)
    for device in device_names()[1:]:
        alone = {(run.threads, run.batch) for run in runs if run.device == device and not run.shared}
        assert alone >= set(product(THREADS if device.startswith("cpu") else [0], BATCHES))
        assert any(run.device == device and run.shared for run in runs)


def test_built_in_models_match_their_pinned_digests():
    text = output("verify")
    assert len({run.digest for run in parse(text)}) == text.count("shape:") == 6
    assert re.search(r"^ok: all \d+ runs match the digests of numerics version \d+\n\Z", text, re.MULTILINE)


def test_absent_devices_are_listed(model):
    text = output("verify", model, "--tokens", 4)
    for kind in ("cpu:avx2", "cpu:avx512", "cuda"):
        present = any(name.startswith(kind) for name in device_names())
        assert (f"not checked: no {kind} device" in text) != present


def test_the_default_length_fits_the_context(model):
    assert f": {tiny_gguf.CONTEXT} tokens\n" in output("verify", model, "--threads", 1)
    assert ": 5 tokens\n" in output("verify", model, "--threads", 1, "--context", 5)


def test_the_digest_depends_on_the_length_and_the_weights():
    quick = ("shape:tiny-llama:f16", "--threads", 1, "--batch", 4)
    variants = [("--tokens", 4), ("--tokens", 5), ("--tokens", 4, "--quant", "q8_0")]
    assert len({verify(*quick, *options)[0].digest for options in variants}) == len(variants)


def test_options_narrow_the_runs():
    runs = verify(TINY, "--tokens", 16, "--device", "cpu:portable", "--threads", 2, "--batch", 3)
    assert [run[:4] for run in runs] == [("cpu:portable", 2, 3, False), ("cpu:portable", 2, 3, True)]


def test_a_batch_too_small_to_share_is_said_so():
    assert "not checked: passes shared" in output("verify", TINY, "--tokens", 4, "--batch", 2)


def test_non_finite_logits_fail(variant):
    weights = tiny_gguf.tensors()
    weights["output.weight"].values[0] = math.nan
    assert "not finite" in failure("verify", variant(weights=weights))


@needs_faulty
@pytest.mark.parametrize("options", [(), ("--device", "cpu:faulty", "--batch", 7), ("--batch", 1, "--threads", 2)])
def test_one_flipped_bit_is_found_and_placed(options):
    line = failure("verify", "shape:tiny-llama:f16", "--tokens", 16, *options, program=FAULTY)
    assert "on cpu:faulty" in line
    assert re.search(r"first at operation \d+, \S*gate_up", line)
