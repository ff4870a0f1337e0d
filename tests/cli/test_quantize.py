"""`quantize`: what it writes runs as its source does, and a failure loses nothing."""

import fcntl
import os
import resource
import signal
import struct
import subprocess

import pytest
import tiny_gguf
from program import PROGRAM, bad_usage, describe, failure, output, read_npy, succeed, wait_until_open

IDS = ",".join(str(7 * i % 250) for i in range(40))


def digest(model, *options):
    return output("logits", model, "--ids", IDS, *options)


def quantize(model, path, quant, *options):
    assert output("quantize", model, path, "--quant", quant, "--force", *options) == ""
    return path


def error(model, reference, tmp_path):
    """Of the logits, in the L2 norm at the worst position."""
    rows = []
    for path in (model, reference):
        digest(path, "--out", tmp_path / "logits.npy")
        rows.append(read_npy((tmp_path / "logits.npy").read_bytes()))
    return max(
        (sum((a - b) ** 2 for a, b in zip(got, want, strict=True)) / sum(b * b for b in want)) ** 0.5
        for got, want in zip(*rows, strict=True)
    )


@pytest.mark.parametrize("quant", ["q8_0", "q4_0", "f16", "f32"])
@pytest.mark.parametrize("family", ["llama", "bitnet", "qwen2", "qwen3", "gemma3", "gpt2"])
def test_a_file_has_the_bits_of_quantizing_at_load(family, quant, tmp_path):
    source = f"shape:tiny-{family}:bf16"
    assert digest(quantize(source, tmp_path / "out.gguf", quant)) == digest(source, "--quant", quant)


def test_the_bytes_do_not_depend_on_the_threads(tmp_path):
    files = [quantize("shape:tiny-llama:f32", tmp_path / f"{n}.gguf", "q4_0", "--threads", n) for n in (1, 3)]
    assert files[0].read_bytes() == files[1].read_bytes()


def test_a_gguf_keeps_its_tokenizer_template_and_row_order(model, variant, tmp_path):
    small = quantize(model, tmp_path / "small.gguf", "q8_0")
    assert succeed("run", small, "-p", "Hello").stdout == tiny_gguf.REPLY + "\n"
    source = variant(weights=tiny_gguf.random_tensors())
    assert digest(quantize(source, small, "q4_0")) == digest(source, "--quant", "q4_0")


def test_ternary_weights_pass_between_formats(tmp_path):
    source = "shape:tiny-qwen3:i2_s"
    i2_s = quantize(source, tmp_path / "i2_s.gguf", "i2_s")
    assert digest(i2_s) == digest(source)
    # TQ2_0 rounds the scale to f16. From there on nothing more is lost.
    tq2_0 = quantize(i2_s, tmp_path / "tq2_0.gguf", "tq2_0")
    assert describe(tq2_0)["formats"] == "tq2_0, f16"
    assert error(tq2_0, source, tmp_path) < 0.05
    floats = quantize(tq2_0, tmp_path / "f16.gguf", "f16")
    again = quantize(quantize(floats, i2_s, "i2_s"), tmp_path / "again.gguf", "tq2_0")
    assert again.read_bytes() == tq2_0.read_bytes()


@pytest.mark.parametrize("kind", ["q4_1", "q5_0", "q2_0", "q2_k", "q3_k", "q4_k", "q6_k", "iq4_xs", "iq2_s", "tq1_0"])
def test_quantized_weights_can_be_widened(kind, tmp_path):
    source = f"shape:tiny-qwen3:{kind}"
    assert error(quantize(source, tmp_path / "f16.gguf", "f16"), source, tmp_path) < 0.05


@pytest.mark.parametrize(
    ("quant", "number"), [("f32", 0), ("f16", 1), ("q4_0", 2), ("q8_0", 7), ("tq2_0", 37), ("i2_s", 40)]
)
def test_the_file_type_is_the_one_that_peers_know(quant, number, tmp_path):
    source = "shape:tiny-qwen3:i2_s" if "2_" in quant else "shape:tiny-qwen3:f16"
    output("quantize", source, tmp_path / "out.gguf", "--quant", quant)
    assert b"general.file_type" + struct.pack("<II", 4, number) in (tmp_path / "out.gguf").read_bytes()


