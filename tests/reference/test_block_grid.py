"""What the grid costs a block format, as mean KL divergence from transformers in f32 on the file's own weights.

The measure is transformers again, with each input rounded to int8 as the formats that stay off the grid have it.
"""

import copy

import numpy as np
import pytest
import torch
from comparison import our_logits, their_logits
from conversion import as_f16, convert, write_gguf
from ggml_blocks import block_of, decode, quantize, type_of
from outliers import with_outliers
from test_grid import TOKENS, mean_kl

MOST_RATIO = 1.25


def encoding_as(name):
    def encode(tensor, matrix):
        if tensor == "token_embd.weight":  # whose other channels would not survive its outliers
            return as_f16(tensor, matrix)
        blocks = quantize(name, matrix)
        return type_of(name), blocks, decode(name, blocks).reshape(matrix.shape)

    return encode


def with_weights(model, weights):
    model = copy.deepcopy(model)
    model.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return model


def round_inputs(model, block):
    def rounded(_module, inputs):
        blocks = inputs[0].unflatten(-1, (-1, block))
        scales = blocks.abs().amax(dim=-1, keepdim=True) / 127
        return ((blocks / scales).round() * scales).nan_to_num().flatten(-2)

    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(rounded)
    return model


@pytest.mark.parametrize("case", ["undone by gamma", "undone by columns", "in the residual stream", "in the columns"])
@pytest.mark.parametrize("name", ["q4_0", "mxfp4", "q4_k", "q5_k"])
def test_outliers(name, case, tmp_path, report):
    """Undone by gamma, they leave inputs that are nearly normal, which is int8's best case."""
    model, ids = with_outliers(case, TOKENS)
    weights = {key: values.float().numpy() for key, values in model.state_dict().items()}
    tensors, decoded = convert(model.config, weights, encoding_as(name))
    reference = with_weights(model.float(), decoded)
    want = their_logits(reference, ids)
    ours = mean_kl(our_logits(write_gguf(tmp_path / "model.gguf", "llama", model.config, tensors), ids), want)
    theirs = mean_kl(their_logits(round_inputs(reference, block_of(name)[0]), ids), want)
    report(f"{name}, outliers {case}: mean KL {ours:.1e}, {ours / theirs:.2f} times int8's")
    assert np.isfinite(theirs) and ours <= MOST_RATIO * theirs
