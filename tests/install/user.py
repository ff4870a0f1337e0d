"""What the tests of an installed Lockstep share."""

import os
import re
import subprocess
from pathlib import Path

from program import PROGRAM

ROOT = Path(__file__).parents[2]
BUILD = PROGRAM.parent
DIST = Path(os.environ.get("LOCKSTEP_DIST", ROOT / "dist")).resolve()
VERSION = re.search(r'#define LS_VERSION "(.*)"', (ROOT / "include/lockstep/base.h").read_text())[1]


def attempt(*command, cwd="/", stdin="", **variables):
    """Runs a command outside the checkout, with more variables in its environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, check=False)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dynamic(binary, tag):
    """The values of a tag such as NEEDED."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", binary))


def exports(library):
    return {line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", library).splitlines()}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