def test_the_head_has_its_own_type(tmp_path):
    tied = quantize("shape:tiny-bitnet:i2_s", tmp_path / "tied.gguf", "i2_s", "--head", "q8_0")
    assert describe(tied)["formats"] == "i2_s, q8_0"
    apart = quantize("shape:tiny-llama:f32", tmp_path / "apart.gguf", "q8_0", "--head", "f16")
    assert describe(apart)["formats"] == "q8_0, f16"


def test_a_failure_leaves_the_old_file(tmp_path):
    out = tmp_path / "out.gguf"
    out.write_bytes(b"old")
    assert "not ternary" in failure("quantize", "shape:tiny-qwen3:f16", out, "--quant", "i2_s", "--force")
    assert "choose i2_s" in failure("quantize", "shape:tiny-bitnet:i2_s", out, "--quant", "tq2_0", "--force")
    assert "does not exist" in failure("quantize", tmp_path / "absent.gguf", out, "--quant", "f16", "--force")
    assert "model itself" in failure("quantize", out, out, "--quant", "f16", "--force")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    line = failure("quantize", "shape:tiny-llama:f32", out, "--quant", "f16", "--force", preexec_fn=fill_the_disk)
    assert "cannot write" in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def start_slowly(out, *options):
    command = [PROGRAM, "quantize", "shape:smollm2-135m:f16", out, "--quant", "q8_0", "--threads", "1", *options]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_until_open(process, out.parent)
    return process


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_WRONLY | os.O_TMPFILE))
    except (AttributeError, OSError):
        return False
    return True


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_leaves_the_old_file_and_no_part(tmp_path, how):
    out = tmp_path / "out.gguf"
    out.write_bytes(b"old")
    with start_slowly(out, "--force") as process:
        process.send_signal(how)
    assert process.returncode == -how
    if not has_unnamed_files(tmp_path):  # the part stays until the next command
        failure("quantize", "absent.gguf", tmp_path / "next.gguf", "--quant", "f16")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_only_abandoned_parts_of_its_own_are_removed(tmp_path):
    abandoned, in_use = (tmp_path / f"lockstep-unfinished-1-{pid}.part" for pid in (1, 2))
    foreign = tmp_path / "out.gguf.1.part"
    for path in (abandoned, in_use, foreign):
        path.write_bytes(b"part")
    with open(in_use) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        out = quantize("shape:tiny-llama:f32", tmp_path / "out.gguf", "f16")
    assert set(tmp_path.iterdir()) == {in_use, foreign, out}


@pytest.mark.parametrize("kind", ["model", "text", "link", "hard link", "broken link"])
def test_no_file_is_replaced_without_force(model, tmp_path, kind):
    old, out = tmp_path / "old", tmp_path / "out.gguf"
    content = b"notes" if kind == "text" else model.read_bytes()
    old.write_bytes(content)
    if kind == "hard link":
        out.hardlink_to(old)
    elif "link" in kind:
        out.symlink_to("old" if kind == "link" else "absent")
    else:
        out = old
    before = out.lstat().st_ino
    assert "--force" in failure("quantize", model, out, "--quant", "f16")
    assert old.read_bytes() == content and out.lstat().st_ino == before
    assert describe(quantize(model, out, "f16"))["formats"] == "f16"
    assert set(tmp_path.iterdir()) == {old, out}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    out = tmp_path / "out.gguf"
    with start_slowly(out) as process:
        out.write_bytes(b"new")
        assert "would be lost" in process.communicate()[1]
    assert process.returncode == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@pytest.mark.parametrize(
    ("model", "out"),
    [("", "model.safetensors"), ("", "config.json"), ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf")],
)
def test_no_file_of_the_model_is_replaced_even_by_force(tmp_path, model, out):
    (tmp_path / out).write_bytes(b"old")
    assert "model itself" in failure("quantize", tmp_path / model, tmp_path / out, "--quant", "f16", "--force")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_bad_usage():
    assert "file to write" in bad_usage("quantize", "a.gguf", "--quant", "f16")
    assert "--quant" in bad_usage("quantize", "a.gguf", "b.gguf")
    assert "c.gguf" in bad_usage("quantize", "a.gguf", "b.gguf", "c.gguf", "--quant", "f16")
