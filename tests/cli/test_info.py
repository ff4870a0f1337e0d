"""`info` and `devices`."""

import json
import re
import resource

import pytest
import tiny_folder
import tiny_gguf
from program import SANITIZED, TINY, bad_usage, call, describe, device_names, failure
from tiny_gguf import CONTEXT, VOCABULARY, WIDTH


def test_info(model):
    want = {
        "architecture": "llama",
        "formats": "f32",
        "layers": 1,
        "width": WIDTH,
        "vocabulary": VOCABULARY,
        "context_length": CONTEXT,
        "layer_parameters": 7 * WIDTH * WIDTH,
    }
    about = describe(model)
    assert {key: about[key] for key in want} == {key: str(value) for key, value in want.items()}
    assert about["device"].startswith("cpu:")


def test_info_shows_the_weights_as_loaded(model):
    assert describe(model, "--quant", "q8_0")["formats"] == "q8_0"
    assert describe("shape:tiny-bitnet:i2_s")["architecture"] == "bitnet"


def test_info_counts_the_memory_for_a_context():
    short, long = (describe(TINY, "--context", tokens, "--batch", 64) for tokens in (64, 1024))
    assert short["runs"] == "yes" and "split" not in short
    assert int(long["cache_bytes"]) == 1024 * int(long["cache_token_bytes"]) == 16 * int(short["cache_bytes"])
    assert int(long["memory_bytes"]) == sum(int(long[f"{part}_bytes"]) for part in ("weight", "work", "cache"))


@pytest.mark.skipif(SANITIZED, reason="the sanitizer needs more addresses than the limit leaves")
def test_info_loads_nothing_and_says_what_will_not_fit():
    limit = 4 << 30
    done = call(
        "info",
        "shape:qwen3-30b-a3b:q8_0",
        "--device=cpu",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    needed, free = re.search(r"runs +no: it needs (\d+) MiB on cpu:\w+, which has (\d+) MiB free", done.stdout).groups()
    assert 31_000 < int(needed) < 34_000 and int(free) < limit >> 20


def test_info_says_that_a_model_lacks_its_tokenizer(variant):
    keys = {key: value for key, value in tiny_gguf.metadata().items() if not key.startswith("tokenizer")}
    assert describe(variant(keys=keys))["runs"].startswith("only on token ids: ")


def reasons(path, *words):
    """Each of the words is in a line of its own, and there are no other lines."""
    done = call("info", path)
    lines = done.stderr.splitlines()
    assert done.returncode == 1 and len(lines) == len(words), done.stderr
    assert all(sum(word in line for line in lines) == 1 for word in words), done.stderr


def with_strange_types():
    weights = tiny_gguf.tensors()
    weights["token_embd.weight"].kind = 98
    weights["blk.0.ffn_up.weight"].kind = weights["blk.0.ffn_down.weight"].kind = 99
    return weights


def test_info_lists_every_unsupported_type_and_key(variant):
    keys = tiny_gguf.metadata() | {"llama.rope.scaling.type": "cubic", "llama.rope.twist": 2, "llama.loop_count": 3}
    path = variant(keys=keys, weights=with_strange_types())
    reasons(path, "type 98", "type 99", "cubic", "llama.rope.twist", "llama.loop_count")
    assert "type 98" in failure("logits", path, "--ids", 1)


def test_info_lists_the_types_beside_an_unknown_architecture(variant):
    reasons(variant(keys=tiny_gguf.metadata("mamba"), weights=with_strange_types()), "mamba", "type 98", "type 99")


def test_info_lists_every_extra_tensor(variant):
    weights = tiny_gguf.tensors()
    extras = ["blk.0.first.weight", "blk.0.second.weight", "blk.1.second.weight"]
    reasons(variant(weights=weights | dict.fromkeys(extras, weights["output_norm.weight"])), *extras[:2])


def test_info_lists_every_unsupported_key_and_type_of_a_folder(tmp_path):
    files = tiny_folder.files(
        hidden_act="swoosh", rope_twist=2, loop_count=3, rope_scaling={"rope_type": "dynamic", "factor": 2}
    )
    header = json.dumps({name: {"dtype": "C64", "shape": [1], "data_offsets": [0, 0]} for name in "ab"}).encode()
    files = {name: content for name, content in files.items() if "safetensors" not in name}
    files["model.safetensors"] = len(header).to_bytes(8, "little") + header
    tiny_folder.write(tmp_path, files)
    reasons(tmp_path, "dynamic", "swoosh", "rope_twist", "loop_count", "C64")


@pytest.mark.parametrize("size", ["8", "G", "0G", "-1G", "8 G", "1e3M", "8X", "1.2.3G", "9999999T"])
def test_a_size_needs_a_number_and_a_unit(size):
    assert "such as 8G" in bad_usage("info", TINY, "--gpu-memory", size)


@pytest.mark.parametrize("size", ["8G", "1.5gib", "512MB"])
def test_a_cap_means_nothing_to_the_cpu(size):
    assert "split" not in describe(TINY, "--device", "cpu", "--gpu-memory", size)


@pytest.mark.parametrize(("names", "cause"), [("cpu,", "no device ''"), ("cpu,tpu", "'tpu'"), ("cpu,cpu", "one CPU")])
def test_a_bad_list_of_devices_is_refused(names, cause):
    assert cause in failure("info", TINY, "--device", names)


def test_every_listed_device_opens():
    alias, *names = device_names()
    assert alias == "cpu" and "cpu:portable" in names
    assert [describe(TINY, "--device", name)["device"] for name in names] == names
