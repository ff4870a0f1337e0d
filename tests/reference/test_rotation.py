"""Files that are rotated as PrismML's Bonsai 2 is, against transformers on the weights turned back."""

import itertools

import numpy as np
import pytest
from comparison import BLOCK_TOLERANCE, FLOAT_TOLERANCE, errors, lockstep, our_logits
from ggml_blocks import decode, plausible_blocks, type_of
from random_model import random_model, rounding_to

SIZE = 32
EMBEDDING = "token_embd.weight"
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(SIZE)] for i in range(SIZE)]) / SIZE**0.5
UNROTATED = ("ssm_alpha", "ssm_beta")


def signs_of(width):
    return np.random.default_rng(width).choice([-1, 1], width)


def rotated_file(model, folder, kinds, **other_keys):
    """Takes what is stored for each matrix to be rotated already. Returns the path, and the logits that it means."""
    rng, widths = np.random.default_rng(0), {}

    def encode(name, matrix):
        if name.split(".")[-2] in UNROTATED:
            return rounding_to("BF16")(name, matrix)
        widths[name], kind = matrix.shape[-1], next(kinds)
        if kind.isupper():
            kind, data, stored = rounding_to(kind)(name, matrix)
        else:
            data = plausible_blocks(kind, matrix.shape, rng, length=16 if name == EMBEDDING else 1)
            kind, stored = type_of(kind), decode(kind, data)
        plain = (stored.reshape(-1, SIZE) @ HADAMARD).reshape(matrix.shape) * signs_of(widths[name])
        if "ssm_out" in name:  # from the heads of each key head together, to GGUF's order
            heads = (model.config.linear_num_key_heads, -1, model.config.linear_value_head_dim)
            plain = plain.reshape(len(plain), *heads).swapaxes(1, 2).reshape(plain.shape)
        return kind, data, plain.astype(np.float32)

    tensors, decoded = model.tensors(encode)
    tied, distinct = "output.weight" not in widths, sorted(set(widths.values()))
    keys = {
        "version": 1 + tied,
        "tied_output": tied,
        "block_size": SIZE,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": distinct,
        "sign_values": np.concatenate([signs_of(width) for width in distinct]).tolist(),
        "weight_names": [name for name in widths if name != EMBEDDING],
        "inverse_weight_names": [EMBEDDING],
        "gdn_v_grouped": True,
    } | other_keys
    keys = {f"prism.hadamard.{key}": value for key, value in keys.items()}
    return model.gguf(folder, tensors, keys=keys), model.reference(decoded)


@pytest.mark.parametrize("name", ["Qwen3.5 with more value heads", "Qwen3.5", "Llama 3", "Gemma 3"])
def test_floats(name, check, tmp_path):
    model = random_model(name)
    path, want = rotated_file(model, tmp_path, itertools.repeat("F32"))
    check(model, path, "rotated", want, FLOAT_TOLERANCE)


def test_experts(tmp_path):
    model = random_model("Qwen3 MoE")
    path, want = rotated_file(model, tmp_path, itertools.repeat("F16"))
    assert np.median(errors(our_logits(path, model.ids), want)) < FLOAT_TOLERANCE


def test_the_published_formats_and_what_quantize_makes_of_them(check, tmp_path):
    model = random_model("Qwen3.5 with more value heads")
    path, want = rotated_file(model, tmp_path, itertools.cycle(["ptq1_0"] * 3 + ["pq2_0"] * 3 + ["q2_0"]))
    check(model, path, "rotated and ternary", want, BLOCK_TOLERANCE)
    lockstep("quantize", path, tmp_path / "floats.gguf", "--quant", "f32")
    check(model, tmp_path / "floats.gguf", "rotated and widened", want, FLOAT_TOLERANCE)


@pytest.mark.parametrize("mistake", [{"gdn_v_grouped": False}, {"sign_mode": "identity"}, {"block_size": 64}])
def test_a_misread_key_would_be_caught(mistake, tmp_path):
    model = random_model("Qwen3.5 with more value heads")
    path, want = rotated_file(model, tmp_path, itertools.repeat("F32"), **mistake)
    assert errors(our_logits(path, model.ids), want).max() > 5 * BLOCK_TOLERANCE
