"""Bad input gives exit status 1 and one line that names the cause and the way out."""

import os
from pathlib import Path

import pytest
import tiny_gguf
from program import TINY, TINY_CONTEXT, failure

LOADERS = [("run", "-p", "a"), ("logits", "--ids", 1), ("verify",), ("bench", "-p", 1, "-n", 1), ("info",)]
READERS = [*LOADERS, ("tokenize", "-p", "a")]


def each(commands):
    return pytest.mark.parametrize("command", commands, ids=lambda command: command[0])


@each(READERS)
def test_missing_file(command, tmp_path):
    assert "absent.gguf does not exist" in failure(*command, tmp_path / "absent.gguf")


@each(READERS)
def test_foreign_file(command, tmp_path):
    path = tmp_path / "notes.gguf"
    path.write_text("These are not the weights you are looking for.\n")
    assert "not a GGUF file" in failure(*command, path)


@each(READERS)
def test_folder_without_a_model(command, tmp_path):
    assert str(tmp_path) in failure(*command, tmp_path)


@each(LOADERS)
@pytest.mark.parametrize("kept", [10, 1000, 50_000, -1])
def test_cut_file(command, kept, model, tmp_path):
    path = tmp_path / "part.gguf"
    path.write_bytes(model.read_bytes()[:kept])
    assert "part.gguf is cut" in failure(*command, path)


@each(LOADERS)
def test_unknown_tensor_type(command, variant):
    weights = tiny_gguf.tensors()
    weights["blk.0.ffn_up.weight"].kind = 99
    line = failure(*command, variant(weights=weights))
    assert "blk.0.ffn_up.weight" in line and "99" in line


@each(LOADERS)
def test_unknown_architecture(command, variant):
    line = failure(*command, variant(keys=tiny_gguf.metadata("mamba")))
    assert "mamba" in line and "llama" in line


@each(LOADERS)
def test_missing_tensor(command, variant):
    weights = tiny_gguf.tensors()
    del weights["blk.0.attn_k.weight"]
    assert "blk.0.attn_k.weight" in failure(*command, variant(weights=weights))


@pytest.mark.parametrize("place", ["general.architecture", "tokenizer.ggml.pre", "tokenizer.chat_template", "tensor"])
def test_metadata_puts_no_control_code_in_a_message(place, variant):
    codes = "\x1b]0;title\x07\r\x9b2J\x7fXX"
    keys, weights = tiny_gguf.metadata(), tiny_gguf.tensors()
    if place == "tensor":
        weights[codes] = tiny_gguf.Tensor((1,), [0.0], kind=999)
    else:
        keys[place] = f"{{{{ raise_exception('{codes}') }}}}"
    path = variant(keys, weights)
    if place != "tokenizer.chat_template":  # which would be refused for not being UTF-8
        path.write_bytes(path.read_bytes().replace(b"\x7fXX", b"\x7f\x9bX"))
    assert "title" in failure("run", path, "-p", "a")  # which also checks that the line is printable


@pytest.mark.parametrize(("shape", "named"), [("shape:huge:q4_0", "huge"), ("shape:tiny-llama:q3", "q3")])
def test_unknown_shape(shape, named):
    assert named in failure("info", shape)


def test_the_list_of_shapes_is_whole():
    real, tiny = (failure("info", f"shape:{name}:q4_0").split(" one of ")[1].split(", ") for name in ("huge", "tiny"))
    assert (real[0], real[-2], real[-1]) == ("llama-3.2-1b", "qwen3-30b-a3b", "or tiny-FAMILY")
    assert (tiny[0], tiny[-1]) == ("tiny-llama", "tiny-qwen3-moe")


def test_an_unknown_shape_is_named_before_its_tokenizer_is_made():
    assert "no known shape" in failure("run", "shape:tiny-lama:q4_0", "-p", "a")


@each(LOADERS)
@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_absent_device(command, device, model):
    assert device in failure(*command, model, "--device", device)


@each(LOADERS)
def test_the_device_is_checked_before_a_download(command, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    assert "abacus" in failure(*command, "hf:owner/name", "--device", "abacus", env=offline)


def test_prompt_longer_than_the_context(model):
    line = failure("run", model, "--raw", "-p", "x" * tiny_gguf.CONTEXT)
    assert f"{tiny_gguf.CONTEXT + 1} tokens" in line and f"holds {tiny_gguf.CONTEXT}" in line


def test_the_prompt_is_checked_before_the_weights(variant):
    line = failure("run", variant(weights={}), "--raw", "-p", "x" * 8, "--context", 8)
    assert "9 tokens" in line and "raise --context" in line


@pytest.mark.parametrize(
    "command",
    [
        ("logits", "--ids", ",".join("1" * (TINY_CONTEXT + 1))),
        ("bench", "--depth", TINY_CONTEXT, "-p", 1, "-n", 0),
        ("verify", "--tokens", TINY_CONTEXT + 1),
    ],
    ids=lambda command: command[0],
)
def test_more_tokens_than_the_context(command):
    assert f"{TINY_CONTEXT + 1} tokens" in failure(*command, TINY)
    assert "holds 100" in failure(*command, TINY, "--context", 100)


@each(LOADERS[:-1])
def test_context_beyond_the_models_limit(command, model):
    assert f"limit of {tiny_gguf.CONTEXT}" in failure(*command, model, "--context", tiny_gguf.CONTEXT + 1)


@each(READERS)
def test_closed_pipe(command, model):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        assert "cannot write to standard output" in failure(*command, model, stdout=pipe)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@each([("devices",), ("--version",), ("--help",), ("run", "--help")])
def test_full_disk(command):
    with open("/dev/full", "wb") as full:
        assert "No space left" in failure(*command, stdout=full)
