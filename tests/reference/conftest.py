import os

import pytest

os.environ["TORCHDYNAMO_DISABLE"] = "1"  # transformers' BitNet layers would otherwise need a C++ compiler


@pytest.fixture
def report(capsys):
    """Prints a measured figure, whether the test then passes or not."""

    def show(text):
        with capsys.disabled():
            print(f"\n  {text} ", end="")

    return show
