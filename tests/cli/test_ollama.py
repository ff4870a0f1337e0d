"""`ollama:NAME`, in a store made as Ollama makes it."""

import json

import pytest
import tiny_gguf
from program import failure, output

HASH = "ab" * 32
MODEL = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{HASH}"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Stores a manifest of some layers under HOST/OWNER/NAME/TAG."""
    root = tmp_path / ".ollama" / "models"
    (root / "blobs").mkdir(parents=True)
    tiny_gguf.write(root / "blobs" / f"sha256-{HASH}", tiny_gguf.metadata(), tiny_gguf.tensors())
    monkeypatch.setenv("OLLAMA_MODELS", str(root))

    def add(name, *layers):
        (root / "manifests" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "manifests" / name).write_text(json.dumps({"layers": layers}))
        return root / "blobs" / f"sha256-{HASH}"

    return add


def test_every_form_of_name_finds_its_file(store, tmp_path, monkeypatch):
    names = {
        "tiny": "registry.ollama.ai/library/tiny/latest",
        "Tiny:1b-q4_k_m": "registry.ollama.ai/library/tiny/1b-q4_K_M",
        "me/tiny": "registry.ollama.ai/me/tiny/latest",
        "hf.co/me/tiny:Q8_0": "hf.co/me/tiny/Q8_0",
    }
    for name, place in names.items():
        blob = store(place, {"mediaType": "application/vnd.ollama.image.license"}, MODEL)
        assert output("pull", f"ollama:{name}").strip() == str(blob)
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert output("logits", "ollama:tiny", "--ids", "1,2") == output("logits", blob, "--ids", "1,2")


def test_what_cannot_run_is_refused_with_its_cause(store):
    cases = {
        "has an adapter": [MODEL, MODEL | {"mediaType": "application/vnd.ollama.image.adapter"}],
        "has no GGUF file": [],
        "is damaged": [MODEL | {"digest": "sha256:../manifests"}],
        "ollama pull": [MODEL | {"digest": "sha256:" + "0" * 64}],
    }
    for cause, layers in cases.items():
        store("registry.ollama.ai/library/tiny/latest", *layers)
        assert cause in failure("info", "ollama:tiny")
    assert "`ollama pull other:8b`" in failure("info", "ollama:other:8b")
    for name in "", "../tiny", "a/b/c/d", "tiny:":
        assert "not a name of Ollama's" in failure("info", f"ollama:{name}")
