"""Compares the public interface with record.txt. Run as `record.py PROGRAM`, it adds what is new to that file."""

import sys
from pathlib import Path

import c_api
import program_api
import python_api
from program_api import NUMERICS

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("record.txt")
HEADING = """\
# What users may rely on. 'make test' fails if a line stops being true, and 'make interface' adds what is new.
# To break a promise on purpose, delete its line by hand. For the C API, also raise LOCKSTEP_SOVERSION.
"""


def read_tree(root, helps):
    return (
        c_api.read(root / "include")
        | program_api.read_commands(helps)
        | program_api.read_routes(root / "app/server")
        | python_api.read(root / "python/lockstep")
        | program_api.read_digests(root / "app/cli/pinned.c")
    )


def load(path):
    return dict(line.split(": ", 1) for line in path.read_text().splitlines() if not line.startswith("#"))


def is_kept(key, old, new):
    """Whether the old interface's promise of this name holds in the new one."""
    kind = key.split()[0]
    if kind in ("digest", "numerics") and int(new[NUMERICS]) > int(old[NUMERICS]):
        return True
    if key not in new:
        return False
    return (
        old[key] == new[key]
        or (kind == "struct" and c_api.struct_may_become(old[key], new[key]))
        or (kind == "python" and python_api.may_become(old[key], new[key]))
    )


def breaks(old, new):
    """A line for each change that could break a user of the old interface."""
    found = [f"{key}: was {old[key]}; is {new.get(key, 'gone')}" for key in old if not is_kept(key, old, new)]
    for key, value in new.items():
        struct = key.replace("field ", "struct ", 1).partition(".")[0]
        is_new_field = key.startswith("field ") and key not in old and struct in old
        if is_new_field and not c_api.field_may_be_added(value, old[struct]):
            found.append(f"{key}: is new, as {value}, but the struct was {old[struct]}")
    return found


def update(path, new):
    if found := breaks(load(path), new):
        sys.exit("\n".join([f"{path.name} is unchanged, since these would break users:", *found]))
    path.write_text(HEADING + "".join(f"{key}: {value}\n" for key, value in new.items()))


if __name__ == "__main__":
    update(RECORD, read_tree(ROOT, program_api.helps(sys.argv[1])))
