"""Makes a wheel manylinux. auditwheel copies in its libraries and chooses the tag; this adds their licences.

Usage: repair.py WHEEL OUTPUT_FOLDER
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def add_licences(root: Path) -> None:
    """Each library's Debian package has its notice, which refers to the common licences."""
    libraries = [re.sub(r"-[0-9a-f]{8}\.", ".", path.name, count=1) for path in root.glob("*.libs/*")]
    if not libraries or not shutil.which("dpkg-query"):
        return
    (info,) = root.glob("*.dist-info")
    search = ["dpkg-query", "--search", *(f"*/{name}" for name in libraries)]
    owners = subprocess.run(
        search, stdout=subprocess.PIPE, text=True, check=False
    ).stdout  # it names any that have none
    for package in set(re.findall(r"(?m)^[^: ]+", owners)):
        (info / "licenses" / package).mkdir(parents=True)
        shutil.copy(Path("/usr/share/doc", package, "copyright"), info / "licenses" / package)
    shutil.copytree("/usr/share/common-licenses", info / "licenses/common-licenses")


def main(wheel: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run("auditwheel", "repair", "--zip-compression-level", "0", "--wheel-dir", scratch, wheel)
        run("wheel", "unpack", "--dest", scratch, *Path(scratch).glob("*.whl"))
        (root,) = (path for path in Path(scratch).iterdir() if path.is_dir())
        add_licences(root)
        run("wheel", "pack", "--dest-dir", output, root)


if __name__ == "__main__":
    main(*sys.argv[1:])
