import contextlib

import pytest
import tiny_gguf

pytest.register_assert_rewrite("hub_user", "program", "serving")

from hub_user import UNWANTED, WHOLE, User  # noqa: E402
from mock_hub import MockHub  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A GGUF file with a tokenizer, a chat template and known replies."""
    return tiny_gguf.write(tmp_path_factory.mktemp("model") / "tiny.gguf", tiny_gguf.metadata(), tiny_gguf.tensors())


@pytest.fixture
def variant(tmp_path):
    """Writes that model with other keys or weights."""

    def write(keys=None, weights=None):
        keys = tiny_gguf.metadata() if keys is None else keys
        return tiny_gguf.write(tmp_path / "variant.gguf", keys, tiny_gguf.tensors() if weights is None else weights)

    return write


@pytest.fixture
def hub():
    with contextlib.closing(MockHub()) as hub:
        hub.publish(WHOLE | UNWANTED)
        yield hub


@pytest.fixture
def gguf(model):
    return model.read_bytes()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)
