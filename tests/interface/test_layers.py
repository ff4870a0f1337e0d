"""No layer of docs/architecture.md includes one above it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = [
    "base",
    "numerics",
    "quant",
    "plan",
    "backend",
    "kernels",
    "json",
    "io",
    "models",
    "tokenizer",
    "chat",
    "sampling",
    "engine",
    "export",
]


def included_layers(folder):
    for file in folder.rglob("*.[ch]*"):
        for name in re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE):
            if name in LAYERS:
                yield file.name, name


def test_every_layer_is_listed():
    assert sorted(folder.name for folder in (ROOT / "src").iterdir() if folder.is_dir()) == sorted(LAYERS)


def test_the_library_reaches_only_downward():
    for height, layer in enumerate(LAYERS):
        assert not [found for found in included_layers(ROOT / "src" / layer) if LAYERS.index(found[1]) > height]


def test_programs_see_only_the_public_headers():
    """But the server shares the JSON parser."""
    assert {layer for _, layer in included_layers(ROOT / "app" / "server")} == {"json"}
    for folder in ("app/cli", "app/hub", "python/native", "examples"):
        assert not list(included_layers(ROOT / folder))
