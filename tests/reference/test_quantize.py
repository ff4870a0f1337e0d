"""What `lockstep quantize` writes: run again, and read by the `gguf` package."""

import gguf
import numpy as np
import pytest
from architectures import ARCHITECTURES
from comparison import BLOCK_TOLERANCE, lockstep
from conversion import settings_of
from random_model import as_ternary, random_model, rounding_to

STEPS = {"Q8_0": 127, "Q4_0": 8}  # from zero to a block's largest weight
RAGGED = "Llama 2"  # whose feed-forward width is no multiple of 32
FLOAT_MODELS = [name for name, row in ARCHITECTURES.items() if not row.ternary and name != RAGGED]
TERNARY_MODELS = [name for name, row in ARCHITECTURES.items() if row.ternary]


def digest(model, path, *options):
    return lockstep("logits", path, "--ids", ",".join(map(str, model.ids[:64])), *options)


def quantize(source, quant, *options):
    path = source.with_name(f"{source.name}.{quant}.gguf")
    lockstep("quantize", source, path, "--quant", quant, "--force", *options)
    return path


@pytest.fixture
def model(name):
    return random_model(name)


@pytest.fixture
def folder(model, tmp_path):
    (tmp_path / "source").mkdir()
    return model.folder(tmp_path / "source")


def assert_as_converted(model, path, tensors):
    """The file has the keys that the converter would write, and its tensors decode to the same values."""
    reader = gguf.GGUFReader(path)
    architecture = model.row.gguf or "bitnet-b1.58"
    assert reader.fields["general.architecture"].contents() == architecture
    settings = settings_of(model.config)
    if architecture == "qwen3moe":  # no layer has the config's intermediate size
        settings["feed_forward_length"] = settings["expert_feed_forward_length"]
    if architecture == "mistral3":
        settings["context_length"] = settings["rope.scaling.original_context_length"]
    for key, value in settings.items():
        assert reader.fields[f"{architecture}.{key}"].contents() == pytest.approx(value), key
    assert {tensor.name for tensor in reader.tensors} == set(tensors)
    for tensor in reader.tensors:
        shape, kind, data = tensors[tensor.name]
        assert (tuple(tensor.shape[::-1]), tensor.tensor_type) == (shape, kind), tensor.name
        got, want = gguf.dequantize(tensor.data, kind), gguf.dequantize(data, kind)
        differ = ~np.isclose(got, want, rtol=1e-6, atol=0)
        if kind.name in STEPS:  # a weight halfway between two codes may get either
            assert differ.sum() <= 2 + differ.size // 100_000, tensor.name
            differ = np.abs(got - want) > np.abs(want).max() / STEPS[kind.name] * 1.01
        assert not differ.any(), tensor.name


@pytest.mark.parametrize("name", FLOAT_MODELS)
@pytest.mark.parametrize("quant", ["q8_0", "q4_0", "f16", "f32"])
def test_a_file_runs_as_its_source_does_when_quantized_while_loading(model, folder, quant):
    path = quantize(folder, quant)
    assert digest(model, path) == digest(model, folder, "--quant", quant)
    assert gguf.GGMLQuantizationType[quant.upper()] in {tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", [RAGGED])
def test_rows_that_are_not_whole_blocks_stay_f16(model, folder, check):
    path = quantize(folder, "q8_0")
    tensors, decoded = model.tensors(rounding_to("Q8_0", ffn_down="F16"))
    assert_as_converted(model, path, tensors)
    check(model, path, "quantized to q8_0", model.reference(decoded), BLOCK_TOLERANCE)


@pytest.mark.parametrize("name", ["Llama 3", "Llama with biases", "Qwen3", "Gemma 3", "GPT-2"])
def test_from_a_split_gguf(model, tmp_path):
    source = model.gguf(tmp_path, model.tensors()[0], split_max_tensors=9)
    assert digest(model, quantize(source, "q4_0")) == digest(model, source, "--quant", "q4_0")


@pytest.mark.parametrize(
    "name",
    [
        "Llama 3",
        "Llama with linear scaling",
        "Llama with biases",
        "Mistral",
        "Phi-3",
        "Qwen2",
        "Qwen3",
        "Qwen3 MoE",
        "Gemma 3",
        "GPT-2",
    ],
)
@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0"])
def test_a_file_holds_what_the_converter_would_write(model, folder, kind):
    head = "F16" if kind == "F16" else "Q8_0"
    tensors, _ = model.tensors(rounding_to(kind, token_embd=head, output=head))
    assert_as_converted(model, quantize(folder, kind.lower()), tensors)


@pytest.mark.parametrize("name", TERNARY_MODELS)
def test_i2_s_runs_as_its_source_does(model, folder):
    assert digest(model, quantize(folder, "i2_s")) == digest(model, folder, "--quant", "f16")


@pytest.mark.parametrize("name", ["BitNet", "BitNet from master weights", "BitNet with dividing scales"])
def test_tq2_0_holds_the_ternary_weights(model, folder, check):
    path = quantize(folder, "tq2_0")
    check(model, path, "quantized to tq2_0")
    tensors, _ = model.tensors(as_ternary("TQ2_0"))
    assert_as_converted(model, path, tensors)


@pytest.mark.parametrize("name", ["BitNet", "Falcon-E"])
def test_a_quantized_head(model, folder, check):
    check(model, quantize(folder, "i2_s", "--head", "q8_0"), "i2_s with a q8_0 head")
