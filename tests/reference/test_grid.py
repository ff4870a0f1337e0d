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
    """The weights are bf16's to begin with, so that PyTorch loses nothing on them.

    In so few layers bf16's errors hardly add up, and ours come to between a fifth and a third of them.
    """
    model = random_model(name)
    weights = model.changed(lambda _name, values: torch.from_numpy(values).bfloat16().float().numpy())
    folder = write_folder(tmp_path, model.settings, weights)
    ours, theirs = divergences(name, load(folder), model.ids[:TOKENS], folder, "--quant", "f16")
    assert ours <= theirs / 2


def with_outliers(folder, undone_by):
    """A Llama in bf16 whose residual stream has a few channels 1,000 times the rest.

    They swamp each norm. Unless `undone_by` is None, its gamma restores the others, and the outliers are scaled down
    either by that too, or only by the columns of the matrices that follow.
    """
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 3, "num_attention_heads": 8}
    config = LlamaConfig(vocab_size=1000, tie_word_embeddings=False, **sizes)
    weights = random_weights(config)
    embedding = weights["model.embed_tokens.weight"]
    embedding /= embedding.std()
    embedding[:, OUTLIERS] = SIZE * np.sign(embedding[:, OUTLIERS])
    for name, values in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            values *= 0.4  # the norms no longer hold the other channels in check
        elif undone_by and name.endswith("norm.weight"):
            values *= SIZE * (len(OUTLIERS) / config.hidden_size) ** 0.5
            values[OUTLIERS] /= SIZE if undone_by == "gamma" else 1
        elif undone_by == "columns" and values is not embedding:
            values[:, OUTLIERS] /= SIZE
    model = AutoModelForCausalLM.from_config(config)
    stored = {name: torch.from_numpy(values).bfloat16() for name, values in weights.items()}
    model.load_state_dict(stored)
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    return model, np.random.default_rng(0).integers(config.vocab_size, size=min(TOKENS, 512)).tolist()


@pytest.mark.parametrize(("undone_by", "share"), [("gamma", SHARE_OF_BF16), (None, 1 / 2)])
def test_outliers_in_the_residual_stream(undone_by, share, tmp_path, divergences):
    """Left as they are, they are all that counts, and both errors are then very small."""
    ours, theirs = divergences(f"outliers, undone by {undone_by}", *with_outliers(tmp_path, undone_by), tmp_path)
    assert ours <= share * theirs


@pytest.mark.parametrize(
    "quant",
    [
        "f32",
        pytest.param("f16", marks=pytest.mark.xfail(strict=True, raises=AssertionError, reason="a span has one step")),
    ],
)
def test_outliers_that_meet_small_weights(quant, tmp_path, divergences):
    """The result then lies in the other channels, whose codes on the grid are about 2."""
    model, ids = with_outliers(tmp_path, "columns")
    ours, theirs = divergences(f"outliers, undone by columns, {quant}", model, ids, tmp_path, "--quant", quant)
    assert ours <= SHARE_OF_BF16 * theirs
