"""Random Llamas with the outliers of trained models. Each function here changes a model's weights."""

import numpy as np
import torch
from random_model import random_weights
from transformers import AutoModelForCausalLM, LlamaConfig

OUTLIERS, SIZE, BIAS = [7, 300, 301], 1000, 100
# Of a head's 64 channels, RoPE turns the first three so slowly that they hardly change. Qwen2's large biases lie there.
SLOW, FAST = [30, 31, 62], [3, 14, 50]
BIASED = {"attention_bias": True, "rope_theta": 1e6, "num_key_value_heads": 2}
LONG_HEADS = {"num_attention_heads": 4}
SIZES = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 3, "num_attention_heads": 8}
EMBEDDING, WRITERS = "model.embed_tokens.weight", ("o_proj.weight", "down_proj.weight")
READERS = ("q_proj.weight", "k_proj.weight", "v_proj.weight", "gate_proj.weight", "up_proj.weight", "lm_head.weight")


def each(weights, endings):
    return [values for name, values in weights.items() if name.endswith(endings)]


def in_the_residual_stream(weights):
    """They swamp each norm, so they are all that counts."""
    embedding = weights[EMBEDDING]
    embedding /= embedding.std()
    embedding[:, OUTLIERS] = SIZE * np.sign(embedding[:, OUTLIERS])
    for values in each(weights, WRITERS):
        values *= 0.4  # the norms no longer hold the other channels in check


def beside_restored_channels(weights):
    in_the_residual_stream(weights)
    for gamma in each(weights, "norm.weight"):
        gamma *= SIZE * (len(OUTLIERS) / len(gamma)) ** 0.5


def undone_by_gamma(weights):
    beside_restored_channels(weights)
    for gamma in each(weights, "norm.weight"):
        gamma[OUTLIERS] /= SIZE
    if "lm_head.weight" not in weights:  # a tied head has the outliers too, and has grown
        weights["model.norm.weight"][OUTLIERS] /= SIZE
        weights["model.norm.weight"] *= SIZES["hidden_size"] ** -0.5


def undone_by_columns(weights):
    beside_restored_channels(weights)
    for values in each(weights, READERS):
        values[:, OUTLIERS] /= SIZE


def in_gamma(weights):
    for gamma in each(weights, "norm.weight"):
        gamma[OUTLIERS] *= SIZE
    for values in each(weights, READERS):
        values[:, OUTLIERS] /= SIZE


def in_the_columns(weights):
    for gamma in each(weights, "norm.weight"):
        gamma[OUTLIERS] /= SIZE
    for values in each(weights, READERS):
        values[:, OUTLIERS] *= SIZE


def in_a_few_rows(weights):
    """A sample of the rows misses them, and would make those columns far too large."""
    for values in each(weights, READERS):
        values[:100, OUTLIERS] /= SIZE
        values[110:, OUTLIERS] /= SIZE


def in_the_feed_forward(weights):
    for up, down in zip(each(weights, "up_proj.weight"), each(weights, "down_proj.weight"), strict=True):
        up[OUTLIERS] *= SIZE
        down[:, OUTLIERS] /= SIZE


def add_to_biases(weights, projection, channels, size):
    """The other channels of a query or a key have a spread of about 1."""
    rng = np.random.default_rng(0)
    head_size = len(each(weights, "k_proj.bias")[0]) // BIASED["num_key_value_heads"]
    for bias in each(weights, f"{projection}.bias"):
        heads = bias.reshape(-1, head_size)
        heads[:, np.array(channels) * head_size // 64] += size * rng.choice([-1, 1], (len(heads), len(channels)))


def in_the_key_biases(weights):
    add_to_biases(weights, "k_proj", SLOW, BIAS)


def in_the_query_biases_too(weights):
    in_the_key_biases(weights)
    add_to_biases(weights, "q_proj", SLOW, BIAS / 10)


def in_key_biases_that_turn(weights):
    add_to_biases(weights, "k_proj", FAST, BIAS)


CASES = {
    "in the residual stream": (in_the_residual_stream, {}),
    "undone by gamma": (undone_by_gamma, {}),
    "undone by gamma, with a tied head": (undone_by_gamma, {"tie_word_embeddings": True}),
    "undone by columns": (undone_by_columns, {}),
    "in gamma": (in_gamma, {}),
    "in the columns": (in_the_columns, {}),
    "in a few rows": (in_a_few_rows, {}),
    "in the feed-forward": (in_the_feed_forward, {}),
    "in the key biases": (in_the_key_biases, BIASED),
    "in the key biases of long heads": (in_the_key_biases, BIASED | LONG_HEADS),
    "in the query biases too": (in_the_query_biases_too, BIASED | LONG_HEADS),
    "in key biases that turn": (in_key_biases_that_turn, BIASED),
}


def with_outliers(case, tokens):
    """A model whose weights are bf16's, held as f32, and some ids."""
    change, settings = CASES[case]
    config = LlamaConfig(vocab_size=1000, **{"tie_word_embeddings": False} | SIZES | settings)
    weights = random_weights(config)
    change(weights)
    model = AutoModelForCausalLM.from_config(config)
    model.load_state_dict({name: torch.from_numpy(values).bfloat16() for name, values in weights.items()}, strict=False)
    return model, np.random.default_rng(0).integers(config.vocab_size, size=min(tokens, 512)).tolist()
