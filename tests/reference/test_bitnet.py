"""A small random BitNet in its three safetensors forms, and as an I2_S GGUF.

Rounding the activations to int8 turns any last-bit difference into a few percent, hence the wide tolerance.
"""

import copy

import gguf
import numpy as np
import pytest
import torch
from comparison import errors, our_logits, summary, their_logits
from random_model import IDS, SIZES, gguf_name, randomize, weights_of, write_gguf
from safetensors.numpy import save_file
from transformers import BitNetConfig, BitNetForCausalLM
from transformers.integrations.bitnet import pack_weights

TOLERANCE = 0.10
WRONG = 0.25
I2_S = 36
ROPE = {"rope_type": "default", "rope_theta": 500000.0}
FORMS = {
    "online": {"linear_class": "autobitlinear", "quantization_mode": "online"},
    "packed, scale multiplies": {"linear_class": "autobitlinear", "quantization_mode": "offline"},
    "packed, scale divides": {"linear_class": "bitlinear", "quantization_mode": "offline"},
}


@pytest.fixture(scope="module")
def master():
    config = BitNetConfig(**SIZES, hidden_act="relu2", rope_parameters=dict(ROPE), tie_word_embeddings=True)
    return randomize(BitNetForCausalLM(config))


def is_projection(name):
    return name.endswith("_proj.weight")


def ternary(weight):
    """Values of -1, 0 and 1, and the scale that multiplies them."""
    scale = np.abs(weight).mean()
    return np.clip(np.round(weight / scale), -1, 1).astype(np.int8), scale


def save(master, form, folder):
    config = copy.deepcopy(master.config)
    config.architectures = [type(master).__name__]
    config.quantization_config = {"quant_method": "bitnet", **FORMS[form]}
    config.save_pretrained(folder)
    tensors = weights_of(master)
    if FORMS[form]["quantization_mode"] == "offline":
        for name in list(filter(is_projection, tensors)):
            values, scale = ternary(tensors[name])
            tensors[name] = pack_weights(torch.from_numpy(values)).numpy()
            divides = FORMS[form]["linear_class"] == "bitlinear"
            tensors[f"{name}_scale"] = np.array([1 / scale if divides else scale], np.float32)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def reference_logits(folder, **changes):
    return their_logits(BitNetForCausalLM.from_pretrained(folder, dtype=torch.float32, **changes), IDS)


def pack_i2_s(weight):
    """Blocks of 128 codes in 32 bytes, high bits first, and then the scale padded to 32 bytes."""
    values, scale = ternary(weight)
    codes = (values + 1).astype(np.uint8).reshape(-1, 4, 32)
    packed = codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3]
    return np.concatenate([packed.ravel(), np.array([scale] + [0] * 7, np.float32).view(np.uint8)])


@pytest.mark.parametrize("form", FORMS)
def test_folder(master, form, tmp_path, report):
    folder = save(master, form, tmp_path)
    each = errors(our_logits(folder, IDS), reference_logits(folder))
    report(f"BitNet, {form}: {summary(each)}")
    assert each.max() <= TOLERANCE


def test_gguf(master, tmp_path, report):
    tensors = {}
    for name, weight in weights_of(master).items():
        if is_projection(name):
            kind, data = I2_S, pack_i2_s(weight)
        elif weight.ndim == 2:
            kind, data = gguf.GGMLQuantizationType.F16, weight.astype(np.float16)
        else:
            kind, data = gguf.GGMLQuantizationType.F32, weight
        tensors[gguf_name(name)] = (weight.shape, kind, data)
    path = write_gguf(tmp_path / "bitnet.gguf", "bitnet-b1.58", master.config, tensors)
    each = errors(our_logits(path, IDS), reference_logits(save(master, "online", tmp_path)))
    report(f"BitNet from I2_S GGUF: {summary(each)}")
    assert each.max() <= TOLERANCE


@pytest.mark.parametrize(
    "mistake", [{"hidden_act": "silu"}, {"rope_parameters": {**ROPE, "rope_theta": 10000.0}}], ids=["SiLU", "RoPE base"]
)
def test_a_mistake_would_be_caught(master, mistake, tmp_path, report):
    folder = save(master, "online", tmp_path)
    each = errors(our_logits(folder, IDS), reference_logits(folder, **mistake))
    report(f"BitNet against a wrong {next(iter(mistake))}: {summary(each)}")
    assert each.max() >= WRONG
