"""Runs the program as a user would, and checks the form that every outcome shares."""

import ast
import contextlib
import os
import struct
import subprocess
import time
from pathlib import Path

PROGRAM = Path(os.environ.get("LOCKSTEP", Path(__file__).parents[2] / "build" / "lockstep")).resolve()
SANITIZED = PROGRAM.exists() and b"__asan_init" in PROGRAM.read_bytes()
TINY = "shape:tiny-llama:q4_0"
TINY_VOCABULARY = 515
TINY_CONTEXT = 2048
HANG_SECONDS = 600


def call(*arguments, program=PROGRAM, stdin=b"", stdout=subprocess.PIPE, **options):
    """Returns the finished process, with its output as text and its line ends untouched."""
    done = subprocess.run(
        [program, *map(str, arguments)],
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        timeout=HANG_SECONDS,
        check=False,
        **options,
    )
    done.stdout = (done.stdout or b"").decode()
    done.stderr = done.stderr.decode()
    return done


def succeed(*arguments, **options):
    done = call(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def output(*arguments, **options):
    """The standard output of a command that has nothing to say on standard error."""
    done = succeed(*arguments, **options)
    assert done.stderr == ""
    return done.stdout


def failure(*arguments, status=1, **options):
    """The one line of a failure, which has the form "lockstep: cause; way out"."""
    done = call(*arguments, **options)
    assert done.returncode == status, done.stdout + done.stderr
    line, _, rest = done.stderr.partition("\n")
    assert rest == "", done.stderr
    assert line.startswith("lockstep: ") and "; " in line and line.isprintable(), line
    return line


def bad_usage(*arguments):
    line = failure(*arguments, status=2)
    assert "--help" in line
    return line


def wait_until_open(process, folder):
    """Until the process has a file open in the folder, with or without a name."""
    while True:
        assert process.poll() is None
        with contextlib.suppress(FileNotFoundError):
            files = [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
            if any(file.startswith(f"{folder}/") for file in files):
                return
        if list(folder.glob("*.part")):
            return
        time.sleep(0.001)


def device_names():
    return [line.split()[0] for line in output("devices").splitlines()]


def describe(model, *options):
    return dict(line.split(maxsplit=1) for line in output("info", model, *options).splitlines())


def read_npy(data):
    magic, length = struct.unpack_from("<8sH", data)
    start = 10 + length
    assert magic == b"\x93NUMPY\x01\x00" and start % 64 == 0
    header = ast.literal_eval(data[10:start].decode())
    assert (header["descr"], header["fortran_order"]) == ("<f4", False)
    rows = list(struct.iter_unpack(f"<{header['shape'][1]}f", data[start:]))
    assert len(rows) == header["shape"][0]
    return rows
