"""A user's programs, built against the installed libraries with pkg-config and with CMake."""

import re
import shlex

import pytest
from tiny_gguf import REPLY
from user import BUILD, ROOT, VERSION, attempt, dynamic, run

EXAMPLES = {"generate": "lockstep", "norm_and_softmax": "lockstep-kernels"}


def check_example(name, program, shared, model, **variables):
    assert any("lockstep" in library for library in dynamic(program, "NEEDED")) == shared
    if name == "generate":
        assert run(program, model, "Hello", **variables) == REPLY + "\n"
    else:
        assert run(program, **variables) == run(BUILD / "examples" / name) != ""


def pkg_config(prefix, *arguments):
    """With no other package's files to be found. It escapes what a shell would not take as it is, byte by byte."""
    command = f"pkg-config {shlex.join(arguments)} | xargs printf '%s\\n'"
    return run("sh", "-c", command, PKG_CONFIG_LIBDIR=prefix / "lib/pkgconfig", PKG_CONFIG_PATH="").splitlines()


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("shared", [True, False], ids=["shared", "static"])
def test_pkg_config(prefix, project, model, name, shared):
    assert pkg_config(prefix, "--modversion", EXAMPLES[name]) == [VERSION]
    flags = pkg_config(prefix, "--cflags", "--libs", *([] if shared else ["--static"]), EXAMPLES[name])
    if not shared:
        # This shows that no library is missing from the list. It is not run, since it could not load a GPU's driver.
        run("cc", "-static", f"{name}.c", *flags, cwd=project)
        flags = [re.sub("^-l(lockstep.*)", r"-l:lib\1.a", flag) for flag in flags]
    run("cc", f"{name}.c", "-o", name, *flags, cwd=project)
    check_example(name, project / name, shared, model, LD_LIBRARY_PATH=prefix / "lib")


def test_from_cplusplus(prefix, project):
    source = "#include <lockstep/scheduler.h>\n#include <cstdio>\n"
    source += "int main() { ls_scheduler_close(nullptr); std::puts(ls_version()); }\n"
    run("c++", "-x", "c++", "-", *pkg_config(prefix, "--cflags", "--libs", "lockstep"), cwd=project, stdin=source)
    assert run(project / "a.out", LD_LIBRARY_PATH=prefix / "lib") == VERSION + "\n"


def test_find_package(prefix, project, model):
    configure = ["cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "compatible with requested version" in " ".join(attempt(*configure, "-DWANTED=99").stderr.split())
    run(*configure, f"-DWANTED={VERSION}")
    run("cmake", "--build", project / "build")
    for name in EXAMPLES:
        check_example(name, project / "build" / name, False, model)
        check_example(name, project / "build" / f"{name}_shared", True, model)


def test_add_subdirectory_has_the_same_targets(project):
    """CMake refuses a name with :: that is not a target, so there is no need to compile everything again."""
    run("cmake", "-S", project, "-B", project / "build", f"-DCHECKOUT={ROOT}", "-DLOCKSTEP_CUDA=OFF")
