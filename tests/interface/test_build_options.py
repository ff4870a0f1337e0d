"""A build leaves out a GPU's back end only when told to, or when nobody asked for it and its tools are absent."""

import os
import subprocess

import pytest
from record import ROOT

BACK_ENDS = pytest.mark.parametrize(("name", "tool"), [("CUDA", "NVCC"), ("VULKAN", "GLSLANG")])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("build")


@pytest.fixture
def configure(build):
    """Gives whether CMake succeeded, and what it said. Each call finds the C compiler already tested."""

    def run(*flags, **variables):
        fresh = ["-ULOCKSTEP_*", "-UNVCC", "-UGLSLANG", "-DLOCKSTEP_RUNNER=OFF"]
        other = "VULKAN" if any("CUDA" in flag for flag in flags) else "CUDA"
        command = ["cmake", "-S", ROOT, "-B", build, *fresh, f"-DLOCKSTEP_{other}=OFF", *flags]
        environment = os.environ | {"CUDACXX": ""} | variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        return done.returncode == 0, " ".join(done.stderr.split())

    return run


@pytest.fixture
def broken(tmp_path):
    path = tmp_path / "bin/nvcc"
    path.parent.mkdir()
    path.write_text("#!/bin/sh\necho 'unsupported GNU version' >&2\nexit 1\n")
    path.chmod(0o755)
    return path


@BACK_ENDS
def test_absent_tools_stop_only_a_build_that_asked(configure, name, tool):
    passed, said = configure(f"-DLOCKSTEP_{name}=AUTO", f"-D{tool}=OFF")
    assert passed and f"Building without {name}" in said
    passed, said = configure(f"-DLOCKSTEP_{name}=ON", f"-D{tool}=OFF")
    assert not passed and "not found" in said and f"make CMAKE_FLAGS=-DLOCKSTEP_{name}=OFF" in said


@BACK_ENDS
def test_a_broken_tool_stops_the_build_and_the_advice_works(configure, broken, name, tool):
    passed, said = configure(f"-DLOCKSTEP_{name}=AUTO", f"-D{tool}={broken}")
    assert not passed and str(broken) in said and f"CMAKE_ARGS=-DLOCKSTEP_{name}=OFF pip install" in said
    assert configure(f"-DLOCKSTEP_{name}=OFF", f"-D{tool}={broken}")[0]


def test_by_default_a_broken_nvcc_is_found_and_quoted(configure, broken):
    for variables in ({"CUDA_HOME": str(broken.parents[1])}, {"CUDACXX": str(broken)}):
        passed, said = configure("-ULOCKSTEP_CUDA", **variables)
        assert not passed and "unsupported GNU version" in said
