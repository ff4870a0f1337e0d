"""Runs the examples in the README and the manual, in a folder that has the files which they name.

A block that cannot run here follows a line "<!-- Not run as written: why -->". In a `console` block, the output
must be what is shown, but for rates and the device's name. The libraries lie beside the program.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import tiny_gguf
from program import HANG_SECONDS, PROGRAM, succeed
from serving import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- Not run as written: .+ -->\n)?```(\w*)\n((?:.*\n)*?)```$", re.MULTILINE)
NOT_CODE = {"", "json"}
SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
CHEAPER = {
    "shape:bitnet-2b": "shape:tiny-bitnet",
    "--chunks 20": "--chunks 1",
    '"cuda:0"': '"cpu"',
    ".cuda()": ".cpu()",
}

# What a page's snippets leave to the reader.
C_PROGRAM = """#include <lockstep/embed.h>
#include <lockstep/scheduler.h>
#include <stdio.h>
#include <stdlib.h>
bool print(void *user, const char *text, size_t length) { return fwrite(text, 1, length, stdout) == length; }
int main(void) {
%s
%s
return %s;
}
"""
C_AROUND = {
    "embeddings.md": ("", "status != LS_OK"),
    "kernels.md": ("size_t rows = 2; void *my_cuda_stream = NULL, *my_device_pointer = calloc(rows * 4096, 2);", "0"),
    "chat.md": (
        "ls_tokenizer *tokenizer; ls_error err; int32_t *tokens; size_t count;"
        'if (ls_tokenizer_open("model.gguf", &tokenizer, &err) != LS_OK) return 1;',
        "status != LS_OK || count == 0",
    ),
}
CUDA_PROGRAM = """#include <lockstep/warp.cuh>
__device__ float score(unsigned row, unsigned column) { return float(row + column); }
__global__ void kernel(float *out, unsigned row) {
%s
*out = x[0];
}
"""
PYTHON_BEFORE = {
    "README.md": "import lockstep, numpy\nx = residual = numpy.ones((2, 8), 'f4')\nweight = x[0]\n",
    "server.md": "import openai\n",
}


def blocks(page):
    for skipped, language, text in BLOCK.findall(page.read_text()):
        if not skipped and language not in NOT_CODE:
            for dear, cheap in CHEAPER.items():
                text = text.replace(dear, cheap)
            yield language, text


@functools.cache
def snapshot():
    return Path(succeed("pull", SMALL).stdout.rstrip("\n"))


class Reader:
    """Follows one page from top to bottom. A server that it starts stays until the end."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.port = folder, stack, 8080
        (folder / "build").symlink_to(PROGRAM.parent)
        (folder / "folder").symlink_to(snapshot())
        tiny_gguf.write(folder / "model.gguf", tiny_gguf.metadata(), tiny_gguf.tensors())
        succeed("quantize", "shape:tiny-bitnet:i2_s", folder / "ggml-model-i2_s.gguf", "--quant", "i2_s")
        (folder / "prompt.txt").write_text("Why is the sky blue?")
        for name in ("text.txt", "book.txt"):
            (folder / name).write_text((ROOT / "LICENSE").read_text() * 3)

    def call(self, *command):
        command = [str(word).replace(":8080", f":{self.port}") for word in command]
        path = f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            input="Hi\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout

    def sh(self, text):
        for line in text.splitlines():
            words = line.partition(" #")[0].split()
            if words[1:2] == ["serve"]:
                model = self.folder / words[2] if words[2].endswith(".gguf") else words[2]
                self.port = self.stack.enter_context(Server(model, *words[3:])).port
            else:
                assert '"error"' not in self.call("sh", "-c", line)

    def console(self, text):
        def steady(output):
            return re.sub(r"\[[\w:]+: prompt|[\d.]+ tok/s", "", output)

        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            assert steady(self.call("sh", "-c", command)) == steady(shown)

    def c(self, text, around):
        (self.folder / "example.c").write_text(C_PROGRAM % (around[0], text, around[1]))
        flags = ["-Wall", "-Werror", f"-I{ROOT}/include", f"-L{PROGRAM.parent}", f"-Wl,-rpath,{PROGRAM.parent}"]
        self.call("cc", "example.c", "-o", "example", *flags, "-llockstep")
        self.call("./example")

    def cuda(self, text):
        if not shutil.which("nvcc"):
            pytest.skip("there is no nvcc")
        (self.folder / "example.cu").write_text(CUDA_PROGRAM % text)
        self.call("nvcc", "--ptx", "-arch=sm_80", "-std=c++17", f"-I{ROOT}/include", "example.cu")


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    with ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        if c := "".join(text for language, text in blocks(page) if language == "c"):
            reader.c(c, C_AROUND.get(page.name, ("", "0")))
        for language, text in blocks(page):
            if language == "python":
                reader.call(sys.executable, "-c", PYTHON_BEFORE.get(page.name, "") + text)
            elif language != "c":
                getattr(reader, language)(text)


def anchors(page):
    seen = {}
    for heading in re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        seen[name] = seen.get(name, -1) + 1
        yield f"{name}-{seen[name]}" if seen[name] else name


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
