"""Presses Tab in each shell, with the scripts as they are installed."""

import json
import os
import select
import subprocess
import termios
from fcntl import ioctl

import pytest
from program import HANG_SECONDS

SHELLS = {
    "bash": ("bash --norc", 'source "$SHARE/bash-completion/completions/lockstep"'),
    "zsh": ("zsh -f", 'fpath=("$SHARE/zsh/site-functions" $fpath); autoload compinit; compinit -uD'),
    "zsh by eval": ("zsh -f", 'autoload compinit; compinit -uD; eval "$(lockstep completion zsh)"'),
    "fish": ("fish --no-config", 'source "$SHARE/fish/vendor_completions.d/lockstep.fish"'),
}
COMPLETED = {
    "quan": "quantize",
    "run m --temp 1 --thr": "run m --temp 1 --threads",
    "run m --quant q8": "run m --quant q8_0",
    "run my": "run my model.gguf",
    r"run my\ model.gguf -f pro": "run my model.gguf -f prompt.txt",
    "rm ": "rm hf:acme/tiny@v1",
    "run hf:ac": "run hf:acme/tiny@v1",
    "run acme/tiny@": "run acme/tiny@v1",
}


@pytest.fixture
def home(tmp_path):
    commit, folder = "a" * 40, tmp_path / "hf/lockstep/acme/tiny"
    (folder / commit).mkdir(parents=True)
    for path in (folder / commit / "model.safetensors", tmp_path / "my model.gguf", tmp_path / "prompt.txt"):
        path.touch()
    snapshot = {"commit": commit, "files": ["model.safetensors"], "revision": "v1"}
    (folder / "snapshots.json").write_text(json.dumps([snapshot]))
    # In the program's place, this says what the shell would have run.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/lockstep").write_text(
        '#!/bin/sh\ncase $1 in --complete | completion) exec "$PROGRAM" "$@" ;; esac\necho "<<<$*>>>"\n'
    )
    (tmp_path / "bin/lockstep").chmod(0o755)
    return tmp_path


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(prefix, home, shell):
    command, setup = SHELLS[shell]
    variables = {"HOME": home, "HF_HOME": home / "hf", "SHARE": prefix / "share", "PROGRAM": prefix / "bin/lockstep"}
    variables |= {"PATH": f"{home}/bin:{os.environ['PATH']}", "TERM": "dumb", "LANG": "C.UTF-8"}
    screen, terminal = os.openpty()
    process = subprocess.Popen(
        command.split(),
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
        cwd=home,
        env=variables,
        start_new_session=True,
        preexec_fn=lambda: ioctl(0, termios.TIOCSCTTY, 0),
    )

    def run(keys):
        os.write(screen, f"{keys}\n".encode())
        shown = b""
        while b">>>" not in shown:
            assert select.select([screen], [], [], HANG_SECONDS)[0], shown
            shown += os.read(screen, 4096)
        return shown.partition(b"<<<")[2].partition(b">>>")[0].decode()

    try:
        run(f"{setup}; lockstep")
        assert {typed: run(f"lockstep {typed}\t") for typed in COMPLETED} == COMPLETED
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)
