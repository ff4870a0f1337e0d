"""The Debian package and the wheel. scripts/test_fresh.sh also installs them on a bare system."""

import os
import re
import zipfile

import pytest
from tiny_gguf import REPLY
from user import DIST, ROOT, VERSION, dynamic, exports, files_in, run

PYTHON = os.path.abspath(os.environ["LOCKSTEP_PYTHON"])  # which has NumPy and auditwheel


@pytest.fixture(scope="module")
def deb():
    (path,) = DIST.glob(f"lockstep_{VERSION}_*.deb")
    return path


@pytest.fixture(scope="module")
def unpacked(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("dpkg-deb", "--extract", deb, folder)
    return folder / "usr"


def test_the_deb_has_what_is_installed(unpacked, prefix):
    debian = {f"share/{name}" for name in ("doc/lockstep/copyright", "doc/lockstep/changelog.gz")}
    debian |= {"share/man/man1/lockstep.1.gz", "share/lintian/overrides/lockstep"}
    debian |= {"share/zsh/vendor-completions/_lockstep"}
    moved = {"share/doc/lockstep/LICENSE", "share/man/man1/lockstep.1", "share/zsh/site-functions/_lockstep"}
    assert files_in(unpacked) == files_in(prefix) - moved | debian
    assert (unpacked / "share/doc/lockstep/copyright").read_text().startswith((ROOT / "LICENSE").read_text())


def test_the_debs_program_answers(unpacked, model):
    assert run(unpacked / "bin/lockstep", "run", model, "-p", "Hello") == REPLY + "\n"


def test_the_deb_depends_on_each_library_that_it_loads(deb, unpacked):
    depends = re.findall(r"(?:^|[,|] )([^ ,]+)", run("dpkg-deb", "--field", deb, "Depends").strip())
    architecture = run("dpkg-deb", "--field", deb, "Architecture").strip()
    libraries = [f"{name}:{architecture}" for name in depends if name.startswith("lib")]
    provided = {os.path.basename(path) for path in run("dpkg-query", "--listfiles", *libraries).splitlines()}
    for binary in ("bin/lockstep", "lib/liblockstep.so", "lib/liblockstep_kernels.so"):
        assert set() < set(dynamic(unpacked / binary, "NEEDED")) <= provided


def test_lintian_has_no_complaint(deb):
    run("lintian", "--fail-on", "error,warning", deb)


@pytest.fixture(scope="module")
def wheel():
    (path,) = DIST.glob(f"lockstep-{VERSION}-cp310-abi3-*.whl")
    return path


def test_the_wheel_holds_only_the_package(wheel):
    names = [name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")]
    sources = {f"lockstep/{name}" for name in files_in(ROOT / "python/lockstep") if "__pycache__" not in name}
    built = {"lockstep/_native.abi3.so", "lockstep/_runner.abi3.so", "lockstep/bin/lockstep", "_lockstep_command.py"}
    assert {name for name in names if not re.search(r"\.(dist-info|libs)/", name)} == sources | built
    assert any(name.endswith("/LICENSE") for name in names)
    assert any(re.search(r"/licenses/libcurl[^/]*/copyright$", name) for name in names)


def test_the_wheel_is_manylinux(wheel):
    verdict = " ".join(run(PYTHON, "-m", "auditwheel", "show", wheel).split())
    tag = re.search(r'is consistent with the following platform tag: "(manylinux_\w+)"', verdict)
    assert tag and tag[1] in wheel.name, verdict


def test_the_wheel_answers(wheel, model, tmp_path):
    run(PYTHON, "-m", "pip", "install", "--no-index", "--no-deps", "--target", tmp_path, wheel)
    for module in ("_native", "_runner"):
        assert exports(tmp_path / f"lockstep/{module}.abi3.so") == {f"PyInit_{module}"}
    script = "import lockstep, sys\n"
    script += "print(*lockstep.Model(sys.argv[1]).chat([{'role': 'user', 'content': 'Hello'}]), sep='')"
    assert run(PYTHON, "-c", script, model, PYTHONPATH=tmp_path) == REPLY + "\n"
    assert run(tmp_path / "bin/lockstep", "run", model, stdin="Hello", PYTHONPATH=tmp_path) == REPLY + "\n"
    assert str(tmp_path / "lockstep.libs/libcurl") in run("ldd", tmp_path / "lockstep/bin/lockstep").replace(
        "lockstep/bin/../../", ""
    )
