"""Reading figures from a program, and printing them as Markdown."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def run_json(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    starts = [i for i, line in enumerate(lines) if line.startswith(("[", "{"))]  # a peer may log to standard output
    if done.returncode or not starts:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return json.loads("\n".join(line for line in lines[starts[0] :] if not line.startswith("=")))


def file_starting_with(start: bytes) -> Callable[[str], Path]:
    """An option's type for a file to write, which may replace an earlier result but no file of another kind."""

    def check(name: str) -> Path:
        path = Path(name)
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(start)) != start:
                    raise argparse.ArgumentTypeError(f"{name} is a file of another kind; remove it or name another")
        return path

    return check


def print_row(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print_row(*["---"] * len(cells))
