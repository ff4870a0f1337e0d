"""Each row of `architectures` against transformers, from a folder and from GGUF."""

import json

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES
from comparison import errors, summary
from random_model import load, random_model
from transformers import AutoConfig

F16_MAX = 65504
MISTAKES = [(name, mistake) for name, row in ARCHITECTURES.items() for mistake in row.mistakes]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_folder(name, tmp_path, check):
    model = random_model(name)
    check(model, model.folder(tmp_path), "folder")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_folder_as_transformers_5_writes_it(name, tmp_path, check):
    model = random_model(name)
    AutoConfig.from_pretrained(model.folder(tmp_path)).save_pretrained(tmp_path)
    assert "rope_theta" not in json.loads((tmp_path / "config.json").read_text())
    check(model, tmp_path, "rewritten config")


@pytest.mark.parametrize("name", [name for name, row in ARCHITECTURES.items() if row.gguf])
def test_gguf(name, tmp_path, check):
    model = random_model(name)
    tensors, decoded = model.tensors()
    check(model, model.gguf(tmp_path, tensors), "GGUF", None if model.row.ternary else model.reference(decoded))


@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_a_mistake_would_be_caught(name, mistake, report):
    """Logits cannot be within the tolerance of both the right model and one that is over twice as far from it."""
    model = random_model(name)
    change = model.row.mistakes[mistake]
    wrong = model.reference(weights=model.changed(change)) if callable(change) else model.reference(settings=change)
    each = errors(wrong, model.logits)
    report(f"{name} with a mistake, {mistake}: {summary(each)}")
    assert each.max() > 2.5 * model.row.tolerance


def test_the_residual_stream_of_one_row_is_beyond_f16(tmp_path, report):
    model = random_model("Gemma 3 beyond f16")
    with torch.no_grad():
        states = load(model.folder(tmp_path))(torch.tensor([model.ids]), output_hidden_states=True).hidden_states
    peaks = [float(state.abs().max()) for state in states[1:-1]]  # the last has been normalized
    report(f"{model.name}: the residual stream reaches {max(peaks):,.0f}")
    assert min(peaks) > F16_MAX
    assert np.isfinite(model.logits).all()
