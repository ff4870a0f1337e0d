import os

import pytest
from comparison import FLOAT_TOLERANCE, errors, our_logits, summary

os.environ["TORCHDYNAMO_DISABLE"] = "1"  # transformers' BitNet layers would otherwise need a C++ compiler


@pytest.fixture
def report(capsys):
    """Prints a measured figure, whether the test then passes or not."""

    def show(text):
        with capsys.disabled():
            print(f"\n  {text} ", end="")

    return show


@pytest.fixture
def check(report):
    """Runs a random model from `path`, and compares its logits with `want`, by default those of its own weights."""

    def compare(model, path, how, want=None, tolerance=None):
        tolerance = tolerance or model.row.tolerance
        options = ("--quant", "f32") if tolerance <= FLOAT_TOLERANCE else ()  # test_grid.py measures the grid
        each = errors(our_logits(path, model.ids, *options), model.logits if want is None else want)[model.decided]
        report(f"{model.name}, {how}: {summary(each)}")
        assert each.max() <= tolerance

    return compare
