"""Reading figures from a program, and printing them as Markdown."""

import json
import shlex
import subprocess
import sys
from typing import Any


def run_json(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    starts = [i for i, line in enumerate(lines) if line.startswith(("[", "{"))]  # a peer may log to standard output
    if done.returncode or not starts:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return json.loads("\n".join(line for line in lines[starts[0] :] if not line.startswith("=")))


def print_row(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print_row(*["---"] * len(cells))
