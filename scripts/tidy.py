"""Runs clang-tidy on each C file of a build, with each set of flags that it is compiled with.

Usage: tidy.py BUILD JOBS
If TIDY_STAMPS names a folder, a file that passed before is passed over until it, its headers, its flags, the checks or
clang-tidy change.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GENERATED = ("/shaders/modules.c", "/page_files.c")


def digest(build: Path, source: Path, commands: list[dict[str, str]], version: bytes) -> str:
    """It is the same in any checkout."""
    files = [path for folder in source.parents if (path := folder / ".clang-tidy").exists()]
    hashed = hashlib.sha256(version)
    for entry in commands:
        flags = shlex.split(entry["command"])
        del flags[flags.index("-o") : flags.index("-o") + 2]
        hashed.update(shlex.join(flags).replace(str(build), "").replace(str(ROOT), "").encode())
        rule = subprocess.check_output([*flags, "-M"], cwd=entry["directory"], text=True)
        files += [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", ""))[1:]]
    for path in files:
        hashed.update(hashlib.sha256(path.read_bytes()).digest())
    return hashed.hexdigest()


def main(build: Path, jobs: int) -> bool:
    commands = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith(".c") and not entry["file"].endswith(GENERATED):
            commands[Path(entry["file"])].append(entry)
    stamps = os.environ.get("TIDY_STAMPS")
    version = subprocess.check_output(["clang-tidy", "--version"])

    def check(source: Path) -> str:
        stamp = Path(stamps, f"tidy-{digest(build, source, commands[source], version)}") if stamps else None
        if stamp and stamp.exists():
            return "unchanged"
        done = subprocess.run(["clang-tidy", "--quiet", "-p", build, source], capture_output=True, text=True)
        print(done.stdout, re.sub(r"(?m)^\d+ warnings? generated\.\n", "", done.stderr), sep="", end="", flush=True)
        if done.returncode:
            return "faulty"
        if stamp:
            stamp.touch()
        return "clean"

    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(check, commands))
    print(*(f"{results.count(result)} {result}" for result in ("clean", "unchanged", "faulty")), sep=", ")
    return bool(results) and "faulty" not in results


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve(), int(sys.argv[2])))
