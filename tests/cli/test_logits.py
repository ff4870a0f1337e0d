import os
import re
import resource
import signal
import subprocess
import sys

import pytest
import tiny_gguf
from program import (
    PROGRAM,
    TINY,
    TINY_VOCABULARY,
    bad_usage,
    device_names,
    failure,
    output,
    read_npy,
    succeed,
    wait_until_open,
)

IDS = ",".join(str(i * 37 % TINY_VOCABULARY) for i in range(20))
OLD = b"\x93NUMPY and more"


def digest(*options, ids=IDS):
    return output("logits", TINY, "--ids", ids, *options)


@pytest.fixture
def old(tmp_path):
    """A file that --out would replace, alone in its folder."""
    path = tmp_path / "logits.npy"
    path.write_bytes(OLD)
    return path


def assert_untouched(old):
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == OLD


def test_the_digest_depends_on_the_ids_alone():
    want = digest()
    assert re.fullmatch(r"[0-9a-f]{16}\n", want)
    assert digest(ids="1" + IDS) != want
    for options in [("--batch", 1), ("--batch", 7), ("--threads", 3), ("--context", 20)]:
        assert digest(*options) == want
    for device in device_names():
        assert digest("--device", device) == want


def test_ids_from_a_file():
    assert output("logits", TINY, "-f", "-", stdin=b" 1, 2\r\n3\t4 ,5\n") == digest(ids="1,2,3,4,5")


@pytest.mark.parametrize("ids", ["", "1,,2", "1,", ",1", "-1", "1.5", "a", "1;2", str(2**31), "9" * 100])
def test_malformed_ids(ids):
    assert "--ids takes" in bad_usage("logits", TINY, "--ids", ids)
    assert "not a token id" in failure("logits", TINY, "-f", "-", stdin=ids.encode())


def test_a_nul_does_not_end_the_ids():
    assert "item 2" in failure("logits", TINY, "-f", "-", stdin=b"1\x002")


def test_id_outside_the_vocabulary():
    assert f"0 to {TINY_VOCABULARY - 1}" in failure("logits", TINY, "--ids", f"1,{TINY_VOCABULARY}")


def test_out_holds_every_position_in_order(model, old):
    old.chmod(0o640)
    output("logits", model, "--ids", ",".join(map(str, b"abcab")), "--batch", 2, "--out", old)
    rows = read_npy(old.read_bytes())
    assert len(rows[0]) == tiny_gguf.VOCABULARY
    assert bytes(row.index(max(row)) for row in rows) == b"bcabc"
    assert list(old.parent.iterdir()) == [old]
    assert old.stat().st_mode & 0o777 == 0o640


def test_out_follows_a_link(old):
    link = old.with_name("link.npy")
    link.symlink_to(old)
    assert digest("--out", link) == digest()
    assert link.is_symlink() and len(read_npy(old.read_bytes())) == 20


def test_out_replaces_no_other_kind_of_file_without_force(variant, tmp_path):
    model, ids = variant(), tmp_path / "ids.txt"
    ids.write_text("1,2")
    for out in (model, ids):
        before = out.read_bytes()
        assert "--force" in failure("logits", model, "-f", ids, "--out", out)
        assert out.read_bytes() == before
    output("logits", model, "-f", ids, "--out", ids, "--force")
    assert len(read_npy(ids.read_bytes())) == 2


def test_out_may_be_a_pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        digest("--out", path, ids="1")
        assert len(read_npy(reader.read())) == 1
    assert path.is_fifo()


def test_out_is_checked_before_the_model(tmp_path):
    for path in (tmp_path / "absent" / "logits.npy", f"{tmp_path}/absent/", tmp_path, ""):
        assert f"cannot write {path}:" in failure("logits", "absent.gguf", "--ids", 1, "--out", path)


def test_a_failed_run_keeps_the_old_file(old):
    failure("logits", TINY, "--ids", TINY_VOCABULARY, "--out", old)
    assert_untouched(old)


@pytest.mark.parametrize("ids", ["1", IDS], ids=["when flushed", "midway"])
def test_a_failed_write_keeps_the_old_file(old, ids):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "File too large" in failure("logits", TINY, "--ids", ids, "--out", old, preexec_fn=limit_file_size)
    assert_untouched(old)


def test_a_signal_keeps_the_old_file(old):
    slow = ["shape:tiny-llama:f32", "--ids", ",".join("1" * 2000), "--device", "cpu:portable", "--threads", "1"]
    with subprocess.Popen([PROGRAM, "logits", *slow, "--out", old]) as process:
        wait_until_open(process, old.parent)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert_untouched(old)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count resident memory in other units")
def test_a_thread_holds_only_the_memory_that_it_uses():
    def peak_kib(threads):
        command = [PROGRAM, "logits", TINY, "--ids", IDS, "--device", "cpu", "--threads", str(threads)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    assert peak_kib(256) - peak_kib(1) < 256 * 512


def test_logits_that_are_not_finite_are_a_failure(variant, tmp_path):
    weights = tiny_gguf.tensors()
    weights["output.weight"].values[: tiny_gguf.WIDTH] = [
        3e38 * x for x in weights["token_embd.weight"].values[: tiny_gguf.WIDTH]
    ]
    model = variant(weights=weights)
    assert "logits at position 0 are not finite" in failure("logits", model, "--ids", 0, "--out", tmp_path / "out.npy")
    assert list(tmp_path.iterdir()) == [model]


def test_quant_says_when_it_has_nothing_to_convert():
    assert "these stay q8_0" in succeed("logits", "shape:tiny-llama:q8_0", "--ids", 1, "--quant", "q4_0").stderr
