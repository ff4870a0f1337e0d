"""A small random llama with Llama 3's RoPE scaling, from a sharded folder and from GGUF."""

import copy

import gguf
import numpy as np
import pytest
import torch
from comparison import FLOAT_TOLERANCE, errors, our_logits, summary, their_logits
from random_model import IDS, SIZES, gguf_name, randomize, weights_of, write_gguf
from transformers import LlamaConfig, LlamaForCausalLM

Type = gguf.GGMLQuantizationType

PLAIN_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
# The short original context puts wavelengths in all three bands, and makes the scaling matter within 256 positions.
LLAMA3_ROPE = {
    **PLAIN_ROPE,
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# Block formats also round activations to int8. Doing that in transformers moves this model's logits by up to 3.5%.
BLOCK_TOLERANCE = 0.05


def make_llama(rope, tied=False):
    return randomize(LlamaForCausalLM(LlamaConfig(**SIZES, rope_parameters=dict(rope), tie_word_embeddings=tied)))


@pytest.fixture(scope="module")
def llama():
    return make_llama(LLAMA3_ROPE)


def interleave_halves(rows, head_size):
    """Within each head, GGUF's rows 2i and 2i + 1 are transformers' i and i + head_size / 2."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def convert(model, kind, path, others=None):
    """Writes the model as GGUF, and returns a copy of it with the weights that the file decodes to.

    `others` gives the projections that are stored in another type than `kind`.
    """
    divisors = (make_llama(PLAIN_ROPE).model.rotary_emb.inv_freq / model.model.rotary_emb.inv_freq).numpy()
    tensors = {"rope_freqs.weight": (divisors.shape, Type.F32, divisors)}
    decoded = {}
    for name, weight in weights_of(model).items():
        stored = (others or {}).get(name.split(".")[-2], kind) if weight.ndim == 2 else Type.F32
        data = gguf.quantize(weight, stored)
        decoded[name] = torch.from_numpy(gguf.dequantize(data, stored).astype(np.float32))
        if "q_proj" in name or "k_proj" in name:
            data = interleave_halves(data, model.config.head_dim)
        tensors[gguf_name(name)] = (weight.shape, stored, data)
    write_gguf(path, "llama", model.config, tensors)
    rounded = copy.deepcopy(model)
    rounded.load_state_dict(decoded)
    return rounded


@pytest.mark.parametrize("tied", [False, True], ids=["separate head", "tied head"])
def test_sharded_folder(tied, tmp_path, report):
    model = make_llama(LLAMA3_ROPE, tied)
    model.save_pretrained(tmp_path, max_shard_size="2MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    each = errors(our_logits(tmp_path, IDS), their_logits(model, IDS))
    report(f"llama from shards: {summary(each)}")
    assert each.max() <= FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("kind", "tolerance"),
    [("F16", FLOAT_TOLERANCE), ("BF16", FLOAT_TOLERANCE), ("Q8_0", BLOCK_TOLERANCE), ("Q4_0", BLOCK_TOLERANCE)],
)
def test_gguf(llama, kind, tolerance, tmp_path, report):
    path = tmp_path / "llama.gguf"
    rounded = convert(llama, Type[kind], path)
    each = errors(our_logits(path, IDS), their_logits(rounded, IDS))
    report(f"llama from {kind} GGUF: {summary(each)}")
    assert each.max() <= tolerance


def test_projections_of_one_input_may_differ_in_type(llama, tmp_path):
    path = tmp_path / "llama.gguf"
    rounded = convert(llama, Type.F16, path, {"k_proj": Type.F32, "v_proj": Type.BF16, "up_proj": Type.BF16})
    assert errors(our_logits(path, IDS), their_logits(rounded, IDS)).max() <= FLOAT_TOLERANCE


def test_ignoring_the_rope_scaling_would_be_caught(llama, report):
    each = errors(their_logits(make_llama(PLAIN_ROPE), IDS), their_logits(llama, IDS))
    report(f"llama without its RoPE scaling: {summary(each)}")
    assert np.median(each) > 2 * BLOCK_TOLERANCE
