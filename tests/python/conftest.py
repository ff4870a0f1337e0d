import lockstep
import pytest
import tiny_gguf
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not (torch.cuda.is_available() and "cuda:0" in lockstep.devices()):
        pytest.skip("there is no GPU here")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def known_file(tmp_path_factory):
    return tiny_gguf.write(tmp_path_factory.mktemp("known") / "é.gguf", tiny_gguf.metadata(), tiny_gguf.tensors())


@pytest.fixture(scope="session")
def random_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("random") / "tiny.gguf"
    return tiny_gguf.write(path, tiny_gguf.metadata(), tiny_gguf.random_tensors())
