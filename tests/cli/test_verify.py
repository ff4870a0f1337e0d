import os
import platform
import re
from itertools import product
from typing import NamedTuple

import pytest
import tiny_folder
import tiny_gguf
from program import TINY, call, device_names, failure, output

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


def software_devices():
    return [line.split()[0] for line in output("devices").splitlines() if line.endswith("software (slow)")]


def checked_devices():
    return [name for name in device_names()[1:] if name not in software_devices()]


def verify(*arguments):
    """The runs, which must agree."""
    text = output("verify", *arguments)
    runs = parse(text)
    assert {run.digest for run in runs} == {runs[0].digest}
    assert text.endswith(f"ok: all {len(runs)} runs give {runs[0].digest}\n")
    return runs


def check_coverage(runs, device, pairs):
    """The device ran with every thread count and batch size, in every pairing if `pairs`, and in a shared pass."""
    threads = THREADS if device.startswith("cpu") else [0]
    alone = {(run.threads, run.batch) for run in runs if run.device == device and not run.shared}
    assert {count for count, _ in alone} >= set(threads) and {batch for _, batch in alone} >= set(BATCHES)
    assert not pairs or alone >= set(product(threads, BATCHES))
    assert any(run.device == device and run.shared for run in runs)


@pytest.mark.long
def test_every_device_gives_the_pinned_digests_past_512_tokens():
    text = output("verify")
    assert re.search(r"^ok: all \d+ runs match the digests of numerics version \d+\n\Z", text, re.MULTILINE)
    fast_devices = set(checked_devices()) - {"cpu:portable"}
    lengths = {}
    for section in text.split("shape:")[1:]:
        name, tokens = re.match(r"\S+:(\S+): (\d+) tokens", section).groups()
        lengths[name] = max(lengths.get(name, 0), int(tokens))
        runs = parse(section)
        assert runs[0].device == "cpu:portable" and len({run.digest for run in runs}) == 1
        for device in fast_devices:
            check_coverage(runs, device, pairs=False)
    formats = failure("info", "shape:tiny-llama:none").rpartition(" one of ")[2].split(", ")
    assert set(lengths) == set(formats) and len(formats) >= 19
    families = {"llama", "bitnet", "qwen2", "qwen3", "gemma3", "gpt2", "qwen3.5", "gpt-oss"}
    families |= {"qwen3-moe", "qwen3.5-moe", "mistral", "smollm3", "phi3", "gemma4", "gemma4-moe", "bonsai-2"}
    families |= {"bert", "reranker", "qwen3-embedding"}
    assert set(re.findall(r"shape:tiny-([^:]+):", text)) == families
    assert all(lengths[name] > 512 for name in ("q4_0", "q8_0", "f16", "i2_s"))


OTHER_SHAPES = ("tiny-llama:q8_0", "tiny-llama:f16", "tiny-bitnet:i2_s")


@pytest.mark.parametrize("shape", ["tiny-llama:q4_0", *(pytest.param(s, marks=pytest.mark.long) for s in OTHER_SHAPES)])
def test_a_small_model_gets_every_pairing_on_every_device(shape):
    runs = verify(f"shape:{shape}", "--tokens", 22)
    for device in checked_devices():
        check_coverage(runs, device, pairs=True)


@pytest.mark.long
def test_one_device_gets_every_pairing_at_the_default_length():
    last = [name for name in checked_devices() if name != "cpu:portable"][-1]
    reference, *runs = verify(TINY, "--device", last)
    assert reference.device == "cpu:portable" and len({run.device for run in runs}) == 1
    check_coverage([reference, *runs], runs[0].device, pairs=True)


@pytest.mark.parametrize("size", [32, 96, 128])
def test_devices_agree_on_the_other_sizes_of_a_delta_net(tmp_path, size):
    files = tiny_folder.files("qwen3_5_text", linear_key_head_dim=size, linear_value_head_dim=size)
    runs = verify(tiny_folder.write(tmp_path, files), "--tokens", 12, "--threads", 2, "--batch", 5)
    assert {run.device for run in runs} >= set(checked_devices())


def test_absent_devices_are_listed(model):
    text = output("verify", model, "--tokens", 4)
    x86 = ("cpu:avx2", "cpu:avxvnni", "cpu:avx512bw", "cpu:avx512")
    kinds = x86 if platform.machine() == "x86_64" else ("cpu:neondot", "cpu:i8mm")
    for kind in (*kinds, "cuda", "vulkan"):
        present = any(f"{name}:".startswith(f"{kind}:") for name in device_names())
        assert (f"not checked: no {kind} device" in text) != present


def test_a_software_device_is_left_out_unless_it_is_named(model):
    if not software_devices():
        pytest.skip("there is no software device")
    text = output("verify", model, "--tokens", 4)
    for name in software_devices():
        assert f"not checked: {name} is a software device" in text
        assert name not in {row.device for row in parse(text)}


def test_a_report_has_the_machine_the_devices_and_timings_in_place_of_rows(model):
    text = output("verify", model, "--tokens", 8, "--report")
    assert text.startswith(f"{output('--version').strip()} on {platform.system()} {platform.release()}")
    for name in set(checked_devices()) - {"cpu:portable"}:
        assert f"\n{name} is " in text
    assert re.search(rf" on {checked_devices()[0]}: .*\nprefill +8 tokens .*\ndecode +8 tokens ", text)
    assert not parse(text) and re.search(r"\nok: all \d\d+ runs give \w+\n\Z", text)
    if "no cuda device" in text:
        assert "is present\n  device 'cuda' is absent: " in text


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
    norm = weights["output_norm.weight"]
    norm.values = [3e38] * len(norm.values)  # finite, so that the model loads
    assert "gives logits that are not finite" in failure("verify", variant(weights=weights))


@needs_faulty
@pytest.mark.parametrize("options", [(), ("--device", "cpu:faulty", "--batch", 7), ("--batch", 1, "--threads", 2)])
def test_one_flipped_bit_is_found_and_placed(options):
    line = failure("verify", "shape:tiny-llama:f16", "--tokens", 16, *options, program=FAULTY)
    assert "on cpu:faulty" in line
    assert re.search(r"first at operation \d+, \S*gate_up", line)


@needs_faulty
def test_a_report_places_a_difference_on_standard_output():
    result = call("verify", "shape:tiny-llama:f16", "--tokens", 16, "--report", "--batch", 7, program=FAULTY)
    assert result.returncode == 1
    assert re.search(r"^  cpu:faulty .* DIFFERS$", result.stdout, re.MULTILINE)
    assert re.search(r"^cpu:faulty differs first at operation \d+, \S*gate_up", result.stdout, re.MULTILINE)
