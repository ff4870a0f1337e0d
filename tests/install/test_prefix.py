"""What `make install` leaves: the program, its man page, the headers and the libraries."""

import re

import c_api
import program_api
import pytest
from tiny_gguf import REPLY
from user import BUILD, ROOT, VERSION, attempt, dynamic, exports, files_in, run

HEADERS = sorted(path.name for path in (ROOT / "include/lockstep").glob("*.h"))
LIBRARIES = ["liblockstep", "liblockstep_kernels"]


def test_the_program_answers(prefix, model):
    assert run(prefix / "bin/lockstep", "run", model, "-p", "Hello") == REPLY + "\n"


def test_nothing_names_the_checkout_or_the_first_prefix(prefix):
    for name in files_in(prefix):
        if name.endswith((".pc", ".cmake")):
            text = (prefix / name).read_text()
            assert not [place for place in (ROOT, BUILD, "first prefix") if str(place) in text], name
    for binary in ["bin/lockstep", *(f"lib/{library}.so" for library in LIBRARIES)]:
        assert dynamic(prefix / binary, "R(?:UN)?PATH") == []


@pytest.fixture(scope="module")
def man_page(prefix):
    """As it is shown, on lines too long to break."""
    done = attempt("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=2000n", prefix / "share/man/man1/lockstep.1")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_man_page_has_all_the_help(prefix, man_page):
    overview, *sections = re.split(r"(?m)^LOCKSTEP [A-Z]+$", man_page)
    for section, text in zip([overview, *sections], program_api.helps(prefix / "bin/lockstep").values(), strict=True):
        for line in text.removeprefix("Usage: ").splitlines():
            assert re.fullmatch(r"\w+:", line) or " ".join(line.split()) in " ".join(section.split())


def test_the_man_page_names_variables_that_the_program_reads(prefix, man_page):
    variables = re.findall(r"(?m)^ +([A-Z_]+)$", man_page.partition("\nENVIRONMENT\n")[2])
    program = (prefix / "bin/lockstep").read_bytes()
    assert variables and all(f"{name}\0".encode() in program for name in variables)


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11", "c++ -x c++ -std=c++20"])
def test_a_header_compiles_alone(prefix, compiler, header):
    if header == "scalar.h":  # which is for CUDA, and has hexadecimal floats
        compiler = compiler.replace("c++11", "c++17")
    strict = ["-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    run(*compiler.split(), *strict, "-I", prefix / "include", "-", stdin=f"#include <lockstep/{header}>\n")


def test_exactly_the_public_functions_are_exported(prefix):
    facts = c_api.read(prefix / "include").items()
    headers = {key.split()[1]: value.split()[-1] for key, value in facts if key.startswith("function ")}
    assert exports(prefix / "lib/liblockstep.so") == set(headers)
    kernels = {name for name, header in headers.items() if header in ("base.h", "kernels.h")}
    assert exports(prefix / "lib/liblockstep_kernels.so") == kernels


@pytest.mark.parametrize("library", LIBRARIES)
def test_soname(prefix, library):
    (soname,) = dynamic(prefix / f"lib/{library}.so", "SONAME")
    assert re.fullmatch(rf"{library}\.so\.\d+", soname)
    assert (prefix / "lib" / soname).resolve().name == f"{library}.so.{VERSION}"


@pytest.mark.parametrize("library", LIBRARIES)
def test_internal_calls_are_direct(prefix, library):
    relocations = run("readelf", "--relocs", "--wide", prefix / f"lib/{library}.so")
    assert "free" in relocations and " ls_" not in relocations


def test_the_kernels_need_only_the_system(prefix):
    allowed = "libc|libm|libpthread|libdl|librt|ld-linux.*"
    if "cudart" in (prefix / "lib/pkgconfig/lockstep-kernels.pc").read_text():
        allowed += r"|libstdc\+\+|libgcc_s"
    needed = dynamic(prefix / "lib/liblockstep_kernels.so", "NEEDED")
    assert needed and [name for name in needed if not re.match(rf"({allowed})\.so", name)] == []


def test_the_manuals_links_lead_somewhere(prefix):
    manual = prefix / "share/doc/lockstep"
    links = {link for page in manual.glob("*.md") for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())}
    assert "examples/generate.c" in links and [link for link in links if not (manual / link).exists()] == []
