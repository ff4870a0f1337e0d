"""A few of Qwen2's key biases are 100 times the keys' spread, and take most of a key's length on the grid."""

import copy

import numpy as np
import pytest
import torch
from random_model import random_weights
from test_grid import SHARE_OF_BF16, TOKENS, divergences  # noqa: F401
from transformers import AutoModelForCausalLM, Qwen2Config

BIAS = 100
# Of 64 channels, RoPE turns these so slowly that they hardly change, which is where trained models put such biases.
SLOW, FAST = [30, 31, 62], [3, 14, 50]


def with_biases(folder, head_size, channels, query_bias):
    """In bf16. A key's other channels have a spread of about 1."""
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 3, "num_key_value_heads": 2}
    config = Qwen2Config(vocab_size=1000, num_attention_heads=512 // head_size, rope_theta=1e6, **sizes)
    weights = random_weights(config)
    rng = np.random.default_rng(0)
    for name, values in weights.items():
        if name.endswith(("k_proj.bias", "q_proj.bias")):
            heads = values.reshape(-1, head_size)
            size = BIAS if "k_proj" in name else query_bias
            heads[:, np.array(channels) * head_size // 64] += size * rng.choice([-1, 1], (len(heads), len(channels)))
    model = AutoModelForCausalLM.from_config(config)
    model.load_state_dict({name: torch.from_numpy(values).bfloat16() for name, values in weights.items()})
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    return model, rng.integers(config.vocab_size, size=min(TOKENS, 512)).tolist()


@pytest.mark.parametrize(
    ("head_size", "channels", "query_bias"),
    [(64, SLOW, 0), (128, SLOW, 0), (128, SLOW, 10), (64, FAST, 0)],
    ids=["heads of 64", "heads of 128", "queries too", "channels that turn"],
)
def test_large_key_biases(head_size, channels, query_bias, tmp_path, divergences, request):  # noqa: F811
    model, ids = with_biases(tmp_path, head_size, channels, query_bias)
    ours, theirs = divergences(f"key biases, {request.node.callspec.id}", model, ids, tmp_path)
    assert ours <= SHARE_OF_BF16 * theirs
