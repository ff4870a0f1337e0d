import lockstep
import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not (torch.cuda.is_available() and "cuda:0" in lockstep.devices()):
        pytest.skip("there is no GPU here")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
