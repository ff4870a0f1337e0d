import os
import shutil

import pytest
import tiny_gguf
from user import BUILD, ROOT, files_in, run

# Looking for devices would otherwise start a software one, which takes seconds to compile a shader.
os.environ["VK_LOADER_DRIVERS_DISABLE"] = "*lvp*,*swiftshader*"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_gguf.write(tmp_path_factory.mktemp("model") / "tiny.gguf", tiny_gguf.metadata(), tiny_gguf.tensors())


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Staged with DESTDIR, and then moved to a place that it was not told about."""
    folder = tmp_path_factory.mktemp("install")
    stage, given, moved = folder / "the stage", folder / "first prefix", folder / "café prefix"
    run("make", "install", f"BUILD={BUILD}", f"DESTDIR={stage}", f"PREFIX=~/{given.name}", cwd=ROOT, HOME=folder)
    shutil.move(f"{stage}{given}", moved)
    assert not given.exists() and not files_in(stage)
    return moved


@pytest.fixture
def project(tmp_path):
    """A user's sources."""
    shutil.copytree(ROOT / "tests/install/consumer", tmp_path, dirs_exist_ok=True)
    for name in ("generate.c", "norm_and_softmax.c"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    return tmp_path
