"""What the grid costs, as mean KL divergence from transformers in f32, beside what PyTorch's bf16 costs.

LOCKSTEP_KL_TOKENS=2000 gives the figures in docs/numerics.md.
"""

import copy
import os
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from comparison import GPT2, SMOLLM2, our_logits, pretrained, their_logits
from random_model import load, random_model, random_weights, write_folder
from transformers import AutoModelForCausalLM, LlamaConfig

TOKENS = int(os.environ.get("LOCKSTEP_KL_TOKENS", "128"))
SHARE_OF_BF16 = 1 / 3
OUTLIERS, SIZE = [7, 300, 301], 1000


def mean_kl(got, want):
    pairs = ((torch.from_numpy(rows).log_softmax(0) for rows in pair) for pair in zip(want, got, strict=True))
    return np.mean([float(p.exp() @ (p - q)) for p, q in pairs])


@pytest.fixture
def divergences(report):
    """Ours from `path`, and that of `model` in bf16."""

    def measure(name, model, ids, path, *options):
        want = their_logits(model, ids)
        ours = mean_kl(our_logits(path, ids, *options), want)
        halved = copy.deepcopy(model)
        for weight in halved.parameters():  # and not RoPE's frequencies, which from_pretrained keeps in f32 too
            weight.data = weight.data.bfloat16()
        theirs = mean_kl(their_logits(halved, ids), want)
        report(f"{name}, {len(ids)} tokens: mean KL {ours:.1e}, and {theirs:.1e} in bf16 ({ours / theirs:.3f})")
        return ours, theirs

    return measure


@pytest.mark.parametrize(("name", "options"), [(SMOLLM2, ()), (GPT2, ("--quant", "f16"))], ids=["SmolLM2", "GPT-2"])
def test_real_weights(name, options, divergences):
    """GPT-2 is stored in f32, which would stay off the grid."""
    tokenizer, model = pretrained(name)
    text = " ".join(topics["types"].split())
    ids = tokenizer.encode(text)[: min(TOKENS, model.config.max_position_embeddings)]
    ours, theirs = divergences(name, model, ids, f"hf:{name}", *options)
    assert ours <= SHARE_OF_BF16 * theirs


@pytest.mark.parametrize("name", ["Llama 3", "Qwen2", "Qwen3", "Gemma 3", "GPT-2", "Qwen3.5", "gpt-oss"])
def test_each_family(name, tmp_path, divergences):
    """The weights are bf16's to begin with, so that PyTorch loses nothing on them."""
    model = random_model(name)
    weights = model.changed(lambda _name, values: torch.from_numpy(values).bfloat16().float().numpy())
    folder = write_folder(tmp_path, model.settings, weights)
    ours, theirs = divergences(name, load(folder), model.ids[:TOKENS], folder, "--quant", "f16")
    assert ours <= SHARE_OF_BF16 * theirs


# ---- Outliers. Each of these changes the weights of a random model ----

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


def in_the_key_biases(weights):
    """As in Qwen2, they are in channels that RoPE turns slowly."""
    for bias in each(weights, "k_proj.bias"):
        bias.reshape(SIZES["num_attention_heads"], -1)[:, [30, 31, 63]] = 100


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (in_the_residual_stream, {}),
        (undone_by_gamma, {}),
        (undone_by_gamma, {"tie_word_embeddings": True}),
        (undone_by_columns, {}),
        (in_gamma, {}),
        (in_the_columns, {}),
        (in_a_few_rows, {}),
        (in_the_feed_forward, {}),
        (in_the_key_biases, {"attention_bias": True}),
    ],
    ids=lambda value: value.__name__ if callable(value) else "".join(value),
)
def test_outliers(change, settings, tmp_path, divergences):
    config = LlamaConfig(vocab_size=1000, **{"tie_word_embeddings": False} | SIZES | settings)
    weights = random_weights(config)
    change(weights)
    model = AutoModelForCausalLM.from_config(config)
    model.load_state_dict({name: torch.from_numpy(values).bfloat16() for name, values in weights.items()}, strict=False)
    copy.deepcopy(model).bfloat16().save_pretrained(tmp_path)
    ids = np.random.default_rng(0).integers(config.vocab_size, size=min(TOKENS, 512)).tolist()
    ours, theirs = divergences(" ".join(["outliers", change.__name__, *settings]), model, ids, tmp_path)
    assert ours <= SHARE_OF_BF16 * theirs
