"""`info` and `devices`."""

from program import TINY, describe, device_names
from tiny_gguf import CONTEXT, VOCABULARY, WIDTH


def test_info(model):
    want = {
        "architecture": "llama",
        "formats": "f32",
        "layers": 1,
        "width": WIDTH,
        "vocabulary": VOCABULARY,
        "context_length": CONTEXT,
        "layer_parameters": 7 * WIDTH * WIDTH,
    }
    about = describe(model)
    assert {key: about[key] for key in want} == {key: str(value) for key, value in want.items()}
    assert about["device"].startswith("cpu:")


def test_info_shows_the_weights_as_loaded(model):
    assert describe(model, "--quant", "q8_0")["formats"] == "q8_0"
    assert describe("shape:tiny-bitnet:i2_s")["architecture"] == "bitnet"


def test_every_listed_device_opens():
    alias, *names = device_names()
    assert alias == "cpu" and "cpu:portable" in names
    assert [describe(TINY, "--device", name)["device"] for name in names] == names
